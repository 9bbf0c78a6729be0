//! Share groups, streams groups, telemetry and the controller quorum.
//!
//! They are not advertised, so that a client which asks can fall back or say what is missing. One
//! that sends them regardless gets `UNSUPPORTED_VERSION`, in an otherwise empty response. The
//! protocol library lacks many of these, so the table gives the layout of each.

use std::ops::RangeInclusive;

use bytes::BufMut;
use offtake_wire::WireField::{self, Extracted, Fixed, Int32s, List, Structs, Text};
use offtake_wire::{put_compact_length, walk_request};

use self::ResponseField::{Empty, Error, ForEachGroup, GroupId, Message, NoStruct, Since, Zeros};
use crate::api::request::RawRequest;
use crate::api_error::ErrorCode;
use crate::wire::{ServeError, set_size};

const MESSAGE: &str =
    "the built-in broker has no share groups, streams groups, telemetry or controller quorum";

/// One field of a response. All of these APIs use the flexible encoding.
enum ResponseField {
    Error,
    Message,
    /// This many bytes of numbers.
    Zeros(usize),
    /// A string or a list.
    Empty,
    NoStruct,
    Since(i16, &'static ResponseField),
    Until(i16, &'static ResponseField),
    /// A structure for each group id that this layout of the request extracts.
    ForEachGroup(&'static [WireField], &'static [ResponseField]),
    GroupId,
}

const THROTTLE: ResponseField = Zeros(4);
const PLAIN: &[ResponseField] = &[THROTTLE, Error, Message];
const GROUP_IDS: WireField = List(&Extracted(&Text));

#[rustfmt::skip]
const RESPONSES: &[(i16, RangeInclusive<i16>, &[ResponseField])] = &[
    // DescribeQuorum, UnregisterBroker, AddRaftVoter, RemoveRaftVoter, UnregisterController
    (55, 0..=2, &[Error, Since(2, &Message), Empty, Since(2, &Empty)]),
    (64, 0..=0, PLAIN),
    (80, 0..=1, PLAIN),
    (81, 0..=0, PLAIN),
    (94, 0..=0, PLAIN),
    // GetTelemetrySubscriptions, PushTelemetry
    (71, 0..=0, &[THROTTLE, Error, Zeros(20), Empty, Zeros(9), Empty]),
    (72, 0..=0, &[THROTTLE, Error]),
    // ShareGroupHeartbeat, ShareGroupDescribe, ShareFetch, ShareAcknowledge
    (76, 1..=1, &[THROTTLE, Error, Message, Empty, Zeros(8), NoStruct]),
    (77, 1..=1, &[THROTTLE, ForEachGroup(&[GROUP_IDS, Fixed(1)], &[Error, Message, GroupId, Empty, Zeros(8), Empty, Empty, Zeros(4)])]),
    (78, 1..=2, &[THROTTLE, Error, Message, Zeros(4), Empty, Empty]),
    (79, 1..=2, &[THROTTLE, Error, Message, Since(2, &Zeros(4)), Empty, Empty]),
    // DescribeShareGroupOffsets, AlterShareGroupOffsets, DeleteShareGroupOffsets
    (90, 0..=1, &[THROTTLE, ForEachGroup(&[Structs(&[Extracted(&Text), Structs(&[Text, Int32s])])], &[GroupId, Empty, Error, Message])]),
    (91, 0..=0, &[THROTTLE, Error, Message, Empty]),
    (92, 0..=0, &[THROTTLE, Error, Message, Empty]),
    // StreamsGroupHeartbeat, StreamsGroupDescribe, StreamsGroupTopologyDescriptionUpdate
    (88, 0..=1, &[
        THROTTLE, Error, Message, Empty, Zeros(12), ResponseField::Until(0, &Zeros(4)), Since(1, &Zeros(8)),
        Empty, Empty, Empty, Empty, Since(1, &Zeros(1)), Zeros(4), Empty,
    ]),
    (89, 0..=1, &[THROTTLE, ForEachGroup(&[GROUP_IDS, Fixed(1), WireField::Since(1, &Fixed(1))], &[
        Error, Message, GroupId, Empty, Zeros(8), NoStruct, Empty, Zeros(4), Since(1, &NoStruct), Since(1, &Zeros(1)), Since(1, &Empty),
    ])]),
    (93, 0..=0, PLAIN),
];

/// The whole response. A request whose response has no known layout can only close its connection.
pub(in crate::api) fn refuse(request: &RawRequest) -> Result<Vec<u8>, ServeError> {
    let key = request.key;
    let version = request.version;
    let known = RESPONSES
        .iter()
        .find(|(known, versions, _)| *known == key && versions.contains(&version));
    let (_, _, fields) = known.ok_or(ServeError::Unsupported { key, version })?;
    let mut writer = UnsupportedResponse {
        request,
        frame: vec![0; 4],
    };
    writer.frame.put_i32(request.correlation_id);
    writer.structure(&[], &[])?;
    writer.structure(fields, &[])?;
    set_size(&mut writer.frame, 0)?;
    Ok(writer.frame)
}

struct UnsupportedResponse<'a> {
    request: &'a RawRequest,
    frame: Vec<u8>,
}

impl UnsupportedResponse<'_> {
    fn structure(&mut self, fields: &[ResponseField], group_id: &[u8]) -> Result<(), ServeError> {
        for field in fields {
            self.field(field, group_id)?;
        }
        let tagged_fields = 0;
        self.frame.push(tagged_fields);
        Ok(())
    }

    fn field(&mut self, field: &ResponseField, group_id: &[u8]) -> Result<(), ServeError> {
        let request = self.request;
        match field {
            Error => self.frame.put_i16(ErrorCode::UnsupportedVersion.code()),
            Message => {
                put_compact_length(MESSAGE.len(), &mut self.frame);
                self.frame.put_slice(MESSAGE.as_bytes());
            }
            Zeros(count) => self.frame.put_bytes(0, *count),
            Empty => put_compact_length(0, &mut self.frame),
            NoStruct => self.frame.put_i8(-1),
            Since(version, field) if request.version >= *version => self.field(field, group_id)?,
            ResponseField::Until(version, field) if request.version <= *version => {
                self.field(field, group_id)?
            }
            Since(..) | ResponseField::Until(..) => {}
            ForEachGroup(layout, fields) => {
                let ids = walk_request(&request.frame, request.version, true, layout)?;
                put_compact_length(ids.len(), &mut self.frame);
                for id in ids {
                    self.structure(fields, &request.frame[id])?;
                }
            }
            GroupId => self.frame.put_slice(group_id),
        }
        Ok(())
    }
}

//! Share groups, streams groups, telemetry and the controller quorum.
//!
//! They are not advertised, so that a client which asks can fall back or say what is missing. One
//! that sends them regardless gets `UNSUPPORTED_VERSION`, in an otherwise empty response. The
//! protocol library lacks many of these, so the table gives the shape of each.

use std::ops::RangeInclusive;

use bytes::BufMut;
use offtake_wire::Field::{self, Aside, Fixed, Int32s, List, Structs, Text};
use offtake_wire::{put_compact_length, walk_request};

use self::Part::{Empty, Error, ForEachGroup, GroupId, Message, NoStruct, Since, Zeros};
use crate::api::request::Incoming;
use crate::failure::Code;
use crate::wire::{Fault, set_size};

const WHY: &str = "the built-in broker has no share groups, streams groups, telemetry or controller quorum";

/// One field of a response. All of these APIs use the flexible encoding.
enum Part {
    Error,
    Message,
    /// This many bytes of numbers.
    Zeros(usize),
    /// A string or a list.
    Empty,
    NoStruct,
    Since(i16, &'static Part),
    Until(i16, &'static Part),
    /// A structure for each group id that this layout of the request sets aside.
    ForEachGroup(&'static [Field], &'static [Part]),
    GroupId,
}

const THROTTLE: Part = Zeros(4);
const PLAIN: &[Part] = &[THROTTLE, Error, Message];
const GROUP_IDS: Field = List(&Aside(&Text));

#[rustfmt::skip]
const RESPONSES: &[(i16, RangeInclusive<i16>, &[Part])] = &[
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
    (90, 0..=1, &[THROTTLE, ForEachGroup(&[Structs(&[Aside(&Text), Structs(&[Text, Int32s])])], &[GroupId, Empty, Error, Message])]),
    (91, 0..=0, &[THROTTLE, Error, Message, Empty]),
    (92, 0..=0, &[THROTTLE, Error, Message, Empty]),
    // StreamsGroupHeartbeat, StreamsGroupDescribe, StreamsGroupTopologyDescriptionUpdate
    (88, 0..=1, &[
        THROTTLE, Error, Message, Empty, Zeros(12), Part::Until(0, &Zeros(4)), Since(1, &Zeros(8)),
        Empty, Empty, Empty, Empty, Since(1, &Zeros(1)), Zeros(4), Empty,
    ]),
    (89, 0..=1, &[THROTTLE, ForEachGroup(&[GROUP_IDS, Fixed(1), Field::Since(1, &Fixed(1))], &[
        Error, Message, GroupId, Empty, Zeros(8), NoStruct, Empty, Zeros(4), Since(1, &NoStruct), Since(1, &Zeros(1)), Since(1, &Empty),
    ])]),
    (93, 0..=0, PLAIN),
];

/// The whole response. A request whose response has no known shape can only close its connection.
pub(in crate::api) fn refuse(request: &Incoming) -> Result<Vec<u8>, Fault> {
    let key = request.key;
    let version = request.version;
    let known = RESPONSES.iter().find(|(known, versions, _)| *known == key && versions.contains(&version));
    let (_, _, parts) = known.ok_or(Fault::Unsupported { key, version })?;
    let mut writer = Writer { request, frame: vec![0; 4] };
    writer.frame.put_i32(request.correlation_id);
    writer.structure(&[], &[])?;
    writer.structure(parts, &[])?;
    set_size(&mut writer.frame, 0)?;
    Ok(writer.frame)
}

struct Writer<'a> {
    request: &'a Incoming,
    frame: Vec<u8>,
}

impl Writer<'_> {
    fn structure(&mut self, parts: &[Part], group_id: &[u8]) -> Result<(), Fault> {
        for part in parts.iter() {
            self.part(part, group_id)?;
        }
        let tagged_fields = 0;
        self.frame.push(tagged_fields);
        Ok(())
    }

    fn part(&mut self, part: &Part, group_id: &[u8]) -> Result<(), Fault> {
        let request = self.request;
        match part {
            Error => self.frame.put_i16(Code::UnsupportedVersion.code()),
            Message => {
                put_compact_length(WHY.len(), &mut self.frame);
                self.frame.put_slice(WHY.as_bytes());
            }
            Zeros(count) => self.frame.put_bytes(0, *count),
            Empty => put_compact_length(0, &mut self.frame),
            NoStruct => self.frame.put_i8(-1),
            Since(version, part) if request.version >= *version => self.part(part, group_id)?,
            Part::Until(version, part) if request.version <= *version => self.part(part, group_id)?,
            Since(..) | Part::Until(..) => {}
            ForEachGroup(layout, parts) => {
                let ids = walk_request(&request.frame, request.version, true, layout)?;
                put_compact_length(ids.len(), &mut self.frame);
                for id in ids {
                    self.structure(parts, &request.frame[id])?;
                }
            }
            GroupId => self.frame.put_slice(group_id),
        }
        Ok(())
    }
}

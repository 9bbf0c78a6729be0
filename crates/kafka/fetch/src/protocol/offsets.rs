//! ListOffsets and OffsetForLeaderEpoch: where a log, a time or a leader epoch ends.

use offtake_core::Partition;
use offtake_wire::DecodeError;

use super::{Api, NEVER_FLEXIBLE, Reader, Request, Writer};

const CONSUMER: i32 = -1;

/// Asks for each partition, with its leader's epoch, the first offset at or after a time. -1 is the
/// end of the log, and -2 its start.
pub(crate) struct ListOffsets {
    pub committed_only: bool,
    pub asked: Vec<(Partition, i32, i64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedOffset {
    pub partition: Partition,
    pub error_code: i16,
    /// -1 if no record is that late.
    pub offset: i64,
    pub timestamp_ms: i64,
}

impl Request for ListOffsets {
    const API: Api = Api {
        name: "ListOffsets",
        key: 2,
        min_version: 2,
        max_version: 5,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = Vec<ListedOffset>;

    fn encode(&self, body: &mut Writer) {
        body.int32(CONSUMER);
        body.boolean(self.committed_only);
        write_by_topic(body, &self.asked, |entry, leader_epoch, time| {
            if entry.version >= 4 {
                entry.int32(leader_epoch);
            }
            entry.int64(time);
        });
    }

    fn decode(body: &mut Reader<'_>) -> Result<Self::Response, DecodeError> {
        read_by_topic(body, |entry, topic| {
            let listed = ListedOffset {
                partition: Partition::new(topic, entry.wire.int32()?),
                error_code: entry.wire.int16()?,
                timestamp_ms: entry.wire.int64()?,
                offset: entry.wire.int64()?,
            };
            if entry.version >= 4 {
                let _leader_epoch = entry.wire.int32()?;
            }
            Ok(listed)
        })
    }
}

/// Asks for each partition, with its leader's epoch, where an earlier epoch ends. Before version 3
/// only brokers may ask.
pub(crate) struct OffsetForLeaderEpoch(pub Vec<(Partition, i32, i32)>);

#[derive(Debug, PartialEq)]
pub(crate) struct EpochEnd {
    pub error_code: i16,
    pub partition: Partition,
    /// -1 if the leader knows neither the epoch nor a later one.
    pub end: i64,
}

impl Request for OffsetForLeaderEpoch {
    const API: Api = Api {
        name: "OffsetForLeaderEpoch",
        key: 23,
        min_version: 3,
        max_version: 3,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = Vec<EpochEnd>;

    fn encode(&self, body: &mut Writer) {
        body.int32(CONSUMER);
        write_by_topic(body, &self.0, |entry, leader_epoch, earlier_epoch| {
            entry.int32(leader_epoch);
            entry.int32(earlier_epoch);
        });
    }

    fn decode(body: &mut Reader<'_>) -> Result<Self::Response, DecodeError> {
        read_by_topic(body, |entry, topic| {
            let error_code = entry.wire.int16()?;
            let partition = Partition::new(topic, entry.wire.int32()?);
            let _epoch = entry.wire.int32()?;
            Ok(EpochEnd {
                error_code,
                partition,
                end: entry.wire.int64()?,
            })
        })
    }
}

fn write_by_topic<T: Copy>(
    body: &mut Writer,
    entries: &[(Partition, i32, T)],
    write_rest: impl Fn(&mut Writer, i32, T),
) {
    let topics: Vec<_> = entries
        .chunk_by(|one, next| one.0.topic == next.0.topic)
        .collect();
    body.structures(&topics, |topic, entries| {
        topic.string(&entries[0].0.topic);
        topic.structures(entries, |entry, (partition, leader_epoch, asked)| {
            entry.int32(partition.number);
            write_rest(entry, *leader_epoch, *asked);
        });
    });
}

fn read_by_topic<T>(
    body: &mut Reader<'_>,
    read_entry: impl Fn(&mut Reader<'_>, &str) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    /// Each entry gets a copy of the name.
    const MAX_TOPIC_BYTES: usize = 249;
    let _throttle_ms = body.wire.int32()?;
    let topics = body.structures(|topic| {
        let name = topic.string()?;
        if name.len() > MAX_TOPIC_BYTES {
            return Err(DecodeError::StringTooLong {
                limit: MAX_TOPIC_BYTES,
            });
        }
        topic.structures(|entry| read_entry(entry, &name))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

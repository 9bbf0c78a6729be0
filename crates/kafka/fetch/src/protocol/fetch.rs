//! Fetch. The record batches pass through as they are.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use offtake_wire::DecodeError;

use super::{Api, NO_TOPIC_ID, Reader, Request, TopicId, Writer};

/// From this version on a topic goes by its id, so the broker never serves another of its name.
const FIRST_WITH_IDS: i16 = 13;
/// Before this version a broker holds a throttled response back itself.
const FIRST_WITH_CLIENT_THROTTLING: i16 = 8;
const MAX_THROTTLE: Duration = Duration::from_secs(60);
const NONE: i32 = -1;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Topic {
    pub name: String,
    pub id: TopicId,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    pub topic: Arc<Topic>,
    pub number: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wanted {
    pub key: PartitionKey,
    pub offset: i64,
    /// The broker refuses unless this is its own.
    pub leader_epoch: i32,
}

#[derive(Clone, Debug)]
pub(crate) struct FetchOptions {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_partition_bytes: usize,
    pub committed_only: bool,
    pub rack: String,
}

pub(crate) struct Fetch {
    pub options: FetchOptions,
    pub session_id: i32,
    pub session_epoch: i32,
    /// In the order in which they get their share of the response.
    pub wanted: Vec<Wanted>,
    pub forgotten: Vec<PartitionKey>,
    /// Whether every topic of the session has an id.
    pub has_ids: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicRef {
    Name(String),
    Id(TopicId),
}

pub(crate) struct FetchResponse {
    pub throttle: Duration,
    pub error_code: i16,
    pub session_id: i32,
    pub topics: Vec<(TopicRef, Vec<FetchedPartition>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FetchedPartition {
    pub number: i32,
    pub error_code: i16,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub aborted: Vec<AbortedTransaction>,
    /// The broker to fetch from instead.
    pub preferred_replica: Option<i32>,
    /// The last one may be cut short.
    pub batches: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

impl FetchedPartition {
    pub fn readable_end(&self, committed_only: bool) -> i64 {
        if committed_only && self.last_stable_offset >= 0 {
            self.last_stable_offset
        } else {
            self.high_watermark
        }
    }
}

fn clamped(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

fn write_topic(body: &mut Writer, topic: &Topic) {
    if body.version >= FIRST_WITH_IDS {
        body.bytes.extend(topic.id);
    } else {
        body.string(&topic.name);
    }
}

impl Fetch {
    fn write_partition(&self, partition: &mut Writer, wanted: &Wanted) {
        partition.int32(wanted.key.number);
        if partition.version >= 9 {
            partition.int32(wanted.leader_epoch);
        }
        partition.int64(wanted.offset);
        // The last epoch and the start of the log are for followers to tell.
        if partition.version >= 12 {
            partition.int32(NONE);
        }
        if partition.version >= 5 {
            partition.int64(NONE.into());
        }
        partition.int32(clamped(self.options.max_partition_bytes));
    }
}

impl Request for Fetch {
    const API: Api = Api {
        name: "Fetch",
        key: 1,
        min_version: 4,
        max_version: FIRST_WITH_IDS,
        first_flexible: 12,
    };
    type Response = FetchResponse;

    fn max_version(&self) -> i16 {
        if self.has_ids {
            FIRST_WITH_IDS
        } else {
            FIRST_WITH_IDS - 1
        }
    }

    fn encode(&self, body: &mut Writer) {
        let replica_id = NONE;
        body.int32(replica_id);
        body.int32(clamped(self.options.max_wait.as_millis() as usize));
        body.int32(clamped(self.options.min_bytes));
        body.int32(clamped(self.options.max_bytes));
        body.boolean(self.options.committed_only);
        if body.version >= 7 {
            body.int32(self.session_id);
            body.int32(self.session_epoch);
        }
        let topics: Vec<_> = self
            .wanted
            .chunk_by(|one, next| one.key.topic == next.key.topic)
            .collect();
        body.structures(&topics, |topic, partitions| {
            write_topic(topic, &partitions[0].key.topic);
            topic.structures(partitions, |partition, wanted| {
                self.write_partition(partition, wanted)
            });
        });
        if body.version >= 7 {
            body.structures(&self.forgotten, |topic, key| {
                write_topic(topic, &key.topic);
                topic.length(1);
                topic.int32(key.number);
            });
        }
        if body.version >= 11 {
            body.string(&self.options.rack);
        }
    }

    fn decode(body: &mut Reader<'_>) -> Result<FetchResponse, DecodeError> {
        let throttle = Duration::from_millis(body.wire.int32()?.max(0) as u64);
        let (error_code, session_id) = if body.version >= 7 {
            (body.wire.int16()?, body.wire.int32()?)
        } else {
            (0, 0)
        };
        let topics = body.structures(|topic| {
            let name = if topic.version >= FIRST_WITH_IDS {
                TopicRef::Id(topic.wire.fixed()?)
            } else {
                TopicRef::Name(topic.string()?)
            };
            Ok((name, topic.structures(read_partition)?))
        })?;
        Ok(FetchResponse {
            throttle: if body.version >= FIRST_WITH_CLIENT_THROTTLING {
                throttle.min(MAX_THROTTLE)
            } else {
                Duration::ZERO
            },
            error_code,
            session_id,
            topics,
        })
    }

    fn throttle(response: &FetchResponse) -> Duration {
        response.throttle
    }
}

fn read_partition(partition: &mut Reader<'_>) -> Result<FetchedPartition, DecodeError> {
    let (number, error_code) = (partition.wire.int32()?, partition.wire.int16()?);
    let (high_watermark, last_stable_offset) = (partition.wire.int64()?, partition.wire.int64()?);
    if partition.version >= 5 {
        let _log_start = partition.wire.int64()?;
    }
    let aborted = partition.structures(|aborted| {
        Ok(AbortedTransaction {
            producer_id: aborted.wire.int64()?,
            first_offset: aborted.wire.int64()?,
        })
    })?;
    let preferred_replica = if partition.version >= 11 {
        partition.wire.int32()?
    } else {
        NONE
    };
    Ok(FetchedPartition {
        number,
        error_code,
        high_watermark,
        last_stable_offset,
        aborted,
        preferred_replica: (preferred_replica >= 0).then_some(preferred_replica),
        batches: partition.bytes()?,
    })
}

impl Topic {
    pub fn has_id(&self) -> bool {
        self.id != NO_TOPIC_ID
    }
}

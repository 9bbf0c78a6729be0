//! Records pass through unchanged, so encoding only chooses each one's partition and rejects what
//! its topic would refuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_core::{Batch, Headers, Partitioner, Record, now_ms};
use offtake_engine::{EncodeStats, Encoder, Output};
use offtake_kafka::{Topic, record_bytes};

use crate::routing::TopicRoutes;
use crate::settings::{Kept, TopicSettings};

const MESSAGE_OVERHEAD: usize = 200;

/// Where one record goes. The encoder's output is a `Vec` of these.
pub(crate) struct Placement {
    /// The record's, in its batch.
    pub index: usize,
    pub partition: i32,
}

pub(crate) struct TopicEncoder {
    routes: Arc<TopicRoutes>,
    settings: TopicSettings,
    has_warned: AtomicBool,
}

/// The record without what is not to pass through.
#[inline]
pub(crate) fn stripped(mut record: Record<'_>, kept: Kept, now_ms: i64) -> Record<'_> {
    if !kept.key {
        record.key = None;
    }
    if !kept.headers {
        record.headers = Headers::default();
    }
    if !kept.timestamp {
        record.meta.timestamp_ms = now_ms;
    }
    record
}

impl TopicEncoder {
    pub fn new(routes: Arc<TopicRoutes>, settings: TopicSettings) -> Self {
        Self {
            routes,
            settings,
            has_warned: AtomicBool::new(false),
        }
    }

    fn warn_once_of_retention(&self, topic: &Topic, offset: i64) {
        let had_warned = self.has_warned.swap(true, Ordering::Relaxed);
        if !had_warned {
            tracing::warn!(
                "the record at offset {offset} keeps its timestamp, which is older than \
                 `retention.ms` of topic {}, so such records will be deleted at once. Raise that, \
                 or set the topic's `message.timestamp.type` to LogAppendTime",
                topic.name
            );
        }
    }
}

impl Encoder for TopicEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let Self {
            routes, settings, ..
        } = self;
        let now = now_ms();
        let mut placements: Vec<Placement> = Vec::with_capacity(batch.len());
        for record in batch.good_records() {
            let Record {
                index,
                meta,
                key,
                value,
                headers,
                ..
            } = stripped(record, settings.kept, now);
            let partitioner = if key.is_none() && settings.scatters_keyless {
                Partitioner::Random
            } else {
                settings.partitioner
            };
            let topic = routes.topic(meta.slot);
            match topic.admit(
                record_bytes(key, value, headers),
                key.is_some(),
                meta.timestamp_ms,
            ) {
                Ok(()) => {
                    let partition =
                        topic.partition_for(partitioner, key, routes.source_partition(meta.slot));
                    placements.push(Placement { index, partition });
                }
                Err(error) => stats.rejects.push((index, error.into())),
            }
            if topic
                .retention_ms
                .is_some_and(|kept| meta.timestamp_ms > 0 && now - meta.timestamp_ms > kept)
            {
                self.warn_once_of_retention(topic, meta.offset);
            }
        }
        stats.rows += placements.len() as u64;
        // The producer copies each record into a message of its own.
        stats.memory += batch.bytes() + placements.len() * MESSAGE_OVERHEAD;
        Box::new(placements)
    }
}

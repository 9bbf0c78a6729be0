//! Compaction removes a tombstone after `delete.retention.ms`. A pipeline that deletes rows for
//! tombstones, and falls further behind than that, keeps those rows for ever.

use std::collections::BTreeMap;

use offtake_core::text::span_text;
use offtake_core::{FatalError, Partition, now_ms};

use super::Admin;
use crate::Retention;

/// How a reader stands to the tombstones of one compacted topic.
#[derive(Clone, Debug)]
pub struct TombstoneRisk {
    pub topic: String,
    /// `delete.retention.ms`.
    pub kept_seconds: f64,
    /// The age of the oldest unread record, or 0. It is infinite if that record is gone and
    /// nothing tells its age.
    pub behind_seconds: f64,
}

impl TombstoneRisk {
    pub fn is_near(&self) -> bool {
        self.behind_seconds > self.kept_seconds / 2.0
    }

    pub fn is_past(&self) -> bool {
        self.behind_seconds > self.kept_seconds
    }

    pub fn message(&self) -> String {
        let (topic, kept) = (&self.topic, span_text(self.kept_seconds));
        if self.is_past() {
            return format!(
                "topic {topic} keeps tombstones for {kept} (`delete.retention.ms`), and the \
                 pipeline is further behind, so compaction may have removed some unread, whose \
                 rows then stay. To be sure, empty the table and load it again after `offtake \
                 offsets reset FILE --to earliest`"
            );
        }
        let behind = if self.is_near() {
            format!(" It is {} behind.", span_text(self.behind_seconds))
        } else {
            String::new()
        };
        format!(
            "topic {topic} keeps tombstones for {kept} (`delete.retention.ms`). If the pipeline \
             falls further behind, rows that should be deleted may stay.{behind} Keep that \
             setting above the longest stop"
        )
    }
}

impl Admin {
    /// One for each compacted topic of `positions`. A reader at offset 0 has no rows yet, and so is
    /// not behind.
    pub fn tombstone_risks(
        &self,
        positions: &BTreeMap<Partition, i64>,
    ) -> Result<Vec<TombstoneRisk>, FatalError> {
        let mut topics: Vec<_> = positions
            .keys()
            .map(|partition| partition.topic.clone())
            .collect();
        topics.dedup();
        let mut risks = Vec::new();
        for (topic, settings) in self.settings(&topics)? {
            let kept_seconds = settings.map_or(f64::INFINITY, |settings| {
                Retention::of(&settings).tombstone_seconds
            });
            if kept_seconds.is_infinite() {
                continue;
            }
            let mut behind = positions.clone();
            behind.retain(|partition, position| partition.topic == topic && *position > 0);
            let ends = self.ends(&behind.keys().cloned().collect::<Vec<_>>())?;
            behind.retain(|partition, position| *position < ends[partition]);
            let oldest = self.times_at(&behind)?.into_values().min();
            let firsts =
                self.firsts_since(behind.keys().map(|partition| (partition.clone(), 0)))?;
            let is_cleaned_past = |(partition, position)| {
                firsts
                    .get(partition)
                    .is_none_or(|(first, _)| first > position)
            };
            let behind_seconds = match oldest {
                _ if behind.iter().any(is_cleaned_past) => f64::INFINITY,
                Some(oldest) => now_ms().saturating_sub(oldest).max(0) as f64 / 1000.0,
                None => 0.0,
            };
            risks.push(TombstoneRisk {
                topic,
                kept_seconds,
                behind_seconds,
            });
        }
        Ok(risks)
    }
}

//! What a transaction adds to the log and to the status. It is gathered write by write, and shown
//! only once committed.

use std::time::Duration;

use offtake_core::{ErrorPolicy, OffsetRange, Partition};

use crate::activity::RECENT_BAD_RECORDS;
use crate::chunk::{EncodedChunk, bad_records};
use crate::{Counters, RecentBadRecord, RowCounts, Status};

/// How many bad records a run logs one by one.
const LOGGED_BAD_RECORDS: u64 = 10;

#[derive(Default)]
pub(crate) struct CommitMetrics {
    counters: Counters,
    /// By slot, the timestamp of the last record. It is not positive if there is none.
    timestamps_ms: Vec<i64>,
    /// The oldest first.
    recent_bad_records: Vec<RecentBadRecord>,
    warnings: Vec<String>,
}

impl CommitMetrics {
    /// `seen` is how many bad records the run has met before these chunks. `partitions` are by
    /// slot.
    pub fn add(
        &mut self,
        chunks: &[EncodedChunk],
        partitions: &[Partition],
        policy: ErrorPolicy,
        seen: u64,
        now_ms: i64,
    ) {
        self.timestamps_ms.resize(partitions.len(), -1);
        for chunk in chunks {
            self.counters.records += chunk.len() as u64;
            self.counters.rows += chunk.stats.rows;
            self.counters.rows_inserted += chunk.stats.rows - chunk.stats.conditional_rows;
            self.counters.rows_dropped += chunk.stats.dropped;
            self.counters.applied_tombstones += chunk.stats.applied_tombstones;
            self.counters.tombstones += chunk.stats.tombstones;
            self.counters.unknown_fields += chunk.stats.unknown_fields;
            self.counters.rounded_values += chunk.stats.rounded_values;
            for progress in chunk
                .progress
                .iter()
                .filter(|progress| progress.records > 0)
            {
                self.timestamps_ms[progress.slot] = progress.timestamp_ms;
            }
        }
        let first_recent = bad_records(chunks, policy)
            .count()
            .saturating_sub(RECENT_BAD_RECORDS);
        for (index, bad) in bad_records(chunks, policy).enumerate() {
            let partition = &partitions[bad.record.meta.slot as usize];
            if bad.is_dead_letter {
                self.counters.dead_letters += 1;
            } else {
                self.counters.skipped += 1;
            }
            if index >= first_recent {
                self.recent_bad_records.push(RecentBadRecord::new(
                    partition,
                    &bad.record,
                    bad.error,
                    now_ms,
                ));
            }
            let number = seen + index as u64 + 1;
            if number <= LOGGED_BAD_RECORDS {
                let action = if bad.is_dead_letter {
                    "dead letter from"
                } else {
                    "skipped"
                };
                let last = if number == LOGGED_BAD_RECORDS {
                    " (further bad records are counted, not logged)"
                } else {
                    ""
                };
                self.warnings.push(format!(
                    "{action} {partition} offset {}: {}{last}",
                    bad.record.meta.offset, bad.error
                ));
            }
        }
        self.recent_bad_records.drain(
            ..self
                .recent_bad_records
                .len()
                .saturating_sub(RECENT_BAD_RECORDS),
        );
    }

    pub fn add_rows(&mut self, rows: RowCounts) {
        self.counters.rows_inserted += rows.inserted;
        self.counters.rows_updated += rows.updated;
        self.counters.rows_deleted += rows.deleted;
        self.counters.rows_dropped += rows.dropped;
        self.counters.rows_skipped += rows.skipped;
    }

    /// `taken` is how long the commit took.
    pub fn publish(
        mut self,
        status: &Status,
        partitions: &[Partition],
        ranges: &[OffsetRange],
        taken: Duration,
    ) {
        status.activity(|activity| {
            activity.commit_times.add(taken);
            for range in ranges {
                let Some(committed) = activity.committed.get_mut(&range.partition) else {
                    continue;
                };
                committed.position = range.to.offset;
                let timestamp_ms = partitions
                    .binary_search(&range.partition)
                    .map_or(-1, |slot| self.timestamps_ms[slot]);
                if timestamp_ms > 0 {
                    committed.record_ms = Some(timestamp_ms);
                }
            }
            for bad in self.recent_bad_records {
                activity.note_bad_record(bad);
            }
        });
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        self.counters.commits = u64::from(!ranges.is_empty());
        status.update(|snapshot| {
            snapshot.in_flight -= self.counters.records;
            snapshot.counters = snapshot.counters + self.counters;
        });
    }
}

//! What a commit that succeeded adds to the log and to the status.

use std::time::Instant;

use offtake_core::{Batch, OffsetRange};

use crate::Sink;
use crate::activity::RECENT_BAD_RECORDS;
use crate::committer::Committer;
use crate::encoded::Encoded;

/// How many bad records a run logs one by one.
const LOGGED_BAD_RECORDS: u64 = 10;

impl<S: Sink> Committer<'_, S> {
    pub(crate) fn note_activity(&self, parts: &[Encoded<S::Encoder>], ranges: &[OffsetRange], began: Instant) {
        let batches = || parts.iter().map(|part| &part.records.raw);
        let mut times = vec![-1; self.partitions.len()];
        let progress = parts.iter().flat_map(|part| &part.progress).filter(|progress| progress.records > 0);
        progress.for_each(|progress| times[progress.slot] = progress.timestamp_ms);
        let bad_records = || batches().flat_map(Batch::bad_records);
        let older = bad_records().count().saturating_sub(RECENT_BAD_RECORDS);
        self.status.activity(|activity| {
            activity.commit_times.add(began.elapsed());
            for step in ranges {
                let time = self.partitions.binary_search(&step.partition).map_or(-1, |slot| times[slot]);
                if let Some(standing) = activity.committed.get_mut(&step.partition) {
                    standing.position = step.to.offset;
                    standing.record_ms = (time > 0).then_some(time).or(standing.record_ms);
                }
            }
            for (record, error) in bad_records().skip(older) {
                activity.note_bad_record(&self.partitions[record.meta.slot as usize], &record, &error.message);
            }
        });
    }

    pub(crate) fn account(&self, parts: &[Encoded<S::Encoder>], ranges: &[OffsetRange]) {
        for (seen, (record, error, is_kept)) in (self.streak.seen + 1..=LOGGED_BAD_RECORDS).zip(self.bad_records(parts))
        {
            tracing::warn!(
                "{} {} offset {}: {error}{}",
                if is_kept { "dead letter from" } else { "skipped" },
                self.partitions[record.meta.slot as usize],
                record.meta.offset,
                if seen == LOGGED_BAD_RECORDS { " (further bad records are counted, not logged)" } else { "" }
            );
        }
        self.status.update(|snapshot| {
            snapshot.in_flight -= parts.iter().map(|part| part.records.raw.len() as u64).sum::<u64>();
            let counters = &mut snapshot.counters;
            counters.commits += u64::from(!ranges.is_empty());
            for step in ranges {
                counters.records += step.records;
            }
            for (.., is_kept) in self.bad_records(parts) {
                *(if is_kept { &mut counters.dead_letters } else { &mut counters.skipped }) += 1;
            }
            for Encoded { stats, .. } in parts {
                counters.rows += stats.rows;
                counters.tombstones += stats.tombstones;
                counters.unknown_fields += stats.unknown_fields;
            }
        });
    }
}

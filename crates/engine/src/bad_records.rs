//! `on_error` and `error_limit`: how far a commit may go among bad records.

use offtake_core::text::counted;
use offtake_core::{Batch, BatchShare, ErrorPolicy, FatalError, OnError, Partition};

/// A percentage says little of fewer records.
const MIN_RECORDS_FOR_PERCENT: u64 = 300;

/// The bad records that a run has met so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Streak {
    /// Saved with the positions, so it outlasts the process.
    pub in_a_row: u64,
    /// Those that count towards the limits.
    total: u64,
    pub seen: u64,
}

/// The run ends after the first `keep` records of batch `part`.
pub(crate) struct Cut {
    pub part: usize,
    pub keep: usize,
    pub failure: FatalError,
}

/// Where `policy` ends the run within `batches`, if it does, and the streak after them.
pub(crate) fn apply_error_policy<'a>(
    policy: &ErrorPolicy,
    mut streak: Streak,
    batches: impl Iterator<Item = &'a Batch> + Clone,
    partitions: &[Partition],
) -> (Streak, Option<Cut>) {
    let (records, earlier) = (
        batches.clone().map(|batch| batch.len() as u64).sum::<u64>(),
        streak.total,
    );
    let limit_in_batch = policy.limit_per_batch.and_then(|share| match share {
        BatchShare::Count(count) => Some(count),
        BatchShare::Percent(percent) => (records >= MIN_RECORDS_FOR_PERCENT)
            .then(|| (records * u64::from(percent)).div_ceil(100)),
    });
    for (part, batch) in batches.enumerate() {
        let mut next_in_row = 0;
        for (record, error) in batch.bad_records() {
            let place = || {
                format!(
                    "{} offset {}",
                    partitions[record.meta.slot as usize], record.meta.offset
                )
            };
            let is_apart = policy.on_refused.is_some() && batch.is_refused(record.index);
            if policy.action(is_apart) == OnError::Stop {
                let key = if is_apart { "on_refused" } else { "on_error" };
                let failure = FatalError::failed(format!(
                    "stopped at the bad record at {}: {error}. All before it is committed. To go \
                     on, mend the cause, or set `{key}` to `dead-letter` or `skip`",
                    place()
                ));
                if record.index > next_in_row {
                    streak.in_a_row = 0;
                }
                return (
                    streak,
                    Some(Cut {
                        part,
                        keep: record.index,
                        failure,
                    }),
                );
            }
            let is_at_limit = policy
                .limit_in_a_row
                .is_some_and(|limit| streak.in_a_row >= limit);
            if is_at_limit && !is_apart && record.index == next_in_row {
                let failure = FatalError::failed(format!(
                    "the pipeline is still at `error_limit`, after {} in a row, and the next is \
                     bad too, at {}: {error}. Mend the cause, or raise `error_limit`",
                    counted(streak.in_a_row, "bad record"),
                    place()
                ));
                return (
                    streak,
                    Some(Cut {
                        part,
                        keep: record.index,
                        failure,
                    }),
                );
            }
            streak.seen += 1;
            if is_apart {
                continue;
            }
            streak.in_a_row = if record.index == next_in_row {
                streak.in_a_row + 1
            } else {
                1
            };
            streak.total += 1;
            next_in_row = record.index + 1;
            let reached = if policy
                .limit_in_a_row
                .is_some_and(|limit| streak.in_a_row >= limit)
            {
                format!("{} in a row", counted(streak.in_a_row, "bad record"))
            } else if policy
                .limit_total
                .is_some_and(|limit| streak.total >= limit)
            {
                counted(streak.total, "bad record")
            } else if limit_in_batch.is_some_and(|limit| streak.total - earlier >= limit) {
                format!(
                    "{} in a batch of {records}",
                    counted(streak.total - earlier, "bad record")
                )
            } else {
                continue;
            };
            let failure = FatalError::failed(format!(
                "reached `error_limit` with {reached}. The last, at {}: {error}. Mend the cause, \
                 or raise `error_limit`",
                place()
            ));
            return (
                streak,
                Some(Cut {
                    part,
                    keep: next_in_row,
                    failure,
                }),
            );
        }
        if next_in_row < batch.len() {
            streak.in_a_row = 0;
        }
    }
    (streak, None)
}

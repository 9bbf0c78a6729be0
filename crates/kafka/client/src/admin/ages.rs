//! How old the record at a position is, by asking where times lie. That takes no right to read it.

use std::collections::BTreeMap;

use offtake_core::{FatalError, Partition, now_ms};

use super::Admin;
use crate::ffi::Error;

/// The search ends once an age is known to a second, or to this share of itself.
const PRECISION: f64 = 0.0005;
const MAX_ROUNDS: usize = 24;

impl Admin {
    /// For each partition that has one, the offset and time of the first record at or after the
    /// time given.
    pub(super) fn firsts_since(
        &self,
        times: impl Iterator<Item = (Partition, i64)>,
    ) -> Result<BTreeMap<Partition, (i64, i64)>, FatalError> {
        let asked: Vec<_> = times
            .map(|(partition, millis)| (partition, millis.max(0)))
            .collect();
        let listed = self.0.list_offsets(&asked, false);
        let listed = listed.map_err(|error| self.failure(error))?;
        listed
            .iter()
            .try_for_each(|(each, _)| Error::check(each.error))
            .map_err(|error| self.failure(error))?;
        let found = listed.into_iter().filter(|(each, _)| each.offset >= 0);
        Ok(found
            .map(|(each, millis)| (each.partition, (each.offset, millis)))
            .collect())
    }

    /// The latest time among the records up to and including each position, which is what retention
    /// goes by. It errs towards older. A position before the log's start, or among records
    /// without times, has none.
    pub fn times_at(
        &self,
        positions: &BTreeMap<Partition, i64>,
    ) -> Result<BTreeMap<Partition, i64>, FatalError> {
        let now = now_ms();
        // The time lies from the first to the second.
        let mut bounds = BTreeMap::new();
        for (partition, (offset, oldest)) in
            self.firsts_since(positions.keys().map(|each| (each.clone(), 0)))?
        {
            let Some(&position) = positions.get(&partition) else {
                continue;
            };
            bounds.insert(
                partition,
                (oldest, if offset >= position { oldest } else { now }),
            );
        }
        let age = |millis: i64| now.saturating_sub(millis).max(1) as f64;
        for _ in 0..MAX_ROUNDS {
            let open = bounds.iter().filter(|&(_, &(low, high))| {
                age(low) - age(high) > (age(low) * PRECISION).max(1000.0)
            });
            // Halves the ratio of the ages, since an error matters in proportion to the age.
            let probes: BTreeMap<_, _> = open
                .map(|(partition, &(low, high))| {
                    (
                        partition.clone(),
                        now - (age(low) * age(high).max(500.0)).sqrt() as i64,
                    )
                })
                .collect();
            if probes.is_empty() {
                break;
            }
            let found = self.firsts_since(probes.clone().into_iter())?;
            for (partition, probe) in probes {
                let Some((low, high)) = bounds.get_mut(&partition) else {
                    continue;
                };
                match found.get(&partition) {
                    Some(&(offset, time)) if offset == positions[&partition] => {
                        *low = time;
                        *high = time;
                    }
                    Some(&(offset, time)) if offset < positions[&partition] => *low = time,
                    _ => *high = probe,
                }
            }
        }
        Ok(bounds
            .into_iter()
            .map(|(partition, (low, _))| (partition, low))
            .collect())
    }
}

//! Several sinks as one. A commit is done when each has written it, and none writes a record twice on the way there.
//!
//! Exactly once, each sink keeps positions of its own. Reading starts at the lowest, and a sink that is further
//! passes over what it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_core::{Batch, OffsetRange, Partition, Positions, Processed, Record, Transform};

use crate::branch::{AnyEncoder, AnyOutput};
use crate::{
    BadRecord, Branch, Commit, ConnectorError, EncodeStats, Encoder, Outcome, Part, PositionStore, Sink, fail_point,
};

pub struct FanOut {
    branches: Vec<Branch>,
    partitions: Vec<Partition>,
}

struct BranchEncoder {
    transform: Arc<dyn Transform>,
    encoder: AnyEncoder,
    /// By slot, the first offset that the sink lacks.
    floors: Vec<i64>,
}

pub struct FanEncoder {
    branches: Vec<BranchEncoder>,
    partitions: Vec<Partition>,
}

pub struct Shaped {
    records: Processed,
    output: AnyOutput,
}

impl BranchEncoder {
    /// Whether the sink has yet to get the record.
    fn lacks(&self, record: &Record<'_>) -> bool {
        record.meta.offset >= self.floors[record.meta.slot as usize]
    }

    fn encode<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>>,
        partitions: &[Partition],
        stats: &mut EncodeStats,
    ) -> Shaped {
        let (mut records, mut own) = (self.transform.shape(&mut records, partitions), EncodeStats::default());
        let output = (self.encoder)(&records.batch, &mut own);
        stats.rows += own.rows;
        stats.unknown_fields += own.unknown_fields;
        stats.rejects.append(&mut records.rejects);
        stats.rejects.extend(own.rejects.into_iter().map(|(index, error)| (records.origins[index], error)));
        Shaped { records, output }
    }
}

impl Encoder for FanEncoder {
    type Output = Vec<Shaped>;

    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Vec<Shaped> {
        // A sink that is ahead may have made a dead letter of a record, which the others must then not take.
        for encode_for in &self.branches {
            let mut passed = batch.good_records().filter(|record| !encode_for.lacks(record)).peekable();
            if passed.peek().is_some() {
                encode_for.encode(passed, &self.partitions, stats);
            }
        }
        let mut is_bad = vec![false; batch.len()];
        // What one sink rejects reaches none, so the others must encode again.
        loop {
            stats.rejects.iter().for_each(|(index, _)| is_bad[*index] = true);
            let known = stats.rejects.len();
            (stats.rows, stats.unknown_fields) = (0, 0);
            stats.tombstones = batch.good_records().filter(|record| record.value.is_none()).count() as u64;
            let encode = |encode_for: &BranchEncoder| {
                let wanted = batch.good_records().filter(|record| !is_bad[record.index] && encode_for.lacks(record));
                encode_for.encode(wanted, &self.partitions, stats)
            };
            let shaped = self.branches.iter().map(encode).collect();
            if stats.rejects.len() == known {
                return shaped;
            }
        }
    }
}

impl FanOut {
    pub fn new(branches: Vec<Branch>) -> Self {
        Self { branches, partitions: Vec::new() }
    }
}

/// The offset after the last record of each partition. `partitions` are by slot.
fn ends_of<O>(parts: &[Part<'_, O>], partitions: &[Partition]) -> BTreeMap<Partition, i64> {
    let mut ends = vec![None; partitions.len()];
    for (slot, end, _) in parts.iter().flat_map(|part| part.batch.next_offsets()) {
        ends[slot as usize] = ends[slot as usize].max(Some(end));
    }
    partitions.iter().zip(ends).filter_map(|(partition, end)| Some((partition.clone(), end?))).collect()
}

/// The part of `moves` that a sink at `positions` has yet to make.
fn remaining(
    ranges: &[OffsetRange],
    positions: &Positions,
    is_delivered: impl Fn(&OffsetRange) -> bool,
) -> Vec<OffsetRange> {
    let own = |step: &OffsetRange| {
        let at = positions.get(&step.partition)?;
        let mut own = OffsetRange { from: at.offset, ..step.clone() };
        own.to.delivered = at.delivered || is_delivered(step);
        let is_recounted = step.to.offset == at.offset && step.to.bad_in_a_row != at.bad_in_a_row;
        (step.to.offset > at.offset || is_recounted).then_some(own)
    };
    ranges.iter().filter_map(own).collect()
}

impl Sink for FanOut {
    type Encoder = FanEncoder;

    fn open(&mut self, positions: &Positions) -> Outcome<FanEncoder> {
        self.partitions = positions.keys().cloned().collect();
        let encode_for = |branch: &mut Branch| {
            branch.is_done = false;
            let mut own = positions.clone();
            for (partition, position) in &mut own {
                // That some sink has had records says nothing of this one, whose filter may have passed none.
                position.delivered = branch.positions.get(partition).is_some_and(|at| at.delivered);
            }
            let floor = |partition| {
                branch.positions.get(partition).map(|at| at.offset).max(branch.ahead.get(partition).copied())
            };
            let floors = positions.keys().map(|partition| floor(partition).unwrap_or(0)).collect();
            Ok(BranchEncoder {
                transform: branch.transform.clone(),
                encoder: branch.sink.open(&own).map_err(|error| branch.own(error))?,
                floors,
            })
        };
        let branches = self.branches.iter_mut().map(encode_for).collect::<Outcome<_>>()?;
        Ok(FanEncoder { branches, partitions: self.partitions.clone() })
    }

    fn commit(&mut self, commit: &Commit<'_, Vec<Shaped>>) -> Outcome {
        for (index, branch) in self.branches.iter_mut().enumerate().filter(|(_, branch)| !branch.is_done) {
            let shaped: Vec<_> = commit.parts.iter().map(|part| &part.output[index]).collect();
            let parts: Vec<_> =
                shaped.iter().map(|shaped| Part { batch: &shaped.records.batch, output: &shaped.output }).collect();
            let ends = ends_of(&parts, &self.partitions);
            let ranges = &remaining(commit.ranges, &branch.positions, |step| {
                step.to.delivered && ends.contains_key(&step.partition)
            });
            if !ends.is_empty() || !ranges.is_empty() {
                branch.sink.commit(&Commit { parts: &parts, dead_letters: &[], ranges }).map_err(|error| {
                    let ConnectorError::BadRecords(found) = error else { return branch.own(error) };
                    let original =
                        |bad: BadRecord| BadRecord { record: shaped[bad.part].records.origins[bad.record], ..bad };
                    ConnectorError::BadRecords(found.into_iter().map(original).collect())
                })?;
            }
            OffsetRange::apply_all(&mut branch.positions, ranges);
            branch.ahead.extend(ends);
            branch.is_done = true;
            fail_point::reach("between-sinks");
        }
        // A commit that has shrunk covers only the start of what some sinks have written.
        let committed = ends_of(commit.parts, &self.partitions);
        for branch in &mut self.branches {
            branch.is_done = false;
            branch.ahead.retain(|partition, end| committed.get(partition).is_none_or(|done| done < end));
        }
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        self.branches.iter_mut().map(|branch| branch as _).collect()
    }

    fn tick(&mut self) -> Outcome {
        self.branches.iter_mut().try_for_each(|branch| branch.sink.tick().map_err(|error| branch.own(error)))
    }

    fn close(&mut self) -> Outcome {
        let closed: Vec<_> = self.branches.iter_mut().map(|branch| branch.sink.close()).collect();
        closed.into_iter().collect()
    }
}

//! Several sinks as one. A commit is done when each has written it, and none writes a record twice on the way there.
//!
//! Exactly once, each sink keeps positions of its own. Reading starts at the lowest, and a sink that is further
//! passes over what it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_model::{Batch, Move, Partition, Positions, Processed, Record, Shaper};

use crate::branch::{AnyEncoder, AnyOutput};
use crate::{BadRecord, Branch, Commit, Encoder, Outcome, Part, PositionStore, Sink, Tally, Trouble, fail_point};

pub struct FanOut {
    branches: Vec<Branch>,
    partitions: Vec<Partition>,
}

struct Lane {
    shaper: Arc<dyn Shaper>,
    encoder: AnyEncoder,
    /// By slot, the first offset that the sink lacks.
    floors: Vec<i64>,
}

pub struct FanEncoder {
    lanes: Vec<Lane>,
    partitions: Vec<Partition>,
}

pub struct Shaped {
    records: Processed,
    output: AnyOutput,
}

impl Lane {
    /// Whether the sink has yet to get the record.
    fn lacks(&self, record: &Record<'_>) -> bool {
        record.stamp.offset >= self.floors[record.stamp.slot as usize]
    }

    fn encode<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>>,
        partitions: &[Partition],
        tally: &mut Tally,
    ) -> Shaped {
        let (mut records, mut own) = (self.shaper.shape(&mut records, partitions), Tally::default());
        let output = (self.encoder)(&records.batch, &mut own);
        tally.rows += own.rows;
        tally.unknown_fields += own.unknown_fields;
        tally.rejects.append(&mut records.rejects);
        tally.rejects.extend(own.rejects.into_iter().map(|(index, error)| (records.origins[index], error)));
        Shaped { records, output }
    }
}

impl Encoder for FanEncoder {
    type Output = Vec<Shaped>;

    fn encode(&self, batch: &Batch, tally: &mut Tally) -> Vec<Shaped> {
        // A sink that is ahead may have made a dead letter of a record, which the others must then not take.
        for lane in &self.lanes {
            let mut passed = batch.good_records().filter(|record| !lane.lacks(record)).peekable();
            if passed.peek().is_some() {
                lane.encode(passed, &self.partitions, tally);
            }
        }
        let mut is_bad = vec![false; batch.len()];
        // What one sink rejects reaches none, so the others must encode again.
        loop {
            tally.rejects.iter().for_each(|(index, _)| is_bad[*index] = true);
            let known = tally.rejects.len();
            (tally.rows, tally.unknown_fields) = (0, 0);
            tally.tombstones = batch.good_records().filter(|record| record.value.is_none()).count() as u64;
            let encode = |lane: &Lane| {
                let wanted = batch.good_records().filter(|record| !is_bad[record.index] && lane.lacks(record));
                lane.encode(wanted, &self.partitions, tally)
            };
            let shaped = self.lanes.iter().map(encode).collect();
            if tally.rejects.len() == known {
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
    for (slot, end, _) in parts.iter().flat_map(|part| part.batch.reaches()) {
        ends[slot as usize] = ends[slot as usize].max(Some(end));
    }
    partitions.iter().zip(ends).filter_map(|(partition, end)| Some((partition.clone(), end?))).collect()
}

/// The part of `moves` that a sink at `positions` has yet to make.
fn remaining(moves: &[Move], positions: &Positions, is_delivered: impl Fn(&Move) -> bool) -> Vec<Move> {
    let own = |step: &Move| {
        let at = positions.get(&step.partition)?;
        let mut own = Move { from: at.offset, ..step.clone() };
        own.to.delivered = at.delivered || is_delivered(step);
        let is_recounted = step.to.offset == at.offset && step.to.bad_in_a_row != at.bad_in_a_row;
        (step.to.offset > at.offset || is_recounted).then_some(own)
    };
    moves.iter().filter_map(own).collect()
}

impl Sink for FanOut {
    type Encoder = FanEncoder;

    fn open(&mut self, positions: &Positions) -> Outcome<FanEncoder> {
        self.partitions = positions.keys().cloned().collect();
        let lane = |branch: &mut Branch| {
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
            Ok(Lane {
                shaper: branch.shaper.clone(),
                encoder: branch.sink.open(&own).map_err(|trouble| branch.own(trouble))?,
                floors,
            })
        };
        let lanes = self.branches.iter_mut().map(lane).collect::<Outcome<_>>()?;
        Ok(FanEncoder { lanes, partitions: self.partitions.clone() })
    }

    fn commit(&mut self, commit: &Commit<'_, Vec<Shaped>>) -> Outcome {
        for (index, branch) in self.branches.iter_mut().enumerate().filter(|(_, branch)| !branch.is_done) {
            let shaped: Vec<_> = commit.parts.iter().map(|part| &part.output[index]).collect();
            let parts: Vec<_> =
                shaped.iter().map(|shaped| Part { batch: &shaped.records.batch, output: &shaped.output }).collect();
            let ends = ends_of(&parts, &self.partitions);
            let moves = &remaining(commit.moves, &branch.positions, |step| {
                step.to.delivered && ends.contains_key(&step.partition)
            });
            if !ends.is_empty() || !moves.is_empty() {
                branch.sink.commit(&Commit { parts: &parts, dead_letters: &[], moves }).map_err(|trouble| {
                    let Trouble::BadRecords(found) = trouble else { return branch.own(trouble) };
                    let original =
                        |bad: BadRecord| BadRecord { record: shaped[bad.part].records.origins[bad.record], ..bad };
                    Trouble::BadRecords(found.into_iter().map(original).collect())
                })?;
            }
            Move::apply_all(&mut branch.positions, moves);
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
        self.branches.iter_mut().try_for_each(|branch| branch.sink.tick().map_err(|trouble| branch.own(trouble)))
    }

    fn close(&mut self) -> Outcome {
        let closed: Vec<_> = self.branches.iter_mut().map(|branch| branch.sink.close()).collect();
        closed.into_iter().collect()
    }
}

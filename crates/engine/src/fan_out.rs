//! Several sinks as one. A commit is done when each has written it, and none writes a record twice on the way there.
//!
//! Exactly once, each sink keeps positions of its own. Reading starts at the lowest, and a sink that is further
//! passes over what it has.

use std::sync::Arc;

use offtake_model::{Batch, Move, MoveKind, Partition, PastMove, Positions, Processed, Shaper};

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

impl Encoder for FanEncoder {
    type Output = Vec<Shaped>;

    fn encode(&self, batch: &Batch, tally: &mut Tally) -> Vec<Shaped> {
        let mut is_bad = vec![false; batch.len()];
        // What one sink rejects reaches none, so the others must encode again.
        loop {
            let known = tally.rejects.len();
            (tally.rows, tally.unknown_fields) = (0, 0);
            tally.tombstones = batch.good_records().filter(|record| record.value.is_none()).count() as u64;
            let encode = |lane: &Lane| {
                let mut wanted = batch.good_records().filter(|record| {
                    !is_bad[record.index] && record.stamp.offset >= lane.floors[record.stamp.slot as usize]
                });
                let (mut records, mut own) = (lane.shaper.shape(&mut wanted, &self.partitions), Tally::default());
                let output = (lane.encoder)(&records.batch, &mut own);
                tally.rows += own.rows;
                tally.unknown_fields += own.unknown_fields;
                tally.rejects.append(&mut records.rejects);
                tally.rejects.extend(own.rejects.into_iter().map(|(index, error)| (records.origins[index], error)));
                Shaped { records, output }
            };
            let shaped = self.lanes.iter().map(encode).collect();
            if tally.rejects.len() == known {
                return shaped;
            }
            tally.rejects.iter().for_each(|(index, _)| is_bad[*index] = true);
        }
    }
}

impl FanOut {
    pub fn new(branches: Vec<Branch>) -> Self {
        Self { branches, partitions: Vec::new() }
    }

    /// For each partition, the lowest position that `ask` gets from any sink.
    fn lowest(&mut self, mut ask: impl FnMut(&mut Branch) -> Outcome<Positions>) -> Outcome<Positions> {
        let mut lowest = Positions::new();
        for branch in &mut self.branches {
            for (partition, position) in ask(branch)? {
                let known = lowest.entry(partition).or_insert_with(|| position.clone());
                if position.offset < known.offset {
                    *known = position;
                }
            }
        }
        Ok(lowest)
    }
}

/// The part of `moves` that a sink at `positions` has yet to make.
fn remaining(moves: &[Move], positions: &Positions, is_delivered: impl Fn(&Move) -> bool) -> Vec<Move> {
    let own = |step: &Move| {
        let at = positions.get(&step.partition)?;
        let mut own = Move { from: at.offset, ..step.clone() };
        own.to.delivered = at.delivered || is_delivered(step);
        (step.to.offset > at.offset || step.to.offset < step.from || step.kind == MoveKind::Reset).then_some(own)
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
            Ok(Lane { shaper: branch.shaper.clone(), encoder: branch.sink.open(&own)?, floors })
        };
        let lanes = self.branches.iter_mut().map(lane).collect::<Outcome<_>>()?;
        Ok(FanEncoder { lanes, partitions: self.partitions.clone() })
    }

    fn commit(&mut self, commit: &Commit<'_, Vec<Shaped>>) -> Outcome {
        for (index, branch) in self.branches.iter_mut().enumerate().filter(|(_, branch)| !branch.is_done) {
            let shaped: Vec<_> = commit.parts.iter().map(|part| &part.output[index]).collect();
            let parts: Vec<_> =
                shaped.iter().map(|shaped| Part { batch: &shaped.records.batch, output: &shaped.output }).collect();
            let mut ends = vec![None; self.partitions.len()];
            for (slot, end, _) in parts.iter().flat_map(|part| part.batch.reaches()) {
                ends[slot as usize] = Some(end);
            }
            let ends = self.partitions.iter().zip(ends).filter_map(|(partition, end)| Some((partition.clone(), end?)));
            let ends: std::collections::BTreeMap<_, _> = ends.collect();
            let moves = &remaining(commit.moves, &branch.positions, |step| {
                step.to.delivered && ends.contains_key(&step.partition)
            });
            if !ends.is_empty() || !moves.is_empty() {
                branch.sink.commit(&Commit { parts: &parts, dead_letters: &[], moves }).map_err(|trouble| {
                    let Trouble::BadRecords(found) = trouble else { return trouble };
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
        for branch in &mut self.branches {
            branch.is_done = false;
            branch.ahead.clear();
        }
        Ok(())
    }

    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        Some(self)
    }

    fn tick(&mut self) -> Outcome {
        self.branches.iter_mut().try_for_each(|branch| branch.sink.tick())
    }

    fn close(&mut self) -> Outcome {
        let closed: Vec<_> = self.branches.iter_mut().map(|branch| branch.sink.close()).collect();
        closed.into_iter().collect()
    }
}

impl PositionStore for FanOut {
    fn saved(&mut self, known: &[Partition]) -> Outcome<Positions> {
        self.lowest(|branch| branch.sink.store().saved(known))
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        // A sink that is new to the list starts where the others are.
        let mut all_seeds = self.saved(mine)?;
        all_seeds.values_mut().for_each(|position| position.delivered = false);
        offtake_model::seed(&mut all_seeds, seeds);
        self.lowest(|branch| {
            branch.ahead.clear();
            branch.positions = branch.sink.store().claim(&all_seeds, mine)?;
            Ok(branch.positions.clone())
        })
    }

    fn save(&mut self, moves: &[Move]) -> Outcome {
        self.branches.iter_mut().try_for_each(|branch| {
            let moves = remaining(moves, &branch.positions, |_| false);
            branch.sink.store().save(&moves)?;
            Move::apply_all(&mut branch.positions, &moves);
            Ok(())
        })
    }

    fn reset(&mut self, moves: &[Move]) -> Outcome {
        let undelivered = |step: &Move| {
            let mut step = step.clone();
            step.to.delivered = false;
            step
        };
        let moves: Vec<_> = moves.iter().map(undelivered).collect();
        self.branches.iter_mut().try_for_each(|branch| branch.sink.store().reset(&moves))
    }

    /// The last sink's, since it is the last to write.
    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<PastMove>>> {
        self.branches.last_mut().map_or(Ok(None), |branch| branch.sink.store().history(limit))
    }

    fn renew(&mut self) -> Outcome {
        self.branches.iter_mut().try_for_each(|branch| branch.sink.store().renew())
    }

    fn release(&mut self) {
        self.branches.iter_mut().for_each(|branch| branch.sink.store().release());
    }

    fn is_shared(&self) -> bool {
        true
    }
}

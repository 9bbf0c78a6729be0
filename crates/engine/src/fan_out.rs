//! Several sinks as one. A commit is done when each has made it, and none writes a record twice on
//! the way there.
//!
//! Exactly once, each sink keeps positions of its own. Reading starts at the lowest, and a sink
//! that is further passes over what it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_core::{Batch, OffsetRange, Partition, Positions, Processed, Record, Transform};

use crate::{
    Branch, ConnectorError, EncodeStats, Encoder, Outcome, Output, Part, PositionStore, RowCounts,
    Sink, WriteRequest, fail_point,
};

pub struct FanOut {
    branches: Vec<Branch>,
    /// By slot.
    partitions: Vec<Partition>,
}

struct FanOutEncoder {
    branches: Vec<BranchEncoder>,
    partitions: Vec<Partition>,
}

struct BranchEncoder {
    transform: Arc<dyn Transform>,
    encoder: Box<dyn Encoder>,
    /// By slot, the first offset that the sink lacks.
    first_lacking: Vec<i64>,
}

/// What one sink gets of a batch.
struct BranchOutput {
    records: Processed,
    output: Box<Output>,
    slots_without_output: Vec<u32>,
}

impl BranchEncoder {
    /// Whether the sink has yet to get the record.
    fn lacks(&self, record: &Record<'_>) -> bool {
        record.meta.offset >= self.first_lacking[record.meta.slot as usize]
    }

    fn encode<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
        partitions: &[Partition],
        stats: &mut EncodeStats,
    ) -> BranchOutput {
        let mut given = 0;
        let mut records = self
            .transform
            .apply(&mut records.inspect(|_| given += 1), partitions);
        records.batch.trim();
        let mut own = EncodeStats::default();
        let output = self.encoder.encode(&records.batch, &mut own);
        stats.memory += records.memory() + own.memory;
        stats.rows += own.rows;
        stats.conditional_rows += own.conditional_rows;
        stats.dropped += records.dropped(given) + own.dropped;
        stats.applied_tombstones = stats.applied_tombstones.max(own.applied_tombstones);
        stats.unknown_fields += own.unknown_fields;
        stats.rounded_values += own.rounded_values;
        stats.rejects.append(&mut records.rejects);
        stats.rejects.extend(
            own.rejects
                .into_iter()
                .map(|(index, error)| (records.origins[index], error)),
        );
        BranchOutput {
            records,
            output,
            slots_without_output: own.slots_without_output,
        }
    }
}

impl Encoder for FanOutEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        // A sink that is ahead may have made a dead letter of a record, which the others must then
        // not take.
        for branch in &self.branches {
            let mut passed = batch
                .good_records()
                .filter(|record| !branch.lacks(record))
                .peekable();
            if passed.peek().is_some() {
                branch.encode(passed, &self.partitions, stats);
            }
        }
        stats.tombstones = batch
            .good_records()
            .filter(|record| record.value.is_none())
            .count() as u64;
        let mut is_bad = vec![false; batch.len()];
        // What one sink rejects reaches none, so the others must encode again.
        loop {
            stats
                .rejects
                .iter()
                .for_each(|(index, _)| is_bad[*index] = true);
            let known_rejects = stats.rejects.len();
            *stats = EncodeStats {
                tombstones: stats.tombstones,
                rejects: std::mem::take(&mut stats.rejects),
                ..EncodeStats::default()
            };
            let mut outputs: Vec<BranchOutput> = Vec::new();
            for branch in &self.branches {
                let wanted = batch
                    .good_records()
                    .filter(|record| !is_bad[record.index] && branch.lacks(record));
                outputs.push(branch.encode(wanted, &self.partitions, stats));
            }
            if stats.rejects.len() == known_rejects {
                return Box::new(outputs);
            }
        }
    }
}

impl FanOut {
    pub fn new(branches: Vec<Branch>) -> Self {
        Self {
            branches,
            partitions: Vec::new(),
        }
    }
}

impl Sink for FanOut {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.partitions = positions.keys().cloned().collect();
        let branches = self
            .branches
            .iter_mut()
            .map(|branch| open_branch(branch, positions))
            .collect::<Outcome<_>>()?;
        Ok(Box::new(FanOutEncoder {
            branches,
            partitions: self.partitions.clone(),
        }))
    }

    fn note_partitions(&mut self, all: &[Partition]) {
        self.branches
            .iter_mut()
            .for_each(|branch| branch.sink.note_partitions(all));
    }

    /// Leaves all to the commit, which is always due. Two sinks in one database would lock each
    /// other out if both had a transaction open, so each writes and commits before the next
    /// begins.
    fn write(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        Ok(())
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Vec<BranchOutput>>()?;
        for (index, branch) in self
            .branches
            .iter_mut()
            .enumerate()
            .filter(|(_, branch)| !branch.is_done)
        {
            let outputs: Vec<_> = request
                .parts
                .iter()
                .map(|part| &part.output[index])
                .collect();
            commit_branch(branch, &outputs, request.ranges, &self.partitions)?;
            fail_point::reach("between-sinks");
        }
        // A batch that has shrunk covers only the start of what some sinks have written.
        let committed = ends_of(
            request.parts.iter().map(|part| part.batch),
            &self.partitions,
        );
        for branch in &mut self.branches {
            branch.is_done = false;
            branch
                .ahead
                .retain(|partition, end| committed.get(partition).is_none_or(|done| done < end));
        }
        Ok(())
    }

    fn take_row_counts(&mut self) -> RowCounts {
        let mut counts = RowCounts::default();
        for branch in &mut self.branches {
            counts += branch.sink.take_row_counts();
        }
        counts
    }

    fn abort(&mut self) {
        self.branches
            .iter_mut()
            .for_each(|branch| branch.sink.abort());
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        self.branches.iter_mut().map(|branch| branch as _).collect()
    }

    fn check_schema(&mut self) -> Outcome {
        self.branches
            .iter_mut()
            .try_for_each(|branch| branch.sink.check_schema())
    }

    fn tick(&mut self) -> Outcome {
        self.branches
            .iter_mut()
            .try_for_each(|branch| branch.sink.tick().map_err(|error| branch.labelled(error)))
    }

    fn close(&mut self) -> Outcome {
        // One that fails must not keep the others from closing.
        let closed: Vec<_> = self
            .branches
            .iter_mut()
            .map(|branch| branch.sink.close())
            .collect();
        closed.into_iter().collect()
    }
}

fn open_branch(branch: &mut Branch, positions: &Positions) -> Outcome<BranchEncoder> {
    branch.is_done = false;
    let mut own = positions.clone();
    let mut first_lacking = Vec::new();
    for (partition, position) in &mut own {
        let saved = branch.positions.get(partition);
        // That some sink has had records says nothing of this one, whose filter may have passed
        // none.
        position.delivered = saved.is_some_and(|saved| saved.delivered);
        let ahead = branch.ahead.get(partition).copied();
        first_lacking.push(saved.map(|saved| saved.offset).max(ahead).unwrap_or(0));
    }
    let encoder = branch
        .sink
        .open(&own)
        .map_err(|error| branch.labelled(error))?;
    Ok(BranchEncoder {
        transform: branch.transform.clone(),
        encoder,
        first_lacking,
    })
}

/// `outputs` are this sink's, one for each part of the write.
fn commit_branch(
    branch: &mut Branch,
    outputs: &[&BranchOutput],
    ranges: &[OffsetRange],
    partitions: &[Partition],
) -> Outcome {
    let ends = ends_of(
        outputs.iter().map(|output| &output.records.batch),
        partitions,
    );
    let mut with_output = ends.clone();
    for &slot in outputs
        .iter()
        .take(1)
        .flat_map(|output| &output.slots_without_output)
    {
        with_output.remove(&partitions[slot as usize]);
    }
    let ranges = &remaining(ranges, &branch.positions, &with_output);
    if !ends.is_empty() || !ranges.is_empty() {
        let parts = outputs.iter().map(|each| Part {
            batch: &each.records.batch,
            output: each.output.as_ref(),
        });
        let request = WriteRequest {
            parts: parts.collect(),
            dead_letters: &[],
            ranges,
            more_follows: false,
        };
        match branch
            .sink
            .write(&request)
            .and_then(|()| branch.sink.commit(&request))
        {
            Ok(()) => {}
            Err(ConnectorError::BadRecords(mut found)) => {
                found
                    .iter_mut()
                    .for_each(|bad| bad.record = outputs[bad.part].records.origins[bad.record]);
                return Err(ConnectorError::BadRecords(found));
            }
            Err(error) => return Err(branch.labelled(error)),
        }
    }
    OffsetRange::apply_all(&mut branch.positions, ranges);
    branch.ahead.extend(ends);
    branch.is_done = true;
    Ok(())
}

/// The offset after the last record of each partition. `partitions` are by slot.
fn ends_of<'a>(
    batches: impl Iterator<Item = &'a Batch>,
    partitions: &[Partition],
) -> BTreeMap<Partition, i64> {
    let mut ends = vec![None; partitions.len()];
    for (slot, end, _) in batches.flat_map(Batch::next_offsets) {
        ends[slot as usize] = ends[slot as usize].max(Some(end));
    }
    partitions
        .iter()
        .zip(ends)
        .filter_map(|(partition, end)| Some((partition.clone(), end?)))
        .collect()
}

/// The part of `ranges` that a sink at `positions` has yet to commit. `ends` has the partitions
/// that give it records.
fn remaining(
    ranges: &[OffsetRange],
    positions: &Positions,
    ends: &BTreeMap<Partition, i64>,
) -> Vec<OffsetRange> {
    let mut remaining = Vec::new();
    for range in ranges {
        let Some(at) = positions.get(&range.partition) else {
            continue;
        };
        let is_recounted = range.to.offset == at.offset && range.to.bad_in_a_row != at.bad_in_a_row;
        if range.to.offset > at.offset || is_recounted {
            let mut own = OffsetRange {
                from: at.offset,
                ..range.clone()
            };
            own.to.delivered =
                at.delivered || (range.to.delivered && ends.contains_key(&range.partition));
            remaining.push(own);
        }
    }
    remaining
}

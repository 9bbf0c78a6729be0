//! Several sinks as one. A commit is done when each has made it, and none writes a record twice on
//! the way there.
//!
//! Exactly once, each sink keeps positions of its own. Reading starts at the lowest, and a sink
//! that is further passes over what it has.
//!
//! A sink that [commits seldom](Sink::commits_seldom) keeps its transaction open over many batches,
//! and so the engine's stays open too. The others still commit each batch, and are ahead meanwhile.

use std::collections::{BTreeMap, BTreeSet};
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
    /// Set from a write that has succeeded until the next write, commit or abort.
    last_write: Option<Written>,
    /// The ranges of the transaction before the batch that is being tried.
    earlier: Vec<OffsetRange>,
}

/// How far a transaction has come.
#[derive(Default)]
struct Written {
    ranges: Vec<OffsetRange>,
    ends: BTreeMap<Partition, i64>,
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

impl BranchOutput {
    fn as_part(&self) -> Part<'_> {
        Part {
            batch: &self.records.batch,
            output: self.output.as_ref(),
        }
    }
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
            last_write: None,
            earlier: Vec::new(),
        }
    }

    fn seldom(&self) -> impl Iterator<Item = (usize, &Branch)> {
        let branches = self.branches.iter().enumerate();
        branches.filter(|(_, branch)| branch.sink.commits_seldom())
    }

    /// Has each sink that commits often write and commit the batch, one after the other. Two in one
    /// database would lock each other out if both had a transaction open.
    fn commit_often(&mut self, request: &WriteRequest<'_, Vec<BranchOutput>>) -> Outcome {
        let ranges = without_counts_of(&self.earlier, request.ranges);
        for (index, branch) in self.branches.iter_mut().enumerate() {
            if !branch.is_done && !branch.sink.commits_seldom() {
                let outputs = outputs_for(index, request);
                write_branch(branch, &outputs, &ranges, &self.partitions)?;
                commit_branch(branch, &outputs, &ranges)?;
            }
        }
        Ok(())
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

    /// Leaves all to the commit, unless a sink commits seldom.
    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Vec<BranchOutput>>()?;
        let mut ends = BTreeMap::new();
        if let Some(last) = self.last_write.take() {
            self.branches
                .iter_mut()
                .for_each(|branch| branch.is_done = false);
            (self.earlier, ends) = (last.ranges, last.ends);
        }
        if self.commits_seldom() {
            self.commit_often(&request)?;
        }
        for (index, branch) in self.branches.iter_mut().enumerate() {
            if !branch.is_done && branch.sink.commits_seldom() {
                let outputs = outputs_for(index, &request);
                write_branch(branch, &outputs, request.ranges, &self.partitions)?;
            }
        }
        let batches = request.parts.iter().map(|part| part.batch);
        ends.extend(ends_of(batches, &self.partitions));
        self.last_write = Some(Written {
            ranges: request.ranges.to_vec(),
            ends,
        });
        Ok(())
    }

    fn can_join(&self, parts: &[Part<'_>], has_bad_records: bool) -> bool {
        let outputs = parts.iter().map(|part| part.output.downcast_ref());
        let outputs: Vec<&Vec<BranchOutput>> = outputs.flatten().collect();
        self.seldom().all(|(index, branch)| {
            let parts: Vec<_> = outputs.iter().map(|all| all[index].as_part()).collect();
            branch.sink.can_join(&parts, has_bad_records)
        })
    }

    fn is_commit_due(&self) -> bool {
        // One that is ahead of the others has no transaction, and so no say.
        let open = || self.seldom().filter(|(_, it)| it.written.is_some());
        open().next().is_none() || open().any(|(_, it)| it.sink.is_commit_due())
    }

    fn commits_seldom(&self) -> bool {
        self.seldom().next().is_some()
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Vec<BranchOutput>>()?;
        self.commit_often(&request)?;
        for branch in self.branches.iter_mut().filter(|branch| !branch.is_done) {
            commit_branch(branch, &[], request.ranges)?;
        }
        // A batch that has shrunk covers only the start of what some sinks have written.
        let committed = self.last_write.take().unwrap_or_default().ends;
        for branch in &mut self.branches {
            branch.is_done = false;
            branch
                .ahead
                .retain(|partition, end| committed.get(partition).is_none_or(|done| done < end));
        }
        self.earlier.clear();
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
        self.last_write = None;
        self.earlier.clear();
        for branch in &mut self.branches {
            branch.sink.abort();
            branch.written = None;
        }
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
        finish_each(&mut self.branches, |sink| sink.close())
    }

    fn end_run(&mut self) -> Outcome {
        finish_each(&mut self.branches, |sink| sink.end_run())
    }
}

/// One that fails must not keep the others from finishing.
fn finish_each(branches: &mut [Branch], finish: fn(&mut dyn Sink) -> Outcome) -> Outcome {
    let outcomes: Vec<_> = branches
        .iter_mut()
        .map(|branch| finish(branch.sink.as_mut()))
        .collect();
    outcomes.into_iter().collect()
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

/// That sink's, one for each part of the write.
fn outputs_for<'a>(
    index: usize,
    request: &WriteRequest<'a, Vec<BranchOutput>>,
) -> Vec<&'a BranchOutput> {
    request
        .parts
        .iter()
        .map(|part| &part.output[index])
        .collect()
}

/// Does nothing if the sink has neither records to get nor positions to move.
fn write_branch(
    branch: &mut Branch,
    outputs: &[&BranchOutput],
    ranges: &[OffsetRange],
    partitions: &[Partition],
) -> Outcome {
    let batches = outputs.iter().map(|output| &output.records.batch);
    let ends = ends_of(batches, partitions);
    let mut with_output: BTreeSet<_> = ends.keys().cloned().collect();
    let first = outputs.iter().take(1);
    for &slot in first.flat_map(|output| &output.slots_without_output) {
        with_output.remove(&partitions[slot as usize]);
    }
    let ranges = remaining(ranges, &branch.positions, &with_output);
    if ends.is_empty() && ranges.is_empty() {
        return Ok(());
    }
    let written = branch.written.get_or_insert_default();
    written.ends.extend(ends);
    written.with_output.extend(with_output);
    let outcome = branch.sink.write(&request_for(outputs, &ranges));
    outcome.map_err(|error| of_whole_batch(error, branch, outputs))
}

/// `outputs` are those of the last write, if they are still at hand.
fn commit_branch(
    branch: &mut Branch,
    outputs: &[&BranchOutput],
    ranges: &[OffsetRange],
) -> Outcome {
    if let Some(written) = branch.written.take() {
        let ranges = remaining(ranges, &branch.positions, &written.with_output);
        let outcome = branch.sink.commit(&request_for(outputs, &ranges));
        outcome.map_err(|error| of_whole_batch(error, branch, outputs))?;
        OffsetRange::apply_all(&mut branch.positions, &ranges);
        branch.ahead.extend(written.ends);
    }
    branch.is_done = true;
    fail_point::reach("between-sinks");
    Ok(())
}

fn request_for<'a>(outputs: &[&'a BranchOutput], ranges: &'a [OffsetRange]) -> WriteRequest<'a> {
    WriteRequest {
        parts: outputs.iter().map(|output| output.as_part()).collect(),
        dead_letters: &[],
        ranges,
        more_follows: false,
    }
}

/// A sink names bad records by their places among those that it was given.
fn of_whole_batch(
    error: ConnectorError,
    branch: &Branch,
    outputs: &[&BranchOutput],
) -> ConnectorError {
    let ConnectorError::BadRecords(mut found) = error else {
        return branch.labelled(error);
    };
    for bad in &mut found {
        bad.record = outputs[bad.part].records.origins[bad.record];
    }
    ConnectorError::BadRecords(found)
}

/// A transaction's ranges count all its records, and a sink that commits each batch has counted
/// those of the `earlier` ones.
fn without_counts_of(earlier: &[OffsetRange], ranges: &[OffsetRange]) -> Vec<OffsetRange> {
    let mut ranges = ranges.to_vec();
    for range in &mut ranges {
        if let Ok(index) = earlier.binary_search_by(|it| it.partition.cmp(&range.partition)) {
            range.records -= earlier[index].records;
            range.bad_records -= earlier[index].bad_records;
        }
    }
    ranges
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

/// The part of `ranges` that a sink at `positions` has yet to commit. `with_output` has the
/// partitions that give it records.
fn remaining(
    ranges: &[OffsetRange],
    positions: &Positions,
    with_output: &BTreeSet<Partition>,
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
                at.delivered || (range.to.delivered && with_output.contains(&range.partition));
            remaining.push(own);
        }
    }
    remaining
}

//! What the engine asks of a source, so that it need not know Kafka or files.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{Batch, FatalError, Partition, Position, Positions, Start};

use crate::Outcome;
use crate::start::{Group, PartitionLog};

/// How large a batch may grow. A record that crosses the byte limit is still admitted.
#[derive(Clone, Copy, Debug)]
pub struct PollLimit {
    pub records: usize,
    pub bytes: usize,
}

impl PollLimit {
    pub fn is_filled_by(&self, batch: &Batch) -> bool {
        batch.len() >= self.records || batch.bytes() >= self.bytes
    }
}

/// What a source says after each read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollStatus {
    /// More may follow.
    Flowing,
    /// The assignment or the positions need another look.
    Changed,
    /// Every partition being read is at the end that the run was given.
    Finished,
}

/// Where records come from.
///
/// Each session calls [`Self::partitions`] and [`Self::share`], asks what it needs to decide where
/// to read, and then calls [`Self::start`], [`Self::read`] many times, and [`Self::stop`].
///
/// - Records of one partition come in the order of their offsets, from the position given to
///   `start`, with none left out. If that cannot be kept up, `read` answers
///   [`PollStatus::Changed`], and a new session decides where to go on.
/// - No record of an earlier session comes after `start`.
/// - A source saves no position and never chooses one.
pub trait Source: Send {
    /// Every partition of the pipeline, sorted. This joins no group.
    fn partitions(&mut self) -> Outcome<Vec<Partition>>;

    /// Whether [`Self::share`] would join a group.
    fn has_to_join(&self) -> bool {
        false
    }

    /// Those of `all` that this instance is to read.
    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        Ok(all.to_vec())
    }

    /// Leaves its partitions to the group's other members, until the next [`Self::share`].
    fn leave(&mut self) {}

    /// Shown all saved positions, says whether they change its partitions, as they may for a file
    /// that was renamed.
    fn recall(&mut self, _saved: &Positions) -> bool {
        false
    }

    fn group(&mut self, _partitions: &[Partition]) -> Outcome<Group> {
        Ok(Group::default())
    }

    /// The offsets of a group that the pipeline has used before.
    fn former_group(&mut self, _name: &str) -> Outcome<Positions> {
        Ok(Positions::new())
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>>;

    /// Whether what lies before `position` is no longer what was read.
    fn is_rewritten(&self, _partition: &Partition, _position: &Position) -> bool {
        false
    }

    /// Where `start` lies in each of the partitions.
    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions>;

    /// Begins reading. A partition's slot is its index in `positions`.
    fn start(&mut self, positions: &Positions) -> Outcome;

    /// Adds what is at hand to `batch`, waiting up to `wait` for the first of it.
    fn read(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError>;

    /// Ends reading. All that was read is committed or dropped by now.
    fn stop(&mut self);

    /// Whether `positions` are at the end that the run was given, in every partition of the
    /// pipeline.
    fn is_finished_at(&self, positions: &Positions) -> bool;
}

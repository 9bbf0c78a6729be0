//! What the engine asks of sources and sinks.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{Batch, FatalError, OffsetRange, Partition, Position, Positions, Record, RecordError, Start};

use crate::PositionStore;
use crate::start::{Group, Log};

/// Every way in which a step can end other than well. The engine alone decides what follows from each.
#[derive(Clone, Debug, PartialEq)]
pub enum ConnectorError {
    /// Nothing happened, and the same step may work later. The text says why.
    Retry(String),
    /// The same, where it is the source that is waited for.
    SourceRetry(String),
    /// The commit took too long, and nothing was written. A smaller one may pass.
    TimedOut(String),
    /// The target refuses some record, and does not say which. Nothing was written.
    Refused(String),
    /// The target refuses every record so far, with an error that may be theirs or its own. Only a record that passes
    /// could tell. Nothing was written.
    Undecided(String),
    /// The commit may or may not have taken effect.
    OutcomeUnknown(String),
    /// Someone else has taken or moved a position. Nothing was written.
    Fenced,
    /// Another instance holds the partitions. The text names it.
    Standby(String),
    /// The target refuses these records. Nothing was written.
    BadRecords(Vec<BadRecord>),
    /// The target has changed, so the output must be encoded again. Nothing was written.
    SchemaChanged,
    /// Whoever read the output has gone.
    OutputClosed,
    Fatal(FatalError),
}

impl ConnectorError {
    pub(crate) fn at_source(self) -> Self {
        if let Self::Retry(why) = self { Self::SourceRetry(why) } else { self }
    }
}

impl From<FatalError> for ConnectorError {
    fn from(failure: FatalError) -> Self {
        Self::Fatal(failure)
    }
}

/// For commands that try once and do not wait.
impl From<ConnectorError> for FatalError {
    fn from(error: ConnectorError) -> Self {
        match error {
            ConnectorError::Fatal(failure) => failure,
            ConnectorError::Retry(why)
            | ConnectorError::SourceRetry(why)
            | ConnectorError::TimedOut(why)
            | ConnectorError::Refused(why)
            | ConnectorError::Undecided(why)
            | ConnectorError::OutcomeUnknown(why)
            | ConnectorError::Standby(why) => FatalError::failed(why),
            other => FatalError::failed(format!("the step ended unexpectedly: {other:?}")),
        }
    }
}

pub type Outcome<T = ()> = Result<T, ConnectorError>;

#[derive(Clone, Debug, PartialEq)]
pub struct BadRecord {
    /// Indexes into [`Commit::parts`] and into that part's batch.
    pub part: usize,
    pub record: usize,
    pub error: RecordError,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollStatus {
    Flowing,
    /// The assignment or the positions need another look.
    Changed,
    /// Every partition being read is at the end that the run was given.
    Finished,
}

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

    /// Shown all saved positions, says whether they change its partitions, as they may for a file that was renamed.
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

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, Log>>;

    /// Whether what lies before `position` is no longer what was read.
    fn is_rewritten(&self, _partition: &Partition, _position: &Position) -> bool {
        false
    }

    /// Where `start` lies in each of the partitions.
    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions>;

    /// Begins reading. A partition's slot is its index in `positions`.
    fn start(&mut self, positions: &Positions) -> Outcome;

    /// Adds what is at hand to `batch`, waiting up to `wait` for the first of it.
    fn read(&mut self, batch: &mut Batch, room: PollLimit, wait: Duration) -> Result<PollStatus, FatalError>;

    /// Ends reading. All that was read is committed or dropped by now.
    fn stop(&mut self);

    /// Whether `positions` are at the end that the run was given, in every partition of the pipeline.
    fn is_finished_at(&self, positions: &Positions) -> bool;
}

/// What encoding a batch came to, besides its output.
#[derive(Debug, Default)]
pub struct EncodeStats {
    pub rows: u64,
    pub tombstones: u64,
    pub unknown_fields: u64,
    /// Records that cannot be encoded, by index, each with its error.
    pub rejects: Vec<(usize, RecordError)>,
}

/// Turns records into what a sink writes. Workers share one.
pub trait Encoder: Send + Sync {
    type Output: Send;

    /// Encodes the batch's good records, in order.
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Self::Output;
}

pub struct Part<'a, O> {
    pub batch: &'a Batch,
    pub output: &'a O,
}

#[derive(Clone, Copy)]
pub struct DeadLetter<'a> {
    pub partition: &'a Partition,
    pub record: Record<'a>,
    pub error: &'a RecordError,
}

/// All that a sink is to write at once, or not at all.
pub struct Commit<'a, O> {
    pub parts: &'a [Part<'a, O>],
    pub dead_letters: &'a [DeadLetter<'a>],
    /// Empty unless the sink keeps the positions. Sorted by partition.
    pub ranges: &'a [OffsetRange],
}

pub type OutputOf<S> = <<S as Sink>::Encoder as Encoder>::Output;

pub trait Sink: Send {
    type Encoder: Encoder;

    /// Gets ready to write the records of these partitions, and again after [`ConnectorError::SchemaChanged`].
    fn open(&mut self, positions: &Positions) -> Outcome<Self::Encoder>;

    /// Makes the commit durable.
    ///
    /// A sink that keeps positions applies each move only from its `from`, under the claim it made. If they are all
    /// at their `to` already, an earlier try has taken effect, and this one succeeds without writing.
    fn commit(&mut self, commit: &Commit<'_, OutputOf<Self>>) -> Outcome;

    /// The stores whose positions [`Self::commit`] moves: one, or one for each of several sinks.
    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        Vec::new()
    }

    /// Does what has come due. Called several times a second.
    fn tick(&mut self) -> Outcome {
        Ok(())
    }

    /// Finishes up on a clean exit.
    fn close(&mut self) -> Outcome {
        Ok(())
    }
}

/// Keeps dead letters outside the sink's transaction.
pub trait DeadLetterQueue: Send {
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome;
}

/// Takes a copy of committed positions, for tools that watch lag. A copy is never trusted as the position.
pub trait Mirror: Send {
    fn copy(&mut self, ranges: &[OffsetRange]);

    fn tick(&mut self);

    /// Waits briefly for the copy to be complete.
    fn flush(&mut self);
}

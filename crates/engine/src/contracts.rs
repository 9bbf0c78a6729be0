//! What the engine asks of sources, sinks and position stores.

use std::time::Duration;

use offtake_model::{Batch, Failure, Move, Partition, PastMove, Positions, Record, Start};

/// Every way in which a step can end other than well. The engine alone decides what follows from each.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// Nothing happened, and the same step may work later. The text says why.
    Retry(String),
    /// The commit may or may not have taken effect.
    Unknown(String),
    /// Someone else has taken or moved a position. Nothing was written.
    Fenced,
    /// Another instance holds the partitions. The text names it.
    Standby(String),
    /// The target refuses these records. Nothing was written.
    BadRecords(Vec<BadRecord>),
    /// The target has changed, so the output must be encoded again. Nothing was written.
    Reshaped,
    /// Whoever read the output has gone.
    Closed,
    Fatal(Failure),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure)
    }
}

/// For commands that try once and do not wait.
impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Fatal(failure) => failure,
            Trouble::Retry(why) | Trouble::Unknown(why) | Trouble::Standby(why) => Failure::failed(why),
            other => Failure::failed(format!("the step ended unexpectedly: {other:?}")),
        }
    }
}

pub type Outcome<T = ()> = Result<T, Trouble>;

#[derive(Clone, Debug, PartialEq)]
pub struct BadRecord {
    /// Indexes into [`Commit::parts`] and into that part's batch.
    pub part: usize,
    pub record: usize,
    pub error: String,
}

/// Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    /// Every partition of the pipeline.
    pub all: Vec<Partition>,
    /// Those that this instance is to read.
    pub mine: Vec<Partition>,
}

/// Why a partition needs a position that no store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    FirstStart,
    AppearedLater,
    NotResuming,
}

impl Origin {
    /// Where a source that is set to `configured` starts such a partition.
    pub fn start(self, configured: Start) -> Start {
        if self == Self::AppearedLater { Start::Earliest } else { configured }
    }
}

/// How large a batch may grow. A record that crosses the byte limit is still admitted.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub records: usize,
    pub bytes: usize,
}

impl Room {
    pub fn is_filled_by(&self, batch: &Batch) -> bool {
        batch.len() >= self.records || batch.bytes() >= self.bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Flowing,
    /// The assignment or the positions need another look.
    Changed,
    /// Every partition being read is at the end that the run was given.
    Finished,
}

pub trait Source: Send {
    fn assignment(&mut self) -> Outcome<Assignment>;

    fn origins(&mut self, partitions: &[Partition], origin: Origin) -> Outcome<Positions>;

    /// Shown all saved positions, says whether they change its assignment, as they may for a file that was renamed.
    fn recall(&mut self, _saved: &Positions) -> bool {
        false
    }

    /// Where `start` lies in partitions of the last assignment.
    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions>;

    /// Checks that reading can go on from `positions`, and returns the gaps that it may skip.
    fn verify(&mut self, positions: &Positions) -> Outcome<Vec<Move>>;

    /// Begins reading. A partition's slot is its index in `positions`, whose unknown ids this fills in.
    fn start(&mut self, positions: &mut Positions) -> Outcome;

    /// Adds what is at hand to `batch`, waiting up to `wait` for the first of it.
    fn read(&mut self, batch: &mut Batch, room: Room, wait: Duration) -> Result<Supply, Failure>;

    /// Ends reading. All that was read is committed or dropped by now.
    fn stop(&mut self);

    /// Whether `positions` are at the end that the run was given, in every partition of the pipeline.
    fn is_finished_at(&self, positions: &Positions) -> bool;
}

/// What encoding a batch came to, besides its output.
#[derive(Debug, Default)]
pub struct Tally {
    pub rows: u64,
    pub tombstones: u64,
    pub unknown_fields: u64,
    /// Records that cannot be encoded, by index, each with its error.
    pub rejects: Vec<(usize, String)>,
}

/// Turns records into what a sink writes. Workers share one.
pub trait Encoder: Send + Sync {
    type Output: Send;

    /// Encodes the batch's good records, in order.
    fn encode(&self, batch: &Batch, tally: &mut Tally) -> Self::Output;
}

pub struct Part<'a, O> {
    pub batch: &'a Batch,
    pub output: &'a O,
}

#[derive(Clone, Copy)]
pub struct DeadLetter<'a> {
    pub partition: &'a Partition,
    pub record: Record<'a>,
    pub error: &'a str,
}

/// All that a sink is to write at once, or not at all.
pub struct Commit<'a, O> {
    pub parts: &'a [Part<'a, O>],
    pub dead_letters: &'a [DeadLetter<'a>],
    /// Empty unless the sink keeps the positions. Sorted by partition.
    pub moves: &'a [Move],
}

pub type OutputOf<S> = <<S as Sink>::Encoder as Encoder>::Output;

pub trait Sink: Send {
    type Encoder: Encoder;

    /// Gets ready to write the records of these partitions, and again after [`Trouble::Reshaped`].
    fn open(&mut self, positions: &Positions) -> Outcome<Self::Encoder>;

    /// Makes the commit durable.
    ///
    /// A sink that keeps positions applies each move only from its `from`, under the claim it made. If they are all
    /// at their `to` already, an earlier try has taken effect, and this one succeeds without writing.
    fn commit(&mut self, commit: &Commit<'_, OutputOf<Self>>) -> Outcome;

    /// The store whose positions [`Self::commit`] moves.
    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        None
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

pub trait PositionStore: Send {
    /// The saved positions: all of them, or those among `known` if the store cannot list its own.
    fn saved(&mut self, known: &[Partition]) -> Outcome<Positions>;

    /// Saves each of `seeds` that has no position yet, takes `mine` from whoever had them, and returns their positions.
    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions>;

    /// Applies moves of claimed partitions. Doing so twice is harmless.
    fn save(&mut self, moves: &[Move]) -> Outcome;

    /// Overwrites positions for an operator, fencing a running pipeline or refusing while there is one.
    fn reset(&mut self, moves: &[Move]) -> Outcome;

    /// The latest moves, newest first, or `None` from a store that keeps none.
    fn history(&mut self, _limit: usize) -> Outcome<Option<Vec<PastMove>>> {
        Ok(None)
    }

    /// Keeps the claim alive, and notices if it is lost. Called several times a second.
    fn renew(&mut self) -> Outcome {
        Ok(())
    }

    /// Lets a standby take over at once.
    fn release(&mut self) {}

    /// Whether other instances see these positions.
    fn is_shared(&self) -> bool {
        false
    }
}

/// Keeps dead letters outside the sink's transaction.
pub trait LetterBox: Send {
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome;
}

/// Takes a copy of committed positions, for tools that watch lag. Nothing depends on the copy.
pub trait Mirror: Send {
    fn copy(&mut self, moves: &[Move]);

    fn tick(&mut self);

    /// Waits briefly for the copy to be complete.
    fn flush(&mut self);
}

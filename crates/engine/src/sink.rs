//! The one contract between the engine and every sink.

use std::any::Any;

use offtake_core::{Batch, FatalError, OffsetRange, Partition, Positions, Record, RecordError};

use crate::{Outcome, PositionStore, RowCounts};

/// Where records go.
///
/// A session calls [`Self::open`], then [`Self::write`] and [`Self::commit`] in turns, and at its
/// end [`Self::abort`]. All that is written between two commits is one *transaction*.
///
/// - **Order.** The records of a partition are given in the order of their offsets, and must land
///   in that order.
/// - **All or nothing.** A sink that keeps positions makes a transaction's output, dead letters and
///   positions durable together. No reader sees any of them before the commit. The output may show
///   only later, as a rolled file does.
/// - **Fencing.** It commits only while this instance's claim holds. After another instance's claim
///   or an operator's reset it answers `Fenced`, or `Fatal` if claiming again would only start a
///   fight with the newer instance.
/// - **Repeats.** After `OutcomeUnknown`, the same write and commit come to the same sink again. If
///   the first try has taken effect, they succeed without writing. [`crate::CommitState`] tells
///   these cases apart. If the engine has released the records, a new session begins instead, so
///   [`PositionStore::claim`] must wait out or rule out a commit that is still under way.
/// - **Errors.** After any error the engine calls `abort`, so the whole transaction is gone. It
///   then writes the records again, or reads them again if it has released them.
///
/// A sink that keeps no positions, such as stdout, need only keep the order, and have its output
/// durable when `commit` returns. The engine then saves positions elsewhere, and delivery is at
/// least once.
pub trait Sink: Send {
    /// Gets ready to write the records of these partitions, whose index in `positions` is a
    /// record's `slot`. It is called again after `SchemaChanged`, and never within a
    /// transaction.
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>>;

    /// Comes before [`Self::open`] in a run, with all the partitions that the pipeline reads, also
    /// those of other instances.
    fn note_partitions(&mut self, _all: &[Partition]) {}

    /// Adds records and dead letters to the transaction, which it begins if there is none.
    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome;

    /// Asked before a write within an open transaction. If it says no, that is committed first.
    fn can_join(&self, _parts: &[Part<'_>], _has_bad_records: bool) -> bool {
        true
    }

    /// Asked after each write, and several times a second while a transaction is open.
    ///
    /// While it says no, the engine releases what was written and goes on, so a transaction can be
    /// larger than memory. The engine may commit earlier all the same, as at the end of a
    /// session. If it always says yes, each write is followed directly by its commit or by an
    /// abort.
    ///
    /// Within an open transaction the engine also calls `write`, `check_schema`, `tick` and the
    /// stores' [`PositionStore::renew`]. None of them may commit or drop it.
    fn is_commit_due(&self) -> bool {
        true
    }

    /// True if each commit makes files of its own, so that it must stay rare. Such a sink's
    /// transactions span batches also among several sinks, and also after one has failed.
    fn commits_seldom(&self) -> bool {
        false
    }

    /// How many records a batch needs, if more would not make the next write any cheaper. Small
    /// batches stay in the processor's cache, and let reading and writing overlap better.
    fn enough_records(&self) -> Option<usize> {
        None
    }

    /// Makes the transaction durable, with `request.ranges` as the new positions.
    ///
    /// `request` is that of the last write, so that a sink which is refused only now can name the
    /// records. If the engine has released those, it has only the ranges.
    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome;

    /// What has become of the [`EncodeStats::conditional_rows`] that have been committed since the
    /// last call.
    fn take_row_counts(&mut self) -> RowCounts {
        RowCounts::default()
    }

    /// Drops the transaction, if there is one. It is also how a sink hears that its partitions may
    /// be gone.
    fn abort(&mut self);

    /// The stores whose positions [`Self::commit`] moves: none, one, or one for each of several
    /// sinks.
    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        Vec::new()
    }

    /// Answers `SchemaChanged` if the target has changed since [`Self::open`]. Asked before the
    /// engine gives up on a record that was rejected, since it may fit now.
    fn check_schema(&mut self) -> Outcome {
        Ok(())
    }

    /// Does periodic work. Called several times a second, and once a second while idle.
    fn tick(&mut self) -> Outcome {
        Ok(())
    }

    /// Finishes up when its engine ends. Another sink may take its place in the same run.
    fn close(&mut self) -> Outcome {
        Ok(())
    }

    /// Follows [`Self::close`] if none does.
    fn end_run(&mut self) -> Outcome {
        Ok(())
    }
}

/// Turns records into what a sink writes. The workers share one, and call it side by side.
///
/// It has no effect outside its result, since a batch may be encoded several times, or never be
/// written.
pub trait Encoder: Send + Sync {
    /// Encodes the batch's good records, in order. Those that cannot be go into `stats.rejects`,
    /// and not into the output.
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output>;
}

/// What an encoder makes of a batch. The engine only carries it to the sink, which knows its type.
pub type Output = dyn Any + Send;

/// What encoding a batch came to, besides its output.
#[derive(Debug, Default)]
pub struct EncodeStats {
    pub rows: u64,
    /// Those of `rows` whose effect only the target can tell. The others count as inserted.
    pub conditional_rows: u64,
    /// Records that give no row.
    pub dropped: u64,
    pub tombstones: u64,
    /// Those of them that are written as deletes.
    pub applied_tombstones: u64,
    pub unknown_fields: u64,
    pub rounded_values: u64,
    /// Sorted slots whose records reach nothing that could later be missed, as when they have had
    /// no row that would create their table.
    pub slots_without_output: Vec<u32>,
    /// What the output takes, with what the sink will need to write it. It counts against `memory`.
    pub memory: usize,
    /// Records that cannot be encoded, by index.
    pub rejects: Vec<(usize, RecordError)>,
}

/// A batch, and what the sink's encoder made of it.
pub struct Part<'a, O: ?Sized = Output> {
    pub batch: &'a Batch,
    pub output: &'a O,
}

/// A bad record that is to be kept.
#[derive(Clone, Copy)]
pub struct DeadLetter<'a> {
    pub partition: &'a Partition,
    pub record: Record<'a>,
    pub error: &'a RecordError,
}

/// What a sink is given to write.
pub struct WriteRequest<'a, O: ?Sized = Output> {
    /// In reading order.
    pub parts: Vec<Part<'a, O>>,
    /// Empty unless the sink keeps the dead letters.
    pub dead_letters: &'a [DeadLetter<'a>],
    /// How far the transaction reaches with this write, sorted by partition. Empty unless the sink
    /// keeps the positions.
    pub ranges: &'a [OffsetRange],
    /// Whether a backlog waits behind these records, none of which is bad, and one transaction may
    /// take several batches of it.
    pub more_follows: bool,
}

impl<'a> WriteRequest<'a> {
    /// One batch, without dead letters or positions.
    pub fn of(batch: &'a Batch, output: &'a Output) -> Self {
        Self {
            parts: vec![Part { batch, output }],
            dead_letters: &[],
            ranges: &[],
            more_follows: false,
        }
    }

    /// The same, with the outputs as the type `O` that the sink's encoder makes.
    pub fn downcast<O: Any>(&self) -> Outcome<WriteRequest<'a, O>> {
        let mut parts = Vec::with_capacity(self.parts.len());
        for part in &self.parts {
            let output = part.output.downcast_ref().ok_or_else(|| {
                FatalError::failed(
                    "a sink was given another encoder's output, which is a fault in Offtake",
                )
            })?;
            parts.push(Part {
                batch: part.batch,
                output,
            });
        }
        Ok(WriteRequest {
            parts,
            dead_letters: self.dead_letters,
            ranges: self.ranges,
            more_follows: self.more_follows,
        })
    }
}

/// Keeps dead letters outside the sink's transaction, as in a file or a topic.
pub trait DeadLetterQueue: Send {
    /// The letters are durable when this returns. It comes before the commit, so they may come
    /// again in a later session.
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome;
}

//! The delivery modes. They differ in one thing: the order in which output and positions are made
//! durable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{NO_EPOCH, OffsetRange, Partition, Position};

use crate::{
    Clock, ConnectorError, DeadLetter, DeadLetterQueue, Outcome, PositionStore, Sink, WriteRequest,
    fail_point,
};

/// Under `delivery: none`.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// Takes a copy of committed positions, for tools that watch lag.
///
/// A copy is never trusted as the position, so it may be late or be lost, and no call here can fail
/// or wait for long.
pub trait Mirror: Send {
    fn copy(&mut self, ranges: &[OffsetRange]);

    fn tick(&mut self);

    /// Waits briefly for the copy to be complete.
    fn flush(&mut self);
}

/// A delivery mode, with the store that it keeps positions in.
pub enum DeliveryMode {
    /// Output and positions are one commit of the sink.
    ExactlyOnce(Option<Box<dyn Mirror>>),
    /// Positions are saved after the output.
    AtLeastOnce(Box<dyn PositionStore>),
    /// Positions are saved before the output.
    AtMostOnce(Box<dyn PositionStore>),
    /// Positions are saved every second.
    NoGuarantee(Box<dyn PositionStore>),
}

/// What is durable already of a delivery that has failed, so that a retry does not repeat it.
#[derive(Default)]
pub(crate) struct StepsDone {
    /// By slot and offset.
    letters_kept: BTreeSet<(u32, i64)>,
    /// Whether the output is committed, and only its positions are not.
    pub has_output: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CommitWhen {
    Now,
    /// When the sink says so.
    Due,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivered {
    Committed,
    /// The sink has the records in a transaction that is still open.
    Written,
}

/// Drives the sink, the position store and the dead-letter queue in the order that the delivery
/// mode calls for.
pub struct DeliveryCoordinator {
    pub(crate) sink: Box<dyn Sink>,
    mode: DeliveryMode,
    dead_letter_queue: Option<Box<dyn DeadLetterQueue>>,
    clock: Arc<dyn Clock>,
    /// Under [`DeliveryMode::NoGuarantee`], what is committed and waits for the timer.
    unsaved: BTreeMap<Partition, OffsetRange>,
    saved_at: Instant,
}

impl DeliveryCoordinator {
    /// Without a `dead_letter_queue`, dead letters go into the sink's transaction.
    pub fn new(
        sink: Box<dyn Sink>,
        mode: DeliveryMode,
        dead_letter_queue: Option<Box<dyn DeadLetterQueue>>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            sink,
            mode,
            dead_letter_queue,
            unsaved: BTreeMap::new(),
            saved_at: clock.now(),
            clock,
        }
    }

    /// One, or under exactly-once delivery one for each of several sinks.
    pub fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        match &mut self.mode {
            DeliveryMode::ExactlyOnce(_) => self.sink.stores(),
            DeliveryMode::AtLeastOnce(store)
            | DeliveryMode::AtMostOnce(store)
            | DeliveryMode::NoGuarantee(store) => {
                vec![store.as_mut()]
            }
        }
    }

    pub(crate) fn renew(&mut self) -> Outcome {
        self.stores()
            .into_iter()
            .try_for_each(|store| store.renew())
    }

    /// Writes the request, and commits if it is time to. After an error, the sink has no
    /// transaction.
    pub(crate) fn deliver(
        &mut self,
        mut request: WriteRequest<'_>,
        when: CommitWhen,
        done: &mut StepsDone,
    ) -> Outcome<Delivered> {
        let ranges = request.ranges;
        if !self.sink_keeps_positions() {
            request.ranges = &[];
        }
        let delivered = self.write_and_commit(request, ranges, when, done);
        if delivered.is_err() {
            self.sink.abort();
        }
        delivered
    }

    /// Commits a transaction whose records have all been written.
    pub(crate) fn commit_written(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let in_sink = if self.sink_keeps_positions() {
            ranges
        } else {
            &[]
        };
        self.sink.commit(&WriteRequest {
            parts: Vec::new(),
            dead_letters: &[],
            ranges: in_sink,
            more_follows: false,
        })?;
        self.after_output(ranges)
    }

    fn sink_keeps_positions(&self) -> bool {
        matches!(self.mode, DeliveryMode::ExactlyOnce(_))
    }

    fn write_and_commit(
        &mut self,
        mut request: WriteRequest<'_>,
        ranges: &[OffsetRange],
        when: CommitWhen,
        done: &mut StepsDone,
    ) -> Outcome<Delivered> {
        if let Some(queue) = &mut self.dead_letter_queue {
            keep_new_letters(queue.as_mut(), request.dead_letters, done)?;
            request.dead_letters = &[];
        }
        fail_point::reach("before-commit");
        if let DeliveryMode::AtMostOnce(store) = &mut self.mode {
            deliver_at_most_once(self.sink.as_mut(), store.as_mut(), &request, ranges)?;
            return Ok(Delivered::Committed);
        }
        if !done.has_output {
            self.sink.write(&request)?;
            if when == CommitWhen::Due && !self.sink.is_commit_due() {
                return Ok(Delivered::Written);
            }
            self.sink.commit(&request)?;
            done.has_output = true;
        }
        self.after_output(ranges)?;
        Ok(Delivered::Committed)
    }

    fn after_output(&mut self, ranges: &[OffsetRange]) -> Outcome {
        fail_point::reach("between-steps");
        match &mut self.mode {
            DeliveryMode::ExactlyOnce(_) => self.mirror(ranges),
            DeliveryMode::AtLeastOnce(store) => store.save(ranges)?,
            DeliveryMode::AtMostOnce(_) => {}
            DeliveryMode::NoGuarantee(_) => {
                self.unsaved.extend(
                    ranges
                        .iter()
                        .map(|range| (range.partition.clone(), range.clone())),
                );
            }
        }
        Ok(())
    }

    pub(crate) fn mirror(&mut self, ranges: &[OffsetRange]) {
        if let DeliveryMode::ExactlyOnce(Some(mirror)) = &mut self.mode {
            mirror.copy(ranges);
        }
    }

    pub(crate) fn tick(&mut self) -> Outcome {
        if self.clock.since(self.saved_at) >= SAVE_EVERY {
            self.save_unsaved();
        }
        if let DeliveryMode::ExactlyOnce(Some(mirror)) = &mut self.mode {
            mirror.tick();
        }
        self.renew()
    }

    /// Leaves nothing pending for partitions that may now go to someone else.
    pub(crate) fn end_session(&mut self) {
        self.sink.abort();
        self.save_unsaved();
        self.unsaved.clear();
        if let DeliveryMode::ExactlyOnce(Some(mirror)) = &mut self.mode {
            mirror.flush();
        }
    }

    /// An error only leaves them for the next time, since this mode promises nothing.
    fn save_unsaved(&mut self) {
        self.saved_at = self.clock.now();
        let DeliveryMode::NoGuarantee(store) = &mut self.mode else {
            return;
        };
        if self.unsaved.is_empty() {
            return;
        }
        let saved = store.save(&self.unsaved.values().cloned().collect::<Vec<_>>());
        if saved.is_ok() {
            self.unsaved.clear();
        }
    }
}

fn keep_new_letters(
    queue: &mut dyn DeadLetterQueue,
    letters: &[DeadLetter<'_>],
    done: &mut StepsDone,
) -> Outcome {
    let place = |letter: &DeadLetter<'_>| (letter.record.meta.slot, letter.record.meta.offset);
    let new: Vec<_> = letters
        .iter()
        .filter(|letter| !done.letters_kept.contains(&place(letter)))
        .copied()
        .collect();
    if !new.is_empty() {
        queue.keep(&new)?;
        done.letters_kept.extend(new.iter().map(place));
    }
    Ok(())
}

/// Commits at once, since what the saved positions cover could never be read again.
fn deliver_at_most_once(
    sink: &mut dyn Sink,
    store: &mut dyn PositionStore,
    request: &WriteRequest<'_>,
    ranges: &[OffsetRange],
) -> Outcome {
    store.save(ranges)?;
    fail_point::reach("between-steps");
    let Err(error) = sink.write(request).and_then(|()| sink.commit(request)) else {
        return Ok(());
    };
    sink.abort();
    match error {
        ConnectorError::OutcomeUnknown(why) => {
            tracing::warn!("a batch may be lost, and at-most-once never sends one twice: {why}");
            Ok(())
        }
        ConnectorError::OutputClosed => Err(error),
        nothing_written => {
            // If this fails too, the batch is lost at worst, which the mode allows.
            let _ = store.save(&ranges.iter().map(reversed).collect::<Vec<_>>());
            Err(nothing_written)
        }
    }
}

fn reversed(range: &OffsetRange) -> OffsetRange {
    let back = Position {
        offset: range.from,
        leader_epoch: NO_EPOCH,
        delivered: false,
        ..range.to.clone()
    };
    OffsetRange::jump(range.partition.clone(), range.to.offset, back, range.kind)
}

//! The delivery modes: in which order output and positions are made durable.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use offtake_core::{NO_EPOCH, OffsetRange, Partition, Position};

use crate::{
    Commit, ConnectorError, DeadLetter, DeadLetterQueue, Mirror, Outcome, OutputOf, Part, PositionStore, Sink,
    fail_point,
};

const SAVE_TIMER: Duration = Duration::from_secs(1);

/// A delivery mode, with the store that it keeps positions in.
pub enum DeliveryMode {
    /// Exactly once: output and positions in one commit of the sink.
    ExactlyOnce(Option<Box<dyn Mirror>>),
    /// At least once.
    AtLeastOnce(Box<dyn PositionStore>),
    /// At most once.
    AtMostOnce(Box<dyn PositionStore>),
    /// No promise.
    NoGuarantee(Box<dyn PositionStore>),
}

/// The steps of one commit that are done, so that a retry does not repeat them.
#[derive(Default)]
pub(crate) struct StepsDone {
    /// By slot and offset.
    letters_kept: BTreeSet<(u32, i64)>,
    /// Of the part that is being committed.
    pub output_done: bool,
}

pub struct DeliveryCoordinator<S> {
    pub(crate) sink: S,
    mode: DeliveryMode,
    dead_letter_queue: Option<Box<dyn DeadLetterQueue>>,
    unsaved: BTreeMap<Partition, OffsetRange>,
    saved_at: Instant,
}

impl<S: Sink> DeliveryCoordinator<S> {
    /// Without a `letter_box`, dead letters go into the sink's commit.
    pub fn new(sink: S, mode: DeliveryMode, dead_letter_queue: Option<Box<dyn DeadLetterQueue>>) -> Self {
        Self { sink, mode, dead_letter_queue, unsaved: BTreeMap::new(), saved_at: Instant::now() }
    }

    /// One, or under exactly-once delivery one for each of several sinks.
    pub fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        match &mut self.mode {
            DeliveryMode::ExactlyOnce(_) => self.sink.stores(),
            DeliveryMode::AtLeastOnce(store) | DeliveryMode::AtMostOnce(store) | DeliveryMode::NoGuarantee(store) => {
                vec![store.as_mut()]
            }
        }
    }

    pub(crate) fn renew(&mut self) -> Outcome {
        self.stores().into_iter().try_for_each(|store| store.renew())
    }

    pub(crate) fn deliver(
        &mut self,
        parts: &[Part<'_, OutputOf<S>>],
        mut dead_letters: &[DeadLetter<'_>],
        ranges: &[OffsetRange],
        steps_done: &mut StepsDone,
    ) -> Outcome {
        if let Some(dead_letter_queue) = &mut self.dead_letter_queue {
            let place = |letter: &DeadLetter<'_>| (letter.record.meta.slot, letter.record.meta.offset);
            let new: Vec<_> = dead_letters
                .iter()
                .filter(|letter| !steps_done.letters_kept.contains(&place(letter)))
                .copied()
                .collect();
            if !new.is_empty() {
                dead_letter_queue.keep(&new)?;
                steps_done.letters_kept.extend(new.iter().map(place));
            }
            dead_letters = &[];
        }
        let output = Commit { parts, dead_letters, ranges: &[] };
        fail_point::reach("before-commit");
        match &mut self.mode {
            DeliveryMode::ExactlyOnce(_) => {
                self.sink.commit(&Commit { ranges, ..output })?;
                fail_point::reach("between-steps");
                self.mirror(ranges);
            }
            DeliveryMode::AtLeastOnce(store) => {
                if !steps_done.output_done {
                    self.sink.commit(&output)?;
                    steps_done.output_done = true;
                }
                fail_point::reach("between-steps");
                store.save(ranges)?;
            }
            DeliveryMode::AtMostOnce(store) => {
                store.save(ranges)?;
                fail_point::reach("between-steps");
                match self.sink.commit(&output) {
                    Ok(()) => {}
                    Err(ConnectorError::OutcomeUnknown(why)) => {
                        tracing::warn!("a batch may be lost, and at-most-once never sends one twice: {why}")
                    }
                    Err(ConnectorError::OutputClosed) => return Err(ConnectorError::OutputClosed),
                    Err(nothing_written) => {
                        // If this fails too, the batch is lost at worst, which the mode allows.
                        let _ = store.save(&ranges.iter().map(reversed).collect::<Vec<_>>());
                        return Err(nothing_written);
                    }
                }
            }
            DeliveryMode::NoGuarantee(_) => {
                self.sink.commit(&output)?;
                fail_point::reach("between-steps");
                self.unsaved.extend(ranges.iter().map(|step| (step.partition.clone(), step.clone())));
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
        if self.saved_at.elapsed() >= SAVE_TIMER {
            self.save_unsaved();
        }
        if let DeliveryMode::ExactlyOnce(Some(mirror)) = &mut self.mode {
            mirror.tick();
        }
        self.renew()?;
        self.sink.tick()
    }

    /// Leaves nothing pending for partitions that may now go to someone else.
    pub(crate) fn end_session(&mut self) {
        self.save_unsaved();
        self.unsaved.clear();
        if let DeliveryMode::ExactlyOnce(Some(mirror)) = &mut self.mode {
            mirror.flush();
        }
    }

    fn save_unsaved(&mut self) {
        let ranges: Vec<_> = self.unsaved.values().cloned().collect();
        self.saved_at = Instant::now();
        if !ranges.is_empty() && self.stores().into_iter().all(|store| store.save(&ranges).is_ok()) {
            self.unsaved.clear();
        }
    }
}

fn reversed(step: &OffsetRange) -> OffsetRange {
    let back = Position { offset: step.from, leader_epoch: NO_EPOCH, delivered: false, ..step.to.clone() };
    OffsetRange::jump(step.partition.clone(), step.to.offset, back, step.kind)
}

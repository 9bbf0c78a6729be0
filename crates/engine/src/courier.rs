//! The delivery modes: in which order output and positions are made durable.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use offtake_model::{Move, NO_EPOCH, Partition, Position};

use crate::{Commit, DeadLetter, LetterBox, Mirror, Outcome, OutputOf, Part, PositionStore, Sink, Trouble, fail_point};

const SAVE_TIMER: Duration = Duration::from_secs(1);

/// A delivery mode, with the store that it keeps positions in.
pub enum Keeper {
    /// Exactly once: output and positions in one commit of the sink.
    Sink(Option<Box<dyn Mirror>>),
    /// At least once.
    AfterOutput(Box<dyn PositionStore>),
    /// At most once.
    BeforeOutput(Box<dyn PositionStore>),
    /// No promise.
    OnTimer(Box<dyn PositionStore>),
}

/// The steps of one commit that are done, so that a retry does not repeat them.
#[derive(Default)]
pub(crate) struct Progress {
    /// By slot and offset.
    letters_kept: BTreeSet<(u32, i64)>,
    /// Of the part that is being committed.
    pub output_done: bool,
}

pub struct Courier<S> {
    pub(crate) sink: S,
    keeper: Keeper,
    letter_box: Option<Box<dyn LetterBox>>,
    unsaved: BTreeMap<Partition, Move>,
    saved_at: Instant,
}

impl<S: Sink> Courier<S> {
    /// Without a `letter_box`, dead letters go into the sink's commit.
    pub fn new(sink: S, keeper: Keeper, letter_box: Option<Box<dyn LetterBox>>) -> Self {
        Self { sink, keeper, letter_box, unsaved: BTreeMap::new(), saved_at: Instant::now() }
    }

    /// One, or under exactly-once delivery one for each of several sinks.
    pub fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        match &mut self.keeper {
            Keeper::Sink(_) => self.sink.stores(),
            Keeper::AfterOutput(store) | Keeper::BeforeOutput(store) | Keeper::OnTimer(store) => vec![store.as_mut()],
        }
    }

    pub(crate) fn renew(&mut self) -> Outcome {
        self.stores().into_iter().try_for_each(|store| store.renew())
    }

    pub(crate) fn deliver(
        &mut self,
        parts: &[Part<'_, OutputOf<S>>],
        mut dead_letters: &[DeadLetter<'_>],
        moves: &[Move],
        progress: &mut Progress,
    ) -> Outcome {
        if let Some(letter_box) = &mut self.letter_box {
            let place = |letter: &DeadLetter<'_>| (letter.record.stamp.slot, letter.record.stamp.offset);
            let new: Vec<_> =
                dead_letters.iter().filter(|letter| !progress.letters_kept.contains(&place(letter))).copied().collect();
            if !new.is_empty() {
                letter_box.keep(&new)?;
                progress.letters_kept.extend(new.iter().map(place));
            }
            dead_letters = &[];
        }
        let output = Commit { parts, dead_letters, moves: &[] };
        fail_point::reach("before-commit");
        match &mut self.keeper {
            Keeper::Sink(_) => {
                self.sink.commit(&Commit { moves, ..output })?;
                fail_point::reach("between-steps");
                self.mirror(moves);
            }
            Keeper::AfterOutput(store) => {
                if !progress.output_done {
                    self.sink.commit(&output)?;
                    progress.output_done = true;
                }
                fail_point::reach("between-steps");
                store.save(moves)?;
            }
            Keeper::BeforeOutput(store) => {
                store.save(moves)?;
                fail_point::reach("between-steps");
                match self.sink.commit(&output) {
                    Ok(()) => {}
                    Err(Trouble::Unknown(why)) => {
                        tracing::warn!("a batch may be lost, and at-most-once never sends one twice: {why}")
                    }
                    Err(Trouble::Closed) => return Err(Trouble::Closed),
                    Err(nothing_written) => {
                        // If this fails too, the batch is lost at worst, which the mode allows.
                        let _ = store.save(&moves.iter().map(reversed).collect::<Vec<_>>());
                        return Err(nothing_written);
                    }
                }
            }
            Keeper::OnTimer(_) => {
                self.sink.commit(&output)?;
                fail_point::reach("between-steps");
                self.unsaved.extend(moves.iter().map(|step| (step.partition.clone(), step.clone())));
            }
        }
        Ok(())
    }

    pub(crate) fn mirror(&mut self, moves: &[Move]) {
        if let Keeper::Sink(Some(mirror)) = &mut self.keeper {
            mirror.copy(moves);
        }
    }

    pub(crate) fn tick(&mut self) -> Outcome {
        if self.saved_at.elapsed() >= SAVE_TIMER {
            self.save_unsaved();
        }
        if let Keeper::Sink(Some(mirror)) = &mut self.keeper {
            mirror.tick();
        }
        self.renew()?;
        self.sink.tick()
    }

    /// Leaves nothing pending for partitions that may now go to someone else.
    pub(crate) fn end_stint(&mut self) {
        self.save_unsaved();
        self.unsaved.clear();
        if let Keeper::Sink(Some(mirror)) = &mut self.keeper {
            mirror.flush();
        }
    }

    fn save_unsaved(&mut self) {
        let moves: Vec<_> = self.unsaved.values().cloned().collect();
        self.saved_at = Instant::now();
        if !moves.is_empty() && self.stores().into_iter().all(|store| store.save(&moves).is_ok()) {
            self.unsaved.clear();
        }
    }
}

fn reversed(step: &Move) -> Move {
    let back = Position { offset: step.from, leader_epoch: NO_EPOCH, delivered: false, ..step.to.clone() };
    Move::jump(step.partition.clone(), step.to.offset, back, step.kind)
}

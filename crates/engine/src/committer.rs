//! Sees one commit through. This is the one place that decides what each outcome of a commit means.

use std::sync::Arc;
use std::time::Instant;

use offtake_model::{ErrorPolicy, Failure, Move, MoveKind, OnError, Partition, Positions, Record};

use crate::bad_records::{Streak, judge};
use crate::courier::Progress;
use crate::encoded::{CurrentEncoder, Encoded};
use crate::patience::Patience;
use crate::{Courier, DeadLetter, Outcome, Part, Sink, State, Status, Trouble};

/// How often one commit is encoded again without a pause.
const QUICK_RESHAPES: u32 = 3;

/// Why a stint ended before its supply did.
pub(crate) enum Halt {
    /// What is in flight is stale. A new stint reads it again.
    Restart,
    /// A stop was requested while a server was down, or the output was closed.
    Abandon,
    Fail(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

/// Waits out trouble that may pass, and turns the rest into the end of the stint.
pub(crate) fn endure(patience: &mut Patience, trouble: Trouble) -> Result<(), Halt> {
    let state = match trouble {
        Trouble::Retry(why) => State::Waiting(why),
        Trouble::Unknown(why) => State::Waiting(format!("the outcome of a commit is unknown: {why}")),
        Trouble::Standby(owner) => State::Standby(owner),
        Trouble::Fenced => {
            tracing::warn!("fenced: another instance or a reset has taken the positions; reading them again");
            return Err(Halt::Restart);
        }
        Trouble::Reshaped => return Err(Halt::Restart),
        Trouble::Closed => return Err(Halt::Abandon),
        Trouble::Fatal(_) | Trouble::BadRecords(_) => return Err(Halt::Fail(trouble.into())),
    };
    if patience.wait(state) { Ok(()) } else { Err(Halt::Abandon) }
}

pub(crate) struct Committer<'a, S: Sink> {
    pub courier: &'a mut Courier<S>,
    pub encoder: &'a CurrentEncoder<S::Encoder>,
    /// The keys of `positions`, by slot.
    pub partitions: Vec<Partition>,
    pub positions: Positions,
    pub policy: ErrorPolicy,
    pub has_steps: bool,
    pub streak: &'a mut Streak,
    pub patience: &'a mut Patience,
    pub status: &'a Status,
}

impl<S: Sink> Committer<'_, S> {
    pub fn commit(&mut self, mut parts: Vec<Encoded<S::Encoder>>) -> Result<(), Halt> {
        // Set once records are cut off the end, after which the stint cannot go on.
        let mut halt = None;
        let (mut progress, mut reshapes) = (Progress::default(), 0);
        loop {
            let encoder = self.encoder.get();
            for part in parts.iter_mut().filter(|part| !Arc::ptr_eq(&part.encoder, &encoder)) {
                part.records.pardon();
                part.encode_again(encoder.clone());
            }
            let (streak, cut) =
                judge(&self.policy, *self.streak, parts.iter().map(|part| &part.records.raw), &self.partitions);
            if let Some(cut) = cut {
                parts.truncate(cut.part + 1);
                parts[cut.part].records.truncate(cut.keep);
                parts[cut.part].encode_again(encoder.clone());
                halt = Some(Halt::Fail(cut.failure));
            }

            let moves = self.moves(&parts);
            let began = Instant::now();
            match self.deliver(&parts, &moves, &mut progress) {
                Ok(()) => {
                    self.note_activity(&parts, &moves, began);
                    self.patience.relieve();
                    self.account(&parts, &moves);
                    Move::apply_all(&mut self.positions, &moves);
                    *self.streak = streak;
                    return halt.map_or(Ok(()), Err);
                }
                Err(Trouble::BadRecords(found)) => {
                    for (index, part) in
                        parts.iter_mut().enumerate().filter(|(index, _)| found.iter().any(|bad| bad.part == *index))
                    {
                        for bad in found.iter().filter(|bad| bad.part == index) {
                            part.records.refuse(bad.record, bad.error.clone());
                        }
                        part.encode_again(encoder.clone());
                    }
                }
                Err(Trouble::Reshaped) => {
                    reshapes += 1;
                    if reshapes > QUICK_RESHAPES {
                        self.wait_out(Trouble::Retry("the target keeps changing its shape".into()))?;
                    }
                    self.reopen()?;
                    // The record that ended the run may fit the new shape.
                    halt = halt.map(|_| Halt::Restart);
                }
                Err(trouble) => self.wait_out(trouble)?,
            }
        }
    }

    pub fn tick(&mut self) -> Result<(), Halt> {
        match self.courier.tick() {
            Ok(()) => {
                self.patience.relieve();
                Ok(())
            }
            Err(trouble) => endure(self.patience, trouble),
        }
    }

    /// Keeps the claim alive meanwhile, so that a standby does not take over only to meet the same trouble.
    fn wait_out(&mut self, trouble: Trouble) -> Result<(), Halt> {
        endure(self.patience, trouble)?;
        // A lost claim shows in the commit that follows.
        let _ = self.courier.store().renew();
        Ok(())
    }

    fn reopen(&mut self) -> Result<(), Halt> {
        loop {
            match self.courier.sink.open(&self.positions) {
                Ok(encoder) => {
                    self.encoder.replace(encoder);
                    return Ok(());
                }
                Err(trouble) => self.wait_out(trouble)?,
            }
        }
    }

    fn deliver(&mut self, parts: &[Encoded<S::Encoder>], moves: &[Move], progress: &mut Progress) -> Outcome {
        let dead_letters: Vec<_> = self
            .bad_records(parts)
            .filter(|(.., is_kept)| *is_kept)
            .map(|(record, error, _)| DeadLetter {
                partition: &self.partitions[record.stamp.slot as usize],
                record,
                error,
            })
            .collect();
        let parts: Vec<_> =
            parts.iter().map(|part| Part { batch: part.records.written(), output: &part.output }).collect();
        self.courier.deliver(&parts, &dead_letters, moves, progress)
    }

    /// Each with its error, and whether it is to be a dead letter.
    pub(crate) fn bad_records<'p>(
        &self,
        parts: &'p [Encoded<S::Encoder>],
    ) -> impl Iterator<Item = (Record<'p>, &'p str, bool)> {
        let policy = self.policy;
        parts.iter().map(|part| &part.records.raw).flat_map(move |batch| {
            batch.bad_records().map(move |(record, error)| {
                (record, error, policy.action(batch.is_refused(record.index)) == OnError::DeadLetter)
            })
        })
    }

    fn moves(&self, parts: &[Encoded<S::Encoder>]) -> Vec<Move> {
        let unmoved = |partition: &Partition| {
            let position = &self.positions[partition];
            Move::jump(partition.clone(), position.offset, position.clone(), MoveKind::Batch)
        };
        let mut moves: Vec<Option<Move>> = vec![None; self.partitions.len()];
        for reach in parts.iter().flat_map(|part| &part.reaches) {
            let step = moves[reach.slot].get_or_insert_with(|| unmoved(&self.partitions[reach.slot]));
            if reach.offset > step.to.offset {
                (step.to.offset, step.to.leader_epoch) = (reach.offset, reach.leader_epoch);
            }
            step.records += reach.records;
            step.bad_records += reach.bad_records;
            step.to.delivered |= reach.delivers;
        }
        moves.into_iter().flatten().filter(|step| step.to.offset > step.from).collect()
    }
}

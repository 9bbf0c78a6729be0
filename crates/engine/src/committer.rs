//! Sees one commit through. This is the one place that decides what each outcome of a commit means.

use std::sync::Arc;
use std::time::Instant;

use offtake_model::text::counted;
use offtake_model::{ErrorPolicy, Failure, Move, MoveKind, OnError, Partition, Position, Positions, Record};

use crate::bad_records::{Streak, judge};
use crate::batch_limit::BatchLimit;
use crate::courier::Progress;
use crate::encoded::{CurrentEncoder, Encoded};
use crate::patience::Patience;
use crate::status::Side;
use crate::{Courier, DeadLetter, Encoder, Outcome, Part, Sink, State, Status, Stop, Trouble};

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
    let (side, state) = match trouble {
        Trouble::SourceRetry(why) => (Side::Source, State::Waiting(why)),
        Trouble::Retry(why) | Trouble::TimedOut(why) | Trouble::Refused(why) | Trouble::Undecided(why) => {
            (Side::Sink, State::Waiting(why))
        }
        Trouble::Unknown(why) => (Side::Sink, State::Waiting(format!("the outcome of a commit is unknown: {why}"))),
        Trouble::Standby(owner) => (Side::Sink, State::Standby(owner)),
        Trouble::Fenced => {
            tracing::warn!("fenced: another instance or a reset has taken the positions; reading them again");
            return Err(Halt::Restart);
        }
        Trouble::Reshaped => return Err(Halt::Restart),
        Trouble::Closed => return Err(Halt::Abandon),
        Trouble::Fatal(_) | Trouble::BadRecords(_) => return Err(Halt::Fail(trouble.into())),
    };
    if patience.wait(side, state) { Ok(()) } else { Err(Halt::Abandon) }
}

pub(crate) struct Committer<'a, S: Sink> {
    pub courier: &'a mut Courier<S>,
    pub encoder: &'a CurrentEncoder<S::Encoder>,
    /// The keys of `positions`, by slot.
    pub partitions: Vec<Partition>,
    pub positions: Positions,
    pub policy: ErrorPolicy,
    pub has_steps: bool,
    pub batch_records: usize,
    pub batch_limit: &'a mut BatchLimit,
    pub streak: &'a mut Streak,
    pub patience: &'a mut Patience,
    pub status: &'a Status,
    pub stop: &'a Stop,
}

/// How a try at some records ends, short of a halt.
enum Tried {
    Committed,
    /// Nothing was written. The next try is to have at most this many records.
    NeedsFewer(usize),
    /// Nothing was written. The next try is to have the records that follow as well.
    NeedsMore,
}

fn count<E: Encoder>(parts: &[Encoded<E>]) -> usize {
    parts.iter().map(|part| part.records.raw.len()).sum()
}

/// Takes up to `limit` records off the front.
fn take_front<E: Encoder>(waiting: &mut Vec<Encoded<E>>, limit: usize) -> Vec<Encoded<E>> {
    let mut room = limit;
    for index in 0..waiting.len() {
        let length = waiting[index].records.raw.len();
        if length > room {
            let rest = (room > 0).then(|| waiting[index].split_off(room));
            let front = waiting.drain(..index + usize::from(rest.is_some())).collect();
            waiting.splice(..0, rest);
            return front;
        }
        room -= length;
    }
    std::mem::take(waiting)
}

impl<S: Sink> Committer<'_, S> {
    /// Commits `waiting`, in one piece if the sink takes it. `more` gives what has been read since, or `None` if the
    /// next records are another stint's.
    pub fn commit(
        &mut self,
        mut waiting: Vec<Encoded<S::Encoder>>,
        mut more: impl FnMut() -> Option<Vec<Encoded<S::Encoder>>>,
    ) -> Result<(), Halt> {
        let (mut progress, mut limit) = (Progress::default(), self.batch_limit.records());
        loop {
            let mut parts = take_front(&mut waiting, limit);
            progress.output_done = false;
            match self.try_commit(&mut parts, &mut progress)? {
                Tried::Committed if waiting.is_empty() => return Ok(()),
                // The rest of a batch that has shrunk may take long, and the next run can read it again.
                Tried::Committed if self.stop.is_requested() => return Err(Halt::Abandon),
                Tried::Committed => {
                    limit = self.batch_limit.records();
                    self.tick()?;
                    continue;
                }
                Tried::NeedsFewer(records) => limit = records,
                Tried::NeedsMore => {
                    waiting.extend(more().ok_or(Halt::Restart)?);
                    limit = limit.saturating_mul(2);
                }
            }
            waiting.splice(..0, parts);
            // Those of several sinks that have written their part must pass over it.
            self.reopen()?;
        }
    }

    fn try_commit(&mut self, parts: &mut Vec<Encoded<S::Encoder>>, progress: &mut Progress) -> Result<Tried, Halt> {
        // Set once records are cut off the end, after which the stint cannot go on.
        let mut halt = None;
        let mut reshapes = 0;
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

            let moves = self.moves(parts, streak.in_a_row);
            let (records, began) = (count(parts), Instant::now());
            self.status.activity(|activity| activity.committing_since = Some(began));
            let delivered = self.deliver(parts, &moves, progress);
            self.status.activity(|activity| activity.committing_since = None);
            let tried = match delivered {
                Ok(()) => {
                    if self.batch_limit.grow(records, began.elapsed(), self.batch_records) {
                        tracing::info!("batches have their full size again");
                    }
                    self.note_activity(parts, &moves, began);
                    self.patience.relieve();
                    self.account(parts, &moves);
                    Move::apply_all(&mut self.positions, &moves);
                    *self.streak = streak;
                    return halt.map_or(Ok(Tried::Committed), Err);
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
                    continue;
                }
                Err(Trouble::Reshaped) => {
                    reshapes += 1;
                    if reshapes > QUICK_RESHAPES {
                        self.wait_out(Trouble::Retry("the target keeps changing its shape".into()))?;
                    }
                    self.reopen()?;
                    // The record that ended the run may fit the new shape.
                    halt = halt.map(|_| Halt::Restart);
                    continue;
                }
                Err(Trouble::TimedOut(why)) if records > 1 => {
                    self.batch_limit.shrink(records, began.elapsed());
                    let fewer = self.batch_limit.records();
                    self.wait_out(Trouble::Retry(format!(
                        "{why}; the batch shrinks to {}",
                        counted(fewer as u64, "record")
                    )))?;
                    Tried::NeedsFewer(fewer)
                }
                // The record that ended the run lies in what was cut off, and is met again.
                Err(Trouble::Refused(_)) if records > 1 && halt.is_some() => {
                    return self.commit(std::mem::take(parts), || None).and(Err(Halt::Restart));
                }
                Err(Trouble::Refused(_)) if records > 1 => Tried::NeedsFewer(records / 2),
                Err(Trouble::Refused(why)) => {
                    let part = parts.iter_mut().find(|part| part.records.raw.good_records().next().is_some());
                    let part = part.ok_or_else(|| {
                        Failure::failed(format!("{why}. A dead letter is refused too; check the settings of its topic"))
                    })?;
                    part.records.refuse_raw(0, why);
                    part.encode_again(encoder.clone());
                    continue;
                }
                Err(trouble @ Trouble::Undecided(_)) => {
                    self.wait_out(trouble)?;
                    Tried::NeedsMore
                }
                Err(trouble) => {
                    self.wait_out(trouble)?;
                    continue;
                }
            };
            return if halt.is_some() { Err(Halt::Restart) } else { Ok(tried) };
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
        let _ = self.courier.renew();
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

    fn moves(&self, parts: &[Encoded<S::Encoder>], bad_in_a_row: u64) -> Vec<Move> {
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
        let mut due = Vec::new();
        for ((partition, at), step) in self.positions.iter().zip(moves) {
            let step = step.filter(|step| step.to.offset > step.from);
            // A restart takes the highest count, so none may stay above the present one.
            let step = step.or_else(|| (at.bad_in_a_row > bad_in_a_row).then(|| unmoved(partition)));
            due.extend(step.map(|step| Move { to: Position { bad_in_a_row, ..step.to }, ..step }));
        }
        due
    }
}

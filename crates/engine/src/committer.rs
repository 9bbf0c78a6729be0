//! Sees one commit through. This is the one place that decides what each outcome of a commit means.

use std::sync::Arc;
use std::time::Instant;

use offtake_core::text::counted;
use offtake_core::{
    CauseCode, ErrorPolicy, FatalError, OffsetRange, OnError, Partition, Position, Positions, RangeKind, Record,
    RecordError,
};

use crate::backoff::Backoff;
use crate::bad_records::{Streak, apply_error_policy};
use crate::batch_limit::BatchLimit;
use crate::delivery::StepsDone;
use crate::encoded::{CurrentEncoder, Encoded};
use crate::status::Side;
use crate::{ConnectorError, DeadLetter, DeliveryCoordinator, Encoder, Outcome, Part, Sink, State, Status, Stop};

/// How often one commit is encoded again without a pause.
const QUICK_SCHEMA_CHANGES: u32 = 3;

/// Why a session ended before its supply did.
pub(crate) enum SessionEnd {
    /// What is in flight is stale. A new session reads it again.
    Restart,
    /// A stop was requested while a server was down, or the output was closed.
    Abandon,
    Fail(FatalError),
}

impl From<FatalError> for SessionEnd {
    fn from(failure: FatalError) -> Self {
        Self::Fail(failure)
    }
}

/// Waits out trouble that may pass, and turns the rest into the end of the session.
pub(crate) fn retry_or_end(backoff: &mut Backoff, error: ConnectorError) -> Result<(), SessionEnd> {
    let (side, state) = match error {
        ConnectorError::SourceRetry(why) => (Side::Source, State::Waiting(why)),
        ConnectorError::Retry(why)
        | ConnectorError::TimedOut(why)
        | ConnectorError::Refused(why)
        | ConnectorError::Undecided(why) => (Side::Sink, State::Waiting(why)),
        ConnectorError::OutcomeUnknown(why) => {
            (Side::Sink, State::Waiting(format!("the outcome of a commit is unknown: {why}")))
        }
        ConnectorError::Standby(owner) => (Side::Sink, State::Standby(owner)),
        ConnectorError::Fenced => {
            tracing::warn!("fenced: another instance or a reset has taken the positions; reading them again");
            return Err(SessionEnd::Restart);
        }
        ConnectorError::SchemaChanged => return Err(SessionEnd::Restart),
        ConnectorError::OutputClosed => return Err(SessionEnd::Abandon),
        ConnectorError::Fatal(_) | ConnectorError::BadRecords(_) => return Err(SessionEnd::Fail(error.into())),
    };
    if backoff.wait(side, state) { Ok(()) } else { Err(SessionEnd::Abandon) }
}

pub(crate) struct Committer<'a, S: Sink> {
    pub coordinator: &'a mut DeliveryCoordinator<S>,
    pub encoder: &'a CurrentEncoder<S::Encoder>,
    /// The keys of `positions`, by slot.
    pub partitions: Vec<Partition>,
    pub positions: Positions,
    pub policy: ErrorPolicy,
    pub has_steps: bool,
    pub batch_records: usize,
    pub batch_limit: &'a mut BatchLimit,
    pub streak: &'a mut Streak,
    pub backoff: &'a mut Backoff,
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
    /// next records are another session's.
    pub fn commit(
        &mut self,
        mut waiting: Vec<Encoded<S::Encoder>>,
        mut more: impl FnMut() -> Option<Vec<Encoded<S::Encoder>>>,
    ) -> Result<(), SessionEnd> {
        let (mut progress, mut limit) = (StepsDone::default(), self.batch_limit.records());
        loop {
            let mut parts = take_front(&mut waiting, limit);
            progress.output_done = false;
            match self.try_commit(&mut parts, &mut progress)? {
                Tried::Committed if waiting.is_empty() => return Ok(()),
                // The rest of a batch that has shrunk may take long, and the next run can read it again.
                Tried::Committed if self.stop.is_requested() => return Err(SessionEnd::Abandon),
                Tried::Committed => {
                    limit = self.batch_limit.records();
                    self.tick()?;
                    continue;
                }
                Tried::NeedsFewer(records) => limit = records,
                Tried::NeedsMore => {
                    waiting.extend(more().ok_or(SessionEnd::Restart)?);
                    limit = limit.saturating_mul(2);
                }
            }
            waiting.splice(..0, parts);
            // Those of several sinks that have written their part must pass over it.
            self.reopen()?;
        }
    }

    fn try_commit(
        &mut self,
        parts: &mut Vec<Encoded<S::Encoder>>,
        progress: &mut StepsDone,
    ) -> Result<Tried, SessionEnd> {
        // Set once records are cut off the end, after which the session cannot go on.
        let mut end = None;
        let mut schema_changes = 0;
        loop {
            let encoder = self.encoder.get();
            for part in parts.iter_mut().filter(|part| !Arc::ptr_eq(&part.encoder, &encoder)) {
                part.records.clear_rejections();
                part.encode_again(encoder.clone());
            }
            let (streak, cut) = apply_error_policy(
                &self.policy,
                *self.streak,
                parts.iter().map(|part| &part.records.raw),
                &self.partitions,
            );
            if let Some(cut) = cut {
                parts.truncate(cut.part + 1);
                parts[cut.part].records.truncate(cut.keep);
                parts[cut.part].encode_again(encoder.clone());
                end = Some(SessionEnd::Fail(cut.failure));
            }

            let ranges = self.ranges(parts, streak.in_a_row);
            let (records, began) = (count(parts), Instant::now());
            self.status.activity(|activity| activity.committing_since = Some(began));
            let delivered = self.deliver(parts, &ranges, progress);
            self.status.activity(|activity| activity.committing_since = None);
            let tried = match delivered {
                Ok(()) => {
                    if self.batch_limit.grow(records, began.elapsed(), self.batch_records) {
                        tracing::info!("batches have their full size again");
                    }
                    self.note_activity(parts, &ranges, began);
                    self.backoff.reset();
                    self.account(parts, &ranges);
                    OffsetRange::apply_all(&mut self.positions, &ranges);
                    *self.streak = streak;
                    return end.map_or(Ok(Tried::Committed), Err);
                }
                Err(ConnectorError::BadRecords(found)) => {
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
                Err(ConnectorError::SchemaChanged) => {
                    schema_changes += 1;
                    if schema_changes > QUICK_SCHEMA_CHANGES {
                        self.wait_out(ConnectorError::Retry("the target keeps changing its shape".into()))?;
                    }
                    self.reopen()?;
                    // The record that ended the run may fit the new shape.
                    end = end.map(|_| SessionEnd::Restart);
                    continue;
                }
                Err(ConnectorError::TimedOut(why)) if records > 1 => {
                    self.batch_limit.shrink(records, began.elapsed());
                    let fewer = self.batch_limit.records();
                    self.wait_out(ConnectorError::Retry(format!(
                        "{why}; the batch shrinks to {}",
                        counted(fewer as u64, "record")
                    )))?;
                    Tried::NeedsFewer(fewer)
                }
                // The record that ended the run lies in what was cut off, and is met again.
                Err(ConnectorError::Refused(_)) if records > 1 && end.is_some() => {
                    return self.commit(std::mem::take(parts), || None).and(Err(SessionEnd::Restart));
                }
                Err(ConnectorError::Refused(_)) if records > 1 => Tried::NeedsFewer(records / 2),
                Err(ConnectorError::Refused(why)) => {
                    let part = parts.iter_mut().find(|part| part.records.raw.good_records().next().is_some());
                    let part = part.ok_or_else(|| {
                        FatalError::failed(format!(
                            "{why}. A dead letter is refused too; check the settings of its topic"
                        ))
                    })?;
                    part.records.refuse_raw(0, RecordError::new(CauseCode::Refused, why));
                    part.encode_again(encoder.clone());
                    continue;
                }
                Err(error @ ConnectorError::Undecided(_)) => {
                    self.wait_out(error)?;
                    Tried::NeedsMore
                }
                Err(error) => {
                    self.wait_out(error)?;
                    continue;
                }
            };
            return if end.is_some() { Err(SessionEnd::Restart) } else { Ok(tried) };
        }
    }

    pub fn tick(&mut self) -> Result<(), SessionEnd> {
        match self.coordinator.tick() {
            Ok(()) => {
                self.backoff.reset();
                Ok(())
            }
            Err(error) => retry_or_end(self.backoff, error),
        }
    }

    /// Keeps the claim alive meanwhile, so that a standby does not take over only to meet the same trouble.
    fn wait_out(&mut self, error: ConnectorError) -> Result<(), SessionEnd> {
        retry_or_end(self.backoff, error)?;
        // A lost claim shows in the commit that follows.
        let _ = self.coordinator.renew();
        Ok(())
    }

    fn reopen(&mut self) -> Result<(), SessionEnd> {
        loop {
            match self.coordinator.sink.open(&self.positions) {
                Ok(encoder) => {
                    self.encoder.replace(encoder);
                    return Ok(());
                }
                Err(error) => self.wait_out(error)?,
            }
        }
    }

    fn deliver(&mut self, parts: &[Encoded<S::Encoder>], ranges: &[OffsetRange], progress: &mut StepsDone) -> Outcome {
        let dead_letters: Vec<_> = self
            .bad_records(parts)
            .filter(|(.., is_kept)| *is_kept)
            .map(|(record, error, _)| DeadLetter {
                partition: &self.partitions[record.meta.slot as usize],
                record,
                error,
            })
            .collect();
        let parts: Vec<_> =
            parts.iter().map(|part| Part { batch: part.records.written(), output: &part.output }).collect();
        self.coordinator.deliver(&parts, &dead_letters, ranges, progress)
    }

    /// Each with its error, and whether it is to be a dead letter.
    pub(crate) fn bad_records<'p>(
        &self,
        parts: &'p [Encoded<S::Encoder>],
    ) -> impl Iterator<Item = (Record<'p>, &'p RecordError, bool)> {
        let policy = self.policy;
        parts.iter().map(|part| &part.records.raw).flat_map(move |batch| {
            batch.bad_records().map(move |(record, error)| {
                (record, error, policy.action(batch.is_refused(record.index)) == OnError::DeadLetter)
            })
        })
    }

    fn ranges(&self, parts: &[Encoded<S::Encoder>], bad_in_a_row: u64) -> Vec<OffsetRange> {
        let unmoved = |partition: &Partition| {
            let position = &self.positions[partition];
            OffsetRange::jump(partition.clone(), position.offset, position.clone(), RangeKind::Batch)
        };
        let mut ranges: Vec<Option<OffsetRange>> = vec![None; self.partitions.len()];
        for progress in parts.iter().flat_map(|part| &part.progress) {
            let step = ranges[progress.slot].get_or_insert_with(|| unmoved(&self.partitions[progress.slot]));
            if progress.offset > step.to.offset {
                (step.to.offset, step.to.leader_epoch) = (progress.offset, progress.leader_epoch);
            }
            step.records += progress.records;
            step.bad_records += progress.bad_records;
            step.to.delivered |= progress.delivers;
        }
        let mut due = Vec::new();
        for ((partition, at), step) in self.positions.iter().zip(ranges) {
            let step = step.filter(|step| step.to.offset > step.from);
            // A restart takes the highest count, so none may stay above the present one.
            let step = step.or_else(|| (at.bad_in_a_row > bad_in_a_row).then(|| unmoved(partition)));
            due.extend(step.map(|step| OffsetRange { to: Position { bad_in_a_row, ..step.to }, ..step }));
        }
        due
    }
}

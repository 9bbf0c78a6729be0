//! Sees each batch through the sink. This is the one place that decides what each outcome of a
//! write or a commit means.
//!
//! What follows an error depends on whether the engine still holds all records of the transaction,
//! and on whether `on_error` or `error_limit` has cut the batch short, which ends the session.
//!
//! | Error | All held | Held, and cut | Some released |
//! |---|---|---|---|
//! | `BadRecords` | Set them aside | The same | New session |
//! | `SchemaChanged` | Encode again | The same | New session |
//! | `TimedOut` | Try fewer | New session | New session |
//! | `Refused` | Try half | The same | New session |
//! | `Undecided` | Try more | Wait | New session |
//! | `Retry`, `OutcomeUnknown` | Wait | Wait | Wait, then new session |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offtake_core::text::counted;
use offtake_core::{
    CauseCode, ErrorPolicy, FatalError, Limits, OffsetRange, Partition, Positions, RecordError,
};

use crate::backoff::{Backoff, SessionEnd};
use crate::bad_records::{Streak, apply_error_policy};
use crate::batch_limit::BatchLimit;
use crate::budget::Budget;
use crate::chunk::{CurrentEncoder, EncodedChunk, bad_records};
use crate::delivery::{CommitWhen, Delivered, StepsDone};
use crate::transaction::{OpenTransaction, ranges_after};
use crate::{
    BadRecord, Clock, ConnectorError, DeadLetter, DeliveryCoordinator, Outcome, Status, Stop,
    WriteRequest,
};

/// How often one batch is encoded again without a pause, for each sink.
const QUICK_SCHEMA_CHANGES: usize = 3;
const MIN_GROWTH_TO_RESTART: usize = 4 << 20;
/// This many records that wait are a backlog.
const BACKLOG: u64 = 10_000;

/// What the committer has learnt that outlasts a session.
pub(crate) struct CommitHistory {
    pub backoff: Backoff,
    /// As of the last commit.
    pub streak: Streak,
    pub batch_limit: BatchLimit,
    /// Up to these offsets, each write is committed at once. A transaction that reached so far has
    /// failed. Finding its bad records needs them all at hand, and on a disk that is nearly full
    /// only a smaller one gets anywhere.
    pub hold_records_until: BTreeMap<Partition, i64>,
}

pub(crate) struct Committer<'a> {
    pub coordinator: &'a mut DeliveryCoordinator,
    pub encoder: &'a Arc<CurrentEncoder>,
    pub budget: &'a Arc<Budget>,
    /// The keys of `positions`, by slot.
    pub partitions: &'a [Partition],
    /// As committed.
    pub positions: Positions,
    pub transaction: Option<OpenTransaction>,
    /// Whether the claim could not be renewed at the last tick.
    pub is_store_down: bool,
    pub history: &'a mut CommitHistory,
    pub policy: ErrorPolicy,
    pub limits: &'a Limits,
    pub status: &'a Status,
    pub stop: &'a Stop,
    pub clock: &'a dyn Clock,
}

/// How the tries at some records end, if the session goes on.
enum Attempt {
    Delivered,
    /// Nothing was written. The next try is to have at most this many records.
    NeedsFewer(usize),
    /// Nothing was written. The next try is to have the records that follow as well.
    NeedsMore,
}

/// Gives what has been read since, or why this session will get no more.
pub(crate) type ReadSince<'a> = &'a mut dyn FnMut() -> Result<Vec<EncodedChunk>, SessionEnd>;

impl Committer<'_> {
    /// Delivers a batch, in one piece if the sink takes it.
    pub fn deliver(
        &mut self,
        chunks: Vec<EncodedChunk>,
        read_since: ReadSince<'_>,
    ) -> Result<(), SessionEnd> {
        self.deliver_in_pieces(chunks, self.history.batch_limit.records(), read_since)
    }

    /// The first try has at most `limit` records.
    fn deliver_in_pieces(
        &mut self,
        mut waiting: Vec<EncodedChunk>,
        mut limit: usize,
        read_since: ReadSince<'_>,
    ) -> Result<(), SessionEnd> {
        let mut done = StepsDone::default();
        loop {
            let mut chunks = take_front(&mut waiting, limit);
            done.has_output = false;
            match self.attempt(&mut chunks, &mut done)? {
                Attempt::Delivered if waiting.is_empty() => return Ok(()),
                // The rest of a batch that has shrunk may take long, and the next run can read it
                // again.
                Attempt::Delivered if self.stop.is_requested() => return Err(SessionEnd::Abandon),
                Attempt::Delivered => {
                    limit = self.history.batch_limit.records();
                    self.tick()?;
                    continue;
                }
                Attempt::NeedsFewer(records) => limit = records,
                Attempt::NeedsMore => {
                    waiting.extend(read_since()?);
                    limit = limit.saturating_mul(2);
                }
            }
            waiting.splice(..0, chunks);
            // Those of several sinks that have written their part must pass over it.
            self.reopen()?;
        }
    }

    /// Commits the open transaction, if there is one.
    pub fn commit_open(&mut self) -> Result<(), SessionEnd> {
        let Some(transaction) = self.transaction.take() else {
            return Ok(());
        };
        let (committed, taken) =
            self.timed(|coordinator| coordinator.commit_written(&transaction.ranges));
        match committed {
            Ok(()) => {
                self.note_committed(transaction, taken);
                Ok(())
            }
            Err(error) => Err(self.read_again(error, &transaction.ranges)),
        }
    }

    /// Does what has come due between batches.
    pub fn tick(&mut self) -> Result<(), SessionEnd> {
        let renewed = self.coordinator.tick();
        // Such a sink's transaction needs no connection, and may hold an hour's work.
        if let Err(error @ ConnectorError::Retry(_)) = &renewed
            && self.coordinator.sink.commits_seldom()
        {
            self.is_store_down = true;
            return self.history.backoff.pause_after(error.clone());
        }
        if let Err(error) = renewed.and_then(|()| self.coordinator.sink.tick()) {
            return match self.transaction.take() {
                Some(lost) => Err(self.read_again(error, &lost.ranges)),
                None => self.history.backoff.pause_after(error),
            };
        }
        if std::mem::take(&mut self.is_store_down) || self.transaction.is_none() {
            self.history.backoff.reset();
        }
        if self.transaction.is_some() && self.coordinator.sink.is_commit_due() {
            self.commit_open()?;
        }
        Ok(())
    }

    /// Tries `chunks` until they are delivered, or until other records are needed.
    fn attempt(
        &mut self,
        chunks: &mut Vec<EncodedChunk>,
        done: &mut StepsDone,
    ) -> Result<Attempt, SessionEnd> {
        // Set once records are cut off the end, after which the session cannot go on.
        let mut end: Option<SessionEnd> = None;
        let mut schema_changes = 0;
        let mut is_in_doubt = false;
        loop {
            self.use_current_encoder(chunks)?;
            let has_rejections = chunks.iter().any(EncodedChunk::has_rejections);
            let (streak, failure) = self.cut_at_error_limit(chunks);
            if let Some(failure) = failure {
                end = Some(SessionEnd::Fail(failure));
            }
            // One that has been cut off counts too, since the sink will be asked for its schema.
            let has_bad_records =
                has_rejections || bad_records(chunks, self.policy).next().is_some();
            if self.transaction.is_some() {
                let parts: Vec<_> = chunks.iter().map(EncodedChunk::as_part).collect();
                if !self.coordinator.sink.can_join(&parts, has_bad_records) {
                    self.commit_open()?;
                }
            }
            let earlier = self
                .transaction
                .as_ref()
                .map_or(&[][..], |transaction| &transaction.ranges);
            let ranges = ranges_after(&self.positions, earlier, chunks, streak.in_a_row);
            let when = if end.is_some() || is_in_doubt || self.must_hold_records() {
                CommitWhen::Now
            } else {
                CommitWhen::Due
            };

            let (delivered, taken) = self.write(chunks, &ranges, when, has_rejections, done);
            let error = match delivered {
                Ok(delivered) => {
                    self.note_written(chunks, ranges, streak, delivered, taken);
                    return end.map_or(Ok(Attempt::Delivered), Err);
                }
                Err(error) if self.transaction.is_some() => {
                    return Err(self.read_again(error, &ranges));
                }
                Err(error) => error,
            };

            let records = record_count(chunks);
            let next = match error {
                ConnectorError::BadRecords(found) => {
                    set_aside(chunks, found);
                    continue;
                }
                ConnectorError::SchemaChanged => {
                    schema_changes += 1;
                    // The sinks of a list create their tables one after the other.
                    let sinks = self.coordinator.sink.stores().len().max(1);
                    if schema_changes > QUICK_SCHEMA_CHANGES * sinks {
                        self.pause_after(ConnectorError::Retry(
                            "the target keeps changing its shape".into(),
                        ))?;
                    }
                    self.reopen()?;
                    // The record that ended the run may fit the new schema.
                    end = end.map(|_| SessionEnd::Restart);
                    continue;
                }
                ConnectorError::TimedOut(why) if records > 1 => {
                    self.history.batch_limit.shrink(records, taken);
                    let fewer = self.history.batch_limit.records();
                    let why = format!(
                        "{why}; the batch shrinks to {}",
                        counted(fewer as u64, "record")
                    );
                    self.pause_after(ConnectorError::Retry(why))?;
                    Attempt::NeedsFewer(fewer)
                }
                // A new session would cut the same batch again, so what is left of it is searched
                // first.
                ConnectorError::Refused(_) if records > 1 && end.is_some() => {
                    self.reopen()?;
                    let mut no_more = || Err(SessionEnd::Restart);
                    self.deliver_in_pieces(std::mem::take(chunks), records / 2, &mut no_more)?;
                    self.commit_open()?;
                    return Err(SessionEnd::Restart);
                }
                ConnectorError::Refused(_) if records > 1 => Attempt::NeedsFewer(records / 2),
                ConnectorError::Refused(why) => {
                    refuse_only_record(chunks, why)?;
                    continue;
                }
                // No record behind a cut may be tried, and a new session would cut in the same
                // place. So a cut batch waits, as after any other error.
                ConnectorError::Undecided(_) if end.is_none() => {
                    self.pause_after(error)?;
                    Attempt::NeedsMore
                }
                // The sink knows the repeat by its ranges, so no later record may join it.
                ConnectorError::OutcomeUnknown(_) => {
                    is_in_doubt = true;
                    self.pause_after(error)?;
                    continue;
                }
                _ => {
                    self.pause_after(error)?;
                    continue;
                }
            };
            return if end.is_some() {
                Err(SessionEnd::Restart)
            } else {
                Ok(next)
            };
        }
    }

    /// Ends the session if the new encoder makes much more of the records, as it does once their
    /// table has been created. A new one reads fewer at a time.
    fn use_current_encoder(&mut self, chunks: &mut [EncodedChunk]) -> Result<(), SessionEnd> {
        let (encoder, mut growth) = (self.encoder.get(), 0);
        for (index, chunk) in chunks.iter_mut().enumerate() {
            if Arc::ptr_eq(&chunk.encoder, &encoder) {
                continue;
            }
            if index > 0 && growth > self.budget.max_batch().memory.max(MIN_GROWTH_TO_RESTART) {
                self.commit_open()?;
                return Err(SessionEnd::Restart);
            }
            let before = chunk.memory();
            chunk.records.clear_rejections();
            chunk.encoder = encoder.clone();
            chunk.encode_again();
            growth += chunk.memory().saturating_sub(before);
        }
        Ok(())
    }

    /// Whether the records that wait behind `chunks`, here or at the source, are a backlog.
    fn has_backlog_behind(&self, chunks: &[EncodedChunk]) -> bool {
        let read = self
            .budget
            .held()
            .records
            .saturating_sub(record_count(chunks));
        let mut unread = 0;
        self.status
            .update(|snapshot| unread = snapshot.unread.unwrap_or(0));
        read as u64 + unread >= BACKLOG
    }

    /// Cuts off the records after which `on_error` or `error_limit` ends the run. Returns the
    /// streak after the rest, and the error that ends the run, if any.
    fn cut_at_error_limit(&self, chunks: &mut Vec<EncodedChunk>) -> (Streak, Option<FatalError>) {
        let batches = chunks.iter().map(|chunk| &chunk.records.raw);
        let (streak, cut) =
            apply_error_policy(&self.policy, self.streak(), batches, self.partitions);
        let Some(cut) = cut else {
            return (streak, None);
        };
        chunks.truncate(cut.part + 1);
        chunks[cut.part].records.truncate(cut.keep);
        chunks[cut.part].encode_again();
        (streak, Some(cut.failure))
    }

    /// As of the last write.
    fn streak(&self) -> Streak {
        self.transaction
            .as_ref()
            .map_or(self.history.streak, |transaction| transaction.streak)
    }

    fn must_hold_records(&self) -> bool {
        let is_before = |(partition, end): (&Partition, &i64)| {
            self.positions
                .get(partition)
                .is_some_and(|at| at.offset < *end)
        };
        self.history.hold_records_until.iter().any(is_before)
    }

    fn write(
        &mut self,
        chunks: &[EncodedChunk],
        ranges: &[OffsetRange],
        when: CommitWhen,
        has_rejections: bool,
        done: &mut StepsDone,
    ) -> (Outcome<Delivered>, Duration) {
        let mut dead_letters = Vec::new();
        for bad in bad_records(chunks, self.policy).filter(|bad| bad.is_dead_letter) {
            let partition = &self.partitions[bad.record.meta.slot as usize];
            dead_letters.push(DeadLetter {
                partition,
                record: bad.record,
                error: bad.error,
            });
        }
        let more_follows = when == CommitWhen::Due
            && self.limits.batches_may_join
            && bad_records(chunks, self.policy).next().is_none()
            && self.has_backlog_behind(chunks);
        let parts = chunks.iter().map(EncodedChunk::as_part).collect();
        self.timed(|coordinator| {
            // A rejected record leaves no row by which the sink would notice a changed target.
            if has_rejections && !done.has_output {
                coordinator.sink.check_schema()?;
            }
            coordinator.deliver(
                WriteRequest {
                    parts,
                    dead_letters: &dead_letters,
                    ranges,
                    more_follows,
                },
                when,
                done,
            )
        })
    }

    /// Shows in the status that the sink is at work, so that one which hangs is noticed.
    fn timed<T>(&mut self, call: impl FnOnce(&mut DeliveryCoordinator) -> T) -> (T, Duration) {
        let began = self.clock.now();
        self.status
            .activity(|activity| activity.committing_since = Some(began));
        let result = call(self.coordinator);
        self.status
            .activity(|activity| activity.committing_since = None);
        (result, self.clock.since(began))
    }

    fn note_written(
        &mut self,
        chunks: &[EncodedChunk],
        ranges: Vec<OffsetRange>,
        streak: Streak,
        delivered: Delivered,
        taken: Duration,
    ) {
        self.history
            .batch_limit
            .grow(record_count(chunks), taken, self.limits.batch_records);
        (self.budget).set_enough_records(self.coordinator.sink.enough_records());
        let seen = self.streak().seen;
        let mut metrics = self
            .transaction
            .take()
            .map(|transaction| transaction.metrics)
            .unwrap_or_default();
        metrics.add(
            chunks,
            self.partitions,
            self.policy,
            seen,
            self.clock.unix_ms(),
        );
        let transaction = OpenTransaction {
            ranges,
            metrics,
            streak,
        };
        match delivered {
            Delivered::Committed => self.note_committed(transaction, taken),
            Delivered::Written => self.transaction = Some(transaction),
        }
    }

    fn note_committed(&mut self, mut transaction: OpenTransaction, taken: Duration) {
        let rows = self.coordinator.sink.take_row_counts();
        transaction.metrics.add_rows(rows);
        self.history.backoff.reset();
        self.history.streak = transaction.streak;
        transaction
            .metrics
            .publish(self.status, self.partitions, &transaction.ranges, taken);
        OffsetRange::apply_all(&mut self.positions, &transaction.ranges);
    }

    /// Ends the session after an error has cost a transaction whose records are released. It had
    /// come as far as `ranges`.
    fn read_again(&mut self, error: ConnectorError, ranges: &[OffsetRange]) -> SessionEnd {
        self.transaction = None;
        self.coordinator.sink.abort();
        let needs_records = matches!(
            error,
            ConnectorError::BadRecords(_)
                | ConnectorError::Refused(_)
                | ConnectorError::Undecided(_)
                | ConnectorError::TimedOut(_)
        );
        if needs_records || !self.coordinator.sink.commits_seldom() {
            let ends = ranges
                .iter()
                .map(|range| (range.partition.clone(), range.to.offset));
            self.history.hold_records_until = ends.collect();
        }
        match error {
            _ if needs_records => SessionEnd::Restart,
            _ => self
                .history
                .backoff
                .pause_after(error)
                .err()
                .unwrap_or(SessionEnd::Restart),
        }
    }

    /// Keeps the claim alive meanwhile, so that a standby does not take over only to meet the same
    /// error.
    fn pause_after(&mut self, error: ConnectorError) -> Result<(), SessionEnd> {
        self.history.backoff.pause_after(error)?;
        // A lost claim shows in the commit that follows.
        let _ = self.coordinator.renew();
        Ok(())
    }

    /// Gets a new encoder. Each chunk is then encoded again, which takes back the sink's
    /// rejections.
    fn reopen(&mut self) -> Result<(), SessionEnd> {
        loop {
            match self.coordinator.sink.open(&self.positions) {
                Ok(encoder) => {
                    self.encoder.replace(encoder);
                    return Ok(());
                }
                Err(error) => self.pause_after(error)?,
            }
        }
    }
}

fn record_count(chunks: &[EncodedChunk]) -> usize {
    chunks.iter().map(EncodedChunk::len).sum()
}

/// Takes up to `limit` records off the front.
fn take_front(waiting: &mut Vec<EncodedChunk>, limit: usize) -> Vec<EncodedChunk> {
    let (mut whole_chunks, mut room) = (0, limit);
    while let Some(chunk) = waiting
        .get(whole_chunks)
        .filter(|chunk| chunk.len() <= room)
    {
        room -= chunk.len();
        whole_chunks += 1;
    }
    let mut front: Vec<_> = waiting.drain(..whole_chunks).collect();
    if room > 0
        && let Some(next) = waiting.first_mut()
    {
        let rest = next.split_off(room);
        front.push(std::mem::replace(next, rest));
    }
    front
}

/// Rejects the records that the target has named.
fn set_aside(chunks: &mut [EncodedChunk], found: Vec<BadRecord>) {
    let mut is_changed = vec![false; chunks.len()];
    for bad in found {
        let records = &mut chunks[bad.part].records;
        records.refuse(records.origin(bad.record), bad.error);
        is_changed[bad.part] = true;
    }
    for (chunk, is_changed) in chunks.iter_mut().zip(is_changed) {
        if is_changed {
            chunk.encode_again();
        }
    }
}

/// For chunks that hold one record in all, which is therefore the one that the target refuses.
fn refuse_only_record(chunks: &mut [EncodedChunk], why: String) -> Result<(), FatalError> {
    let Some(chunk) = chunks
        .iter_mut()
        .find(|chunk| chunk.records.raw.good_records().next().is_some())
    else {
        return Err(FatalError::failed(format!(
            "{why}. A dead letter is refused too; check the settings of its topic"
        )));
    };
    // A target that does not name the record quotes none of its values either.
    chunk.records.refuse(
        0,
        RecordError::with_summary(CauseCode::Refused, why.clone(), why),
    );
    chunk.encode_again();
    Ok(())
}

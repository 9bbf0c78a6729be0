//! A sink that keeps the contract, suffers the scheduled faults, and panics if the engine breaks
//! its side of the contract.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{
    Batch, CauseCode, FatalError, OffsetRange, Partition, Positions, RecordError, RecordMetadata,
    pick, seed,
};
use parking_lot::Mutex;

use super::database::{Database, Fault, LEASE};
use super::source::{Content, content};
use crate::{
    BadRecord, Clock, CommitState, ConnectorError, EncodeStats, Encoder, Outcome, Output,
    PositionStore, Saved, SimulatedClock, Sink, WriteRequest,
};

pub const CRASH: &str = "crashed";
const HOLDER: &str = "this instance";

/// Each good record's index in its batch, and where it came from.
type Rows = Vec<(usize, RecordMetadata)>;

struct RowEncoder;

impl Encoder for RowEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let mut rows = Rows::new();
        for record in batch.good_records() {
            if content(record.meta.offset) == Content::Unreadable {
                stats.rejects.push((
                    record.index,
                    RecordError::new(CauseCode::StepFailed, "unreadable"),
                ));
            } else {
                rows.push((record.index, record.meta));
            }
        }
        stats.rows = rows.len() as u64;
        Box::new(rows)
    }
}

/// When the sink wants a commit.
#[derive(Clone, Copy, Debug)]
pub enum CommitPolicy {
    EachWrite,
    AfterRecords(usize),
    After(Duration),
}

struct Transaction {
    began: Instant,
    /// Partition numbers and offsets.
    rows: Vec<(usize, i64)>,
    dead_letters: Vec<(usize, i64)>,
}

pub struct SimulatedSink {
    database: Arc<Mutex<Database>>,
    clock: Arc<SimulatedClock>,
    policy: CommitPolicy,
    /// Whether it says which records it refuses, as a table does and a topic does not.
    names_bad_records: bool,
    epoch: u64,
    /// By slot.
    partitions: Vec<Partition>,
    transaction: Option<Transaction>,
    needs_abort: bool,
    /// Whether the outcome of the last commit is unknown.
    is_in_doubt: bool,
}

impl SimulatedSink {
    pub fn new(
        database: &Arc<Mutex<Database>>,
        clock: &Arc<SimulatedClock>,
        policy: CommitPolicy,
        names_bad_records: bool,
    ) -> Self {
        Self {
            database: database.clone(),
            clock: clock.clone(),
            policy,
            names_bad_records,
            epoch: 0,
            partitions: Vec::new(),
            transaction: None,
            needs_abort: false,
            is_in_doubt: false,
        }
    }

    fn try_write(&mut self, request: &WriteRequest<'_, Rows>) -> Outcome {
        let mut database = self.database.lock();
        suffer(database.next_fault(), &mut database, &self.clock)?;
        let mut refused = Vec::new();
        for (part, each) in request.parts.iter().enumerate() {
            for &(record, _) in each
                .output
                .iter()
                .filter(|(_, meta)| content(meta.offset) == Content::Refused)
            {
                refused.push(BadRecord {
                    part,
                    record,
                    error: RecordError::new(CauseCode::Refused, "refused"),
                });
            }
        }
        if !refused.is_empty() && self.names_bad_records {
            return Err(ConnectorError::BadRecords(refused));
        } else if !refused.is_empty() {
            return Err(ConnectorError::Refused("refused".into()));
        }
        let records = request.parts.iter().map(|part| part.batch.len()).sum();
        database.max_write_records = database.max_write_records.max(records);
        let begin = || Transaction {
            began: self.clock.now(),
            rows: Vec::new(),
            dead_letters: Vec::new(),
        };
        let transaction = self.transaction.get_or_insert_with(begin);
        for (_, meta) in request.parts.iter().flat_map(|part| part.output) {
            transaction.rows.push((
                self.partitions[meta.slot as usize].number as usize,
                meta.offset,
            ));
        }
        for letter in request.dead_letters {
            transaction
                .dead_letters
                .push((letter.partition.number as usize, letter.record.meta.offset));
        }
        Ok(())
    }

    fn try_commit(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let transaction = self.transaction.take().expect("a commit follows a write");
        let mut database = self.database.lock();
        let fault = database.next_fault();
        suffer(fault, &mut database, &self.clock)?;
        match self.state(&database, ranges) {
            CommitState::Fenced => return Err(ConnectorError::Fenced),
            CommitState::Applied => return Ok(()),
            CommitState::Pending => {}
        }
        database.commits += 1;
        database.max_transaction_records =
            database.max_transaction_records.max(transaction.rows.len());
        for (number, offset) in transaction.rows {
            database.rows[number].push(offset);
        }
        for (number, offset) in transaction.dead_letters {
            database.dead_letters[number].push(offset);
        }
        OffsetRange::apply_all(&mut database.positions, ranges);
        match fault {
            Some(Fault::CutAfterCommit) => Err(ConnectorError::OutcomeUnknown("cut after".into())),
            Some(Fault::CrashAfterCommit) => Err(FatalError::failed(CRASH).into()),
            _ => Ok(()),
        }
    }

    fn state(&self, database: &Database, ranges: &[OffsetRange]) -> CommitState {
        let is_claimed = database.epoch == self.epoch;
        CommitState::of(ranges, |partition| {
            is_claimed.then(|| database.positions[partition].offset)
        })
    }

    /// The error of a write or a commit obliges the engine to abort.
    fn ended(&mut self, outcome: Outcome) -> Outcome {
        assert!(!self.needs_abort, "an error is followed by an abort");
        self.needs_abort = outcome.is_err();
        outcome
    }
}

/// The faults that strike before anything is committed.
fn suffer(fault: Option<Fault>, database: &mut Database, clock: &SimulatedClock) -> Outcome {
    match fault {
        Some(Fault::Outage) => Err(ConnectorError::Retry("down".into())),
        Some(Fault::TimeOut) => {
            clock.advance(Duration::from_secs(5));
            Err(ConnectorError::TimedOut("slow".into()))
        }
        Some(Fault::SchemaChange) => Err(ConnectorError::SchemaChanged),
        Some(Fault::Undecided) => Err(ConnectorError::Undecided("in doubt".into())),
        Some(Fault::CutBeforeCommit) => Err(ConnectorError::OutcomeUnknown("cut before".into())),
        Some(Fault::CrashBeforeCommit) => Err(FatalError::failed(CRASH).into()),
        Some(Fault::Rival) => {
            database.let_rival_load_a_record();
            Ok(())
        }
        Some(Fault::CutAfterCommit | Fault::CrashAfterCommit) | None => Ok(()),
    }
}

impl Sink for SimulatedSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        assert!(
            self.transaction.is_none() && !self.needs_abort,
            "a sink is not opened within a transaction"
        );
        self.is_in_doubt = false;
        self.partitions = positions.keys().cloned().collect();
        Ok(Box::new(RowEncoder))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let written = self.try_write(&request.downcast()?);
        self.ended(written)
    }

    fn is_commit_due(&self) -> bool {
        assert!(!self.is_in_doubt, "a commit in doubt is repeated at once");
        let transaction = self
            .transaction
            .as_ref()
            .expect("only an open transaction can be due");
        match self.policy {
            CommitPolicy::EachWrite => true,
            CommitPolicy::AfterRecords(records) => transaction.rows.len() >= records,
            CommitPolicy::After(duration) => self.clock.since(transaction.began) >= duration,
        }
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let committed = self.try_commit(request.ranges);
        self.is_in_doubt = matches!(committed, Err(ConnectorError::OutcomeUnknown(_)));
        self.ended(committed)
    }

    fn abort(&mut self) {
        self.transaction = None;
        self.needs_abort = false;
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![self]
    }

    fn close(&mut self) -> Outcome {
        assert!(
            self.transaction.is_none(),
            "a session leaves no transaction open"
        );
        Ok(())
    }
}

impl PositionStore for SimulatedSink {
    fn read(&mut self, _known: &[Partition]) -> Outcome<Saved> {
        Ok(Saved::of(self.database.lock().positions.clone()))
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        assert!(
            self.transaction.is_none(),
            "partitions are not claimed within a transaction"
        );
        let (mut database, now) = (self.database.lock(), self.clock.now());
        if let Some((holder, _)) = database
            .lease
            .filter(|&(holder, until)| holder != HOLDER && now < until)
        {
            return Err(ConnectorError::Standby(holder.into()));
        }
        database.lease = Some((HOLDER, now + LEASE));
        database.epoch += 1;
        self.epoch = database.epoch;
        seed(&mut database.positions, seeds);
        Ok(pick(&database.positions, mine))
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        OffsetRange::apply_all(&mut self.database.lock().positions, ranges);
        Ok(())
    }

    fn reset(&mut self, _ranges: &[OffsetRange]) -> Outcome {
        unreachable!("only commands reset positions")
    }

    fn adopt(&mut self, _former: &str, _number: u32, _known: &[Partition]) -> Outcome {
        unreachable!("only commands rename a pipeline")
    }

    fn renew(&mut self) -> Outcome {
        let (mut database, now) = (self.database.lock(), self.clock.now());
        if database.epoch != self.epoch {
            return Err(ConnectorError::Fenced);
        }
        if database.lease.is_some_and(|(_, until)| until < now) {
            database.lapsed_leases += 1;
        }
        database.lease = Some((HOLDER, now + LEASE));
        Ok(())
    }

    fn release(&mut self) {
        self.database.lock().lease = None;
    }

    fn is_shared(&self) -> bool {
        true
    }
}

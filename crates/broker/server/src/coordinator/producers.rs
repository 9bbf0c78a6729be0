//! Producer ids, and the journalled steps of each transaction.

use super::committed_offset::TopicPartition;
use super::journal::{Key, Value};
use super::state::State;
use super::transaction::{Phase, Producer, Transaction};
use crate::failure::Code;
use crate::topics::INTERNAL_TOPIC;

/// Ids are reserved this many at a time, so that most need no write.
const ID_BLOCK: i64 = 1000;

/// A transactional id, as an administrator sees it.
pub(crate) struct Summary {
    pub producer: Producer,
    /// By Kafka's name.
    pub state: &'static str,
    pub timeout_ms: i32,
    pub start_ms: Option<i64>,
    /// In order of topic. A group's offsets count as the internal topic.
    pub partitions: Vec<TopicPartition>,
}

impl Summary {
    fn of(transaction: &Transaction) -> Self {
        let state = match transaction.phase {
            Phase::Unused => "Empty",
            Phase::Open { .. } => "Ongoing",
            Phase::Ending { commit: true } => "PrepareCommit",
            Phase::Ending { commit: false } => "PrepareAbort",
            Phase::Ended { commit: true } => "CompleteCommit",
            Phase::Ended { commit: false } => "CompleteAbort",
        };
        let mut partitions = transaction.partitions.clone();
        if !transaction.offsets.is_empty() {
            partitions.insert((INTERNAL_TOPIC.to_owned(), 0));
        }
        Self {
            producer: transaction.producer,
            state,
            timeout_ms: transaction.timeout_ms,
            start_ms: transaction.start_ms(),
            partitions: partitions.into_iter().collect(),
        }
    }
}

impl State {
    pub fn new_producer_id(&mut self) -> Result<i64, Code> {
        if self.ledger.producer_ids.is_empty() {
            let first = self.ledger.producer_ids.end;
            self.write(vec![(Key::ProducerIds, Some(Value::ProducerIds(first + ID_BLOCK)))])?;
            self.ledger.producer_ids.start = first;
        }
        self.ledger.producer_ids.next().ok_or(Code::UnknownServerError)
    }

    /// `None` while the id's last transaction is still ending.
    pub fn initialise(
        &mut self,
        id: &str,
        caller: Option<Producer>,
        timeout_ms: i32,
    ) -> Result<Option<Producer>, Code> {
        if !(1..=self.max_transaction_ms).contains(&timeout_ms) {
            return Err(Code::InvalidTransactionTimeout);
        }
        let now_ms = self.now_ms;
        let next = match self.ledger.transactions.get(id).cloned() {
            Some(known) => known.initialise(caller, timeout_ms, now_ms, || self.new_producer_id())?,
            None => Transaction::new(Producer { id: self.new_producer_id()?, epoch: 0 }, caller, timeout_ms, now_ms),
        };
        let producer = (next.phase == Phase::Unused).then_some(next.producer);
        self.adopt(id, next)?;
        Ok(producer)
    }

    pub fn add_partitions(&mut self, id: &str, caller: Producer, partitions: Vec<TopicPartition>) -> Result<(), Code> {
        let mut next = self.transaction(id)?.opened(caller, self.now_ms)?;
        next.partitions.extend(partitions);
        self.adopt(id, next)
    }

    pub fn add_group(&mut self, id: &str, caller: Producer, group: &str) -> Result<(), Code> {
        let mut next = self.transaction(id)?.opened(caller, self.now_ms)?;
        next.offsets.entry(group.to_owned()).or_default();
        self.adopt(id, next)
    }

    /// A write that no marker will follow would hold back readers for ever.
    pub fn check_transactional_write(
        &self,
        id: &str,
        caller: Producer,
        partition: &TopicPartition,
    ) -> Result<(), Code> {
        let transaction = self.transaction(id)?;
        transaction.check_writer(caller)?;
        if transaction.partitions.contains(partition) { Ok(()) } else { Err(Code::InvalidTxnState) }
    }

    pub fn decide(&mut self, id: &str, caller: Producer, commit: bool) -> Result<(), Code> {
        let next = self.transaction(id)?.decided(caller, commit, self.now_ms)?;
        self.adopt(id, next)
    }

    pub fn decide_with_new_epoch(&mut self, id: &str, caller: Producer, commit: bool) -> Result<(), Code> {
        let next = self.transaction(id)?.decided_with_new_epoch(caller, commit, self.now_ms)?;
        self.adopt(id, next)
    }

    /// What `caller` is to call itself in its next transaction.
    pub fn successor(&mut self, id: &str, caller: Producer) -> Result<Producer, Code> {
        let next = self.transaction(id)?.clone().continued(caller, || self.new_producer_id())?;
        let producer = next.producer;
        self.adopt(id, next)?;
        Ok(producer)
    }

    /// The id of the transaction that still owes `partition` a marker for this producer id.
    pub fn owing_marker(&self, producer_id: i64, partition: &TopicPartition) -> Option<String> {
        let mut unfinished = self.ledger.unfinished();
        let found = unfinished.find(|(_, t)| t.producer.id == producer_id && t.partitions.contains(partition));
        found.map(|(id, _)| id.clone())
    }

    /// Aborts on an administrator's word, unless the owner has moved on or committed.
    pub fn interrupt(&mut self, id: &str, owner: Producer) -> Result<(), Code> {
        let transaction = self.transaction(id)?;
        if transaction.phase == (Phase::Ending { commit: false }) {
            return Ok(());
        }
        transaction.check_writer(owner)?;
        self.adopt(id, transaction.interrupted(self.now_ms))
    }

    pub fn transaction_summary(&self, id: &str) -> Option<Summary> {
        self.ledger.transactions.get(id).map(Summary::of)
    }

    pub fn transaction_summaries(&self) -> Vec<(String, Summary)> {
        self.ledger.transactions.iter().map(|(id, transaction)| (id.clone(), Summary::of(transaction))).collect()
    }

    /// Aborts the transactions that are late, and lists all that await markers.
    pub(super) fn due_transactions(&mut self) -> Result<Vec<String>, Code> {
        let late = self.ledger.unfinished().filter_map(|(id, open)| Some((id.clone(), open.timed_out(self.now_ms)?)));
        for (id, aborting) in late.collect::<Vec<_>>() {
            self.adopt(&id, aborting)?;
            tracing::info!("aborting the transaction of {id:?}, which outlived its transaction.timeout.ms");
        }
        let ending = self.ledger.unfinished().filter(|(_, t)| matches!(t.phase, Phase::Ending { .. }));
        Ok(ending.map(|(id, _)| id.clone()).collect())
    }

    pub(super) fn expire_transactional_ids(&mut self) -> Result<(), Code> {
        let cutoff_ms = self.now_ms - self.transactional_id_idle_ms;
        let idle = self.ledger.transactions.iter().filter(|(_, t)| !t.is_unfinished() && t.updated_ms < cutoff_ms);
        self.write(idle.map(|(id, _)| (Key::Transaction(id.clone()), None)).collect())
    }

    pub(super) fn transaction(&self, id: &str) -> Result<&Transaction, Code> {
        self.ledger.transactions.get(id).ok_or(Code::InvalidProducerIdMapping)
    }

    pub(super) fn adopt(&mut self, id: &str, next: Transaction) -> Result<(), Code> {
        if self.ledger.transactions.get(id) == Some(&next) {
            return Ok(());
        }
        self.write(vec![(Key::Transaction(id.to_owned()), Some(Value::Transaction(next)))])
    }
}

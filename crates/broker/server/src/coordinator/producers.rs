//! Producer ids, and the journalled steps of each transaction.

use super::committed_offset::TopicPartition;
use super::journal::{JournalKey, JournalValue};
use super::state::CoordinatorState;
use super::transaction::{ProducerIdAndEpoch, Transaction, TransactionPhase};
use crate::api_error::ErrorCode;
use crate::topics::INTERNAL_TOPIC;

/// Ids are reserved this many at a time, so that most need no write.
const ID_BLOCK: i64 = 1000;

/// A transactional id, as an administrator sees it.
pub(crate) struct TransactionSummary {
    pub producer: ProducerIdAndEpoch,
    /// By Kafka's name.
    pub state: &'static str,
    pub timeout_ms: i32,
    pub start_ms: Option<i64>,
    /// In order of topic. A group's offsets count as the internal topic.
    pub partitions: Vec<TopicPartition>,
}

impl TransactionSummary {
    fn of(transaction: &Transaction) -> Self {
        let state = match transaction.phase {
            TransactionPhase::Unused => "Empty",
            TransactionPhase::Open { .. } => "Ongoing",
            TransactionPhase::Ending { commit: true } => "PrepareCommit",
            TransactionPhase::Ending { commit: false } => "PrepareAbort",
            TransactionPhase::Ended { commit: true } => "CompleteCommit",
            TransactionPhase::Ended { commit: false } => "CompleteAbort",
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

impl CoordinatorState {
    pub fn new_producer_id(&mut self) -> Result<i64, ErrorCode> {
        if self.durable.producer_ids.is_empty() {
            let first = self.durable.producer_ids.end;
            self.write(vec![(
                JournalKey::ProducerIds,
                Some(JournalValue::ProducerIds(first + ID_BLOCK)),
            )])?;
            self.durable.producer_ids.start = first;
        }
        self.durable
            .producer_ids
            .next()
            .ok_or(ErrorCode::UnknownServerError)
    }

    /// `None` while the id's last transaction is still ending.
    pub fn initialise(
        &mut self,
        id: &str,
        caller: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
    ) -> Result<Option<ProducerIdAndEpoch>, ErrorCode> {
        if !(1..=self.max_transaction_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        let now_ms = self.now_ms;
        let next = match self.durable.transactions.get(id).cloned() {
            Some(known) => {
                known.initialise(caller, timeout_ms, now_ms, || self.new_producer_id())?
            }
            None => Transaction::new(
                ProducerIdAndEpoch {
                    id: self.new_producer_id()?,
                    epoch: 0,
                },
                caller,
                timeout_ms,
                now_ms,
            ),
        };
        let producer = (next.phase == TransactionPhase::Unused).then_some(next.producer);
        self.save_transaction(id, next)?;
        Ok(producer)
    }

    pub fn add_partitions(
        &mut self,
        id: &str,
        caller: ProducerIdAndEpoch,
        partitions: Vec<TopicPartition>,
    ) -> Result<(), ErrorCode> {
        let mut next = self.transaction(id)?.opened(caller, self.now_ms)?;
        next.partitions.extend(partitions);
        self.save_transaction(id, next)
    }

    pub fn add_group(
        &mut self,
        id: &str,
        caller: ProducerIdAndEpoch,
        group: &str,
    ) -> Result<(), ErrorCode> {
        let mut next = self.transaction(id)?.opened(caller, self.now_ms)?;
        next.offsets.entry(group.to_owned()).or_default();
        self.save_transaction(id, next)
    }

    /// A write that no marker will follow would hold back readers for ever.
    pub fn check_transactional_write(
        &self,
        id: &str,
        caller: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<(), ErrorCode> {
        let transaction = self.transaction(id)?;
        transaction.check_writer(caller)?;
        if transaction.partitions.contains(partition) {
            Ok(())
        } else {
            Err(ErrorCode::InvalidTxnState)
        }
    }

    pub fn decide(
        &mut self,
        id: &str,
        caller: ProducerIdAndEpoch,
        commit: bool,
    ) -> Result<(), ErrorCode> {
        let next = self.transaction(id)?.decided(caller, commit, self.now_ms)?;
        self.save_transaction(id, next)
    }

    pub fn decide_with_new_epoch(
        &mut self,
        id: &str,
        caller: ProducerIdAndEpoch,
        commit: bool,
    ) -> Result<(), ErrorCode> {
        let next = self
            .transaction(id)?
            .decided_with_new_epoch(caller, commit, self.now_ms)?;
        self.save_transaction(id, next)
    }

    /// What `caller` is to call itself in its next transaction.
    pub fn successor(
        &mut self,
        id: &str,
        caller: ProducerIdAndEpoch,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let next = self
            .transaction(id)?
            .clone()
            .continued(caller, || self.new_producer_id())?;
        let producer = next.producer;
        self.save_transaction(id, next)?;
        Ok(producer)
    }

    /// The id of the transaction that still owes `partition` a marker for this producer id.
    pub fn owing_marker(&self, producer_id: i64, partition: &TopicPartition) -> Option<String> {
        let mut unfinished = self.durable.unfinished();
        let found = unfinished
            .find(|(_, t)| t.producer.id == producer_id && t.partitions.contains(partition));
        found.map(|(id, _)| id.clone())
    }

    /// Aborts on an administrator's word, unless the owner has moved on or committed.
    pub fn interrupt(&mut self, id: &str, owner: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        let transaction = self.transaction(id)?;
        if transaction.phase == (TransactionPhase::Ending { commit: false }) {
            return Ok(());
        }
        transaction.check_writer(owner)?;
        self.save_transaction(id, transaction.interrupted(self.now_ms))
    }

    pub fn transaction_summary(&self, id: &str) -> Option<TransactionSummary> {
        self.durable
            .transactions
            .get(id)
            .map(TransactionSummary::of)
    }

    pub fn transaction_summaries(&self) -> Vec<(String, TransactionSummary)> {
        self.durable
            .transactions
            .iter()
            .map(|(id, transaction)| (id.clone(), TransactionSummary::of(transaction)))
            .collect()
    }

    /// Aborts the transactions that are late, and lists all that await markers.
    pub(super) fn due_transactions(&mut self) -> Result<Vec<String>, ErrorCode> {
        let late = self
            .durable
            .unfinished()
            .filter_map(|(id, open)| Some((id.clone(), open.timed_out(self.now_ms)?)));
        for (id, aborting) in late.collect::<Vec<_>>() {
            self.save_transaction(&id, aborting)?;
            tracing::info!(
                "aborting the transaction of {id:?}, which outlived its transaction.timeout.ms"
            );
        }
        let ending = self
            .durable
            .unfinished()
            .filter(|(_, t)| matches!(t.phase, TransactionPhase::Ending { .. }));
        Ok(ending.map(|(id, _)| id.clone()).collect())
    }

    pub(super) fn expire_transactional_ids(&mut self) -> Result<(), ErrorCode> {
        let cutoff_ms = self.now_ms - self.transactional_id_idle_ms;
        let idle = self
            .durable
            .transactions
            .iter()
            .filter(|(_, t)| !t.is_unfinished() && t.updated_ms < cutoff_ms);
        self.write(
            idle.map(|(id, _)| (JournalKey::Transaction(id.clone()), None))
                .collect(),
        )
    }

    pub(super) fn transaction(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        self.durable
            .transactions
            .get(id)
            .ok_or(ErrorCode::InvalidProducerIdMapping)
    }

    pub(super) fn save_transaction(
        &mut self,
        id: &str,
        next: Transaction,
    ) -> Result<(), ErrorCode> {
        if self.durable.transactions.get(id) == Some(&next) {
            return Ok(());
        }
        self.write(vec![(
            JournalKey::Transaction(id.to_owned()),
            Some(JournalValue::Transaction(next)),
        )])
    }
}

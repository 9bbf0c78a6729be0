//! Carrying out a transaction's decision: a marker in each partition, then its offsets.
//!
//! The decision is durable before the first marker, so after a crash the work is simply redone.

use std::time::Duration;

use super::journal::{JournalKey, JournalValue};
use super::state::{CoordinatorState, UNAVAILABLE};
use super::transaction::{Transaction, TransactionPhase};
use crate::api_error::{ApiError, ErrorCode};
use crate::broker::BrokerState;
use crate::partition::SyncPoint;
use crate::syncer::PendingWrite;

/// A transaction that is to be committed or aborted, by the one thread that has claimed it.
struct DecidedTransaction {
    transaction: Transaction,
    commit: bool,
    /// Covers the decision's record in the journal.
    sync_point: SyncPoint,
}

impl BrokerState {
    /// Aborts late transactions, and finishes those that a crash or a failing disk left half done.
    pub fn finish_due_transactions(&self) {
        for id in self
            .coordinator
            .run(CoordinatorState::due_transactions)
            .unwrap_or_default()
        {
            self.finish_transaction(&id).ok();
        }
    }

    /// Does nothing unless the transaction is decided. If another thread is finishing it, waits for
    /// that.
    pub fn finish_transaction(&self, id: &str) -> Result<(), ErrorCode> {
        let Some(decision) = self
            .coordinator
            .run_unsynced(|state| state.take_decision(id))?
        else {
            while self.coordinator.state.lock().writing_markers.contains(id) {
                std::thread::sleep(Duration::from_millis(1));
            }
            return Ok(());
        };
        let result = self.carry_out(id, &decision);
        self.coordinator.state.lock().writing_markers.remove(id);
        result
    }

    fn carry_out(&self, id: &str, decision: &DecidedTransaction) -> Result<(), ErrorCode> {
        self.coordinator
            .partition
            .wait_durable(decision.sync_point)
            .map_err(|_| UNAVAILABLE)?;
        self.write_markers(&decision.transaction, decision.commit)
            .map_err(|_| UNAVAILABLE)?;
        self.coordinator
            .run(|state| state.complete(id, decision.commit))
    }

    fn write_markers(&self, transaction: &Transaction, commit: bool) -> Result<(), ApiError> {
        let mut writes = Vec::new();
        for (topic, index) in &transaction.partitions {
            // A topic that has been deleted needs no marker.
            if let Ok(partition) = self.topics.partition(topic, *index) {
                writes.push(partition.with(|log| {
                    log.append_marker(transaction.producer.id, transaction.producer.epoch, commit)?;
                    Ok(PendingWrite {
                        partition: partition.clone(),
                        sync_point: SyncPoint::of(log),
                    })
                }));
            }
        }
        let synced = self.syncer.wait_all(writes.iter().flatten());
        writes
            .into_iter()
            .map(|write| write.map(drop))
            .chain(synced)
            .collect()
    }
}

impl CoordinatorState {
    /// `None` if the transaction is not decided, or another thread has claimed it.
    fn take_decision(&mut self, id: &str) -> Result<Option<DecidedTransaction>, ErrorCode> {
        let transaction = self.transaction(id)?.clone();
        let TransactionPhase::Ending { commit } = transaction.phase else {
            return Ok(None);
        };
        if self.writing_markers.contains(id) {
            return Ok(None);
        }
        self.writing_markers.insert(id.to_owned());
        Ok(Some(DecidedTransaction {
            transaction,
            commit,
            sync_point: self.journal.sync_point,
        }))
    }

    fn complete(&mut self, id: &str, commit: bool) -> Result<(), ErrorCode> {
        // Offsets may have been deleted from it while its markers were written.
        let transaction = self.transaction(id)?;
        let ended = transaction.ended(commit, self.now_ms);
        let mut changes = vec![(
            JournalKey::Transaction(id.to_owned()),
            Some(JournalValue::Transaction(ended)),
        )];
        if !commit {
            return self.write(changes);
        }
        for (group, offsets) in &transaction.offsets {
            for (partition, pending) in offsets {
                // As in Kafka, the commit that was sent last wins, whichever takes effect last.
                let current = self
                    .durable
                    .offsets
                    .get(group)
                    .and_then(|offsets| offsets.get(partition));
                if current.is_none_or(|current| current.order <= pending.order) {
                    changes.push((
                        JournalKey::Offset(group.clone(), partition.clone()),
                        Some(JournalValue::Offset(pending.clone())),
                    ));
                }
            }
        }
        self.write(changes)
    }
}

//! Carrying out a transaction's decision: a marker in each partition, then its offsets.
//!
//! The decision is durable before the first marker, so after a crash the work is simply redone.

use std::time::Duration;

use super::journal::{Key, Value};
use super::state::{State, UNAVAILABLE};
use super::transaction::{Phase, Transaction};
use crate::broker::Broker;
use crate::failure::{Code, Failure};
use crate::partition::Receipt;

impl Broker {
    /// Aborts late transactions, and finishes those that a crash or a sick disk left half done.
    pub fn finish_due_transactions(&self) {
        for id in self.coordinator.run(State::due_transactions).unwrap_or_default() {
            self.finish_transaction(&id).ok();
        }
    }

    /// Does nothing unless the transaction is decided. If another thread is finishing it, waits for that.
    pub fn finish_transaction(&self, id: &str) -> Result<(), Code> {
        let claim = self.coordinator.run_unsynced(|state| {
            let transaction = state.transaction(id)?.clone();
            Ok(match transaction.phase {
                Phase::Ending { commit } if state.marking.insert(id.to_owned()) => {
                    Some((transaction, commit, state.journal.receipt))
                }
                _ => None,
            })
        })?;
        let Some((transaction, commit, decision)) = claim else {
            while self.coordinator.state.lock().marking.contains(id) {
                std::thread::sleep(Duration::from_millis(1));
            }
            return Ok(());
        };
        let outcome = (self.coordinator.partition.wait_durable(decision))
            .and_then(|()| self.write_markers(&transaction, commit))
            .map_err(|_| UNAVAILABLE)
            .and_then(|()| self.coordinator.run(|state| state.complete(id, commit)));
        self.coordinator.state.lock().marking.remove(id);
        outcome
    }

    fn write_markers(&self, transaction: &Transaction, commit: bool) -> Result<(), Failure> {
        let mut writes = Vec::new();
        for (topic, index) in &transaction.partitions {
            // A topic that has been deleted needs no marker.
            if let Ok(partition) = self.topics.partition(topic, *index) {
                writes.push(partition.with(|log| {
                    log.append_marker(transaction.producer.id, transaction.producer.epoch, commit)?;
                    Ok((partition.clone(), Receipt::of(log)))
                }));
            }
        }
        let synced = self.syncer.wait_all(writes.iter().flatten());
        writes.into_iter().map(|write| write.map(drop)).chain(synced).collect()
    }
}

impl State {
    fn complete(&mut self, id: &str, commit: bool) -> Result<(), Code> {
        // Offsets may have been deleted from it while its markers were written.
        let transaction = self.transaction(id)?;
        let ended = transaction.ended(commit, self.now_ms);
        let mut changes = vec![(Key::Transaction(id.to_owned()), Some(Value::Transaction(ended)))];
        for (group, offsets) in transaction.offsets.iter().filter(|_| commit) {
            for (partition, pending) in offsets {
                // As in Kafka, the commit that was sent last wins, whichever takes effect last.
                let current = self.ledger.offsets.get(group).and_then(|offsets| offsets.get(partition));
                if current.is_none_or(|current| current.order <= pending.order) {
                    changes.push((Key::Offset(group.clone(), partition.clone()), Some(Value::Offset(pending.clone()))));
                }
            }
        }
        self.write(changes)
    }
}

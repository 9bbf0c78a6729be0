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
use crate::syncer::Write;

/// A transaction that is to be committed or aborted, by the one thread that has claimed it.
struct Decision {
    transaction: Transaction,
    commit: bool,
    /// Covers the decision's record in the journal.
    receipt: Receipt,
}

impl Broker {
    /// Aborts late transactions, and finishes those that a crash or a sick disk left half done.
    pub fn finish_due_transactions(&self) {
        for id in self.coordinator.run(State::due_transactions).unwrap_or_default() {
            self.finish_transaction(&id).ok();
        }
    }

    /// Does nothing unless the transaction is decided. If another thread is finishing it, waits for that.
    pub fn finish_transaction(&self, id: &str) -> Result<(), Code> {
        let Some(decision) = self.coordinator.run_unsynced(|state| state.claim_decision(id))? else {
            while self.coordinator.state.lock().marking.contains(id) {
                std::thread::sleep(Duration::from_millis(1));
            }
            return Ok(());
        };
        let outcome = self.carry_out(id, &decision);
        self.coordinator.state.lock().marking.remove(id);
        outcome
    }

    fn carry_out(&self, id: &str, decision: &Decision) -> Result<(), Code> {
        self.coordinator.partition.wait_durable(decision.receipt).map_err(|_| UNAVAILABLE)?;
        self.write_markers(&decision.transaction, decision.commit).map_err(|_| UNAVAILABLE)?;
        self.coordinator.run(|state| state.complete(id, decision.commit))
    }

    fn write_markers(&self, transaction: &Transaction, commit: bool) -> Result<(), Failure> {
        let mut writes = Vec::new();
        for (topic, index) in &transaction.partitions {
            // A topic that has been deleted needs no marker.
            if let Ok(partition) = self.topics.partition(topic, *index) {
                writes.push(partition.with(|log| {
                    log.append_marker(transaction.producer.id, transaction.producer.epoch, commit)?;
                    Ok(Write { partition: partition.clone(), receipt: Receipt::of(log) })
                }));
            }
        }
        let synced = self.syncer.wait_all(writes.iter().flatten());
        writes.into_iter().map(|write| write.map(drop)).chain(synced).collect()
    }
}

impl State {
    /// `None` if the transaction is not decided, or another thread has claimed it.
    fn claim_decision(&mut self, id: &str) -> Result<Option<Decision>, Code> {
        let transaction = self.transaction(id)?.clone();
        let Phase::Ending { commit } = transaction.phase else { return Ok(None) };
        if self.marking.contains(id) {
            return Ok(None);
        }
        self.marking.insert(id.to_owned());
        Ok(Some(Decision { transaction, commit, receipt: self.journal.receipt }))
    }

    fn complete(&mut self, id: &str, commit: bool) -> Result<(), Code> {
        // Offsets may have been deleted from it while its markers were written.
        let transaction = self.transaction(id)?;
        let ended = transaction.ended(commit, self.now_ms);
        let mut changes = vec![(Key::Transaction(id.to_owned()), Some(Value::Transaction(ended)))];
        if !commit {
            return self.write(changes);
        }
        for (group, offsets) in &transaction.offsets {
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

//! What the coordinator's lock guards, and the two ways in which a change reaches the journal.
//!
//! The files on groups, offsets and producers add their operations to [`CoordinatorState`].

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::classic_group::ClassicGroupConfig;
use super::consumer_group::{ConsumerGroupConfig, TopicCatalog};
use super::durable::DurableState;
use super::journal::{Journal, JournalKey, JournalRecord, JournalValue};
use crate::api_error::ErrorCode;

/// Clients take this to mean "try again", which is right for any error of the disk.
pub(super) const UNAVAILABLE: ErrorCode = ErrorCode::CoordinatorNotAvailable;

/// The coordinator under its lock.
pub(crate) struct CoordinatorState {
    pub(super) durable: DurableState,
    pub(super) journal: Journal,
    /// Changes to groups that are in force, and that the journal has so far refused.
    pub(super) backlog: BTreeMap<JournalKey, Option<JournalValue>>,
    pub(super) catalog: Option<Arc<TopicCatalog>>,
    /// Transactions whose markers some thread is writing.
    pub(super) writing_markers: HashSet<String>,
    pub(super) now_ms: i64,
    pub(super) classic_config: ClassicGroupConfig,
    pub(super) consumer_config: ConsumerGroupConfig,
    pub(super) offsets_retention_ms: i64,
    pub(super) max_metadata_bytes: usize,
    pub(super) max_transaction_ms: i32,
    pub(super) transactional_id_idle_ms: i64,
}

impl CoordinatorState {
    /// Journals the changes and then applies them, so a refused write changes nothing.
    pub(super) fn write(&mut self, changes: Vec<JournalRecord>) -> Result<(), ErrorCode> {
        if !changes.is_empty() {
            self.flush_backlog();
            self.journal
                .append(changes.iter().map(|(key, value)| (key, value)), self.now_ms)
                .map_err(|_| UNAVAILABLE)?;
        }
        for change in changes {
            self.backlog.remove(&change.0);
            self.durable.apply(change, self.now_ms);
        }
        Ok(())
    }

    /// Journals changes that a group has already made. Consumers must be able to form a group on a
    /// full disk, so a refused write waits for the next. A restart before that only makes them
    /// join again.
    pub(super) fn write_best_effort(&mut self, changes: impl IntoIterator<Item = JournalRecord>) {
        self.backlog.extend(changes);
        self.flush_backlog();
    }

    fn flush_backlog(&mut self) {
        if self.backlog.is_empty() {
            return;
        }
        let written = self.journal.append(self.backlog.iter(), self.now_ms);
        if written.is_ok() {
            self.backlog.clear();
        }
    }
}

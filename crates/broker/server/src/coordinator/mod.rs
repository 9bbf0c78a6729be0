//! Groups, their offsets, and transactions.
//!
//! `classic_group`, `consumer_group` (the newer protocol) and `transaction` are state
//! machines that take a request and the time, and do no I/O.
//! The rest gives them one lock and one journal, and answers only once the journal is synced.

pub(crate) mod classic_group;
mod committed_offset;
pub(crate) mod consumer_group;
mod consumer_groups;
mod durable;
pub(crate) mod group_settings;
mod groups;
mod journal;
mod markers;
pub(crate) mod offsets;
mod producers;
mod state;
mod transaction;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use offtake_log::Storage;
use parking_lot::Mutex;

use self::classic_group::ClassicGroupConfig;
pub(crate) use self::committed_offset::OffsetAndMetadata;
use self::durable::DurableState;
pub(crate) use self::journal::JOURNAL_CONFIG;
use self::journal::Journal;
pub(crate) use self::state::CoordinatorState;
use self::state::UNAVAILABLE;
pub(crate) use self::transaction::ProducerIdAndEpoch;
use crate::api_error::ErrorCode;
use crate::partition::HostedPartition;
use crate::settings::BrokerSettings;
use crate::topics::Topics;

pub(crate) struct Coordinator {
    storage: Arc<Storage>,
    partition: Arc<HostedPartition>,
    state: Mutex<CoordinatorState>,
}

impl Coordinator {
    pub fn open(
        storage: Arc<Storage>,
        settings: &BrokerSettings,
        dir: &Path,
    ) -> offtake_log::Result<Self> {
        let now_ms = storage.now_ms();
        let mut durable = DurableState::default();
        let journal = Journal::open(storage.clone(), dir, |change| durable.apply(change, now_ms))?;
        let partition = journal.partition.clone();
        let state = CoordinatorState {
            durable,
            journal,
            backlog: BTreeMap::new(),
            catalog: None,
            writing_markers: HashSet::new(),
            now_ms,
            classic_config: ClassicGroupConfig {
                session_timeouts_ms: settings.get("group.min.session.timeout.ms")
                    ..=settings.get("group.max.session.timeout.ms"),
                initial_delay_ms: settings.get("group.initial.rebalance.delay.ms"),
                max_size: settings.get("group.max.size"),
            },
            consumer_config: group_settings::broker_config(settings),
            offsets_retention_ms: settings.get::<i64>("offsets.retention.minutes") * 60_000,
            max_metadata_bytes: settings.get("offset.metadata.max.bytes"),
            max_transaction_ms: settings.get("transaction.max.timeout.ms"),
            transactional_id_idle_ms: settings.get("transactional.id.expiration.ms"),
        };
        Ok(Self {
            storage,
            partition,
            state: Mutex::new(state),
        })
    }

    pub fn partition(&self) -> &Arc<HostedPartition> {
        &self.partition
    }

    /// Runs `action`, and returns once all that it wrote or could have seen is durable.
    pub fn run<T>(
        &self,
        action: impl FnOnce(&mut CoordinatorState) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let (result, sync_point) =
            self.run_unsynced(|state| Ok((action(state), state.journal.sync_point)))?;
        self.partition
            .wait_durable(sync_point)
            .map_err(|_| UNAVAILABLE)?;
        result
    }

    /// For actions whose result promises the client nothing that a crash could take back.
    pub fn run_unsynced<T>(
        &self,
        action: impl FnOnce(&mut CoordinatorState) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let state = &mut *self.state.lock();
        state.now_ms = self.storage.now_ms();
        if state.journal.is_stale().map_err(|_| UNAVAILABLE)? {
            let mut durable = DurableState::default();
            state
                .journal
                .replay(|change| durable.apply(change, state.now_ms))
                .map_err(|_| UNAVAILABLE)?;
            state.durable = durable;
            state.backlog.clear();
        }
        action(state)
    }

    pub fn time_out_members(&self) {
        self.run(CoordinatorState::time_out_members).ok();
    }

    /// Forgets offsets, groups and transactional ids that have long been unused.
    pub fn expire(&self, topics: &Topics) {
        let expire = |state: &mut CoordinatorState| {
            state.expire_offsets(topics)?;
            state.expire_groups()?;
            state.expire_transactional_ids()
        };
        self.run(expire).ok();
    }
}

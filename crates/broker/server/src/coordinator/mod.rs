//! Groups, their offsets, and transactions.
//!
//! `group` (the classic protocol), `consumer_group` (the newer one) and `transaction` are state
//! machines that take a request and the time, and do no I/O.
//! The rest gives them one lock and one journal, and answers only once the journal is synced.

pub(crate) mod consumer_group;
mod consumer_groups;
pub(crate) mod group;
pub(crate) mod group_settings;
mod groups;
mod journal;
mod markers;
pub(crate) mod offsets;
mod producers;
mod transaction;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use offtake_log::Storage;
use parking_lot::Mutex;

use self::consumer_group::{Catalog, ConsumerGroup, Part, Rules};
use self::group::{Group, GroupRules};
pub(crate) use self::journal::JOURNAL_CONFIG;
use self::journal::{Change, Journal, Key, Value};
use self::offsets::{Committed, TopicPartition};
pub(crate) use self::transaction::Producer;
use self::transaction::Transaction;
use crate::failure::Code;
use crate::partition::Partition;
use crate::settings::{Overrides, Settings};
use crate::topics::Topics;

/// Clients take this to mean "try again", which is right for any trouble with the disk.
const UNAVAILABLE: Code = Code::CoordinatorNotAvailable;

/// What replaying the journal gives.
#[derive(Default)]
struct Ledger {
    /// An id is in at most one of `groups` and `consumer_groups`.
    groups: BTreeMap<String, Group>,
    consumer_groups: BTreeMap<String, ConsumerGroup>,
    group_settings: BTreeMap<String, Overrides>,
    offsets: HashMap<String, BTreeMap<TopicPartition, Committed>>,
    transactions: HashMap<String, Transaction>,
    /// The ids of those that are open or ending.
    unfinished: HashSet<String>,
    /// Ids in this range are reserved and not yet given out.
    producer_ids: std::ops::Range<i64>,
}

impl Ledger {
    fn apply(&mut self, change: Change, now_ms: i64) {
        match change {
            (Key::ProducerIds, Some(Value::ProducerIds(end))) => self.producer_ids = end..end,
            (Key::ProducerIds, _) => {}
            (Key::Group(id), Some(Value::Group(saved))) => {
                self.groups.insert(id, Group::restore(saved, now_ms));
            }
            (Key::Group(id), _) => {
                self.groups.remove(&id);
            }
            (Key::ConsumerGroup(id, part), Some(Value::ConsumerGroup(saved))) => {
                self.consumer_groups.entry(id).or_default().restore(part, Some(saved), now_ms);
            }
            (Key::ConsumerGroup(id, Part::Plan), _) => {
                self.consumer_groups.remove(&id);
            }
            (Key::ConsumerGroup(id, part), _) => {
                self.consumer_groups.entry(id).and_modify(|group| group.restore(part, None, now_ms));
            }
            (Key::GroupSettings(id), Some(Value::GroupSettings(own))) => {
                self.group_settings.insert(id, own);
            }
            (Key::GroupSettings(id), _) => {
                self.group_settings.remove(&id);
            }
            (Key::Offset(group, partition), Some(Value::Offset(committed))) => {
                self.offsets.entry(group).or_default().insert(partition, committed);
            }
            (Key::Offset(group, partition), _) => {
                if let Some(offsets) = self.offsets.get_mut(&group)
                    && offsets.remove(&partition).is_some()
                    && offsets.is_empty()
                {
                    self.offsets.remove(&group);
                }
            }
            (Key::Transaction(id), Some(Value::Transaction(transaction))) => {
                if transaction.is_unfinished() {
                    self.unfinished.insert(id.clone());
                } else {
                    self.unfinished.remove(&id);
                }
                self.transactions.insert(id, transaction);
            }
            (Key::Transaction(id), _) => {
                self.unfinished.remove(&id);
                self.transactions.remove(&id);
            }
        }
    }

    fn unfinished(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.unfinished.iter().filter_map(|id| self.transactions.get_key_value(id))
    }
}

/// The coordinator under its lock.
pub(crate) struct State {
    ledger: Ledger,
    journal: Journal,
    /// Changes to groups that are in force, and that the journal has so far refused.
    backlog: BTreeMap<Key, Option<Value>>,
    catalog: Option<Arc<Catalog>>,
    /// Transactions whose markers some thread is writing.
    marking: HashSet<String>,
    now_ms: i64,
    group_rules: GroupRules,
    consumer_rules: Rules,
    offsets_retention_ms: i64,
    max_metadata_bytes: usize,
    max_transaction_ms: i32,
    transactional_id_idle_ms: i64,
}

impl State {
    /// Journals the changes and then applies them, so a refused write changes nothing.
    fn write(&mut self, changes: Vec<Change>) -> Result<(), Code> {
        if !changes.is_empty() {
            self.keep([]);
            self.journal
                .append(changes.iter().map(|(key, value)| (key, value)), self.now_ms)
                .map_err(|_| UNAVAILABLE)?;
        }
        for change in changes {
            self.backlog.remove(&change.0);
            self.ledger.apply(change, self.now_ms);
        }
        Ok(())
    }

    /// Journals changes that a group has already made. Consumers must be able to form a group on a full
    /// disk, so a refused write waits for the next. A restart before that only makes them join again.
    fn keep(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.backlog.extend(changes);
        if self.backlog.is_empty() {
            return;
        }
        let written = self.journal.append(self.backlog.iter(), self.now_ms);
        if written.is_ok() {
            self.backlog.clear();
        }
    }
}

pub(crate) struct Coordinator {
    storage: Arc<Storage>,
    partition: Arc<Partition>,
    state: Mutex<State>,
}

impl Coordinator {
    pub fn open(storage: Arc<Storage>, settings: &Settings, dir: &Path) -> offtake_log::Result<Self> {
        let now_ms = storage.now_ms();
        let mut ledger = Ledger::default();
        let journal = Journal::open(storage.clone(), dir, |change| ledger.apply(change, now_ms))?;
        let partition = journal.partition.clone();
        let state = State {
            ledger,
            journal,
            backlog: BTreeMap::new(),
            catalog: None,
            marking: HashSet::new(),
            now_ms,
            group_rules: GroupRules {
                session_timeouts_ms: settings.get("group.min.session.timeout.ms")
                    ..=settings.get("group.max.session.timeout.ms"),
                initial_delay_ms: settings.get("group.initial.rebalance.delay.ms"),
                max_size: settings.get("group.max.size"),
            },
            consumer_rules: group_settings::broker_rules(settings),
            offsets_retention_ms: settings.get::<i64>("offsets.retention.minutes") * 60_000,
            max_metadata_bytes: settings.get("offset.metadata.max.bytes"),
            max_transaction_ms: settings.get("transaction.max.timeout.ms"),
            transactional_id_idle_ms: settings.get("transactional.id.expiration.ms"),
        };
        Ok(Self { storage, partition, state: Mutex::new(state) })
    }

    pub fn partition(&self) -> &Arc<Partition> {
        &self.partition
    }

    /// Runs `action`, and returns once all that it wrote or could have seen is durable.
    pub fn run<T>(&self, action: impl FnOnce(&mut State) -> Result<T, Code>) -> Result<T, Code> {
        let (outcome, receipt) = self.run_unsynced(|state| Ok((action(state), state.journal.receipt)))?;
        self.partition.wait_durable(receipt).map_err(|_| UNAVAILABLE)?;
        outcome
    }

    /// For actions whose outcome promises the client nothing that a crash could take back.
    pub fn run_unsynced<T>(&self, action: impl FnOnce(&mut State) -> Result<T, Code>) -> Result<T, Code> {
        let state = &mut *self.state.lock();
        state.now_ms = self.storage.now_ms();
        if state.journal.is_stale().map_err(|_| UNAVAILABLE)? {
            let mut ledger = Ledger::default();
            state.journal.replay(|change| ledger.apply(change, state.now_ms)).map_err(|_| UNAVAILABLE)?;
            state.ledger = ledger;
            state.backlog.clear();
        }
        action(state)
    }

    pub fn time_out_members(&self) {
        self.run(State::time_out_members).ok();
    }

    /// Forgets offsets, groups and transactional ids that have long been unused.
    pub fn expire(&self, topics: &Topics) {
        let expire = |state: &mut State| {
            state.expire_offsets(topics)?;
            state.expire_groups()?;
            state.expire_transactional_ids()
        };
        self.run(expire).ok();
    }
}

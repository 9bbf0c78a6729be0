//! The coordinator's state as its journal describes it. A start and a live write both change it by `apply`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::committed_offset::{Committed, TopicPartition};
use super::consumer_group::{ConsumerGroup, Part};
use super::group::Group;
use super::journal::{Change, Key, Value};
use super::transaction::Transaction;
use crate::settings::Overrides;

/// What replaying the journal gives.
#[derive(Default)]
pub(super) struct Ledger {
    /// An id is in at most one of `groups` and `consumer_groups`.
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) consumer_groups: BTreeMap<String, ConsumerGroup>,
    pub(super) group_settings: BTreeMap<String, Overrides>,
    pub(super) offsets: HashMap<String, BTreeMap<TopicPartition, Committed>>,
    pub(super) transactions: HashMap<String, Transaction>,
    /// The ids of those that are open or ending.
    pub(super) unfinished: HashSet<String>,
    /// Ids in this range are reserved and not yet given out.
    pub(super) producer_ids: std::ops::Range<i64>,
}

impl Ledger {
    pub(super) fn apply(&mut self, change: Change, now_ms: i64) {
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
                if let Some(group) = self.consumer_groups.get_mut(&id) {
                    group.restore(part, None, now_ms);
                }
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
                let Some(offsets) = self.offsets.get_mut(&group) else { return };
                offsets.remove(&partition);
                if offsets.is_empty() {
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

    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.unfinished.iter().filter_map(|id| self.transactions.get_key_value(id))
    }
}

//! The coordinator's state as its journal describes it. A start and a live write both change it by
//! `apply`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::classic_group::ClassicGroup;
use super::committed_offset::{OffsetAndMetadata, TopicPartition};
use super::consumer_group::{ConsumerGroup, GroupRecordKey};
use super::journal::{JournalKey, JournalRecord, JournalValue};
use super::transaction::Transaction;
use crate::settings::Overrides;

/// What replaying the journal gives.
#[derive(Default)]
pub(super) struct DurableState {
    /// An id is in at most one of `groups` and `consumer_groups`.
    pub(super) groups: BTreeMap<String, ClassicGroup>,
    pub(super) consumer_groups: BTreeMap<String, ConsumerGroup>,
    pub(super) group_settings: BTreeMap<String, Overrides>,
    pub(super) offsets: HashMap<String, BTreeMap<TopicPartition, OffsetAndMetadata>>,
    pub(super) transactions: HashMap<String, Transaction>,
    /// The ids of those that are open or ending.
    pub(super) unfinished: HashSet<String>,
    /// Ids in this range are reserved and not yet given out.
    pub(super) producer_ids: std::ops::Range<i64>,
}

impl DurableState {
    pub(super) fn apply(&mut self, change: JournalRecord, now_ms: i64) {
        match change {
            (JournalKey::ProducerIds, Some(JournalValue::ProducerIds(end))) => {
                self.producer_ids = end..end
            }
            (JournalKey::ProducerIds, _) => {}
            (JournalKey::ClassicGroup(id), Some(JournalValue::ClassicGroup(saved))) => {
                self.groups.insert(id, ClassicGroup::restore(saved, now_ms));
            }
            (JournalKey::ClassicGroup(id), _) => {
                self.groups.remove(&id);
            }
            (JournalKey::ConsumerGroup(id, part), Some(JournalValue::ConsumerGroup(saved))) => {
                self.consumer_groups
                    .entry(id)
                    .or_default()
                    .restore(part, Some(saved), now_ms);
            }
            (JournalKey::ConsumerGroup(id, GroupRecordKey::GroupMetadata), _) => {
                self.consumer_groups.remove(&id);
            }
            (JournalKey::ConsumerGroup(id, part), _) => {
                if let Some(group) = self.consumer_groups.get_mut(&id) {
                    group.restore(part, None, now_ms);
                }
            }
            (JournalKey::GroupSettings(id), Some(JournalValue::GroupSettings(own))) => {
                self.group_settings.insert(id, own);
            }
            (JournalKey::GroupSettings(id), _) => {
                self.group_settings.remove(&id);
            }
            (JournalKey::Offset(group, partition), Some(JournalValue::Offset(committed))) => {
                self.offsets
                    .entry(group)
                    .or_default()
                    .insert(partition, committed);
            }
            (JournalKey::Offset(group, partition), _) => {
                let Some(offsets) = self.offsets.get_mut(&group) else {
                    return;
                };
                offsets.remove(&partition);
                if offsets.is_empty() {
                    self.offsets.remove(&group);
                }
            }
            (JournalKey::Transaction(id), Some(JournalValue::Transaction(transaction))) => {
                if transaction.is_unfinished() {
                    self.unfinished.insert(id.clone());
                } else {
                    self.unfinished.remove(&id);
                }
                self.transactions.insert(id, transaction);
            }
            (JournalKey::Transaction(id), _) => {
                self.unfinished.remove(&id);
                self.transactions.remove(&id);
            }
        }
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.unfinished
            .iter()
            .filter_map(|id| self.transactions.get_key_value(id))
    }
}

//! The offsets that groups commit, plainly or within a transaction.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::group::{Claim, Group};
use super::journal::{Change, Key, Value};
use super::{Producer, State};
use crate::failure::Code;
use crate::topics::Topics;

pub(crate) type TopicPartition = (String, i32);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    /// An offset dies with its topic, even if another takes the name.
    topic_id: u128,
    committed_ms: i64,
    /// The journal's end when it was sent.
    pub(super) order: i64,
}

impl Committed {
    fn is_live(&self, (topic, _): &TopicPartition, topics: &Topics) -> bool {
        topics.get(topic).is_ok_and(|topic| topic.id.as_u128() == self.topic_id)
    }
}

/// One partition of a commit request.
pub(crate) struct Commit<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

impl<'a> Commit<'a> {
    pub fn new(topic: &'a str, partition: i32, offset: i64, leader_epoch: i32, metadata: Option<&'a str>) -> Self {
        Self { topic, partition, offset, leader_epoch, metadata: metadata.unwrap_or_default() }
    }
}

/// The outcome for each partition, in the order asked.
pub(crate) type Outcomes = Vec<Result<(), Code>>;

impl State {
    /// Commits at once, or with the transaction that is `within`.
    pub fn commit_offsets(
        &mut self,
        group: &str,
        claim: &Claim,
        within: Option<(&str, Producer)>,
        commits: &[Commit],
        topics: &Topics,
    ) -> Result<Outcomes, Code> {
        if let Some((id, caller)) = within {
            self.transaction(id)?.check_writer(caller)?;
        }
        match self.ledger.groups.get_mut(group) {
            Some(group) => group.check_commit(claim, within.is_some(), self.now_ms)?,
            None if claim.generation >= 0 => return Err(Code::IllegalGeneration),
            None => {}
        }
        let mut accepted = BTreeMap::new();
        let accept = |commit: &Commit| {
            let committed = self.stamp(commit, topics)?;
            accepted.insert((commit.topic.to_owned(), commit.partition), committed);
            Ok(())
        };
        let outcomes = commits.iter().map(accept).collect();
        if let Some((id, _)) = within {
            let mut next = self.transaction(id)?.clone();
            next.offsets.get_mut(group).ok_or(Code::InvalidTxnState)?.extend(accepted);
            self.adopt(id, next)?;
        } else {
            let change =
                |(partition, committed)| (Key::Offset(group.to_owned(), partition), Some(Value::Offset(committed)));
            self.write(accepted.into_iter().map(change).collect())?;
        }
        Ok(outcomes)
    }

    fn stamp(&self, commit: &Commit, topics: &Topics) -> Result<Committed, Code> {
        let topic = topics.get(commit.topic)?;
        topic.partition(commit.partition)?;
        if commit.metadata.len() > self.max_metadata_bytes {
            return Err(Code::OffsetMetadataTooLarge);
        }
        Ok(Committed {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch,
            metadata: commit.metadata.to_owned(),
            topic_id: topic.id.as_u128(),
            committed_ms: self.now_ms,
            order: self.journal.receipt.end_offset,
        })
    }

    /// With `require_stable`, an offset that a transaction may yet change is withheld.
    pub fn committed(
        &self,
        group: &str,
        partition: &TopicPartition,
        require_stable: bool,
        topics: &Topics,
    ) -> Result<Option<Committed>, Code> {
        let mut pending = self.ledger.unfinished().filter_map(|(_, open)| open.offsets.get(group));
        if require_stable && pending.any(|offsets| offsets.contains_key(partition)) {
            return Err(Code::UnstableOffsetCommit);
        }
        let committed = self.ledger.offsets.get(group).and_then(|offsets| offsets.get(partition));
        Ok(committed.filter(|committed| committed.is_live(partition, topics)).cloned())
    }

    /// In order.
    pub fn committed_partitions(&self, group: &str, topics: &Topics) -> Vec<TopicPartition> {
        let offsets = self.ledger.offsets.get(group).into_iter().flatten();
        let live = offsets.filter(|(partition, committed)| committed.is_live(partition, topics));
        live.map(|(partition, _)| partition.clone()).collect()
    }

    pub fn delete_offsets<'a>(
        &mut self,
        group: &str,
        partitions: impl Iterator<Item = (&'a str, i32)>,
        topics: &Topics,
    ) -> Result<Outcomes, Code> {
        self.check_group_exists(group)?;
        let subscribed = self.ledger.groups.get(group).map(Group::subscribed_topics);
        let subscribed = subscribed.unwrap_or(Some(Default::default())).ok_or(Code::NonEmptyGroup)?;
        let mut doomed = BTreeSet::new();
        let delete = |(topic, index): (&str, i32)| {
            topics.partition(topic, index)?;
            if subscribed.contains(topic) {
                return Err(Code::GroupSubscribedToTopic);
            }
            doomed.insert((topic.to_owned(), index));
            Ok(())
        };
        let outcomes = partitions.map(delete).collect();
        let deletion = |partition| (Key::Offset(group.to_owned(), partition), None);
        self.write(doomed.into_iter().map(deletion).collect())?;
        Ok(outcomes)
    }

    pub(super) fn offset_deletions(&self, group: &str) -> impl Iterator<Item = Change> {
        let offsets = self.ledger.offsets.get(group).into_iter().flatten();
        offsets.map(move |(partition, _)| (Key::Offset(group.to_owned(), partition.clone()), None))
    }

    /// An offset is kept while its group has members, and for the retention time after that.
    pub(super) fn expire_offsets(&mut self, topics: &Topics) -> Result<(), Code> {
        let cutoff_ms = self.now_ms - self.offsets_retention_ms;
        let mut changes = Vec::new();
        for (id, offsets) in &self.ledger.offsets {
            let is_abandoned = self.ledger.groups.get(id).is_none_or(|group| group.is_empty_since(cutoff_ms));
            for (partition, committed) in offsets {
                if (is_abandoned && committed.committed_ms <= cutoff_ms) || !committed.is_live(partition, topics) {
                    changes.push((Key::Offset(id.clone(), partition.clone()), None));
                }
            }
        }
        self.write(changes)
    }
}

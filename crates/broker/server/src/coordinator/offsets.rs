//! The offsets that groups commit, plainly or within a transaction.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::committed_offset::{Committed, TopicPartition};
use super::consumer_group::PartitionId;
use super::group::Claim;
use super::journal::{Change, Key, Value};
use super::state::State;
use super::transaction::Producer;
use crate::failure::Code;
use crate::topics::{Topic, Topics};

impl Committed {
    fn is_live(&self, (topic, _): &TopicPartition, topics: &Topics) -> bool {
        topics.get(topic).is_ok_and(|topic| topic.id.as_u128() == self.topic_id)
    }
}

/// How a request names a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl TopicRef<'_> {
    pub fn find(self, topics: &Topics) -> Result<Arc<Topic>, Code> {
        match self {
            Self::Name(name) => topics.get(name),
            Self::Id(id) => topics.get_by_id(id),
        }
    }
}

/// One partition of a commit request.
pub(crate) struct Commit<'a> {
    topic: TopicRef<'a>,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

impl<'a> Commit<'a> {
    pub fn new(topic: TopicRef<'a>, partition: i32, offset: i64, leader_epoch: i32, metadata: Option<&'a str>) -> Self {
        Self { topic, partition, offset, leader_epoch, metadata: metadata.unwrap_or_default() }
    }
}

/// Who commits.
pub(crate) struct Committer<'a> {
    pub claim: Claim<'a>,
    /// The transaction that the offsets take effect with, if not at once.
    pub within: Option<(&'a str, Producer)>,
    /// The request's version has the error codes that came with the consumer protocol.
    pub knows_member_epochs: bool,
}

/// The outcome for each partition, in the order asked.
pub(crate) type Outcomes = Vec<Result<(), Code>>;

impl State {
    /// A partition that does not exist is told so, whatever else is wrong.
    pub fn commit_offsets(&mut self, group: &str, by: &Committer, commits: &[Commit], topics: &Topics) -> Outcomes {
        let mut accepted = BTreeMap::new();
        let mut outcomes = Outcomes::new();
        for commit in commits {
            match self.stamp(commit, topics) {
                Ok((partition, committed)) => {
                    accepted.insert(partition, committed);
                    outcomes.push(Ok(()));
                }
                Err(code) => outcomes.push(Err(code)),
            }
        }
        let stored = self.store(group, by, accepted);
        outcomes.into_iter().map(|outcome| outcome.and(stored)).collect()
    }

    fn store(&mut self, group: &str, by: &Committer, offsets: BTreeMap<TopicPartition, Committed>) -> Result<(), Code> {
        if let Some((id, caller)) = by.within {
            self.transaction(id)?.check_writer(caller)?;
        }
        let partitions = offsets.iter().map(|((_, index), committed)| (committed.topic_id, *index));
        self.check_committer(group, by, partitions).map_err(|code| match code {
            Code::GroupIdNotFound | Code::StaleMemberEpoch if !by.knows_member_epochs => Code::IllegalGeneration,
            code => code,
        })?;
        if let Some((id, _)) = by.within {
            let mut next = self.transaction(id)?.clone();
            next.offsets.get_mut(group).ok_or(Code::InvalidTxnState)?.extend(offsets);
            return self.adopt(id, next);
        }
        let change =
            |(partition, committed)| (Key::Offset(group.to_owned(), partition), Some(Value::Offset(committed)));
        self.write(offsets.into_iter().map(change).collect())
    }

    fn check_committer(
        &mut self,
        id: &str,
        by: &Committer,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Code> {
        let is_transactional = by.within.is_some();
        if let Some(group) = self.consumer_group(id) {
            let has_member_epoch = group.members().get(by.claim.member_id).is_some_and(|member| !member.is_classic());
            if has_member_epoch && !by.knows_member_epochs && !is_transactional {
                return Err(Code::UnsupportedVersion);
            }
            return group.check_commit(&by.claim, is_transactional, partitions);
        }
        match self.ledger.groups.get_mut(id) {
            Some(group) => group.check_commit(&by.claim, is_transactional, self.now_ms),
            None if by.claim.generation < 0 => Ok(()),
            None if self.ledger.offsets.contains_key(id) => Err(Code::UnknownMemberId),
            None => Err(Code::GroupIdNotFound),
        }
    }

    fn stamp(&self, commit: &Commit, topics: &Topics) -> Result<(TopicPartition, Committed), Code> {
        let topic = commit.topic.find(topics)?;
        topic.partition(commit.partition)?;
        if commit.metadata.len() > self.max_metadata_bytes {
            return Err(Code::OffsetMetadataTooLarge);
        }
        let committed = Committed {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch,
            metadata: commit.metadata.to_owned(),
            topic_id: topic.id.as_u128(),
            committed_ms: self.now_ms,
            order: self.journal.receipt.end_offset,
        };
        Ok(((topic.name.clone(), commit.partition), committed))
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
        self.count_members(group)?;
        let subscribed = match self.ledger.groups.get(group) {
            Some(classic) => classic.subscribed_topics().ok_or(Code::NonEmptyGroup)?,
            None => self.read_by_consumers(group, topics).unwrap_or_default(),
        };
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
        self.write(self.offset_deletions(group, |partition| doomed.contains(partition)))?;
        Ok(outcomes)
    }

    /// Also from open transactions, whose commit would bring the offsets back.
    pub(super) fn offset_deletions(&self, group: &str, is_doomed: impl Fn(&TopicPartition) -> bool) -> Vec<Change> {
        let committed = self.ledger.offsets.get(group).into_iter().flatten().map(|(partition, _)| partition);
        let deletion = |partition: &TopicPartition| (Key::Offset(group.to_owned(), partition.clone()), None);
        let mut changes: Vec<_> = committed.filter(|partition| is_doomed(partition)).map(deletion).collect();
        for (id, open) in self.ledger.unfinished() {
            if open.offsets.get(group).is_some_and(|pending| pending.keys().any(&is_doomed)) {
                let mut next = open.clone();
                next.offsets.entry(group.to_owned()).or_default().retain(|partition, _| !is_doomed(partition));
                changes.push((Key::Transaction(id.clone()), Some(Value::Transaction(next))));
            }
        }
        changes
    }

    /// The groups for which an open transaction holds offsets.
    pub(super) fn awaiting_offsets(&self) -> impl Iterator<Item = &String> {
        let pending = self.ledger.unfinished().flat_map(|(_, open)| &open.offsets);
        pending.filter(|(_, offsets)| !offsets.is_empty()).map(|(group, _)| group)
    }

    /// An offset is kept while its group has members, and for the retention time after that.
    /// Under the consumer protocol, members keep only the offsets of topics that they subscribe to.
    pub(super) fn expire_offsets(&mut self, topics: &Topics) -> Result<(), Code> {
        let cutoff_ms = self.now_ms - self.offsets_retention_ms;
        let mut changes = Vec::new();
        for id in self.ledger.offsets.keys().cloned().collect::<Vec<_>>() {
            let is_abandoned = self.is_empty_since(&id, cutoff_ms);
            let read = self.read_by_consumers(&id, topics);
            for (partition, committed) in self.ledger.offsets.get(&id).into_iter().flatten() {
                let is_unused = is_abandoned || read.as_ref().is_some_and(|read| !read.contains(&partition.0));
                if (is_unused && committed.committed_ms <= cutoff_ms) || !committed.is_live(partition, topics) {
                    changes.push((Key::Offset(id.clone(), partition.clone()), None));
                }
            }
        }
        self.write(changes)
    }

    /// The subscribed topics, if the group uses the consumer protocol and has members.
    fn read_by_consumers(&mut self, id: &str, topics: &Topics) -> Option<HashSet<String>> {
        if self.consumer_group(id)?.members().is_empty() {
            return None;
        }
        let catalog = self.catalog(topics);
        Some(self.consumer_group(id)?.subscribed_topics(&catalog))
    }
}

//! The offsets that groups commit, plainly or within a transaction.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::classic_group::MemberIdentity;
use super::committed_offset::{OffsetAndMetadata, TopicPartition};
use super::consumer_group::PartitionId;
use super::journal::{JournalKey, JournalRecord, JournalValue};
use super::state::CoordinatorState;
use super::transaction::ProducerIdAndEpoch;
use crate::api_error::ErrorCode;
use crate::topics::{HostedTopic, Topics};

impl OffsetAndMetadata {
    fn is_live(&self, (topic, _): &TopicPartition, topics: &Topics) -> bool {
        topics
            .get(topic)
            .is_ok_and(|topic| topic.id.as_u128() == self.topic_id)
    }
}

/// How a request names a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl TopicRef<'_> {
    pub fn find(self, topics: &Topics) -> Result<Arc<HostedTopic>, ErrorCode> {
        match self {
            Self::Name(name) => topics.get(name),
            Self::Id(id) => topics.get_by_id(id),
        }
    }
}

/// One partition of a commit request.
pub(crate) struct OffsetCommit<'a> {
    topic: TopicRef<'a>,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

impl<'a> OffsetCommit<'a> {
    pub fn new(
        topic: TopicRef<'a>,
        partition: i32,
        offset: i64,
        leader_epoch: i32,
        metadata: Option<&'a str>,
    ) -> Self {
        Self {
            topic,
            partition,
            offset,
            leader_epoch,
            metadata: metadata.unwrap_or_default(),
        }
    }
}

/// Who commits.
pub(crate) struct OffsetCommitter<'a> {
    pub identity: MemberIdentity<'a>,
    /// The transaction that the offsets take effect with, if not at once.
    pub within: Option<(&'a str, ProducerIdAndEpoch)>,
    /// The request's version has the error codes that came with the consumer protocol.
    pub knows_member_epochs: bool,
}

/// The result for each partition, in the order asked.
pub(crate) type PartitionResults = Vec<Result<(), ErrorCode>>;

impl CoordinatorState {
    /// A partition that does not exist is told so, whatever else is wrong.
    pub fn commit_offsets(
        &mut self,
        group: &str,
        by: &OffsetCommitter,
        commits: &[OffsetCommit],
        topics: &Topics,
    ) -> PartitionResults {
        let mut accepted = BTreeMap::new();
        let mut results = PartitionResults::new();
        for commit in commits {
            match self.validate_commit(commit, topics) {
                Ok((partition, committed)) => {
                    accepted.insert(partition, committed);
                    results.push(Ok(()));
                }
                Err(code) => results.push(Err(code)),
            }
        }
        let stored = self.store(group, by, accepted);
        results
            .into_iter()
            .map(|result| result.and(stored))
            .collect()
    }

    fn store(
        &mut self,
        group: &str,
        by: &OffsetCommitter,
        offsets: BTreeMap<TopicPartition, OffsetAndMetadata>,
    ) -> Result<(), ErrorCode> {
        if let Some((id, caller)) = by.within {
            self.transaction(id)?.check_writer(caller)?;
        }
        let partitions = offsets
            .iter()
            .map(|((_, index), committed)| (committed.topic_id, *index));
        self.check_committer(group, by, partitions)
            .map_err(|code| match code {
                ErrorCode::GroupIdNotFound | ErrorCode::StaleMemberEpoch
                    if !by.knows_member_epochs =>
                {
                    ErrorCode::IllegalGeneration
                }
                code => code,
            })?;
        if let Some((id, _)) = by.within {
            let mut next = self.transaction(id)?.clone();
            next.offsets
                .get_mut(group)
                .ok_or(ErrorCode::InvalidTxnState)?
                .extend(offsets);
            return self.save_transaction(id, next);
        }
        let change = |(partition, committed)| {
            (
                JournalKey::Offset(group.to_owned(), partition),
                Some(JournalValue::Offset(committed)),
            )
        };
        self.write(offsets.into_iter().map(change).collect())
    }

    fn check_committer(
        &mut self,
        id: &str,
        by: &OffsetCommitter,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        let is_transactional = by.within.is_some();
        if let Some(group) = self.consumer_group(id) {
            let has_member_epoch = group
                .members()
                .get(by.identity.member_id)
                .is_some_and(|member| !member.is_classic());
            if has_member_epoch && !by.knows_member_epochs && !is_transactional {
                return Err(ErrorCode::UnsupportedVersion);
            }
            return group.check_commit(&by.identity, is_transactional, partitions);
        }
        match self.durable.groups.get_mut(id) {
            Some(group) => group.check_commit(&by.identity, is_transactional, self.now_ms),
            None if by.identity.generation < 0 => Ok(()),
            None if self.durable.offsets.contains_key(id) => Err(ErrorCode::UnknownMemberId),
            None => Err(ErrorCode::GroupIdNotFound),
        }
    }

    fn validate_commit(
        &self,
        commit: &OffsetCommit,
        topics: &Topics,
    ) -> Result<(TopicPartition, OffsetAndMetadata), ErrorCode> {
        let topic = commit.topic.find(topics)?;
        topic.partition(commit.partition)?;
        if commit.metadata.len() > self.max_metadata_bytes {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        let committed = OffsetAndMetadata {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch,
            metadata: commit.metadata.to_owned(),
            topic_id: topic.id.as_u128(),
            committed_ms: self.now_ms,
            order: self.journal.sync_point.end_offset,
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
    ) -> Result<Option<OffsetAndMetadata>, ErrorCode> {
        let mut pending = self
            .durable
            .unfinished()
            .filter_map(|(_, open)| open.offsets.get(group));
        if require_stable && pending.any(|offsets| offsets.contains_key(partition)) {
            return Err(ErrorCode::UnstableOffsetCommit);
        }
        let committed = self
            .durable
            .offsets
            .get(group)
            .and_then(|offsets| offsets.get(partition));
        Ok(committed
            .filter(|committed| committed.is_live(partition, topics))
            .cloned())
    }

    /// In order.
    pub fn committed_partitions(&self, group: &str, topics: &Topics) -> Vec<TopicPartition> {
        let offsets = self.durable.offsets.get(group).into_iter().flatten();
        let live = offsets.filter(|(partition, committed)| committed.is_live(partition, topics));
        live.map(|(partition, _)| partition.clone()).collect()
    }

    pub fn delete_offsets<'a>(
        &mut self,
        group: &str,
        partitions: impl Iterator<Item = (&'a str, i32)>,
        topics: &Topics,
    ) -> Result<PartitionResults, ErrorCode> {
        self.count_members(group)?;
        let subscribed = match self.durable.groups.get(group) {
            Some(classic) => classic
                .subscribed_topics()
                .ok_or(ErrorCode::NonEmptyGroup)?,
            None => self.read_by_consumers(group, topics).unwrap_or_default(),
        };
        let mut to_delete = BTreeSet::new();
        let delete = |(topic, index): (&str, i32)| {
            topics.partition(topic, index)?;
            if subscribed.contains(topic) {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            to_delete.insert((topic.to_owned(), index));
            Ok(())
        };
        let results = partitions.map(delete).collect();
        self.write(self.offset_deletions(group, |partition| to_delete.contains(partition)))?;
        Ok(results)
    }

    /// Also from open transactions, whose commit would bring the offsets back.
    pub(super) fn offset_deletions(
        &self,
        group: &str,
        is_deleted: impl Fn(&TopicPartition) -> bool,
    ) -> Vec<JournalRecord> {
        let committed = self
            .durable
            .offsets
            .get(group)
            .into_iter()
            .flatten()
            .map(|(partition, _)| partition);
        let deletion = |partition: &TopicPartition| {
            (
                JournalKey::Offset(group.to_owned(), partition.clone()),
                None,
            )
        };
        let mut changes: Vec<_> = committed
            .filter(|partition| is_deleted(partition))
            .map(deletion)
            .collect();
        for (id, open) in self.durable.unfinished() {
            if open
                .offsets
                .get(group)
                .is_some_and(|pending| pending.keys().any(&is_deleted))
            {
                let mut next = open.clone();
                next.offsets
                    .entry(group.to_owned())
                    .or_default()
                    .retain(|partition, _| !is_deleted(partition));
                changes.push((
                    JournalKey::Transaction(id.clone()),
                    Some(JournalValue::Transaction(next)),
                ));
            }
        }
        changes
    }

    /// The groups for which an open transaction holds offsets.
    pub(super) fn awaiting_offsets(&self) -> impl Iterator<Item = &String> {
        let pending = self
            .durable
            .unfinished()
            .flat_map(|(_, open)| &open.offsets);
        pending
            .filter(|(_, offsets)| !offsets.is_empty())
            .map(|(group, _)| group)
    }

    /// An offset is kept while its group has members, and for the retention time after that.
    /// Under the consumer protocol, members keep only the offsets of topics that they subscribe to.
    pub(super) fn expire_offsets(&mut self, topics: &Topics) -> Result<(), ErrorCode> {
        let cutoff_ms = self.now_ms - self.offsets_retention_ms;
        let mut changes = Vec::new();
        for id in self.durable.offsets.keys().cloned().collect::<Vec<_>>() {
            let is_abandoned = self.is_empty_since(&id, cutoff_ms);
            let read = self.read_by_consumers(&id, topics);
            for (partition, committed) in self.durable.offsets.get(&id).into_iter().flatten() {
                let is_unused = is_abandoned
                    || read
                        .as_ref()
                        .is_some_and(|read| !read.contains(&partition.0));
                if (is_unused && committed.committed_ms <= cutoff_ms)
                    || !committed.is_live(partition, topics)
                {
                    changes.push((JournalKey::Offset(id.clone(), partition.clone()), None));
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

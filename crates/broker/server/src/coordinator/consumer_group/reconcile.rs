//! Setting the targets, and moving a member towards its own.

use std::collections::BTreeMap;

use super::catalog::{PartitionId, Partitions};
use super::config::{Assignor, ConsumerGroupConfig};
use super::member::{ConsumerMember, MemberAssignment, MemberMetadata};
use super::{ConsumerGroup, GroupContext, GroupRecordKey, parts_of};

impl ConsumerGroup {
    /// The one that most members ask for.
    pub fn assignor(&self, config: &ConsumerGroupConfig) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        for assignor in self
            .members
            .values()
            .filter_map(|member| member.metadata.assignor)
        {
            *votes.entry(assignor).or_default() += 1;
        }
        votes
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map_or(config.default_assignor, |(assignor, _)| assignor)
    }

    /// Adds or updates `member_id`. `replaced_id` is its own id, or that of its earlier run if it
    /// is static.
    pub(super) fn upsert_member(
        &mut self,
        replaced_id: &str,
        member_id: &str,
        metadata: MemberMetadata,
        context: &GroupContext,
    ) {
        if replaced_id == member_id
            && self
                .members
                .get(replaced_id)
                .is_some_and(|member| member.metadata == metadata)
        {
            return;
        }
        let assignor = self.assignor(&context.config);
        let mut member = self.members.remove(replaced_id).unwrap_or_default();
        let has_resubscribed = member.metadata.topic_names != metadata.topic_names
            || member.metadata.topic_regex != metadata.topic_regex;
        if replaced_id != member_id {
            member.assignment.epoch = 0;
            member.assignment.previous_epoch = 0;
        }
        member.metadata = metadata;
        self.members.insert(member_id.to_owned(), member);
        self.unsaved
            .extend(parts_of(replaced_id).into_iter().chain(parts_of(member_id)));
        if has_resubscribed {
            self.resolved_at = None;
        }
        if has_resubscribed || self.assignor(&context.config) != assignor {
            self.raise_epoch();
        }
    }

    pub(super) fn update_targets(&mut self, context: &GroupContext) {
        self.follow_topics(context.catalog);
        let interval_ms = i64::from(context.config.assignment_interval_ms);
        let is_too_soon = self
            .assigned_ms
            .is_some_and(|then_ms| (0..interval_ms).contains(&(context.now_ms - then_ms)));
        if !self.needs_assigning() || is_too_soon {
            return;
        }
        self.metadata.topics = self.subscribed_topic_metadata(context.catalog);
        let members: Vec<&ConsumerMember> = self.members.values().collect();
        let targets = self
            .assignor(&context.config)
            .assign(&members, &self.metadata.topics);
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if member.assignment.target != target {
                member.assignment.target = target;
                self.unsaved
                    .insert(GroupRecordKey::MemberAssignment(id.clone()));
            }
        }
        self.metadata.assignment_epoch = self.metadata.group_epoch;
        self.assigned_ms = Some(context.now_ms);
        self.unsaved.insert(GroupRecordKey::GroupMetadata);
    }

    /// Hears from a member, and takes its next step. `owned` is what it says it has, if it says.
    pub(super) fn reconcile(&mut self, member_id: &str, owned: Option<&Partitions>, now_ms: i64) {
        let next = self
            .members
            .get(member_id)
            .and_then(|member| self.next_assignment(member_id, member, owned));
        let Some(member) = self.members.get_mut(member_id) else {
            return;
        };
        member.last_heartbeat_ms = now_ms;
        if let Some(next) = next.filter(|next| *next != member.assignment) {
            member.due_ms = (!next.revoking.is_empty()).then(|| member.rebalance_deadline(now_ms));
            member.assignment = MemberAssignment {
                previous_epoch: member.assignment.epoch,
                ..next
            };
            self.unsaved
                .insert(GroupRecordKey::MemberAssignment(member_id.to_owned()));
        }
    }

    /// `None` if it has no step to take.
    fn next_assignment(
        &self,
        member_id: &str,
        member: &ConsumerMember,
        owned: Option<&Partitions>,
    ) -> Option<MemberAssignment> {
        let current = &member.assignment;
        let may_own_any = |partitions: &BTreeMap<PartitionId, i32>| {
            partitions
                .keys()
                .any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if may_own_any(&current.revoking) {
            return None;
        }
        // A target may be older than the subscription.
        let is_wanted = |partition: &PartitionId| {
            current.target.contains(partition) && member.topics.contains(&partition.0)
        };
        let (mut assigned, revoking): (BTreeMap<_, _>, _) = current
            .assigned
            .iter()
            .partition(|(partition, _)| is_wanted(partition));
        if may_own_any(&revoking) {
            return Some(MemberAssignment {
                assigned,
                revoking,
                ..current.clone()
            });
        }
        let epoch = self.metadata.assignment_epoch;
        for partition in current
            .target
            .iter()
            .filter(|partition| is_wanted(partition))
        {
            if !assigned.contains_key(partition) && !self.is_held_by_other(member_id, partition) {
                assigned.insert(*partition, epoch);
            }
        }
        Some(MemberAssignment {
            epoch,
            assigned,
            revoking: BTreeMap::new(),
            target: current.target.clone(),
            ..*current
        })
    }

    pub(super) fn is_held_by_other(&self, member_id: &str, partition: &PartitionId) -> bool {
        self.members
            .iter()
            .any(|(id, other)| id != member_id && other.assignment.held_since(partition).is_some())
    }
}

//! Turning a classic group with members into a consumer group, and back, while they go on reading.

use std::collections::HashSet;

use super::catalog::{PartitionId, Partitions};
use super::config::MigrationPolicy;
use super::embedded::{Assignment, Subscription, write_assignment};
use super::member::{ConsumerMember, MemberAssignment, MemberMetadata};
use super::{ConsumerGroup, GroupContext, GroupMetadata, PROTOCOL_TYPE};
use crate::coordinator::classic_group::{self, GroupMembership, GroupPhase};

#[derive(Debug, thiserror::Error)]
pub(crate) enum UpgradeError {
    #[error("group.consumer.migration.policy forbids it")]
    Forbidden,
    #[error("its members are not consumers")]
    NotConsumers,
    #[error("it has more members than group.consumer.max.size")]
    TooLarge,
    #[error("a member's subscription or assignment cannot be read")]
    Unreadable,
    #[error("its assignor adds data to assignments, which would be lost")]
    OwnAssignor,
}

impl ConsumerGroup {
    /// Each member keeps its partitions, and its generation as its epoch.
    pub fn upgraded(
        classic: &GroupMembership,
        context: &GroupContext,
    ) -> Result<Self, UpgradeError> {
        if !matches!(
            context.config.migration,
            MigrationPolicy::Bidirectional | MigrationPolicy::Upgrade
        ) {
            return Err(UpgradeError::Forbidden);
        } else if classic.protocol_type != PROTOCOL_TYPE {
            return Err(UpgradeError::NotConsumers);
        } else if classic.members.len() > context.config.max_size {
            return Err(UpgradeError::TooLarge);
        }
        let epoch = classic.generation;
        let metadata = GroupMetadata {
            group_epoch: epoch.max(1),
            assignment_epoch: epoch.max(1),
            ..GroupMetadata::default()
        };
        let mut group = Self {
            metadata,
            ..Self::default()
        };
        let mut taken = HashSet::new();
        let mut take = |wanted: Partitions| -> Vec<(PartitionId, i32)> {
            let free: Vec<_> = wanted
                .into_iter()
                .filter(|partition| !taken.contains(partition))
                .collect();
            taken.extend(free.iter().copied());
            free.into_iter()
                .map(|partition| (partition, epoch))
                .collect()
        };
        let mut owned_at_joining = Vec::new();
        for (id, old) in &classic.members {
            let protocol_metadata = old
                .metadata(&classic.protocol)
                .or(old.protocols.first().map(|(_, bytes)| &bytes[..]));
            let subscription =
                protocol_metadata.and_then(|bytes| Subscription::read(bytes, context.catalog));
            let old_assignment = Assignment::read(&old.assignment, context.catalog);
            let (subscription, old_assignment) = subscription
                .zip(old_assignment)
                .ok_or(UpgradeError::Unreadable)?;
            if old_assignment.has_user_data {
                return Err(UpgradeError::OwnAssignor);
            }
            let mut assignment = MemberAssignment {
                epoch,
                previous_epoch: epoch,
                ..MemberAssignment::default()
            };
            assignment.assigned.extend(take(old_assignment.partitions));
            assignment.target.extend(assignment.assigned.keys());
            owned_at_joining.push(subscription.owned.clone());
            let metadata = MemberMetadata::of_classic(old.clone(), subscription);
            group.members.insert(
                id.clone(),
                ConsumerMember {
                    metadata,
                    assignment,
                    last_heartbeat_ms: context.now_ms,
                    ..ConsumerMember::default()
                },
            );
        }
        // In the middle of a rebalance, a cooperative member reads partitions that no assignment
        // names.
        for (member, owned) in group.members.values_mut().zip(owned_at_joining) {
            member.assignment.revoking.extend(take(owned));
        }
        group.unsaved = group.parts();
        Ok(group)
    }

    /// The classic group that this is to become, once only classic members are left. It starts with
    /// a rebalance.
    pub fn downgraded(&self, policy: MigrationPolicy) -> Option<GroupMembership> {
        let is_allowed = matches!(
            policy,
            MigrationPolicy::Bidirectional | MigrationPolicy::Downgrade
        );
        if !is_allowed || !self.members.values().all(ConsumerMember::is_classic) {
            return None;
        }
        let generation = self
            .members
            .values()
            .map(|member| member.assignment.epoch)
            .max()?;
        let as_classic = |(id, member): (&String, &ConsumerMember)| {
            let metadata = member.metadata.clone();
            let classic = metadata.classic?;
            let old = classic_group::ClassicMember {
                instance_id: metadata.instance_id,
                client_id: metadata.client_id,
                client_host: metadata.client_host,
                session_timeout_ms: classic.session_timeout_ms,
                rebalance_timeout_ms: metadata.rebalance_timeout_ms,
                protocols: classic.protocols,
                assignment: write_assignment(&self.assigned_to(id), &self.metadata.topics),
                ..classic_group::ClassicMember::default()
            };
            Some((id.clone(), old))
        };
        Some(GroupMembership {
            phase: GroupPhase::Joining,
            generation,
            protocol_type: PROTOCOL_TYPE.to_owned(),
            members: self.members.iter().map(as_classic).collect::<Option<_>>()?,
            ..GroupMembership::NONE
        })
    }
}

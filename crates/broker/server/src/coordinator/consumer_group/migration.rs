//! Turning a classic group with members into a consumer group, and back, while they go on reading.

use std::collections::HashSet;

use super::catalog::{PartitionId, Partitions};
use super::config::MigrationPolicy;
use super::embedded::{Assignment, Subscription, write_assignment};
use super::member::{Holding, Member, Profile};
use super::{ConsumerGroup, Context, PROTOCOL_TYPE, Plan};
use crate::coordinator::group::{self, Membership, Phase};

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoUpgrade {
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
    pub fn upgraded(classic: &Membership, context: &Context) -> Result<Self, NoUpgrade> {
        if !matches!(context.rules.migration, MigrationPolicy::Bidirectional | MigrationPolicy::Upgrade) {
            return Err(NoUpgrade::Forbidden);
        } else if classic.protocol_type != PROTOCOL_TYPE {
            return Err(NoUpgrade::NotConsumers);
        } else if classic.members.len() > context.rules.max_size {
            return Err(NoUpgrade::TooLarge);
        }
        let epoch = classic.generation;
        let plan = Plan { group_epoch: epoch.max(1), assignment_epoch: epoch.max(1), ..Plan::default() };
        let mut group = Self { plan, ..Self::default() };
        let mut taken = HashSet::new();
        let mut take = |wanted: Partitions| -> Vec<(PartitionId, i32)> {
            let free: Vec<_> = wanted.into_iter().filter(|partition| !taken.contains(partition)).collect();
            taken.extend(free.iter().copied());
            free.into_iter().map(|partition| (partition, epoch)).collect()
        };
        let mut owned_at_joining = Vec::new();
        for (id, old) in &classic.members {
            let metadata = old.metadata(&classic.protocol).or(old.protocols.first().map(|(_, bytes)| &bytes[..]));
            let subscription = metadata.and_then(|bytes| Subscription::read(bytes, context.catalog));
            let assignment = Assignment::read(&old.assignment, context.catalog);
            let (subscription, assignment) = subscription.zip(assignment).ok_or(NoUpgrade::Unreadable)?;
            if assignment.has_user_data {
                return Err(NoUpgrade::OwnAssignor);
            }
            let mut holding = Holding { epoch, previous_epoch: epoch, ..Holding::default() };
            holding.assigned.extend(take(assignment.partitions));
            holding.target.extend(holding.assigned.keys());
            owned_at_joining.push(subscription.owned.clone());
            let profile = Profile::of_classic(old.clone(), subscription);
            group
                .members
                .insert(id.clone(), Member { profile, holding, heard_ms: context.now_ms, ..Member::default() });
        }
        // In the middle of a rebalance, a cooperative member reads partitions that no assignment names.
        for (member, owned) in group.members.values_mut().zip(owned_at_joining) {
            member.holding.revoking.extend(take(owned));
        }
        group.unsaved = group.parts();
        Ok(group)
    }

    /// The classic group that this is to become, once only classic members are left. It starts with a rebalance.
    pub fn downgraded(&self, policy: MigrationPolicy) -> Option<Membership> {
        let is_allowed = matches!(policy, MigrationPolicy::Bidirectional | MigrationPolicy::Downgrade);
        if !is_allowed || !self.members.values().all(Member::is_classic) {
            return None;
        }
        let generation = self.members.values().map(|member| member.holding.epoch).max()?;
        let as_classic = |(id, member): (&String, &Member)| {
            let profile = member.profile.clone();
            let classic = profile.classic?;
            let old = group::Member {
                instance_id: profile.instance_id,
                client_id: profile.client_id,
                client_host: profile.client_host,
                session_timeout_ms: classic.session_timeout_ms,
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                protocols: classic.protocols,
                assignment: write_assignment(&self.assigned_to(id), &self.plan.topics),
                ..group::Member::default()
            };
            Some((id.clone(), old))
        };
        Some(Membership {
            phase: Phase::Joining,
            generation,
            protocol_type: PROTOCOL_TYPE.to_owned(),
            members: self.members.iter().map(as_classic).collect::<Option<_>>()?,
            ..Membership::NONE
        })
    }
}

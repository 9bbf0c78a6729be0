//! Members that speak the classic protocol, while a group moves from one protocol to the other.
//!
//! The broker assigns for them too. Each takes its steps by joining and syncing on its own, and
//! none is ever the leader. Its generation is its member epoch.

use super::config::MigrationPolicy;
use super::embedded::{Subscription, write_assignment};
use super::member::{ClassicMetadata, ConsumerMember, MemberMetadata};
use super::{ConsumerGroup, GroupContext, PROTOCOL_TYPE};
use crate::api_error::ErrorCode;
use crate::coordinator::classic_group::{
    ExpectedProtocol, Join, Joined, MAX_PROTOCOLS, MemberIdentity, Synced,
};

impl ConsumerGroup {
    pub fn classic_join(
        &mut self,
        join: Join,
        context: &GroupContext,
    ) -> Result<Joined, ErrorCode> {
        let is_first = join.member_id.is_empty();
        let member_id = if is_first {
            &join.fresh_id
        } else {
            &join.member_id
        }
        .clone();
        let instance_id = join.member.instance_id.as_deref();
        if !is_first && instance_id.is_some() {
            self.identify(&member_id, instance_id)
                .map_err(|error| error.code)?;
        }
        let replaced_id = self
            .member_to_replace(&member_id, instance_id, context)
            .map_err(|error| error.code)?;
        let (protocol, subscription) = self.check_protocols(&replaced_id, &join, context)?;
        if is_first && instance_id.is_none() && join.supports_member_id_required {
            return Ok(Joined {
                member_id,
                is_member_id_required: true,
                ..Joined::default()
            });
        }
        let owned = subscription.owned.clone();
        let metadata = MemberMetadata::of_classic(join.member, subscription);
        self.check_subscription(&replaced_id, &metadata)
            .map_err(|error| error.code)?;
        self.upsert_member(&replaced_id, &member_id, metadata, context);
        self.update_targets(context);
        self.reconcile(&member_id, Some(&owned), context.now_ms);
        if let Some(member) = self.members.get_mut(&member_id) {
            member.due_ms = Some(member.rebalance_deadline(context.now_ms));
        }
        let generation = self.epoch_of(&member_id);
        Ok(Joined {
            member_id,
            generation,
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocol,
            ..Joined::default()
        })
    }

    pub fn classic_sync(
        &mut self,
        identity: &MemberIdentity,
        expected: ExpectedProtocol,
        context: &GroupContext,
    ) -> Result<Synced, ErrorCode> {
        let assignment =
            write_assignment(&self.assigned_to(identity.member_id), &self.metadata.topics);
        let assignment_epoch = self.metadata.assignment_epoch;
        let member = self.record_classic_heartbeat(identity, context.now_ms)?;
        let preferred = member
            .metadata
            .classic
            .as_ref()
            .and_then(|classic| classic.protocols.first());
        let protocol = preferred.map(|(name, _)| name.clone()).unwrap_or_default();
        expected.check(PROTOCOL_TYPE, &protocol)?;
        // One that is revoking stays at its old epoch, and learns here what it keeps.
        if member.assignment.epoch < assignment_epoch && member.assignment.revoking.is_empty() {
            return Err(member.request_rejoin(context.now_ms));
        }
        member.due_ms = None;
        Ok(Synced {
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocol,
            assignment,
        })
    }

    pub fn classic_heartbeat(
        &mut self,
        identity: &MemberIdentity,
        context: &GroupContext,
    ) -> Result<(), ErrorCode> {
        self.update_targets(context);
        let needs_rejoin = self
            .members
            .get(identity.member_id)
            .is_some_and(|member| self.needs_rejoin(identity.member_id, member));
        let member = self.record_classic_heartbeat(identity, context.now_ms)?;
        if needs_rejoin {
            Err(member.request_rejoin(context.now_ms))
        } else {
            Ok(())
        }
    }

    /// An operator may remove a member of either protocol so, and name a static one by its instance
    /// id alone.
    pub fn classic_leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now_ms: i64,
    ) -> Result<(), ErrorCode> {
        let holder = match instance_id {
            Some(instance_id) if member_id.is_empty() => self.holder_of(instance_id),
            _ => None,
        };
        let member_id = holder.map_or(member_id, |(id, _)| id).to_owned();
        self.identify(&member_id, instance_id)
            .map_err(|error| error.code)?;
        self.remove(&member_id, now_ms);
        Ok(())
    }

    /// Joining costs an eager member all its partitions, so it waits until all that it lacks are
    /// free.
    fn needs_rejoin(&self, member_id: &str, member: &ConsumerMember) -> bool {
        let assignment = &member.assignment;
        if assignment.has_reached(self.metadata.assignment_epoch) {
            return false;
        }
        let is_behind =
            assignment.epoch < self.metadata.assignment_epoch || !assignment.revoking.is_empty();
        let mut lacking = assignment
            .target
            .iter()
            .filter(|partition| !assignment.assigned.contains_key(partition));
        is_behind || !lacking.any(|partition| self.is_held_by_other(member_id, partition))
    }

    fn record_classic_heartbeat(
        &mut self,
        identity: &MemberIdentity,
        now_ms: i64,
    ) -> Result<&mut ConsumerMember, ErrorCode> {
        self.identify(identity.member_id, identity.instance_id)
            .map_err(|error| error.code)?;
        let member = self
            .members
            .get_mut(identity.member_id)
            .filter(|member| member.is_classic());
        let member = member.ok_or(ErrorCode::UnknownMemberId)?;
        if identity.generation != member.assignment.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        member.last_heartbeat_ms = now_ms;
        Ok(member)
    }

    /// The classic members must share a protocol, for the group may become theirs again.
    /// Returns the name and the subscription of the one that the member prefers.
    fn check_protocols(
        &self,
        replaced_id: &str,
        join: &Join,
        context: &GroupContext,
    ) -> Result<(String, Subscription), ErrorCode> {
        let others = self.members.iter().filter(|(id, _)| *id != replaced_id);
        let others = others.filter_map(|(_, other)| other.metadata.classic.as_ref());
        let is_shared = |name: &String| {
            others
                .clone()
                .all(|other| other.protocols.iter().any(|(has, _)| has == name))
        };
        let protocols = &join.member.protocols;
        let is_consistent = context.config.migration != MigrationPolicy::Disabled
            && join.protocol_type == PROTOCOL_TYPE
            && protocols.len() <= MAX_PROTOCOLS
            && protocols.iter().any(|(name, _)| is_shared(name));
        if !is_consistent {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let (name, bytes) = protocols
            .first()
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let subscription = Subscription::read(bytes, context.catalog)
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        Ok((name.clone(), subscription))
    }
}

impl ConsumerMember {
    fn request_rejoin(&mut self, now_ms: i64) -> ErrorCode {
        self.due_ms = self.due_ms.or(Some(self.rebalance_deadline(now_ms)));
        ErrorCode::RebalanceInProgress
    }
}

impl MemberMetadata {
    pub(super) fn of_classic(
        member: crate::coordinator::classic_group::ClassicMember,
        subscription: Subscription,
    ) -> Self {
        Self {
            instance_id: member.instance_id,
            rack_id: subscription.rack_id,
            client_id: member.client_id,
            client_host: member.client_host,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            topic_names: subscription.topic_names,
            classic: Some(ClassicMetadata {
                session_timeout_ms: member.session_timeout_ms,
                protocols: member.protocols,
            }),
            ..Self::default()
        }
    }
}

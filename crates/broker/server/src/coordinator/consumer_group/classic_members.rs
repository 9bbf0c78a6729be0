//! Members that speak the classic protocol, while a group moves from one protocol to the other.
//!
//! The broker assigns for them too. Each takes its steps by joining and syncing on its own, and none
//! is ever the leader. Its generation is its member epoch.

use super::config::MigrationPolicy;
use super::embedded::{Subscription, write_assignment};
use super::member::{Classic, Member, Profile};
use super::{ConsumerGroup, Context, PROTOCOL_TYPE};
use crate::coordinator::group::{Claim, ExpectedProtocol, Join, Joined, MAX_PROTOCOLS, Synced};
use crate::failure::Code;

impl ConsumerGroup {
    pub fn classic_join(&mut self, join: Join, context: &Context) -> Result<Joined, Code> {
        let is_first = join.member_id.is_empty();
        let member_id = if is_first { &join.fresh_id } else { &join.member_id }.clone();
        let instance_id = join.member.instance_id.as_deref();
        if !is_first && instance_id.is_some() {
            self.identify(&member_id, instance_id).map_err(|failure| failure.code)?;
        }
        let seat = self.seat_for(&member_id, instance_id, context).map_err(|failure| failure.code)?;
        let (protocol, subscription) = self.check_protocols(&seat, &join, context)?;
        if is_first && instance_id.is_none() && join.can_be_invited {
            return Ok(Joined { member_id, is_invitation: true, ..Joined::default() });
        }
        let owned = subscription.owned.clone();
        let profile = Profile::of_classic(join.member, subscription);
        self.check_subscription(&seat, &profile).map_err(|failure| failure.code)?;
        self.upsert_member(&seat, &member_id, profile, context);
        self.update_targets(context);
        self.reconcile(&member_id, Some(&owned), context.now_ms);
        if let Some(member) = self.members.get_mut(&member_id) {
            member.due_ms = Some(member.rebalance_deadline(context.now_ms));
        }
        let generation = self.epoch_of(&member_id);
        Ok(Joined { member_id, generation, protocol_type: PROTOCOL_TYPE.to_owned(), protocol, ..Joined::default() })
    }

    pub fn classic_sync(
        &mut self,
        claim: &Claim,
        expected: ExpectedProtocol,
        context: &Context,
    ) -> Result<Synced, Code> {
        let assignment = write_assignment(&self.assigned_to(claim.member_id), &self.plan.topics);
        let assignment_epoch = self.plan.assignment_epoch;
        let member = self.hear_from_classic(claim, context.now_ms)?;
        let preferred = member.profile.classic.as_ref().and_then(|classic| classic.protocols.first());
        let protocol = preferred.map(|(name, _)| name.clone()).unwrap_or_default();
        expected.check(PROTOCOL_TYPE, &protocol)?;
        // One that is revoking stays at its old epoch, and learns here what it keeps.
        if member.holding.epoch < assignment_epoch && member.holding.revoking.is_empty() {
            return Err(member.call_to_join(context.now_ms));
        }
        member.due_ms = None;
        Ok(Synced { protocol_type: PROTOCOL_TYPE.to_owned(), protocol, assignment })
    }

    pub fn classic_heartbeat(&mut self, claim: &Claim, context: &Context) -> Result<(), Code> {
        self.update_targets(context);
        let has_step = self.members.get(claim.member_id).is_some_and(|member| self.has_step(claim.member_id, member));
        let member = self.hear_from_classic(claim, context.now_ms)?;
        if has_step { Err(member.call_to_join(context.now_ms)) } else { Ok(()) }
    }

    /// An operator may remove a member of either protocol so, and name a static one by its instance id alone.
    pub fn classic_leave(&mut self, member_id: &str, instance_id: Option<&str>, now_ms: i64) -> Result<(), Code> {
        let holder = match instance_id {
            Some(instance_id) if member_id.is_empty() => self.holder_of(instance_id),
            _ => None,
        };
        let member_id = holder.map_or(member_id, |(id, _)| id).to_owned();
        self.identify(&member_id, instance_id).map_err(|failure| failure.code)?;
        self.remove(&member_id, now_ms);
        Ok(())
    }

    /// Joining costs an eager member all its partitions, so it waits until all that it lacks are free.
    fn has_step(&self, member_id: &str, member: &Member) -> bool {
        let holding = &member.holding;
        if holding.has_reached(self.plan.assignment_epoch) {
            return false;
        }
        let is_behind = holding.epoch < self.plan.assignment_epoch || !holding.revoking.is_empty();
        let mut lacking = holding.target.iter().filter(|partition| !holding.assigned.contains_key(partition));
        is_behind || !lacking.any(|partition| self.is_held_by_other(member_id, partition))
    }

    fn hear_from_classic(&mut self, claim: &Claim, now_ms: i64) -> Result<&mut Member, Code> {
        self.identify(claim.member_id, claim.instance_id).map_err(|failure| failure.code)?;
        let member = self.members.get_mut(claim.member_id).filter(|member| member.is_classic());
        let member = member.ok_or(Code::UnknownMemberId)?;
        if claim.generation != member.holding.epoch {
            return Err(Code::IllegalGeneration);
        }
        member.heard_ms = now_ms;
        Ok(member)
    }

    /// The classic members must share a protocol, for the group may become theirs again.
    /// Returns the name and the subscription of the one that the member prefers.
    fn check_protocols(&self, seat: &str, join: &Join, context: &Context) -> Result<(String, Subscription), Code> {
        let others = self.members.iter().filter(|(id, _)| *id != seat);
        let others = others.filter_map(|(_, other)| other.profile.classic.as_ref());
        let is_shared = |name: &String| others.clone().all(|other| other.protocols.iter().any(|(has, _)| has == name));
        let protocols = &join.member.protocols;
        let is_consistent = context.rules.migration != MigrationPolicy::Disabled
            && join.protocol_type == PROTOCOL_TYPE
            && protocols.len() <= MAX_PROTOCOLS
            && protocols.iter().any(|(name, _)| is_shared(name));
        if !is_consistent {
            return Err(Code::InconsistentGroupProtocol);
        }
        let (name, bytes) = protocols.first().ok_or(Code::InconsistentGroupProtocol)?;
        let subscription = Subscription::read(bytes, context.catalog).ok_or(Code::InconsistentGroupProtocol)?;
        Ok((name.clone(), subscription))
    }
}

impl Member {
    fn call_to_join(&mut self, now_ms: i64) -> Code {
        self.due_ms = self.due_ms.or(Some(self.rebalance_deadline(now_ms)));
        Code::RebalanceInProgress
    }
}

impl Profile {
    pub(super) fn of_classic(member: crate::coordinator::group::Member, subscription: Subscription) -> Self {
        Self {
            instance_id: member.instance_id,
            rack_id: subscription.rack_id,
            client_id: member.client_id,
            client_host: member.client_host,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            topic_names: subscription.topic_names,
            classic: Some(Classic { session_timeout_ms: member.session_timeout_ms, protocols: member.protocols }),
            ..Self::default()
        }
    }
}

//! One consumer group under Kafka's classic protocol.
//!
//! A rebalance has two steps. Every member joins and is told the new generation; the leader then
//! sends the assignments, which each member collects by syncing. The broker never reads an
//! assignment, so eager and cooperative members look the same to it.

mod join;
mod membership;
mod messages;
mod rebalance;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

pub(crate) use self::membership::{ClassicMember, GroupMembership, GroupPhase};
pub(crate) use self::messages::{
    ExpectedProtocol, Join, Joined, MAX_PROTOCOLS, MemberIdentity, PendingResponse, Synced,
    answered,
};
use self::messages::{Waiter, answer};
use crate::api_error::ErrorCode;

#[derive(Debug, Clone)]
pub(crate) struct ClassicGroupConfig {
    pub session_timeouts_ms: RangeInclusive<i32>,
    pub initial_delay_ms: i64,
    pub max_size: usize,
}

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    membership: GroupMembership,
    /// The membership as it last settled, if the journal does not have it yet.
    unsaved: Option<GroupMembership>,
    /// Ids that were handed out and not yet joined with, and when each expires.
    pending_members: HashMap<String, i64>,
    joining: HashMap<String, Waiter<Joined>>,
    syncing: HashMap<String, Waiter<Synced>>,
    /// Members that have not asked for this generation's assignment.
    unsynced: HashSet<String>,
    /// When the current step stops waiting for stragglers.
    deadline_ms: i64,
    /// A new group waits until then for more members.
    initial_delay_end_ms: i64,
}

impl ClassicGroup {
    /// After a restart, every member has a whole session in which to be heard from.
    pub fn restore(mut saved: GroupMembership, now_ms: i64) -> Self {
        for member in saved.members.values_mut() {
            member.last_heartbeat_ms = now_ms;
        }
        let mut group = Self {
            membership: saved,
            ..Self::default()
        };
        group.restart_deadline(now_ms);
        group
    }

    /// Tells the members that are waiting to join again, in the group that takes this one's place.
    pub fn dissolve(self) {
        for waiter in self.joining.into_values() {
            answer(Some(waiter), Err(ErrorCode::RebalanceInProgress));
        }
        for waiter in self.syncing.into_values() {
            answer(Some(waiter), Err(ErrorCode::RebalanceInProgress));
        }
    }

    pub fn membership(&self) -> &GroupMembership {
        &self.membership
    }

    pub fn take_unsaved(&mut self) -> Option<GroupMembership> {
        self.unsaved.take()
    }

    pub fn is_empty_since(&self, cutoff_ms: i64) -> bool {
        self.membership.phase == GroupPhase::Empty
            && self.pending_members.is_empty()
            && self.membership.emptied_ms <= cutoff_ms
    }

    /// `None` if the members are not consumers, or their subscriptions cannot be read.
    pub fn subscribed_topics(&self) -> Option<HashSet<String>> {
        self.membership.subscribed_topics()
    }

    pub fn heartbeat(&mut self, identity: &MemberIdentity, now_ms: i64) -> Result<(), ErrorCode> {
        self.record_heartbeat(identity, now_ms)?;
        if self.membership.phase == GroupPhase::Joining {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    pub fn sync<'a>(
        &mut self,
        identity: &MemberIdentity,
        protocol: ExpectedProtocol,
        assignments: impl Iterator<Item = (&'a str, &'a [u8])>,
        now_ms: i64,
    ) -> Result<PendingResponse<Synced>, ErrorCode> {
        self.heartbeat(identity, now_ms)?;
        protocol.check(&self.membership.protocol_type, &self.membership.protocol)?;
        self.unsynced.remove(identity.member_id);
        let (waiter, synced) = crossbeam_channel::bounded(1);
        answer(
            self.syncing.insert(identity.member_id.to_owned(), waiter),
            Err(ErrorCode::RebalanceInProgress),
        );
        if self.membership.phase == GroupPhase::Syncing
            && identity.member_id == self.membership.leader
        {
            for (member_id, assignment) in assignments {
                if let Some(member) = self.membership.members.get_mut(member_id) {
                    member.assignment = assignment.to_vec();
                }
            }
            self.membership.phase = GroupPhase::Stable;
            self.unsaved = Some(self.membership.clone());
        }
        if self.membership.phase == GroupPhase::Stable {
            for (member_id, waiter) in self.syncing.drain() {
                let synced = self.membership.members.get_mut(&member_id).map(|member| {
                    member.last_heartbeat_ms = now_ms;
                    Synced {
                        protocol_type: self.membership.protocol_type.clone(),
                        protocol: self.membership.protocol.clone(),
                        assignment: member.assignment.clone(),
                    }
                });
                answer(Some(waiter), synced.ok_or(ErrorCode::UnknownMemberId));
            }
        }
        Ok(synced)
    }

    /// An operator may name a static member by its instance id alone.
    pub fn leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now_ms: i64,
    ) -> Result<(), ErrorCode> {
        let was_pending = self.pending_members.remove(member_id).is_some();
        if !was_pending {
            let member_id = match instance_id {
                Some(instance_id) if member_id.is_empty() => self
                    .membership
                    .holder_of(instance_id)
                    .ok_or(ErrorCode::UnknownMemberId)?,
                _ => member_id,
            };
            let member_id = member_id.to_owned();
            self.membership.identify(&member_id, instance_id)?;
            self.remove(&member_id, ErrorCode::UnknownMemberId);
            self.start_rebalance(now_ms);
        }
        self.try_finish_joining(now_ms);
        Ok(())
    }

    pub fn check_commit(
        &mut self,
        identity: &MemberIdentity,
        is_transactional: bool,
        now_ms: i64,
    ) -> Result<(), ErrorCode> {
        if (identity.generation < 0 && self.membership.phase == GroupPhase::Empty)
            || (identity.is_anonymous() && is_transactional)
        {
            return Ok(());
        }
        self.record_heartbeat(identity, now_ms)?;
        if self.membership.phase == GroupPhase::Syncing && !is_transactional {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    fn record_heartbeat(
        &mut self,
        identity: &MemberIdentity,
        now_ms: i64,
    ) -> Result<(), ErrorCode> {
        let generation = self.membership.generation;
        let member = self
            .membership
            .identify(identity.member_id, identity.instance_id)?;
        if identity.generation != generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        member.last_heartbeat_ms = now_ms;
        Ok(())
    }

    fn remove(&mut self, member_id: &str, why: ErrorCode) -> Option<ClassicMember> {
        answer(self.joining.remove(member_id), Err(why));
        answer(self.syncing.remove(member_id), Err(why));
        self.unsynced.remove(member_id);
        self.membership.members.remove(member_id)
    }
}

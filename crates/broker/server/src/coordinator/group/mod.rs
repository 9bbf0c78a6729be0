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

pub(crate) use self::membership::{Member, Membership, Phase};
pub(crate) use self::messages::{Answer, Claim, ExpectedProtocol, Join, Joined, MAX_PROTOCOLS, Synced, answered};
use self::messages::{Waiter, answer};
use crate::failure::Code;

#[derive(Debug, Clone)]
pub(crate) struct GroupRules {
    pub session_timeouts_ms: RangeInclusive<i32>,
    pub initial_delay_ms: i64,
    pub max_size: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Group {
    now: Membership,
    /// The membership as it last settled, if the journal does not have it yet.
    unsaved: Option<Membership>,
    /// Ids that were handed out and not yet joined with, and when each lapses.
    invited: HashMap<String, i64>,
    joining: HashMap<String, Waiter<Joined>>,
    syncing: HashMap<String, Waiter<Synced>>,
    /// Members that have not asked for this generation's assignment.
    unsynced: HashSet<String>,
    /// When the current step stops waiting for stragglers.
    deadline_ms: i64,
    /// A new group waits until then for more members.
    gathering_until_ms: i64,
}

impl Group {
    /// After a restart, every member has a whole session in which to be heard from.
    pub fn restore(mut saved: Membership, now_ms: i64) -> Self {
        for member in saved.members.values_mut() {
            member.heard_ms = now_ms;
        }
        let mut group = Self { now: saved, ..Self::default() };
        group.restart_deadline(now_ms);
        group
    }

    /// Tells the members that are waiting to join again, in the group that takes this one's place.
    pub fn dissolve(self) {
        for waiter in self.joining.into_values() {
            answer(Some(waiter), Err(Code::RebalanceInProgress));
        }
        for waiter in self.syncing.into_values() {
            answer(Some(waiter), Err(Code::RebalanceInProgress));
        }
    }

    pub fn membership(&self) -> &Membership {
        &self.now
    }

    pub fn take_unsaved(&mut self) -> Option<Membership> {
        self.unsaved.take()
    }

    pub fn is_empty_since(&self, cutoff_ms: i64) -> bool {
        self.now.phase == Phase::Empty && self.invited.is_empty() && self.now.emptied_ms <= cutoff_ms
    }

    /// `None` if the members are not consumers, or their subscriptions cannot be read.
    pub fn subscribed_topics(&self) -> Option<HashSet<String>> {
        self.now.subscribed_topics()
    }

    pub fn heartbeat(&mut self, claim: &Claim, now_ms: i64) -> Result<(), Code> {
        self.hear_from(claim, now_ms)?;
        if self.now.phase == Phase::Joining { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn sync<'a>(
        &mut self,
        claim: &Claim,
        protocol: ExpectedProtocol,
        assignments: impl Iterator<Item = (&'a str, &'a [u8])>,
        now_ms: i64,
    ) -> Result<Answer<Synced>, Code> {
        self.heartbeat(claim, now_ms)?;
        protocol.check(&self.now.protocol_type, &self.now.protocol)?;
        self.unsynced.remove(claim.member_id);
        let (waiter, synced) = crossbeam_channel::bounded(1);
        answer(self.syncing.insert(claim.member_id.to_owned(), waiter), Err(Code::RebalanceInProgress));
        if self.now.phase == Phase::Syncing && claim.member_id == self.now.leader {
            for (member_id, assignment) in assignments {
                if let Some(member) = self.now.members.get_mut(member_id) {
                    member.assignment = assignment.to_vec();
                }
            }
            self.now.phase = Phase::Stable;
            self.unsaved = Some(self.now.clone());
        }
        if self.now.phase == Phase::Stable {
            for (member_id, waiter) in self.syncing.drain() {
                let synced = self.now.members.get_mut(&member_id).map(|member| {
                    member.heard_ms = now_ms;
                    Synced {
                        protocol_type: self.now.protocol_type.clone(),
                        protocol: self.now.protocol.clone(),
                        assignment: member.assignment.clone(),
                    }
                });
                answer(Some(waiter), synced.ok_or(Code::UnknownMemberId));
            }
        }
        Ok(synced)
    }

    /// An operator may name a static member by its instance id alone.
    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now_ms: i64) -> Result<(), Code> {
        let was_pending = self.invited.remove(member_id).is_some();
        if !was_pending {
            let member_id = match instance_id {
                Some(instance_id) if member_id.is_empty() => {
                    self.now.holder_of(instance_id).ok_or(Code::UnknownMemberId)?
                }
                _ => member_id,
            };
            let member_id = member_id.to_owned();
            self.now.identify(&member_id, instance_id)?;
            self.remove(&member_id, Code::UnknownMemberId);
            self.start_rebalance(now_ms);
        }
        self.try_finish_joining(now_ms);
        Ok(())
    }

    pub fn check_commit(&mut self, claim: &Claim, is_transactional: bool, now_ms: i64) -> Result<(), Code> {
        if (claim.generation < 0 && self.now.phase == Phase::Empty) || (claim.is_anonymous() && is_transactional) {
            return Ok(());
        }
        self.hear_from(claim, now_ms)?;
        if self.now.phase == Phase::Syncing && !is_transactional { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    fn hear_from(&mut self, claim: &Claim, now_ms: i64) -> Result<(), Code> {
        let generation = self.now.generation;
        let member = self.now.identify(claim.member_id, claim.instance_id)?;
        if claim.generation != generation {
            return Err(Code::IllegalGeneration);
        }
        member.heard_ms = now_ms;
        Ok(())
    }

    fn remove(&mut self, member_id: &str, why: Code) -> Option<Member> {
        answer(self.joining.remove(member_id), Err(why));
        answer(self.syncing.remove(member_id), Err(why));
        self.unsynced.remove(member_id);
        self.now.members.remove(member_id)
    }
}

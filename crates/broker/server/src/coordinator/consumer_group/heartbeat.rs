//! The one request by which a member joins, subscribes, acknowledges and leaves.

use std::collections::BTreeSet;

use super::catalog::Partitions;
use super::config::Assignor;
use super::member::{Holding, Profile};
use super::{ConsumerGroup, Context, Part};
use crate::failure::{Code, Failure};

/// The member epoch of a request to join.
pub(crate) const JOIN: i32 = 0;
pub(super) const LEAVE: i32 = -1;
/// A static member says this to have its partitions kept until its session ends.
pub(crate) const LEAVE_FOR_NOW: i32 = -2;

/// `None` is for what has not changed since the member's last heartbeat.
#[derive(Debug, Clone, Default)]
pub(crate) struct Heartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub client_id: String,
    pub client_host: String,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub rebalance_timeout_ms: Option<i32>,
    pub topic_names: Option<BTreeSet<String>>,
    pub topic_regex: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

impl Heartbeat {
    /// A member says everything when it joins, and when it may have missed an answer.
    fn is_full(&self) -> bool {
        let has_subscription = self.topic_names.is_some() || self.topic_regex.is_some();
        has_subscription && self.rebalance_timeout_ms.is_some() && self.owned.is_some()
    }

    fn applied_to(&self, known: Profile) -> Profile {
        Profile {
            instance_id: self.instance_id.clone().or(known.instance_id),
            rack_id: self.rack_id.clone().or(known.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(known.rebalance_timeout_ms),
            topic_names: self.topic_names.clone().unwrap_or(known.topic_names),
            topic_regex: self.topic_regex.clone().unwrap_or(known.topic_regex),
            assignor: self.assignor.or(known.assignor),
            classic: None,
        }
    }
}

/// The answer to a heartbeat.
#[derive(Debug, Default)]
pub(crate) struct Standing {
    pub epoch: i32,
    pub heartbeat_interval_ms: i32,
    /// `None` if it has not changed.
    pub assigned: Option<Partitions>,
}

impl ConsumerGroup {
    /// A heartbeat that is refused changes nothing.
    pub fn heartbeat(&mut self, beat: &Heartbeat, context: &Context) -> Result<Standing, Failure> {
        let member_id = beat.member_id.as_str();
        let instance_id = beat.instance_id.as_deref();
        let seat = match beat.epoch {
            LEAVE | LEAVE_FOR_NOW => return self.leave(beat, context.now_ms),
            JOIN => {
                self.check_instance_is_free(member_id, instance_id)?;
                self.seat_for(member_id, instance_id, context)?
            }
            _ => {
                check_epoch(&self.identify(member_id, instance_id)?.holding, beat)?;
                member_id.to_owned()
            }
        };
        let known = self.members.get(&seat);
        let profile = beat.applied_to(known.map(|member| member.profile.clone()).unwrap_or_default());
        if known.is_none_or(|member| member.profile != profile) {
            self.check_subscription(&seat, &profile)?;
        }
        let before = self.assigned_to(&seat);
        self.upsert_member(&seat, member_id, profile, context);
        self.update_targets(context);
        self.reconcile(member_id, beat.owned.as_ref(), context.now_ms);
        Ok(Standing {
            epoch: self.epoch_of(member_id),
            heartbeat_interval_ms: context.rules.heartbeat_interval_ms,
            assigned: Some(self.assigned_to(member_id)).filter(|assigned| beat.is_full() || *assigned != before),
        })
    }

    /// The id whose place a joining member takes: that of its earlier run if it is static, and else its own.
    pub(super) fn seat_for(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        context: &Context,
    ) -> Result<String, Failure> {
        let holder = instance_id.and_then(|instance_id| self.holder_of(instance_id));
        let seat = holder.map_or(member_id, |(id, _)| id);
        if seat != member_id && self.members.contains_key(member_id) {
            let problem = format!("member {member_id} cannot take the instance id of member {seat}");
            return Err(Failure::new(Code::UnreleasedInstanceId, problem));
        }
        let limit = context.rules.max_size;
        if !self.members.contains_key(seat) && self.members.len() >= limit {
            let problem = format!("group.consumer.max.size is {limit}, and the group is full; raise it");
            return Err(Failure::new(Code::GroupMaxSizeReached, problem));
        }
        Ok(seat.to_owned())
    }

    pub(super) fn assigned_to(&self, member_id: &str) -> Partitions {
        self.members.get(member_id).into_iter().flat_map(|member| member.holding.assigned.keys()).copied().collect()
    }

    pub(super) fn epoch_of(&self, member_id: &str) -> i32 {
        self.members.get(member_id).map_or(LEAVE, |member| member.holding.epoch)
    }

    /// A classic member has no way to release its instance id. A member that missed the answer to its join repeats it.
    fn check_instance_is_free(&self, member_id: &str, instance_id: Option<&str>) -> Result<(), Failure> {
        match instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
            Some((id, holder)) if id != member_id && !holder.is_classic() && holder.holding.epoch != LEAVE_FOR_NOW => {
                let problem = format!("member {id} has this instance id; it must leave first, or its session end");
                Err(Failure::new(Code::UnreleasedInstanceId, problem))
            }
            _ => Ok(()),
        }
    }

    fn leave(&mut self, beat: &Heartbeat, now_ms: i64) -> Result<Standing, Failure> {
        self.identify(&beat.member_id, beat.instance_id.as_deref())?;
        match self.members.get_mut(&beat.member_id) {
            Some(member) if beat.epoch == LEAVE_FOR_NOW => {
                member.holding.epoch = LEAVE_FOR_NOW;
                member.holding.revoking.clear();
                member.due_ms = None;
                self.unsaved.insert(Part::Holding(beat.member_id.clone()));
            }
            _ => self.remove(&beat.member_id, now_ms),
        }
        Ok(Standing { epoch: beat.epoch, ..Standing::default() })
    }
}

/// A member that missed an answer says its previous epoch. That is safe if it has nothing but what it is assigned.
fn check_epoch(holding: &Holding, beat: &Heartbeat) -> Result<(), Failure> {
    let has_only_assigned = |owned: &Partitions| owned.iter().all(|partition| holding.assigned.contains_key(partition));
    let missed_an_answer = beat.epoch < holding.epoch
        && beat.epoch == holding.previous_epoch
        && beat.owned.as_ref().is_some_and(has_only_assigned);
    if beat.epoch == holding.epoch || missed_an_answer {
        return Ok(());
    }
    let problem =
        format!("the member's epoch is {}, not {}; give up all partitions and join again", holding.epoch, beat.epoch);
    Err(Failure::new(Code::FencedMemberEpoch, problem))
}

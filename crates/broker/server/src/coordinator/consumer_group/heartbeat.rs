//! The one request by which a member joins, subscribes, acknowledges and leaves.

use std::collections::BTreeSet;

use super::catalog::Partitions;
use super::config::Assignor;
use super::member::{MemberAssignment, MemberMetadata};
use super::{ConsumerGroup, GroupContext, GroupRecordKey};
use crate::api_error::{ApiError, ErrorCode};

/// The member epoch of a request to join.
pub(crate) const JOIN_EPOCH: i32 = 0;
pub(super) const LEAVE_EPOCH: i32 = -1;
/// A static member says this to have its partitions kept until its session ends.
pub(crate) const STATIC_LEAVE_EPOCH: i32 = -2;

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

    fn applied_to(&self, known: MemberMetadata) -> MemberMetadata {
        MemberMetadata {
            instance_id: self.instance_id.clone().or(known.instance_id),
            rack_id: self.rack_id.clone().or(known.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout_ms: self
                .rebalance_timeout_ms
                .unwrap_or(known.rebalance_timeout_ms),
            topic_names: self.topic_names.clone().unwrap_or(known.topic_names),
            topic_regex: self.topic_regex.clone().unwrap_or(known.topic_regex),
            assignor: self.assignor.or(known.assignor),
            classic: None,
        }
    }
}

/// The answer to a heartbeat.
#[derive(Debug, Default)]
pub(crate) struct HeartbeatResult {
    pub epoch: i32,
    pub heartbeat_interval_ms: i32,
    /// `None` if it has not changed.
    pub assigned: Option<Partitions>,
}

impl ConsumerGroup {
    /// A heartbeat that is refused changes nothing.
    pub fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        context: &GroupContext,
    ) -> Result<HeartbeatResult, ApiError> {
        let member_id = heartbeat.member_id.as_str();
        let instance_id = heartbeat.instance_id.as_deref();
        let replaced_id = match heartbeat.epoch {
            LEAVE_EPOCH | STATIC_LEAVE_EPOCH => return self.leave(heartbeat, context.now_ms),
            JOIN_EPOCH => {
                self.check_instance_is_free(member_id, instance_id)?;
                self.member_to_replace(member_id, instance_id, context)?
            }
            _ => {
                check_epoch(
                    &self.identify(member_id, instance_id)?.assignment,
                    heartbeat,
                )?;
                member_id.to_owned()
            }
        };
        let known = self.members.get(&replaced_id);
        let metadata = heartbeat.applied_to(
            known
                .map(|member| member.metadata.clone())
                .unwrap_or_default(),
        );
        if known.is_none_or(|member| member.metadata != metadata) {
            self.check_subscription(&replaced_id, &metadata)?;
        }
        let before = self.assigned_to(&replaced_id);
        self.upsert_member(&replaced_id, member_id, metadata, context);
        self.update_targets(context);
        self.reconcile(member_id, heartbeat.owned.as_ref(), context.now_ms);
        Ok(HeartbeatResult {
            epoch: self.epoch_of(member_id),
            heartbeat_interval_ms: context.config.heartbeat_interval_ms,
            assigned: Some(self.assigned_to(member_id))
                .filter(|assigned| heartbeat.is_full() || *assigned != before),
        })
    }

    /// The id whose place a joining member takes: that of its earlier run if it is static, and else
    /// its own.
    pub(super) fn member_to_replace(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        context: &GroupContext,
    ) -> Result<String, ApiError> {
        let holder = instance_id.and_then(|instance_id| self.holder_of(instance_id));
        let replaced_id = holder.map_or(member_id, |(id, _)| id);
        if replaced_id != member_id && self.members.contains_key(member_id) {
            let problem =
                format!("member {member_id} cannot take the instance id of member {replaced_id}");
            return Err(ApiError::new(ErrorCode::UnreleasedInstanceId, problem));
        }
        let limit = context.config.max_size;
        if !self.members.contains_key(replaced_id) && self.members.len() >= limit {
            let problem =
                format!("group.consumer.max.size is {limit}, and the group is full; raise it");
            return Err(ApiError::new(ErrorCode::GroupMaxSizeReached, problem));
        }
        Ok(replaced_id.to_owned())
    }

    pub(super) fn assigned_to(&self, member_id: &str) -> Partitions {
        self.members
            .get(member_id)
            .into_iter()
            .flat_map(|member| member.assignment.assigned.keys())
            .copied()
            .collect()
    }

    pub(super) fn epoch_of(&self, member_id: &str) -> i32 {
        self.members
            .get(member_id)
            .map_or(LEAVE_EPOCH, |member| member.assignment.epoch)
    }

    /// A classic member has no way to release its instance id. A member that missed the answer to
    /// its join repeats it.
    fn check_instance_is_free(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), ApiError> {
        match instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
            Some((id, holder))
                if id != member_id
                    && !holder.is_classic()
                    && holder.assignment.epoch != STATIC_LEAVE_EPOCH =>
            {
                let problem = format!(
                    "member {id} has this instance id; it must leave first, or its session end"
                );
                Err(ApiError::new(ErrorCode::UnreleasedInstanceId, problem))
            }
            _ => Ok(()),
        }
    }

    fn leave(&mut self, heartbeat: &Heartbeat, now_ms: i64) -> Result<HeartbeatResult, ApiError> {
        self.identify(&heartbeat.member_id, heartbeat.instance_id.as_deref())?;
        match self.members.get_mut(&heartbeat.member_id) {
            Some(member) if heartbeat.epoch == STATIC_LEAVE_EPOCH => {
                member.assignment.epoch = STATIC_LEAVE_EPOCH;
                member.assignment.revoking.clear();
                member.due_ms = None;
                self.unsaved.insert(GroupRecordKey::MemberAssignment(
                    heartbeat.member_id.clone(),
                ));
            }
            _ => self.remove(&heartbeat.member_id, now_ms),
        }
        Ok(HeartbeatResult {
            epoch: heartbeat.epoch,
            ..HeartbeatResult::default()
        })
    }
}

/// A member that missed an answer says its previous epoch. That is safe if it has nothing but what
/// it is assigned.
fn check_epoch(assignment: &MemberAssignment, heartbeat: &Heartbeat) -> Result<(), ApiError> {
    let has_only_assigned = |owned: &Partitions| {
        owned
            .iter()
            .all(|partition| assignment.assigned.contains_key(partition))
    };
    let missed_an_answer = heartbeat.epoch < assignment.epoch
        && heartbeat.epoch == assignment.previous_epoch
        && heartbeat.owned.as_ref().is_some_and(has_only_assigned);
    if heartbeat.epoch == assignment.epoch || missed_an_answer {
        return Ok(());
    }
    let problem = format!(
        "the member's epoch is {}, not {}; give up all partitions and join again",
        assignment.epoch, heartbeat.epoch
    );
    Err(ApiError::new(ErrorCode::FencedMemberEpoch, problem))
}

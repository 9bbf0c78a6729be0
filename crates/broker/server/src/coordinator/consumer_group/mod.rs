//! One group under Kafka's consumer protocol (KIP-848), in which the broker assigns.
//!
//! A change of members, subscriptions or topics raises the group epoch. The assignor then gives
//! each member a target, and the assignment epoch catches up. Each member moves to its target by
//! its own heartbeats: it first gives up what it is to lose, then takes the assignment epoch as its
//! member epoch, and gains each new partition once no other member holds it.

mod assignor;
mod catalog;
mod classic_members;
mod config;
mod embedded;
mod heartbeat;
mod member;
mod migration;
mod reconcile;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::catalog::TopicId;
pub(crate) use self::catalog::{PartitionId, Partitions, TopicCatalog, TopicMetadata};
pub(crate) use self::config::{Assignor, ConsumerGroupConfig, MigrationPolicy};
pub(crate) use self::heartbeat::{Heartbeat, HeartbeatResult, JOIN_EPOCH, STATIC_LEAVE_EPOCH};
pub(crate) use self::member::ConsumerMember;
use self::member::{MemberAssignment, MemberMetadata};
use super::classic_group::MemberIdentity;
use crate::api_error::{ApiError, ErrorCode};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

/// What a request meets besides its group.
pub(crate) struct GroupContext<'a> {
    pub config: ConsumerGroupConfig,
    pub catalog: &'a TopicCatalog,
    pub now_ms: i64,
}

/// What outlasts a restart, of the group as a whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupMetadata {
    pub group_epoch: i32,
    /// The group epoch that the targets were worked out for.
    pub assignment_epoch: i32,
    /// The topics that the targets were worked out for.
    topics: BTreeMap<TopicId, TopicMetadata>,
    emptied_ms: i64,
}

impl Default for GroupMetadata {
    /// Epochs start at 1, since a member says 0 to join.
    fn default() -> Self {
        Self {
            group_epoch: 1,
            assignment_epoch: 1,
            topics: BTreeMap::new(),
            emptied_ms: 0,
        }
    }
}

/// A group is journalled in parts, so that a heartbeat writes only what it changed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum GroupRecordKey {
    GroupMetadata,
    MemberMetadata(String),
    MemberAssignment(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum GroupRecord {
    GroupMetadata(GroupMetadata),
    MemberMetadata(MemberMetadata),
    MemberAssignment(MemberAssignment),
}

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    metadata: GroupMetadata,
    members: BTreeMap<String, ConsumerMember>,
    /// The revision of the catalog in which the subscriptions were last looked up.
    resolved_at: Option<u64>,
    assigned_ms: Option<i64>,
    unsaved: BTreeSet<GroupRecordKey>,
}

impl ConsumerGroup {
    pub fn new() -> Self {
        Self {
            unsaved: [GroupRecordKey::GroupMetadata].into(),
            ..Self::default()
        }
    }

    /// Takes in one record of the journal. Every member then has a whole session in which to be
    /// heard from.
    pub fn restore(&mut self, part: GroupRecordKey, saved: Option<GroupRecord>, now_ms: i64) {
        match (part, saved) {
            (GroupRecordKey::GroupMetadata, Some(GroupRecord::GroupMetadata(metadata))) => {
                self.metadata = metadata
            }
            (GroupRecordKey::GroupMetadata, _) => {}
            (GroupRecordKey::MemberMetadata(id) | GroupRecordKey::MemberAssignment(id), None) => {
                self.members.remove(&id);
            }
            (
                GroupRecordKey::MemberMetadata(id) | GroupRecordKey::MemberAssignment(id),
                Some(saved),
            ) => {
                let member = self.members.entry(id).or_default();
                match saved {
                    GroupRecord::MemberMetadata(metadata) => member.metadata = metadata,
                    GroupRecord::MemberAssignment(assignment) => member.assignment = assignment,
                    GroupRecord::GroupMetadata(_) => {}
                }
                member.last_heartbeat_ms = now_ms;
                member.due_ms = (!member.assignment.revoking.is_empty())
                    .then(|| member.rebalance_deadline(now_ms));
            }
        }
    }

    /// The parts that have changed since the last call; `None` for one that is gone.
    pub fn take_unsaved(&mut self) -> Vec<(GroupRecordKey, Option<GroupRecord>)> {
        let current = |part: &GroupRecordKey| match part {
            GroupRecordKey::GroupMetadata => {
                Some(GroupRecord::GroupMetadata(self.metadata.clone()))
            }
            GroupRecordKey::MemberMetadata(id) => self
                .members
                .get(id)
                .map(|member| GroupRecord::MemberMetadata(member.metadata.clone())),
            GroupRecordKey::MemberAssignment(id) => self
                .members
                .get(id)
                .map(|member| GroupRecord::MemberAssignment(member.assignment.clone())),
        };
        let changes = self
            .unsaved
            .iter()
            .map(|part| (part.clone(), current(part)))
            .collect();
        self.unsaved.clear();
        changes
    }

    /// Every part that the journal may have.
    pub fn parts(&self) -> BTreeSet<GroupRecordKey> {
        let present = self.members.keys().flat_map(|id| parts_of(id));
        present
            .chain([GroupRecordKey::GroupMetadata])
            .chain(self.unsaved.iter().cloned())
            .collect()
    }

    pub fn metadata(&self) -> &GroupMetadata {
        &self.metadata
    }

    pub fn members(&self) -> &BTreeMap<String, ConsumerMember> {
        &self.members
    }

    pub fn is_empty_since(&self, cutoff_ms: i64) -> bool {
        self.members.is_empty() && self.metadata.emptied_ms <= cutoff_ms
    }

    pub fn kafka_state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.needs_assigning() {
            "Assigning"
        } else if self.members.values().all(|member| {
            member
                .assignment
                .has_reached(self.metadata.assignment_epoch)
        }) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// Removes the members that have fallen silent or kept a rebalance waiting.
    pub fn tick(&mut self, config: &ConsumerGroupConfig, now_ms: i64) {
        let late = self
            .members
            .iter()
            .filter_map(|(id, member)| Some((id.clone(), member.expiry_reason(config, now_ms)?)));
        for (member_id, reason) in late.collect::<Vec<_>>() {
            tracing::info!("removed {member_id:?} from its group: {reason}");
            self.remove(&member_id, now_ms);
        }
    }

    /// A member's epoch may rise while its commit is on the way, so an older one is taken
    /// for the partitions that it has held since that epoch.
    pub fn check_commit(
        &self,
        identity: &MemberIdentity,
        is_transactional: bool,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        if (identity.generation < 0 && self.members.is_empty())
            || (identity.is_anonymous() && is_transactional)
        {
            return Ok(());
        }
        let member = self
            .members
            .get(identity.member_id)
            .ok_or(ErrorCode::UnknownMemberId)?;
        let has_held = |partition| {
            member
                .assignment
                .held_since(&partition)
                .is_some_and(|since| since <= identity.generation)
        };
        let epoch = member.assignment.epoch;
        if identity.generation == epoch || (identity.generation < epoch && partitions.all(has_held))
        {
            return Ok(());
        }
        Err(member.wrong_epoch())
    }

    /// For a member that reads its offsets.
    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self
            .members
            .get(member_id)
            .ok_or(ErrorCode::UnknownMemberId)?;
        if epoch == member.assignment.epoch {
            Ok(())
        } else {
            Err(member.wrong_epoch())
        }
    }

    fn needs_assigning(&self) -> bool {
        self.metadata.group_epoch > self.metadata.assignment_epoch
    }

    fn raise_epoch(&mut self) {
        self.metadata.group_epoch = self.metadata.group_epoch.saturating_add(1);
        self.unsaved.insert(GroupRecordKey::GroupMetadata);
    }

    fn holder_of(&self, instance_id: &str) -> Option<(&String, &ConsumerMember)> {
        self.members
            .iter()
            .find(|(_, member)| member.metadata.instance_id.as_deref() == Some(instance_id))
    }

    fn identify(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&ConsumerMember, ApiError> {
        let unknown = |who: &str| {
            ApiError::new(
                ErrorCode::UnknownMemberId,
                format!("{who} is not in the group; join again"),
            )
        };
        let Some(instance_id) = instance_id else {
            return self
                .members
                .get(member_id)
                .ok_or_else(|| unknown(member_id));
        };
        let (holder, member) = self
            .holder_of(instance_id)
            .ok_or_else(|| unknown(instance_id))?;
        if holder != member_id {
            let problem = format!("member {holder} has taken over the instance id {instance_id}");
            return Err(ApiError::new(ErrorCode::FencedInstanceId, problem));
        }
        Ok(member)
    }

    fn remove(&mut self, member_id: &str, now_ms: i64) {
        self.members.remove(member_id);
        self.unsaved.extend(parts_of(member_id));
        self.resolved_at = None;
        self.raise_epoch();
        if self.members.is_empty() {
            let epoch = self.metadata.group_epoch;
            self.metadata = GroupMetadata {
                group_epoch: epoch,
                assignment_epoch: epoch,
                emptied_ms: now_ms,
                ..GroupMetadata::default()
            };
        }
    }
}

fn parts_of(member_id: &str) -> [GroupRecordKey; 2] {
    [
        GroupRecordKey::MemberMetadata(member_id.to_owned()),
        GroupRecordKey::MemberAssignment(member_id.to_owned()),
    ]
}

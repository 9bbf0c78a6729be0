//! What the group knows of one member.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::catalog::{PartitionId, Partitions, TopicId};
use super::config::{Assignor, ConsumerGroupConfig};
use crate::api_error::ErrorCode;

/// What a member has said about itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberMetadata {
    /// Set for a static member, which keeps its partitions across its own restarts.
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: i32,
    pub topic_names: BTreeSet<String>,
    /// Empty for none, as in the protocol.
    pub topic_regex: String,
    pub assignor: Option<Assignor>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicMetadata>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClassicMetadata {
    pub session_timeout_ms: i32,
    /// Each with its metadata, the preferred one first.
    pub protocols: Vec<(String, Vec<u8>)>,
}

/// A member's partitions. No other member may have one that it is assigned or is revoking.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberAssignment {
    pub epoch: i32,
    /// The epoch before the last change, which the member still says if it missed that answer.
    pub previous_epoch: i32,
    /// Each with the member epoch at which it was given.
    pub assigned: BTreeMap<PartitionId, i32>,
    /// Those that it has been told to give up, and has not yet said that it did.
    pub revoking: BTreeMap<PartitionId, i32>,
    pub target: Partitions,
}

impl MemberAssignment {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn held_since(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned
            .get(partition)
            .or(self.revoking.get(partition))
            .copied()
    }

    pub(super) fn has_reached(&self, assignment_epoch: i32) -> bool {
        self.epoch == assignment_epoch
            && self.revoking.is_empty()
            && self.assigned.keys().eq(&self.target)
    }
}

#[derive(Debug, Default)]
pub(crate) struct ConsumerMember {
    pub metadata: MemberMetadata,
    pub assignment: MemberAssignment,
    /// The topics that its subscription names or matches.
    pub(super) topics: BTreeSet<TopicId>,
    pub(super) last_heartbeat_ms: i64,
    /// When it must have taken the step that a rebalance is waiting for.
    pub(super) due_ms: Option<i64>,
}

impl ConsumerMember {
    pub fn is_classic(&self) -> bool {
        self.metadata.classic.is_some()
    }

    pub(super) fn rebalance_deadline(&self, now_ms: i64) -> i64 {
        now_ms + i64::from(self.metadata.rebalance_timeout_ms)
    }

    /// Why it is to be removed, if it is.
    pub(super) fn expiry_reason(
        &self,
        config: &ConsumerGroupConfig,
        now_ms: i64,
    ) -> Option<&'static str> {
        let own_timeout_ms = self
            .metadata
            .classic
            .as_ref()
            .map(|classic| classic.session_timeout_ms);
        if now_ms - self.last_heartbeat_ms
            > own_timeout_ms.unwrap_or(config.session_timeout_ms).into()
        {
            Some("its session timed out")
        } else if self.due_ms.is_some_and(|due_ms| now_ms > due_ms) {
            Some("it held up a rebalance for longer than its rebalance timeout")
        } else {
            None
        }
    }

    /// The code that its protocol has for that.
    pub(super) fn wrong_epoch(&self) -> ErrorCode {
        if self.is_classic() {
            ErrorCode::IllegalGeneration
        } else {
            ErrorCode::StaleMemberEpoch
        }
    }
}

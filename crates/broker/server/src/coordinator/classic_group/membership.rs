//! A classic group's members and generation, as the journal stores them.

use std::collections::{BTreeMap, HashSet};

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::api_error::ErrorCode;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GroupPhase {
    #[default]
    Empty,
    Joining,
    Syncing,
    Stable,
}

impl GroupPhase {
    pub fn kafka_name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Joining => "PreparingRebalance",
            Self::Syncing => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClassicMember {
    /// Set for a static member, which keeps its place across its own restarts.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// Each with its metadata, the preferred one first.
    pub protocols: Vec<(String, Vec<u8>)>,
    pub assignment: Vec<u8>,
    #[serde(skip)]
    pub last_heartbeat_ms: i64,
}

impl ClassicMember {
    pub fn metadata(&self, protocol: &str) -> Option<&[u8]> {
        self.protocols
            .iter()
            .find(|(name, _)| name == protocol)
            .map(|(_, metadata)| &metadata[..])
    }
}

/// The part of a group that outlasts a restart.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct GroupMembership {
    pub phase: GroupPhase,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, ClassicMember>,
    pub emptied_ms: i64,
}

impl GroupMembership {
    pub const NONE: Self = Self {
        phase: GroupPhase::Empty,
        generation: 0,
        protocol_type: String::new(),
        protocol: String::new(),
        leader: String::new(),
        members: BTreeMap::new(),
        emptied_ms: 0,
    };

    pub(super) fn holder_of(&self, instance_id: &str) -> Option<&str> {
        let mut members = self.members.iter();
        members
            .find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
            .map(|(id, _)| &**id)
    }

    pub(super) fn identify(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut ClassicMember, ErrorCode> {
        if let Some(instance_id) = instance_id {
            let holder = self
                .holder_of(instance_id)
                .ok_or(ErrorCode::UnknownMemberId)?;
            if holder != member_id {
                return Err(ErrorCode::FencedInstanceId);
            }
        }
        self.members
            .get_mut(member_id)
            .ok_or(ErrorCode::UnknownMemberId)
    }

    /// Each member votes for the first of its protocols that all support.
    pub(super) fn elect_protocol(&self) -> String {
        let mut support = BTreeMap::<&str, HashSet<&str>>::new();
        for (id, member) in &self.members {
            for (name, _) in &member.protocols {
                support.entry(name).or_default().insert(id);
            }
        }
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name.as_str());
            if let Some(name) = names.find(|name| support[name].len() == self.members.len()) {
                *votes.entry(name).or_default() += 1;
            }
        }
        votes
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map(|(name, _)| name.to_owned())
            .unwrap_or_default()
    }

    pub(super) fn subscribed_topics(&self) -> Option<HashSet<String>> {
        let mut topics = HashSet::new();
        for (_, metadata) in self.members.values().flat_map(|member| &member.protocols) {
            if self.protocol_type != "consumer" {
                return None;
            }
            // Every version of a consumer's subscription starts with its number and the topics.
            let mut rest = metadata.get(2..)?;
            for _ in 0..rest.try_get_i32().ok()? {
                let length = rest.try_get_u16().ok()?;
                topics
                    .insert(String::from_utf8_lossy(rest.split_off(..length.into())?).into_owned());
            }
        }
        Some(topics)
    }
}

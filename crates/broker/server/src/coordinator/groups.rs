//! All groups: finding the one that a classic request names, journalling its membership, and
//! deleting it.

use std::collections::BTreeSet;

use super::classic_group::{
    ClassicGroup, ExpectedProtocol, GroupMembership, Join, Joined, MemberIdentity, PendingResponse,
    Synced, answered,
};
use super::consumer_group::PROTOCOL_TYPE;
use super::journal::{JournalKey, JournalRecord, JournalValue};
use super::state::CoordinatorState;
use crate::api_error::ErrorCode;
use crate::topics::Topics;

impl CoordinatorState {
    pub fn join(
        &mut self,
        id: &str,
        join: Join,
        topics: &Topics,
    ) -> Result<PendingResponse<Joined>, ErrorCode> {
        if !self
            .classic_config
            .session_timeouts_ms
            .contains(&join.member.session_timeout_ms)
        {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        match self.consumer_group(id) {
            Some(group) if !group.members().is_empty() => {
                let joined = self.with_consumer_group(id, topics, |group, context| {
                    group.classic_join(join, context)
                });
                return joined
                    .unwrap_or(Err(ErrorCode::UnknownMemberId))
                    .map(answered);
            }
            Some(_) if join.member_id.is_empty() => {
                let protocol_type = PROTOCOL_TYPE.to_owned();
                self.make_classic(
                    id,
                    GroupMembership {
                        protocol_type,
                        emptied_ms: self.now_ms,
                        ..GroupMembership::NONE
                    },
                );
            }
            None if !id.is_empty() && join.member_id.is_empty() => {
                self.durable.groups.entry(id.to_owned()).or_default();
            }
            _ => {}
        }
        let config = self.classic_config.clone();
        self.with_group(id, |group, now_ms| group.join(join, &config, now_ms))
    }

    pub fn sync<'a>(
        &mut self,
        id: &str,
        identity: &MemberIdentity,
        protocol: ExpectedProtocol,
        assignments: impl Iterator<Item = (&'a str, &'a [u8])>,
        topics: &Topics,
    ) -> Result<PendingResponse<Synced>, ErrorCode> {
        match self.with_consumer_group(id, topics, |group, context| {
            group.classic_sync(identity, protocol, context)
        }) {
            Some(synced) => synced.map(answered),
            None => self.with_group(id, |group, now_ms| {
                group.sync(identity, protocol, assignments, now_ms)
            }),
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        identity: &MemberIdentity,
        topics: &Topics,
    ) -> Result<(), ErrorCode> {
        self.with_consumer_group(id, topics, |group, context| {
            group.classic_heartbeat(identity, context)
        })
        .unwrap_or_else(|| self.with_group(id, |group, now_ms| group.heartbeat(identity, now_ms)))
    }

    pub fn leave(
        &mut self,
        id: &str,
        member_id: &str,
        instance_id: Option<&str>,
        topics: &Topics,
    ) -> Result<(), ErrorCode> {
        self.with_consumer_group(id, topics, |group, context| {
            group.classic_leave(member_id, instance_id, context.now_ms)
        })
        .unwrap_or_else(|| {
            self.with_group(id, |group, now_ms| {
                group.leave(member_id, instance_id, now_ms)
            })
        })
    }

    /// Runs a member's request, which is given the time.
    fn with_group<T>(
        &mut self,
        id: &str,
        action: impl FnOnce(&mut ClassicGroup, i64) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        let group = self
            .durable
            .groups
            .get_mut(id)
            .ok_or(ErrorCode::UnknownMemberId)?;
        let result = action(group, self.now_ms);
        if let Some(membership) = group.take_unsaved() {
            self.write_best_effort([saved(id, membership)]);
        }
        result
    }

    pub(super) fn time_out_members(&mut self) -> Result<(), ErrorCode> {
        let mut changed = Vec::new();
        for (id, group) in &mut self.durable.groups {
            group.tick(self.now_ms);
            if let Some(membership) = group.take_unsaved() {
                changed.push(saved(id, membership));
            }
        }
        self.write_best_effort(changed);
        self.time_out_consumers();
        Ok(())
    }

    /// That of a classic group. A group that only ever committed offsets is an empty classic one.
    pub fn membership(&self, id: &str) -> Option<&GroupMembership> {
        static NO_MEMBERS: GroupMembership = GroupMembership::NONE;
        if let Some(group) = self.durable.groups.get(id) {
            return Some(group.membership());
        }
        if self.consumer_group(id).is_some() {
            return None;
        }
        let has_offsets = self.durable.offsets.contains_key(id)
            || self.awaiting_offsets().any(|group| group == id);
        has_offsets.then_some(&NO_MEMBERS)
    }

    pub fn group_ids(&self) -> BTreeSet<&String> {
        let durable = &self.durable;
        let with_offsets = durable.offsets.keys().chain(self.awaiting_offsets());
        durable
            .groups
            .keys()
            .chain(durable.consumer_groups.keys())
            .chain(with_offsets)
            .collect()
    }

    pub fn delete_group(&mut self, id: &str) -> Result<(), ErrorCode> {
        if self.count_members(id)? > 0 {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.write(
            self.offset_deletions(id, |_| true)
                .into_iter()
                .chain(self.group_deletions(id))
                .collect(),
        )
    }

    pub(super) fn count_members(&self, id: &str) -> Result<usize, ErrorCode> {
        let classic = self.membership(id).map(|group| group.members.len());
        classic
            .or(self.consumer_group(id).map(|group| group.members().len()))
            .ok_or(ErrorCode::GroupIdNotFound)
    }

    pub(super) fn is_empty_since(&self, id: &str, cutoff_ms: i64) -> bool {
        self.durable
            .groups
            .get(id)
            .is_none_or(|group| group.is_empty_since(cutoff_ms))
            && self
                .consumer_group(id)
                .is_none_or(|group| group.is_empty_since(cutoff_ms))
    }

    pub(super) fn expire_groups(&mut self) -> Result<(), ErrorCode> {
        // Offsets may yet be committed to a group that has only just emptied.
        let cutoff_ms = self.now_ms - self.offsets_retention_ms.min(600_000);
        let ids = self
            .durable
            .groups
            .keys()
            .chain(self.durable.consumer_groups.keys());
        let unused = ids.filter(|id| {
            self.is_empty_since(id, cutoff_ms) && !self.durable.offsets.contains_key(*id)
        });
        self.write(unused.flat_map(|id| self.group_deletions(id)).collect())
    }

    fn group_deletions(&self, id: &str) -> impl Iterator<Item = JournalRecord> {
        self.consumer_group_deletions(id)
            .into_iter()
            .chain([(JournalKey::ClassicGroup(id.to_owned()), None)])
    }
}

fn saved(id: &str, membership: GroupMembership) -> JournalRecord {
    (
        JournalKey::ClassicGroup(id.to_owned()),
        Some(JournalValue::ClassicGroup(membership)),
    )
}

//! All groups: finding the one that a classic request names, journalling its membership, and deleting it.

use std::collections::BTreeSet;

use super::consumer_group::PROTOCOL_TYPE;
use super::group::{Answer, Claim, ExpectedProtocol, Group, Join, Joined, Membership, Synced, answered};
use super::journal::{Change, Key, Value};
use super::state::State;
use crate::failure::Code;
use crate::topics::Topics;

impl State {
    pub fn join(&mut self, id: &str, join: Join, topics: &Topics) -> Result<Answer<Joined>, Code> {
        if !self.group_rules.session_timeouts_ms.contains(&join.member.session_timeout_ms) {
            return Err(Code::InvalidSessionTimeout);
        }
        match self.consumer_group(id) {
            Some(group) if !group.members().is_empty() => {
                let joined = self.with_consumer_group(id, topics, |group, context| group.classic_join(join, context));
                return joined.unwrap_or(Err(Code::UnknownMemberId)).map(answered);
            }
            Some(_) if join.member_id.is_empty() => {
                let protocol_type = PROTOCOL_TYPE.to_owned();
                self.make_classic(id, Membership { protocol_type, emptied_ms: self.now_ms, ..Membership::NONE });
            }
            None if !id.is_empty() && join.member_id.is_empty() => {
                self.ledger.groups.entry(id.to_owned()).or_default();
            }
            _ => {}
        }
        let rules = self.group_rules.clone();
        self.with_group(id, |group, now_ms| group.join(join, &rules, now_ms))
    }

    pub fn sync<'a>(
        &mut self,
        id: &str,
        claim: &Claim,
        protocol: ExpectedProtocol,
        assignments: impl Iterator<Item = (&'a str, &'a [u8])>,
        topics: &Topics,
    ) -> Result<Answer<Synced>, Code> {
        match self.with_consumer_group(id, topics, |group, context| group.classic_sync(claim, protocol, context)) {
            Some(synced) => synced.map(answered),
            None => self.with_group(id, |group, now_ms| group.sync(claim, protocol, assignments, now_ms)),
        }
    }

    pub fn heartbeat(&mut self, id: &str, claim: &Claim, topics: &Topics) -> Result<(), Code> {
        self.with_consumer_group(id, topics, |group, context| group.classic_heartbeat(claim, context))
            .unwrap_or_else(|| self.with_group(id, |group, now_ms| group.heartbeat(claim, now_ms)))
    }

    pub fn leave(&mut self, id: &str, member_id: &str, instance_id: Option<&str>, topics: &Topics) -> Result<(), Code> {
        self.with_consumer_group(id, topics, |group, context| {
            group.classic_leave(member_id, instance_id, context.now_ms)
        })
        .unwrap_or_else(|| self.with_group(id, |group, now_ms| group.leave(member_id, instance_id, now_ms)))
    }

    /// Runs a member's request, which is given the time.
    fn with_group<T>(&mut self, id: &str, action: impl FnOnce(&mut Group, i64) -> Result<T, Code>) -> Result<T, Code> {
        if id.is_empty() {
            return Err(Code::InvalidGroupId);
        }
        let group = self.ledger.groups.get_mut(id).ok_or(Code::UnknownMemberId)?;
        let outcome = action(group, self.now_ms);
        if let Some(membership) = group.take_unsaved() {
            self.keep([saved(id, membership)]);
        }
        outcome
    }

    pub(super) fn time_out_members(&mut self) -> Result<(), Code> {
        let mut changed = Vec::new();
        for (id, group) in &mut self.ledger.groups {
            group.tick(self.now_ms);
            if let Some(membership) = group.take_unsaved() {
                changed.push(saved(id, membership));
            }
        }
        self.keep(changed);
        self.time_out_consumers();
        Ok(())
    }

    /// That of a classic group. A group that only ever committed offsets is an empty classic one.
    pub fn membership(&self, id: &str) -> Option<&Membership> {
        static NO_MEMBERS: Membership = Membership::NONE;
        if let Some(group) = self.ledger.groups.get(id) {
            return Some(group.membership());
        }
        if self.consumer_group(id).is_some() {
            return None;
        }
        let has_offsets = self.ledger.offsets.contains_key(id) || self.awaiting_offsets().any(|group| group == id);
        has_offsets.then_some(&NO_MEMBERS)
    }

    pub fn group_ids(&self) -> BTreeSet<&String> {
        let ledger = &self.ledger;
        let with_offsets = ledger.offsets.keys().chain(self.awaiting_offsets());
        ledger.groups.keys().chain(ledger.consumer_groups.keys()).chain(with_offsets).collect()
    }

    pub fn delete_group(&mut self, id: &str) -> Result<(), Code> {
        if self.count_members(id)? > 0 {
            return Err(Code::NonEmptyGroup);
        }
        self.write(self.offset_deletions(id, |_| true).into_iter().chain(self.group_deletions(id)).collect())
    }

    pub(super) fn count_members(&self, id: &str) -> Result<usize, Code> {
        let classic = self.membership(id).map(|group| group.members.len());
        classic.or(self.consumer_group(id).map(|group| group.members().len())).ok_or(Code::GroupIdNotFound)
    }

    pub(super) fn is_empty_since(&self, id: &str, cutoff_ms: i64) -> bool {
        self.ledger.groups.get(id).is_none_or(|group| group.is_empty_since(cutoff_ms))
            && self.consumer_group(id).is_none_or(|group| group.is_empty_since(cutoff_ms))
    }

    pub(super) fn expire_groups(&mut self) -> Result<(), Code> {
        // Offsets may yet be committed to a group that has only just emptied.
        let cutoff_ms = self.now_ms - self.offsets_retention_ms.min(600_000);
        let ids = self.ledger.groups.keys().chain(self.ledger.consumer_groups.keys());
        let unused = ids.filter(|id| self.is_empty_since(id, cutoff_ms) && !self.ledger.offsets.contains_key(*id));
        self.write(unused.flat_map(|id| self.group_deletions(id)).collect())
    }

    fn group_deletions(&self, id: &str) -> impl Iterator<Item = Change> {
        self.consumer_group_deletions(id).into_iter().chain([(Key::Group(id.to_owned()), None)])
    }
}

fn saved(id: &str, membership: Membership) -> Change {
    (Key::Group(id.to_owned()), Some(Value::Group(membership)))
}

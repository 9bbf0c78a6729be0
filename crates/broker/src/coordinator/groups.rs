//! All groups: finding the one a request names, and journalling its membership.

use std::collections::BTreeSet;

use super::State;
use super::group::{Answer, Group, Join, Joined, Membership};
use super::journal::{Key, Value};
use crate::failure::Code;

impl State {
    pub fn join(&mut self, id: &str, join: Join) -> Result<Answer<Joined>, Code> {
        if !self.group_rules.session_timeouts_ms.contains(&join.member.session_timeout_ms) {
            return Err(Code::InvalidSessionTimeout);
        }
        if !id.is_empty() && join.member_id.is_empty() {
            self.ledger.groups.entry(id.to_owned()).or_default();
        }
        let rules = self.group_rules.clone();
        self.with_group(id, |group, now_ms| group.join(join, &rules, now_ms))
    }

    /// Runs a member's request, which is given the time.
    pub fn with_group<T>(
        &mut self,
        id: &str,
        action: impl FnOnce(&mut Group, i64) -> Result<T, Code>,
    ) -> Result<T, Code> {
        if id.is_empty() {
            return Err(Code::InvalidGroupId);
        }
        let group = self.ledger.groups.get_mut(id).ok_or(Code::UnknownMemberId)?;
        let outcome = action(group, self.now_ms);
        if let Some(membership) = group.take_unsaved() {
            self.save_membership(id, membership);
        }
        outcome
    }

    pub(super) fn time_out_members(&mut self) -> Result<(), Code> {
        let mut changed = Vec::new();
        for (id, group) in &mut self.ledger.groups {
            group.tick(self.now_ms);
            changed.extend(group.take_unsaved().map(|membership| (id.clone(), membership)));
        }
        changed.into_iter().for_each(|(id, membership)| self.save_membership(&id, membership));
        Ok(())
    }

    /// Consumers must be able to form a group on a full disk, so a failure is let pass: it only
    /// means that they join again after a restart.
    fn save_membership(&mut self, id: &str, membership: Membership) {
        self.journal.append(&[(Key::Group(id.to_owned()), Some(Value::Group(membership)))], self.now_ms).ok();
    }

    /// A group that only ever committed offsets is empty.
    pub fn membership(&self, id: &str) -> Option<&Membership> {
        static NO_MEMBERS: Membership = Membership::NONE;
        let group = self.ledger.groups.get(id).map(Group::membership);
        group.or(self.ledger.offsets.contains_key(id).then_some(&NO_MEMBERS))
    }

    pub fn group_ids(&self) -> BTreeSet<&String> {
        self.ledger.groups.keys().chain(self.ledger.offsets.keys()).collect()
    }

    pub(super) fn check_group_exists(&self, id: &str) -> Result<&Membership, Code> {
        self.membership(id).ok_or(Code::GroupIdNotFound)
    }

    pub fn delete_group(&mut self, id: &str) -> Result<(), Code> {
        if !self.check_group_exists(id)?.members.is_empty() {
            return Err(Code::NonEmptyGroup);
        }
        self.write(self.offset_deletions(id).chain([(Key::Group(id.to_owned()), None)]).collect())
    }

    pub(super) fn expire_groups(&mut self) -> Result<(), Code> {
        // Offsets may yet be committed to a group that has only just emptied.
        let cutoff_ms = self.now_ms - self.offsets_retention_ms.min(600_000);
        let unused = self
            .ledger
            .groups
            .iter()
            .filter(|(id, group)| group.is_empty_since(cutoff_ms) && !self.ledger.offsets.contains_key(*id));
        self.write(unused.map(|(id, _)| (Key::Group(id.clone()), None)).collect())
    }
}

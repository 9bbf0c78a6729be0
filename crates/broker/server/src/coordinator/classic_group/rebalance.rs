//! Moving from one generation to the next, and what time does to a group.

use super::ClassicGroup;
use super::membership::{ClassicMember, GroupPhase};
use super::messages::answer;
use crate::api_error::ErrorCode;

impl ClassicGroup {
    /// Removes the members that have fallen silent or kept a rebalance waiting.
    pub fn tick(&mut self, now_ms: i64) {
        self.pending_members
            .retain(|_, expires_ms| *expires_ms > now_ms);
        let is_overdue = now_ms >= self.deadline_ms;
        let removed = self.evict(|group, id, member| {
            let is_waiting = group.joining.contains_key(id) || group.syncing.contains_key(id);
            let is_silent = now_ms - member.last_heartbeat_ms > member.session_timeout_ms.into();
            (is_silent && !is_waiting) || (is_overdue && group.unsynced.contains(id))
        });
        if removed > 0 {
            self.start_rebalance(now_ms);
        }
        self.try_finish_joining(now_ms);
    }

    pub(super) fn start_rebalance(&mut self, now_ms: i64) {
        if self.membership.phase == GroupPhase::Joining {
            return;
        }
        self.membership.phase = GroupPhase::Joining;
        self.unsynced.clear();
        for (member_id, waiter) in self.syncing.drain() {
            answer(Some(waiter), Err(ErrorCode::RebalanceInProgress));
            if let Some(member) = self.membership.members.get_mut(&member_id) {
                member.last_heartbeat_ms = now_ms;
            }
        }
        self.restart_deadline(now_ms);
    }

    pub(super) fn try_finish_joining(&mut self, now_ms: i64) {
        let have_all_joined = self.joining.len() == self.membership.members.len()
            && self.pending_members.is_empty()
            && now_ms >= self.initial_delay_end_ms;
        if self.membership.phase != GroupPhase::Joining
            || (!have_all_joined && now_ms < self.deadline_ms)
        {
            return;
        }
        // A static member keeps its place until its session ends.
        self.evict(|group, id, member| {
            !group.joining.contains_key(id) && member.instance_id.is_none()
        });
        self.restart_deadline(now_ms);
        if self.membership.members.is_empty() {
            self.membership.protocol.clear();
            self.membership.leader.clear();
            self.membership.emptied_ms = now_ms;
            self.next_generation(GroupPhase::Empty);
            self.unsaved = Some(self.membership.clone());
        } else if let Some(first) = self.joining.keys().min() {
            if !self.joining.contains_key(&self.membership.leader) {
                self.membership.leader = first.clone();
            }
            self.membership.protocol = self.membership.elect_protocol();
            for member in self.membership.members.values_mut() {
                member.assignment.clear();
            }
            self.next_generation(GroupPhase::Syncing);
            for (member_id, waiter) in std::mem::take(&mut self.joining) {
                answer(Some(waiter), Ok(self.joined(&member_id)));
                if let Some(member) = self.membership.members.get_mut(&member_id) {
                    member.last_heartbeat_ms = now_ms;
                }
                self.unsynced.insert(member_id);
            }
        }
    }

    fn next_generation(&mut self, phase: GroupPhase) {
        self.membership.phase = phase;
        self.membership.generation = self.membership.generation.checked_add(1).unwrap_or(1);
        self.initial_delay_end_ms = 0;
    }

    pub(super) fn restart_deadline(&mut self, now_ms: i64) {
        let longest_ms = self
            .membership
            .members
            .values()
            .map(|member| member.rebalance_timeout_ms)
            .max();
        self.deadline_ms = now_ms + i64::from(longest_ms.unwrap_or(0));
    }

    fn evict(&mut self, is_late: impl Fn(&Self, &str, &ClassicMember) -> bool) -> usize {
        let late = self
            .membership
            .members
            .iter()
            .filter(|(id, member)| is_late(self, id, member));
        let late: Vec<String> = late.map(|(id, _)| id.clone()).collect();
        for member_id in &late {
            tracing::info!("removed {member_id:?} from its group: it did not answer in time");
            self.remove(member_id, ErrorCode::UnknownMemberId);
        }
        late.len()
    }
}

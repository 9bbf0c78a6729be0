//! Moving from one generation to the next, and what time does to a group.

use super::Group;
use super::membership::{Member, Phase};
use super::messages::answer;
use crate::failure::Code;

impl Group {
    /// Removes the members that have fallen silent or kept a rebalance waiting.
    pub fn tick(&mut self, now_ms: i64) {
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        let is_overdue = now_ms >= self.deadline_ms;
        let removed = self.evict(|group, id, member| {
            let is_waiting = group.joining.contains_key(id) || group.syncing.contains_key(id);
            let is_silent = now_ms - member.heard_ms > member.session_timeout_ms.into();
            (is_silent && !is_waiting) || (is_overdue && group.unsynced.contains(id))
        });
        if removed > 0 {
            self.start_rebalance(now_ms);
        }
        self.try_finish_joining(now_ms);
    }

    pub(super) fn start_rebalance(&mut self, now_ms: i64) {
        if self.now.phase == Phase::Joining {
            return;
        }
        self.now.phase = Phase::Joining;
        self.unsynced.clear();
        for (member_id, waiter) in self.syncing.drain() {
            answer(Some(waiter), Err(Code::RebalanceInProgress));
            if let Some(member) = self.now.members.get_mut(&member_id) {
                member.heard_ms = now_ms;
            }
        }
        self.restart_deadline(now_ms);
    }

    pub(super) fn try_finish_joining(&mut self, now_ms: i64) {
        let have_all_joined = self.joining.len() == self.now.members.len()
            && self.invited.is_empty()
            && now_ms >= self.gathering_until_ms;
        if self.now.phase != Phase::Joining || (!have_all_joined && now_ms < self.deadline_ms) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.evict(|group, id, member| !group.joining.contains_key(id) && member.instance_id.is_none());
        self.restart_deadline(now_ms);
        if self.now.members.is_empty() {
            self.now.protocol.clear();
            self.now.leader.clear();
            self.now.emptied_ms = now_ms;
            self.next_generation(Phase::Empty);
            self.unsaved = Some(self.now.clone());
        } else if let Some(first) = self.joining.keys().min() {
            if !self.joining.contains_key(&self.now.leader) {
                self.now.leader = first.clone();
            }
            self.now.protocol = self.now.elect_protocol();
            for member in self.now.members.values_mut() {
                member.assignment.clear();
            }
            self.next_generation(Phase::Syncing);
            for (member_id, waiter) in std::mem::take(&mut self.joining) {
                answer(Some(waiter), Ok(self.joined(&member_id)));
                if let Some(member) = self.now.members.get_mut(&member_id) {
                    member.heard_ms = now_ms;
                }
                self.unsynced.insert(member_id);
            }
        }
    }

    fn next_generation(&mut self, phase: Phase) {
        self.now.phase = phase;
        self.now.generation = self.now.generation.checked_add(1).unwrap_or(1);
        self.gathering_until_ms = 0;
    }

    pub(super) fn restart_deadline(&mut self, now_ms: i64) {
        let longest_ms = self.now.members.values().map(|member| member.rebalance_timeout_ms).max();
        self.deadline_ms = now_ms + i64::from(longest_ms.unwrap_or(0));
    }

    fn evict(&mut self, is_late: impl Fn(&Self, &str, &Member) -> bool) -> usize {
        let late = self.now.members.iter().filter(|(id, member)| is_late(self, id, member));
        let late: Vec<String> = late.map(|(id, _)| id.clone()).collect();
        for member_id in &late {
            tracing::info!("removed {member_id:?} from its group: it did not answer in time");
            self.remove(member_id, Code::UnknownMemberId);
        }
        late.len()
    }
}

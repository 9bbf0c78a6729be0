//! Setting the targets, and moving a member towards its own.

use std::collections::BTreeMap;

use super::catalog::{PartitionId, Partitions};
use super::config::{Assignor, Rules};
use super::member::{Holding, Member, Profile};
use super::{ConsumerGroup, Context, Part, parts_of};

impl ConsumerGroup {
    /// The one that most members ask for.
    pub fn assignor(&self, rules: &Rules) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        for assignor in self.members.values().filter_map(|member| member.profile.assignor) {
            *votes.entry(assignor).or_default() += 1;
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map_or(rules.default_assignor, |(assignor, _)| assignor)
    }

    /// Gives `member_id` the place `seat`: its own, that of its earlier run, or a new one.
    pub(super) fn upsert_member(&mut self, seat: &str, member_id: &str, profile: Profile, context: &Context) {
        if seat == member_id && self.members.get(seat).is_some_and(|member| member.profile == profile) {
            return;
        }
        let assignor = self.assignor(&context.rules);
        let mut member = self.members.remove(seat).unwrap_or_default();
        let has_resubscribed =
            member.profile.topic_names != profile.topic_names || member.profile.topic_regex != profile.topic_regex;
        if seat != member_id {
            member.holding.epoch = 0;
            member.holding.previous_epoch = 0;
        }
        member.profile = profile;
        self.members.insert(member_id.to_owned(), member);
        self.unsaved.extend(parts_of(seat).into_iter().chain(parts_of(member_id)));
        if has_resubscribed {
            self.resolved_at = None;
        }
        if has_resubscribed || self.assignor(&context.rules) != assignor {
            self.raise_epoch();
        }
    }

    pub(super) fn update_targets(&mut self, context: &Context) {
        self.follow_topics(context.catalog);
        let interval_ms = i64::from(context.rules.assignment_interval_ms);
        let is_too_soon =
            self.assigned_ms.is_some_and(|then_ms| (0..interval_ms).contains(&(context.now_ms - then_ms)));
        if !self.needs_assigning() || is_too_soon {
            return;
        }
        self.plan.topics = self.subscribed_shapes(context.catalog);
        let members: Vec<&Member> = self.members.values().collect();
        let targets = self.assignor(&context.rules).assign(&members, &self.plan.topics);
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if member.holding.target != target {
                member.holding.target = target;
                self.unsaved.insert(Part::Holding(id.clone()));
            }
        }
        self.plan.assignment_epoch = self.plan.group_epoch;
        self.assigned_ms = Some(context.now_ms);
        self.unsaved.insert(Part::Plan);
    }

    /// Hears from a member, and takes its next step. `owned` is what it says it has, if it says.
    pub(super) fn reconcile(&mut self, member_id: &str, owned: Option<&Partitions>, now_ms: i64) {
        let next = self.members.get(member_id).and_then(|member| self.next_holding(member_id, member, owned));
        let Some(member) = self.members.get_mut(member_id) else {
            return;
        };
        member.heard_ms = now_ms;
        if let Some(next) = next.filter(|next| *next != member.holding) {
            member.due_ms = (!next.revoking.is_empty()).then(|| member.rebalance_deadline(now_ms));
            member.holding = Holding { previous_epoch: member.holding.epoch, ..next };
            self.unsaved.insert(Part::Holding(member_id.to_owned()));
        }
    }

    /// `None` if it has no step to take.
    fn next_holding(&self, member_id: &str, member: &Member, owned: Option<&Partitions>) -> Option<Holding> {
        let now = &member.holding;
        let may_own_any = |partitions: &BTreeMap<PartitionId, i32>| {
            partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if may_own_any(&now.revoking) {
            return None;
        }
        // A target may be older than the subscription.
        let is_wanted =
            |partition: &PartitionId| now.target.contains(partition) && member.topics.contains(&partition.0);
        let (mut assigned, revoking): (BTreeMap<_, _>, _) =
            now.assigned.iter().partition(|(partition, _)| is_wanted(partition));
        if may_own_any(&revoking) {
            return Some(Holding { assigned, revoking, ..now.clone() });
        }
        let epoch = self.plan.assignment_epoch;
        for partition in now.target.iter().filter(|partition| is_wanted(partition)) {
            if !assigned.contains_key(partition) && !self.is_held_by_other(member_id, partition) {
                assigned.insert(*partition, epoch);
            }
        }
        Some(Holding { epoch, assigned, revoking: BTreeMap::new(), target: now.target.clone(), ..*now })
    }

    pub(super) fn is_held_by_other(&self, member_id: &str, partition: &PartitionId) -> bool {
        self.members.iter().any(|(id, other)| id != member_id && other.holding.held_since(partition).is_some())
    }
}

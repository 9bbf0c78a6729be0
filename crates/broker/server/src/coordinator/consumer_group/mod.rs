//! One group under Kafka's consumer protocol (KIP-848), in which the broker assigns.
//!
//! A change of members, subscriptions or topics raises the group epoch. The assignor then gives each
//! member a target, and the assignment epoch catches up. Each member moves to its target by its own
//! heartbeats: it first gives up what it is to lose, then takes the assignment epoch as its member
//! epoch, and gains each new partition once no other member holds it.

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
pub(crate) use self::catalog::{Catalog, PartitionId, Partitions, TopicShape};
pub(crate) use self::config::{Assignor, MigrationPolicy, Rules};
pub(crate) use self::heartbeat::{Heartbeat, JOIN, LEAVE_FOR_NOW, Standing};
pub(crate) use self::member::Member;
use self::member::{Holding, Profile};
use super::group::Claim;
use crate::failure::{Code, Failure};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

/// What a request meets besides its group.
pub(crate) struct Context<'a> {
    pub rules: Rules,
    pub catalog: &'a Catalog,
    pub now_ms: i64,
}

/// What outlasts a restart, of the group as a whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub group_epoch: i32,
    /// The group epoch that the targets were worked out for.
    pub assignment_epoch: i32,
    /// The topics that the targets were worked out for.
    topics: BTreeMap<TopicId, TopicShape>,
    emptied_ms: i64,
}

impl Default for Plan {
    /// Epochs start at 1, since a member says 0 to join.
    fn default() -> Self {
        Self { group_epoch: 1, assignment_epoch: 1, topics: BTreeMap::new(), emptied_ms: 0 }
    }
}

/// A group is journalled in parts, so that a heartbeat writes only what it changed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Part {
    Plan,
    Profile(String),
    Holding(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Saved {
    Plan(Plan),
    Profile(Profile),
    Holding(Holding),
}

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    plan: Plan,
    members: BTreeMap<String, Member>,
    /// The revision of the catalog in which the subscriptions were last looked up.
    resolved_at: Option<u64>,
    assigned_ms: Option<i64>,
    unsaved: BTreeSet<Part>,
}

impl ConsumerGroup {
    pub fn new() -> Self {
        Self { unsaved: [Part::Plan].into(), ..Self::default() }
    }

    /// Takes in one record of the journal. Every member then has a whole session in which to be heard from.
    pub fn restore(&mut self, part: Part, saved: Option<Saved>, now_ms: i64) {
        match (part, saved) {
            (Part::Plan, Some(Saved::Plan(plan))) => self.plan = plan,
            (Part::Plan, _) => {}
            (Part::Profile(id) | Part::Holding(id), None) => {
                self.members.remove(&id);
            }
            (Part::Profile(id) | Part::Holding(id), Some(saved)) => {
                let member = self.members.entry(id).or_default();
                match saved {
                    Saved::Profile(profile) => member.profile = profile,
                    Saved::Holding(holding) => member.holding = holding,
                    Saved::Plan(_) => {}
                }
                member.heard_ms = now_ms;
                member.due_ms = (!member.holding.revoking.is_empty()).then(|| member.rebalance_deadline(now_ms));
            }
        }
    }

    /// The parts that have changed since the last call; `None` for one that is gone.
    pub fn take_unsaved(&mut self) -> Vec<(Part, Option<Saved>)> {
        let current = |part: &Part| match part {
            Part::Plan => Some(Saved::Plan(self.plan.clone())),
            Part::Profile(id) => self.members.get(id).map(|member| Saved::Profile(member.profile.clone())),
            Part::Holding(id) => self.members.get(id).map(|member| Saved::Holding(member.holding.clone())),
        };
        let changes = self.unsaved.iter().map(|part| (part.clone(), current(part))).collect();
        self.unsaved.clear();
        changes
    }

    /// Every part that the journal may have.
    pub fn parts(&self) -> BTreeSet<Part> {
        let present = self.members.keys().flat_map(|id| parts_of(id));
        present.chain([Part::Plan]).chain(self.unsaved.iter().cloned()).collect()
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn members(&self) -> &BTreeMap<String, Member> {
        &self.members
    }

    pub fn is_empty_since(&self, cutoff_ms: i64) -> bool {
        self.members.is_empty() && self.plan.emptied_ms <= cutoff_ms
    }

    pub fn kafka_state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.needs_assigning() {
            "Assigning"
        } else if self.members.values().all(|member| member.holding.has_reached(self.plan.assignment_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// Removes the members that have fallen silent or kept a rebalance waiting.
    pub fn tick(&mut self, rules: &Rules, now_ms: i64) {
        let late = self.members.iter().filter_map(|(id, member)| Some((id.clone(), member.lapse(rules, now_ms)?)));
        for (member_id, lapse) in late.collect::<Vec<_>>() {
            tracing::info!("removed {member_id:?} from its group: {lapse}");
            self.remove(&member_id, now_ms);
        }
    }

    /// A member's epoch may rise while its commit is on the way, so an older one is taken
    /// for the partitions that it has held since that epoch.
    pub fn check_commit(
        &self,
        claim: &Claim,
        is_transactional: bool,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Code> {
        if (claim.generation < 0 && self.members.is_empty()) || (claim.is_anonymous() && is_transactional) {
            return Ok(());
        }
        let member = self.members.get(claim.member_id).ok_or(Code::UnknownMemberId)?;
        let has_held = |partition| member.holding.held_since(&partition).is_some_and(|since| since <= claim.generation);
        let epoch = member.holding.epoch;
        if claim.generation == epoch || (claim.generation < epoch && partitions.all(has_held)) {
            return Ok(());
        }
        Err(member.wrong_epoch())
    }

    /// For a member that reads its offsets.
    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), Code> {
        let member = self.members.get(member_id).ok_or(Code::UnknownMemberId)?;
        if epoch == member.holding.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    fn needs_assigning(&self) -> bool {
        self.plan.group_epoch > self.plan.assignment_epoch
    }

    fn raise_epoch(&mut self) {
        self.plan.group_epoch = self.plan.group_epoch.saturating_add(1);
        self.unsaved.insert(Part::Plan);
    }

    fn holder_of(&self, instance_id: &str) -> Option<(&String, &Member)> {
        self.members.iter().find(|(_, member)| member.profile.instance_id.as_deref() == Some(instance_id))
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, Failure> {
        let unknown = |who: &str| Failure::new(Code::UnknownMemberId, format!("{who} is not in the group; join again"));
        let Some(instance_id) = instance_id else {
            return self.members.get(member_id).ok_or_else(|| unknown(member_id));
        };
        let (holder, member) = self.holder_of(instance_id).ok_or_else(|| unknown(instance_id))?;
        if holder != member_id {
            let problem = format!("member {holder} has taken over the instance id {instance_id}");
            return Err(Failure::new(Code::FencedInstanceId, problem));
        }
        Ok(member)
    }

    fn remove(&mut self, member_id: &str, now_ms: i64) {
        self.members.remove(member_id);
        self.unsaved.extend(parts_of(member_id));
        self.resolved_at = None;
        self.raise_epoch();
        if self.members.is_empty() {
            let epoch = self.plan.group_epoch;
            self.plan = Plan { group_epoch: epoch, assignment_epoch: epoch, emptied_ms: now_ms, ..Plan::default() };
        }
    }
}

fn parts_of(member_id: &str) -> [Part; 2] {
    [Part::Profile(member_id.to_owned()), Part::Holding(member_id.to_owned())]
}

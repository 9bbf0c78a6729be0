//! All groups of the consumer protocol: finding or making the one a request names, journalling its
//! changes, and handing it to the classic protocol and back.

use std::sync::Arc;

use super::consumer_group::{Catalog, ConsumerGroup, Context, Heartbeat, JOIN, Rules, Standing, TopicShape};
use super::group::{Group, Membership};
use super::journal::{Change, Key, Value};
use super::state::State;
use crate::failure::{Code, Failure};
use crate::topics::Topics;

impl State {
    pub fn consumer_heartbeat(&mut self, id: &str, beat: &Heartbeat, topics: &Topics) -> Result<Standing, Failure> {
        if let Some(outcome) = self.with_consumer_group(id, topics, |group, context| group.heartbeat(beat, context)) {
            return outcome;
        }
        if beat.epoch != JOIN {
            return Err(self.not_found(id));
        }
        let catalog = self.catalog(topics);
        let context = Context { rules: self.consumer_rules(id), catalog: &catalog, now_ms: self.now_ms };
        let mut group = match self.membership(id).filter(|classic| !classic.members.is_empty()) {
            Some(classic) => ConsumerGroup::upgraded(classic, &context).map_err(|why| {
                let problem = format!(
                    "group {id} has members on the classic protocol and cannot change while they run: {why}; \
                     stop them first, or set group.protocol=classic"
                );
                Failure::new(Code::GroupIdNotFound, problem)
            })?,
            None => ConsumerGroup::new(),
        };
        let standing = group.heartbeat(beat, &context)?;
        let mut changes = unsaved(id, &mut group);
        if let Some(classic) = self.ledger.groups.remove(id) {
            tracing::info!("group {id:?} now uses the consumer protocol");
            classic.dissolve();
            changes.push((Key::Group(id.to_owned()), None));
        }
        self.ledger.consumer_groups.insert(id.to_owned(), group);
        self.keep(changes);
        Ok(standing)
    }

    pub fn consumer_group(&self, id: &str) -> Option<&ConsumerGroup> {
        self.ledger.consumer_groups.get(id)
    }

    /// For a request that found no group of its own protocol. Clients and tools read these words of Kafka's.
    pub fn not_found(&self, id: &str) -> Failure {
        let problem = if self.consumer_group(id).is_some() {
            format!("Group {id} is not a classic group.")
        } else if self.membership(id).is_some() {
            format!("Group {id} is not a consumer group.")
        } else {
            format!("Group {id} not found.")
        };
        Failure::new(Code::GroupIdNotFound, problem)
    }

    /// Runs a member's request. `None` if there is no such group of the consumer protocol.
    pub(super) fn with_consumer_group<T>(
        &mut self,
        id: &str,
        topics: &Topics,
        action: impl FnOnce(&mut ConsumerGroup, &Context) -> T,
    ) -> Option<T> {
        self.consumer_group(id)?;
        let rules = self.consumer_rules(id);
        let catalog = self.catalog(topics);
        let context = Context { rules, catalog: &catalog, now_ms: self.now_ms };
        let outcome = action(self.ledger.consumer_groups.get_mut(id)?, &context);
        self.settle(id, &rules);
        Some(outcome)
    }

    pub(super) fn time_out_consumers(&mut self) {
        let live = self.ledger.consumer_groups.iter().filter(|(_, group)| !group.members().is_empty());
        for id in live.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let rules = self.consumer_rules(&id);
            if let Some(group) = self.ledger.consumer_groups.get_mut(&id) {
                group.tick(&rules, self.now_ms);
            }
            self.settle(&id, &rules);
        }
    }

    pub(super) fn make_classic(&mut self, id: &str, membership: Membership) {
        tracing::info!("group {id:?} now uses the classic protocol");
        let mut changes = self.consumer_group_deletions(id);
        changes.push((Key::Group(id.to_owned()), Some(Value::Group(membership.clone()))));
        self.ledger.consumer_groups.remove(id);
        self.ledger.groups.insert(id.to_owned(), Group::restore(membership, self.now_ms));
        self.keep(changes);
    }

    pub(super) fn consumer_group_deletions(&self, id: &str) -> Vec<Change> {
        let parts = self.consumer_group(id).into_iter().flat_map(ConsumerGroup::parts);
        parts.map(|part| (Key::ConsumerGroup(id.to_owned(), part), None)).collect()
    }

    pub(super) fn catalog(&mut self, topics: &Topics) -> Arc<Catalog> {
        // Read first, so that a change made meanwhile is noticed next time.
        let revision = topics.revision();
        let current = self.catalog.take().filter(|catalog| catalog.revision == revision).unwrap_or_else(|| {
            let shapes = topics.all().into_iter().map(|topic| {
                (topic.id.as_u128(), TopicShape { name: topic.name.clone(), partitions: topic.partitions.len() as i32 })
            });
            Arc::new(Catalog::new(revision, shapes))
        });
        self.catalog.insert(current).clone()
    }

    /// Journals what has happened to the group.
    fn settle(&mut self, id: &str, rules: &Rules) {
        let Some(group) = self.ledger.consumer_groups.get_mut(id) else {
            return;
        };
        if let Some(membership) = group.downgraded(rules.migration) {
            return self.make_classic(id, membership);
        }
        let changes = unsaved(id, group);
        if !changes.is_empty() {
            self.keep(changes);
        }
    }
}

fn unsaved(id: &str, group: &mut ConsumerGroup) -> Vec<Change> {
    let parts = group.take_unsaved().into_iter();
    parts.map(|(part, saved)| (Key::ConsumerGroup(id.to_owned(), part), saved.map(Value::ConsumerGroup))).collect()
}

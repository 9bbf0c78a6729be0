//! All groups of the consumer protocol: finding or making the one a request names, journalling its
//! changes, and handing it to the classic protocol and back.

use std::sync::Arc;

use super::classic_group::{ClassicGroup, GroupMembership};
use super::consumer_group::{
    ConsumerGroup, ConsumerGroupConfig, GroupContext, Heartbeat, HeartbeatResult, JOIN_EPOCH,
    TopicCatalog, TopicMetadata,
};
use super::journal::{JournalKey, JournalRecord, JournalValue};
use super::state::CoordinatorState;
use crate::api_error::{ApiError, ErrorCode};
use crate::topics::Topics;

impl CoordinatorState {
    pub fn consumer_heartbeat(
        &mut self,
        id: &str,
        heartbeat: &Heartbeat,
        topics: &Topics,
    ) -> Result<HeartbeatResult, ApiError> {
        if let Some(result) = self.with_consumer_group(id, topics, |group, context| {
            group.heartbeat(heartbeat, context)
        }) {
            return result;
        }
        if heartbeat.epoch != JOIN_EPOCH {
            return Err(self.not_found(id));
        }
        let catalog = self.catalog(topics);
        let context = GroupContext {
            config: self.consumer_config(id),
            catalog: &catalog,
            now_ms: self.now_ms,
        };
        let mut group = match self
            .membership(id)
            .filter(|classic| !classic.members.is_empty())
        {
            Some(classic) => ConsumerGroup::upgraded(classic, &context).map_err(|why| {
                let problem = format!(
                    "group {id} has members on the classic protocol and cannot change while they \
                     run: {why}; stop them first, or set group.protocol=classic"
                );
                ApiError::new(ErrorCode::GroupIdNotFound, problem)
            })?,
            None => ConsumerGroup::new(),
        };
        let reply = group.heartbeat(heartbeat, &context)?;
        let mut changes = unsaved(id, &mut group);
        if let Some(classic) = self.durable.groups.remove(id) {
            tracing::info!("group {id:?} now uses the consumer protocol");
            classic.dissolve();
            changes.push((JournalKey::ClassicGroup(id.to_owned()), None));
        }
        self.durable.consumer_groups.insert(id.to_owned(), group);
        self.write_best_effort(changes);
        Ok(reply)
    }

    pub fn consumer_group(&self, id: &str) -> Option<&ConsumerGroup> {
        self.durable.consumer_groups.get(id)
    }

    /// For a request that found no group of its own protocol. Clients and tools read these words of
    /// Kafka's.
    pub fn not_found(&self, id: &str) -> ApiError {
        let problem = if self.consumer_group(id).is_some() {
            format!("Group {id} is not a classic group.")
        } else if self.membership(id).is_some() {
            format!("Group {id} is not a consumer group.")
        } else {
            format!("Group {id} not found.")
        };
        ApiError::new(ErrorCode::GroupIdNotFound, problem)
    }

    /// Runs a member's request. `None` if there is no such group of the consumer protocol.
    pub(super) fn with_consumer_group<T>(
        &mut self,
        id: &str,
        topics: &Topics,
        action: impl FnOnce(&mut ConsumerGroup, &GroupContext) -> T,
    ) -> Option<T> {
        self.consumer_group(id)?;
        let config = self.consumer_config(id);
        let catalog = self.catalog(topics);
        let context = GroupContext {
            config,
            catalog: &catalog,
            now_ms: self.now_ms,
        };
        let result = action(self.durable.consumer_groups.get_mut(id)?, &context);
        self.save_consumer_group(id, &config);
        Some(result)
    }

    pub(super) fn time_out_consumers(&mut self) {
        let live = self
            .durable
            .consumer_groups
            .iter()
            .filter(|(_, group)| !group.members().is_empty());
        for id in live.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let config = self.consumer_config(&id);
            if let Some(group) = self.durable.consumer_groups.get_mut(&id) {
                group.tick(&config, self.now_ms);
            }
            self.save_consumer_group(&id, &config);
        }
    }

    pub(super) fn make_classic(&mut self, id: &str, membership: GroupMembership) {
        tracing::info!("group {id:?} now uses the classic protocol");
        let mut changes = self.consumer_group_deletions(id);
        changes.push((
            JournalKey::ClassicGroup(id.to_owned()),
            Some(JournalValue::ClassicGroup(membership.clone())),
        ));
        self.durable.consumer_groups.remove(id);
        self.durable.groups.insert(
            id.to_owned(),
            ClassicGroup::restore(membership, self.now_ms),
        );
        self.write_best_effort(changes);
    }

    pub(super) fn consumer_group_deletions(&self, id: &str) -> Vec<JournalRecord> {
        let parts = self
            .consumer_group(id)
            .into_iter()
            .flat_map(ConsumerGroup::parts);
        parts
            .map(|part| (JournalKey::ConsumerGroup(id.to_owned(), part), None))
            .collect()
    }

    pub(super) fn catalog(&mut self, topics: &Topics) -> Arc<TopicCatalog> {
        // Read first, so that a change made meanwhile is noticed next time.
        let revision = topics.revision();
        let current = self
            .catalog
            .take()
            .filter(|catalog| catalog.revision == revision)
            .unwrap_or_else(|| {
                let metadata = topics.all().into_iter().map(|topic| {
                    (
                        topic.id.as_u128(),
                        TopicMetadata {
                            name: topic.name.clone(),
                            partitions: topic.partitions.len() as i32,
                        },
                    )
                });
                Arc::new(TopicCatalog::new(revision, metadata))
            });
        self.catalog.insert(current).clone()
    }

    /// Journals what has happened to the group.
    fn save_consumer_group(&mut self, id: &str, config: &ConsumerGroupConfig) {
        let Some(group) = self.durable.consumer_groups.get_mut(id) else {
            return;
        };
        if let Some(membership) = group.downgraded(config.migration) {
            return self.make_classic(id, membership);
        }
        let changes = unsaved(id, group);
        if !changes.is_empty() {
            self.write_best_effort(changes);
        }
    }
}

fn unsaved(id: &str, group: &mut ConsumerGroup) -> Vec<JournalRecord> {
    let parts = group.take_unsaved().into_iter();
    parts
        .map(|(part, saved)| {
            (
                JournalKey::ConsumerGroup(id.to_owned(), part),
                saved.map(JournalValue::ConsumerGroup),
            )
        })
        .collect()
}

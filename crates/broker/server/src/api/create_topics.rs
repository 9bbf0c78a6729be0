//! CreateTopics: with one replica, on this node.

use std::collections::HashSet;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, CreateTopicsResponse};

use super::alter_configs::collect_overrides;
use super::describe_configs::topic_configs;
use super::prelude::*;
use crate::broker::{BrokerState, NODE_ID};
use crate::topics::TopicDefinition;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<CreateTopicsRequest>(
    2..=7,
    &[
        Structs(&[
            Text,
            Fixed(6),
            Structs(&[Fixed(4), Int32s]),
            Structs(&[Text, Text]),
        ]),
        Fixed(5),
    ],
);

const USE_DEFAULT: i32 = -1;
/// The answer holds every setting of each.
const MAX_TOPICS: usize = 10_000;

impl RequestHandler for CreateTopicsRequest {
    fn handle(self, context: &RequestContext) -> CreateTopicsResponse {
        let is_too_many = self.topics.len() > MAX_TOPICS;
        let mut seen = HashSet::new();
        let mut repeated = HashSet::new();
        for topic in &self.topics {
            let is_first = seen.insert(&topic.name);
            if !is_first {
                repeated.insert(topic.name.clone());
            }
        }
        let results = distinct(self.topics, |topic| topic.name.clone()).map(|topic| {
            let result = if is_too_many {
                Err(ApiError::new(
                    ErrorCode::PolicyViolation,
                    format!("create at most {MAX_TOPICS} topics in one request"),
                ))
            } else if repeated.contains(&topic.name) {
                Err(ApiError::new(
                    ErrorCode::InvalidRequest,
                    "the request names this topic twice",
                ))
            } else {
                create(context.broker, &topic, self.validate_only)
            };
            let code = result.error_code();
            let message = result.error_message();
            result
                .unwrap_or_default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(message)
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

fn create(
    broker: &BrokerState,
    topic: &CreatableTopic,
    dry_run: bool,
) -> Result<CreatableTopicResult, ApiError> {
    let partitions = partition_count(broker, topic)?;
    let overrides = collect_overrides(
        topic
            .configs
            .iter()
            .map(|config| (&config.name, &config.value)),
    )?;
    let id = broker.topics.create(
        &topic.name,
        TopicDefinition {
            partitions,
            overrides: overrides.clone(),
        },
        dry_run,
    )?;
    let configs = topic_configs(&broker.settings, &overrides).map(|config| {
        CreatableTopicConfigs::default()
            .with_name(config.name)
            .with_value(config.value)
            .with_config_source(config.config_source)
    });
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect())))
}

fn partition_count(broker: &BrokerState, topic: &CreatableTopic) -> Result<i32, ApiError> {
    if !matches!(topic.replication_factor.into(), USE_DEFAULT | 1) {
        return Err(ApiError::new(
            ErrorCode::InvalidReplicationFactor,
            "this broker is a single node; use a replication factor of 1",
        ));
    }
    if topic.assignments.is_empty() {
        return Ok(match topic.num_partitions {
            USE_DEFAULT => broker.settings.get("num.partitions"),
            count => count,
        });
    }
    let mut indexes: Vec<i32> = topic
        .assignments
        .iter()
        .map(|assigned| assigned.partition_index)
        .collect();
    indexes.sort_unstable();
    let count = indexes.len() as i32;
    if topic.num_partitions != USE_DEFAULT || !indexes.into_iter().eq(0..count) {
        return Err(ApiError::new(
            ErrorCode::InvalidReplicaAssignment,
            "give either a partition count, or assignments numbered from 0",
        ));
    }
    for assigned in &topic.assignments {
        check_replicas(&assigned.broker_ids)?;
    }
    Ok(count)
}

pub(super) fn check_replicas(replicas: &[BrokerId]) -> Result<(), ApiError> {
    if replicas == [BrokerId(NODE_ID)] {
        return Ok(());
    }
    Err(ApiError::new(
        ErrorCode::InvalidReplicaAssignment,
        format!("this broker is a single node; assign each partition to node {NODE_ID}"),
    ))
}

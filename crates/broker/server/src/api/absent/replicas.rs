//! Elections and moves: each partition has one replica, which leads it and has nowhere to go.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;

use crate::api::create_topics::check_replicas;
use crate::api::prelude::*;
use crate::broker::BrokerState;

pub(super) const ELECT_LEADERS: ApiRoute = ApiRoute::new::<ElectLeadersRequest>(
    0..=2,
    &[Since(1, &Fixed(1)), Structs(&[Text, Int32s]), Fixed(4)],
);
pub(super) const ALTER_REASSIGNMENTS: ApiRoute = ApiRoute::new::<AlterPartitionReassignmentsRequest>(
    0..=1,
    &[
        Fixed(4),
        Since(1, &Fixed(1)),
        Structs(&[Text, Structs(&[Fixed(4), Int32s])]),
    ],
);
pub(super) const LIST_REASSIGNMENTS: ApiRoute = ApiRoute::new::<ListPartitionReassignmentsRequest>(
    0..=0,
    &[Fixed(4), Structs(&[Text, Int32s])],
);
pub(super) const ALTER_LOG_DIRS: ApiRoute = ApiRoute::new::<AlterReplicaLogDirsRequest>(
    1..=2,
    &[Structs(&[Text, Structs(&[Text, Int32s])])],
);

impl RequestHandler for ElectLeadersRequest {
    fn handle(self, context: &RequestContext) -> ElectLeadersResponse {
        let topics = &context.broker.topics;
        // Asked about every partition, Kafka leaves out those that need no election.
        let wanted: Vec<(TopicName, Vec<i32>)> = match self.topic_partitions {
            Some(wanted) => wanted
                .into_iter()
                .map(|topic| (topic.topic, topic.partitions))
                .collect(),
            None => topics
                .all()
                .iter()
                .map(|topic| (text(&topic.name), Vec::new()))
                .collect(),
        };
        let results = wanted.into_iter().map(|(name, indexes)| {
            let partitions = indexes.into_iter().map(|index| {
                let code = topics
                    .partition(&name, index)
                    .err()
                    .unwrap_or(ErrorCode::ElectionNotNeeded);
                PartitionResult::default()
                    .with_partition_id(index)
                    .with_error_code(code.code())
                    .with_error_message(None)
            });
            ReplicaElectionResult::default()
                .with_partition_result(partitions.collect())
                .with_topic(name)
        });
        ElectLeadersResponse::default().with_replica_election_results(results.collect())
    }
}

impl RequestHandler for AlterPartitionReassignmentsRequest {
    fn handle(self, context: &RequestContext) -> AlterPartitionReassignmentsResponse {
        let responses = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let result = reassign(context.broker, &topic.name, wanted);
                ReassignablePartitionResponse::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(result.error_code())
                    .with_error_message(result.error_message())
            });
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(self.allow_replication_factor_change)
            .with_error_message(None)
            .with_responses(responses.collect())
    }
}

fn reassign(
    broker: &BrokerState,
    topic: &str,
    wanted: &ReassignablePartition,
) -> Result<(), ApiError> {
    broker.topics.partition(topic, wanted.partition_index)?;
    // No replicas means "cancel".
    check_replicas(
        wanted
            .replicas
            .as_ref()
            .ok_or(ErrorCode::NoReassignmentInProgress)?,
    )
}

impl RequestHandler for ListPartitionReassignmentsRequest {
    fn handle(self, _: &RequestContext) -> ListPartitionReassignmentsResponse {
        ListPartitionReassignmentsResponse::default().with_error_message(None)
    }
}

impl RequestHandler for AlterReplicaLogDirsRequest {
    fn handle(self, context: &RequestContext) -> AlterReplicaLogDirsResponse {
        let log_dir = context.broker.log_dir();
        let mut results = Vec::new();
        for dir in self.dirs {
            let is_ours = dir.path.as_str() == log_dir;
            results.extend(dir.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|index| {
                    let result = if is_ours {
                        context.broker.topics.partition(&topic.name, *index)
                    } else {
                        Err(ErrorCode::LogDirNotFound)
                    };
                    AlterReplicaLogDirPartitionResult::default()
                        .with_partition_index(*index)
                        .with_error_code(result.error_code())
                });
                AlterReplicaLogDirTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_topic_name(topic.name)
            }));
        }
        AlterReplicaLogDirsResponse::default().with_results(results)
    }
}

//! A request for every API and version, with something in each array. None of them waits.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::client::{Client, Producer, fetch_request, frame, msg, text};
use crate::groups_samples;
use crate::rig::TOPIC;

pub struct Sample {
    pub frame: Vec<u8>,
    pub version: i16,
    /// Reads the response, and fails unless it decodes exactly.
    pub receive: fn(&mut Client, i16),
}

pub fn of<R: Request>(version: i16, request: R) -> Sample {
    Sample {
        frame: frame(version, &request),
        version,
        receive: |client, version| drop(client.receive::<R::Response>(version)),
    }
}

pub fn two<T: Default + Clone>() -> Vec<T> {
    vec![T::default(); 2]
}

pub fn two_if<T: Default + Clone>(is_present: bool) -> Vec<T> {
    if is_present { two() } else { Vec::new() }
}

#[rustfmt::skip]
pub fn sample(key: ApiKey, v: i16) -> Sample {
    match key {
        ApiKey::Produce => of(v, Producer::plain().request(0, "value")),
        ApiKey::Fetch => {
            let forgotten = (v >= 7).then(|| msg!(fetch_request::ForgottenTopic { partitions: two() }));
            of(v, fetch_request(0, 0).with_forgotten_topics_data(forgotten.into_iter().collect()))
        }
        ApiKey::ListOffsets => of(v, msg!(ListOffsetsRequest { topics: vec![msg!(list_offsets_request::ListOffsetsTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::Metadata => {
            let topics = [TOPIC, "a b"].map(|name| msg!(metadata_request::MetadataRequestTopic { name: Some(text(name)) }));
            of(v, msg!(MetadataRequest { topics: Some(topics.into()) }))
        }
        ApiKey::FindCoordinator => of(v, msg!(FindCoordinatorRequest { coordinator_keys: two_if(v >= 4) })),
        ApiKey::ApiVersions => of(v, ApiVersionsRequest::default()),
        ApiKey::CreateTopics => {
            let assignments = vec![msg!(create_topics_request::CreatableReplicaAssignment { broker_ids: vec![BrokerId(1)] })];
            let configs = vec![msg!(create_topics_request::CreatableTopicConfig { name: text("segment.ms"), value: Some(text("1")) })];
            let topic = msg!(create_topics_request::CreatableTopic { name: text("new"), num_partitions: -1, replication_factor: -1, assignments: assignments, configs: configs });
            of(v, msg!(CreateTopicsRequest { topics: vec![topic], validate_only: true }))
        }
        ApiKey::DeleteTopics => of(v, msg!(DeleteTopicsRequest { topics: two_if(v >= 6), topic_names: two_if(v < 6) })),
        ApiKey::DeleteRecords => of(v, msg!(DeleteRecordsRequest { topics: vec![msg!(delete_records_request::DeleteRecordsTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::InitProducerId => of(v, msg!(InitProducerIdRequest { transactional_id: Some(text("id")), transaction_timeout_ms: 1000 })),
        ApiKey::OffsetForLeaderEpoch => of(v, msg!(OffsetForLeaderEpochRequest { topics: vec![msg!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: text(TOPIC), partitions: two() })] })),
        ApiKey::AddPartitionsToTxn => of(v, msg!(AddPartitionsToTxnRequest { v3_and_below_topics: vec![msg!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::AddOffsetsToTxn => of(v, msg!(AddOffsetsToTxnRequest { transactional_id: text("id") })),
        ApiKey::EndTxn => of(v, msg!(EndTxnRequest { transactional_id: text("id") })),
        ApiKey::DescribeConfigs => {
            let resource = |kind, name| msg!(describe_configs_request::DescribeConfigsResource { resource_type: kind, resource_name: text(name), configuration_keys: Some(vec![text("compression.type")]) });
            of(v, msg!(DescribeConfigsRequest { resources: vec![resource(2, TOPIC), resource(4, "1")], include_synonyms: true }))
        }
        ApiKey::AlterConfigs => of(v, msg!(AlterConfigsRequest { resources: vec![msg!(alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: text(TOPIC), configs: two() })] })),
        ApiKey::DescribeLogDirs => of(v, msg!(DescribeLogDirsRequest { topics: Some(vec![msg!(describe_log_dirs_request::DescribableLogDirTopic { topic: text(TOPIC), partitions: two() })]) })),
        ApiKey::CreatePartitions => {
            let assignments = vec![msg!(create_partitions_request::CreatePartitionsAssignment { broker_ids: two() })];
            of(v, msg!(CreatePartitionsRequest { topics: vec![msg!(create_partitions_request::CreatePartitionsTopic { name: text(TOPIC), count: 3, assignments: Some(assignments) })] }))
        }
        ApiKey::IncrementalAlterConfigs => of(v, msg!(IncrementalAlterConfigsRequest { resources: vec![msg!(incremental_alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: text(TOPIC), configs: two() })] })),
        ApiKey::DescribeCluster => of(v, DescribeClusterRequest::default()),
        other => groups_samples::sample(other, v),
    }
}

/// One for each version that the broker advertises, bar the Produce versions that Kafka dropped too.
pub fn advertised(client: &mut Client) -> Vec<Sample> {
    let mut samples = Vec::new();
    for api in client.call(4, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        let oldest = if key == ApiKey::Produce { 3 } else { api.min_version };
        samples.extend((oldest..=api.max_version).map(|version| sample(key, version)));
    }
    samples
}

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

/// The version after the library's last, whose new fields go `from_end` bytes before the end.
/// Its response is left to the comparison with Kafka, which has a decoder for it.
fn next_version(mut sample: Sample, from_end: usize, fields: &[u8]) -> Sample {
    let at = sample.frame.len() - from_end;
    sample.frame.splice(at..at, fields.iter().copied());
    let size = sample.frame.len() as u32 - 4;
    sample.frame[..4].copy_from_slice(&size.to_be_bytes());
    sample.frame[7] += 1;
    Sample {
        version: sample.version + 1,
        receive: |client, _| drop(client.receive_bytes()),
        ..sample
    }
}

#[rustfmt::skip]
pub fn sample(key: ApiKey, v: i16) -> Sample {
    match key {
        ApiKey::ApiVersions if v == 5 => next_version(sample(key, 4), 1, &[2, b'c', 0, 0, 0, 1]),
        ApiKey::DescribeLogDirs if v == 5 => next_version(sample(key, 4), 0, &[]),
        ApiKey::ListOffsets if v == 11 => next_version(sample(key, 10), 0, &[]),
        ApiKey::WriteTxnMarkers if v == 2 => next_version(sample(key, 1), 2, &[2]),
        ApiKey::Produce => of(v, Producer::plain().request(0, "value")),
        ApiKey::Fetch => {
            let forgotten = (v >= 7).then(|| msg!(fetch_request::ForgottenTopic { partitions: two() }));
            let mut request = fetch_request(0, 0);
            // A tagged field, with a list after it.
            request.topics[0].partitions[0].high_watermark = if v >= 18 { 1 } else { i64::MAX };
            of(v, request.with_forgotten_topics_data(forgotten.into_iter().collect()))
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
        ApiKey::AddPartitionsToTxn if v >= 4 => {
            let topics = vec![msg!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: text(TOPIC), partitions: two() })];
            of(v, msg!(AddPartitionsToTxnRequest { transactions: vec![msg!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction { topics: topics })] }))
        }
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
        ApiKey::DescribeTopicPartitions => of(v, msg!(DescribeTopicPartitionsRequest { topics: two(), cursor: Some(Default::default()) })),
        ApiKey::ListConfigResources => of(v, msg!(ListConfigResourcesRequest { resource_types: two_if(v >= 1) })),
        ApiKey::UpdateFeatures => of(v, msg!(UpdateFeaturesRequest { feature_updates: two() })),
        ApiKey::DescribeProducers => of(v, msg!(DescribeProducersRequest { topics: vec![msg!(describe_producers_request::TopicRequest { name: text(TOPIC), partition_indexes: two() })] })),
        ApiKey::DescribeTransactions => of(v, msg!(DescribeTransactionsRequest { transactional_ids: vec![text("id")] })),
        ApiKey::ListTransactions => of(v, msg!(ListTransactionsRequest { state_filters: two(), producer_id_filters: two(), transactional_id_pattern: (v >= 2).then(|| text("i.")) })),
        ApiKey::WriteTxnMarkers => {
            let topics = vec![msg!(write_txn_markers_request::WritableTxnMarkerTopic { name: text(TOPIC), partition_indexes: two() })];
            of(v, msg!(WriteTxnMarkersRequest { markers: vec![msg!(write_txn_markers_request::WritableTxnMarker { topics: topics })] }))
        }
        ApiKey::SaslHandshake => of(v, SaslHandshakeRequest::default()),
        ApiKey::SaslAuthenticate => of(v, SaslAuthenticateRequest::default()),
        ApiKey::DescribeAcls => of(v, DescribeAclsRequest::default()),
        ApiKey::CreateAcls => of(v, msg!(CreateAclsRequest { creations: two() })),
        ApiKey::DeleteAcls => of(v, msg!(DeleteAclsRequest { filters: two() })),
        ApiKey::CreateDelegationToken => of(v, msg!(CreateDelegationTokenRequest { renewers: two() })),
        ApiKey::RenewDelegationToken => of(v, RenewDelegationTokenRequest::default()),
        ApiKey::ExpireDelegationToken => of(v, ExpireDelegationTokenRequest::default()),
        ApiKey::DescribeDelegationToken => of(v, msg!(DescribeDelegationTokenRequest { owners: Some(two()) })),
        ApiKey::DescribeUserScramCredentials => of(v, msg!(DescribeUserScramCredentialsRequest { users: Some(two()) })),
        ApiKey::AlterUserScramCredentials => of(v, msg!(AlterUserScramCredentialsRequest { deletions: two(), upsertions: two() })),
        ApiKey::DescribeClientQuotas => of(v, msg!(DescribeClientQuotasRequest { components: two() })),
        ApiKey::AlterClientQuotas => of(v, msg!(AlterClientQuotasRequest { entries: vec![msg!(alter_client_quotas_request::EntryData { entity: two(), ops: two() })] })),
        ApiKey::ElectLeaders => of(v, msg!(ElectLeadersRequest { topic_partitions: Some(vec![msg!(elect_leaders_request::TopicPartitions { partitions: two() })]) })),
        ApiKey::AlterPartitionReassignments => {
            let partitions = vec![msg!(alter_partition_reassignments_request::ReassignablePartition { replicas: Some(two()) })];
            of(v, msg!(AlterPartitionReassignmentsRequest { topics: vec![msg!(alter_partition_reassignments_request::ReassignableTopic { name: text(TOPIC), partitions: partitions })] }))
        }
        ApiKey::ListPartitionReassignments => of(v, msg!(ListPartitionReassignmentsRequest { topics: Some(vec![msg!(list_partition_reassignments_request::ListPartitionReassignmentsTopics { partition_indexes: two() })]) })),
        ApiKey::AlterReplicaLogDirs => {
            let topics = vec![msg!(alter_replica_log_dirs_request::AlterReplicaLogDirTopic { partitions: two() })];
            of(v, msg!(AlterReplicaLogDirsRequest { dirs: vec![msg!(alter_replica_log_dirs_request::AlterReplicaLogDir { topics: topics })] }))
        }
        other => groups_samples::sample(other, v),
    }
}

/// One for each version that the broker advertises, bar the Produce versions that Kafka dropped
/// too.
pub fn advertised(client: &mut Client) -> Vec<Sample> {
    let mut samples = Vec::new();
    for api in client.call(4, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        let oldest = if key == ApiKey::Produce {
            3
        } else {
            api.min_version
        };
        samples.extend((oldest..=api.max_version).map(|version| sample(key, version)));
    }
    samples
}

//! `kafka-protocol`, which is generated from Kafka's own definitions, reads each request and writes
//! each response.

use std::sync::Arc;

use bytes::BytesMut;
use kafka_protocol::messages::{
    self as theirs, BrokerId, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use offtake_core::{NO_EPOCH, Partition};
use uuid::Uuid;

use super::*;

const ID: TopicId = [7; 16];

fn versions<R: Request>() -> std::ops::RangeInclusive<i16> {
    R::API.min_version..=R::API.max_version
}

fn name() -> TopicName {
    TopicName(StrBytes::from_static_str("orders"))
}

/// `value` from version `first` on.
fn since<T>(version: i16, first: i16, value: T, before: T) -> T {
    if version >= first { value } else { before }
}

fn as_read<T: Decodable + HeaderVersion, R: Request>(request: &R, version: i16) -> T {
    let mut bytes = Bytes::from(encode(request, version, 9, "me")).split_off(4);
    let header = RequestHeader::decode(&mut bytes, T::header_version(version)).unwrap();
    assert_eq!(
        (header.request_api_key, header.correlation_id),
        (R::API.key, 9)
    );
    assert_eq!(header.client_id.as_deref(), Some("me"));
    let read = T::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty(), "{} {version}", R::API.name);
    read
}

/// It also cuts the response short, wherever a field that is needed would be lost.
fn as_answered<R: Request, T: Encodable + HeaderVersion>(
    response: &T,
    version: i16,
) -> R::Response {
    let (mut bytes, header) = (BytesMut::new(), ResponseHeader::default());
    header
        .encode(&mut bytes, T::header_version(version))
        .unwrap();
    response.encode(&mut bytes, version).unwrap();
    let bytes = bytes.freeze().split_off(4);
    for length in 0..bytes.len().saturating_sub(5) {
        assert!(
            decode::<R>(&bytes.slice(..length), version).is_err(),
            "{length} of {version}"
        );
    }
    decode::<R>(&bytes, version).unwrap()
}

#[test]
fn fetch_in_every_version() {
    use theirs::fetch_response::{self as parts, FetchableTopicResponse, PartitionData};
    let topic = Arc::new(Topic {
        name: "orders".into(),
        id: ID,
    });
    let key = |number| PartitionKey {
        topic: topic.clone(),
        number,
    };
    let request = Fetch {
        options: FetchOptions {
            max_wait: Duration::from_millis(250),
            min_bytes: 1,
            max_bytes: usize::MAX,
            max_partition_bytes: 1000,
            committed_only: true,
            rack: "west".into(),
        },
        session_id: 5,
        session_epoch: 6,
        wanted: vec![Wanted {
            key: key(3),
            offset: 1 << 40,
            leader_epoch: 8,
        }],
        forgotten: vec![key(4)],
        has_ids: true,
    };
    for version in versions::<Fetch>() {
        let read: theirs::FetchRequest = as_read(&request, version);
        assert_eq!(
            (read.max_wait_ms, read.max_bytes, read.isolation_level),
            (250, i32::MAX, 1)
        );
        assert_eq!(
            (read.session_id, read.session_epoch),
            since(version, 7, (5, 6), (0, -1))
        );
        assert_eq!(read.forgotten_topics_data.len(), since(version, 7, 1, 0));
        assert_eq!(&*read.rack_id, since(version, 11, "west", ""));
        let (asked, wanted) = (&read.topics[0], &read.topics[0].partitions[0]);
        assert_eq!(
            (asked.topic.as_str(), asked.topic_id.into_bytes()),
            since(version, 13, ("", ID), ("orders", NO_TOPIC_ID))
        );
        assert_eq!(
            (
                wanted.partition,
                wanted.fetch_offset,
                wanted.partition_max_bytes
            ),
            (3, 1 << 40, 1000)
        );
        assert_eq!(wanted.current_leader_epoch, since(version, 9, 8, -1));

        let aborted = parts::AbortedTransaction::default()
            .with_producer_id(2.into())
            .with_first_offset(30);
        let mut partition = PartitionData::default()
            .with_partition_index(3)
            .with_high_watermark(50)
            .with_last_stable_offset(40)
            .with_aborted_transactions(Some(vec![aborted]))
            .with_preferred_read_replica(BrokerId(since(version, 11, 2, -1)))
            .with_records(Some(Bytes::from_static(b"batches")));
        if version >= 12 {
            partition.current_leader.leader_epoch = 9;
        }
        let answered = FetchableTopicResponse::default()
            .with_topic(asked.topic.clone())
            .with_topic_id(asked.topic_id)
            .with_partitions(vec![partition]);
        let response = theirs::FetchResponse::default()
            .with_throttle_time_ms(70)
            .with_responses(vec![answered]);
        let response = as_answered::<Fetch, _>(&response, version);
        assert_eq!(response.throttle.as_millis(), since(version, 8, 70, 0));
        let expected = FetchedPartition {
            number: 3,
            error_code: 0,
            high_watermark: 50,
            last_stable_offset: 40,
            aborted: vec![AbortedTransaction {
                producer_id: 2,
                first_offset: 30,
            }],
            preferred_replica: since(version, 11, Some(2), None),
            batches: Bytes::from_static(b"batches"),
        };
        let topic = since(
            version,
            13,
            TopicRef::Id(ID),
            TopicRef::Name("orders".into()),
        );
        assert_eq!(response.topics, [(topic, vec![expected])]);
    }
}

#[test]
fn metadata_in_every_version() {
    use theirs::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };
    for version in versions::<MetadataRequest>() {
        let all: theirs::MetadataRequest = as_read(&MetadataRequest { topics: None }, version);
        assert_eq!((all.topics, all.allow_auto_topic_creation), (None, false));
        let topics = Some(vec!["orders".into()]);
        let one: theirs::MetadataRequest = as_read(&MetadataRequest { topics }, version);
        assert_eq!(one.topics.unwrap()[0].name, Some(name()));

        let partition = |number, leader| {
            MetadataResponsePartition::default()
                .with_partition_index(number)
                .with_leader_id(BrokerId(leader))
                .with_leader_epoch(4)
                .with_replica_nodes(vec![BrokerId(1), BrokerId(2)])
        };
        let topic = MetadataResponseTopic::default()
            .with_name(Some(name()))
            .with_topic_id(Uuid::from_bytes(ID))
            .with_partitions(vec![partition(1, -1), partition(0, 2)]);
        let broker = MetadataResponseBroker::default()
            .with_node_id(BrokerId(2))
            .with_host("b".into())
            .with_port(9092);
        let response = theirs::MetadataResponse::default()
            .with_brokers(vec![broker])
            .with_cluster_id(Some("cluster".into()))
            .with_topics(vec![topic]);
        let metadata = as_answered::<MetadataRequest, _>(&response, version);
        assert_eq!(
            (&*metadata.cluster_id, metadata.brokers[&2].port),
            ("cluster", 9092)
        );
        let topic = &metadata.topics["orders"];
        assert_eq!(topic.id, since(version, 10, ID, NO_TOPIC_ID));
        let leader = Leader {
            broker: 2,
            epoch: since(version, 7, 4, NO_EPOCH),
        };
        assert_eq!([topic.leader(0), topic.leader(1)], [Some(leader), None]);
    }
}

#[test]
fn offsets_in_every_version() {
    use theirs::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
    use theirs::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
    let partition = Partition::new("orders", 3);
    for version in versions::<ListOffsets>() {
        let request = ListOffsets {
            committed_only: true,
            asked: vec![(partition.clone(), 8, -2)],
        };
        let read: theirs::ListOffsetsRequest = as_read(&request, version);
        let asked = &read.topics[0].partitions[0];
        assert_eq!(
            (read.isolation_level, asked.partition_index, asked.timestamp),
            (1, 3, -2)
        );
        assert_eq!(asked.current_leader_epoch, since(version, 4, 8, -1));

        let answer = ListOffsetsPartitionResponse::default()
            .with_partition_index(3)
            .with_timestamp(5)
            .with_offset(6);
        let topic = ListOffsetsTopicResponse::default()
            .with_name(name())
            .with_partitions(vec![answer]);
        let response = theirs::ListOffsetsResponse::default().with_topics(vec![topic]);
        let expected = ListedOffset {
            partition: partition.clone(),
            error_code: 0,
            offset: 6,
            timestamp_ms: 5,
        };
        assert_eq!(
            as_answered::<ListOffsets, _>(&response, version),
            [expected]
        );
    }
    for version in versions::<OffsetForLeaderEpoch>() {
        let request = OffsetForLeaderEpoch(vec![(partition.clone(), 8, 7)]);
        let read: theirs::OffsetForLeaderEpochRequest = as_read(&request, version);
        let asked = &read.topics[0].partitions[0];
        assert_eq!(
            (
                asked.partition,
                asked.current_leader_epoch,
                asked.leader_epoch
            ),
            (3, 8, 7)
        );

        let answer = EpochEndOffset::default()
            .with_partition(3)
            .with_end_offset(60);
        let topic = OffsetForLeaderTopicResult::default()
            .with_topic(name())
            .with_partitions(vec![answer]);
        let response = theirs::OffsetForLeaderEpochResponse::default().with_topics(vec![topic]);
        let expected = EpochEnd {
            error_code: 0,
            partition: partition.clone(),
            end: 60,
        };
        assert_eq!(
            as_answered::<OffsetForLeaderEpoch, _>(&response, version),
            [expected]
        );
    }
}

#[test]
fn a_length_that_claims_two_billion_entries_is_refused() {
    let bytes = Bytes::from([&[0; 4][..], &i32::MAX.to_be_bytes(), &[0; 64]].concat());
    assert!(decode::<Fetch>(&bytes, 4).is_err());
    assert!(decode::<MetadataRequest>(&bytes, 4).is_err());
    assert!(decode::<ListOffsets>(&bytes, 2).is_err());
}

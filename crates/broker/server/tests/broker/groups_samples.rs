//! The samples of the group and offset APIs.

use std::io::Read;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::client::{Client, frame, msg, text};
use crate::rig::TOPIC;
use crate::samples::{Sample, of, two, two_if};

/// For a version that the library lacks: the one before, with the id of no topic in the place of
/// our topic's name. The suite has Kafka's own decoders read these responses.
fn newest<R: Request>(version: i16, request: R) -> Sample {
    let mut frame = frame(version - 1, &request);
    frame[6..8].copy_from_slice(&version.to_be_bytes());
    if let Some(place) = frame
        .windows(TOPIC.len())
        .position(|bytes| bytes == TOPIC.as_bytes())
    {
        frame.splice(place - 1..place + TOPIC.len(), [9; 16]);
    }
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    let receive = |client: &mut Client, _| {
        let mut size = [0; 4];
        client.0.read_exact(&mut size).unwrap();
        client
            .0
            .read_exact(&mut vec![0; u32::from_be_bytes(size) as usize])
            .unwrap();
    };
    Sample {
        frame,
        version,
        receive,
    }
}

fn any<R: Request>(version: i16, request: R) -> Sample {
    if version > R::VERSIONS.max {
        newest(version, request)
    } else {
        of(version, request)
    }
}

#[rustfmt::skip]
pub fn sample(key: ApiKey, v: i16) -> Sample {
    match key {
        ApiKey::OffsetCommit => any(v, msg!(OffsetCommitRequest { topics: vec![msg!(offset_commit_request::OffsetCommitRequestTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::OffsetFetch if v < 8 => of(v, msg!(OffsetFetchRequest { topics: Some(vec![msg!(offset_fetch_request::OffsetFetchRequestTopic { name: text(TOPIC), partition_indexes: two() })]) })),
        ApiKey::OffsetFetch => {
            let topics = vec![msg!(offset_fetch_request::OffsetFetchRequestTopics { name: text(TOPIC), partition_indexes: two() })];
            any(v, msg!(OffsetFetchRequest { groups: vec![msg!(offset_fetch_request::OffsetFetchRequestGroup { topics: Some(topics) })] }))
        }
        ApiKey::JoinGroup => of(v, msg!(JoinGroupRequest { group_id: text(&format!("group {v}")), session_timeout_ms: 9000, member_id: text("unknown"), protocol_type: text("consumer"), protocols: two() })),
        ApiKey::Heartbeat => of(v, HeartbeatRequest::default()),
        ApiKey::LeaveGroup => of(v, msg!(LeaveGroupRequest { members: two_if(v >= 3) })),
        ApiKey::SyncGroup => of(v, msg!(SyncGroupRequest { assignments: two() })),
        ApiKey::DescribeGroups => of(v, msg!(DescribeGroupsRequest { groups: two() })),
        ApiKey::ListGroups => of(v, msg!(ListGroupsRequest { states_filter: two_if(v >= 4), types_filter: two_if(v >= 5) })),
        ApiKey::TxnOffsetCommit => any(v, msg!(TxnOffsetCommitRequest { topics: vec![msg!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::DeleteGroups => any(v, msg!(DeleteGroupsRequest { groups_names: two() })),
        ApiKey::OffsetDelete => of(v, msg!(OffsetDeleteRequest { topics: vec![msg!(offset_delete_request::OffsetDeleteRequestTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::ConsumerGroupHeartbeat => {
            let owned = msg!(consumer_group_heartbeat_request::TopicPartitions { partitions: two() });
            of(v, msg!(ConsumerGroupHeartbeatRequest { group_id: text("g"), member_id: text("m"), member_epoch: 1, subscribed_topic_names: Some(two()), subscribed_topic_regex: (v >= 1).then(|| text("e.*")), topic_partitions: Some(vec![owned]) }))
        }
        ApiKey::ConsumerGroupDescribe => of(v, msg!(ConsumerGroupDescribeRequest { group_ids: two() })),
        other => panic!("{other:?} is advertised and has no sample"),
    }
}

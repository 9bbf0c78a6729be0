//! The samples of the group and offset APIs.

use kafka_protocol::messages::*;

use crate::client::{msg, text};
use crate::rig::TOPIC;
use crate::samples::{Sample, of, two, two_if};

#[rustfmt::skip]
pub fn sample(key: ApiKey, v: i16) -> Sample {
    match key {
        ApiKey::OffsetCommit => of(v, msg!(OffsetCommitRequest { topics: vec![msg!(offset_commit_request::OffsetCommitRequestTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::OffsetFetch if v < 8 => of(v, msg!(OffsetFetchRequest { topics: Some(vec![msg!(offset_fetch_request::OffsetFetchRequestTopic { name: text(TOPIC), partition_indexes: two() })]) })),
        ApiKey::OffsetFetch => {
            let topics = vec![msg!(offset_fetch_request::OffsetFetchRequestTopics { name: text(TOPIC), partition_indexes: two() })];
            of(v, msg!(OffsetFetchRequest { groups: vec![msg!(offset_fetch_request::OffsetFetchRequestGroup { topics: Some(topics) })] }))
        }
        ApiKey::JoinGroup => of(v, msg!(JoinGroupRequest { group_id: text(&format!("group {v}")), session_timeout_ms: 9000, member_id: text("unknown"), protocol_type: text("consumer"), protocols: two() })),
        ApiKey::Heartbeat => of(v, HeartbeatRequest::default()),
        ApiKey::LeaveGroup => of(v, msg!(LeaveGroupRequest { members: two_if(v >= 3) })),
        ApiKey::SyncGroup => of(v, msg!(SyncGroupRequest { assignments: two() })),
        ApiKey::DescribeGroups => of(v, msg!(DescribeGroupsRequest { groups: two() })),
        ApiKey::ListGroups => of(v, msg!(ListGroupsRequest { states_filter: two_if(v >= 4), types_filter: two_if(v >= 5) })),
        ApiKey::TxnOffsetCommit => of(v, msg!(TxnOffsetCommitRequest { topics: vec![msg!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: text(TOPIC), partitions: two() })] })),
        ApiKey::DeleteGroups => of(v, msg!(DeleteGroupsRequest { groups_names: two() })),
        ApiKey::OffsetDelete => of(v, msg!(OffsetDeleteRequest { topics: vec![msg!(offset_delete_request::OffsetDeleteRequestTopic { name: text(TOPIC), partitions: two() })] })),
        other => panic!("{other:?} is advertised and has no sample"),
    }
}

//! The requests of consumer groups and their offsets.

mod by_hand;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
pub(super) mod settings;
mod sync_group;
mod txn_offset_commit;

use std::collections::BTreeMap;

use uuid::Uuid;

use super::Route;
use super::call::Call;
use crate::coordinator::consumer_group::PartitionId;

pub(super) const ROUTES: &[Route] = &[
    consumer_group_describe::ROUTE,
    consumer_group_heartbeat::ROUTE,
    delete_groups::ROUTE,
    describe_groups::ROUTE,
    heartbeat::ROUTE,
    join_group::ROUTE,
    leave_group::ROUTE,
    list_groups::ROUTE,
    offset_commit::ROUTE,
    offset_delete::ROUTE,
    offset_fetch::ROUTE,
    sync_group::ROUTE,
    txn_offset_commit::ROUTE,
];

/// With no access control anyone may do all that can be done to a group: a bit for each of Kafka's
/// READ, DELETE, DESCRIBE, DESCRIBE_CONFIGS and ALTER_CONFIGS.
fn authorized_operations(is_asked: bool) -> i32 {
    if is_asked { 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11 } else { i32::MIN }
}

/// As Java prints an address.
fn client_host(call: &Call) -> String {
    format!("/{}", call.peer.remote.ip())
}

fn by_topic<'a>(partitions: impl Iterator<Item = &'a PartitionId>) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for (topic, index) in partitions {
        topics.entry(Uuid::from_u128(*topic)).or_default().push(*index);
    }
    topics.into_iter()
}

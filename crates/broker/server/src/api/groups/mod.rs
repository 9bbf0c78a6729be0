//! The requests of consumer groups and their offsets.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod newest_versions;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
pub(super) mod settings;
mod sync_group;
mod txn_offset_commit;

use super::route::ApiRoute;

pub(super) const ROUTES: &[ApiRoute] = &[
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

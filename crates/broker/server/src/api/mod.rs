//! The requests, a file each.
//!
//! `dispatch` finds a request's `route` in the table in `routes`. To serve another API, add its
//! file and one row there.

mod absent;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod api_versions;
mod context;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod dispatch;
mod end_txn;
mod features;
mod fetch;
mod fetch_response;
mod find_coordinator;
mod groups;
mod incremental_alter_configs;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod list_transactions;
mod metadata;
mod offset_for_leader_epoch;
mod operations;
mod prelude;
mod produce;
mod request;
mod route;
mod routes;
mod update_features;
mod write_txn_markers;

pub(crate) use self::context::Peer;
pub(crate) use self::dispatch::dispatch;
pub use self::dispatch::is_valid_request;
pub(crate) use self::request::RawRequest;
pub(crate) use self::route::{Deferred, Reply};

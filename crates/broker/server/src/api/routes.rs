//! The table that decides both what is advertised and what is served.

use super::route::ApiRoute;
use super::{
    absent, add_offsets_to_txn, add_partitions_to_txn, alter_configs, create_partitions,
    create_topics, delete_records, delete_topics, describe_cluster, describe_configs,
    describe_log_dirs, describe_producers, describe_topic_partitions, describe_transactions,
    end_txn, fetch, find_coordinator, groups, incremental_alter_configs, init_producer_id,
    list_config_resources, list_offsets, list_transactions, metadata, offset_for_leader_epoch,
    produce, update_features, write_txn_markers,
};

const ROUTES: &[ApiRoute] = &[
    produce::ROUTE,
    fetch::ROUTE,
    list_offsets::ROUTE,
    metadata::ROUTE,
    find_coordinator::ROUTE,
    create_topics::ROUTE,
    delete_topics::ROUTE,
    delete_records::ROUTE,
    init_producer_id::ROUTE,
    offset_for_leader_epoch::ROUTE,
    add_partitions_to_txn::ROUTE,
    add_offsets_to_txn::ROUTE,
    end_txn::ROUTE,
    describe_configs::ROUTE,
    alter_configs::ROUTE,
    describe_log_dirs::ROUTE,
    create_partitions::ROUTE,
    incremental_alter_configs::ROUTE,
    describe_cluster::ROUTE,
    describe_producers::ROUTE,
    describe_topic_partitions::ROUTE,
    describe_transactions::ROUTE,
    list_config_resources::ROUTE,
    list_transactions::ROUTE,
    update_features::ROUTE,
    write_txn_markers::ROUTE,
];

/// Every route but that of ApiVersions, which lists these.
pub(super) fn listed() -> impl Iterator<Item = &'static ApiRoute> {
    ROUTES.iter().chain(groups::ROUTES).chain(absent::ROUTES)
}

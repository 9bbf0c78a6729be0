//! Kafka as a source and as a destination. Only `ffi`, which wraps librdkafka, holds `unsafe` code.
//!
//! A source asks about the cluster and fetches with Offtake's own client, or else with a librdkafka
//! client for each of the two. The group's member is always a client of its own, and fetches
//! nothing. So a slow sink never costs the membership.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod acl;
mod admin;
mod admission;
mod client_file;
mod client_setup;
mod cluster;
mod connection_error;
mod destination;
mod error_class;
mod fetch_size;
#[allow(unsafe_code)]
mod ffi;
mod first_records;
mod group_members;
mod group_mirror;
mod group_offsets;
mod lag_monitor;
mod lookup;
mod member;
mod native;
mod producer;
mod producer_properties;
mod properties;
mod read_error;
mod read_range;
mod reader;
mod retention;
mod scan;
mod security;
mod source;
mod tokens;
mod watchdog;

pub use admin::{
    Admin, ClusterReport, Disk, PartitionSurvey, RequiredAcl, TombstoneRisk, TopicSurvey,
    parse_log_dirs,
};
pub use admission::AdmissionError;
pub use client_file::read_client_properties;
pub use cluster::{Cluster, ClusterMetadata};
pub use destination::{TargetCluster, Topic, record_bytes, sizes};
pub use ffi::{OffsetQuery, Setting, SettingOrigin, Settings};
pub use group_offsets::{GroupOffsets, TransactionOffsets};
pub use lag_monitor::{LagMonitor, LagSample};
pub use native::{is_served_natively, reason_for_librdkafka};
pub use producer::{Message, Producer};
pub use producer_properties::check_producer_property;
pub use properties::check_source_property;
pub use retention::{Retention, RetentionHeadroom};
pub use scan::scan_topic;
pub use security::{
    is_secret_property, names_a_file, read_jks, translate_properties, translate_property,
};
pub use source::KafkaSource;

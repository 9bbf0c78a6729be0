//! librdkafka behind a safe API. Only `ffi` holds `unsafe` code.
//!
//! A source is up to three clients. One asks about the cluster, one fetches, and one is the group's
//! member and fetches nothing. So a slow sink never costs the membership, and fetching can use
//! librdkafka's batch call, which is unsound together with rebalancing.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod acl;
mod admin;
mod admission;
mod cluster;
mod connection_error;
mod destination;
mod error_class;
mod fetch_size;
#[allow(unsafe_code)]
mod ffi;
mod group_members;
mod group_mirror;
mod group_offsets;
mod lag_monitor;
mod member;
mod producer;
mod producer_properties;
mod properties;
mod read_range;
mod reader;
mod retention;
mod scan;
mod security;
mod source;
mod watchdog;

pub use admin::{
    Admin, ClusterReport, Disk, PartitionSurvey, RequiredAcl, TombstoneRisk, TopicSurvey,
    parse_log_dirs,
};
pub use admission::AdmissionError;
pub use cluster::{Cluster, ClusterMetadata};
pub use destination::{TargetCluster, Topic, record_bytes, sizes};
pub use ffi::{OffsetQuery, Setting, SettingOrigin, Settings};
pub use group_offsets::{GroupOffsets, TransactionOffsets};
pub use lag_monitor::{LagMonitor, LagSample};
pub use producer::{Message, Producer};
pub use producer_properties::check_producer_property;
pub use properties::check_source_property;
pub use retention::{Retention, RetentionHeadroom};
pub use scan::scan_topic;
pub use security::{read_client_properties, read_jks};
pub use source::KafkaSource;

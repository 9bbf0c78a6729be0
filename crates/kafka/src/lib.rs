//! librdkafka behind a safe face. Only `native` holds `unsafe` code.
//!
//! A source is up to three clients. One asks about the cluster, one fetches, and one is the group's member and fetches
//! nothing. So a slow sink never costs the membership, and fetching can use librdkafka's batch call, which is
//! unsound together with rebalancing.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod admin;
mod cluster;
mod complaint;
mod deputy;
mod destination;
mod error_class;
mod fetch_size;
mod group_mirror;
mod group_offsets;
mod letter_topic;
mod lookout;
mod member;
#[allow(unsafe_code)]
mod native;
mod position_topic;
mod producer;
mod producer_properties;
mod properties;
mod reading;
mod retention;
mod security;
mod sink;
mod sink_store;
mod source;
mod source_evidence;

pub use admin::{Admin, Disk, Need, PartitionSurvey, Survey, TombstoneRisk, TopicSurvey, parse_log_dirs};
pub use cluster::{Cluster, Layout};
pub use destination::{Destination, Topic, record_bytes};
pub use group_offsets::GroupOffsets;
pub use letter_topic::LetterTopic;
pub use lookout::{Lookout, Sighting};
pub use native::{Setting, SettingOrigin, Settings};
pub use producer::{Message, Producer};
pub use producer_properties::check_producer_property;
pub use properties::check_source_property;
pub use retention::{Margin, Retention};
pub use security::{read_client_properties, read_jks};
pub use sink::TopicSink;
pub use source::KafkaSource;

//! The settings of the Kafka sink.

use offtake_core::{Partitioner, ProducerSettings, Template};

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub producer: ProducerSettings,
    pub topic: Template,
    pub partitioner: Partitioner,
    /// Whether a hash sends records without a key anywhere, rather than after their source
    /// partition.
    pub scatters_keyless: bool,
    pub kept: Kept,
}

/// What of a record passes through besides its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    pub key: bool,
    pub headers: bool,
    pub timestamp: bool,
}

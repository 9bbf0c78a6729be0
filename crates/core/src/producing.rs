//! The settings of whatever writes to Kafka.

use std::collections::BTreeMap;

use crate::{Keyword, Secret, SourceSettings};

#[derive(Clone, Debug, PartialEq)]
pub struct ProducerSettings {
    pub brokers: Vec<String>,
    pub properties: BTreeMap<String, Secret>,
}

impl ProducerSettings {
    /// Writes to the source's cluster, and logs in as the source does.
    pub fn beside(source: &SourceSettings) -> Self {
        let mut properties = source.properties.clone();
        properties.retain(|name, _| {
            [
                "security.",
                "sasl.",
                "ssl.",
                "enable.ssl.",
                "enable.sasl.",
                "https.",
                "socket.",
                "broker.address.",
            ]
            .iter()
            .any(|kind| name.starts_with(kind))
        });
        Self {
            brokers: source.brokers.clone(),
            properties,
        }
    }

    pub fn is_idempotent(&self) -> bool {
        self.properties
            .get("enable.idempotence")
            .is_none_or(|value| !matches!(value.0.to_lowercase().as_str(), "false" | "f" | "0"))
    }

    /// Whether `brokers` are written as the same cluster. Other spellings of it show only on
    /// connecting.
    pub fn is_at(&self, brokers: &[String]) -> bool {
        self.brokers.iter().any(|broker| brokers.contains(broker))
    }
}

/// Under a hash, a record without a key follows its source partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    Murmur2,
    Crc32,
    Fnv1a,
    Random,
    Source,
    Fixed(i32),
}

impl Keyword for Partitioner {
    const KEYWORDS: &[(&str, Self)] = &[
        ("murmur2", Self::Murmur2),
        ("crc32", Self::Crc32),
        ("fnv1a", Self::Fnv1a),
        ("random", Self::Random),
        ("source", Self::Source),
    ];
}

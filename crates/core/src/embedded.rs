use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Plan, SinkSettings};

/// Stands in a list of brokers for the built-in one, whose address is known only once it runs.
pub const EMBEDDED: &str = "embedded";

/// The built-in broker that the pipelines of a file share. Settings go by Kafka's names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EmbeddedBroker {
    pub data_dir: PathBuf,
    /// `None` is a free port on loopback.
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub settings: BTreeMap<String, String>,
    pub topics: Vec<EmbeddedTopic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EmbeddedTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub settings: BTreeMap<String, String>,
    /// A file whose lines are the topic's first records.
    pub sample: Option<PathBuf>,
}

impl Plan {
    pub fn uses_embedded_broker(&self) -> bool {
        self.source.brokers == [EMBEDDED] || self.sink.topics().any(|sink| sink.producer.brokers == [EMBEDDED])
    }

    /// Puts the running broker's address wherever the plan says `embedded`.
    pub fn place_broker(&mut self, address: &str) {
        let sinks = self.sink.leaves_mut().into_iter().filter_map(|sink| {
            if let SinkSettings::Kafka(sink) = sink { Some(&mut sink.producer.brokers) } else { None }
        });
        for broker in sinks.flatten().chain(&mut self.source.brokers).filter(|broker| *broker == EMBEDDED) {
            *broker = address.to_owned();
        }
    }
}

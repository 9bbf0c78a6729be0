//! The settings of the built-in broker, where a pipeline runs it in its own process.

use std::collections::BTreeMap;
use std::path::PathBuf;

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

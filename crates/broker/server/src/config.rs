//! What a caller says to start a broker.

use std::collections::BTreeMap;
use std::path::PathBuf;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9092";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub data_dir: PathBuf,
    /// `HOST:PORT`. Port 0 takes any free port.
    pub listen: String,
    /// The `HOST:PORT` that clients are told to use. By default, the one they came in by.
    pub advertise: Option<String>,
    /// Broker settings, by Kafka's names.
    pub settings: BTreeMap<String, String>,
    pub topics: Vec<TopicSpec>,
}

impl Config {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: DEFAULT_LISTEN.to_owned(),
            advertise: None,
            settings: BTreeMap::new(),
            topics: Vec::new(),
        }
    }
}

/// A topic to create at the start. One that exists gets these settings and any further partitions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicSpec {
    pub name: String,
    /// By default, `num.partitions`.
    pub partitions: Option<i32>,
    pub settings: BTreeMap<String, String>,
    /// A small file whose lines become the first records of partition 0.
    pub sample: Option<PathBuf>,
}

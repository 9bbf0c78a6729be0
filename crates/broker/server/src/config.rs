use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::SettingError;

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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("`{0}` is not an address; write HOST:PORT, such as {DEFAULT_LISTEN}")]
    Address(String),
    #[error("cannot listen on {address}: {cause}; stop what is using it or choose another address")]
    Listen { address: String, cause: io::Error },
    /// `address` is where the other broker listens, once it does.
    #[error("another broker is using {}; stop it or choose another data folder", data_dir.display())]
    Locked { data_dir: PathBuf, address: Option<SocketAddr> },
    #[error("cannot set up topic `{name}`: {problem}")]
    Topic { name: String, problem: String },
    #[error("cannot start a thread: {0}; raise the limit on processes")]
    Thread(io::Error),
    #[error(transparent)]
    Storage(#[from] offtake_log::Error),
}

impl Error {
    /// Whether the configuration is at fault, rather than the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Setting(_) | Self::Address(_))
    }
}

/// Splits `HOST:PORT`, where an IPv6 host is in brackets. Nothing is looked up.
pub fn check_address(address: &str) -> Result<(&str, u16), Error> {
    let split = || {
        let (host, port) = address.rsplit_once(':')?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or((!host.contains(':')).then_some(host))?;
        let is_host = (1..=255).contains(&host.len()) && !host.contains(['/', ' ']);
        is_host.then_some((host, port.parse().ok()?))
    };
    split().ok_or_else(|| Error::Address(address.to_owned()))
}

/// Checks that a topic may have this name.
pub fn check_topic_name(name: &str) -> Result<(), Error> {
    crate::topics::check_name(name).map_err(|failure| Error::Topic { name: name.to_owned(), problem: failure.message })
}

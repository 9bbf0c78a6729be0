//! How the everyday commands find Kafka.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use offtake_core::{FatalError, ProducerSettings, Secret};

#[derive(Args)]
pub struct Connection {
    /// Addresses, with commas between them [default: localhost:9092]
    #[arg(long, short, global = true, value_delimiter = ',', value_name = "HOST:PORT")]
    brokers: Vec<String>,
    /// A librdkafka property; may be repeated
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// A client's property file, as kcat or Java takes it
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn read_file(path: &Path) -> Result<BTreeMap<String, String>, FatalError> {
    let read = offtake_config::read_text(path).map_err(|(why, remedy)| format!(" {why}; {remedy}"));
    let properties =
        read.and_then(|text| offtake_kafka::read_client_properties(&text).map_err(|why| format!(": {why}")));
    properties.map_err(|why| FatalError::usage(format!("{}{why}", path.display())))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,/".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

impl Connection {
    /// For a command that is suggested. Properties are left out, since they may be secrets.
    pub fn as_options(&self) -> String {
        let brokers = (!self.brokers.is_empty()).then(|| format!(" --brokers {}", shell_word(&self.brokers.join(","))));
        let config = self.config.as_ref().map(|path| format!(" --config {}", shell_word(&path.to_string_lossy())));
        brokers.into_iter().chain(config).collect()
    }

    pub fn settings(&self) -> Result<ProducerSettings, FatalError> {
        let from_file = self.config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let mut properties: BTreeMap<_, _> = from_file.into_iter().map(|(name, value)| (name, Secret(value))).collect();
        for pair in &self.properties {
            // The text is not shown, since it may be a secret.
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| FatalError::usage("a property has no `=`; write each as KEY=VALUE"))?;
            properties.insert(name.trim().to_owned(), Secret(value.trim().to_owned()));
        }
        let listed = [properties.remove("bootstrap.servers"), properties.remove("metadata.broker.list")]
            .into_iter()
            .flatten()
            .next();
        let (origin, addresses) = match listed {
            _ if !self.brokers.is_empty() => ("--brokers", self.brokers.join(",")),
            Some(listed) => ("bootstrap.servers", listed.0),
            None => ("--brokers", "localhost:9092".to_owned()),
        };
        let brokers = offtake_config::parse_brokers(&addresses).ok_or_else(|| {
            FatalError::usage(format!(
                "`{origin}` is no list of addresses; write HOST:PORT, without quotes and with commas between them"
            ))
        })?;
        Ok(ProducerSettings { brokers, properties })
    }
}

//! How a command without a pipeline file finds Kafka: from addresses, properties and a client's
//! property file.

use std::collections::BTreeMap;
use std::path::Path;

use offtake_core::{FatalError, ProducerSettings, Secret};

const DEFAULT_BROKER: &str = "localhost:9092";

/// Where they disagree, the earlier field wins.
pub struct ConnectionOptions<'a> {
    pub brokers: &'a [String],
    /// Each is `KEY=VALUE`.
    pub properties: &'a [String],
    /// A client's property file, as kcat or Java takes it.
    pub config: Option<&'a Path>,
}

impl ConnectionOptions<'_> {
    /// For a command that is suggested. Properties are left out, since they may be secrets.
    pub(crate) fn as_flags(&self) -> String {
        let mut flags = String::new();
        if !self.brokers.is_empty() {
            flags += &format!(" --brokers {}", quoted(&self.brokers.join(",")));
        }
        if let Some(path) = self.config {
            flags += &format!(" --config {}", quoted(&path.to_string_lossy()));
        }
        flags
    }

    pub fn settings(&self) -> Result<ProducerSettings, FatalError> {
        let mut properties = match self.config {
            Some(path) => read_properties(path)?,
            None => BTreeMap::new(),
        };
        let mut given = BTreeMap::new();
        for pair in self.properties {
            // The text is not shown, since it may be a secret.
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                FatalError::usage("a property has no `=`; write each as KEY=VALUE")
            })?;
            given.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        let given = offtake_kafka::translate_properties(&given)
            .map_err(|why| FatalError::usage(why.to_string()))?;
        properties.extend(given.into_iter().map(|(name, value)| (name, Secret(value))));
        let bootstrap_servers = properties.remove("bootstrap.servers");
        let broker_list = properties.remove("metadata.broker.list");
        let brokers = if !self.brokers.is_empty() {
            parse_brokers("--brokers", &self.brokers.join(","))?
        } else if let Some(listed) = bootstrap_servers.or(broker_list) {
            parse_brokers("bootstrap.servers", &listed.0)?
        } else {
            parse_brokers("--brokers", DEFAULT_BROKER)?
        };
        Ok(ProducerSettings {
            brokers,
            properties,
        })
    }
}

fn read_properties(path: &Path) -> Result<BTreeMap<String, Secret>, FatalError> {
    let file = path.display();
    let text = offtake_config::read_text(path)
        .map_err(|(why, remedy)| FatalError::usage(format!("{file} {why}; {remedy}")))?;
    let properties = offtake_kafka::read_client_properties(&text)
        .map_err(|why| FatalError::usage(format!("{file}: {why}")))?;
    Ok(properties
        .into_iter()
        .map(|(name, value)| (name, Secret(value)))
        .collect())
}

/// `origin` is the flag or the property that gave the addresses.
fn parse_brokers(origin: &str, addresses: &str) -> Result<Vec<String>, FatalError> {
    offtake_config::parse_brokers(addresses).ok_or_else(|| {
        FatalError::usage(format!(
            "`{origin}` is no list of addresses; write HOST:PORT, without quotes and with commas \
             between them"
        ))
    })
}

/// For a shell. Unlike `shell_word`, it leaves a list of `HOST:PORT` without quotes.
fn quoted(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-:,/".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        offtake_core::text::shell_word(text)
    }
}

//! The arguments by which commands without a pipeline file find Kafka and its topics.

use std::path::PathBuf;

use clap::Args;
use offtake_admin::connection::ConnectionOptions;

#[derive(Args)]
pub struct Connection {
    /// Addresses, with commas between them [default: localhost:9092]
    #[arg(
        long,
        short,
        global = true,
        value_delimiter = ',',
        value_name = "HOST:PORT"
    )]
    brokers: Vec<String>,
    /// A librdkafka property; may be repeated
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// A client's property file, as kcat or Java takes it
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Connection {
    pub fn options(&self) -> ConnectionOptions<'_> {
        ConnectionOptions {
            brokers: &self.brokers,
            properties: &self.properties,
            config: self.config.as_deref(),
        }
    }
}

pub fn parse_topic_name(text: &str) -> Result<String, &'static str> {
    if offtake_core::is_legal_topic_name(text) {
        Ok(text.to_owned())
    } else {
        Err(offtake_core::TOPIC_NAME_RULE)
    }
}

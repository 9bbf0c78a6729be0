//! `broker`: runs the built-in broker by itself, until a signal stops it.

use std::path::PathBuf;

use clap::Args;
use offtake_broker::{Config, DEFAULT_LISTEN};
use offtake_runtime::{ErrorKind, FatalError};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use super::CommandError;
use crate::{output, signals};

#[derive(Args)]
pub struct Arguments {
    /// The folder for topics, groups and transactions
    #[arg(long, value_name = "DIR", default_value = "offtake-data/@broker")]
    data: PathBuf,
    /// Where to listen. There is no authentication, so keep to loopback unless the network is
    /// trusted
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// Where clients are told to connect [default: the address that they came in by]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// A broker setting by Kafka's name, such as log.retention.hours=24; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
enum SettingArgumentError {
    #[error("write it as KEY=VALUE")]
    NoValue,
    #[error(transparent)]
    Invalid(#[from] offtake_broker::SettingError),
}

fn parse_setting(text: &str) -> Result<(String, String), SettingArgumentError> {
    let (name, value) = text.split_once('=').ok_or(SettingArgumentError::NoValue)?;
    offtake_broker::check_setting(name, value)?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn run(arguments: Arguments, json: bool) -> Result<(), CommandError> {
    let mut signals = signals::listen(&[SIGTERM, SIGINT, SIGXFSZ])?;
    let Arguments {
        data,
        listen,
        advertise,
        set,
    } = arguments;
    let config = Config {
        listen,
        advertise,
        settings: set.into_iter().collect(),
        ..Config::new(data)
    };
    let broker = offtake_broker::start(config).map_err(|error| {
        let kind = if error.is_usage() {
            ErrorKind::Usage
        } else {
            ErrorKind::Failed
        };
        FatalError::new(kind, error.to_string())
    })?;
    if json {
        output::line(&json!({"address": broker.address().to_string()}).to_string());
    }
    for signal in signals.forever() {
        if signal != SIGXFSZ {
            break;
        }
    }
    tracing::info!("stopping");
    // Dropping it reports a checkpoint that failed, which loses nothing.
    drop(broker);
    Ok(())
}

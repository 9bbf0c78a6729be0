//! The built-in broker by itself.

use std::path::PathBuf;

use clap::Args;
use offtake_broker::{Config, DEFAULT_LISTEN};
use offtake_runtime::FatalError;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::Ended;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// The folder for topics, groups and transactions
    #[arg(long, value_name = "DIR", default_value = "offtake-data/@broker")]
    data: PathBuf,
    /// Where to listen. There is no authentication, so keep to loopback unless the network is trusted
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// Where clients are told to connect [default: the address that they came in by]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// A broker setting by Kafka's name, such as log.retention.hours=24; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    offtake_broker::check_setting(name, value).map_err(|error| error.to_string())?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn run(arguments: Arguments, json: bool) -> Result<(), Ended> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ])
        .map_err(|error| FatalError::failed(format!("cannot listen for signals: {error}")))?;
    let Arguments { data, listen, advertise, set } = arguments;
    let config = Config { listen, advertise, settings: set.into_iter().collect(), ..Config::new(data) };
    let broker = offtake_broker::start(config).map_err(|error| match error.is_usage() {
        true => FatalError::usage(error.to_string()),
        false => FatalError::failed(error.to_string()),
    })?;
    if json {
        output::line(&json!({"address": broker.address().to_string()}).to_string());
    }
    // Past a limit on file sizes the write fails, as on a full disk.
    signals.forever().find(|&signal| signal != SIGXFSZ);
    tracing::info!("stopping");
    // Dropping it reports a checkpoint that failed, which loses nothing.
    drop(broker);
    Ok(())
}

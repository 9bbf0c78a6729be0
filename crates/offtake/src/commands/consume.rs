//! `consume` is a pipeline to stdout, written from its options.

use std::time::Duration;

use clap::Args;
use offtake_runtime::supervisor::{Supervisor, SupervisorOptions};
use offtake_runtime::{FatalError, PipelineFile};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::CommandError;
use super::connection::Connection;
use crate::signals;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Arguments {
    /// A topic's name, or a pattern
    topic: String,
    #[command(flatten)]
    connection: Connection,
    /// earliest, latest, an RFC 3339 time or an offset. A group's offsets come first
    #[arg(long, value_name = "WHERE", default_value = "earliest")]
    from: String,
    /// Start this many offsets before each partition's end
    #[arg(long, value_name = "N", conflicts_with = "from")]
    last: Option<u32>,
    /// Only these partitions
    #[arg(long, short, value_delimiter = ',')]
    partition: Vec<u16>,
    /// Share the topic within this group, and go on from its offsets
    #[arg(long, short)]
    group: Option<String>,
    /// Stop at the last stable offsets seen at the start
    #[arg(long)]
    until_end: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let file = pipeline_file(arguments, json)?;
    let mut signals = signals::listen(&[SIGTERM, SIGINT])?;
    let mut options = SupervisorOptions::default();
    options.until_end = arguments.until_end;
    let mut supervisor = Supervisor::new(&file, options);
    loop {
        supervisor.poll(|_| {});
        if supervisor.is_finished() {
            return Ok(supervisor.result()?);
        }
        std::thread::sleep(POLL_INTERVAL);
        let received = signals.pending().count();
        if received > 0 && !supervisor.is_stopping() {
            supervisor.stop();
        }
    }
}

fn pipeline_file(arguments: &Arguments, json: bool) -> Result<PipelineFile, FatalError> {
    let Arguments {
        topic,
        connection,
        from,
        last,
        partition,
        group,
        ..
    } = arguments;
    if offtake_config::parse_start(from.trim()).is_none() {
        return Err(FatalError::usage(format!(
            "`--from` needs `earliest`, `latest`, an RFC 3339 time, an offset or `last N`, but has \
             `{from}`; write it like `2026-01-31T12:00:00Z`"
        )));
    }
    let settings = connection.options().settings()?;
    let has_group = group.is_some() || settings.properties.contains_key("group.id");
    let partitions = if partition.is_empty() {
        None
    } else {
        Some(partition)
    };
    let properties: serde_json::Map<_, _> = settings
        .properties
        .into_iter()
        .map(|(name, value)| (name, json!(value.0)))
        .collect();
    let pipeline = json!({
        "name": "consume",
        "source": {
            "brokers": settings.brokers,
            "topics": [{"name": topic, "partitions": partitions}],
            "group": group,
            "start": last.map_or(from.clone(), |last| format!("last {last}")),
            "on_gap": "skip",
            "properties": properties,
        },
        "format": "raw",
        "sink": {"kind": "stdout", "encoding": if json { "jsonl" } else { "lines" }},
        "delivery": if has_group { "at-least-once" } else { "none" },
        "positions": if has_group { "broker" } else { "none" },
        // Nothing is kept on disk.
        "data_dir": "/dev/null",
    });
    // The shell has expanded what was meant to be, so `${` is no variable here.
    let text = pipeline.to_string().replace("${", "$${");
    PipelineFile::parse(&text, ".").map_err(|faults| {
        let faults: Vec<_> = faults
            .diagnostics()
            .iter()
            .map(|fault| format!("{}; {}", fault.message, fault.remedy))
            .collect();
        FatalError::usage(faults.join(". "))
    })
}

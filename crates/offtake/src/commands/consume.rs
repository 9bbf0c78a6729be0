//! `consume` is a pipeline to stdout, written from its options.

use clap::Args;
use offtake_runtime::{FatalError, PipelineFile, RunOptions};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Ended;
use super::connection::Connection;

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

pub fn run(arguments: &Arguments, json: bool) -> Result<(), Ended> {
    let Arguments { topic, connection, from, last, partition, group, until_end } = arguments;
    let settings = connection.settings()?;
    let has_group = group.is_some() || settings.properties.contains_key("group.id");
    let pipeline = json!({
        "name": "consume",
        "source": {
            "brokers": settings.brokers,
            "topics": [{"name": topic, "partitions": Some(partition).filter(|listed| !listed.is_empty())}],
            "group": group,
            "start": last.map_or(from.clone(), |last| format!("last {last}")),
            "on_gap": "skip",
            "properties": settings.properties.into_iter().map(|(name, value)| (name, json!(value.0))).collect::<serde_json::Map<_, _>>(),
        },
        "format": "raw",
        "sink": {"kind": "stdout", "encoding": if json { "jsonl" } else { "lines" }},
        "delivery": if has_group { "at-least-once" } else { "none" },
        "positions": if has_group { "broker" } else { "none" },
        // Nothing is kept on disk.
        "data_dir": "/dev/null",
    });
    let file = PipelineFile::parse(&pipeline.to_string().replace("${", "$${"), ".").map_err(|faults| {
        let faults: Vec<_> =
            faults.diagnostics().iter().map(|fault| format!("{}; {}", fault.message, fault.remedy)).collect();
        FatalError::usage(faults.join(". ").replace("`source.start`", "`--from`"))
    })?;

    let mut signals = Signals::new([SIGTERM, SIGINT])
        .map_err(|error| FatalError::failed(format!("cannot listen for signals: {error}")))?;
    let running = file.pipelines()[0].start(RunOptions::default().until_end(*until_end));
    let mut deadline = None;
    while !running.is_finished() {
        if signals.pending().count() > 0 {
            running.stop();
            deadline.get_or_insert(std::time::Instant::now() + super::run::STOP_DEADLINE);
        }
        if deadline.is_some_and(|deadline| std::time::Instant::now() > deadline) {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    Ok(running.wait().map(drop)?)
}

//! `consume` is a pipeline to stdout, written from its options.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use offtake_core::Format;
use offtake_core::text::counted;
use offtake_runtime::supervisor::SupervisorOptions;
use offtake_runtime::{ConsumeOptions, FatalError, PipelineFile};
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
    /// Stop after this many records
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// A schema registry. Keys and values that name one of its schemas are printed as JSON
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// In place of a registry, the values' schema: .avsc, .proto or a descriptor set
    #[arg(long, value_name = "FILE", conflicts_with = "registry")]
    schema: Option<PathBuf>,
    /// The format of every value [default: what its schema says]
    #[arg(long)]
    format: Option<SchemaFormat>,
    /// Which message of a Protobuf --schema the values are
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
    /// With --schema, pass over a registry's framing
    #[arg(long, requires = "schema")]
    framed: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemaFormat {
    Avro,
    Protobuf,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let file = pipeline_file(arguments, json)?;
    let mut signals = signals::listen(&[SIGTERM, SIGINT])?;
    let running = file.pipelines()[0].consume(&options(arguments, json)?)?;
    let mut give_up_at = None;
    while !running.is_finished() {
        if signals.pending().count() > 0 {
            running.stop();
            give_up_at.get_or_insert(Instant::now() + SupervisorOptions::default().stop_timeout);
        }
        if give_up_at.is_some_and(|at| Instant::now() > at) {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    match running.wait()?.skipped {
        0 => Ok(()),
        skipped => Err(FatalError::failed(format!(
            "{} could not be decoded. Without `--registry` and `--schema`, `--json` shows the bytes",
            counted(skipped, "record")
        ))
        .into()),
    }
}

fn options(arguments: &Arguments, json: bool) -> Result<ConsumeOptions<'_>, FatalError> {
    let registry = arguments.registry.as_deref();
    // Not left to clap, whose error would repeat a password in it.
    if registry.is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://")) {
        return Err(FatalError::usage(
            "`--registry` is no HTTP address; write it like `https://registry:8081`",
        ));
    }
    Ok(ConsumeOptions {
        until_end: arguments.until_end,
        count: arguments.count,
        format: arguments.format.map(|format| match format {
            SchemaFormat::Avro => Format::Avro,
            SchemaFormat::Protobuf => Format::Protobuf,
        }),
        registry,
        schema: arguments.schema.as_deref(),
        message: arguments.message.as_deref(),
        is_framed: arguments.framed,
        shows_keys: json,
    })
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
        "on_error": "skip",
        "error_limit": "none",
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

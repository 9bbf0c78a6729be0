//! `init`: writes a first pipeline file from a sample of a topic.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use offtake_runtime::{FatalError, Init};

use super::CommandError;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// The topic to sample, or a pattern for several
    topic: String,
    /// Kafka's addresses, with commas between them
    #[arg(long, short, default_value = "localhost:9092")]
    brokers: String,
    /// A librdkafka property; may be repeated
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The schema registry, for Avro and Protobuf
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// The PostgreSQL database [default: as the PG* variables say]
    #[arg(long)]
    url: Option<String>,
    /// Write to this SQLite file instead
    #[arg(long, value_name = "PATH", conflicts_with = "url")]
    sqlite: Option<String>,
    /// Write Parquet files to this folder or s3://BUCKET/PREFIX instead
    #[arg(long, value_name = "PATH", group = "lake", conflicts_with_all = ["url", "sqlite", "table"])]
    parquet: Option<String>,
    /// Append to an Iceberg table in this REST catalog instead
    #[arg(long, value_name = "URL", group = "lake", conflicts_with_all = ["url", "sqlite"])]
    iceberg: Option<String>,
    /// The catalog's warehouse
    #[arg(long, requires = "iceberg")]
    warehouse: Option<String>,
    /// The address of another store than AWS's S3
    #[arg(long, value_name = "URL", requires = "lake")]
    endpoint: Option<String>,
    /// The table, which may hold {topic} and captures such as {1} [default: named after the topic]
    #[arg(long)]
    table: Option<String>,
    /// How many records to sample
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    records: u32,
    /// A new file to write [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments, json: bool) -> Result<(), CommandError> {
    let property = |pair: &String| {
        pair.split_once('=')
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
    };
    let mut init = Init::default();
    init.properties = arguments
        .properties
        .iter()
        .map(property)
        .collect::<Option<_>>()
        .ok_or_else(|| FatalError::usage("`-X` takes KEY=VALUE"))?;
    init.topic = arguments.topic;
    init.brokers = arguments.brokers;
    init.registry = arguments.registry;
    init.url = arguments.url;
    init.sqlite = arguments.sqlite;
    init.parquet = arguments.parquet;
    init.iceberg = arguments.iceberg;
    init.warehouse = arguments.warehouse;
    init.endpoint = arguments.endpoint;
    init.table = arguments.table;
    init.records = arguments.records as usize;
    let text = init.pipeline_file()?;
    if let Some(path) = &arguments.output {
        std::fs::File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| {
                FatalError::failed(format!(
                    "cannot create {}: {error}. Name a new file",
                    path.display()
                ))
            })?;
        tracing::info!(
            "wrote {0}; `offtake preview {0}` shows its rows",
            path.display()
        );
    }
    if json {
        output::json(&serde_json::json!({"file": text}));
    } else if arguments.output.is_none() {
        output::line(text.trim_end());
    }
    Ok(())
}

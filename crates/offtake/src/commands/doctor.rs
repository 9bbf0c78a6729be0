//! `doctor`: the arguments of the retention doctor, and its diagnosis as tables and text.

use std::path::{Path, PathBuf};

use clap::Args;
use offtake_admin::doctor::{
    Backlog, Diagnosis, Examination, Finding, FindingSeverity, Forecast, PipelineSource,
    PlannedTopic, Total,
};
use offtake_admin::topic_settings::parse_assignment;
use offtake_core::text::{printable, size_text, span_text};
use serde_json::json;

use super::CommandError;
use super::connection::{Connection, parse_topic_name};
use super::pipeline_file::FileArguments;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// The topics to look at [default: all, or those of --pipeline]
    #[arg(value_name = "TOPIC", value_parser = parse_topic_name)]
    topics: Vec<String>,
    #[command(flatten)]
    connection: Connection,
    /// Look at this file's pipelines, on the clusters that they read
    #[arg(long, value_name = "FILE", conflicts_with_all = ["brokers", "properties", "config"])]
    pipeline: Option<PathBuf>,
    /// The pipelines' folder for state on disk
    #[arg(long, value_name = "DIR", requires = "pipeline")]
    data_dir: Option<PathBuf>,
    /// The disk space that these topics may take, on all brokers together [default: what the
    /// brokers report]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk: Option<f64>,
    /// Size a topic without a cluster
    #[arg(long, conflicts_with = "pipeline")]
    plan: bool,
    /// With --plan: what is written to the whole topic, after compression, such as 5MB/s or
    /// 200GB/d
    #[arg(long, requires = "plan", value_parser = parse_rate)]
    rate: Option<f64>,
    /// With --plan [default: 1]
    #[arg(long, requires = "plan", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    partitions: Option<u32>,
    /// With --plan [default: 1]
    #[arg(long, alias = "replication-factor", requires = "plan", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// With --plan: a topic setting, such as retention.ms=7d; may be repeated
    #[arg(long, requires = "plan", value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

fn parse_size(text: &str) -> Result<f64, &'static str> {
    offtake_config::parse_size(text.trim())
        .map(|bytes| bytes as f64)
        .ok_or("write it like `500GB` or `2TiB`")
}

/// In bytes a second.
fn parse_rate(text: &str) -> Result<f64, &'static str> {
    const HINT: &str = "write it like `5MB/s`, `2GB/h` or `200GB/d`";
    let (amount, unit) = text.split_once('/').unwrap_or((text, "s"));
    if unit.contains(char::is_numeric) {
        return Err(HINT);
    }
    let bytes = parse_size(amount).map_err(|_| HINT)?;
    let span = offtake_config::parse_span(&format!("1{}", unit.trim())).ok_or(HINT)?;
    Ok(bytes / span.as_secs_f64())
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let examination = Examination {
        topics: &arguments.topics,
        disk_bytes: arguments.disk,
    };
    let diagnosis = if arguments.plan {
        planned_topic(arguments).diagnose(arguments.disk)?
    } else if let Some(path) = &arguments.pipeline {
        examine_pipelines(&examination, path, arguments.data_dir.clone(), json)?
    } else {
        examination.of_cluster(&arguments.connection.options())?
    };
    if json {
        output::json(&json!(diagnosis));
    } else {
        print(&diagnosis);
    }
    Ok(())
}

fn planned_topic(arguments: &Arguments) -> PlannedTopic<'_> {
    PlannedTopic {
        name: arguments.topics.first().map_or("planned", String::as_str),
        partitions: arguments.partitions.unwrap_or(1) as usize,
        replicas: arguments.replicas.unwrap_or(1).into(),
        bytes_per_second: arguments.rate.unwrap_or(0.0),
        settings: &arguments.set,
    }
}

fn examine_pipelines(
    examination: &Examination<'_>,
    path: &Path,
    data_dir: Option<PathBuf>,
    json: bool,
) -> Result<Diagnosis, CommandError> {
    let file = FileArguments::new(path.to_owned(), data_dir).load(json)?;
    // A built-in broker runs only while a view of it is kept.
    let mut views = Vec::new();
    for pipeline in file.pipelines() {
        if let Some(view) = pipeline.kafka_source()? {
            views.push((pipeline.name(), view));
        }
    }
    let sources = views.iter().map(|(name, view)| PipelineSource {
        name,
        cluster: &view.cluster,
        positions: &view.positions,
        tombstone_positions: view.tombstone_positions.as_ref(),
    });
    Ok(examination.of_pipelines(&sources.collect::<Vec<_>>())?)
}

fn print(diagnosis: &Diagnosis) {
    output::table(
        &[
            "TOPIC",
            ">PARTITIONS",
            ">WRITES",
            ">ON DISK",
            ">AT THIS RATE",
            ">AT WORST",
            ">OLDEST RECORD",
        ],
        diagnosis
            .topics
            .iter()
            .map(forecast_cells)
            .chain([total_cells(&diagnosis.total)]),
    );
    if !diagnosis.backlogs.is_empty() {
        output::line("");
        output::table(
            &["READER", "TOPIC", ">LAG", ">TIME LEFT"],
            diagnosis.backlogs.iter().map(backlog_cells),
        );
    }
    for finding in &diagnosis.findings {
        print_finding(finding);
    }
    for what in &diagnosis.unchecked {
        output::line(&format!("\nnot checked: {}", printable(what)));
    }
    if diagnosis.findings.is_empty() {
        output::line("\nno findings");
    }
}

fn limit_cell(amount: f64, text: fn(f64) -> String) -> String {
    if amount.is_finite() {
        text(amount)
    } else {
        "no limit".into()
    }
}

fn forecast_cells(forecast: &Forecast) -> Vec<String> {
    let mark = if forecast.bytes_are_estimated {
        "~"
    } else {
        ""
    };
    vec![
        forecast.topic.clone(),
        format!("{} x {}", forecast.partitions, forecast.replicas),
        format!("{}/s", size_text(forecast.bytes_per_second)),
        format!(
            "{mark}{}",
            forecast.bytes.map_or("unknown".into(), size_text)
        ),
        limit_cell(forecast.bytes_at_this_rate, size_text),
        limit_cell(forecast.worst_bytes, size_text),
        limit_cell(forecast.worst_age_seconds, span_text),
    ]
}

fn total_cells(total: &Total) -> Vec<String> {
    vec![
        "in all".into(),
        String::new(),
        String::new(),
        size_text(total.bytes),
        limit_cell(total.bytes_at_this_rate, size_text),
        limit_cell(total.worst_bytes, size_text),
        String::new(),
    ]
}

fn backlog_cells(backlog: &Backlog) -> Vec<String> {
    vec![
        format!("{} {}", backlog.kind.as_str(), backlog.name),
        backlog.topic.clone(),
        backlog.lag.to_string(),
        limit_cell(backlog.seconds_left, span_text),
    ]
}

fn print_finding(
    Finding {
        code,
        topic,
        severity,
        message,
        remedy,
        ..
    }: &Finding,
) {
    let label = match severity {
        FindingSeverity::Warning => "warning",
        FindingSeverity::Note => "note",
    };
    output::line(&format!(
        "\n{label}[{code}]: {topic}\n  {}",
        printable(message)
    ));
    if !remedy.is_empty() {
        output::line(&format!("  fix: {}", printable(remedy)));
    }
}

use clap::{Args, Subcommand};
use offtake_runtime::{Failure, Pipeline, Reset, ResetTarget};
use serde::Serialize;
use serde_json::json;

use super::{Ended, FileArguments};
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Show each partition's position and lag
    Show(Choice),
    /// Show the latest batches, gaps and resets
    History {
        #[command(flatten)]
        choice: Choice,
        /// How many lines to show
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Move positions. This never prompts, and covers all partitions unless narrowed
    Reset {
        #[command(flatten)]
        choice: Choice,
        /// earliest, latest, an RFC 3339 time or an offset
        #[arg(long, value_name = "WHERE")]
        to: ResetTarget,
        /// Only this topic; may be repeated
        #[arg(long)]
        topic: Vec<String>,
        /// Only this partition; may be repeated
        #[arg(long, value_delimiter = ',')]
        partition: Vec<i32>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct Choice {
    #[command(flatten)]
    file: FileArguments,
    /// One pipeline of a file that has several
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
}

impl Choice {
    pub(super) fn pipelines(&self, json: bool, needs_one: bool) -> Result<Vec<Pipeline>, Ended> {
        let file = self.file.load(json)?;
        let chosen: Vec<_> = file
            .pipelines()
            .iter()
            .filter(|each| self.pipeline.as_ref().is_none_or(|name| name == each.name()))
            .cloned()
            .collect();
        if chosen.is_empty() || (needs_one && chosen.len() > 1) {
            let names: Vec<_> = file.pipelines().iter().map(Pipeline::name).collect();
            return Err(Failure::usage(format!(
                "choose one of the file's pipelines with `--pipeline`: {}",
                names.join(", ")
            ))
            .into());
        }
        Ok(chosen)
    }
}

pub fn run(command: &Command, json: bool) -> Result<(), Ended> {
    let number = |number: Option<i64>| number.map_or("-".to_owned(), |number| number.to_string());
    match command {
        Command::Show(choice) => {
            let report = Report {
                json,
                key: "partitions",
                headings: &["TOPIC", ">PARTITION", ">POSITION", ">EARLIEST", ">END", ">LAG", ""],
            };
            report.print(&choice.pipelines(json, false)?, Pipeline::offsets, |line| {
                let numbers =
                    [Some(line.partition.into()), line.position, Some(line.earliest), Some(line.end), line.lag]
                        .map(number);
                [&[line.topic.clone()][..], &numbers, &[line.problem.unwrap_or_default().to_owned()]].concat()
            })
        }
        Command::History { choice, limit } => {
            let report = Report {
                json,
                key: "history",
                headings: &["AT", "KIND", "TOPIC", ">PARTITION", ">FROM", ">TO", ">RECORDS", ">BAD"],
            };
            report.print(
                &choice.pipelines(json, false)?,
                |pipeline| pipeline.history(*limit),
                |line| {
                    let numbers =
                        [line.partition.into(), line.from_offset, line.to_offset, line.records, line.bad_records]
                            .map(Some)
                            .map(number);
                    [&[line.at.clone(), line.kind.clone(), line.topic.clone()][..], &numbers].concat()
                },
            )
        }
        Command::Reset { choice, to, topic, partition, dry_run } => {
            let mut reset = Reset::to(*to);
            (reset.topics, reset.partitions, reset.dry_run) = (topic.clone(), partition.clone(), *dry_run);
            let report = Report { json, key: "partitions", headings: &["TOPIC", ">PARTITION", ">FROM", ">TO"] };
            report.print(
                &choice.pipelines(json, true)?,
                |pipeline| pipeline.reset(&reset),
                |line| vec![line.topic.clone(), line.partition.to_string(), number(line.from), line.to.to_string()],
            )?;
            tracing::info!(
                "{}",
                if *dry_run {
                    "this was a dry run, so nothing was changed"
                } else {
                    "the positions are reset; what was written stays as it is"
                }
            );
            Ok(())
        }
    }
}

/// A list of lines for each pipeline, as one table or as JSON.
pub(super) struct Report<'a> {
    pub json: bool,
    pub key: &'a str,
    pub headings: &'a [&'a str],
}

impl Report<'_> {
    pub fn print<T: Serialize>(
        &self,
        pipelines: &[Pipeline],
        fetch: impl Fn(&Pipeline) -> Result<Vec<T>, Failure>,
        cells: impl Fn(&T) -> Vec<String>,
    ) -> Result<(), Ended> {
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        for pipeline in pipelines {
            match fetch(pipeline) {
                Ok(lines) => found.push((pipeline.name(), lines)),
                Err(failure) => {
                    tracing::error!(pipeline = pipeline.name(), "{failure}");
                    failures.push(failure.kind);
                }
            }
        }
        if self.json {
            output::json(
                &json!({"pipelines": found.iter().map(|(name, lines)| json!({"name": name, self.key: lines})).collect::<Vec<_>>()}),
            );
        } else if !found.is_empty() {
            let rows = found
                .iter()
                .flat_map(|(name, lines)| lines.iter().map(|line| [vec![(*name).to_owned()], cells(line)].concat()));
            output::table(&[&["PIPELINE"], self.headings].concat(), rows);
        }
        Ended::after(failures.into_iter())
    }
}

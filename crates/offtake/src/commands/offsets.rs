use std::cell::RefCell;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use offtake_core::text::printable;
use offtake_runtime::{Failure, PartitionOffsets, Pipeline, Reset, ResetLine, ResetTarget};
use serde::Serialize;
use serde_json::json;

use super::{Ended, FileArguments};
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Show each partition's position and lag, where a run would start, and why
    Show(Choice),
    /// Show the latest batches and other moves of the positions
    History {
        #[command(flatten)]
        choice: Choice,
        /// How many lines to show
        #[arg(long, default_value_t = 50)]
        limit: u32,
        /// Only this one of several sinks, by its `id`, table, topic or path
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
    },
    /// Move positions. This never prompts, and covers all partitions unless narrowed
    Reset {
        #[command(flatten)]
        choice: Choice,
        /// earliest, latest, an RFC 3339 time, an offset, group (its offsets) or saved (the same offsets, for the present target)
        #[arg(long, value_name = "WHERE")]
        to: ResetTarget,
        /// Only this topic; may be repeated
        #[arg(long)]
        topic: Vec<String>,
        /// Only this partition; may be repeated
        #[arg(long, value_delimiter = ',')]
        partition: Vec<i32>,
        /// Only this one of several sinks, by its `id`, table, topic or path
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Take over the positions, history and dead letters of the pipeline's former name
    Rename {
        #[command(flatten)]
        choice: Choice,
        /// The former name
        #[arg(long, value_name = "NAME")]
        was: String,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Set all positions at once
    Import {
        #[command(flatten)]
        choice: Choice,
        /// What `offsets show --json` has printed, or a syslog-ng persist file; - is stdin
        offsets: PathBuf,
        /// Only this one of several sinks, by its `id`, table, topic or path
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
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

fn number(number: Option<i64>) -> String {
    number.map_or("-".to_owned(), |number| number.to_string())
}

fn show(choice: &Choice, json: bool) -> Result<(), Ended> {
    let report = Report {
        json,
        key: "partitions",
        headings: &["TOPIC", ">PARTITION", ">POSITION", ">EARLIEST", ">END", ">LAG", ""],
    };
    let starts = RefCell::new(Vec::new());
    let fetch = |pipeline: &Pipeline| {
        let partitions = pipeline.offsets()?;
        let sentences = PartitionOffsets::describe_starts(&partitions).into_iter();
        starts.borrow_mut().extend(sentences.map(|sentence| format!("{}: {sentence}", pipeline.name())));
        Ok(partitions)
    };
    let printed = report.print(&choice.pipelines(json, false)?, fetch, |line| {
        let numbers =
            [Some(line.partition.into()), line.position, Some(line.earliest), Some(line.end), line.lag].map(number);
        [&[line.topic.clone()][..], &numbers, &[line.problem.unwrap_or_default().to_owned()]].concat()
    });
    if !json && !starts.borrow().is_empty() {
        output::line("");
        starts.borrow().iter().for_each(|sentence| output::line(&printable(sentence)));
    }
    printed
}

/// Runs a command that moves the positions of one pipeline, and shows the moves.
fn change(
    choice: &Choice,
    json: bool,
    dry_run: bool,
    done: &str,
    make: impl Fn(&Pipeline) -> Result<Vec<ResetLine>, Failure>,
) -> Result<(), Ended> {
    let report = Report { json, key: "partitions", headings: &["TOPIC", ">PARTITION", ">FROM", ">TO"] };
    report.print(&choice.pipelines(json, true)?, make, |line| {
        vec![line.topic.clone(), line.partition.to_string(), number(line.from), line.to.to_string()]
    })?;
    tracing::info!("{}", if dry_run { "this was a dry run, so nothing was changed" } else { done });
    Ok(())
}

fn import(pipeline: &Pipeline, path: &Path, sink: Option<&str>, dry_run: bool) -> Result<Vec<ResetLine>, Failure> {
    if path == Path::new("-") {
        return pipeline.import_offsets(std::io::stdin(), sink, dry_run);
    }
    let unreadable = |error| Failure::usage(printable(&format!("cannot read {}: {error}", path.display())));
    pipeline.import_offsets(std::fs::File::open(path).map_err(unreadable)?, sink, dry_run)
}

pub fn run(command: &Command, json: bool) -> Result<(), Ended> {
    match command {
        Command::Show(choice) => show(choice, json),
        Command::History { choice, limit, sink } => {
            let report = Report {
                json,
                key: "history",
                headings: &["AT", "KIND", "TOPIC", ">PARTITION", ">FROM", ">TO", ">RECORDS", ">BAD"],
            };
            report.print(
                &choice.pipelines(json, false)?,
                |pipeline| pipeline.history_of(sink.as_deref(), *limit),
                |line| {
                    let numbers =
                        [line.partition.into(), line.from_offset, line.to_offset, line.records, line.bad_records]
                            .map(Some)
                            .map(number);
                    [&[line.at.clone(), line.kind.clone(), line.topic.clone()][..], &numbers].concat()
                },
            )
        }
        Command::Reset { choice, to, topic, partition, sink, dry_run } => {
            let mut reset = Reset::to(*to);
            (reset.topics, reset.partitions) = (topic.clone(), partition.clone());
            (reset.sink, reset.dry_run) = (sink.clone(), *dry_run);
            let done = "the positions are reset; what was written stays as it is";
            change(choice, json, *dry_run, done, |pipeline| pipeline.reset(&reset))
        }
        Command::Rename { choice, was, dry_run } => {
            let done = format!("the pipeline goes on from where `{}` stopped", printable(was));
            change(choice, json, *dry_run, &done, |pipeline| pipeline.rename_from(was, *dry_run))
        }
        Command::Import { choice, offsets, sink, dry_run } => {
            let done = "the positions are set; what was written stays as it is";
            change(choice, json, *dry_run, done, |pipeline| import(pipeline, offsets, sink.as_deref(), *dry_run))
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
                    failures.push(failure.kind.into());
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

//! `offsets`: shows a pipeline's positions and their history, and moves them.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use offtake_core::text::printable;
use offtake_runtime::{
    Failure, HistoryLine, PartitionOffsets, Pipeline, Reset, ResetLine, ResetTarget,
};

use super::CommandError;
use super::listing::Listing;
use super::pipeline_file::PipelineSelection;
use crate::output::{self, number_cell};

#[derive(Subcommand)]
pub enum Command {
    /// Show each partition's position and lag, where a run would start, and why
    Show(PipelineSelection),
    /// Show the latest batches and other moves of the positions
    History {
        #[command(flatten)]
        selection: PipelineSelection,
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
        selection: PipelineSelection,
        /// earliest, latest, an RFC 3339 time, an offset, group (its offsets) or saved (the same
        /// offsets, for the present target)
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
        selection: PipelineSelection,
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
        selection: PipelineSelection,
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

pub fn run(command: &Command, json: bool) -> Result<(), CommandError> {
    match command {
        Command::Show(selection) => show(&selection.load_all(json)?, json),
        Command::History {
            selection,
            limit,
            sink,
        } => history(&selection.load_all(json)?, sink.as_deref(), *limit, json),
        Command::Reset {
            selection,
            to,
            topic,
            partition,
            sink,
            dry_run,
        } => {
            let mut reset = Reset::to(*to);
            reset.topics.clone_from(topic);
            reset.partitions.clone_from(partition);
            reset.sink.clone_from(sink);
            reset.dry_run = *dry_run;
            change(selection, json, |pipeline| pipeline.reset(&reset))?;
            log_done(
                *dry_run,
                "the positions are reset; what was written stays as it is",
            );
            Ok(())
        }
        Command::Rename {
            selection,
            was,
            dry_run,
        } => {
            change(selection, json, |pipeline| {
                pipeline.rename_from(was, *dry_run)
            })?;
            log_done(
                *dry_run,
                &format!(
                    "the pipeline goes on from where `{}` stopped",
                    printable(was)
                ),
            );
            Ok(())
        }
        Command::Import {
            selection,
            offsets,
            sink,
            dry_run,
        } => {
            change(selection, json, |pipeline| {
                import(pipeline, offsets, sink.as_deref(), *dry_run)
            })?;
            log_done(
                *dry_run,
                "the positions are set; what was written stays as it is",
            );
            Ok(())
        }
    }
}

fn show(pipelines: &[Pipeline], json: bool) -> Result<(), CommandError> {
    let listing = Listing::fetch(pipelines, Pipeline::offsets);
    if json {
        listing.print_json("partitions");
    } else {
        let lines = || listing.pipelines.iter().flat_map(|(_, lines)| lines);
        let shows_starts = lines().any(|line| line.position.is_none());
        let has_problems = lines().any(|line| line.problem.is_some());
        let mut headings = vec![
            "TOPIC",
            ">PARTITION",
            ">POSITION",
            ">EARLIEST",
            ">END",
            ">LAG",
        ];
        headings.extend(shows_starts.then_some(">START"));
        headings.push(if has_problems { "PROBLEM" } else { "" });
        listing.print_table(&headings, |line| offsets_cells(line, shows_starts));
        print_starts(&listing);
    }
    listing.into_result()
}

fn offsets_cells(line: &PartitionOffsets, shows_start: bool) -> Vec<String> {
    let start = line.start.or(line.start_after_wait);
    // Before the first run, what it would have to read.
    let lag = line.lag.or(start.map(|start| (line.end - start).max(0)));
    let mut cells = vec![
        line.topic.clone(),
        line.partition.to_string(),
        number_cell(line.position),
        line.earliest.to_string(),
        line.end.to_string(),
        number_cell(lag),
    ];
    cells.extend(shows_start.then(|| number_cell(start)));
    cells.push(line.problem.unwrap_or_default().to_owned());
    cells
}

/// Says where a run would start, and why.
fn print_starts(listing: &Listing<'_, PartitionOffsets>) {
    let mut lines = Vec::new();
    for (name, partitions) in &listing.pipelines {
        let sentences = PartitionOffsets::describe_starts(partitions);
        lines.extend(
            sentences
                .iter()
                .map(|sentence| printable(&format!("{name}: {sentence}"))),
        );
    }
    if !lines.is_empty() {
        output::line(&format!("\n{}", lines.join("\n")));
    }
}

fn history(
    pipelines: &[Pipeline],
    sink: Option<&str>,
    limit: u32,
    json: bool,
) -> Result<(), CommandError> {
    let listing = Listing::fetch(pipelines, |pipeline| pipeline.history_of(sink, limit));
    if json {
        listing.print_json("history");
    } else {
        listing.print_table(
            &[
                "AT",
                "KIND",
                "TOPIC",
                ">PARTITION",
                ">FROM",
                ">TO",
                ">RECORDS",
                ">BAD",
            ],
            history_cells,
        );
    }
    listing.into_result()
}

fn history_cells(line: &HistoryLine) -> Vec<String> {
    vec![
        line.at.clone(),
        line.kind.clone(),
        line.topic.clone(),
        line.partition.to_string(),
        line.from_offset.to_string(),
        line.to_offset.to_string(),
        line.records.to_string(),
        line.bad_records.to_string(),
    ]
}

/// Changes the positions of one pipeline, and shows them before and after.
fn change(
    selection: &PipelineSelection,
    json: bool,
    apply: impl Fn(&Pipeline) -> Result<Vec<ResetLine>, Failure>,
) -> Result<(), CommandError> {
    let pipelines = [selection.load_one(json)?];
    let listing = Listing::fetch(&pipelines, apply);
    if json {
        listing.print_json("partitions");
    } else {
        listing.print_table(&["TOPIC", ">PARTITION", ">FROM", ">TO"], |line| {
            vec![
                line.topic.clone(),
                line.partition.to_string(),
                number_cell(line.from),
                line.to.to_string(),
            ]
        });
    }
    listing.into_result()
}

fn log_done(dry_run: bool, done: &str) {
    tracing::info!(
        "{}",
        if dry_run {
            "this was a dry run, so nothing was changed"
        } else {
            done
        }
    );
}

fn import(
    pipeline: &Pipeline,
    path: &Path,
    sink: Option<&str>,
    dry_run: bool,
) -> Result<Vec<ResetLine>, Failure> {
    if path == Path::new("-") {
        return pipeline.import_offsets(std::io::stdin(), sink, dry_run);
    }
    let unreadable = |error| {
        Failure::usage(printable(&format!(
            "cannot read {}: {error}",
            path.display()
        )))
    };
    pipeline.import_offsets(
        std::fs::File::open(path).map_err(unreadable)?,
        sink,
        dry_run,
    )
}

//! `dead-letters`: counts the records that were set aside, or sends them through the pipeline
//! again.

use clap::Subcommand;
use offtake_core::text::{counted, excerpt, grouped, printable};
use offtake_runtime::{Cause, ChangedRow, Pipeline, ReplayPreview};
use serde_json::{Map, Value};

use super::CommandError;
use super::listing::Listing;
use super::pipeline_file::PipelineSelection;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Count the dead letters by cause
    List(PipelineSelection),
    /// Send the dead letters through the pipeline as it is now. Each lands once, or stays a letter
    Replay {
        #[command(flatten)]
        selection: PipelineSelection,
        /// Apply upserts and deletes that have no version, though their rows may have changed
        /// since
        #[arg(long)]
        overwrite: bool,
        /// Show the rows that would change, and change none
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(command: &Command, json: bool) -> Result<(), CommandError> {
    match command {
        Command::List(selection) => list(&selection.load_all(json)?, json),
        Command::Replay {
            selection,
            overwrite,
            dry_run: true,
        } => {
            show(&selection.load_one(json)?.preview_replay(*overwrite)?, json);
            Ok(())
        }
        Command::Replay {
            selection,
            overwrite,
            dry_run: false,
        } => {
            let replayed = selection.load_one(json)?.replay(*overwrite)?;
            if json {
                output::json(&serde_json::json!(replayed));
            }
            tracing::info!(
                "{} landed, and {} remain",
                counted(replayed.landed, "letter"),
                grouped(replayed.remaining)
            );
            Ok(())
        }
    }
}

fn list(pipelines: &[Pipeline], json: bool) -> Result<(), CommandError> {
    let listing = Listing::fetch(pipelines, Pipeline::dead_letters);
    if json {
        listing.print_json("causes");
    } else {
        let cells = |cause: &Cause| {
            vec![
                grouped(cause.letters),
                cause.first.place.to_string(),
                cause.cause.clone(),
            ]
        };
        listing.print_table(&[">LETTERS", "FIRST", "CAUSE"], cells);
    }
    listing.into_result()
}

fn show(preview: &ReplayPreview, json: bool) {
    if json {
        output::json(&serde_json::json!(preview));
    } else {
        if !preview.changes.is_empty() {
            let headings = ["TABLE", "CHANGE", "KEY", "VALUES"];
            output::table(&headings, preview.changes.iter().map(describe));
        }
        for reject in &preview.rejects {
            output::line(&printable(&format!(
                "stays {}: {}",
                reject.place, reject.error
            )));
        }
    }
    tracing::info!(
        "{} would land and change {}, and {} would remain. Nothing has changed{}",
        counted(preview.landed, "letter"),
        counted(preview.changes.len() as u64, "row"),
        grouped(preview.rejects.len() as u64),
        if preview.needs_overwrite {
            "; the replay needs `--overwrite`"
        } else {
            ""
        }
    );
}

/// Of an update, only the columns that differ.
fn describe(change: &ChangedRow) -> Vec<String> {
    let shown = |value: &Value| {
        value
            .as_str()
            .map_or("NULL".into(), |text| excerpt(text.as_bytes()))
    };
    let cells = |row: &Map<String, Value>, is_key: bool| -> Vec<String> {
        let wanted = row
            .iter()
            .filter(|(name, _)| change.key.contains(name) == is_key);
        wanted
            .map(|(name, value)| format!("{name}={}", shown(value)))
            .collect()
    };
    let (verb, key, values) = match (&change.before, &change.after) {
        (Some(before), Some(after)) => {
            let differing = before
                .iter()
                .zip(after.values())
                .filter(|((_, old), new)| old != new);
            let step = |((name, old), new)| format!("{name}: {} -> {}", shown(old), shown(new));
            ("update", cells(before, true), differing.map(step).collect())
        }
        (None, Some(row)) => ("insert", cells(row, true), cells(row, false)),
        (Some(row), None) => ("delete", cells(row, true), cells(row, false)),
        (None, None) => ("", Vec::new(), Vec::new()),
    };
    vec![
        change.table.clone(),
        verb.into(),
        key.join(", "),
        values.join(", "),
    ]
}

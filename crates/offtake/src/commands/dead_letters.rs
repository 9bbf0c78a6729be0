//! `dead-letters`: counts the records that were set aside, or sends them through the pipeline
//! again.

use clap::Subcommand;
use offtake_core::text::{counted, grouped};
use offtake_runtime::{Cause, Pipeline};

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
    },
}

pub fn run(command: &Command, json: bool) -> Result<(), CommandError> {
    match command {
        Command::List(selection) => list(&selection.load_all(json)?, json),
        Command::Replay {
            selection,
            overwrite,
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

use clap::Subcommand;
use offtake_core::text::{counted, grouped};
use offtake_runtime::{Cause, Pipeline};

use super::Ended;
use super::offsets::{Choice, Report};
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Count the dead letters by cause
    List(Choice),
    /// Send the dead letters through the pipeline as it is now. Each lands once, or stays a letter
    Replay {
        #[command(flatten)]
        choice: Choice,
        /// Apply upserts and deletes that have no version, though their rows may have changed since
        #[arg(long)]
        overwrite: bool,
    },
}

pub fn run(command: &Command, json: bool) -> Result<(), Ended> {
    match command {
        Command::List(choice) => {
            let cells =
                |cause: &Cause| vec![grouped(cause.letters), cause.first.place.to_string(), cause.cause.clone()];
            let report = Report { json, key: "causes", headings: &[">LETTERS", "FIRST", "CAUSE"] };
            report.print(&choice.pipelines(json, false)?, Pipeline::dead_letters, cells)
        }
        Command::Replay { choice, overwrite } => {
            let replayed = choice.pipelines(json, true)?[0].replay(*overwrite)?;
            if json {
                output::json(&serde_json::json!(replayed));
            }
            tracing::info!("{} landed, and {} remain", counted(replayed.landed, "letter"), grouped(replayed.remaining));
            Ok(())
        }
    }
}

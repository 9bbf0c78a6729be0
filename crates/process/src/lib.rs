//! The `process` steps: jq filters, Python handlers and those that are built in.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod decode;
mod edit;
mod error;
mod jq;
mod output;
mod python;

use offtake_core::{EditStep, FatalError, Format, Process, ProcessStep};
use offtake_engine::Processor;

pub use crate::jq::check_jq;

/// Starts the handlers' processes, `workers` for each.
pub fn start(process: &Process, workers: usize) -> Result<Vec<Box<dyn Processor>>, FatalError> {
    let is_opaque = matches!(process.format, Some(Format::Raw | Format::Text));
    let mut steps: Vec<Box<dyn Processor>> = Vec::new();
    let is_left_to_step = process.format == Some(Format::Json)
        && matches!(
            process.steps.first(),
            Some(ProcessStep::Jq(_) | ProcessStep::Edit(_))
        );
    if let Some(format) = process
        .format
        .filter(|&format| format != Format::Raw && !is_left_to_step)
    {
        steps.push(Box::new(decode::Decode::new(format, &process.options)));
    }
    let runs = process
        .steps
        .chunk_by(|one, next| edit_of(one).is_some() && edit_of(next).is_some());
    for (index, run) in runs.enumerate() {
        let reads_text = index == 0 && is_opaque;
        steps.push(match &run[0] {
            ProcessStep::Edit(_) => {
                let edits = run.iter().filter_map(edit_of).cloned().collect();
                Box::new(edit::Edits::new(edits, reads_text))
            }
            ProcessStep::Jq(filter) => Box::new(
                jq::Jq::new(filter, reads_text, process.events)
                    .map_err(|error| FatalError::usage(error.to_string()))?,
            ),
            ProcessStep::Python(settings) => {
                Box::new(python::PythonPool::start(settings, workers, process.order)?)
            }
        });
    }
    Ok(steps)
}

fn edit_of(step: &ProcessStep) -> Option<&EditStep> {
    match step {
        ProcessStep::Edit(edit) => Some(edit),
        _ => None,
    }
}

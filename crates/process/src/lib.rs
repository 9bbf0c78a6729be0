//! The `process` steps: jq filters and Python handlers.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod decode;
mod error;
mod jq;
mod output;
mod python;

use offtake_core::{FatalError, Format, Process, ProcessStep};
use offtake_engine::Processor;

pub use crate::jq::check_jq;

/// Starts the handlers' processes, `workers` for each.
pub fn start(process: &Process, workers: usize) -> Result<Vec<Box<dyn Processor>>, FatalError> {
    let is_opaque = matches!(process.format, Some(Format::Raw | Format::Text));
    let mut steps: Vec<Box<dyn Processor>> = Vec::new();
    let is_left_to_jq = process.format == Some(Format::Json)
        && matches!(process.steps.first(), Some(ProcessStep::Jq(_)));
    if let Some(format) = process
        .format
        .filter(|&format| format != Format::Raw && !is_left_to_jq)
    {
        steps.push(Box::new(decode::Decode::new(format, &process.options)));
    }
    for (index, step) in process.steps.iter().enumerate() {
        steps.push(match step {
            ProcessStep::Jq(filter) => Box::new(
                jq::Jq::new(filter, index == 0 && is_opaque, process.events)
                    .map_err(|error| FatalError::usage(error.to_string()))?,
            ),
            ProcessStep::Python(settings) => {
                Box::new(python::PythonPool::start(settings, workers, process.order)?)
            }
        });
    }
    Ok(steps)
}

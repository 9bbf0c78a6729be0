//! Why a step cannot start or fails on a record, with the facts as fields.

use std::time::Duration;

use offtake_core::text::printable;
use offtake_core::{CauseCode, ColumnSource, RecordError};
use offtake_formats::{FormatError, ValueError};
use thiserror::Error;

/// Of the text that `flatten` adds to the names of one value.
pub const MAX_FLAT_NAME_BYTES: usize = 16 << 20;

const HANDLER_FAILED: &str = "the handler failed";
const WORKER_LOST: &str =
    "the handler failed: each time that it was given this record, its process";

#[derive(Debug, Error)]
pub enum StepError {
    #[error(transparent)]
    Format(#[from] Box<FormatError>),
    #[error(transparent)]
    Edit(Box<EditError>),
    #[error("jq cannot read the value: {reason}")]
    JqInput { reason: Box<str> },
    #[error("jq failed: {excerpt}")]
    JqFailed { excerpt: Box<str> },
    #[error("jq halted")]
    JqHalted,
    #[error("jq gave what JSON cannot hold: {reason}")]
    JqOutput { reason: &'static str },
    #[error("jq gave more than the limit of 100,000 outputs or 64 MiB for one record")]
    JqOutputTooLarge,
    #[error("{HANDLER_FAILED}: {}", printable(&.0.to_string()))]
    Raised(Box<Exception>),
    #[error("{WORKER_LOST} {0}")]
    WorkerLost(Box<WorkerExit>),
    #[error("the value is empty, which is an error under `compat: bruco`")]
    EmptyValue,
}

/// Why a built-in step cannot take a value.
#[derive(Debug, Error)]
pub enum EditError {
    #[error("a step needs the value's fields, but it is no object: {excerpt}")]
    NoObject { excerpt: String },
    #[error("`extract` finds no field {}", printable(&path.to_string()))]
    Absent { path: ColumnSource },
    #[error("a step would give two fields the name `{name}`. Drop or rename one of them before it")]
    SameName { name: String },
    #[error("`flatten` would make names that pass the limit of 16 MiB for one record")]
    NamesTooLong,
    #[error(
        "a step cannot convert `{}`, which is {excerpt}: {reason}",
        printable(field)
    )]
    Unfit {
        field: String,
        excerpt: String,
        reason: ValueError,
    },
    #[error("a step cannot write the value as JSON: {reason}")]
    Unwritable { reason: &'static str },
}

impl From<EditError> for StepError {
    fn from(error: EditError) -> Self {
        Self::Edit(error.into())
    }
}

/// Why a jq filter does not compile.
#[derive(Debug, Error)]
pub enum JqError {
    #[error("the filter is longer than the limit of 64 KiB")]
    TooLong,
    /// The compiler's thread did not start, or panicked.
    #[error("the filter cannot be compiled")]
    CompilerFailed,
    #[error("{reason}")]
    Syntax { reason: String },
    /// Each symbol is a kind and a name.
    #[error("jq knows no {}", symbols.join(" and no "))]
    Undefined { symbols: Vec<String> },
}

/// What a Python handler raised. Its type comes first, since a list of dead letters shows only the
/// start of an error.
#[derive(Debug, Error)]
#[error("{type_name}: {traceback}")]
pub struct Exception {
    pub type_name: String,
    pub traceback: String,
}

/// Why a Python process gave no answer.
#[derive(Debug, Error)]
pub enum WorkerExit {
    #[error("passed its `timeout` of {timeout:?}")]
    TimedOut { timeout: Duration },
    #[error("gave more than the limit of 64 MiB")]
    AnswerTooLarge,
    #[error("died ({status})")]
    Died { status: String },
}

impl From<StepError> for RecordError {
    fn from(error: StepError) -> Self {
        let message = error.to_string();
        let summary = match error {
            StepError::Format(error) => return error.into(),
            StepError::Edit(error) => match *error {
                EditError::NoObject { .. } => "a step needs the value's fields".to_owned(),
                EditError::SameName { .. } => "a step would give two fields one name".to_owned(),
                EditError::Unfit { field, .. } => {
                    format!("a step cannot convert `{}`", printable(&field))
                }
                _ => message.clone(),
            },
            StepError::JqInput { .. } => "jq cannot read the value".to_owned(),
            StepError::JqFailed { .. } => "jq failed".to_owned(),
            StepError::JqOutput { .. } => "jq gave what JSON cannot hold".to_owned(),
            StepError::Raised(exception) => {
                format!("{HANDLER_FAILED}: {}", printable(&exception.type_name))
            }
            StepError::WorkerLost(exit) if matches!(*exit, WorkerExit::Died { .. }) => {
                format!("{WORKER_LOST} died")
            }
            StepError::WorkerLost(_)
            | StepError::JqHalted
            | StepError::JqOutputTooLarge
            | StepError::EmptyValue => message.clone(),
        };
        Self::with_summary(CauseCode::StepFailed, message, summary)
    }
}

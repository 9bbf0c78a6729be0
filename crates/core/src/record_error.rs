//! Why a record is bad.

use std::fmt;

/// The class of a bad record's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseCode {
    /// It cannot be read in the pipeline's format, or a value does not fit its column.
    Conversion,
    /// Some of its lines are bad, and the sink writes the others.
    BadLines,
    /// A `process` step failed on it.
    Step,
    /// A template cannot be filled from it.
    Template,
    /// The database or the topic does not take it.
    Refused,
}

/// What makes one record bad. It is no reason to doubt the source or the sink.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordError {
    pub code: CauseCode,
    pub message: String,
}

impl RecordError {
    pub fn new(code: CauseCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Whether a part of the record lands all the same.
    pub fn is_partial(&self) -> bool {
        self.code == CauseCode::BadLines
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

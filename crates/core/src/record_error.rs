//! Why a record is bad, in the form that every crate can pass on and that a dead letter stores.

use std::fmt;

/// The class of a bad record's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseCode {
    /// It cannot be read in the pipeline's format.
    Malformed,
    /// A value does not fit its column.
    DoesNotFit,
    /// It lacks a value that its row needs.
    MissingValue,
    /// A field has no column, or no column of its own.
    UnknownField,
    /// It is a tombstone or a delete that may not be applied.
    Tombstone,
    /// Some of its lines are bad, and the sink writes the others.
    BadLines,
    /// A `process` step failed on it.
    StepFailed,
    /// A template cannot be filled from it.
    TemplateFailed,
    /// The database or the topic does not take it.
    Refused,
}

impl CauseCode {
    pub const ALL: [Self; 9] = [
        Self::Malformed,
        Self::DoesNotFit,
        Self::MissingValue,
        Self::UnknownField,
        Self::Tombstone,
        Self::BadLines,
        Self::StepFailed,
        Self::TemplateFailed,
        Self::Refused,
    ];

    /// Dead letters store this word and operators filter by it, so it never changes.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::DoesNotFit => "does-not-fit",
            Self::MissingValue => "missing-value",
            Self::UnknownField => "unknown-field",
            Self::Tombstone => "tombstone",
            Self::BadLines => "bad-lines",
            Self::StepFailed => "step-failed",
            Self::TemplateFailed => "template-failed",
            Self::Refused => "refused",
        }
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Malformed => "the record cannot be read",
            Self::DoesNotFit => "a value does not fit its column",
            Self::MissingValue => "a required value is missing",
            Self::UnknownField => "a field has no column",
            Self::Tombstone => "the record is a tombstone",
            Self::BadLines => "some lines are bad",
            Self::StepFailed => "a step failed",
            Self::TemplateFailed => "a template cannot be filled",
            Self::Refused => "the sink refuses the record",
        }
    }
}

/// What makes one record bad. It is no reason to doubt the source or the sink.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordError {
    pub code: CauseCode,
    pub message: String,
    /// The error without the record's own values, so that it is equal for records that fail alike.
    pub summary: String,
}

impl RecordError {
    pub fn memory(&self) -> usize {
        2 * size_of::<Self>() + self.message.capacity() + self.summary.capacity()
    }

    /// Its summary says no more than its code.
    pub fn new(code: CauseCode, message: impl Into<String>) -> Self {
        Self::with_summary(code, message, code.summary())
    }

    pub fn with_summary(
        code: CauseCode,
        message: impl Into<String>,
        summary: impl Into<String>,
    ) -> Self {
        Self {
            code,
            message: message.into(),
            summary: summary.into(),
        }
    }

    /// Puts where the error arose before both of its texts.
    pub fn in_context(self, context: &str) -> Self {
        Self::with_summary(
            self.code,
            format!("{context}, {}", self.message),
            format!("{context}, {}", self.summary),
        )
    }

    /// Whether a part of the record lands all the same.
    pub fn is_partial(&self) -> bool {
        self.code == CauseCode::BadLines
    }

    /// Summarizes the message of a database, a library or the user's code, which comes without
    /// typed facts. It ends before the first of `value_marks`, which are what that author puts
    /// before a value.
    pub fn summarize_foreign(message: &str, value_marks: &[&str]) -> String {
        const MAX_CHARS: usize = 600;
        let end = value_marks
            .iter()
            .filter_map(|mark| message.find(mark))
            .min()
            .unwrap_or(message.len());
        message[..end].chars().take(MAX_CHARS).collect()
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

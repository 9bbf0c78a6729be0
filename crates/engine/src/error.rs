//! Every way in which a call to a source, a sink or a position store can fail.
//!
//! Connectors only classify what has happened. What follows from each class is the engine's
//! decision alone, so all of them recover alike.

use offtake_core::{FatalError, RecordError};

pub type Outcome<T = ()> = Result<T, ConnectorError>;

/// Where a variant holds a `String`, that is the reason, for the log and the status. Nothing is
/// decided by it.
#[derive(Clone, Debug, PartialEq)]
pub enum ConnectorError {
    /// Nothing happened, and the same call may work later.
    Retry(String),
    /// The same, where it is the source that is waited for.
    SourceRetry(String),
    /// The write took too long, and nothing was committed. A smaller one may pass.
    TimedOut(String),
    /// The target refuses some record, and does not say which. Nothing was committed.
    Refused(String),
    /// The target refuses every record so far, with an error that may be theirs or its own. Only a
    /// record that passes could tell. Nothing was committed.
    Undecided(String),
    /// The commit may or may not have taken effect.
    OutcomeUnknown(String),
    /// Someone else has taken or moved a position. Nothing was committed.
    Fenced,
    /// Another instance, which the text names, holds the partitions.
    Standby(String),
    /// The target refuses these records, of which there is at least one. Nothing was committed.
    BadRecords(Vec<BadRecord>),
    /// The target has changed, so the records must be encoded again. Nothing was committed.
    SchemaChanged,
    /// Whoever read the output has gone, as at the end of a pipe.
    OutputClosed,
    /// Trying again cannot help.
    Fatal(FatalError),
}

/// A record that the target refuses.
#[derive(Clone, Debug, PartialEq)]
pub struct BadRecord {
    /// An index into the parts of the write.
    pub part: usize,
    /// An index into that part's batch.
    pub record: usize,
    pub error: RecordError,
}

impl ConnectorError {
    /// Marks a wait as one for the source.
    pub(crate) fn at_source(self) -> Self {
        match self {
            Self::Retry(why) => Self::SourceRetry(why),
            other => other,
        }
    }
}

impl From<FatalError> for ConnectorError {
    fn from(failure: FatalError) -> Self {
        Self::Fatal(failure)
    }
}

/// For commands that try once and do not wait.
impl From<ConnectorError> for FatalError {
    fn from(error: ConnectorError) -> Self {
        match error {
            ConnectorError::Fatal(failure) => failure,
            ConnectorError::Retry(why)
            | ConnectorError::SourceRetry(why)
            | ConnectorError::TimedOut(why)
            | ConnectorError::Refused(why)
            | ConnectorError::Undecided(why)
            | ConnectorError::OutcomeUnknown(why)
            | ConnectorError::Standby(why) => FatalError::failed(why),
            other => FatalError::failed(format!("the step ended unexpectedly: {other:?}")),
        }
    }
}

//! The error type of the first release.
//!
//! Programs may build these types and match them exhaustively, so nothing can ever be added to them. New calls return
//! [`FatalError`], which can grow.

use offtake_core::{ErrorKind, FatalError};
use offtake_engine::ConnectorError;

/// Why a run or a command ended badly. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Ordered by how urgently a person must hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    Failed,
    Usage,
    DataMissing,
}

impl Failure {
    pub fn failed(message: impl Into<String>) -> Self {
        FatalError::failed(message).into()
    }

    pub fn usage(message: impl Into<String>) -> Self {
        FatalError::usage(message).into()
    }

    pub fn data_missing(message: impl Into<String>) -> Self {
        FatalError::data_missing(message).into()
    }

    /// The saved positions of `pipeline` describe what was written somewhere else.
    pub fn other_target(pipeline: &str, saved: &str, configured: &str) -> Self {
        offtake_engine::OtherTarget { saved: saved.into(), configured: configured.into() }.failure(pipeline).into()
    }

    /// `what` was stored by a later release.
    pub fn newer_format(what: &str, found: i64, known: i64) -> Self {
        FatalError::newer_format(what, found, known).into()
    }
}

impl FailureKind {
    pub fn exit_code(self) -> u8 {
        ErrorKind::from(self).exit_code()
    }
}

impl From<FailureKind> for ErrorKind {
    fn from(kind: FailureKind) -> Self {
        match kind {
            FailureKind::Failed => Self::Failed,
            FailureKind::Usage => Self::Usage,
            FailureKind::DataMissing => Self::DataMissing,
        }
    }
}

impl From<FatalError> for Failure {
    fn from(error: FatalError) -> Self {
        let kind = match error.kind() {
            ErrorKind::Usage => FailureKind::Usage,
            ErrorKind::DataMissing => FailureKind::DataMissing,
            _ => FailureKind::Failed,
        };
        Self { kind, message: error.message() }
    }
}

impl From<Failure> for FatalError {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind.into(), failure.message)
    }
}

#[doc(hidden)]
impl From<ConnectorError> for Failure {
    fn from(error: ConnectorError) -> Self {
        FatalError::from(error).into()
    }
}

// The first release had these, and the factories behind `dyn` would hide them. A factory holds only settings.
impl std::panic::UnwindSafe for crate::Pipeline {}
impl std::panic::RefUnwindSafe for crate::Pipeline {}

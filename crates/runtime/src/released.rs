//! The exhaustive types of the first release.
//!
//! Programs may build these and match them in full, so nothing can ever be added to them. Each has
//! a twin that can grow, which new calls use: [`FatalError`], [`ErrorKind`] and [`ConfigFormat`].

use std::str::FromStr;

use offtake_core::{ErrorKind, FatalError};
use offtake_engine::ConnectorError;
use offtake_import::ConfigFormat;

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
        offtake_engine::OtherTarget {
            saved: saved.into(),
            configured: configured.into(),
        }
        .failure(pipeline)
        .into()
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
        Self {
            kind,
            message: error.message(),
        }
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

/// Whose configuration a file is, among the tools that the first release knew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Offtake,
    SyslogNg,
    Bruco,
    Gpss,
}

impl Tool {
    /// As [`ConfigFormat::of`]. A format that has no variant here is taken for Offtake's own.
    pub fn of(text: &str) -> Self {
        Self::for_format(ConfigFormat::of(text)).unwrap_or(Self::Offtake)
    }

    fn for_format(format: ConfigFormat) -> Option<Self> {
        [Self::Offtake, Self::SyslogNg, Self::Bruco, Self::Gpss]
            .into_iter()
            .find(|&tool| ConfigFormat::from(tool) == format)
    }
}

impl From<Tool> for ConfigFormat {
    fn from(tool: Tool) -> Self {
        match tool {
            Tool::Offtake => Self::Offtake,
            Tool::SyslogNg => Self::SyslogNg,
            Tool::Bruco => Self::Bruco,
            Tool::Gpss => Self::Gpss,
        }
    }
}

impl FromStr for Tool {
    type Err = Failure;

    fn from_str(word: &str) -> Result<Self, Failure> {
        let tool = word.parse().ok().and_then(Self::for_format);
        tool.ok_or_else(|| Failure::usage("give offtake, syslog-ng, bruco or gpss"))
    }
}

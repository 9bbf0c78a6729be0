//! How a command's error becomes a message and an exit code.

use offtake_runtime::{ErrorKind, Failure, FatalError};

/// Why a command did not succeed.
pub enum CommandError {
    Failed(FatalError),
    /// The user has been told why.
    Reported(ErrorKind),
}

impl From<FatalError> for CommandError {
    fn from(error: FatalError) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for CommandError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.into())
    }
}

impl CommandError {
    /// Returns the exit code.
    pub fn report(self) -> u8 {
        match self {
            Self::Failed(error) => {
                tracing::error!("{error}");
                error.kind().exit_code()
            }
            Self::Reported(kind) => kind.exit_code(),
        }
    }

    /// Fails with the most urgent of the errors that have been reported, if there were any.
    pub(super) fn if_any(reported: Vec<ErrorKind>) -> Result<(), Self> {
        match reported.into_iter().max() {
            Some(kind) => Err(Self::Reported(kind)),
            None => Ok(()),
        }
    }
}

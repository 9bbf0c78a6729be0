//! Why a request has failed, and why a fetcher cannot go on.

use offtake_core::Partition;
use offtake_wire::batch::BatchError;

/// The error codes of Kafka's protocol by which something is decided here.
pub(crate) mod code {
    pub const NONE: i16 = 0;
    pub const OFFSET_OUT_OF_RANGE: i16 = 1;
    pub const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    pub const LEADER_NOT_AVAILABLE: i16 = 5;
    pub const FETCH_SESSION_ID_NOT_FOUND: i16 = 70;
    pub const INVALID_FETCH_SESSION_EPOCH: i16 = 71;
    pub const FENCED_LEADER_EPOCH: i16 = 74;
    pub const FETCH_SESSION_TOPIC_ID_ERROR: i16 = 106;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection can be made.
    Unreachable,
    TimedOut,
    /// The peer closes the connection, or does not speak the protocol that is expected.
    HangUp,
    /// One side does not accept the other's certificate.
    Certificate,
    Authentication,
    /// The issuer of tokens or tickets does not answer.
    LoginUnavailable,
    /// The broker has no version of a request in common with this client.
    Unsupported,
    /// The broker answers with this error code.
    Kafka(i16),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub kind: ErrorKind,
    pub text: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl AsRef<str>) -> Self {
        Self {
            kind,
            text: offtake_core::text::printable(text.as_ref()),
        }
    }

    pub(crate) fn kafka(code: i16) -> Self {
        Self::new(ErrorKind::Kafka(code), format!("error code {code}"))
    }

    /// Whether the connection is at fault, so that another one may work.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Unreachable | ErrorKind::TimedOut | ErrorKind::HangUp
        )
    }
}

/// A partition cannot be read on from `offset`. All records before that have been handed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError {
    pub partition: Partition,
    pub offset: i64,
    pub cause: ReadCause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadCause {
    #[error("the offset is not in the log")]
    OutOfRange,
    #[error("the topic was deleted and created again")]
    OtherTopic,
    #[error("leader epoch {epoch} now ends at offset {end}")]
    Truncated { epoch: i32, end: i64 },
    #[error("the leader knows nothing of leader epoch {epoch}")]
    UnknownEpoch { epoch: i32 },
    #[error(transparent)]
    Damaged(BatchError),
    /// The records are sound, and another client may read them.
    #[error("they unpack to more than {} MiB", limit >> 20)]
    TooLarge { limit: usize },
    #[error("the records are in the message format of Kafka 0.10 or older")]
    OldFormat,
}

impl From<BatchError> for ReadCause {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::DecompressedTooLarge { limit } => Self::TooLarge { limit },
            BatchError::Corrupt(_) | BatchError::Invalid(_) => Self::Damaged(error),
        }
    }
}

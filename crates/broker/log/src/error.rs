//! Errors of the disk, each with a remedy, and the reasons for which a batch is rejected.

use std::io;
use std::path::{Path, PathBuf};

use offtake_wire::batch::BatchError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}; {}", path.display(), remedy_for(cause))]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {problem}; {remedy}", path.display())]
    Damaged {
        path: PathBuf,
        problem: String,
        remedy: &'static str,
    },
    #[error(
        "{} has format version {found} and this build reads version {supported}; \
         run the Offtake release that wrote it, or use another data folder",
        path.display()
    )]
    Version {
        path: PathBuf,
        found: u16,
        supported: u16,
    },
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: i64, start: i64, end: i64 },
    #[error(transparent)]
    Rejected(#[from] AppendError),
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        Self::Rejected(error.into())
    }
}

/// Why a batch was not accepted. A rejected batch changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the batch has {size} bytes and max.message.bytes is {limit}; raise it or send less")]
    TooLarge { size: usize, limit: u64 },
    #[error("the batch has {size} bytes and segment.bytes is {limit}; raise it or send less")]
    LargerThanSegment { size: usize, limit: u64 },
    /// `errors` has each invalid record's index in the batch.
    #[error("the batch is refused for {} of its records; the first: {first}", errors.len())]
    InvalidRecords {
        first: InvalidRecord,
        errors: Vec<(i32, InvalidRecord)>,
    },
    #[error("producer {producer} sent epoch {sent}, but epoch {current} has replaced it")]
    StaleEpoch {
        producer: i64,
        sent: i16,
        current: i16,
    },
    #[error("producer {producer} sent sequence {sent} where {expected} was due")]
    OutOfOrder {
        producer: i64,
        sent: i32,
        expected: i32,
    },
    #[error("producer {producer} sent a plain batch inside its open transaction")]
    TransactionOpen { producer: i64 },
}

/// What is wrong with one record of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRecord {
    #[error("a compacted topic needs a key on every record")]
    NoKey,
    #[error(
        "timestamp {timestamp} is too far from the broker's time, {now}; correct the producer's \
         clock or raise {setting}"
    )]
    Timestamp {
        timestamp: i64,
        now: i64,
        setting: &'static str,
    },
    #[error(
        "the record has {size} bytes and max.decompressed.message.bytes is {limit}; raise it or \
         send less"
    )]
    TooLarge { size: usize, limit: usize },
    #[error("the record is not numbered by its place in the batch")]
    Misnumbered,
}

pub(crate) const RESTORE: &str =
    "restore the data folder from a backup, or remove the file's folder to give up what it holds";

fn remedy_for(cause: &io::Error) -> &'static str {
    if is_disk_full(cause) {
        "free some space, delete a topic or lower its retention"
    } else {
        "check the path, its permissions and the disk"
    }
}

fn is_disk_full(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

impl Error {
    /// Names the file in an I/O error: `.map_err(Error::at(path))`.
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }

    pub fn damaged(path: &Path, problem: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            problem: problem.into(),
            remedy: RESTORE,
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_disk_full(cause))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

//! One partition's records on disk: segments, indexes, recovery, retention and compaction.
//!
//! This crate is internal to Offtake and its interface may change in any release.
//!
//! A [`Log`] is a folder. Its segments hold Kafka record batches as they arrived, and its manifest
//! says which segments count. Every change other than an append takes effect by replacing the
//! manifest, so a crash leaves the old state or the new one. Readers see only what has been synced.
//!
//! There are no sockets or threads here, and the clock and disk come in through [`Storage`].

mod clock;
mod compaction;
mod config;
mod disk;
mod error;
mod index;
mod log;
mod manifest;
mod producers;
mod read;
mod recovery;
mod reserve;
mod retention;
mod scan;
mod segment;
#[cfg(feature = "simulation")]
pub mod simulation;
mod storage;
mod sync;
mod sync_state;
mod validation;

pub use clock::{SystemWallClock, WallClock};
pub use compaction::{CleanedGroup, Compaction};
pub use config::LogConfig;
pub use disk::{DiskFile, DiskSpace, FileSystem, LocalDisk};
pub use error::{AppendError, Error, InvalidRecord, Result};
pub use log::{AppendInfo, Log};
pub use producers::{AbortedTransaction, ProducerState};
pub use read::{Isolation, LogSlice, TimedOffset};
pub use retention::DeletionReason;
pub use storage::{MAX_OPEN_FILES, Storage};
pub use sync::PendingSync;
pub use validation::{MAX_RECORD_ERRORS, ValidatedBatch};

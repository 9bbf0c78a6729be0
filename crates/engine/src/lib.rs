//! Moves batches from a source to a sink: workers, order, retries and delivery modes. It knows
//! neither Kafka nor SQL.
//!
//! A run is a series of *sessions*. Each claims a fixed set of partitions, reads from their saved
//! positions and ends when that set changes or the claim is lost. Nothing in flight outlives its
//! session, so recovery is always the same step: ask the store again.
//!
//! A record passes through these modules:
//!
//! 1. `run` begins a session: [`start`] decides where to read, and `claim` takes the partitions.
//! 2. `reader` has the [`Source`] fill chunks, as far as the `budget` allows.
//! 3. `workers` run each chunk through the steps (`processing`) and the sink's [`Encoder`]
//!    (`chunk`). `session` puts the chunks back in order, and together into a batch.
//! 4. `committer` works out the new positions (`transaction`), and retries until the batch is
//!    delivered.
//! 5. `delivery` has the [`Sink`] write and commit, and saves the positions in the order of the
//!    delivery mode.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod activity;
mod backoff;
mod bad_records;
mod batch_limit;
mod branch;
mod budget;
mod chunk;
mod claim;
mod clock;
mod commit_metrics;
mod commit_state;
mod committer;
mod delivery;
mod dry_run;
mod error;
pub mod fail_point;
mod fan_out;
mod memory_store;
mod processing;
mod reader;
mod reminder;
mod row_counts;
mod run;
mod session;
mod shared_memory;
#[cfg(test)]
mod simulation;
mod sink;
mod source;
pub mod start;
mod status;
mod stop;
mod store;
mod thread_pool;
mod transaction;
mod workers;

pub use activity::{Activity, CommitTimes, CommittedOffset, RecentBadRecord, SourceFile};
pub use branch::Branch;
pub use clock::{Clock, SimulatedClock, SystemClock};
pub use commit_state::CommitState;
pub use delivery::{DeliveryCoordinator, DeliveryMode, Mirror};
pub use dry_run::DryRun;
pub use error::{BadRecord, ConnectorError, Outcome};
pub use fan_out::FanOut;
pub use memory_store::MemoryStore;
pub use processing::{Pending, Processor};
pub use reminder::Reminder;
pub use row_counts::RowCounts;
pub use run::{Engine, RunHistory};
pub use shared_memory::{MemoryShare, SharedMemory};
pub use sink::{
    DeadLetter, DeadLetterQueue, EncodeStats, Encoder, Output, Part, Sink, WriteRequest,
};
pub use source::{PollLimit, PollStatus, Source};
pub use status::{Counters, Snapshot, State, Status};
pub use stop::Stop;
pub use store::*;
pub use thread_pool::{ThreadPool, Turn, WorkerPools};

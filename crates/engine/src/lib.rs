//! Moves batches from a source to a sink: workers, order, retries and delivery modes.
//!
//! A run is a series of *sessions*. Each claims a fixed set of partitions, reads from their saved positions and ends
//! when that set changes or the claim is lost. Nothing in flight outlives its session, so recovery is always the same
//! step: ask the store again.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod activity;
mod backoff;
mod bad_records;
mod batch_limit;
mod branch;
mod budget;
mod claim;
mod commit_metrics;
mod committer;
mod contracts;
mod delivery;
mod dry_run;
mod encoded;
pub mod fail_point;
mod fan_out;
mod flow;
mod memory_store;
mod processing;
mod reader;
mod run;
#[cfg(test)]
mod simulation;
pub mod start;
mod status;
mod stop;
mod store;

pub use activity::{Activity, CommitTimes, CommittedOffset, RecentBadRecord};
pub use branch::Branch;
pub use contracts::*;
pub use delivery::{DeliveryCoordinator, DeliveryMode};
pub use dry_run::DryRun;
pub use fan_out::FanOut;
pub use memory_store::MemoryStore;
pub use processing::{Pending, Processor};
pub use run::Engine;
pub use status::{Counters, Snapshot, State, Status};
pub use stop::Stop;
pub use store::*;

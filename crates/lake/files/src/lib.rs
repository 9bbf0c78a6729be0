//! What the sinks that write whole files have in common: Parquet, S3 and Iceberg.
//!
//! Such a file cannot be committed in part. So one transaction lasts as long as its files are open,
//! the engine releases the records meanwhile, and after a crash they are read again.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod claims;
mod compression;
mod file;
mod open_files;
mod positions;
pub mod s3;
mod spool;

pub use claims::Claims;
pub use compression::Compression;
pub use file::{Destination, FileWriter, Finished, Output};
pub use open_files::{FileLimits, OpenFiles};
pub use positions::{ClaimStore, Loaded, SharedPositions, SwapOutcome};

//! The file and stdout sinks, and dead letters in a file.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod appended;
#[cfg(feature = "s3")]
mod bucket;
mod columns;
mod compression;
mod config;
mod csv;
mod encoder;
mod factory;
mod letter_file;
#[cfg(feature = "parquet")]
mod parquet;
mod placement;
mod preview;
mod readback;
mod rolled;
mod settings;
mod sink;
mod stdout;
mod verifier;
mod whole;
mod writer;

pub use factory::{FILE, STDOUT};
pub use letter_file::DeadLetterFile;

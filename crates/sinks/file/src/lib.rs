//! The file and stdout sinks, and dead letters in a file.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod appended;
mod config;
mod csv;
mod encoder;
mod factory;
mod letter_file;
mod readback;
mod rolled;
mod settings;
mod sink;
mod stdout;
mod verifier;
mod writer;

pub use factory::{FILE, STDOUT};
pub use letter_file::DeadLetterFile;

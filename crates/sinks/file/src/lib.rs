//! The file and stdout sinks, and dead letters in a file.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod appended;
mod csv;
mod encoder;
mod letter_file;
mod readback;
mod rolled;
mod sink;
mod stdout;

pub use appended::Appended;
pub use letter_file::DeadLetterFile;
pub use readback::Readback;
pub use rolled::Rolled;
pub use sink::{TextSink, Writer};
pub use stdout::Stdout;

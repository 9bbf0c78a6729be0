//! The file and stdout sinks, local positions, and dead letters in a file.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod appended;
mod checkpoint;
mod csv;
mod disk;
mod encoder;
mod instance;
mod letter_file;
mod local;
mod notes;
mod readback;
mod rolled;
mod sink;
mod source;
mod stdout;

pub use appended::Appended;
pub use instance::Instance;
pub use letter_file::LetterFile;
pub use local::LocalStore;
pub use notes::NoteFile;
pub use readback::Readback;
pub use rolled::Rolled;
pub use sink::{TextSink, Writer};
pub use source::FileSource;
pub use stdout::Stdout;

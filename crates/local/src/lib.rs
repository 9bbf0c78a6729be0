//! This machine's disk: what a pipeline keeps in `data_dir`, steps that survive a power cut, and
//! the file source.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod checkpoint;
pub mod disk;
mod instance;
mod notes;
mod source;
mod store;

pub use checkpoint::Checkpoint;
pub use instance::Instance;
pub use notes::NoteFile;
pub use source::{FileSource, FileSourcePlan, SplitFile, split_file};
pub use store::LocalStore;

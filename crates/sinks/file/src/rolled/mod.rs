//! Rolled files, exactly once.
//!
//! Lines go to hidden files, which are synced. Then one checkpoint records the positions and each
//! file's length: that is the commit. A file that the checkpoint calls sealed is renamed into view.
//! Recovery cuts each hidden file back to its recorded length, deletes those that are not recorded,
//! and renames what is sealed and still hidden.

mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use writer::Rolled;
#[cfg(feature = "s3")]
pub use writer::{CHECKPOINT, OWN_PREFIX};

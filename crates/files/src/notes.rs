//! `DATA_DIR/NAME/notes.json`.

use std::path::PathBuf;

use offtake_engine::{NoteStore, Notes};

use crate::{Instance, disk};

pub struct NoteFile {
    path: PathBuf,
    /// Of a pipeline's lanes, only one writes.
    is_writer: bool,
}

impl NoteFile {
    pub fn new(instance: &Instance, is_writer: bool) -> Self {
        Self { path: instance.path("notes.json"), is_writer }
    }
}

impl NoteStore for NoteFile {
    fn read(&self) -> Notes {
        disk::load(&self.path).ok().flatten().unwrap_or_default()
    }

    fn write(&self, notes: &Notes) {
        if !self.is_writer {
            return;
        }
        if let Err(trouble) = disk::save(&self.path, notes) {
            tracing::debug!("cannot keep notes: {}", offtake_model::Failure::from(trouble));
        }
    }
}

//! Keeps a pipeline's [`Notes`] between runs, in `DATA_DIR/NAME/notes.json`. Failing to read or
//! write them stops nothing.

use std::path::PathBuf;

use offtake_engine::{NoteStore, Notes};

use crate::{Instance, disk};

pub struct NoteFile {
    path: PathBuf,
    /// Of a pipeline's shards, only one writes.
    is_writer: bool,
}

impl NoteFile {
    pub fn new(instance: &Instance, is_writer: bool) -> Self {
        Self {
            path: instance.path("notes.json"),
            is_writer,
        }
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
        if let Err(error) = disk::save(&self.path, notes) {
            tracing::debug!(
                "cannot keep notes: {}",
                offtake_core::FatalError::from(error)
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The notes of a hand-over as they were first stored. They must never be changed.
    const FROZEN: &str = r#"{"format_version":1,"sinks":["path all.log"],"in_sinks":true,"former_names":[],"group":null,
        "positions":[],"handed_over":[{"topic":"in","partition":2,"offset":41,"leader_epoch":-1,"cluster_id":"c",
        "topic_id":"t","delivered":true,"bad_in_a_row":0}],"syslog_ng_file":"/etc/syslog-ng/syslog-ng.conf","is_renamed":true}"#;

    #[test]
    fn the_notes_of_a_hand_over_keep_their_meaning() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.json");
        std::fs::write(&path, FROZEN).unwrap();

        let notes = NoteFile {
            path,
            is_writer: false,
        }
        .read();

        let offsets: Vec<_> = notes
            .handed_over
            .iter()
            .map(|(at, position)| (at.number, position.offset))
            .collect();
        assert_eq!(offsets, [(2, 41)]);
        assert_eq!(
            notes.syslog_ng_file,
            Some("/etc/syslog-ng/syslog-ng.conf".into())
        );
        assert!(notes.is_renamed);
    }
}

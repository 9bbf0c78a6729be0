//! Dead letters in a file, for a sink that has no place of its own for them.

use std::path::{Path, PathBuf};

use offtake_engine::{DeadLetter, DeadLetterQueue, Outcome};
use offtake_formats::dead_letter::NewLetter;
use offtake_local::disk;

use crate::appended::Append;

/// Dead letters as JSON lines, each the whole record and its error.
pub struct DeadLetterFile {
    path: PathBuf,
    pipeline: String,
}

impl DeadLetterFile {
    pub fn new(path: &Path, pipeline: &str) -> Self {
        Self {
            path: path.to_owned(),
            pipeline: pipeline.to_owned(),
        }
    }
}

impl DeadLetterQueue for DeadLetterFile {
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome {
        let now = offtake_core::now_ms();
        let line = |letter: &DeadLetter<'_>| {
            let letter = NewLetter {
                pipeline: &self.pipeline,
                partition: letter.partition,
                record: &letter.record,
                error: letter.error,
                failed_at_ms: now,
            };
            letter.to_line() + "\n"
        };
        let lines: String = letters.iter().map(line).collect();
        Append::open(&self.path)
            .and_then(|append| append.write([lines.as_bytes()].into_iter()))
            .map_err(disk::error_at(&self.path))
    }
}

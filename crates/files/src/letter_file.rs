use std::path::{Path, PathBuf};

use offtake_engine::{DeadLetter, LetterBox, Outcome};
use offtake_formats::envelope::envelope;

use crate::appended::Append;
use crate::disk;

/// Dead letters as JSON lines, each the whole record and its error.
pub struct LetterFile {
    path: PathBuf,
    pipeline: String,
}

impl LetterFile {
    pub fn new(path: &Path, pipeline: &str) -> Self {
        Self { path: path.to_owned(), pipeline: pipeline.to_owned() }
    }
}

impl LetterBox for LetterFile {
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome {
        let line = |letter: &DeadLetter<'_>| {
            let mut object = envelope(letter.partition, &letter.record);
            object.extend([
                ("pipeline".to_owned(), self.pipeline.as_str().into()),
                ("error".to_owned(), letter.error.into()),
            ]);
            serde_json::Value::Object(object).to_string() + "\n"
        };
        let lines: String = letters.iter().map(line).collect();
        Append::open(&self.path)
            .and_then(|append| append.write([lines.as_bytes()].into_iter()))
            .map_err(disk::trouble(&self.path))
    }
}

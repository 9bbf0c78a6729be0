//! Collects errors and warnings against the files that were read, so that one run reports all that
//! it can find.
//!
//! Throughout the crate, a function that cannot go on reports why here and returns `None`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use offtake_config::reading::{DiagnosticList, place};
use offtake_config::{Diagnostic, Severity};

use crate::span::Span;

/// The configuration, or a file that it includes.
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
}

struct NotedFile {
    file: ConfigFile,
    notes: DiagnosticList,
}

/// All that a [`Reporter`] has collected.
pub struct ImportReport {
    pub diagnostics: Vec<Diagnostic>,
    pub corrections: Vec<String>,
    /// By their numbers, which spans refer to.
    pub files: Vec<ConfigFile>,
}

#[derive(Default)]
pub struct Reporter {
    files: RefCell<Vec<NotedFile>>,
    warned: RefCell<BTreeSet<String>>,
    corrections: RefCell<BTreeSet<String>>,
}

impl Reporter {
    /// Returns the file's number. The configuration itself is the first.
    pub fn add_file(&self, path: &Path, text: &str) -> usize {
        let mut files = self.files.borrow_mut();
        let file = ConfigFile {
            path: path.to_owned(),
            text: text.to_owned(),
        };
        files.push(NotedFile {
            file,
            notes: DiagnosticList::default(),
        });
        files.len() - 1
    }

    pub fn with_notes<T>(&self, file: usize, work: impl FnOnce(&DiagnosticList) -> T) -> T {
        work(&self.files.borrow()[file].notes)
    }

    pub fn note(&self, severity: Severity, span: Span, message: String, remedy: String) {
        self.with_notes(span.file, |notes| {
            notes.note(severity, span.start..span.end, message, remedy)
        });
    }

    pub fn error(&self, span: Span, message: impl Into<String>, remedy: impl Into<String>) {
        self.note(Severity::Error, span, message.into(), remedy.into());
    }

    /// Reports an error, and returns `None` for the value that could not be read.
    pub fn fail<T>(
        &self,
        span: Span,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Option<T> {
        self.error(span, message, remedy);
        None
    }

    pub fn has_errors(&self) -> bool {
        self.files
            .borrow()
            .iter()
            .any(|file| file.notes.has_errors())
    }

    /// Each message is given once.
    pub fn warn(&self, span: Span, message: impl Into<String>, remedy: impl Into<String>) {
        let message = message.into();
        let is_new = self.warned.borrow_mut().insert(message.clone());
        if is_new {
            self.note(Severity::Warning, span, message, remedy.into());
        }
    }

    /// Warns that what `what` names has no effect.
    pub fn warn_ignored(&self, span: Span, what: &str, reason: &str) {
        self.warn(span, format!("{what} has no effect here"), reason);
    }

    /// Notes that Offtake 0.1 wrote something else for this. A pipeline that it has run is told
    /// once.
    pub fn note_correction(&self, change: impl Into<String>) {
        self.corrections.borrow_mut().insert(change.into());
    }

    pub fn finish(self) -> ImportReport {
        let mut diagnostics = Vec::new();
        let mut files = Vec::new();
        for NotedFile { file, notes } in self.files.into_inner() {
            diagnostics.extend(place(notes.into_unplaced(), &file.text, &file.path));
            files.push(file);
        }
        ImportReport {
            diagnostics,
            corrections: self.corrections.into_inner().into_iter().collect(),
            files,
        }
    }
}

/// Reads every item, also after one has failed, so that all errors are reported. `None` if any has
/// failed.
pub fn read_all<I: IntoIterator, T>(
    items: I,
    read: impl FnMut(I::Item) -> Option<T>,
) -> Option<Vec<T>> {
    let results: Vec<_> = items.into_iter().map(read).collect();
    results.into_iter().collect()
}

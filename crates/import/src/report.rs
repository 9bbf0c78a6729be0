//! The files that were read, what was found in them, and the way back to them from the pipeline file's lines.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use offtake_config::reading::{Notes, place};
use offtake_config::{Diagnostic, Environment, Loaded, Severity};
use offtake_core::text::printable;

use crate::document::Map;

/// What a pipeline file may hold.
const MAX_BYTES: usize = 1 << 20;

/// Bytes of one of the report's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

struct File {
    path: PathBuf,
    text: String,
    notes: Notes,
}

#[derive(Default)]
pub struct Report {
    files: RefCell<Vec<File>>,
    warned: RefCell<BTreeSet<String>>,
    corrections: RefCell<BTreeSet<String>>,
}

/// A configuration as a pipeline file.
pub struct Imported {
    pub text: String,
    pub warnings: Vec<Diagnostic>,
    /// Where this writes something else than Offtake 0.1 did for the same configuration.
    pub corrections: Vec<String>,
    /// For each line of `text`, what it came from.
    origins: Vec<Place>,
    /// The configuration's files, with their texts.
    files: Vec<(PathBuf, String)>,
}

impl Report {
    /// Returns the file's number. The configuration itself is the first.
    pub fn add_file(&self, path: &Path, text: &str) -> usize {
        let mut files = self.files.borrow_mut();
        files.push(File { path: path.to_owned(), text: text.to_owned(), notes: Notes::default() });
        files.len() - 1
    }

    pub fn with_notes<T>(&self, file: usize, work: impl FnOnce(&Notes) -> T) -> T {
        work(&self.files.borrow()[file].notes)
    }

    fn note(&self, severity: Severity, at: Place, message: String, remedy: String) {
        self.with_notes(at.file, |notes| notes.note(severity, at.start..at.end, message, remedy));
    }

    pub fn error(&self, at: Place, message: impl Into<String>, remedy: impl Into<String>) {
        self.note(Severity::Error, at, message.into(), remedy.into());
    }

    /// Notes an error, and stands in for the value that could not be read.
    pub fn fault<T>(&self, at: Place, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.error(at, message, remedy);
        None
    }

    pub fn has_errors(&self) -> bool {
        self.files.borrow().iter().any(|file| file.notes.has_errors())
    }

    /// Each message is given once.
    pub fn warn(&self, at: Place, message: impl Into<String>, remedy: impl Into<String>) {
        let message = message.into();
        if self.warned.borrow_mut().insert(message.clone()) {
            self.note(Severity::Warning, at, message, remedy.into());
        }
    }

    /// Warns that what `what` names has no effect.
    pub fn idle(&self, at: Place, what: &str, reason: &str) {
        self.warn(at, format!("{what} has no effect here"), reason);
    }

    /// Notes that Offtake 0.1 wrote something else for this. A pipeline that it has run is told once.
    pub fn corrected(&self, change: impl Into<String>) {
        self.corrections.borrow_mut().insert(change.into());
    }

    fn diagnostics(self) -> (Vec<Diagnostic>, Vec<(PathBuf, String)>) {
        let mut diagnostics = Vec::new();
        let mut files = Vec::new();
        for File { path, text, notes } in self.files.into_inner() {
            diagnostics.extend(place(notes.into_faults(), &text, &path));
            files.push((path, text));
        }
        (diagnostics, files)
    }

    /// `document` is `None` only after an error.
    pub fn finish(self, tool: &str, document: Option<Map>) -> Result<Imported, Vec<Diagnostic>> {
        let (body, lines) = document.map(|document| document.render()).unwrap_or_default();
        if body.len() > MAX_BYTES {
            self.error(
                Place::default(),
                "the pipeline file for this would pass its limit of 1 MiB",
                "split the configuration",
            );
        }
        let corrections = self.corrections.take().into_iter().collect();
        let (warnings, files) = self.diagnostics();
        if body.is_empty() || warnings.iter().any(|found| found.severity == Severity::Error) {
            return Err(warnings);
        }
        let name = printable(&files[0].0.file_name().unwrap_or_default().to_string_lossy());
        let mut heading = vec![format!("# Imported from the {tool} configuration {name}.\n")];
        heading.extend(warnings.iter().map(|found| format!("# Note: {}; {}.\n", found.message, found.remedy)));
        let origins = heading.iter().map(|_| Place::default()).chain(lines).collect();
        Ok(Imported { text: heading.concat() + &body, warnings, corrections, origins, files })
    }
}

impl Imported {
    /// Reads the pipeline file, and places what is found there in the configuration that it came from.
    pub fn load(&self, environment: &Environment<'_>) -> Loaded {
        let Loaded { plans, diagnostics } = offtake_config::parse(&self.text, &self.files[0].0, environment);
        let report = Report::default();
        for (path, text) in &self.files {
            report.add_file(path, text);
        }
        for Diagnostic { severity, line, message, remedy, .. } in diagnostics {
            let origin = self.origins.get(line.saturating_sub(1)).copied().unwrap_or_default();
            report.note(severity, origin, message, remedy);
        }
        Loaded { plans, diagnostics: [self.warnings.clone(), report.diagnostics().0].concat() }
    }
}

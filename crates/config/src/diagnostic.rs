//! Errors and warnings, placed in the file and rendered for a person.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use offtake_core::text::printable;
use regex::Regex;
use serde::Serialize;

/// How much of a line is shown before and after an error, in characters.
const CONTEXT: usize = 100;
const MAX_DIAGNOSTICS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning that has not been placed on a line yet.
pub struct UnplacedDiagnostic {
    pub severity: Severity,
    /// In bytes.
    pub span: Range<usize>,
    pub message: String,
    pub remedy: String,
}

/// The errors and warnings found so far.
#[derive(Default)]
pub struct DiagnosticList(RefCell<Vec<UnplacedDiagnostic>>);

impl DiagnosticList {
    pub fn into_unplaced(self) -> Vec<UnplacedDiagnostic> {
        self.0.into_inner()
    }

    pub fn has_errors(&self) -> bool {
        self.0
            .borrow()
            .iter()
            .any(|fault| fault.severity == Severity::Error)
    }

    pub fn note(&self, severity: Severity, span: Range<usize>, message: String, remedy: String) {
        let mut faults = self.0.borrow_mut();
        // A value is read again for each of `overrides` that it stands in.
        let is_known = faults
            .iter()
            .any(|fault| fault.span == span && fault.message == message);
        let alike = faults.iter().filter(|fault| fault.severity == severity);
        if !is_known && alike.count() < MAX_DIAGNOSTICS {
            faults.push(UnplacedDiagnostic {
                severity,
                span,
                message,
                remedy,
            });
        }
    }

    pub fn error(&self, span: Range<usize>, message: impl Into<String>, remedy: impl Into<String>) {
        self.note(Severity::Error, span, message.into(), remedy.into());
    }

    /// Notes an error, and stands in for the value that could not be read.
    pub fn fault<T>(
        &self,
        span: Range<usize>,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Option<T> {
        self.error(span, message, remedy);
        None
    }
}

/// An error in a pipeline file, or a warning about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// From 1, as is `column`. 0 stands for the whole file.
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub remedy: String,
    /// The line, with secrets masked, and the bytes of it that are meant.
    #[serde(skip)]
    quote: (String, Range<usize>),
}

impl Diagnostic {
    pub fn of_file(path: &Path, (why, remedy): &(String, &str)) -> Self {
        let file = printable(&path.display().to_string());
        Self {
            severity: Severity::Error,
            message: format!("{file} {why}"),
            file,
            line: 0,
            column: 0,
            remedy: (*remedy).into(),
            quote: Default::default(),
        }
    }

    /// As a compiler would print it, in colour if `styled`.
    pub fn render(&self, styled: bool) -> String {
        let level = if self.severity == Severity::Error {
            Level::ERROR
        } else {
            Level::WARNING
        };
        let help = Level::HELP.message(&self.remedy);
        let title = level.primary_title(&self.message);
        let (text, span) = &self.quote;
        let group = match self.line {
            0 => title.element(help),
            line => title
                .element(
                    Snippet::source(text)
                        .line_start(line)
                        .path(&self.file)
                        .annotation(AnnotationKind::Primary.span(span.clone())),
                )
                .element(help),
        };
        if styled {
            Renderer::styled()
        } else {
            Renderer::plain()
        }
        .render(&[group])
    }
}

pub fn place(mut faults: Vec<UnplacedDiagnostic>, text: &str, path: &Path) -> Vec<Diagnostic> {
    faults.sort_by_key(|fault| fault.span.start);
    // An alias repeats its anchor's errors.
    faults.dedup_by(|one, other| one.span == other.span && one.message == other.message);
    let placed = |mut fault: UnplacedDiagnostic| {
        crate::odd_spaces::point_out(&mut fault, text);
        let start = text.floor_char_boundary(fault.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let column = text[line_start..start].chars().count();
        let width = text[start..text.floor_char_boundary(fault.span.end).max(start)]
            .chars()
            .count()
            .min(CONTEXT);
        let skipped = column.saturating_sub(CONTEXT);
        let quoted: String = mask(line)
            .chars()
            .skip(skipped)
            .take(column - skipped + width + CONTEXT)
            .collect();
        let byte = |chars: usize| {
            quoted
                .char_indices()
                .nth(chars)
                .map_or(quoted.len(), |(at, _)| at)
        };
        let span = byte(column - skipped)..byte(column - skipped + width);
        Diagnostic {
            severity: fault.severity,
            file: printable(&path.display().to_string()),
            line: text[..start].matches('\n').count() + 1,
            column: column + 1,
            message: printable(&mask(&fault.message)),
            remedy: printable(&fault.remedy),
            quote: (quoted, span),
        }
    };
    faults.into_iter().map(placed).collect()
}

/// `line` with a star for each character that may be part of a secret.
fn mask(line: &str) -> String {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let after_a_telling_name = r#"(?i)(?:pas+w?o?r?d|secret[\w.-]*|user\.info|credential|keystore\.key|hmac|token|jaas[a-z.]*|key\.pem|oauthbearer\.config)(?:["']?\s*[:=]|["']\s*["'(]|\s+["']|\()\s*(.+)"#;
        Regex::new(&format!(
            r#"(?://|["'\s\[])[^/:@\s"']*:([^/\s].*)@|{after_a_telling_name}|^\s*(?:password|@\s*define\s+\S+)\s+(.+)"#
        ))
        .expect("the pattern is fixed")
    });
    let secrets: Vec<_> = SECRET
        .captures_iter(line)
        .filter_map(|found| found.iter().skip(1).flatten().next())
        .map(|secret| secret.range())
        .collect();
    line.char_indices()
        .map(|(at, c)| {
            if secrets.iter().any(|secret| secret.contains(&at)) {
                '*'
            } else {
                c
            }
        })
        .collect()
}

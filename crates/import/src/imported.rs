//! The result of an import: the pipeline file's text, with the way back from its lines to the
//! configuration's.

use offtake_config::{Diagnostic, Environment, Loaded, Severity};
use offtake_core::text::printable;

use crate::document::{Map, RenderedDocument};
use crate::reporter::{ConfigFile, ImportReport, Reporter};
use crate::span::Span;

/// What a pipeline file may hold.
const MAX_BYTES: usize = 1 << 20;

/// A configuration as a pipeline file.
pub struct Imported {
    pub text: String,
    pub warnings: Vec<Diagnostic>,
    /// Where this writes something else than Offtake 0.1 did for the same configuration.
    pub corrections: Vec<String>,
    /// For each line of `text`, what it came from.
    line_spans: Vec<Span>,
    /// The configuration itself comes first.
    files: Vec<ConfigFile>,
}

impl Imported {
    /// Fails with all diagnostics if any is an error. `document` is `None` only after an error.
    pub(crate) fn new(
        tool: &str,
        document: Option<Map>,
        reporter: Reporter,
    ) -> Result<Self, Vec<Diagnostic>> {
        let body: RenderedDocument = document
            .map(|document| document.render())
            .unwrap_or_default();
        if body.text.len() > MAX_BYTES {
            let message = "the pipeline file for this would pass its limit of 1 MiB";
            reporter.error(Span::default(), message, "split the configuration");
        }
        let ImportReport {
            diagnostics,
            corrections,
            files,
        } = reporter.finish();
        if body.text.is_empty()
            || diagnostics
                .iter()
                .any(|found| found.severity == Severity::Error)
        {
            return Err(diagnostics);
        }
        let name = printable(
            &files[0]
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        );
        let mut heading = vec![format!(
            "# Imported from the {tool} configuration {name}.\n"
        )];
        heading.extend(
            diagnostics
                .iter()
                .map(|found| format!("# Note: {}; {}.\n", found.message, found.remedy)),
        );
        let line_spans = [vec![Span::default(); heading.len()], body.line_spans].concat();
        Ok(Self {
            text: heading.concat() + &body.text,
            warnings: diagnostics,
            corrections,
            line_spans,
            files,
        })
    }

    /// Reads the pipeline file. Its diagnostics point into the configuration that it came from.
    pub fn load(&self, environment: &Environment<'_>) -> Loaded {
        let Loaded { plans, diagnostics } =
            offtake_config::parse(&self.text, &self.files[0].path, environment);
        let reporter = Reporter::default();
        for file in &self.files {
            reporter.add_file(&file.path, &file.text);
        }
        for Diagnostic {
            severity,
            line,
            message,
            remedy,
            ..
        } in diagnostics
        {
            let span = self
                .line_spans
                .get(line.saturating_sub(1))
                .copied()
                .unwrap_or_default();
            reporter.note(severity, span, message, remedy);
        }
        Loaded {
            plans,
            diagnostics: [self.warnings.clone(), reporter.finish().diagnostics].concat(),
        }
    }
}

//! The way in: from a pipeline file's text to its plans and diagnostics.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use offtake_core::InvalidSetting;

use crate::diagnostic::{Diagnostic, DiagnosticList, Severity, place};
use crate::included::IncludedFiles;
use crate::item::{BrokerValue, LoadSchema, ReadContext};
use crate::plan::Plan;
use crate::sink_kind::SinkKind;
use crate::text_file::with_plain_line_ends;
use crate::{pipeline, yaml};

/// What a file is read against. The checks belong to the crates that will use the values.
pub struct Environment<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Empty for a first reading, which fills it.
    pub included: RefCell<IncludedFiles>,
    pub sink_kinds: &'a [SinkKind],
    pub check_jq: &'a dyn Fn(&str) -> Result<(), String>,
    pub load_schema: LoadSchema,
    pub check_broker_value: &'a dyn Fn(BrokerValue<'_>) -> Result<(), InvalidSetting>,
    /// Overrides the file's `data_dir`.
    pub data_dir: Option<PathBuf>,
}

pub struct Loaded {
    /// Empty if any diagnostic is an error.
    pub plans: Vec<Plan>,
    pub diagnostics: Vec<Diagnostic>,
}

/// `path` names the text in diagnostics, and relative paths start at its folder.
pub fn parse(text: &str, path: &Path, environment: &Environment<'_>) -> Loaded {
    let text = with_plain_line_ends(text);
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let notes = DiagnosticList::default();
    let context = ReadContext {
        folder: absolute.parent().unwrap_or(&absolute),
        variable: environment.variable,
        included: &environment.included,
        check_jq: environment.check_jq,
        load_schema: environment.load_schema,
        check_broker_value: environment.check_broker_value,
        notes: &notes,
    };
    let plans = yaml::parse(&text, &notes).and_then(|root| {
        pipeline::read_file(
            &context.root(&root),
            environment.sink_kinds,
            environment.data_dir.as_deref(),
        )
    });
    let diagnostics = place(notes.into_unplaced(), &text, path);
    let has_errors = diagnostics
        .iter()
        .any(|diagnostic| diagnostic.severity == Severity::Error);
    Loaded {
        plans: if has_errors {
            Vec::new()
        } else {
            plans.unwrap_or_default()
        },
        diagnostics,
    }
}

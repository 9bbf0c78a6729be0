//! `check`: shows the faults of a pipeline file, or else its plan, and on request tries its
//! connections.

use clap::Args;
use offtake_core::text::printable;
use offtake_runtime::{Inspection, PlanSummary};
use serde_json::{Value as Json, json};

use super::CommandError;
use super::pipeline_file::{PipelineSelection, show_diagnostics};
use crate::output;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: PipelineSelection,
    /// Also try Kafka, the saved positions and the sink, changing nothing
    #[arg(long)]
    connect: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let file = arguments.file.load(json)?;
    show_diagnostics(file.warnings());
    let mut reports = Vec::new();
    let mut errors = Vec::new();
    for pipeline in file.pipelines() {
        let summary = pipeline.summary();
        let inspection = if arguments.connect {
            Some(pipeline.inspect())
        } else {
            None
        };
        if json {
            reports.push(json_report(&summary, inspection.as_ref()));
        } else {
            print(&summary, inspection.as_ref());
        }
        let Some(inspection) = inspection else {
            continue;
        };
        for warning in &inspection.warnings {
            tracing::warn!(pipeline = pipeline.name(), "{warning}");
        }
        for failure in inspection.findings.into_iter().filter_map(Result::err) {
            tracing::error!(pipeline = pipeline.name(), "{failure}");
            errors.push(failure.kind.into());
        }
    }
    if json {
        output::json(&json!({"pipelines": reports, "warnings": file.warnings()}));
    }
    CommandError::if_any(errors)
}

fn json_report(summary: &PlanSummary, inspection: Option<&Inspection>) -> Json {
    let mut report = json!(summary);
    if let Some(inspection) = inspection {
        let findings = inspection.findings.iter().map(|finding| match finding {
            Ok(message) => json!({"ok": true, "message": message}),
            Err(failure) => json!({"ok": false, "message": failure.message}),
        });
        let warnings = inspection
            .warnings
            .iter()
            .map(|warning| json!({"ok": true, "warning": true, "message": warning}));
        report["checks"] = findings.chain(warnings).collect();
        report["partitions"] = json!(inspection.partitions);
    }
    report
}

fn print(summary: &PlanSummary, inspection: Option<&Inspection>) {
    let mut lines = summary.lines();
    if let Some(inspection) = inspection {
        lines.extend(
            inspection
                .findings
                .iter()
                .flatten()
                .map(|finding| ("found", printable(finding))),
        );
    }
    output::line(&format!("pipeline {}", summary.name));
    for (label, line) in lines {
        output::line(&format!("  {label:12} {line}"));
    }
}

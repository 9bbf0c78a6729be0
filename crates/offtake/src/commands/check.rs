use clap::Args;
use offtake_core::text::printable;
use offtake_runtime::{Failure, Inspection};
use serde_json::json;

use super::{Ended, FileArguments};
use crate::output;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Also try Kafka, the saved positions and the sink, changing nothing
    #[arg(long)]
    connect: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), Ended> {
    let file = arguments.file.load(json)?;
    super::show(file.warnings());
    let (mut reports, mut failures) = (Vec::new(), Vec::<Failure>::new());
    for pipeline in file.pipelines() {
        let summary = pipeline.summary();
        let Inspection { findings, warnings, partitions, .. } =
            if arguments.connect { pipeline.inspect() } else { Inspection::default() };
        let mut report = json!(summary);
        if arguments.connect {
            let finding = |finding: &Result<String, Failure>| json!({"ok": finding.is_ok(), "message": finding.clone().unwrap_or_else(|failure| failure.message)});
            let warning = |warning: &String| json!({"ok": true, "warning": true, "message": warning});
            report["checks"] = findings.iter().map(finding).chain(warnings.iter().map(warning)).collect();
            report["partitions"] = json!(partitions);
        }
        reports.push(report);
        if !json {
            output::line(&format!("pipeline {}", summary.name));
            let found = findings.iter().flatten().map(|finding| ("found", printable(finding)));
            summary
                .lines()
                .into_iter()
                .chain(found)
                .for_each(|(label, line)| output::line(&format!("  {label:12} {line}")));
        }
        warnings.iter().for_each(|warning| tracing::warn!(pipeline = pipeline.name(), "{warning}"));
        for failure in findings.into_iter().filter_map(Result::err) {
            tracing::error!(pipeline = pipeline.name(), "{failure}");
            failures.push(failure);
        }
    }
    if json {
        output::json(&json!({"pipelines": reports, "warnings": file.warnings()}));
    }
    Ended::after(failures.iter().map(|failure| failure.kind.into()))
}

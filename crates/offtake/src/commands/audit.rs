//! `audit`: compares what pipelines have written with their topics, and prints the differences.

use clap::Args;
use offtake_core::text::{grouped, printable};
use offtake_runtime::{Audit, Discrepancy, ErrorKind, ResetTarget};
use serde_json::json;

use super::CommandError;
use super::pipeline_file::PipelineSelection;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: PipelineSelection,
    /// earliest, an RFC 3339 time or an offset [default: where the pipeline is known to have
    /// begun]
    #[arg(long, value_name = "WHERE")]
    since: Option<ResetTarget>,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let mut reports = Vec::new();
    let mut errors = Vec::new();
    for pipeline in arguments.selection.load_all(json)? {
        let audited = tracing::error_span!("pipeline", pipeline = pipeline.name())
            .in_scope(|| pipeline.audit(arguments.since));
        let mut report = match &audited {
            Ok(audit) => {
                if audit.findings.differences() > 0 {
                    errors.push(ErrorKind::DataMissing);
                }
                if !json {
                    print(pipeline.name(), audit);
                }
                let mut report = json!(audit);
                report["verdict"] = audit.verdict().into();
                report
            }
            Err(failure) => {
                tracing::error!(pipeline = pipeline.name(), "{failure}");
                errors.push(failure.kind.into());
                json!({"error": failure.message})
            }
        };
        report["name"] = pipeline.name().into();
        reports.push(report);
    }
    if json {
        output::json(&json!({"pipelines": reports}));
    }
    CommandError::if_any(errors)
}

fn print(name: &str, audit @ Audit { findings, .. }: &Audit) {
    output::line(&format!("pipeline {name}: {}", audit.verdict()));
    let always = [
        ("records read", audit.read),
        ("expected", findings.expected),
        ("found", findings.found),
    ];
    let if_any = [
        ("missing", findings.missing),
        ("doubled", findings.doubled),
        ("changed", findings.changed),
        ("dead letters", audit.dead_letters),
        ("rejected", audit.rejected),
        ("filtered", audit.filtered),
        ("offsets in gaps", audit.gap_offsets),
        ("unexplained", findings.unexplained),
    ];
    for (label, count) in always
        .into_iter()
        .chain(if_any.into_iter().filter(|(_, count)| *count > 0))
    {
        output::line(&format!("  {label:16}{:>14}", grouped(count)));
    }
    for Discrepancy {
        kind,
        topic,
        partition,
        offset,
    } in &findings.records
    {
        // A row that a tombstone should have deleted has no offset, and its key stands in place of
        // the topic.
        output::line(&match offset {
            0.. => format!(
                "{}: {topic}[{partition}] offset {offset}",
                format!("{kind:?}").to_lowercase()
            ),
            _ => format!("not deleted: the row with the key {topic}"),
        });
    }
    for what in &findings.unchecked {
        output::line(&format!("not checked: {}", printable(what)));
    }
}

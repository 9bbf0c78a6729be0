//! Reads the source again, and compares it with what was written. It changes nothing.

mod digests;
mod rerun;
mod scope;

use std::sync::Arc;

use offtake_config::Plan;
use offtake_core::*;
use offtake_sink::{AuditSupport, StoredDeadLetter, Verifier};
use parking_lot::Mutex;
use serde::Serialize;

use self::scope::Scope;
use crate::stores::with_stores;
use crate::wiring::read_only_plan;
use crate::{Failure, Pipeline, ResetTarget, sinks};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// How many records were read.
    pub read: u64,
    pub dead_letters: u64,
    /// Bad records that are no dead letters: skipped, or deleted since.
    pub rejected: u64,
    /// Dropped by a step or a filter, or tombstones that were passed over. With several sinks,
    /// each counts its own.
    pub filtered: u64,
    /// Offsets in recorded gaps, and those that a reset jumped over.
    pub gap_offsets: u64,
    /// Offsets past the saved positions, which have yet to be loaded and were not looked at.
    pub unread_offsets: u64,
    #[serde(flatten)]
    pub findings: Findings,
}

impl Audit {
    /// One line that says whether the output differs, what it lacks all the same, and what was not
    /// checked.
    pub fn verdict(&self) -> String {
        let listed = |label: &str, counts: &[(u64, &str, &str)]| {
            let counts = counts.iter().filter(|(count, ..)| *count > 0);
            let counts: Vec<_> = counts
                .map(|(count, noun, rest)| format!("{}{rest}", text::counted(*count, noun)))
                .collect();
            if counts.is_empty() {
                String::new()
            } else {
                format!("; {label}: {}", counts.join(", "))
            }
        };
        let findings = &self.findings;
        let lacking = listed(
            "not in the output",
            &[
                (findings.missing, "missing record", ""),
                (self.dead_letters, "dead letter", ""),
                (self.rejected, "rejected record", ""),
                (self.gap_offsets, "offset", " passed over"),
            ],
        );
        let unchecked = listed(
            "not checked",
            &[
                (self.unread_offsets, "offset", " not loaded yet"),
                (findings.unexplained, "row", " that no record explains"),
                (
                    findings.unchecked.len() as u64,
                    "further matter",
                    " (see below)",
                ),
            ],
        );
        let outcome = match findings.differences() {
            0 if lacking.is_empty() && unchecked.is_empty() => "no differences".to_owned(),
            0 => format!(
                "no differences in {}",
                text::counted(findings.expected, "expected row")
            ),
            _ => "the output differs from the source".to_owned(),
        };
        format!("{outcome}{lacking}{unchecked}")
    }
}

struct Auditor<'a> {
    plan: &'a Plan,
    scope: Scope,
    audit: Audit,
}

impl Pipeline {
    /// Covers the records from `since`, or from where the pipeline is known to have begun, up to
    /// its saved positions.
    ///
    /// Steps run again, so a handler's side effects do too.
    pub fn audit(&self, since: Option<ResetTarget>) -> Result<Audit, Failure> {
        if !self.plan.source.is_kafka() {
            return Err(Failure::usage(
                "an audit reads a topic again, and this pipeline reads files. Audit the one that \
                 reads its output",
            ));
        }
        if self.plan.store == Store::None {
            return Err(Failure::usage(
                "under `positions: none`, nothing says what this pipeline has written. Choose \
                 another with `--pipeline`",
            ));
        }
        let (_broker, plan) = &read_only_plan(&self.plan)?;
        let since = since.map(ResetTarget::start).transpose()?;
        let mut scope = with_stores(&self.plan, |stores| Scope::read(plan, since, stores))?;
        let mut audit = Audit {
            gap_offsets: scope.offsets_passed_over(),
            unread_offsets: scope.unread,
            ..Audit::default()
        };
        audit.findings.unchecked.append(&mut scope.unchecked);
        let mut auditor = Auditor { plan, scope, audit };
        let mut has_checked_any = false;
        for (index, sink) in plan.sinks.all().iter().enumerate() {
            match auditor.verifier(index)? {
                AuditSupport::Supported(verifier) => {
                    auditor.examine(verifier, &sink.transform)?;
                    has_checked_any = true;
                }
                AuditSupport::Unsupported(why) => {
                    auditor
                        .audit
                        .findings
                        .unchecked
                        .push(format!("{}: {why}", sink.factory.describe(&plan.name)));
                }
            }
        }
        if !has_checked_any {
            return Err(Failure::usage(
                "nothing of this pipeline can be audited: only tables, files of lines and topics \
                 can, and without a template",
            ));
        }
        if auditor.scope.has_gone_back && auditor.audit.findings.doubled > 0 {
            let why = "why a record is doubled: the positions were once reset backwards, which \
                       writes records again";
            auditor.audit.findings.unchecked.push(why.into());
        }
        Ok(auditor.audit)
    }
}

impl Auditor<'_> {
    /// For the sink at `index`.
    fn verifier(&self, index: usize) -> Result<AuditSupport, FatalError> {
        let sink = &self.plan.sinks.all()[index];
        let without_filters = TransformSettings {
            filters: Vec::new(),
            ..sink.transform.clone()
        };
        if !without_filters.is_plain() {
            return Ok(AuditSupport::Unsupported(
                "a template may use the time of its run",
            ));
        }
        let mut context = sinks::context(self.plan, index);
        if self.plan.store == Store::Sink {
            context.number = self.scope.set_numbers[index];
        }
        Ok(sink.factory.verifier(context, digests::new_store)?)
    }

    fn examine(
        &mut self,
        mut verifier: Box<dyn Verifier>,
        transform: &TransformSettings,
    ) -> Result<(), FatalError> {
        let mut scope = self.scope.clone();
        let (Self { plan, audit, .. }, scope) = (self, &mut scope);
        if plan.store == Store::Sink
            && let Some(snapshot) = verifier.snapshot()
        {
            for (partition, end) in &mut scope.ends {
                if let Some(newer) = snapshot.get(partition) {
                    *end = newer.clone();
                }
            }
        }
        let mut letters = match verifier.dead_letters()? {
            Some(letters) => letters,
            None => crate::letters::waiting(plan)?,
        };
        letters.retain(
            |StoredDeadLetter {
                 partition, offset, ..
             }| {
                scope.begins.get(partition).is_some_and(|begin| {
                    (begin.offset..scope.ends[partition].offset).contains(offset)
                })
            },
        );
        // The good lines of the others have landed.
        let whole = letters.iter().filter(|letter| !letter.is_partial());
        let whole: Vec<_> = whole
            .map(|letter| (letter.partition.clone(), letter.offset))
            .collect();
        let verifier = Arc::new(Mutex::new(verifier));
        let counts = rerun::rerun(plan, transform, scope, &whole, verifier.clone())?;
        let left_out = verifier.lock().compare(
            &scope.begins.keys().cloned().collect::<Vec<_>>(),
            &mut audit.findings,
        )?;
        audit.read = counts.records;
        audit.dead_letters = letters.len() as u64;
        audit.rejected = audit.rejected.max(counts.rejected);
        audit.filtered += counts.filtered + left_out;
        if audit.findings.differences() > 0 && plan.store != Store::Sink {
            let why = "whether a difference comes from a running pipeline, whose output is ahead \
                       of its positions";
            audit.findings.unchecked.push(why.into());
        }
        if audit.findings.missing > 0 && plan.errors.action(true) == OnError::Skip {
            audit.findings.unchecked.push(
                "whether a missing record is one that the sink refused, since `skip` keeps no \
                 trace"
                    .into(),
            );
        }
        Ok(())
    }
}

//! Reads the source again, and compares it with what was written. It changes nothing.

mod digests;
mod rerun;
mod scope;
mod witnesses;

use crate::Failure;
use offtake_core::*;
use offtake_engine::PositionStore;
use offtake_file_sink::Appended;
use offtake_local::Instance;
use offtake_sql_sink::TableAudit;
use serde::Serialize;

use self::scope::Scope;
use self::witnesses::{FileVerifier, TopicVerifier, Verifier};
use crate::sinks::{leaf_plans, rolled};
use crate::stores::with_stores;
use crate::tables::with_table_sink;
use crate::wiring::read_only_plan;
use crate::{Pipeline, ResetTarget};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// How many records were read.
    pub read: u64,
    pub dead_letters: u64,
    /// Bad records that are no dead letters: skipped, or deleted since.
    pub rejected: u64,
    /// Dropped by a step or a filter, or tombstones that were passed over. With several sinks, each counts its own.
    pub filtered: u64,
    /// Offsets in recorded gaps, and those that a reset jumped over.
    pub gap_offsets: u64,
    /// Offsets past the saved positions, which have yet to be loaded and were not looked at.
    pub unread_offsets: u64,
    #[serde(flatten)]
    pub findings: Findings,
}

impl Audit {
    /// One line that says whether the output differs, what it lacks all the same, and what was not checked.
    pub fn verdict(&self) -> String {
        let listed = |label: &str, counts: &[(u64, &str, &str)]| {
            let counts = counts.iter().filter(|(count, ..)| *count > 0);
            let counts: Vec<_> =
                counts.map(|(count, noun, rest)| format!("{}{rest}", text::counted(*count, noun))).collect();
            if counts.is_empty() { String::new() } else { format!("; {label}: {}", counts.join(", ")) }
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
                (findings.unchecked.len() as u64, "further matter", " (see below)"),
            ],
        );
        let outcome = match findings.differences() {
            0 if lacking.is_empty() && unchecked.is_empty() => "no differences".to_owned(),
            0 => format!("no differences in {}", text::counted(findings.expected, "expected row")),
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
    /// Covers the records from `since`, or from where the pipeline is known to have begun, up to its saved positions.
    ///
    /// Steps run again, so a handler's side effects do too.
    pub fn audit(&self, since: Option<ResetTarget>) -> Result<Audit, Failure> {
        if !self.plan.source.is_kafka() {
            return Err(Failure::usage(
                "an audit reads a topic again, and this pipeline reads files. Audit the one that reads its output",
            ));
        }
        if self.plan.store == Store::None {
            return Err(Failure::usage(
                "under `positions: none`, nothing says what this pipeline has written. Choose another with `--pipeline`",
            ));
        }
        let (_broker, plan) = &read_only_plan(&self.plan)?;
        let since = since.map(ResetTarget::start).transpose()?;
        let mut scope = with_stores(&self.plan, |stores| Scope::read(plan, since, stores))?;
        let mut audit =
            Audit { gap_offsets: scope.offsets_passed_over(), unread_offsets: scope.unread, ..Audit::default() };
        audit.findings.unchecked.append(&mut scope.unchecked);
        let mut auditor = Auditor { plan, scope, audit };
        let mut checked = Vec::new();
        for (index, (own, mut number)) in leaf_plans(plan).into_iter().enumerate() {
            if plan.store == Store::Sink {
                number = auditor.scope.set_numbers[index];
            }
            let shape =
                if let SinkSettings::Several(branches) = &plan.sink { Some(&branches[index].shape) } else { None };
            checked.push(auditor.sink(&own, number, shape)?);
        }
        if !checked.contains(&true) {
            return Err(Failure::usage(
                "nothing of this pipeline can be audited: only tables, files of lines and topics can, and without a template",
            ));
        }
        if auditor.scope.has_gone_back && auditor.audit.findings.doubled > 0 {
            let why = "why a record is doubled: the positions were once reset backwards, which writes records again";
            auditor.audit.findings.unchecked.push(why.into());
        }
        Ok(auditor.audit)
    }
}

impl Auditor<'_> {
    /// `plan` is the sink's own. Returns whether it could be checked.
    fn sink(&mut self, plan: &Plan, number: u32, shape: Option<&TransformSettings>) -> Result<bool, FatalError> {
        let sink = &plan.sink;
        let has_template =
            shape.is_some_and(|shape| !TransformSettings { filters: Vec::new(), ..shape.clone() }.is_plain());
        match sink {
            _ if has_template => return Ok(self.pass_over(sink, "a template may use the time of its run")),
            SinkSettings::Sqlite { path, .. } if !path.exists() => {
                Err(FatalError::data_missing(format!("{} is gone. Restore it", path.display())))
            }
            SinkSettings::File(file) if file.text.encoding == Encoding::Verbatim => {
                return Ok(self.pass_over(sink, "nothing shows where a record ends"));
            }
            SinkSettings::File(file) => {
                let files = match rolled(plan, file, number) {
                    Some(folder) => folder.readback()?,
                    None => {
                        Appended::new(&file.root, None, &Instance::new(&plan.data_dir, &plan.name), number).readback()
                    }
                };
                self.examine(FileVerifier::new(files, file, &plan.source.topics)?, shape)
            }
            SinkSettings::Kafka(settings) => self.examine(TopicVerifier::new(plan, settings)?, shape),
            _ => match with_table_sink!(plan, sink, "", |mut sink| {
                sink.select(number);
                self.examine(TableAudit::begin(sink)?, shape)
            }) {
                Some(examined) => examined,
                None => return Ok(self.pass_over(sink, "it cannot be read again")),
            },
        }?;
        Ok(true)
    }

    fn pass_over(&mut self, sink: &SinkSettings, why: &str) -> bool {
        self.audit.findings.unchecked.push(format!("{}: {why}", crate::summary::describe(sink, &self.plan.name)));
        false
    }

    fn examine(&mut self, mut verifier: impl Verifier, shape: Option<&TransformSettings>) -> Result<(), FatalError> {
        let mut scope = self.scope.clone();
        let (Self { plan, audit, .. }, scope) = (self, &mut scope);
        if let Some(newer) = verifier.snapshot().filter(|_| plan.store == Store::Sink) {
            scope
                .ends
                .iter_mut()
                .filter_map(|(partition, end)| Some((newer.get(partition)?, end)))
                .for_each(|(newer, end)| *end = newer.clone());
        }
        let letters = verifier.letters()?.map_or_else(|| crate::letters::letters(plan), Ok)?;
        let letters = letters.into_iter().filter(|offtake_sql_sink::Letter { partition, offset, .. }| {
            scope
                .begins
                .get(partition)
                .is_some_and(|begin| (begin.offset..scope.ends[partition].offset).contains(offset))
        });
        let letters: Vec<_> = letters.collect();
        // The good lines of the others have landed.
        let whole = letters.iter().filter(|letter| !letter.error.starts_with(offtake_core::Batch::IN_PART));
        let whole: Vec<_> = whole.map(|letter| (letter.partition.clone(), letter.offset)).collect();
        let fates = rerun::rerun(plan, shape, scope, &whole, &mut verifier)?;
        let left_out = verifier.compare(&scope.begins.keys().cloned().collect::<Vec<_>>(), &mut audit.findings)?;
        (audit.read, audit.dead_letters) = (fates.records, letters.len() as u64);
        audit.rejected = audit.rejected.max(fates.rejected);
        audit.filtered += fates.filtered + left_out;
        if audit.findings.differences() > 0 && plan.store != Store::Sink {
            let why = "whether a difference comes from a running pipeline, whose output is ahead of its positions";
            audit.findings.unchecked.push(why.into());
        }
        if audit.findings.missing > 0 && plan.errors.action(true) == OnError::Skip {
            audit
                .findings
                .unchecked
                .push("whether a missing record is one that the sink refused, since `skip` keeps no trace".into());
        }
        Ok(())
    }
}

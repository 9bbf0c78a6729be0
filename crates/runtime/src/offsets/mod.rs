//! Looking at a pipeline's positions. The modules below move them.

mod changes;
mod import;
mod overwrite;
mod rename;
mod reset;
mod survey;

use std::collections::BTreeMap;

use offtake_core::{HistoryEntry, Partition, Position, Positions, Start};
use offtake_engine::start::{Decision, SinkSurvey, Survey};
use offtake_engine::{Outcome, Source};
use serde::Serialize;

pub use self::changes::ResetLine;
pub use self::import::is_valid_offsets_report;
pub(crate) use self::rename::{read_sets, rename, under_former_name};
pub use self::reset::{Reset, ResetTarget};
pub(crate) use self::survey::{lost_output, survey};
use crate::stores::with_stores;
use crate::{Failure, Pipeline};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionOffsets {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read, if one is saved.
    pub position: Option<i64>,
    /// Each sink's own, by what `--sink` calls it, if several have one. `position` is the lowest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks: BTreeMap<String, i64>,
    pub earliest: i64,
    /// The last stable offset.
    pub end: i64,
    /// `None` without a position, and for one that is not in this log.
    pub lag: Option<i64>,
    /// Why a run could not go on from `position`.
    pub problem: Option<&'static str>,
    /// What a run would do: `go-on`, `start-afresh`, `wait` or `stop`.
    pub decision: &'static str,
    /// Where it would begin to read, unless it would wait or stop.
    pub start: Option<i64>,
    /// While a first start waits for another consumer to leave the group, the offset that this
    /// has committed so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_after_wait: Option<i64>,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryLine {
    /// RFC 3339, in UTC.
    pub at: String,
    /// `batch`, `gap`, `reset`, `import`, `rename` or `takeover`.
    pub kind: String,
    pub topic: String,
    pub partition: i32,
    pub from_offset: i64,
    /// The first offset that is not covered.
    pub to_offset: i64,
    pub records: i64,
    pub bad_records: i64,
}

impl PartitionOffsets {
    /// A sentence for each reason, with the partitions that it holds for and their starts.
    pub fn describe_starts(partitions: &[Self]) -> Vec<String> {
        let mut groups: Vec<(&Self, Vec<String>)> = Vec::new();
        for each in partitions {
            let at = match (each.start, each.start_after_wait) {
                (Some(start), _) => format!(" at {start}"),
                (None, Some(offset)) => format!(" (the group's offset is {offset} so far)"),
                (None, None) => String::new(),
            };
            let named = format!("{}[{}]{at}", each.topic, each.partition);
            match groups
                .iter_mut()
                .find(|(first, _)| first.reason == each.reason)
            {
                Some((_, names)) => names.push(named),
                None => groups.push((each, vec![named])),
            }
        }
        let sentence = |(first, names): (&Self, Vec<String>)| {
            let verb = match first.decision {
                "stop" => "stops for",
                "wait" => "waits for",
                _ => "starts",
            };
            format!("a run {verb} {}: {}", names.join(", "), first.reason)
        };
        groups.into_iter().map(sentence).collect()
    }
}

/// Of several sinks, one that stops or waits decides, and otherwise the one that is furthest
/// behind.
pub(crate) fn describe(
    survey: &Survey,
    source: &mut dyn Source,
    is_output_gone: bool,
) -> Outcome<Vec<PartitionOffsets>> {
    let (saved, ends) = (
        survey.positions(),
        source.locate(&survey.partitions, Start::Latest)?,
    );
    let mut starts: Vec<Positions> = Vec::new();
    for sink in &survey.sinks {
        starts.push(
            sink.starts(source, &survey.logs)?
                .into_iter()
                .chain(sink.past_gaps(source)?)
                .collect(),
        );
    }
    let is_retargeted = survey
        .sinks
        .iter()
        .any(|sink| sink.saved.other_target.is_some());
    let problem_of_all = if is_retargeted {
        Some("the positions belong to another target")
    } else {
        is_output_gone.then_some("the output is gone")
    };
    let line = |partition: &Partition| {
        let of_sinks = survey
            .sinks
            .iter()
            .zip(&starts)
            .map(|(sink, starts)| (sink, starts.get(partition).map(|at| at.offset)));
        let (sink, start) = of_sinks.min_by_key(|(_, start)| *start)?;
        let (decision, end) = (&sink.decisions[partition], ends[partition].offset);
        let position = saved.get(partition).map(|saved| saved.offset);
        let is_in_log = |saved: &&Position| {
            let stops = matches!(decision, Decision::Stop(_));
            !stops || (survey.logs[partition].is_log_of(saved) && saved.offset <= end)
        };
        let own = |sink: &SinkSurvey| {
            Some((
                sink.label.clone()?,
                sink.saved.positions.get(partition)?.offset,
            ))
        };
        let line = PartitionOffsets {
            topic: partition.topic.clone(),
            partition: partition.number,
            position,
            sinks: survey.sinks.iter().filter_map(own).collect(),
            earliest: survey.logs[partition].start,
            end,
            lag: saved
                .get(partition)
                .filter(is_in_log)
                .map(|saved| (end - saved.offset).max(0)),
            problem: match decision {
                Decision::Stop(problem) => Some(problem.summary()),
                Decision::GoOn {
                    past_gap: Some(_), ..
                } => Some("unread records were deleted"),
                _ => None,
            },
            decision: decision.word(),
            start,
            start_after_wait: match (decision, position) {
                (Decision::Wait(_), None) => survey.group.offsets.get(partition),
                _ => None,
            }
            .map(|group| group.position.offset),
            reason: decision.explanation(&survey.group.name),
        };
        let Some(problem) = problem_of_all else {
            return Some(line);
        };
        Some(PartitionOffsets {
            problem: Some(problem),
            decision: "stop",
            start: None,
            start_after_wait: None,
            reason: problem.into(),
            ..line
        })
    };
    Ok(survey.partitions.iter().filter_map(line).collect())
}

impl Pipeline {
    /// Moves the positions, history and dead letters of the pipeline's `former` name to its present
    /// one. No instance may run under the former name. If that has been done already, it
    /// returns no lines.
    pub fn rename_from(&self, former: &str, dry_run: bool) -> Result<Vec<ResetLine>, Failure> {
        Ok(rename(&self.plan, former, dry_run)?)
    }

    /// The saved position and the lag of each partition, and where a run would start.
    pub fn offsets(&self) -> Result<Vec<PartitionOffsets>, Failure> {
        with_stores(&self.plan, |stores| {
            let survey = survey(stores)?;
            survey
                .warnings()
                .iter()
                .for_each(|warning| tracing::warn!(pipeline = self.name(), "{warning}"));
            let lost = lost_output(&survey, stores)?;
            if let Some(failure) = survey.failure().or(lost.clone()) {
                tracing::warn!(pipeline = self.name(), "a run would stop: {failure}");
            }
            describe(&survey, stores.source, lost.is_some())
        })
        .map_err(Failure::from)
    }

    /// The latest changes, newest first. Of several sinks, those of the last that keeps a history.
    pub fn history(&self, limit: u32) -> Result<Vec<HistoryLine>, Failure> {
        self.history_of(None, limit)
    }

    /// As [`Self::history`]. `sink` is the `id`, table, topic or path of one of several.
    pub fn history_of(&self, sink: Option<&str>, limit: u32) -> Result<Vec<HistoryLine>, Failure> {
        let history = with_stores(&self.plan, |stores| {
            stores.select()?;
            stores.history(sink, limit as usize)
        })?;
        let history = history.ok_or_else(|| {
            Failure::usage(
                "a position that is kept in Kafka or in memory keeps no history; those in tables \
                 and files do",
            )
        })?;
        let line = |past: HistoryEntry| HistoryLine {
            at: past.at,
            kind: past.kind,
            topic: past.partition.topic,
            partition: past.partition.number,
            from_offset: past.from_offset,
            to_offset: past.to_offset,
            records: past.records,
            bad_records: past.bad_records,
        };
        Ok(history.into_iter().map(line).collect())
    }
}

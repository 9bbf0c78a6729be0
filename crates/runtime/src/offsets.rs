//! Looking at a pipeline's positions, and moving them.

use std::str::FromStr;

use offtake_engine::Origin;
use offtake_files::Instance;
use offtake_model::{Failure, Move, MoveKind, Partition, Position, Start, Store};
use serde::Serialize;

use crate::Pipeline;
use crate::wiring::with_store;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionOffsets {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read, if one is saved.
    pub position: Option<i64>,
    pub earliest: i64,
    /// The last stable offset.
    pub end: i64,
    pub lag: Option<i64>,
    /// Why a run could not go on from `position`.
    pub problem: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryLine {
    /// RFC 3339, in UTC.
    pub at: String,
    /// `batch`, `gap` or `reset`.
    pub kind: String,
    pub topic: String,
    pub partition: i32,
    pub from_offset: i64,
    /// The first offset that is not covered.
    pub to_offset: i64,
    pub records: i64,
    pub bad_records: i64,
}

/// Parsed from `earliest`, `latest`, an RFC 3339 time or an offset.
#[derive(Clone, Copy, Debug)]
pub struct ResetTarget(pub(crate) Start);

impl ResetTarget {
    pub const EARLIEST: Self = Self(Start::Earliest);
    pub const LATEST: Self = Self(Start::Latest);

    /// From milliseconds since 1970, or an RFC 3339 time.
    pub fn time(text: &str) -> Result<Self, Failure> {
        match offtake_config::parse_start(text) {
            Some(Start::Offset(millis) | Start::Time(millis)) => Ok(Self(Start::Time(millis))),
            _ => Err(Failure::usage("give milliseconds since 1970, or a time such as 2026-01-31T12:00:00Z")),
        }
    }
}

impl FromStr for ResetTarget {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let target = offtake_config::parse_start(text).map(Self);
        target.ok_or_else(|| {
            Failure::usage("give `earliest`, `latest`, a time such as 2026-01-31T12:00:00Z, or an offset")
        })
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reset {
    pub to: ResetTarget,
    /// Empty is all of them, as is `partitions`.
    pub topics: Vec<String>,
    pub partitions: Vec<i32>,
    pub dry_run: bool,
}

impl Reset {
    pub fn to(to: ResetTarget) -> Self {
        Self { to, topics: Vec::new(), partitions: Vec::new(), dry_run: false }
    }

    fn narrow(&self, all: &[Partition]) -> Result<Vec<Partition>, Failure> {
        let is_chosen = |each: &&Partition| {
            (self.topics.is_empty() || self.topics.contains(&each.topic))
                && (self.partitions.is_empty() || self.partitions.contains(&each.number))
        };
        let chosen: Vec<_> = all.iter().filter(is_chosen).cloned().collect();
        let all_found = self.topics.iter().all(|topic| chosen.iter().any(|each| each.topic == *topic))
            && self.partitions.iter().all(|number| chosen.iter().any(|each| each.number == *number));
        if all_found && !chosen.is_empty() {
            Ok(chosen)
        } else {
            Err(Failure::usage(
                "the pipeline reads no such topic or partition; `offtake offsets show` lists those that it does",
            ))
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ResetLine {
    pub topic: String,
    pub partition: i32,
    pub from: Option<i64>,
    pub to: i64,
}

impl Pipeline {
    /// The saved position and the lag of each partition.
    pub fn offsets(&self) -> Result<Vec<PartitionOffsets>, Failure> {
        with_store(&self.0, |source, store| {
            let all = source.assignment()?.all;
            let saved = store.saved(&all)?;
            let firsts = source.locate(&all, Start::Earliest)?;
            let ends = source.locate(&all, Start::Latest)?;
            let line = |partition: &Partition| {
                let (saved, first, end) = (saved.get(partition), &firsts[partition], ends[partition].offset);
                let problem = saved.and_then(|saved| match saved {
                    _ if !saved.topic_id.is_empty() && saved.topic_id != first.topic_id => {
                        Some("the topic was re-created")
                    }
                    _ => (saved.offset < first.offset).then_some("unread records were deleted"),
                });
                let position = saved.map(|saved| saved.offset);
                let lag = position.map(|position| (end - position).max(0));
                PartitionOffsets {
                    topic: partition.topic.clone(),
                    partition: partition.number,
                    position,
                    earliest: first.offset,
                    end,
                    lag,
                    problem,
                }
            };
            Ok(all.iter().map(line).collect())
        })
    }

    /// The latest batches, gaps and resets, newest first.
    pub fn history(&self, limit: u32) -> Result<Vec<HistoryLine>, Failure> {
        let history = with_store(&self.0, |_, store| Ok(store.history(limit as usize)?))?;
        let history = history.ok_or_else(|| {
            Failure::usage(format!("`positions: {}` keeps no history; `sink` and `local` do", self.0.store))
        })?;
        let line = |past: offtake_model::PastMove| HistoryLine {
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

    /// Moves positions. With positions in a table, a running pipeline goes on from there; otherwise it must be stopped.
    pub fn reset(&self, reset: &Reset) -> Result<Vec<ResetLine>, Failure> {
        let plan = &self.0;
        let mut instance = Instance::new(&plan.data_dir, &plan.name);
        if !reset.dry_run && (plan.store != Store::Sink || plan.sink.topics().next().is_some()) {
            instance.lock_or_refuse()?;
        }
        with_store(plan, |source, store| {
            let all = source.assignment()?.all;
            let (chosen, saved) = (reset.narrow(&all)?, store.saved(&all)?);
            let mut targets =
                source.locate(&chosen, if let Start::Offset(_) = reset.to.0 { Start::Earliest } else { reset.to.0 })?;
            if let Start::Offset(offset) = reset.to.0 {
                let ends = source.locate(&chosen, Start::Latest)?;
                for (partition, target) in &mut targets {
                    let held = target.offset..=ends[partition].offset;
                    if !held.contains(&offset) {
                        return Err(Failure::usage(format!(
                            "offset {offset} is outside {partition}, where a position can be {} to {}. Nothing was changed",
                            held.start(),
                            held.end()
                        )));
                    }
                    target.offset = offset;
                }
            }
            let line = |(partition, to): (&Partition, &Position)| ResetLine {
                topic: partition.topic.clone(),
                partition: partition.number,
                from: saved.get(partition).map(|at| at.offset),
                to: to.offset,
            };
            let lines = targets.iter().map(line).collect();
            if reset.dry_run {
                return Ok(lines);
            }
            // Saving any position ends the first start, so the rest must get theirs now.
            if saved.is_empty() {
                offtake_model::seed(&mut targets, &source.origins(&all, Origin::FirstStart)?);
            }
            let jump = |(partition, to): (Partition, Position)| {
                let from = saved.get(&partition).unwrap_or(&to);
                // From the beginning, a table that is gone may be created anew.
                let delivered = from.delivered && reset.to.0 != Start::Earliest;
                Move::jump(partition, from.offset, Position { delivered, ..to.clone() }, MoveKind::Reset)
            };
            store.reset(&targets.into_iter().map(jump).collect::<Vec<_>>())?;
            Ok(lines)
        })
    }
}

//! Which offsets an audit reads, and which of them were never meant to land.

use std::collections::BTreeMap;
use std::ops::Range;

use offtake_config::Plan;
use offtake_core::text::counted;
use offtake_core::{FatalError, Partition, Position, Positions, RangeKind, Start, pick};
use offtake_engine::Outcome;
use offtake_engine::start::Problem;

use crate::stores::Stores;

/// More than any store keeps.
const WHOLE_HISTORY: usize = 10_000_000;

#[derive(Clone)]
pub(super) struct Scope {
    pub begins: Positions,
    pub ends: Positions,
    /// Recorded gaps, and what resets jumped over.
    pub passed_over: BTreeMap<Partition, Vec<Range<i64>>>,
    pub has_gone_back: bool,
    /// Offsets past the positions.
    pub unread: u64,
    /// Those of the sinks' sets of positions.
    pub set_numbers: Vec<u32>,
    pub unchecked: Vec<String>,
}

impl Scope {
    pub fn read(plan: &Plan, since: Option<Start>, stores: &mut Stores<'_>) -> Outcome<Self> {
        let survey = crate::offsets::survey(stores)?;
        let ends = pick(&survey.positions(), &survey.partitions);
        if ends.is_empty() {
            return Err(FatalError::usage(
                "this pipeline has saved no positions, so there is nothing to audit. Run it first",
            )
            .into());
        }
        if let Some(failure) = survey.failure_among(Problem::is_in_log) {
            return Err(failure.into());
        }
        let partitions: Vec<_> = ends.keys().cloned().collect();
        let history = stores.history(None, WHOLE_HISTORY)?;
        let (set_numbers, source) = (stores.surveyor.set_numbers().to_vec(), &mut *stores.source);
        let mut unread = 0;
        for (partition, last) in source.locate(&survey.partitions, Start::Latest)? {
            let position = ends
                .get(&partition)
                .map_or(0, |at| at.offset)
                .max(survey.logs[&partition].start);
            unread += (last.offset - position).max(0) as u64;
        }
        let fixed = Some(plan.source.start)
            .filter(|start| !matches!(start, Start::Latest | Start::BeforeEnd(_)));
        // A group's offsets may have decided the start, and then only the history tells.
        let has_history_of_group = plan.source.group.is_some() && history.is_some();
        let known = if has_history_of_group {
            since
        } else {
            since.or(fixed)
        };
        let firsts = source.locate(&partitions, Start::Earliest)?;
        let mut begins = source.locate(&partitions, known.unwrap_or(Start::Earliest))?;
        let mut passed_over = BTreeMap::<_, Vec<_>>::new();
        let (mut gone, mut before, mut has_gone_back) = (0, 0, false);
        for (partition, begin) in &mut begins {
            let lines = || {
                history
                    .iter()
                    .flatten()
                    .filter(|line| line.partition == *partition)
            };
            let (end, first) = (ends[partition].offset, firsts[partition].offset);
            let oldest = lines()
                .map(|line| line.from_offset.min(line.to_offset))
                .min();
            if known.is_none() && history.is_some() {
                begin.offset = oldest.unwrap_or(end).max(first);
            }
            *begin = Position {
                offset: begin.offset.min(end).max(first),
                ..ends[partition].clone()
            };
            let mut gaps = 0;
            for jump in lines().filter(|line| !line.is(RangeKind::Batch)) {
                has_gone_back |= jump.to_offset < jump.from_offset;
                gaps += (jump.to_offset.min(first) - jump.from_offset).max(0);
                // A later rewind reads some of them after all.
                let rewinds = lines()
                    .filter(|later| later.at > jump.at && later.to_offset < later.from_offset);
                let to = rewinds
                    .map(|later| later.to_offset)
                    .fold(jump.to_offset, i64::min);
                passed_over
                    .entry(partition.clone())
                    .or_default()
                    .push(jump.from_offset..to);
            }
            gone += (first.min(end) - gaps).max(0);
            before += begin.offset - first;
        }
        let mut unchecked = Vec::new();
        if gone > 0 {
            unchecked.push(format!(
                "{} that Kafka no longer holds",
                counted(gone as u64, "offset")
            ));
        }
        if before > 0 {
            let offsets = counted(before as u64, "offset");
            unchecked.push(format!(
                "{offsets} from before the known start. `--since earliest` includes them"
            ));
        }
        if known.is_none() && history.is_none() {
            unchecked.push(
                "where the pipeline began, so earlier records count as missing. Give `--since`"
                    .into(),
            );
        }
        Ok(Self {
            begins,
            ends,
            passed_over,
            has_gone_back,
            unread,
            set_numbers,
            unchecked,
        })
    }

    pub fn offsets_passed_over(&self) -> u64 {
        self.passed_over
            .values()
            .flatten()
            .map(|range| (range.end - range.start).max(0) as u64)
            .sum()
    }
}

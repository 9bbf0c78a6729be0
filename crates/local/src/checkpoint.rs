//! Positions and their recent history, as a file holds them.

use std::collections::VecDeque;

use offtake_core::{
    HistoryEntry, OffsetRange, Partition, Positions, RangeKind, Target, pick, seed,
};
use offtake_engine::{CommitState, Saved};
use serde::{Deserialize, Serialize};

/// Lines of history for batches, and as many for all else. The whole file is rewritten at each
/// commit.
const HISTORY_KEPT: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    target: String,
    #[serde(with = "offtake_core::positions_as_list")]
    pub positions: Positions,
    history: VecDeque<HistoryEntry>,
}

impl Checkpoint {
    pub fn target(&self) -> &str {
        &self.target
    }

    /// `None` without positions.
    pub fn saved_target(&self) -> Option<Target> {
        (!self.positions.is_empty()).then(|| Target::parse(&self.target))
    }

    pub fn saved(&self) -> Saved {
        let has_moved = |partition: &Partition| {
            self.history
                .iter()
                .any(|entry| entry.partition == *partition && !entry.is(RangeKind::Takeover))
        };
        let unmoved = self
            .positions
            .iter()
            .filter(|(partition, at)| !at.delivered && !has_moved(partition));
        Saved {
            unmoved: unmoved.map(|(partition, _)| partition.clone()).collect(),
            ..Saved::of(self.positions.clone())
        }
    }

    pub fn claim(&mut self, target: &str, seeds: &Positions, mine: &[Partition]) -> Positions {
        self.retarget(target);
        seed(&mut self.positions, seeds);
        pick(&self.positions, mine)
    }

    /// Takes over the positions and the history of the pipeline's former name.
    pub fn adopt(&mut self, former: &Self, target: &str) {
        let ranges = self.saved().ranges_to_adopt(&former.positions);
        let new_lines: Vec<_> = former
            .history
            .iter()
            .filter(|entry| !self.history.contains(entry))
            .cloned()
            .collect();
        self.history.extend(new_lines);
        self.history
            .make_contiguous()
            .sort_by(|one, other| other.at.cmp(&one.at));
        self.retarget(target);
        self.apply(&ranges);
    }

    pub fn retarget(&mut self, target: &str) {
        target.clone_into(&mut self.target);
    }

    /// Whether an earlier try has taken effect. Nobody can be fenced here, since a lock keeps other
    /// instances out.
    pub fn has_made(&self, ranges: &[OffsetRange]) -> bool {
        CommitState::of(ranges, |partition| {
            Some(self.positions.get(partition)?.offset)
        }) == CommitState::Applied
    }

    pub fn apply(&mut self, ranges: &[OffsetRange]) {
        OffsetRange::apply_all(&mut self.positions, ranges);
        let at = format!("{:.3}", jiff::Timestamp::now());
        for range in ranges.iter().rev().filter(|range| range.is_for_history()) {
            self.history.push_front(HistoryEntry {
                at: at.clone(),
                kind: range.kind.word().into(),
                partition: range.partition.clone(),
                from_offset: range.from,
                to_offset: range.to.offset,
                records: range.records as i64,
                bad_records: range.bad_records as i64,
            });
        }
        let mut batches = 0;
        let mut others = 0;
        self.history.retain(|entry| {
            let count = if entry.is(RangeKind::Batch) {
                &mut batches
            } else {
                &mut others
            };
            *count += 1;
            *count <= HISTORY_KEPT
        });
    }

    pub fn history(&self, limit: usize) -> Vec<HistoryEntry> {
        self.history.iter().take(limit).cloned().collect()
    }
}

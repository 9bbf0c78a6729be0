//! Positions and their recent history, as a file holds them.

use std::collections::VecDeque;

use offtake_model::text::printable;
use offtake_model::{Failure, Move, MoveKind, Partition, PastMove, Position, Positions, pick, seed};
use serde::{Deserialize, Serialize};

/// Lines of history for batches, and as many for gaps and resets. The whole file is rewritten at each commit.
const HISTORY_KEPT: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    target: String,
    #[serde(with = "as_list")]
    pub positions: Positions,
    history: VecDeque<PastMove>,
}

impl Checkpoint {
    pub fn claim(
        &mut self,
        pipeline: &str,
        target: &str,
        seeds: &Positions,
        mine: &[Partition],
    ) -> Result<Positions, Failure> {
        if !self.positions.is_empty() && self.target != target {
            return Err(Failure::other_target(pipeline, &printable(&self.target), &printable(target)));
        }
        self.retarget(target);
        seed(&mut self.positions, seeds);
        Ok(pick(&self.positions, mine))
    }

    pub fn retarget(&mut self, target: &str) {
        target.clone_into(&mut self.target);
    }

    pub fn has_made(&self, moves: &[Move]) -> bool {
        !moves.is_empty() && moves.iter().all(|step| self.positions.get(&step.partition) == Some(&step.to))
    }

    pub fn apply(&mut self, moves: &[Move]) {
        Move::apply_all(&mut self.positions, moves);
        let at = format!("{:.3}", jiff::Timestamp::now());
        for step in moves.iter().rev() {
            self.history.push_front(PastMove {
                at: at.clone(),
                kind: step.kind.word().into(),
                partition: step.partition.clone(),
                from_offset: step.from,
                to_offset: step.to.offset,
                records: step.records as i64,
                bad_records: step.bad_records as i64,
            });
        }
        let mut kept = [0, 0];
        self.history.retain(|past| {
            let kept = &mut kept[usize::from(past.kind == MoveKind::Batch.word())];
            *kept += 1;
            *kept <= HISTORY_KEPT
        });
    }

    pub fn history(&self, limit: usize) -> Vec<PastMove> {
        self.history.iter().take(limit).cloned().collect()
    }
}

/// JSON has no map with such keys.
mod as_list {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Entry {
        #[serde(flatten)]
        partition: Partition,
        #[serde(flatten)]
        position: Position,
    }

    pub fn serialize<S: serde::Serializer>(positions: &Positions, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(positions.clone().into_iter().map(|(partition, position)| Entry { partition, position }))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Positions, D::Error> {
        Ok(Vec::<Entry>::deserialize(deserializer)?
            .into_iter()
            .map(|entry| (entry.partition, entry.position))
            .collect())
    }
}

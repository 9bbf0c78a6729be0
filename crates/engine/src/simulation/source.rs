//! A topic whose records are known by their offsets, in a group that rebalances at random.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Batch, FatalError, NO_EPOCH, Partition, Position, Positions, RecordMetadata, Start,
};

use crate::start::PartitionLog;
use crate::{Outcome, PollLimit, PollStatus, SimulatedClock, Source};

pub const PARTITIONS: usize = 3;
pub const END: i64 = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Good,
    /// No record, as at a transaction marker.
    Hole,
    /// The encoder rejects it.
    Unreadable,
    /// Only the target refuses it.
    Refused,
}

pub fn content(offset: i64) -> Content {
    match offset {
        _ if offset % 7 == 0 => Content::Hole,
        _ if offset % 11 == 1 => Content::Unreadable,
        _ if offset % 41 == 2 => Content::Refused,
        _ => Content::Good,
    }
}

pub struct SimulatedSource {
    pub random: fastrand::Rng,
    pub clock: Arc<SimulatedClock>,
    /// After these, this instance has all partitions for good.
    pub rebalances_left: u8,
    /// By slot.
    pub next_offsets: Vec<i64>,
}

impl Source for SimulatedSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        Ok((0..PARTITIONS as i32)
            .map(|number| Partition::new("t", number))
            .collect())
    }

    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        let mut mine = all.to_vec();
        if self.rebalances_left > 0 {
            self.rebalances_left -= 1;
            mine.remove(self.random.usize(..all.len()));
        }
        Ok(mine)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        Ok(partitions
            .iter()
            .map(|partition| {
                (
                    partition.clone(),
                    PartitionLog {
                        end: END,
                        ..PartitionLog::default()
                    },
                )
            })
            .collect())
    }

    fn locate(&mut self, partitions: &[Partition], _start: Start) -> Outcome<Positions> {
        Ok(partitions
            .iter()
            .map(|partition| (partition.clone(), Position::at(0)))
            .collect())
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.next_offsets = positions.values().map(|position| position.offset).collect();
        Ok(())
    }

    fn read(
        &mut self,
        batch: &mut Batch,
        _limit: PollLimit,
        _wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        self.clock.advance(Duration::from_millis(1));
        let slot = self.random.usize(..self.next_offsets.len());
        let offset = self.next_offsets[slot];
        if offset < END {
            self.next_offsets[slot] += 1;
            let meta = RecordMetadata {
                slot: slot as u32,
                leader_epoch: 0,
                offset,
                timestamp_ms: 0,
            };
            match content(offset) {
                Content::Hole => batch.mark(meta.slot, offset + 1, NO_EPOCH),
                _ => batch.push(meta, None, Some(b"value")),
            }
        }
        let is_at_end = self.next_offsets.iter().all(|&next| next == END);
        let has_all = self.next_offsets.len() == PARTITIONS;
        Ok(match (has_all, is_at_end) {
            (true, true) => PollStatus::Finished,
            (true, false) => PollStatus::Flowing,
            (false, _) if is_at_end || self.random.u8(..40) == 0 => PollStatus::Changed,
            (false, _) => PollStatus::Flowing,
        })
    }

    fn stop(&mut self) {}

    fn is_finished_at(&self, positions: &Positions) -> bool {
        positions.len() == PARTITIONS && positions.values().all(|position| position.offset == END)
    }
}

//! Positions for a pipeline that saves none, so that the engine has no case without a store.

use offtake_core::{FatalError, OffsetRange, Partition, Positions, pick, seed};

use crate::{ConnectorError, Outcome, PositionStore, Saved};

/// `positions: none`: remembers positions for as long as the process lives.
#[derive(Default)]
pub struct MemoryStore(Positions);

impl MemoryStore {
    pub fn starting_at(positions: Positions) -> Self {
        Self(positions)
    }
}

impl PositionStore for MemoryStore {
    fn read(&mut self, _known: &[Partition]) -> Outcome<Saved> {
        Ok(Saved::of(self.0.clone()))
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        seed(&mut self.0, seeds);
        Ok(pick(&self.0, mine))
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        OffsetRange::apply_all(&mut self.0, ranges);
        Ok(())
    }

    fn reset(&mut self, _moves: &[OffsetRange]) -> Outcome {
        Err(keeps_nothing())
    }

    fn adopt(&mut self, _former: &str, _number: u32, _known: &[Partition]) -> Outcome {
        Err(keeps_nothing())
    }
}

fn keeps_nothing() -> ConnectorError {
    FatalError::usage(
        "this pipeline saves no positions (`positions: none`), so there is nothing to move",
    )
    .into()
}

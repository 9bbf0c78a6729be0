use std::path::PathBuf;

use offtake_engine::{Outcome, PositionStore};
use offtake_model::{Move, Partition, PastMove, Positions};

use crate::checkpoint::Checkpoint;
use crate::{Instance, disk};

/// `positions: local`. Whoever changes them must hold the instance's lock.
pub struct LocalStore {
    path: PathBuf,
    pipeline: String,
    target: String,
    checkpoint: Checkpoint,
}

impl LocalStore {
    pub fn new(instance: &Instance, pipeline: &str, target: &str) -> Self {
        Self {
            path: instance.path("positions.json"),
            pipeline: pipeline.to_owned(),
            target: target.to_owned(),
            checkpoint: Checkpoint::default(),
        }
    }

    fn load(&self) -> Outcome<Checkpoint> {
        Ok(disk::load(&self.path)?.unwrap_or_default())
    }
}

impl PositionStore for LocalStore {
    fn saved(&mut self, _known: &[Partition]) -> Outcome<Positions> {
        Ok(self.load()?.positions)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.checkpoint = self.load()?;
        let claimed = self.checkpoint.claim(&self.pipeline, &self.target, seeds, mine)?;
        disk::save(&self.path, &self.checkpoint)?;
        Ok(claimed)
    }

    fn save(&mut self, moves: &[Move]) -> Outcome {
        if !self.checkpoint.has_made(moves) {
            self.checkpoint.apply(moves);
        }
        disk::save(&self.path, &self.checkpoint)
    }

    fn reset(&mut self, moves: &[Move]) -> Outcome {
        self.checkpoint = self.load()?;
        self.checkpoint.retarget(&self.target);
        self.save(moves)
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<PastMove>>> {
        Ok(Some(self.load()?.history(limit)))
    }
}

#[cfg(test)]
mod tests {
    use offtake_model::Failure;

    use super::*;

    fn saved(content: &str) -> Result<Positions, Failure> {
        let folder = tempfile::tempdir().unwrap();
        let instance = Instance::new(folder.path(), "p");
        disk::create_parents(&instance.path("positions.json")).unwrap();
        std::fs::write(instance.path("positions.json"), content).unwrap();
        Ok(LocalStore::new(&instance, "p", "stdout").saved(&[])?)
    }

    #[test]
    fn version_1_opens_and_damage_or_a_later_version_is_refused() {
        let version_1 = r#"{"format_version":1,"target":"stdout","positions":[{"topic":"t","partition":2,"offset":7,
            "leader_epoch":0,"cluster_id":"c","topic_id":"i","delivered":true}],"history":[]}"#;
        assert_eq!(saved(version_1).unwrap()[&Partition::new("t", 2)].offset, 7);
        assert!(saved(r#"{"format_version":2}"#).unwrap_err().message.contains("Upgrade Offtake"));
        for length in 0..version_1.len() {
            assert!(saved(&version_1[..length]).unwrap_err().message.contains("is damaged"));
        }
    }
}

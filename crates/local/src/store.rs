//! `positions: local`: a checkpoint in the pipeline's folder under `data_dir`.

use std::fs;
use std::path::{Path, PathBuf};

use offtake_core::text::{file_name, name_of_file};
use offtake_core::{HistoryEntry, OffsetRange, Partition, Positions, Target, Targets};
use offtake_engine::{OtherName, OtherTarget, Outcome, PositionStore, Saved};

use crate::checkpoint::Checkpoint;
use crate::{Instance, disk};

const FILE: &str = "positions.json";

/// Whoever changes the positions must hold the instance's lock.
pub struct LocalStore {
    path: PathBuf,
    pipeline: String,
    targets: Targets,
    checkpoint: Checkpoint,
}

impl LocalStore {
    pub fn new(instance: &Instance, pipeline: &str, targets: &Targets) -> Self {
        Self {
            path: instance.path(FILE),
            pipeline: pipeline.to_owned(),
            targets: targets.clone(),
            checkpoint: Checkpoint::default(),
        }
    }

    fn load(&self) -> Outcome<Checkpoint> {
        Ok(disk::load(&self.path)?.unwrap_or_default())
    }

    fn data_dir(&self) -> &Path {
        self.path.ancestors().nth(2).unwrap_or(&self.path)
    }

    fn stored_targets(&self) -> String {
        self.targets.stored(usize::MAX)
    }

    fn other_target(&self, checkpoint: &Checkpoint) -> Option<OtherTarget> {
        let is_other =
            !checkpoint.positions.is_empty() && !self.targets.continue_from(checkpoint.target());
        is_other.then(|| OtherTarget {
            saved: checkpoint.target().to_owned(),
            configured: self.stored_targets(),
        })
    }

    /// Two pipelines that print the same topic double nothing.
    fn other_name(&self, known: &[Partition]) -> Option<OtherName> {
        let own = self.stored_targets();
        if own == Target::STDOUT {
            return None;
        }
        fs::read_dir(self.data_dir())
            .ok()?
            .flatten()
            .find_map(|folder| {
                let pipeline = name_of_file(folder.file_name().to_str()?);
                let checkpoint: Checkpoint = disk::load(&folder.path().join(FILE)).ok()??;
                if pipeline == self.pipeline || checkpoint.target() != own {
                    return None;
                }
                OtherName::if_it_has_read(&pipeline, checkpoint.positions, known)
            })
    }
}

impl PositionStore for LocalStore {
    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let checkpoint = self.load()?;
        let mut saved = Saved {
            other_target: self.other_target(&checkpoint),
            ..checkpoint.saved()
        };
        if saved.is_unmoved() {
            saved.other_name = self.other_name(known);
        }
        Ok(saved)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.checkpoint = self.load()?;
        if let Some(other) = self.other_target(&self.checkpoint) {
            return Err(other.failure(&self.pipeline).into());
        }
        let claimed = self.checkpoint.claim(&self.stored_targets(), seeds, mine);
        disk::save(&self.path, &self.checkpoint)?;
        Ok(claimed)
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        if !self.checkpoint.has_made(ranges) {
            self.checkpoint.apply(ranges);
        }
        disk::save(&self.path, &self.checkpoint)
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.checkpoint = self.load()?;
        self.checkpoint.retarget(&self.stored_targets());
        self.checkpoint.apply(ranges);
        disk::save(&self.path, &self.checkpoint)
    }

    fn adopt(&mut self, former: &str, _number: u32, _known: &[Partition]) -> Outcome {
        let old_path = self.data_dir().join(file_name(former)).join(FILE);
        let Some(old) = disk::load(&old_path)? else {
            return Ok(());
        };
        self.checkpoint = self.load()?;
        self.checkpoint.adopt(&old, &self.stored_targets());
        disk::save(&self.path, &self.checkpoint)?;
        disk::remove(&old_path)
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        Ok(Some(self.load()?.history(limit)))
    }
}

#[cfg(test)]
mod tests {
    use offtake_core::FatalError;

    use super::*;

    fn saved(content: &str) -> Result<Positions, FatalError> {
        let folder = tempfile::tempdir().unwrap();
        let instance = Instance::new(folder.path(), "p");
        disk::create_parents(&instance.path("positions.json")).unwrap();
        std::fs::write(instance.path("positions.json"), content).unwrap();
        Ok(LocalStore::new(&instance, "p", &Targets::default())
            .read(&[])?
            .positions)
    }

    #[test]
    fn version_1_opens_and_damage_or_a_later_version_is_refused() {
        let version_1 = r#"{"format_version":1,"target":"stdout","positions":[{"topic":"t","partition":2,"offset":7,
            "leader_epoch":0,"cluster_id":"c","topic_id":"i","delivered":true}],"history":[]}"#;
        assert_eq!(saved(version_1).unwrap()[&Partition::new("t", 2)].offset, 7);
        assert!(
            saved(r#"{"format_version":2}"#)
                .unwrap_err()
                .message()
                .contains("Upgrade Offtake")
        );
        for length in 0..version_1.len() {
            assert!(
                saved(&version_1[..length])
                    .unwrap_err()
                    .message()
                    .contains("is damaged")
            );
        }
    }
}

//! A rolled folder as a store of positions, and what its files show when a checkpoint is gone.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use offtake_core::text::{file_name, name_of_file, printable};
use offtake_core::{
    HistoryEntry, OffsetRange, Partition, PositionSet, Positions, Target, set_key, set_number,
    split_set_key,
};
use offtake_engine::{Catalog, OtherName, OtherTarget, Outcome, PositionStore, Saved, Trace};
use offtake_local::disk;

use super::writer::{CHECKPOINT, FolderState, OWN_PREFIX, Rolled};
use crate::columns::HasColumnsFile;
use crate::writer::Writer;

/// The key and the number in a published file's name.
fn published_as(name: &str) -> Option<(&str, u64)> {
    let (key, number) = name.rsplit_once('-')?;
    Some((
        key,
        number
            .split_once('.')?
            .0
            .split('_')
            .next()
            .filter(|digits| digits.len() == 12)?
            .parse()
            .ok()?,
    ))
}

/// Calls `visit` with the path, key and number of each published file down to `depth` folders.
fn walk(folder: &Path, depth: usize, visit: &mut impl FnMut(&Path, &str, u64)) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if depth > 0 {
                walk(&entry.path(), depth - 1, visit);
            }
        } else if let Some((key, number)) = published_as(&name) {
            visit(&entry.path(), key, number);
        }
    }
}

impl Rolled {
    /// The key and the suffix of each file that Offtake keeps in the root, for any pipeline.
    fn hidden_files(&self) -> Vec<(String, String)> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (key, suffix) = name.strip_prefix(OWN_PREFIX)?.split_once('~')?;
            Some((name_of_file(key), suffix.to_owned()))
        };
        fs::read_dir(&self.root)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(parse)
            .collect()
    }

    fn checkpoint_keys(&self) -> impl Iterator<Item = String> {
        self.hidden_files()
            .into_iter()
            .filter(|(_, suffix)| suffix == CHECKPOINT)
            .map(|(key, _)| key)
    }

    /// The numbers of this set's unfinished files.
    fn unfinished_numbers(&self) -> Vec<u64> {
        let own = self
            .hidden_files()
            .into_iter()
            .filter(|(key, _)| *key == self.key);
        own.filter_map(|(_, suffix)| suffix.strip_suffix(".part")?.parse().ok())
            .collect()
    }

    /// The last file that this set has written, going by the files alone.
    fn last_file(&self) -> Option<(u64, String)> {
        let unfinished = self.unfinished_numbers().into_iter().max();
        let mut last = unfinished.map(|number| (number, self.own_file(&format!("{number}.part"))));
        let own = file_name(&self.key);
        walk(&self.root, self.depth, &mut |path, key, number| {
            if key == own && last.as_ref().is_none_or(|(highest, _)| number > *highest) {
                last = Some((number, path.to_owned()));
            }
        });
        last.map(|(number, path)| (number, printable(&path.display().to_string())))
    }

    fn other_name(&self, known: &[Partition]) -> Option<OtherName> {
        self.checkpoint_keys()
            .filter(|key| set_number(&self.pipeline, key).is_none())
            .find_map(|key| {
                let checkpoint = self.under_key(&key).load().ok()?.checkpoint;
                let is_alike = self.target.matches(&Target::parse(checkpoint.target()));
                OtherName::if_it_has_read(split_set_key(&key).0, checkpoint.positions, known)
                    .filter(|_| is_alike)
            })
    }

    fn other_target(&self, state: &FolderState) -> Option<OtherTarget> {
        OtherTarget::if_other(state.checkpoint.saved_target(), &self.target)
    }

    /// Numbers go on after those of the files that a lost checkpoint has left, so that none is
    /// overwritten.
    fn state_for_reset(&mut self) -> Outcome<FolderState> {
        self.lock()?;
        if self.own_file(CHECKPOINT).exists() {
            return self.take_state();
        }
        for number in self.unfinished_numbers() {
            tracing::warn!(
                "{} was never published, and only the lost checkpoint could tell how much of it \
                 was committed. It stays as it is",
                printable(
                    &self
                        .own_file(&format!("{number}.part"))
                        .display()
                        .to_string()
                )
            );
        }
        Ok(FolderState {
            last_number: self.last_file().map_or(0, |(number, _)| number),
            ..FolderState::default()
        })
    }
}

impl PositionStore for Rolled {
    fn catalog(&mut self, _known: &[Partition]) -> Outcome<Option<Catalog>> {
        let mut sets = BTreeMap::new();
        for key in self.checkpoint_keys() {
            let Some(number) = set_number(&self.pipeline, &key) else {
                continue;
            };
            let checkpoint = self.under_key(&key).load()?.checkpoint;
            if let Some(target) = checkpoint.saved_target() {
                let positions = checkpoint.positions;
                sets.insert(number, PositionSet { target, positions });
            }
        }
        let root = self
            .root
            .canonicalize()
            .unwrap_or_else(|_| self.root.clone());
        Ok(Some(Catalog {
            store: format!("folder {}", root.display()),
            target: self.target.clone(),
            sets,
        }))
    }

    fn select(&mut self, number: u32) {
        self.key = set_key(&self.pipeline, number);
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let state = self.load()?;
        let mut saved = Saved {
            other_target: self.other_target(&state),
            ..state.checkpoint.saved()
        };
        if saved.positions.is_empty() {
            let shown_by = self
                .last_file()
                .map(|(_, path)| format!("it has written {path}"));
            saved.trace = shown_by.map(|shown_by| Trace {
                shown_by,
                positions: Positions::new(),
            });
        }
        if saved.is_unmoved() {
            saved.other_name = self.other_name(known);
        }
        Ok(saved)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        let mut state = self.take_state()?;
        if let Some(other) = self.other_target(&state) {
            return Err(other.failure(&self.pipeline).into());
        }
        let claimed = state
            .checkpoint
            .claim(&self.target.to_string(), seeds, mine);
        self.save_checkpoint(state).map(|()| claimed)
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.write(&BTreeMap::new(), ranges)?;
        self.commit(ranges)
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let mut state = self.state_for_reset()?;
        state.checkpoint.retarget(&self.target.to_string());
        state.checkpoint.apply(ranges);
        self.save_checkpoint(state)
    }

    /// Saving the new checkpoint is the one step that counts. Until the old one is gone, this can
    /// be done again.
    fn adopt(&mut self, former: &str, number: u32, _known: &[Partition]) -> Outcome {
        let mut old = self.under_key(&set_key(former, number));
        old.lock()?;
        old.close()?;
        let (mut state, old_state) = (self.take_state()?, old.take_state()?);
        disk::copy_if_missing(&old.columns_file(), &self.columns_file())?;
        state
            .checkpoint
            .adopt(&old_state.checkpoint, &self.target.to_string());
        state.last_number = state.last_number.max(old_state.last_number);
        state
            .former_keys
            .extend(old_state.former_keys.into_iter().chain([old.key.clone()]));
        self.save_checkpoint(state)?;
        disk::remove(&old.own_file(CHECKPOINT))
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        Ok(Some(self.load()?.checkpoint.history(limit)))
    }
}

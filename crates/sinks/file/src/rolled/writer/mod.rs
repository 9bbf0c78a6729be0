//! Writes, commits, publishes and recovers the files of one folder.

mod append;
mod whole;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::{file_name, printable};
use offtake_core::{FatalError, OffsetRange, Piece, Positions, Target};
use offtake_engine::{Clock, Outcome, PositionStore, SystemClock, fail_point};
use offtake_local::{Checkpoint, disk};
use serde::{Deserialize, Serialize};

use crate::columns::{ColumnStore, HasColumnsFile};
use crate::compression;
use crate::encoder::Lines;
use crate::readback::{Manifest, Readback, UnfinishedFile};
use crate::settings::{FileSettings, Roll};
use crate::writer::Writer;

/// Past this many unfinished files, as in a backlog under `{date}`, the oldest is rolled early.
const MAX_OPEN_FILES: usize = 1024;
/// In a backlog, commits are this far apart.
const COMMIT_EVERY: Duration = Duration::from_secs(1);
pub const OWN_PREFIX: &str = ".offtake-";
pub const CHECKPOINT: &str = "checkpoint.json";
/// How far below the root the files of a `path_template` are looked for.
const TEMPLATE_DEPTH: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FolderState {
    #[serde(flatten)]
    pub(super) checkpoint: Checkpoint,
    pub(super) last_number: u64,
    pub(super) files: Vec<HiddenFile>,
    /// What published files were named after before `offsets rename`.
    #[serde(default)]
    pub(super) former_keys: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HiddenFile {
    number: u64,
    /// Where it will appear, below the root.
    folder: String,
    extension: String,
    /// So that a change of columns starts a new file.
    header: String,
    length: u64,
    opened_at_ms: i64,
    sealed: bool,
}

pub struct Rolled {
    pub(super) root: PathBuf,
    pub(super) pipeline: String,
    /// That of this sink's set of positions. All its files are named after it.
    pub(super) key: String,
    pub(super) target: Target,
    /// How many folders lie between the root and a published file.
    pub(super) depth: usize,
    extension: String,
    roll: Roll,
    clock: Arc<dyn Clock>,
    lock: Option<File>,
    has_saved: bool,
    /// `None` until the folder has been recovered, and again after any call that failed.
    state: Option<FolderState>,
    /// Takes the place of `state` between a write and its commit.
    uncommitted: Option<Uncommitted>,
    more_follows: bool,
}

struct Uncommitted {
    state: FolderState,
    began: Instant,
    /// By number.
    unsynced: BTreeMap<u64, File>,
}

impl Rolled {
    pub fn new(
        root: &Path,
        settings: &FileSettings,
        roll: Roll,
        pipeline: &str,
        id: Option<&str>,
    ) -> Self {
        let depth = match settings.below_root.0.as_slice() {
            [] => 0,
            [Piece::Rendered] => TEMPLATE_DEPTH,
            _ => settings.below_root.to_string().split('/').count(),
        };
        Self {
            root: root.to_owned(),
            pipeline: pipeline.to_owned(),
            key: pipeline.to_owned(),
            target: Target::new(settings.target(), id),
            depth,
            extension: settings.extension(),
            roll,
            clock: SystemClock::shared(),
            lock: None,
            has_saved: false,
            state: None,
            uncommitted: None,
            more_follows: false,
        }
    }

    /// Sets the clock by which a file's age is told.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// The same folder, as the set with that key has it.
    pub(super) fn under_key(&self, key: &str) -> Self {
        Self {
            root: self.root.clone(),
            pipeline: key.to_owned(),
            key: key.to_owned(),
            target: self.target.clone(),
            extension: self.extension.clone(),
            clock: self.clock.clone(),
            lock: None,
            has_saved: false,
            state: None,
            uncommitted: None,
            ..*self
        }
    }

    /// The folder as of its latest checkpoint.
    pub fn readback(mut self) -> Outcome<Readback> {
        let FolderState {
            checkpoint,
            last_number,
            files,
            former_keys,
        } = self.load()?;
        let unfinished = files
            .iter()
            .map(|file| {
                (
                    file.number,
                    UnfinishedFile {
                        destination: file.folder.clone(),
                        path: self.hidden_path(file),
                        length: file.length,
                        compression: compression::of_name(&file.extension),
                    },
                )
            })
            .collect();
        let manifest = Manifest {
            root: self.root.clone(),
            prefixes: former_keys
                .iter()
                .chain([&self.key])
                .map(|key| file_name(key) + "-")
                .collect(),
            last_number,
            unfinished,
        };
        Ok(Readback::new(
            manifest,
            self.columns()?,
            Some(checkpoint.positions),
        ))
    }

    /// `~` cannot come out of `file_name`, so one pipeline's files never look like another's.
    pub(super) fn own_file(&self, suffix: &str) -> PathBuf {
        self.root
            .join(format!("{OWN_PREFIX}{}~{suffix}", file_name(&self.key)))
    }

    fn hidden_path(&self, file: &HiddenFile) -> PathBuf {
        self.own_file(&format!("{}.part", file.number))
    }

    pub(super) fn load(&self) -> Outcome<FolderState> {
        let path = self.own_file(CHECKPOINT);
        match disk::load(&path)? {
            None if self.has_saved => {
                let why = format!(
                    "{} was deleted under the running pipeline, and with it the positions. \
                     Restore it, or choose where to go on with `offtake offsets import`, or with \
                     `offtake offsets reset FILE --to` a time, an offset or `earliest`",
                    path.display()
                );
                Err(FatalError::data_missing(printable(&why)).into())
            }
            state => Ok(state.unwrap_or_default()),
        }
    }

    pub(super) fn lock(&mut self) -> Outcome {
        if self.lock.is_none() {
            self.lock = Some(disk::lock_or_refuse(
                &self.own_file("lock"),
                &self.pipeline,
            )?);
        }
        Ok(())
    }

    /// Takes the state, which is put back only by a call that succeeds.
    pub(super) fn take_state(&mut self) -> Outcome<FolderState> {
        self.lock()?;
        self.state.take().map_or_else(|| self.recover(), Ok)
    }

    /// Takes the transaction, which begins if there is none.
    fn begin(&mut self) -> Outcome<Uncommitted> {
        let written = match self.uncommitted.take() {
            Some(earlier) => earlier,
            None => Uncommitted {
                state: self.take_state()?,
                began: self.clock.now(),
                unsynced: BTreeMap::new(),
            },
        };
        if !self.own_file(CHECKPOINT).exists() {
            self.load()?;
        }
        Ok(written)
    }

    fn recover(&self) -> Outcome<FolderState> {
        let state = self.load()?;
        disk::sync_folder(&self.root).map_err(disk::error_at(&self.root))?;
        for file in &state.files {
            let path = self.hidden_path(file);
            match File::options()
                .write(true)
                .open(&path)
                .and_then(|open| Ok((open.metadata()?.len(), open)))
            {
                Ok((length, open)) if length >= file.length => {
                    open.set_len(file.length).map_err(disk::error_at(&path))?
                }
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(disk::error_at(&path)(error));
                }
                Err(_) if file.sealed => {}
                _ => {
                    return Err(FatalError::data_missing(printable(&format!(
                        "{} held {} bytes of committed records, and is gone or shorter. Restore \
                         it, or delete {} and choose where to go on with `offtake offsets reset FILE \
                         --to` a time, an offset or `earliest`",
                        path.display(),
                        file.length,
                        self.own_file(CHECKPOINT).display()
                    )))
                    .into());
                }
            }
        }
        // Numbers are taken in order, so whatever a failed commit left starts right after the last.
        for number in state.last_number + 1.. {
            let removed = fs::remove_file(self.own_file(&format!("{number}.part")));
            if removed.is_err() {
                break;
            }
        }
        Ok(state)
    }

    fn is_due(&self, file: &HiddenFile) -> bool {
        self.clock.unix_ms().abs_diff(file.opened_at_ms) >= self.roll.every.as_millis() as u64
    }

    pub(super) fn save_checkpoint(&mut self, mut state: FolderState) -> Outcome {
        let surplus = state.files.len().saturating_sub(MAX_OPEN_FILES);
        for (index, file) in state.files.iter_mut().enumerate() {
            file.sealed |= index < surplus || self.is_due(file);
        }
        fail_point::reach("before-checkpoint");
        disk::save(&self.own_file(CHECKPOINT), &state)?;
        self.state = Some(state);
        self.has_saved = true;
        Ok(())
    }

    /// A name is taken only if the checkpoint was deleted and the numbers began again.
    fn published_path(&self, folder: &Path, file: &HiddenFile) -> PathBuf {
        let path = |attempt| {
            let suffix = if attempt == 0 {
                String::new()
            } else {
                format!("_{attempt}")
            };
            folder.join(format!(
                "{}-{:012}{suffix}.{}",
                file_name(&self.key),
                file.number,
                file.extension
            ))
        };
        (0_u32..)
            .map(path)
            .find(|path| !path.exists())
            .unwrap_or_default()
    }

    fn publish(&mut self) -> Outcome {
        let mut state = self.take_state()?;
        for file in state.files.iter().filter(|file| file.sealed) {
            fail_point::reach("before-rename");
            let (hidden, folder) = (self.hidden_path(file), self.root.join(&file.folder));
            let path = self.published_path(&folder, file);
            if hidden.try_exists().map_err(disk::error_at(&hidden))? {
                disk::create_parents(&path)
                    .and_then(|()| fs::rename(hidden, &path))
                    .and_then(|()| disk::sync_folder(&folder))
                    .map_err(disk::error_at(&path))?;
            }
            fail_point::reach("after-rename");
        }
        state.files.retain(|file| !file.sealed);
        self.state = Some(state);
        Ok(())
    }
}

impl HasColumnsFile for Rolled {
    fn columns_file(&self) -> PathBuf {
        self.own_file("columns.json")
    }
}

impl Writer for Rolled {
    fn open(&mut self, _positions: &Positions) -> Outcome {
        self.publish()
    }

    fn expect_more(&mut self, more_follows: bool) {
        self.more_follows = more_follows;
    }

    fn is_commit_due(&self) -> bool {
        let is_young =
            |it: &Uncommitted| self.clock.since(it.began) < COMMIT_EVERY.min(self.roll.every);
        !(self.more_follows && self.uncommitted.as_ref().is_some_and(is_young))
    }

    /// Appends to the hidden files, past the lengths that the checkpoint records.
    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, ranges: &[OffsetRange]) -> Outcome {
        let mut written = self.begin()?;
        if written.state.checkpoint.has_made(ranges) {
            self.more_follows = false;
        } else {
            let last_number = written.state.last_number;
            for (folder, lines) in lines {
                self.append(&mut written, folder, lines)
                    .map_err(disk::error_at(&self.root))?;
            }
            if written.state.last_number > last_number {
                disk::sync_folder(&self.root).map_err(disk::error_at(&self.root))?;
            }
        }
        self.uncommitted = Some(written);
        Ok(())
    }

    /// What this seals is published by the next tick, whose failure then cannot be taken for the
    /// commit's.
    fn commit(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let written = self.uncommitted.take();
        let Uncommitted {
            mut state,
            unsynced,
            ..
        } = written.ok_or_else(|| {
            FatalError::failed("a commit came without a write, which is a fault in Offtake")
        })?;
        let synced = unsynced.values().try_for_each(File::sync_data);
        synced.map_err(disk::error_at(&self.root))?;
        if !state.checkpoint.has_made(ranges) {
            state.checkpoint.apply(ranges);
        }
        self.save_checkpoint(state)
    }

    /// The next call finds no state, and so recovers the folder.
    fn abort(&mut self) {
        self.uncommitted = None;
    }

    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        Some(self)
    }

    fn tick(&mut self) -> Outcome {
        if self.uncommitted.is_some() {
            return Ok(());
        }
        if self.state.as_ref().is_none_or(|state| {
            state
                .files
                .iter()
                .any(|file| !file.sealed && self.is_due(file))
        }) {
            let state = self.take_state()?;
            self.save_checkpoint(state)?;
        }
        self.publish()
    }

    fn close(&mut self) -> Outcome {
        if self.lock.is_none() {
            return Ok(());
        }
        self.abort();
        let mut state = self.take_state()?;
        for file in &mut state.files {
            file.sealed = true;
        }
        self.save_checkpoint(state)?;
        self.publish()
    }
}

//! Opening a log: the manifest, then whatever was appended after it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use crate::manifest::{MANIFEST_FILE, Manifest};
use crate::scan::Scanner;
use crate::sync::SYNCED_FILE;
use crate::sync_state::Watermark;
use crate::{Error, Log, LogConfig, Result, Storage};

const ACCEPT_LOSS: &str = "restore it from a backup, or remove the file `synced` beside it to \
    give up the records from that offset on";

impl Log {
    /// Opens the log in `dir`, or starts one there.
    ///
    /// A write that a crash left unfinished is cut off. Damage to anything known to have been
    /// synced is an error, and the files are left as they are.
    pub fn open(storage: Arc<Storage>, dir: &Path, config: LogConfig) -> Result<Self> {
        let mut state = match storage.load(&dir.join(MANIFEST_FILE))? {
            Some(state) => state,
            None => create(&storage, dir)?,
        };
        let names = storage.list(dir)?;
        check_segments(&storage, dir, &mut state, &names)?;
        let replayed = replay(&storage, dir, &mut state)?;
        let file = storage.file(&state.active.data_path(dir))?;
        let torn_bytes = file.size()? - state.active.size;
        if torn_bytes > 0 {
            tracing::warn!("cut {torn_bytes} bytes of an unfinished write off {}", file.path.display());
            file.truncate(state.active.size)?;
        }
        let mut log = Self {
            storage,
            dir: dir.to_owned(),
            config,
            synced: Watermark::of(&state),
            state,
            gate: Arc::default(),
            rollbacks: 0,
            bytes_since_checkpoint: replayed,
            manifest_in_doubt: false,
        };
        // A killed process may have left its last rename and its last appends in the page cache.
        log.storage.sync_dir(dir)?;
        log.remove_unlisted(&names)?;
        if replayed + torn_bytes > 0 {
            file.sync()?;
            log.note_synced();
            // A full disk must not keep the log from being read.
            if let Err(error) = log.commit(|state| state.epoch_ends.push(state.active.end_offset)) {
                tracing::warn!("{error}");
            }
        }
        Ok(log)
    }

    /// Rebuilds what is known of the active segment and its producers from the disk.
    pub(crate) fn reload(&mut self) -> Result<()> {
        let path = self.dir.join(MANIFEST_FILE);
        let saved = self.storage.load(&path)?;
        let mut saved: Manifest = saved.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
        self.bytes_since_checkpoint = replay(&self.storage, &self.dir, &mut saved)?;
        self.state.active = saved.active;
        self.state.producers = saved.producers;
        Ok(())
    }

    /// Removes what an interrupted roll, deletion or compaction left behind.
    fn remove_unlisted(&self, names: &[String]) -> Result<()> {
        let listed: HashSet<String> = self.state.segments().map(|segment| segment.stem()).collect();
        for name in names {
            if let Some((stem, "log" | "index")) = name.rsplit_once('.')
                && !listed.contains(stem)
            {
                self.storage.remove(&self.dir.join(name))?;
            }
        }
        Ok(())
    }
}

fn create(storage: &Storage, dir: &Path) -> Result<Manifest> {
    storage.create_dir(dir)?;
    let path = dir.join(MANIFEST_FILE);
    for name in storage.list(dir)? {
        if name.ends_with(".log") && storage.file(&dir.join(name))?.size()? > 0 {
            return Err(Error::damaged(&path, "it is missing, though there are segments"));
        }
    }
    let state = Manifest::new(storage.now_ms());
    storage.create(&state.active.data_path(dir))?.sync()?;
    storage.sync_dir(dir)?;
    storage.save(&path, &state)?;
    Ok(state)
}

fn check_segments(storage: &Storage, dir: &Path, state: &mut Manifest, names: &[String]) -> Result<()> {
    // On a full disk, retention removes the oldest segments before it can say so in the manifest.
    let present: HashSet<&str> = names.iter().filter_map(|name| name.strip_suffix(".log")).collect();
    let gone = state.closed.iter().take_while(|segment| !present.contains(&*segment.stem())).count();
    if gone > 0 {
        state.drop_oldest(gone);
        tracing::warn!(
            "the {gone} oldest segments of {} are gone; it now starts at offset {}",
            dir.display(),
            state.start_offset
        );
    }
    for segment in state.segments() {
        let path = segment.data_path(dir);
        if !present.contains(&*segment.stem()) {
            return Err(Error::damaged(&path, "it is missing"));
        }
        let size = storage.file(&path)?.size()?;
        if size < segment.size {
            return Err(Error::damaged(&path, format!("it has {size} bytes of the {} that were synced", segment.size)));
        }
    }
    Ok(())
}

/// Applies the sound batches that follow the manifest, and returns their size.
fn replay(storage: &Storage, dir: &Path, state: &mut Manifest) -> Result<u64> {
    let now_ms = storage.now_ms();
    let checkpointed = state.active.size;
    let path = state.active.data_path(dir);
    let mut scanner = Scanner::of_tail(storage.file(&path)?, &state.active)?;
    let problem = loop {
        match scanner.next(|batch| Ok((batch.header, batch.is_abort_marker()?))) {
            Ok(Some((header, is_abort_marker))) => {
                state.active.note(&header, now_ms);
                state.producers.note(&header, is_abort_marker, now_ms);
            }
            Ok(None) => break format!("it ends at offset {}", state.active.end_offset),
            Err(Error::Damaged { problem, .. }) => break problem,
            Err(error) => return Err(error),
        }
    };
    let synced_offset = match storage.load(&dir.join(SYNCED_FILE)) {
        Ok(offset) => offset.map_or(0, i64::from_be_bytes),
        Err(error @ Error::Io { .. }) => return Err(error),
        Err(_) => 0,
    };
    if state.active.end_offset < synced_offset {
        let problem = format!("{problem}, though it was synced up to offset {synced_offset}");
        return Err(Error::Damaged { path, problem, remedy: ACCEPT_LOSS });
    }
    Ok(state.active.size - checkpointed)
}

//! Opening a log: the manifest, then whatever was appended after it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use crate::manifest::{LogManifest, MANIFEST_FILE};
use crate::scan::SegmentScanner;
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
        let mut manifest = match storage.load(&dir.join(MANIFEST_FILE))? {
            Some(manifest) => manifest,
            None => create(&storage, dir)?,
        };
        let names = storage.list(dir)?;
        check_segments(&storage, dir, &mut manifest, &names)?;
        let replayed = replay(&storage, dir, &mut manifest)?;
        let file = storage.file(&manifest.active.data_path(dir))?;
        let torn_bytes = file.size()? - manifest.active.size;
        if torn_bytes > 0 {
            tracing::warn!(
                "cut {torn_bytes} bytes of an unfinished write off {}",
                file.path.display()
            );
            file.truncate(manifest.active.size)?;
        }
        let mut log = Self {
            storage,
            dir: dir.to_owned(),
            config,
            synced: Watermark::of(&manifest),
            manifest,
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
            log.save_synced_offset();
            // A full disk must not keep the log from being read.
            if let Err(error) =
                log.commit(|manifest| manifest.epoch_ends.push(manifest.active.end_offset))
            {
                tracing::warn!("{error}");
            }
        }
        Ok(log)
    }

    /// Rebuilds what is known of the active segment and its producers from the disk.
    pub(crate) fn reload(&mut self) -> Result<()> {
        let path = self.dir.join(MANIFEST_FILE);
        let saved = self.storage.load(&path)?;
        let mut saved: LogManifest = saved.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
        self.bytes_since_checkpoint = replay(&self.storage, &self.dir, &mut saved)?;
        self.manifest.active = saved.active;
        self.manifest.producers = saved.producers;
        Ok(())
    }

    /// Removes what an interrupted roll, deletion or compaction left behind.
    fn remove_unlisted(&self, names: &[String]) -> Result<()> {
        let listed: HashSet<String> = self
            .manifest
            .segments()
            .map(|segment| segment.stem())
            .collect();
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

fn create(storage: &Storage, dir: &Path) -> Result<LogManifest> {
    storage.create_dir(dir)?;
    let path = dir.join(MANIFEST_FILE);
    for name in storage.list(dir)? {
        if name.ends_with(".log") && storage.file(&dir.join(name))?.size()? > 0 {
            return Err(Error::damaged(
                &path,
                "it is missing, though there are segments",
            ));
        }
    }
    let manifest = LogManifest::new(storage.now_ms());
    storage.create(&manifest.active.data_path(dir))?.sync()?;
    storage.sync_dir(dir)?;
    storage.save(&path, &manifest)?;
    Ok(manifest)
}

fn check_segments(
    storage: &Storage,
    dir: &Path,
    manifest: &mut LogManifest,
    names: &[String],
) -> Result<()> {
    // On a full disk, retention removes the oldest segments before it can say so in the manifest.
    let present: HashSet<&str> = names
        .iter()
        .filter_map(|name| name.strip_suffix(".log"))
        .collect();
    let gone = manifest
        .closed
        .iter()
        .take_while(|segment| !present.contains(&*segment.stem()))
        .count();
    if gone > 0 {
        manifest.drop_oldest(gone);
        tracing::warn!(
            "the {gone} oldest segments of {} are gone; it now starts at offset {}",
            dir.display(),
            manifest.start_offset
        );
    }
    for segment in manifest.segments() {
        let path = segment.data_path(dir);
        if !present.contains(&*segment.stem()) {
            return Err(Error::damaged(&path, "it is missing"));
        }
        let size = storage.file(&path)?.size()?;
        if size < segment.size {
            return Err(Error::damaged(
                &path,
                format!(
                    "it has {size} bytes of the {} that were synced",
                    segment.size
                ),
            ));
        }
    }
    Ok(())
}

/// Applies the intact batches that follow the manifest, and returns their size.
fn replay(storage: &Storage, dir: &Path, manifest: &mut LogManifest) -> Result<u64> {
    let now_ms = storage.now_ms();
    let checkpointed = manifest.active.size;
    let path = manifest.active.data_path(dir);
    let mut scanner = SegmentScanner::of_tail(storage.file(&path)?, &manifest.active)?;
    let problem = loop {
        match scanner.next(|batch| Ok((batch.header, batch.is_abort_marker()?))) {
            Ok(Some((header, is_abort_marker))) => {
                manifest.active.track_batch(&header, now_ms);
                manifest
                    .producers
                    .track_batch(&header, is_abort_marker, now_ms);
            }
            Ok(None) => break format!("it ends at offset {}", manifest.active.end_offset),
            Err(Error::Damaged { problem, .. }) => break problem,
            Err(error) => return Err(error),
        }
    };
    let synced_offset = match storage.load(&dir.join(SYNCED_FILE)) {
        Ok(offset) => offset.map_or(0, i64::from_be_bytes),
        Err(error @ Error::Io { .. }) => return Err(error),
        Err(_) => 0,
    };
    if manifest.active.end_offset < synced_offset {
        let problem = format!("{problem}, though it was synced up to offset {synced_offset}");
        return Err(Error::Damaged {
            path,
            problem,
            remedy: ACCEPT_LOSS,
        });
    }
    Ok(manifest.active.size - checkpointed)
}

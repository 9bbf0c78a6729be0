//! Making appends durable, in groups and without holding up other appends.

use std::sync::Arc;

use crate::storage::OpenFile;
use crate::sync_state::{SyncGate, Watermark, earlier_failure};
use crate::{Log, Result};

/// Holds an offset known to have been synced, by which recovery tells damage from a torn write.
pub(crate) const SYNCED_FILE: &str = "synced";

/// A sync of all that was appended before [`Log::begin_sync`].
pub struct PendingSync {
    file: OpenFile,
    gate: Arc<SyncGate>,
    covers: Watermark,
}

impl PendingSync {
    /// Waits for the disk. It does not touch the log, which can go on taking appends.
    pub fn run(&self) -> Result<()> {
        self.gate.sync(&self.file)
    }
}

impl Log {
    /// `None` if everything is synced already.
    pub fn begin_sync(&mut self) -> Result<Option<PendingSync>> {
        self.roll_back_failed_sync()?;
        if self.end_offset() == self.high_watermark() {
            return Ok(None);
        }
        Ok(Some(PendingSync {
            file: self
                .storage
                .file(&self.manifest.active.data_path(&self.dir))?,
            gate: self.gate.clone(),
            covers: Watermark::of(&self.manifest),
        }))
    }

    /// Takes the `result` of [`PendingSync::run`]. Success makes what it covered readable.
    /// Failure discards every unsynced append, and raises [`Self::rollbacks`].
    pub fn finish_sync(&mut self, sync: PendingSync, result: Result<()>) -> Result<()> {
        if result.is_err() {
            // If the rollback fails too, the next append or sync tries it again.
            self.roll_back_failed_sync().ok();
        } else if Arc::ptr_eq(&sync.gate, &self.gate)
            && !self.gate.has_failed()
            && sync.covers.end_offset > self.high_watermark()
        {
            self.synced = sync.covers;
            self.save_synced_offset();
        }
        result
    }

    pub fn sync(&mut self) -> Result<()> {
        let Some(sync) = self.begin_sync()? else {
            return Ok(());
        };
        let result = sync.run();
        self.finish_sync(sync, result)
    }

    /// How often unsynced appends have been discarded. Their offsets are then given out again, so
    /// whoever waits for an append must see this unchanged.
    pub fn rollbacks(&self) -> u64 {
        self.rollbacks
    }

    pub(crate) fn save_synced_offset(&self) {
        // Any lower bound serves, so it needs no sync of its own and may fail on a full disk.
        let offset = self.high_watermark().to_be_bytes();
        if let Err(error) = self
            .storage
            .overwrite_unsynced(&self.dir.join(SYNCED_FILE), &offset)
        {
            tracing::debug!("{error}");
        }
    }

    /// Fails even when the rollback works, since the caller's view of the log is then stale.
    pub(crate) fn roll_back_failed_sync(&mut self) -> Result<()> {
        if !self.gate.has_failed() {
            return Ok(());
        }
        let file = self
            .storage
            .file(&self.manifest.active.data_path(&self.dir))?;
        file.truncate(self.synced.active_size)?;
        file.sync()?;
        self.reload()?;
        self.gate = Arc::default();
        self.rollbacks += 1;
        tracing::warn!(
            "a sync of {} failed; unacknowledged records from offset {} on were discarded",
            self.dir.display(),
            self.end_offset()
        );
        Err(earlier_failure(&file))
    }
}

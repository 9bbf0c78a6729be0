//! A log and its write path. Reading, syncing, recovery, retention and compaction add their methods
//! in their own files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use offtake_wire::batch::{self, BatchHeader, RecordBatch};

use crate::manifest::{LogManifest, MANIFEST_FILE};
use crate::segment::Segment;
use crate::sync_state::{SyncGate, Watermark};
use crate::{LogConfig, ProducerState, Result, Storage, ValidatedBatch};

/// The most that a start after a crash must replay, give or take a batch.
const CHECKPOINT_BYTES: u64 = 16 << 20;

/// One partition. An append is neither durable nor readable until a sync has covered it.
pub struct Log {
    pub(crate) storage: Arc<Storage>,
    pub(crate) dir: PathBuf,
    pub(crate) config: LogConfig,
    pub(crate) manifest: LogManifest,
    pub(crate) synced: Watermark,
    pub(crate) gate: Arc<SyncGate>,
    pub(crate) rollbacks: u64,
    pub(crate) bytes_since_checkpoint: u64,
    /// Replacing the manifest failed at a step that may have taken effect. Nothing more is
    /// written until a checkpoint settles which manifest stands.
    pub(crate) manifest_in_doubt: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AppendInfo {
    pub base_offset: i64,
    /// The batch is durable once [`Log::high_watermark`] reaches this.
    pub end_offset: i64,
}

impl Log {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
    }

    pub fn start_offset(&self) -> i64 {
        self.manifest.start_offset
    }

    /// The offset that the next record will get.
    pub fn end_offset(&self) -> i64 {
        self.manifest.active.end_offset
    }

    /// Everything below this offset is synced.
    pub fn high_watermark(&self) -> i64 {
        self.synced.end_offset
    }

    /// Everything below this offset is synced, and so is the end of its transaction.
    pub fn last_stable_offset(&self) -> i64 {
        self.synced.stable_offset.max(self.start_offset())
    }

    pub fn size_bytes(&self) -> u64 {
        self.manifest.segments().map(|segment| segment.size).sum()
    }

    /// Rises whenever a start finds writes that no clean stop accounted for.
    pub fn leader_epoch(&self) -> i32 {
        self.manifest.epoch_ends.len() as i32
    }

    pub fn epoch_at(&self, offset: i64) -> i32 {
        self.manifest
            .epoch_ends
            .partition_point(|end| *end <= offset) as i32
    }

    pub fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        if epoch == self.leader_epoch() {
            return Some(self.high_watermark());
        }
        self.manifest
            .epoch_ends
            .get(usize::try_from(epoch).ok()?)
            .copied()
    }

    /// Appends a batch, or recognises it as a retry and says where it already is.
    pub fn append(&mut self, checked: ValidatedBatch) -> Result<AppendInfo> {
        self.make_writable()?;
        let batch = checked.batch();
        match self.manifest.producers.check(&batch.header)? {
            Some(base_offset) => Ok(AppendInfo {
                base_offset,
                end_offset: with_offset(batch.header, base_offset).end_offset(),
            }),
            None => self.write(batch),
        }
    }

    /// Ends a producer's transaction here, and shuts out its earlier epochs.
    pub fn append_marker(
        &mut self,
        producer_id: i64,
        epoch: i16,
        commit: bool,
    ) -> Result<AppendInfo> {
        self.make_writable()?;
        let bytes = batch::marker(producer_id, epoch, commit, self.storage.now_ms())?;
        self.write(RecordBatch::take(&mut &bytes[..])?)
    }

    fn write(&mut self, batch: RecordBatch) -> Result<AppendInfo> {
        let now_ms = self.storage.now_ms();
        if self.should_roll(&batch.header, now_ms) {
            self.roll()?;
        } else if self.bytes_since_checkpoint >= CHECKPOINT_BYTES {
            self.checkpoint()?;
        }
        let mut header = with_offset(batch.header, self.end_offset());
        header.leader_epoch = self.leader_epoch();
        let is_abort_marker = batch.is_abort_marker()?;
        let file = self
            .storage
            .file(&self.manifest.active.data_path(&self.dir))?;
        self.manifest
            .active
            .write(&file, &header, batch.body, now_ms)?;
        self.manifest
            .producers
            .track_batch(&header, is_abort_marker, now_ms);
        self.bytes_since_checkpoint += header.size as u64;
        Ok(AppendInfo {
            base_offset: header.base_offset,
            end_offset: header.end_offset(),
        })
    }

    fn should_roll(&self, incoming: &BatchHeader, now_ms: i64) -> bool {
        let active = &self.manifest.active;
        let jitter_ms = match self.config.segment_jitter_ms.min(self.config.segment_ms) {
            ..=0 => 0,
            // Seeded so that it is constant for a segment and differs between partitions.
            max_jitter_ms => {
                let folder = crc32c::crc32c(self.dir.as_os_str().as_encoded_bytes());
                fastrand::Rng::with_seed(active.created_ms as u64 ^ u64::from(folder))
                    .i64(0..max_jitter_ms)
            }
        };
        active.size > 0
            && (active.size + incoming.size as u64 > self.config.segment_bytes
                || active.age_ms(incoming, now_ms) > self.config.max_segment_age_ms() - jitter_ms)
    }

    /// Closes the active segment, which must not be empty, and opens the next.
    pub(crate) fn roll(&mut self) -> Result<()> {
        self.sync()?;
        let next = Segment::new(self.end_offset(), 0, self.storage.now_ms());
        self.storage
            .with_reserve(|| self.storage.create(&next.data_path(&self.dir))?.sync())?;
        self.storage.sync_dir(&self.dir)?;
        self.commit(|manifest| {
            manifest
                .closed
                .push(std::mem::replace(&mut manifest.active, next))
        })?;
        self.synced = Watermark::of(&self.manifest);
        Ok(())
    }

    /// Syncs and saves the manifest, so that the next start has nothing to replay.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.bytes_since_checkpoint == 0 && !self.manifest_in_doubt {
            return Ok(());
        }
        self.commit(|_| ())
    }

    /// Makes a change to the manifest durable, and only then applies it.
    pub(crate) fn commit<T>(&mut self, change: impl FnOnce(&mut LogManifest) -> T) -> Result<T> {
        self.sync()?;
        let index_path = self.manifest.active.index_path(&self.dir);
        self.storage
            .with_reserve(|| self.manifest.active.index.store(&self.storage, &index_path))?;
        let mut next = self.manifest.clone();
        let result = change(&mut next);
        let path = self.dir.join(MANIFEST_FILE);
        let staged = self.storage.stage(&path, &next)?;
        self.manifest_in_doubt = true;
        self.storage.rename(&staged, &path)?;
        self.manifest_in_doubt = false;
        self.manifest = next;
        self.bytes_since_checkpoint = 0;
        Ok(result)
    }

    fn make_writable(&mut self) -> Result<()> {
        self.roll_back_failed_sync()?;
        self.storage.hold_reserve()?;
        if self.manifest_in_doubt {
            self.checkpoint()
        } else {
            Ok(())
        }
    }

    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        self.manifest.producers.state_of(id)
    }

    /// The idempotent producers that it remembers, by id.
    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.manifest.producers.states()
    }

    /// Forgets the sequences of producers that have been silent for `idle_ms`.
    pub fn expire_producers(&mut self, idle_ms: i64) {
        self.manifest
            .producers
            .expire(self.storage.now_ms().saturating_sub(idle_ms));
    }
}

fn with_offset(mut header: BatchHeader, base_offset: i64) -> BatchHeader {
    header.base_offset = base_offset;
    header
}

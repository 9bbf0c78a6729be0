//! Keeping only the newest record of each key.
//!
//! A round maps the keys of the dirty segments to their newest offsets, as far as its memory
//! allows. It then rewrites the log up to that point, a group of segments at a time. Groups are
//! installed oldest first, so a crash never drops a tombstone and keeps what it deleted.

mod filter;
mod key_map;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_wire::batch::RecordBatch;

use self::filter::{BatchRetention, CompactionFilter};
use crate::scan::SegmentScanner;
use crate::segment::Segment;
use crate::{Log, Result, Storage};

/// One round. It reads only closed segments, so it runs without a lock on the log.
pub struct Compaction {
    storage: Arc<Storage>,
    dir: PathBuf,
    segment_bytes: u64,
    first_dirty_offset: i64,
    remaining: VecDeque<Segment>,
    filter: CompactionFilter,
    is_mapped: bool,
}

/// A group of segments and the one that is to replace them, for [`Log::replace_segments`].
pub struct CleanedGroup {
    sources: Vec<Segment>,
    output: Segment,
    dropped_markers: Vec<i64>,
    /// Set on the last group of a round.
    clean_up_to: Option<i64>,
}

impl Log {
    fn first_dirty_offset(&self) -> i64 {
        self.manifest.first_dirty_offset.max(self.start_offset())
    }

    /// The closed segments before the first that is too new or has an undecided transaction.
    fn cleanable(&self) -> &[Segment] {
        let lag_ms = self.config.min_compaction_lag_ms;
        let newest_ms = self.storage.now_ms().saturating_sub(lag_ms);
        let is_ready = |segment: &&Segment| {
            segment.end_offset <= self.first_dirty_offset()
                || (segment.end_offset <= self.last_stable_offset()
                    && (lag_ms == 0 || segment.newest_ms() <= newest_ms))
        };
        &self.manifest.closed[..self.manifest.closed.iter().take_while(is_ready).count()]
    }

    /// The dirty share of the log, if it is due for compaction.
    pub fn dirty_ratio_if_due(&self) -> Option<f64> {
        if !self.config.compact || self.manifest_in_doubt {
            return None;
        }
        let cleanable = self.cleanable();
        let dirty =
            &cleanable[cleanable.partition_point(|s| s.end_offset <= self.first_dirty_offset())..];
        let bytes = |segments: &[Segment]| segments.iter().map(|s| s.size).sum::<u64>() as f64;
        let oldest_ms = dirty
            .iter()
            .map(|segment| segment.first_timestamp.max(0))
            .min()?;
        let is_overdue =
            self.storage.now_ms().saturating_sub(oldest_ms) > self.config.max_compaction_lag_ms;
        let ratio = bytes(dirty) / bytes(cleanable);
        (is_overdue || ratio > self.config.min_cleanable_dirty_ratio).then_some(ratio)
    }

    /// Plans a round whose key map takes at most `map_bytes`, if one is due.
    pub fn plan_compaction(&self, map_bytes: usize) -> Option<Compaction> {
        self.dirty_ratio_if_due()?;
        let segments = self.cleanable();
        let first_dirty_offset = self.first_dirty_offset();
        let end_offset = segments.last()?.end_offset;
        Some(Compaction {
            storage: self.storage.clone(),
            dir: self.dir.clone(),
            segment_bytes: self.config.segment_bytes,
            first_dirty_offset,
            remaining: segments.iter().cloned().collect(),
            filter: CompactionFilter::new(
                key_map::KeyMap::new(map_bytes, (end_offset - first_dirty_offset) as usize),
                first_dirty_offset,
                &self.manifest.producers.aborted_within(0, end_offset),
                self.storage.now_ms(),
                self.config.delete_retention_ms,
            ),
            is_mapped: false,
        })
    }

    /// Puts a rewritten group in the place of its sources. After an error, abandon the round.
    pub fn replace_segments(&mut self, cleaned: CleanedGroup) -> Result<()> {
        let CleanedGroup {
            sources,
            output,
            dropped_markers,
            clean_up_to,
        } = cleaned;
        let committed = self.commit(|manifest| {
            let first = manifest
                .closed
                .partition_point(|s| s.base_offset < output.base_offset);
            let end = (first + sources.len()).min(manifest.closed.len());
            manifest
                .closed
                .splice(first..end, (output.size > 0).then(|| output.clone()));
            // A consumer told of an abort whose marker is gone would skip the producer's later
            // work.
            manifest
                .producers
                .aborted
                .retain(|a| dropped_markers.binary_search(&a.marker_offset).is_err());
            manifest.first_dirty_offset = clean_up_to.unwrap_or(manifest.first_dirty_offset);
        });
        if (committed.is_err() && !self.manifest_in_doubt) || output.size == 0 {
            output.remove_files(&self.storage, &self.dir)?;
        }
        committed?;
        tracing::info!(
            "compacted {} segments of {} from offset {}: {} bytes became {}",
            sources.len(),
            self.dir.display(),
            output.base_offset,
            sources.iter().map(|segment| segment.size).sum::<u64>(),
            output.size
        );
        for segment in &sources {
            segment.remove_files(&self.storage, &self.dir)?;
        }
        Ok(())
    }
}

impl Compaction {
    /// Rewrites the next group. `None` once the round is over, or soon after `cancel` is set.
    pub fn next_group(&mut self, cancel: &AtomicBool) -> Result<Option<CleanedGroup>> {
        if !self.is_mapped {
            self.is_mapped = true;
            self.map_keys(cancel)?;
            self.remaining
                .retain(|segment| segment.base_offset < self.filter.mapped_end);
        }
        let count = self.next_group_len();
        let sources: Vec<Segment> = self.remaining.drain(..count).collect();
        let Some(first) = sources.first() else {
            return Ok(None);
        };
        let mut output = Segment::new(first.base_offset, first.generation + 1, first.created_ms);
        let written = self.rewrite(&sources, &mut output, cancel);
        if written.is_err() || cancel.load(Ordering::Relaxed) {
            self.remaining.clear();
            output.remove_files(&self.storage, &self.dir)?;
            return written.map(|()| None);
        }
        Ok(Some(CleanedGroup {
            sources,
            output,
            dropped_markers: std::mem::take(&mut self.filter.dropped_markers),
            clean_up_to: self.remaining.is_empty().then_some(self.filter.mapped_end),
        }))
    }

    /// How many of the remaining segments fit into one. The first does, whatever its size.
    fn next_group_len(&self) -> usize {
        let mut total_bytes = 0;
        for (count, segment) in self.remaining.iter().enumerate() {
            total_bytes += segment.size;
            if total_bytes > self.segment_bytes {
                return count.max(1);
            }
        }
        self.remaining.len()
    }

    fn scanner(&self, segment: &Segment) -> Result<SegmentScanner> {
        Ok(SegmentScanner::new(
            self.storage.file(&segment.data_path(&self.dir))?,
            segment,
            None,
        ))
    }

    fn map_keys(&mut self, cancel: &AtomicBool) -> Result<()> {
        for segment in self
            .remaining
            .iter()
            .filter(|s| s.end_offset > self.first_dirty_offset)
        {
            let mut scanner = self.scanner(segment)?;
            while let Some(has_room) = scanner.next(|batch| Ok(self.filter.map(batch)?))? {
                if !has_room || cancel.load(Ordering::Relaxed) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn rewrite(
        &mut self,
        sources: &[Segment],
        output: &mut Segment,
        cancel: &AtomicBool,
    ) -> Result<()> {
        let file = self.storage.create(&output.data_path(&self.dir))?;
        let round_end = self
            .remaining
            .back()
            .or(sources.last())
            .map(|last| last.end_offset);
        for source in sources {
            let mut scanner = self.scanner(source)?;
            let mut copy = |batch: RecordBatch| {
                let is_last = Some(batch.header.end_offset()) == round_end;
                match self.filter.retention_of(batch, is_last)? {
                    BatchRetention::Drop => Ok(()),
                    BatchRetention::Keep => {
                        output.write(&file, &batch.header, batch.body, source.written_ms)
                    }
                    BatchRetention::Replace(bytes) => {
                        let batch = RecordBatch::take(&mut &bytes[..])?;
                        output.write(&file, &batch.header, batch.body, source.written_ms)
                    }
                }
            };
            while !cancel.load(Ordering::Relaxed) {
                let Some(()) = scanner.next(&mut copy)? else {
                    break;
                };
            }
            let index_path = output.index_path(&self.dir);
            output.index.store(&self.storage, &index_path)?;
        }
        file.sync()?;
        self.storage.sync_dir(&self.dir)
    }
}

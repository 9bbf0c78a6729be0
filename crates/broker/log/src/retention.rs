//! Deleting whole segments, oldest first, by Kafka's rules.

use std::fmt;

use crate::segment::Segment;
use crate::{Error, Log, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeletionReason {
    BeforeStartOffset(i64),
    RetentionBytes(u64),
    RetentionMs(i64),
}

impl fmt::Display for DeletionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BeforeStartOffset(offset) => {
                write!(f, "records before offset {offset} were deleted on request")
            }
            Self::RetentionBytes(limit) => {
                write!(f, "the partition is over retention.bytes={limit}")
            }
            Self::RetentionMs(limit) => write!(f, "its newest record is past retention.ms={limit}"),
        }
    }
}

impl Log {
    /// Hides the records before `offset`. The next retention pass frees their segments.
    pub fn delete_before(&mut self, offset: i64) -> Result<()> {
        let start = self.start_offset();
        let end = self.high_watermark();
        if offset < 0 || offset > end {
            return Err(Error::OutOfRange { offset, start, end });
        }
        if offset > start {
            self.commit(|manifest| manifest.start_offset = offset)
        } else {
            Ok(())
        }
    }

    /// Deletes the segments that are due, and returns the reason for each.
    /// It must not be called while a [`crate::Compaction`] of this log is under way.
    pub fn apply_retention(&mut self) -> Result<Vec<DeletionReason>> {
        self.sync()?;
        let mut reasons = self.due_segments();
        if reasons.len() > self.manifest.closed.len() {
            // On a full disk the roll can succeed only after the closed segments are gone.
            let for_active = reasons.split_off(self.manifest.closed.len());
            self.delete_oldest(&reasons)?;
            self.checkpoint()?;
            self.roll()?;
            self.delete_oldest(&for_active)?;
            reasons.extend(for_active);
        } else {
            self.delete_oldest(&reasons)?;
        }
        Ok(reasons)
    }

    fn due_segments(&self) -> Vec<DeletionReason> {
        let now_ms = self.storage.now_ms();
        let mut remaining_bytes = self.size_bytes();
        let mut reasons = Vec::new();
        for segment in self.manifest.segments().filter(|segment| segment.size > 0) {
            remaining_bytes -= segment.size;
            match self.deletion_reason(segment, remaining_bytes, now_ms) {
                Some(reason) => reasons.push(reason),
                None => break,
            }
        }
        reasons
    }

    /// `remaining_bytes` is the size of the log without this segment and the older ones.
    fn deletion_reason(
        &self,
        segment: &Segment,
        remaining_bytes: u64,
        now_ms: i64,
    ) -> Option<DeletionReason> {
        let start = self.start_offset();
        if segment.end_offset <= start {
            return Some(DeletionReason::BeforeStartOffset(start));
        }
        if !self.config.delete {
            return None;
        }
        if let Some(limit) = self.config.retention_bytes
            && remaining_bytes >= limit
        {
            return Some(DeletionReason::RetentionBytes(limit));
        }
        let age_ms = now_ms.saturating_sub(segment.newest_ms());
        self.config
            .retention_ms
            .filter(|limit| age_ms > *limit)
            .map(DeletionReason::RetentionMs)
    }

    fn delete_oldest(&mut self, reasons: &[DeletionReason]) -> Result<()> {
        if reasons.is_empty() {
            return Ok(());
        }
        let committed = self.commit(|manifest| manifest.drop_oldest(reasons.len()));
        let is_saved = committed.is_ok();
        // A full disk has no room for a new manifest until these files are gone, and recovery
        // accepts that the oldest segments are missing.
        let dropped = match committed {
            Ok(dropped) => dropped,
            Err(_) => self.manifest.drop_oldest(reasons.len()),
        };
        self.manifest_in_doubt = !is_saved;
        for (segment, reason) in dropped.iter().zip(reasons) {
            segment.remove_files(&self.storage, &self.dir)?;
            if !is_saved {
                self.storage.sync_dir(&self.dir)?;
            }
            tracing::info!(
                "deleted {} (offsets {} to {}, {} bytes): {reason}",
                segment.data_path(&self.dir).display(),
                segment.base_offset,
                segment.end_offset - 1,
                segment.size
            );
        }
        self.checkpoint()
    }
}

//! One file of batches. A log is cut into segments so that old records can be deleted as whole
//! files.

use std::path::{Path, PathBuf};

use offtake_wire::batch::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP};
use serde::{Deserialize, Serialize};

use crate::index::{IndexEntry, SegmentIndex};
use crate::storage::OpenFile;
use crate::{Result, Storage};

/// What the manifest knows of one segment, so that a start need not read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub base_offset: i64,
    /// Raised by compaction, so that a rewritten segment never shares a name with its source.
    pub generation: u64,
    /// The offset that follows its last batch.
    pub end_offset: i64,
    pub size: u64,
    /// The first batch's largest timestamp, from which the segment's age counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    pub created_ms: i64,
    pub written_ms: i64,
    pub index: SegmentIndex,
}

impl Segment {
    pub fn new(base_offset: i64, generation: u64, now_ms: i64) -> Self {
        Self {
            base_offset,
            generation,
            end_offset: base_offset,
            size: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            created_ms: now_ms,
            written_ms: now_ms,
            index: SegmentIndex::default(),
        }
    }

    pub fn stem(&self) -> String {
        match self.generation {
            0 => format!("{:020}", self.base_offset),
            generation => format!("{:020}-{generation}", self.base_offset),
        }
    }

    pub fn data_path(&self, dir: &Path) -> PathBuf {
        dir.join(self.stem() + ".log")
    }

    pub fn index_path(&self, dir: &Path) -> PathBuf {
        dir.join(self.stem() + ".index")
    }

    /// Writes a batch at the end. After an error the segment is as it was.
    pub fn write(
        &mut self,
        file: &OpenFile,
        header: &BatchHeader,
        body: &[u8],
        now_ms: i64,
    ) -> Result<()> {
        let written = file
            .write_at(&header.encode(), self.size)
            .and_then(|()| file.write_at(body, self.size + HEADER_BYTES as u64));
        match written {
            Ok(()) => self.track_batch(header, now_ms),
            // If this fails too, the next write or the next recovery removes the remnant.
            Err(_) => drop(file.truncate(self.size)),
        }
        written
    }

    /// Accounts for a batch that now ends the file.
    pub fn track_batch(&mut self, header: &BatchHeader, now_ms: i64) {
        self.index.maybe_add(IndexEntry {
            offset: header.base_offset,
            position: self.size,
            earlier_max_timestamp: self.max_timestamp,
        });
        if self.size == 0 {
            self.first_timestamp = header.max_timestamp;
        }
        self.size += header.size as u64;
        self.end_offset = header.end_offset();
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        self.written_ms = now_ms;
    }

    /// The time by which retention and the compaction lag judge it.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 {
            self.max_timestamp
        } else {
            self.written_ms
        }
    }

    pub fn age_ms(&self, incoming: &BatchHeader, now_ms: i64) -> i64 {
        if self.first_timestamp >= 0 {
            incoming.max_timestamp.saturating_sub(self.first_timestamp)
        } else {
            now_ms.saturating_sub(self.created_ms)
        }
    }

    pub fn remove_files(&self, storage: &Storage, dir: &Path) -> Result<()> {
        storage.remove(&self.data_path(dir))?;
        storage.remove(&self.index_path(dir))
    }
}

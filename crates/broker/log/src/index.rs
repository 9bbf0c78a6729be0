//! Finding an offset or a time in a segment without reading it from the start.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Result, Storage};

/// A batch is indexed once this many bytes have passed since the last one that was.
pub(crate) const INTERVAL_BYTES: u64 = 16 << 10;
const ENTRY_BYTES: usize = 28;

/// Where a batch starts. All three fields rise through a segment, so any can be searched.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IndexEntry {
    pub offset: i64,
    pub position: u64,
    /// The largest timestamp in the segment before this batch.
    pub earlier_max_timestamp: i64,
}

impl IndexEntry {
    fn encode(&self) -> Vec<u8> {
        let fields = [
            self.offset,
            self.position as i64,
            self.earlier_max_timestamp,
        ];
        let mut bytes = fields.map(i64::to_be_bytes).concat();
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let ([offset, position, timestamp], checksum) = bytes.as_chunks::<8>() else {
            return None;
        };
        (checksum == crc32c::crc32c(&bytes[..24]).to_be_bytes()).then(|| Self {
            offset: i64::from_be_bytes(*offset),
            position: u64::from_be_bytes(*position),
            earlier_max_timestamp: i64::from_be_bytes(*timestamp),
        })
    }
}

/// A segment's sparse index. It is searched on disk, so memory does not grow with the log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SegmentIndex {
    stored_entries: u64,
    last_position: u64,
    /// Entries since the last checkpoint, which recovery makes again.
    #[serde(skip)]
    recent: Vec<IndexEntry>,
}

impl SegmentIndex {
    pub fn maybe_add(&mut self, entry: IndexEntry) {
        if entry.position >= self.last_position.saturating_add(INTERVAL_BYTES) {
            self.last_position = entry.position;
            self.recent.push(entry);
        }
    }

    /// Moves the recent entries to the file, durably.
    pub fn store(&mut self, storage: &Storage, path: &Path) -> Result<()> {
        if self.recent.is_empty() {
            return Ok(());
        }
        let file = match storage.file(path) {
            Err(error) if error.is_not_found() => storage.create(path)?,
            opened => opened?,
        };
        let bytes: Vec<u8> = self.recent.iter().flat_map(IndexEntry::encode).collect();
        file.write_at(&bytes, self.stored_entries * ENTRY_BYTES as u64)?;
        file.sync()?;
        self.stored_entries += self.recent.len() as u64;
        self.recent = Vec::new();
        Ok(())
    }

    /// The last entry that `is_before` the target. If the file is damaged it may be an earlier one,
    /// which makes a read slower and no less correct.
    pub fn last_where(
        &self,
        storage: &Storage,
        path: &Path,
        is_before: impl Fn(&IndexEntry) -> bool,
    ) -> Option<IndexEntry> {
        let mut found = self.recent[..self.recent.partition_point(&is_before)]
            .last()
            .copied();
        if found.is_some() || self.stored_entries == 0 {
            return found;
        }
        let file = storage.file(path).ok();
        let read = |number: u64| {
            let mut bytes = [0; ENTRY_BYTES];
            file.as_ref()?
                .read_at(&mut bytes, number * ENTRY_BYTES as u64)
                .ok()?;
            IndexEntry::decode(&bytes)
        };
        let mut low = 0;
        let mut high = self.stored_entries;
        while low < high {
            let middle = low.midpoint(high);
            match read(middle) {
                Some(entry) if is_before(&entry) => {
                    found = Some(entry);
                    low = middle + 1;
                }
                Some(_) => high = middle,
                None => {
                    tracing::warn!(
                        "index {} is unreadable; scanning its segment instead",
                        path.display()
                    );
                    break;
                }
            }
        }
        found
    }
}

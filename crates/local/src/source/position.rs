//! A place in a file, and the one spot that knows how the engine's Kafka-shaped types store it.
//!
//! The stored form is released. `topic_id` holds the [`Inode`], `leader_epoch` holds the
//! [`Checksum`], and the partition's number is a hash of the inode. A line's offset is that of its
//! last byte. The checksum after a line that was read without its line break has its last bit
//! turned.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use offtake_core::{Batch, NO_EPOCH, Position, RecordMetadata};
use offtake_engine::start::PartitionLog;
use offtake_formats::FILE_HEADER;

use super::content::Content;

/// How many bytes before a position its checksum covers.
pub(super) const CHECKSUM_BYTES: usize = 64;

/// 31 bits of FNV-1a, so never [`NO_EPOCH`]. Both uses are stored, so this must never change.
fn hash(bytes: &[u8]) -> i32 {
    (bytes.iter().fold(0x811c_9dc5_u32, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    }) >> 1) as i32
}

/// Names a file across renames: its inode number, with its birth time since numbers are used again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Inode(String);

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        let born = metadata
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default();
        Self(format!("{}-{}", metadata.ino(), born.as_nanos()))
    }

    pub fn partition_number(&self) -> i32 {
        hash(self.0.as_bytes())
    }

    pub fn log(&self, path: &Path, length: u64) -> PartitionLog {
        PartitionLog {
            topic_id: self.0.clone(),
            end: length as i64,
            file: Some(path.display().to_string()),
            ..PartitionLog::default()
        }
    }
}

/// Of the [`CHECKSUM_BYTES`] before an offset. It tells a file that was rewritten from one that has
/// grown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Checksum(i32);

impl Checksum {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hash(bytes))
    }

    /// For a line that has been read though it might go on.
    pub fn of_open_line(self) -> Self {
        Self(self.0 ^ 1)
    }
}

pub(super) struct FilePosition {
    pub inode: Inode,
    /// Of the next byte to read.
    pub offset: u64,
    /// `None` where no record ends at `offset`, as at a start.
    pub checksum: Option<Checksum>,
}

impl FilePosition {
    /// Whether `content` has the bytes that were read last.
    pub fn is_held_by(&self, content: &mut Content) -> bool {
        let length = CHECKSUM_BYTES.min(self.offset as usize);
        let Ok(before) = content.read(self.offset - length as u64, length) else {
            return false;
        };
        let found = Checksum::of(&before.bytes);
        !before.is_last
            && self
                .checksum
                .is_none_or(|saved| [found, found.of_open_line()].contains(&saved))
    }
}

impl From<&Position> for FilePosition {
    fn from(position: &Position) -> Self {
        Self {
            inode: Inode(position.topic_id.clone()),
            offset: position.offset as u64,
            checksum: (position.leader_epoch != NO_EPOCH)
                .then_some(Checksum(position.leader_epoch)),
        }
    }
}

impl From<FilePosition> for Position {
    fn from(position: FilePosition) -> Self {
        Self {
            topic_id: position.inode.0,
            leader_epoch: position.checksum.map_or(NO_EPOCH, |checksum| checksum.0),
            ..Self::at(position.offset as i64)
        }
    }
}

/// Adds a record that ends just before `end`, so that committing it saves that offset and
/// `checksum`. An empty one only moves the position.
#[inline]
pub(super) fn push_record(
    batch: &mut Batch,
    slot: u32,
    (record, header): (&[u8], Option<&[u8]>),
    end: u64,
    checksum: Checksum,
) {
    if record.is_empty() {
        return batch.mark(slot, end as i64, checksum.0);
    }
    let meta = RecordMetadata {
        slot,
        leader_epoch: checksum.0,
        offset: end as i64 - 1,
        timestamp_ms: -1,
    };
    batch.push(meta, None, Some(record));
    if header.is_some() {
        batch.push_header(FILE_HEADER, header);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_the_released_one() {
        for (leader_epoch, checksum) in [(0x7206_1496, Some(Checksum::of(b"a"))), (NO_EPOCH, None)]
        {
            let stored = Position {
                topic_id: "12-34".into(),
                leader_epoch,
                ..Position::at(1)
            };
            let position = FilePosition::from(&stored);
            assert!(
                position.inode == Inode("12-34".into())
                    && position.offset == 1
                    && position.checksum == checksum
            );
            assert_eq!(Position::from(position), stored);
        }
    }
}

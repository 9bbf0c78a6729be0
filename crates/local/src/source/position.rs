//! A place in a file, and the one spot that knows how the engine's Kafka-shaped types store it.
//!
//! The stored form is released. `topic_id` holds the [`Inode`], `leader_epoch` holds the
//! [`Checksum`], and the partition's number is a hash of the inode. A line's offset is that of its
//! last byte. The checksum after a line that was read without its line break has its last bit
//! turned. The first release's checksum left out the file's head, and is still accepted.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use offtake_core::{Batch, NO_EPOCH, Position, RecordMetadata};
use offtake_engine::start::PartitionLog;
use offtake_formats::FILE_HEADER;

use super::content::Content;

/// How many bytes before a position its checksum covers.
pub(super) const CHECKSUM_BYTES: usize = 64;
/// How many at the start of the file it covers too.
pub(super) const HEAD_BYTES: usize = 16 << 10;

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

/// What a file has before an offset, up to [`HEAD_BYTES`].
#[derive(Default)]
pub(super) struct Head {
    pub bytes: Vec<u8>,
    crc: u32,
}

impl Head {
    /// `first` is the start of the file.
    pub fn before(offset: u64, first: &[u8]) -> Self {
        let mut head = Self::default();
        head.extend(0, &first[..offset.min(first.len() as u64) as usize]);
        head
    }

    /// Takes what is new of the `bytes` at offset `start`.
    #[inline]
    pub fn extend(&mut self, start: u64, bytes: &[u8]) {
        let room = HEAD_BYTES - self.bytes.len();
        if room > 0
            && let Some(known) = (self.bytes.len() as u64).checked_sub(start)
            && let Some(new) = bytes.get(known as usize..)
        {
            let new = &new[..new.len().min(room)];
            self.crc = crc32c::crc32c_append(self.crc, new);
            self.bytes.extend(new);
        }
    }
}

/// Of a file's [`Head`] and the [`CHECKSUM_BYTES`] before an offset. It tells a file that was
/// rewritten from one that has grown, and a copy from another file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Checksum(i32);

impl Checksum {
    #[inline]
    pub fn of(head: &Head, before: &[u8]) -> Self {
        Self((crc32c::crc32c_append(head.crc, before) >> 1) as i32)
    }

    pub fn is_of(self, head: &Head, before: &[u8]) -> bool {
        self == Self::of(head, before) || self == Self(hash(before))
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
    /// Whether `content` has the bytes that were read first and last.
    pub fn is_held_by(&self, content: &mut Content) -> bool {
        let Ok(Some((head, before))) = covered(content, self.offset) else {
            return false;
        };
        self.checksum.is_none_or(|saved| {
            saved.is_of(&head, &before) || saved.of_open_line().is_of(&head, &before)
        })
    }

    pub fn at_end(inode: Inode, content: &mut Content) -> io::Result<Self> {
        let offset = content.unpacked_length()?;
        let covered = covered(content, offset)?;
        Ok(Self {
            inode,
            offset,
            checksum: covered.map(|(head, before)| Checksum::of(&head, &before)),
        })
    }
}

/// What the checksum at `offset` is of. `None` if `content` ends earlier.
fn covered(content: &mut Content, offset: u64) -> io::Result<Option<(Head, Vec<u8>)>> {
    let head = Head::before(offset, &content.another()?.read(0, HEAD_BYTES)?.bytes);
    let length = CHECKSUM_BYTES.min(offset as usize);
    let before = content.read(offset - length as u64, length)?;
    Ok((!before.is_last).then_some((head, before.bytes)))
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
    record: &[u8],
    header: Option<&[u8]>,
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
    fn stored_checksums_keep_their_meaning() {
        let head = Head::before(4, b"123456");
        // Half of the CRC-32C of "123456789", and of the FNV-1a of "a".
        assert!(Checksum(0x7183_4941).is_of(&head, b"56789"));
        assert!(Checksum(0x7206_1496).is_of(&head, b"a"));
    }

    #[test]
    fn the_stored_form_is_the_released_one() {
        for (leader_epoch, checksum) in
            [(0x7206_1496, Some(Checksum(0x7206_1496))), (NO_EPOCH, None)]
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

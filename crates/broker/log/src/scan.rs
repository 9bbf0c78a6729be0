//! The one way in which batches are read from a segment, so that every reader checks them alike.

use offtake_wire::batch::{BatchError, BatchHeader, HEADER_BYTES, RecordBatch};

use crate::index::{INTERVAL_BYTES, IndexEntry};
use crate::segment::Segment;
use crate::storage::OpenFile;
use crate::{Error, Result};

/// Enough to get from an index entry to the header of any batch before the next entry.
const READ_AHEAD_BYTES: usize = INTERVAL_BYTES as usize + HEADER_BYTES;

/// Small enough to stay in the processor's cache from the file to the socket.
const RUN_BYTES: usize = 128 << 10;

/// Walks a segment's batches, and reports any damage as [`Error::Damaged`].
pub(crate) struct SegmentScanner {
    file: OpenFile,
    pub position: u64,
    pub end: u64,
    pub next_offset: i64,
    /// Only compaction leaves gaps between batches.
    allows_gaps: bool,
    window: Vec<u8>,
    window_start: u64,
}

impl SegmentScanner {
    /// Starts at an index entry, or else at the segment's first batch.
    pub fn new(file: OpenFile, segment: &Segment, from: Option<IndexEntry>) -> Self {
        Self {
            file,
            position: from.map_or(0, |entry| entry.position),
            end: segment.size,
            next_offset: from.map_or(segment.base_offset, |entry| entry.offset),
            allows_gaps: segment.generation > 0,
            window: Vec::new(),
            window_start: 0,
        }
    }

    /// Covers what was written after the manifest last described `segment`.
    pub fn of_tail(file: OpenFile, segment: &Segment) -> Result<Self> {
        Ok(Self {
            position: segment.size,
            end: file.size()?,
            next_offset: segment.end_offset,
            ..Self::new(file, segment, None)
        })
    }

    /// The next header, without moving past it. The checksum has not been checked.
    pub fn peek(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.end {
            return Ok(None);
        }
        let start = self.load(HEADER_BYTES)?;
        self.check_header(&self.window[start..]).map(Some)
    }

    pub fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size as u64;
        self.next_offset = header.end_offset();
    }

    /// Calls `visit` with the next batch, if there is one, and moves past it.
    pub fn next<T>(&mut self, visit: impl FnOnce(RecordBatch) -> Result<T>) -> Result<Option<T>> {
        let Some(header) = self.peek()? else {
            return Ok(None);
        };
        let start = self.load(header.size)?;
        let batch =
            RecordBatch::take(&mut &self.window[start..]).map_err(|cause| self.damaged(&cause))?;
        let visited = match visit(batch) {
            Err(Error::Rejected(cause)) => return Err(self.damaged(&cause)),
            visited => visited?,
        };
        self.skip(&header);
        Ok(Some(visited))
    }

    /// The next few batches, as stored; empty at the end. Intact batches ahead of damage are
    /// returned, and the damage is reported by the next call.
    pub fn next_run(&mut self) -> Result<&[u8]> {
        let Some(first) = self.peek()? else {
            return Ok(&[]);
        };
        let start = self.load(first.size.max(RUN_BYTES))?;
        let mut end = start;
        while end < self.window.len() && self.position < self.end {
            let mut rest = &self.window[end..];
            match (self.check_header(rest), RecordBatch::take(&mut rest)) {
                (Ok(header), Ok(_)) => {
                    end += header.size;
                    self.skip(&header);
                }
                (_, Err(cause)) if end == start => return Err(self.damaged(&cause)),
                _ => break,
            }
        }
        Ok(&self.window[start..end])
    }

    /// Reads from `back` bytes before the position, and frees the window.
    pub fn read_behind(&mut self, back: usize, buffer: &mut [u8]) -> Result<()> {
        (self.window, self.window_start) = (Vec::new(), self.position);
        self.file.read_at(buffer, self.position - back as u64)
    }

    /// Checks the fields that the checksum does not cover.
    fn check_header(&self, bytes: &[u8]) -> Result<BatchHeader> {
        let header = BatchHeader::parse(bytes).map_err(|cause| self.damaged(&cause))?;
        if header.size as u64 > self.end - self.position {
            return Err(self.damaged(&BatchError::Corrupt("it runs past the end of the file")));
        }
        if header.base_offset < self.next_offset
            || (header.base_offset > self.next_offset && !self.allows_gaps)
        {
            return Err(self.damaged(&BatchError::Corrupt("its offset is out of sequence")));
        }
        Ok(header)
    }

    /// Brings `length` bytes into the window, or all that remain, and says where they start.
    fn load(&mut self, length: usize) -> Result<usize> {
        let remaining = (self.end - self.position) as usize;
        let start = (self.position - self.window_start) as usize;
        if start + length.min(remaining) <= self.window.len() {
            return Ok(start);
        }
        let kept = self.window.len().saturating_sub(start);
        let unread = self.window.len() - kept..;
        self.window.copy_within(unread, 0);
        self.window
            .resize(length.max(READ_AHEAD_BYTES).min(remaining), 0);
        self.window_start = self.position;
        let read = self
            .file
            .read_at(&mut self.window[kept..], self.position + kept as u64);
        if let Err(error) = read {
            self.window.clear();
            return Err(error);
        }
        Ok(0)
    }

    fn damaged(&self, cause: &dyn std::error::Error) -> Error {
        Error::Damaged {
            path: self.file.path.to_path_buf(),
            problem: format!(
                "at byte {}, offset {}, {cause}",
                self.position, self.next_offset
            ),
            remedy: "restore the file from a backup, or delete the records up to the next segment",
        }
    }
}

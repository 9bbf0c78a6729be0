//! Reading by offset or by time. Only what has been synced is visible.

use offtake_wire::batch::RecordBatch;

use crate::index::IndexEntry;
use crate::scan::SegmentScanner;
use crate::segment::Segment;
use crate::{AbortedTransaction, Error, Log, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
}

/// A run of batches in one segment. It stays readable whatever then happens to the log.
pub struct LogSlice {
    scanner: SegmentScanner,
    /// What a reader of committed records must pass over.
    pub aborted: Vec<AbortedTransaction>,
    /// Whether a later segment has more for this reader.
    pub is_followed: bool,
}

impl LogSlice {
    /// The bytes still to be read.
    pub fn size(&self) -> usize {
        (self.scanner.end - self.scanner.position) as usize
    }

    /// The next few whole batches, each checked against its checksum; empty at the end.
    pub fn next_run(&mut self) -> Result<&[u8]> {
        self.scanner.next_run()
    }

    /// Fills `buffer` from the latest run, starting `back` bytes before its end. The run itself
    /// takes no memory after this.
    pub fn read_again(&mut self, back: usize, buffer: &mut [u8]) -> Result<()> {
        self.scanner.read_behind(back, buffer)
    }

    /// All of it, or the intact batches ahead of any damage. A read that starts at the damage
    /// fails.
    pub fn read(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size());
        loop {
            match self.next_run() {
                Err(error) if bytes.is_empty() => return Err(error),
                Ok([]) | Err(_) => return Ok(bytes),
                Ok(run) => bytes.extend_from_slice(run),
            }
        }
    }
}

impl Log {
    /// The offset up to which a consumer may read.
    pub fn readable_end(&self, isolation: Isolation) -> i64 {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark(),
            Isolation::ReadCommitted => self.last_stable_offset(),
        }
    }

    /// Finds up to `max_bytes` of batches, starting with the one that holds `offset` or follows
    /// it. The first is included whatever its size. `None` if there is nothing to read yet.
    pub fn slice(
        &self,
        offset: i64,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Option<LogSlice>> {
        let start = self.start_offset();
        let end = self.high_watermark();
        if offset < start || offset > self.end_offset() {
            return Err(Error::OutOfRange { offset, start, end });
        }
        let end_offset = self.readable_end(isolation);
        if offset >= end_offset {
            return Ok(None);
        }
        let Some(segment) = self.manifest.segments_from(offset).next() else {
            return Ok(None);
        };
        let mut scanner = self.scan(segment, |entry| entry.offset <= offset)?;
        let first = loop {
            match scanner.peek()? {
                Some(header) if header.end_offset() <= offset => scanner.skip(&header),
                Some(header) if header.base_offset < end_offset => break header,
                _ => return Ok(None),
            }
        };
        let limit = scanner
            .position
            .saturating_add(max_bytes.max(first.size) as u64);
        let mut to = segment.end_offset.min(end);
        if limit < scanner.end || end_offset < to {
            let mut edge = self.scan(segment, |entry| {
                entry.position <= limit && entry.offset <= end_offset
            })?;
            // Damage ends the slice, and is reported to the read that starts there.
            while let Ok(Some(header)) = edge.peek()
                && edge.position + header.size as u64 <= limit
                && header.base_offset < end_offset
            {
                edge.skip(&header);
            }
            scanner.end = edge.position.max(scanner.position + first.size as u64);
            to = edge.next_offset.max(first.end_offset());
        }
        let aborted = match isolation {
            Isolation::ReadCommitted => self.manifest.producers.aborted_within(offset, to),
            Isolation::ReadUncommitted => Vec::new(),
        };
        Ok(Some(LogSlice {
            scanner,
            aborted,
            is_followed: segment.end_offset < end_offset,
        }))
    }

    /// The first readable record whose timestamp is `timestamp` or later.
    pub fn offset_for_time(
        &self,
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Option<TimedOffset>> {
        let start = self.start_offset();
        for segment in self
            .manifest
            .segments_from(start)
            .filter(|s| s.max_timestamp >= timestamp)
        {
            let mut scanner = self.scan(segment, |entry| {
                entry.earlier_max_timestamp < timestamp || entry.offset <= start
            })?;
            while let Some(header) = scanner.peek()? {
                if header.max_timestamp < timestamp {
                    scanner.skip(&header);
                    continue;
                }
                let found = scanner
                    .next(|batch| first_at(batch, start, timestamp))?
                    .flatten();
                if let Some(found) = found {
                    let is_readable = found.offset < self.readable_end(isolation);
                    return Ok(is_readable.then_some(found));
                }
            }
        }
        Ok(None)
    }

    /// The first record that has the log's largest timestamp.
    pub fn offset_of_max_timestamp(&self, isolation: Isolation) -> Result<Option<TimedOffset>> {
        let segments = self.manifest.segments_from(self.start_offset());
        match segments.map(|segment| segment.max_timestamp).max() {
            Some(timestamp @ 0..) => self.offset_for_time(timestamp, isolation),
            _ => Ok(None),
        }
    }

    /// Scans the synced part of `segment` from its last index entry that `is_before` the target.
    fn scan(
        &self,
        segment: &Segment,
        is_before: impl Fn(&IndexEntry) -> bool,
    ) -> Result<SegmentScanner> {
        let file = self.storage.file(&segment.data_path(&self.dir))?;
        let mut scanner = SegmentScanner::new(
            file,
            segment,
            segment
                .index
                .last_where(&self.storage, &segment.index_path(&self.dir), is_before),
        );
        if segment.base_offset == self.manifest.active.base_offset {
            scanner.end = self.synced.active_size;
        }
        Ok(scanner)
    }
}

fn first_at(batch: RecordBatch, start_offset: i64, timestamp: i64) -> Result<Option<TimedOffset>> {
    for record in batch.records()?.iter() {
        let record = record?;
        let offset = batch.header.offset_of(&record);
        if offset >= start_offset && record.timestamp >= timestamp {
            return Ok(Some(TimedOffset {
                offset,
                timestamp: record.timestamp,
            }));
        }
    }
    Ok(None)
}

//! A batch's records, unpacked as they are asked for. This bounds the memory that a batch takes by
//! its largest record, however well it compresses.

use std::io::{Cursor, Read};

use super::codec::UNDECODABLE;
use super::error::BatchError;
use super::header::BatchHeader;
use super::record::{BatchRecord, framed_size};

pub const MAX_RECORD_BYTES: usize = 256 << 20;
const MIN_WINDOW_BYTES: usize = 1 << 10;
const WINDOW_BYTES: usize = 64 << 10;
/// Of a record's length, as a varint.
const MAX_LENGTH_BYTES: usize = 10;

const MISCOUNTED: BatchError = BatchError::Invalid("it has more or fewer records than it says");

pub struct RecordStream {
    header: BatchHeader,
    plain: Box<dyn Read + Send>,
    /// `start..end` is unpacked, and not yet handed out.
    window: Vec<u8>,
    start: usize,
    end: usize,
    records_left: i32,
    last_offset_delta: i32,
}

impl RecordStream {
    /// `body` is that of a batch whose checksum matches.
    pub fn new(
        header: BatchHeader,
        body: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self, BatchError> {
        let window_bytes = (body.as_ref().len() * 4).clamp(MIN_WINDOW_BYTES, WINDOW_BYTES);
        Ok(Self {
            plain: header.codec()?.decoder(Cursor::new(body))?,
            window: vec![0; window_bytes],
            start: 0,
            end: 0,
            records_left: header.record_count,
            last_offset_delta: -1,
            header,
        })
    }

    /// After an error, the stream is of no more use.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<BatchRecord<'_>>, BatchError> {
        self.fill(MAX_LENGTH_BYTES)?;
        match (self.records_left == 0, self.start == self.end) {
            (true, true) => return Ok(None),
            (false, false) => self.records_left -= 1,
            _ => return Err(MISCOUNTED),
        }
        let size = framed_size(&self.window[self.start..self.end])?;
        if size > MAX_RECORD_BYTES {
            return Err(BatchError::DecompressedTooLarge {
                limit: MAX_RECORD_BYTES,
            });
        }
        self.fill(size)?;
        let record = BatchRecord::take(&mut &self.window[self.start..self.end], &self.header)?;
        self.start += size;
        let delta = record.offset_delta;
        if delta <= self.last_offset_delta || delta > self.header.last_offset_delta {
            return Err(BatchError::Invalid("its offsets are out of order"));
        }
        self.last_offset_delta = delta;
        Ok(Some(record))
    }

    /// Unpacks until `bytes` are at hand, or there are no more.
    #[inline]
    fn fill(&mut self, bytes: usize) -> Result<(), BatchError> {
        if self.end - self.start >= bytes {
            Ok(())
        } else {
            self.refill(bytes)
        }
    }

    #[cold]
    fn refill(&mut self, bytes: usize) -> Result<(), BatchError> {
        self.window.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < bytes {
            // Only as far as there is something to hold, whatever a length claims.
            if self.end == self.window.len() {
                self.window.resize((self.end * 2).min(bytes), 0);
            }
            let read = self.plain.read(&mut self.window[self.end..]);
            match read.map_err(|_| UNDECODABLE)? {
                0 => break,
                count => self.end += count,
            }
        }
        Ok(())
    }
}

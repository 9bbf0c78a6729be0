//! Kafka's record batch, format 2: the unit that is received, stored and served.

mod codec;
mod error;
mod header;
mod record;
mod stream;

use std::borrow::Cow;

pub use codec::{Codec, CompressionLevels, MAX_DECOMPRESSED_BYTES};
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP, is_old_format};
pub use record::{BatchRecord, BatchRecords};
pub use stream::{MAX_RECORD_BYTES, RecordStream};

/// A whole batch whose checksum matches.
#[derive(Debug, Clone, Copy)]
pub struct RecordBatch<'a> {
    pub header: BatchHeader,
    /// The records, compressed if the header says so.
    pub body: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    /// Takes the first batch off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let whole = bytes
            .split_off(..header.size)
            .ok_or(BatchError::Corrupt("it is cut short"))?;
        if !header.has_checksum_of(whole) {
            return Err(BatchError::Corrupt("its checksum does not match"));
        }
        Ok(Self {
            header,
            body: &whole[HEADER_BYTES..],
        })
    }

    pub fn records(&self) -> Result<BatchRecords<'a>, BatchError> {
        let plain = match self.header.record_count {
            0 => Cow::Borrowed(self.body),
            _ => self.header.codec()?.decompress(self.body)?,
        };
        Ok(BatchRecords::new(self.header, plain))
    }

    /// Whether this is the marker that ends an aborted transaction.
    pub fn is_abort_marker(&self) -> Result<bool, BatchError> {
        if !self.header.is_control() {
            return Ok(false);
        }
        let records = self.records()?;
        let first = records.iter().next().transpose()?;
        let kind = first.and_then(|record| record.key?.get(2..4));
        Ok(kind == Some(&marker_key(false)[2..]))
    }
}

/// Encodes `records` under `header`, whose counts, times and checksum are filled in.
/// The header keeps any wider offset range, as a compacted batch must.
pub fn build<'a>(
    mut header: BatchHeader,
    records: impl IntoIterator<Item = BatchRecord<'a>>,
) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    header.record_count = 0;
    for record in records {
        if header.record_count == 0 {
            header.base_timestamp = header.delete_horizon().unwrap_or(record.timestamp);
            header.max_timestamp = NO_TIMESTAMP;
        }
        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        header.last_offset_delta = header.last_offset_delta.max(record.offset_delta);
        header.record_count += 1;
        record.encode(header.base_timestamp, &mut plain);
    }
    if plain.is_empty() {
        header = header.with_codec(Codec::None);
    }
    let body = header
        .codec()?
        .compress(plain, CompressionLevels::DEFAULT)?;
    header.seal(&body);
    Ok([header.encode(), body].concat())
}

/// A version, then the marker's type.
fn marker_key(commit: bool) -> [u8; 4] {
    [0, 0, 0, commit.into()]
}

/// The control batch that ends a transaction.
pub fn marker(
    producer_id: i64,
    producer_epoch: i16,
    commit: bool,
    now_ms: i64,
) -> Result<Vec<u8>, BatchError> {
    let mut header = BatchHeader::PLAIN.in_transaction().with_control_flag();
    header.producer_id = producer_id;
    header.producer_epoch = producer_epoch;
    // The value is a version and the coordinator's epoch, both 0.
    build(
        header,
        [BatchRecord::new(
            0,
            now_ms,
            Some(&marker_key(commit)),
            Some(&[0; 6]),
        )],
    )
}

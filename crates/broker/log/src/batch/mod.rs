//! Kafka's record batch, format 2: the unit that is received, stored and served.

mod check;
mod codec;
mod record;

use std::borrow::Cow;

pub use check::{Checked, MAX_NAMED_RECORDS};
pub use codec::{Codec, Levels, MAX_DECOMPRESSED_BYTES};
pub use record::{Record, Records};

use crate::Refusal;

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length itself, which the length field does not count.
const PREFIX_BYTES: usize = 12;
const CRC_START: usize = 17;
const CRC_END: usize = 21;
const MAGIC: u8 = 2;

const CODEC_BITS: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
const DELETE_HORIZON: i16 = 1 << 6;

pub const NO_TIMESTAMP: i64 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub base_offset: i64,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: i32,
    crc: u32,
    attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|i| header[at + i])
}

impl Header {
    /// The header of a batch that no idempotent producer wrote, to be completed by [`build`].
    pub const PLAIN: Self = Self {
        base_offset: 0,
        size: HEADER_BYTES,
        leader_epoch: -1,
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        if bytes.get(16).is_some_and(|magic| *magic != MAGIC) {
            return Err(Refusal::Invalid("it is not in record format 2, of Kafka 0.11 and later"));
        }
        let raw = bytes.first_chunk().ok_or(Refusal::Corrupt("its header is cut short"))?;
        let length = usize::try_from(i32::from_be_bytes(field(raw, 8))).unwrap_or(0);
        let header = Self {
            base_offset: i64::from_be_bytes(field(raw, 0)),
            size: length + PREFIX_BYTES,
            leader_epoch: i32::from_be_bytes(field(raw, 12)),
            crc: u32::from_be_bytes(field(raw, CRC_START)),
            attributes: i16::from_be_bytes(field(raw, CRC_END)),
            last_offset_delta: i32::from_be_bytes(field(raw, 23)),
            base_timestamp: i64::from_be_bytes(field(raw, 27)),
            max_timestamp: i64::from_be_bytes(field(raw, 35)),
            producer_id: i64::from_be_bytes(field(raw, 43)),
            producer_epoch: i16::from_be_bytes(field(raw, 51)),
            base_sequence: i32::from_be_bytes(field(raw, 53)),
            record_count: i32::from_be_bytes(field(raw, 57)),
        };
        if header.size < HEADER_BYTES || header.last_offset_delta < 0 || header.record_count < 0 {
            return Err(Refusal::Corrupt("its header holds an impossible length"));
        }
        Ok(header)
    }

    pub fn encode(&self) -> Vec<u8> {
        [
            &self.base_offset.to_be_bytes()[..],
            &((self.size - PREFIX_BYTES) as i32).to_be_bytes(),
            &self.leader_epoch.to_be_bytes(),
            &[MAGIC],
            &self.crc.to_be_bytes(),
            &self.attributes.to_be_bytes(),
            &self.last_offset_delta.to_be_bytes(),
            &self.base_timestamp.to_be_bytes(),
            &self.max_timestamp.to_be_bytes(),
            &self.producer_id.to_be_bytes(),
            &self.producer_epoch.to_be_bytes(),
            &self.base_sequence.to_be_bytes(),
            &self.record_count.to_be_bytes(),
        ]
        .concat()
    }

    /// Sets the size and checksum to suit `body`.
    fn seal(&mut self, body: &[u8]) {
        self.size = HEADER_BYTES + body.len();
        self.crc = crc32c::crc32c_append(crc32c::crc32c(&self.encode()[CRC_END..]), body);
    }

    pub fn with_codec(mut self, codec: Codec) -> Self {
        self.attributes = self.attributes & !CODEC_BITS | codec as i16;
        self
    }

    pub fn in_transaction(mut self) -> Self {
        self.attributes |= TRANSACTIONAL;
        self
    }

    /// Sets the time after which the cleaner may drop this batch's tombstones or marker.
    pub(crate) fn with_delete_horizon(mut self, horizon_ms: i64) -> Self {
        self.attributes |= DELETE_HORIZON;
        self.base_timestamp = horizon_ms;
        self
    }

    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn codec(&self) -> Result<Codec, Refusal> {
        let codec = Codec::ALL.get((self.attributes & CODEC_BITS) as usize);
        codec.copied().ok_or(Refusal::Invalid("its compression codec is unknown"))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// The offset that follows this batch.
    pub fn end_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    pub fn offset_of(&self, record: &Record) -> i64 {
        self.base_offset.saturating_add(record.offset_delta.into())
    }
}

/// A whole batch whose checksum matches.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub header: Header,
    /// The records, compressed if the header says so.
    pub body: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Takes the first batch off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Refusal> {
        let header = Header::parse(bytes)?;
        let whole = bytes.split_off(..header.size).ok_or(Refusal::Corrupt("it is cut short"))?;
        if crc32c::crc32c(&whole[CRC_END..]) != header.crc {
            return Err(Refusal::Corrupt("its checksum does not match"));
        }
        Ok(Self { header, body: &whole[HEADER_BYTES..] })
    }

    pub fn records(&self) -> Result<Records<'a>, Refusal> {
        let plain = match self.header.record_count {
            0 => Cow::Borrowed(self.body),
            _ => self.header.codec()?.decompress(self.body)?,
        };
        Ok(Records::new(self.header, plain))
    }

    /// Whether this is the marker that ends an aborted transaction.
    pub fn is_abort_marker(&self) -> Result<bool, Refusal> {
        if !self.header.is_control() {
            return Ok(false);
        }
        let records = self.records()?;
        let first = records.iter().next().transpose()?;
        Ok(first.is_some_and(|record| record.key == Some(&marker_key(false))))
    }
}

/// Encodes `records` under `header`, whose counts, times and checksum are filled in.
/// The header keeps any wider offset range, as a compacted batch must.
pub fn build<'a>(mut header: Header, records: impl IntoIterator<Item = Record<'a>>) -> Result<Vec<u8>, Refusal> {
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
    let body = header.codec()?.compress(plain, Levels::DEFAULT)?;
    header.seal(&body);
    Ok([header.encode(), body].concat())
}

/// A version, then the marker's type.
fn marker_key(commit: bool) -> [u8; 4] {
    [0, 0, 0, commit.into()]
}

pub(crate) fn marker(producer_id: i64, producer_epoch: i16, commit: bool, now_ms: i64) -> Result<Vec<u8>, Refusal> {
    let header = Header { attributes: TRANSACTIONAL | CONTROL, producer_id, producer_epoch, ..Header::PLAIN };
    // The value is a version and the coordinator's epoch, which never changes on one node.
    build(header, [Record::new(0, now_ms, Some(&marker_key(commit)), Some(&[0; 6]))])
}

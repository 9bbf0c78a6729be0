//! The fixed 61 bytes that start a record batch. They can be read without the records.

use super::codec::Codec;
use super::error::BatchError;

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length itself, which the length field does not count.
const PREFIX_BYTES: usize = 12;
const CRC_START: usize = 17;
const CRC_END: usize = 21;
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;

const CODEC_BITS: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
const DELETE_HORIZON: i16 = 1 << 6;

pub const NO_TIMESTAMP: i64 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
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

/// Whether `bytes` start with a message set of Kafka 0.10 or older, and not with a batch.
pub fn is_old_format(bytes: &[u8]) -> bool {
    bytes.get(MAGIC_AT).is_some_and(|magic| *magic < MAGIC)
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|i| header[at + i])
}

impl BatchHeader {
    /// The header of a batch that no idempotent producer wrote, to be completed by
    /// [`super::build`].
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

    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        if bytes.get(MAGIC_AT).is_some_and(|magic| *magic != MAGIC) {
            return Err(BatchError::Invalid(
                "it is not in record format 2, of Kafka 0.11 and later",
            ));
        }
        let raw = bytes
            .first_chunk()
            .ok_or(BatchError::Corrupt("its header is cut short"))?;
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
            return Err(BatchError::Corrupt("its header holds an impossible length"));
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
    pub fn seal(&mut self, body: &[u8]) {
        self.size = HEADER_BYTES + body.len();
        self.crc = crc32c::crc32c_append(crc32c::crc32c(&self.encode()[CRC_END..]), body);
    }

    /// Whether the checksum matches `batch`, which starts with this header.
    pub(super) fn has_checksum_of(&self, batch: &[u8]) -> bool {
        crc32c::crc32c(&batch[CRC_END..]) == self.crc
    }

    pub fn with_codec(mut self, codec: Codec) -> Self {
        self.attributes = self.attributes & !CODEC_BITS | codec as i16;
        self
    }

    pub fn in_transaction(mut self) -> Self {
        self.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn with_control_flag(mut self) -> Self {
        self.attributes |= CONTROL;
        self
    }

    /// Gives every record the time at which the broker appended it.
    pub fn with_log_append_time(mut self, append_time_ms: i64) -> Self {
        self.attributes |= LOG_APPEND_TIME;
        self.max_timestamp = append_time_ms;
        self
    }

    /// Sets the time after which the cleaner may drop this batch's tombstones or marker.
    pub fn with_delete_horizon(mut self, horizon_ms: i64) -> Self {
        self.attributes |= DELETE_HORIZON;
        self.base_timestamp = horizon_ms;
        self
    }

    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let codec = Codec::ALL.get((self.attributes & CODEC_BITS) as usize);
        codec
            .copied()
            .ok_or(BatchError::Invalid("its compression codec is unknown"))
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
        self.base_offset
            .saturating_add(i64::from(self.last_offset_delta) + 1)
    }
}

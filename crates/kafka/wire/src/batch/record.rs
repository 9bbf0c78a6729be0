//! The records within a batch, which borrow from its bytes.

use std::borrow::Cow;

use super::error::BatchError;
use super::header::BatchHeader;

/// It has no size, so that decoding a record passes no error value about.
pub(super) struct MalformedRecord;

impl From<MalformedRecord> for BatchError {
    fn from(_: MalformedRecord) -> Self {
        Self::Invalid("a record in it is malformed")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchRecord<'a> {
    pub offset_delta: i32,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone; an empty value is not.
    pub value: Option<&'a [u8]>,
    /// Still encoded, with their count.
    headers: &'a [u8],
}

impl<'a> BatchRecord<'a> {
    pub fn new(
        offset_delta: i32,
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Self {
        Self {
            offset_delta,
            timestamp,
            key,
            value,
            headers: &[0],
        }
    }

    /// Names and values, in order.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        // They were checked when the record was read.
        let mut rest = self.headers;
        let count = take_varint(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| {
            let name = take_bytes(&mut rest).ok()?;
            Some((name, take_nullable_bytes(&mut rest).ok()?))
        })
    }

    #[inline]
    pub(super) fn take(bytes: &mut &'a [u8], batch: &BatchHeader) -> Result<Self, MalformedRecord> {
        let mut rest = take_bytes(bytes)?;
        let _attributes = rest.split_off_first().ok_or(MalformedRecord)?;
        let created = batch.base_timestamp.wrapping_add(take_varint(&mut rest)?);
        let record = Self {
            timestamp: if batch.has_log_append_time() {
                batch.max_timestamp
            } else {
                created
            },
            offset_delta: take_varint(&mut rest)?
                .try_into()
                .map_err(|_| MalformedRecord)?,
            key: take_nullable_bytes(&mut rest)?,
            value: take_nullable_bytes(&mut rest)?,
            headers: rest,
        };
        let header_count = u32::try_from(take_varint(&mut rest)?).map_err(|_| MalformedRecord)?;
        for _ in 0..header_count {
            let _name = take_bytes(&mut rest)?;
            let _value = take_nullable_bytes(&mut rest)?;
        }
        if rest.is_empty() {
            Ok(record)
        } else {
            Err(MalformedRecord)
        }
    }

    pub(super) fn encode(&self, base_timestamp: i64, out: &mut Vec<u8>) {
        let mut fields = vec![0];
        put_varint(self.timestamp.wrapping_sub(base_timestamp), &mut fields);
        put_varint(self.offset_delta.into(), &mut fields);
        put_bytes(self.key, &mut fields);
        put_bytes(self.value, &mut fields);
        fields.extend_from_slice(self.headers);
        put_bytes(Some(&fields), out);
    }
}

impl BatchHeader {
    pub fn offset_of(&self, record: &BatchRecord) -> i64 {
        self.base_offset.saturating_add(record.offset_delta.into())
    }
}

/// A batch's records, decompressed.
#[derive(Debug)]
pub struct BatchRecords<'a> {
    header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl<'a> BatchRecords<'a> {
    pub(super) fn new(header: BatchHeader, plain: Cow<'a, [u8]>) -> Self {
        Self { header, plain }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.plain.into_owned()
    }

    /// The size of each record, less its length prefix.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        let mut rest = &*self.plain;
        std::iter::from_fn(move || take_bytes(&mut rest).ok().map(<[u8]>::len))
    }

    /// The records in order. Nothing follows an error.
    pub fn iter(&self) -> impl Iterator<Item = Result<BatchRecord<'_>, BatchError>> {
        let mut rest = &*self.plain;
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let record = BatchRecord::take(&mut rest, &self.header);
            if record.is_err() {
                rest = &[];
            }
            Some(record.map_err(BatchError::from))
        })
    }
}

/// The size of the record that `bytes` start with, its length included. The rest may be missing.
#[inline]
pub(super) fn framed_size(bytes: &[u8]) -> Result<usize, MalformedRecord> {
    let mut rest = bytes;
    let length = u32::try_from(take_varint(&mut rest)?).map_err(|_| MalformedRecord)?;
    Ok(bytes.len() - rest.len() + length as usize)
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> Result<i64, MalformedRecord> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(MalformedRecord)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(MalformedRecord)
}

#[inline]
fn take_nullable_bytes<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, MalformedRecord> {
    let length = take_varint(bytes)?;
    if length == -1 {
        return Ok(None);
    }
    let length = usize::try_from(length).map_err(|_| MalformedRecord)?;
    bytes.split_off(..length).map(Some).ok_or(MalformedRecord)
}

#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], MalformedRecord> {
    take_nullable_bytes(bytes)?.ok_or(MalformedRecord)
}

fn put_varint(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    put_varint(bytes.map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend_from_slice(bytes.unwrap_or_default());
}

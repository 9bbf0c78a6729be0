//! The primitive types of Kafka's protocol: integers, lengths and tagged fields.

/// Why bytes are not a message of Kafka's protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it has no header")]
    NoHeader,
    #[error("it is cut short")]
    Truncated,
    #[error("a length is too large")]
    VarintTooLarge,
    #[error("a length does not end")]
    VarintUnterminated,
    #[error("a string has over {limit} bytes")]
    StringTooLong { limit: usize },
    #[error("a string is not UTF-8")]
    InvalidUtf8,
    #[error("it lists over {limit} items")]
    TooManyElements { limit: usize },
    #[error("a tagged field has the wrong size")]
    TaggedFieldSize,
    #[error("a structure is neither present nor null")]
    InvalidNullMarker,
    #[error("a string that is required is null")]
    NullString,
    #[error("a list that is required is null")]
    NullList,
}

/// A cursor over a message. It never allocates, and never reads past the end.
#[derive(Debug)]
pub struct WireReader<'a> {
    rest: &'a [u8],
    size: usize,
}

impl<'a> WireReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            size: bytes.len(),
        }
    }

    /// How many bytes have been read.
    pub fn position(&self) -> usize {
        self.size - self.rest.len()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..count).ok_or(DecodeError::Truncated)
    }

    pub fn skip(&mut self, count: usize) -> Result<(), DecodeError> {
        self.bytes(count).map(drop)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub fn boolean(&mut self) -> Result<bool, DecodeError> {
        Ok(self.fixed()? != [0])
    }

    pub fn int16(&mut self) -> Result<i16, DecodeError> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn int32(&mut self) -> Result<i32, DecodeError> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn int64(&mut self) -> Result<i64, DecodeError> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// At most `i32::MAX`, as every length and tag is.
    pub fn unsigned_varint(&mut self) -> Result<usize, DecodeError> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return i32::try_from(value)
                    .map(|value| value as usize)
                    .map_err(|_| DecodeError::VarintTooLarge);
            }
        }
        Err(DecodeError::VarintUnterminated)
    }

    /// The length of a string or a list, as flexible versions write it. `None` is a null.
    pub fn nullable_compact_length(&mut self) -> Result<Option<usize>, DecodeError> {
        Ok(self.unsigned_varint()?.checked_sub(1))
    }

    /// Like [`Self::nullable_compact_length`], but a null counts as empty.
    pub fn compact_length(&mut self) -> Result<usize, DecodeError> {
        Ok(self.nullable_compact_length()?.unwrap_or(0))
    }

    /// A string or bytes of a flexible version. A null counts as empty.
    pub fn compact_bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.compact_length()?;
        self.bytes(length)
    }

    /// Skips the tagged fields that end each structure of a flexible version.
    pub fn skip_tagged_fields(&mut self) -> Result<(), DecodeError> {
        for _ in 0..self.unsigned_varint()? {
            let _tag = self.unsigned_varint()?;
            let size = self.unsigned_varint()?;
            self.skip(size)?;
        }
        Ok(())
    }
}

/// Writes the length of a string or a list, as flexible versions do.
pub fn put_compact_length(length: usize, bytes: &mut Vec<u8>) {
    let mut rest = length + 1;
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compact_length_reads_back_as_it_was_written() {
        for length in [0, 126, 127, 16_383, i32::MAX as usize - 1] {
            let mut bytes = Vec::new();
            put_compact_length(length, &mut bytes);
            let mut reader = WireReader::new(&bytes);
            assert_eq!(reader.nullable_compact_length(), Ok(Some(length)));
            assert_eq!(reader.position(), bytes.len());
        }
        assert_eq!(WireReader::new(&[0]).nullable_compact_length(), Ok(None));
    }

    #[test]
    fn a_false_length_is_an_error() {
        let read = |bytes: &[u8]| WireReader::new(bytes).compact_bytes().map(<[u8]>::len);
        assert_eq!(read(b"\x03ab"), Ok(2));
        assert_eq!(read(b"\x04ab"), Err(DecodeError::Truncated));
        assert_eq!(read(b"\x80"), Err(DecodeError::Truncated));
        assert_eq!(
            read(b"\xff\xff\xff\xff\x08"),
            Err(DecodeError::VarintTooLarge)
        );
        assert_eq!(
            read(b"\x80\x80\x80\x80\x80\x00"),
            Err(DecodeError::VarintUnterminated)
        );
    }
}

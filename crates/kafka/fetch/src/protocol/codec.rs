//! Strings, arrays and structures, in the old form or the flexible one.

use bytes::Bytes;
use offtake_wire::{DecodeError, WireReader, put_compact_length};

/// The most array elements in one response, all levels together.
const MAX_ELEMENTS: usize = 1_000_000;

pub(crate) struct Writer {
    pub bytes: Vec<u8>,
    pub version: i16,
    pub is_flexible: bool,
}

impl Writer {
    pub fn new(version: i16, is_flexible: bool) -> Self {
        Self {
            bytes: Vec::new(),
            version,
            is_flexible,
        }
    }

    pub fn boolean(&mut self, truth: bool) {
        self.bytes.push(truth.into());
    }

    pub fn int16(&mut self, number: i16) {
        self.bytes.extend(number.to_be_bytes());
    }

    pub fn int32(&mut self, number: i32) {
        self.bytes.extend(number.to_be_bytes());
    }

    pub fn int64(&mut self, number: i64) {
        self.bytes.extend(number.to_be_bytes());
    }

    /// Cut at the protocol's limit.
    pub fn string(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        if self.is_flexible {
            put_compact_length(text.len(), &mut self.bytes);
        } else {
            self.int16(text.len() as i16);
        }
        self.bytes.extend(text.as_bytes());
    }

    /// That of an array or of bytes.
    pub fn length(&mut self, length: usize) {
        if self.is_flexible {
            put_compact_length(length, &mut self.bytes);
        } else {
            self.int32(length as i32);
        }
    }

    pub fn null_array(&mut self) {
        if self.is_flexible {
            self.bytes.push(0);
        } else {
            self.int32(-1);
        }
    }

    pub fn structures<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.length(items.len());
        for item in items {
            write(self, item);
            self.end_structure();
        }
    }

    pub fn end_structure(&mut self) {
        if self.is_flexible {
            let tagged_fields = 0;
            self.bytes.push(tagged_fields);
        }
    }
}

/// It allocates only for what is really there. A null reads as empty.
pub(crate) struct Reader<'a> {
    pub wire: WireReader<'a>,
    pub version: i16,
    whole: &'a Bytes,
    is_flexible: bool,
    elements_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(whole: &'a Bytes, version: i16, is_flexible: bool) -> Self {
        Self {
            wire: WireReader::new(whole),
            version,
            whole,
            is_flexible,
            elements_left: MAX_ELEMENTS,
        }
    }

    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.is_flexible {
            self.wire.compact_length()
        } else {
            Ok(self.wire.int32()?.max(0) as usize)
        }
    }

    pub fn string(&mut self) -> Result<String, DecodeError> {
        let length = if self.is_flexible {
            self.wire.compact_length()?
        } else {
            self.wire.int16()?.max(0) as usize
        };
        let limit = i16::MAX as usize;
        if length > limit {
            return Err(DecodeError::StringTooLong { limit });
        }
        let text = str::from_utf8(self.wire.bytes(length)?);
        text.map(str::to_owned)
            .map_err(|_| DecodeError::InvalidUtf8)
    }

    /// They are not copied.
    pub fn bytes(&mut self) -> Result<Bytes, DecodeError> {
        let length = self.length()?;
        Ok(self.whole.slice_ref(self.wire.bytes(length)?))
    }

    pub fn skip_int32s(&mut self) -> Result<(), DecodeError> {
        let length = self.length()?;
        self.wire.skip(length.saturating_mul(4))
    }

    pub fn array<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        let length = self.length()?;
        let left = self.elements_left.checked_sub(length);
        self.elements_left = left.ok_or(DecodeError::TooManyElements {
            limit: MAX_ELEMENTS,
        })?;
        let mut items = Vec::new();
        for _ in 0..length {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub fn structures<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        self.array(|reader| {
            let item = read(reader)?;
            reader.end_structure()?;
            Ok(item)
        })
    }

    pub fn end_structure(&mut self) -> Result<(), DecodeError> {
        if self.is_flexible {
            self.wire.skip_tagged_fields()?;
        }
        Ok(())
    }
}

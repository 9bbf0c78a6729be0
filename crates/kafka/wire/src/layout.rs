//! Checking a request against its layout before it is decoded.
//!
//! `kafka-protocol` allocates whatever an array's length claims, and an absurd claim aborts the
//! process. Walking the request first proves that every element is there.

use std::ops::Range;

use crate::primitives::{DecodeError, WireReader};

/// The most array elements and tagged fields in one request, all levels together.
const MAX_ELEMENTS: usize = 100_000;
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// One field of a request, as far as its size goes. Nesting is as deep as the layout and no deeper.
#[derive(Debug)]
pub enum Field {
    /// This many bytes of numbers.
    Fixed(usize),
    Text,
    Blob,
    Int32s,
    Texts,
    Structs(&'static [Field]),
    List(&'static Field),
    /// A structure that may be null.
    Optional(&'static [Field]),
    /// A tagged field of known size. `kafka-protocol` reads that many bytes, whatever size is sent.
    Tagged {
        tag: usize,
        size: usize,
    },
    /// A field whose position is reported, so that the caller can cut it out before decoding.
    Aside(&'static Field),
    /// Present from this version on.
    Since(i16, &'static Field),
    /// Present up to and including this version.
    Until(i16, &'static Field),
}

/// Walks a request's header and then its `body`, and returns where each [`Field::Aside`] is.
///
/// Flexible versions write lengths as varints, and end each structure with tagged fields.
pub fn walk_request(
    request: &[u8],
    version: i16,
    is_flexible: bool,
    body: &[Field],
) -> Result<Vec<Range<usize>>, DecodeError> {
    let mut reader = WireReader::new(request);
    // The API key, the version and the correlation id.
    reader.skip(8)?;
    // The client id keeps its old form in every version.
    let client_id_bytes = reader.int16()?.max(0);
    reader.skip(client_id_bytes as usize)?;
    let mut walker = Walker { reader, asides: Vec::new(), version, is_flexible, elements_left: MAX_ELEMENTS };
    walker.structure(&[])?;
    walker.structure(body)?;
    Ok(walker.asides)
}

struct Walker<'a> {
    reader: WireReader<'a>,
    asides: Vec<Range<usize>>,
    version: i16,
    is_flexible: bool,
    elements_left: usize,
}

impl Walker<'_> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        for field in fields {
            self.field(field)?;
        }
        if self.is_flexible {
            self.tagged_fields(fields)?;
        }
        Ok(())
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        let count = self.reader.unsigned_varint()?;
        self.count_elements(count)?;
        for _ in 0..count {
            let sent_tag = self.reader.unsigned_varint()?;
            let sent_size = self.reader.unsigned_varint()?;
            let contradicts =
                |field: &Field| matches!(*field, Field::Tagged { tag, size } if tag == sent_tag && size != sent_size);
            if fields.iter().any(contradicts) {
                return Err(DecodeError::TaggedFieldSize);
            }
            self.reader.skip(sent_size)?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field) -> Result<(), DecodeError> {
        match field {
            Field::Fixed(size) => self.reader.skip(*size),
            Field::Text => self.text(),
            Field::Blob => {
                let length = self.length()?;
                self.reader.skip(length)
            }
            Field::Int32s => self.array(|walker| walker.reader.skip(4)),
            Field::Texts => self.array(Self::text),
            Field::Structs(fields) => self.array(|walker| walker.structure(fields)),
            Field::List(field) => self.array(|walker| walker.field(field)),
            Field::Optional(fields) => match self.reader.fixed()? {
                [1] => self.structure(fields),
                [0xff] => Ok(()),
                _ => Err(DecodeError::InvalidNullMarker),
            },
            Field::Aside(field) => {
                let start = self.reader.position();
                self.field(field)?;
                self.asides.push(start..self.reader.position());
                Ok(())
            }
            Field::Since(version, field) if self.version >= *version => self.field(field),
            Field::Until(version, field) if self.version <= *version => self.field(field),
            Field::Since(..) | Field::Until(..) | Field::Tagged { .. } => Ok(()),
        }
    }

    fn text(&mut self) -> Result<(), DecodeError> {
        let length =
            if self.is_flexible { self.reader.compact_length()? } else { self.reader.int16()?.max(0) as usize };
        if length > MAX_TEXT_BYTES {
            return Err(DecodeError::StringTooLong { limit: MAX_TEXT_BYTES });
        }
        self.reader.skip(length)
    }

    fn array(&mut self, element: impl Fn(&mut Self) -> Result<(), DecodeError>) -> Result<(), DecodeError> {
        let length = self.length()?;
        self.count_elements(length)?;
        for _ in 0..length {
            element(self)?;
        }
        Ok(())
    }

    fn count_elements(&mut self, count: usize) -> Result<(), DecodeError> {
        let left = self.elements_left.checked_sub(count);
        self.elements_left = left.ok_or(DecodeError::TooManyElements { limit: MAX_ELEMENTS })?;
        Ok(())
    }

    /// A null counts as empty; the decoder refuses it where it is not allowed.
    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.is_flexible { self.reader.compact_length() } else { Ok(self.reader.int32()?.max(0) as usize) }
    }
}

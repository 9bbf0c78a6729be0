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
pub enum WireField {
    /// This many bytes of numbers.
    Fixed(usize),
    Text,
    Blob,
    Int32s,
    Texts,
    Structs(&'static [WireField]),
    List(&'static WireField),
    /// A structure that may be null.
    Optional(&'static [WireField]),
    /// A tagged field of known size. `kafka-protocol` reads that many bytes, whatever size is sent.
    Tagged {
        tag: usize,
        size: usize,
    },
    /// A field whose position is reported, so that the caller can cut it out before decoding.
    Extracted(&'static WireField),
    /// Present from this version on.
    Since(i16, &'static WireField),
    /// Present up to and including this version.
    Until(i16, &'static WireField),
}

/// Walks a request's header and then its `body`, and returns where each [`WireField::Extracted`]
/// is.
///
/// Flexible versions write lengths as varints, and end each structure with tagged fields.
pub fn walk_request(
    request: &[u8],
    version: i16,
    is_flexible: bool,
    body: &[WireField],
) -> Result<Vec<Range<usize>>, DecodeError> {
    let mut reader = WireReader::new(request);
    // The API key, the version and the correlation id.
    reader.skip(8)?;
    // The client id keeps its old form in every version.
    let client_id_bytes = reader.int16()?.max(0);
    reader.skip(client_id_bytes as usize)?;
    let mut walker = LayoutWalker {
        reader,
        extracted: Vec::new(),
        version,
        is_flexible,
        elements_left: MAX_ELEMENTS,
    };
    walker.structure(&[])?;
    walker.structure(body)?;
    Ok(walker.extracted)
}

struct LayoutWalker<'a> {
    reader: WireReader<'a>,
    extracted: Vec<Range<usize>>,
    version: i16,
    is_flexible: bool,
    elements_left: usize,
}

impl LayoutWalker<'_> {
    fn structure(&mut self, fields: &[WireField]) -> Result<(), DecodeError> {
        for field in fields {
            self.field(field)?;
        }
        if self.is_flexible {
            self.tagged_fields(fields)?;
        }
        Ok(())
    }

    fn tagged_fields(&mut self, fields: &[WireField]) -> Result<(), DecodeError> {
        let count = self.reader.unsigned_varint()?;
        self.count_elements(count)?;
        for _ in 0..count {
            let sent_tag = self.reader.unsigned_varint()?;
            let sent_size = self.reader.unsigned_varint()?;
            let contradicts = |field: &WireField| matches!(*field, WireField::Tagged { tag, size } if tag == sent_tag && size != sent_size);
            if fields.iter().any(contradicts) {
                return Err(DecodeError::TaggedFieldSize);
            }
            self.reader.skip(sent_size)?;
        }
        Ok(())
    }

    fn field(&mut self, field: &WireField) -> Result<(), DecodeError> {
        match field {
            WireField::Fixed(size) => self.reader.skip(*size),
            WireField::Text => self.text(),
            WireField::Blob => {
                let length = self.length()?;
                self.reader.skip(length)
            }
            WireField::Int32s => self.array(|walker| walker.reader.skip(4)),
            WireField::Texts => self.array(Self::text),
            WireField::Structs(fields) => self.array(|walker| walker.structure(fields)),
            WireField::List(field) => self.array(|walker| walker.field(field)),
            WireField::Optional(fields) => match self.reader.fixed()? {
                [1] => self.structure(fields),
                [0xff] => Ok(()),
                _ => Err(DecodeError::InvalidNullMarker),
            },
            WireField::Extracted(field) => {
                let start = self.reader.position();
                self.field(field)?;
                self.extracted.push(start..self.reader.position());
                Ok(())
            }
            WireField::Since(version, field) if self.version >= *version => self.field(field),
            WireField::Until(version, field) if self.version <= *version => self.field(field),
            WireField::Since(..) | WireField::Until(..) | WireField::Tagged { .. } => Ok(()),
        }
    }

    fn text(&mut self) -> Result<(), DecodeError> {
        let length = if self.is_flexible {
            self.reader.compact_length()?
        } else {
            self.reader.int16()?.max(0) as usize
        };
        if length > MAX_TEXT_BYTES {
            return Err(DecodeError::StringTooLong {
                limit: MAX_TEXT_BYTES,
            });
        }
        self.reader.skip(length)
    }

    fn array(
        &mut self,
        element: impl Fn(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let length = self.length()?;
        self.count_elements(length)?;
        for _ in 0..length {
            element(self)?;
        }
        Ok(())
    }

    fn count_elements(&mut self, count: usize) -> Result<(), DecodeError> {
        let left = self.elements_left.checked_sub(count);
        self.elements_left = left.ok_or(DecodeError::TooManyElements {
            limit: MAX_ELEMENTS,
        })?;
        Ok(())
    }

    /// A null counts as empty; the decoder refuses it where it is not allowed.
    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.is_flexible {
            self.reader.compact_length()
        } else {
            Ok(self.reader.int32()?.max(0) as usize)
        }
    }
}

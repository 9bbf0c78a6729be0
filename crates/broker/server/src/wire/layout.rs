//! The decoder library allocates whatever an array's length claims, and an absurd claim aborts the
//! process. So each request is first walked by its layout, which proves that every element is there.

use std::ops::Range;

use super::Fault;

/// The most array elements and tagged fields in one request, all levels together.
const MAX_ELEMENTS: usize = 100_000;
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// One field of a request, as far as its size goes. Nesting is as deep as the layout and no deeper.
#[derive(Debug)]
pub(crate) enum Field {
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
    /// A tagged field's number and size. The library reads that many bytes, whatever size is sent.
    Tagged(usize, usize),
    /// One that the library does not know. It is cut out of the request, and handed over as it came.
    Aside(&'static Field),
    /// Present from this version on.
    Since(i16, &'static Field),
    /// Present up to and including this version.
    Until(i16, &'static Field),
}

pub(crate) struct Walker<'a> {
    size: usize,
    rest: &'a [u8],
    asides: Vec<Range<usize>>,
    version: i16,
    /// Flexible versions write lengths as varints, and end each structure with tagged fields.
    is_flexible: bool,
    elements_left: usize,
}

fn malformed(problem: &str) -> Fault {
    Fault::Malformed(problem.to_owned())
}

impl<'a> Walker<'a> {
    pub fn new(bytes: &'a [u8], version: i16, is_flexible: bool) -> Self {
        Self { size: bytes.len(), rest: bytes, asides: Vec::new(), version, is_flexible, elements_left: MAX_ELEMENTS }
    }

    /// Walks the request's header, and then its body. Returns where each [`Field::Aside`] is.
    pub fn request(mut self, body: &[Field]) -> Result<Vec<Range<usize>>, Fault> {
        self.skip(8)?;
        // The client id keeps its old form in every version.
        let client_id = i16::from_be_bytes(self.take()?);
        self.skip(client_id.max(0) as usize)?;
        self.structure(&[])?;
        self.structure(body)?;
        Ok(self.asides)
    }

    fn structure(&mut self, fields: &[Field]) -> Result<(), Fault> {
        fields.iter().try_for_each(|field| self.field(field))?;
        if self.is_flexible {
            let tagged_fields = self.varint()?;
            for _ in 0..self.count(tagged_fields)? {
                let (tag, size) = (self.varint()?, self.varint()?);
                if fields.iter().any(|field| matches!(*field, Field::Tagged(known, due) if known == tag && due != size))
                {
                    return Err(malformed("a tagged field has the wrong size"));
                }
                self.skip(size)?;
            }
        }
        Ok(())
    }

    fn field(&mut self, field: &Field) -> Result<(), Fault> {
        match field {
            Field::Fixed(size) => self.skip(*size),
            Field::Text => {
                let length =
                    if self.is_flexible { self.length()? } else { i16::from_be_bytes(self.take()?).max(0) as usize };
                if length > MAX_TEXT_BYTES {
                    return Err(Fault::Malformed(format!("a string has over {MAX_TEXT_BYTES} bytes")));
                }
                self.skip(length)
            }
            Field::Blob => self.length().and_then(|length| self.skip(length)),
            Field::Int32s => self.array(|walker| walker.skip(4)),
            Field::Texts => self.array(|walker| walker.field(&Field::Text)),
            Field::Structs(fields) => self.array(|walker| walker.structure(fields)),
            Field::List(field) => self.array(|walker| walker.field(field)),
            Field::Optional(fields) => match self.take()? {
                [1] => self.structure(fields),
                [0xff] => Ok(()),
                _ => Err(malformed("a structure is neither present nor null")),
            },
            Field::Aside(field) => {
                let start = self.size - self.rest.len();
                self.field(field)?;
                self.asides.push(start..self.size - self.rest.len());
                Ok(())
            }
            Field::Since(version, field) if self.version >= *version => self.field(field),
            Field::Until(version, field) if self.version <= *version => self.field(field),
            Field::Since(..) | Field::Until(..) | Field::Tagged(..) => Ok(()),
        }
    }

    fn array(&mut self, element: impl Fn(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        let length = self.length()?;
        (0..self.count(length)?).try_for_each(|_| element(self))
    }

    fn count(&mut self, elements: usize) -> Result<usize, Fault> {
        let too_many = || Fault::Malformed(format!("it lists over {MAX_ELEMENTS} items"));
        self.elements_left = self.elements_left.checked_sub(elements).ok_or_else(too_many)?;
        Ok(elements)
    }

    /// A null counts as empty; the decoder refuses it where it is not allowed.
    fn length(&mut self) -> Result<usize, Fault> {
        if self.is_flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            Ok(i32::from_be_bytes(self.take()?).max(0) as usize)
        }
    }

    fn varint(&mut self) -> Result<usize, Fault> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return i32::try_from(value)
                    .map(|value| value as usize)
                    .map_err(|_| malformed("a length is too large"));
            }
        }
        Err(malformed("a length does not end"))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| malformed("it is cut short"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn skip(&mut self, count: usize) -> Result<(), Fault> {
        self.rest = self.rest.get(count..).ok_or_else(|| malformed("it is cut short"))?;
        Ok(())
    }
}

//! Avro's binary encoding. No length is trusted.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::text::excerpt;

use super::avro_schema::{AvroField, AvroSchema, AvroType};
use super::limits::{MAX_DECODED_BYTES, MAX_DEPTH};
use super::logical::Logical;
use crate::document::{Document, Item};
use crate::error::FormatError;

const CUT_SHORT: &str = "it ends too soon";
/// A null takes no bytes, so the input's length alone does not bound how much it can become.
const MAX_GROWTH: usize = 1000;

#[derive(Clone, Copy)]
pub struct AvroOptions {
    pub has_base64_bytes: bool,
    /// A registry's serializers write a value that is only bytes without its length.
    pub is_from_registry: bool,
}

#[inline]
pub fn read(
    schema: &AvroSchema,
    bytes: &[u8],
    options: AvroOptions,
    out: &mut Document,
) -> Result<(), Box<FormatError>> {
    out.begin(if options.has_base64_bytes {
        &schema.shape_with_base64
    } else {
        &schema.shape
    });
    let mut reader = DatumReader {
        nodes: &schema.nodes,
        rest: bytes,
        out,
        room: (bytes.len() * MAX_GROWTH).clamp(1 << 20, MAX_DECODED_BYTES),
        has_base64_bytes: options.has_base64_bytes,
        field: None,
    };
    let read = match &schema.nodes[schema.root] {
        AvroType::Bytes(None, logical) if options.is_from_registry => {
            reader.binary(Some(bytes.len()), *logical)
        }
        _ => reader.value(schema.root, 0),
    };
    let reason = match (read, reader.field.and_then(|field| field.name.in_shape())) {
        (Ok(()), _) if reader.rest.is_empty() => return Ok(()),
        (Ok(()), _) => format!("{} bytes are left over", reader.rest.len()),
        (Err(why), Some(name)) => {
            let name = excerpt(schema.shape.names[name].as_bytes());
            format!("in field `{name}`, {why}")
        }
        (Err(why), None) => why.to_owned(),
    };
    Err(Box::new(FormatError::NotAvro {
        reason,
        excerpt: excerpt(bytes),
    }))
}

/// Takes a zigzag varint off the front.
#[inline]
pub fn long(rest: &mut &[u8]) -> Result<i64, &'static str> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first().ok_or(CUT_SHORT)?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && (shift < 63 || byte < 2) {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err("a number has more than 64 bits")
}

type Read<T = ()> = Result<T, &'static str>;

struct DatumReader<'a> {
    nodes: &'a [AvroType],
    rest: &'a [u8],
    out: &'a mut Document,
    /// The size that `out` may reach, less the names of its fields, which its JSON would have too.
    room: usize,
    has_base64_bytes: bool,
    /// The outermost field in which reading has failed.
    field: Option<&'a AvroField>,
}

impl<'a> DatumReader<'a> {
    #[inline]
    fn length(&mut self) -> Read<usize> {
        usize::try_from(long(&mut self.rest)?).map_err(|_| "a length or an index is negative")
    }

    #[inline]
    fn bytes(&mut self, size: Option<usize>) -> Read<&'a [u8]> {
        let length = size.map_or_else(|| self.length(), Ok)?;
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.bytes(Some(N))?.try_into().map_err(|_| CUT_SHORT)
    }

    #[inline]
    fn string(&mut self) -> Read<&'a str> {
        simdutf8::basic::from_utf8(self.bytes(None)?).map_err(|_| "a string is not UTF-8")
    }

    #[inline]
    fn binary(&mut self, size: Option<usize>, logical: Option<Logical>) -> Read {
        match (self.bytes(size)?, logical) {
            (bytes, Some(logical)) => logical.push_bytes(self.out, bytes)?,
            (bytes, None) if self.has_base64_bytes => {
                self.out.push_text(&BASE64_STANDARD.encode(bytes))
            }
            (bytes, None) => self.out.push_binary(bytes),
        }
        Ok(())
    }

    /// Inlined into the loops over fields and elements, which then call out only for what nests.
    #[inline(always)]
    fn value(&mut self, node: usize, depth: usize) -> Read {
        let mut node = &self.nodes[node];
        if let AvroType::Union(branches) = node {
            node = self.branch(branches)?;
        }
        let item = match node {
            AvroType::Null => Item::Null,
            AvroType::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Item::Bool(byte == 1),
                _ => return Err("a boolean is neither 0 nor 1"),
            },
            AvroType::Long(None) => Item::Integer(long(&mut self.rest)?),
            AvroType::Long(Some(logical)) => {
                return logical.push_number(self.out, long(&mut self.rest)?);
            }
            AvroType::Float => Item::Float32(f32::from_le_bytes(self.array()?)),
            AvroType::Double => Item::Float64(f64::from_le_bytes(self.array()?)),
            AvroType::Bytes(size, logical) => return self.binary(*size, *logical),
            AvroType::String(logical) => {
                return self.string().map(|text| match logical {
                    Some(logical) => logical.push_text(self.out, text),
                    None => self.out.push_text(text),
                });
            }
            _ => return self.composite(node, depth),
        };
        self.out.push(item);
        Ok(())
    }

    #[inline]
    fn branch(&mut self, branches: &[usize]) -> Read<&'a AvroType> {
        let branch = branches.get(self.length()?);
        Ok(&self.nodes[*branch.ok_or("a union has no such branch")?])
    }

    fn check_size(&self) -> Read {
        if self.out.size() > self.room {
            return Err("it grows past the limit of 1000 times its size, or 256 MiB");
        }
        Ok(())
    }

    fn composite(&mut self, node: &'a AvroType, depth: usize) -> Read {
        if depth > MAX_DEPTH {
            return Err("it nests deeper than the limit of 100");
        }
        self.check_size()?;
        match node {
            AvroType::Duration => {
                let [months, days, millis] =
                    [self.array()?, self.array()?, self.array()?].map(u32::from_le_bytes);
                let (seconds, millis) = (millis / 1000, millis % 1000);
                self.out
                    .push_text(&format!("P{months}M{days}DT{seconds}.{millis:03}S"));
            }
            AvroType::Enum(symbols) => {
                let symbol = symbols.get(self.length()?);
                self.out
                    .push_text(symbol.ok_or("an enum has no such symbol")?);
            }
            AvroType::Array(items) => self.blocks(*items, false, depth)?,
            AvroType::Map(values) => self.blocks(*values, true, depth)?,
            AvroType::Record(fields, logical) => {
                let start = self.out.open();
                for field in fields {
                    self.out.name(field.name);
                    self.room = self.room.saturating_sub(field.length);
                    if let Err(why) = self.value(field.node, depth + 1) {
                        self.field = Some(field);
                        return Err(why);
                    }
                }
                self.out.close_object(start);
                if let Some(logical) = logical {
                    logical.replace_struct(self.out, start)?;
                }
            }
            _ => return Err("a union holds a union, which Avro does not allow"),
        }
        Ok(())
    }

    fn blocks(&mut self, node: usize, is_map: bool, depth: usize) -> Read {
        let start = self.out.open();
        loop {
            let count = long(&mut self.rest)?;
            match count {
                0 => break,
                // The block's size, which only helps those who skip it.
                ..0 => drop(self.length()?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                self.check_size()?;
                if is_map {
                    let key = self.string()?;
                    self.out.own_name(key);
                }
                self.value(node, depth + 1)?;
            }
        }
        if is_map {
            self.out.close_object(start);
        } else {
            self.out.close_list(start);
        }
        Ok(())
    }
}

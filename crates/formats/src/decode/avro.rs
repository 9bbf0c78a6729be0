//! Avro's binary encoding, written straight out as JSON. No tree is built, and no length is
//! trusted.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::text::excerpt;

use super::avro_schema::{AvroSchema, AvroType};
use super::limits::{MAX_DEPTH, MAX_JSON_BYTES};
use super::logical::{LogicalType, push_bytes, push_decimal, push_float, push_integer, push_uuid};
use super::output::close;
use crate::error::FormatError;
use crate::push_json_string;

const CUT_SHORT: &str = "it ends too soon";
/// A null takes no bytes, so the input's length alone does not bound how much it can become.
const MAX_GROWTH: usize = 1000;

pub fn to_json(
    schema: &AvroSchema,
    bytes: &[u8],
    has_base64_bytes: bool,
    out: &mut String,
) -> Result<(), Box<FormatError>> {
    let limit = out.len() + (bytes.len() * MAX_GROWTH).clamp(1 << 20, MAX_JSON_BYTES);
    let mut reader = DatumReader {
        schema,
        rest: bytes,
        out,
        limit,
        has_base64_bytes,
    };
    let read = reader
        .value(schema.root, 0)
        .and_then(|()| match reader.rest.len() {
            0 => Ok(()),
            left => Err(format!("{left} bytes are left over")),
        });
    read.map_err(|reason| {
        FormatError::NotAvro {
            reason,
            excerpt: excerpt(bytes),
        }
        .into()
    })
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

struct DatumReader<'a> {
    schema: &'a AvroSchema,
    rest: &'a [u8],
    out: &'a mut String,
    /// The length that `out` may reach.
    limit: usize,
    has_base64_bytes: bool,
}

impl<'a> DatumReader<'a> {
    #[inline]
    fn length(&mut self) -> Result<usize, &'static str> {
        usize::try_from(long(&mut self.rest)?).map_err(|_| "a length or an index is negative")
    }

    #[inline]
    fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], &'static str> {
        let length = size.map_or_else(|| self.length(), Ok)?;
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], &'static str> {
        self.bytes(Some(N))?.try_into().map_err(|_| CUT_SHORT)
    }

    #[inline]
    fn string(&mut self) -> Result<(), &'static str> {
        let text = str::from_utf8(self.bytes(None)?).map_err(|_| "a string is not UTF-8")?;
        push_json_string(self.out, text);
        Ok(())
    }

    fn value(&mut self, node: usize, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests deeper than the limit of {MAX_DEPTH}"));
        }
        if self.out.len() > self.limit {
            return Err(format!(
                "it grows past the limit of {MAX_GROWTH} times its size, or 256 MiB"
            ));
        }
        match &self.schema.nodes[node] {
            AvroType::Null => self.out.push_str("null"),
            AvroType::Boolean => match self.array()? {
                [0] => self.out.push_str("false"),
                [1] => self.out.push_str("true"),
                _ => return Err("a boolean is neither 0 nor 1".into()),
            },
            AvroType::Long(None) => push_integer(self.out, long(&mut self.rest)?),
            AvroType::Long(Some(logical)) => {
                logical.push_number(self.out, long(&mut self.rest)?)?
            }
            AvroType::Float => self
                .array()
                .map(|bits| push_float(self.out, f32::from_le_bytes(bits)))?,
            AvroType::Double => self
                .array()
                .map(|bits| push_float(self.out, f64::from_le_bytes(bits)))?,
            AvroType::Bytes(Some(16), Some(LogicalType::Uuid)) => {
                self.array().map(|id| push_uuid(self.out, id))?
            }
            AvroType::Bytes(size, logical) => match (self.bytes(*size)?, logical) {
                (unscaled, Some(LogicalType::Decimal(scale))) => {
                    push_decimal(self.out, unscaled, *scale)?
                }
                (bytes, _) if self.has_base64_bytes => {
                    push_json_string(self.out, &BASE64_STANDARD.encode(bytes))
                }
                (bytes, _) => push_bytes(self.out, bytes),
            },
            AvroType::String(_) => self.string()?,
            AvroType::Duration => {
                let [months, days, millis] =
                    [self.array()?, self.array()?, self.array()?].map(u32::from_le_bytes);
                let _ = write!(
                    self.out,
                    "\"P{months}M{days}DT{}.{:03}S\"",
                    millis / 1000,
                    millis % 1000
                );
            }
            AvroType::Enum(symbols) => {
                let symbol = symbols
                    .get(self.length()?)
                    .ok_or("an enum has no such symbol")?;
                self.out.push_str(symbol);
            }
            AvroType::Array(items) => self.blocks(*items, false, depth)?,
            AvroType::Map(values) => self.blocks(*values, true, depth)?,
            AvroType::Union(branches) => {
                let branch = branches
                    .get(self.length()?)
                    .ok_or("a union has no such branch")?;
                self.value(*branch, depth + 1)?;
            }
            AvroType::Record(fields) => {
                self.out.push('{');
                for field in fields {
                    self.out.push_str(&field.label);
                    self.value(field.node, depth + 1)
                        .map_err(|why| match depth {
                            0 => format!("in field `{}`, {why}", excerpt(field.name.as_bytes())),
                            _ => why,
                        })?;
                    self.out.push(',');
                }
                close(self.out, '}');
            }
            AvroType::VariableDecimal => {
                let (scale, unscaled) = (long(&mut self.rest)?, self.bytes(None)?);
                push_decimal(self.out, unscaled, scale)?;
            }
        }
        Ok(())
    }

    fn blocks(&mut self, node: usize, is_map: bool, depth: usize) -> Result<(), String> {
        self.out.push(if is_map { '{' } else { '[' });
        loop {
            let count = long(&mut self.rest)?;
            if count == 0 {
                close(self.out, if is_map { '}' } else { ']' });
                return Ok(());
            }
            if count < 0 {
                // The block's size, which only helps those who skip it.
                self.length()?;
            }
            for _ in 0..count.unsigned_abs() {
                if is_map {
                    self.string()?;
                    self.out.push(':');
                }
                self.value(node, depth + 1)?;
                self.out.push(',');
            }
        }
    }
}

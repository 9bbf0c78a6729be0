//! A schema registry's wire format: a zero byte and a schema's id before the value.

use offtake_core::Format;
use offtake_core::text::excerpt;

use crate::error::FormatError;

/// The schema's id in a registry's framing, and what follows it.
pub fn unframe(bytes: &[u8]) -> Result<(u32, &[u8]), Box<FormatError>> {
    match bytes {
        [0, a, b, c, d, body @ ..] => Ok((u32::from_be_bytes([*a, *b, *c, *d]), body)),
        _ => Err(FormatError::NotFramed {
            excerpt: excerpt(bytes),
        }
        .into()),
    }
}

/// The format that framed bytes look like, for want of a registry to ask.
pub fn framed_format(bytes: &[u8]) -> Option<Format> {
    let (_, body) = unframe(bytes).ok()?;
    Some(match body {
        [b'{', .., b'}'] => Format::FramedJson,
        // The first message of its file, and then the tag of field 1.
        [0, 0x08 | 0x09 | 0x0a | 0x0d, ..] => Format::Protobuf,
        _ => Format::Avro,
    })
}

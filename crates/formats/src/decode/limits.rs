//! Bounds on what a schema or a record can make a decoder hold.

use std::io::Read;
use std::path::Path;

use super::schema_error::SchemaError;

/// How deep a schema or a value may nest.
pub const MAX_DEPTH: usize = 100;
/// Named types can make a small schema stand for a huge tree. Past this many, the rest is left open.
pub const MAX_TYPES: usize = 100_000;
/// How much one record may become.
pub const MAX_DECODED_BYTES: usize = 256 << 20;
/// The most that a schema's file, or a registry's answer, may hold.
pub const MAX_SCHEMA_BYTES: u64 = 8 << 20;

pub fn read_limited(path: &Path) -> Result<Vec<u8>, SchemaError> {
    let mut content = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SCHEMA_BYTES + 1).read_to_end(&mut content))
        .map_err(|error| SchemaError::Unreadable {
            path: path.to_owned(),
            error,
        })?;
    if content.len() as u64 > MAX_SCHEMA_BYTES {
        return Err(SchemaError::TooLarge {
            path: path.to_owned(),
        });
    }
    Ok(content)
}

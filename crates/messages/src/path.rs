//! Makes a file's path safe to use, though a template builds it from whatever a message's sender
//! chose to write.

use offtake_core::text::excerpt;
use percent_encoding::percent_encode_byte;

use crate::error::RenderError;

const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

/// Escapes the value at `path[start..]`, so that it is part of one name, and not of a hidden one
/// such as a checkpoint's.
pub fn escape_value(path: &mut Vec<u8>, start: usize) {
    let starts_name = path[..start].last().is_none_or(|&byte| byte == b'/');
    if starts_name && path.get(start) == Some(&b'.') {
        path.splice(start..=start, *b"%2E");
    }
    for chunk in path.split_off(start).utf8_chunks() {
        for byte in chunk.valid().bytes() {
            if byte == b'/' || byte.is_ascii_control() {
                path.extend_from_slice(percent_encode_byte(byte).as_bytes());
            } else {
                path.push(byte);
            }
        }
        for &byte in chunk.invalid() {
            path.extend_from_slice(percent_encode_byte(byte).as_bytes());
        }
    }
}

/// Keeps the whole path below its root, and naming a file.
pub fn confine(path: &mut Vec<u8>) -> Result<(), RenderError> {
    let mut names = path.split(|&byte| byte == b'/');
    if path.len() > MAX_PATH_BYTES || names.clone().any(|name| name.len() > MAX_FILE_NAME_BYTES) {
        return Err(RenderError::PathTooLong {
            excerpt: excerpt(path),
        });
    }
    if names.any(|name| matches!(name, b"" | b"." | b"..")) {
        *path = path
            .split(|&byte| byte == b'/')
            .map(ordinary_name)
            .collect::<Vec<_>>()
            .join(&b'/');
    }
    Ok(())
}

fn ordinary_name(name: &[u8]) -> Vec<u8> {
    match name {
        b"" => b"%".to_vec(),
        b"." => b"%2E".to_vec(),
        b".." => b"%2E.".to_vec(),
        _ => name.to_vec(),
    }
}

//! Bytes as text, and back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Value;

pub(crate) fn hex(bytes: &[u8]) -> impl Iterator<Item = char> {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|nibble| b"0123456789abcdef"[usize::from(nibble)].into())
}

pub(crate) fn nibble(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|nibble| nibble as u8)
}

pub fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    digits
        .chunks(2)
        .map(|pair| Some(nibble(pair[0])? << 4 | nibble(*pair.get(1)?)?))
        .collect()
}

/// Bytes, or the text that JSON has for them: base64 from Kafka Connect, and `\x00ff` from a step.
pub(crate) fn bytes_of(value: Value<'_>) -> Option<Vec<u8>> {
    match value {
        Value::Binary(bytes) => Some(bytes.to_vec()),
        Value::Text(text) => match text.strip_prefix("\\x") {
            Some(digits) => unhex(digits.as_bytes()),
            None => BASE64_STANDARD.decode(text).ok(),
        },
        _ => None,
    }
}

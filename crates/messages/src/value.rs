//! A message's values are text with a type. This reads such text as numbers and lists, and writes
//! it in quotes.

use std::io::Write;

use offtake_core::{Keyword, ValueType};

const ESCAPED: &[u8] = b"\\\x08\x0c\n\r\t";
const ESCAPES: &[u8] = b"\\bfnrt";

pub struct TypedValue {
    pub bytes: Vec<u8>,
    pub kind: ValueType,
}

impl TypedValue {
    pub fn text(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            kind: ValueType::Text,
        }
    }
}

/// The type or the operator of this name.
pub fn word_for<T: Keyword>(name: &str) -> Option<T> {
    T::KEYWORDS
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, found)| *found)
}

/// The type of a number that is written without quotes.
pub fn type_of_literal(word: &str) -> Option<ValueType> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    match unsigned.split_once('.') {
        Some((whole, fraction)) => {
            (is_digits(whole) && is_digits(fraction)).then_some(ValueType::Float)
        }
        None => is_digits(unsigned).then_some(ValueType::Integer),
    }
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text.trim_ascii_start()).ok()?;
        let float = || {
            text.parse()
                .ok()
                .filter(|number: &f64| !number.is_nan())
                .map(Self::Float)
        };
        text.parse().ok().map(Self::Integer).or_else(float)
    }

    pub fn as_float(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

pub fn as_bool(text: &[u8]) -> Option<bool> {
    match text.first()? {
        b't' | b'T' | b'1' => Some(true),
        b'f' | b'F' | b'0' => Some(false),
        _ => None,
    }
}

pub fn replace_bytes(text: &mut [u8], any_of: &[u8], replacement: u8) {
    for byte in text {
        if any_of.contains(byte) {
            *byte = replacement;
        }
    }
}

/// With backslashes for control characters, for bytes that are not UTF-8, and for the quote around
/// it.
pub fn push_escaped(text: &[u8], quote: Option<u8>, out: &mut Vec<u8>) {
    out.extend_from_slice(quote.as_slice());
    for chunk in text.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            match ESCAPED.iter().position(|&special| special == byte) {
                Some(index) => out.extend([b'\\', ESCAPES[index]]),
                None if byte < b' ' => push_hex_escape(byte, out),
                None if Some(byte) == quote => out.extend([b'\\', byte]),
                None => out.push(byte),
            }
        }
        for byte in chunk.invalid() {
            push_hex_escape(*byte, out);
        }
    }
    out.extend_from_slice(quote.as_slice());
}

fn push_hex_escape(byte: u8, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "\\x{byte:02x}");
}

/// Takes text in single or double quotes off the front. After a quote that is never closed, nothing
/// is left.
pub fn take_quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let quote = *rest.split_off_first()?;
    let mut text = Vec::new();
    loop {
        match *rest.split_off_first()? {
            byte if byte == quote => return Some(text),
            b'\\' => {
                let byte = *rest.split_off_first()?;
                match ESCAPES.iter().position(|&escape| escape == byte) {
                    Some(index) => text.push(ESCAPED[index]),
                    None if byte == quote => text.push(byte),
                    None => text.extend([b'\\', byte]),
                }
            }
            byte => text.push(byte),
        }
    }
}

pub fn starts_with_quote(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'"' | b'\''))
}

/// A list has commas between its elements, and quotes around those that need them.
pub fn push_list<'e>(elements: impl Iterator<Item = &'e str>, out: &mut Vec<u8>) {
    for (index, element) in elements.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let is_plain = |byte: u8| !ESCAPED.contains(&byte) && !b" ,'\"".contains(&byte);
        if !element.is_empty() && element.bytes().all(is_plain) {
            out.extend_from_slice(element.as_bytes());
        } else {
            let quote = if element.contains('"') && !element.contains('\'') {
                b'\''
            } else {
                b'"'
            };
            push_escaped(element.as_bytes(), Some(quote), out);
        }
    }
}

pub fn list_elements(mut rest: &[u8]) -> Vec<Vec<u8>> {
    let mut elements = Vec::new();
    while let Some(first) = rest.first() {
        if b", ".contains(first) {
            rest = &rest[1..];
        } else if starts_with_quote(rest) {
            elements.extend(take_quoted(&mut rest));
        } else {
            let (element, after) = rest.split_at(
                rest.iter()
                    .position(|&byte| byte == b',')
                    .unwrap_or(rest.len()),
            );
            elements.push(element.to_vec());
            rest = after;
        }
    }
    elements
}

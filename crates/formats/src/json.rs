//! Small jobs on JSON text. Values may nest 200 deep, which is jiter's limit.

use std::fmt::Write;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use offtake_core::text::excerpt;

use crate::Value;
use crate::error::{FormatError, JsonProblem, SuspectedFormat, ValueError};
use crate::framing::framed_format;

/// `bytes` as text, without the byte order mark that some producers add.
pub(crate) fn json_text(bytes: &[u8]) -> Result<&str, Box<FormatError>> {
    match simdutf8::basic::from_utf8(bytes).or_else(|_| str::from_utf8(bytes)) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text)),
        Err(error) => Err(not_json(
            bytes,
            JsonProblem::NotUtf8 {
                at: error.valid_up_to(),
            },
        )),
    }
}

pub(crate) fn syntax_error(text: &str, error: &JiterError) -> Box<FormatError> {
    match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            not_json(text.as_bytes(), JsonProblem::TooDeep)
        }
        _ => not_json(
            text.as_bytes(),
            JsonProblem::Syntax {
                reason: error.error_type.to_string(),
                at: error.index,
            },
        ),
    }
}

#[cold]
fn not_json(bytes: &[u8], problem: JsonProblem) -> Box<FormatError> {
    Box::new(FormatError::NotJson {
        problem,
        looks_like: match bytes {
            [0x1f, 0x8b, ..] => Some(SuspectedFormat::Packed("gzip")),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(SuspectedFormat::Packed("zstd")),
            _ => framed_format(bytes).map(SuspectedFormat::Framed),
        },
        excerpt: excerpt(bytes),
    })
}

/// `bytes` as text, if they are one JSON value.
pub fn check_json(bytes: &[u8]) -> Result<&str, Box<FormatError>> {
    let text = json_text(bytes)?;
    let mut parser = Jiter::new(text.as_bytes());
    parser
        .next_skip()
        .and_then(|()| parser.finish())
        .map_err(|error| syntax_error(text, &error))?;
    Ok(text)
}

/// Appends valid JSON without the white space between its tokens.
pub fn compact_json(json: &str, out: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    out.extend(json.bytes().filter(|&byte| {
        let keep = in_string || !byte.is_ascii_whitespace();
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        keep
    }));
}

/// Appends `text` as a JSON string.
///
/// serde_json cannot stand in: it writes `\t` where this writes `\u0009`, and an audit compares
/// lines byte for byte.
#[inline]
pub fn push_json_string(out: &mut String, text: &str) {
    out.push('"');
    // Without an early exit, this test compiles to vector instructions.
    if text.bytes().fold(false, |found, byte| {
        found | (byte < b' ') | (byte == b'"') | (byte == b'\\')
    }) {
        push_escaped(out, text);
    } else {
        out.push_str(text);
    }
    out.push('"');
}

fn push_escaped(out: &mut String, text: &str) {
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\0'..' ' => drop(write!(out, "\\u{:04x}", c as u32)),
            _ => out.push(c),
        }
    }
}

/// Ends a list whose items were each written with a comma after them.
#[inline]
pub(crate) fn close(out: &mut String, bracket: char) {
    if out.ends_with(',') {
        out.pop();
    }
    out.push(bracket);
}

/// Calls `each` with the value at the parser's place.
pub(crate) fn with_value<T>(
    parser: &mut Jiter<'_>,
    text: &str,
    peek: Peek,
    each: impl FnOnce(Value<'_>) -> T,
) -> Result<T, JiterError> {
    if peek == Peek::String {
        return Ok(each(Value::Text(parser.known_str()?)));
    }
    let start = parser.current_index();
    parser.known_skip(peek)?;
    Ok(each(written_value(&text[start..parser.current_index()])))
}

/// The value of valid JSON that is not a string.
#[inline]
pub(crate) fn written_value(written: &str) -> Value<'_> {
    match written.as_bytes().first() {
        Some(b'{' | b'[') => Value::Json(written),
        Some(b'n') => Value::Null,
        Some(b't') => Value::Bool(true),
        Some(b'f') => Value::Bool(false),
        _ => Value::Number(written),
    }
}

/// Calls `each` with every element of a JSON array.
pub(crate) fn json_elements(
    array: &str,
    mut each: impl FnMut(Value<'_>) -> Result<(), ValueError>,
) -> Result<(), ValueError> {
    let syntax = |error| syntax_error(array, &error);
    let mut parser = Jiter::new(array.as_bytes());
    let mut next = parser.next_array().map_err(syntax)?;
    while let Some(peek) = next {
        with_value(&mut parser, array, peek, &mut each).map_err(syntax)??;
        next = parser.array_step().map_err(syntax)?;
    }
    Ok(())
}

/// Calls `each` with every field of a JSON object.
pub(crate) fn json_fields(
    object: &str,
    mut each: impl FnMut(&str, Value<'_>),
) -> Result<(), JiterError> {
    let mut parser = Jiter::new(object.as_bytes());
    let mut next = parser.next_object()?.map(str::to_owned);
    while let Some(name) = next {
        let peek = parser.peek()?;
        with_value(&mut parser, object, peek, |value| each(&name, value))?;
        next = parser.next_key()?.map(str::to_owned);
    }
    Ok(())
}

/// The fields of these names in a JSON object, as written.
pub(crate) fn written_fields<'a, const N: usize>(
    object: &'a str,
    names: [&str; N],
) -> Result<[Option<&'a str>; N], JiterError> {
    let (mut parser, mut fields) = (Jiter::new(object.as_bytes()), [None; N]);
    let mut next = parser.next_object()?;
    while let Some(name) = next {
        let wanted = names.iter().position(|wanted| *wanted == name);
        let peek = parser.peek()?;
        let start = parser.current_index();
        parser.known_skip(peek)?;
        if let Some(index) = wanted {
            fields[index] = object.get(start..parser.current_index());
        }
        next = parser.next_key()?;
    }
    parser.finish().map(|()| fields)
}

/// A field of a JSON object, unless it is a string.
pub(crate) fn written_field<'a>(object: &'a str, name: &str) -> Option<Value<'a>> {
    let [field] = written_fields(object, [name]).ok()?;
    field
        .filter(|json| !json.starts_with('"'))
        .map(written_value)
}

//! The output of `$(format-json)`: how names nest, and how values are written by their types.

use std::fmt;
use std::io::Write;

use offtake_core::text::excerpt;
use offtake_core::{OnBadCast, ValueType};

use super::selection::PairValues;
use crate::error::RenderError;
use crate::value::{as_bool, list_elements};

#[derive(Clone, Copy)]
pub enum JsonNesting {
    /// `a.b` is the member `b` of the object `a`.
    AtDots,
    Flat,
}

/// Names come in descending order, as syslog-ng has them.
pub fn push_object(
    values: &PairValues,
    nesting: JsonNesting,
    on_bad_cast: OnBadCast,
    out: &mut Vec<u8>,
) -> Result<(), RenderError> {
    let mut open: Vec<&str> = Vec::new();
    out.push(b'{');
    for (name, value) in values.iter().rev() {
        let (parents, member) = match nesting {
            JsonNesting::AtDots => split_name(name),
            JsonNesting::Flat => (Vec::new(), name.as_str()),
        };
        let shared = open
            .iter()
            .zip(&parents)
            .take_while(|(one, other)| one == other)
            .count();
        out.extend(std::iter::repeat_n(b'}', open.len() - shared));
        open.truncate(shared);
        for parent in &parents[shared..] {
            push_name(parent, out);
            out.push(b'{');
            open.push(parent);
        }
        let member_start = out.len();
        push_name(member, out);
        match (push_value(&value.bytes, value.kind, out), on_bad_cast) {
            (Some(()), _) => {}
            (None, OnBadCast::Text) => push_string(&value.bytes, out),
            (None, OnBadCast::Omit) => out.truncate(member_start),
            (None, OnBadCast::Reject) => {
                return Err(RenderError::BadCast {
                    name: name.clone(),
                    excerpt: excerpt(&value.bytes),
                });
            }
        }
    }
    out.extend(std::iter::repeat_n(b'}', open.len() + 1));
    Ok(())
}

/// The enclosing objects and the member. A dot in an enterprise number, such as `id@32473.1`, does
/// not split.
fn split_name(name: &str) -> (Vec<&str>, &str) {
    let mut parents = Vec::new();
    let mut start = 0;
    let mut is_in_number = false;
    for (at, byte) in name.bytes().enumerate() {
        let number_continues =
            is_in_number && name.as_bytes().get(at + 1).is_some_and(u8::is_ascii_digit);
        if byte == b'.' && !number_continues && at > 0 {
            parents.push(&name[start..at]);
            start = at + 1;
        }
        is_in_number = byte == b'@'
            || (is_in_number && (byte.is_ascii_digit() || (byte == b'.' && number_continues)));
    }
    (parents, &name[start..])
}

fn push_name(name: &str, out: &mut Vec<u8>) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    push_string(name.as_bytes(), out);
    out.push(b':');
}

/// Writes nothing, and gives `None`, if the value is not of the type.
fn push_value(value: &[u8], kind: ValueType, out: &mut Vec<u8>) -> Option<()> {
    let text = || str::from_utf8(value).ok();
    match kind {
        ValueType::Text | ValueType::Time => push_string(value, out),
        ValueType::Json => out.extend_from_slice(value),
        ValueType::Null => out.extend_from_slice(b"null"),
        ValueType::Integer => write!(out, "{}", text()?.parse::<i64>().ok()?).ok()?,
        ValueType::Float => write!(
            out,
            "{}",
            text()?
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())?
        )
        .ok()?,
        ValueType::Bool => write!(out, "{}", as_bool(value)?).ok()?,
        ValueType::List => {
            out.push(b'[');
            for (index, element) in list_elements(value).iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                push_string(element, out);
            }
            out.push(b']');
        }
    }
    Some(())
}

/// syslog-ng escapes as serde_json does. It differs only in taking bytes that are not UTF-8, which
/// a log line may have: each becomes the text `\xNN`.
fn push_string(bytes: &[u8], out: &mut Vec<u8>) {
    // Writing a string to a vector cannot fail.
    let _ = match str::from_utf8(bytes) {
        Ok(text) => serde_json::to_writer(out, text),
        Err(_) => serde_json::to_writer(out, &format_args!("{}", InvalidBytesAsHex(bytes))),
    };
}

struct InvalidBytesAsHex<'a>(&'a [u8]);

impl fmt::Display for InvalidBytesAsHex<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            out.write_str(chunk.valid())?;
            for byte in chunk.invalid() {
                write!(out, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

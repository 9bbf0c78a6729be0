//! `$(format-json)`: how names nest, and how values are written by their types.

use std::io::Write;

use offtake_core::text::excerpt;
use offtake_core::{OnBadCast, ValueType};

use crate::clock::Style;
use crate::message::Message;
use crate::pairs::Pairs;
use crate::value::{as_bool, list_elements};

pub struct FormatJson {
    pub pairs: Pairs,
    pub is_nested: bool,
}

impl FormatJson {
    /// Names come in descending order, as syslog-ng has them.
    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<(), String> {
        let values = self.pairs.values(message, style)?;
        let mut open: Vec<&str> = Vec::new();
        out.push(b'{');
        for (name, (value, kind)) in values.iter().rev() {
            let levels = if self.is_nested { levels(name) } else { vec![name.as_str()] };
            let shared = open.iter().zip(&levels[..levels.len() - 1]).take_while(|(one, other)| one == other).count();
            out.extend(open.drain(shared..).map(|_| b'}'));
            for level in &levels[shared..levels.len() - 1] {
                push_name(level, out);
                out.push(b'{');
                open.push(level);
            }
            let before = out.len();
            push_name(levels[levels.len() - 1], out);
            if push_value(value, *kind, out).is_some() {
                continue;
            }
            match message.reception.on_bad_cast {
                OnBadCast::Text => push_string(value, out),
                OnBadCast::Omit => out.truncate(before),
                OnBadCast::Reject => {
                    return Err(format!(
                        "`{name}` is `{}`, which is not of its type in `format-json`; see `on_bad_cast`, or syslog-ng's \
                         `on-error()`",
                        excerpt(value)
                    ));
                }
            }
        }
        out.extend(std::iter::repeat_n(b'}', open.len() + 1));
        Ok(())
    }
}

/// Split at its dots, but for those of an enterprise number such as `id@32473.1`.
fn levels(name: &str) -> Vec<&str> {
    let (mut levels, mut start, mut is_in_number) = (Vec::new(), 0, false);
    for (at, byte) in name.bytes().enumerate() {
        let goes_on = is_in_number && name.as_bytes().get(at + 1).is_some_and(u8::is_ascii_digit);
        if byte == b'.' && !goes_on && at > 0 {
            levels.push(&name[start..at]);
            start = at + 1;
        }
        is_in_number = byte == b'@' || (is_in_number && (byte.is_ascii_digit() || (byte == b'.' && goes_on)));
    }
    levels.push(&name[start..]);
    levels
}

fn push_name(name: &str, out: &mut Vec<u8>) {
    out.extend((out.last() != Some(&b'{')).then_some(b','));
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
        ValueType::Float => write!(out, "{}", text()?.parse::<f64>().ok().filter(|number| number.is_finite())?).ok()?,
        ValueType::Bool => write!(out, "{}", as_bool(value)?).ok()?,
        ValueType::List => {
            out.push(b'[');
            for (index, element) in list_elements(value).iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                push_string(element, out);
            }
            out.push(b']');
        }
    }
    Some(())
}

/// A byte that is not UTF-8 becomes the text `\xNN`.
fn push_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            match b"\"\\\x08\x0c\n\r\t".iter().position(|&special| special == byte) {
                Some(index) => out.extend([b'\\', b"\"\\bfnrt"[index]]),
                None if byte < b' ' => drop(write!(out, "\\u{byte:04x}")),
                None => out.push(byte),
            }
        }
        chunk.invalid().iter().for_each(|byte| drop(write!(out, "\\\\x{byte:02x}")));
    }
    out.push(b'"');
}

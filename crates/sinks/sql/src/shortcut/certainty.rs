//! The values that every version of the database reads just as Offtake does. When in doubt, these
//! say no.

use offtake_formats::Decimal;

use super::expression::{Base, Type};

/// Far below what `numeric` and `jsonb` hold.
const MAX_DIGITS: usize = 200;
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// Whether a JSON column takes this valid JSON, and lets its fields be picked.
pub fn is_plain_document(json: &str, is_jsonb: bool) -> bool {
    json.len() <= MAX_DOCUMENT_BYTES
        && has_sound_escapes(json)
        && (!is_jsonb || has_modest_numbers(json.as_bytes()))
}

/// No NUL, and no half of a surrogate pair.
fn has_sound_escapes(mut json: &str) -> bool {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(at) = json.find('\\') {
        json = &json[at..];
        let length = match unit(json) {
            Some(0 | 0xdc00..=0xdfff) => return false,
            Some(0xd800..=0xdbff) if matches!(unit(&json[6..]), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdbff) => return false,
            _ => 2,
        };
        json = json.get(length..).unwrap_or_default();
    }
    true
}

/// `jsonb` converts every number, also those that nothing picks. Text that only looks like a huge
/// one counts too.
fn has_modest_numbers(json: &[u8]) -> bool {
    let mut start = 0;
    for (at, byte) in json.iter().enumerate() {
        if byte.is_ascii_digit() {
            continue;
        }
        if at - start >= 3 {
            let is_exponent = matches!(
                json[..start],
                [.., b'0'..=b'9', b'e' | b'E'] | [.., b'0'..=b'9', b'e' | b'E', b'+' | b'-']
            );
            if at - start > MAX_DIGITS || (is_exponent && b",]} \t\r\n".contains(byte)) {
                return false;
            }
        }
        start = at + 1;
    }
    true
}

fn is_digits(text: &str) -> bool {
    (1..=MAX_DIGITS).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Digits with a minus and a point at most. `jsonb` writes a JSON number of this form back as it
/// was.
pub fn is_plain_number(text: &str) -> bool {
    let bare = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = bare.split_once('.').unwrap_or((bare, "0"));
    is_digits(whole) && is_digits(fraction) && !is_negative_zero(text)
}

fn is_negative_zero(text: &str) -> bool {
    text.starts_with('-') && Decimal::parse(text).is_some_and(|number| number.is_zero())
}

/// In `layout`, a 0 stands for any digit.
fn has_layout(text: &[u8], layout: &str) -> bool {
    let fits = |(byte, wanted): (&u8, u8)| {
        if wanted == b'0' {
            byte.is_ascii_digit()
        } else {
            *byte == wanted
        }
    };
    text.len() == layout.len() && text.iter().zip(layout.bytes()).all(fits)
}

/// An ISO 8601 time without its zone, if it has the commonest form and needs no rounding.
fn without_zone(text: &str) -> Option<&str> {
    let bytes = text.as_bytes();
    if has_layout(bytes, "0000-00-00") {
        return Some(text);
    }
    let (head, tail) = bytes.split_at_checked(19)?;
    let decimals = tail
        .strip_prefix(b".")
        .map(|rest| rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let end = 19 + decimals.map_or(0, |decimals| decimals + 1);
    let is_zone = match &bytes[end..] {
        [] | [b'Z'] => true,
        [b'+' | b'-', offset @ ..] => {
            ["00", "0000", "00:00"]
                .iter()
                .any(|layout| has_layout(offset, layout))
                && offset[..2] < b"15"[..]
                && offset[offset.len() - 2] < b'6'
        }
        _ => false,
    };
    let is_time = (has_layout(head, "0000-00-00T00:00:00")
        || has_layout(head, "0000-00-00 00:00:00"))
        && head[17] < b'6'
        && decimals.is_none_or(|decimals| (1..=6).contains(&decimals));
    (is_time && is_zone).then(|| &text[..end])
}

/// The text that gives a column what casting `text` to `cast` would. The column may still refuse
/// it.
#[inline]
pub fn cast<'t>(text: &'t str, cast: &Type) -> Option<&'t str> {
    let is_certain = match cast.base {
        Base::Integer(bytes) => {
            text.len() <= 20
                && text
                    .parse::<i64>()
                    .is_ok_and(|number| matches!(number >> (bytes * 8 - 1), 0 | -1))
        }
        Base::Numeric => is_plain_number(text),
        // The database reads these itself.
        Base::Real | Base::Double => Decimal::parse(text).is_some() && !is_negative_zero(text),
        Base::Bool => ["true", "false", "t", "f", "1", "0"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text)),
        // A cast cuts longer text off.
        Base::Text | Base::Char => cast
            .modifiers
            .first()
            .is_none_or(|&max_length| text.chars().count() <= max_length),
        Base::Uuid => {
            let fits = |(at, byte): (usize, u8)| {
                if [8, 13, 18, 23].contains(&at) {
                    byte == b'-'
                } else {
                    byte.is_ascii_hexdigit()
                }
            };
            text.len() == 36 && text.bytes().enumerate().all(fits)
        }
        Base::Date => has_layout(text.as_bytes(), "0000-00-00"),
        Base::Timestamp => return without_zone(text),
        Base::Timestamptz => without_zone(text).is_some(),
        Base::Bytes | Base::Json | Base::Jsonb => false,
    };
    is_certain.then_some(text)
}

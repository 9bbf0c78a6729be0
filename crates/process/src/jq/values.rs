//! Converts between JSON and jaq's values, since jaq's own reader and writer allow more than JSON.

use std::fmt::Write;

use bytes::Bytes;
use jaq_json::{Map, Num, Val};
use jiter::{Jiter, Peek};
use offtake_formats::{check_json, push_json_string};

use crate::error::StepError;

const MAX_DEPTH: usize = 200;
/// Saves a typical record's object from growing step by step.
const USUAL_FIELDS: usize = 14;

pub fn read_json(json: &[u8]) -> Result<Val, StepError> {
    read_shared(&Bytes::copy_from_slice(json)).map_or_else(|| read_by_jaq(json), Ok)
}

fn read_by_jaq(json: &[u8]) -> Result<Val, StepError> {
    // jaq reads more than JSON, and to any depth.
    jaq_json::read::parse_single(check_json(json)?.as_bytes()).map_err(|error| StepError::JqInput {
        reason: error.to_string().into(),
    })
}

/// In one pass, with strings that share `json`. It gives up on whatever is out of the ordinary.
fn read_shared(json: &Bytes) -> Option<Val> {
    let mut parser = Jiter::new(json);
    let first = parser.peek().ok()?;
    let value = read_value(json, &mut parser, first, 0)?;
    parser.finish().is_ok().then_some(value)
}

fn read_value(json: &Bytes, parser: &mut Jiter<'_>, peek: Peek, depth: usize) -> Option<Val> {
    // A string with escapes lies in the parser's own buffer.
    let string = |text: &str| {
        if json.as_ptr_range().contains(&text.as_ptr()) {
            Val::utf8_str(json.slice_ref(text.as_bytes()))
        } else {
            Val::utf8_str(text.as_bytes().to_vec())
        }
    };
    Some(match peek {
        _ if depth >= MAX_DEPTH => return None,
        Peek::Null => parser.known_null().map(|()| Val::Null).ok()?,
        Peek::True | Peek::False => Val::Bool(parser.known_bool(peek).ok()?),
        Peek::String => string(parser.known_str().ok()?),
        Peek::Array => {
            let (mut elements, mut next) = (Vec::new(), parser.known_array().ok()?);
            while let Some(peek) = next {
                elements.push(read_value(json, parser, peek, depth + 1)?);
                next = parser.array_step().ok()?;
            }
            Val::Arr(elements.into())
        }
        Peek::Object => {
            let capacity = if depth == 0 { USUAL_FIELDS } else { 0 };
            let mut fields = Map::with_capacity_and_hasher(capacity, Default::default());
            let mut next = parser.known_object().ok()?.map(string);
            while let Some(name) = next {
                let peek = parser.peek().ok()?;
                fields.insert(name, read_value(json, parser, peek, depth + 1)?);
                next = parser.next_key().ok()?.map(string);
            }
            Val::obj(fields)
        }
        _ => {
            let digits = str::from_utf8(parser.next_number_bytes().ok()?).ok()?;
            let is_whole = !digits.contains(['.', 'e', 'E']);
            Val::Num(if is_whole {
                Num::from_str_radix(digits, 10)?
            } else {
                Num::Dec(digits.to_owned().into())
            })
        }
    })
}

pub fn text_or_bytes(bytes: &[u8]) -> Val {
    if str::from_utf8(bytes).is_ok() {
        Val::utf8_str(bytes.to_vec())
    } else {
        Val::byte_str(bytes.to_vec())
    }
}

/// Unlike jaq's own writer, this refuses what is not JSON.
pub fn write_json(out: &mut String, value: &Val) -> Result<(), &'static str> {
    write_value(out, value, 0, usize::MAX)
}

/// Gives up once `out` is past `max_bytes`. Values share their parts, so a small one can have a
/// huge text.
pub fn write_value(
    out: &mut String,
    value: &Val,
    depth: usize,
    max_bytes: usize,
) -> Result<(), &'static str> {
    match value {
        _ if out.len() > max_bytes => return Err("it is too large"),
        _ if depth > MAX_DEPTH => return Err("it nests deeper than the limit of 200"),
        Val::Num(Num::Float(float)) if !float.is_finite() => {
            return Err("a number is infinite or NaN");
        }
        Val::Null => out.push_str("null"),
        Val::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
        Val::Num(Num::Dec(digits)) => out.push_str(digits),
        Val::Num(number) => write!(out, "{number}").map_err(|_| "a number cannot be written")?,
        Val::TStr(bytes) | Val::BStr(bytes) => push_json_string(
            out,
            str::from_utf8(bytes)
                .map_err(|_| "a string is not UTF-8; pass it through `@base64`")?,
        ),
        Val::Arr(elements) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                write_value(out, element, depth + 1, max_bytes)?;
            }
            out.push(']');
        }
        Val::Obj(fields) => {
            out.push('{');
            for (index, (name, field)) in fields.iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                if !matches!(name, Val::TStr(_)) {
                    return Err("an object's key is no string");
                }
                write_value(out, name, depth, max_bytes)?;
                out.push(':');
                write_value(out, field, depth + 1, max_bytes)?;
            }
            out.push('}');
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_reader_agrees_with_jaq_or_gives_up() {
        let sample = r#"{"a":[1,-0,2.50,1E400,123456789012345678901234567890,true,null],"":"","\u00e9\n":"é\ud83d\ude00","a":{"b":[]}} "#;
        let (mut draw, mut read) = (fastrand::Rng::with_seed(1), 0);
        for changes in (0..4).cycle().take(20_000) {
            let mut json = sample.as_bytes().to_vec();
            for _ in 0..changes {
                let (at, byte) = (
                    draw.usize(..json.len()),
                    draw.choice(b"{}[],:\"\\-+.eE019udNI \0\xff").unwrap(),
                );
                json.splice(at..at + draw.usize(..2), draw.bool().then_some(*byte));
            }
            if let Some(value) = read_shared(&json.clone().into()) {
                assert_eq!(
                    format!("{:?}", Ok::<_, String>(value)),
                    format!("{:?}", read_by_jaq(&json))
                );
                read += 1;
            }
        }
        assert!((5_000..15_000).contains(&read), "{read}");
    }

    #[test]
    fn the_limit_of_nesting_is_that_of_all_json() {
        for depth in [
            MAX_DEPTH - 1,
            MAX_DEPTH,
            MAX_DEPTH + 1,
            MAX_DEPTH + 2,
            1_000_000,
        ] {
            let json = "[".repeat(depth) + &"]".repeat(depth);
            assert_eq!(
                read_json(json.as_bytes()).is_ok(),
                check_json(json.as_bytes()).is_ok(),
                "{depth}"
            );
        }
    }
}

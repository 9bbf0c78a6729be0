//! Typed values as text, and as JSON whose numbers are exact.
//!
//! Times become RFC 3339 text, decimals become numbers, and bytes become text of the form `\x00ff`.

use std::fmt::Write;

use crate::json::close;
use crate::time_text::{push_date, push_timestamp, timestamp_text};
use crate::{Value, check_json, push_json_string};

/// What text that holds JSON becomes within other JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Embedding {
    AsText,
    AsJson,
}

/// Appends the value without quotes.
pub fn push_text(out: &mut String, value: Value<'_>) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(truth) => out.push_str(if truth { "true" } else { "false" }),
        Value::Number(text) | Value::Text(text) | Value::JsonText(text) | Value::Json(text) => {
            out.push_str(text)
        }
        Value::Integer(number) => out.push_str(itoa::Buffer::new().format(number)),
        Value::Float32(number) => push_float(out, number),
        Value::Float64(number) => push_float(out, number),
        Value::Date(days) => push_date(out, days),
        Value::Instant(micros) => out.push_str(&timestamp_text(micros)),
        Value::Timestamp(micros, nanos) => push_timestamp(out, micros, nanos),
        Value::Bytes(bytes) => out.push_str(&String::from_utf8_lossy(bytes)),
        Value::Binary(bytes) => out.extend("\\x".chars().chain(crate::binary::hex(bytes))),
        Value::Nested(_) => push_json(out, value, Embedding::AsText),
    }
}

/// The shortest digits that read back as this very float.
fn push_float<F: Into<f64> + std::fmt::Debug + Copy>(out: &mut String, number: F) {
    match number.into() {
        finite if finite.is_finite() => drop(write!(out, "{number:?}")),
        special if special.is_nan() => out.push_str("NaN"),
        infinite if infinite > 0.0 => out.push_str("Infinity"),
        _ => out.push_str("-Infinity"),
    }
}

/// Recurses as deep as the value nests, which its decoder has bounded.
pub fn push_json(out: &mut String, value: Value<'_>, embedding: Embedding) {
    match value {
        Value::Nested(list) if list.is_list() => {
            out.push('[');
            for element in list.values() {
                push_json(out, element, embedding);
                out.push(',');
            }
            close(out, ']');
        }
        Value::Nested(object) => {
            out.push('{');
            for (name, field) in object.fields() {
                push_json_string(out, name);
                out.push(':');
                push_json(out, field, embedding);
                out.push(',');
            }
            close(out, '}');
        }
        Value::JsonText(text)
            if embedding == Embedding::AsJson
                && let Ok(json) = check_json(text.as_bytes()) =>
        {
            out.push_str(json)
        }
        Value::Text(text) | Value::JsonText(text) => push_json_string(out, text),
        Value::Null | Value::Bool(_) | Value::Json(_) => push_text(out, value),
        _ if value.is_number() => push_text(out, value),
        Value::Bytes(_) | Value::Binary(_) => {
            let mut text = String::new();
            push_text(&mut text, value);
            push_json_string(out, &text);
        }
        _ => {
            out.push('"');
            push_text(out, value);
            out.push('"');
        }
    }
}

//! Kafka Connect's `{"schema": ..., "payload": ...}`: the payload, with its logical types made
//! plain.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::{Jiter, Peek};
use offtake_core::text::excerpt;
use offtake_schema::{DeclaredTypes, InferredType};
use serde_json::Value as Json;

use super::logical::{LogicalType, push_bytes, push_decimal};
use super::output::close;
use crate::error::FormatError;
use crate::json::{json_fields, with_value};
use crate::{Value, push_json_string};

#[derive(Default)]
enum ConnectType {
    /// Copied as it is written.
    #[default]
    Unknown,
    Plain(InferredType),
    Bytes,
    LogicalType(LogicalType),
    Struct(Vec<(String, ConnectType)>),
    Array(Box<ConnectType>),
    Map(Box<ConnectType>),
}

/// Remembers the last schema, which the next record mostly repeats.
#[derive(Default)]
pub struct ConnectEnvelopes {
    schema: String,
    connect_type: ConnectType,
}

/// A test that costs the plain path next to nothing. Connect always writes the schema first.
#[inline]
pub fn may_be_envelope(json: &str) -> bool {
    json.trim_ascii_start()
        .strip_prefix('{')
        .is_some_and(|rest| rest.trim_ascii_start().starts_with("\"schema\""))
}

fn after<'a>(text: &'a str, tokens: &[&str]) -> Option<&'a str> {
    tokens
        .iter()
        .try_fold(text.trim_ascii_start(), |rest, token| {
            Some(rest.strip_prefix(token)?.trim_ascii_start())
        })
}

/// The value that `text` starts with, and what follows it.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut parser = Jiter::new(text.as_bytes());
    parser.next_skip().ok()?;
    text.split_at_checked(parser.current_index())
}

impl ConnectEnvelopes {
    /// Puts the payload into `out`, and returns false if `json` is no envelope.
    pub fn open(&mut self, json: &str, out: &mut String) -> Result<bool, Box<FormatError>> {
        let Some(payload) = self.payload(json) else {
            return Ok(false);
        };
        out.clear();
        let mut parser = Jiter::new(payload.as_bytes());
        let written = parser
            .peek()
            .map_err(PayloadError::from)
            .and_then(|peek| write(&self.connect_type, &mut parser, peek, payload, out));
        written.map(|()| true).map_err(|PayloadError(reason)| {
            FormatError::NotConnectPayload {
                reason,
                excerpt: excerpt(payload.as_bytes()),
            }
            .into()
        })
    }

    fn payload<'a>(&mut self, json: &'a str) -> Option<&'a str> {
        let rest = after(json, &["{", "\"schema\"", ":"])?;
        let rest = match rest.strip_prefix(&self.schema) {
            Some(rest) if !self.schema.is_empty() => rest,
            _ => {
                let (text, rest) = split_value(rest)?;
                let schema = serde_json::from_str::<Json>(text).ok();
                let schema =
                    schema.filter(|schema| schema.is_null() || schema["type"].is_string())?;
                self.schema = text.to_owned();
                self.connect_type = parse_type(&schema);
                rest
            }
        };
        let (payload, rest) = split_value(after(rest, &[",", "\"payload\"", ":"])?)?;
        after(rest, &["}"])?.is_empty().then_some(payload)
    }

    /// Of the schema that was opened last.
    pub fn declared_types(&self, within: Option<&str>) -> Option<DeclaredTypes> {
        let connect_type = match (within, &self.connect_type) {
            (Some(name), ConnectType::Struct(fields)) => {
                &fields.iter().find(|(field, _)| field == name)?.1
            }
            (_, connect_type) => connect_type,
        };
        let ConnectType::Struct(fields) = connect_type else {
            return None;
        };
        let column_type = |connect_type: &ConnectType| match connect_type {
            ConnectType::Plain(plain) => *plain,
            ConnectType::Bytes => InferredType::Bytes,
            ConnectType::LogicalType(logical) => logical.column_type(),
            _ => InferredType::Json,
        };
        Some(
            fields
                .iter()
                .map(|(name, connect_type)| (name.clone(), column_type(connect_type)))
                .collect(),
        )
    }
}

fn parse_type(schema: &Json) -> ConnectType {
    let scale = schema["parameters"]["scale"]
        .as_str()
        .and_then(|scale| scale.parse().ok())
        .unwrap_or(0);
    if let Some(name) = schema["name"].as_str()
        && name.contains('.')
        && let Some(logical) = LogicalType::named(name, scale)
    {
        return ConnectType::LogicalType(logical);
    }
    match schema["type"].as_str().unwrap_or_default() {
        "struct" => {
            let field = |field: &Json| {
                (
                    field["field"].as_str().unwrap_or_default().to_owned(),
                    parse_type(field),
                )
            };
            ConnectType::Struct(
                schema["fields"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(field)
                    .collect(),
            )
        }
        "array" => ConnectType::Array(parse_type(&schema["items"]).into()),
        "map" => ConnectType::Map(parse_type(&schema["values"]).into()),
        "bytes" => ConnectType::Bytes,
        "boolean" => ConnectType::Plain(InferredType::Bool),
        "string" => ConnectType::Plain(InferredType::Text),
        "float" | "double" => ConnectType::Plain(InferredType::Number),
        "int8" | "int16" | "int32" | "int64" => ConnectType::Plain(InferredType::Integer),
        _ => ConnectType::Unknown,
    }
}

struct PayloadError(String);

impl<E: ToString> From<E> for PayloadError {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

fn base64(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|_| format!("`{}` is not base64", excerpt(text.as_bytes())))
}

/// Appends the number that `{"scale": ..., "value": ...}` stands for.
pub fn push_variable_decimal(out: &mut String, object: &str) -> Result<(), String> {
    let (mut scale, mut unscaled) = (None, None);
    let _ = json_fields(object, |name, value| match (name, value) {
        ("scale", Value::Number(digits)) => scale = digits.parse().ok(),
        ("value", Value::Text(text)) => unscaled = Some(base64(text)),
        _ => {}
    });
    let (scale, unscaled) = scale
        .zip(unscaled)
        .ok_or("it is no decimal of `scale` and `value`")?;
    push_decimal(out, &unscaled?, scale)
}

/// Recurses only as deep as the schema, which serde_json has bounded.
fn write(
    connect_type: &ConnectType,
    parser: &mut Jiter<'_>,
    peek: Peek,
    text: &str,
    out: &mut String,
) -> Result<(), PayloadError> {
    match (connect_type, peek) {
        (ConnectType::Struct(_) | ConnectType::Map(_), Peek::Object) => {
            out.push('{');
            let (mut next, mut index) = (parser.known_object()?, 0);
            while let Some(name) = next {
                push_json_string(out, name);
                out.push(':');
                let inner = match connect_type {
                    ConnectType::Map(values) => Some(&**values),
                    // Fields mostly come in the schema's order.
                    ConnectType::Struct(fields) => fields
                        .get(index)
                        .into_iter()
                        .chain(fields)
                        .find(|(known, _)| known == name)
                        .map(|field| &field.1),
                    _ => None,
                };
                let peek = parser.peek()?;
                write(
                    inner.unwrap_or(&ConnectType::Unknown),
                    parser,
                    peek,
                    text,
                    out,
                )?;
                out.push(',');
                next = parser.next_key()?;
                index += 1;
            }
            close(out, '}');
        }
        (ConnectType::Array(items), Peek::Array) => {
            out.push('[');
            let mut next = parser.known_array()?;
            while let Some(peek) = next {
                write(items, parser, peek, text, out)?;
                out.push(',');
                next = parser.array_step()?;
            }
            close(out, ']');
        }
        _ => with_value(parser, text, peek, |value| {
            write_leaf(connect_type, value, out)
        })??,
    }
    Ok(())
}

fn write_leaf(
    connect_type: &ConnectType,
    value: Value<'_>,
    out: &mut String,
) -> Result<(), String> {
    match (connect_type, value) {
        (ConnectType::Bytes, Value::Text(text)) => push_bytes(out, &base64(text)?),
        (ConnectType::LogicalType(LogicalType::Decimal(scale)), Value::Text(text)) => {
            push_decimal(out, &base64(text)?, *scale)?
        }
        (ConnectType::LogicalType(LogicalType::VariableDecimal), Value::Json(object)) => {
            push_variable_decimal(out, object)?
        }
        (ConnectType::LogicalType(logical), Value::Number(digits))
            if let Ok(number) = digits.parse() =>
        {
            logical.push_number(out, number)?
        }
        (_, Value::Text(text)) => push_json_string(out, text),
        _ => out.push_str(&value.to_text().unwrap_or_default()),
    }
    Ok(())
}

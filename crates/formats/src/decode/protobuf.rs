//! Protobuf messages as JSON, with fields named as in the schema.

use std::fmt::Write;

use offtake_core::EpochUnit;
use offtake_core::text::{excerpt, printable};
use offtake_schema::{DeclaredTypes, InferredType};
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

use super::avro::long;
use super::limits::{MAX_DEPTH, MAX_JSON_BYTES};
use super::logical::{
    LogicalType, push_bytes, push_decimal, push_float, push_instant, push_integer,
};
use super::output::close;
use crate::error::FormatError;
use crate::push_json_string;

/// The indexes that lead to a message within its file, and what follows them.
pub fn message_path(mut bytes: &[u8]) -> Result<(Vec<usize>, &[u8]), Box<FormatError>> {
    let mut index = || {
        long(&mut bytes)
            .ok()
            .and_then(|index| usize::try_from(index).ok())
    };
    let path = index()
        .filter(|&count| count <= MAX_DEPTH)
        .and_then(|count| (0..count).map(|_| index()).collect());
    Ok((
        path.ok_or_else(|| Box::new(FormatError::NoMessageIndex))?,
        bytes,
    ))
}

pub fn framed_message<'a>(
    file: &FileDescriptor,
    bytes: &'a [u8],
) -> Result<(MessageDescriptor, &'a [u8]), Box<FormatError>> {
    let (path, body) = message_path(bytes)?;
    let outermost = file.messages().nth(path.first().copied().unwrap_or(0));
    let message = path.iter().skip(1).fold(outermost, |outer, &index| {
        outer?.child_messages().nth(index)
    });
    Ok((
        message.ok_or_else(|| Box::new(FormatError::UnknownMessageIndex))?,
        body,
    ))
}

pub fn to_json(
    descriptor: &MessageDescriptor,
    bytes: &[u8],
    out: &mut String,
) -> Result<(), Box<FormatError>> {
    // prost stops at 100 levels, which bounds the recursion below.
    let message = DynamicMessage::decode(descriptor.clone(), bytes)
        .map_err(|error| printable(&error.to_string()));
    message
        .and_then(|message| push_message(out, &message))
        .map_err(|reason| {
            let message_type = descriptor.full_name().to_owned();
            FormatError::NotProtobuf {
                message_type,
                reason,
                excerpt: excerpt(bytes),
            }
            .into()
        })
}

/// The field that a well-known message stands for.
fn wrapped_field(message: &MessageDescriptor) -> Option<prost_reflect::FieldDescriptor> {
    let name = message.full_name().strip_prefix("google.protobuf.")?;
    let is_wrapper = name == "Struct" || (name.ends_with("Value") && message.fields().len() == 1);
    if is_wrapper {
        message.get_field(1)
    } else {
        None
    }
}

fn push_message(out: &mut String, message: &DynamicMessage) -> Result<(), String> {
    if out.len() > MAX_JSON_BYTES {
        return Err("it grows past the limit of 256 MiB".into());
    }
    let descriptor = message.descriptor();
    let number = |field| {
        let value = message.get_field_by_number(field);
        value
            .and_then(|value| value.as_i64().or(value.as_i32().map(i64::from)))
            .map_or(0, i128::from)
    };
    let push_clock = |out: &mut String, seconds: i128, nanos: i128| {
        let (unit, count) = match nanos % 1000 {
            0 => (EpochUnit::Micros, seconds * 1_000_000 + nanos / 1000),
            _ => (EpochUnit::Nanos, seconds * 1_000_000_000 + nanos),
        };
        LogicalType::Clock(unit).push_number(
            out,
            count.try_into().map_err(|_| "a duration is out of range")?,
        )
    };
    match descriptor.full_name() {
        "google.protobuf.Timestamp" => push_instant(
            out,
            number(1) * 1_000_000 + number(2).div_euclid(1000),
            number(2).rem_euclid(1000) as u32,
        )?,
        "google.protobuf.Duration" => push_clock(out, number(1), number(2))?,
        "google.type.TimeOfDay" => push_clock(
            out,
            number(1) * 3600 + number(2) * 60 + number(3),
            number(4),
        )?,
        "google.type.Date" => drop(write!(
            out,
            "\"{:04}-{:02}-{:02}\"",
            number(1),
            number(2),
            number(3)
        )),
        "confluent.type.Decimal" => {
            let unscaled = message
                .get_field_by_number(1)
                .and_then(|value| value.as_bytes().cloned());
            push_decimal(out, &unscaled.unwrap_or_default(), number(3) as i64)?
        }
        "google.protobuf.Value" => match message
            .fields()
            .find(|(field, _)| field.name() != "null_value")
        {
            Some((field, value)) => push_value(out, value, &field.kind())?,
            None => out.push_str("null"),
        },
        _ if let Some(field) = wrapped_field(&descriptor) => {
            push_value(out, &message.get_field(&field), &field.kind())?
        }
        _ => {
            out.push('{');
            for field in descriptor.fields() {
                push_json_string(out, field.name());
                out.push(':');
                let has_default = field.field_descriptor_proto().default_value.is_some();
                if field.supports_presence() && !message.has_field(&field) && !has_default {
                    out.push_str("null");
                } else {
                    push_value(out, &message.get_field(&field), &field.kind())?;
                }
                out.push(',');
            }
            close(out, '}');
        }
    }
    Ok(())
}

fn push_value(out: &mut String, value: &Value, kind: &Kind) -> Result<(), String> {
    match value {
        Value::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
        Value::I32(number) => push_integer(out, *number),
        Value::I64(number) => push_integer(out, *number),
        Value::U32(number) => push_integer(out, *number),
        Value::U64(number) => push_integer(out, *number),
        Value::F32(number) => push_float(out, *number),
        Value::F64(number) => push_float(out, *number),
        Value::String(text) => push_json_string(out, text),
        Value::Bytes(bytes) => push_bytes(out, bytes),
        Value::EnumNumber(number) => {
            match kind.as_enum().and_then(|values| values.get_value(*number)) {
                Some(known) => push_json_string(out, known.name()),
                None => push_integer(out, *number),
            }
        }
        Value::Message(message) => push_message(out, message)?,
        Value::List(items) => {
            out.push('[');
            for item in items {
                push_value(out, item, kind)?;
                out.push(',');
            }
            close(out, ']');
        }
        Value::Map(entries) => {
            let kind = kind
                .as_message()
                .map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
            // Sorted, so that one message always gives one text.
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            out.push('{');
            for (key, value) in entries {
                if let MapKey::String(key) = key {
                    push_json_string(out, key);
                } else {
                    out.push('"');
                    push_value(out, &key.clone().into(), &Kind::Bool)?;
                    out.push('"');
                }
                out.push(':');
                push_value(out, value, &kind)?;
                out.push(',');
            }
            close(out, '}');
        }
    }
    Ok(())
}

fn column_type(kind: &Kind) -> InferredType {
    match kind {
        Kind::Bool => InferredType::Bool,
        Kind::Double | Kind::Float | Kind::Uint64 | Kind::Fixed64 => InferredType::Number,
        Kind::String | Kind::Enum(_) => InferredType::Text,
        Kind::Bytes => InferredType::Bytes,
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Timestamp" => InferredType::Timestamp,
            "google.protobuf.Duration" | "google.type.TimeOfDay" => InferredType::Text,
            "google.type.Date" => InferredType::Date,
            "confluent.type.Decimal" => InferredType::Number,
            _ => wrapped_field(message)
                .filter(|field| field.kind().as_message().is_none())
                .map_or(InferredType::Json, |field| column_type(&field.kind())),
        },
        _ => InferredType::Integer,
    }
}

pub fn declared_types(message: &MessageDescriptor, within: Option<&str>) -> Option<DeclaredTypes> {
    if let Some(name) = within {
        return declared_types(message.get_field_by_name(name)?.kind().as_message()?, None);
    }
    let declared = |field: prost_reflect::FieldDescriptor| {
        (
            field.name().to_owned(),
            if field.is_list() {
                InferredType::Json
            } else {
                column_type(&field.kind())
            },
        )
    };
    Some(message.fields().map(declared).collect())
}

//! Protobuf messages, with fields named as in the schema.

use std::sync::Arc;

use offtake_core::text::{excerpt, printable};
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

use super::avro::long;
use super::decimal::push_decimal;
use super::limits::{MAX_DECODED_BYTES, MAX_DEPTH};
use super::logical::{push_nanos_as_clock, push_nanos_as_instant};
use super::protobuf_types::{message_type, wrapped_field};
use crate::document::{Document, Item, Pushed, Shape};
use crate::error::FormatError;

/// Takes the indexes that lead to a message within its file off the front.
pub fn take_message_path(bytes: &mut &[u8]) -> Result<Vec<usize>, Box<FormatError>> {
    let mut index = || {
        long(bytes)
            .ok()
            .and_then(|index| usize::try_from(index).ok())
    };
    let path = index()
        .filter(|&count| count <= MAX_DEPTH)
        .and_then(|count| (0..count).map(|_| index()).collect());
    path.ok_or_else(|| Box::new(FormatError::NoMessageIndex))
}

/// Only the messages that the file writes out count, and not those that stand for maps' entries.
pub fn message_at(file: &FileDescriptor, path: &[usize]) -> Option<MessageDescriptor> {
    let outermost = file.messages().nth(path.first().copied().unwrap_or(0));
    path.iter().skip(1).fold(outermost, |outer, &index| {
        let outer = outer?;
        let mut written = outer.child_messages().filter(|child| !child.is_map_entry());
        written.nth(index)
    })
}

/// One message of a schema, ready to be read.
pub struct ProtobufMessage {
    descriptor: MessageDescriptor,
    shape: Arc<Shape>,
}

impl ProtobufMessage {
    pub fn new(descriptor: MessageDescriptor) -> Self {
        let types = message_type(&descriptor);
        Self {
            descriptor,
            shape: Arc::new(Shape {
                types: types.into(),
                names: Vec::new(),
            }),
        }
    }

    pub fn read(&self, bytes: &[u8], out: &mut Document) -> Result<(), Box<FormatError>> {
        out.begin(&self.shape);
        // prost stops at 100 levels, which bounds the recursion below.
        DynamicMessage::decode(self.descriptor.clone(), bytes)
            .map_err(|error| printable(&error.to_string()))
            .and_then(|message| Ok(push_message(out, &message)?))
            .map_err(|reason| {
                Box::new(FormatError::NotProtobuf {
                    message_type: self.descriptor.full_name().to_owned(),
                    reason,
                    excerpt: excerpt(bytes),
                })
            })
    }
}

fn push_message(out: &mut Document, message: &DynamicMessage) -> Pushed {
    let descriptor = message.descriptor();
    let field = |number| message.get_field_by_number(number);
    let number = |index| {
        field(index)
            .and_then(|value| value.as_i64().or(value.as_i32().map(i64::from)))
            .map_or(0, i128::from)
    };
    let nanos = |seconds: i128, nanos: i128| seconds * 1_000_000_000 + nanos;
    match descriptor.full_name() {
        "google.protobuf.Timestamp" => push_nanos_as_instant(out, nanos(number(1), number(2)))?,
        "google.protobuf.Duration" => push_nanos_as_clock(out, nanos(number(1), number(2)))?,
        "google.type.TimeOfDay" => {
            let seconds = number(1) * 3600 + number(2) * 60 + number(3);
            push_nanos_as_clock(out, nanos(seconds, number(4)))?
        }
        "google.type.Date" => out.push_text(&format!(
            "{:04}-{:02}-{:02}",
            number(1),
            number(2),
            number(3)
        )),
        "confluent.type.Decimal" => {
            let unscaled = field(1).and_then(|value| value.as_bytes().cloned());
            push_decimal(out, &unscaled.unwrap_or_default(), number(3) as i64)?
        }
        "google.protobuf.Value" => match message
            .fields()
            .find(|(field, _)| field.name() != "null_value")
        {
            Some((field, value)) => push_value(out, value, &field.kind())?,
            None => out.push(Item::Null),
        },
        _ if let Some(field) = wrapped_field(&descriptor) => {
            push_value(out, &message.get_field(&field), &field.kind())?
        }
        _ => {
            let start = out.open();
            for field in descriptor.fields() {
                out.own_name(field.name());
                let has_default = field.field_descriptor_proto().default_value.is_some();
                if field.supports_presence() && !message.has_field(&field) && !has_default {
                    out.push(Item::Null);
                } else {
                    push_value(out, &message.get_field(&field), &field.kind())?;
                }
            }
            out.close_object(start);
        }
    }
    Ok(())
}

fn push_value(out: &mut Document, value: &Value, kind: &Kind) -> Pushed {
    // One byte of input can stand for a message's defaults, or for an enum's name.
    if out.size() > MAX_DECODED_BYTES {
        return Err("it grows past the limit of 256 MiB");
    }
    match value {
        Value::I32(number) => out.push(Item::Integer((*number).into())),
        Value::I64(number) => out.push(Item::Integer(*number)),
        Value::U32(number) => out.push(Item::Integer((*number).into())),
        Value::U64(number) => out.push_value(crate::Value::Number(&number.to_string())),
        Value::Bool(truth) => out.push(Item::Bool(*truth)),
        Value::F32(number) => out.push(Item::Float32(*number)),
        Value::F64(number) => out.push(Item::Float64(*number)),
        Value::String(text) => out.push_text(text),
        Value::Bytes(bytes) => out.push_binary(bytes),
        Value::EnumNumber(number) => {
            match kind.as_enum().and_then(|values| values.get_value(*number)) {
                Some(known) => out.push_text(known.name()),
                None => out.push(Item::Integer((*number).into())),
            }
        }
        Value::Message(message) => push_message(out, message)?,
        Value::List(items) => {
            let start = out.open();
            for item in items {
                push_value(out, item, kind)?;
            }
            out.close_list(start);
        }
        Value::Map(entries) => {
            let kind = kind
                .as_message()
                .map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
            // Sorted, so that one message always gives one text.
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let start = out.open();
            for (key, value) in entries {
                out.own_name(&key_text(key));
                push_value(out, value, &kind)?;
            }
            out.close_object(start);
        }
    }
    Ok(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::String(text) => text.clone(),
        MapKey::Bool(truth) => truth.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
    }
}

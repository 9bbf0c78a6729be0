//! The types that a Protobuf message declares, with the parameters that Confluent's converter adds.

use offtake_schema::{Field, Type};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value as Json;

use super::annotation::{decimal, number, time, timestamp};
use super::connect::primitive;
use super::limits::{MAX_DEPTH, MAX_TYPES};

pub fn message_type(message: &MessageDescriptor) -> Type {
    TypeWalk::default().message(message, &Json::Null)
}

/// The field that a well-known message stands for.
pub fn wrapped_field(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    let name = message.full_name().strip_prefix("google.protobuf.")?;
    let is_wrapper = name == "Struct" || (name.ends_with("Value") && message.fields().len() == 1);
    if is_wrapper {
        message.get_field(1)
    } else {
        None
    }
}

#[derive(Default)]
struct TypeWalk {
    /// The messages that lead to the present one, since one may hold itself.
    within: Vec<MessageDescriptor>,
    visited: usize,
}

impl TypeWalk {
    fn message(&mut self, message: &MessageDescriptor, parameters: &Json) -> Type {
        match message.full_name() {
            "google.protobuf.Timestamp" => return timestamp(9, true),
            "google.protobuf.Duration" => return Type::Interval,
            "google.type.TimeOfDay" => return time(9, false),
            "google.type.Date" => return Type::Date,
            "confluent.type.Decimal" => {
                let scale = number(&parameters["scale"]);
                let precision = number(&parameters["precision"]);
                return scale.map_or(Type::NUMBER, |scale| decimal(precision, scale).0);
            }
            "google.protobuf.Value" | "google.protobuf.ListValue" | "google.protobuf.Struct" => {
                return Type::Any;
            }
            _ => {}
        }
        if self.within.contains(message)
            || self.within.len() > MAX_DEPTH
            || self.visited > MAX_TYPES
        {
            return Type::Any;
        }
        self.within.push(message.clone());
        let kind = match wrapped_field(message) {
            Some(field) => self.field(&field),
            None => {
                let field = |field: FieldDescriptor| Field::new(field.name(), self.field(&field));
                Type::Struct(message.fields().map(field).collect())
            }
        };
        self.within.pop();
        kind
    }

    fn field(&mut self, field: &FieldDescriptor) -> Type {
        self.visited += 1;
        let parameters = parameters(field);
        let kind = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                return Type::Map(self.field(&entry.map_entry_value_field()).into());
            }
            Kind::Message(message) => self.message(&message, &parameters),
            Kind::Bool => Type::Bool,
            Kind::Float => Type::Float32,
            Kind::Double => Type::Float64,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
                let narrower = parameters["connect.type"].as_str().and_then(primitive);
                narrower.unwrap_or(Type::Integer(4))
            }
            Kind::Uint32 | Kind::Fixed32 | Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
                Type::Integer(8)
            }
            Kind::Uint64 | Kind::Fixed64 => Type::decimal(20, 0),
            Kind::String => Type::TEXT,
            Kind::Bytes => Type::Bytes,
            Kind::Enum(_) if self.visited > MAX_TYPES => Type::TEXT,
            Kind::Enum(symbols) => Type::Enum(
                symbols
                    .values()
                    .map(|value| value.name().to_owned())
                    .collect(),
            ),
        };
        self.visited += kind.weight_of_names();
        if field.is_list() {
            Type::Array(kind.into())
        } else {
            kind
        }
    }
}

/// Those of the field's `confluent.field_meta`.
fn parameters(field: &FieldDescriptor) -> Json {
    let options = field.options();
    let meta = options
        .extensions()
        .find(|(extension, _)| extension.full_name() == "confluent.field_meta");
    let parameters = meta.and_then(|(_, meta)| meta.as_message()?.get_field_by_name("params"));
    let entries = parameters.iter().filter_map(|map| map.as_map()).flatten();
    entries
        .filter_map(|(name, value)| Some((name.as_str()?, value.as_str()?)))
        .collect()
}

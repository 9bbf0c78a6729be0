//! Kafka Connect's `{"schema": ..., "payload": ...}`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiter::Jiter;
use offtake_schema::{Field, Type};
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::annotation::Annotation;
use super::typed_json::{Reading, TypeAndReading, TypedJson};
use crate::document::Shape;

/// How many schemas are remembered, for records of several topics that come mixed.
const MAX_REMEMBERED: usize = 8;
/// Of the text of the schemas that the process keeps compiled. It is enough for a thousand tables.
const MAX_SHARED_BYTES: usize = 4 << 20;

/// A null schema says nothing.
type Compiled = Option<Arc<TypedJson>>;

/// A worker's chunk has few records, so it would spend much of its time compiling their schemas.
static SHARED: Mutex<SharedSchemas> = Mutex::new(SharedSchemas {
    by_text: BTreeMap::new(),
    bytes: 0,
});

struct SharedSchemas {
    by_text: BTreeMap<String, Compiled>,
    bytes: usize,
}

/// `None` if the text is no schema.
fn compiled(text: &str) -> Option<Compiled> {
    if let Some(known) = SHARED.lock().by_text.get(text) {
        return Some(known.clone());
    }
    // Its limit of 128 levels bounds the recursion of `compile`.
    let compiled = match serde_json::from_str(text).ok()? {
        Json::Null => None,
        schema if schema["type"].is_string() => {
            Some(Arc::new(TypedJson::new(|shape| compile(shape, &schema))))
        }
        _ => return None,
    };
    let shared = &mut *SHARED.lock();
    // Even a short one takes some room.
    shared.bytes += text.len().max(1024);
    if shared.bytes > MAX_SHARED_BYTES {
        shared.by_text.clear();
        shared.bytes = 0;
    } else {
        shared.by_text.insert(text.to_owned(), compiled.clone());
    }
    Some(compiled)
}

/// Remembers the latest schemas, which the next records mostly repeat.
#[derive(Default)]
pub struct Envelopes {
    /// Each with its text, the latest first.
    schemas: Vec<(String, Compiled)>,
}

/// A test that costs the plain path next to nothing.
#[inline]
pub fn may_be_envelope(json: &str) -> bool {
    let first = json.trim_ascii_start().strip_prefix('{');
    first
        .map(str::trim_ascii_start)
        .is_some_and(|rest| rest.starts_with("\"schema\"") || rest.starts_with("\"payload\""))
}

/// JSON's own white space, which has no form feed.
const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

fn after<'a>(text: &'a str, tokens: &[&str]) -> Option<&'a str> {
    tokens
        .iter()
        .try_fold(text.trim_start_matches(SPACE), |rest, token| {
            Some(rest.strip_prefix(token)?.trim_start_matches(SPACE))
        })
}

/// The value that `text` starts with, and what follows it.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut parser = Jiter::new(text.as_bytes());
    parser.next_skip().ok()?;
    text.split_at_checked(parser.current_index())
}

impl Envelopes {
    /// The payload and its schema, if `json` is an envelope. With `is_expected`, all after `payload`
    /// is taken for it unchecked, which saves a pass where other JSON would be refused anyway.
    pub fn open<'a>(
        &mut self,
        json: &'a str,
        is_expected: bool,
    ) -> Option<(&'a str, Option<&TypedJson>)> {
        let (payload, rest) = match after(json, &["{", "\"schema\"", ":"]) {
            Some(rest) => {
                let rest = after(self.take_schema(rest)?, &[",", "\"payload\"", ":"])?;
                if is_expected {
                    let payload = rest.trim_end_matches(SPACE).strip_suffix('}')?;
                    (payload.trim_end_matches(SPACE), "}")
                } else {
                    split_value(rest)?
                }
            }
            None => {
                let (payload, rest) = split_value(after(json, &["{", "\"payload\"", ":"])?)?;
                let rest = after(rest, &[",", "\"schema\"", ":"])?;
                (payload, self.take_schema(rest)?)
            }
        };
        let is_all = after(rest, &["}"])?.is_empty();
        is_all.then(|| (payload, self.schemas[0].1.as_deref()))
    }

    /// Makes the schema that `text` starts with the latest, and returns what follows it.
    fn take_schema<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let mut known = self.schemas.iter();
        if let Some(index) = known.position(|(schema, _)| text.starts_with(schema)) {
            self.schemas[..=index].rotate_right(1);
            return Some(&text[self.schemas[0].0.len()..]);
        }
        let (written, rest) = split_value(text)?;
        let compiled = compiled(written)?;
        self.schemas.truncate(MAX_REMEMBERED - 1);
        self.schemas.insert(0, (written.to_owned(), compiled));
        Some(rest)
    }
}

/// The type that Connect calls `name`, unless that holds others.
pub fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Bool,
        "int8" => Type::Integer(1),
        "int16" => Type::Integer(2),
        "int32" => Type::Integer(4),
        "int64" => Type::Integer(8),
        "float" | "float32" => Type::Float32,
        "double" | "float64" => Type::Float64,
        "string" => Type::TEXT,
        "bytes" => Type::Bytes,
        _ => return None,
    })
}

/// Adds what Connect's annotation says to a part that was compiled without it.
pub fn annotated((plain, reading): TypeAndReading, annotation: &Annotation<'_>) -> TypeAndReading {
    let is_bytes = plain == Type::Bytes;
    match annotation.apply((plain, None)) {
        (kind, None) if !is_bytes => (kind, reading),
        meaning => Reading::scalar(meaning, is_bytes),
    }
}

fn compile(shape: &mut Shape, schema: &Json) -> TypeAndReading {
    let plain = match schema["type"].as_str().unwrap_or_default() {
        "struct" => {
            let field = |field: &Json| {
                let (kind, reading) = compile(shape, field);
                let declared = Field {
                    has_default: !field["default"].is_null(),
                    ..Field::new(field["field"].as_str().unwrap_or_default(), kind)
                };
                (declared, reading)
            };
            let fields = schema["fields"].as_array().into_iter().flatten();
            let fields = fields.map(field).collect();
            Reading::structure(shape, fields)
        }
        "array" => Reading::array(compile(shape, &schema["items"])),
        // With other keys than strings it is written as a list of pairs.
        "map"
            if schema["keys"]["type"]
                .as_str()
                .is_none_or(|it| it == "string") =>
        {
            Reading::map(compile(shape, &schema["values"]))
        }
        other => (primitive(other).unwrap_or(Type::Any), Reading::AsWritten),
    };
    let annotation = Annotation {
        name: schema["name"].as_str(),
        parameters: &schema["parameters"],
    };
    annotated(plain, &annotation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_json_s_white_space_may_stand_between_an_envelope_s_parts() {
        let envelope = r#"_{_"schema"_:_null_,_"payload"_:_1_}_"#;
        for (at, _) in envelope.match_indices('_') {
            for (space, is_json) in [("\t\r\n", true), ("\x0c", false)] {
                let text = [&envelope[..at], space, &envelope[at..]].concat();
                let text = text.replace('_', "");
                for is_expected in [false, true] {
                    let mut envelopes = Envelopes::default();
                    let opened = envelopes.open(&text, is_expected);
                    assert_eq!(opened.is_some_and(|it| it.0 == "1"), is_json, "{text:?}");
                }
            }
        }
    }
}

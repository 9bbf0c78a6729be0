//! Finds the schema of JSON that has one, in Kafka Connect's envelope or beside a step's output,
//! and carries it past a step.

use std::sync::Arc;

use offtake_core::Record;
use offtake_schema::{Field, Type};
use serde_json::Value as Json;

use crate::decode::connect::{Envelopes, may_be_envelope};
use crate::decode::typed_json::TypedJson;
use crate::decode::{Content, Decoded, read_json};
use crate::document::Document;
use crate::error::FormatError;

/// One worker's state for reading JSON by its schema.
#[derive(Default)]
pub struct JsonSchemas {
    envelopes: Envelopes,
    /// For the types that a step has given last.
    after_steps: Option<TypedJson>,
    document: Document,
}

impl JsonSchemas {
    /// The payload of `json`, if that is an envelope. With `is_expected` it may be any text.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        json: &'a str,
        is_expected: bool,
    ) -> Result<Option<Decoded<'a>>, Box<FormatError>> {
        if !may_be_envelope(json) {
            return Ok(None);
        }
        match self.envelopes.open(json, is_expected) {
            Some((payload, Some(schema))) => {
                read_json(schema, payload, &mut self.document).map(Some)
            }
            Some((payload, None)) => Ok(Some(Decoded {
                content: Content::Json(payload),
                types: None,
            })),
            None => Ok(None),
        }
    }

    /// As [`Self::open`], for bytes that may be anything.
    #[inline]
    pub fn open_bytes<'a>(
        &'a mut self,
        bytes: &'a [u8],
    ) -> Result<Option<Decoded<'a>>, Box<FormatError>> {
        let start = bytes
            .trim_ascii_start()
            .strip_prefix(b"{")
            .unwrap_or_default();
        let may_be_one = matches!(start.trim_ascii_start(), [b'"', b's' | b'p', ..]);
        match may_be_one.then(|| simdutf8::basic::from_utf8(bytes)) {
            Some(Ok(json)) => self.open(json, false),
            _ => Ok(None),
        }
    }

    /// Reads a step's output.
    pub(crate) fn read<'a>(
        &'a mut self,
        json: &'a str,
        types: &Arc<Type>,
    ) -> Result<Decoded<'a>, Box<FormatError>> {
        self.after_steps.take_if(|known| known.types() != types);
        let schema = self
            .after_steps
            .get_or_insert_with(|| TypedJson::after_steps(types));
        read_json(schema, json, &mut self.document)
    }
}

/// Works out [`Record::types`] for one step's outputs.
#[derive(Default)]
pub struct TypeCarrier {
    /// Outputs mostly have the same types, and then share them.
    latest: Option<Arc<Type>>,
}

impl TypeCarrier {
    /// For an `output` that was made of `record`.
    pub fn of_output(&mut self, record: &Record<'_>, output: &[u8]) -> Option<Arc<Type>> {
        self.carry(record.types?, record.value?, output)
    }

    /// The types of the fields that `output` has as `input` had them. `None` if it is no JSON.
    pub fn carry(&mut self, types: &Arc<Type>, input: &[u8], output: &[u8]) -> Option<Arc<Type>> {
        if input == output {
            return Some(types.clone());
        }
        let [input, output] = [input, output].map(serde_json::from_slice::<Json>);
        let kept = left_alone(types, &input.ok()?, &output.ok()?).unwrap_or_default();
        self.latest.take_if(|latest| **latest != kept);
        Some(self.latest.get_or_insert_with(|| kept.into()).clone())
    }
}

fn left_alone(kind: &Type, input: &Json, output: &Json) -> Option<Type> {
    if is_same(input, output) {
        return Some(kind.clone());
    }
    let (Type::Struct(fields), Json::Object(output)) = (kind.base(), output) else {
        return None;
    };
    let kept = |(name, value): (&String, &Json)| {
        let in_place = kind.field(name).and_then(|field| {
            let kind = left_alone(&field.kind, input.get(name)?, value)?;
            Some(Field {
                kind,
                name: name.clone(),
                ..*field
            })
        });
        // A step may have lifted it out of a struct, as `.after` does.
        let lifted = |outer: &Field| {
            let field = outer.kind.field(name)?;
            is_same(input.get(&outer.name)?.get(name)?, value).then(|| field.clone())
        };
        in_place.or_else(|| fields.iter().find_map(lifted))
    };
    Some(Type::Struct(output.iter().filter_map(kept).collect()))
}

/// A handler's JSON library may write `1.0` for `1`, or the other way round.
fn is_same(one: &Json, other: &Json) -> bool {
    match (one, other) {
        (Json::Number(one), Json::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Json::Array(one), Json::Array(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .zip(other)
                    .all(|(one, other)| is_same(one, other))
        }
        (Json::Object(one), Json::Object(other)) => {
            let has = |(name, one): (&String, &Json)| {
                other.get(name).is_some_and(|other| is_same(one, other))
            };
            one.len() == other.len() && one.iter().all(has)
        }
        _ => one == other,
    }
}

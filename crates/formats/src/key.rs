//! A record's key, as the values of key columns.

use std::sync::Arc;

use offtake_core::text::excerpt;
use offtake_core::{ColumnSource, Format, Partition, Record, Step};
use offtake_schema::Type;

use crate::debezium::{MONGODB_KEY, read_document};
use crate::decode::{Content, DecodeBuffers, Decoded};
use crate::document::Document;
use crate::error::FormatError;
use crate::framing::Encoded;
use crate::json::{with_value, written_value};
use crate::typed::JsonSchemas;
use crate::{Mapping, Value, check_json};

/// A value that outlives the parser which found it.
#[derive(Clone, PartialEq)]
pub(crate) enum OwnedValue {
    Text(String),
    /// JSON that is no string.
    Written(String),
    Bytes(Vec<u8>),
}

impl OwnedValue {
    pub fn of(value: Value<'_>) -> Self {
        match value.as_written(&mut String::new()) {
            Value::Text(text) => Self::Text(text.to_owned()),
            Value::Bytes(bytes) => Self::Bytes(bytes.to_owned()),
            other => Self::Written(other.to_text().unwrap_or_default().into_owned()),
        }
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(text),
            Self::Written(json) => written_value(json),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

/// What the key of the current record holds.
#[derive(Default)]
pub(crate) struct RecordKey {
    /// `$key`, where `key_format` makes it more than its bytes.
    pub whole: Option<OwnedValue>,
    /// Those of a key that is an object.
    pub fields: Vec<(String, OwnedValue)>,
    /// What its schema says, if it has one.
    pub types: Option<Arc<Type>>,
    pub columns: Vec<(usize, OwnedValue)>,
    buffers: DecodeBuffers,
    envelopes: JsonSchemas,
}

impl RecordKey {
    #[inline]
    pub fn clear(&mut self) {
        self.whole = None;
        self.types = None;
        self.fields.clear();
        self.columns.clear();
    }

    pub fn read(
        &mut self,
        mapping: &Mapping,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<(), Box<FormatError>> {
        self.clear();
        let Some(encoded) = Encoded::key(partition, record) else {
            return Ok(());
        };
        let whole = self.decode(mapping, encoded)?;
        whole
            .value()
            .each_field(|name, value| self.fields.push((name.to_owned(), OwnedValue::of(value))));
        match &mapping.key_columns[..] {
            _ if whole.value().is_object() => self.fill_by_name(mapping)?,
            [(column, _)] => self.columns.push((*column, whole.clone())),
            _ => {
                let column = mapping.only_parent_column();
                self.columns
                    .extend(column.map(|column| (column, whole.clone())));
            }
        }
        self.count_times(mapping);
        self.whole = mapping.key_decoder.as_ref().map(|_| whole);
        Ok(())
    }

    /// For the columns that take a time as its count.
    fn count_times(&mut self, mapping: &Mapping) {
        let Some(types) = &self.types else { return };
        let is_counted = |column: &usize| mapping.counted_columns.contains(column);
        for (column, value) in self.columns.iter_mut().filter(|(it, _)| is_counted(it)) {
            let name = mapping
                .key_columns
                .iter()
                .find(|(known, _)| known == column);
            let field = types.fields().iter().find(|field| {
                name.is_some_and(|(_, name)| mapping.naming.matches(&field.name, name))
            });
            let declared = field.map_or(&**types, |field| &field.kind);
            if let Some(count) = crate::time_as_count(value.value(), declared) {
                *value = OwnedValue::Written(count.to_string());
            }
        }
    }

    fn decode(
        &mut self,
        mapping: &Mapping,
        encoded: Encoded<'_>,
    ) -> Result<OwnedValue, Box<FormatError>> {
        let in_key = |error| Box::new(FormatError::InKey(error));
        let as_bytes = || OwnedValue::Bytes(encoded.bytes.to_owned());
        let decoded = match (&mapping.key_decoder, &mapping.framed_key_decoder) {
            (Some((Format::Raw, _)), _) => return Ok(as_bytes()),
            (Some((_, decoder)), _) => {
                Some(decoder.decode(encoded, &mut self.buffers).map_err(in_key)?)
            }
            // Binary keys can start as a schema's id does.
            (None, Some(decoder)) if encoded.schema_id().is_some() => {
                decoder.decode(encoded, &mut self.buffers).ok()
            }
            (None, _) => None,
        };
        let plain_object = || {
            let json = check_json(encoded.bytes).ok()?.trim();
            json.starts_with('{').then_some(Decoded {
                content: Content::Json(json),
                types: None,
            })
        };
        let Some(mut decoded) = decoded.or_else(plain_object) else {
            return Ok(as_bytes());
        };
        if let Content::Lines(json) | Content::Json(json) = decoded.content
            && let Some(payload) = self.envelopes.open(json, false).map_err(in_key)?
        {
            decoded = payload;
        }
        self.types = decoded.types.cloned();
        let empty = || {
            let excerpt = excerpt(encoded.bytes);
            Box::new(FormatError::EmptyKey { excerpt })
        };
        match decoded.content {
            Content::Typed(value) => Ok(OwnedValue::of(value)),
            Content::Rows(rows) => rows.values().next().map(OwnedValue::of).ok_or_else(empty),
            Content::Lines(json) | Content::Json(json) => {
                let mut parser = jiter::Jiter::new(json.as_bytes());
                let whole = parser
                    .peek()
                    .and_then(|peek| with_value(&mut parser, json, peek, OwnedValue::of));
                whole.map_err(|_| empty())
            }
        }
    }

    /// A field may be named as its column, or as the field of the value that fills that column.
    fn fill_by_name(&mut self, mapping: &Mapping) -> Result<(), Box<FormatError>> {
        for (column, name) in &mapping.key_columns {
            let in_value = match mapping.source(*column) {
                ColumnSource::Path(steps) | ColumnSource::Record(steps)
                    if let Some(Step::Field(last)) = steps.last() =>
                {
                    last
                }
                _ => name,
            };
            let best = |name: &str| {
                let fields = self.fields.iter();
                let ranked = fields
                    .filter_map(|(field, value)| Some((mapping.naming.rank(field, name)?, value)));
                ranked
                    .max_by_key(|(rank, _)| *rank)
                    .map(|(_, value)| value.clone())
            };
            let value = match (&mapping.settings.decoding.debezium, &self.fields[..]) {
                // The key of a MongoDB event is the document's id, under another name and as JSON.
                (Some(settings), [(field, id)]) if in_value == MONGODB_KEY && field == "id" => {
                    match id {
                        OwnedValue::Text(json) if !settings.is_flattened => {
                            self.types.get_or_insert_default();
                            Some(OwnedValue::of(read_document(
                                json,
                                &mut Document::default(),
                            )?))
                        }
                        _ => Some(id.clone()),
                    }
                }
                _ => best(name).or_else(|| best(in_value)),
            };
            self.columns.extend(value.map(|value| (*column, value)));
        }
        Ok(())
    }
}

//! A record's key, as the values of key columns.

use offtake_core::text::excerpt;
use offtake_core::{ColumnSource, Format, Step};

use crate::decode::connect::{ConnectEnvelopes, may_be_envelope};
use crate::error::FormatError;
use crate::json::{json_fields, with_value, written_value};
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
        match value {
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
    /// `$key`, where `key_format` or an envelope makes it more than its bytes.
    pub whole: Option<OwnedValue>,
    pub columns: Vec<(usize, OwnedValue)>,
    envelopes: ConnectEnvelopes,
}

impl RecordKey {
    #[inline]
    pub fn clear(&mut self) {
        self.whole = None;
        self.columns.clear();
    }

    pub fn read(
        &mut self,
        mapping: &Mapping,
        bytes: &[u8],
        timestamp_ms: i64,
    ) -> Result<(), Box<FormatError>> {
        self.clear();
        let (mut decoded, mut payload) = (String::new(), String::new());
        let in_key = |error| Box::new(FormatError::InKey(error));
        let mut json = match &mapping.key_decoder {
            Some((Format::Raw, _)) => None,
            Some((_, decoder)) => {
                decoder
                    .to_json(bytes, timestamp_ms, &mut decoded)
                    .map_err(in_key)?;
                Some(decoded.trim_end())
            }
            None => check_json(bytes)
                .ok()
                .map(str::trim)
                .filter(|json| json.starts_with('{')),
        };
        if let Some(envelope) = json.filter(|json| may_be_envelope(json)) {
            let is_envelope = self
                .envelopes
                .open(envelope, &mut payload)
                .map_err(in_key)?;
            if is_envelope {
                json = Some(&payload);
            }
        }
        let whole = match json {
            Some(json) => {
                let mut parser = jiter::Jiter::new(json.as_bytes());
                let whole = parser
                    .peek()
                    .and_then(|peek| with_value(&mut parser, json, peek, OwnedValue::of));
                whole.map_err(|_| FormatError::EmptyKey {
                    excerpt: excerpt(bytes),
                })?
            }
            None => OwnedValue::Bytes(bytes.to_owned()),
        };
        match (whole.value(), &mapping.key_columns[..]) {
            (Value::Json(object), _) if object.starts_with('{') => {
                self.fill_by_name(mapping, object)
            }
            (_, [(column, _)]) => self.columns.push((*column, whole.clone())),
            _ => {}
        }
        self.whole = mapping.key_decoder.as_ref().map(|_| whole);
        Ok(())
    }

    /// A field may be named as its column, or as the field of the value that fills that column.
    fn fill_by_name(&mut self, mapping: &Mapping, object: &str) {
        let mut fields = Vec::new();
        let _ = json_fields(object, |name, value| {
            fields.push((name.to_owned(), OwnedValue::of(value)))
        });
        for (column, name) in &mapping.key_columns {
            let in_value = match mapping.source(*column) {
                ColumnSource::Path(steps) if let Some(Step::Field(last)) = steps.last() => last,
                _ => name,
            };
            let best = |name: &str| {
                let ranked = fields
                    .iter()
                    .filter_map(|(field, value)| Some((mapping.naming.rank(field, name)?, value)));
                ranked
                    .max_by_key(|(rank, _)| *rank)
                    .map(|(_, value)| (*column, value.clone()))
            };
            if let Some(filled) = best(name).or_else(|| best(in_value)) {
                self.columns.push(filled);
            }
        }
    }
}

//! Reads records as rows of a [`Mapping`].

use offtake_core::text::{excerpt, printable};
use offtake_core::{Format, OnTombstone, Partition, Reading, Record, Variable};
use offtake_schema::{DeclaredTypes, InferredType};

use crate::debezium::ChangeEvent;
use crate::decode::connect::{ConnectEnvelopes, may_be_envelope};
use crate::envelope::{header_object, meta_object};
use crate::error::{FormatError, ValueError};
use crate::extract::Extractor;
use crate::json::json_text;
use crate::key::{OwnedValue, RecordKey};
use crate::mapping::{ColumnInput, MappedColumn};
use crate::{Fields, Mapping, Value};

/// What reading a record gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Rows(u64),
    Tombstone,
}

/// The documents in a record's value: its lines under `jsonl`, and otherwise the whole of it.
pub struct Documents<'a> {
    rest: Option<&'a [u8]>,
    by_line: bool,
}

impl<'a> Documents<'a> {
    /// `None` is a tombstone that is to be passed over.
    #[inline]
    pub fn of(
        record: &Record<'a>,
        format: Format,
        on_tombstone: OnTombstone,
    ) -> Result<Option<Self>, Box<FormatError>> {
        let Some(value) = record.value else {
            return if on_tombstone != OnTombstone::Reject {
                Ok(None)
            } else {
                Err(FormatError::Tombstone.into())
            };
        };
        if format == Format::Text
            && let Err(error) = str::from_utf8(value)
        {
            return Err(FormatError::NotUtf8 {
                at: error.valid_up_to(),
                excerpt: excerpt(value),
            }
            .into());
        }
        let by_line = format == Format::JsonLines && !value.trim_ascii().is_empty();
        Ok(Some(Self {
            rest: Some(value),
            by_line,
        }))
    }
}

impl<'a> Iterator for Documents<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest.take()?;
        if !self.by_line {
            return Some(rest);
        }
        let rest = Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty())?;
        let (line, after) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
        self.rest = Some(after);
        Some(line)
    }
}

/// One worker's state for reading rows.
pub struct RowReader<'m> {
    builder: Box<RowBuilder<'m>>,
    wants_headers: bool,
    wants_meta: bool,
    /// The value as JSON, from a format that is not.
    decoded: String,
    envelopes: Box<ConnectEnvelopes>,
    payload: String,
    new_fields: Box<Fields>,
}

/// Makes rows of JSON documents.
struct RowBuilder<'m> {
    mapping: &'m Mapping,
    extractor: Extractor<'m>,
    key: RecordKey,
    /// Whether a column takes `$key` as `key_format` reads it.
    wants_key: bool,
}

/// Where a document is from.
#[derive(Clone, Copy)]
struct DocumentContext<'a> {
    partition: &'a Partition,
    record: &'a Record<'a>,
    headers: &'a str,
    meta: &'a str,
    document: &'a [u8],
}

pub struct Row<'a> {
    mapping: &'a Mapping,
    extractor: &'a Extractor<'a>,
    key: &'a RecordKey,
    context: DocumentContext<'a>,
    /// The document as JSON text, under a format that has fields.
    pub json: &'a str,
    /// Whether the row with this one's key is to go.
    pub is_delete: bool,
    /// Whether a change event says that its source had no such row before.
    pub is_new: bool,
}

impl<'m> RowReader<'m> {
    pub fn new(mapping: &'m Mapping) -> Self {
        let wants = |wanted| {
            mapping
                .columns
                .iter()
                .any(|column| matches!(column.input, ColumnInput::Variable(read) if read == wanted))
        };
        let wants_key = mapping.key_decoder.is_some() && wants(Variable::Key);
        Self {
            builder: Box::new(RowBuilder {
                mapping,
                extractor: Extractor::new(mapping),
                key: RecordKey::default(),
                wants_key,
            }),
            wants_headers: wants(Variable::Headers),
            wants_meta: wants(Variable::Meta),
            decoded: String::new(),
            envelopes: Box::default(),
            payload: String::new(),
            new_fields: Box::default(),
        }
    }

    /// Calls `each` with the record's rows. After an error the caller drops those that it was
    /// given.
    #[inline]
    pub fn read(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        mut each: impl FnMut(&Row<'_>) -> Result<(), Box<FormatError>>,
    ) -> Result<Seen, Box<FormatError>> {
        let Self {
            builder,
            decoded,
            envelopes,
            payload,
            ..
        } = self;
        let mapping = builder.mapping;
        let headers = if self.wants_headers {
            header_object(record.headers).to_string()
        } else {
            String::new()
        };
        let meta = if self.wants_meta {
            meta_object(partition, record)
        } else {
            String::new()
        };
        let mut context = DocumentContext {
            partition,
            record,
            headers: &headers,
            meta: &meta,
            document: record.value.unwrap_or_default(),
        };
        builder.extractor.new_fields.clear();
        let Some(mut documents) =
            Documents::of(record, mapping.format, mapping.settings.on_tombstone)?
        else {
            return builder
                .tombstone(context, &mut each)
                .map(|()| Seen::Tombstone);
        };
        if let Some(decoder) = &mapping.decoder {
            decoded.clear();
            decoder.to_json(context.document, record.meta.timestamp_ms, decoded)?;
            documents = Documents {
                rest: Some(decoded.as_bytes()),
                by_line: true,
            };
        }
        let mut rows = 0;
        for document in documents {
            if mapping.decoder.is_none() {
                context.document = document;
            }
            let mut json = if mapping.format.has_fields() {
                json_text(document)?
            } else {
                ""
            };
            let is_envelope = if mapping.opens_envelopes && may_be_envelope(json) {
                envelopes.open(json, payload)?
            } else {
                false
            };
            if is_envelope {
                json = payload;
                if json == "null" && mapping.settings.on_tombstone != OnTombstone::Reject {
                    builder.tombstone(context, &mut each)?;
                    continue;
                }
            }
            if mapping.settings.decoding.debezium.is_some() {
                rows += builder.event(context, json, &mut each)?;
            } else {
                each(&builder.row(context, mapping.format.has_fields().then_some(json))?)?;
                rows += 1;
            }
        }
        if !self.builder.extractor.new_fields.is_empty() {
            self.keep_new_fields(record);
        }
        Ok(Seen::Rows(rows))
    }

    /// A field that has only been null loses nothing by waiting for a value to show its type.
    fn keep_new_fields(&mut self, record: &Record<'_>) {
        let known = self.new_fields.len();
        for (name, inferred) in self
            .builder
            .extractor
            .new_fields
            .iter()
            .filter(|(_, inferred)| *inferred != InferredType::Unknown)
        {
            self.new_fields.add(name, *inferred);
        }
        if self.new_fields.len() > known {
            self.new_fields.declare(self.declared_types(record));
        }
    }

    /// What the schema of the record that was read last says of its fields.
    pub(crate) fn declared_types(&self, record: &Record<'_>) -> Option<DeclaredTypes> {
        let mapping = self.builder.mapping;
        let within = mapping.settings.decoding.debezium.as_ref().map(|_| "after");
        match &mapping.decoder {
            Some(decoder) => decoder.declared_types(record.value?, within),
            None => self.envelopes.declared_types(within),
        }
    }

    /// How many fields without a column have been left out.
    pub fn unknown_fields(&self) -> u64 {
        self.builder.extractor.unknown_fields
    }

    /// The fields that `evolve` has to add before the rows that were read are whole.
    pub fn into_new_fields(self) -> Fields {
        *self.new_fields
    }
}

type Each<'e> = &'e mut dyn FnMut(&Row<'_>) -> Result<(), Box<FormatError>>;

impl RowBuilder<'_> {
    #[inline]
    fn row<'a>(
        &'a mut self,
        context: DocumentContext<'a>,
        json: Option<&'a str>,
    ) -> Result<Row<'a>, Box<FormatError>> {
        match json {
            Some(json) => self.extractor.extract(json)?,
            None => self.extractor.clear(),
        }
        let json = json.unwrap_or_default();
        if self.wants_key || !self.mapping.key_columns.is_empty() {
            self.read_key_if_needed(context, json)?;
        }
        Ok(self.extracted(context, json))
    }

    #[inline]
    fn extracted<'a>(&'a self, context: DocumentContext<'a>, json: &'a str) -> Row<'a> {
        let Self {
            mapping,
            extractor,
            key,
            ..
        } = self;
        Row {
            mapping,
            extractor,
            key,
            context,
            json,
            is_delete: false,
            is_new: false,
        }
    }

    fn read_key_if_needed(
        &mut self,
        context: DocumentContext<'_>,
        json: &str,
    ) -> Result<(), Box<FormatError>> {
        self.key.clear();
        let row = self.extracted(context, json);
        let is_needed = self.wants_key
            || self
                .mapping
                .key_columns
                .iter()
                .any(|(column, _)| row.get(*column).is_none());
        match context.record.key {
            Some(bytes) if is_needed => {
                self.key
                    .read(self.mapping, bytes, context.record.meta.timestamp_ms)
            }
            _ => Ok(()),
        }
    }

    fn delete(
        &mut self,
        context: DocumentContext<'_>,
        json: Option<&str>,
        each: Each<'_>,
    ) -> Result<(), Box<FormatError>> {
        each(&Row {
            is_delete: true,
            ..self.row(context, json)?
        })
    }

    fn tombstone(
        &mut self,
        context: DocumentContext<'_>,
        each: Each<'_>,
    ) -> Result<(), Box<FormatError>> {
        if self.mapping.settings.on_tombstone == OnTombstone::Delete {
            self.delete(context, None, each)
        } else {
            Ok(())
        }
    }

    /// Returns how many rows the change event gave.
    fn event(
        &mut self,
        context: DocumentContext<'_>,
        json: &str,
        each: Each<'_>,
    ) -> Result<u64, Box<FormatError>> {
        match ChangeEvent::read(json)? {
            ChangeEvent::Message => return Ok(0),
            ChangeEvent::Delete { before } => self.delete(context, before, each)?,
            ChangeEvent::Put {
                before,
                after,
                is_new,
            } => {
                let mut has_moved = false;
                if let Some(before) = before {
                    let counted = self.extractor.unknown_fields;
                    let old_key = self.key_in(context, before)?;
                    has_moved = old_key.is_some() && old_key != self.key_in(context, after)?;
                    if has_moved {
                        self.delete(context, Some(before), each)?;
                    }
                    self.extractor.unknown_fields = counted;
                }
                each(&Row {
                    is_new: is_new || has_moved,
                    ..self.row(context, Some(after))?
                })?;
            }
        }
        Ok(1)
    }

    /// `None` unless the row has all of its key.
    fn key_in(
        &mut self,
        context: DocumentContext<'_>,
        json: &str,
    ) -> Result<Option<Vec<OwnedValue>>, Box<FormatError>> {
        let row = self.row(context, Some(json))?;
        let part = |(column, _): &(usize, String)| {
            row.get(*column)
                .filter(|value| *value != Value::Null)
                .map(OwnedValue::of)
        };
        Ok(row.mapping.key_columns.iter().map(part).collect())
    }
}

impl<'a> Row<'a> {
    /// The value for a column, or `None` if the record has none.
    #[inline(always)]
    pub fn get(&self, column: usize) -> Option<Value<'a>> {
        match &self.mapping.columns[column].input {
            ColumnInput::Node(node) => self
                .extractor
                .value(self.json, *node)
                .or_else(|| self.in_key(column)),
            ColumnInput::Embedded(node) => {
                self.extractor
                    .value(self.json, *node)
                    .map(|value| match value {
                        Value::Text(json) => Value::Bytes(json.as_bytes()),
                        other => other,
                    })
            }
            ColumnInput::Variable(variable) => Some(self.variable(*variable)),
            ColumnInput::Header(wanted) => {
                let (_, value) = self
                    .context
                    .record
                    .headers
                    .filter(|(name, _)| *name == wanted.as_bytes())
                    .last()?;
                Some(value.map_or(Value::Null, Value::Bytes))
            }
            ColumnInput::Nothing | ColumnInput::KeyField => self.in_key(column),
        }
    }

    /// As [`Self::get`], but only for a field of the value that is read plainly.
    #[inline(always)]
    pub fn plain_field(&self, column: usize) -> Option<Value<'a>> {
        match &self.mapping.columns[column] {
            MappedColumn {
                input: ColumnInput::Node(node),
                reading: Reading::Plain,
                ..
            } => self.extractor.value(self.json, *node),
            _ => None,
        }
    }

    fn in_key(&self, column: usize) -> Option<Value<'a>> {
        self.key
            .columns
            .iter()
            .find(|(known, _)| *known == column)
            .map(|(_, owned)| owned.value())
    }

    fn variable(&self, variable: Variable) -> Value<'a> {
        let DocumentContext {
            partition,
            record,
            headers,
            meta: meta_json,
            document,
        } = self.context;
        let meta = record.meta;
        match variable {
            Variable::Topic => Value::Text(&partition.topic),
            Variable::Partition => Value::Integer(partition.number.into()),
            Variable::Offset => Value::Integer(meta.offset),
            Variable::Timestamp if meta.timestamp_ms < 0 => Value::Null,
            Variable::Timestamp => Value::Instant(meta.timestamp_ms.saturating_mul(1000)),
            Variable::Key if let Some(decoded) = &self.key.whole => decoded.value(),
            Variable::Key => record.key.map_or(Value::Null, Value::Bytes),
            Variable::Value => Value::Bytes(document),
            Variable::Headers => Value::Json(headers),
            Variable::Meta => Value::Json(meta_json),
        }
    }

    /// The error for a value that does not fit the column `name`, which `described` names along
    /// with its type.
    #[cold]
    pub fn does_not_fit(
        &self,
        column: usize,
        name: &str,
        described: &str,
        reason: ValueError,
    ) -> Box<FormatError> {
        let field = self.mapping.source(column).to_string();
        Box::new(match self.get(column) {
            Some(value) => FormatError::DoesNotFit {
                field,
                excerpt: value.shown(),
                column: described.to_owned(),
                reason,
            },
            None => FormatError::AbsentField {
                field,
                column_name: printable(name),
                column: described.to_owned(),
                reason,
            },
        })
    }
}

#[cfg(test)]
mod tests;

//! Reads records as rows of a [`Mapping`].

mod advice;
mod builder;
mod explode;
mod naming_fields;
mod row;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use offtake_core::text::excerpt;
use offtake_core::{Format, OnTombstone, Partition, Record, Variable};
use offtake_schema::Type;

pub use self::advice::Advice;
use self::builder::RowBuilder;
use self::explode::Exploder;
pub use self::naming_fields::NamingFields;
use self::row::Origin;
pub use self::row::{Change, Row};
use crate::decode::{Content, DecodeBuffers, Decoded};
use crate::document::{Document, Embedding, push_json};
use crate::envelope::{header_object, meta_object};
use crate::error::FormatError;
use crate::framing::Encoded;
use crate::json::json_text;
use crate::mapping::ColumnInput;
use crate::typed::JsonSchemas;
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
    documents: Box<DocumentReader<'m>>,
    buffers: Box<ReadBuffers>,
    wants_headers: bool,
    wants_meta: bool,
}

/// What is worth keeping from one reader to the next: compiled schemas, and room.
#[derive(Default)]
pub(crate) struct ReadBuffers {
    decoded: DecodeBuffers,
    envelopes: JsonSchemas,
    after_steps: JsonSchemas,
}

struct DocumentReader<'m> {
    builder: RowBuilder<'m>,
    exploder: Option<Exploder<'m>>,
    mongodb: Document,
    /// The latest CSV header that has been found to name a column.
    usable_header: Option<Arc<Type>>,
}

impl<'m> RowReader<'m> {
    pub fn new(mapping: &'m Mapping) -> Self {
        Self::with_buffers(mapping, Box::default())
    }

    pub(crate) fn with_buffers(mapping: &'m Mapping, buffers: Box<ReadBuffers>) -> Self {
        let wants = |wanted| {
            mapping
                .columns
                .iter()
                .any(|column| matches!(column.input, ColumnInput::Variable(read) if read == wanted))
        };
        let wants_key = mapping.key_decoder.is_some() && wants(Variable::Key);
        let explosion = mapping.explosion.as_deref();
        Self {
            documents: Box::new(DocumentReader {
                builder: RowBuilder::new(mapping, wants_key),
                exploder: explosion.map(|explosion| Exploder::new(mapping, explosion)),
                mongodb: Document::default(),
                usable_header: None,
            }),
            buffers,
            wants_headers: wants(Variable::Headers),
            wants_meta: wants(Variable::Meta),
        }
    }

    /// Has the next records give only the rows of these [units](Row::unit), which are in order. None
    /// stands for all.
    #[inline]
    pub fn select(&mut self, units: &[u32]) {
        let selected = &mut self.documents.builder.selected_units;
        selected.clear();
        selected.extend(units);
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
        let (reader, buffers) = (&mut *self.documents, &mut *self.buffers);
        let mapping = reader.builder.mapping;
        reader.builder.unit = 0;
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
        let mut origin = Origin {
            partition,
            record,
            headers: &headers,
            meta: &meta,
            document: record.value.unwrap_or_default(),
            types: None,
            event: None,
            element: None,
        };
        let on_tombstone = mapping.settings.on_tombstone;
        let Some(mut documents) = Documents::of(record, mapping.format, on_tombstone)? else {
            let deleted = reader.tombstone(&origin, &mut each);
            return deleted.map(|()| Seen::Tombstone);
        };
        if let Some(decoder) = &mapping.decoder {
            let encoded = Encoded::value(partition, record).unwrap_or_default();
            let decoded = decoder.decode(encoded, &mut buffers.decoded)?;
            origin.types = decoded.types;
            documents = match decoded.content {
                Content::Typed(whole @ Value::Nested(_)) => {
                    return reader.read(&origin, whole, each).map(Seen::Rows);
                }
                Content::Rows(rows) => {
                    reader.check_header(decoded.types)?;
                    let read = rows
                        .values()
                        .map(|row| reader.read(&origin, row, &mut each));
                    return read.sum::<Result<_, _>>().map(Seen::Rows);
                }
                Content::Typed(_) | Content::Json(_) => {
                    return reader
                        .read_decoded(&origin, decoded, &mut each)
                        .map(Seen::Rows);
                }
                Content::Lines(lines) => Documents {
                    rest: Some(lines.as_bytes()),
                    by_line: true,
                },
            };
        }
        let mut rows = 0;
        for document in documents {
            if mapping.decoder.is_none() {
                origin.document = document;
            }
            let mut whole = Value::Null;
            if mapping.format.has_fields() {
                if mapping.drops_blank_lines && document.trim_ascii().is_empty() {
                    continue;
                }
                let json = json_text(document)?;
                whole = Value::Json(json);
                if mapping.opens_envelopes
                    && let Some(payload) =
                        buffers.envelopes.open(json, mapping.reads_whole_events())?
                {
                    rows += reader.read_payload(&origin, payload, &mut each)?;
                    continue;
                }
                if let Some(types) = record.types {
                    let decoded = buffers.after_steps.read(json, types)?;
                    rows += reader.read_decoded(&origin, decoded, &mut each)?;
                    continue;
                }
            }
            rows += reader.read(&origin, whole, &mut each)?;
        }
        Ok(Seen::Rows(rows))
    }

    /// How many fields without a column have been left out.
    pub fn unknown_fields(&self) -> u64 {
        self.documents.builder.extractor.unknown_fields
    }

    /// What the user should be told of the records that were read.
    pub fn take_advice(&mut self) -> Vec<Advice> {
        std::mem::take(&mut self.documents.builder.advisor.advice)
    }

    /// The fields that `evolve` has to add before the rows that were read are whole.
    pub fn into_new_fields(self) -> Fields {
        self.documents.builder.new_fields
    }

    pub(crate) fn into_buffers(self) -> Box<ReadBuffers> {
        self.buffers
    }
}

/// The methods that read return how many rows the document gave.
impl DocumentReader<'_> {
    /// `whole` may be JSON of any kind, which nothing has checked yet.
    #[inline]
    fn read(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
        mut each: impl FnMut(&Row<'_>) -> Result<(), Box<FormatError>>,
    ) -> Result<u64, Box<FormatError>> {
        let builder = &mut self.builder;
        if let Some(exploder) = &mut self.exploder {
            return exploder.read(builder, origin, whole, &mut each);
        }
        match &builder.mapping.settings.decoding.debezium {
            _ if !builder.begin_unit() => Ok(0),
            Some(settings) => builder.event(origin, whole, settings, &mut self.mongodb, &mut each),
            None => builder.emit(origin, whole, Change::Put, each).map(|()| 1),
        }
    }

    fn tombstone(
        &mut self,
        origin: &Origin<'_>,
        each: builder::Each<'_>,
    ) -> Result<(), Box<FormatError>> {
        match &mut self.exploder {
            _ if !self.builder.is_deleted_by(origin.record) => Ok(()),
            Some(exploder) => exploder.tombstone(&mut self.builder, origin, each),
            None => self.builder.emit(origin, Value::Null, Change::Delete, each),
        }
    }

    /// Fails for a CSV header that would leave every column empty, as a title or a row does.
    #[inline]
    fn check_header(&mut self, names: Option<&Arc<Type>>) -> Result<(), Box<FormatError>> {
        let mapping = self.builder.mapping;
        let is_known = self.usable_header.as_ref().map(Arc::as_ptr) == names.map(Arc::as_ptr);
        if is_known || !mapping.gives_advice || !mapping.settings.decoding.value.csv.header {
            return Ok(());
        }
        let fields = names.iter().flat_map(|names| names.fields());
        let fields: Vec<_> = fields.map(|field| field.name.as_str()).collect();
        if !fields.iter().any(|name| mapping.has_use_for(name)) {
            return Err(Box::new(FormatError::UnknownHeader {
                target: mapping.description.clone(),
                excerpt: excerpt(fields.join(", ").as_bytes()),
            }));
        }
        self.usable_header = names.cloned();
        Ok(())
    }

    fn read_payload(
        &mut self,
        origin: &Origin<'_>,
        payload: Decoded<'_>,
        each: builder::Each<'_>,
    ) -> Result<u64, Box<FormatError>> {
        let is_null = matches!(
            payload.content,
            Content::Json("null") | Content::Typed(Value::Null)
        );
        if is_null && self.builder.mapping.settings.on_tombstone != OnTombstone::Reject {
            return self.tombstone(origin, each).map(|()| 0);
        }
        self.read_decoded(origin, payload, each)
    }

    fn read_decoded(
        &mut self,
        origin: &Origin<'_>,
        Decoded { content, types }: Decoded<'_>,
        each: builder::Each<'_>,
    ) -> Result<u64, Box<FormatError>> {
        let mut json = String::new();
        let whole = match content {
            Content::Lines(json) | Content::Json(json) => Value::Json(json),
            Content::Typed(whole @ (Value::Nested(_) | Value::Json(_))) => whole,
            Content::Rows(rows) => Value::Nested(rows),
            Content::Typed(scalar) => {
                push_json(&mut json, scalar, Embedding::AsText);
                Value::Json(&json)
            }
        };
        self.read(&Origin { types, ..*origin }, whole, each)
    }
}

//! Decodes a value of any format: those with a schema to typed values, and the others to JSON.

pub(crate) mod annotation;
mod avro;
mod avro_schema;
mod cache;
pub(crate) mod connect;
pub(crate) mod csv;
pub(crate) mod decimal;
mod json_schema;
mod limits;
pub(crate) mod logical;
mod protobuf;
mod protobuf_imports;
mod protobuf_schema;
mod protobuf_types;
mod schema_error;
mod syslog;
#[cfg(test)]
mod tests;
pub(crate) mod typed_json;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use offtake_core::text::excerpt;
use offtake_core::{Format, FormatOptions, SchemaFile};
use offtake_schema::Type;

use self::avro::AvroOptions;
use self::avro_schema::AvroSchema;
use self::cache::CompiledSchema;
pub use self::cache::{FetchError, SchemaCache, SchemaName};
pub use self::limits::MAX_SCHEMA_BYTES;
use self::limits::read_limited;
use self::protobuf::{ProtobufMessage, take_message_path};
pub use self::schema_error::{AvroSchemaError, SchemaError};
use crate::document::{Document, Embedding, Nested, push_json};
use crate::error::FormatError;
use crate::framing::{Encoded, Framed, SchemaId};
use crate::json::json_text;
use crate::{Value, check_json, compact_json, push_json_string};

enum Codec {
    Text,
    Json {
        by_line: bool,
    },
    Csv(csv::Csv),
    Syslog(jiff::tz::TimeZone, Arc<Type>),
    Avro {
        schema: AvroSchema,
        is_framed: bool,
    },
    Protobuf {
        message: ProtobufMessage,
        is_framed: bool,
    },
    /// Each value names its schema. JSON needs no registry for that.
    Framed(Format, Option<Arc<SchemaCache>>),
}

pub struct Decoder {
    /// The error is that of options which a pipeline file's check would have refused.
    codec: Result<Codec, Box<FormatError>>,
    encoding: Option<&'static Encoding>,
    has_base64_bytes: bool,
}

/// What one worker keeps between values, all of which are keys or none.
#[derive(Default)]
pub struct DecodeBuffers {
    document: Document,
    lines: String,
    latest_header: csv::LatestHeader,
    /// With the topic and the id that named it. It spares a look into the shared cache.
    latest_schema: Option<(String, SchemaId, Arc<CompiledSchema>)>,
}

pub struct Decoded<'a> {
    pub content: Content<'a>,
    /// What the schema says, if there is one.
    pub types: Option<&'a Arc<Type>>,
}

pub enum Content<'a> {
    /// JSON, with a line for each document.
    Lines(&'a str),
    /// JSON as the record has it, which nothing has checked yet.
    Json(&'a str),
    Typed(Value<'a>),
    /// A list of documents.
    Rows(Nested<'a>),
}

impl<'a> Decoded<'a> {
    #[inline]
    fn typed(document: &'a Document) -> Self {
        Self {
            content: Content::Typed(document.value(0)),
            types: document.shape().map(|shape| &shape.types),
        }
    }

    /// Appends a line of JSON for each document.
    pub fn push_json(&self, out: &mut String) -> Result<(), Box<FormatError>> {
        match self.content {
            Content::Lines(lines) => out.push_str(lines),
            Content::Json(json) => push_json_line(json.as_bytes(), out)?,
            Content::Typed(value) => {
                let start = out.len();
                push_json(out, value, Embedding::AsText);
                // A part that was left as written may have line breaks.
                if out[start..].contains('\n') {
                    let json = out.split_off(start);
                    return push_json_line(json.as_bytes(), out);
                }
                out.push('\n');
            }
            Content::Rows(rows) => {
                for row in rows.values() {
                    push_json(out, row, Embedding::AsText);
                    out.push('\n');
                }
            }
        }
        Ok(())
    }
}

impl Decoder {
    pub fn new(format: Format, options: &FormatOptions) -> Self {
        let encoding = options
            .encoding
            .as_ref()
            .and_then(|label| Encoding::for_label(label.as_bytes()));
        let invalid = |reason| Box::new(FormatError::InvalidOptions { reason });
        let invalid_schema = |error: SchemaError| invalid(error.to_string());
        let codec = match (format, &options.schema) {
            (Format::Raw | Format::Text, _) => Ok(Codec::Text),
            (Format::Json | Format::JsonLines, _) => Ok(Codec::Json {
                by_line: format == Format::JsonLines,
            }),
            (Format::Csv, _) => Ok(Codec::Csv(csv::Csv::new(&options.csv))),
            (Format::Syslog, _) => syslog::zone(options.timezone.as_deref())
                .map(|zone| Codec::Syslog(zone, syslog::types().into()))
                .ok_or_else(|| invalid("the `timezone` is unknown".into())),
            (Format::Avro, Some(file)) => {
                AvroSchema::compile(&[&String::from_utf8_lossy(&file.content)])
                    .map(|schema| Codec::Avro {
                        schema,
                        is_framed: file.is_framed,
                    })
                    .map_err(invalid_schema)
            }
            (Format::Protobuf, Some(file)) => protobuf_schema::message_of(file)
                .map(|message| Codec::Protobuf {
                    message: ProtobufMessage::new(message),
                    is_framed: file.is_framed,
                })
                .map_err(invalid_schema),
            _ => Ok(Codec::Framed(
                format,
                options.registry.as_ref().map(SchemaCache::shared),
            )),
        };
        Self {
            codec,
            encoding,
            has_base64_bytes: options.has_base64_bytes,
        }
    }

    /// This never waits: a schema must have come through [`SchemaCache::fetch`], or it counts as
    /// unknown.
    #[inline]
    pub fn decode<'a>(
        &'a self,
        input: Encoded<'a>,
        buffers: &'a mut DecodeBuffers,
    ) -> Result<Decoded<'a>, Box<FormatError>> {
        let (bytes, lines) = (input.bytes, &mut buffers.lines);
        lines.clear();
        let mut types = None;
        match self.codec.as_ref().map_err(Box::clone)? {
            Codec::Text => {
                push_json_string(lines, &self.text(bytes)?);
                lines.push('\n');
            }
            Codec::Json { by_line: true } if !bytes.trim_ascii().is_empty() => bytes
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.trim_ascii().is_empty())
                .try_for_each(|line| push_json_line(line, lines))?,
            Codec::Json { .. } => push_json_line(bytes, lines)?,
            Codec::Csv(csv) => return self.decode_csv(csv, input, buffers),
            Codec::Syslog(zone, declared) => {
                syslog::to_json(&self.text(bytes)?, input.timestamp_ms, zone, lines)?;
                lines.push('\n');
                types = Some(declared);
            }
            Codec::Avro { schema, is_framed } => {
                let body = if *is_framed {
                    input.unframe()?.body
                } else {
                    bytes
                };
                avro::read(schema, body, self.avro(*is_framed), &mut buffers.document)?;
                return Ok(Decoded::typed(&buffers.document));
            }
            Codec::Protobuf { message, is_framed } => {
                let body = if *is_framed {
                    split_message_path(input.unframe()?)?.1
                } else {
                    bytes
                };
                message.read(body, &mut buffers.document)?;
                return Ok(Decoded::typed(&buffers.document));
            }
            Codec::Framed(_, None) => push_json_line(input.unframe()?.body, lines)?,
            Codec::Framed(format, Some(cache)) => {
                return self.decode_registered(*format, cache, input, buffers);
            }
        }
        Ok(Decoded {
            content: Content::Lines(&buffers.lines),
            types,
        })
    }

    #[inline]
    fn decode_csv<'a>(
        &self,
        csv: &csv::Csv,
        mut input: Encoded<'a>,
        buffers: &'a mut DecodeBuffers,
    ) -> Result<Decoded<'a>, Box<FormatError>> {
        let text = self.text(input.bytes)?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        let in_file = input.headers.find(|(name, _)| *name == csv::FILE_HEADER);
        let line = in_file.and_then(|(_, line)| line).filter(|_| !input.is_key);
        let header = line.map(|line| {
            let text = || match self.text(line) {
                Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
                Err(error) => Err(format!("in its header, {}", error.summary())),
            };
            (line, text)
        });
        let document = &mut buffers.document;
        if let Err(reason) = csv.read(text, header, &mut buffers.latest_header, document) {
            let excerpt = excerpt(text.as_bytes());
            return Err(FormatError::NotCsv { reason, excerpt }.into());
        }
        Ok(Decoded {
            content: Content::Rows(Nested { document, index: 0 }),
            types: document.shape().map(|shape| &shape.types),
        })
    }

    fn decode_registered<'a>(
        &self,
        format: Format,
        cache: &SchemaCache,
        input: Encoded<'a>,
        buffers: &'a mut DecodeBuffers,
    ) -> Result<Decoded<'a>, Box<FormatError>> {
        let framed = input.unframe()?;
        let (id, document) = (framed.id, &mut buffers.document);
        let latest = &mut buffers.latest_schema;
        latest.take_if(|(topic, known, _)| *known != id || topic != input.topic);
        let (.., schema) = match latest {
            Some(known) => known,
            None => {
                let subject = input.subject();
                let schema = cache.schema(&SchemaName { id, subject })?;
                latest.insert((input.topic.to_owned(), id, schema))
            }
        };
        let schema: &'a Arc<_> = schema;
        match (&**schema, format) {
            (CompiledSchema::Avro(schema), Format::Avro) => {
                avro::read(schema, framed.body, self.avro(true), document)?
            }
            (CompiledSchema::Protobuf(file), Format::Protobuf) => {
                let (path, body) = split_message_path(framed)?;
                file.message(path)?.read(body, document)?
            }
            (CompiledSchema::Json(schema), Format::FramedJson) => {
                return read_json(schema, json_text(framed.body)?, document);
            }
            (other, _) => {
                return Err(Box::new(FormatError::WrongSchemaFormat {
                    id,
                    actual: other.format(),
                    expected: format,
                }));
            }
        }
        Ok(Decoded::typed(document))
    }

    /// Appends a line of JSON for each document in `input`.
    pub fn to_json(&self, input: Encoded<'_>, out: &mut String) -> Result<(), Box<FormatError>> {
        self.decode(input, &mut DecodeBuffers::default())?
            .push_json(out)
    }

    fn avro(&self, is_from_registry: bool) -> AvroOptions {
        AvroOptions {
            has_base64_bytes: self.has_base64_bytes,
            is_from_registry,
        }
    }

    fn text<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>, Box<FormatError>> {
        let decoded = match self.encoding {
            // A byte order mark outranks the label.
            Some(named) => {
                let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((named, 0));
                encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
            }
            None => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        };
        decoded.ok_or_else(|| {
            let encoding = self.encoding.map_or("UTF-8", Encoding::name);
            FormatError::WrongEncoding {
                encoding,
                excerpt: excerpt(bytes),
            }
            .into()
        })
    }
}

/// Obeys the `schema` of some JSON.
pub(crate) fn read_json<'a>(
    schema: &'a typed_json::TypedJson,
    json: &'a str,
    document: &'a mut Document,
) -> Result<Decoded<'a>, Box<FormatError>> {
    if schema.is_plain() {
        return Ok(Decoded {
            content: Content::Json(json),
            types: Some(schema.types()),
        });
    }
    schema.read(json, document)?;
    Ok(Decoded::typed(document))
}

/// The indexes that lead to a Protobuf message within its file, and the message's bytes.
fn split_message_path(framed: Framed<'_>) -> Result<(Vec<usize>, &[u8]), Box<FormatError>> {
    let mut body = framed.body;
    let path = match framed.rest_of_header {
        Some([]) => Vec::new(),
        Some(mut indexes) => take_message_path(&mut indexes)?,
        None => take_message_path(&mut body)?,
    };
    Ok((path, body))
}

fn push_json_line(bytes: &[u8], out: &mut String) -> Result<(), Box<FormatError>> {
    let json = check_json(bytes)?.trim();
    if json.contains('\n') {
        let mut compact = Vec::with_capacity(json.len());
        compact_json(json, &mut compact);
        out.push_str(&String::from_utf8_lossy(&compact));
    } else {
        out.push_str(json);
    }
    out.push('\n');
    Ok(())
}

/// Reads and checks a schema's file. A Protobuf file's imports are looked for beside it.
pub fn load_schema(
    format: Format,
    path: &Path,
    message: Option<&str>,
) -> Result<SchemaFile, String> {
    let loaded = match format {
        Format::Protobuf => protobuf_schema::load(path, message),
        _ => load_avro_schema(path),
    };
    loaded.map_err(|error| error.to_string())
}

fn load_avro_schema(path: &Path) -> Result<SchemaFile, SchemaError> {
    let content = read_limited(path)?;
    AvroSchema::compile(&[str::from_utf8(&content).map_err(|_| SchemaError::NotUtf8)?])?;
    Ok(SchemaFile {
        content,
        message: String::new(),
        is_framed: false,
    })
}

//! Turns a value of any format into JSON text whose numbers are exact.
//!
//! Times become RFC 3339 text, decimals become numbers, and bytes become text of the form `\x00ff`.

mod avro;
mod avro_schema;
mod cache;
pub(crate) mod connect;
mod csv;
mod limits;
pub(crate) mod logical;
mod output;
mod protobuf;
mod protobuf_schema;
mod schema_error;
mod syslog;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use offtake_core::text::excerpt;
use offtake_core::{Format, FormatOptions, SchemaFile};
use offtake_schema::{DeclaredTypes, InferredType};
use prost_reflect::MessageDescriptor;

use self::cache::CompiledSchema;
pub use self::cache::{FetchError, SchemaCache};
pub use self::limits::MAX_SCHEMA_BYTES;
use self::limits::read_limited;
pub use self::schema_error::{AvroSchemaError, SchemaError};
use crate::error::FormatError;
use crate::framing::unframe;
use crate::{check_json, compact_json, push_json_string};

enum Codec {
    Text,
    Json {
        by_line: bool,
    },
    Csv(csv::Csv),
    Syslog(jiff::tz::TimeZone),
    Avro {
        schema: avro_schema::AvroSchema,
        is_framed: bool,
    },
    Protobuf {
        message: MessageDescriptor,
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
                .map(Codec::Syslog)
                .ok_or_else(|| invalid("the `timezone` is unknown".into())),
            (Format::Avro, Some(file)) => {
                avro_schema::AvroSchema::compile(&[&String::from_utf8_lossy(&file.content)])
                    .map(|schema| Codec::Avro {
                        schema,
                        is_framed: file.is_framed,
                    })
                    .map_err(invalid_schema)
            }
            (Format::Protobuf, Some(file)) => protobuf_schema::message_of(file)
                .map(|message| Codec::Protobuf {
                    message,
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

    /// Appends a line of JSON for each document in `bytes`. After an error, `out` may hold a part
    /// of one.
    ///
    /// `timestamp_ms` is the record's, which gives a syslog time its year. This never waits: a
    /// schema must have come through [`SchemaCache::fetch_for`], or it counts as unknown.
    pub fn to_json(
        &self,
        bytes: &[u8],
        timestamp_ms: i64,
        out: &mut String,
    ) -> Result<(), Box<FormatError>> {
        match self.codec.as_ref().map_err(Box::clone)? {
            Codec::Text => push_json_string(out, &self.text(bytes)?),
            Codec::Json { by_line: true } if !bytes.trim_ascii().is_empty() => {
                let lines = bytes
                    .split(|&byte| byte == b'\n')
                    .filter(|line| !line.trim_ascii().is_empty());
                for line in lines {
                    push_json_line(line, out)?;
                    out.push('\n');
                }
                return Ok(());
            }
            Codec::Json { .. } => push_json_line(bytes, out)?,
            Codec::Csv(csv) => return csv.to_json(&self.text(bytes)?, out),
            Codec::Syslog(zone) => syslog::to_json(&self.text(bytes)?, timestamp_ms, zone, out)?,
            Codec::Avro { schema, is_framed } => avro::to_json(
                schema,
                if *is_framed { unframe(bytes)?.1 } else { bytes },
                self.has_base64_bytes,
                out,
            )?,
            Codec::Protobuf { message, is_framed } => {
                let body = if *is_framed {
                    protobuf::message_path(unframe(bytes)?.1)?.1
                } else {
                    bytes
                };
                protobuf::to_json(message, body, out)?
            }
            Codec::Framed(_, None) => push_json_line(unframe(bytes)?.1, out)?,
            Codec::Framed(format, Some(cache)) => {
                let (id, body) = unframe(bytes)?;
                match (&*cache.schema(id)?, format) {
                    (CompiledSchema::Avro(schema), Format::Avro) => {
                        avro::to_json(schema, body, self.has_base64_bytes, out)?
                    }
                    (CompiledSchema::Protobuf(file), Format::Protobuf) => {
                        let (message, body) = protobuf::framed_message(file, body)?;
                        protobuf::to_json(&message, body, out)?
                    }
                    (CompiledSchema::Json, Format::FramedJson) => push_json_line(body, out)?,
                    (other, _) => {
                        return Err(FormatError::WrongSchemaFormat {
                            id,
                            actual: other.format(),
                            expected: *format,
                        }
                        .into());
                    }
                }
            }
        }
        out.push('\n');
        Ok(())
    }

    /// The types of the value's fields, or of those of its field `within`.
    pub(crate) fn declared_types(
        &self,
        bytes: &[u8],
        within: Option<&str>,
    ) -> Option<DeclaredTypes> {
        match self.codec.as_ref().ok()? {
            Codec::Csv(csv) => Some(
                csv.names()
                    .iter()
                    .map(|name| (name.clone(), InferredType::Text))
                    .collect(),
            ),
            Codec::Syslog(_) => Some(syslog::declared_types()),
            Codec::Avro { schema, .. } => schema.declared_types(within),
            Codec::Protobuf { message, .. } => protobuf::declared_types(message, within),
            Codec::Framed(_, Some(cache)) => {
                let (id, body) = unframe(bytes).ok()?;
                match &*cache.schema(id).ok()? {
                    CompiledSchema::Avro(schema) => schema.declared_types(within),
                    CompiledSchema::Protobuf(file) => protobuf::declared_types(
                        &protobuf::framed_message(file, body).ok()?.0,
                        within,
                    ),
                    CompiledSchema::Json => None,
                }
            }
            _ => None,
        }
    }

    fn text<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>, Box<FormatError>> {
        let decoded = match self.encoding {
            Some(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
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

fn push_json_line(bytes: &[u8], out: &mut String) -> Result<(), Box<FormatError>> {
    let json = check_json(bytes)?.trim();
    if json.contains('\n') {
        let mut compact = Vec::with_capacity(json.len());
        compact_json(json, &mut compact);
        out.push_str(&String::from_utf8_lossy(&compact));
    } else {
        out.push_str(json);
    }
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
    avro_schema::AvroSchema::compile(&[
        str::from_utf8(&content).map_err(|_| SchemaError::NotUtf8)?
    ])?;
    Ok(SchemaFile {
        content,
        message: String::new(),
        is_framed: false,
    })
}

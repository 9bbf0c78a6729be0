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
use crate::error::FormatError;
use crate::framing::unframe;
use crate::{check_json, compact_json, push_json_string};

enum Reader {
    Text,
    Json {
        by_line: bool,
    },
    Csv(csv::Csv),
    Syslog(jiff::tz::TimeZone),
    Avro {
        schema: avro_schema::Schema,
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
    reader: Result<Reader, String>,
    encoding: Option<&'static Encoding>,
    has_base64_bytes: bool,
}

impl Decoder {
    pub fn new(format: Format, options: &FormatOptions) -> Self {
        let encoding = options.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()));
        let reader = match (format, &options.schema) {
            (Format::Raw | Format::Text, _) => Ok(Reader::Text),
            (Format::Json | Format::JsonLines, _) => Ok(Reader::Json { by_line: format == Format::JsonLines }),
            (Format::Csv, _) => Ok(Reader::Csv(csv::Csv::new(&options.csv))),
            (Format::Syslog, _) => syslog::zone(options.timezone.as_deref()).map(Reader::Syslog),
            (Format::Avro, Some(file)) => avro_schema::Schema::compile(&[&String::from_utf8_lossy(&file.content)])
                .map(|schema| Reader::Avro { schema, is_framed: file.is_framed }),
            (Format::Protobuf, Some(file)) => {
                protobuf_schema::message_of(file).map(|message| Reader::Protobuf { message, is_framed: file.is_framed })
            }
            _ => Ok(Reader::Framed(format, options.registry.as_ref().map(SchemaCache::shared))),
        };
        Self { reader, encoding, has_base64_bytes: options.has_base64_bytes }
    }

    /// Appends a line of JSON for each document in `bytes`. After an error, `out` may hold a part of one.
    ///
    /// `timestamp_ms` is the record's, which gives a syslog time its year. This never waits: a schema must have come
    /// through [`SchemaCache::fetch_for`], or it counts as unknown.
    pub fn to_json(&self, bytes: &[u8], timestamp_ms: i64, out: &mut String) -> Result<(), Box<FormatError>> {
        match self.reader.as_ref().map_err(|reason| FormatError::InvalidOptions { reason: reason.clone() })? {
            Reader::Text => push_json_string(out, &self.text(bytes)?),
            Reader::Json { by_line: true } if !bytes.trim_ascii().is_empty() => {
                let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
                for line in lines {
                    push_json_line(line, out)?;
                    out.push('\n');
                }
                return Ok(());
            }
            Reader::Json { .. } => push_json_line(bytes, out)?,
            Reader::Csv(csv) => return csv.to_json(&self.text(bytes)?, out),
            Reader::Syslog(zone) => syslog::to_json(&self.text(bytes)?, timestamp_ms, zone, out)
                .map_err(|message| FormatError::NotSyslog { message })?,
            Reader::Avro { schema, is_framed } => {
                avro::to_json(schema, if *is_framed { unframe(bytes)?.1 } else { bytes }, self.has_base64_bytes, out)?
            }
            Reader::Protobuf { message, is_framed } => {
                let body = if *is_framed { protobuf::message_path(unframe(bytes)?.1)?.1 } else { bytes };
                protobuf::to_json(message, body, out)?
            }
            Reader::Framed(_, None) => push_json_line(unframe(bytes)?.1, out)?,
            Reader::Framed(format, Some(cache)) => {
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
                        return Err(
                            FormatError::WrongSchemaFormat { id, actual: other.format(), expected: *format }.into()
                        );
                    }
                }
            }
        }
        out.push('\n');
        Ok(())
    }

    /// The types of the value's fields, or of those of its field `within`.
    pub(crate) fn hints(&self, bytes: &[u8], within: Option<&str>) -> Option<DeclaredTypes> {
        match self.reader.as_ref().ok()? {
            Reader::Csv(csv) => Some(csv.names().iter().map(|name| (name.clone(), InferredType::Text)).collect()),
            Reader::Syslog(_) => Some(syslog::hints()),
            Reader::Avro { schema, .. } => schema.hints(within),
            Reader::Protobuf { message, .. } => protobuf::hints(message, within),
            Reader::Framed(_, Some(cache)) => {
                let (id, body) = unframe(bytes).ok()?;
                match &*cache.schema(id).ok()? {
                    CompiledSchema::Avro(schema) => schema.hints(within),
                    CompiledSchema::Protobuf(file) => {
                        protobuf::hints(&protobuf::framed_message(file, body).ok()?.0, within)
                    }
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
            FormatError::WrongEncoding { encoding, excerpt: excerpt(bytes) }.into()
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
pub fn load_schema(format: Format, path: &Path, message: Option<&str>) -> Result<SchemaFile, String> {
    if format == Format::Protobuf {
        return protobuf_schema::load(path, message);
    }
    let content = read_limited(path)?;
    avro_schema::Schema::compile(&[str::from_utf8(&content).map_err(|_| "it is not UTF-8")?])?;
    Ok(SchemaFile { content, message: String::new(), is_framed: false })
}

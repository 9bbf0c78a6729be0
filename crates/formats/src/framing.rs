//! A schema registry's wire format: a schema's id before the value, or in a header.

use std::fmt;

use offtake_core::text::excerpt;
use offtake_core::{Format, Headers, Partition, Record};

use crate::Cell;
use crate::error::FormatError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// It means something only within one context of a registry.
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(id) => f.write_str(&Cell::Uuid(*id).into_text().unwrap_or_default()),
        }
    }
}

/// A record's key or its value, with what else says how to read it.
#[derive(Clone, Copy, Default)]
pub struct Encoded<'a> {
    pub bytes: &'a [u8],
    pub topic: &'a str,
    pub is_key: bool,
    pub headers: Headers<'a>,
    /// The record's, which gives a syslog time its year.
    pub timestamp_ms: i64,
}

/// What names a schema, and the bytes that it describes.
pub(crate) struct Framed<'a> {
    pub id: SchemaId,
    /// What follows the id in a header. Without one, Protobuf's indexes lead the body.
    pub rest_of_header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Of no record.
    pub fn bare(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    #[inline]
    pub fn value(partition: &'a Partition, record: &Record<'a>) -> Option<Self> {
        Some(Self {
            bytes: record.value?,
            topic: &partition.topic,
            is_key: false,
            headers: record.headers,
            timestamp_ms: record.meta.timestamp_ms,
        })
    }

    pub fn key(partition: &'a Partition, record: &Record<'a>) -> Option<Self> {
        let key_as_value = Record {
            value: record.key,
            ..*record
        };
        Some(Self {
            is_key: true,
            ..Self::value(partition, &key_as_value)?
        })
    }

    /// The name under which Confluent's serializers register a topic's schemas by default.
    pub fn subject(&self) -> String {
        let side = if self.is_key { "key" } else { "value" };
        format!("{}-{side}", self.topic)
    }

    #[inline]
    pub fn schema_id(&self) -> Option<SchemaId> {
        self.framed().map(|framed| framed.id)
    }

    pub fn has_id_in_header(&self) -> bool {
        self.framed()
            .is_some_and(|framed| framed.rest_of_header.is_some())
    }

    #[inline]
    fn framed(&self) -> Option<Framed<'a>> {
        let wanted: &[u8] = if self.is_key {
            b"__key_schema_id"
        } else {
            b"__value_schema_id"
        };
        let header = self.headers.filter(|(name, _)| *name == wanted).last();
        Some(match header.and_then(|(_, value)| value) {
            Some(header) => {
                let (id, rest) = split_id(header)?;
                Framed {
                    id,
                    rest_of_header: Some(rest),
                    body: self.bytes,
                }
            }
            None => {
                let (id, body) = split_id(self.bytes)?;
                Framed {
                    id,
                    rest_of_header: None,
                    body,
                }
            }
        })
    }

    #[inline]
    pub(crate) fn unframe(&self) -> Result<Framed<'a>, Box<FormatError>> {
        self.framed().ok_or_else(|| {
            Box::new(FormatError::NotFramed {
                excerpt: excerpt(self.bytes),
            })
        })
    }
}

#[inline]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    Some(match bytes.split_first()? {
        (0, rest) => {
            let (number, rest) = rest.split_first_chunk()?;
            (SchemaId::Number(u32::from_be_bytes(*number)), rest)
        }
        (1, rest) => {
            let (guid, rest) = rest.split_first_chunk()?;
            (SchemaId::Guid(*guid), rest)
        }
        _ => return None,
    })
}

/// The format that framed bytes look like, for want of a registry to ask.
pub fn framed_format(bytes: &[u8]) -> Option<Format> {
    let (SchemaId::Number(_), body) = split_id(bytes)? else {
        return None;
    };
    Some(match body {
        [b'{', .., b'}'] => Format::FramedJson,
        // The first message of its file, and then the tag of field 1.
        [0, 0x08 | 0x09 | 0x0a | 0x0d, ..] => Format::Protobuf,
        _ => Format::Avro,
    })
}

//! The one form in which every format hands a value to every sink.

use std::borrow::Cow;

use offtake_core::text::excerpt;
use offtake_schema::InferredType;

use crate::time_text::timestamp_text;

/// A value as the record holds it. Numbers are still their digits.
///
/// A narrow tag would put `Bool` at byte 1, and each copy would then stall on loads that straddle
/// earlier stores.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(&'a str),
    /// An object or an array, as written.
    Json(&'a str),
    Bytes(&'a [u8]),
    Integer(i64),
    /// Microseconds since 1970.
    Instant(i64),
}

impl<'a> Value<'a> {
    /// The value as text, or `None` for bytes that are not UTF-8.
    #[inline]
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Null => "null".into(),
            Self::Bool(truth) => if truth { "true" } else { "false" }.into(),
            Self::Number(text) | Self::Text(text) | Self::Json(text) => text.into(),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Instant(micros) => timestamp_text(micros).into(),
        })
    }

    pub(crate) fn inferred_type(self) -> InferredType {
        match self {
            Self::Null => InferredType::Unknown,
            Self::Bool(_) => InferredType::Bool,
            Self::Number(_) => InferredType::Number,
            Self::Text(_) => InferredType::Text,
            Self::Json(_) => InferredType::Json,
            Self::Bytes(_) => InferredType::Bytes,
            Self::Integer(_) => InferredType::Integer,
            Self::Instant(_) => InferredType::Timestamp,
        }
    }

    /// A short, printable form for an error.
    pub fn shown(self) -> String {
        match self {
            Self::Text(text) => format!("\"{}\"", excerpt(text.as_bytes())),
            Self::Bytes(bytes) => format!("\"{}\"", excerpt(bytes)),
            other => excerpt(other.to_text().unwrap_or_default().as_bytes()),
        }
    }
}

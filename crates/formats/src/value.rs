//! The one form in which every format hands a value to every sink.

use std::borrow::Cow;

use offtake_core::text::excerpt;
use offtake_schema::Type;

use crate::document::{Nested, push_text};
use crate::error::ValueError;
use crate::json::{json_elements, json_fields, written_field};

/// A value as the record holds it. Those of JSON come first, and its numbers are still their digits.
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
    /// Bytes that may well be text, such as a key or a header.
    Bytes(&'a [u8]),
    Integer(i64),
    /// A record's own time, in microseconds since 1970.
    Instant(i64),
    // The rest come only with a schema.
    Float32(f32),
    Float64(f64),
    /// Bytes that are no text.
    Binary(&'a [u8]),
    /// Text that holds JSON.
    JsonText(&'a str),
    /// Days since 1970. The type's limits stand for the infinities.
    Date(i32),
    /// Microseconds since 1970, and nanoseconds past those. The limits are the infinities.
    Timestamp(i64, u16),
    Nested(Nested<'a>),
}

impl<'a> Value<'a> {
    /// The value as text, or `None` for [`Self::Bytes`] that are not UTF-8.
    #[inline]
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Number(text) | Self::Text(text) | Self::Json(text) | Self::JsonText(text) => {
                text.into()
            }
            Self::Bool(truth) => if truth { "true" } else { "false" }.into(),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
            _ => {
                let mut text = String::new();
                push_text(&mut text, self);
                text.into()
            }
        })
    }

    /// What JSON has for a typed value. Its text goes into `scratch`.
    pub(crate) fn as_written(self, scratch: &'a mut String) -> Self {
        let written = match self {
            Self::JsonText(text) => return Self::Text(text),
            Self::Nested(_) => Self::Json,
            Self::Float32(_) | Self::Float64(_) if self.is_number() => Self::Number,
            Self::Float32(_)
            | Self::Float64(_)
            | Self::Binary(_)
            | Self::Date(_)
            | Self::Timestamp(..) => Self::Text,
            _ => return self,
        };
        scratch.clear();
        push_text(scratch, self);
        written(scratch)
    }

    /// Whether JSON has a number for it.
    pub(crate) fn is_number(self) -> bool {
        match self {
            Self::Number(_) | Self::Integer(_) => true,
            Self::Float32(number) => number.is_finite(),
            Self::Float64(number) => number.is_finite(),
            _ => false,
        }
    }

    pub fn is_list(self) -> bool {
        match self {
            Self::Json(json) => json.trim_start().starts_with('['),
            Self::Nested(nested) => nested.is_list(),
            _ => false,
        }
    }

    pub fn is_object(self) -> bool {
        match self {
            Self::Json(json) => json.trim_start().starts_with('{'),
            Self::Nested(nested) => !nested.is_list(),
            _ => false,
        }
    }

    /// Calls `each` with every element, if it is a list.
    pub fn each_element(
        self,
        each: impl FnMut(Value<'_>) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        match self {
            Self::Json(json) if self.is_list() => json_elements(json, each),
            Self::Nested(list) if list.is_list() => list.values().try_for_each(each),
            _ => Ok(()),
        }
    }

    /// Calls `each` with every field, if it is an object.
    pub fn each_field(self, mut each: impl FnMut(&str, Value<'_>)) {
        match self {
            // An array has no fields.
            Self::Json(json) => drop(json_fields(json, each)),
            Self::Nested(object) => object.fields().for_each(|(name, value)| each(name, value)),
            _ => {}
        }
    }

    /// A field of an object, unless it is text. That may need unescaping, and so
    /// [`Self::field_text`].
    pub(crate) fn field(self, name: &str) -> Option<Self> {
        let field = match self {
            Self::Json(json) => written_field(json, name)?,
            Self::Nested(object) => object.fields().find(|(known, _)| *known == name)?.1,
            _ => return None,
        };
        (!matches!(field, Self::Text(_))).then_some(field)
    }

    /// The text of an object's field of any type but null.
    pub(crate) fn field_text(self, name: &str) -> Option<String> {
        let mut found = None;
        self.each_field(|known, value| {
            if known == name && value != Value::Null {
                found = value.to_text().map(Cow::into_owned);
            }
        });
        found
    }

    pub(crate) fn field_number(self, name: &str) -> Option<i64> {
        self.field(name)?.to_text()?.parse().ok()
    }

    /// The narrowest type that loses nothing of it, nor of others like it.
    pub(crate) fn inferred_type(self) -> Type {
        match self {
            Self::Null => Type::Unknown,
            Self::Bool(_) => Type::Bool,
            Self::Number(_) => Type::NUMBER,
            Self::Text(_) => Type::TEXT,
            Self::Json(_) | Self::Nested(_) => Type::Any,
            Self::JsonText(_) => Type::Json,
            Self::Bytes(_) | Self::Binary(_) => Type::Bytes,
            Self::Integer(_) => Type::Integer(8),
            Self::Float32(_) => Type::Float32,
            Self::Float64(_) => Type::Float64,
            Self::Date(_) => Type::Date,
            Self::Instant(_) | Self::Timestamp(..) => Type::INSTANT,
        }
    }

    /// A short, printable form for an error.
    pub fn shown(self) -> String {
        match self.as_written(&mut String::new()) {
            Value::Text(text) => format!("\"{}\"", excerpt(text.as_bytes())),
            Value::Bytes(bytes) => format!("\"{}\"", excerpt(bytes)),
            other => excerpt(other.to_text().unwrap_or_default().as_bytes()),
        }
    }
}

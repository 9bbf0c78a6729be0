//! JSON that has a schema: in Kafka Connect's envelope, under a JSON Schema, or after a step.
//!
//! Only the parts that need decoding are taken apart. All others stay as they are written.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::{Jiter, JiterError, Peek};
use offtake_core::text::excerpt;
use offtake_schema::{Decimal, Field, Type};

use super::annotation::AnnotatedType;
use super::logical::Logical;
use crate::Value;
use crate::document::{Document, Name, Shape};
use crate::error::FormatError;
use crate::json::{syntax_error, with_value};

/// How one place in the JSON is read.
#[derive(Default)]
pub enum Reading {
    #[default]
    AsWritten,
    /// Bytes, and what they stand for.
    Base64(Option<Logical>),
    Logical(Logical),
    Struct(Vec<(Name, Reading)>),
    Array(Box<Reading>),
    Map(Box<Reading>),
}

/// A type, and how its JSON is read.
pub type TypeAndReading = (Type, Reading);

impl Reading {
    /// For a value that is no array, map or struct, or that is one and stands for a single value.
    pub fn scalar((kind, logical): AnnotatedType, is_base64: bool) -> TypeAndReading {
        let reading = match logical {
            _ if is_base64 => Self::Base64(logical),
            Some(logical) => Self::Logical(logical),
            None => Self::AsWritten,
        };
        (kind, reading)
    }

    pub fn array((kind, reading): TypeAndReading) -> TypeAndReading {
        (Type::Array(kind.into()), reading.within(Self::Array))
    }

    pub fn map((kind, reading): TypeAndReading) -> TypeAndReading {
        (Type::Map(kind.into()), reading.within(Self::Map))
    }

    fn within(self, container: fn(Box<Self>) -> Self) -> Self {
        match self {
            Self::AsWritten => self,
            _ => container(self.into()),
        }
    }

    pub fn structure(shape: &mut Shape, fields: Vec<(Field, Self)>) -> TypeAndReading {
        let (fields, readings): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let reading = if readings.iter().all(|each| matches!(each, Self::AsWritten)) {
            Self::AsWritten
        } else {
            let names = fields.iter().map(|field| shape.add_name(&field.name));
            Self::Struct(names.zip(readings).collect())
        };
        (Type::Struct(fields), reading)
    }

    /// For JSON as steps get it, where all but text that holds JSON explains itself.
    fn of_decoded(shape: &mut Shape, kind: &Type) -> Self {
        match kind.base() {
            Type::Json => Self::Logical(Logical::JsonText),
            Type::Array(element) => Self::of_decoded(shape, element).within(Self::Array),
            Type::Map(value) => Self::of_decoded(shape, value).within(Self::Map),
            Type::Struct(fields) => {
                let read = |field: &Field| {
                    let reading = Self::of_decoded(shape, &field.kind);
                    (Field::new(&field.name, Type::Unknown), reading)
                };
                let fields = fields.iter().map(read).collect();
                Self::structure(shape, fields).1
            }
            _ => Self::AsWritten,
        }
    }
}

pub struct TypedJson {
    shape: Arc<Shape>,
    root: Reading,
}

enum Misread {
    Syntax(JiterError),
    Value(String),
}

impl From<JiterError> for Misread {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl TypedJson {
    /// `compile` gives the whole value's part.
    pub fn new(compile: impl FnOnce(&mut Shape) -> TypeAndReading) -> Self {
        let mut shape = Shape::default();
        let (types, root) = compile(&mut shape);
        shape.types = types.into();
        Self {
            shape: shape.into(),
            root,
        }
    }

    /// For what a step has made of a value of these types.
    pub fn after_steps(types: &Arc<Type>) -> Self {
        let mut shape = Shape {
            types: types.clone(),
            names: Vec::new(),
        };
        let root = Reading::of_decoded(&mut shape, types);
        Self {
            shape: shape.into(),
            root,
        }
    }

    pub fn types(&self) -> &Arc<Type> {
        &self.shape.types
    }

    /// Whether values are right as they are written.
    pub fn is_plain(&self) -> bool {
        matches!(self.root, Reading::AsWritten)
    }

    pub fn read(&self, json: &str, out: &mut Document) -> Result<(), Box<FormatError>> {
        out.begin(&self.shape);
        let mut reader = Reader {
            shape: &self.shape,
            parser: Jiter::new(json.as_bytes()),
            json,
            out,
        };
        let read = reader
            .next(&self.root)
            .and_then(|()| Ok(reader.parser.finish()?));
        read.map_err(|error| match error {
            Misread::Syntax(error) => syntax_error(json, &error),
            Misread::Value(reason) => Box::new(FormatError::NotConnectPayload {
                reason,
                excerpt: excerpt(json.as_bytes()),
            }),
        })
    }
}

struct Reader<'a> {
    shape: &'a Shape,
    parser: Jiter<'a>,
    json: &'a str,
    out: &'a mut Document,
}

impl Reader<'_> {
    fn next(&mut self, reading: &Reading) -> Result<(), Misread> {
        let peek = self.parser.peek()?;
        self.value(reading, peek)
    }

    /// Recurses only as deep as the schema, which its compiler has bounded.
    fn value(&mut self, reading: &Reading, peek: Peek) -> Result<(), Misread> {
        match (reading, peek) {
            (Reading::Struct(fields), Peek::Object) => self.object(fields, &Reading::AsWritten),
            (Reading::Map(values), Peek::Object) => self.object(&[], values),
            (Reading::Array(elements), Peek::Array) => {
                let (start, mut next) = (self.out.open(), self.parser.known_array()?);
                while let Some(peek) = next {
                    self.value(elements, peek)?;
                    next = self.parser.array_step()?;
                }
                self.out.close_list(start);
                Ok(())
            }
            _ => with_value(&mut self.parser, self.json, peek, |value| {
                push_scalar(self.out, reading, value)
            })?
            .map_err(Misread::Value),
        }
    }

    /// `others` reads the fields that are not among `fields`.
    fn object(&mut self, fields: &[(Name, Reading)], others: &Reading) -> Result<(), Misread> {
        let (start, mut index) = (self.out.open(), 0);
        let mut next = self.parser.known_object()?;
        while let Some(name) = next {
            let is_named = |(known, _): &&(Name, Reading)| {
                known
                    .in_shape()
                    .is_some_and(|known| *self.shape.names[known] == *name)
            };
            // Fields mostly come in the schema's order.
            let known = fields.get(index).into_iter().chain(fields).find(is_named);
            match known {
                Some((known, _)) => self.out.name(*known),
                None => self.out.own_name(name),
            }
            self.next(known.map_or(others, |(_, reading)| reading))?;
            next = self.parser.next_key()?;
            index += 1;
        }
        self.out.close_object(start);
        Ok(())
    }
}

fn push_scalar(out: &mut Document, reading: &Reading, value: Value<'_>) -> Result<(), String> {
    match (reading, value) {
        (Reading::Base64(logical), Value::Text(text)) => {
            let bytes = BASE64_STANDARD
                .decode(text)
                .map_err(|_| format!("`{}` is not base64", excerpt(text.as_bytes())))?;
            match logical {
                Some(logical) => logical.push_bytes(out, &bytes)?,
                None => out.push_binary(&bytes),
            }
        }
        (Reading::Logical(logical), Value::Text(text)) => logical.push_text(out, text),
        (Reading::Logical(logical), Value::Number(digits))
            if let Some(count) = whole_number(digits) =>
        {
            logical.push_number(out, count)?
        }
        (Reading::Logical(logical), Value::Json(_)) if logical.is_of_struct() => {
            logical.push_struct(out, value)?
        }
        _ => out.push_value(value),
    }
    Ok(())
}

/// Some connectors write a count as a float, such as `9.0E7`.
pub fn whole_number(digits: &str) -> Option<i64> {
    let from_float = || Decimal::parse(digits)?.to_integer()?.try_into().ok();
    digits.parse().ok().or_else(from_float)
}

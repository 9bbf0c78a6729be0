//! What encoding a value needs to know of its column.

use offtake_core::Reading;
use offtake_formats::{Kind, Loss, Type, Value, ValueError};

/// What a record without the field puts in a column.
#[derive(Clone)]
pub enum Absent {
    Null,
    /// NULL is written, and the column is listed as omitted all the same.
    Noted,
    /// The column's default is a constant, encoded here, so that its rows need no statement of
    /// their own.
    Constant(Vec<u8>),
    /// The column is left out, for the database to fill.
    Omit,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// The name and type, for errors.
    pub described: String,
    /// Of the elements, in an array.
    pub kind: Kind,
    pub variant: TypeVariant,
    pub absent: Absent,
    /// NOT NULL, in a table where no trigger could fill it in.
    pub is_required: bool,
    /// Its type, if that is one that the database can widen.
    pub narrow_type: Option<Type>,
    pub policy: Policy,
}

/// What becomes of a value that the column cannot hold as it is.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub widens: bool,
    pub rejects_rounding: bool,
}

/// What a column needs beyond its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeVariant {
    None,
    Jsonb,
    /// A PostgreSQL array, with the character between its elements.
    Array(u8),
    /// A PostgreSQL type that Debezium does not know.
    UnknownToDebezium,
    /// SQLite turns text that looks like a number into one.
    NumericAffinity,
}

impl Column {
    pub fn is_array(&self) -> bool {
        matches!(self.variant, TypeVariant::Array(_))
    }

    /// Of a value that it takes. In an array, that of the first element which has one.
    pub fn loss(&self, value: Value<'_>, reading: &Reading) -> Option<Loss> {
        if !(self.is_array() && value.is_list()) {
            return self
                .kind
                .loss(value, reading)
                .filter(|_| !self.is_array() || !is_literal(value));
        }
        let mut loss = None;
        if self.kind != Kind::Json {
            let _ = value.each_element(|element| {
                loss = loss.or_else(|| self.loss(element, reading));
                Ok(())
            });
        }
        loss
    }

    /// The type that it has to have for `value`, which it rounds or else refuses for `error`.
    pub fn wider_for_value(
        &self,
        value: Value<'_>,
        reading: &Reading,
        error: Option<&ValueError>,
    ) -> Option<Type> {
        let own = self.narrow_type.as_ref().filter(|_| self.policy.widens)?;
        match (own, error) {
            _ if matches!(reading, Reading::Hmac(_)) => None,
            (Type::Text(_), Some(ValueError::TooLong { .. }))
            | (Type::Integer(_) | Type::Decimal(_), _)
            | (Type::Time { .. } | Type::Timestamp { .. }, None) => own
                .common(&value.type_like(own, reading)?)
                .filter(|wider| wider != own)
                .map(keeping_milliseconds),
            _ => None,
        }
    }

    /// The type that it has to have for all that a schema's type allows. A schema that leaves the
    /// size open asks for nothing, since the values may well fit.
    pub fn wider_for_type(&self, declared: &Type) -> Option<Type> {
        let own = self.narrow_type.as_ref().filter(|_| self.policy.widens)?;
        let is_sized = match (own, declared.base()) {
            (Type::Array(own), Type::Array(declared)) => has_size(own, declared.base()),
            (own, declared) => has_size(own, declared),
        };
        own.common(declared)
            .filter(|wider| is_sized && wider != own)
    }
}

/// A column's digits say which unit Debezium's bare numbers have, so it gets no more than it needs.
fn keeping_milliseconds(kind: Type) -> Type {
    match kind {
        Type::Time { digits: 3, .. } | Type::Timestamp { digits: 3, .. } => {
            kind.with_declared_digits()
        }
        _ => kind,
    }
}

/// PostgreSQL's own text of an array, which only the database reads.
fn is_literal(value: Value<'_>) -> bool {
    matches!(value, Value::Text(text) if text.trim_start().starts_with(['{', '[']))
}

fn has_size(own: &Type, declared: &Type) -> bool {
    match (own, declared) {
        (Type::Integer(_) | Type::Decimal(_), Type::Decimal(digits)) => {
            digits.is_none_or(|digits| digits.precision.is_some())
        }
        (Type::Integer(_), Type::Integer(_))
        | (Type::Integer(_) | Type::Float32, Type::Float64)
        | (Type::Text(_), Type::Text(Some(_))) => true,
        _ => false,
    }
}

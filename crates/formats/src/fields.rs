//! Collects the fields that are to become columns, for a new target or one that evolves.

use std::collections::HashMap;

use offtake_schema::{Decimal, Field, Type};

use crate::Value;
use crate::binary::bytes_of;
use crate::cell::Shape;

/// PostgreSQL's limit. SQLite's is 2,000.
pub(crate) const MAX_COLUMNS: usize = 1600;

#[derive(Clone, Debug, PartialEq)]
pub struct NewColumn {
    pub name: String,
    pub kind: Type,
    /// Whether the schema gives the field a default.
    pub has_default: bool,
    /// Whether it is from change events without a schema, and each value could stand for one of
    /// another type.
    pub is_in_doubt: bool,
    /// A type that only nulls have had gives way to that of any value.
    has_value: bool,
}

impl NewColumn {
    pub(crate) fn new(name: &str, kind: Type) -> Self {
        Self {
            name: name.to_owned(),
            has_value: kind != Type::Unknown,
            kind,
            has_default: false,
            is_in_doubt: false,
        }
    }

    /// For one value. `is_bare` is for that of a change event without a schema.
    pub(crate) fn of(name: &str, value: Value<'_>, declared: Option<&Type>, is_bare: bool) -> Self {
        let declared = declared.filter(|kind| **kind != Type::Unknown);
        let kind = match declared.cloned().unwrap_or_else(|| value.inferred_type()) {
            kind if value.is_object() && (is_bare || declared.is_some()) => of_struct(value, kind),
            kind => kind,
        };
        Self {
            // Kafka Connect writes these floats as text, which says nothing against numbers.
            has_value: value != Value::Null
                && !(is_bare && matches!(value, Value::Text("NaN" | "Infinity" | "-Infinity"))),
            is_in_doubt: is_bare && may_be_encoded(value),
            ..Self::new(name, kind)
        }
    }

    /// Makes it hold the values of `other` too.
    pub(crate) fn widen(&mut self, other: Self) {
        if other.has_value && !self.has_value {
            *self = Self {
                name: std::mem::take(&mut self.name),
                ..other
            };
        } else if other.has_value == self.has_value {
            self.kind.widen(&other.kind);
            self.is_in_doubt &= other.is_in_doubt;
        }
    }
}

/// Some of Debezium's structs say more than their schema, or say enough without one.
fn of_struct(object: Value<'_>, kind: Type) -> Type {
    let has = |name| object.field_text(name).is_some();
    if kind == Type::Any && has("scale") && has("value") {
        return Type::NUMBER;
    }
    if !has("wkb") {
        return kind;
    }
    let shape = object
        .field("extensions")
        .and_then(|all| all.field_text("type"));
    match shape.filter(|name| Shape::named(name).is_some_and(|shape| shape != Shape::Spatial)) {
        Some(name) => kind.base().clone().in_postgres(name),
        None if object.field_number("srid").is_some_and(|srid| srid != 0) => kind.base().clone(),
        None => kind,
    }
}

/// Debezium writes dates and times as whole numbers, and decimals and bytes as base64.
fn may_be_encoded(value: Value<'_>) -> bool {
    match value {
        Value::Null => true,
        Value::Number(digits) => Decimal::parse(digits).is_some_and(|number| number.exponent == 0),
        Value::Text(_) => bytes_of(value).is_some(),
        _ => false,
    }
}

/// Fields in the order in which they were met, each with a type that takes its values.
#[derive(Default)]
pub struct Fields {
    fields: Vec<NewColumn>,
    indexes: HashMap<String, usize>,
}

impl Fields {
    pub(crate) fn add(&mut self, field: NewColumn) {
        match self.indexes.get(&field.name) {
            Some(&index) => self.fields[index].widen(field),
            None if self.fields.len() <= MAX_COLUMNS => {
                self.indexes.insert(field.name.clone(), self.fields.len());
                self.fields.push(field);
            }
            None => {}
        }
    }

    pub(crate) fn add_value(
        &mut self,
        name: &str,
        value: Value<'_>,
        declared: Option<&Field>,
        is_bare: bool,
    ) {
        self.add(NewColumn {
            has_default: declared.is_some_and(|field| field.has_default),
            ..NewColumn::of(name, value, declared.map(|field| &field.kind), is_bare)
        });
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|field| self.add(field.clone()));
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.indexes.get(name).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &NewColumn> + Clone {
        self.fields.iter()
    }
}

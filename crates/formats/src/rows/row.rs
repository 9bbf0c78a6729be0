//! One row of a record, as a sink's encoder sees it.

use std::sync::Arc;

use offtake_core::text::printable;
use offtake_core::{ColumnSource, Partition, Reading, Record, Variable};
use offtake_schema::Type;

use crate::debezium::Event;
use crate::error::{FormatError, ValueError};
use crate::extract::{Extractor, Place};
use crate::key::RecordKey;
use crate::mapping::{ColumnInput, MappedColumn};
use crate::{Mapping, Value};

/// What a row does to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Put,
    /// A put, of which a change event says that its source had no such row before.
    Create,
    /// A put, of which a change event says that it changes a row.
    Update,
    /// The row with this one's key is to go.
    Delete,
    /// All rows are to go.
    Truncate,
    /// Follows the rows of an exploded record. Any other row with its parent key is to go.
    Replace,
}

/// What a row of an exploded record has besides its fields.
pub(crate) struct Element<'a> {
    /// With what it has found in the record.
    extractor: &'a Extractor<'a>,
    place: Place<'a>,
    /// What the schema says of the record.
    types: Option<&'a Arc<Type>>,
    pub index: Option<usize>,
    /// The columns that a [`Change::Replace`] goes by.
    pub parent_key: Vec<usize>,
}

impl<'a> Element<'a> {
    pub fn of(extractor: &'a Extractor<'a>, place: Place<'a>, origin: &Origin<'a>) -> Self {
        Self {
            extractor,
            place,
            types: origin.types,
            index: None,
            parent_key: Vec::new(),
        }
    }
}

/// Where a row is from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub partition: &'a Partition,
    pub record: &'a Record<'a>,
    pub headers: &'a str,
    pub meta: &'a str,
    /// `$value`.
    pub document: &'a [u8],
    /// What the schema says of the whole document, if it has one.
    pub types: Option<&'a Arc<Type>>,
    pub event: Option<&'a Event<'a>>,
    pub element: Option<&'a Element<'a>>,
}

pub struct Row<'a> {
    pub(super) mapping: &'a Mapping,
    pub(super) extractor: &'a Extractor<'a>,
    pub(super) event_extractor: Option<&'a Extractor<'a>>,
    pub(super) key: &'a RecordKey,
    pub(crate) origin: &'a Origin<'a>,
    pub(super) place: Place<'a>,
    pub change: Change,
    /// Which of its record's documents or elements it is of, from 1.
    pub unit: u32,
}

impl<'a> Origin<'a> {
    pub fn with(&self, element: &'a Element<'a>) -> Self {
        Self {
            element: Some(element),
            ..*self
        }
    }

    /// What the schema says of the row's fields.
    pub fn row_types(&self) -> Option<&'a Type> {
        let whole = &**self.types?;
        match self.event.and_then(|event| event.row_field) {
            Some(name) => Some(&whole.field(name)?.kind),
            None => Some(whole),
        }
    }

    pub fn is_of_mongodb(&self) -> bool {
        self.event.is_some_and(|event| event.is_of_mongodb)
    }

    /// Whether it is a change event whose values nothing explains.
    pub fn is_bare_event(&self) -> bool {
        self.event.is_some() && self.row_types().is_none() && !self.is_of_mongodb()
    }
}

impl<'a> Row<'a> {
    #[inline]
    pub fn is_delete(&self) -> bool {
        matches!(
            self.change,
            Change::Delete | Change::Truncate | Change::Replace
        )
    }

    /// Whether a [`Change::Replace`] goes by this column.
    pub fn is_in_parent_key(&self, column: usize) -> bool {
        let element = self.origin.element;
        element.is_some_and(|element| element.parent_key.contains(&column))
    }

    /// False for a flattened event that could be an insert or an update.
    pub fn says_its_operation(&self) -> bool {
        self.origin
            .event
            .is_none_or(|event| event.operation != crate::debezium::Operation::Unknown)
    }

    /// All its fields. It is null under a format that has none.
    pub(crate) fn whole(&self) -> Value<'a> {
        self.place.whole
    }

    /// The value for a column, or `None` if the record has none.
    #[inline(always)]
    pub fn get(&self, column: usize) -> Option<Value<'a>> {
        match &self.mapping.columns[column].input {
            ColumnInput::Node(node) => self
                .extractor
                .value(&self.place, *node)
                .or_else(|| self.in_key(column)),
            input => self.other_input(column, input),
        }
    }

    fn other_input(&self, column: usize, input: &'a ColumnInput) -> Option<Value<'a>> {
        match input {
            ColumnInput::Node(node) | ColumnInput::Embedded(node) => {
                Some(match self.extractor.value(&self.place, *node)? {
                    Value::Text(json) if !self.origin.is_of_mongodb() => Value::JsonText(json),
                    other => other,
                })
            }
            ColumnInput::Trimmed(node) => match self.extractor.value(&self.place, *node) {
                Some(Value::Text(text)) => Some(self.trimmed(text)),
                found => found.or_else(|| self.in_key(column)),
            },
            ColumnInput::Counted(node) => {
                self.counted(column, *node).or_else(|| self.in_key(column))
            }
            ColumnInput::AfterKey(node) => self.in_key(column).or_else(|| {
                match self.mapping.counted_columns.contains(&column) {
                    true => self.counted(column, *node),
                    false => self.extractor.value(&self.place, *node),
                }
            }),
            ColumnInput::Constant(text) => Some(Value::Text(text)),
            ColumnInput::Record(node) => {
                let element = self.origin.element?;
                let found = element.extractor.value(&element.place, *node);
                found.or_else(|| self.in_key(column))
            }
            ColumnInput::Index => match self.origin.element?.index {
                Some(index) => Some(Value::Integer(index as i64)),
                None => self.in_key(column),
            },
            ColumnInput::Event(node) => {
                let place = Place::of(self.origin.event?.whole);
                self.event_extractor?.value(&place, *node)
            }
            ColumnInput::Variable(variable) => Some(self.variable(*variable)),
            ColumnInput::Header(wanted) => {
                let headers = self.origin.record.headers;
                let (_, value) = headers
                    .filter(|(name, _)| *name == wanted.as_bytes())
                    .last()?;
                Some(value.map_or(Value::Null, Value::Bytes))
            }
            ColumnInput::DeletionTime if !self.is_delete() => Some(Value::Null),
            ColumnInput::DeletionTime => {
                let in_source = self.origin.event.and_then(Event::time_ms);
                let millis = in_source.unwrap_or(self.origin.record.meta.timestamp_ms.max(0));
                Some(Value::Instant(millis.saturating_mul(1000)))
            }
            ColumnInput::Nothing | ColumnInput::KeyField => self.in_key(column),
        }
    }

    fn counted(&self, column: usize, node: usize) -> Option<Value<'a>> {
        let value = self.extractor.value(&self.place, node)?;
        let declared = self.declared(column);
        let count = declared.and_then(|declared| crate::time_as_count(value, declared));
        Some(count.map_or(value, Value::Integer))
    }

    fn trimmed(&self, text: &'a str) -> Value<'a> {
        let bare = text.trim_matches([' ', '\t']);
        if bare.len() < text.len() && bare == self.mapping.settings.decoding.value.csv.null {
            Value::Null
        } else {
            Value::Text(bare)
        }
    }

    /// As [`Self::get`], but only for a field of the value that is read plainly, and with any spaces
    /// around it.
    #[inline(always)]
    pub fn plain_field(&self, column: usize) -> Option<Value<'a>> {
        match &self.mapping.columns[column] {
            MappedColumn {
                input:
                    ColumnInput::Node(node) | ColumnInput::Trimmed(node) | ColumnInput::Counted(node),
                reading: Reading::Plain,
                ..
            } => self.extractor.value(&self.place, *node),
            _ => None,
        }
    }

    pub(super) fn in_key(&self, column: usize) -> Option<Value<'a>> {
        self.key
            .columns
            .iter()
            .find(|(known, _)| *known == column)
            .map(|(_, owned)| owned.value())
    }

    pub(super) fn key_field(&self, name: &str) -> Option<Value<'a>> {
        let mut fields = self.key.fields.iter();
        Some(fields.find(|(known, _)| known == name)?.1.value())
    }

    /// What the schema says of the key, if a column has needed that.
    pub(crate) fn key_types(&self) -> Option<&'a Type> {
        self.key.types.as_deref()
    }

    /// Whether the column's value has had no schema to say what it means.
    pub(crate) fn is_bare(&self, column: usize) -> bool {
        match self.plain_field(column) {
            None if self.in_key(column).is_some() => self.key.types.is_none(),
            _ => self.origin.is_bare_event(),
        }
    }

    /// Whether it has a field that `evolve` would add, and whose type a value or the schema tells.
    #[inline]
    pub fn has_new_fields(&self) -> bool {
        self.extractor.new_fields.iter().any(|(name, is_null)| {
            let types = self.origin.row_types();
            types.is_some_and(|types| types.field(name).is_some())
                || (!is_null && self.whole().field(name) != Some(Value::Null))
        })
    }

    /// Its schema, which is another one only if the types may differ.
    pub fn schema(&self) -> Option<&'a Arc<Type>> {
        self.origin.types
    }

    /// What the schema says of the value for a column.
    pub fn declared(&self, column: usize) -> Option<&'a Type> {
        let (whole, steps) = match self.mapping.source(column) {
            ColumnSource::Path(steps) => (self.origin.row_types()?, steps),
            ColumnSource::Event(steps) => (&**self.origin.types?, steps),
            ColumnSource::Record(steps) => (&**self.origin.element?.types?, steps),
            _ => return None,
        };
        self.mapping.type_at(whole, steps)
    }

    /// Whether its types are those that steps have left of its schema.
    pub fn is_after_steps(&self) -> bool {
        self.origin.record.types.is_some()
    }

    pub fn is_of_tombstone(&self) -> bool {
        self.origin.record.value.is_none()
    }

    pub fn has_key(&self) -> bool {
        self.origin.record.key.is_some()
    }

    /// Whether a field that it lacks is null, and not unchanged.
    pub fn is_whole(&self) -> bool {
        self.origin.is_of_mongodb()
    }

    fn variable(&self, variable: Variable) -> Value<'a> {
        let Origin {
            partition, record, ..
        } = self.origin;
        let meta = record.meta;
        match variable {
            Variable::Topic => Value::Text(&partition.topic),
            Variable::Partition => Value::Integer(partition.number.into()),
            Variable::Offset => Value::Integer(meta.offset),
            Variable::Timestamp if meta.timestamp_ms < 0 => Value::Null,
            Variable::Timestamp => Value::Instant(meta.timestamp_ms.saturating_mul(1000)),
            Variable::Key if let Some(decoded) = &self.key.whole => decoded.value(),
            Variable::Key => record.key.map_or(Value::Null, Value::Bytes),
            Variable::Value => Value::Bytes(self.origin.document),
            Variable::Headers => Value::Json(self.origin.headers),
            Variable::Meta => Value::Json(self.origin.meta),
        }
    }

    /// The error for a value that does not fit the column `name`, which `described` names along
    /// with its type.
    #[cold]
    pub fn does_not_fit(
        &self,
        column: usize,
        name: &str,
        described: &str,
        reason: ValueError,
    ) -> Box<FormatError> {
        let field = self.mapping.source(column).to_string();
        Box::new(match self.get(column) {
            Some(value) => FormatError::DoesNotFit {
                field,
                excerpt: match self.mapping.reading(column) {
                    Reading::Hmac(_) => "a value that `hmac` hides".into(),
                    _ => value.shown(),
                },
                column: described.to_owned(),
                reason,
            },
            None => FormatError::AbsentField {
                field,
                column_name: printable(name),
                column: described.to_owned(),
                reason,
            },
        })
    }
}

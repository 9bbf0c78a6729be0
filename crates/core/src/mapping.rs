//! `columns`: which part of a record fills which column, and how it is read.

use std::fmt;

use crate::{Day, Secret};

/// How one column is filled: an entry of `columns`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnRule {
    pub column: String,
    pub source: ColumnSource,
    pub reading: Reading,
}

impl ColumnRule {
    /// Fills `column` from the field of its name.
    pub fn by_name(column: &str) -> Self {
        let source = ColumnSource::Path(vec![Step::Field(column.to_owned())]);
        Self {
            column: column.to_owned(),
            source,
            reading: Reading::Plain,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnSource {
    /// A path into the value. The empty path is the whole of it.
    Path(Vec<Step>),
    Variable(Variable),
    /// The same text for every record.
    Constant(String),
    /// The last header of this name.
    Header(String),
    /// A field of the record's key.
    KeyField(String),
    /// A path into the whole change event.
    Event(Vec<Step>),
    /// When the source deleted the row. It is null for any other change.
    DeletionTime,
    /// Under `explode`, a path into the record itself, whose fields an element may hide.
    Record(Vec<Step>),
    /// Under `explode`, the element's place in its list, from 0.
    Index,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
    /// An object of the topic, partition, offset and timestamp.
    Meta,
}

impl Variable {
    pub const NAMED: [(&str, Self); 8] = [
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("key", Self::Key),
        ("value", Self::Value),
        ("headers", Self::Headers),
        ("meta", Self::Meta),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, variable)| variable)
    }
}

/// What a value means, where it cannot be told from the value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    #[default]
    Plain,
    Epoch(EpochUnit),
    /// A `strptime` pattern.
    TimeFormat(String),
    Base64,
    /// A date, of a time that this pattern reads, or else ISO 8601.
    Day(Day, Option<String>),
    /// The value is replaced by its HMAC-SHA-256 under this key, in hex.
    Hmac(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl fmt::Display for ColumnSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(steps) if steps.is_empty() => f.write_str("."),
            Self::Path(steps) => write_path(f, steps),
            Self::Event(steps) => f.write_str("$event").and_then(|()| write_path(f, steps)),
            Self::Record(steps) => f.write_str("$record").and_then(|()| write_path(f, steps)),
            Self::Constant(_) => f.write_str("its `value`"),
            Self::Index => f.write_str("$index"),
            Self::DeletionTime => f.write_str("the time of a delete"),
            Self::Variable(variable) => write!(f, "${}", format!("{variable:?}").to_lowercase()),
            Self::Header(name) => write!(f, "$headers.{name}"),
            Self::KeyField(name) => write!(f, "$key.{name}"),
        }
    }
}

fn write_path(f: &mut fmt::Formatter<'_>, steps: &[Step]) -> fmt::Result {
    steps.iter().try_for_each(|step| match step {
        Step::Field(name) if name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
            write!(f, ".{name}")
        }
        Step::Field(name) => write!(f, ".{name:?}"),
        Step::Index(index) => write!(f, "[{index}]"),
    })
}

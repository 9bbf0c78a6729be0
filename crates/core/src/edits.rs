//! The steps of `process` that are built in. They keep the types of the fields that they move.

use crate::{ColumnRule, EpochUnit, Keyword, Step, TopicName};

#[derive(Clone, Debug, PartialEq)]
pub struct EditStep {
    pub action: EditAction,
    /// `None` is every record.
    pub condition: Option<EditCondition>,
}

/// All but `Extract` name fields at the top of the value, and pass over those that it lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum EditAction {
    /// Each old name with its new one.
    Rename(Vec<(String, String)>),
    Drop(Vec<String>),
    Keep(Vec<String>),
    Add(Vec<ColumnRule>),
    Mask {
        fields: Vec<String>,
        /// `None` is the empty value of each field's type.
        replacement: Option<String>,
    },
    /// A field's name, or `None` for the whole value, each with its new type.
    Cast(Vec<(Option<String>, CastType)>),
    Time(TimeEdit),
    /// With what joins the names.
    Flatten(String),
    /// Makes the value the only field of an object.
    Hoist(String),
    Extract(Vec<Step>),
    Unwrap(Unwrap),
    Discard,
    Encode(ValueEncoding),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EditCondition {
    pub test: RecordTest,
    /// Whether the edit is for the records that fail the test.
    pub is_negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecordTest {
    Topic(Vec<TopicName>),
    Header(String),
    Tombstone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CastType {
    /// Signed, of this many bytes.
    Integer(u8),
    Float32,
    Float64,
    Boolean,
    String,
}

impl Keyword for CastType {
    const KEYWORDS: &[(&str, Self)] = &[
        ("int8", Self::Integer(1)),
        ("int16", Self::Integer(2)),
        ("int32", Self::Integer(4)),
        ("int64", Self::Integer(8)),
        ("float32", Self::Float32),
        ("float64", Self::Float64),
        ("boolean", Self::Boolean),
        ("string", Self::String),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimeEdit {
    /// `None` is the whole value.
    pub field: Option<String>,
    pub to: TimeForm,
    /// That of a number, whether it is read or written.
    pub unit: Option<EpochUnit>,
    /// The `strptime` pattern of text, whether it is read or written. `None` is ISO 8601.
    pub format: Option<String>,
    /// How many are kept after the second's point.
    pub digits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeForm {
    Timestamp,
    Date,
    Time,
    Number,
    Text,
}

impl Keyword for TimeForm {
    const KEYWORDS: &[(&str, Self)] = &[
        ("timestamp", Self::Timestamp),
        ("date", Self::Date),
        ("time", Self::Time),
        ("number", Self::Number),
        ("text", Self::Text),
    ];
}

/// Makes a change event its row.
#[derive(Clone, Debug, PartialEq)]
pub struct Unwrap {
    pub deletes: UnwrappedDelete,
    pub keeps_tombstones: bool,
    /// The row's further fields, each with its path in the event.
    pub fields: Vec<(String, Vec<Step>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnwrappedDelete {
    Tombstone,
    Drop,
    /// The old row. It and all others get the field `__deleted`.
    Rewrite,
}

impl Keyword for UnwrappedDelete {
    const KEYWORDS: &[(&str, Self)] = &[
        ("tombstone", Self::Tombstone),
        ("drop", Self::Drop),
        ("rewrite", Self::Rewrite),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueEncoding {
    Json,
    /// A string without its quotes, and any other value as JSON.
    Text,
}

impl Keyword for ValueEncoding {
    const KEYWORDS: &[(&str, Self)] = &[("json", Self::Json), ("text", Self::Text)];
}

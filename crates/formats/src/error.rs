//! Why a record cannot be read or a value does not fit, with the facts as fields.
//!
//! The facts give both the message and a summary that leaves out the record's own values. Each
//! `excerpt` is printable.

use offtake_core::{CauseCode, Format, RecordError};
use thiserror::Error;

use crate::framing::SchemaId;

const NOT_JSON: &str = "the value is not valid JSON";
const NOT_UTF8: &str = "the value is not UTF-8 text";
const NOT_CSV: &str = "the value is not valid CSV";
const NOT_SYSLOG: &str = "the value is no syslog message";
const NOT_AVRO: &str = "the value is not Avro of its schema";
const NOT_CONNECT: &str = "the payload does not fit its Kafka Connect schema";
const NOT_OBJECT: &str = "the value is no JSON object, so it has no fields";
const NOT_EVENT: &str = "the value is no Debezium event, with `op` and `after`. Flattened events \
                         need `cdc: {kind: debezium, flattened: true}`";
const NOT_FLATTENED: &str = "the value is a whole Debezium event, and not a flattened one. Remove \
                             `flattened`";
const NOT_FRAMED: &str = "the value lacks a schema registry's framing, a zero byte and an id. \
                          Without one, `format` needs a `schema` file";
const NO_HEADER_MATCH: &str = "none of the CSV header's names is a column of";
const EMPTY_KEY: &str = "the record's key holds nothing";

/// Why a record makes no rows. Functions return it boxed, which keeps their results small.
#[derive(Clone, Debug, Error, PartialEq)]
pub enum FormatError {
    #[error("{NOT_JSON} ({problem}){}: {excerpt}", reading_hint(*.looks_like))]
    NotJson {
        problem: JsonProblem,
        looks_like: Option<SuspectedFormat>,
        excerpt: String,
    },
    #[error("{NOT_UTF8} (at byte {at}); `format: raw` takes any bytes: {excerpt}")]
    NotUtf8 { at: usize, excerpt: String },
    #[error("{}: {excerpt}", wrong_encoding(.encoding))]
    WrongEncoding {
        encoding: &'static str,
        excerpt: String,
    },
    #[error("{NOT_CSV} ({reason}): {excerpt}")]
    NotCsv { reason: String, excerpt: String },
    #[error("{NOT_SYSLOG} ({reason}): {excerpt}")]
    NotSyslog {
        reason: &'static str,
        excerpt: String,
    },
    #[error("{NOT_AVRO} ({reason}): {excerpt}")]
    NotAvro { reason: String, excerpt: String },
    #[error("the value is no Protobuf message {message_type} ({reason}): {excerpt}")]
    NotProtobuf {
        message_type: String,
        reason: String,
        excerpt: String,
    },
    #[error("{NOT_CONNECT} ({reason}): {excerpt}")]
    NotConnectPayload { reason: String, excerpt: String },
    #[error("{NOT_FRAMED}: {excerpt}")]
    NotFramed { excerpt: String },
    #[error("the value's framing names no Protobuf message")]
    NoMessageIndex,
    #[error("the value's framing names a message that its schema lacks")]
    UnknownMessageIndex,
    #[error("the schema registry at {registry} knows no schema {id}")]
    UnknownSchema { registry: String, id: SchemaId },
    #[error("schema {id} is for `format: {actual}`, not `{expected}`")]
    WrongSchemaFormat {
        id: SchemaId,
        actual: Format,
        expected: Format,
    },
    /// The format has options that a pipeline file's check would have refused.
    #[error("{reason}")]
    InvalidOptions { reason: String },
    #[error("{NOT_EVENT}: {excerpt}")]
    NotChangeEvent { excerpt: String },
    #[error("{NOT_FLATTENED}")]
    NotFlattened,
    #[error(
        "the update of a MongoDB document has no `after`. Set the connector's `capture.mode` to \
         `change_streams_update_full`"
    )]
    PartialDocument,
    #[error("a MongoDB document cannot be read: {0}")]
    NotDocument(&'static str),
    #[error(
        "the source table was truncated, which is done to the target only under `cdc: {{kind: \
         debezium, truncate: apply}}`"
    )]
    Truncation,
    #[error(
        "the source table was truncated, but {0}, so nothing says which rows came before that. \
         Empty the table and load it anew, or delete those rows yourself"
    )]
    UnorderedTruncation(&'static str),
    #[error(
        "table {0} has no primary key, so it takes only inserts without a key. Give the source table \
         a key, or name the columns as `key`. A flattened insert needs `add.fields=op`"
    )]
    NeedsKey(String),
    #[error(
        "the change event has no schema to say what its values mean. Remove `plain_records`, so \
         that Debezium's rules for such values apply"
    )]
    BareEvent,
    #[error(
        "field `{field}` holds Debezium's mark for a value that it did not send, and a new row has \
         no older value to keep. Give the source table `REPLICA IDENTITY FULL`"
    )]
    UnchangedValue { field: String },
    #[error("{NOT_OBJECT}{}: {excerpt}", object_hint(.excerpt))]
    NotObject { excerpt: String },
    #[error("the value has no fields to make columns from")]
    NoFields,
    #[error("{}: {excerpt}", not_list(.path))]
    NotList { path: String, excerpt: String },
    #[error(
        "the record's other fields, once for each element of its list, pass the limit of 256 MiB. \
         Remove the large ones with a `jq` step"
    )]
    TooManyElements,
    #[error(
        "the record does not show which rows are its own, so its old ones cannot be deleted. It \
         needs all key columns but the element's; `parent_key` names those"
    )]
    UnknownParent,
    #[error("field {field}, which chooses the table, {why}")]
    NoTableName { field: String, why: &'static str },
    #[error(
        "{NO_HEADER_MATCH} {target}. Check `header` and `delimiter`, pass over a title with \
         `source.skip_lines`, or map them under `columns`: {excerpt}"
    )]
    UnknownHeader { target: String, excerpt: String },
    #[error("in the record's key, {0}")]
    InKey(Box<FormatError>),
    #[error("{EMPTY_KEY}: {excerpt}")]
    EmptyKey { excerpt: String },
    #[error("the record is a tombstone, which `on_tombstone` rejects")]
    Tombstone,
    #[error("a delete has no version, so it might remove a newer row; `--overwrite` replays it")]
    UnversionedDelete,
    #[error("field `{field}` has no column in {target}")]
    UnknownField { field: String, target: String },
    #[error(
        "field {field:?} matches both column {one:?} and column {other:?}; say under `columns` \
         which it fills"
    )]
    AmbiguousField {
        field: String,
        one: String,
        other: String,
    },
    #[error(
        "fields `{one}` and `{other}` collide in column {column:?}; give each a column under \
         `columns`"
    )]
    CollidingFields {
        one: String,
        other: String,
        column: String,
    },
    /// `column` is its name and type.
    #[error("field {field} holds {excerpt}, which does not fit column {column}: {reason}")]
    DoesNotFit {
        field: String,
        excerpt: String,
        column: String,
        reason: ValueError,
    },
    #[error("field {field} is absent, but column {column} needs a value: {reason}")]
    AbsentField {
        field: String,
        column_name: String,
        column: String,
        reason: ValueError,
    },
}

/// What bytes that are no JSON may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SuspectedFormat {
    Framed(Format),
    /// With the codec's name.
    Packed(&'static str),
}

fn reading_hint(looks_like: Option<SuspectedFormat>) -> String {
    match looks_like {
        Some(SuspectedFormat::Framed(format)) => format!(
            "; it starts like a schema registry's framing, so try `format: {{kind: {format}, \
             registry: URL}}`"
        ),
        Some(SuspectedFormat::Packed(codec)) => format!(
            "; it starts like {codec}, which a `python` step under `process` can decompress, with \
             `format: raw`"
        ),
        None => String::new(),
    }
}

/// `excerpt` is of JSON that is no object.
fn object_hint(excerpt: &str) -> &'static str {
    match excerpt.trim_start().as_bytes() {
        [b'[', ..] => "; `explode: .` or `process: [{jq: '.[]'}]` makes a row of each element",
        [b'"', b'{' | b'[', ..] => "; `process: [{jq: fromjson}]` reads the JSON inside a string",
        _ => "; `columns: {NAME: .}` stores it whole",
    }
}

fn not_list(path: &str) -> String {
    format!("`explode` finds no list at {path}")
}

fn wrong_encoding(encoding: &str) -> String {
    format!("the value is not {encoding} text; name its `encoding` under `format`")
}

impl FormatError {
    pub fn code(&self) -> CauseCode {
        match self {
            Self::NotJson { .. }
            | Self::NotUtf8 { .. }
            | Self::WrongEncoding { .. }
            | Self::NotCsv { .. }
            | Self::NotSyslog { .. }
            | Self::NotAvro { .. }
            | Self::NotProtobuf { .. }
            | Self::NotConnectPayload { .. }
            | Self::NotFramed { .. }
            | Self::NoMessageIndex
            | Self::UnknownMessageIndex
            | Self::UnknownSchema { .. }
            | Self::WrongSchemaFormat { .. }
            | Self::InvalidOptions { .. }
            | Self::NotChangeEvent { .. }
            | Self::NotFlattened
            | Self::BareEvent
            | Self::NotDocument(_)
            | Self::NotObject { .. }
            | Self::NotList { .. }
            | Self::TooManyElements
            | Self::EmptyKey { .. } => CauseCode::Malformed,
            Self::NoTableName { .. } => CauseCode::TemplateFailed,
            Self::InKey(error) => error.code(),
            Self::NoFields
            | Self::UnchangedValue { .. }
            | Self::PartialDocument
            | Self::NeedsKey(_)
            | Self::UnknownParent => CauseCode::MissingValue,
            Self::Tombstone
            | Self::UnversionedDelete
            | Self::Truncation
            | Self::UnorderedTruncation(_) => CauseCode::Tombstone,
            Self::UnknownField { .. }
            | Self::UnknownHeader { .. }
            | Self::AmbiguousField { .. }
            | Self::CollidingFields { .. } => CauseCode::UnknownField,
            Self::DoesNotFit { reason, .. } | Self::AbsentField { reason, .. } => reason.code(),
        }
    }

    /// The error without the record's own values.
    pub fn summary(&self) -> String {
        match self {
            Self::NotJson { .. } => NOT_JSON.into(),
            Self::NotUtf8 { .. } => NOT_UTF8.into(),
            Self::WrongEncoding { encoding, .. } => wrong_encoding(encoding),
            Self::NotCsv { .. } => NOT_CSV.into(),
            Self::NotSyslog { .. } => NOT_SYSLOG.into(),
            Self::NotAvro { .. } => NOT_AVRO.into(),
            Self::NotProtobuf { message_type, .. } => {
                format!("the value is no Protobuf message {message_type}")
            }
            Self::NotConnectPayload { .. } => NOT_CONNECT.into(),
            Self::NotFramed { .. } => NOT_FRAMED.into(),
            Self::NotChangeEvent { .. } => NOT_EVENT.into(),
            Self::NotObject { .. } => NOT_OBJECT.into(),
            Self::NotList { path, .. } => not_list(path),
            Self::UnknownHeader { target, .. } => format!("{NO_HEADER_MATCH} {target}"),
            Self::InKey(error) => format!("in the record's key, {}", error.summary()),
            Self::EmptyKey { .. } => EMPTY_KEY.into(),
            Self::DoesNotFit {
                field,
                column,
                reason,
                ..
            } => {
                format!(
                    "field {field} does not fit column {column}: {}",
                    reason.summary()
                )
            }
            Self::AbsentField {
                field, column_name, ..
            } => {
                format!("field {field} is absent, but column {column_name} needs a value")
            }
            Self::NoMessageIndex
            | Self::UnknownMessageIndex
            | Self::UnknownSchema { .. }
            | Self::WrongSchemaFormat { .. }
            | Self::InvalidOptions { .. }
            | Self::NotFlattened
            | Self::BareEvent
            | Self::UnchangedValue { .. }
            | Self::PartialDocument
            | Self::NotDocument(_)
            | Self::Truncation
            | Self::UnorderedTruncation(_)
            | Self::NeedsKey(_)
            | Self::NoFields
            | Self::TooManyElements
            | Self::UnknownParent
            | Self::NoTableName { .. }
            | Self::Tombstone
            | Self::UnversionedDelete
            | Self::UnknownField { .. }
            | Self::AmbiguousField { .. }
            | Self::CollidingFields { .. } => self.to_string(),
        }
    }
}

impl From<Box<FormatError>> for RecordError {
    #[cold]
    fn from(error: Box<FormatError>) -> Self {
        Self::with_summary(error.code(), error.to_string(), error.summary())
    }
}

#[derive(Clone, Debug, Error, PartialEq)]
pub enum JsonProblem {
    #[error("byte {at} is not UTF-8")]
    NotUtf8 { at: usize },
    #[error("it nests deeper than the limit of 200")]
    TooDeep,
    #[error("{reason} at byte {at}")]
    Syntax { reason: String, at: usize },
}

/// Why a value does not fit a column. Every cell's conversion may return one, so it is no larger
/// than a `String`.
#[derive(Clone, Debug, Error, PartialEq)]
pub enum ValueError {
    /// It breaks a rule that has no facts to give.
    #[error("{0}")]
    Invalid(&'static str),
    /// There is none, or it is null, and this says what needs it.
    #[error("{0}")]
    Missing(&'static str),
    #[error("it is longer than {max_chars} characters")]
    TooLong { max_chars: usize },
    #[error("an array has at most {max} dimensions")]
    TooManyDimensions { max: usize },
    #[error(transparent)]
    NotJson(#[from] Box<FormatError>),
    #[error(
        "a bare number is a time only once its unit is declared, as in `{{from: .field, epoch: \
         ms}}` under `columns`"
    )]
    NeedsTimeUnit,
    #[error(
        "it is no ISO 8601 time; declare its layout under `columns`, as in `{{from: .field, \
         format: \"%d/%m/%Y\"}}`"
    )]
    NeedsTimeFormat,
    #[error(transparent)]
    Time(Box<TimeError>),
    #[error("of its element {}, {}", .0.excerpt, .0.reason)]
    Element(Box<ElementError>),
    #[error("{}", .0.message)]
    Refused(Box<DatabaseMessage>),
}

const _: () = assert!(size_of::<Result<(), ValueError>>() <= size_of::<String>());

impl ValueError {
    fn code(&self) -> CauseCode {
        match self {
            Self::Missing(_) => CauseCode::MissingValue,
            Self::Refused(_) => CauseCode::Refused,
            _ => CauseCode::DoesNotFit,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::NotJson(error) => error.summary(),
            Self::Time(error) => error.summary(),
            Self::Element(error) => format!("of an element, {}", error.reason.summary()),
            Self::Refused(message) => message.summary.clone(),
            _ => self.to_string(),
        }
    }
}

impl From<&'static str> for ValueError {
    fn from(rule: &'static str) -> Self {
        Self::Invalid(rule)
    }
}

impl From<TimeError> for ValueError {
    fn from(error: TimeError) -> Self {
        Self::Time(Box::new(error))
    }
}

/// Each `reason` is in the time library's words.
#[derive(Clone, Debug, Error, PartialEq)]
pub enum TimeError {
    #[error("it is no valid ISO 8601 time: {reason}")]
    NotIso8601 { reason: String },
    #[error("it does not match the format \"{format}\": {reason}")]
    NotInFormat { format: String, reason: String },
    #[error("{reason}")]
    Zone { reason: String },
}

impl TimeError {
    fn summary(&self) -> String {
        let mut bare = self.clone();
        let (Self::NotIso8601 { reason }
        | Self::NotInFormat { reason, .. }
        | Self::Zone { reason }) = &mut bare;
        *reason = RecordError::summarize_foreign(reason, &[" ("]);
        bare.to_string()
    }
}

/// An element of an array that does not fit the array's type.
#[derive(Clone, Debug, PartialEq)]
pub struct ElementError {
    pub excerpt: String,
    pub reason: ValueError,
}

/// What a database says of a value that it refuses, with the value and without.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseMessage {
    pub message: String,
    pub summary: String,
}

//! What one of Debezium's records says.

use std::fmt;

use offtake_core::text::excerpt;
use offtake_core::{Debezium, Step};

use crate::Value;
use crate::error::FormatError;
use crate::json::{syntax_error, written_fields, written_value};

/// The fields by which the unwrap transform says what happened.
pub const FLATTENED_MARKS: [&str; 2] = ["__deleted", "__op"];

/// Where the unwrap transform puts a part of the event: `source.lsn` is `__source_lsn`.
pub fn flattened_path(steps: &[Step]) -> Vec<Step> {
    let name = |step: &Step| match step {
        Step::Field(name) => name.clone(),
        Step::Index(index) => index.to_string(),
    };
    match steps {
        [] => Vec::new(),
        _ => {
            let names: Vec<_> = steps.iter().map(name).collect();
            vec![Step::Field(format!("__{}", names.join("_")))]
        }
    }
}

pub enum Message<'a> {
    Change(Event<'a>),
    /// A logical decoding message, which is about no row.
    Logical,
    Notice(Notice),
}

/// What Debezium writes to topics of their own, beside those of the tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    Heartbeat,
    Transaction,
    SchemaChange,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heartbeat => "heartbeats",
            Self::Transaction => "transaction boundaries",
            Self::SchemaChange => "schema changes",
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Create,
    /// Of a snapshot.
    Read,
    Update,
    /// A flattened event that is no delete need not say what it is.
    Unknown,
    Delete,
    Truncate,
}

pub struct Event<'a> {
    pub whole: Value<'a>,
    pub operation: Operation,
    /// The row as it is now, or as it was before a delete. Null if the event has none.
    pub row: Value<'a>,
    /// The event's field that has `row`. A flattened event is the row itself.
    pub row_field: Option<&'static str>,
    /// The row as it was before a change that is no delete, if the event has it.
    pub before: Option<Value<'a>>,
    source: Option<Value<'a>>,
    /// Whether the row is a document in text.
    pub is_of_mongodb: bool,
}

impl Event<'_> {
    /// Such as `postgresql`.
    pub fn connector(&self) -> Option<String> {
        match self.row_field {
            Some(_) => self.source?.field_text("connector"),
            None => ["__source_connector", "__connector"]
                .iter()
                .find_map(|name| self.whole.field_text(name)),
        }
    }

    /// When the change was made at the source.
    pub fn time_ms(&self) -> Option<i64> {
        match self.row_field {
            Some(_) => self.source?.field_number("ts_ms"),
            None => self.whole.field_number("__source_ts_ms"),
        }
    }
}

/// The fields of these names that are not null. Text keeps any escapes.
fn parts<'a, const N: usize>(
    whole: Value<'a>,
    names: [&str; N],
) -> Result<[Option<Value<'a>>; N], Box<FormatError>> {
    let mut parts = [None; N];
    match whole {
        Value::Json(json) => {
            let value = |written: &'a str| match written.strip_prefix('"') {
                Some(rest) => Value::Text(rest.strip_suffix('"').unwrap_or(rest)),
                None => written_value(written),
            };
            let fields = written_fields(json, names).map_err(|error| syntax_error(json, &error))?;
            parts = fields.map(|field| field.map(value));
        }
        Value::Nested(object) => {
            for (name, value) in object.fields() {
                if let Some(index) = names.iter().position(|wanted| *wanted == name) {
                    parts[index] = Some(value);
                }
            }
        }
        _ => {}
    }
    Ok(parts.map(|part| part.filter(|value| *value != Value::Null)))
}

/// Tells a change event from a plain record. A schema spares it a pass over the value.
#[inline]
pub fn is_event(whole: Value<'_>, types: Option<&std::sync::Arc<offtake_schema::Type>>) -> bool {
    let may_be_one = types.is_none_or(|types| types.field("op").is_some());
    may_be_one
        && parts(whole, ["op", "source"]).is_ok_and(|[op, source]| {
            operation(op).is_some() && source.is_some_and(Value::is_object)
        })
}

fn operation(op: Option<Value<'_>>) -> Option<Operation> {
    Some(match op? {
        Value::Text("c") => Operation::Create,
        Value::Text("r") => Operation::Read,
        Value::Text("u") => Operation::Update,
        Value::Text("d") => Operation::Delete,
        Value::Text("t") => Operation::Truncate,
        _ => return None,
    })
}

impl<'a> Message<'a> {
    pub fn read(
        whole: Value<'a>,
        settings: &Debezium,
        topic: &str,
    ) -> Result<Self, Box<FormatError>> {
        if settings.is_flattened {
            return Self::read_flattened(whole, topic);
        }
        let [op, before, after, source] = parts(whole, ["op", "before", "after", "source"])?;
        let not_event = || {
            let excerpt = excerpt(whole.to_text().unwrap_or_default().as_bytes());
            Box::new(FormatError::NotChangeEvent { excerpt })
        };
        let Some(operation) = operation(op) else {
            return match notice(whole)? {
                _ if op == Some(Value::Text("m")) => Ok(Self::Logical),
                Some(notice) => Ok(Self::Notice(notice)),
                None => Err(not_event()),
            };
        };
        let (row, row_field) = match operation {
            Operation::Delete => (before, "before"),
            _ => (after, "after"),
        };
        let mut event = Event {
            whole,
            operation,
            row: row.filter(|row| row.is_object()).unwrap_or(Value::Null),
            row_field: Some(row_field),
            before: before
                .filter(|before| before.is_object() && row_field == "after" && after.is_some()),
            source,
            is_of_mongodb: false,
        };
        if event.row == Value::Null {
            let is_text = matches!(row, Some(Value::Text(_) | Value::JsonText(_)));
            event.is_of_mongodb = event.connector().map_or(is_text, |name| name == "mongodb");
            match operation {
                Operation::Delete | Operation::Truncate => {}
                _ if event.is_of_mongodb && is_text => {}
                Operation::Update if event.is_of_mongodb => {
                    return Err(FormatError::PartialDocument.into());
                }
                _ => return Err(not_event()),
            }
        }
        Ok(Self::Change(event))
    }

    fn read_flattened(whole: Value<'a>, topic: &str) -> Result<Self, Box<FormatError>> {
        let [deleted, op] = FLATTENED_MARKS;
        let [deleted, op, whole_op, source] = parts(whole, [deleted, op, "op", "source"])?;
        let source = source.filter(|source| source.is_object());
        if source.is_some() && operation(whole_op).is_some() && deleted.is_none() && op.is_none() {
            return Err(FormatError::NotFlattened.into());
        }
        // The transform lets them through as they are. Only its name tells the topic of heartbeats
        // from that of a table with one column.
        if deleted.is_none()
            && op.is_none()
            && let Some(notice) = notice(whole)?
            && (notice != Notice::Heartbeat || topic.contains("heartbeat"))
        {
            return Ok(Self::Notice(notice));
        }
        if op.or(whole_op.filter(|_| source.is_some())) == Some(Value::Text("m")) {
            return Ok(Self::Logical);
        }
        Ok(Self::Change(Event {
            whole,
            operation: match deleted {
                Some(Value::Text("true") | Value::Bool(true)) => Operation::Delete,
                _ => operation(op).unwrap_or(Operation::Unknown),
            },
            row: whole,
            row_field: None,
            before: None,
            source: None,
            is_of_mongodb: false,
        }))
    }
}

fn notice(whole: Value<'_>) -> Result<Option<Notice>, Box<FormatError>> {
    let names = ["status", "id", "ts_ms", "source", "ddl", "tableChanges"];
    let [status, id, time, source, ddl, changes] = parts(whole, names)?;
    let has_fields = |test: fn(&str) -> bool| {
        let mut all = true;
        whole.each_field(|name, _| all &= test(name));
        all
    };
    let is_of_transaction =
        |name: &str| ["status", "id", "event_count", "data_collections", "ts_ms"].contains(&name);
    let has_count = || !has_fields(|name| name != "event_count");
    let has_source = source.is_some_and(Value::is_object);
    Ok(match status {
        Some(Value::Text("BEGIN" | "END"))
            if matches!(id, Some(Value::Text(_)))
                && has_count()
                && has_fields(is_of_transaction) =>
        {
            Some(Notice::Transaction)
        }
        _ if has_source && (ddl.is_some() || changes.is_some()) => Some(Notice::SchemaChange),
        _ if time.is_some() && has_fields(|name| name == "ts_ms") => Some(Notice::Heartbeat),
        _ => None,
    })
}

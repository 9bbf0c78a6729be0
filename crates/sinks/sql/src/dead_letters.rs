//! The table of dead letters.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::{FatalError, NO_EPOCH, Partition, Reading, RecordMetadata};
use offtake_engine::{ConnectorError, DeadLetter, Outcome};
use offtake_formats::envelope::header_list;
use offtake_formats::{Cell, Kind, Type, Value};
use offtake_sink::{LetterPage, StoredDeadLetter};

use crate::database::{AppendError, Database, WriteError};
use crate::name::{Name, quoted};
use crate::table::{CellError, Table};

/// The end of the year 9999. A record's own time may be anything, and must not keep its letter out.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;

/// The columns of a table from before letters had `cause` and `summary`.
const FIRST_COLUMNS: [&str; 10] = [
    "pipeline",
    "topic",
    "partition",
    "offset",
    "timestamp",
    "key",
    "value",
    "headers",
    "error",
    "failed_at",
];

pub fn create<D: Database>(database: &mut D, name: &Name) -> Outcome {
    let (time, now) = (D::DIALECT.time_type, D::DIALECT.now);
    let [bytes, json] = [&Type::Bytes, &Type::Json].map(D::DIALECT.column_type);
    let definition = format!(
        "CREATE TABLE {} (
           pipeline text NOT NULL, topic text NOT NULL, \"partition\" integer NOT NULL, \"offset\" \
         bigint NOT NULL,
           \"timestamp\" {time}, \"key\" {bytes}, \"value\" {bytes}, headers {json}, error text \
         NOT NULL,
           failed_at {time} NOT NULL DEFAULT ({now}), cause text, summary text) {}",
        name.sql(),
        database.ddl().placement("", "")
    );
    database.create(name, &definition)?;
    database.transact(|database| database.allow_deletes_when_published(name))
}

/// Adds `cause` and `summary` to a table that an earlier release created, and leaves a user's own
/// table alone. Only the table's owner can succeed, and everybody else goes on without.
pub fn upgrade<D: Database>(database: &mut D, name: &Name) -> Outcome {
    let is_outdated = |database: &mut D| -> Outcome<bool> {
        let signature = database.signature(name)?;
        Ok(!signature.is_empty() && database.table(name, signature)?.names == FIRST_COLUMNS)
    };
    if !database.transact(is_outdated)? {
        return Ok(());
    }
    // SQLite adds one column a statement.
    let table = name.sql();
    let statements = format!(
        "ALTER TABLE {table} ADD COLUMN cause text; ALTER TABLE {table} ADD COLUMN summary text"
    );
    // It also fails if another pipeline was quicker, so the table tells how it went.
    let _ = database.transact(|database| database.change_shared(&statements));
    if database.transact(is_outdated)? {
        tracing::warn!(
            "dead letters are stored without their cause codes, until the table's owner has run \
             `{statements}`"
        );
    }
    Ok(())
}

/// In a user's own table, a column with one of these names may be for something else.
fn stores_causes(table: &Table) -> bool {
    let is_text = |name| {
        table
            .columns
            .iter()
            .any(|column| column.name == name && column.kind == Kind::Text(None))
    };
    is_text("cause") && is_text("summary")
}

/// `text` as the database can hold it.
fn storable(text: &str, ascii_only: bool) -> String {
    let text = offtake_core::text::printable(text);
    if ascii_only {
        text.chars()
            .map(|c| {
                if c.is_ascii() {
                    c.into()
                } else {
                    c.escape_unicode().to_string()
                }
            })
            .collect()
    } else {
        text
    }
}

/// Gives a pipeline the letters of its former name, within the caller's transaction.
pub fn rename<D: Database>(database: &mut D, name: &Name, former: &str, pipeline: &str) -> Outcome {
    if database.signature(name)?.is_empty() {
        return Ok(());
    }
    database.allow_deletes_when_published(name)?;
    let [former, pipeline] = [former, pipeline].map(D::DIALECT.literal);
    database.change_shared(&format!(
        "UPDATE {} SET pipeline = {pipeline} WHERE pipeline = {former}",
        name.sql()
    ))
}

/// Writes within the caller's transaction.
pub fn write<D: Database>(
    database: &mut D,
    name: &Name,
    pipeline: &str,
    letters: &[DeadLetter<'_>],
) -> Outcome {
    let signature = database.signature(name)?;
    if signature.is_empty() {
        return Err(ConnectorError::SchemaChanged);
    }
    let table = database.table(name, signature)?;
    let refused = |why| ConnectorError::Retry(format!("table {name} refuses a dead letter: {why}"));
    let stores_causes = stores_causes(&table);
    let ascii_only = !database.holds_all_of_unicode();
    let texts: Vec<_> = letters
        .iter()
        .map(|letter| LetterTexts::of(letter, ascii_only))
        .collect();
    let value = |row: usize, column: usize| {
        let DeadLetter {
            partition,
            record,
            error,
        } = &letters[row];
        let LetterTexts {
            headers,
            message,
            summary,
        } = &texts[row];
        Some(match table.columns[column].name.as_str() {
            "pipeline" => Value::Text(pipeline),
            "topic" => Value::Text(&partition.topic),
            "partition" => Value::Integer(partition.number.into()),
            "offset" => Value::Integer(record.meta.offset),
            "timestamp" if (0..=LAST_MILLISECOND).contains(&record.meta.timestamp_ms) => {
                Value::Instant(record.meta.timestamp_ms * 1000)
            }
            "key" => record.key.map_or(Value::Null, Value::Bytes),
            "value" => record.value.map_or(Value::Null, Value::Bytes),
            "headers" => Value::Json(headers),
            "error" => Value::Text(message),
            "cause" if stores_causes => Value::Text(error.code.as_str()),
            "summary" if stores_causes => Value::Text(summary),
            _ => return None,
        })
    };
    database
        .append_shared(&table, letters.len(), value)
        .map_err(|error| match error {
            AppendError::Cell(CellError { column, reason }) => refused(format!(
                "column {}: {reason}",
                table.columns[column].described
            )),
            AppendError::Write(WriteError::Data(error)) => refused(error.message),
            AppendError::Write(WriteError::Other(error)) => error,
        })
}

/// What a letter's row holds that has to be rendered first.
struct LetterTexts {
    headers: String,
    message: String,
    summary: String,
}

impl LetterTexts {
    fn of(letter: &DeadLetter<'_>, ascii_only: bool) -> Self {
        Self {
            headers: header_list(letter.record.headers, ascii_only).to_string(),
            message: storable(&letter.error.message, ascii_only),
            summary: storable(&letter.error.summary, ascii_only),
        }
    }
}

/// What to select for [`stored_letter`], with `error` for that column. `None` if there is no table.
fn letter_columns<D: Database>(
    database: &mut D,
    name: &Name,
    error: &str,
) -> Outcome<Option<String>> {
    let signature = database.signature(name)?;
    if signature.is_empty() {
        return Ok(None);
    }
    let table = database.table(name, signature)?;
    let cause = if stores_causes(&table) {
        "cause, summary"
    } else {
        "NULL, NULL"
    };
    // A user's own table may lack them.
    let [timestamp, failed_at] = ["timestamp", "failed_at"].map(|column| {
        if table.names.iter().any(|name| name == column) {
            (D::DIALECT.as_millis)(&quoted(column))
        } else {
            "NULL".to_owned()
        }
    });
    Ok(Some(format!(
        "topic, \"partition\", \"offset\", {timestamp}, coalesce(length(\"key\"), 0) + \
         coalesce(length(\"value\"), 0), {error}, {cause}, {failed_at}"
    )))
}

fn stored_letter(row: &[String]) -> Option<StoredDeadLetter> {
    let [
        topic,
        partition,
        offset,
        timestamp,
        bytes,
        error,
        code,
        summary,
        failed_at,
    ] = row
    else {
        return None;
    };
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    Some(StoredDeadLetter {
        partition: Partition::new(topic, partition.parse().ok()?),
        offset: offset.parse().ok()?,
        timestamp_ms: timestamp.parse().unwrap_or(-1),
        checksum: 0,
        bytes: bytes.parse().ok()?,
        error: error.clone(),
        code: unless_empty(code),
        summary: unless_empty(summary),
        failed_at_ms: failed_at.parse().ok(),
    })
}

/// A pipeline's letters in the order of their records, within the caller's transaction.
pub fn list<D: Database>(
    database: &mut D,
    name: &Name,
    pipeline: &str,
) -> Outcome<Vec<StoredDeadLetter>> {
    let Some(columns) = letter_columns(database, name, "substr(error, 1, 600)")? else {
        return Ok(Vec::new());
    };
    let answer = database.run(&format!(
        "SELECT {columns} FROM {} WHERE pipeline = {} ORDER BY 1, 2, 3",
        name.sql(),
        (D::DIALECT.literal)(pipeline)
    ))?;
    answer
        .iter()
        .map(|row| stored_letter(row))
        .collect::<Option<_>>()
        .ok_or_else(|| damaged(name))
}

pub fn damaged(name: &Name) -> ConnectorError {
    FatalError::failed(format!(
        "table {name} holds a row that is not as Offtake writes them. Mend or delete it"
    ))
    .into()
}

/// The FROM and WHERE for the letters of a range of one partition.
pub fn rows_between<D: Database>(
    name: &Name,
    pipeline: &str,
    partition: &Partition,
    (first, last): (i64, i64),
) -> String {
    let literal = D::DIALECT.literal;
    format!(
        "FROM {} WHERE pipeline = {} AND topic = {} AND \"partition\" = {} AND \"offset\" BETWEEN \
         {first} AND {last}",
        name.sql(),
        literal(pipeline),
        literal(&partition.topic),
        partition.number
    )
}

/// Two columns. The time tells a record from one that had its offset before the topic was made anew.
pub fn offset_and_time<D: Database>() -> String {
    let time = (D::DIALECT.as_millis)("\"timestamp\"");
    format!("\"offset\", coalesce({time}, -1)")
}

/// Some letters of one partition, as they were when they were read.
pub struct LetterRange {
    table: Name,
    /// The FROM and WHERE that choose them.
    rows: String,
    offsets: Vec<i64>,
}

impl LetterRange {
    /// Also returns those of `page` that are still there.
    pub(crate) fn read<D: Database>(
        database: &mut D,
        name: &Name,
        pipeline: &str,
        page: &[StoredDeadLetter],
    ) -> Outcome<(Self, LetterPage)> {
        let columns = letter_columns(database, name, "error")?;
        let (Some(columns), Some(first), Some(last)) = (columns, page.first(), page.last()) else {
            return Err(FatalError::failed(format!("table {name} is gone")).into());
        };
        let places: Vec<_> = page
            .iter()
            .map(|letter| format!("({}, {})", letter.offset, letter.timestamp_ms))
            .collect();
        let rows = format!(
            "{} AND ({}) IN (VALUES {})",
            rows_between::<D>(
                name,
                pipeline,
                &first.partition,
                (first.offset, last.offset)
            ),
            offset_and_time::<D>(),
            places.join(", ")
        );
        let [key, value] = ["\"key\"", "\"value\""].map(D::DIALECT.as_hex);
        let answer = database.run(&format!(
            "SELECT {columns}, {key}, {value}, headers {rows} ORDER BY 3"
        ))?;
        let mut found = LetterPage::default();
        for row in &answer {
            push_letter(&mut found, row).ok_or_else(|| damaged(name))?;
        }
        let range = Self {
            table: name.clone(),
            rows,
            offsets: found.letters.iter().map(|letter| letter.offset).collect(),
        };
        Ok((range, found))
    }

    /// Within the transaction that lands them. Whoever removes a letter is the only one to land it.
    pub(crate) fn remove(&self, database: &mut impl Database) -> Outcome {
        let Self {
            table,
            rows,
            offsets,
        } = self;
        let removed = database.delete_shared(table, rows, "\"offset\"", offsets.len())?;
        let mut removed: Vec<i64> = removed
            .concat()
            .iter()
            .filter_map(|offset| offset.parse().ok())
            .collect();
        removed.sort_unstable();
        if removed == *offsets {
            Ok(())
        } else {
            Err(ConnectorError::Fenced)
        }
    }
}

fn push_letter(page: &mut LetterPage, row: &[String]) -> Option<()> {
    let [letter @ .., key, value, headers] = row else {
        return None;
    };
    let (letter, batch) = (stored_letter(letter)?, &mut page.records);
    let bytes = |hex: &str| match Kind::Bytes.convert(
        Value::Text(&format!("\\{hex}")),
        &Reading::Plain,
        &mut String::new(),
    ) {
        Ok(Cell::Bytes(bytes)) if !hex.is_empty() => Some(bytes.into_owned()),
        _ => None,
    };
    let meta = RecordMetadata {
        slot: 0,
        leader_epoch: NO_EPOCH,
        offset: letter.offset,
        timestamp_ms: letter.timestamp_ms,
    };
    batch.push(meta, bytes(key).as_deref(), bytes(value).as_deref());
    for header in serde_json::from_str::<Vec<serde_json::Value>>(if headers.is_empty() {
        "[]"
    } else {
        headers
    })
    .ok()?
    {
        let part = |name: &str| match header[format!("{name}_base64")].as_str() {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
            None => header[name].as_str().map(|text| text.as_bytes().to_vec()),
        };
        batch.push_header(&part("name")?, part("value").as_deref());
    }
    page.letters.push(letter);
    Some(())
}

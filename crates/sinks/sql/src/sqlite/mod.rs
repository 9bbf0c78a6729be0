//! SQLite, bundled.

mod catalog;
pub(crate) mod cells;
mod errors;
mod insert;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{InferredType, Naming};
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};

use self::errors::Class;
use crate::database::{Answer, Blame, DataError, Database, Details, Dialect, Features, Name, WriteError, users_fault};
use crate::table::{RowRef, Table};

pub struct Sqlite {
    path: PathBuf,
    connection: Option<Connection>,
    /// The device and inode of the file, once it has been opened.
    opened: Option<(u64, u64)>,
    /// Whether the last COMMIT failed on a deferred foreign key, which only a scan of the table can pin down.
    has_deferred_fault: bool,
    /// Whether the last insert met ON CONFLICT ROLLBACK, which trials have to override.
    rolls_back: bool,
    is_in_trial: bool,
    /// The table's broken references before the trials.
    broken_references: Answer,
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn row_as_text(columns: &[String]) -> String {
    format!("concat_ws(','{}, NULL)", columns.iter().map(|column| format!(", quote({column})")).collect::<String>())
}

impl Sqlite {
    /// Opens the file, or creates it, on first use.
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            connection: None,
            opened: None,
            has_deferred_fault: false,
            rolls_back: false,
            is_in_trial: false,
            broken_references: Vec::new(),
        }
    }

    fn connection(&mut self) -> Outcome<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.check_not_removed()?;
                let connection = open(&self.path).map_err(|error| self.connector_error(&error))?;
                self.opened = self.file_id();
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// SQLite ends a transaction by itself after an I/O error. A savepoint would then begin another, and commit rows
    /// without their positions.
    fn set_savepoint(&mut self) -> Outcome {
        if self.connection()?.is_autocommit() {
            return Err(ConnectorError::Retry("SQLite has rolled the transaction back".into()));
        }
        self.run("SAVEPOINT trial").map(drop)
    }

    fn file_id(&self) -> Option<(u64, u64)> {
        self.path.metadata().ok().map(|file| (file.dev(), file.ino()))
    }

    /// SQLite goes on writing to a file that no longer has a name.
    fn check_not_removed(&self) -> Outcome {
        let is_gone = matches!(self.path.try_exists(), Ok(false));
        let is_replaced = self.file_id().is_some_and(|now| Some(now) != self.opened);
        if self.opened.is_none() || !(is_gone || is_replaced) {
            return Ok(());
        }
        let path = printable(&self.path.display().to_string());
        Err(FatalError::with_commands(offtake_core::ErrorKind::DataMissing, move |commands| {
            format!(
                "{path} was removed or replaced under the running pipeline, and its rows and positions with it. Put it \
                 back, or load it anew after {}",
                commands.reset_to("earliest")
            )
        })
        .into())
    }

    fn connector_error(&mut self, error: &rusqlite::Error) -> ConnectorError {
        self.rollback();
        if let Err(removed) = self.check_not_removed() {
            return removed;
        }
        let why = printable(&format!("SQLite at {}: {error}", self.path.display()));
        match error.sqlite_error_code() {
            _ if errors::class_of(error) == Class::Stop => {
                FatalError::failed(format!("{why}. Check `sink.path`, or restore the file")).into()
            }
            Some(ErrorCode::CannotOpen) if self.opened.is_none() => {
                FatalError::failed(format!("{why}. Check `sink.path` and the folder's permissions")).into()
            }
            code => {
                // A file that was read-only stays so for as long as it is open.
                self.connection.take_if(|_| code == Some(ErrorCode::ReadOnly));
                ConnectorError::Retry(why)
            }
        }
    }

    fn refusal(&mut self, error: &rusqlite::Error) -> WriteError {
        let message = printable(&error.to_string());
        let blame = match errors::class_of(error) {
            Class::BadRecord if message.starts_with("FOREIGN KEY") => Blame::RowUnlessEarly,
            Class::BadRecord => Blame::Row,
            Class::Doubtful => Blame::RowIfOthersPass,
            Class::Wait | Class::Stop => return self.connector_error(error).into(),
        };
        let column =
            message.strip_prefix("UNIQUE constraint failed: ").or(message.strip_prefix("NOT NULL constraint failed: "));
        let column = column
            .filter(|columns| !columns.contains(", "))
            .and_then(|column| Some(column.rsplit_once('.')?.1.to_owned()));
        WriteError::Data(DataError { blame, summary: DataError::summarize(&message), message, column })
    }

    fn count_broken_references(&mut self, table: &Table) -> Outcome<Answer> {
        if self.has_deferred_fault {
            self.run(&format!("SELECT count(*) FROM pragma_foreign_key_check({})", literal(&table.name.table)))
        } else {
            Ok(Vec::new())
        }
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    // If this fails, so does opening, with the better message.
    let _ = path.parent().map(std::fs::create_dir_all);
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    connection.set_prepared_statement_cache_capacity(64);
    // In a database of our own making, readers need not wait for the writer. Another's keeps its journal.
    if connection.query_row("PRAGMA page_count", [], |row| row.get::<_, i64>(0))? == 0 {
        connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")?;
    }
    connection.execute_batch(
        "PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON; PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY",
    )?;
    Ok(connection)
}

fn query(connection: &Connection, sql: &str) -> rusqlite::Result<Answer> {
    let mut answer = Vec::new();
    let mut statements = rusqlite::Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let text = |index| match row.get_ref(index)? {
                ValueRef::Null => Ok(String::new()),
                ValueRef::Integer(number) => Ok(number.to_string()),
                ValueRef::Real(number) => Ok(number.to_string()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
            };
            answer.push((0..width).map(text).collect::<rusqlite::Result<_>>()?);
        }
    }
    Ok(answer)
}

impl Database for Sqlite {
    const DIALECT: Dialect = Dialect {
        naming: Naming { longest: usize::MAX, ignores_case: true },
        for_update: "",
        time_type: "timestamp",
        now: "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')",
        end_of_lease: "strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '+15 seconds')",
        time_as_text: "at",
        literal,
        column_type: |guess| match guess {
            // Any declared type that takes numbers would round the long ones.
            InferredType::Unknown | InferredType::Number => "",
            InferredType::Text => "text",
            InferredType::Bool => "boolean",
            InferredType::Integer => "integer",
            InferredType::Date => "date",
            InferredType::Timestamp => "timestamp",
            InferredType::Json => "json text",
            InferredType::Bytes => "blob",
        },
        temporary_schema: "temp",
        emptied_on_commit: "",
        as_text: |value| format!("CASE typeof({value}) WHEN 'blob' THEN '\\x' || lower(hex({value})) ELSE {value} END"),
        row_as_text,
        row_digest: row_as_text,
        as_hex: |bytes| format!("CASE WHEN {bytes} IS NOT NULL THEN 'x' || hex({bytes}) END"),
        letter_millis: "CAST(round(unixepoch(\"timestamp\", 'subsec') * 1000) AS integer)",
    };

    fn exists(&self) -> bool {
        self.opened.is_some() || self.path.exists()
    }

    fn instance_name(&mut self) -> Outcome<String> {
        Ok(self.path.canonicalize().unwrap_or_else(|_| self.path.clone()).display().to_string())
    }

    fn begin(&mut self, sql: &str) -> Outcome<Answer> {
        self.check_not_removed()?;
        self.run(&format!("BEGIN IMMEDIATE; {sql}"))
    }

    fn begin_snapshot(&mut self) -> Outcome {
        self.run("PRAGMA temp_store = FILE; BEGIN; SELECT count(*) FROM sqlite_schema").map(drop)
    }

    fn run(&mut self, sql: &str) -> Outcome<Answer> {
        query(self.connection()?, sql).map_err(|error| self.connector_error(&error))
    }

    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError> {
        // A search for the row first tries none, which tells a faulty statement from a bad row.
        query(self.connection()?, sql).map_err(|error| self.refusal(&error))
    }

    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome {
        query(self.connection()?, sql).map(drop).map_err(|error| {
            let failed = self.connector_error(&error);
            match (&error, error.sqlite_error_code()) {
                // Its own text would quote all of the statement.
                (rusqlite::Error::SqlInputError { msg, .. }, _) => users_fault(what, &printable(msg)),
                (_, Some(ErrorCode::Unknown | ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch)) => {
                    users_fault(what, &printable(&error.to_string()))
                }
                _ => failed,
            }
        })
    }

    fn features(&self) -> Features {
        Features {
            has_on_conflict: true,
            has_distinct_on: false,
            locks_whole_tables: false,
            is_distributed: false,
            overrates_small_tables: false,
            fence: "",
            truncate: "DELETE FROM",
        }
    }

    fn details(&mut self, table: &Table) -> Outcome<Details> {
        catalog::details(self, table)
    }

    fn commit(&mut self) -> Result<(), WriteError> {
        let committed = self.connection()?.execute_batch("COMMIT");
        self.has_deferred_fault =
            committed.as_ref().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation));
        committed.map_err(|error| match self.refusal(&error) {
            WriteError::Other(ConnectorError::Retry(why))
                if error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure) =>
            {
                ConnectorError::OutcomeUnknown(why).into()
            }
            refusal => refusal,
        })?;
        Ok(self.check_not_removed()?)
    }

    fn rollback(&mut self) {
        // Closing the file rolls back too.
        self.connection
            .take_if(|connection| !connection.is_autocommit() && connection.execute_batch("ROLLBACK").is_err());
    }

    fn own_schema(&mut self, _pipeline: &str, target_schema: Option<&str>) -> Outcome<Option<String>> {
        match target_schema {
            None | Some("main") => Ok(None),
            Some(_) => {
                Err(FatalError::usage("SQLite has no schemas. Put a `sink.table` that holds a dot in double quotes")
                    .into())
            }
        }
    }

    fn shape_query(&self, name: &Name) -> String {
        catalog::shape_query(name)
    }

    fn table(&mut self, name: &Name, shape: Answer) -> Outcome<Table> {
        Ok(catalog::table(name, shape))
    }

    fn insert(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        let verb = if self.is_in_trial && self.rolls_back { "INSERT OR ABORT" } else { "INSERT" };
        let inserted = insert::rows(self.connection()?, verb, table, rows);
        if !self.is_in_trial {
            self.rolls_back = self.connection()?.is_autocommit();
        }
        inserted.map_err(|error| self.connector_error(&error))?.map_err(|error| self.refusal(&error))
    }

    fn begin_trials(&mut self, table: &Table, _is_staged: bool) -> Outcome {
        self.broken_references = self.count_broken_references(table)?;
        Ok(())
    }

    fn trial(
        &mut self,
        table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        self.set_savepoint()?;
        self.is_in_trial = true;
        let mut inserted = work(self);
        self.is_in_trial = false;
        if inserted.is_ok() && self.count_broken_references(table)? != self.broken_references {
            let message = "FOREIGN KEY constraint failed";
            inserted = Err(WriteError::Data(DataError {
                message: message.into(),
                summary: message.into(),
                column: None,
                blame: Blame::RowUnlessEarly,
            }));
        }
        match &inserted {
            Ok(()) => drop(self.run("RELEASE trial")?),
            // A trigger's RAISE(ROLLBACK) has ended the whole transaction.
            Err(WriteError::Data(_)) if self.connection()?.is_autocommit() => drop(self.begin("")?),
            Err(WriteError::Data(_)) => drop(self.run("ROLLBACK TO trial; RELEASE trial")?),
            Err(WriteError::Other(_)) => {}
        }
        inserted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bad_rows::refusal_of;

    #[test]
    fn an_error_that_ends_the_transaction_ends_the_try() {
        let mut database = Sqlite::new(Path::new(":memory:"));
        database.run("CREATE TABLE t (n); PRAGMA max_page_count = 3; BEGIN").unwrap();
        database.set_savepoint().unwrap();
        let full = database.run("INSERT INTO t VALUES (zeroblob(100000))").unwrap_err();
        assert!(database.connection().unwrap().is_autocommit());
        assert!(
            matches!(refusal_of(Err(WriteError::Other(full))), Err(ConnectorError::Retry(why)) if why.contains("full"))
        );
        assert!(database.set_savepoint().is_err());
    }
}

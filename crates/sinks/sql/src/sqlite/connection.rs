//! The open file, and what each of its errors means for the pipeline.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};

use super::errors::{self, ErrorClass};
use crate::database::{Attribution, DataError, WriteError};
use crate::table::Answer;

pub struct Sqlite {
    pub(super) path: PathBuf,
    pub(super) connection: Option<Connection>,
    checks_foreign_keys: bool,
    /// The device and inode of the file, once it has been opened.
    pub(super) opened: Option<(u64, u64)>,
    /// Whether the last COMMIT failed on a deferred foreign key, which only a scan of the table
    /// can pin down.
    pub(super) has_deferred_fault: bool,
    /// Whether the last insert met ON CONFLICT ROLLBACK, which a write in a savepoint has to
    /// override.
    pub(super) rolls_back: bool,
    pub(super) is_in_savepoint: bool,
    /// The table's broken references before the search for bad rows.
    pub(super) broken_references: Answer,
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Sqlite {
    /// Opens the file, or creates it, on first use.
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            connection: None,
            checks_foreign_keys: true,
            opened: None,
            has_deferred_fault: false,
            rolls_back: false,
            is_in_savepoint: false,
            broken_references: Vec::new(),
        }
    }

    pub fn with_replica_role(self, has_replica_role: bool) -> Self {
        Self {
            checks_foreign_keys: !has_replica_role,
            ..self
        }
    }

    pub(super) fn connection(&mut self) -> Outcome<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.check_not_removed()?;
                let connection = open(&self.path, self.checks_foreign_keys)
                    .map_err(|error| self.connector_error(&error))?;
                self.opened = self.file_id();
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// Rolls back, if there is a transaction.
    pub(super) fn end_transaction(&mut self) {
        let Some(connection) = &self.connection else {
            return;
        };
        if connection.is_autocommit() {
            return;
        }
        if connection.execute_batch("ROLLBACK").is_err() {
            // Closing the file rolls back too.
            self.connection = None;
        }
    }

    fn file_id(&self) -> Option<(u64, u64)> {
        self.path
            .metadata()
            .ok()
            .map(|file| (file.dev(), file.ino()))
    }

    /// SQLite goes on writing to a file that no longer has a name.
    pub(super) fn check_not_removed(&self) -> Outcome {
        let is_gone = matches!(self.path.try_exists(), Ok(false));
        let is_replaced = self.file_id().is_some_and(|now| Some(now) != self.opened);
        if self.opened.is_none() || !(is_gone || is_replaced) {
            return Ok(());
        }
        let path = printable(&self.path.display().to_string());
        Err(
            FatalError::with_commands(offtake_core::ErrorKind::DataMissing, move |commands| {
                format!(
                    "{path} was removed or replaced under the running pipeline, and its rows and \
                     positions with it. Put it back, or load it anew after {}",
                    commands.reset_to("earliest")
                )
            })
            .into(),
        )
    }

    pub(super) fn connector_error(&mut self, error: &rusqlite::Error) -> ConnectorError {
        self.end_transaction();
        if let Err(removed) = self.check_not_removed() {
            return removed;
        }
        let why = printable(&format!("SQLite at {}: {error}", self.path.display()));
        match error.sqlite_error_code() {
            _ if errors::class_of(error) == ErrorClass::Stop => {
                FatalError::failed(format!("{why}. Check `sink.path`, or restore the file")).into()
            }
            Some(ErrorCode::CannotOpen) if self.opened.is_none() => FatalError::failed(format!(
                "{why}. Check `sink.path` and the folder's permissions"
            ))
            .into(),
            code => {
                // A file that was read-only stays so for as long as it is open.
                if code == Some(ErrorCode::ReadOnly) {
                    self.connection = None;
                }
                ConnectorError::Retry(why)
            }
        }
    }

    pub(super) fn write_error(&mut self, error: &rusqlite::Error) -> WriteError {
        let message = printable(&error.to_string());
        let attribution = match errors::class_of(error) {
            ErrorClass::BadRecord if message.starts_with("FOREIGN KEY") => {
                Attribution::RowUnlessEarly
            }
            ErrorClass::BadRecord => Attribution::Row,
            ErrorClass::Doubtful => Attribution::RowIfOthersPass,
            ErrorClass::Wait | ErrorClass::Stop => return self.connector_error(error).into(),
        };
        let column = message
            .strip_prefix("UNIQUE constraint failed: ")
            .or(message.strip_prefix("NOT NULL constraint failed: "));
        let column = column
            .filter(|columns| !columns.contains(", "))
            .and_then(|column| Some(column.rsplit_once('.')?.1.to_owned()));
        WriteError::Data(DataError {
            attribution,
            summary: DataError::summarize(&message),
            message,
            column,
            lacks_partition: false,
        })
    }
}

fn open(path: &Path, checks_foreign_keys: bool) -> rusqlite::Result<Connection> {
    // If this fails, so does opening, with the better message.
    let _ = path.parent().map(std::fs::create_dir_all);
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    connection.set_prepared_statement_cache_capacity(64);
    // In a database of our own making, readers need not wait for the writer. Another's keeps its
    // journal.
    if connection.query_row("PRAGMA page_count", [], |row| row.get::<_, i64>(0))? == 0 {
        connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")?;
    }
    connection.execute_batch(
        "PRAGMA synchronous = EXTRA; PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY",
    )?;
    connection.pragma_update(None, "foreign_keys", checks_foreign_keys)?;
    Ok(connection)
}

pub fn query(connection: &Connection, sql: &str) -> rusqlite::Result<Answer> {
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
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    Ok(String::from_utf8_lossy(bytes).into_owned())
                }
            };
            answer.push((0..width).map(text).collect::<rusqlite::Result<_>>()?);
        }
    }
    Ok(answer)
}

//! SQLite, bundled, for pipelines that need no server.

mod catalog;
mod connection;
mod errors;
mod insert;
mod load;
mod positions;

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{Naming, Type};
use rusqlite::ErrorCode;

pub use self::connection::Sqlite;
use self::connection::{literal, query};
use crate::changes::ChangeSql;
use crate::database::{
    ApplyChanges, CreatePartitions, Database, Describe, Dialect, WriteError, user_sql_error,
};
use crate::name::Name;
use crate::table::{Answer, Table, TableDetails, UniqueKey};

fn row_as_text(columns: &[String]) -> String {
    format!(
        "concat_ws(','{}, NULL)",
        columns
            .iter()
            .map(|column| format!(", quote({column})"))
            .collect::<String>()
    )
}

fn column_type(kind: &Type) -> &'static str {
    match kind {
        Type::Postgres { base, .. } => column_type(base),
        // Any declared type that takes numbers would round the long ones.
        Type::Unknown | Type::Decimal(_) => "",
        Type::Text(_) | Type::Enum(_) | Type::Uuid | Type::Time { .. } | Type::Interval => "text",
        Type::Bool => "boolean",
        Type::Integer(_) => "integer",
        Type::Float32 | Type::Float64 => "real",
        Type::Date => "date",
        Type::Timestamp { .. } => "timestamp",
        Type::Bytes | Type::Bits(_) => "blob",
        Type::Any | Type::Json | Type::Array(_) | Type::Map(_) | Type::Struct(_) => "json text",
    }
}

impl Database for Sqlite {
    const DIALECT: Dialect = Dialect {
        naming: Naming {
            longest: usize::MAX,
            ignores_case: true,
            reserved: &[],
        },
        bulk_load: "INSERT",
        time_type: "timestamp",
        now: "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')",
        end_of_lease: "strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '+15 seconds')",
        time_as_text: "at",
        literal,
        column_type: |kind| column_type(kind).to_owned(),
        temporary_schema: "temp",
        emptied_on_commit: "",
        as_text: |value| {
            format!(
                "CASE typeof({value}) WHEN 'blob' THEN '\\x' || lower(hex({value})) ELSE {value} \
                 END"
            )
        },
        row_as_text,
        row_digest: row_as_text,
        as_hex: |bytes| format!("CASE WHEN {bytes} IS NOT NULL THEN 'x' || hex({bytes}) END"),
        as_millis: |time| format!("CAST(round(unixepoch({time}, 'subsec') * 1000) AS integer)"),
    };

    fn exists(&self) -> bool {
        self.opened.is_some() || self.path.exists()
    }

    fn instance_name(&mut self) -> Outcome<String> {
        Ok(self
            .path
            .canonicalize()
            .unwrap_or_else(|_| self.path.clone())
            .display()
            .to_string())
    }

    fn begin(&mut self, sql: &str) -> Outcome<Answer> {
        self.check_not_removed()?;
        self.run(&format!("BEGIN IMMEDIATE; {sql}"))
    }

    fn begin_snapshot(&mut self) -> Outcome {
        self.run("PRAGMA temp_store = FILE; BEGIN; SELECT count(*) FROM sqlite_schema")
            .map(drop)
    }

    fn run(&mut self, sql: &str) -> Outcome<Answer> {
        query(self.connection()?, sql).map_err(|error| self.connector_error(&error))
    }

    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError> {
        // A search for the row first tries none, which tells a faulty statement from a bad row.
        query(self.connection()?, sql).map_err(|error| self.write_error(&error))
    }

    fn count(&mut self, statements: &[String]) -> Result<Vec<u64>, WriteError> {
        let count = |sql: &String| match self.execute(sql)?.concat().first() {
            Some(selected) => Ok(selected.parse().unwrap_or(0)),
            None => Ok(self.connection()?.changes()),
        };
        statements.iter().map(count).collect()
    }

    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome {
        query(self.connection()?, sql).map(drop).map_err(|error| {
            let failed = self.connector_error(&error);
            match (&error, error.sqlite_error_code()) {
                // Its own text would quote all of the statement.
                (rusqlite::Error::SqlInputError { msg, .. }, _) => {
                    user_sql_error(what, &printable(msg))
                }
                (
                    _,
                    Some(
                        ErrorCode::Unknown
                        | ErrorCode::ConstraintViolation
                        | ErrorCode::TypeMismatch,
                    ),
                ) => user_sql_error(what, &printable(&error.to_string())),
                _ => failed,
            }
        })
    }

    fn commit(&mut self) -> Result<(), WriteError> {
        let committed = self.connection()?.execute_batch("COMMIT");
        self.has_deferred_fault = committed
            .as_ref()
            .is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation));
        committed.map_err(|error| match self.write_error(&error) {
            WriteError::Other(ConnectorError::Retry(why))
                if error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure) =>
            {
                ConnectorError::OutcomeUnknown(why).into()
            }
            other => other,
        })?;
        Ok(self.check_not_removed()?)
    }

    fn rollback(&mut self) {
        self.end_transaction();
    }
}

impl Describe for Sqlite {
    fn details(&mut self, table: &Table) -> Outcome<TableDetails> {
        catalog::details(self, table)
    }

    fn own_schema(
        &mut self,
        _pipeline: &str,
        target_schema: Option<&str>,
    ) -> Outcome<Option<String>> {
        match target_schema {
            None | Some("main") => Ok(None),
            Some(_) => Err(FatalError::usage(
                "SQLite has no schemas. Put a `sink.table` that holds a dot in double quotes",
            )
            .into()),
        }
    }

    fn signature_query(&self, name: &Name) -> String {
        catalog::signature_query(name)
    }

    fn table(&mut self, name: &Name, signature: Answer) -> Outcome<Table> {
        // A view takes rows only through a trigger.
        let insert = format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", name.sql());
        self.run_users_sql(&format!("rows for table {name}"), &insert)?;
        Ok(catalog::table(name, signature))
    }

    fn unique_keys(&mut self, name: &Name) -> Outcome<Vec<UniqueKey>> {
        catalog::unique_keys(self, name)
    }

    fn tables_like(&mut self, _schema: Option<&str>, table: &str) -> Outcome<Vec<Name>> {
        let found = self.run(&format!(
            "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name LIKE {} ESCAPE '\\'",
            literal(table)
        ))?;
        let name = |table| Name {
            schema: None,
            table,
        };
        Ok(found.concat().into_iter().map(name).collect())
    }

    fn is_name_taken(&mut self, name: &Name) -> Outcome<bool> {
        let indexes = self.run(&format!(
            "SELECT 1 FROM sqlite_schema WHERE type = 'index' AND name = {} COLLATE NOCASE",
            literal(&name.table)
        ))?;
        Ok(!indexes.is_empty())
    }
}

/// SQLite takes every statement in its common form.
struct CommonSql;

impl ChangeSql for CommonSql {}

impl ApplyChanges for Sqlite {
    fn change_sql(&self) -> &'static dyn ChangeSql {
        &CommonSql
    }
}

impl CreatePartitions for Sqlite {}

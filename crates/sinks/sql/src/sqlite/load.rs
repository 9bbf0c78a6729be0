//! Loads rows, and isolates bad ones although SQLite may end a transaction over them.

use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::Value;

use super::connection::{Sqlite, literal};
use super::insert;
use crate::database::{
    AppendError, Attribution, BulkLoad, DataError, Database, StreamRows, WriteError,
};
use crate::name::Name;
use crate::table::{Answer, RowRef, Rows, Table};

impl Sqlite {
    /// SQLite ends a transaction by itself after an I/O error. A savepoint would then begin
    /// another, and commit rows without their positions.
    fn set_savepoint(&mut self) -> Outcome {
        if self.connection()?.is_autocommit() {
            return Err(ConnectorError::Retry(
                "SQLite has rolled the transaction back".into(),
            ));
        }
        self.run("SAVEPOINT trial").map(drop)
    }

    fn count_broken_references(&mut self, table: &Table) -> Outcome<Answer> {
        if self.has_deferred_fault {
            self.run(&format!(
                "SELECT count(*) FROM pragma_foreign_key_check({})",
                literal(&table.name.table)
            ))
        } else {
            Ok(Vec::new())
        }
    }
}

impl StreamRows for Sqlite {}

impl BulkLoad for Sqlite {
    fn bulk_load(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        let verb = if self.is_in_savepoint && self.rolls_back {
            "INSERT OR ABORT"
        } else {
            "INSERT"
        };
        let inserted = insert::rows(self.connection()?, verb, table, rows);
        if !self.is_in_savepoint {
            self.rolls_back = self.connection()?.is_autocommit();
        }
        inserted
            .map_err(|error| self.connector_error(&error))?
            .map_err(|error| self.write_error(&error))
    }

    fn append_shared<'v>(
        &mut self,
        table: &Table,
        count: usize,
        value: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<(), AppendError> {
        let rows = Rows::encode(table, count, value).map_err(AppendError::Cell)?;
        self.bulk_load(table, &rows.refs(0).collect::<Vec<_>>())
            .map_err(AppendError::Write)
    }

    fn delete_shared(
        &mut self,
        _table: &Name,
        rows: &str,
        column: &str,
        _expected: usize,
    ) -> Outcome<Answer> {
        self.run(&format!("DELETE {rows} RETURNING {column}"))
    }

    fn prepare_savepoints(&mut self, table: &Table, _is_staged: bool) -> Outcome {
        self.broken_references = self.count_broken_references(table)?;
        Ok(())
    }

    fn in_savepoint(
        &mut self,
        table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        self.set_savepoint()?;
        self.is_in_savepoint = true;
        let mut inserted = work(self);
        self.is_in_savepoint = false;
        if inserted.is_ok() && self.count_broken_references(table)? != self.broken_references {
            let message = "FOREIGN KEY constraint failed";
            inserted = Err(WriteError::Data(DataError {
                attribution: Attribution::RowUnlessEarly,
                ..DataError::of_row(message, message)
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
    use std::path::Path;

    use super::*;
    use crate::database::data_error_of;

    #[test]
    fn an_error_that_ends_the_transaction_ends_the_try() {
        let mut database = Sqlite::new(Path::new(":memory:"));
        database
            .run("CREATE TABLE t (n); PRAGMA max_page_count = 3; BEGIN")
            .unwrap();
        database.set_savepoint().unwrap();
        let full = database
            .run("INSERT INTO t VALUES (zeroblob(100000))")
            .unwrap_err();
        assert!(database.connection().unwrap().is_autocommit());
        assert!(
            matches!(data_error_of(Err(WriteError::Other(full))), Err(ConnectorError::Retry(why)) if why.contains("full"))
        );
        assert!(database.set_savepoint().is_err());
    }
}

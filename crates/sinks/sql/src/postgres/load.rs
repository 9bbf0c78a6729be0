//! Rows go in by COPY. On Greenplum, those for a shared table go as literals, since COPY cannot
//! wait for the commit.

use offtake_core::Reading;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::Value;

use super::connection::Postgres;
use super::deferred;
use super::sql::literal;
use crate::column::Column;
use crate::database::{AppendError, BulkLoad, Database, StreamRows, WriteError};
use crate::name::Name;
use crate::table::{Answer, CellError, RowRef, Rows, Table};

impl BulkLoad for Postgres {
    fn bulk_load(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        self.stream_rows(table, rows)?;
        self.finish_rows()
    }

    fn append_shared<'v>(
        &mut self,
        table: &Table,
        count: usize,
        value: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<(), AppendError> {
        if !self.is_greenplum() {
            let rows = Rows::encode(table, count, value).map_err(AppendError::Cell)?;
            return self
                .bulk_load(table, &rows.refs(0).collect::<Vec<_>>())
                .map_err(AppendError::Write);
        }
        let rows = (0..count).map(|row| as_literals(table, |column| value(row, column)));
        let rows = rows
            .collect::<Result<Vec<_>, _>>()
            .map_err(AppendError::Cell)?
            .join(", ");
        let columns = table.column_list(&[]).join(", ");
        self.change_shared(&format!(
            "INSERT INTO {} ({columns}) VALUES {rows}",
            table.name.sql()
        ))
        .map_err(|error| AppendError::Write(error.into()))
    }

    fn delete_shared(
        &mut self,
        table: &Name,
        rows: &str,
        column: &str,
        expected: usize,
    ) -> Outcome<Answer> {
        if !self.is_greenplum() {
            return self.run(&format!("DELETE {rows} RETURNING {column}"));
        }
        self.deferred += &deferred::expectation(table, rows, expected);
        self.change_shared(&format!("DELETE {rows}"))?;
        self.run(&format!("SELECT {column} {rows}"))
    }

    fn prepare_savepoints(&mut self, table: &Table, is_staged: bool) -> Outcome {
        self.run("SET CONSTRAINTS ALL IMMEDIATE")?;
        // Staged rows reach tables that COPY does not, as under row-level security.
        if is_staged {
            return Ok(());
        }
        self.session()?
            .copy_nothing(table)
            .map_err(|error| self.connector_error(&error, ConnectorError::Retry))
    }

    fn in_savepoint(
        &mut self,
        _table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        self.run("SAVEPOINT trial")?;
        let done = work(self);
        match &done {
            Ok(()) => drop(self.run("RELEASE trial")?),
            Err(WriteError::Data(_)) => drop(self.run("ROLLBACK TO trial; RELEASE trial")?),
            Err(WriteError::Other(_)) => {}
        }
        done
    }
}

/// A row of VALUES.
fn as_literals<'v>(
    table: &Table,
    value: impl Fn(usize) -> Option<Value<'v>>,
) -> Result<String, CellError> {
    let cell = |(index, column): (usize, &Column)| {
        let Some(value) = value(index) else {
            return Ok("DEFAULT".to_owned());
        };
        let mut scratch = String::new();
        let cell = column
            .kind
            .convert(value, &Reading::Plain, &mut scratch)
            .map_err(|reason| CellError {
                column: index,
                reason,
            })?;
        Ok(cell
            .into_text()
            .map_or("NULL".to_owned(), |text| literal(&text)))
    };
    Ok(format!(
        "({})",
        table
            .columns
            .iter()
            .enumerate()
            .map(cell)
            .collect::<Result<Vec<_>, _>>()?
            .join(", ")
    ))
}

//! Streams into PostgreSQL. Greenplum takes its positions in another way, and gets none.

use offtake_engine::{ConnectorError, Outcome};

use super::connection::Postgres;
use super::defaults;
use super::sql::literal;
use crate::column::Absent;
use crate::database::{Database, StreamRows, WriteError};
use crate::table::{RowEncoding, RowRef, Table};

impl StreamRows for Postgres {
    fn takes_streams(&self) -> bool {
        !self.is_greenplum() && !self.keeps_others_waiting()
    }

    fn stream_rows(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        if table.encoding == RowEncoding::TextCopy && !rows.is_empty() {
            self.finish_rows()?;
            // For the times that PostgreSQL reads itself, as in a range.
            self.run("SET LOCAL timezone = 'UTC'")?;
        }
        let filled = defaults::fill(self, table, rows)?;
        let filled: Option<Vec<_>> = filled.as_ref().map(|rows| rows.refs(0).collect());
        self.begun_session()?
            .copy(table, filled.as_deref().unwrap_or(rows))
            .map_err(|error| self.write_error(&error, ConnectorError::Retry))
    }

    fn finish_rows(&mut self) -> Result<(), WriteError> {
        // Positions must never move past rows that have gone with their transaction.
        if !self.in_transaction {
            self.session = None;
            return Err(ConnectorError::Retry("a transaction has ended early".into()).into());
        }
        self.session()?
            .finish_copy()
            .map_err(|error| self.write_error(&error, ConnectorError::Retry))
    }

    fn hides_order(&mut self, tables: &[&Table]) -> Outcome<bool> {
        // A default may be a sequence or the time, by which readers follow the table.
        let fills_in = |table: &&Table| {
            let mut columns = table.columns.iter();
            table.columns.len() < table.names.len()
                || columns.any(|column| matches!(column.absent, Absent::Omit))
        };
        if tables.is_empty() || tables.iter().any(fills_in) {
            return Ok(false);
        }
        let relation = |table: &&Table| format!("to_regclass({})", literal(&table.name.sql()));
        let relations: Vec<_> = tables.iter().map(relation).collect();
        // Foreign keys are triggers too.
        let telling = self.run(&format!(
            "SELECT 1 FROM pg_class c WHERE c.oid IN ({}) AND (c.relkind <> 'r' OR \
             c.relhastriggers OR EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND \
             (indisunique OR indisexclusion)))",
            relations.join(", ")
        ))?;
        Ok(telling.is_empty())
    }

    fn further_connection(&self) -> Option<Self> {
        let mut further = self.spare()?;
        let begun = further.begin("");
        begun
            .inspect_err(|error| tracing::debug!("going on with fewer connections: {error:?}"))
            .ok()?;
        Some(further)
    }
}

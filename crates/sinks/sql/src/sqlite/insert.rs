//! Loads rows with prepared INSERTs, since SQLite has no COPY.

use rusqlite::{Connection, Result};

use crate::encoding::sqlite_cells::unpack;
use crate::table::{RowRef, Table};

/// Values for one statement. Several rows at once save most of a statement's fixed cost.
const VALUES_AT_ONCE: usize = 500;

/// The outer error is the statement's, and the inner one is that of running it on these rows.
pub fn rows(
    connection: &Connection,
    verb: &str,
    table: &Table,
    rows: &[RowRef<'_>],
) -> Result<Result<()>> {
    for (omitted, run) in Table::runs(rows) {
        let columns = table.column_list(omitted);
        let many = VALUES_AT_ONCE
            .checked_div(columns.len())
            .unwrap_or(1)
            .max(1);
        let (in_groups, singly) = run.split_at(run.len() - run.len() % many);
        for (rows, at_once) in [(in_groups, many), (singly, 1)]
            .into_iter()
            .filter(|(rows, _)| !rows.is_empty())
        {
            let values = match columns.len() {
                0 => "DEFAULT VALUES".to_owned(),
                width => format!(
                    "({}) VALUES {}",
                    columns.join(","),
                    vec![format!("({})", vec!["?"; width].join(",")); at_once].join(",")
                ),
            };
            let sql = format!("{verb} INTO {} {values}", table.name.sql());
            let mut statement = connection.prepare_cached(&sql)?;
            for group in rows.chunks(at_once) {
                let mut index = 0;
                for mut row in group.iter().map(RowRef::bytes) {
                    while let Some(value) = unpack(&mut row) {
                        index += 1;
                        statement.raw_bind_parameter(index, value)?;
                    }
                }
                if let Err(error) = statement.raw_execute() {
                    // A cached statement is compiled anew as it runs, if the schema has changed.
                    return connection.prepare(&sql).map(|_| Err(error));
                }
            }
        }
    }
    Ok(Ok(()))
}

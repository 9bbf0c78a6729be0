//! What some records would change in their tables, found in a transaction that is rolled back.

use std::collections::BTreeMap;

use offtake_core::Partition;
use offtake_engine::{ConnectorError, DryRun, Outcome, WriteRequest};
use offtake_sink::{PreviewTable, RowChange};

use crate::bad_rows::{self, SearchOrder};
use crate::database::{Database, WriteError};
use crate::encoder::{TablePlan, TableRows};
use crate::preview;
use crate::routing::BoundTable;
use crate::sink::TableSink;
use crate::table::RowRef;
use crate::writing::rows_by_route;

/// Each column's name and text.
type StoredRow = Vec<(String, Option<String>)>;

impl<D: Database> TableSink<D> {
    /// The rows are really written, so the tables' constraints have their say.
    pub fn try_records(
        &mut self,
        partition: &Partition,
        records: &mut DryRun,
        needs_versions: bool,
    ) -> Outcome<Vec<RowChange>> {
        let partitions = std::slice::from_ref(partition);
        self.in_preview(
            partitions,
            records,
            needs_versions,
            |database, plan, request| {
                let shown = preview::tables(database, plan, request)?;
                database.run("SAVEPOINT changes")?;
                let changes = changes(database, plan, request, shown);
                if matches!(changes, Err(ConnectorError::BadRecords(_))) {
                    database.run("ROLLBACK TO changes; RELEASE changes")?;
                }
                changes
            },
        )
    }
}

fn changes<D: Database>(
    database: &mut D,
    plan: &TablePlan,
    request: &WriteRequest<'_, TableRows>,
    shown: Vec<PreviewTable>,
) -> Outcome<Vec<RowChange>> {
    let mut changes = Vec::new();
    let bound =
        |(route, rows): (usize, _)| Some((plan.routes.routes[route].bound.as_deref()?, rows));
    for ((bound, rows), shown) in rows_by_route(request)
        .into_iter()
        .filter_map(bound)
        .zip(shown)
    {
        let staged = bound.staging.iter();
        let key: Vec<_> = staged
            .flat_map(|staging| staging.slots.key())
            .map(|slot| slot.name.clone())
            .collect();
        let change = |before, after| RowChange {
            table: shown.name.clone(),
            key: key.clone(),
            before,
            after,
        };
        let mut before = stored_rows(database, bound, &rows, &key)?;
        database.prepare_savepoints(&bound.table, true)?;
        let suspects = bad_rows::search(&rows, SearchOrder::Kept, |rows| {
            database.in_savepoint(&bound.table, |database| bound.write(database, rows, true))
        })?;
        if !suspects.is_empty() {
            let found = bad_rows::bad_records(plan, bound, &request.parts, suspects);
            return Err(ConnectorError::BadRecords(found));
        }
        for (id, after) in stored_rows(database, bound, &rows, &key)? {
            let before = before.remove(&id);
            if before.as_ref() != Some(&after) {
                changes.push(change(before, Some(after)));
            }
        }
        changes.extend(before.into_values().map(|row| change(Some(row), None)));
        for row in shown.rows.iter().filter(|_| key.is_empty()) {
            let cells = shown.columns.iter().zip(&row.cells);
            let given = cells.filter_map(|(name, cell)| Some((name.clone(), cell.clone()?)));
            changes.push(change(None, Some(given.collect())));
        }
    }
    Ok(changes)
}

/// Those that have the keys of `rows`, by those keys.
fn stored_rows<D: Database>(
    database: &mut D,
    bound: &BoundTable,
    rows: &[RowRef<'_>],
    key: &[String],
) -> Outcome<BTreeMap<StoredRow, StoredRow>> {
    let Some(staging) = bound.staging.as_ref().filter(|_| !key.is_empty()) else {
        return Ok(BTreeMap::new());
    };
    let answer = staging
        .show_stored(database, rows)
        .map_err(|error| match error {
            WriteError::Data(error) => ConnectorError::Retry(error.message),
            WriteError::Other(error) => error,
        })?;
    let keyed = |cells: Vec<String>| {
        let texts = cells
            .iter()
            .map(|cell| cell.strip_prefix('=').map(str::to_owned));
        let row: StoredRow = staging
            .slots
            .columns()
            .map(|slot| slot.name.clone())
            .zip(texts)
            .collect();
        (
            row.iter()
                .filter(|(name, _)| key.contains(name))
                .cloned()
                .collect(),
            row,
        )
    };
    Ok(answer.into_iter().map(keyed).collect())
}

//! What some records would change in their tables, found in a transaction that is rolled back.

use std::collections::{BTreeMap, BTreeSet};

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
use crate::writing::{noted_days, rows_by_route};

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
    let bound = |(route, rows): (usize, _)| {
        Some((route, plan.routes.routes[route].bound.as_deref()?, rows))
    };
    for ((route, bound, rows), shown) in rows_by_route(request)
        .into_iter()
        .filter_map(bound)
        .zip(shown)
    {
        if let Some(partitioning) = &bound.partitioning {
            let mut days = noted_days(request, route);
            days.extend(partitioning.days_of(database, bound, &rows)?);
            while partitioning.add(database, &bound.table.name, &days, &plan.notices)? {}
        }
        let staged = bound.staging.iter();
        let key: Vec<_> = staged
            .flat_map(|staging| staging.staged.key())
            .map(|column| column.name.clone())
            .collect();
        let change = |before, after| RowChange {
            table: shown.name.clone(),
            key: key.clone(),
            before,
            after,
        };
        let mut before = stored_rows(database, bound, &rows, &key)?;
        database.prepare_savepoints(&bound.table, true)?;
        let mut skipped = BTreeSet::new();
        let suspects = bad_rows::search(&rows, SearchOrder::Kept, |rows| {
            database.in_savepoint(&bound.table, |database| {
                write(database, bound, rows, &mut skipped)
            })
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
        for row in shown
            .rows
            .iter()
            .filter(|row| key.is_empty() && !skipped.contains(&row.record))
        {
            let cells = shown.columns.iter().zip(&row.cells);
            let given = cells.filter_map(|(name, cell)| Some((name.clone(), cell.clone()?)));
            changes.push(change(None, Some(given.collect())));
        }
    }
    Ok(changes)
}

/// Adds to `skipped` the records that have only duplicates, which takes writing each by itself.
fn write(
    database: &mut impl Database,
    bound: &BoundTable,
    rows: &[RowRef<'_>],
    skipped: &mut BTreeSet<usize>,
) -> Result<(), WriteError> {
    if bound
        .staging
        .as_ref()
        .is_none_or(|staging| staging.staged.skipping.is_none())
    {
        return bound.write(database, rows, true).map(drop);
    }
    for record in rows.chunk_by(RowRef::is_of_same_record) {
        if bound.write(database, record, true)?.inserted == 0 {
            skipped.insert(record[0].record());
        }
    }
    Ok(())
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
            .staged
            .columns()
            .map(|column| column.name.clone())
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

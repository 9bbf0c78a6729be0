//! The rows that records would become, worked out in a transaction that is rolled back.

use offtake_core::{Batch, Partition, Position};
use offtake_engine::{BadRecord, ConnectorError, DryRun, Outcome, WriteRequest};
use offtake_sink::{PreviewRow, PreviewTable};

use crate::bad_rows::{self, SearchOrder};
use crate::column::Absent;
use crate::creation::NewTable;
use crate::database::{Database, WriteError, run_hook};
use crate::encoder::{TableEncoder, TablePlan, TableRows};
use crate::name::Name;
use crate::routing::{self, BoundTable};
use crate::settings::Mode;
use crate::sink::TableSink;
use crate::staging::Staging;
use crate::table::{Answer, RowRef};
use crate::writing::rows_by_route;

impl<D: Database> TableSink<D> {
    /// The tables' own constraints are not tried.
    pub fn preview(
        &mut self,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        self.in_preview(partitions, records, false, tables)
    }

    /// Runs `work` in a transaction that is rolled back, and again without the records that it finds
    /// bad.
    pub(crate) fn in_preview<T>(
        &mut self,
        partitions: &[Partition],
        records: &mut DryRun,
        needs_versions: bool,
        work: impl Fn(&mut D, &TablePlan, &WriteRequest<'_, TableRows>) -> Outcome<T>,
    ) -> Outcome<T> {
        let begun = self.begin_preview(partitions, records.written(), needs_versions);
        let done = begun.and_then(|encoder| {
            loop {
                let output = records.encode(&encoder);
                let request = WriteRequest::of(records.written(), output.as_ref()).downcast()?;
                match work(&mut self.database, &encoder.0, &request) {
                    Err(ConnectorError::BadRecords(bad_records)) => records.reject(bad_records),
                    done => return done,
                }
            }
        });
        self.database.rollback();
        done
    }

    /// Begins the transaction. A missing table is stood in for by a temporary one, with the columns
    /// that `batch` suggests.
    fn begin_preview(
        &mut self,
        partitions: &[Partition],
        batch: &Batch,
        needs_versions: bool,
    ) -> Outcome<TableEncoder> {
        let positions = partitions
            .iter()
            .map(|partition| (partition.clone(), Position::at(0)))
            .collect();
        self.database.begin("")?;
        // The only hooks that are safe to try, which are those that `init` writes.
        let creates_table = |sql: &&String| {
            let upper = sql.trim_start().to_uppercase();
            let starts = ["CREATE TABLE IF NOT EXISTS", "CREATE SCHEMA IF NOT EXISTS"];
            starts.iter().any(|start| upper.starts_with(start)) && !sql.contains(';')
        };
        let creating: Vec<_> = self
            .settings
            .hooks
            .before
            .iter()
            .filter(creates_table)
            .cloned()
            .collect();
        run_hook(&mut self.database, "before", &creating)?;
        let mut plan = loop {
            let (targets, topics) = (&self.settings.targets, &self.topics);
            let routes = routing::find(&mut self.database, targets, topics, &positions, true)?;
            let plan = self.plan_for(&positions, routes, needs_versions);
            let new = plan.new_tables(batch);
            if self
                .admit_tables(&plan, &new.iter().collect::<Vec<_>>())
                .is_ok()
            {
                break plan;
            }
        };
        for index in 0..plan.routes.routes.len() {
            let route = &plan.routes.routes[index];
            if route.bound.is_some() {
                continue;
            }
            let Some(sample) = plan.sample(index, std::iter::once(batch)) else {
                continue;
            };
            let name = Name {
                schema: Some(D::DIALECT.temporary_schema.into()),
                table: format!("offtake_preview_{index}"),
            };
            let settings = plan.settings(route);
            let ddl = self.database.ddl();
            let table = NewTable::new(&route.name, &sample, settings)?;
            self.database
                .run(&table.statement::<D>(ddl, "CREATE TEMP TABLE", &name)?)?;
            let signature = self.database.signature(&name)?;
            let table = self.database.table(&name, signature)?;
            plan.routes.routes[index].bound =
                Some(BoundTable::new(&mut self.database, table, settings, true)?.into());
        }
        let plan = self.plan.replace(plan);
        // Its tables may be temporary stand-ins.
        self.plan.distrust();
        Ok(TableEncoder(plan))
    }
}

/// Within the caller's transaction. Every route of `plan` has been staged.
pub fn tables<D: Database>(
    database: &mut D,
    plan: &TablePlan,
    commit: &WriteRequest<'_, TableRows>,
) -> Outcome<Vec<PreviewTable>> {
    let mut tables = Vec::new();
    for (index, rows) in rows_by_route(commit) {
        let route = &plan.routes.routes[index];
        let Some((bound, staging)) = route
            .bound
            .as_ref()
            .and_then(|bound| Some((bound, bound.staging.as_ref()?)))
        else {
            continue;
        };
        let mut shown = Answer::new();
        let attempt = |rows: &[RowRef<'_>]| -> Result<(), WriteError> {
            database.in_savepoint(&bound.table, |database| {
                staging.show(database, rows).map(|answer| shown = answer)
            })
        };
        let suspects = bad_rows::search(&rows, SearchOrder::Kept, attempt)?;
        if !suspects.is_empty() {
            let found = bad_rows::bad_records(plan, bound, &commit.parts, suspects);
            return Err(ConnectorError::BadRecords(found));
        }
        let row = |line: &Vec<String>| {
            let [order, deleted, cells @ ..] = line.as_slice() else {
                return None;
            };
            let cell = |cell: &String| {
                (!cell.is_empty()).then(|| cell.strip_prefix('=').map(str::to_owned))
            };
            let record = rows.get(order.parse::<usize>().ok()?)?.record();
            Some(PreviewRow {
                record,
                is_delete: !deleted.is_empty(),
                cells: cells.iter().map(cell).collect(),
            })
        };
        // A truncate shows as a delete without a key.
        let truncates = rows
            .iter()
            .filter(|row| row.is_truncate())
            .map(|row| PreviewRow {
                record: row.record(),
                is_delete: true,
                cells: Vec::new(),
            });
        let mut rows: Vec<_> = shown.iter().filter_map(row).chain(truncates).collect();
        rows.sort_by_key(|row| row.record);
        // Staging takes a row without a required value, since under `upsert` the stored row may
        // have it.
        let lacking: Vec<_> = rows
            .iter()
            .filter_map(|row| lacking_value(bound, staging, row))
            .collect();
        if !lacking.is_empty() && plan.settings(route).changes.mode == Mode::Insert {
            return Err(ConnectorError::BadRecords(lacking));
        }
        let by_route = commit
            .parts
            .iter()
            .flat_map(|part| &part.output.by_route)
            .filter(|routed| routed.route == index);
        tables.push(PreviewTable {
            name: route.name.to_string(),
            columns: staging
                .staged
                .columns()
                .map(|column| column.name.clone())
                .collect(),
            new_columns: by_route
                .flat_map(|routed| routed.growth.new_fields.iter())
                .map(|field| field.name.clone())
                .collect(),
            rows,
            ..PreviewTable::default()
        });
    }
    Ok(tables)
}

fn lacking_value(bound: &BoundTable, staging: &Staging, row: &PreviewRow) -> Option<BadRecord> {
    let columns = staging
        .staged
        .columns()
        .filter_map(|staged| Some((bound.table.columns.get(staged.table_index?)?, staged.field)));
    let mut cells = columns.zip(&row.cells).filter(|_| !row.is_delete);
    let ((column, field), _) = cells.find(|((column, _), cell)| {
        cell.is_none() && column.is_required && matches!(column.absent, Absent::Null)
    })?;
    let lack = match field {
        Some(field) => format!("field {} is absent or null", bound.mapping.source(field)),
        None => "the expression gives NULL".into(),
    };
    let error = format!("{lack}, but column {} is NOT NULL", column.described);
    Some(BadRecord {
        part: 0,
        record: row.record,
        error: offtake_core::RecordError::new(offtake_core::CauseCode::MissingValue, error),
    })
}

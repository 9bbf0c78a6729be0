//! Loads the records again into temporary tables, and compares those with the real ones.
//!
//! All happens in one snapshot, which is rolled back, so the positions and the rows agree beside a
//! running pipeline.

mod candidates;
mod difference;
mod duplicates;
mod expected;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use offtake_core::{FatalError, Findings, Partition, Positions};
use offtake_engine::{ConnectorError, Encoder, Outcome, WriteRequest};
use offtake_sink::{StoredDeadLetter, Verifier};

pub use self::difference::{Sides, compare};
use self::expected::ExpectedTable;
use crate::bad_rows::{self, SearchOrder};
use crate::database::{Database, WriteError};
use crate::encoder::{BadLines, TableEncoder, TablePlan, TableRows};
use crate::name::Name;
use crate::routing::{BoundTable, Route};
use crate::settings::Mode;
use crate::sink::{TableSink, new_tables};
use crate::table::RowRef;
use crate::{dead_letters, routing, writing};

pub struct TableAudit<D> {
    sink: TableSink<D>,
    /// As of the snapshot. Empty unless the sink keeps them.
    positions: Positions,
    plan: Option<Arc<TablePlan>>,
    /// By target and name, each with the way to it.
    expected_tables: BTreeMap<(usize, Name), (ExpectedTable, Arc<BoundTable>)>,
}

fn key_of(route: &Route) -> (usize, Name) {
    (route.target, route.name.clone())
}

impl<D: Database> TableAudit<D> {
    pub fn begin(mut sink: TableSink<D>) -> Outcome<Self> {
        let positions = sink.with_positions(|position_table, database| {
            database.begin_snapshot()?;
            position_table.positions_now(database)
        })?;
        Ok(Self {
            sink,
            positions,
            plan: None,
            expected_tables: BTreeMap::new(),
        })
    }
}

impl<D: Database> Verifier for TableAudit<D> {
    fn snapshot(&self) -> Option<&Positions> {
        Some(&self.positions)
    }

    /// As of the snapshot, if they are in this database.
    fn dead_letters(&mut self) -> Outcome<Option<Vec<StoredDeadLetter>>> {
        let Some(name) = self.sink.dead_letters.clone() else {
            return Ok(None);
        };
        let mut letters = self.sink.with_positions(|position_table, database| {
            dead_letters::list(database, &name, position_table.pipeline())
        })?;
        if self.sink.settings.rejects_lines {
            // Without a code nothing tells whether some of a record's lines have landed, so the
            // audit reads it again.
            for letter in &mut letters {
                letter
                    .code
                    .get_or_insert_with(|| offtake_core::CauseCode::BadLines.as_str().to_owned());
            }
        }
        Ok(Some(letters))
    }

    fn compare(&mut self, _partitions: &[Partition], findings: &mut Findings) -> Outcome<u64> {
        let routes = self.plan.iter().flat_map(|plan| {
            plan.routes
                .routes
                .iter()
                .map(|route| (route, plan.settings(route)))
        });
        for (route, _) in routes.filter(|(_, settings)| settings.changes.mode == Mode::Update) {
            findings.unchecked.push(format!(
                "table {}: under `mode: update`, the records do not say which rows it should have",
                route.name
            ));
        }
        let database = &mut self.sink.database;
        let filtered = self
            .expected_tables
            .values()
            .map(|(expected_table, _)| expected_table.compare(database, findings))
            .sum();
        database.rollback();
        filtered
    }

    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        let TableSink {
            database,
            settings,
            topics,
            ..
        } = &mut self.sink;
        let mut routes = routing::find(database, &settings.targets, topics, positions, false)?;
        for route in &mut routes.routes {
            let (settings, number) = (&settings.targets[route.target], self.expected_tables.len());
            let Some(target) = route
                .bound
                .take()
                .filter(|_| settings.changes.mode != Mode::Update)
            else {
                continue;
            };
            let (_, bound) = match self.expected_tables.entry(key_of(route)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let (table, bound) =
                        ExpectedTable::new(database, target.table.clone(), settings, number)?;
                    place.insert((table, bound.into()))
                }
            };
            route.bound = Some(bound.clone());
        }
        let mut plan = self.sink.plan_for(positions, routes, false);
        if plan.bad_lines == BadLines::SetAside {
            plan.bad_lines = BadLines::PassOver;
        }
        Ok(Box::new(TableEncoder(
            self.plan.insert(Arc::new(plan)).clone(),
        )))
    }

    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let commit = &request.downcast::<TableRows>()?;
        let plan = &*self.plan.clone().ok_or(ConnectorError::SchemaChanged)?;
        self.sink.admit_tables(plan, &new_tables(commit))?;
        let (database, by_route) = (&mut self.sink.database, writing::rows_by_route(commit));
        database.run("SAVEPOINT batch")?;
        for (&index, rows) in &by_route {
            let route = &plan.routes.routes[index];
            let Some((expected_table, bound)) = self.expected_tables.get_mut(&key_of(route)) else {
                check_not_needed(plan, index, commit)?;
                continue;
            };
            let attempt = |rows: &[RowRef<'_>]| -> Result<(), WriteError> {
                database.in_savepoint(&bound.table, |database| {
                    expected_table.write(database, bound, rows)
                })
            };
            let suspects = bad_rows::search(rows, SearchOrder::Kept, attempt)?;
            if !suspects.is_empty() {
                database.run("ROLLBACK TO batch; RELEASE batch")?;
                let found = bad_rows::bad_records(plan, bound, &commit.parts, suspects);
                return Err(ConnectorError::BadRecords(found));
            }
        }
        for (&route, rows) in &by_route {
            if let Some((expected_table, _)) = self
                .expected_tables
                .get_mut(&key_of(&plan.routes.routes[route]))
            {
                expected_table.rows += rows.len() as u64;
            }
        }
        database.run("RELEASE batch").map(drop)
    }
}

/// Fails if records have chosen a table that is not there.
fn check_not_needed(
    plan: &TablePlan,
    index: usize,
    request: &WriteRequest<'_, TableRows>,
) -> Outcome {
    let route = &plan.routes.routes[index];
    let (settings, batches) = (
        plan.settings(route),
        request.parts.iter().map(|part| part.batch),
    );
    if !settings.name.has_fields()
        || settings.changes.mode == Mode::Update
        || plan.sample(index, batches).is_none()
    {
        return Ok(());
    }
    let why = format!(
        "table {} is gone, though records were written to it. Restore it",
        route.name
    );
    Err(FatalError::data_missing(why).into())
}

//! One commit: rows, dead letters, history and positions in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::{OffsetRange, Record};
use offtake_engine::{
    BadRecord, CommitState, ConnectorError, DeadLetter, Outcome, RowCounts, WriteRequest,
    fail_point,
};
use offtake_sink::StoredDeadLetter;

use crate::bad_rows::{self, SearchOrder, Suspect};
use crate::creation::{self, Evolution, SchemaChange};
use crate::database::{Attribution, DataError, Database, WriteError, data_error_of};
use crate::dead_letters::{self, LetterRange};
use crate::encoder::{TablePlan, TableRows};
use crate::name::Name;
use crate::partitions::Days;
use crate::positions::PositionTable;
use crate::routing::{BoundTable, Route};
use crate::settled_letters::SettledTable;
use crate::stale_letters::StaleLetters;
use crate::table::RowRef;

/// The rows of a commit, by route.
pub type RowsByRoute<'a> = BTreeMap<usize, Vec<RowRef<'a>>>;

pub fn rows_by_route<'a>(commit: &WriteRequest<'a, TableRows>) -> RowsByRoute<'a> {
    let mut by_route = RowsByRoute::new();
    for (index, part) in commit.parts.iter().enumerate() {
        for routed in &part.output.by_route {
            by_route
                .entry(routed.route)
                .or_default()
                .extend(routed.rows.refs(index));
        }
    }
    by_route
}

/// In the order of the sink's targets, so that a table can refer to one before it.
pub fn in_target_order<'a>(
    plan: &'a TablePlan,
    rows: RowsByRoute<'a>,
) -> Vec<(&'a Route, &'a BoundTable, Vec<RowRef<'a>>)> {
    let mut by_route: Vec<_> = rows
        .into_iter()
        .map(|(route, rows)| (&plan.routes.routes[route], rows))
        .collect();
    by_route.sort_by_key(|(route, _)| route.target);
    by_route
        .into_iter()
        .filter_map(|(route, rows)| Some((route, route.bound.as_deref()?, rows)))
        .collect()
}

/// The days that the encoder has found a route's rows to need partitions for.
pub fn noted_days(request: &WriteRequest<'_, TableRows>, route: usize) -> Days {
    let routed = request.parts.iter().flat_map(|part| &part.output.by_route);
    let own = routed.filter(|routed| routed.route == route);
    own.flat_map(|routed| &routed.days).copied().collect()
}

/// The routes that a write goes to, in order.
fn routes(request: &WriteRequest<'_, TableRows>) -> BTreeSet<usize> {
    request
        .parts
        .iter()
        .flat_map(|part| &part.output.by_route)
        .map(|routed| routed.route)
        .collect()
}

pub fn has_rows(request: &WriteRequest<'_, TableRows>) -> bool {
    request
        .parts
        .iter()
        .flat_map(|part| &part.output.by_route)
        .any(|routed| routed.rows.refs(0).next().is_some())
}

/// Moves the positions by `ranges`, and compares the tables' signatures in the same round trip.
pub fn advance_and_check_schema<D: Database>(
    database: &mut D,
    position_table: &PositionTable,
    routes: &[&Route],
    ranges: &[OffsetRange],
) -> Outcome {
    let queries: String = routes
        .iter()
        .filter(|route| route.bad_name.is_none())
        .map(|route| database.signature_query(&route.name) + ";")
        .collect();
    let bound = routes.iter().flat_map(|route| &route.bound);
    let expected = bound.flat_map(|bound| &bound.table.signature);
    let found = position_table.advance(database, ranges, &queries)?;
    if found.iter().eq(expected) {
        Ok(())
    } else {
        Err(ConnectorError::SchemaChanged)
    }
}

/// Compares the tables' signatures, in a transaction of its own.
pub fn check_schema<D: Database>(
    database: &mut D,
    position_table: &PositionTable,
    routes: &[&Route],
) -> Outcome {
    let checked = database
        .begin("")
        .and_then(|_| advance_and_check_schema(database, position_table, routes, &[]));
    database.rollback();
    checked
}

/// Where a write has left the transaction.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    /// An earlier try has taken effect, so there is no transaction.
    AlreadyCommitted,
    Whole,
    /// The database refused the rows together, and took them in pieces.
    InPieces,
}

#[derive(Default)]
pub struct Evolved {
    pub has_new_tables: bool,
    pub has_new_columns: bool,
    /// The tables that the database does not let be widened, each with its target.
    pub unwidened: Vec<(usize, crate::name::Name)>,
}

/// What the tries at one commit have found.
#[derive(Clone, Copy, Default)]
pub struct CommitAttempts {
    /// Of the latest that wrote all rows. A repeat of a commit that has taken effect leaves them.
    pub counts: RowCounts,
    /// The place, among the tables that are written, of the one that has refused its rows.
    refusing_table: Option<usize>,
    /// Whether a query for bad rows has failed, so that they are only to be tried.
    has_screening_failed: bool,
}

/// The dead letters that a commit replays, and so must keep from being replayed again.
#[derive(Clone, Copy)]
pub enum Replayed<'a> {
    FromTable(&'a LetterRange),
    FromOutside(&'a SettledTable, &'a [StoredDeadLetter]),
}

pub struct Writing<'a, D> {
    pub database: &'a mut D,
    pub attempts: &'a mut CommitAttempts,
    pub position_table: &'a PositionTable,
    pub plan: &'a TablePlan,
    pub request: &'a WriteRequest<'a, TableRows>,
    pub letters: Option<&'a Name>,
    pub stale: &'a StaleLetters,
    pub replayed: Option<Replayed<'a>>,
    pub after_batch: &'a [String],
}

impl<'a, D: Database> Writing<'a, D> {
    /// Begins the transaction, and writes the rows.
    pub fn write(&mut self) -> Outcome<Written> {
        self.write_whole().or_else(|error| self.recover(error))
    }

    /// Adds the dead letters and the positions, and commits.
    pub fn commit(&mut self, mut written: Written) -> Outcome {
        // A deferred constraint refuses rows only now.
        if written == Written::Whole {
            let Err(error) = self.finish() else {
                return Ok(());
            };
            written = self.recover(error)?;
        }
        if written == Written::AlreadyCommitted {
            return Ok(());
        }
        self.finish().map_err(|error| match error {
            WriteError::Data(error) => refused_as_a_whole(&error),
            WriteError::Other(error) => error,
        })
    }

    fn recover(&mut self, error: WriteError) -> Outcome<Written> {
        match error {
            WriteError::Data(error) => self.isolate_bad_records(&error),
            // A column that is gone fails the statement before the signature is compared.
            WriteError::Other(ConnectorError::Retry(why)) if self.has_schema_changed() => {
                tracing::debug!("a table has changed: {why}");
                Err(ConnectorError::SchemaChanged)
            }
            WriteError::Other(error) => Err(error),
        }
    }

    fn tables(&self) -> Vec<(&'a Route, &'a BoundTable, Vec<RowRef<'a>>)> {
        in_target_order(self.plan, rows_by_route(self.request))
    }

    /// Creates and evolves tables, after which the records have to be encoded again.
    pub fn evolve_schema(&mut self) -> Outcome<Evolved> {
        let (parts, mut evolved) = (&self.request.parts, Evolved::default());
        for index in routes(self.request) {
            let route = &self.plan.routes.routes[index];
            let settings = self.plan.settings(route);
            match (&route.bound, settings.max_columns) {
                (None, _) => {
                    let Some(sample) = self.plan.sample(index, parts.iter().map(|part| part.batch))
                    else {
                        continue;
                    };
                    route.bad_name.clone().map_or(Ok(()), Err)?;
                    creation::create(self.database, &route.name, &sample, settings)?;
                    evolved.has_new_tables = true;
                }
                (Some(bound), Some(max_columns)) => {
                    let mut growth = SchemaChange::default();
                    let by_route = parts
                        .iter()
                        .flat_map(|part| &part.output.by_route)
                        .filter(|routed| routed.route == index);
                    for routed in by_route {
                        growth.merge(&routed.growth);
                    }
                    if !growth.is_empty() {
                        let evolution = creation::evolve(
                            self.database,
                            &bound.table,
                            &growth,
                            max_columns,
                            settings.spelling,
                        )?;
                        if evolution == Evolution::WideningRefused {
                            evolved
                                .unwidened
                                .push((route.target, bound.table.name.clone()));
                        }
                        evolved.has_new_columns = true;
                    }
                }
                (Some(_), None) => {}
            }
        }
        Ok(evolved)
    }

    /// In transactions of their own, since each locks the whole table.
    pub fn add_partitions(&mut self) -> Outcome {
        for index in routes(self.request) {
            let Some(bound) = &self.plan.routes.routes[index].bound else {
                continue;
            };
            let Some(partitioning) = &bound.partitioning else {
                continue;
            };
            let (database, request) = (&mut *self.database, self.request);
            let days = if partitioning.field.is_some() {
                noted_days(request, index)
            } else {
                let rows = rows_by_route(request).remove(&index).unwrap_or_default();
                database.transact(|database| partitioning.days_of(database, bound, &rows))?
            };
            let add = |database: &mut D| {
                partitioning.add(database, &bound.table.name, &days, &self.plan.notices)
            };
            while database.transact(add)? {}
        }
        Ok(())
    }

    /// Leaves no transaction if an earlier try has taken effect.
    fn begin(&mut self) -> Outcome<CommitState> {
        let state = self
            .position_table
            .begin(self.database, self.request.ranges)?;
        if state == CommitState::Applied {
            self.database.rollback();
            return Ok(state);
        }
        match self.replayed {
            Some(Replayed::FromTable(letters)) => letters.remove(self.database)?,
            Some(Replayed::FromOutside(table, page)) => {
                table.add(self.database, page, "replayed")?
            }
            None => {}
        }
        Ok(state)
    }

    fn write_whole(&mut self) -> Result<Written, WriteError> {
        if self.begin()? == CommitState::Applied {
            return Ok(Written::AlreadyCommitted);
        }
        self.attempts.counts = RowCounts::default();
        for (place, (_, bound, rows)) in self.tables().into_iter().enumerate() {
            self.attempts.refusing_table = Some(place);
            self.attempts.counts += bound.write(self.database, &rows, false)?;
        }
        self.attempts.refusing_table = None;
        Ok(Written::Whole)
    }

    fn finish(&mut self) -> Result<(), WriteError> {
        if let Some(name) = self.letters {
            self.stale.remove(
                self.database,
                name,
                self.position_table.pipeline(),
                self.request,
            )?;
            if !self.request.dead_letters.is_empty() {
                dead_letters::write(
                    self.database,
                    name,
                    self.position_table.pipeline(),
                    &self.letters_of_lines(),
                )?;
            }
        }
        // The writes have locked the tables, so the signature found now is the one that took the
        // rows.
        self.advance_and_check_schema(self.request.ranges)?;
        // Last, so that not even a hook that commits can part the rows from their positions.
        if has_rows(self.request) {
            self.after_batch
                .iter()
                .try_for_each(|sql| self.database.run_after_batch("`sink.after_batch`", sql))?;
        }
        fail_point::reach("in-transaction");
        self.database.commit()
    }

    /// The commit's letters, without the lines that land. A replay would double those.
    fn letters_of_lines(&self) -> Vec<DeadLetter<'a>> {
        let remains = self
            .request
            .parts
            .iter()
            .flat_map(|part| &part.output.bad_lines);
        let remains: BTreeMap<_, _> = remains
            .map(|(meta, lines)| ((meta.slot, meta.offset), &lines[..]))
            .collect();
        let narrow = |letter: &DeadLetter<'a>| {
            let lines = remains
                .get(&(letter.record.meta.slot, letter.record.meta.offset))
                .copied();
            DeadLetter {
                record: Record {
                    value: lines.or(letter.record.value),
                    ..letter.record
                },
                ..*letter
            }
        };
        self.request.dead_letters.iter().map(narrow).collect()
    }

    fn written_routes(&self) -> Vec<&'a Route> {
        let all = &self.plan.routes.routes;
        let indexes = routes(self.request).into_iter();
        indexes.map(|index| &all[index]).collect()
    }

    fn advance_and_check_schema(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let routes = self.written_routes();
        advance_and_check_schema(self.database, self.position_table, &routes, ranges)
    }

    fn has_schema_changed(&mut self) -> bool {
        self.database.rollback();
        let routes = self.written_routes();
        check_schema(self.database, self.position_table, &routes)
            == Err(ConnectorError::SchemaChanged)
    }

    /// Finds the records that the database refused the batch for.
    fn isolate_bad_records(&mut self, error: &DataError) -> Outcome<Written> {
        let has_staging = self
            .tables()
            .iter()
            .any(|(_, bound, _)| bound.staging.is_some());
        let orders: &[SearchOrder] = if has_staging {
            &[SearchOrder::Any, SearchOrder::Kept]
        } else {
            &[SearchOrder::Any]
        };
        for &order in orders {
            self.database.rollback();
            if self.begin()? == CommitState::Applied {
                return Ok(Written::AlreadyCommitted);
            }
            self.database.run("SAVEPOINT trials")?;
            let bad_records = self.search(order)?;
            if !bad_records.is_empty() {
                return Err(ConnectorError::BadRecords(bad_records));
            }
        }
        if !has_staging {
            return Err(refused_as_a_whole(error));
        }
        // Only the net change was refused, as when two rows swap a unique value. The pieces are in,
        // and stay. The savepoint proves that nothing ended the transaction between them.
        self.database.run("RELEASE trials")?;
        Ok(Written::InPieces)
    }

    fn search(&mut self, order: SearchOrder) -> Outcome<Vec<BadRecord>> {
        self.attempts.counts = RowCounts::default();
        for (place, (route, bound, rows)) in self.tables().into_iter().enumerate() {
            self.advance_and_check_schema(&[])?;
            self.database
                .prepare_savepoints(&bound.table, bound.staging.is_some())?;
            if let Some(error) = data_error_of(self.try_rows(bound, &[]))? {
                return Err(ConnectorError::Retry(format!(
                    "table {} refuses even no rows: {}",
                    bound.table.name, error.message
                )));
            }
            let is_refused = self.attempts.refusing_table == Some(place)
                || data_error_of(self.try_rows(bound, &rows))?.is_some();
            if !is_refused {
                continue;
            }
            let mut suspects = self.screen(route, bound, &rows)?;
            if suspects.is_empty() {
                suspects =
                    bad_rows::search_refused(&rows, order, |rows| self.try_rows(bound, rows))?;
            }
            if suspects
                .iter()
                .any(|(_, error)| error.attribution == Attribution::RowUnlessSequence)
            {
                self.database.check_sequences(&bound.table.name)?;
            }
            // The tables that follow are tried once these records are gone.
            if !suspects.is_empty() {
                return Ok(bad_rows::bad_records(
                    self.plan,
                    bound,
                    &self.request.parts,
                    suspects,
                ));
            }
        }
        Ok(Vec::new())
    }

    /// Leaves no trace if the rows are at fault.
    fn try_rows(&mut self, bound: &BoundTable, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        let mut counts = RowCounts::default();
        self.database.in_savepoint(&bound.table, |database| {
            bound
                .write(database, rows, true)
                .map(|written| counts = written)
        })?;
        self.attempts.counts += counts;
        Ok(())
    }

    fn screen<'r>(
        &mut self,
        route: &Route,
        bound: &BoundTable,
        rows: &'r [RowRef<'a>],
    ) -> Outcome<Vec<Suspect<'r, 'a>>> {
        if self.attempts.has_screening_failed {
            return Ok(Vec::new());
        }
        bad_rows::screen(self.database, bound, self.plan.settings(route), rows).map_err(|error| {
            self.attempts.has_screening_failed = true;
            match error {
                ConnectorError::Fatal(error) => ConnectorError::Retry(error.message().to_owned()),
                error => error,
            }
        })
    }
}

fn refused_as_a_whole(error: &DataError) -> ConnectorError {
    ConnectorError::Retry(format!(
        "the database refuses the batch, but no single record of it: {}",
        error.message
    ))
}

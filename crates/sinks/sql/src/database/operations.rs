//! The seam between the table sink and a database. Each operation says what must hold, and not by
//! which statements.
//!
//! All but [`LockPositions::begin_at_positions`] work within the caller's transaction.

use std::ops::Range;

use offtake_core::{FatalError, OffsetRange, Positions};
use offtake_engine::Outcome;
use offtake_formats::Value;

use super::error::{AppendError, WriteError};
use super::position_sql::{Epochs, PositionRows, PositionSql};
use crate::changes::ChangeSql;
use crate::name::Name;
use crate::table::{Answer, RowRef, Table, TableDetails, UniqueKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Logged,
    Unlogged,
    Foreign,
}

/// A function that the user's SQL may call.
pub struct SqlFunction {
    pub returns_set: bool,
    pub is_built_in: bool,
}

/// Something that a table is certain to refuse a row for.
pub struct Constraint {
    /// What the database says then, without the row's values.
    pub refusal: String,
    /// All that it may read.
    pub columns: Vec<String>,
    pub rule: ConstraintRule,
    /// Whether it is checked before the unique keys are.
    pub precedes_keys: bool,
}

pub enum ConstraintRule {
    /// Holds for a row `new` that breaks it.
    Violation(String),
    /// With what follows FROM for the rows that it covers.
    Unique(UniqueKey, String),
}

/// Reads the catalog. It changes no table.
pub trait Describe {
    /// The schema for Offtake's own tables.
    fn own_schema(
        &mut self,
        pipeline: &str,
        target_schema: Option<&str>,
    ) -> Outcome<Option<String>>;

    /// A query for a table's signature. Its answer changes with the table's columns, and is empty
    /// if there is no such table.
    fn signature_query(&self, name: &Name) -> String;

    /// The table whose [`Self::signature_query`] gave `signature`.
    fn table(&mut self, name: &Name, signature: Answer) -> Outcome<Table>;

    /// Fails with `SchemaChanged` if the table no longer has these columns.
    fn details(&mut self, table: &Table) -> Outcome<TableDetails>;

    /// Those that have one of these names, in any schema.
    fn functions(&mut self, _names: &[String]) -> Outcome<Vec<SqlFunction>> {
        Ok(Vec::new())
    }

    /// The tables, in any schema, in which Greenplum Streaming Server may have kept a job's
    /// offsets.
    fn gpss_history_tables(&mut self) -> Outcome<Vec<Name>> {
        Ok(Vec::new())
    }

    fn unique_keys(&mut self, name: &Name) -> Outcome<Vec<UniqueKey>>;

    /// Those that a query can check for many rows at once, in the order in which the database does.
    /// `updates` says that the rows may update stored ones.
    fn constraints(&mut self, _table: &Table, _updates: bool) -> Outcome<Vec<Constraint>> {
        Ok(Vec::new())
    }

    /// The tables and views whose names match these patterns of LIKE, in which a backslash escapes.
    /// Without a schema, those that a bare name finds.
    fn tables_like(&mut self, schema: Option<&str>, table: &str) -> Outcome<Vec<Name>>;

    /// Whether something without columns has the name, so that no table can get it.
    fn is_name_taken(&mut self, name: &Name) -> Outcome<bool>;

    /// What would keep every row of this user's out, with its remedy.
    fn obstacle(&mut self, _name: &Name) -> Outcome<Option<String>> {
        Ok(None)
    }

    fn may_create(&mut self, _name: &Name) -> Outcome<bool> {
        Ok(true)
    }

    fn durability(&mut self, _name: &Name) -> Outcome<Durability> {
        Ok(Durability::Logged)
    }

    /// Fails if a sequence has outgrown a column that it fills.
    fn check_sequences(&mut self, _name: &Name) -> Outcome {
        Ok(())
    }
}

/// Keeps positions from changing between a transaction's reading them and its end. Exactly-once
/// delivery rests on it.
///
/// A database may lock the rows, or check at COMMIT that their offsets and fencing epochs are as
/// they were read, and fail with `Fenced` if not. Either way, of two transactions that start from
/// the same position at most one commits. Locks are taken in the order of partitions, so that
/// writers cannot deadlock. A transaction may not see its own changes.
pub trait LockPositions {
    /// Begins a transaction, and reads the rows that `condition` chooses.
    /// [`Self::advance_positions`] must follow before a commit that relies on them.
    fn begin_at_positions(
        &mut self,
        sql: &PositionSql<'_>,
        condition: &str,
    ) -> Outcome<PositionRows>;

    /// Moves positions that [`Self::begin_at_positions`] has found at the starts of `ranges` and in
    /// `epochs`, and adds them to the history. Returns what `queries` give, in the same round
    /// trip. Each of those ends in a semicolon.
    fn advance_positions(
        &mut self,
        sql: &PositionSql<'_>,
        ranges: &[OffsetRange],
        epochs: &Epochs,
        queries: &str,
    ) -> Outcome<Answer>;

    /// Reads the rows that `condition` chooses. The transaction commits only if they have stayed
    /// the same.
    fn lock_positions(&mut self, sql: &PositionSql<'_>, condition: &str) -> Outcome<PositionRows>;

    /// Saves those of `seeds` that have no position yet, also if another instance does so at the
    /// same time.
    fn seed_positions(&mut self, sql: &PositionSql<'_>, seeds: &Positions) -> Outcome;

    /// After [`Self::lock_positions`] of the whole set: moves positions wherever they are, raises
    /// every fencing epoch of the set, and accepts the target as it is now.
    fn overwrite_positions(&mut self, sql: &PositionSql<'_>, ranges: &[OffsetRange]) -> Outcome;
}

/// Adds rows to tables, in their order and with no value changed.
pub trait BulkLoad {
    /// After an error some rows may be in, until the caller rolls back.
    fn bulk_load(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError>;

    /// Adds `count` rows to a table that pipelines share, without holding the others up. `value`
    /// gives a row's value for a column, or `None` for its default. The rows may be written,
    /// and rejected, as late as the COMMIT.
    fn append_shared<'v>(
        &mut self,
        table: &Table,
        count: usize,
        value: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<(), AppendError>;

    /// Deletes `rows`, which are a FROM and a WHERE, from a table that pipelines share, and returns
    /// their `column`. Of two transactions that each get the `expected` number of rows, at most
    /// one commits.
    fn delete_shared(
        &mut self,
        table: &Name,
        rows: &str,
        column: &str,
        expected: usize,
    ) -> Outcome<Answer>;

    /// Readies this transaction for [`Self::in_savepoint`]. Unless rows are staged, it fails if the
    /// table refuses even no rows.
    fn prepare_savepoints(&mut self, table: &Table, is_staged: bool) -> Outcome;

    /// Writes to `table` with deferred constraints checked too. Work that is refused leaves no
    /// trace.
    fn in_savepoint(
        &mut self,
        table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError>;
}

/// Takes rows from temporary tables to their target, as upserts, updates and deletes.
pub trait ApplyChanges {
    /// The statements that this server has its own form of. Known once a transaction has begun.
    fn change_sql(&self) -> &'static dyn ChangeSql;

    /// Statements that set a transaction up for staged rows.
    fn staging_settings(&self) -> String {
        String::new()
    }

    /// Whether the user's SQL runs on segments, which lack features that no plan shows the need of.
    fn evaluates_on_segments(&self) -> bool {
        false
    }
}

/// For tables that are partitioned by ranges of time. Times are microseconds since 1970, in UTC.
pub trait CreatePartitions {
    /// `None` unless the table is partitioned by ranges of one column.
    fn partition_column(&mut self, _name: &Name) -> Outcome<Option<String>> {
        Ok(None)
    }

    fn partition_ranges(&mut self, _name: &Name) -> Outcome<Vec<Range<i64>>> {
        Ok(Vec::new())
    }

    /// Returns the partition's name, which ends in `suffix` if it can. The rows of a default
    /// partition may refuse it.
    fn create_partition(
        &mut self,
        _name: &Name,
        _suffix: &str,
        _range: &Range<i64>,
    ) -> Result<Name, WriteError> {
        Err(WriteError::Other(
            FatalError::usage("this database has no partitions").into(),
        ))
    }

    fn may_create_partitions(&mut self, _name: &Name) -> Outcome<bool> {
        Ok(false)
    }
}

/// Takes a backlog's rows without waiting for an answer to each batch. A database that cannot
/// leaves all as it is.
pub trait StreamRows {
    /// Whether a long transaction is welcome just now.
    fn takes_streams(&self) -> bool {
        false
    }

    /// As [`BulkLoad::bulk_load`], but rows may be refused as late as [`Self::finish_rows`].
    fn stream_rows(&mut self, _table: &Table, _rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        Err(WriteError::Other(
            FatalError::failed("this database takes no streams").into(),
        ))
    }

    fn finish_rows(&mut self) -> Result<(), WriteError> {
        Ok(())
    }

    /// Whether nothing in these tables would tell in which order the rows of different partitions
    /// came, or make two transactions wait for each other.
    fn hides_order(&mut self, _tables: &[&Table]) -> Outcome<bool> {
        Ok(false)
    }

    /// Another connection to the same database, in a transaction, if one can be spared.
    fn further_connection(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

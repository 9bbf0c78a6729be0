//! What the table sink asks of a database: transactions, and the operations whose SQL each
//! database owns.

mod dialect;
mod error;
mod operations;
mod position_sql;

use offtake_engine::{ConnectorError, Outcome};

pub use self::dialect::{Dialect, SingleNodeDdl, TableDdl};
pub use self::error::{
    AppendError, Attribution, DataError, VALUE_MARKS, WriteError, data_error_of, user_sql_error,
};
pub use self::operations::{
    ApplyChanges, BulkLoad, Constraint, ConstraintRule, CreatePartitions, Describe, Durability,
    LockPositions, SqlFunction, StreamRows,
};
pub use self::position_sql::{
    Epochs, POSITION_KEY, PositionRow, PositionRows, PositionSql, Upsert, number,
};
use crate::name::Name;
use crate::table::{Answer, Table};

/// One connection, made on first use, with at most one transaction.
///
/// A method that returns a [`ConnectorError`] from the database has ended the transaction. After a
/// [`WriteError::Data`] it can go on from a savepoint. Nothing may rely on state that outlives a
/// transaction.
pub trait Database:
    Describe + LockPositions + BulkLoad + StreamRows + ApplyChanges + CreatePartitions + Send
{
    const DIALECT: Dialect;

    /// False if there is no database yet, and looking would create one.
    fn exists(&self) -> bool {
        true
    }

    /// Begins a transaction, and runs `sql` in it.
    fn begin(&mut self, sql: &str) -> Outcome<Answer>;

    /// Begins a transaction that sees the database as it is now, for any time, and writes only
    /// temporary tables.
    fn begin_snapshot(&mut self) -> Outcome;

    /// An aggregate that is equal for equal rows in these columns, if there is a quick one.
    fn checksum(&self, _table: &Table, _columns: &[usize]) -> Option<String> {
        None
    }

    /// Runs statements, and returns the rows of them all.
    fn run(&mut self, sql: &str) -> Outcome<Answer>;

    /// As [`Self::run`], for statements that rows may be at fault for.
    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError>;

    /// As [`Self::execute`]. It gives a number for each statement: the rows that it has changed, or
    /// the one value that it selects.
    fn count(&mut self, statements: &[String]) -> Result<Vec<u64>, WriteError>;

    /// Runs statements with text from the pipeline file, which `what` names. Errors that waiting
    /// cannot mend are fatal.
    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome;

    /// Runs the user's SQL last in a batch's transaction.
    fn run_after_batch(&mut self, what: &str, sql: &str) -> Outcome {
        run_guarded(self, what, sql)
    }

    /// Runs statements that write to a table which pipelines share. The transaction may not see
    /// their effect.
    fn change_shared(&mut self, sql: &str) -> Outcome {
        self.run(sql).map(drop)
    }

    /// Statements that wait for the transactions that have run them for the same `subject`. They
    /// may give an empty row.
    fn turn(&self, _subject: &str) -> String {
        String::new()
    }

    /// Known once a transaction has begun.
    fn ddl(&self) -> &'static dyn TableDdl {
        &SingleNodeDdl
    }

    /// An error other than [`ConnectorError::OutcomeUnknown`] or a fatal one means that nothing was
    /// committed.
    fn commit(&mut self) -> Result<(), WriteError>;

    fn rollback(&mut self);

    /// Adds to a reason for waiting what is in the way, and clears it away if it is a frozen
    /// instance of this pipeline.
    fn explain(&mut self, why: String, _tables: &[Name]) -> String {
        why
    }

    /// Equal for two connections to one database, however they were made. It may change when the
    /// server restarts.
    fn instance_name(&mut self) -> Outcome<String>;

    /// False also if this user cannot see all of its rows.
    fn is_known_to_be_empty(&mut self, name: &Name) -> Outcome<bool> {
        Ok(self
            .run(&format!("SELECT 1 FROM {} LIMIT 1", name.sql()))?
            .is_empty())
    }

    /// Whether it is as empty as a new table. Unlike the last question, this never scans the space
    /// of deleted rows.
    fn is_blank(&mut self, name: &Name) -> Outcome<bool> {
        self.is_known_to_be_empty(name)
    }

    /// For one of Offtake's own tables. It does nothing unless that needs it, and this user may.
    fn allow_deletes_when_published(&mut self, _name: &Name) -> Outcome {
        Ok(())
    }

    /// Drops the temporary tables of runs that were killed, where the database keeps those and this
    /// user may.
    fn drop_leftovers(&mut self) {}

    fn holds_all_of_unicode(&self) -> bool {
        true
    }

    /// Runs `work` in a transaction of its own.
    fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.begin("")?;
        let result = work(self).inspect_err(|_| self.rollback())?;
        match self.commit() {
            Ok(()) => Ok(result),
            Err(
                WriteError::Data(DataError { message: why, .. })
                | WriteError::Other(ConnectorError::OutcomeUnknown(why)),
            ) => Err(ConnectorError::Retry(why)),
            Err(WriteError::Other(error)) => Err(error),
        }
    }

    /// As [`Self::transact`], for `work` that only reads. Each of its queries may be a transaction of
    /// its own, which saves the round trip of the commit.
    fn read<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.transact(work)
    }

    fn signature(&mut self, name: &Name) -> Outcome<Answer> {
        self.run(&self.signature_query(name))
    }

    /// Runs `definition` in a transaction of its own, unless the table exists, which takes no
    /// privilege to find out. Returns whether the table was missing.
    fn create(&mut self, name: &Name, definition: &str) -> Outcome<bool> {
        self.transact(|database| create_if_missing(database, name, definition))
    }
}

/// What the database refuses, if it refuses a table's definition.
pub(crate) fn creating(name: &Name) -> String {
    format!("to create table {name}, whose fields `columns` can rename")
}

/// Within the caller's transaction, which keeps others from creating the table.
pub(crate) fn create_if_missing<D: Database + ?Sized>(
    database: &mut D,
    name: &Name,
    definition: &str,
) -> Outcome<bool> {
    let is_missing = database.signature(name)?.is_empty();
    if is_missing {
        database.run_users_sql(&creating(name), definition)?;
    }
    Ok(is_missing)
}

/// The savepoint fails SQL that has ended the transaction.
pub(crate) fn run_guarded<D: Database + ?Sized>(
    database: &mut D,
    what: &str,
    sql: &str,
) -> Outcome {
    database.run_users_sql(what, &format!("SAVEPOINT hook; {sql}"))?;
    // By itself: after a ROLLBACK in the same query, PostgreSQL 9.5 drops the connection instead of
    // refusing.
    database.run_users_sql(what, "RELEASE hook")
}

/// Within the caller's transaction.
pub(crate) fn run_hook(database: &mut impl Database, hook: &str, statements: &[String]) -> Outcome {
    statements
        .iter()
        .try_for_each(|sql| run_guarded(database, &format!("`sink.{hook}`"), sql))
}

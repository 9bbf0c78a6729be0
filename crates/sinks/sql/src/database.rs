//! What the table sink asks of a database.

use std::fmt;

use offtake_core::RecordError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{InferredType, Naming};

use crate::table::{RowRef, Table};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub schema: Option<String>,
    pub table: String,
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Name {
    pub fn sql(&self) -> String {
        self.schema.iter().chain([&self.table]).map(|part| quoted(part)).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", printable(schema)))?;
        f.write_str(&printable(&self.table))
    }
}

/// The rows of an answer, as text. NULL is empty.
pub type Answer = Vec<Vec<String>>;

/// Why rows were not taken.
pub enum WriteError {
    /// The rows are at fault, and the transaction can go on from a savepoint.
    Data(DataError),
    /// The transaction is over.
    Other(ConnectorError),
}

impl From<ConnectorError> for WriteError {
    fn from(error: ConnectorError) -> Self {
        Self::Other(error)
    }
}

#[derive(Clone)]
pub struct DataError {
    pub message: String,
    /// The message without the row's values.
    pub summary: String,
    pub column: Option<String>,
    pub blame: Blame,
}

impl DataError {
    /// Cuts the database's own `message` before the values that it quotes.
    pub fn summarize(message: &str) -> String {
        RecordError::summarize_foreign(&printable(message), &[" (", ": \""])
    }
}

/// When a row that is refused on its own is a bad record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Row,
    /// A row that comes later might put it right, as with a foreign key.
    RowUnlessEarly,
    /// A number is out of range, and it may be a sequence's.
    RowUnlessSequence,
    /// The error's code does not say whose fault it is.
    RowIfOthersPass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Logged,
    Unlogged,
    Foreign,
}

/// The pieces of SQL in which databases differ.
pub struct Dialect {
    pub naming: Naming,
    /// Ends a SELECT that must hold its rows until the transaction ends.
    pub for_update: &'static str,
    pub time_type: &'static str,
    pub now: &'static str,
    pub end_of_lease: &'static str,
    /// The history's `at`, as RFC 3339 text.
    pub time_as_text: &'static str,
    pub literal: fn(&str) -> String,
    pub column_type: fn(InferredType) -> &'static str,
    pub temporary_schema: &'static str,
    /// Ends the definition of a temporary table.
    pub emptied_on_commit: &'static str,
    /// A value of any type as text, for people.
    pub as_text: fn(&str) -> String,
    /// The values of these columns as one text, and as a text that may be shorter and is as distinct.
    pub row_as_text: fn(&[String]) -> String,
    pub row_digest: fn(&[String]) -> String,
    /// Bytes as `x` and their hexadecimal digits.
    pub as_hex: fn(&str) -> String,
    /// A dead letter's time, in milliseconds since 1970.
    pub letter_millis: &'static str,
}

/// The SQL that depends on the server as well.
#[derive(Clone, Copy)]
pub struct Features {
    pub has_on_conflict: bool,
    pub has_distinct_on: bool,
    /// Whether changing a row locks its table, as in Greenplum. Then [`Database::change_shared`] waits for the commit.
    pub locks_whole_tables: bool,
    /// Whether a table's rows are spread over segments.
    pub is_distributed: bool,
    /// Whether the planner takes a temporary table of a few rows to hold a thousand.
    pub overrates_small_tables: bool,
    /// Ends a subquery that is to be planned by itself.
    pub fence: &'static str,
    /// Empties the table that follows, and leaves no dead rows.
    pub truncate: &'static str,
}

impl Features {
    /// What follows the columns in CREATE TABLE. `key` is quoted columns, which any unique index has to include.
    pub fn placement(&self, on_commit: &str, key: &str) -> String {
        // Only a heap table can have a unique index, and small batches would bloat any other.
        if !self.is_distributed {
            return on_commit.to_owned();
        }
        let distribution = if key.is_empty() { "RANDOMLY".to_owned() } else { format!("BY ({key})") };
        format!("{} DISTRIBUTED {distribution}", format!("WITH (appendonly = false) {on_commit}").trim_end())
    }

    /// Creates a temporary table of a query's rows.
    pub fn temporary_copy(&self, name: &str, query: &str) -> String {
        if self.is_distributed {
            format!("CREATE TEMP TABLE {name} WITH (appendonly = false) AS {query} DISTRIBUTED RANDOMLY")
        } else {
            format!("CREATE TEMP TABLE {name} AS {query}")
        }
    }
}

/// A function that the user's SQL may call.
pub struct Function {
    pub returns_set: bool,
    pub is_built_in: bool,
}

/// What staging needs to know of a table.
#[derive(Default)]
pub struct Details {
    /// For each column that can be written: its type with its collation, and its default.
    pub columns: Vec<(String, Option<String>)>,
    pub primary_key: Vec<String>,
    /// Whether ON CONFLICT on the primary key does just what an UPDATE and an INSERT would.
    pub has_arbiter: bool,
    /// Whether COPY does just what an INSERT would.
    pub takes_copy: bool,
    /// The columns that can only change by a DELETE and an INSERT.
    pub placing_columns: Vec<String>,
    /// Whether `json` and `jsonb` convert to each other only when told to, as before PostgreSQL 9.5.
    pub needs_json_casts: bool,
}

pub fn users_fault(what: &str, why: &str) -> ConnectorError {
    offtake_core::FatalError::usage(format!("the database refuses {what}: {why}. Correct the pipeline file")).into()
}

/// Every method that returns trouble has ended the transaction.
pub trait Database: Send {
    const DIALECT: Dialect;

    /// False if there is no database yet, and looking would create one.
    fn exists(&self) -> bool {
        true
    }

    /// Begins a transaction, and runs `sql` in it.
    fn begin(&mut self, sql: &str) -> Outcome<Answer>;

    /// Begins a transaction that sees the database as it is now, for any time, and writes only temporary tables.
    fn begin_snapshot(&mut self) -> Outcome;

    /// An aggregate that is equal for equal rows in these columns, if there is a quick one.
    fn checksum(&self, _table: &Table, _columns: &[usize]) -> Option<String> {
        None
    }

    /// Runs statements, and returns the rows of them all.
    fn run(&mut self, sql: &str) -> Outcome<Answer>;

    /// As [`Self::run`], for statements that rows may be at fault for.
    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError>;

    /// Runs statements with text from the pipeline file, which `what` names. Errors that waiting cannot mend are fatal.
    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome;

    /// Runs the user's SQL last in a batch's transaction.
    fn run_after_batch(&mut self, what: &str, sql: &str) -> Outcome {
        run_guarded(self, what, sql)
    }

    /// Runs statements that write to a table which pipelines share. The transaction may not see their effect.
    fn change_shared(&mut self, sql: &str) -> Outcome {
        self.run(sql).map(drop)
    }

    /// Where rows are read without a lock: fences the commit, unless this FROM and WHERE choose `count` rows by then.
    fn expect_at_commit(&mut self, _table: &Name, _rows: &str, _count: usize) {}

    /// Statements that wait for the transactions that have run them for the same `subject`. They may give an empty row.
    fn turn(&self, _subject: &str) -> String {
        String::new()
    }

    /// Those that have one of these names, in any schema.
    fn functions(&mut self, _names: &[String]) -> Outcome<Vec<Function>> {
        Ok(Vec::new())
    }

    /// Known once a transaction has begun.
    fn features(&self) -> Features;

    /// Statements that set a transaction up for staged rows.
    fn staging_settings(&self) -> String {
        String::new()
    }

    fn details(&mut self, table: &Table) -> Outcome<Details>;

    fn commit(&mut self) -> Result<(), WriteError>;

    fn rollback(&mut self);

    /// The schema for Offtake's own tables.
    fn own_schema(&mut self, pipeline: &str, target_schema: Option<&str>) -> Outcome<Option<String>>;

    /// A query whose answer changes with the table's columns, and is empty if there is no such table.
    fn shape_query(&self, name: &Name) -> String;

    /// The table whose [`Self::shape_query`] gave `shape`.
    fn table(&mut self, name: &Name, shape: Answer) -> Outcome<Table>;

    fn insert(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError>;

    /// Readies this transaction for [`Self::trial`]. Unless rows are staged, it fails if the table refuses even no rows.
    fn begin_trials(&mut self, table: &Table, is_staged: bool) -> Outcome;

    /// The tables, in any schema, in which Greenplum Streaming Server may have kept a job's offsets.
    fn gpss_history_tables(&mut self) -> Outcome<Vec<Name>> {
        Ok(Vec::new())
    }

    /// Fails if a sequence has outgrown a column that it fills.
    fn check_sequences(&mut self, _name: &Name) -> Outcome {
        Ok(())
    }

    /// Writes to `table` with deferred constraints checked too. Work that is refused leaves no trace.
    fn trial(
        &mut self,
        table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError>;

    /// Adds to a reason for waiting what is in the way, and clears it away if it is a frozen instance of this pipeline.
    fn explain(&mut self, why: String, _tables: &[Name]) -> String {
        why
    }

    fn may_insert(&mut self, _name: &Name) -> Outcome<bool> {
        Ok(true)
    }

    /// Equal for two connections to one database, however they were made. It may change when the server restarts.
    fn instance_name(&mut self) -> Outcome<String>;

    fn may_create(&mut self, _name: &Name) -> Outcome<bool> {
        Ok(true)
    }

    /// False also if this user cannot see all of its rows.
    fn is_known_to_be_empty(&mut self, name: &Name) -> Outcome<bool> {
        Ok(self.run(&format!("SELECT 1 FROM {} LIMIT 1", name.sql()))?.is_empty())
    }

    fn durability(&mut self, _name: &Name) -> Outcome<Durability> {
        Ok(Durability::Logged)
    }

    /// For one of Offtake's own tables. It does nothing unless that needs it, and this user may.
    fn allow_deletes_when_published(&mut self, _name: &Name) -> Outcome {
        Ok(())
    }

    /// Drops the temporary tables of runs that were killed, where the database keeps those and this user may.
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

    fn shape(&mut self, name: &Name) -> Outcome<Answer> {
        self.run(&self.shape_query(name))
    }

    /// Runs `definition` in a transaction of its own, unless the table exists, which takes no privilege to find out.
    /// Returns whether the table was missing.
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
    let is_missing = database.shape(name)?.is_empty();
    if is_missing {
        database.run_users_sql(&creating(name), definition)?;
    }
    Ok(is_missing)
}

/// The savepoint fails SQL that has ended the transaction.
pub(crate) fn run_guarded<D: Database + ?Sized>(database: &mut D, what: &str, sql: &str) -> Outcome {
    database.run_users_sql(what, &format!("SAVEPOINT hook; {sql}"))?;
    // By itself: after a ROLLBACK in the same query, PostgreSQL 9.5 drops the connection instead of refusing.
    database.run_users_sql(what, "RELEASE hook")
}

/// Within the caller's transaction.
pub(crate) fn run_hook(database: &mut impl Database, hook: &str, statements: &[String]) -> Outcome {
    statements.iter().try_for_each(|sql| run_guarded(database, &format!("`sink.{hook}`"), sql))
}

//! What all statements on staged rows share. But for a [`ChangeSql`] of their own, PostgreSQL 9.4
//! and SQLite take them.

use super::own_columns::{Flag, ORDER};
use super::presence::{Presence, Presences};
use super::staged_columns::{Skipping, StagedColumn, StagedColumns};
use super::temporary::Temporary;

/// The tables involved.
pub struct Relations {
    pub target: String,
    pub raw: Temporary,
    pub evaluated: Option<Temporary>,
    pub rounds: Option<Temporary>,
    pub net: Option<Temporary>,
    /// The rows that are about to be inserted, for a target with rules.
    pub unmatched: Option<Temporary>,
    pub moved: Option<String>,
}

pub struct Statements<'a> {
    pub staged: &'a StagedColumns,
    pub relations: &'a Relations,
    pub presences: &'a Presences,
    pub sql: &'static dyn ChangeSql,
    pub raw_rows: usize,
    /// Whether the first part of the raw table is enough.
    pub reads_only_keys: bool,
    /// The present time, as SQL.
    pub now: &'static str,
}

pub enum Step {
    /// A statement that changes this many rows, or a query for that number.
    Run(Count, String),
    /// A query for the rows that are to be merged into [`Relations::net`]. It gives each one's
    /// [`ORDER`] and that of the first with its key, sorted by the second and then by the first.
    Merge(String),
}

impl Step {
    pub fn run(sql: String) -> Self {
        Self::Run(Count::Nothing, sql)
    }

    pub fn sql(&self) -> &str {
        let (Self::Run(_, sql) | Self::Merge(sql)) = self;
        sql
    }
}

/// What a statement's number of rows says.
#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    Nothing,
    /// Puts and deletes that `where` lets pass.
    KeptPuts,
    KeptDeletes,
    /// Deletes of the rows that an exploded record no longer has.
    AddedDeletes,
    /// Puts that take effect, by an insert or by an update.
    Applied,
    Inserted,
    Updated,
    Deleted,
}

/// The statements that a database has its own form of. Each default is what all of them take.
///
/// A form may be faster than the default, or do what that cannot there, but must leave the same
/// rows in the target.
pub trait ChangeSql {
    /// Empties a temporary table, and leaves no dead rows.
    fn truncate(&self, table: &str) -> String {
        format!("DELETE FROM {table};")
    }

    /// Ends a subquery that is to be planned by itself.
    fn optimization_fence(&self) -> &'static str {
        ""
    }

    /// All of `rows`, in a form that tells the planner how many they are.
    fn with_size_hint(&self, _statements: &Statements<'_>, rows: &str) -> String {
        rows.to_owned()
    }

    /// One statement that upserts `puts`, where that does just what an UPDATE and an INSERT would.
    /// It gives the number of rows that it has inserted.
    fn upsert(&self, _statements: &Statements<'_>, _puts: &str) -> Option<String> {
        None
    }

    /// Each key's last row of `puts`.
    fn last_rows(&self, statements: &Statements<'_>, puts: &str) -> String {
        format!(
            "(SELECT * FROM (SELECT new.*, row_number() OVER (PARTITION BY {} ORDER BY {ORDER} DESC)
                AS \"offtake rank\" FROM {puts} AS new) AS new WHERE \"offtake rank\" = 1)",
            statements.key()
        )
    }

    /// Joins the rows for which `condition` holds, as `new`, by looking them up for each row so far.
    fn look_up(&self, rows: &str, condition: &str) -> String {
        format!("CROSS JOIN {rows} AS new ON {condition}")
    }

    /// `value` with just the type of `column`, as a recursive query needs it.
    fn typed(&self, value: String, _slot: &StagedColumn) -> String {
        value
    }

    /// Comes before the statements that change the target.
    fn lock(&self, _statements: &Statements<'_>) -> Option<String> {
        None
    }

    /// Holds for a stored row whose new values belong in another partition or segment, if no UPDATE
    /// can take it there.
    fn must_relocate(&self, _statements: &Statements<'_>) -> Option<String> {
        None
    }

    /// Changes those rows, after the UPDATE of the others.
    fn relocate(&self, _statements: &Statements<'_>, _net: &str, _round: usize) -> Vec<Step> {
        Vec::new()
    }

    /// The definitions of the columns that [`Self::relocate`] needs in [`Relations::moved`], after
    /// the target's.
    fn row_address(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Where a row may become several, `ORDER` becomes this many times the row's, plus the place of the
/// part.
pub(super) const MAX_PARTS: u64 = 1 << 32;

pub fn list<'s>(
    columns: impl Iterator<Item = &'s StagedColumn>,
    each: impl Fn(&StagedColumn) -> String,
) -> String {
    columns.map(each).collect::<Vec<_>>().join(", ")
}

pub fn names<'s>(columns: impl Iterator<Item = &'s StagedColumn>) -> String {
    list(columns, |column| column.sql.clone())
}

/// The line break ends any comment in it.
pub fn enclosed(expression: &str) -> String {
    format!("({expression}\n)")
}

/// Each column with itself as its value.
pub(super) fn copied(columns: impl Iterator<Item = String>) -> Vec<(String, String)> {
    let copy = |column: String| (column.clone(), format!("new.{column}"));
    columns.map(copy).collect()
}

/// Holds where `old` and `new` agree in these columns.
pub(super) fn same<'s>(columns: impl Iterator<Item = &'s StagedColumn>) -> String {
    let each = columns.map(|column| format!("old.{0} = new.{0}", column.sql));
    each.collect::<Vec<_>>().join(" AND ")
}

impl Statements<'_> {
    pub fn key(&self) -> String {
        list(self.staged.key(), |column| format!("new.{}", column.sql))
    }

    pub fn same_key(&self) -> String {
        same(self.staged.key())
    }

    pub(super) fn has_deletes(&self) -> bool {
        self.presences.deletes > 0
            || !self.presences.parent_keys.is_empty()
            || self.staged.changes.delete_when.is_some()
    }

    pub fn evaluated(&self) -> String {
        match &self.relations.evaluated {
            Some(evaluated) => evaluated.rows(),
            None if self.reads_only_keys => self.relations.raw.name(),
            None => self.relations.raw.rows(),
        }
    }

    /// What an evaluated row's [`ORDER`] is divided by to give that of its raw row.
    pub fn parts_per_row(&self) -> u64 {
        let expands = self.relations.evaluated.is_some() && self.staged.expands();
        if expands { MAX_PARTS } else { 1 }
    }

    /// All columns of an evaluated row.
    pub(super) fn whole_row(&self) -> Vec<(String, String)> {
        let carried = self.staged.carried().map(|column| column.sql.clone());
        copied(carried.chain(self.staged.own_columns()))
    }

    pub fn written(&self) -> impl Iterator<Item = &StagedColumn> {
        self.staged.columns().filter(|column| {
            self.presences.of_column(column) != Presence::Never
                || self.early_default(column).is_some()
        })
    }

    /// The default of a column by which duplicates are told, which evaluated rows need already. The
    /// numbers of a sequence never repeat.
    pub(super) fn early_default<'s>(&self, column: &'s StagedColumn) -> Option<&'s str> {
        let is_compared = column.is_unique && self.staged.skipping == Some(Skipping::ByKey);
        let default = column.default.as_deref();
        default.filter(|default| {
            is_compared && column.expression.is_none() && !default.starts_with("nextval(")
        })
    }

    /// The new row's value for a column, or `otherwise` if the row leaves it out.
    pub fn value(&self, column: &StagedColumn, otherwise: &str) -> String {
        match self.presences.of_column(column) {
            Presence::Always => format!("new.{}", column.sql),
            Presence::Never => otherwise.to_owned(),
            Presence::Varies(field) => format!(
                "CASE WHEN {} THEN new.{} ELSE {otherwise} END",
                Flag::Fills(field).is_set(),
                column.sql
            ),
        }
    }
}

//! How PostgreSQL and Greenplum apply staged rows.

use super::connection::Postgres;
use crate::changes::own_columns::ORDER;
use crate::changes::{ChangeSql, Count, StagedColumn, Statements, Step, list, names};
use crate::database::ApplyChanges;
use crate::settings::Mode;

/// From here on, PostgreSQL's guess at the size of a temporary table is near enough.
const MANY_ROWS: usize = 1000;

/// What tells a stored row from every other while its table is locked, each with its column in the
/// table of moved rows.
const ADDRESS: [(&str, &str, &str); 3] = [
    ("gp_segment_id", "\"offtake segment\"", "integer"),
    ("tableoid", "\"offtake table\"", "oid"),
    ("ctid", "\"offtake place\"", "tid"),
];

impl ApplyChanges for Postgres {
    fn change_sql(&self) -> &'static dyn ChangeSql {
        if self.is_greenplum() {
            &Flavor::Greenplum
        } else {
            &Flavor::Postgres
        }
    }

    fn staging_settings(&self) -> String {
        // A batch is sorted in memory, and is too small to repay compiling its statements.
        let memory = if self.is_greenplum() {
            ""
        } else {
            "SET LOCAL work_mem = '64MB';"
        };
        let compiling = if self.version() >= 1100 && !self.is_greenplum() {
            "SET LOCAL jit = off;"
        } else {
            ""
        };
        format!(
            "SET LOCAL timezone = 'UTC'; SET LOCAL client_min_messages = warning; \
             {memory}{compiling}"
        )
    }

    fn evaluates_on_segments(&self) -> bool {
        self.is_distributed()
    }
}

#[derive(PartialEq)]
enum Flavor {
    Postgres,
    Greenplum,
}

impl ChangeSql for Flavor {
    fn truncate(&self, table: &str) -> String {
        format!("TRUNCATE {table};")
    }

    fn optimization_fence(&self) -> &'static str {
        "OFFSET 0"
    }

    /// PostgreSQL takes a temporary table of a few rows to hold a thousand, and would scan the
    /// target instead of looking keys up. The limit cuts nothing off: only the user's SQL and
    /// `explode` can make more rows than there are raw ones.
    fn with_size_hint(&self, statements: &Statements<'_>, rows: &str) -> String {
        if *self == Self::Postgres
            && statements.raw_rows < MANY_ROWS
            && !statements.staged.has_expressions()
            && !statements.staged.expands()
        {
            format!(
                "(SELECT * FROM {rows} AS new LIMIT {})",
                statements.raw_rows
            )
        } else {
            rows.to_owned()
        }
    }

    fn upsert(&self, statements: &Statements<'_>, puts: &str) -> Option<String> {
        (*self == Self::Postgres && may_use_on_conflict(statements))
            .then(|| insert_on_conflict(statements, puts))
    }

    fn last_rows(&self, statements: &Statements<'_>, puts: &str) -> String {
        let key = statements.key();
        format!("(SELECT DISTINCT ON ({key}) * FROM {puts} AS new ORDER BY {key}, {ORDER} DESC)")
    }

    fn look_up(&self, rows: &str, condition: &str) -> String {
        format!(
            "CROSS JOIN LATERAL (SELECT * FROM {rows} AS new WHERE {condition} OFFSET 0) AS new"
        )
    }

    fn typed(&self, value: String, column: &StagedColumn) -> String {
        let declared = column
            .declared
            .split(" COLLATE ")
            .next()
            .unwrap_or_default();
        format!("CAST({value} AS {declared})")
    }

    /// A row that is to move must not change between being copied and being deleted.
    fn lock(&self, statements: &Statements<'_>) -> Option<String> {
        self.must_relocate(statements)?;
        Some(format!(
            "LOCK TABLE {} IN EXCLUSIVE MODE",
            statements.relations.target
        ))
    }

    fn must_relocate(&self, statements: &Statements<'_>) -> Option<String> {
        // Values that are equal may still be written differently, as 1.0 and 1.00 are.
        let differs = |column: &StagedColumn| {
            let old = format!("old.{}", column.sql);
            let new = statements.value(column, &old);
            format!("{old} IS DISTINCT FROM {new} OR CAST({old} AS text) <> CAST({new} AS text)")
        };
        let tests: Vec<_> = statements
            .written()
            .filter(|column| column.is_updated && column.needs_delete_and_insert)
            .map(differs)
            .collect();
        (!tests.is_empty()).then(|| format!("coalesce({}, false)", tests.join(" OR ")))
    }

    fn relocate(&self, statements: &Statements<'_>, net: &str, round: usize) -> Vec<Step> {
        let (Some(moved), Some(is_moving)) =
            (&statements.relations.moved, self.must_relocate(statements))
        else {
            return Vec::new();
        };
        let target = &statements.relations.target;
        let names: Vec<_> = statements
            .staged
            .stored
            .iter()
            .map(|(name, _)| name.as_str())
            .collect();
        let value = |name: &&str| {
            let old = format!("old.{name}");
            let updated = statements
                .written()
                .find(|column| column.is_updated && column.sql == *name);
            updated.map_or(old.clone(), |column| statements.value(column, &old))
        };
        let (values, names) = (
            names.iter().map(value).collect::<Vec<_>>().join(", "),
            names.join(", "),
        );
        let address = ADDRESS.map(|(own, ..)| format!("old.{own}")).join(", ");
        let is_same_row = ADDRESS
            .map(|(own, kept, _)| format!("old.{own} = new.{kept}"))
            .join(" AND ");
        let mut all = Vec::new();
        if round > 1 {
            all.push(Step::run(format!("DELETE FROM {moved}")));
        }
        // Only `update_when` counts its updates by the rows that they change.
        let count = match statements.staged.changes.update_when {
            Some(_) => Count::Updated,
            None => Count::Nothing,
        };
        all.extend([
            Step::Run(
                count,
                format!(
                    "INSERT INTO {moved} SELECT {values}, {address} FROM {target} AS old, {net} AS \
                 new WHERE {} AND {is_moving}",
                    statements.is_updated()
                ),
            ),
            Step::run(format!(
                "DELETE FROM {target} AS old USING {moved} AS new WHERE {} AND {is_same_row}",
                statements.same_key()
            )),
            Step::run(format!(
                "INSERT INTO {target} ({names}) SELECT {names} FROM {moved}"
            )),
        ]);
        all
    }

    fn row_address(&self) -> Vec<String> {
        ADDRESS
            .map(|(_, name, declared)| format!("{name} {declared}"))
            .into()
    }
}

/// ON CONFLICT looks each key up once instead of twice. It checks the row that it proposes, so that
/// must be whole.
fn may_use_on_conflict(statements: &Statements<'_>) -> bool {
    statements.staged.has_arbiter
        && statements.staged.changes.mode == Mode::Upsert
        && statements.staged.version().is_none()
        && statements.is_last_row_enough()
        && statements.written().count() == statements.staged.columns().count()
}

fn insert_on_conflict(statements: &Statements<'_>, puts: &str) -> String {
    let (key, columns) = (statements.key(), names(statements.written()));
    let assignments = list(
        statements.written().filter(|column| column.is_updated),
        |column| format!("{0} = excluded.{0}", column.sql),
    );
    let action = if assignments.is_empty() {
        "NOTHING".to_owned()
    } else {
        format!("UPDATE SET {assignments}")
    };
    // A row that was updated has been locked first, which leaves its mark in `xmax`.
    format!(
        "WITH written AS (INSERT INTO {} ({columns})
           SELECT DISTINCT ON ({key}) {columns} FROM {puts} AS new ORDER BY {key}, {ORDER} DESC
           ON CONFLICT ({}) DO {action} RETURNING xmax = 0 AS is_new)
         SELECT count(*) FROM written WHERE is_new",
        statements.relations.target,
        names(statements.staged.key())
    )
}

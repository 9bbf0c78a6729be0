//! The statements of `mode: upsert` and `mode: update`, on evaluated rows.

use super::own_columns::{DELETED, FIRST, FOLLOWS, NEXT, ORDER, ROUND};
use super::presence::Presence;
use super::staged_columns::StagedColumn;
use super::statements::{Count, Relations, Statements, Step, copied, enclosed, list, names};
use super::temporary::Temporary;
use crate::settings::Mode;

/// PostgreSQL allows 1,664, and Offtake's own need some.
const MAX_JOINED_COLUMNS: usize = 1500;

impl Statements<'_> {
    /// The table of rounds, if these rows need them.
    pub(super) fn rounds(&self) -> Option<&Temporary> {
        self.relations
            .rounds
            .as_ref()
            .filter(|_| self.staged.changes.update_when.is_some() || self.has_deletes())
    }

    /// Each delete of a key begins a round. Under an `update_when` that cannot be walked through,
    /// each row does.
    ///
    /// Also returns a query for the last round, and for how many puts follow another in theirs.
    pub fn rounding(&self) -> Option<(Vec<Step>, String)> {
        let rounds = self.rounds()?;
        let over = format!("OVER (PARTITION BY {} ORDER BY {ORDER})", self.key());
        let number =
            if self.staged.changes.update_when.is_some() && !self.staged.evaluates_recursively {
                format!("row_number() {over}")
            } else {
                format!("1 + count({DELETED}) {over}")
            };
        let mut values = self.whole_row();
        values.push((ROUND.into(), number));
        if self.staged.evaluates_recursively {
            let put = format!("CASE WHEN {DELETED} IS NULL THEN 1 END");
            values.push((NEXT.into(), format!("lead({ORDER}) {over}")));
            values.push((FOLLOWS.into(), format!("{put} * lag({put}) {over}")));
        }
        let from = format!("{} AS new", self.evaluated());
        Some((
            rounds.insert(&values, &from, Count::Nothing),
            format!(
                "SELECT max({ROUND}), count({FOLLOWS}) FROM {}",
                rounds.name()
            ),
        ))
    }

    /// Without rounds, the first is all there is. It leaves out the puts that [`Self::walk`] is for.
    pub fn round(&self, round: usize) -> Vec<Step> {
        let changes = &self.staged.changes;
        let rows = match self.rounds() {
            Some(rounds) => format!(
                "(SELECT * FROM {} AS new WHERE {ROUND} = {round} AND {FOLLOWS} IS NULL)",
                rounds.rows()
            ),
            None => self.evaluated(),
        };
        let rows = self.sql.with_size_hint(self, &rows);
        let mut steps = Vec::from_iter(self.has_deletes().then(|| self.delete(&rows)));
        let puts = self.puts(rows);
        let (net, count) = if changes.update_when.is_some() {
            (puts, Count::Updated)
        } else {
            let puts = self.unsurpassed(puts);
            if !self.applies_every_put() {
                let count = format!("SELECT count(*) FROM {} AS new", self.with_effect(&puts));
                steps.push(Step::Run(Count::Applied, count));
            }
            if let Some(upsert) = self.sql.upsert(self, &puts) {
                steps.push(Step::Run(Count::Inserted, upsert));
                return steps;
            }
            (self.reduce(&puts, round, &mut steps), Count::Nothing)
        };
        let update = self.update(&net, &self.is_updated());
        steps.extend(update.map(|update| Step::Run(count, update)));
        steps.extend(self.sql.relocate(self, &net, round));
        if changes.mode == Mode::Upsert {
            steps.extend(self.insert_unmatched(&net, round));
        }
        steps
    }

    /// Or else the rounds count those that take effect.
    pub fn applies_every_put(&self) -> bool {
        let changes = &self.staged.changes;
        changes.mode == Mode::Upsert
            && changes.version.is_none()
            && changes.update_when.is_none()
            && changes.pick_by.is_empty()
    }

    /// The puts that would be written whatever became of the others, if that can be told.
    pub fn certain_puts(&self) -> Option<String> {
        let changes = &self.staged.changes;
        let may_lose_row = changes.mode == Mode::Update && self.has_deletes();
        if changes.update_when.is_some() || !changes.pick_by.is_empty() || may_lose_row {
            return None;
        }
        let puts = format!(
            "(SELECT * FROM {} AS new WHERE {DELETED} IS NULL)",
            self.evaluated()
        );
        // A soft delete may raise the version.
        let is_version_known = changes.version.is_none() || !changes.has_soft_deletes;
        is_version_known.then(|| self.with_effect(&self.unsurpassed(puts)))
    }

    fn with_effect(&self, puts: &str) -> String {
        if self.staged.changes.mode != Mode::Update {
            return puts.to_owned();
        }
        format!(
            "(SELECT * FROM {puts} AS new WHERE ({}) IN (SELECT {} FROM {}))",
            self.key(),
            names(self.staged.key()),
            self.relations.target
        )
    }

    /// Holds for a row that is no older than the stored one.
    fn is_current(&self) -> Option<String> {
        self.staged
            .version()
            .map(|column| format!("(old.{0} > new.{0}) IS NOT TRUE", column.sql))
    }

    fn delete(&self, rows: &str) -> Step {
        let (target, same_key) = (&self.relations.target, self.same_key());
        let is_current = self.is_current();
        let sql = if let Some(StagedColumn { sql: time, .. }) = self.staged.deletion_time() {
            let version = self.staged.version();
            let version =
                version.map(|column| format!(", {0} = coalesce(new.{0}, old.{0})", column.sql));
            format!(
                "UPDATE {target} AS old SET {time} = coalesce(new.{time}, {}){} FROM {rows} AS new
                 WHERE {same_key} AND new.{DELETED} AND old.{time} IS NULL AND {}",
                self.now,
                version.unwrap_or_default(),
                is_current.as_deref().unwrap_or("1 = 1")
            )
        } else {
            let of_current = is_current
                .map(|is_current| format!("JOIN {target} AS old ON {same_key} AND {is_current}"));
            format!(
                "DELETE FROM {target} WHERE ({}) IN (SELECT {} FROM {rows} AS new {} WHERE \
                 new.{DELETED})",
                names(self.staged.key()),
                self.key(),
                of_current.unwrap_or_default()
            )
        };
        Step::Run(Count::Deleted, sql)
    }

    /// The rows that come after their key's last delete.
    fn puts(&self, rows: String) -> String {
        if self.rounds().is_some() {
            format!("(SELECT * FROM {rows} AS new WHERE {DELETED} IS NULL)")
        } else if self.has_deletes() {
            format!(
                "(SELECT * FROM (SELECT new.*, max(CASE WHEN {DELETED} THEN {ORDER} ELSE -1 END) \
                 OVER (PARTITION BY {}) AS \"offtake cut\"
                  FROM {rows} AS new) AS new WHERE {ORDER} > \"offtake cut\")",
                self.key()
            )
        } else {
            rows
        }
    }

    /// Leaves out the rows that are older than the stored one, or than one before them.
    fn unsurpassed(&self, puts: String) -> String {
        let (Some(StagedColumn { sql: version, .. }), Some(is_current)) =
            (self.staged.version(), self.is_current())
        else {
            return puts;
        };
        format!(
            "(SELECT new.* FROM (SELECT new.*, max({version}) OVER (PARTITION BY {} ORDER BY \
             {ORDER}) AS \"offtake top\" FROM {puts} AS new) AS new
              LEFT JOIN {} AS old ON {} WHERE new.{version} >= \"offtake top\" AND {is_current})",
            self.key(),
            self.relations.target,
            self.same_key()
        )
    }

    /// Whether a key's last row says all that there is to say of it.
    pub fn is_last_row_enough(&self) -> bool {
        self.written().all(|column| {
            self.presences.of_column(column) == Presence::Always
                && (column.is_key || column.is_updated)
        })
    }

    /// Whether values reach the target only through [`Step::Merge`].
    pub fn merges_raw_rows(&self) -> bool {
        let Relations {
            evaluated,
            rounds,
            net,
            ..
        } = self.relations;
        evaluated.is_none() && rounds.is_none() && net.is_some() && !self.is_last_row_enough()
    }

    pub(super) fn net_columns(&self) -> Vec<(String, String)> {
        let written = self.written().map(|column| column.sql.clone());
        copied(written.chain(self.staged.own_columns()))
    }

    /// Adds the steps that leave one row for each key of `puts`, and returns those rows.
    ///
    /// A column takes the last value that a row gave it, and one that no update may set takes the
    /// first row's. In SQL that costs the square of the columns, so the database only says which
    /// rows share a key.
    pub(super) fn reduce(&self, puts: &str, round: usize, steps: &mut Vec<Step>) -> String {
        let Some(net) = &self.relations.net else {
            return puts.to_owned();
        };
        steps.extend(net.clear().filter(|_| round > 1));
        // A fence keeps the target's join last. An earlier one would put out both rows' columns.
        let is_wide = self.staged.carried().count() > MAX_JOINED_COLUMNS / 2;
        let fence = if is_wide {
            self.sql.optimization_fence()
        } else {
            ""
        };
        let mut rows = self.sql.with_size_hint(self, &net.rows());
        if net.parts.len() > 1 && rows == net.rows() {
            rows = format!("(SELECT * FROM {rows} AS new {fence})");
        }
        if self.is_last_row_enough() {
            let from = format!("{} AS new", self.sql.last_rows(self, puts));
            steps.extend(net.insert(&self.net_columns(), &from, Count::Nothing));
            return rows;
        }
        steps.push(Step::Merge(format!(
            "SELECT {ORDER}, min({ORDER}) OVER (PARTITION BY {}) FROM {puts} AS new ORDER BY 2, 1",
            self.key()
        )));
        if !self.staged.has_expressions() {
            return rows;
        }
        let values = list(self.written(), |column| match column.field {
            Some(_) => format!("new.{}", column.sql),
            None if column.is_updated || column.is_key => format!("latest.{}", column.sql),
            None => format!("earliest.{}", column.sql),
        });
        let own: String = self
            .staged
            .own_columns()
            .map(|own| format!(", new.{own}"))
            .collect();
        format!(
            "(SELECT {values}{own} FROM {rows} AS new
              JOIN {0} AS latest ON latest.{ORDER} = new.{ORDER}
              JOIN {0} AS earliest ON earliest.{ORDER} = new.{FIRST} {fence})",
            self.evaluated()
        )
    }

    /// What must hold for a row to update the stored one with its key.
    pub(super) fn update_conditions(&self) -> impl Iterator<Item = String> {
        let update_when = self.staged.changes.update_when.as_deref().map(enclosed);
        self.is_current().into_iter().chain(update_when)
    }

    /// Holds for a stored row and the net row that is to update it.
    pub fn is_updated(&self) -> String {
        let all = std::iter::once(self.same_key()).chain(self.update_conditions());
        all.collect::<Vec<_>>().join(" AND ")
    }

    pub(super) fn update(&self, net: &str, condition: &str) -> Option<String> {
        let assign = |column: &StagedColumn| {
            let old = format!("old.{}", column.sql);
            format!("{} = {}", column.sql, self.value(column, &old))
        };
        let assigned = self
            .written()
            .filter(|column| column.is_updated && !column.needs_delete_and_insert);
        let assignments = Some(list(assigned, assign)).filter(|list| !list.is_empty())?;
        let stays = self
            .sql
            .must_relocate(self)
            .map(|is_moving| format!("AND NOT {is_moving}"))
            .unwrap_or_default();
        Some(format!(
            "UPDATE {} AS old SET {assignments} FROM {net} AS new WHERE {condition} {stays}",
            self.relations.target
        ))
    }
}

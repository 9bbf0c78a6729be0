//! The SQL that takes staged rows to their table. But for a [`ChangeSql`] of their own, PostgreSQL
//! 9.4 and SQLite take it.
//!
//! Raw rows are evaluated, reduced to one net row for each key, and applied as sets. Where a row's
//! effect depends on the row that the one before it left, they are first dealt into rounds, which
//! are applied one after another.

use super::own_columns::{DELETED, FILLED, NEEDS_STORED_ROW, ORDER, ROUND};
use super::presence::{Presence, Presences};
use super::slots::{Slot, Slots};
use crate::database::{Attribution, DataError, WriteError};
use crate::settings::Mode;
use crate::table::Answer;

/// The quoted names of the tables involved.
pub struct Relations {
    pub target: String,
    pub raw: String,
    pub evaluated: Option<String>,
    pub rounds: Option<String>,
    pub net: Option<String>,
    pub moved: Option<String>,
}

pub struct Statements<'a> {
    pub slots: &'a Slots,
    pub relations: &'a Relations,
    pub presences: &'a Presences,
    pub sql: &'static dyn ChangeSql,
    pub raw_rows: usize,
    /// The present time, as SQL.
    pub now: &'static str,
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
    fn upsert(&self, _statements: &Statements<'_>, _puts: &str) -> Option<String> {
        None
    }

    /// One statement that fills `net` with each key's last row of `puts`.
    fn keep_last(&self, _statements: &Statements<'_>, _puts: &str, _net: &str) -> Option<String> {
        None
    }

    /// Holds for a stored row whose new values belong in another partition or segment, if no UPDATE
    /// can take it there.
    fn must_relocate(&self, _statements: &Statements<'_>) -> Option<String> {
        None
    }

    /// Changes those rows, after the UPDATE of the others.
    fn relocate(&self, _statements: &Statements<'_>, _net: &str, _round: usize) -> Vec<String> {
        Vec::new()
    }

    /// The definitions of the columns that [`Self::relocate`] needs in [`Relations::moved`], after
    /// the target's.
    fn row_address(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Where an expression expands a row, `ORDER` becomes this many times the row's, plus the place of
/// the part.
const MAX_PARTS: u64 = 1 << 32;

pub fn list<'s>(slots: impl Iterator<Item = &'s Slot>, each: impl Fn(&Slot) -> String) -> String {
    slots.map(each).collect::<Vec<_>>().join(", ")
}

pub fn names<'s>(slots: impl Iterator<Item = &'s Slot>) -> String {
    list(slots, |slot| slot.sql.clone())
}

/// The line break ends any comment in it.
pub fn enclosed(expression: &str) -> String {
    format!("({expression}\n)")
}

fn digit(class: usize) -> String {
    format!("substr(new.{FILLED}, {class}, 1)")
}

impl Statements<'_> {
    /// Has `execute` run them all, in as few round trips as can be. `lock` comes before the
    /// statements that change the target.
    pub fn apply(
        &self,
        lock: Option<String>,
        mut execute: impl FnMut(&str) -> Result<Answer, WriteError>,
    ) -> Result<(), WriteError> {
        if let Some(insert) = self.direct_insert() {
            return execute(&insert).map(drop);
        }
        let mut first = self.evaluation();
        first.extend(self.picking());
        if self.presences.needs_stored_rows {
            first.push(self.without_stored_row());
            if !execute(&std::mem::take(&mut first).join(";"))?.is_empty() {
                let why = "the event leaves out a large value that has not changed, and the table has no \
                           row to keep it from. Take a snapshot of the row, or set REPLICA IDENTITY FULL \
                           on the source table";
                return Err(WriteError::Data(DataError {
                    message: why.into(),
                    summary: why.into(),
                    column: None,
                    attribution: Attribution::Row,
                }));
            }
        }
        first.extend(lock);
        let Some(rounding) = self.rounding() else {
            first.extend(self.round(1));
            return execute(&first.join(";")).map(drop);
        };
        first.extend([rounding, self.last_round()]);
        let last = execute(&first.join(";"))?
            .concat()
            .concat()
            .parse()
            .unwrap_or(0);
        (1..=last).try_for_each(|round| execute(&self.round(round).join(";")).map(drop))
    }

    /// Finds a row that cannot be a new one, though it would be.
    fn without_stored_row(&self) -> String {
        format!(
            "SELECT 1 FROM (SELECT new.*, lag(CASE WHEN {DELETED} THEN 'delete' ELSE 'put' END)
               OVER (PARTITION BY {} ORDER BY {ORDER}) AS \"offtake last\" FROM {} AS new) AS new
             LEFT JOIN {} AS old ON {}
             WHERE {FILLED} LIKE '%{NEEDS_STORED_ROW}' AND {DELETED} IS NULL
               AND (\"offtake last\" = 'delete' OR (\"offtake last\" IS NULL AND old.{} IS NULL)) LIMIT 1",
            self.key(),
            self.evaluated(),
            self.relations.target,
            self.same_key(),
            names(self.slots.key().take(1))
        )
    }

    pub fn key(&self) -> String {
        list(self.slots.key(), |slot| format!("new.{}", slot.sql))
    }

    pub fn same_key(&self) -> String {
        self.slots
            .key()
            .map(|slot| format!("old.{0} = new.{0}", slot.sql))
            .collect::<Vec<_>>()
            .join(" AND ")
    }

    fn has_deletes(&self) -> bool {
        self.presences.has_deletes || self.slots.changes.delete_when.is_some()
    }

    pub fn evaluated(&self) -> &str {
        self.relations
            .evaluated
            .as_ref()
            .unwrap_or(&self.relations.raw)
    }

    /// The table of rounds, if these rows need them.
    fn rounds(&self) -> Option<&String> {
        self.relations
            .rounds
            .as_ref()
            .filter(|_| self.slots.changes.update_when.is_some() || self.has_deletes())
    }

    /// Works out `where`, `delete_when` and the computed columns. A delete needs only its key and
    /// its version.
    pub fn evaluation(&self) -> Vec<String> {
        let Some(evaluated) = &self.relations.evaluated else {
            return Vec::new();
        };
        let changes = &self.slots.changes;
        let [is_kept, deletes] = [(&changes.filter, "1 = 1"), (&changes.delete_when, "1 = 0")]
            .map(|(condition, otherwise)| enclosed(condition.as_deref().unwrap_or(otherwise)));
        // CASE, since nothing else fixes the order in which conditions are tried.
        let action = format!(
            "CASE WHEN {DELETED} THEN 'tombstone' WHEN {is_kept} THEN CASE WHEN {deletes} THEN \
             'delete' ELSE 'put' END END"
        );
        let copy = |wanted: &str, is_needed: fn(&Slot) -> bool| {
            let slots = || self.slots.carried().filter(|slot| is_needed(slot));
            let value = |slot: &Slot| {
                slot.expression
                    .as_deref()
                    .map_or(slot.sql.clone(), enclosed)
            };
            let part =
                |slot: &Slot| format!("\"offtake part {}\"", slot.column.unwrap_or_default());
            let values = list(slots(), |slot| {
                if slot.expands {
                    part(slot)
                } else {
                    value(slot)
                }
            });
            let (mut rows, mut order) = (
                format!("{} AS new WHERE {action} = '{wanted}'", self.relations.raw),
                ORDER.to_owned(),
            );
            if self.slots.expands() {
                // The parts are numbered as they come, which takes a query around the one that
                // expands them.
                let parts = slots()
                    .filter(|slot| slot.expands)
                    .map(|slot| format!(", {} AS {}", value(slot), part(slot)));
                rows = format!(
                    "(SELECT new.*{} FROM {rows}) AS new",
                    parts.collect::<String>()
                );
                order = format!("{ORDER} * {MAX_PARTS} + row_number() OVER ()");
            }
            let deleted = if wanted == "put" { DELETED } else { "1 = 1" };
            format!(
                "INSERT INTO {evaluated} ({}, {DELETED}, {ORDER}, {FILLED})
                 SELECT {values}, {deleted}, {order}, {FILLED} FROM {rows}",
                names(slots())
            )
        };
        let mut statements = vec![copy("put", |_| true)];
        if changes.delete_when.is_some() {
            statements.push(copy("delete", |slot| {
                slot.is_key || slot.is_version || slot.pick_rank.is_some()
            }));
        }
        if self.presences.has_deletes {
            statements.push(copy("tombstone", |slot| {
                slot.is_key
                    || slot.is_deletion_time
                    || (slot.is_version && slot.expression.is_none())
            }));
        }
        statements
    }

    /// Keeps each key's greatest row by `pick_by`, and of equal ones the last.
    pub fn picking(&self) -> Option<String> {
        let evaluated = self.relations.evaluated.as_ref()?;
        let ranking = Some(self.slots.ranking()).filter(|ranking| !ranking.is_empty())?;
        Some(format!(
            "DELETE FROM {evaluated} WHERE {ORDER} IN (SELECT {ORDER} FROM
               (SELECT {ORDER}, row_number() OVER (PARTITION BY {} ORDER BY {ranking}, {ORDER} \
             DESC) AS \"offtake rank\" FROM {evaluated} AS new) AS new
             WHERE \"offtake rank\" > 1)",
            self.key()
        ))
    }

    /// Under `mode: insert` no row depends on another, so one statement evaluates and writes them.
    pub fn direct_insert(&self) -> Option<String> {
        let changes = Some(&self.slots.changes).filter(|changes| changes.mode == Mode::Insert)?;
        let filter = changes
            .filter
            .as_deref()
            .map(|filter| format!("WHERE {}", enclosed(filter)))
            .unwrap_or_default();
        Some(self.insert_values(&self.relations.raw, &filter, |slot| {
            slot.expression.as_deref().map(enclosed)
        }))
    }

    /// Under `update_when` each row of a key has a round of its own. Under `version` and
    /// soft deletes, each delete begins one.
    pub fn rounding(&self) -> Option<String> {
        let number = if self.slots.changes.update_when.is_some() {
            "row_number()".into()
        } else {
            format!("1 + count({DELETED})")
        };
        Some(format!(
            "INSERT INTO {} SELECT new.*, {number} OVER (PARTITION BY {} ORDER BY {ORDER}) FROM \
             {} AS new",
            self.rounds()?,
            self.key(),
            self.evaluated()
        ))
    }

    fn last_round(&self) -> String {
        format!(
            "SELECT max({ROUND}) FROM {}",
            self.rounds().map_or("", String::as_str)
        )
    }

    /// Without rounds, the first is all there is.
    pub fn round(&self, round: usize) -> Vec<String> {
        let changes = &self.slots.changes;
        let rows = match self.rounds() {
            Some(rounds) => format!("(SELECT * FROM {rounds} WHERE {ROUND} = {round})"),
            None => self.evaluated().to_owned(),
        };
        let rows = self.sql.with_size_hint(self, &rows);
        let Some(net) = &self.relations.net else {
            return vec![self.insert(&rows)];
        };
        let mut statements = Vec::new();
        if self.has_deletes() {
            statements.push(self.delete(&rows));
        }
        let puts = self.puts(rows);
        let net = if changes.update_when.is_some() {
            puts
        } else if let Some(upsert) = self.sql.upsert(self, &puts) {
            statements.push(upsert);
            return statements;
        } else {
            if round > 1 {
                statements.push(format!("DELETE FROM {net}"));
            }
            statements.push(self.reduce(&self.unsurpassed(puts), net));
            self.sql.with_size_hint(self, net)
        };
        statements.extend(self.update(&net));
        statements.extend(self.sql.relocate(self, &net, round));
        if changes.mode == Mode::Upsert {
            statements.push(self.insert(&self.unmatched(&net)));
        }
        statements
    }

    /// Holds for a row that is no older than the stored one.
    fn is_current(&self) -> Option<String> {
        self.slots
            .version()
            .map(|slot| format!("(old.{0} > new.{0}) IS NOT TRUE", slot.sql))
    }

    fn delete(&self, rows: &str) -> String {
        let target = &self.relations.target;
        if let Some(Slot { sql: time, .. }) = self.slots.deletion_time() {
            let version = self.slots.version();
            let version =
                version.map(|slot| format!(", {0} = coalesce(new.{0}, old.{0})", slot.sql));
            let is_current = self
                .is_current()
                .map(|is_current| format!("AND {is_current}"));
            return format!(
                "UPDATE {target} AS old SET {time} = coalesce(new.{time}, {}){} FROM {rows} AS new
                 WHERE {} AND new.{DELETED} AND old.{time} IS NULL {}",
                self.now,
                version.unwrap_or_default(),
                self.same_key(),
                is_current.unwrap_or_default()
            );
        }
        let of_current = self.is_current().map(|is_current| {
            format!(
                "JOIN {target} AS old ON {} AND {is_current}",
                self.same_key()
            )
        });
        format!(
            "DELETE FROM {target} WHERE ({}) IN (SELECT {} FROM {rows} AS new {} WHERE \
             new.{DELETED})",
            names(self.slots.key()),
            self.key(),
            of_current.unwrap_or_default()
        )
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
        let (Some(Slot { sql: version, .. }), Some(is_current)) =
            (self.slots.version(), self.is_current())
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

    pub fn written(&self) -> impl Iterator<Item = &Slot> {
        self.slots
            .columns()
            .filter(|slot| self.presences.of_slot(slot) != Presence::Never)
    }

    /// Whether a key's last row says all that there is to say of it.
    pub fn is_last_row_enough(&self) -> bool {
        self.presences.classes.is_empty()
            && self.written().all(|slot| slot.is_key || slot.is_updated)
    }

    /// A column takes the last value that a row gave it. One that no update may set takes the first
    /// row's.
    fn reduce(&self, puts: &str, net: &str) -> String {
        let (key, columns) = (self.key(), names(self.written()));
        if self.is_last_row_enough()
            && let Some(statement) = self.sql.keep_last(self, puts, net)
        {
            return statement;
        }
        let pick = |value: &str, presence: Presence, is_updated: bool| {
            let order = match presence {
                _ if !is_updated => ORDER.to_owned(),
                Presence::Varies(class) => format!("{} DESC, {ORDER} DESC", digit(class)),
                _ => return value.to_owned(),
            };
            format!("first_value({value}) OVER (PARTITION BY {key} ORDER BY {order})")
        };
        let values = list(self.written(), |slot| {
            format!(
                "{} AS {}",
                pick(
                    &slot.sql,
                    self.presences.of_slot(slot),
                    slot.is_updated || slot.is_key
                ),
                slot.sql
            )
        });
        let classes = (1..).zip(&self.presences.classes);
        let filled: String = classes
            .map(|(class, &is_updated)| {
                pick(&digit(class), Presence::Varies(class), is_updated) + " || "
            })
            .collect();
        format!(
            "INSERT INTO {net} ({columns}, {ORDER}, {FILLED}) SELECT {columns}, {ORDER}, {FILLED}
             FROM (SELECT {values}, {ORDER}, {filled}'' AS {FILLED},
                     row_number() OVER (PARTITION BY {key} ORDER BY {ORDER} DESC) AS \"offtake \
             rank\" FROM {puts} AS new) AS new
             WHERE \"offtake rank\" = 1"
        )
    }

    /// The new row's value for a column, or `otherwise` if the row leaves it out.
    pub fn value(&self, slot: &Slot, otherwise: &str) -> String {
        match self.presences.of_slot(slot) {
            Presence::Always => format!("new.{}", slot.sql),
            Presence::Never => otherwise.to_owned(),
            Presence::Varies(class) => {
                format!(
                    "CASE WHEN {} = '1' THEN new.{} ELSE {otherwise} END",
                    digit(class),
                    slot.sql
                )
            }
        }
    }

    /// Holds for a stored row and the net row that is to update it.
    pub fn is_updated(&self) -> String {
        let conditions = [
            Some(self.same_key()),
            self.is_current(),
            self.slots.changes.update_when.as_deref().map(enclosed),
        ];
        conditions
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" AND ")
    }

    fn update(&self, net: &str) -> Option<String> {
        let assign = |slot: &Slot| {
            format!(
                "{} = {}",
                slot.sql,
                self.value(slot, &format!("old.{}", slot.sql))
            )
        };
        let assigned = self
            .written()
            .filter(|slot| slot.is_updated && !slot.is_placing);
        let assignments = Some(list(assigned, assign)).filter(|list| !list.is_empty())?;
        let stays = self
            .sql
            .must_relocate(self)
            .map(|is_moving| format!("AND NOT {is_moving}"))
            .unwrap_or_default();
        Some(format!(
            "UPDATE {} AS old SET {assignments} FROM {net} AS new WHERE {} {stays}",
            self.relations.target,
            self.is_updated()
        ))
    }

    /// The fence has the join finish before the first row is inserted, so that it never scans
    /// those.
    fn unmatched(&self, net: &str) -> String {
        format!(
            "(SELECT new.* FROM {net} AS new LEFT JOIN {} AS old ON {} WHERE old.{} IS NULL {})",
            self.relations.target,
            self.same_key(),
            names(self.slots.key().take(1)),
            self.sql.optimization_fence()
        )
    }

    fn insert(&self, rows: &str) -> String {
        self.insert_values(rows, "", |_| None)
    }

    fn insert_values(
        &self,
        rows: &str,
        filter: &str,
        computed: impl Fn(&Slot) -> Option<String>,
    ) -> String {
        // An INSERT needs some column, even for rows that fill none.
        let slots = || {
            self.written().chain(
                self.slots
                    .columns()
                    .take(usize::from(self.written().next().is_none())),
            )
        };
        format!(
            "INSERT INTO {} ({}) SELECT {} FROM {rows} AS new {filter} ORDER BY {ORDER}",
            self.relations.target,
            names(slots()),
            list(slots(), |slot| computed(slot).unwrap_or_else(|| self
                .value(
                    slot,
                    &enclosed(slot.default.as_deref().unwrap_or("NULL"))
                )))
        )
    }

    /// The stored rows that have the keys of the evaluated ones. A cell is empty, or `=` and its text.
    pub fn stored(&self, as_text: fn(&str) -> String) -> String {
        format!(
            "SELECT {} FROM {} WHERE ({}) IN (SELECT {} FROM {} AS new)",
            list(self.slots.columns(), |slot| format!(
                "'=' || {}",
                as_text(&slot.sql)
            )),
            self.relations.target,
            names(self.slots.key()),
            self.key(),
            self.evaluated()
        )
    }

    pub fn listing(&self, as_text: fn(&str) -> String) -> String {
        let cell = |slot: &Slot| {
            let text = format!(
                "coalesce('=' || {}, 'null')",
                as_text(&format!("new.{}", slot.sql))
            );
            match self.presences.of_slot(slot) {
                _ if slot.is_key => text,
                Presence::Always => format!("CASE WHEN {DELETED} IS NULL THEN {text} END"),
                Presence::Never => "NULL".to_owned(),
                Presence::Varies(class) => {
                    format!(
                        "CASE WHEN {DELETED} IS NULL AND {} = '1' THEN {text} END",
                        digit(class)
                    )
                }
            }
        };
        format!(
            "SELECT {ORDER} / {}, {DELETED}, {} FROM {} AS new ORDER BY new.{ORDER}",
            if self.slots.expands() { MAX_PARTS } else { 1 },
            list(self.slots.columns(), cell),
            self.evaluated()
        )
    }
}

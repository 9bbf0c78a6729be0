//! The SQL that takes staged rows to their table. But for what [`Features`] allows, PostgreSQL 9.4 and SQLite take it.
//!
//! Raw rows are evaluated, reduced to one net row for each key, and applied as sets. Where a row's fate depends on the
//! row that the one before it left, they are first dealt into rounds, which are applied one after another.

use super::presence::{Presence, Presences};
use super::slots::{Slot, Slots};
use super::{DELETED, FILLED, ORDER, ROUND};
use crate::database::Features;
use crate::settings::Mode;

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
    pub features: Features,
    pub raw_rows: usize,
}

/// From here on, PostgreSQL's guess at the size of a temporary table is near enough.
const MANY_ROWS: usize = 1000;

/// Where an expression expands a row, `ORDER` becomes this many times the row's, plus the place of the part.
const MAX_PARTS: u64 = 1 << 32;

fn list<'s>(slots: impl Iterator<Item = &'s Slot>, each: impl Fn(&Slot) -> String) -> String {
    slots.map(each).collect::<Vec<_>>().join(", ")
}

fn names<'s>(slots: impl Iterator<Item = &'s Slot>) -> String {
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
    fn key(&self) -> String {
        list(self.slots.key(), |slot| format!("new.{}", slot.sql))
    }

    pub fn same_key(&self) -> String {
        self.slots.key().map(|slot| format!("old.{0} = new.{0}", slot.sql)).collect::<Vec<_>>().join(" AND ")
    }

    fn has_deletes(&self) -> bool {
        self.presences.has_deletes || self.slots.changes.delete_when.is_some()
    }

    pub fn evaluated(&self) -> &str {
        self.relations.evaluated.as_ref().unwrap_or(&self.relations.raw)
    }

    /// Tells the planner how few the rows are, so that it looks their keys up instead of scanning the target. The
    /// limit cuts nothing off: only the user's SQL can make more rows than there are raw ones.
    fn few(&self, rows: &str) -> String {
        if self.features.overrates_small_tables && self.raw_rows < MANY_ROWS && !self.slots.has_expressions() {
            format!("(SELECT * FROM {rows} AS new LIMIT {})", self.raw_rows)
        } else {
            rows.to_owned()
        }
    }

    /// The table of rounds, if these rows need them.
    fn rounds(&self) -> Option<&String> {
        self.relations.rounds.as_ref().filter(|_| self.slots.changes.update_when.is_some() || self.has_deletes())
    }

    /// Works out `where`, `delete_when` and the computed columns. A delete needs only its key and its version.
    pub fn evaluation(&self) -> Vec<String> {
        let Some(evaluated) = &self.relations.evaluated else { return Vec::new() };
        let changes = &self.slots.changes;
        let [is_kept, deletes] = [(&changes.filter, "1 = 1"), (&changes.delete_when, "1 = 0")]
            .map(|(condition, otherwise)| enclosed(condition.as_deref().unwrap_or(otherwise)));
        // CASE, since nothing else fixes the order in which conditions are tried.
        let fate = format!(
            "CASE WHEN {DELETED} THEN 'tombstone' WHEN {is_kept} THEN CASE WHEN {deletes} THEN 'delete' ELSE 'put' END END"
        );
        let copy = |wanted: &str, is_needed: fn(&Slot) -> bool| {
            let slots = || self.slots.carried().filter(|slot| is_needed(slot));
            let value = |slot: &Slot| slot.expression.as_deref().map_or(slot.sql.clone(), enclosed);
            let part = |slot: &Slot| format!("\"offtake part {}\"", slot.column.unwrap_or_default());
            let values = list(slots(), |slot| if slot.expands { part(slot) } else { value(slot) });
            let (mut rows, mut order) =
                (format!("{} AS new WHERE {fate} = '{wanted}'", self.relations.raw), ORDER.to_owned());
            if self.slots.expands() {
                // The parts are numbered as they come, which takes a query around the one that expands them.
                let parts =
                    slots().filter(|slot| slot.expands).map(|slot| format!(", {} AS {}", value(slot), part(slot)));
                rows = format!("(SELECT new.*{} FROM {rows}) AS new", parts.collect::<String>());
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
            statements.push(copy("delete", |slot| slot.is_key || slot.is_version || slot.pick_rank.is_some()));
        }
        if self.presences.has_deletes {
            statements.push(copy("tombstone", |slot| slot.is_key || (slot.is_version && slot.expression.is_none())));
        }
        statements
    }

    /// Keeps each key's greatest row by `pick_by`, and of equal ones the last.
    pub fn picking(&self) -> Option<String> {
        let evaluated = self.relations.evaluated.as_ref()?;
        let ranking = Some(self.slots.ranking()).filter(|ranking| !ranking.is_empty())?;
        Some(format!(
            "DELETE FROM {evaluated} WHERE {ORDER} IN (SELECT {ORDER} FROM
               (SELECT {ORDER}, row_number() OVER (PARTITION BY {} ORDER BY {ranking}, {ORDER} DESC) AS \"offtake rank\" FROM {evaluated} AS new) AS new
             WHERE \"offtake rank\" > 1)",
            self.key()
        ))
    }

    /// Under `mode: insert` no row depends on another, so one statement evaluates and writes them.
    pub fn direct_insert(&self) -> Option<String> {
        let changes = Some(&self.slots.changes).filter(|changes| changes.mode == Mode::Insert)?;
        let filter = changes.filter.as_deref().map(|filter| format!("WHERE {}", enclosed(filter))).unwrap_or_default();
        Some(self.insert_values(&self.relations.raw, &filter, |slot| slot.expression.as_deref().map(enclosed)))
    }

    /// Under `update_when` each row of a key has a round of its own. Under `version`, each delete begins one.
    pub fn rounding(&self) -> Option<String> {
        let number = if self.slots.changes.update_when.is_some() {
            "row_number()".into()
        } else {
            format!("1 + count({DELETED})")
        };
        Some(format!(
            "INSERT INTO {} SELECT new.*, {number} OVER (PARTITION BY {} ORDER BY {ORDER}) FROM {} AS new",
            self.rounds()?,
            self.key(),
            self.evaluated()
        ))
    }

    pub fn last_round(&self) -> String {
        format!("SELECT max({ROUND}) FROM {}", self.rounds().map_or("", String::as_str))
    }

    /// Without rounds, the first is all there is.
    pub fn round(&self, round: usize) -> Vec<String> {
        let changes = &self.slots.changes;
        let rows = match self.rounds() {
            Some(rounds) => format!("(SELECT * FROM {rounds} WHERE {ROUND} = {round})"),
            None => self.evaluated().to_owned(),
        };
        let rows = self.few(&rows);
        let Some(net) = &self.relations.net else { return vec![self.insert(&rows)] };
        let mut statements: Vec<_> = self.has_deletes().then(|| self.delete(&rows)).into_iter().collect();
        let puts = self.puts(rows);
        let net = if changes.update_when.is_some() {
            puts
        } else if self.may_use_on_conflict() {
            statements.push(self.insert_on_conflict(&puts));
            return statements;
        } else {
            statements.extend((round > 1).then(|| format!("DELETE FROM {net}")));
            statements.push(self.reduce(&self.unsurpassed(puts), net));
            self.few(net)
        };
        statements.extend(self.update(&net));
        statements.extend(self.ranges(&net, round));
        statements.extend((changes.mode == Mode::Upsert).then(|| self.insert(&self.unmatched(&net))));
        statements
    }

    /// Holds for a row that is no older than the stored one.
    fn is_current(&self) -> Option<String> {
        self.slots.version().map(|slot| format!("(old.{0} > new.{0}) IS NOT TRUE", slot.sql))
    }

    fn delete(&self, rows: &str) -> String {
        let target = &self.relations.target;
        let of_current =
            self.is_current().map(|is_current| format!("JOIN {target} AS old ON {} AND {is_current}", self.same_key()));
        format!(
            "DELETE FROM {target} WHERE ({}) IN (SELECT {} FROM {rows} AS new {} WHERE new.{DELETED})",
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
                "(SELECT * FROM (SELECT new.*, max(CASE WHEN {DELETED} THEN {ORDER} ELSE -1 END) OVER (PARTITION BY {}) AS \"offtake cut\"
                  FROM {rows} AS new) AS new WHERE {ORDER} > \"offtake cut\")",
                self.key()
            )
        } else {
            rows
        }
    }

    /// Leaves out the rows that are older than the stored one, or than one before them.
    fn unsurpassed(&self, puts: String) -> String {
        let (Some(Slot { sql: version, .. }), Some(is_current)) = (self.slots.version(), self.is_current()) else {
            return puts;
        };
        format!(
            "(SELECT new.* FROM (SELECT new.*, max({version}) OVER (PARTITION BY {} ORDER BY {ORDER}) AS \"offtake top\" FROM {puts} AS new) AS new
              LEFT JOIN {} AS old ON {} WHERE new.{version} >= \"offtake top\" AND {is_current})",
            self.key(),
            self.relations.target,
            self.same_key()
        )
    }

    pub fn written(&self) -> impl Iterator<Item = &Slot> {
        self.slots.columns().filter(|slot| self.presences.of_slot(slot) != Presence::Never)
    }

    /// Whether a key's last row says all that there is to say of it.
    fn is_last_row_enough(&self) -> bool {
        self.presences.classes.is_empty() && self.written().all(|slot| slot.is_key || slot.is_updated)
    }

    /// A column takes the last value that a row gave it. One that no update may set takes the first row's.
    fn reduce(&self, puts: &str, net: &str) -> String {
        let (key, columns) = (self.key(), names(self.written()));
        if self.features.has_distinct_on && self.is_last_row_enough() {
            return format!(
                "INSERT INTO {net} ({columns}, {ORDER}) SELECT DISTINCT ON ({key}) {columns}, {ORDER} FROM {puts} AS new ORDER BY {key}, {ORDER} DESC"
            );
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
            format!("{} AS {}", pick(&slot.sql, self.presences.of_slot(slot), slot.is_updated || slot.is_key), slot.sql)
        });
        let classes = (1..).zip(&self.presences.classes);
        let filled: String = classes
            .map(|(class, &is_updated)| pick(&digit(class), Presence::Varies(class), is_updated) + " || ")
            .collect();
        format!(
            "INSERT INTO {net} ({columns}, {ORDER}, {FILLED}) SELECT {columns}, {ORDER}, {FILLED}
             FROM (SELECT {values}, {ORDER}, {filled}'' AS {FILLED},
                     row_number() OVER (PARTITION BY {key} ORDER BY {ORDER} DESC) AS \"offtake rank\" FROM {puts} AS new) AS new
             WHERE \"offtake rank\" = 1"
        )
    }

    /// The new row's value for a column, or `otherwise` if the row leaves it out.
    pub fn value(&self, slot: &Slot, otherwise: &str) -> String {
        match self.presences.of_slot(slot) {
            Presence::Always => format!("new.{}", slot.sql),
            Presence::Never => otherwise.to_owned(),
            Presence::Varies(class) => {
                format!("CASE WHEN {} = '1' THEN new.{} ELSE {otherwise} END", digit(class), slot.sql)
            }
        }
    }

    /// Holds for a stored row and the net row that is to update it.
    pub fn is_updated(&self) -> String {
        let conditions =
            [Some(self.same_key()), self.is_current(), self.slots.changes.update_when.as_deref().map(enclosed)];
        conditions.into_iter().flatten().collect::<Vec<_>>().join(" AND ")
    }

    fn update(&self, net: &str) -> Option<String> {
        let assign = |slot: &Slot| format!("{} = {}", slot.sql, self.value(slot, &format!("old.{}", slot.sql)));
        let assigned = self.written().filter(|slot| slot.is_updated && !slot.is_placing);
        let assignments = Some(list(assigned, assign)).filter(|list| !list.is_empty())?;
        let stays = self.is_moving().map(|is_moving| format!("AND NOT {is_moving}")).unwrap_or_default();
        Some(format!(
            "UPDATE {} AS old SET {assignments} FROM {net} AS new WHERE {} {stays}",
            self.relations.target,
            self.is_updated()
        ))
    }

    /// The fence has the join finish before the first row is inserted, so that it never scans those.
    fn unmatched(&self, net: &str) -> String {
        format!(
            "(SELECT new.* FROM {net} AS new LEFT JOIN {} AS old ON {} WHERE old.{} IS NULL {})",
            self.relations.target,
            self.same_key(),
            names(self.slots.key().take(1)),
            self.features.fence
        )
    }

    fn insert(&self, rows: &str) -> String {
        self.insert_values(rows, "", |_| None)
    }

    fn insert_values(&self, rows: &str, filter: &str, computed: impl Fn(&Slot) -> Option<String>) -> String {
        // An INSERT needs some column, even for rows that fill none.
        let slots = || self.written().chain(self.slots.columns().take(usize::from(self.written().next().is_none())));
        format!(
            "INSERT INTO {} ({}) SELECT {} FROM {rows} AS new {filter} ORDER BY {ORDER}",
            self.relations.target,
            names(slots()),
            list(slots(), |slot| computed(slot)
                .unwrap_or_else(|| self.value(slot, &enclosed(slot.default.as_deref().unwrap_or("NULL")))))
        )
    }

    /// ON CONFLICT looks each key up once instead of twice. It checks the row that it proposes, so that must be whole.
    fn may_use_on_conflict(&self) -> bool {
        self.features.has_on_conflict
            && self.slots.has_arbiter
            && self.slots.changes.mode == Mode::Upsert
            && self.slots.version().is_none()
            && self.is_last_row_enough()
            && self.written().count() == self.slots.columns().count()
    }

    fn insert_on_conflict(&self, puts: &str) -> String {
        let (key, columns) = (self.key(), names(self.written()));
        let assignments =
            list(self.written().filter(|slot| slot.is_updated), |slot| format!("{0} = excluded.{0}", slot.sql));
        let action = if assignments.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {assignments}") };
        format!(
            "INSERT INTO {} ({columns}) SELECT DISTINCT ON ({key}) {columns} FROM {puts} AS new ORDER BY {key}, {ORDER} DESC
             ON CONFLICT ({}) DO {action}",
            self.relations.target,
            names(self.slots.key())
        )
    }

    pub fn listing(&self, as_text: fn(&str) -> String) -> String {
        let cell = |slot: &Slot| {
            let text = format!("coalesce('=' || {}, 'null')", as_text(&format!("new.{}", slot.sql)));
            match self.presences.of_slot(slot) {
                _ if slot.is_key => text,
                Presence::Always => format!("CASE WHEN {DELETED} IS NULL THEN {text} END"),
                Presence::Never => "NULL".to_owned(),
                Presence::Varies(class) => {
                    format!("CASE WHEN {DELETED} IS NULL AND {} = '1' THEN {text} END", digit(class))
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

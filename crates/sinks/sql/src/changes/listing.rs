//! Queries that show evaluated rows, and the stored ones that they concern.

use super::own_columns::{DELETED, Flag, ORDER};
use super::presence::Presence;
use super::staged_columns::StagedColumn;
use super::statements::{Statements, list, names};

impl Statements<'_> {
    /// The stored rows that have the keys of the evaluated ones. A cell is empty, or `=` and its text.
    pub fn stored(&self, as_text: fn(&str) -> String) -> String {
        let cell = |column: &StagedColumn| format!("'=' || {}", as_text(&column.sql));
        format!(
            "SELECT {} FROM {} WHERE ({}) IN (SELECT {} FROM {} AS new)",
            list(self.staged.columns(), cell),
            self.relations.target,
            names(self.staged.key()),
            self.key(),
            self.evaluated()
        )
    }

    pub fn listing(&self, as_text: fn(&str) -> String) -> String {
        let cell = |column: &StagedColumn| {
            let text = as_text(&format!("new.{}", column.sql));
            let text = format!("coalesce('=' || {text}, 'null')");
            match self.presences.of_column(column) {
                _ if column.is_key => text,
                Presence::Always => format!("CASE WHEN {DELETED} IS NULL THEN {text} END"),
                Presence::Never => "NULL".to_owned(),
                Presence::Varies(field) => format!(
                    "CASE WHEN {DELETED} IS NULL AND {} THEN {text} END",
                    Flag::Fills(field).is_set()
                ),
            }
        };
        format!(
            "SELECT {ORDER} / {}, {DELETED}, {} FROM {} AS new ORDER BY new.{ORDER}",
            self.parts_per_row(),
            list(self.staged.columns(), cell),
            self.evaluated()
        )
    }
}

//! `update_when` for the many rows of one key, in one recursive query.
//!
//! It starts at the stored row, and carries the columns that the condition reads from each put to
//! the next. Those that pass are then merged like any others.

use super::own_columns::{DELETED, FOLLOWS, NEXT, ORDER, ROUND};
use super::staged_columns::{StagedColumn, mentions};
use super::statements::{Count, Statements, Step};

const WALK: &str = "\"offtake walk\"";
const PASSES: &str = "\"offtake passes\"";

impl Statements<'_> {
    /// Follows [`Self::round`], which has applied each key's first put.
    pub fn walk(&self, round: usize) -> Vec<Step> {
        let Some(passing) = self.passing_rows(round) else {
            return Vec::new();
        };
        let count = format!("SELECT count(*) FROM {passing} AS new");
        let mut steps = vec![Step::Run(Count::Updated, count)];
        let net = self.reduce(&passing, round, &mut steps);
        steps.extend(self.update(&net, &self.same_key()).map(Step::run));
        steps
    }

    fn passing_rows(&self, round: usize) -> Option<String> {
        let condition = self.staged.changes.update_when.as_deref()?;
        let rows = self
            .rounds()
            .filter(|_| self.staged.evaluates_recursively)?
            .rows();
        let conditions: Vec<_> = self.update_conditions().collect();
        let passes = format!("({}) IS TRUE", conditions.join(" AND "));
        let (mut names, mut stored, mut next) = (String::new(), String::new(), String::new());
        let is_read =
            |column: &&StagedColumn| column.is_version || mentions(condition, &column.name);
        for column in self.staged.columns().filter(is_read) {
            let old = format!("old.{}", column.sql);
            let after = if column.is_updated {
                format!(
                    "CASE WHEN {passes} THEN {} ELSE {old} END",
                    self.value(column, &old)
                )
            } else {
                old.clone()
            };
            names += &format!(", {}", column.sql);
            stored += &format!(", {}", self.sql.typed(old, column));
            next += &format!(", {}", self.sql.typed(after, column));
        }
        let row_at = |order: &str| {
            let condition = format!("new.{ROUND} = {round} AND new.{ORDER} = old.{order}");
            self.sql.look_up(&rows, &condition)
        };
        Some(format!(
            "(WITH RECURSIVE {WALK} ({ORDER}, {NEXT}, {PASSES}{names}) AS (
                SELECT new.{ORDER}, new.{NEXT}, 1 = 0{stored} FROM {rows} AS new JOIN {} AS old ON {}
                WHERE new.{ROUND} = {round} AND new.{DELETED} IS NULL AND new.{FOLLOWS} IS NULL
                  AND new.{NEXT} IS NOT NULL
                UNION ALL SELECT new.{ORDER}, new.{NEXT}, {passes}{next} FROM {WALK} AS old {})
              SELECT new.* FROM {WALK} AS old {} WHERE old.{PASSES})",
            self.relations.target,
            self.same_key(),
            row_at(NEXT),
            row_at(ORDER)
        ))
    }
}

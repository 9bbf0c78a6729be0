//! From raw rows to the puts and deletes that they stand for.

use super::own_columns::{DELETED, Flag, ORDER, PARENT};
use super::staged_columns::StagedColumn;
use super::statements::{Count, MAX_PARTS, Statements, Step, copied, enclosed, list, names, same};
use super::temporary::Temporary;

impl Statements<'_> {
    /// Works out `where`, `delete_when` and the computed columns. A delete needs only its key and
    /// its version.
    pub fn evaluation(&self) -> Vec<Step> {
        let Some(evaluated) = &self.relations.evaluated else {
            return Vec::new();
        };
        let mut steps = self.evaluate(evaluated, "put", |_| true);
        if self.staged.changes.delete_when.is_some() {
            steps.extend(self.evaluate(evaluated, "delete", |column| {
                column.is_key || column.is_version || column.pick_rank.is_some()
            }));
        }
        if self.presences.deletes > 0 {
            steps.extend(self.evaluate(evaluated, "tombstone", |column| {
                column.is_key
                    || column.is_deletion_time
                    || (column.is_version && column.expression.is_none())
            }));
        }
        for parent_key in &self.presences.parent_keys {
            steps.extend(self.replacement(evaluated, parent_key));
        }
        steps
    }

    /// Copies the raw rows whose action is `wanted`.
    fn evaluate(
        &self,
        evaluated: &Temporary,
        wanted: &str,
        is_needed: fn(&StagedColumn) -> bool,
    ) -> Vec<Step> {
        let changes = &self.staged.changes;
        let [is_kept, deletes] = [(&changes.filter, "1 = 1"), (&changes.delete_when, "1 = 0")]
            .map(|(condition, otherwise)| enclosed(condition.as_deref().unwrap_or(otherwise)));
        // CASE, since nothing else fixes the order in which conditions are tried.
        let mut rows = format!(
            "{} AS new WHERE CASE WHEN {DELETED} THEN CASE WHEN NOT {} THEN 'tombstone' END
               WHEN {is_kept} THEN CASE WHEN {deletes} THEN 'delete' ELSE 'put' END END = '{wanted}'",
            self.relations.raw.rows(),
            Flag::Marked.is_set()
        );
        let (mut values, mut parts) = (Vec::new(), String::new());
        for column in self.staged.carried().filter(|column| is_needed(column)) {
            let expression = column.expression.as_deref();
            let mut value = match self.early_default(column) {
                Some(default) => self.value(column, &enclosed(default)),
                None => expression.map_or(column.sql.clone(), enclosed),
            };
            if column.expands {
                let part = format!(
                    "\"offtake part {}\"",
                    column.table_index.unwrap_or_default()
                );
                parts += &format!(
                    ", {} AS {part}",
                    std::mem::replace(&mut value, part.clone())
                );
            }
            values.push((column.sql.clone(), value));
        }
        for (column, value) in copied(self.staged.own_columns()) {
            let value = match column.as_str() {
                DELETED if wanted != "put" => "1 = 1".to_owned(),
                ORDER if self.staged.expands() => {
                    format!("{ORDER} * {MAX_PARTS} + row_number() OVER ()")
                }
                _ => value,
            };
            values.push((column, value));
        }
        if !parts.is_empty() {
            // The parts are numbered as they come, which takes a query around the one that expands
            // them.
            rows = format!("(SELECT new.*{parts} FROM {rows}) AS new");
        }
        let count = match wanted {
            "put" => Count::KeptPuts,
            _ => Count::KeptDeletes,
        };
        evaluated.insert(&values, &rows, count)
    }

    /// Adds a delete for each row, stored or put earlier, that has a record's values in the fields
    /// `parent_key`, and that is not among that record's.
    fn replacement(&self, evaluated: &Temporary, parent_key: &[usize]) -> Vec<Step> {
        let is_in_parent = |column: &&StagedColumn| {
            column
                .field
                .is_some_and(|field| parent_key.contains(&field))
        };
        let parent = || self.staged.key().filter(is_in_parent);
        let version = self.staged.version().filter(|column| !column.is_key);
        let version_column =
            version.map_or(String::new(), |column| format!(", new.{}", column.sql));
        let (records, rows) = (self.replacing_rows(parent_key, version), evaluated.rows());
        let with_parent = |table: &str, condition: &str| {
            format!(
                "SELECT {}, new.{ORDER}{version_column} FROM {records} AS new JOIN {table} AS old ON {} {condition}",
                list(self.staged.key(), |column| format!("old.{}", column.sql)),
                same(parent())
            )
        };
        let first_puts = format!(
            "(SELECT {0}, min({ORDER}) AS {ORDER} FROM {rows} AS new WHERE {DELETED} IS NULL GROUP BY {0})",
            self.key()
        );
        let is_earlier = format!("AND old.{ORDER} < new.{ORDER} * {MAX_PARTS}");
        let from = format!(
            "({} UNION {}) AS new LEFT JOIN {rows} AS old ON {} AND old.{PARENT} = new.{ORDER}
             WHERE old.{ORDER} IS NULL",
            with_parent(&self.relations.target, ""),
            with_parent(&first_puts, &is_earlier),
            self.same_key()
        );
        let mut values = copied(
            self.staged
                .key()
                .chain(version)
                .map(|column| column.sql.clone()),
        );
        let order = format!(
            "new.{ORDER} * {MAX_PARTS} + row_number() OVER (ORDER BY new.{ORDER}, {})",
            self.key()
        );
        values.extend([(DELETED.into(), "1 = 1".into()), (ORDER.into(), order)]);
        evaluated.insert(&values, &from, Count::AddedDeletes)
    }

    /// The raw rows that replace by `parent_key`, unless `where` has dropped all of their elements.
    /// One without a version takes the highest of its elements.
    fn replacing_rows(&self, parent_key: &[usize], version: Option<&StagedColumn>) -> String {
        let raw = self.relations.raw.rows();
        let mut conditions = vec![format!("new.{DELETED}"), Flag::Marked.is_set()];
        let mut columns = vec![format!("new.{ORDER}")];
        for (column, field) in self
            .staged
            .key()
            .filter_map(|column| Some((column, column.field?)))
        {
            let is_given = parent_key.contains(&field);
            let not = if is_given { "" } else { "NOT " };
            conditions.push(format!("{not}{}", Flag::Fills(field).is_set()));
            columns.extend(is_given.then(|| format!("new.{}", column.sql)));
        }
        let mut highest = String::new();
        if let Some(column @ StagedColumn { sql: name, .. }) = version {
            highest = format!(", max({name}) AS {name}");
            columns.push(match column.field {
                Some(_) => format!("coalesce(new.{name}, kept.{name}) AS {name}"),
                None => format!("kept.{name}"),
            });
        }
        if self.staged.changes.filter.is_some() {
            conditions.push(format!(
                "(kept.{PARENT} IS NOT NULL OR new.{ORDER} NOT IN
                   (SELECT {PARENT} FROM {raw} AS new WHERE {PARENT} IS NOT NULL))"
            ));
        }
        format!(
            "(SELECT {} FROM {raw} AS new
              LEFT JOIN (SELECT {PARENT}{highest} FROM {} AS new GROUP BY {PARENT}) AS kept
                ON kept.{PARENT} = new.{ORDER} WHERE {})",
            columns.join(", "),
            self.evaluated(),
            conditions.join(" AND ")
        )
    }

    /// Keeps each key's greatest row by `pick_by`, and of equal ones the last.
    pub fn picking(&self) -> Option<Step> {
        let evaluated = self.relations.evaluated.as_ref()?;
        let ranking = Some(self.staged.ranking()).filter(|ranking| !ranking.is_empty())?;
        Some(Step::run(format!(
            "DELETE FROM {} WHERE {ORDER} IN (SELECT {ORDER} FROM
               (SELECT {ORDER}, row_number() OVER (PARTITION BY {} ORDER BY {ranking}, {ORDER} \
             DESC) AS \"offtake rank\" FROM {} AS new) AS new
             WHERE \"offtake rank\" > 1)",
            evaluated.name(),
            self.key(),
            evaluated.rows()
        )))
    }

    /// Finds a row that cannot be a new one, though it would be.
    pub fn without_stored_row(&self) -> String {
        format!(
            "SELECT 1 FROM (SELECT new.*, lag(CASE WHEN {DELETED} THEN 'delete' ELSE 'put' END)
               OVER (PARTITION BY {} ORDER BY {ORDER}) AS \"offtake last\" FROM {} AS new) AS new
             LEFT JOIN {} AS old ON {}
             WHERE {} AND {DELETED} IS NULL
               AND (\"offtake last\" = 'delete' OR (\"offtake last\" IS NULL AND old.{} IS NULL)) LIMIT 1",
            self.key(),
            self.evaluated(),
            self.relations.target,
            self.same_key(),
            Flag::Marked.is_set(),
            names(self.staged.key().take(1))
        )
    }
}

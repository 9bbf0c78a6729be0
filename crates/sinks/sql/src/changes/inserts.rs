//! The statements that only add rows.

use super::own_columns::ORDER;
use super::presence::Presence;
use super::staged_columns::{Skipping, StagedColumn};
use super::statements::{Count, Statements, Step, enclosed, list, names, same};

impl Statements<'_> {
    /// All that `mode: insert` takes.
    pub fn inserts(&self) -> Vec<Step> {
        let skipping = self.staged.skipping;
        if skipping == Some(Skipping::ByKey) {
            let mut steps = self.evaluation();
            steps.extend(self.without_duplicates());
            steps.push(self.insert(&self.evaluated()));
            return steps;
        }
        // No row depends on another, so one statement evaluates and writes them.
        let filter = self.staged.changes.filter.as_deref();
        let rows = format!(
            "{} AS new WHERE {}",
            self.relations.raw.rows(),
            enclosed(filter.unwrap_or("1 = 1"))
        );
        let mut insert =
            self.insert_values(&rows, |column| column.expression.as_deref().map(enclosed));
        if skipping.is_some() {
            insert += " ON CONFLICT DO NOTHING";
        }
        let kept =
            filter.map(|_| Step::Run(Count::KeptPuts, format!("SELECT count(*) FROM {rows}")));
        Vec::from_iter(kept.into_iter().chain([Step::Run(Count::Inserted, insert)]))
    }

    /// Removes the evaluated rows whose key a stored or an earlier one has. NULL equals nothing.
    fn without_duplicates(&self) -> Option<Step> {
        let evaluated = self.relations.evaluated.as_ref()?;
        let (key, rows) = (|| self.staged.unique_key(), evaluated.rows());
        let is_given: Vec<_> = key()
            .map(|column| format!("{} IS NOT NULL", column.sql))
            .collect();
        Some(Step::run(format!(
            "DELETE FROM {} WHERE {ORDER} IN (
               SELECT {ORDER} FROM (SELECT {ORDER}, row_number() OVER (PARTITION BY {} ORDER BY {ORDER})
                 AS \"offtake rank\" FROM {rows} AS new WHERE {}) AS new WHERE \"offtake rank\" > 1
               UNION ALL SELECT new.{ORDER} FROM {rows} AS new JOIN {} AS old ON {})",
            evaluated.name(),
            names(key()),
            is_given.join(" AND "),
            self.relations.target,
            same(key())
        )))
    }

    /// Inserts those of `net` whose key no stored row has.
    pub(super) fn insert_unmatched(&self, net: &str, round: usize) -> Vec<Step> {
        // The fence has the join finish before the first row is inserted, so that it never scans
        // those.
        let unmatched = format!(
            "(SELECT new.* FROM {net} AS new LEFT JOIN {} AS old ON {} WHERE old.{} IS NULL {})",
            self.relations.target,
            self.same_key(),
            names(self.staged.key().take(1)),
            self.sql.optimization_fence()
        );
        // A rule runs the query again after the insert, when it would find no row unmatched.
        let Some(settled) = &self.relations.unmatched else {
            return vec![self.insert(&unmatched)];
        };
        let mut steps: Vec<_> = settled.clear().filter(|_| round > 1).collect();
        let from = format!("{unmatched} AS new");
        steps.extend(settled.insert(&self.net_columns(), &from, Count::Nothing));
        steps.push(self.insert(&settled.rows()));
        steps
    }

    fn insert(&self, rows: &str) -> Step {
        let insert = self.insert_values(&format!("{rows} AS new"), |column| {
            self.early_default(column)
                .map(|_| format!("new.{}", column.sql))
        });
        Step::Run(Count::Inserted, insert)
    }

    fn insert_values(
        &self,
        from: &str,
        computed: impl Fn(&StagedColumn) -> Option<String>,
    ) -> String {
        // An INSERT needs some column, even for rows that fill none.
        let any = usize::from(self.written().next().is_none());
        let staged = || self.written().chain(self.staged.columns().take(any));
        let given =
            |column: &StagedColumn| match (&column.default, self.presences.of_column(column)) {
                (Some(default), _) => self.value(column, &enclosed(default)),
                // What a row leaves out is staged as NULL, and a wide statement is slow to plan.
                (None, Presence::Varies(_)) => format!("new.{}", column.sql),
                (None, _) => self.value(column, "NULL"),
            };
        let value = |column: &StagedColumn| computed(column).unwrap_or_else(|| given(column));
        format!(
            "INSERT INTO {} ({}) SELECT {} FROM {from} ORDER BY {ORDER}",
            self.relations.target,
            names(staged()),
            list(staged(), value)
        )
    }
}

//! `pick_by` chooses within a batch, and nothing says where the run's batches ended. So a key with
//! several records is right if some way of batching them leaves its row as it is.

use offtake_core::Findings;
use offtake_engine::Outcome;

use crate::changes::StagedColumns;
use crate::database::{Database, WriteError};
use crate::name::quoted;
use crate::staging::Staging;
use crate::table::{RowRef, Table};

const BATCH: &str = "\"offtake step\"";
const PLACE: &str = "\"offtake place\"";
const DELETES: &str = "\"offtake deletes\"";

/// A temporary table of every row that `pick_by` has had to choose from.
pub struct PickCandidates {
    table: String,
    key: Vec<String>,
    /// The ORDER BY that puts the winner first.
    ranking: String,
    /// The names of the columns that an update sets.
    updated: Vec<String>,
    /// Whether any update may have been passed over.
    has_condition: bool,
    /// How many times rows have been added.
    batches: u64,
}

impl PickCandidates {
    /// `columns` are the definitions of the expected table's, without constraints.
    pub fn new(
        database: &mut impl Database,
        table: String,
        columns: &str,
        key: Vec<String>,
        staged: &StagedColumns,
    ) -> Outcome<Self> {
        let placement = database.ddl().placement("", "");
        database.run(&format!(
            "CREATE TEMP TABLE {table} ({columns}, {BATCH} bigint, {PLACE} bigint, {DELETES} \
             boolean) {placement}"
        ))?;
        Ok(Self {
            table,
            key,
            ranking: format!("{}, {BATCH} DESC, {PLACE} DESC", staged.ranking()),
            updated: staged
                .columns()
                .filter(|column| column.is_updated)
                .map(|column| column.name.clone())
                .collect(),
            has_condition: staged.changes.update_when.is_some() || staged.changes.version.is_some(),
            batches: 0,
        })
    }

    pub fn note(
        &mut self,
        database: &mut impl Database,
        staging: &Staging,
        rows: &[RowRef<'_>],
    ) -> Result<(), WriteError> {
        self.batches += 1;
        staging.list_candidates(
            database,
            rows,
            &self.table,
            &format!("{BATCH}, {PLACE}, {DELETES}"),
            self.batches,
        )
    }

    /// Returns a temporary table with the `id` of each key that is right in `columns`, whatever
    /// `expected_table` has for it.
    pub fn excuse<D: Database>(
        &self,
        database: &mut D,
        target: &Table,
        expected_table: &str,
        columns: &[usize],
        findings: &mut Findings,
    ) -> Outcome<String> {
        let (key, id) = (self.key.join(", "), (D::DIALECT.row_as_text)(&self.key));
        let [updated, inserted] = [true, false].map(|is_updated| {
            let names = columns.iter().map(|&index| &target.columns[index].name);
            let names = names
                .filter(|name| self.updated.contains(name) == is_updated)
                .map(|name| quoted(name));
            (D::DIALECT.row_digest)(&self.key.iter().cloned().chain(names).collect::<Vec<_>>())
        });
        let digests = format!("{id} AS id, {updated} AS updated, {inserted} AS inserted");
        // A row can have won the first batch if it beats all before it, and the last if it beats
        // all after it.
        let candidates = format!(
            "SELECT id, updated, inserted, deletes,
                    has_deletes OR standing = min(standing) OVER (PARTITION BY id ORDER BY step, \
             place) AS may_be_first,
                    {} OR standing = min(standing) OVER (PARTITION BY id ORDER BY step DESC, place \
             DESC) AS may_be_last
             FROM (SELECT {digests}, {BATCH} AS step, {PLACE} AS place, {DELETES} IS NOT NULL AS \
             deletes,
                          row_number() OVER (PARTITION BY {key} ORDER BY {}) AS standing,
                          count({DELETES}) OVER (PARTITION BY {key}) > 0 AS has_deletes FROM {}) \
             AS ranked",
            self.has_condition, self.ranking, self.table
        );
        let stored = format!(
            "SELECT id, min(updated) AS updated, min(inserted) AS inserted, count(*) AS copies
             FROM (SELECT {digests} FROM {}) AS each_row GROUP BY id",
            target.name.sql()
        );
        let any = |condition: &str| format!("max(CASE WHEN {condition} THEN 1 ELSE 0 END) = 1");
        let query = format!(
            "SELECT rival.id, coalesce(max(copies), 0) AS copies
             FROM ({candidates}) AS rival LEFT JOIN ({stored}) AS kept ON kept.id = rival.id GROUP \
             BY rival.id
             HAVING count(*) > 1 AND ({} OR {} AND {})",
            any("copies IS NULL AND deletes AND may_be_last"),
            any("copies = 1 AND NOT deletes AND may_be_last AND rival.updated = kept.updated"),
            any("NOT deletes AND may_be_first AND rival.inserted = kept.inserted")
        );
        let excused = format!("{}_excused", self.table);
        database.run(&database.ddl().temporary_copy(&excused, &query))?;
        let counts = database.run(&format!(
            "SELECT sum(copies) FROM {excused}; SELECT count(*) FROM (SELECT {id} AS id FROM \
             {expected_table}) AS side JOIN {excused} USING (id)"
        ))?;
        let count = |row: usize| counts[row][0].parse().unwrap_or(0_u64);
        findings.expected = findings.expected + count(0) - count(1);
        Ok(excused)
    }
}

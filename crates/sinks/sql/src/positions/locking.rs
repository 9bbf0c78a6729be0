//! Keeps positions from changing between a transaction's reading them and its end.
//!
//! Mostly a lock on their rows does that. Where it would lock the table, and so hold every pipeline up, the rows are
//! read without one, and the commit checks that they are still as they were.

use std::collections::BTreeMap;

use offtake_core::Partition;
use offtake_engine::Outcome;

use super::{PositionTable, Row};
use crate::database::Database;

impl PositionTable {
    /// Locks in sorted order, as every writer does, so that they cannot deadlock.
    pub(super) fn locking_query<D: Database>(&self, condition: &str) -> String {
        self.query::<D>(condition, if self.features.locks_whole_tables { "" } else { D::DIALECT.for_update })
    }

    /// For a change that depends on no rows that were read.
    pub(super) fn table_lock(&self) -> String {
        let lock = || format!("LOCK TABLE {} IN EXCLUSIVE MODE;", self.positions.sql());
        self.features.locks_whole_tables.then(lock).unwrap_or_default()
    }

    /// Only the writers of one set of positions take turns. Otherwise a busy pipeline would outrun every takeover.
    pub(super) fn turn(&self, database: &impl Database, key: &str) -> String {
        database.turn(&format!("{} {key}", self.positions.sql()))
    }

    /// Reads the rows under `key` that `condition` chooses. The transaction commits only if they have stayed the same.
    pub(super) fn hold<D: Database>(
        &self,
        database: &mut D,
        key: &str,
        condition: &str,
    ) -> Outcome<BTreeMap<Partition, Row>> {
        if !self.features.locks_whole_tables {
            return Ok(self.parse(database.run(&self.locking_query::<D>(condition))?)?);
        }
        database.run(&self.turn(database, key))?;
        let rows = self.parse(database.run(&self.locking_query::<D>(condition))?)?;
        self.expect(database, key, rows.iter().map(|(partition, row)| (partition, row.position.offset, row.owner)));
        Ok(rows)
    }

    /// Fences the commit unless each partition has this offset and this owner count by then.
    pub(super) fn expect<'p, D: Database>(
        &self,
        database: &mut D,
        key: &str,
        expected: impl Iterator<Item = (&'p Partition, i64, i64)>,
    ) {
        let row = |(partition, offset, owner): (&Partition, i64, i64)| {
            format!("({}, {}, {offset}, {owner})", (D::DIALECT.literal)(&partition.topic), partition.number)
        };
        let expected: Vec<_> = expected.map(row).collect();
        let is_expected = match expected.is_empty() {
            true => "false".to_owned(),
            false => format!("(topic, \"partition\", next_offset, owner) IN (VALUES {})", expected.join(", ")),
        };
        let rows = format!("FROM {} WHERE {} AND {is_expected}", self.positions.sql(), Self::rows_under::<D>(key));
        database.expect_at_commit(&self.positions, &rows, expected.len());
    }
}

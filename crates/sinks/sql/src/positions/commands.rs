//! What `offsets reset`, `import` and `rename` do to Offtake's tables, each in one transaction.

use offtake_core::OffsetRange;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};

use super::PositionTable;
use crate::database::{Database, PositionRows};

impl PositionTable {
    pub fn reset<D: Database>(&mut self, database: &mut D, ranges: &[OffsetRange]) -> Outcome {
        self.upgrade(database)?;
        self.create(database)?;
        database.transact(|database| {
            let now = self.lock_all(database, &self.key)?;
            let from_now = |range: &OffsetRange| {
                range.reset_from(now.get(&range.partition).map(|row| &row.position))
            };
            self.overwrite(database, &ranges.iter().map(from_now).collect::<Vec<_>>())
        })
    }

    /// Takes over the positions and the history under `former_key`. `also` runs in the same
    /// transaction.
    pub fn adopt<D: Database>(
        &mut self,
        database: &mut D,
        former_key: &str,
        also: impl FnOnce(&mut D) -> Outcome,
    ) -> Outcome {
        self.upgrade(database)?;
        self.create(database)?;
        database.transact(|database| {
            // First, as in a commit.
            also(database)?;
            let (own, old) = (
                (D::DIALECT.literal)(&self.key),
                self.sql_under::<D>(former_key).all_rows(),
            );
            let former = self.lock_all(database, former_key)?;
            // Under its old name it would find no positions, and might start afresh.
            if let Some(row) = former
                .values()
                .find(|row| !row.holder.is_empty() && row.holder != self.claimant.holder)
            {
                return Err(ConnectorError::Standby(printable(&format!(
                    "pipeline `{former_key}` is still running: {} holds its lease. Stop it first",
                    row.holder
                ))));
            }
            self.lock_all(database, &self.key)?;
            let former = former
                .into_iter()
                .map(|(partition, row)| (partition, row.position))
                .collect();
            let ranges = self.read(database, &[])?.ranges_to_adopt(&former);
            database.change_shared(&format!(
                "DELETE FROM {} WHERE {old}; UPDATE {} SET pipeline = {own} WHERE {old}",
                self.positions.sql(),
                self.history.sql()
            ))?;
            self.overwrite(database, &ranges)
        })
    }

    fn lock_all<D: Database>(&self, database: &mut D, key: &str) -> Outcome<PositionRows> {
        let sql = self.sql_under::<D>(key);
        database.lock_positions(&sql, &sql.all_rows())
    }

    /// Raises the fencing epochs, which fences a running pipeline, and accepts the target as it is
    /// now.
    fn overwrite<D: Database>(&mut self, database: &mut D, ranges: &[OffsetRange]) -> Outcome {
        *self.has_grown.get_mut() |= !ranges.is_empty();
        database.overwrite_positions(&self.sql::<D>(), ranges)
    }
}

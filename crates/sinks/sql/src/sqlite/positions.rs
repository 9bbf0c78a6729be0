//! Positions need no lock of their own here: BEGIN IMMEDIATE keeps every other writer out of the
//! file.

use offtake_core::{OffsetRange, Positions};
use offtake_engine::Outcome;

use super::connection::Sqlite;
use crate::database::{Database, Epochs, LockPositions, PositionRows, PositionSql, Upsert};
use crate::table::Answer;

impl LockPositions for Sqlite {
    fn begin_at_positions(
        &mut self,
        sql: &PositionSql<'_>,
        condition: &str,
    ) -> Outcome<PositionRows> {
        sql.parse(self.begin(&sql.select(condition, ""))?)
    }

    fn advance_positions(
        &mut self,
        sql: &PositionSql<'_>,
        ranges: &[OffsetRange],
        _epochs: &Epochs,
        queries: &str,
    ) -> Outcome<Answer> {
        self.run(&format!(
            "{queries}{}",
            sql.advance(ranges, Upsert::on_conflict)
        ))
    }

    fn lock_positions(&mut self, sql: &PositionSql<'_>, condition: &str) -> Outcome<PositionRows> {
        sql.parse(self.run(&sql.select(condition, ""))?)
    }

    fn seed_positions(&mut self, sql: &PositionSql<'_>, seeds: &Positions) -> Outcome {
        self.change_shared(&sql.seed(seeds).on_conflict())
    }

    fn overwrite_positions(&mut self, sql: &PositionSql<'_>, ranges: &[OffsetRange]) -> Outcome {
        self.change_shared(&sql.overwrite(ranges, Upsert::on_conflict))
    }
}

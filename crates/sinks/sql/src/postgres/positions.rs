//! PostgreSQL locks the rows of positions. On Greenplum that would lock their table, and so hold
//! every pipeline up. There they are read without a lock, and the COMMIT checks that they are still
//! as they were.

use offtake_core::{OffsetRange, Partition, Positions};
use offtake_engine::Outcome;

use super::connection::Postgres;
use super::deferred;
use super::sql::literal;
use crate::database::{Database, Epochs, LockPositions, PositionRows, PositionSql, Upsert};
use crate::table::Answer;

/// What a row must still hold when the transaction commits.
struct Expected<'a> {
    partition: &'a Partition,
    offset: i64,
    fencing_epoch: i64,
}

impl LockPositions for Postgres {
    fn begin_at_positions(
        &mut self,
        sql: &PositionSql<'_>,
        condition: &str,
    ) -> Outcome<PositionRows> {
        // Only a connection tells which server this is.
        self.session()?;
        let lock = if self.is_greenplum() {
            ""
        } else {
            "FOR UPDATE"
        };
        sql.parse(self.begin(&sql.select(condition, lock))?)
    }

    fn advance_positions(
        &mut self,
        sql: &PositionSql<'_>,
        ranges: &[OffsetRange],
        epochs: &Epochs,
        queries: &str,
    ) -> Outcome<Answer> {
        if ranges.is_empty() || !self.is_greenplum() {
            return self.run(&format!(
                "{queries}{}",
                sql.advance(ranges, Upsert::on_conflict)
            ));
        }
        self.change_shared(&self.turn_for_set(sql))?;
        let expected = ranges.iter().map(|range| Expected {
            partition: &range.partition,
            offset: range.from,
            fencing_epoch: epochs.get(&range.partition).copied().unwrap_or(-1),
        });
        self.expect_at_commit(sql, expected);
        self.change_shared(&sql.advance(ranges, update_then_insert))?;
        self.run(queries)
    }

    fn lock_positions(&mut self, sql: &PositionSql<'_>, condition: &str) -> Outcome<PositionRows> {
        if !self.is_greenplum() {
            return sql.parse(self.run(&sql.select(condition, "FOR UPDATE"))?);
        }
        self.run(&self.turn_for_set(sql))?;
        let rows = sql.parse(self.run(&sql.select(condition, ""))?)?;
        let expected = rows.iter().map(|(partition, row)| Expected {
            partition,
            offset: row.position.offset,
            fencing_epoch: row.fencing_epoch,
        });
        self.expect_at_commit(sql, expected);
        Ok(rows)
    }

    fn seed_positions(&mut self, sql: &PositionSql<'_>, seeds: &Positions) -> Outcome {
        let upsert = sql.seed(seeds);
        if !self.is_greenplum() {
            return self.change_shared(&upsert.on_conflict());
        }
        // No expectation has locked the table, since this depends on no rows that were read.
        self.change_shared(&format!(
            "LOCK TABLE {} IN EXCLUSIVE MODE;{}",
            upsert.table,
            update_then_insert(&upsert)
        ))
    }

    fn overwrite_positions(&mut self, sql: &PositionSql<'_>, ranges: &[OffsetRange]) -> Outcome {
        let render = if self.is_greenplum() {
            update_then_insert
        } else {
            Upsert::on_conflict
        };
        self.change_shared(&sql.overwrite(ranges, render))
    }
}

impl Postgres {
    /// Only the writers of one set of positions take turns. Otherwise a busy pipeline would outrun
    /// every takeover.
    fn turn_for_set(&self, sql: &PositionSql<'_>) -> String {
        self.turn(&format!("{} {}", sql.table.sql(), sql.key))
    }

    /// Fences the commit unless each row is as expected by then.
    fn expect_at_commit<'p>(
        &mut self,
        sql: &PositionSql<'_>,
        expected: impl Iterator<Item = Expected<'p>>,
    ) {
        let row = |Expected {
                       partition,
                       offset,
                       fencing_epoch,
                   }| {
            format!(
                "({}, {}, {offset}, {fencing_epoch})",
                literal(&partition.topic),
                partition.number
            )
        };
        let expected: Vec<_> = expected.map(row).collect();
        let is_expected = if expected.is_empty() {
            "false".to_owned()
        } else {
            format!(
                "(topic, \"partition\", next_offset, owner) IN (VALUES {})",
                expected.join(", ")
            )
        };
        let rows = format!(
            "FROM {} WHERE {} AND {is_expected}",
            sql.table.sql(),
            sql.all_rows()
        );
        self.deferred += &deferred::expectation(sql.table, &rows, expected.len());
    }
}

/// Greenplum 6 has no ON CONFLICT. The table must be locked.
fn update_then_insert(
    Upsert {
        table,
        columns,
        values,
        assignments,
    }: &Upsert,
) -> String {
    let given = format!("(VALUES {values}) AS excluded ({columns})");
    let is_same = "saved.pipeline = excluded.pipeline AND saved.topic = excluded.topic AND \
                   saved.\"partition\" = excluded.\"partition\"";
    let update = format!("UPDATE {table} AS saved SET {assignments} FROM {given} WHERE {is_same};");
    format!(
        "{}
             INSERT INTO {table} ({columns}) SELECT * FROM {given} WHERE NOT EXISTS (SELECT 1 FROM \
         {table} AS saved WHERE {is_same})",
        if assignments.is_empty() { "" } else { &update }
    )
}

//! `offtake_history`: a line for each move of a position.

use std::time::Instant;

use offtake_core::{HistoryEntry, OffsetRange, Partition, RangeKind};
use offtake_engine::Outcome;

use super::{PositionTable, number};
use crate::database::Database;

/// Lines for batches, per pipeline. No other line is ever pruned.
const HISTORY_KEPT: usize = 10_000;

impl PositionTable {
    /// The statement that adds the lines of `moves`.
    pub(super) fn recording<D: Database>(&self, ranges: &[OffsetRange]) -> String {
        let (literal, now) = (D::DIALECT.literal, D::DIALECT.now);
        let line = |step: &OffsetRange| {
            format!(
                "({}, {now}, '{}', {}, {}, {}, {}, {}, {})",
                literal(&self.key),
                step.kind.word(),
                literal(&step.partition.topic),
                step.partition.number,
                step.from,
                step.to.offset,
                step.records,
                step.bad_records
            )
        };
        let lines: Vec<_> = ranges.iter().filter(|step| step.is_for_history()).map(line).collect();
        if lines.is_empty() {
            return String::new();
        }
        format!(
            "INSERT INTO {} (pipeline, at, kind, topic, \"partition\", from_offset, to_offset, records, bad_records) VALUES {};",
            self.history.sql(),
            lines.join(", ")
        )
    }

    /// What fails here is done the next time.
    pub(super) fn prune<D: Database>(&mut self, database: &mut D) {
        self.pruned_at = Instant::now();
        if std::mem::take(&mut self.has_grown) {
            let (history, rows, kind) = (self.history.sql(), self.all_rows::<D>(), RangeKind::Batch.word());
            let oldest_kept =
                format!("SELECT at FROM {history} WHERE {rows} ORDER BY at DESC LIMIT 1 OFFSET {HISTORY_KEPT}");
            let _ = database.transact(|database| {
                database.change_shared(&format!(
                    "DELETE FROM {history} WHERE {rows} AND kind = '{kind}' AND at <= ({oldest_kept})"
                ))
            });
        }
    }

    /// Within the caller's transaction.
    pub fn history<D: Database>(&self, database: &mut D, limit: usize) -> Outcome<Vec<HistoryEntry>> {
        let query = format!(
            "SELECT {}, kind, topic, \"partition\", from_offset, to_offset, records, bad_records FROM {} WHERE {}
             ORDER BY at DESC, topic, \"partition\", to_offset DESC LIMIT {limit}",
            D::DIALECT.time_as_text,
            self.history.sql(),
            self.all_rows::<D>()
        );
        let answer = if database.shape(&self.history)?.is_empty() { Vec::new() } else { database.run(&query)? };
        let parse = |row: &Vec<String>| {
            let partition = Partition::new(&row[2], number(&row[3])?);
            Ok(HistoryEntry {
                at: row[0].clone(),
                kind: row[1].clone(),
                partition,
                from_offset: number(&row[4])?,
                to_offset: number(&row[5])?,
                records: number(&row[6])?,
                bad_records: number(&row[7])?,
            })
        };
        answer.iter().map(parse).collect()
    }
}

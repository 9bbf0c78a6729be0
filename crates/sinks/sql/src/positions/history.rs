//! `offtake_history`: a line for each move of a position.

use offtake_core::{HistoryEntry, Partition, RangeKind};
use offtake_engine::Outcome;

use super::PositionTable;
use crate::database::{Database, number};

/// Lines for batches, per pipeline. No other line is ever pruned.
const HISTORY_KEPT: usize = 10_000;

impl PositionTable {
    /// What fails here is done the next time.
    pub(super) fn prune<D: Database>(&mut self, database: &mut D) {
        self.pruned_at = self.clock.now();
        if std::mem::take(self.has_grown.get_mut()) {
            let (history, rows, kind) = (
                self.history.sql(),
                self.sql::<D>().all_rows(),
                RangeKind::Batch.word(),
            );
            let oldest_kept = format!(
                "SELECT at FROM {history} WHERE {rows} ORDER BY at DESC LIMIT 1 OFFSET \
                 {HISTORY_KEPT}"
            );
            let _ = database.transact(|database| {
                database.change_shared(&format!(
                    "DELETE FROM {history} WHERE {rows} AND kind = '{kind}' AND at <= \
                     ({oldest_kept})"
                ))
            });
        }
    }

    /// Within the caller's transaction.
    pub fn history<D: Database>(
        &self,
        database: &mut D,
        limit: usize,
    ) -> Outcome<Vec<HistoryEntry>> {
        let query = format!(
            "SELECT {}, kind, topic, \"partition\", from_offset, to_offset, records, bad_records \
             FROM {} WHERE {}
             ORDER BY at DESC, topic, \"partition\", to_offset DESC LIMIT {limit}",
            D::DIALECT.time_as_text,
            self.history.sql(),
            self.sql::<D>().all_rows()
        );
        let answer = if database.signature(&self.history)?.is_empty() {
            Vec::new()
        } else {
            database.run(&query)?
        };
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

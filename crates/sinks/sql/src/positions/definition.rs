//! Creates `offtake_positions` and `offtake_history`, and adds what those of an earlier release
//! lack.

use offtake_engine::Outcome;

use super::PositionTable;
use crate::database::{Database, POSITION_KEY};

impl PositionTable {
    pub(super) fn create<D: Database>(&self, database: &mut D) -> Outcome {
        let (time, positions, history) = (
            D::DIALECT.time_type,
            self.positions.sql(),
            self.history.sql(),
        );
        let [by_key, at_random] = [POSITION_KEY, ""].map(|key| self.ddl.placement("", key));
        database.create(
            &self.positions,
            &format!(
                "CREATE TABLE {positions} (
                   pipeline text NOT NULL, topic text NOT NULL, \"partition\" integer NOT NULL, \
                 next_offset bigint NOT NULL,
                   leader_epoch integer NOT NULL, cluster_id text NOT NULL, topic_id text NOT \
                 NULL, delivered boolean NOT NULL,
                   target text NOT NULL, owner bigint NOT NULL DEFAULT 0, holder text, lease_until \
                 {time},
                   updated_at {time} NOT NULL, format_version integer NOT NULL, bad_in_a_row \
                 bigint,
                   PRIMARY KEY ({POSITION_KEY})) {by_key}"
            ),
        )?;
        let definition = format!(
            "CREATE TABLE {history} (
               pipeline text NOT NULL, at {time} NOT NULL, kind text NOT NULL, topic text NOT \
             NULL, \"partition\" integer NOT NULL,
               from_offset bigint NOT NULL, to_offset bigint NOT NULL, records bigint NOT NULL, \
             bad_records bigint NOT NULL) {at_random};
             CREATE INDEX offtake_history_by_time ON {history} (pipeline, at)"
        );
        if database.create(&self.history, &definition)? {
            database.transact(|database| database.allow_deletes_when_published(&self.history))?;
        }
        Ok(())
    }

    /// Tries once in a process. Only the tables' owner can succeed, and everybody else goes on
    /// without.
    pub(super) fn upgrade<D: Database>(&mut self, database: &mut D) -> Outcome {
        let lacks_column = |database: &mut D| -> Outcome<bool> {
            let signature = database.signature(&self.positions)?;
            Ok(!signature.is_empty()
                && !database
                    .table(&self.positions, signature)?
                    .names
                    .iter()
                    .any(|name| name == "bad_in_a_row"))
        };
        let mut is_lacking = database.transact(lacks_column)?;
        if !self.has_tried_upgrade {
            self.has_tried_upgrade = true;
            let _ =
                database.transact(|database| database.allow_deletes_when_published(&self.history));
            if is_lacking {
                let statement = format!(
                    "ALTER TABLE {} ADD COLUMN bad_in_a_row bigint",
                    self.positions.sql()
                );
                let _ = database.transact(|database| database.change_shared(&statement));
                is_lacking = database.transact(lacks_column)?;
                if is_lacking {
                    tracing::warn!(
                        "a restart forgets the count of bad records in a row, until the table's \
                         owner has run `{statement}`"
                    );
                }
            }
        }
        self.counts_bad_records = !is_lacking;
        Ok(())
    }
}

//! Notices that Greenplum Streaming Server has loaded a target. The columns of its history table
//! are not documented, so the table is evidence of progress, and never a position.

use offtake_core::Partition;
use offtake_engine::Outcome;

use crate::database::Database;
use crate::routing;
use crate::sink::TableSink;

const HASH_DIGITS: usize = 32;
/// PostgreSQL's limit, to which a longer name is cut.
const MAX_NAME_BYTES: usize = 63;

/// Whether `table` is `gpkafka_TARGET_` and a hash. A name at the limit may have lost the end of
/// either.
fn is_history_of(table: &str, target: &str) -> bool {
    let (table, start) = (
        table.to_lowercase(),
        format!("gpkafka_{}_", target.to_lowercase()),
    );
    let Some((name, hash)) = table.rsplit_once('_') else {
        return false;
    };
    let is_hash = hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    if table.len() < MAX_NAME_BYTES {
        return is_hash && hash.len() == HASH_DIGITS && start == format!("{name}_");
    }
    let has_cut_hash = is_hash && start == format!("{name}_");
    let has_cut_target = is_hash && hash.len() == HASH_DIGITS && start.starts_with(name);
    has_cut_hash || has_cut_target || start.starts_with(&table)
}

impl<D: Database> TableSink<D> {
    /// A clause about the history table of any of the targets.
    pub(crate) fn gpss_progress(&mut self, partitions: &[Partition]) -> Outcome<Option<String>> {
        let histories = self.look(|_, database| database.gpss_history_tables())?;
        if histories.is_empty() {
            return Ok(None);
        }
        let (targets, topics) = (self.settings.targets.clone(), self.topics.clone());
        let loaded = self.look(|_, database| {
            routing::existing(database, &targets, &topics, partitions.iter())
        })?;
        let history = histories.iter().find(|each| {
            loaded
                .iter()
                .any(|name| is_history_of(&each.table, &name.table))
        });
        Ok(history.map(|history| {
            format!(
                "table {history} shows that GPSS has loaded the target. Offtake cannot read that \
                 table, whose columns are not documented. Stop the job, and take its last offsets \
                 from there"
            )
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_is_told_from_that_of_a_table_with_a_like_name() {
        let hash = "0123456789abcdef".repeat(2);
        assert!(is_history_of(&format!("gpkafka_orders_{hash}"), "Orders"));
        for (table, target) in [
            ("orders_eu", "orders"),
            ("orders", "orders_eu"),
            ("order", "orders"),
        ] {
            assert!(
                !is_history_of(&format!("gpkafka_{table}_{hash}"), target),
                "{table}"
            );
        }
        assert!(!is_history_of("gpkafka_orders_2024", "orders"));
        for length in [22, 23, 40, 54, 55, 63] {
            let target = "order_lines_".repeat(6)[..length].to_owned();
            assert!(
                is_history_of(&format!("gpkafka_{target}_{hash}")[..63], &target),
                "{length}"
            );
            assert!(
                is_history_of(&format!("gpkafka_{}_{hash}", &target[..22]), &target),
                "{length}"
            );
            assert!(
                !is_history_of(&format!("gpkafka_x{target}_{hash}")[..63], &target),
                "{length}"
            );
        }
    }
}

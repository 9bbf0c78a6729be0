//! Who holds the lock that a transaction has timed out on.

use offtake_core::text::printable;
use offtake_engine::Outcome;

use super::connection::Postgres;
use super::sql::literal;
use crate::database::Database;
use crate::name::Name;

/// Ends the transactions of frozen instances of this pipeline, or else describes the likeliest
/// blocker.
///
/// PostgreSQL's own time-outs do not fire while it waits for the data of a COPY, so a successor has
/// to do this.
pub fn clear_or_name(database: &mut Postgres, tables: &[Name]) -> Outcome<Option<String>> {
    database.transact(|database| {
        let awaits_client = if database.version() >= 1000 {
            "wait_event = 'ClientRead'"
        } else {
            "NOT waiting"
        };
        let ended = database.run(&format!(
            "SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE application_name = current_setting('application_name') AND usename = \
             session_user AND datname = current_database()
               AND xact_start IS NOT NULL AND state_change < clock_timestamp() - interval '15 \
             seconds' AND {awaits_client}"
        ))?;
        if let Some(frozen) = ended.first() {
            return Ok(Some(format!(
                "ended backend {}, whose instance of this pipeline froze inside a transaction",
                frozen[0]
            )));
        }
        let relations: Vec<_> = tables
            .iter()
            .map(|name| format!("to_regclass({})", literal(&name.sql())))
            .collect();
        // Not the query's text, which may hold anyone's secrets.
        let holders = database.run(&format!(
            "SELECT l.relation::regclass, l.mode, l.pid, a.usename, a.application_name FROM \
             pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
             WHERE l.granted AND l.mode <> 'AccessShareLock' AND l.relation IN ({})
               AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
             ORDER BY l.mode IN ('RowShareLock', 'RowExclusiveLock', 'ShareUpdateExclusiveLock'), \
             a.xact_start LIMIT 1",
            relations.join(", ")
        ))?;
        Ok(holders.first().map(|holder| {
            printable(&format!(
                "table {} is locked ({}) by backend {}, of user {} and application \"{}\"",
                holder[0], holder[1], holder[2], holder[3], holder[4]
            ))
        }))
    })
}

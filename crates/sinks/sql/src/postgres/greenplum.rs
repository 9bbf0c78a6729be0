//! What only Greenplum's catalog can tell, and how its tables are defined.

use offtake_core::FatalError;
use offtake_engine::Outcome;

use super::connection::Postgres;
use super::sql::relation;
use crate::database::{Database, TableDdl};
use crate::name::{Name, quoted};

/// For a server that spreads a table's rows over segments.
pub struct DistributedDdl;

impl TableDdl for DistributedDdl {
    fn placement(&self, on_commit: &str, key: &str) -> String {
        // Only a heap table can have a unique index, and small batches would bloat any other.
        let distribution = if key.is_empty() {
            "RANDOMLY".to_owned()
        } else {
            format!("BY ({key})")
        };
        format!(
            "{} DISTRIBUTED {distribution}",
            format!("WITH (appendonly = false) {on_commit}").trim_end()
        )
    }

    fn temporary_copy(&self, name: &str, query: &str) -> String {
        format!(
            "CREATE TEMP TABLE {name} WITH (appendonly = false) AS {query} DISTRIBUTED RANDOMLY"
        )
    }
}

fn is_version_6(database: &Postgres) -> bool {
    database.is_distributed() && database.version() < 1000
}

/// The columns that decide on a row's segment or partition, and that an UPDATE cannot be relied on
/// to set.
///
/// Greenplum 6 refuses to move a row between partitions, unless ORCA plans the statement, and
/// between segments if the table has a trigger on UPDATE. Later versions have PostgreSQL's
/// partitions.
pub fn placing_columns(database: &mut Postgres, name: &Name) -> Outcome<Vec<String>> {
    if !is_version_6(database) {
        return Ok(Vec::new());
    }
    let answer = database.run(&format!(
        "SELECT attname FROM pg_attribute WHERE attrelid = {}
           AND (EXISTS (SELECT 1 FROM pg_partition WHERE parrelid = attrelid AND attnum = ANY \
         (paratts))
             OR EXISTS (SELECT 1 FROM gp_distribution_policy WHERE localoid = attrelid AND attnum \
         = ANY (distkey)))",
        relation(name)
    ))?;
    Ok(answer.concat())
}

/// Holds for a row of `pg_class` that is an external table of Greenplum 6. In later versions those
/// are foreign tables.
pub fn is_external(database: &Postgres) -> &'static str {
    if is_version_6(database) {
        "relstorage = 'x'"
    } else {
        "false"
    }
}

/// Fails for a readable external table. Greenplum 6 lets a COPY into one succeed, and the rows are
/// lost.
pub fn check_writable(database: &mut Postgres, name: &Name) -> Outcome {
    if !is_version_6(database) {
        return Ok(());
    }
    let query = format!(
        "SELECT 1 FROM pg_exttable WHERE reloid = {} AND NOT writable",
        relation(name)
    );
    if database.run(&query)?.is_empty() {
        return Ok(());
    }
    Err(FatalError::usage(format!(
        "{name} is a readable external table, so it cannot take rows. Correct `sink.table`"
    ))
    .into())
}

/// Drops the temporary schemas whose session is gone and that hold only Offtake's tables. Only a
/// superuser may.
pub fn drop_orphaned_schemas(database: &mut Postgres) -> Outcome {
    if !database.is_distributed() {
        return Ok(());
    }
    let orphans = database.transact(|database| {
        database.run(
            "SELECT nspname FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
             WHERE nspname ~ '^pg_temp_[0-9]+$' AND current_setting('is_superuser') = 'on'
               AND NOT EXISTS (SELECT 1 FROM pg_stat_activity WHERE nspname = 'pg_temp_' || \
             sess_id)
             GROUP BY nspname HAVING bool_and(relname ~ '^offtake_')",
        )
    })?;
    for schema in orphans.concat() {
        let schemas = [&schema, &schema.replacen("pg_", "pg_toast_", 1)]
            .map(|name| quoted(name))
            .join(", ");
        database.transact(|database| {
            database.change_shared(&format!("DROP SCHEMA IF EXISTS {schemas} CASCADE"))
        })?;
    }
    Ok(())
}

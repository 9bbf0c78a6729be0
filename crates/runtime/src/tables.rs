//! The one place that knows which database each kind of table sink has.

use offtake_core::{DeadLetters, Plan, TableSettings};
use offtake_sql_sink::{Claimant, Database, TableSink};

/// `holder` names this instance in leases.
pub(crate) fn table_sink<D: Database>(plan: &Plan, database: D, table: &TableSettings, holder: &str) -> TableSink<D> {
    let claimant = Claimant {
        pipeline: plan.name.clone(),
        sink_id: plan.sink_id.clone(),
        holder: holder.to_owned(),
        respects_leases: !plan.source.joins_group,
    };
    let dead_letters = if let Some(DeadLetters::Table(name)) = &plan.dead_letters { Some(name) } else { None };
    TableSink::new(database, table, &plan.source.topics, claimant, dead_letters)
}

/// `Some` of the work if the settings are a table sink's. It is a macro because a closure cannot be generic.
macro_rules! with_table_sink {
    ($plan:expr, $settings:expr, $holder:expr, |$sink:pat_param| $work:expr) => {
        match $settings {
            offtake_core::SinkSettings::Postgres { url, table } => {
                let database =
                    offtake_sql_sink::Postgres::new(&url.0, &$plan.name)?.speaking_greenplum(table.is_greenplum);
                let $sink = $crate::tables::table_sink($plan, database, table, $holder);
                Some($work)
            }
            offtake_core::SinkSettings::Sqlite { path, table } => {
                let $sink = $crate::tables::table_sink($plan, offtake_sql_sink::Sqlite::new(path), table, $holder);
                Some($work)
            }
            _ => None,
        }
    };
}

pub(crate) use with_table_sink;

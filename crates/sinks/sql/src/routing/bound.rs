//! A table that is there, and the way by which rows reach it.

use offtake_core::{FatalError, OnRounding};
use offtake_engine::{Outcome, RowCounts};
use offtake_formats::{ColumnSet, Kind, Mapping};

use super::chosen::field_paths;
use crate::column::{Column, Policy};
use crate::database::{Database, WriteError};
use crate::partitions::Partitioning;
use crate::settings::TargetSettings;
use crate::shortcut::Shortcut;
use crate::staging::Staging;
use crate::table::{Mark, RowRef, Table};

pub struct BoundTable {
    pub table: Table,
    /// To the columns of [`Self::fields`].
    pub mapping: Mapping,
    /// `None` if rows go straight into the table.
    pub staging: Option<Staging>,
    /// A way past staging, for most rows.
    pub shortcut: Option<Shortcut>,
    pub partitioning: Option<Partitioning>,
}

impl BoundTable {
    /// Within the caller's transaction. `is_staged` stages even the inserts that need no SQL.
    pub fn new<D: Database>(
        database: &mut D,
        mut table: Table,
        settings: &TargetSettings,
        is_staged: bool,
    ) -> Outcome<Self> {
        let debezium = settings.rows.decoding.debezium.as_ref();
        let needs_staging = is_staged
            || table.needs_insert.is_some()
            || !settings.changes.is_plain_insert()
            || debezium.is_some_and(|debezium| !debezium.only_appends());
        let mut staging = needs_staging
            .then(|| Staging::new(database, &table, settings))
            .transpose()?;
        let fields: Vec<_> = match &staging {
            Some(staging) => staging.mapped().collect(),
            None => table.columns.iter().map(|column| (column, false)).collect(),
        };
        let target = ColumnSet {
            description: format!("table {}", table.name),
            columns: fields
                .iter()
                .map(|(column, _)| column.name.as_str())
                .collect(),
            naming: D::DIALECT.naming,
        };
        let mut mapping = Mapping::new(&settings.rows, target).map_err(FatalError::usage)?;
        mapping.give_advice();
        if !mapping.feeds_any_column() && settings.max_columns.is_none() {
            return Err(FatalError::usage(format!(
                "nothing of a record would reach table {}. Map a column, as in `columns: \
                 {{payload: $value}}`",
                table.name
            ))
            .into());
        }
        for (index, (column, is_in_key)) in fields.into_iter().enumerate() {
            if column.kind == Kind::Json && !column.is_array() {
                mapping.expect_json(index);
            } else if !matches!(column.kind, Kind::Text(_) | Kind::Bytes | Kind::Any) {
                mapping.expect_no_text(index);
            }
            if settings.counts_times
                && matches!(column.kind, Kind::Integer(_))
                && !column.is_array()
            {
                mapping.expect_count(index);
            }
            let names_it = |name: &String| D::DIALECT.naming.matches(name, &column.name);
            let insert_key = settings.insert_key.as_ref();
            if is_in_key || insert_key.is_some_and(|key| key.is_empty() || key.iter().any(names_it))
            {
                mapping.key_by(index, &column.name);
            }
        }
        if settings.prefers_key {
            mapping.prefer_key();
        }
        if let Some(parent_key) = staging.as_ref().and_then(Staging::parent_key) {
            mapping.replace_rows_by(parent_key);
        }
        for path in field_paths(settings) {
            mapping.use_elsewhere(&path);
        }
        let partitioning = Partitioning::new(database, &table, staging.as_ref(), settings)?;
        if settings
            .max_columns
            .is_some_and(|max_columns| table.names.len() < max_columns)
        {
            mapping.evolve(table.names.clone());
        }
        // In another encoding, the database may refuse a character in a field that nothing picks.
        let may_copy = |staging: &&Staging| {
            !is_staged
                && staging.staged.takes_copy
                && staging.staged.skipping.is_none()
                && partitioning.is_none()
                && database.holds_all_of_unicode()
        };
        let shortcut = staging
            .as_ref()
            .filter(may_copy)
            .and_then(|staging| Shortcut::new(&table, &staging.staged, &mapping));
        // Those that stage all only look, and change no table.
        let widens = settings.widens && !is_staged && !settings.unwidened.contains(&table.name);
        let filled = staging
            .as_mut()
            .map_or(&mut table.columns[..], Staging::columns_mut);
        for column in filled {
            column.policy = Policy {
                widens,
                rejects_rounding: settings.on_rounding == OnRounding::Reject,
            };
        }
        Ok(Self {
            table,
            mapping,
            staging,
            shortcut,
            partitioning,
        })
    }

    /// The columns that a record fills.
    pub fn fields(&self) -> &[Column] {
        self.staging
            .as_ref()
            .map_or(&self.table.columns, |staging| {
                staging
                    .fields
                    .columns
                    .split_last()
                    .map_or(&[], |(_, fields)| fields)
            })
    }

    /// Counts only staged rows. The encoder has counted the others.
    pub fn write(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<RowCounts, WriteError> {
        let mut counts = RowCounts::default();
        let Some(staging) = &self.staging else {
            return database.bulk_load(&self.table, rows).map(|()| counts);
        };
        if rows.is_empty() && is_in_savepoint {
            return staging.apply(database, rows, is_in_savepoint);
        }
        let is_same_way = |one: &RowRef<'_>, next: &RowRef<'_>| {
            one.is_by_shortcut() == next.is_by_shortcut()
                && !one.is_truncate()
                && !next.is_truncate()
        };
        for run in rows.chunk_by(is_same_way) {
            match &self.shortcut {
                _ if let Some(Mark::Truncate(time)) = run[0].mark() => {
                    counts += staging.truncate(database, time.as_deref())?
                }
                Some(shortcut) if run[0].is_by_shortcut() => {
                    // Defaults and triggers see the same time zone either way.
                    database.run(&database.staging_settings())?;
                    database.bulk_load(&shortcut.table, run)?;
                    counts.inserted += run.len() as u64;
                }
                _ => counts += staging.apply(database, run, is_in_savepoint)?,
            }
        }
        Ok(counts)
    }
}

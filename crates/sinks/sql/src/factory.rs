//! `kind: postgres` and `kind: sqlite`. This is the one place that knows which database each of
//! them has.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use offtake_config::sink_keys::{
    ANY_TEXT, CONNECTIONS, Custom, Item, Key, LIST_KEYS, PATH, Required, TEXT,
};
use offtake_config::{SinkKind, SinkSection};
use offtake_core::{
    ColumnSource, DeadLetters, FatalError, OnTombstone, Partition, Positions, Secret,
};
use offtake_engine::{DryRun, Outcome, PositionStore, Sink};
use offtake_sink::{
    AuditSupport, Capabilities, CheckReport, DeadLetterPlace, DeadLetterTable, NewDigestStore,
    PreviewTable, SeveralConnections, SinkContext, SinkFactory, SinkNames,
};

use crate::audit::TableAudit;
use crate::config::{
    self, ALL_TARGETS_KEYS, DIALECT, HOOK_KEYS, TABLE_ROW_KEYS, TARGET_KEYS, WORK_SCHEMA,
};
use crate::database::Database;
use crate::positions::Claimant;
use crate::postgres::{Postgres, check_postgres_url, with_login};
use crate::replay::Replay;
use crate::settings::{Hooks, Mode, TableSettings};
use crate::sink::TableSink;
use crate::sqlite::Sqlite;

const URL: Key<String> = Key::optional(
    "url",
    &Custom::text("connection string", postgres_url),
    "the `PG*` variables say where",
    "The database, as in `postgres://user@host:5432/database?sslmode=verify-full`, or a JDBC URL.",
);
const USER: Key<String> = Key::optional(
    "user",
    &TEXT,
    "that of `url`",
    "The user, unless `url` has one.",
);
const PASSWORD: Key<String> = Key::optional(
    "password",
    &ANY_TEXT,
    "that of `url`",
    "The password, unless `url` has one. Here it needs no escapes.",
);
const DATABASE_FILE: Required<PathBuf> = Key::required(
    "path",
    &PATH,
    "orders.db",
    "The database's file. A missing one is created.",
);

pub const POSTGRES: SinkKind = SinkKind {
    name: "postgres",
    aliases: &["postgresql"],
    description: "Writes [tables](tables.md) in PostgreSQL or [Greenplum](greenplum.md).",
    keys: &[
        TABLE_ROW_KEYS,
        &[&URL, &USER, &PASSWORD, &DIALECT, &CONNECTIONS, &WORK_SCHEMA],
        HOOK_KEYS,
        TARGET_KEYS,
        ALL_TARGETS_KEYS,
        LIST_KEYS,
    ],
    read: read_postgres,
};

pub const SQLITE: SinkKind = SinkKind {
    name: "sqlite",
    aliases: &[],
    description: "Writes tables in [SQLite](tables.md#sqlite).",
    keys: &[
        TABLE_ROW_KEYS,
        &[&DATABASE_FILE],
        HOOK_KEYS,
        TARGET_KEYS,
        ALL_TARGETS_KEYS,
        LIST_KEYS,
    ],
    read: read_sqlite,
};

fn read_postgres(section: &SinkSection<'_>) -> Option<Arc<dyn SinkFactory>> {
    let url = section
        .keys
        .get(&URL)
        .map_or(Some(String::new()), |item| URL.read(item));
    let login = [USER, PASSWORD].into_iter();
    let login: Vec<_> = login
        .filter_map(|key| Some((key.name, section.keys.read(&key)?)))
        .collect();
    let url = match login.is_empty() {
        true => url,
        // It has been checked.
        false => url.and_then(|url| with_login(&url, login).ok()),
    };
    let settings = config::read(&section.keys, section.formats, &section.topics);
    Some(Arc::new(TableFactory {
        address: PostgresUrl(Secret(url?)),
        settings: settings?,
    }))
}

fn postgres_url(item: &Item<'_>) -> Option<String> {
    let url = item.text()?;
    match check_postgres_url(&url) {
        Ok(()) => Some(url),
        Err(why) => item.fail(
            format!("`sink.url` {why}"),
            "write it like `postgres://user@host:5432/database?sslmode=verify-full`",
        ),
    }
}

fn read_sqlite(section: &SinkSection<'_>) -> Option<Arc<dyn SinkFactory>> {
    let path = section.keys.read_required(&DATABASE_FILE);
    let settings = config::read(&section.keys, section.formats, &section.topics);
    let mut targets = settings.iter().flat_map(|settings| &settings.targets);
    if targets.any(|target| target.partitions.is_some()) {
        let sink = &section.keys.item;
        return sink.fail("SQLite has no partitions", "remove `create_partitions`");
    }
    Some(Arc::new(TableFactory {
        address: SqlitePath(path?),
        settings: settings?,
    }))
}

/// Where a database is. No method connects to it.
trait Address: Clone + Debug + PartialEq + Send + Sync + 'static {
    type Database: Database + 'static;

    /// Whether several connections and several machines can write to it at once.
    const IS_SERVER: bool;

    fn database(
        &self,
        pipeline: &str,
        settings: &TableSettings,
    ) -> Result<Self::Database, FatalError>;

    /// Lets `database` share its connections with other pipelines.
    fn pooled(&self, database: Self::Database) -> Self::Database {
        database
    }

    /// Follows `table NAME` in the plan.
    fn describe(&self, pipeline: &str) -> String;

    /// Follows `table NAME` in the target that positions are saved with, so it never names a
    /// server.
    fn target(&self, context: &SinkContext) -> Result<String, FatalError>;

    fn file(&self) -> Option<PathBuf> {
        None
    }

    /// Where a preview can work without creating the database.
    fn for_preview(&self) -> Self {
        self.clone()
    }

    /// Fails if connecting would create the database.
    fn check_exists(&self) -> Result<(), FatalError> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
struct PostgresUrl(Secret);

impl Address for PostgresUrl {
    type Database = Postgres;

    const IS_SERVER: bool = true;

    fn database(&self, pipeline: &str, settings: &TableSettings) -> Result<Postgres, FatalError> {
        Ok(Postgres::new(&self.0.0, pipeline)?
            .speaking_greenplum(settings.is_greenplum)
            .with_replica_role(settings.has_replica_role))
    }

    fn pooled(&self, database: Postgres) -> Postgres {
        database.pooled(&self.0.0)
    }

    fn describe(&self, pipeline: &str) -> String {
        match Postgres::new(&self.0.0, pipeline) {
            Ok(database) => format!("in PostgreSQL at {}", database.address()),
            Err(_) => "in PostgreSQL".into(),
        }
    }

    fn target(&self, context: &SinkContext) -> Result<String, FatalError> {
        Ok(format!(
            "of database {}",
            Postgres::new(&self.0.0, context.pipeline())?.database_name()
        ))
    }
}

#[derive(Clone, Debug, PartialEq)]
struct SqlitePath(PathBuf);

impl Address for SqlitePath {
    type Database = Sqlite;

    const IS_SERVER: bool = false;

    fn database(&self, _pipeline: &str, settings: &TableSettings) -> Result<Sqlite, FatalError> {
        Ok(Sqlite::new(&self.0).with_replica_role(settings.has_replica_role))
    }

    fn describe(&self, _pipeline: &str) -> String {
        format!("in SQLite at {}", self.0.display())
    }

    fn target(&self, context: &SinkContext) -> Result<String, FatalError> {
        Ok(format!("in {}", context.portable(&self.0)))
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.0.clone())
    }

    fn for_preview(&self) -> Self {
        if self.0.exists() {
            self.clone()
        } else {
            Self(":memory:".into())
        }
    }

    fn check_exists(&self) -> Result<(), FatalError> {
        if self.0.exists() {
            return Ok(());
        }
        Err(FatalError::data_missing(format!(
            "{} is gone. Restore it",
            self.0.display()
        )))
    }
}

#[derive(Debug, PartialEq)]
struct TableFactory<A> {
    address: A,
    settings: TableSettings,
}

impl<A: Address> TableFactory<A> {
    fn sink_at(
        &self,
        address: &A,
        context: &SinkContext,
    ) -> Result<TableSink<A::Database>, FatalError> {
        let claimant = Claimant {
            pipeline: context.pipeline().to_owned(),
            sink_id: context.id.clone(),
            holder: context.holder.clone(),
            respects_leases: !context.source.settings.joins_group,
            shard: context.source.settings.shard,
        };
        let dead_letters = match &context.dead_letters {
            Some(DeadLetters::Table(name)) => Some(name),
            _ => None,
        };
        let database = address.database(context.pipeline(), &self.settings)?;
        let mut sink = TableSink::new(
            database,
            &self.settings,
            context.topics(),
            claimant,
            dead_letters,
        )
        .with_clock(context.clock.clone());
        sink.select(context.number);
        Ok(sink)
    }

    fn sink(&self, context: &SinkContext) -> Result<TableSink<A::Database>, FatalError> {
        self.sink_at(&self.address, context)
    }
}

impl<A: Address> SinkFactory for TableFactory<A> {
    fn capabilities(&self) -> Capabilities {
        let TableSettings { targets, hooks, .. } = &self.settings;
        let several_connections = if !A::IS_SERVER {
            SeveralConnections::Unsupported
        } else if hooks.before.is_empty() && hooks.after.is_empty() {
            SeveralConnections::Supported
        } else {
            SeveralConnections::Conflict {
                why: "`before` and `after` would run once for each",
                remedy: "run that SQL outside the pipeline",
            }
        };
        let cdc = || {
            targets
                .iter()
                .filter_map(|target| target.rows.decoding.debezium.as_ref())
        };
        Capabilities {
            keeps_positions: true,
            shares_positions: A::IS_SERVER,
            fences_on_reset: true,
            dead_letters: Some(DeadLetterPlace::Table),
            applies_tombstones: targets
                .iter()
                .any(|target| target.rows.on_tombstone == OnTombstone::Delete),
            reads_change_events: cdc().any(|settings| !settings.is_flattened),
            reads_flattened_events: cdc().any(|settings| settings.is_flattened),
            reads_keys: targets.iter().any(|target| {
                let mut sources = target.rows.columns.iter().map(|rule| &rule.source);
                target.changes.mode != Mode::Insert
                    || sources.any(|source| matches!(source, ColumnSource::KeyField(_)))
            }),
            several_connections,
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        self.settings.names()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        let mut sink = self.sink(&context)?;
        sink.run = context.run.clone();
        let Hooks {
            before,
            after_batch,
            after,
            ..
        } = &self.settings.hooks;
        // A hook may leave settings or temporary tables in its connection.
        let has_hooks = [before, after_batch, after]
            .iter()
            .any(|sql| !sql.is_empty());
        if !has_hooks && context.source.settings.shard.count == 1 {
            sink.database = self.address.pooled(sink.database);
            sink.adds_connections = context.adds_connections;
        }
        Ok(Box::new(sink))
    }

    fn describe(&self, pipeline: &str) -> String {
        format!(
            "table {} {}",
            self.default_id(),
            self.address.describe(pipeline)
        )
    }

    fn names(&self, context: &SinkContext) -> Result<SinkNames, FatalError> {
        let label = self.default_id();
        Ok(SinkNames {
            target: format!("table {label} {}", self.address.target(context)?),
            label,
        })
    }

    fn has_store_of(&self, other: &dyn SinkFactory) -> bool {
        other
            .downcast::<Self>()
            .is_some_and(|other| other.address == self.address)
    }

    fn local_output(&self) -> Option<PathBuf> {
        self.address.file()
    }

    fn check(
        &self,
        context: SinkContext,
        saved: &Positions,
        partitions: &[Partition],
    ) -> Outcome<CheckReport> {
        let mut sink = self.sink(&context)?;
        let findings = sink.inspect(saved, partitions)?;
        let mut warnings = sink.inspect_durability(saved, partitions)?;
        warnings.extend(sink.inspect_emptied(saved)?);
        Ok(CheckReport { findings, warnings })
    }

    fn preview(
        &self,
        context: SinkContext,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        self.sink_at(&self.address.for_preview(), &context)?
            .preview(partitions, records)
    }

    fn verifier(
        &self,
        context: SinkContext,
        _new_digests: NewDigestStore,
    ) -> Outcome<AuditSupport> {
        self.address.check_exists()?;
        Ok(AuditSupport::Supported(Box::new(TableAudit::begin(
            self.sink(&context)?,
        )?)))
    }

    fn dead_letter_table(
        &self,
        context: SinkContext,
    ) -> Result<Option<Box<dyn DeadLetterTable>>, FatalError> {
        Ok(Some(Box::new(Replay::new(self.sink(&context)?))))
    }
}

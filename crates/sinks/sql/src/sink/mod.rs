//! The table sink, as the engine sees it.

mod cached_plan;
mod chosen_tables;
mod streaming;

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{FatalError, Partition, Positions, TableName, Target, Template, TopicSelection};
use offtake_engine::{
    Clock, ConnectorError, Encoder, Outcome, Part, PositionStore, RowCounts, Sink, SystemClock,
    WriteRequest,
};
use offtake_sink::RunStage;

use self::cached_plan::CachedPlan;
pub use self::chosen_tables::new_tables;
use crate::database::{Database, run_hook};
use crate::dead_letters;
use crate::encoder::{BadLines, TableEncoder, TablePlan, TableRows};
use crate::name::Name;
use crate::notices::Notices;
use crate::positions::{Claimant, PositionTable};
use crate::routing::{self, Routes, fixed_name};
use crate::settings::TableSettings;
use crate::stale_letters::StaleLetters;
use crate::stream::{Stream, StreamPolicy, is_plain};
use crate::unlogged::CrashMarker;
use crate::writing::{self, CommitAttempts, Replayed, Writing, Written};

/// While there is nothing to commit.
const CHECK_MARKER_EVERY: Duration = Duration::from_secs(5);

pub struct TableSink<D> {
    pub(crate) database: D,
    pub(crate) settings: TableSettings,
    pub(crate) topics: TopicSelection,
    claimant: Claimant,
    clock: Arc<dyn Clock>,
    pub(crate) dead_letters: Option<Name>,
    stale_letters: StaleLetters,
    /// Made on first use, since the database decides where its tables are.
    pub(crate) position_table: Option<PositionTable>,
    pub(crate) set_number: u32,
    /// With the time of its latest check.
    crash_marker: Option<(CrashMarker, Instant)>,
    pub(crate) plan: CachedPlan,
    /// Whether this process has tried to add the columns that an older table of dead letters
    /// lacks.
    has_tried_letter_upgrade: bool,
    /// Whether the `before` and `after` hooks have run.
    pub(crate) run: Arc<RunStage>,
    /// Batches with rows since `after_batch` last ran.
    unhooked_batches: usize,
    /// Set between a write and its commit.
    written: Option<Written>,
    attempts: CommitAttempts,
    /// Committed, and not yet taken by the engine.
    row_counts: RowCounts,
    /// Takes the place of `written` in a backlog.
    pub(crate) stream: Option<Stream<D>>,
    stream_policy: StreamPolicy,
    pub(crate) adds_connections: bool,
    /// All that the pipeline reads, also in other instances. Only a run knows them.
    all_partitions: Vec<Partition>,
    /// Whether its records are dead letters, which come after later ones.
    pub(crate) is_replaying: bool,
    notices: Arc<Notices>,
}

impl<D: Database> TableSink<D> {
    pub fn new(
        database: D,
        settings: &TableSettings,
        topics: &TopicSelection,
        claimant: Claimant,
        dead_letters: Option<&TableName>,
    ) -> Self {
        Self {
            database,
            settings: settings.clone(),
            topics: topics.clone(),
            claimant,
            clock: SystemClock::shared(),
            dead_letters: dead_letters.map(fixed_name),
            stale_letters: StaleLetters::default(),
            position_table: None,
            set_number: 1,
            crash_marker: None,
            plan: CachedPlan::default(),
            has_tried_letter_upgrade: false,
            run: Arc::default(),
            unhooked_batches: 0,
            written: None,
            attempts: CommitAttempts::default(),
            row_counts: RowCounts::default(),
            stream: None,
            stream_policy: StreamPolicy::default(),
            adds_connections: false,
            all_partitions: Vec::new(),
            is_replaying: false,
            notices: Arc::default(),
        }
    }

    /// The clock that says when to renew leases and to check the crash marker. Leases expire by the
    /// database's own.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    pub(crate) fn plan_for(
        &self,
        positions: &Positions,
        routes: Routes,
        needs_versions: bool,
    ) -> TablePlan {
        let (partitions, targets) = (
            positions.keys().cloned().collect(),
            self.settings.targets.clone(),
        );
        let bad_lines = if self.settings.rejects_lines {
            BadLines::SetAside
        } else {
            BadLines::SpoilRecord
        };
        let others = self
            .all_partitions
            .iter()
            .filter(|partition| !positions.contains_key(partition));
        TablePlan {
            truncate_blockers: routing::truncate_blockers(
                &targets,
                &self.topics,
                positions.keys().chain(others),
                &routes,
                self.is_replaying,
            ),
            notices: self.notices.clone(),
            partitions,
            routes,
            targets,
            topics: self.topics.clone(),
            dead_letters: self.dead_letters.clone(),
            naming: D::DIALECT.naming,
            needs_versions,
            bad_lines,
        }
    }

    pub(crate) fn make_encoder(
        &mut self,
        positions: &Positions,
        needs_versions: bool,
    ) -> Outcome<TableEncoder> {
        self.open_position_table()?;
        let (targets, topics, letters) = (
            self.settings.targets.clone(),
            self.topics.clone(),
            self.dead_letters.clone(),
        );
        let needs_upgrade = !self.has_tried_letter_upgrade;
        let earlier = self.plan.trusted();
        let known = earlier.as_ref().map_or(&[][..], |plan| &plan.routes.routes);
        let routes = self.with_positions(|_, database| {
            let routes = database.transact(|database| {
                routing::find_beside(known, database, &targets, &topics, positions, false)
            })?;
            if let Some(name) = &letters {
                dead_letters::create(database, name)?;
                if needs_upgrade {
                    dead_letters::upgrade(database, name)?;
                }
            }
            Ok(routes)
        })?;
        self.has_tried_letter_upgrade = true;
        let plan = self.plan_for(positions, routes, needs_versions);
        Ok(TableEncoder(self.plan.replace(plan)))
    }

    /// Writes and commits the rows of dead letters.
    pub(crate) fn land(&mut self, request: &WriteRequest<'_>, letters: Replayed<'_>) -> Outcome {
        let request = request.downcast()?;
        self.write_rows(&request, Some(letters))?;
        self.commit_rows(&request, Some(letters))
    }

    fn write_rows(
        &mut self,
        request: &WriteRequest<'_, TableRows>,
        replayed: Option<Replayed<'_>>,
    ) -> Outcome {
        let plan = self.plan.require_current()?;
        self.admit_tables(&plan, &new_tables(request))?;
        let evolved = self.with_writing(request, replayed, |writing| writing.evolve_schema())?;
        for (target, table) in evolved.unwidened {
            self.settings.targets[target].unwidened.push(table);
        }
        if evolved.has_new_columns {
            self.plan.distrust();
        }
        if evolved.has_new_tables || evolved.has_new_columns {
            return Err(ConnectorError::SchemaChanged);
        }
        self.with_writing(request, replayed, |writing| writing.add_partitions())?;
        self.written = Some(self.with_writing(request, replayed, |writing| writing.write())?);
        Ok(())
    }

    /// With the arguments of [`Self::write_rows`].
    fn commit_rows(
        &mut self,
        request: &WriteRequest<'_, TableRows>,
        replayed: Option<Replayed<'_>>,
    ) -> Outcome {
        let written = self.written.take().ok_or_else(|| {
            FatalError::failed("a commit came without a write, which is a fault in Offtake")
        })?;
        self.with_writing(request, replayed, |writing| writing.commit(written))?;
        self.row_counts += std::mem::take(&mut self.attempts).counts;
        if let Some(plan) = self.plan.get().cloned() {
            self.free_unused_names(&plan);
        }
        if writing::has_rows(request) {
            self.unhooked_batches = if self.is_hook_due() {
                0
            } else {
                self.unhooked_batches + 1
            };
        }
        Ok(())
    }

    fn is_hook_due(&self) -> bool {
        self.unhooked_batches >= self.settings.hooks.batches_between
    }

    fn with_writing<T>(
        &mut self,
        request: &WriteRequest<'_, TableRows>,
        replayed: Option<Replayed<'_>>,
        work: impl FnOnce(&mut Writing<'_, D>) -> Outcome<T>,
    ) -> Outcome<T> {
        let plan = &*self.plan.require()?;
        let after_batch = &if self.is_hook_due() {
            self.settings.hooks.after_batch.clone()
        } else {
            Vec::new()
        };
        let letters = self.dead_letters.clone();
        let stale = &self.stale_letters.clone();
        let mut attempts = self.attempts;
        let worked = self.with_positions(|position_table, database| {
            let letters = letters.as_ref();
            work(&mut Writing {
                database,
                attempts: &mut attempts,
                position_table,
                plan,
                request,
                letters,
                stale,
                replayed,
                after_batch,
            })
        });
        self.attempts = attempts;
        worked
    }

    pub(crate) fn with_letters<T>(
        &mut self,
        work: impl FnOnce(&mut D, &Name, &str) -> Outcome<T>,
    ) -> Outcome<T> {
        self.open_position_table()?;
        let name = self
            .dead_letters
            .clone()
            .ok_or_else(|| FatalError::usage("this pipeline keeps its dead letters in no table"))?;
        self.with_positions(|position_table, database| {
            database.transact(|database| work(database, &name, position_table.pipeline()))
        })
    }

    fn run_alone(&mut self, hook: &str, statements: &[String]) -> Outcome {
        if statements.is_empty() {
            Ok(())
        } else {
            self.database
                .transact(|database| run_hook(database, hook, statements))
        }
    }

    /// Finds the schema of Offtake's own tables, that of the dead letters among them, unless that
    /// is done.
    pub(crate) fn open_position_table(&mut self) -> Outcome {
        if self.position_table.is_some() {
            return Ok(());
        }
        let named = self
            .settings
            .targets
            .iter()
            .find_map(|target| target.name.schema.as_ref());
        let target_schema = named
            .filter(|schema| schema.is_fixed())
            .map(Template::to_string);
        // In a transaction either way, since that is how the server's features become known.
        let schema = self
            .database
            .read(|database| match &self.settings.work_schema {
                Some(schema) => Ok(Some(schema.clone())),
                None => database.own_schema(&self.claimant.pipeline, target_schema.as_deref()),
            })?;
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.schema = dead_letters.schema.take().or(schema.clone());
        }
        let position_table = PositionTable::new(
            self.claimant.clone(),
            self.target(),
            schema,
            self.database.ddl(),
            self.clock.clone(),
        );
        self.position_table
            .insert(position_table)
            .select(self.set_number);
        Ok(())
    }

    pub(crate) fn target(&self) -> Target {
        // `public.orders` and `orders` are one target.
        let name =
            format!("table {}", self.settings.names()).replacen("table public.", "table ", 1);
        Target::new(name, self.claimant.sink_id.as_deref())
    }

    fn set_crash_marker(&mut self, plan: &TablePlan, positions: &Positions) -> Outcome {
        let knows_all_are_logged = self.crash_marker.is_none();
        let marker = self.with_positions(|position_table, database| {
            let marker = database.read(|database| {
                let tables = plan
                    .routes
                    .routes
                    .iter()
                    .filter(|route| route.bound.is_some())
                    .filter(|route| !(route.was_known && knows_all_are_logged))
                    .map(|route| &route.name);
                let Some(marker) = CrashMarker::of(database, position_table, tables)? else {
                    return Ok(None);
                };
                marker.check_at_start(database, position_table, positions)?;
                Ok(Some(marker))
            })?;
            let Some(marker) = marker else {
                return Ok(None);
            };
            Ok(marker.set(database)?.then_some(marker))
        })?;
        self.crash_marker = marker.map(|marker| (marker, self.clock.now()));
        Ok(())
    }

    fn check_crash_marker(&mut self, unless_within: Duration) -> Outcome {
        if let Some((marker, checked_at)) = &mut self.crash_marker
            && self.clock.since(*checked_at) >= unless_within
        {
            marker.check(&mut self.database)?;
            *checked_at = self.clock.now();
        }
        Ok(())
    }

    /// Rolls back after an error, and adds what is in the way to a reason for waiting.
    pub(crate) fn with_positions<T>(
        &mut self,
        work: impl FnOnce(&mut PositionTable, &mut D) -> Outcome<T>,
    ) -> Outcome<T> {
        self.open_position_table()?;
        let position_table = self
            .position_table
            .as_mut()
            .expect("it has just been opened");
        work(position_table, &mut self.database).map_err(|error| {
            self.database.rollback();
            self.plan.distrust();
            let ConnectorError::Retry(why) = error else {
                return error;
            };
            let routed = self
                .plan
                .get()
                .into_iter()
                .flat_map(|plan| &plan.routes.routes)
                .map(|route| route.name.clone());
            let tables: Vec<_> = routed
                .chain(
                    self.settings
                        .targets
                        .iter()
                        .map(|target| fixed_name(&target.name)),
                )
                .chain([position_table.positions.clone()])
                .chain(self.dead_letters.clone())
                .collect();
            ConnectorError::Retry(self.database.explain(why, &tables))
        })
    }
}

impl<D: Database> Sink for TableSink<D> {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        if !self.run.has_begun() {
            if !self.settings.hooks.before.is_empty() {
                let (targets, topics) = (&self.settings.targets, &self.topics);
                self.database.transact(|database| {
                    routing::check_not_lost(database, targets, topics, positions)
                })?;
            }
            if let Some(warning) = self.inspect_emptied(positions)? {
                tracing::warn!("{warning}");
            }
            self.run_alone("before", &self.settings.hooks.before.clone())?;
            self.run.begin();
            self.database.drop_leftovers();
        }
        let encoder = self.make_encoder(positions, false)?;
        self.set_crash_marker(&encoder.0, positions)?;
        if self.dead_letters.is_some() {
            self.stale_letters = self.with_letters(|database, name, pipeline| {
                StaleLetters::find(database, name, pipeline, positions)
            })?;
        }
        Ok(Box::new(encoder))
    }

    fn note_partitions(&mut self, all: &[Partition]) {
        self.all_partitions = all.to_vec();
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = &request.downcast()?;
        let plan = &*self.plan.require()?;
        if let Some(stream) = &mut self.stream {
            stream.is_due |= !request.more_follows || !self.database.takes_streams();
            return self.with_stream(|stream, _, database| stream.write(database, plan, request));
        }
        self.check_crash_marker(Duration::ZERO)?;
        if self.may_stream(plan, request) {
            self.begin_stream(plan, request)
        } else {
            self.write_rows(request, None)
        }
    }

    fn can_join(&self, parts: &[Part<'_>], has_bad_records: bool) -> bool {
        let is_plain = |part: &Part<'_>| {
            let both = self.plan.get().zip(part.output.downcast_ref());
            both.is_some_and(|(plan, output)| is_plain(plan, output))
        };
        !has_bad_records && parts.iter().all(is_plain)
    }

    fn is_commit_due(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.is_due)
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let Some(plan) = self.plan.get().cloned().filter(|_| self.stream.is_some()) else {
            self.commit_rows(&request.downcast()?, None)?;
            self.stream_policy.note_batch();
            return Ok(());
        };
        let began = self.clock.now();
        self.with_stream(|stream, position_table, database| {
            stream.commit(database, position_table, &plan, request.ranges)
        })?;
        self.stream = None;
        self.stream_policy.note_stream(self.clock.since(began));
        Ok(())
    }

    fn take_row_counts(&mut self) -> RowCounts {
        std::mem::take(&mut self.row_counts)
    }

    fn abort(&mut self) {
        self.written = None;
        self.stream = None;
        self.database.rollback();
    }

    fn check_schema(&mut self) -> Outcome {
        // Asking would end its transaction. This way its records are read again.
        if self.stream.is_some() {
            return Err(ConnectorError::SchemaChanged);
        }
        let plan = self.plan.require()?;
        self.check_existing_tables(&plan)?;
        let routes = plan.routes.routes.iter();
        let routes: Vec<_> = routes.filter(|route| route.bound.is_some()).collect();
        if routes.is_empty() {
            return Ok(());
        }
        self.with_positions(|position_table, database| {
            writing::check_schema(database, position_table, &routes)
        })
    }

    fn tick(&mut self) -> Outcome {
        let Some(stream) = &mut self.stream else {
            return self.check_crash_marker(CHECK_MARKER_EVERY);
        };
        stream.note_time(self.clock.now());
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![self]
    }

    fn end_run(&mut self) -> Outcome {
        if !self.run.is_under_way() {
            return Ok(());
        }
        self.run.end();
        self.run_alone("after", &self.settings.hooks.after.clone())
    }
}

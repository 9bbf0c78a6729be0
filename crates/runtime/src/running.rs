//! A pipeline at work: one engine for each shard, on threads of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;

use offtake_config::Plan;
use offtake_core::{FatalError, Store};
use offtake_engine::{
    Counters, Engine, MemoryShare, Processor, RunHistory, SharedMemory, Snapshot, State, Status,
    Stop, SystemClock, WorkerPools,
};
use offtake_local::Instance;

use crate::consume::limited;
use crate::embedded::{self, Role};
use crate::file::PipelineText;
use crate::input::Input;
use crate::own_step::{FunctionStep, OwnStep, Record};
use crate::rotation::{Rotation, ShouldRestart};
use crate::schemas::WithSchemas;
use crate::sinks::SinkRun;
use crate::{Failure, Pipeline, ResetTarget, Watch, wiring};

static PROCESS_MEMORY: LazyLock<SharedMemory> = LazyLock::new(SharedMemory::default);

#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    until_end: bool,
    until_ms: Option<i64>,
    is_restart: bool,
    start_over: Option<ResetTarget>,
    /// For `consume --count`.
    pub(crate) max_records: Option<u64>,
}

impl RunOptions {
    /// Stops at the last stable offsets seen at the start.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// As [`Self::until_end`], but each partition ends before its first record at or after this
    /// time, in milliseconds since 1970. A pipeline that reads files fails.
    pub fn until_ms(self, until_ms: Option<i64>) -> Self {
        Self { until_ms, ..self }
    }

    /// Passes over the saved positions and starts here, unless this is a restart.
    pub fn start_over(self, start_over: Option<ResetTarget>) -> Self {
        Self { start_over, ..self }
    }

    /// Says that this process has run the pipeline before, so that `resume: false` is not obeyed
    /// again.
    pub fn restart(self, is_restart: bool) -> Self {
        Self { is_restart, ..self }
    }
}

/// A pipeline at work on threads of its own. Dropping this leaves it running.
pub struct Running {
    pipeline: Pipeline,
    watch: Watch,
    stop: Stop,
    thread: JoinHandle<Result<(), FatalError>>,
}

/// What a shard keeps when a rotated login replaces its engine.
struct Shard {
    memory: Arc<MemoryShare>,
    history: RunHistory,
    /// Once they are started.
    processors: Option<Arc<[Box<dyn Processor>]>>,
}

/// One shard's share of a run.
struct Run<'a> {
    plan: Plan,
    shard: &'a mut Shard,
    options: RunOptions,
    own_step: Option<&'a OwnStep>,
    status: &'a Status,
    stop: &'a Stop,
    should_restart: ShouldRestart<'a>,
}

impl Pipeline {
    /// Returns at once. Whatever goes wrong, from the first connection on, is the result of
    /// [`Running::wait`].
    pub fn start(&self, options: RunOptions) -> Running {
        self.spawn(options, None)
    }

    /// As [`Self::start`], with `step` after the steps of the file.
    ///
    /// It returns the values that take the record's place, in the format that the sink reads; none
    /// drops the record, and an error makes it a bad one. Keys, headers and tombstones pass
    /// through. Several threads call it at once, and a record may come again after an outage.
    /// What it returns is written in order, and as often as `delivery` says.
    pub fn start_with(
        &self,
        options: RunOptions,
        step: impl Fn(Record<'_>) -> Result<Vec<Vec<u8>>, String> + Send + Sync + 'static,
    ) -> Running {
        let step = FunctionStep(Box::new(step));
        self.spawn(options, Some(OwnStep(Arc::new(step))))
    }

    pub(crate) fn spawn(&self, options: RunOptions, own_step: Option<OwnStep>) -> Running {
        let (plan, text, stop) = (self.plan.clone(), self.text.clone(), Stop::default());
        let watch = Watch::new(
            plan.source.shard.count,
            plan.limits.batch_wait + plan.sinks.capabilities().commit_wait,
            SystemClock::shared(),
        );
        // Before any thread runs, so that pipelines which start together know of each other.
        let shards = shards(&plan);
        let span = tracing::error_span!("pipeline", pipeline = self.name());
        Running {
            pipeline: self.clone(),
            watch: watch.clone(),
            stop: stop.clone(),
            thread: std::thread::spawn(move || {
                span.in_scope(|| {
                    run_pipeline(
                        plan,
                        text,
                        shards,
                        options,
                        own_step.as_ref(),
                        &watch,
                        &stop,
                    )
                })
            }),
        }
    }
}

fn shards(plan: &Plan) -> Vec<Shard> {
    let shards = plan.source.shard.count;
    let cap = plan.limits.memory_bytes / shards;
    let share = || match plan.limits.process_memory_bytes {
        Some(limit) => PROCESS_MEMORY.share(limit, cap),
        None => MemoryShare::alone(cap),
    };
    let shard = |_| Shard {
        memory: Arc::new(share()),
        history: RunHistory::default(),
        processors: None,
    };
    (0..shards).map(shard).collect()
}

fn run_pipeline(
    mut plan: Plan,
    text: Arc<PipelineText>,
    mut shards: Vec<Shard>,
    options: RunOptions,
    own_step: Option<&OwnStep>,
    watch: &Watch,
    stop: &Stop,
) -> Result<(), FatalError> {
    if !options.is_restart
        && let Some(target) = options.start_over
    {
        plan.source.start = target.start()?;
        plan.resume = false;
    }
    let _broker = embedded::attach(&mut plan, Role::Pipeline)?;
    crate::renamed_source::follow(&plan)?;
    let mut instance = Instance::new(&plan.data_dir, &plan.name);
    if plan.store == Store::Local {
        instance.lock_or_refuse()?;
    }
    let holder = &if plan.store == Store::None {
        String::new()
    } else {
        instance.holder()
    };
    let sinks = &SinkRun::new(&plan, holder);
    let mut monitor = None;
    let ended = Rotation::new(text, watch, stop).run(&mut plan, |plan, stop, should_restart| {
        monitor = Some(watch.start_lag_monitor(plan));
        let shards = plan
            .shards()
            .into_iter()
            .zip(&mut shards)
            .zip(&watch.shards);
        let runs = shards.map(|((mut plan, shard), status)| {
            plan.limits.memory_bytes = shard.memory.equal_part();
            Run {
                plan,
                shard,
                options,
                own_step,
                status,
                stop,
                should_restart,
            }
        });
        run_side_by_side(runs, &instance, sinks)
    });
    let ended = ended.and(sinks.end(&plan, stop));
    for status in &watch.shards {
        status.set_state(State::Stopped);
    }
    if let Some(monitor) = monitor.filter(|_| ended.is_err()) {
        monitor.keep_running();
    }
    ended
}

fn run_side_by_side<'a>(
    mut runs: impl Iterator<Item = Run<'a>>,
    instance: &Instance,
    sinks: &SinkRun,
) -> Result<(), FatalError> {
    let span = &tracing::Span::current();
    std::thread::scope(|scope| {
        let first = runs.next();
        let others: Vec<_> = runs
            .map(|run| scope.spawn(move || span.in_scope(|| run.run(instance, sinks))))
            .collect();
        first.map_or(Ok(()), |run| run.run(instance, sinks))?;
        others
            .into_iter()
            .try_for_each(|shard| shard.join().unwrap_or_else(|_| Err(crashed())))
    })
}

fn crashed() -> FatalError {
    FatalError::failed(
        "the pipeline crashed, which is a fault in Offtake. What it had committed is safe",
    )
}

impl Run<'_> {
    /// A shard that fails takes the others with it.
    fn run(self, instance: &Instance, sinks: &SinkRun) -> Result<(), FatalError> {
        let ended = catch_unwind(AssertUnwindSafe(|| {
            let engine = self.engine(instance, sinks)?;
            self.shard.processors = Some(engine.processors.clone());
            engine.run_on(&mut self.shard.history, self.should_restart)
        }));
        let ended = ended.unwrap_or_else(|_| Err(crashed()));
        if ended.is_err() {
            self.stop.request();
        }
        ended
    }

    fn start_steps(&self) -> Result<Arc<[Box<dyn Processor>]>, FatalError> {
        let mut processors = wiring::processors(&self.plan, self.plan.limits.workers)?;
        if let Some(step) = self.own_step {
            processors.push(Box::new(step.clone()));
        }
        Ok(processors.into())
    }

    fn engine(&self, instance: &Instance, sinks: &SinkRun) -> Result<Engine, FatalError> {
        let Self {
            plan,
            shard,
            options,
            status,
            stop,
            ..
        } = self;
        status.set_source_error(None);
        status.update(|snapshot| snapshot.reached_end = false);
        let has_end = options.until_end || options.until_ms.is_some();
        let mut source = Input::new(plan, has_end, status, stop)?;
        if let Some(millis) = options.until_ms {
            source.end_before_time(millis)?;
        }
        let reached = shard.history.positions();
        let coordinator = wiring::coordinator(plan, instance, sinks, &source, reached, stop)?;
        let mut surveyor = wiring::surveyor(plan, instance, stop)?;
        surveyor.set_predecessor(crate::take_over::predecessor(plan));
        let processors = match &shard.processors {
            Some(started) => started.clone(),
            None => self.start_steps()?,
        };
        let committed = status.snapshot().counters.records;
        let left = options.max_records.map(|max| max.saturating_sub(committed));
        let source = limited(source.into_source(), left);
        Ok(Engine {
            source: Box::new(WithSchemas::new(source, &plan.decoding)),
            processors,
            memory: shard.memory.clone(),
            pools: WorkerPools::shared(),
            coordinator,
            surveyor,
            limits: plan.limits,
            errors: plan.errors,
            resume: plan.resume || options.is_restart,
            status: (*status).clone(),
            stop: (*stop).clone(),
            clock: SystemClock::shared(),
        })
    }
}

impl Running {
    pub fn snapshot(&self) -> Snapshot {
        self.watch.snapshot()
    }

    /// For a closer look, from any thread.
    pub fn watch(&self) -> Watch {
        self.watch.clone()
    }

    /// Asks the pipeline to commit what is in flight and end. A server that hangs can hold that up
    /// for any time, and ending the process meanwhile is safe.
    pub fn stop(&self) {
        self.stop.request();
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the end, and returns what was committed.
    pub fn wait(self) -> Result<Counters, Failure> {
        let (pipeline, watch) = (self.pipeline.clone(), self.watch());
        self.join().map_err(|error| pipeline.with_flags(error))?;
        Ok(watch.snapshot().counters)
    }

    /// The commands that the error suggests still lack the pipeline's flags.
    pub(crate) fn join(self) -> Result<(), FatalError> {
        self.thread.join().unwrap_or_else(|_| Err(crashed()))
    }
}

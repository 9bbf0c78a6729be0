//! The pipelines of this process, their health, and their last ten minutes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use offtake_core::Partition;
use offtake_core::text::{printable, span_text};
use offtake_runtime::{FatalError, Observation, PipelineFile, PlanSummary, State, Watch};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use super::metrics::resident_bytes;
use crate::progress::RecordCount;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 600;
/// A page that has not asked for this long is taken to be closed.
const PAGE_CLOSED_AFTER: Duration = Duration::from_secs(10);
/// Generous, since a failed liveness probe gets all pipelines killed.
const SUPERVISOR_HANGS_AFTER: Duration = Duration::from_secs(60);

/// Shared between the thread that supervises and those that answer requests.
#[derive(Clone)]
pub struct StatusBoard {
    entries: Arc<Mutex<BTreeMap<String, BoardEntry>>>,
    process: Arc<Mutex<ProcessState>>,
    stuck_after: Duration,
}

struct ProcessState {
    /// The pipelines of the latest good file, whether or not they have started.
    listed: BTreeSet<String>,
    refused_reload: Option<RefusedReload>,
    supervised_at: Instant,
    page_asked_at: Option<Instant>,
}

#[derive(Clone, Serialize)]
struct RefusedReload {
    at_ms: i64,
    why: String,
}

/// What `/status.json` gives.
#[derive(Serialize)]
pub struct PageStatus {
    version: &'static str,
    memory_bytes: Option<u64>,
    /// Set if the latest reload has changed nothing, so that what runs is not what the files say.
    refused_reload: Option<RefusedReload>,
    /// The names of the pipelines that wait for others to end.
    not_started: Vec<String>,
    pipelines: Vec<PipelineStatus>,
}

struct BoardEntry {
    plan: PlanSummary,
    watch: Watch,
    started_at_ms: i64,
    /// As of the last sample.
    sampled: RecordCount,
    samples: VecDeque<RateSample>,
    ended: Option<Result<(), FatalError>>,
    /// Set for one that a reload has removed, which stays here until it has ended.
    removed_at: Option<Instant>,
}

#[derive(Clone, Copy, Serialize)]
pub struct RateSample {
    records_per_second: u64,
    lag: Option<u64>,
}

#[derive(Serialize)]
pub struct PipelineStatus {
    pub plan: PlanSummary,
    plan_lines: Vec<(&'static str, String)>,
    /// When this run began. Its counts start from there.
    started_at_ms: i64,
    pub condition: Condition,
    /// Why the health check fails.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub observation: Observation,
    records_per_second: Option<u64>,
    /// One a second, the oldest first.
    samples: VecDeque<RateSample>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Condition {
    Starting,
    Running,
    Waiting,
    Standby,
    Stuck,
    Failed,
    Finished,
}

impl Condition {
    pub const ALL: [Self; 7] = [
        Self::Starting,
        Self::Running,
        Self::Waiting,
        Self::Standby,
        Self::Stuck,
        Self::Failed,
        Self::Finished,
    ];
}

/// As the page and the metrics have it.
impl From<Condition> for &str {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::Starting => "starting",
            Condition::Running => "running",
            Condition::Waiting => "waiting",
            Condition::Standby => "standby",
            Condition::Stuck => "stuck",
            Condition::Failed => "failed",
            Condition::Finished => "finished",
        }
    }
}

impl StatusBoard {
    pub fn new(file: &PipelineFile, stuck_after: Duration) -> Self {
        let process = ProcessState {
            listed: BTreeSet::new(),
            refused_reload: None,
            supervised_at: Instant::now(),
            page_asked_at: None,
        };
        let board = Self {
            entries: Arc::default(),
            process: Arc::new(Mutex::new(process)),
            stuck_after,
        };
        board.list(file);
        board
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, BoardEntry>> {
        self.entries.lock()
    }

    pub fn add(&self, plan: PlanSummary, watch: Watch) {
        let entry = BoardEntry {
            plan,
            watch,
            started_at_ms: Timestamp::now().as_millisecond(),
            sampled: RecordCount::now(0),
            samples: VecDeque::new(),
            ended: None,
            removed_at: None,
        };
        self.entries().insert(entry.plan.name.clone(), entry);
    }

    pub fn end(&self, name: &str, error: Option<&FatalError>) {
        let mut entries = self.entries();
        if let Some(entry) = entries.get_mut(name) {
            entry.ended = Some(error.cloned().map_or(Ok(()), Err));
        }
        entries.retain(|_, entry| !entry.is_gone());
    }

    /// Makes the pipelines those of `file`.
    pub fn list(&self, file: &PipelineFile) {
        let pipelines = file.pipelines().iter();
        let listed: BTreeSet<_> = pipelines.map(|it| it.name().to_owned()).collect();
        self.entries().retain(|name, entry| {
            let removed_at = entry.removed_at.unwrap_or_else(Instant::now);
            entry.removed_at = (!listed.contains(name)).then_some(removed_at);
            !entry.is_gone()
        });
        let mut process = self.process.lock();
        process.listed = listed;
        process.refused_reload = None;
    }

    pub fn is_listed(&self, name: &str) -> bool {
        self.process.lock().listed.contains(name)
    }

    pub fn has_started(&self, name: &str) -> bool {
        self.entries().contains_key(name)
    }

    pub fn note_refused_reload(&self, error: &FatalError) {
        self.process.lock().refused_reload = Some(RefusedReload {
            at_ms: Timestamp::now().as_millisecond(),
            why: printable(&error.message()),
        });
    }

    /// Whether [`Self::sample`] is still being called.
    pub fn is_supervised(&self) -> bool {
        self.process.lock().supervised_at.elapsed() < SUPERVISOR_HANGS_AFTER
    }

    pub fn has_open_page(&self) -> bool {
        let asked_at = self.process.lock().page_asked_at;
        asked_at.is_some_and(|at| at.elapsed() < PAGE_CLOSED_AFTER)
    }

    /// Takes the samples that are due.
    pub fn sample(&self) {
        self.process.lock().supervised_at = Instant::now();
        for entry in self.entries().values_mut() {
            if entry.sampled.at.elapsed() >= SAMPLE_EVERY {
                entry.take_sample();
            }
        }
    }

    /// Without their samples.
    pub fn reports(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<PipelineStatus> {
        self.entries()
            .values()
            .filter(|entry| is_wanted(&entry.plan.name))
            .map(|entry| entry.report(self.stuck_after))
            .collect()
    }

    /// Only the detailed pipelines have their samples, partitions and bad records, which for
    /// hundreds of pipelines come to megabytes.
    pub fn for_page(&self, is_detailed: impl Fn(&str) -> bool) -> PageStatus {
        let entries = self.entries();
        let report = |entry: &BoardEntry| {
            let mut report = entry.report(self.stuck_after);
            if is_detailed(&entry.plan.name) {
                report.samples.clone_from(&entry.samples);
            } else {
                report.observation.partitions.clear();
                report.observation.bad_records.clear();
            }
            report
        };
        let pipelines = entries.values().map(report).collect();
        let memory_bytes = resident_bytes();
        let mut process = self.process.lock();
        process.page_asked_at = Some(Instant::now());
        let listed = process.listed.iter();
        PageStatus {
            version: env!("CARGO_PKG_VERSION"),
            memory_bytes,
            refused_reload: process.refused_reload.clone(),
            not_started: listed
                .filter(|name| !entries.contains_key(*name))
                .cloned()
                .collect(),
            pipelines,
        }
    }
}

impl BoardEntry {
    fn is_gone(&self) -> bool {
        self.removed_at.is_some() && self.ended.is_some()
    }

    fn take_sample(&mut self) {
        let Observation { snapshot, lag, .. } = self.watch.observe();
        let count = RecordCount::now(snapshot.counters.records);
        let records_per_second = count.rate_since(self.sampled).round() as u64;
        self.sampled = count;
        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(RateSample {
            records_per_second,
            lag,
        });
    }

    fn report(&self, stuck_after: Duration) -> PipelineStatus {
        let observation = self.watch.observe();
        let (condition, problem) = match &self.ended {
            Some(Ok(())) => (Condition::Finished, None),
            Some(Err(error)) => (Condition::Failed, Some(failure_reason(error, &observation))),
            None if self
                .removed_at
                .is_some_and(|at| at.elapsed() >= stuck_after) =>
            {
                let why = "stuck: a reload has removed it, and it has not ended. One that takes \
                           its place waits for that";
                (Condition::Stuck, Some(why.to_owned()))
            }
            None => health(&observation, stuck_after.as_secs_f64()),
        };
        PipelineStatus {
            plan: self.plan.clone(),
            plan_lines: self.plan.lines(),
            started_at_ms: self.started_at_ms,
            condition,
            problem: problem.as_deref().map(printable),
            observation,
            records_per_second: self.samples.back().map(|last| last.records_per_second),
            samples: VecDeque::new(),
        }
    }
}

/// It begins with "stopped", once, and calls files by their names and not by their partitions.
fn failure_reason(error: &FatalError, observation: &Observation) -> String {
    let mut reason = error.message();
    for each in &observation.partitions {
        if let Some(file) = &each.file {
            let partition = Partition::new(&each.topic, each.partition);
            reason = reason.replace(&partition.to_string(), file);
        }
    }
    if reason.starts_with("stopped ") {
        reason
    } else {
        format!("stopped: {reason}")
    }
}

/// The condition of a running pipeline, and why it fails the health check, if it does.
fn health(observation: &Observation, stuck_after_seconds: f64) -> (Condition, Option<String>) {
    let Observation {
        snapshot,
        stalled_seconds,
        source_waiting_seconds,
        ..
    } = observation;
    if *stalled_seconds >= stuck_after_seconds {
        let why = match &snapshot.state {
            State::Waiting(why) => why,
            State::Starting => "it has not begun to read",
            _ if snapshot.in_flight > 0 => "a step or the sink does not answer",
            _ => "the source gives none of the records that it holds; see the log",
        };
        return (
            Condition::Stuck,
            Some(format!(
                "stuck for {}: {why}",
                span_text(stalled_seconds.floor())
            )),
        );
    }
    if let State::Waiting(why) = &snapshot.source
        && *source_waiting_seconds >= stuck_after_seconds
    {
        return (
            Condition::Waiting,
            Some(format!(
                "waiting for {}: {why}",
                span_text(source_waiting_seconds.floor())
            )),
        );
    }
    let condition = match snapshot.state {
        State::Starting => Condition::Starting,
        State::Waiting(_) => Condition::Waiting,
        State::Standby(_) => Condition::Standby,
        _ => Condition::Running,
    };
    (condition, None)
}

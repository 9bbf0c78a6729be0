//! The pipelines of this process, their health, and their last ten minutes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use offtake_core::text::{printable, span_text};
use offtake_runtime::{FatalError, Observation, PlanSummary, State, Watch};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use crate::progress::RecordCount;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 600;

/// Shared between the thread that supervises and those that answer requests.
#[derive(Clone)]
pub struct StatusBoard {
    entries: Arc<Mutex<BTreeMap<String, BoardEntry>>>,
    stuck_after: Duration,
}

struct BoardEntry {
    plan: PlanSummary,
    watch: Watch,
    /// As of the last sample.
    sampled: RecordCount,
    samples: VecDeque<RateSample>,
    ended: Option<Result<(), FatalError>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct RateSample {
    pub records_per_second: u64,
    lag: Option<u64>,
}

#[derive(Serialize)]
pub struct PipelineStatus {
    pub plan: PlanSummary,
    plan_lines: Vec<(&'static str, String)>,
    /// One of [`Self::CONDITIONS`].
    pub condition: &'static str,
    /// Why the health check fails.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub observation: Observation,
    /// One a second, the oldest first.
    pub samples: VecDeque<RateSample>,
}

impl PipelineStatus {
    pub const CONDITIONS: [&str; 7] = [
        "starting", "running", "waiting", "standby", "stuck", "failed", "finished",
    ];
}

impl StatusBoard {
    pub fn new(stuck_after: Duration) -> Self {
        Self {
            entries: Arc::default(),
            stuck_after,
        }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, BoardEntry>> {
        self.entries.lock()
    }

    pub fn add(&self, plan: PlanSummary, watch: Watch) {
        let entry = BoardEntry {
            plan,
            watch,
            sampled: RecordCount::now(0),
            samples: VecDeque::new(),
            ended: None,
        };
        self.entries().insert(entry.plan.name.clone(), entry);
    }

    pub fn end(&self, name: &str, error: Option<&FatalError>) {
        if let Some(entry) = self.entries().get_mut(name) {
            entry.ended = Some(error.cloned().map_or(Ok(()), Err));
        }
    }

    pub fn retain(&self, is_kept: impl Fn(&str) -> bool) {
        self.entries().retain(|name, _| is_kept(name));
    }

    /// Takes the samples that are due.
    pub fn sample(&self) {
        for entry in self.entries().values_mut() {
            if entry.sampled.at.elapsed() >= SAMPLE_EVERY {
                entry.take_sample();
            }
        }
    }

    pub fn reports(&self) -> Vec<PipelineStatus> {
        self.entries()
            .values()
            .map(|entry| entry.report(self.stuck_after))
            .collect()
    }
}

impl BoardEntry {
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
            Some(Ok(())) => ("finished", None),
            Some(Err(error)) => ("failed", Some(format!("stopped: {error}"))),
            None => health(&observation, stuck_after.as_secs_f64()),
        };
        PipelineStatus {
            plan: self.plan.clone(),
            plan_lines: self.plan.lines(),
            condition,
            problem: problem.as_deref().map(printable),
            observation,
            samples: self.samples.clone(),
        }
    }
}

/// The condition of a running pipeline, and why it fails the health check, if it does.
fn health(observation: &Observation, stuck_after_seconds: f64) -> (&'static str, Option<String>) {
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
            "stuck",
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
            "waiting",
            Some(format!(
                "waiting for {}: {why}",
                span_text(source_waiting_seconds.floor())
            )),
        );
    }
    let condition = match snapshot.state {
        State::Starting => "starting",
        State::Waiting(_) => "waiting",
        State::Standby(_) => "standby",
        _ => "running",
    };
    (condition, None)
}

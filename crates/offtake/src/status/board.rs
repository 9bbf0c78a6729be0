//! The pipelines of this process, their health, and their last ten minutes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::{printable, span_text};
use offtake_runtime::{FatalError, Observation, PlanSummary, State, Watch};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 600;

#[derive(Clone)]
pub struct Board {
    entries: Arc<Mutex<BTreeMap<String, Entry>>>,
    stuck_after: Duration,
}

struct Entry {
    plan: PlanSummary,
    watch: Watch,
    /// When the last sample was taken, and the count of records then.
    sampled: (Instant, u64),
    samples: VecDeque<Sample>,
    ended: Option<Result<(), FatalError>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    pub records_per_second: u64,
    lag: Option<u64>,
}

#[derive(Serialize)]
pub struct Report {
    pub plan: PlanSummary,
    plan_lines: Vec<(&'static str, String)>,
    /// One of [`Self::CONDITIONS`].
    pub condition: &'static str,
    /// Why the health check fails.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub observation: Observation,
    /// One a second, the oldest first.
    pub samples: VecDeque<Sample>,
}

impl Report {
    pub const CONDITIONS: [&str; 7] = ["starting", "running", "waiting", "standby", "stuck", "failed", "finished"];
}

impl Board {
    pub fn new(stuck_after: Duration) -> Self {
        Self { entries: Arc::default(), stuck_after }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock()
    }

    pub fn add(&self, plan: PlanSummary, watch: Watch) {
        let entry = Entry { plan, watch, sampled: (Instant::now(), 0), samples: VecDeque::new(), ended: None };
        self.entries().insert(entry.plan.name.clone(), entry);
    }

    pub fn end(&self, name: &str, failure: Option<&FatalError>) {
        if let Some(entry) = self.entries().get_mut(name) {
            entry.ended = Some(failure.cloned().map_or(Ok(()), Err));
        }
    }

    pub fn retain(&self, is_kept: impl Fn(&str) -> bool) {
        self.entries().retain(|name, _| is_kept(name));
    }

    /// Takes the samples that are due.
    pub fn sample(&self) {
        for entry in self.entries().values_mut().filter(|entry| entry.sampled.0.elapsed() >= SAMPLE_EVERY) {
            let Observation { snapshot, lag, .. } = entry.watch.observe();
            let (since, before) = std::mem::replace(&mut entry.sampled, (Instant::now(), snapshot.counters.records));
            let rate = (snapshot.counters.records - before) as f64 / since.elapsed().as_secs_f64();
            if entry.samples.len() == SAMPLES_KEPT {
                entry.samples.pop_front();
            }
            entry.samples.push_back(Sample { records_per_second: rate.round() as u64, lag });
        }
    }

    pub fn reports(&self) -> Vec<Report> {
        self.entries().values().map(|entry| entry.report(self.stuck_after)).collect()
    }
}

impl Entry {
    fn report(&self, stuck_after: Duration) -> Report {
        let observation = self.watch.observe();
        let (condition, problem) = match (&self.ended, &observation.snapshot.state) {
            (Some(Ok(())), _) => ("finished", None),
            (Some(Err(failure)), _) => ("failed", Some(format!("stopped: {failure}"))),
            (None, state) if observation.stalled_seconds >= stuck_after.as_secs_f64() => {
                let why = match state {
                    State::Waiting(why) => why,
                    State::Starting => "it has not begun to read",
                    _ if observation.snapshot.in_flight > 0 => "a step or the sink does not answer",
                    _ => "the source gives none of the records that it holds; see the log",
                };
                ("stuck", Some(format!("stuck for {}: {why}", span_text(observation.stalled_seconds.floor()))))
            }
            (None, _)
                if let State::Waiting(why) = &observation.snapshot.source
                    && observation.source_waiting_seconds >= stuck_after.as_secs_f64() =>
            {
                (
                    "waiting",
                    Some(format!("waiting for {}: {why}", span_text(observation.source_waiting_seconds.floor()))),
                )
            }
            (None, State::Starting) => ("starting", None),
            (None, State::Waiting(_)) => ("waiting", None),
            (None, State::Standby(_)) => ("standby", None),
            (None, _) => ("running", None),
        };
        Report {
            plan: self.plan.clone(),
            plan_lines: self.plan.lines(),
            condition,
            problem: problem.as_deref().map(printable),
            observation,
            samples: self.samples.clone(),
        }
    }
}

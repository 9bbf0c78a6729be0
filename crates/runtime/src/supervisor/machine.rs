//! Every decision of supervision. The machine is given the time and never waits, so tests can drive
//! it with a simulated clock and simulated pipelines.
//!
//! A pipeline goes from `waiting` to `active` to `reports`, and only a reload makes it wait again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_engine::{Counters, Snapshot};

use super::options::SupervisorOptions;
use super::report::{Reloaded, RunReport, RunResult};
use crate::ResetTarget;

/// A pipeline as one version of a file defines it.
///
/// Names are unique within a file. Two pipelines are equal if they would run alike, so a reload can
/// leave the older one running. No method blocks.
pub(super) trait Supervised: Clone + PartialEq {
    type Run: RunHandle;

    fn name(&self) -> &str;

    /// Whether this pipeline may go on from the positions of `other`. It must be true if their
    /// names are equal.
    fn may_continue(&self, other: &Self) -> bool;

    /// Whether this pipeline may write what `other` reads.
    fn feeds(&self, other: &Self) -> bool;

    /// A start that fails is a run that fails.
    fn start(&self, options: StartOptions) -> Self::Run;

    /// Makes the commands that `error` suggests address this pipeline in its version of the file.
    fn complete_commands(&self, error: FatalError) -> FatalError;
}

/// A pipeline that has been started. No method blocks, and dropping the handle leaves the pipeline
/// running.
pub(super) trait RunHandle {
    /// May be called more than once. The run may take any time to obey, or never do so.
    fn request_stop(&self);

    /// Once true, it stays true, and the run writes nothing more.
    fn is_finished(&self) -> bool;

    fn snapshot(&self) -> Snapshot;

    /// Called only once [`Self::is_finished`].
    fn into_result(self) -> Result<(), FatalError>;
}

#[derive(Clone, Copy)]
pub(super) struct StartOptions {
    pub until_end: bool,
    pub until_ms: Option<i64>,
    pub start_over: Option<ResetTarget>,
    /// Whether a pipeline of this name has run before.
    pub is_restart: bool,
}

/// What a poll does, told as it happens.
pub(super) enum Transition<'a, P: Supervised> {
    Starting(&'a P),
    Started(&'a P, &'a P::Run),
    Finished(&'a RunReport),
}

pub(super) struct Machine<P: Supervised> {
    options: SupervisorOptions,
    /// The pipelines of the latest file.
    listed: Vec<P>,
    /// In the file's order.
    waiting: Vec<P>,
    /// No two have the same name.
    active: Vec<ActiveRun<P>>,
    /// The latest run of each name.
    reports: BTreeMap<String, RunReport>,
    stop: Option<StopRequest>,
}

struct ActiveRun<P: Supervised> {
    pipeline: P,
    handle: P::Run,
    started_at: Instant,
    /// A reload has asked it to stop. That cannot be taken back, even if the next reload lists it
    /// again.
    is_retiring: bool,
}

/// Not an `Instant` for the deadline, since adding a very long timeout to one would overflow.
struct StopRequest {
    at: Instant,
    timeout: Duration,
}

impl<P: Supervised> Machine<P> {
    pub fn new(pipelines: &[P], options: SupervisorOptions) -> Self {
        Self {
            options,
            listed: pipelines.to_vec(),
            waiting: pipelines.to_vec(),
            active: Vec::new(),
            reports: BTreeMap::new(),
            stop: None,
        }
    }

    /// `None` during a stop, which no reload changes.
    pub fn reload(&mut self, pipelines: &[P]) -> Option<Reloaded> {
        if self.is_stopping() {
            return None;
        }
        self.options.start_over = None;
        for run in &mut self.active {
            if !pipelines.contains(&run.pipeline) {
                run.handle.request_stop();
                run.is_retiring = true;
            }
        }
        self.listed = pipelines.to_vec();
        self.waiting = pipelines
            .iter()
            .filter(|pipeline| !self.keeps_running(pipeline))
            .cloned()
            .collect();
        // A failure that a reload has removed from the file no longer decides the result.
        self.reports
            .retain(|name, _| pipelines.iter().any(|pipeline| pipeline.name() == name));
        let to_stop = self.active.iter().filter(|run| run.is_retiring).count();
        Some(Reloaded {
            to_stop,
            to_start: self.waiting.len(),
        })
    }

    fn keeps_running(&self, pipeline: &P) -> bool {
        self.active
            .iter()
            .any(|run| !run.is_retiring && run.pipeline == *pipeline)
    }

    /// The first call asks every run to stop, and the second ends the waiting for them.
    pub fn stop(&mut self, now: Instant) {
        if let Some(stop) = &mut self.stop {
            stop.timeout = Duration::ZERO;
            return;
        }
        for run in &self.active {
            run.handle.request_stop();
        }
        self.stop = Some(StopRequest {
            at: now,
            timeout: self.options.stop_timeout,
        });
    }

    pub fn poll(&mut self, now: Instant, observe: &mut impl FnMut(Transition<'_, P>)) {
        if self.is_stopping() {
            self.cancel_waiting(observe);
        }
        let finished: Vec<_> = self
            .active
            .extract_if(.., |run| run.handle.is_finished())
            .collect();
        for run in finished {
            let report = self.join(run, now);
            self.record(report, observe);
        }
        while let Some(index) = self.next_to_start() {
            let pipeline = self.waiting.remove(index);
            self.start(pipeline, now, observe);
        }
        if self.is_past_deadline(now) {
            for run in std::mem::take(&mut self.active) {
                self.record(run.report(RunResult::Abandoned, now), observe);
            }
        }
    }

    fn is_past_deadline(&self, now: Instant) -> bool {
        self.stop
            .as_ref()
            .is_some_and(|stop| now.saturating_duration_since(stop.at) >= stop.timeout)
    }

    /// Under `until_end`, a pipeline that never started has left work undone, so it gets a report.
    fn cancel_waiting(&mut self, observe: &mut impl FnMut(Transition<'_, P>)) {
        let cancelled = std::mem::take(&mut self.waiting);
        if !self.options.has_end() {
            return;
        }
        for pipeline in cancelled {
            let report = RunReport {
                name: pipeline.name().to_owned(),
                result: RunResult::NotStarted,
                counters: Counters::default(),
                elapsed: Duration::ZERO,
                reached_end: false,
            };
            self.record(report, observe);
        }
    }

    fn join(&self, run: ActiveRun<P>, now: Instant) -> RunReport {
        let mut report = run.report(RunResult::Succeeded, now);
        if let Err(error) = run.handle.into_result() {
            // The user will run the suggested commands on the file as it is now, which may have
            // more pipelines.
            let current = self
                .listed
                .iter()
                .find(|listed| listed.name() == report.name)
                .unwrap_or(&run.pipeline);
            report.result = RunResult::Failed(current.complete_commands(error));
        }
        report
    }

    fn record(&mut self, report: RunReport, observe: &mut impl FnMut(Transition<'_, P>)) {
        observe(Transition::Finished(&report));
        self.reports.insert(report.name.clone(), report);
    }

    fn next_to_start(&self) -> Option<usize> {
        let ready = self
            .waiting
            .iter()
            .position(|pipeline| self.is_ready(pipeline));
        let is_deadlocked = ready.is_none() && self.active.is_empty() && !self.waiting.is_empty();
        // Pipelines that feed each other go in the file's order.
        if is_deadlocked { Some(0) } else { ready }
    }

    fn is_ready(&self, pipeline: &P) -> bool {
        let active = || self.active.iter().map(|run| &run.pipeline);
        if active().any(|other| pipeline.may_continue(other)) {
            return false;
        }
        // A pipeline's end is known only once those that feed it have finished.
        let is_fed = || {
            active()
                .chain(&self.waiting)
                .any(|other| other != pipeline && other.feeds(pipeline))
        };
        !(self.options.has_end() && is_fed())
    }

    fn start(&mut self, pipeline: P, now: Instant, observe: &mut impl FnMut(Transition<'_, P>)) {
        observe(Transition::Starting(&pipeline));
        let handle = pipeline.start(StartOptions {
            until_end: self.options.until_end,
            until_ms: self.options.until_ms,
            start_over: self.options.start_over,
            is_restart: self.reports.contains_key(pipeline.name()),
        });
        observe(Transition::Started(&pipeline, &handle));
        self.active.push(ActiveRun {
            pipeline,
            handle,
            started_at: now,
            is_retiring: false,
        });
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.active.is_empty() && self.waiting.is_empty()
    }

    pub fn snapshots(&self) -> impl Iterator<Item = (&str, Snapshot)> {
        self.active
            .iter()
            .map(|run| (run.pipeline.name(), run.handle.snapshot()))
    }

    pub fn reports(&self) -> impl Iterator<Item = &RunReport> {
        self.reports.values()
    }

    pub fn result(&self) -> Result<(), FatalError> {
        match self
            .reports()
            .filter_map(RunReport::error)
            .max_by_key(|error| error.kind())
        {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl<P: Supervised> ActiveRun<P> {
    fn report(&self, result: RunResult, now: Instant) -> RunReport {
        let Snapshot {
            counters,
            reached_end,
            ..
        } = self.handle.snapshot();
        let elapsed = now.saturating_duration_since(self.started_at);
        RunReport {
            name: self.pipeline.name().to_owned(),
            result,
            counters,
            elapsed,
            reached_end,
        }
    }
}

//! Runs a file's pipelines side by side, and answers signals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::MultiProgress;
use offtake_core::text::{counted, grouped};
use offtake_runtime::{Counters, FatalError, Pipeline, PipelineFile, ResetTarget, RunOptions, Running, Snapshot};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::{Ended, FileArguments};
use crate::output;
use crate::progress::{Progress, oddities};
use crate::status::{self, Board};

/// Under the ten seconds that container runtimes allow.
pub const STOP_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Stop at the last stable offsets seen at the start
    #[arg(long, visible_alias = "quit-at-eof")]
    until_end: bool,
    /// Pass over the saved positions, and start at the oldest records
    #[arg(long, group = "reset")]
    force_reset_earliest: bool,
    /// Pass over the saved positions, and start at the end
    #[arg(long, group = "reset")]
    force_reset_latest: bool,
    /// Pass over the saved positions, and start at this time: milliseconds since 1970, or RFC 3339
    #[arg(long, group = "reset", value_name = "TIME", value_parser = ResetTarget::time)]
    force_reset_timestamp: Option<ResetTarget>,
    /// Serve a status page, /metrics and /healthz. A bare port is on loopback
    #[arg(long, value_name = "[HOST:]PORT", value_parser = status::address)]
    listen: Option<String>,
    /// How long a pipeline may get nowhere before /healthz fails
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = patience)]
    stuck_after: Duration,
}

fn patience(text: &str) -> Result<Duration, &'static str> {
    offtake_config::parse_span(text).filter(|span| span.as_secs() >= 2).ok_or("give 2 s or more, like `30s` or `5m`")
}

struct Active {
    pipeline: Pipeline,
    running: Running,
    progress: Progress,
}

struct Finished {
    counters: Counters,
    seconds: f64,
    failure: Option<FatalError>,
    reached_end: bool,
}

struct Supervisor<'a> {
    arguments: &'a Arguments,
    screen: &'a MultiProgress,
    active: Vec<Active>,
    /// To be started, each as soon as no pipeline of its name is active.
    waiting: Vec<Pipeline>,
    /// Asked to stop by a reload.
    retiring: BTreeSet<String>,
    finished: BTreeMap<String, Finished>,
    stdout_has_data: bool,
    /// Where pipelines start over. A reload ends that.
    reset: Option<ResetTarget>,
    board: Option<Board>,
}

pub fn run(arguments: &Arguments, json: bool, screen: &MultiProgress) -> Result<(), Ended> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])
        .map_err(|error| FatalError::failed(format!("cannot listen for signals: {error}")))?;
    let mut supervisor = Supervisor {
        arguments,
        screen,
        active: Vec::new(),
        waiting: Vec::new(),
        retiring: BTreeSet::new(),
        finished: BTreeMap::new(),
        stdout_has_data: false,
        reset: arguments
            .force_reset_timestamp
            .or(arguments.force_reset_earliest.then_some(ResetTarget::EARLIEST))
            .or(arguments.force_reset_latest.then_some(ResetTarget::LATEST)),
        board: None,
    };
    supervisor.adopt(&arguments.file.load(json)?);
    if let Some(address) = &arguments.listen {
        status::serve(address, supervisor.board.insert(Board::new(arguments.stuck_after)).clone())?;
    }
    let mut deadline = None;
    while supervisor.tend() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        std::thread::sleep(Duration::from_millis(if arguments.until_end || deadline.is_some() { 10 } else { 100 }));
        for signal in signals.pending() {
            match (signal, deadline) {
                (SIGHUP, None) => supervisor.reload(),
                // Past a limit on file sizes the write fails, and is waited out like a full disk.
                (SIGHUP | SIGXFSZ, _) => {}
                (_, Some(_)) => deadline = Some(Instant::now()),
                (_, None) => {
                    tracing::info!("stopping: committing what is in flight");
                    supervisor.give_up_waiting();
                    supervisor.active.iter().for_each(|active| active.running.stop());
                    deadline = Some(Instant::now() + STOP_DEADLINE);
                }
            }
        }
    }
    supervisor.conclude(json)
}

impl Supervisor<'_> {
    /// Makes the running pipelines those of `file`, leaving alone the ones that have not changed.
    fn adopt(&mut self, file: &PipelineFile) {
        super::log(file.warnings());
        for active in self.active.iter().filter(|active| !file.pipelines().contains(&active.pipeline)) {
            active.running.stop();
            self.retiring.insert(active.pipeline.name().to_owned());
        }
        let runs_on = |pipeline: &Pipeline| {
            !self.retiring.contains(pipeline.name()) && self.active.iter().any(|active| active.pipeline == *pipeline)
        };
        self.waiting = file.pipelines().iter().filter(|pipeline| !runs_on(pipeline)).cloned().collect();
        // A failure that a reload has removed from the file no longer decides the exit code.
        let is_listed = |name: &str| file.pipelines().iter().any(|pipeline| pipeline.name() == name);
        self.finished.retain(|name, _| is_listed(name));
        self.board.iter().for_each(|board| board.retain(is_listed));
    }

    fn reload(&mut self) {
        match self.arguments.file.try_load() {
            Ok(file) => {
                self.reset = None;
                self.adopt(&file);
                tracing::info!("reloaded the file: {} to stop, {} to start", self.retiring.len(), self.waiting.len());
            }
            Err(faults) => {
                super::log(faults.diagnostics());
                tracing::error!("the file has faults, so the reload changes nothing");
            }
        }
    }

    /// For a stop. Under `--until-end`, a pipeline that never started is part of the summary.
    fn give_up_waiting(&mut self) {
        for pipeline in std::mem::take(&mut self.waiting).iter().filter(|_| self.arguments.until_end) {
            tracing::warn!(pipeline = pipeline.name(), "incomplete: it was stopped before it had started");
            let finished = Finished { counters: Counters::default(), seconds: 0.0, failure: None, reached_end: false };
            self.finished.insert(pipeline.name().to_owned(), finished);
        }
    }

    /// Returns whether any pipeline is still at work.
    fn tend(&mut self) -> bool {
        for active in self.active.extract_if(.., |active| active.running.is_finished()).collect::<Vec<_>>() {
            self.finish(active, |running| running.wait().err().map(FatalError::from));
        }
        while let Some(index) = self.next_to_start() {
            let pipeline = self.waiting.remove(index);
            for (label, line) in pipeline.summary().lines() {
                tracing::info!(pipeline = pipeline.name(), "{label}: {line}");
            }
            self.stdout_has_data |= pipeline.writes_to_stdout();
            let options = RunOptions::default()
                .until_end(self.arguments.until_end)
                .start_over(self.reset)
                .restart(self.finished.contains_key(pipeline.name()));
            let running = pipeline.start(options);
            self.board.iter().for_each(|board| board.add(pipeline.summary(), running.watch()));
            self.active.push(Active { running, progress: Progress::new(self.screen, pipeline.name()), pipeline });
        }
        self.active.iter_mut().for_each(|active| active.progress.update(&active.running.snapshot()));
        self.board.iter().for_each(Board::sample);
        !self.active.is_empty()
    }

    /// Under `--until-end`, a pipeline's end is known only once those that feed it have finished.
    fn next_to_start(&self) -> Option<usize> {
        let active = || self.active.iter().map(|active| &active.pipeline);
        let is_ready = |pipeline: &Pipeline| {
            let is_fed = active().chain(&self.waiting).any(|other| other != pipeline && other.feeds(pipeline));
            active().all(|other| !pipeline.may_continue(other)) && !(self.arguments.until_end && is_fed)
        };
        // Pipelines that feed each other go in the file's order.
        self.waiting.iter().position(is_ready).or((self.active.is_empty() && !self.waiting.is_empty()).then_some(0))
    }

    fn finish(
        &mut self,
        Active { pipeline, running, progress }: Active,
        end: impl FnOnce(Running) -> Option<FatalError>,
    ) {
        let Snapshot { counters, reached_end, .. } = running.snapshot();
        let (name, seconds) = (pipeline.name(), progress.started.elapsed().as_secs_f64());
        drop(progress);
        let failure = end(running);
        if failure.is_none() || counters.records > 0 {
            let rate = grouped((counters.records as f64 / seconds) as u64);
            tracing::info!(
                pipeline = name,
                "{} from {} in {seconds:.1} s ({rate}/s){}{}",
                counted(counters.rows, "row"),
                counted(counters.records, "record"),
                oddities(&counters),
                if self.arguments.until_end && !reached_end {
                    "; incomplete: it was stopped before the end"
                } else {
                    ""
                }
            );
        }
        if let Some(failure) = &failure {
            tracing::error!(pipeline = name, "{failure}");
        }
        self.retiring.remove(name);
        self.board.iter().for_each(|board| board.end(name, failure.as_ref()));
        self.finished.insert(name.to_owned(), Finished { counters, seconds, failure, reached_end });
    }

    fn conclude(mut self, json: bool) -> Result<(), Ended> {
        for active in std::mem::take(&mut self.active) {
            tracing::warn!(
                pipeline = active.pipeline.name(),
                "not waiting any longer for the last commit; the next run goes on from what is saved"
            );
            self.finish(active, |_| None);
        }
        if json && !self.stdout_has_data {
            let report = |(name, finished): (&String, &Finished)| {
                let mut report = json!({"name": name, "seconds": finished.seconds, "error": finished.failure.as_ref().map(FatalError::message)});
                report["complete"] =
                    json!(self.arguments.until_end.then_some(finished.reached_end && finished.failure.is_none()));
                json!(finished.counters)
                    .as_object()
                    .into_iter()
                    .flatten()
                    .for_each(|(counter, count)| report[counter] = count.clone());
                report
            };
            output::json(&json!({"pipelines": self.finished.iter().map(report).collect::<Vec<_>>()}));
        }
        Ended::after(self.finished.values().filter_map(|finished| Some(finished.failure.as_ref()?.kind())))
    }
}

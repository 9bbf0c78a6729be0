//! `run`: passes signals to the runtime's supervisor, and shows what it does in the log, as
//! progress bars and on the status page.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::MultiProgress;
use jiff::Timestamp;
use offtake_core::Start;
use offtake_core::text::{counted, grouped};
use offtake_runtime::supervisor::{
    Reloaded, RunReport, RunResult, Supervisor, SupervisorEvent, SupervisorOptions,
};
use offtake_runtime::{FatalError, PipelineFile, ResetTarget};
use serde_json::{Value as Json, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::CommandError;
use super::pipeline_file::{PipelineSelection, log_diagnostics};
use crate::progress::{ProgressDisplay, nonzero_counts};
use crate::status::{self, StatusBoard};
use crate::{output, signals};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For when someone is waiting for the process to end.
const SHORT_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Long enough for a status page to ask again, also in a tab whose timers the browser slows down.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: PipelineSelection,
    /// Stop at the last stable offsets seen at the start
    #[arg(long, visible_alias = "quit-at-eof")]
    until_end: bool,
    /// As --until-end, but stop before each partition's first record at or after this time:
    /// milliseconds since 1970, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    until: Option<Timestamp>,
    /// Pass over the saved positions, and start at the oldest records
    #[arg(long, group = "reset")]
    force_reset_earliest: bool,
    /// Pass over the saved positions, and start at the end
    #[arg(long, group = "reset")]
    force_reset_latest: bool,
    /// Pass over the saved positions, and start at this time: milliseconds since 1970, or RFC 3339
    #[arg(long, group = "reset", value_name = "TIME", value_parser = ResetTarget::time)]
    force_reset_timestamp: Option<ResetTarget>,
    /// Serve a status page, /metrics, /healthz and /livez. A bare port is on loopback
    #[arg(long, value_name = "[HOST:]PORT", value_parser = status::parse_address)]
    listen: Option<String>,
    /// How long a pipeline may get nowhere before /healthz fails
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_stuck_after)]
    stuck_after: Duration,
}

fn parse_stuck_after(text: &str) -> Result<Duration, &'static str> {
    offtake_config::parse_span(text)
        .filter(|span| span.as_secs() >= 2)
        .ok_or("give 2 s or more, like `30s` or `5m`")
}

fn parse_until(text: &str) -> Result<Timestamp, &'static str> {
    let time = match offtake_config::parse_start(text) {
        Some(Start::Offset(millis) | Start::Time(millis)) => {
            Timestamp::from_millisecond(millis).ok()
        }
        _ => None,
    };
    time.ok_or(
        "give milliseconds since 1970, or a time with its zone, such as 2026-01-31T12:00:00Z",
    )
}

impl Arguments {
    fn supervisor_options(&self) -> SupervisorOptions {
        let mut options = SupervisorOptions::default();
        options.until_end = self.until_end;
        options.until_ms = self.until.map(Timestamp::as_millisecond);
        options.start_over = if self.force_reset_earliest {
            Some(ResetTarget::EARLIEST)
        } else if self.force_reset_latest {
            Some(ResetTarget::LATEST)
        } else {
            self.force_reset_timestamp
        };
        options
    }
}

pub fn run(
    arguments: &Arguments,
    json: bool,
    progress_bars: &MultiProgress,
) -> Result<(), CommandError> {
    let mut signals = signals::listen(&[SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    let mut file = arguments.file.load(json)?;
    log_diagnostics(file.warnings());
    if let Some(until) = arguments.until {
        log_time_limit(until);
    }
    let options = arguments.supervisor_options();
    let mut supervisor = Supervisor::new(&file, options);
    let mut view = RunView::new(arguments, &file, progress_bars)?;
    loop {
        supervisor.poll(|event| view.show(event));
        view.refresh(&supervisor);
        if supervisor.is_finished() {
            break;
        }
        let ends_soon = options.has_end() || supervisor.is_stopping();
        std::thread::sleep(if ends_soon {
            SHORT_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        });
        for signal in signals.pending() {
            match signal {
                SIGHUP if !supervisor.is_stopping() => {
                    reload(&arguments.file, &mut file, &mut supervisor, &view)
                }
                SIGTERM | SIGINT => stop(&mut supervisor),
                _ => {}
            }
        }
    }
    if json && !view.stdout_has_data {
        let reports: Vec<_> = supervisor
            .reports()
            .map(|report| json_report(report, options.has_end()))
            .collect();
        output::json(&json!({"pipelines": reports}));
    }
    let result = supervisor.result();
    if let Some(board) = &view.board
        && !supervisor.is_stopping()
        && (result.is_err() || board.has_open_page())
    {
        linger(&mut signals);
    }
    result.map_err(|error| CommandError::Reported(error.kind()))
}

fn log_time_limit(until: Timestamp) {
    if until > Timestamp::now() {
        tracing::warn!(
            "{until} is in the future, and is not waited for: this run reads only what Kafka holds now"
        );
    } else {
        tracing::info!("each partition ends before its first record at or after {until}");
    }
}

/// Gives an open status page the time to learn how the pipelines have ended.
fn linger(signals: &mut Signals) {
    let began = Instant::now();
    let is_stop = |signal| matches!(signal, SIGTERM | SIGINT);
    while began.elapsed() < LINGER && !signals.pending().any(is_stop) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn reload(
    selection: &PipelineSelection,
    file: &mut PipelineFile,
    supervisor: &mut Supervisor,
    view: &RunView<'_>,
) {
    *file = match selection.load_again(file) {
        Ok(file) => file,
        Err(error) => {
            tracing::error!("the reload changes nothing: {error}");
            if let Some(board) = &view.board {
                board.note_refused_reload(&error);
            }
            return;
        }
    };
    log_diagnostics(file.warnings());
    let Some(Reloaded {
        to_stop, to_start, ..
    }) = supervisor.reload(file)
    else {
        return;
    };
    if let Some(board) = &view.board {
        board.list(file);
    }
    let what = if file.is_folder() { "folder" } else { "file" };
    tracing::info!("reloaded the {what}: {to_stop} to stop, {to_start} to start");
}

fn stop(supervisor: &mut Supervisor) {
    if !supervisor.is_stopping() {
        tracing::info!("stopping: committing what is in flight");
    }
    supervisor.stop();
}

/// All that the user sees of the pipelines while they run.
struct RunView<'a> {
    until_end: bool,
    progress_bars: &'a MultiProgress,
    /// Of the running pipelines, by name.
    progress: BTreeMap<String, ProgressDisplay>,
    board: Option<StatusBoard>,
    /// A JSON report would get mixed up with it.
    stdout_has_data: bool,
}

impl<'a> RunView<'a> {
    /// Starts the status server, if there is to be one.
    fn new(
        arguments: &Arguments,
        file: &PipelineFile,
        progress_bars: &'a MultiProgress,
    ) -> Result<Self, FatalError> {
        let board = match &arguments.listen {
            Some(address) => Some(status::serve(
                address,
                StatusBoard::new(file, arguments.stuck_after),
            )?),
            None => None,
        };
        Ok(Self {
            until_end: arguments.supervisor_options().has_end(),
            progress_bars,
            progress: BTreeMap::new(),
            board,
            stdout_has_data: false,
        })
    }

    fn show(&mut self, event: SupervisorEvent<'_>) {
        match event {
            SupervisorEvent::Starting(pipeline) => {
                for (label, line) in pipeline.summary().lines() {
                    tracing::info!(pipeline = pipeline.name(), "{label}: {line}");
                }
            }
            SupervisorEvent::Started {
                pipeline, watch, ..
            } => {
                let name = pipeline.name();
                self.stdout_has_data |= pipeline.writes_to_stdout();
                self.progress.insert(
                    name.to_owned(),
                    ProgressDisplay::new(self.progress_bars, name),
                );
                if let Some(board) = &self.board {
                    board.add(pipeline.summary(), watch);
                }
            }
            SupervisorEvent::Finished(report) => self.show_end(report),
            _ => {}
        }
    }

    fn show_end(&mut self, report: &RunReport) {
        let name = report.name.as_str();
        if report.result == RunResult::NotStarted {
            tracing::warn!(
                pipeline = name,
                "incomplete: it was stopped before it had started"
            );
            return;
        }
        self.progress.remove(name);
        if report.result == RunResult::Abandoned {
            tracing::warn!(
                pipeline = name,
                "not waiting any longer for the last commit; the next run goes on from what is \
                 saved"
            );
        }
        if report.error().is_none() || report.counters.records > 0 {
            self.log_totals(report);
        }
        if let Some(error) = report.error() {
            tracing::error!(pipeline = name, "{error}");
        }
        if let Some(board) = &self.board {
            board.end(name, report.error());
        }
    }

    fn log_totals(
        &self,
        RunReport {
            name,
            counters,
            elapsed,
            reached_end,
            ..
        }: &RunReport,
    ) {
        let seconds = elapsed.as_secs_f64();
        let rate = grouped((counters.records as f64 / seconds) as u64);
        let is_incomplete = self.until_end && !reached_end;
        tracing::info!(
            pipeline = name.as_str(),
            "{} from {} in {seconds:.1} s ({rate}/s){}{}",
            counted(
                counters.rows_inserted + counters.rows_updated + counters.rows_deleted,
                "row"
            ),
            counted(counters.records, "record"),
            nonzero_counts(counters),
            if is_incomplete {
                "; incomplete: it was stopped before the end"
            } else {
                ""
            }
        );
    }

    fn refresh(&mut self, supervisor: &Supervisor) {
        for (name, snapshot) in supervisor.snapshots() {
            if let Some(progress) = self.progress.get_mut(name) {
                progress.update(&snapshot);
            }
        }
        if let Some(board) = &self.board {
            board.sample();
        }
    }
}

fn json_report(report: &RunReport, until_end: bool) -> Json {
    let is_complete = report.reached_end && report.error().is_none();
    let mut fields = json!({
        "name": report.name,
        "seconds": report.elapsed.as_secs_f64(),
        "error": report.error().map(FatalError::message),
        "complete": until_end.then_some(is_complete),
    });
    if let Json::Object(counters) = json!(report.counters) {
        for (name, count) in counters {
            fields[name] = count;
        }
    }
    fields
}

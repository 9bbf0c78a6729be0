//! A program written against the first release of this crate. It has to compile and pass with every
//! later one.
//!
//! It uses every item, method, field and trait implementation of that release, in the ways that an
//! addition or a change would break: struct literals, patterns without `..`, matches without a
//! wildcard, and function pointers. So never adapt it to a change of the API, and use nothing newer
//! here.

// Signatures are spelled out in full, since that is what pins them.
#![allow(clippy::type_complexity)]

use std::error::Error;
use std::fmt::{Debug, Display};
use std::ops::Add;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use offtake_runtime::{
    Audit, Cause, CommitTimes, Counters, Diagnostic, Discrepancy, DiscrepancyKind, Failure,
    FailureKind, Faults, Findings, HistoryLine, Init, LoadOptions, Observation, PartitionOffsets,
    PartitionProgress, Pipeline, PipelineFile, Place, PlanSummary, Preview, PreviewedRow,
    PreviewedTable, RecentBadRecord, Record, Reject, Replayed, Reset, ResetLine, ResetTarget,
    RunOptions, Running, Severity, Snapshot, SourceView, State, Tool, Watch,
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// Compiles only if each type has these traits.
macro_rules! implement {
    ($($type:ty),+: [$($bounds:tt)+]) => {
        const _: () = {
            const fn has<T: $($bounds)+>() {}
            $(has::<$type>();)+
        };
    };
}

implement!(
    Audit, Cause, CommitTimes, Counters, Diagnostic, Discrepancy, DiscrepancyKind, Findings, HistoryLine, Observation,
    PartitionOffsets, PartitionProgress, Place, PlanSummary, Preview, PreviewedRow, PreviewedTable, RecentBadRecord,
    Reject, Replayed, ResetLine, Severity, Snapshot, State:
    [Clone + Debug + Serialize + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static]
);
implement!(
    Failure, FailureKind, Faults, Init, LoadOptions, Record<'static>, Reset, ResetTarget, RunOptions, Tool:
    [Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static]
);
implement!(Pipeline, PipelineFile: [Clone + Debug + UnwindSafe + RefUnwindSafe]);
implement!(Pipeline, PipelineFile, Running, SourceView, Watch: [Send + Sync + Unpin + 'static]);
implement!(Watch: [Clone]);
implement!(
    Counters, DiscrepancyKind, FailureKind, Record<'static>, Replayed, ResetTarget, RunOptions, Severity, Tool: [Copy]
);
implement!(Audit, CommitTimes, Counters, Findings, Init, LoadOptions, Replayed, RunOptions, Snapshot, State: [Default]);
implement!(Counters, Diagnostic, DiscrepancyKind, Failure, FailureKind, Severity, State, Tool: [Eq]);
implement!(Pipeline: [PartialEq]);
implement!(FailureKind: [Ord]);
implement!(Failure, Faults: [Error]);
implement!(Place: [Display]);
implement!(ResetTarget: [FromStr<Err = Failure>]);
implement!(Tool: [FromStr<Err = Failure>]);
implement!(Counters: [Add<Output = Counters>]);

/// Compiles only if the struct has these fields, of exactly these types.
macro_rules! fields {
    ($($type:ty { $($field:ident: $field_type:ty),+ $(,)? })+) => {
        $($(const _: fn(&mut $type) -> *mut $field_type = |value| &raw mut value.$field;)+)+
    };
}

fields! {
    Audit { read: u64, dead_letters: u64, rejected: u64, filtered: u64, gap_offsets: u64, findings: Findings }
    Cause { cause: String, letters: u64, first: Reject }
    CommitTimes { within: [u64; 10], count: u64, seconds: f64 }
    Counters {
        records: u64, rows: u64, dead_letters: u64, skipped: u64, tombstones: u64, unknown_fields: u64,
        gap_offsets: u64, commits: u64, retries: u64,
    }
    Diagnostic { severity: Severity, file: String, line: usize, column: usize, message: String, remedy: String }
    Discrepancy { kind: DiscrepancyKind, topic: String, partition: i32, offset: i64 }
    Failure { kind: FailureKind, message: String }
    Findings {
        expected: u64, found: u64, missing: u64, doubled: u64, changed: u64, unexplained: u64,
        records: Vec<Discrepancy>, unchecked: Vec<String>,
    }
    HistoryLine {
        at: String, kind: String, topic: String, partition: i32, from_offset: i64, to_offset: i64, records: i64,
        bad_records: i64,
    }
    Init {
        topic: String, brokers: String, properties: Vec<(String, String)>, registry: Option<String>,
        url: Option<String>, sqlite: Option<String>, table: Option<String>, records: usize,
    }
    LoadOptions { data_dir: Option<PathBuf>, tool: Option<Tool>, parameters: Vec<(String, String)> }
    Observation {
        snapshot: Snapshot, lag: Option<u64>, lag_seconds: Option<f64>, retention_seconds_left: Option<f64>,
        stalled_seconds: f64, partitions: Vec<PartitionProgress>, commit_times: CommitTimes,
        bad_records: Vec<RecentBadRecord>,
    }
    PartitionOffsets {
        topic: String, partition: i32, position: Option<i64>, earliest: i64, end: i64, lag: Option<i64>,
        problem: Option<&'static str>,
    }
    PartitionProgress {
        topic: String, partition: i32, position: i64, end: Option<i64>, lag: Option<u64>, lag_seconds: Option<f64>,
        retention_seconds_left: Option<f64>,
    }
    Place { topic: String, partition: i32, offset: i64 }
    PlanSummary {
        name: String, strategy: &'static str, delivery: &'static str, positions: &'static str, group: Option<String>,
        joins_group: bool, source: String, sink: String, on_error: &'static str, dead_letters: Option<String>,
    }
    Preview { records: usize, tables: Vec<PreviewedTable>, rejects: Vec<Reject> }
    PreviewedRow { place: Place, is_delete: bool, values: Map<String, Value> }
    PreviewedTable { table: String, columns: Vec<String>, new_columns: Vec<String>, rows: Vec<PreviewedRow> }
    RecentBadRecord { at_ms: u64, topic: String, partition: i32, offset: i64, error: String, value: Option<String> }
    Record<'static> {
        topic: &'static str, partition: i32, offset: i64, timestamp_ms: Option<i64>, key: Option<&'static [u8]>,
        value: &'static [u8],
    }
    Reject { place: Place, error: String }
    Replayed { landed: u64, remaining: u64 }
    Reset { to: ResetTarget, topics: Vec<String>, partitions: Vec<i32>, dry_run: bool }
    ResetLine { topic: String, partition: i32, from: Option<i64>, to: i64 }
    Snapshot { state: State, counters: Counters, unread: Option<u64>, in_flight: u64 }
}

type Step = fn(Record<'_>) -> Result<Vec<Vec<u8>>, String>;

const _: [f64; 10] = CommitTimes::BOUNDS;
const _: fn(&Path, &(String, &str)) -> Diagnostic = Diagnostic::of_file;
const _: fn(&Diagnostic, bool) -> String = Diagnostic::render;
const _: [fn(String) -> Failure; 3] = [Failure::failed, Failure::usage, Failure::data_missing];
const _: fn(&str, &str, &str) -> Failure = Failure::other_target;
const _: fn(&str, i64, i64) -> Failure = Failure::newer_format;
const _: fn(FailureKind) -> u8 = FailureKind::exit_code;
const _: fn(&Faults) -> &[Diagnostic] = Faults::diagnostics;
const _: fn(&mut Findings, Findings) = Findings::absorb;
const _: fn(&Findings) -> u64 = Findings::differences;
const _: fn(&Init) -> Result<String, Failure> = Init::pipeline_file;
const _: fn(&Pipeline) -> &str = Pipeline::name;
const _: fn(&Pipeline, &Pipeline) -> bool = Pipeline::feeds;
const _: fn(&Pipeline) -> bool = Pipeline::writes_to_stdout;
const _: fn(&Pipeline) -> PlanSummary = Pipeline::summary;
const _: fn(&Pipeline) -> Vec<Result<String, Failure>> = Pipeline::check_connections;
const _: fn(&Pipeline, usize, Option<&str>) -> Result<Preview, Failure> = Pipeline::preview;
const _: fn(&Pipeline, RunOptions) -> Running = Pipeline::start;
const _: fn(&Pipeline, RunOptions, Step) -> Running = Pipeline::start_with;
const _: fn(&Pipeline) -> Result<Vec<PartitionOffsets>, Failure> = Pipeline::offsets;
const _: fn(&Pipeline, u32) -> Result<Vec<HistoryLine>, Failure> = Pipeline::history;
const _: fn(&Pipeline, &Reset) -> Result<Vec<ResetLine>, Failure> = Pipeline::reset;
const _: fn(&Pipeline) -> Result<Vec<Cause>, Failure> = Pipeline::dead_letters;
const _: fn(&Pipeline, bool) -> Result<Replayed, Failure> = Pipeline::replay;
const _: fn(&Pipeline, Option<ResetTarget>) -> Result<Audit, Failure> = Pipeline::audit;
const _: fn(&Pipeline) -> Result<Option<SourceView>, Failure> = Pipeline::kafka_source;
const _: fn(PathBuf, Option<&Path>) -> Result<PipelineFile, Faults> = PipelineFile::load;
const _: fn(PathBuf, &LoadOptions) -> Result<PipelineFile, Faults> = PipelineFile::load_with;
const _: fn(&str, PathBuf) -> Result<PipelineFile, Faults> = PipelineFile::parse;
const _: fn(&PipelineFile) -> Option<&str> = PipelineFile::imported;
const _: fn(&PipelineFile) -> &[Pipeline] = PipelineFile::pipelines;
const _: fn(&PipelineFile) -> &[Diagnostic] = PipelineFile::warnings;
const _: fn(&PlanSummary) -> Vec<(&'static str, String)> = PlanSummary::lines;
const _: fn(ResetTarget) -> Reset = Reset::to;
const _: [ResetTarget; 2] = [ResetTarget::EARLIEST, ResetTarget::LATEST];
const _: fn(&str) -> Result<ResetTarget, Failure> = ResetTarget::time;
const _: [fn(RunOptions, bool) -> RunOptions; 2] = [RunOptions::until_end, RunOptions::restart];
const _: fn(RunOptions, Option<ResetTarget>) -> RunOptions = RunOptions::start_over;
const _: fn(&Running) -> Snapshot = Running::snapshot;
const _: fn(&Running) -> Watch = Running::watch;
const _: fn(&Running) = Running::stop;
const _: fn(&Running) -> bool = Running::is_finished;
const _: fn(Running) -> Result<Counters, Failure> = Running::wait;
const _: fn(&Snapshot) -> Option<u64> = Snapshot::lag;
const _: fn(Snapshot, Snapshot) -> Snapshot = Snapshot::merged;
const _: [fn(String) -> State; 2] = [State::Waiting, State::Standby];
const _: fn(&str) -> Tool = Tool::of;
const _: fn(&Watch) -> Observation = Watch::observe;

/// The iterator borrows from the batch, and may outlive the record.
fn headers<'a>(record: Record<'a>) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    record.headers()
}

const ORDERS: &str = "{\"id\": 1}\n{\"id\": 2}\nno JSON\n{\"id\": 3}\n";
const FROM_FILE: &str = "name: orders
source: {kind: file, path: orders.jsonl}
sink: {kind: sqlite, path: shop.db, table: orders}
on_error: dead-letter
";
const FROM_KAFKA: &str = "broker: {topics: [{name: orders, sample: orders.jsonl}]}
name: orders
source: {kind: kafka, brokers: embedded, topics: [orders]}
sink: {kind: sqlite, path: shop.db, table: orders}
on_error: dead-letter
";

fn pipeline_in_new_folder(text: &str) -> (TempDir, Pipeline) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("orders.jsonl"), ORDERS).unwrap();
    std::fs::write(folder.path().join("orders.yaml"), text).unwrap();
    let file = PipelineFile::load(folder.path().join("orders.yaml"), None).unwrap();
    assert_eq!(file.imported(), None);
    assert_eq!(file.warnings(), []);
    (folder, file.pipelines()[0].clone())
}

fn until_end() -> RunOptions {
    RunOptions::default().until_end(true)
}

#[test]
fn a_file_lands_in_sqlite_once() {
    let (folder, pipeline) = pipeline_in_new_folder(FROM_FILE);
    assert_eq!(pipeline.name(), "orders");
    assert!(!pipeline.writes_to_stdout() && !pipeline.feeds(&pipeline));
    assert!(pipeline.kafka_source().unwrap().is_none());
    let summary = pipeline.summary();
    assert_eq!(
        (summary.delivery, summary.on_error, summary.joins_group),
        ("exactly-once", "dead-letter", false)
    );
    assert!(summary.lines().contains(&("writes", summary.sink.clone())));
    assert_eq!(
        pipeline
            .check_connections()
            .into_iter()
            .find_map(Result::err),
        None
    );

    let first = pipeline.start(until_end()).wait().unwrap();
    assert_eq!((first.records, first.rows, first.dead_letters), (4, 3, 1));
    assert!(folder.path().join("shop.db").exists());
    let second = pipeline.start(until_end()).wait().unwrap();
    assert_eq!((second.records, (first + second).rows), (0, 3));

    let end = ORDERS.len() as i64;
    let offsets = pipeline.offsets().unwrap();
    assert_eq!(
        (
            offsets.len(),
            offsets[0].position,
            offsets[0].lag,
            offsets[0].problem
        ),
        (1, Some(end), Some(0), None)
    );
    let history = pipeline.history(10).unwrap();
    assert_eq!(
        history
            .iter()
            .filter(|line| line.kind == "batch")
            .map(|line| line.bad_records)
            .sum::<i64>(),
        1
    );
    assert_eq!(
        pipeline
            .dead_letters()
            .unwrap()
            .iter()
            .map(|cause| cause.letters)
            .collect::<Vec<_>>(),
        [1]
    );
    let replayed = pipeline.replay(false).unwrap();
    assert_eq!((replayed.landed, replayed.remaining), (0, 1));
    assert_eq!(pipeline.audit(None).unwrap_err().kind, FailureKind::Usage);

    let mut reset = Reset::to(ResetTarget::EARLIEST);
    reset.dry_run = true;
    let lines = pipeline.reset(&reset).unwrap();
    assert_eq!((lines.len(), lines[0].from, lines[0].to), (1, Some(end), 0));
    let restart = until_end()
        .start_over(Some(ResetTarget::EARLIEST))
        .restart(true);
    assert_eq!(pipeline.start(restart).wait().unwrap().records, 0);
    assert_eq!(
        pipeline
            .start(restart.restart(false))
            .wait()
            .unwrap()
            .records,
        4
    );
}

#[test]
fn a_topic_is_previewed_loaded_and_audited() {
    let (_folder, pipeline) = pipeline_in_new_folder(FROM_KAFKA);
    // This keeps the built-in broker running.
    let view = pipeline.kafka_source().unwrap().unwrap();

    let preview = pipeline.preview(10, None).unwrap();
    assert_eq!((preview.records, preview.tables[0].rows.len()), (4, 3));
    assert_eq!(preview.tables[0].rows[2].values["id"], "3");
    assert_eq!(preview.rejects[0].place.to_string(), "orders[0] offset 2");

    let mut init = Init::default();
    init.topic = "orders".into();
    init.brokers = view.cluster.brokers.join(",");
    init.sqlite = Some("new.db".into());
    init.records = 2;
    assert!(init.pipeline_file().unwrap().contains("new.db"));

    assert_eq!(pipeline.start(until_end()).wait().unwrap().rows, 3);
    let later = pipeline.kafka_source().unwrap().unwrap();
    let positions = later
        .positions
        .iter()
        .map(|(partition, offset)| (&*partition.topic, partition.number, *offset));
    assert_eq!(positions.collect::<Vec<_>>(), [("orders", 0, 4)]);
    let Audit {
        read,
        dead_letters,
        mut findings,
        ..
    } = pipeline.audit(None).unwrap();
    assert_eq!(
        (read, dead_letters, findings.found, findings.differences()),
        (4, 1, 3, 0)
    );
    let mut more = Findings::default();
    more.missing = 2;
    findings.absorb(more);
    assert_eq!(findings.differences(), 2);
}

#[test]
fn a_pipeline_with_a_step_of_our_own_is_watched_and_stopped() {
    let (_folder, pipeline) = pipeline_in_new_folder(FROM_FILE);
    let running = pipeline.start_with(RunOptions::default(), |record| match record.value {
        _ if headers(record).any(|(name, _)| name == b"drop") => Ok(Vec::new()),
        b"no JSON" => Err("our own error".to_owned()),
        value => Ok(vec![value.to_vec(), value.to_vec()]),
    });
    let began = Instant::now();
    while running.snapshot().counters.records < 4 {
        assert!(!running.is_finished() && began.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
    let watch = running.watch();
    running.stop();
    let counters = running.wait().unwrap();
    assert_eq!((counters.rows, counters.dead_letters), (6, 1));

    let Observation {
        snapshot,
        commit_times,
        bad_records,
        ..
    } = watch.observe();
    assert_eq!(
        (&snapshot.state, snapshot.counters),
        (&State::Stopped, counters)
    );
    assert!(commit_times.count > 0);
    assert!(bad_records[0].error.contains("our own error"));
    assert_eq!(snapshot.clone().merged(snapshot).counters.rows, 12);
    assert_eq!(Snapshot::default().lag(), None);
}

#[test]
fn a_run_that_fails_gives_a_failure() {
    let (_folder, pipeline) =
        pipeline_in_new_folder(&FROM_FILE.replace("on_error: dead-letter", "on_error: stop"));
    let Failure { kind, message } = pipeline.start(until_end()).wait().unwrap_err();
    assert_eq!(kind, FailureKind::Failed);
    assert!(message.contains("JSON"), "{message}");
}

#[test]
fn failures_are_built_and_matched_in_full() {
    let exit_code = |Failure { kind, message: _ }| match kind {
        FailureKind::Failed => 1,
        FailureKind::Usage => 2,
        FailureKind::DataMissing => 3,
    };
    let failures = [
        Failure::failed("why"),
        Failure::usage("why"),
        Failure::data_missing(String::from("why")),
    ];
    assert!(failures.is_sorted_by(|one, next| one.kind < next.kind));
    for failure in failures {
        assert_eq!(
            failure,
            Failure {
                kind: failure.kind,
                message: "why".to_owned()
            }
        );
        assert_eq!(failure.to_string(), "why");
        assert_eq!(failure.kind.exit_code(), exit_code(failure));
    }
    assert_eq!(
        Failure::other_target("orders", "table a", "table b").kind,
        FailureKind::Usage
    );
    assert_eq!(
        Failure::newer_format("the file", 2, 1).kind,
        FailureKind::Failed
    );
    assert_eq!(
        ResetTarget::time("earliest").unwrap_err().kind,
        FailureKind::Usage
    );
    assert!(
        ResetTarget::time("2026-01-31T12:00:00Z").is_ok()
            && "latest".parse::<ResetTarget>().is_ok()
    );
}

#[test]
fn tools_are_matched_in_full() {
    for word in ["offtake", "syslog-ng", "bruco", "gpss"] {
        let name = match word.parse::<Tool>().unwrap() {
            Tool::Offtake => "offtake",
            Tool::SyslogNg => "syslog-ng",
            Tool::Bruco => "bruco",
            Tool::Gpss => "gpss",
        };
        assert_eq!(name, word);
    }
    assert_eq!(
        "other".parse::<Tool>().unwrap_err().kind,
        FailureKind::Usage
    );
    assert_eq!(
        [FROM_FILE, "@version: 4.8\n"].map(Tool::of),
        [Tool::Offtake, Tool::SyslogNg]
    );
}

#[test]
fn discrepancies_are_built_and_matched_in_full() {
    for kind in [
        DiscrepancyKind::Missing,
        DiscrepancyKind::Doubled,
        DiscrepancyKind::Changed,
    ] {
        let discrepancy = Discrepancy {
            kind,
            topic: "orders".to_owned(),
            partition: 1,
            offset: 2,
        };
        let Discrepancy {
            kind,
            topic,
            partition,
            offset,
        } = discrepancy.clone();
        let word = match kind {
            DiscrepancyKind::Missing => "missing",
            DiscrepancyKind::Doubled => "doubled",
            DiscrepancyKind::Changed => "changed",
        };
        assert_eq!(
            json!(discrepancy),
            json!({"kind": word, "topic": topic, "partition": partition, "offset": offset})
        );
    }
}

/// These two enums were released as non-exhaustive, so no program can match them without a
/// wildcard.
#[test]
fn states_and_severities_keep_their_variants() {
    let states = [
        State::default(),
        State::Running,
        State::Waiting("a".into()),
        State::Standby("b".into()),
        State::Stopped,
    ];
    assert_eq!(states[0], State::Starting);
    assert_eq!(
        states.map(|state| json!(state)["state"].clone()),
        ["starting", "running", "waiting", "standby", "stopped"]
    );
    assert_eq!(
        json!([Severity::Error, Severity::Warning]),
        json!(["error", "warning"])
    );
}

#[test]
fn faults_say_where_they_are() {
    let folder = tempfile::tempdir().unwrap();
    let faults =
        PipelineFile::parse(&FROM_FILE.replace("sqlite", "sqlit"), folder.path()).unwrap_err();
    let diagnostic = &faults.diagnostics()[0];
    assert_eq!((diagnostic.severity, diagnostic.line), (Severity::Error, 3));
    assert!(diagnostic.remedy.contains("sqlite"));
    assert!(faults.to_string().contains(&diagnostic.render(false)));

    let mut options = LoadOptions::default();
    options.data_dir = Some(folder.path().to_owned());
    options.tool = Some(Tool::Offtake);
    let missing = folder.path().join("missing.yaml");
    assert_eq!(
        PipelineFile::load_with(&missing, &options)
            .unwrap_err()
            .diagnostics()
            .len(),
        1
    );
    let own = Diagnostic::of_file(&missing, &("is empty".to_owned(), "fill it"));
    assert!(own.message.contains("is empty") && own.remedy == "fill it");
}

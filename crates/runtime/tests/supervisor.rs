//! The public supervisor with real pipelines. Its decisions are tested beside the state machine,
//! with simulated ones.

use std::path::Path;
use std::time::{Duration, Instant};

use offtake_runtime::supervisor::{RunResult, Supervisor, SupervisorEvent, SupervisorOptions};
use offtake_runtime::{ErrorKind, PipelineFile};

/// Each pipeline loads `NAME.jsonl` into `NAME.db`.
fn file_of(names: &[&str], folder: &Path) -> PipelineFile {
    let mut text = "pipelines:\n".to_owned();
    for name in names {
        let sink = format!("{{kind: sqlite, path: {name}.db, table: t}}");
        text += &format!(
            "  - {{name: {name}, source: {{kind: file, path: {name}.jsonl}}, sink: {sink}}}\n"
        );
    }
    PipelineFile::parse(&text, folder).unwrap()
}

fn append(folder: &Path, name: &str) {
    let path = folder.join(format!("{name}.jsonl"));
    let mut file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    std::io::Write::write_all(&mut file, b"{\"id\": 1}\n").unwrap();
}

/// Returns the names of the pipelines that it has started.
fn poll_until(supervisor: &mut Supervisor, is_done: impl Fn(&Supervisor) -> bool) -> Vec<String> {
    let began = Instant::now();
    let mut started = Vec::new();
    while !is_done(supervisor) {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "{:?}",
            supervisor.reports().collect::<Vec<_>>()
        );
        std::thread::sleep(Duration::from_millis(10));
        supervisor.poll(|event| {
            if let SupervisorEvent::Started { pipeline, .. } = event {
                started.push(pipeline.name().to_owned());
            }
        });
    }
    started
}

fn rows(supervisor: &Supervisor) -> u64 {
    supervisor
        .snapshots()
        .map(|(_, snapshot)| snapshot.counters.rows)
        .sum()
}

/// `a` has run on through a reload that added `b`.
fn reloaded_from_one_to_two(folder: &Path) -> Supervisor {
    append(folder, "a");
    append(folder, "b");
    let mut supervisor = Supervisor::new(&file_of(&["a"], folder), SupervisorOptions::default());
    assert_eq!(
        poll_until(&mut supervisor, |supervisor| rows(supervisor) == 1),
        ["a"]
    );
    let reloaded = supervisor.reload(&file_of(&["a", "b"], folder)).unwrap();
    assert_eq!((reloaded.to_stop, reloaded.to_start), (0, 1));
    assert_eq!(
        poll_until(&mut supervisor, |supervisor| rows(supervisor) == 2),
        ["b"]
    );
    supervisor
}

#[test]
fn pipelines_are_started_reloaded_and_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = reloaded_from_one_to_two(folder.path());
    supervisor.stop();
    poll_until(&mut supervisor, Supervisor::is_finished);
    let reports: Vec<_> = supervisor
        .reports()
        .map(|report| (&*report.name, &report.result, report.counters.rows))
        .collect();
    assert_eq!(
        reports,
        [
            ("a", &RunResult::Succeeded, 1),
            ("b", &RunResult::Succeeded, 1)
        ]
    );
    assert_eq!(supervisor.result(), Ok(()));
}

#[test]
fn a_pipeline_that_ran_on_through_a_reload_suggests_commands_for_the_present_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = reloaded_from_one_to_two(folder.path());
    std::fs::remove_file(folder.path().join("a.db")).unwrap();
    append(folder.path(), "a");
    poll_until(&mut supervisor, |supervisor| supervisor.result().is_err());
    supervisor.stop();
    poll_until(&mut supervisor, Supervisor::is_finished);
    let error = supervisor.result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataMissing);
    assert!(
        error
            .message()
            .contains("`offtake offsets reset FILE --pipeline a --to"),
        "{error}"
    );
}

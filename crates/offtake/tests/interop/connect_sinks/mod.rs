//! Kafka Connect and Offtake run the same connectors over the same topics, and must leave the same.

mod case;
mod hand_over;
mod topics;
mod worker;

use std::sync::LazyLock;
use std::time::Duration;

use offtake_testkit::{Kafka, Process, wait_until};

use case::{Case, FILE, JDBC, Output, Run};
use topics::ENDS;
use worker::{Worker, group_of};

/// How many connectors the worker runs at once.
const AT_ONCE: usize = 12;

#[test]
fn modes_and_keys() {
    compare("modes", JDBC);
}

#[test]
fn names_types_and_defaults() {
    compare("tables", JDBC);
}

#[test]
fn change_events() {
    compare("debezium", JDBC);
}

#[test]
fn single_transforms() {
    compare("transforms", JDBC);
}

#[test]
fn predicates_and_chains() {
    compare("chains", JDBC);
}

#[test]
fn bad_records() {
    compare("errors", JDBC);
}

#[test]
fn file_sink() {
    compare("file", FILE);
}

fn compare(file: &str, sink: &str) {
    LazyLock::force(&ENDS);
    let worker = Worker::shared();
    let mut faults = Vec::new();
    for cases in Case::all_in(file, sink).chunks(AT_ONCE) {
        let runs: Vec<_> = cases.iter().map(Run::new).collect();
        for run in &runs {
            worker.create(&run.name, &run.config).unwrap();
        }
        for (case, theirs) in cases.iter().zip(runs) {
            let failure = await_end(case, &theirs);
            worker.delete(&theirs.name);
            if let Err(fault) = judge(case, &theirs, failure) {
                faults.push(format!("== {}: {fault}", case.name()));
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Waits until Connect has committed all of the case's topics, or returns why it has failed.
fn await_end(case: &Case, run: &Run) -> Option<String> {
    let topics = case.after("topics=").or(case.after("# Topics: ")).unwrap();
    let is_committed = |topic: &str| {
        let (group, ends) = (group_of(&run.name), &ENDS[topic]);
        Kafka::shared().committed_offsets(&group, topic, ends.len() as i32) == *ends
    };
    let mut failure = None;
    wait_until(&format!("Connect has run {}", case.name()), || {
        std::thread::sleep(Duration::from_millis(250));
        let is_done = topics.split(',').all(is_committed);
        failure = Worker::shared().failure(&run.name);
        is_done || failure.is_some()
    });
    failure
}

fn judge(case: &Case, theirs: &Run, failure: Option<String>) -> Result<(), String> {
    let mut expected = theirs.output();
    if case.after("# Only Connect stops.").is_some() {
        let exit = run_offtake(&Run::new(case));
        return match (failure, exit.code) {
            (Some(_), Some(0)) => Ok(()),
            (failure, _) => Err(format!(
                "Connect had {failure:?}, and Offtake:\n{}",
                exit.stderr
            )),
        };
    }
    match (failure, case.after("# Both stop.")) {
        (Some(cause), Some(_)) => return expect_failure(case, "", &cause),
        (Some(cause), None) => return Err(format!("Connect failed: {cause}")),
        (None, Some(_)) => return Err(format!("Connect did not stop: {expected:?}")),
        (None, None) => {}
    }
    let is_written = |(what, lines): (&String, &Vec<String>)| {
        (what.starts_with("rows") || what == "lines") && !lines.is_empty()
    };
    if !expected.iter().any(is_written) {
        return Err("Connect wrote nothing, so the case shows nothing".into());
    }
    if let Some(text) = case.after("# Refused: ") {
        return expect_failure(case, text, "no failure");
    }
    if let Some(statements) = case.after("# Differs by: ") {
        theirs.database.run(statements);
        if std::mem::replace(&mut expected, theirs.output()) == expected {
            return Err("the difference that the case names is none".into());
        }
    }
    let explain = |fault| format!("{fault}\n  Connect's tables: {}", theirs.types());
    expect_output(&Run::new(case), &expected).map_err(explain)?;

    if case.after("# SQL: ").is_some() {
        return Ok(());
    }
    if let Some(statements) = case.after("# In Connect's tables: ") {
        theirs.database.run(statements);
        expected = theirs.output();
    }
    // Whoever leaves Connect has tables with its types.
    let ours = Run::new(case);
    ours.copy_tables_of(theirs);
    expect_output(&ours, &expected)
        .map_err(|fault| explain(format!("into Connect's tables, {fault}")))
}

fn run_offtake(run: &Run) -> offtake_testkit::Exit {
    Process::start(&mut Worker::shared().offtake("run --until-end", run.file())).wait()
}

fn expect_failure(case: &Case, text: &str, connects_cause: &str) -> Result<(), String> {
    let exit = run_offtake(&Run::new(case));
    if matches!(exit.code, Some(1 | 2)) && exit.stderr.contains(text) {
        return Ok(());
    }
    Err(format!(
        "Offtake ended with {:?}, where Connect had {connects_cause}:\n{}",
        exit.code, exit.stderr
    ))
}

fn expect_output(ours: &Run, expected: &Output) -> Result<(), String> {
    let exit = run_offtake(ours);
    let found = ours.output();
    if exit.code == Some(0) && found == *expected {
        return Ok(());
    }
    Err(format!(
        "Offtake ended with {:?}\n{}{}{}  Offtake's tables: {}",
        exit.code,
        exit.stderr,
        only_in("Connect", expected, &found),
        only_in("Offtake", &found, expected),
        ours.types()
    ))
}

fn only_in(who: &str, one: &Output, other: &Output) -> String {
    let differing = one
        .iter()
        .filter(|(what, lines)| other.get(*what) != Some(lines));
    differing
        .map(|(what, lines)| format!("  {who}'s {what}: {}\n", lines.join(" ")))
        .collect()
}

//! One rule each, with exact times.

use std::time::Duration;

use offtake_core::ErrorKind;

use super::simulation::{Definition, Observed, Simulation};
use crate::ResetTarget;
use crate::supervisor::{Reloaded, RunResult, SupervisorOptions};

fn until_end() -> SupervisorOptions {
    SupervisorOptions {
        until_end: true,
        ..SupervisorOptions::default()
    }
}

fn started(file: &[Definition], options: SupervisorOptions) -> Simulation {
    let mut simulation = Simulation::new(file, options);
    simulation.poll_after(0);
    simulation
}

/// Such as `-a +b`, for the end of `a` and then the start of `b`.
fn poll(simulation: &mut Simulation, millis: u64) -> String {
    let word = |observed: Observed| match observed {
        Observed::Started(run) => format!("+{}", run.definition.name),
        Observed::Finished(report) => format!("-{}", report.name),
    };
    simulation
        .poll_after(millis)
        .into_iter()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

fn results(simulation: &Simulation) -> Vec<RunResult> {
    simulation
        .machine
        .reports()
        .map(|report| report.result.clone())
        .collect()
}

fn feeding(name: &'static str, fed: &'static str) -> Definition {
    Definition {
        feeds: vec![fed],
        ends_after: Some(50),
        ..Definition::named(name)
    }
}

fn failing(name: &'static str, kind: ErrorKind) -> Definition {
    Definition {
        ends_after: Some(50),
        fails_with: Some(kind),
        ..Definition::named(name)
    }
}

fn hanging(name: &'static str) -> Definition {
    Definition {
        stops_after: None,
        ..Definition::named(name)
    }
}

#[test]
fn a_pipeline_waits_for_those_that_feed_it_only_under_until_end() {
    let file = [feeding("c", "c"), feeding("b", "c"), feeding("a", "b")];
    assert_eq!(
        poll(&mut Simulation::new(&file, SupervisorOptions::default()), 0),
        "+c +b +a"
    );
    let mut simulation = Simulation::new(&file, until_end());
    assert_eq!(
        [0, 49, 1, 50, 50].map(|millis| poll(&mut simulation, millis)),
        ["+a", "", "-a +b", "-b +c", "-c"]
    );
    assert!(simulation.machine.is_finished());
}

#[test]
fn pipelines_that_feed_each_other_go_in_the_order_of_the_file() {
    let mut simulation = Simulation::new(&[feeding("b", "a"), feeding("a", "b")], until_end());
    assert_eq!(
        [0, 50, 50].map(|millis| poll(&mut simulation, millis)),
        ["+b", "-b +a", "-a"]
    );
}

#[test]
fn a_reload_replaces_what_changed_once_its_predecessor_has_ended() {
    let mut simulation = started(
        &["same", "changed", "old"].map(Definition::named),
        SupervisorOptions::default(),
    );
    let file = [
        Definition::named("same"),
        Definition {
            version: 1,
            ..Definition::named("changed")
        },
        Definition {
            former_names: vec!["old"],
            ..Definition::named("renamed")
        },
        Definition::named("added"),
    ];
    assert_eq!(
        simulation.reload(&file),
        Some(Reloaded {
            to_stop: 2,
            to_start: 3
        })
    );
    assert_eq!(
        [0, 99, 1].map(|millis| poll(&mut simulation, millis)),
        ["+added", "", "-changed -old +changed +renamed"]
    );
}

#[test]
fn a_change_that_is_undone_before_the_pipeline_has_stopped_starts_it_again() {
    let mut simulation = started(&[Definition::named("a")], SupervisorOptions::default());
    simulation.reload(&[Definition {
        version: 1,
        ..Definition::named("a")
    }]);
    assert_eq!(
        simulation.reload(&[Definition::named("a")]),
        Some(Reloaded {
            to_stop: 1,
            to_start: 1
        })
    );
    assert_eq!(poll(&mut simulation, 100), "-a +a");
    assert_eq!(simulation.runs()[1].definition.version, 0);
}

#[test]
fn positions_are_ignored_only_until_the_first_reload() {
    let options = SupervisorOptions {
        start_over: Some(ResetTarget::EARLIEST),
        ..SupervisorOptions::default()
    };
    let mut simulation = started(&[failing("a", ErrorKind::Failed)], options);
    simulation.poll_after(50);
    simulation.reload(&[failing("a", ErrorKind::Failed), Definition::named("b")]);
    simulation.poll_after(0);
    let options = simulation
        .runs()
        .into_iter()
        .map(|run| (run.options.start_over.is_some(), run.options.is_restart));
    assert_eq!(
        options.collect::<Vec<_>>(),
        [(true, false), (false, true), (false, false)]
    );
}

#[test]
fn a_stop_abandons_what_hangs_at_its_deadline_and_ignores_reloads() {
    let mut simulation = started(
        &[hanging("a"), Definition::named("b")],
        SupervisorOptions::default(),
    );
    simulation.stop();
    assert_eq!(simulation.reload(&[Definition::named("c")]), None);
    assert_eq!(
        [100, 7899, 1].map(|millis| poll(&mut simulation, millis)),
        ["-b", "", "-a"]
    );
    assert_eq!(
        results(&simulation),
        [RunResult::Abandoned, RunResult::Succeeded]
    );
    assert_eq!(simulation.machine.result(), Ok(()));
}

#[test]
fn a_second_stop_does_not_wait_however_long_the_timeout() {
    let options = SupervisorOptions {
        stop_timeout: Duration::MAX,
        ..SupervisorOptions::default()
    };
    let mut simulation = started(&[hanging("a")], options);
    simulation.stop();
    assert_eq!(poll(&mut simulation, 1_000_000), "");
    simulation.stop();
    assert_eq!(poll(&mut simulation, 0), "-a");
    assert!(simulation.machine.is_finished());
}

#[test]
fn a_stop_under_until_end_reports_what_never_started() {
    let mut simulation = started(&[feeding("a", "b"), Definition::named("b")], until_end());
    simulation.stop();
    assert_eq!(
        [0, 50].map(|millis| poll(&mut simulation, millis)),
        ["-b", "-a"]
    );
    assert_eq!(
        results(&simulation),
        [RunResult::Succeeded, RunResult::NotStarted]
    );
}

#[test]
fn the_most_urgent_failure_is_the_result_until_a_reload_removes_it() {
    let file = [
        failing("a", ErrorKind::DataMissing),
        failing("b", ErrorKind::Failed),
        Definition::named("c"),
    ];
    let mut simulation = started(&file, SupervisorOptions::default());
    assert_eq!(poll(&mut simulation, 50), "-a -b");
    assert_eq!(
        simulation.machine.result().unwrap_err().kind(),
        ErrorKind::DataMissing
    );
    simulation.reload(&file[1..]);
    assert_eq!(
        simulation.machine.result().unwrap_err().kind(),
        ErrorKind::Failed
    );
}

#[test]
fn suggested_commands_name_the_pipeline_if_the_file_has_several_now() {
    let message_after = |before: &[Definition], after: &[Definition]| {
        let mut simulation = started(before, SupervisorOptions::default());
        simulation.reload(after);
        simulation.poll_after(50);
        simulation.machine.result().unwrap_err().message()
    };
    let two = [failing("a", ErrorKind::DataMissing), Definition::named("b")];
    assert_eq!(
        message_after(&two[..1], &two),
        "`offtake offsets reset FILE --pipeline a --to earliest`"
    );
    assert_eq!(
        message_after(&two, &two[..1]),
        "`offtake offsets reset FILE --to earliest`"
    );
}

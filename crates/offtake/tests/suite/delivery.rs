//! What a crash between a mode's two steps leaves behind. Each test loads 50 records in batches of
//! 10.
//!
//! Exactly once is in `conformance`.

use offtake_testkit::checker::{EXACTLY_ONCE, Verdict};

use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene, lines};

const ROLLED: &str = "kind: file, path: out, roll: {bytes: 300}";
const APPENDED: &str = "kind: file, path: out.txt";
const STDOUT: &str = "kind: stdout";

/// Crashes at `point` of the second batch, and runs again to the end.
fn crash_and_finish(sink: &str, settings: &str, point: &str) -> Verdict {
    let scene = Scene::new(1);
    if sink == POSTGRES {
        scene.sql(NUMBERED);
    } else if sink == SQLITE {
        scene.sqlite("CREATE TABLE t (p integer, n integer)");
    }
    scene.pipeline(
        "",
        sink,
        &format!("batch: {{records: 10, wait: 1h}}\n{settings}"),
    );
    scene.feed(50);
    let printed = scene.crash_at(&format!("{point}:2")).stdout + &scene.load().stdout;
    scene.judge(&match sink {
        POSTGRES => scene.sql("SELECT p, n FROM t ORDER BY arrival"),
        SQLITE => scene.sqlite("SELECT p, n FROM t ORDER BY rowid"),
        ROLLED => scene.published_lines("out"),
        APPENDED => lines(&scene.read("out.txt")),
        _ => lines(&printed),
    })
}

fn in_every_sink_and_store(delivery: &str, expected: &Verdict) {
    for sink in [POSTGRES, SQLITE, ROLLED, APPENDED, STDOUT] {
        for store in ["local", "broker"] {
            assert_eq!(
                crash_and_finish(
                    sink,
                    &format!("delivery: {delivery}\npositions: {store}"),
                    "between-steps"
                ),
                *expected,
                "{sink} with {store}"
            );
        }
    }
}

#[test]
fn at_least_once_repeats_the_batch_and_loses_nothing() {
    in_every_sink_and_store(
        "at-least-once",
        &Verdict {
            repeated: 10,
            ..EXACTLY_ONCE
        },
    );
}

#[test]
fn at_most_once_loses_the_batch_and_repeats_nothing() {
    in_every_sink_and_store(
        "at-most-once",
        &Verdict {
            lost: 10,
            ..EXACTLY_ONCE
        },
    );
}

#[test]
fn none_goes_on_from_what_its_timer_saved() {
    for store in ["local", "broker", "none"] {
        let verdict = crash_and_finish(
            STDOUT,
            &format!("delivery: none\npositions: {store}"),
            "between-steps",
        );
        assert!(
            verdict.lost == 0 && [10, 20].contains(&verdict.repeated),
            "{store}: {verdict:?}"
        );

        let scene = Scene::new(1);
        scene.pipeline("", STDOUT, &format!("delivery: none\npositions: {store}"));
        scene.feed(5);
        assert_eq!(
            [scene.load(), scene.load()].map(|exit| exit.stdout.lines().count()),
            [5, if store == "none" { 5 } else { 0 }]
        );
    }
}

#[test]
fn at_most_once_loses_nothing_to_a_stop_during_an_outage() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.pipeline("", POSTGRES, "delivery: at-most-once");
    let running = scene.start_reading();
    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK TABLE t");
    scene.feed(10);
    running.await_log("is locked");
    running.terminate();
    locker.run("COMMIT");
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn positions_on_one_machine_are_locked_against_a_second_process() {
    for sink in [STDOUT, ROLLED] {
        let scene = Scene::new(1);
        scene.pipeline("", sink, "");
        let _first = scene.start_reading();
        scene
            .run("run --until-end")
            .expect(1)
            .says("is already running");
    }
}

#[test]
fn resume_false_goes_to_start_whatever_is_saved() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(3);
    scene.load();
    scene.pipeline("", POSTGRES, "resume: false");
    let running = scene.start();
    scene.await_rows("t", 6);
    // A new partition makes the pipeline claim again, which must not start it over.
    scene.grow(2);
    scene.feed(1);
    scene.await_rows("t WHERE p = 1 OR n = 3", 2);
    running.terminate().says("5 rows");

    scene.feed(1);
    scene.pipeline("start: latest", POSTGRES, "resume: false");
    scene.load().says(": 0 rows");
}

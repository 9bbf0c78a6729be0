//! A backlog is streamed into PostgreSQL, over several connections where no reader could tell. In
//! rolled files, its batches share their commits.

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Process, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene};

const PLAIN: &str = "CREATE TABLE t (p int, n int)";
/// Makes a batch fewer than `BATCH` records.
const LITTLE_MEMORY: &str = "memory: 2MB";
const BATCH: usize = 5000;

fn with_backlog(table: &str) -> Scene<'static> {
    let scene = Scene::with_table(4, table);
    scene.pipeline("", POSTGRES, LITTLE_MEMORY);
    (0..30).for_each(|_| scene.feed(500));
    scene
}

#[track_caller]
fn expect_each_once(scene: &Scene<'_>) {
    let landed = scene.sql("SELECT p, n FROM t ORDER BY n");
    assert_eq!(scene.judge(&landed), EXACTLY_ONCE);
}

fn largest_transaction(scene: &Scene<'_>) -> usize {
    let sizes = scene.sql("SELECT count(*) FROM t GROUP BY CAST(xmin AS text) ORDER BY 1 DESC");
    sizes[0].parse().unwrap()
}

#[test]
fn a_crash_between_the_commits_of_two_connections_loses_and_doubles_nothing() {
    let scene = with_backlog(PLAIN);
    scene.crash_at("between-connections:1");
    assert!((1..scene.total_sent()).contains(&scene.db().count("t")));
    scene.crash_at("in-transaction:2");
    scene.load();
    expect_each_once(&scene);
    assert!(largest_transaction(&scene) > BATCH);
}

#[test]
fn only_a_table_that_shows_no_order_gets_a_second_connection() {
    for (table, sink, connections) in [
        (PLAIN, "", 2..=4),
        (PLAIN, ", connections: 1", 1..=1),
        (NUMBERED, "", 1..=1),
        (
            "CREATE TABLE t (p int, n int, PRIMARY KEY (p, n))",
            "",
            1..=1,
        ),
    ] {
        let scene = with_backlog(table);
        scene.edit("table: t", &format!("table: t{sink}"));
        let mut command = scene.command("run --until-end");
        let running = Process::start(command.env("OFFTAKE_FAIL_POINT", "in-transaction:2:freeze"));
        wait_until("the first stream is about to commit", || {
            running.is_frozen()
        });
        let writers =
            "pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL";
        assert!(
            connections.contains(&scene.db().count(writers)),
            "{table}{sink}"
        );
        running.signal("CONT");
        running.wait().expect(0);
        expect_each_once(&scene);
        if table == NUMBERED {
            scene.expect_exactly_once();
        }
    }
}

#[test]
fn a_stream_that_a_successor_has_overtaken_commits_nothing() {
    let scene = with_backlog(PLAIN);
    let mut command = scene.command("run --until-end");
    let overtaken = Process::start(command.env("OFFTAKE_FAIL_POINT", "before-commit:5:freeze"));
    wait_until("it is within a stream", || overtaken.is_frozen());
    scene.sql("UPDATE offtake_positions SET lease_until = NULL");
    scene.load();
    overtaken.signal("CONT");
    overtaken.wait().expect(0);
    expect_each_once(&scene);
}

#[test]
fn bad_records_within_a_stream_are_set_aside_and_the_others_land_once() {
    let scene = with_backlog("CREATE TABLE t (p int, n int CHECK (n >= 0))");
    scene.send([r#"{"p":0,"n":-1}"#]);
    scene.feed(6000);
    scene.send(["no JSON"]);
    scene.feed(6000);
    scene.load().says("2 dead letters");
    expect_each_once(&scene);
    let letters = scene.sql("SELECT \"offset\" FROM offtake_dead_letters ORDER BY 1");
    assert_eq!(letters, ["15000", "21001"]);
}

#[test]
fn a_batch_size_that_the_user_has_set_bounds_each_transaction() {
    let scene = with_backlog(PLAIN);
    scene.pipeline("", POSTGRES, "batch: {records: 2000}");
    scene.load();
    expect_each_once(&scene);
    assert!(largest_transaction(&scene) <= 2000);
}

#[test]
fn a_bad_record_that_ends_the_run_within_a_stream_leaves_no_position_past_a_missing_row() {
    for rest in ["on_error: stop", "on_error: skip\nerror_limit: {total: 1}"] {
        let scene = with_backlog(PLAIN);
        scene.send([r#"{"p":0,"n":"many"}"#]);
        scene.feed(6000);
        scene.pipeline("", POSTGRES, &format!("{LITTLE_MEMORY}\n{rest}"));
        scene.run("run --until-end").expect(1);
        let passed =
            scene.sql("SELECT sum(next_offset) FROM offtake_positions")[0].parse::<usize>();
        let skipped = usize::from(rest.contains("skip"));
        assert_eq!(passed, Ok(scene.db().count("t") + skipped), "{rest}");
        assert!(largest_transaction(&scene) > BATCH);
    }
}

#[test]
fn the_lease_is_renewed_between_one_stream_and_the_next() {
    let scene = with_backlog(PLAIN);
    let mut command = scene.command("run --until-end");
    let running = Process::start(command.env("OFFTAKE_FAIL_POINT", "before-commit:4:freeze"));
    wait_until("it is within a stream", || running.is_frozen());
    scene.sql(
        "CREATE TABLE renewals (landed bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO renewals SELECT count(*) FROM t; RETURN NULL; END';
         CREATE TRIGGER note AFTER UPDATE OF lease_until ON offtake_positions EXECUTE PROCEDURE note()",
    );
    scene.await_rows(
        "offtake_positions WHERE lease_until < now() + interval '9 seconds'",
        1,
    );
    running.signal("CONT");
    running.wait().expect(0);
    assert!(scene.db().count("renewals WHERE landed < 30000") > 0);
}

#[test]
fn a_crash_while_batches_join_in_rolled_files_loses_and_doubles_nothing() {
    let scene = with_backlog(PLAIN);
    scene.pipeline(
        "",
        "kind: file, path: out, roll: {bytes: 100kB}",
        LITTLE_MEMORY,
    );
    for point in ["before-commit:9", "before-checkpoint:2"] {
        scene.crash_at(point);
    }
    scene.load();
    assert_eq!(scene.judge(&scene.published_lines("out")), EXACTLY_ONCE);
}

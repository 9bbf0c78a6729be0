//! No pipeline holds a lock on a shared table while it waits for anything, and fencing holds all
//! the same.

use offtake_testkit::{Process, wait_until};

use crate::mirror::{Dialect, Mirror};

const SHARED: &str = "pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.mode <> 'AccessShareLock'
      AND c.relname IN ('offtake_positions', 'offtake_history', 'offtake_dead_letters')";

fn mirror() -> Mirror {
    Mirror::new(
        Dialect::Greenplum,
        "CREATE TABLE t (id int); CREATE TABLE other (id int)",
        "",
    )
}

/// Stops after a batch's rows, letters and hook, just before its commit.
fn frozen(mirror: &Mirror, words: &str) -> Process {
    let process = Process::start(
        mirror
            .scene
            .command(words)
            .env("OFFTAKE_FAIL_POINT", "in-transaction:1:freeze"),
    );
    wait_until("it has frozen", || process.is_frozen());
    process
}

/// Has a second pipeline write to each shared table, and delete from them.
fn run_another_pipeline(mirror: &Mirror) {
    let scene = &mirror.scene;
    assert_eq!(
        mirror.sql(&format!("SELECT c.relname, l.mode FROM {SHARED}")),
        [""; 0]
    );
    scene.pipeline(
        "",
        "kind: postgres, url: '$URL', dialect: greenplum, table: other",
        "",
    );
    scene.edit(&format!("name: {}", scene.topic), "name: second");
    for command in [
        "run --until-end",
        "offsets reset --to earliest",
        "run --until-end",
        "dead-letters replay",
    ] {
        let exit = scene.run(command);
        assert!(
            !exit.stderr.contains("is locked") && !exit.stderr.contains("lock timeout"),
            "{}",
            exit.stderr
        );
    }
    let letters = "SELECT count(*) FROM offtake_dead_letters WHERE pipeline = 'second'";
    mirror.expect(
        &format!("SELECT count(*) FROM other; {letters}"),
        &["2", "1"],
    );
}

#[test]
fn a_frozen_pipeline_holds_no_other_up() {
    let mirror = mirror();
    mirror.pipeline("mode: insert", "batch: {wait: 10s}");
    mirror.send([r#"{"id":1}"#, "{"]);
    let first = frozen(&mirror, "run --until-end");
    run_another_pipeline(&mirror);
    first.signal("CONT");
    first.wait().expect(0);
    mirror.expect(
        "SELECT count(*) FROM t; SELECT count(*) FROM offtake_dead_letters",
        &["1", "2"],
    );
}

#[test]
fn a_slow_hook_holds_no_other_pipeline_up() {
    let mirror = mirror();
    let waiting = "DO $x$ BEGIN WHILE NOT pg_try_advisory_xact_lock(7) LOOP PERFORM pg_sleep(0.05); END LOOP; END $x$";
    mirror.pipeline(&format!("after_batch: '{waiting}'"), "batch: {wait: 10s}");
    mirror.send([r#"{"id":1}"#, "{"]);
    mirror.sql("SELECT pg_advisory_lock(7)");
    let first = Process::start(&mut mirror.scene.command("run --until-end"));
    let in_hook =
        "pg_stat_activity WHERE datname = current_database() AND query LIKE 'DO%pg_try_advisory%'";
    mirror.scene.await_rows(in_hook, 1);
    run_another_pipeline(&mirror);
    mirror.sql("SELECT pg_advisory_unlock(7)");
    first.wait().expect(0);
    mirror.expect("SELECT count(*) FROM t", &["1"]);
}

#[test]
fn an_instance_that_thaws_after_a_takeover_or_a_reset_writes_nothing() {
    for (command, rows) in [("run --until-end", "1"), ("offsets reset --to latest", "0")] {
        let mirror = mirror();
        mirror.send([r#"{"id":1}"#]);
        let first = frozen(&mirror, "run --until-end");
        mirror.sql("UPDATE offtake_positions SET lease_until = NULL");
        // From another folder, it is another instance.
        mirror.pipeline("mode: insert", "data_dir: second");
        mirror.scene.run(command).expect(0);
        first.signal("CONT");
        first.wait().says("fenced");
        mirror.expect(
            "SELECT count(*) FROM t; SELECT next_offset FROM offtake_positions",
            &[rows, "1"],
        );
    }
}

#[test]
fn two_replays_land_a_letter_once() {
    let mirror = Mirror::new(Dialect::Greenplum, "CREATE TABLE t (id smallint)", "");
    mirror.load([r#"{"id":100000}"#]);
    mirror.sql("DROP TABLE t; CREATE TABLE t (id int)");
    let first = frozen(&mirror, "dead-letters replay");
    mirror.scene.run("dead-letters replay").expect(0);
    first.signal("CONT");
    first.wait().expect(0);
    mirror.expect(
        "SELECT * FROM t; SELECT count(*) FROM offtake_dead_letters",
        &["100000", "0"],
    );
}

#[test]
fn a_hook_cannot_commit_the_rows_without_their_positions() {
    let mirror = mirror();
    mirror.pipeline("after_batch: 'SELECT 1; COMMIT'", "");
    mirror.send([r#"{"id":1}"#]);
    mirror
        .scene
        .run("run --until-end")
        .expect(2)
        .says("`sink.after_batch`");
    mirror.expect(
        "SELECT count(*) FROM t; SELECT next_offset FROM offtake_positions",
        &["0", "0"],
    );
}

#[test]
fn a_dead_letter_keeps_every_byte() {
    let mirror = mirror();
    mirror.scene.producer.send_whole(
        &mirror.scene.topic,
        0,
        Some(b"\0\xff"),
        Some("'\\'); --é".as_bytes()),
        None,
    );
    mirror.scene.producer.flush();
    mirror.scene.load();
    let query = "SELECT key, convert_from(value, 'UTF8'), headers, \"timestamp\" <= failed_at FROM offtake_dead_letters";
    mirror.expect(query, &["\\x00ff|'\\'); --é|[]|t"]);
}

//! `dead-letters list` and `replay`.

use offtake_testkit::Process;

use crate::mirror::{DIALECTS, Dialect, Mirror};
use crate::scene::json;

#[test]
fn letters_are_grouped_by_cause_in_a_table_or_a_file() {
    for place in ["", "dead_letters: {path: dead.jsonl}"] {
        let mirror = Mirror::new(Dialect::Postgres, "CREATE TABLE t (n int CONSTRAINT small CHECK (n < 9))", "");
        mirror.pipeline("mode: insert", place);
        mirror.load([
            r#"{"n":"a"}"#,
            r#"{"n":"b (c)"}"#,
            r#"{"n":"d"}"#,
            r#"{"n":10}"#,
            r#"{"n":11}"#,
            "{",
            r#"{"n":1}"#,
        ]);
        let report = json(&mirror.scene.run("dead-letters list --json").expect(0).stdout);
        let line = |cause: &serde_json::Value| {
            format!("{} from {}: {}", cause["letters"], cause["first"]["offset"], cause["cause"].as_str().unwrap())
        };
        assert_eq!(
            report["pipelines"][0]["causes"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
            [
                "3 from 0: field .n does not fit column n (integer): it is no number",
                "2 from 3: table t refuses the row: new row for relation \"t\" violates check constraint \"small\"",
                "1 from 5: the value is not valid JSON"
            ]
        );
    }
}

#[test]
fn each_letter_lands_once_with_its_metadata_though_replay_is_killed() {
    for dialect in DIALECTS {
        let mirror =
            Mirror::new(dialect, "CREATE TABLE t (n int CHECK (n <> 4), k text, ms bigint)", "columns: {n: $key}");
        for n in 0..7 {
            let (key, value) = (format!("k{n}"), format!(r#"{{"n":{n}}}"#));
            mirror.scene.producer.send_whole(
                &mirror.scene.topic,
                0,
                Some(key.as_bytes()),
                Some(value.as_bytes()),
                Some(1_767_225_600_120 + n),
            );
        }
        mirror.load([""; 0]).says("7 dead letters");
        mirror.pipeline("columns: {k: $key, ms: $timestamp}", "batch: {records: 2}");
        for point in ["in-transaction:2", "between-steps:1"] {
            let mut replay = mirror.scene.command("dead-letters replay");
            assert_eq!(Process::start(replay.env("OFFTAKE_FAIL_POINT", format!("{point}:crash"))).wait().code, None);
        }
        mirror.scene.run("dead-letters replay").expect(0).says("2 letters landed, and 1 remain");
        let expected = [0, 1, 2, 3, 5, 6].map(|n| format!("{n}|k{n}|176722560012{n}"));
        assert_eq!(mirror.sql("SELECT * FROM t ORDER BY 1"), expected);
        mirror.expect_letters(&[(4, "refuses the row")]);
    }
}

#[test]
fn under_upsert_a_letter_obeys_the_version_or_needs_overwrite() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, v int, s varchar(3))",
        "mode: upsert, on_tombstone: reject",
    );
    mirror.load([
        r#"{"id":1,"v":1,"s":"older"}"#,
        r#"{"id":1,"v":2,"s":"new"}"#,
        r#"{"id":2,"v":1,"s":"longer"}"#,
        "3 =>",
        r#"{"id":3,"v":1}"#,
    ]);
    mirror.sql("ALTER TABLE t ALTER s TYPE text");
    mirror.scene.run("dead-letters replay").expect(2).says("`--overwrite`");
    mirror.pipeline("mode: upsert, version: v", "");
    mirror.scene.run("dead-letters replay").expect(0);
    mirror.expect("SELECT * FROM t ORDER BY 1", &["1|2|new", "2|1|longer", "3|1|NULL"]);
    mirror.expect_letters(&[(3, "a delete has no version")]);
    mirror.pipeline("mode: upsert", "");
    mirror.scene.run("dead-letters replay --overwrite").expect(0);
    mirror.expect("SELECT id FROM t ORDER BY 1", &["1", "2"]);
}

#[test]
fn a_record_that_is_read_again_after_a_rewind_loses_its_old_letter() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (n int CHECK (n <> 2))", "");
        mirror.load([r#"{"n":1}"#, r#"{"n":2}"#, "{", r#"{"n":3}"#]);
        // As if from an earlier topic of this name.
        mirror.sql(
            "INSERT INTO offtake_dead_letters (pipeline, topic, \"partition\", \"offset\", \"timestamp\", \"value\", error)
             SELECT pipeline, topic, 0, 0, '2020-01-01T00:00:00Z', \"value\", 'older' FROM offtake_dead_letters WHERE \"offset\" = 2;
             DROP TABLE t; CREATE TABLE t (n int)",
        );
        mirror.scene.run("offsets reset --to earliest").expect(0);
        mirror.scene.load();
        mirror.expect_letters(&[(0, "older"), (2, "not valid JSON")]);
        mirror.scene.run("dead-letters replay");
        mirror.expect("SELECT n FROM t ORDER BY 1", &["1", "2", "3"]);
    }
}

#[test]
fn a_handlers_letters_are_grouped_by_exception() {
    let mirror = Mirror::new(Dialect::Sqlite, "CREATE TABLE t (n int)", "");
    let handler = "def handle_event(context, data): return {1: 1}[int(data)]";
    std::fs::write(mirror.scene.path("h.py"), handler).unwrap();
    mirror.pipeline("mode: insert", "process: [python: {path: h.py}]");
    mirror.load(["2", "3", "x"]);
    let report = json(&mirror.scene.run("dead-letters list --json").expect(0).stdout);
    let causes = [0, 1].map(|index| report["pipelines"][0]["causes"][index]["cause"].clone());
    assert_eq!(causes, ["the handler failed: KeyError", "the handler failed: ValueError"]);
}

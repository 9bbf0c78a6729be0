//! `dead-letters list` and `replay`.

use offtake_testkit::Process;

use crate::mirror::{DIALECTS, Dialect, Mirror};
use crate::scene::{json, offtake};

#[test]
fn letters_are_grouped_by_cause_in_a_table_or_a_file() {
    for place in ["", "dead_letters: {path: dead.jsonl}"] {
        let mirror = Mirror::new(
            Dialect::Postgres,
            "CREATE TABLE t (n int CONSTRAINT small CHECK (n < 9))",
            "",
        );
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
        let report = json(
            &mirror
                .scene
                .run("dead-letters list --json")
                .expect(0)
                .stdout,
        );
        let line = |cause: &serde_json::Value| {
            format!(
                "{} from {}: {}",
                cause["letters"],
                cause["first"]["offset"],
                cause["cause"].as_str().unwrap()
            )
        };
        assert_eq!(
            report["pipelines"][0]["causes"]
                .as_array()
                .unwrap()
                .iter()
                .map(line)
                .collect::<Vec<_>>(),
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
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (n int CHECK (n <> 4), k text, ms bigint)",
            "columns: {n: $key}",
        );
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
            assert_eq!(
                Process::start(replay.env("OFFTAKE_FAIL_POINT", format!("{point}:crash")))
                    .wait()
                    .code,
                None
            );
        }
        mirror
            .scene
            .run("dead-letters replay")
            .expect(0)
            .says("2 letters landed, and 1 remain");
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
    mirror
        .scene
        .run("dead-letters replay")
        .expect(2)
        .says("`--overwrite`");
    mirror.pipeline("mode: upsert, version: v", "");
    mirror.scene.run("dead-letters replay").expect(0);
    mirror.expect(
        "SELECT * FROM t ORDER BY 1",
        &["1|2|new", "2|1|longer", "3|1|NULL"],
    );
    mirror.expect_letters(&[(3, "a delete has no version")]);
    mirror.pipeline("mode: upsert", "");
    mirror
        .scene
        .run("dead-letters replay --overwrite")
        .expect(0);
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
    let report = json(
        &mirror
            .scene
            .run("dead-letters list --json")
            .expect(0)
            .stdout,
    );
    let causes = [0, 1].map(|index| report["pipelines"][0]["causes"][index]["cause"].clone());
    assert_eq!(
        causes,
        [
            "the handler failed: KeyError",
            "the handler failed: ValueError"
        ]
    );
}

/// Each line of `dead-letters list`, as its count, code and cause.
#[track_caller]
fn listed(mirror: &Mirror) -> Vec<String> {
    let report = json(
        &mirror
            .scene
            .run("dead-letters list --json")
            .expect(0)
            .stdout,
    );
    let line = |cause: &serde_json::Value| {
        // SQLite names its own types in capitals.
        let text = cause["cause"]
            .as_str()
            .unwrap()
            .replace("INTEGER", "integer");
        format!(
            "{} {}: {text}",
            cause["letters"],
            cause["code"].as_str().unwrap_or("-")
        )
    };
    report["pipelines"][0]["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn a_letter_stores_its_code_and_summary_in_a_table_a_file_or_a_topic() {
    let elsewhere = [
        "dead_letters: {path: dead.jsonl}",
        "dead_letters: {topic: $TOPIC-dead}",
    ];
    let places = DIALECTS.map(|dialect| (dialect, "")).into_iter();
    for (dialect, place) in places.chain(elsewhere.map(|place| (Dialect::Sqlite, place))) {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (n integer NOT NULL CONSTRAINT small CHECK (n < 9))",
            "",
        );
        mirror.pipeline("on_unknown_field: reject, on_tombstone: reject", place);
        mirror.load([
            r#"{"n":"a"}"#,
            r#"{"n":"b"}"#,
            "{",
            "{}",
            r#"{"n":1,"x":1}"#,
            "k =>",
            r#"{"n":10}"#,
        ]);
        let listed = listed(&mirror);
        let expected = [
            "2 does-not-fit: field .n does not fit column n (integer): it is no number",
            "1 missing-value: field .n is absent, but column n needs a value",
            "1 unknown-field: field `x` has no column in table t",
            "1 refused: table t refuses the row: ",
            "1 tombstone: the record is a tombstone, which `on_tombstone` rejects",
            "1 malformed: the value is not valid JSON",
        ];
        assert_eq!(
            listed.len(),
            expected.len(),
            "{dialect:?} {place}: {listed:#?}"
        );
        for (line, start) in listed.iter().zip(expected) {
            assert!(line.starts_with(start), "{dialect:?} {place}: {listed:#?}");
        }
        let (code, summary) = ("malformed", "the value is not valid JSON");
        if place.is_empty() {
            let query = "SELECT cause, summary FROM offtake_dead_letters WHERE \"offset\" = 2";
            mirror.expect(query, &[&format!("{code}|{summary}")]);
        } else if place == elsewhere[0] {
            let letter = json(mirror.scene.read("dead.jsonl").lines().nth(2).unwrap());
            assert_eq!([&letter["cause"], &letter["summary"]], [code, summary]);
        } else {
            let (topic, brokers) = (
                format!("{}-dead", mirror.scene.topic),
                &mirror.scene.kafka.brokers,
            );
            let words = [
                "consume",
                &topic,
                "--until-end",
                "--json",
                "--brokers",
                brokers,
            ];
            let printed = Process::start(offtake().args(words))
                .wait()
                .expect(0)
                .stdout;
            let letter = json(printed.lines().nth(2).unwrap());
            for (name, value) in [("offtake.cause", code), ("offtake.summary", summary)] {
                let header = serde_json::json!({"name": name, "value": value});
                assert!(
                    letter["headers"].as_array().unwrap().contains(&header),
                    "{letter}"
                );
            }
        }
    }
}

/// Leaves the table of dead letters as the first release made it.
fn drop_cause_columns(mirror: &Mirror) {
    mirror.sql(
        "ALTER TABLE offtake_dead_letters DROP COLUMN cause; ALTER TABLE offtake_dead_letters DROP COLUMN summary",
    );
}

#[test]
fn letters_without_a_code_are_listed_and_a_replay_lands_them_or_gives_them_one() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (n integer, s integer)", "");
        mirror.load([r#"{"n":"a"}"#, r#"{"n":"b"}"#, r#"{"s":"c"}"#]);
        drop_cause_columns(&mirror);
        let uncoded = |count, name| {
            format!(
                "{count} -: field .{name} holds \"...\", which does not fit column {name} (integer): it is no number"
            )
        };
        assert_eq!(listed(&mirror), [uncoded(2, "n"), uncoded(1, "s")]);
        mirror.sql("DROP TABLE t; CREATE TABLE t (n integer, s text)");
        mirror
            .scene
            .run("dead-letters replay")
            .expect(0)
            .says("and 2 remain");
        mirror.expect("SELECT s FROM t", &["c"]);
        assert_eq!(
            listed(&mirror),
            ["2 does-not-fit: field .n does not fit column n (integer): it is no number"]
        );
    }
}

#[test]
fn a_user_who_may_not_alter_an_old_table_still_gets_dead_letters() {
    for dialect in [Dialect::Postgres, Dialect::Greenplum] {
        let (mirror, user) = (
            Mirror::new(dialect, "CREATE TABLE t (n int)", ""),
            offtake_testkit::unique("guest"),
        );
        mirror.load(["{"]);
        drop_cause_columns(&mirror);
        mirror.sql(&format!(
            "CREATE USER {user}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}"
        ));
        let url = mirror.scene.db().url();
        mirror.scene.edit(&url, &format!("{url}?user={user}"));
        mirror
            .load(["{"])
            .says("until the table's owner has run `ALTER TABLE");
        mirror.expect_letters(&[(0, "not valid JSON"), (1, "not valid JSON")]);
        assert!(
            matches!(&listed(&mirror)[..], [line] if line.starts_with("2 -: the value is not valid JSON"))
        );
    }
}

#[test]
fn a_users_own_table_of_dead_letters_keeps_its_columns() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (n int)", "");
        mirror.load(["{"]);
        drop_cause_columns(&mirror);
        mirror.sql("ALTER TABLE offtake_dead_letters ADD COLUMN cause integer DEFAULT 7");
        mirror.load(["{"]);
        mirror.expect("SELECT cause FROM offtake_dead_letters", &["7", "7"]);
        assert!(matches!(&listed(&mirror)[..], [line] if line.starts_with("2 -: ")));
    }
}

#[test]
fn a_dry_run_shows_the_rows_that_would_change_and_changes_none() {
    for dialect in DIALECTS {
        let definition = "CREATE TABLE t (id int PRIMARY KEY, v text, n int CHECK (n < 9))";
        let mirror = Mirror::new(
            dialect,
            definition,
            "mode: upsert, on_unknown_field: reject, on_tombstone: reject",
        );
        mirror.load([
            r#"{"id":1,"v":"older","n":1,"x":0}"#,
            r#"{"id":1,"v":"newer","n":1}"#,
            r#"{"id":2,"v":"missing","x":0}"#,
            r#"{"id":3,"v":"same"}"#,
            r#"{"id":3,"v":"same","x":0}"#,
            r#"{"id":4,"n":10}"#,
            r#"{"id":5,"v":"doomed"}"#,
            "5 =>",
        ]);
        let state = || {
            mirror.sql("SELECT * FROM t ORDER BY 1; SELECT \"offset\", error FROM offtake_dead_letters ORDER BY 1")
        };
        let before = state();
        mirror.pipeline("mode: upsert, on_unknown_field: ignore", "");
        let exit = mirror.scene.run("dead-letters replay --dry-run").expect(0);
        let exit = exit
            .says("4 letters would land and change 3 rows, and 1 would remain")
            .says("needs `--overwrite`");
        assert!(
            exit.stdout.contains("v: newer -> older") && exit.stdout.contains("offset 5"),
            "{}",
            exit.stdout
        );
        let report = json(
            &mirror
                .scene
                .run("dead-letters replay --dry-run --overwrite --json")
                .expect(0)
                .stdout,
        );
        let step = |change: &serde_json::Value| {
            format!("{} {}", change["before"]["v"], change["after"]["v"])
        };
        let steps: Vec<_> = report["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(step)
            .collect();
        assert_eq!(
            steps,
            [
                r#""newer" "older""#,
                r#"null "missing""#,
                r#""doomed" null"#
            ]
        );
        assert_eq!(state(), before);
        mirror
            .scene
            .run("dead-letters replay --overwrite")
            .expect(0)
            .says("4 letters landed");
        mirror.expect("SELECT v FROM t ORDER BY id", &["older", "missing", "same"]);
    }
}

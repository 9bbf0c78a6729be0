//! A bad record never costs its neighbours.

use offtake_testkit::Postgres;

use crate::scene::{POSTGRES, Scene, json};

#[test]
fn only_the_rows_that_break_a_constraint_are_dead_letters() {
    let scene = Scene::with_table(
        1,
        "CREATE TABLE known (id int PRIMARY KEY); INSERT INTO known VALUES (1);
         CREATE TABLE t (id int UNIQUE, size int CHECK (size > 0), now int REFERENCES known, later int REFERENCES known DEFERRABLE INITIALLY DEFERRED,
                         parent int REFERENCES t (id) DEFERRABLE INITIALLY DEFERRED)",
    );
    let record = |id| match id {
        // It refers to a row that comes later, which is no fault.
        3 => r#"{"id": 3, "parent": 3999}"#.to_owned(),
        500 => r#"{"id": 500, "size": 0}"#.to_owned(),
        1500 => r#"{"id": 7}"#.to_owned(),
        2500 => r#"{"id": 2500, "now": 2}"#.to_owned(),
        3500 => r#"{"id": 3500, "later": 2}"#.to_owned(),
        _ => format!(r#"{{"id": {id}, "size": 1, "now": 1, "later": 1}}"#),
    };
    scene.pipeline("", POSTGRES, "batch: {wait: 1h}");
    scene.send((0..4000).map(record));
    scene.load().says("3,996 rows from 4,000 records");
    assert_eq!(scene.db().count("t"), 3996);
    let letters = scene
        .sql("SELECT \"offset\", substring(error FROM 'constraint \"(\\w+)\"') FROM offtake_dead_letters ORDER BY 1");
    assert_eq!(
        letters,
        [
            "500|t_size_check",
            "1500|t_id_key",
            "2500|t_now_fkey",
            "3500|t_later_fkey"
        ]
    );

    scene.send([r#"{"id": 4000}"#, r#"{"id": 4001, "later": 2}"#]);
    scene.load().says("1 row from 2 records");
}

#[test]
fn stop_commits_all_before_the_bad_record_and_skip_passes_over_it() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int CHECK (a < 9))");
    scene.send([
        r#"{"a": 1}"#,
        r#"{"a": 9}"#,
        r#"{"a": 2}"#,
        "[",
        r#"{"a": 3}"#,
    ]);
    scene.pipeline("", POSTGRES, "on_error: stop");
    for _ in 0..2 {
        scene
            .run("run --until-end")
            .expect(1)
            .says("[0] offset 1: table t refuses the row");
        assert_eq!(scene.sql("TABLE t"), ["1"]);
    }
    scene.pipeline("", POSTGRES, "on_error: skip");
    scene.load().says("2 bad records skipped");
    assert_eq!(
        (
            scene.sql("TABLE t ORDER BY 1"),
            scene.sql("TABLE offtake_dead_letters").len()
        ),
        (vec!["1".into(), "2".into(), "3".into()], 0)
    );
}

#[test]
fn the_error_limit_stops_a_run_of_bad_records() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int CHECK (a > 0))");
    scene.send((0..4500).map(|offset| {
        if offset == 999 {
            r#"{"a": 1}"#
        } else {
            r#"{"a": 0}"#
        }
    }));
    scene
        .run("run --until-end")
        .expect(1)
        .says("1,000 bad records in a row");
    assert_eq!(scene.sql("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM offtake_dead_letters), next_offset FROM offtake_positions"), ["1|1999|2000"]);

    scene.pipeline("", POSTGRES, "error_limit: {in_a_row: none, total: 5}");
    scene
        .run("run --until-end")
        .expect(1)
        .says("5 bad records.");
    assert_eq!(scene.db().count("offtake_dead_letters"), 2004);
}

#[test]
fn dead_letters_go_where_they_are_told_and_hostile_text_stays_text() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int NOT NULL)");
    let hostile = r#"{"a": "\u001b[2J'); DROP TABLE t; --\u0000\n"}"#;
    scene.pipeline("", POSTGRES, "dead_letters: {table: audit.rejects}");
    scene.send([hostile, "{}"]);
    assert!(!scene.load().stderr.contains(['\u{1b}', '\0']));
    scene.expect_as_written(
        "SELECT convert_from(value, 'UTF8') FROM audit.rejects",
        &[hostile, "{}"],
    );
    assert_eq!(
        scene.sql("SELECT error FROM audit.rejects WHERE \"offset\" = 1"),
        ["field .a is absent, but column a (integer) needs a value: the column is NOT NULL"]
    );

    scene.pipeline("", POSTGRES, "dead_letters: {path: letters/dead.jsonl}");
    scene.send([b"\xff"]);
    scene.load();
    let letter = json(&scene.read("letters/dead.jsonl"));
    assert_eq!(
        (letter["offset"].as_i64(), letter["value_base64"].as_str()),
        (Some(2), Some("/w=="))
    );
}

#[test]
fn text_that_the_databases_encoding_lacks_is_a_dead_letter() {
    let scene = Scene::new(1);
    scene.database.get_or_init(|| {
        Postgres::shared().new_database("ENCODING 'LATIN1' LC_CTYPE 'C' LC_COLLATE 'C'")
    });
    scene.sql("CREATE TABLE t (a text, n int)");
    scene.pipeline("", POSTGRES, "");
    scene.send([r#"{"a": "café"}"#, r#"{"a": "😀"}"#, r#"{"n": "😀"}"#]);
    scene.load().says("2 dead letters");
    assert_eq!(scene.sql("SELECT a FROM t"), ["café"]);
}

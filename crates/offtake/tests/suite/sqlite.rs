//! SQLite keeps the same promises as PostgreSQL.

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::wait_until;

use crate::scene::{SQLITE, Scene};

#[test]
fn numbers_that_sqlite_would_round_keep_their_digits() {
    let scene = Scene::new(1);
    scene.pipeline("", SQLITE, "");
    let numbers = [
        "1",
        "1.5",
        "9223372036854775807",
        "9223372036854775808",
        "0.1000000000000000055511151231257827",
        "1e400",
    ];
    scene.send(numbers.map(|number| format!("{{\"v\": {number}}}")));
    scene.load();
    assert_eq!(scene.sqlite("SELECT v FROM t"), numbers);
    assert_eq!(
        scene.sqlite("SELECT typeof(v) FROM t"),
        ["integer", "real", "integer", "text", "text", "text"]
    );
}

#[test]
fn declared_types_defaults_and_generated_columns_are_obeyed() {
    let scene = Scene::new(1);
    scene.sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, five int DEFAULT 5, price DECIMAL(30, 2), code STRING, word TEXT, ok BOOLEAN,
                         at DATETIME, doc JSON, twice int AS (five * 2))",
    );
    scene.pipeline("", SQLITE, "");
    scene.send([
        r#"{"five": null, "price": 512000000000000000000017.10, "code": "007", "word": 1.50, "ok": "true", "at": "2026-03-05T04:33:45+05:30", "doc": {"a": 1.0}}"#,
        r#"{"price": 19.99, "twice": 0}"#,
        r#"{"five": 1.5}"#,
        r#"{"at": 1767225600000}"#,
    ]);
    scene.load().says("2 dead letters");
    assert_eq!(
        scene.sqlite("SELECT * FROM t"),
        [
            r#"1|NULL|512000000000000000000017.10|007|1.50|1|2026-03-04T23:03:45.000000Z|{"a": 1.0}|NULL"#,
            "2|5|19.99|NULL|NULL|NULL|NULL|NULL|10"
        ]
    );
    assert_eq!(
        scene.sqlite("SELECT value, error FROM offtake_dead_letters LIMIT 1"),
        [
            r#"{"five": 1.5}|field .five holds 1.5, which does not fit column five (INT): it is no whole number"#
        ]
    );
}

#[test]
fn only_the_rows_that_break_a_constraint_are_dead_letters() {
    let scene = Scene::new(1);
    scene.sqlite(
        "CREATE TABLE known (id int PRIMARY KEY);
         CREATE TABLE t (id int UNIQUE, size int CHECK (size > 0), harsh int UNIQUE ON CONFLICT ROLLBACK, later int REFERENCES known DEFERRABLE INITIALLY DEFERRED)",
    );
    scene.pipeline("", SQLITE, "");
    let record = |id| match id {
        100 => r#"{"size": 0}"#.to_owned(),
        300 => r#"{"id": 7}"#.to_owned(),
        500 => r#"{"harsh": 7}"#.to_owned(),
        700 => r#"{"later": 2}"#.to_owned(),
        _ => format!(r#"{{"id": {id}, "harsh": {id}}}"#),
    };
    scene.send((0..1000).map(record));
    scene.load();
    assert_eq!(
        scene.sqlite("SELECT count(*) FROM t; SELECT \"offset\" FROM offtake_dead_letters"),
        ["996", "100", "300", "500", "700"]
    );
}

#[test]
fn a_lock_is_waited_out_and_a_new_column_is_picked_up() {
    let scene = Scene::new(1);
    scene.sqlite("CREATE TABLE t (p integer)");
    scene.pipeline("", SQLITE, "");
    let running = scene.start_reading();
    let locker = rusqlite::Connection::open(scene.path("out.db")).unwrap();
    locker
        .execute_batch("BEGIN EXCLUSIVE; ALTER TABLE t ADD n integer")
        .unwrap();
    scene.feed(10);
    running.await_log("database is locked");
    locker.execute_batch("COMMIT").unwrap();
    wait_until("the rows are there", || {
        scene.sqlite("SELECT count(*) FROM t") == ["10"]
    });
    assert_eq!(
        scene.judge(&scene.sqlite("SELECT p, n FROM t")),
        EXACTLY_ONCE
    );
}

#[test]
fn a_file_that_is_no_database_is_left_alone() {
    let scene = Scene::new(1);
    std::fs::write(
        scene.path("out.db"),
        "a letter, not a database, and long enough to have a header",
    )
    .unwrap();
    scene.pipeline("", SQLITE, "");
    scene
        .run("run --until-end")
        .expect(1)
        .says("not a database");
    assert!(scene.read("out.db").starts_with("a letter"));
}

#[test]
fn a_function_that_fails_on_one_row_makes_a_dead_letter() {
    let scene = Scene::new(1);
    scene.sqlite("CREATE TABLE t (doc text, a AS (json_extract(doc, '$.a')) STORED)");
    scene.pipeline("", SQLITE, "");
    scene.send([
        r#"{"doc": "{\"a\": 1}"}"#,
        r#"{"doc": "{oops"}"#,
        r#"{"doc": "{\"a\": 3}"}"#,
    ]);
    scene.load();
    assert_eq!(
        scene.sqlite("SELECT a FROM t; SELECT \"offset\" FROM offtake_dead_letters"),
        ["1", "3", "1"]
    );
}

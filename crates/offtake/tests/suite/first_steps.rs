//! `init` and `preview`.

use offtake_testkit::{Exit, Process};

use crate::mirror::{Dialect, Mirror};
use crate::scene::{SQLITE, Scene, json, offtake};

fn init(scene: &Scene<'_>, target: [&str; 2]) -> Exit {
    let mut command = offtake();
    command
        .args([
            "init",
            &scene.topic,
            "--brokers",
            &scene.kafka.brokers,
            "--table",
            "t",
        ])
        .args(target);
    Process::start(command.arg("--output").arg(scene.path("p.yaml"))).wait()
}

const COLUMNS: &str = "SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum";

#[test]
fn init_finds_the_times_and_its_file_previews_and_runs() {
    let scene = Scene::new(1);
    init(&scene, ["--url", &scene.db().url()])
        .expect(1)
        .says("no records");
    let record = r#"{"id":1767225600,"at":"2026-01-01T00:00:00Z","day":"2026-01-01","created_ms":1767225600123,"a\"${b}":true}"#;
    scene.send([record, record, record, record, "junk"]);
    init(&scene, ["--url", &scene.db().url()]).expect(0);
    init(&scene, ["--url", &scene.db().url()])
        .expect(1)
        .says("Name a new file");
    let shown = scene.run("preview").expect(0).stdout;
    assert!(
        shown.contains("2026-01-01 00:00:00.123+00")
            && shown.contains("offset 4: the value is not valid JSON"),
        "{shown}"
    );
    assert_eq!(
        scene.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
        ["0"]
    );
    scene.load().says("4 rows");
    let time = "timestamp with time zone";
    assert_eq!(
        scene.sql(COLUMNS),
        [
            "id numeric",
            &format!("at {time}"),
            "day date",
            &format!("created_ms {time}"),
            "a\"${b} boolean"
        ]
    );
    // The file's CREATE TABLE does not hide the table's loss.
    scene.sql("DROP TABLE t");
    scene.run("run --until-end").expect(3);
}

#[test]
fn init_tells_the_formats_apart() {
    let event = r#"{"id":1} => {"before":null,"after":{"id":1,"s":"x"},"source":{},"op":"c"}"#;
    let cases: [(&[&str], &str, &str, &str); 4] = [
        (
            &["zip;n", "007;1.5", "010;NA"],
            "kind: csv",
            "SELECT * FROM t LIMIT 1",
            "007|1.5",
        ),
        (
            &["<14>Oct 11 22:14:15 box app: hello"],
            "format: syslog",
            "SELECT message FROM t",
            "hello",
        ),
        (
            &["some words"],
            "format: text",
            "SELECT value FROM t",
            "some words",
        ),
        (
            &[event, event],
            "PRIMARY KEY (\"id\")",
            "SELECT * FROM t",
            "1|x",
        ),
    ];
    for (records, line, query, row) in cases {
        let mirror = Mirror {
            scene: Scene::new(1),
            dialect: Dialect::Sqlite,
        };
        mirror.send(records);
        init(&mirror.scene, ["--sqlite", "out.db"]).expect(0);
        assert!(
            mirror.scene.read("p.yaml").contains(line),
            "{}",
            mirror.scene.read("p.yaml")
        );
        mirror.scene.load();
        mirror.expect(query, &[row]);
    }
}

#[test]
fn init_writes_no_password() {
    let scene = Scene::new(1);
    scene.send([r#"{"id":1}"#]);
    init(&scene, ["--url", "postgres://ada:s3cret@127.0.0.1/shop"]).expect(0);
    assert!(
        scene
            .read("p.yaml")
            .contains("url: \"postgres://ada:${PGPASSWORD}@127.0.0.1/shop\"")
    );
}

#[test]
fn preview_evaluates_expressions_and_changes_nothing() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, serial serial, n int, share int)",
        "mode: upsert, columns: {share: {sql: 10 / n}}, where: id > 0",
    );
    mirror.send([
        r#"{"id":1,"n":5}"#,
        r#"{"id":0,"n":1}"#,
        r#"{"id":2,"n":0}"#,
        "7 =>",
        r#"{"id":3,"n":null}"#,
    ]);
    let report = json(&mirror.scene.run("preview --json").expect(0).stdout);
    let rows = report["tables"][0]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| format!("{} {}", row["is_delete"], row["values"]));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            r#"false {"id":"1","n":"5","share":"2"}"#,
            r#"true {"id":"7"}"#,
            r#"false {"id":"3","n":null,"share":null}"#
        ]
    );
    assert_eq!(
        report["rejects"][0]["error"],
        "table t refuses the row: division by zero"
    );
    mirror.expect(
        "SELECT count(*) FROM t; SELECT is_called FROM t_serial_seq; SELECT to_regclass('offtake_positions')",
        &["0", "f", "NULL"],
    );

    mirror.scene.pipeline("", SQLITE, "");
    assert!(
        mirror
            .scene
            .run("preview")
            .expect(0)
            .stdout
            .contains("offset 4")
    );
    assert!(!mirror.scene.path("out.db").exists());
}

#[test]
fn preview_rejects_a_record_that_leaves_a_required_column_empty() {
    for dialect in [Dialect::Postgres, Dialect::Sqlite] {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (id int NOT NULL, n int NOT NULL DEFAULT 7)",
            "",
        );
        mirror.send([r#"{"id":1}"#, r#"{"di":2}"#]);
        let report = json(&mirror.scene.run("preview --json").expect(0).stdout);
        assert_eq!(
            report["tables"][0]["rows"].as_array().unwrap().len(),
            1,
            "{report}"
        );
        assert!(
            report["rejects"][0]["error"]
                .as_str()
                .unwrap()
                .contains("NOT NULL"),
            "{report}"
        );
    }
}

//! An error names the true cause, and a remedy that works.

use std::fs;

use serde_json::json;

use crate::formats::{PAYMENT, payment, registry};
use crate::mirror::{Dialect, Mirror};
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene, json};

#[test]
fn after_a_table_is_renamed_the_command_in_the_error_stays_where_it_was() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(5);
    scene.load();
    scene.sql("ALTER TABLE t RENAME TO u");
    scene.feed(5);
    scene.run("run --until-end").expect(3).says("renamed");
    scene.edit("table: t", "table: u");
    scene.run("run --until-end").expect(2).says("--to saved");
    scene.run("offsets reset --to saved").expect(0);
    scene.load();
    assert_eq!(scene.db().count("u"), 10);
}

#[test]
fn a_missing_table_is_blamed_on_the_keys_that_the_file_has() {
    let mirror = Mirror::new(
        Dialect::Sqlite,
        "SELECT 1",
        "inputs: {k: int}, where: k > 0",
    );
    mirror.send([r#"{"k":1}"#]);
    let exit = mirror
        .scene
        .run("run --until-end")
        .expect(2)
        .says("with `inputs`");
    assert!(!exit.stderr.contains("`sql`"), "{}", exit.stderr);
}

#[test]
fn an_absent_version_is_said_to_be_needed() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, lsn bigint)";
    let mirror = Mirror::new(Dialect::Postgres, table, "mode: upsert, version: lsn");
    mirror.load([r#"{"id":1}"#]);
    mirror.expect_letters(&[(
        0,
        "field .lsn is absent, but column lsn (bigint) needs a value: it is the `version`, without",
    )]);
}

#[test]
fn a_fault_in_the_file_gets_its_own_line_and_cause() {
    let scene = Scene::new(1);
    let column = |options: &str| format!("sink: {{{SQLITE}, columns: {{a: {{{options}}}}}}}");
    let time = |format: &str| column(&format!("from: .a, format: '{format}'"));
    for (keys, line, told) in [
        (column("from: .a, zzz: 1"), 3, "sql"),
        (column("sqll: b"), 3, "did you mean `sql`"),
        (time("%Y-%m-%d %H:%M %Z"), 3, "several zones"),
        (time("%Y-%m-%d %J"), 3, "no pattern that can read"),
        (time("%H:%M"), 3, "a whole date"),
        (
            "sink:\n  kind:\u{a0}stdout\n  encoding: csv".into(),
            4,
            "U+00A0",
        ),
        (
            "sink:\n  encoding: csv\n  kind:\u{a0}stdout\nworkers: 1".into(),
            5,
            "U+00A0",
        ),
        ("sink:\u{a0}\n  kind: stdout".into(), 3, "U+00A0"),
        ("sink:\n  kind:\u{a0}stdout".into(), 4, "U+00A0"),
        (
            "sink:\n  kind: stdout\n\u{a0}\u{a0}encoding: csv".into(),
            5,
            "U+00A0",
        ),
        (
            "sink:\n  kind: stdout\n  encoding\u{200b}: csv".into(),
            5,
            "U+200B",
        ),
    ] {
        scene.file(&format!(
            "name: p\nsource: {{kind: kafka, brokers: '$BROKERS', topics: [a]}}\n{keys}\n"
        ));
        let report = json(&scene.run("check --json").expect(2).stdout);
        let mut faults = report["faults"].as_array().unwrap().iter();
        assert!(
            faults.any(|it| it["line"] == line && it.to_string().contains(told)),
            "{keys}: {report}"
        );
    }
}

#[test]
fn a_decoded_format_becomes_json_lines_as_it_does_through_jq() {
    let scene = Scene::new(1);
    fs::write(scene.path("p.avsc"), payment().to_string()).unwrap();
    scene.send([PAYMENT]);
    let written = |encoding: &str, rest: &str| {
        let rest = format!("format: {{kind: avro, schema: p.avsc}}\nresume: no\n{rest}");
        scene.pipeline("", &format!("kind: stdout, encoding: {encoding}"), &rest);
        scene.run("run --until-end")
    };
    let through_jq = written("jsonl", "process: [jq: .]").expect(0).stdout;
    assert_eq!(json(&through_jq)["id"], 1);
    for encoding in ["jsonl", "lines"] {
        assert_eq!(written(encoding, "").expect(0).stdout, through_jq);
    }
    written("verbatim", "")
        .expect(2)
        .says("set `encoding: jsonl`");
}

#[test]
fn a_registrys_status_is_told_for_what_it_is() {
    let scene = Scene::with_table(1, NUMBERED);
    for (status, told) in [
        (429, "too many requests"),
        (301, "redirects"),
        (407, "a proxy"),
        (418, "not as a registry"),
    ] {
        let (address, _) = registry(json!({"/schemas/types": status}));
        let format = format!("format: {{kind: avro, registry: 'http://ada:s3cret@{address}'}}");
        scene.pipeline("", POSTGRES, &format);
        scene.run("check --connect").expect(1).says(told);
    }
}

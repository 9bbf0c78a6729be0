//! `dead-letters show` and `discard`, their filters, and replay from a file or a topic.

use std::fs;

use offtake_testkit::Process;
use serde_json::{Value, json};

use crate::mirror::{Dialect, Mirror};
use crate::producing::tool;
use crate::scene::{Scene, json};

const FILE: &str = "dead_letters: {path: dead.jsonl}";
const TOPIC: &str = "dead_letters: {topic: $TOPIC-dead}";
const ROWS: &str = "SELECT n FROM t ORDER BY 1";
/// Rejects each record that has another field than `n`.
const STRICT: &str = "on_unknown_field: reject";
const LENIENT: &str = "on_unknown_field: ignore";

#[track_caller]
fn shown(scene: &Scene<'_>, options: &str) -> Vec<Value> {
    let exit = scene.run(format!("dead-letters show --json {options}").trim());
    let report = json(&exit.expect(0).stdout);
    report["pipelines"][0]["letters"]
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
fn offsets(scene: &Scene<'_>, options: &str) -> Vec<i64> {
    let letters = shown(scene, options);
    Vec::from_iter(letters.iter().map(|it| it["offset"].as_i64().unwrap()))
}

/// Has `count` letters in `place`, whose cause is mended.
fn mended(dialect: Dialect, place: &str, count: u32) -> Mirror {
    let mirror = Mirror::new(dialect, "CREATE TABLE t (n int CHECK (n <> 4))", "");
    mirror.pipeline(STRICT, place);
    mirror.load((0..count).map(|n| format!(r#"{{"n":{n},"x":0}}"#)));
    mirror.pipeline(LENIENT, &format!("{place}\nbatch: {{records: 2}}"));
    mirror
}

#[test]
fn show_discard_and_replay_take_the_same_filters_wherever_the_letters_are() {
    for (dialect, place) in [
        (Dialect::Postgres, ""),
        (Dialect::Sqlite, ""),
        (Dialect::Sqlite, FILE),
        (Dialect::Postgres, TOPIC),
    ] {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (n int)", "");
        let scene = &mirror.scene;
        mirror.pipeline(STRICT, place);
        mirror.send([r#"k => {"n":0,"x":0}"#, "{", r#"{"n":2,"y":0}"#]);
        scene
            .producer
            .send_with_header(&scene.topic, ("via", b"a"), b"\xff\x1b[2J");
        mirror.load([r#"{"n":4,"x":0}"#]);

        let letters = shown(scene, "");
        assert_eq!(
            json!([letters[0]["key"], letters[0]["value"], letters[0]["cause"]]),
            json!(["k", r#"{"n":0,"x":0}"#, "unknown-field"])
        );
        assert_eq!(letters[3]["value_base64"], "/xtbMko=");
        assert_eq!(
            letters[3]["headers"],
            json!([{"name": "via", "value": "a"}])
        );
        let all = [0, 1, 2, 3, 4];
        for (options, expected) in [
            ("--cause malformed", &[1, 3][..]),
            ("--cause `y` --cause malformed", &[1, 2, 3]),
            (&format!("--topic {} --since 1h", scene.topic), &all),
            ("--topic other", &[]),
            ("--since 2100-01-01T00:00:00Z", &[]),
            ("--partition 0 --offset 1,4", &[1, 4]),
        ] {
            assert_eq!(offsets(scene, options), expected, "{place} {options}");
        }
        let exit = scene.run("dead-letters show --limit 2").expect(0);
        let text = exit.says("2 of 5 letters").stdout;
        assert!(text.contains(r#"{"n":0,"x":0}"#), "{text}");

        scene
            .run("dead-letters discard --dry-run")
            .expect(0)
            .says("5 letters would be");
        scene
            .run("dead-letters discard --cause malformd")
            .says("0 letters discarded")
            .says("nor one of the codes");
        for said in ["2 letters discarded", "0 letters discarded"] {
            scene
                .run("dead-letters discard --cause malformed")
                .expect(0)
                .says(said);
        }
        mirror.pipeline(LENIENT, place);
        scene
            .run("dead-letters replay --cause `x`")
            .expect(0)
            .says("2 letters landed");
        mirror.expect(ROWS, &["0", "4"]);
        assert_eq!(offsets(scene, ""), [2], "{place}");
        scene
            .run("dead-letters show --since yesterday")
            .expect(2)
            .says("such as 2h");
    }
}

#[test]
fn a_letter_in_a_file_or_a_topic_lands_once_though_replay_is_killed_and_repeated() {
    for (dialect, place) in [
        (Dialect::Postgres, FILE),
        (Dialect::Greenplum, FILE),
        (Dialect::Sqlite, TOPIC),
    ] {
        let mirror = mended(dialect, place, 7);
        let scene = &mirror.scene;
        // As after a crash between the letters and their commit.
        let letters = scene.read("dead.jsonl");
        fs::write(
            scene.path("dead.jsonl"),
            format!("{letters}{{\"cut\n{letters}"),
        )
        .unwrap();
        scene
            .run("dead-letters replay --dry-run")
            .expect(0)
            .says("6 letters would land");
        for point in ["in-transaction:2", "between-steps:2"] {
            let mut replay = scene.command("dead-letters replay");
            replay.env("OFFTAKE_FAIL_POINT", format!("{point}:crash"));
            assert_eq!(Process::start(&mut replay).wait().code, None);
        }
        for said in [
            "1 letter landed, and 1 remain",
            "0 letters landed, and 1 remain",
        ] {
            scene
                .run("dead-letters replay")
                .expect(0)
                .says(said)
                .says("offset 4 stays");
        }
        mirror.expect(ROWS, &["0", "1", "2", "3", "5", "6"]);
        assert_eq!(offsets(scene, ""), [4]);
        scene.run("audit").expect(0);
    }
}

#[test]
fn replays_at_the_same_time_double_nothing() {
    for dialect in [Dialect::Postgres, Dialect::Sqlite] {
        let mirror = mended(dialect, FILE, 200);
        let start = |_| Process::start(&mut mirror.scene.command("dead-letters replay --json"));
        let landed = |replay: Process| json(&replay.wait().expect(0).stdout)["landed"].as_u64();
        let landed: Option<u64> = [0; 3].map(start).into_iter().map(landed).sum();
        assert_eq!(landed, Some(199));
        mirror.expect("SELECT count(*), count(DISTINCT n) FROM t", &["199|199"]);
    }
}

#[test]
fn a_letter_whose_record_a_run_lands_after_all_is_held_back() {
    let mirror = Mirror::new(Dialect::Postgres, "CREATE TABLE t (n int)", "");
    let scene = &mirror.scene;
    mirror.pipeline(STRICT, FILE);
    mirror.send([r#"{"n":1,"x":0}"#]);
    scene.crash_at("in-transaction:1");
    mirror.pipeline(LENIENT, FILE);
    scene
        .run("dead-letters replay")
        .expect(0)
        .says("a run will read it again");
    scene.load();
    scene
        .run("dead-letters replay")
        .expect(0)
        .says("1 held back");
    mirror.expect(ROWS, &["1"]);
    mirror.sql("TRUNCATE t");
    scene
        .run("dead-letters replay --force")
        .expect(0)
        .says("1 letter landed");
    mirror.expect(ROWS, &["1"]);
}

#[test]
fn a_record_that_fails_again_after_a_rewind_is_replayed_again() {
    let mirror = mended(Dialect::Sqlite, FILE, 2);
    mirror.scene.run("dead-letters replay").expect(0);
    mirror.sql("DELETE FROM t");
    mirror.scene.run("offsets reset --to earliest").expect(0);
    mirror.pipeline(STRICT, FILE);
    mirror.scene.load();
    mirror.pipeline(LENIENT, FILE);
    mirror.scene.run("dead-letters replay").expect(0);
    mirror.expect(ROWS, &["0", "1"]);
}

#[test]
fn another_sink_refuses_a_replay_and_the_way_that_it_names_works() {
    let scene = Scene::new(1);
    let configure = |format| {
        let rest = format!("{FILE}\nformat: {format}");
        scene.pipeline("", "kind: file, path: out, roll: true", &rest);
    };
    configure("json");
    scene.send(["1", "one"]);
    scene.load();
    configure("text");
    scene
        .run("dead-letters replay")
        .expect(2)
        .says("a kill could double them");
    tool(
        &scene,
        "produce $TOPIC --json",
        shown(&scene, "")[0].to_string(),
    )
    .expect(0);
    scene
        .run("dead-letters discard")
        .expect(0)
        .says("1 letter discarded");
    assert_eq!(offsets(&scene, ""), [0; 0]);
    scene.load();
    assert_eq!(scene.published_lines("out"), ["1", "one"]);
}

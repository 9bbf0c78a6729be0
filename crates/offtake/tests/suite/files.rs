//! Files and stdout.

use std::process::{Command, Stdio};

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Process, wait_until};

use crate::scene::{SQLITE, Scene, json, lines};

#[test]
fn a_file_appears_after_silence_and_once_despite_a_kill_at_the_rename() {
    for point in ["before-rename", "after-rename"] {
        let scene = Scene::new(1);
        scene.pipeline("", "kind: file, path: out, roll: {every: 5s}", "");
        let running = Process::start(
            scene
                .command("run")
                .env("OFFTAKE_FAIL_POINT", format!("{point}:1:crash")),
        );
        running.await_log(": reading ");
        let sent_at = std::time::Instant::now();
        scene.feed(1);
        assert_eq!(running.wait().code, None);
        assert!(sent_at.elapsed().as_secs() >= 5, "the file rolled early");
        assert_eq!(
            scene.published("out").len(),
            usize::from(point == "after-rename")
        );

        let running = scene.start_reading();
        assert_eq!(scene.judge(&scene.published_lines("out")), EXACTLY_ONCE);
        running.terminate();
        assert_eq!(
            scene.published("out"),
            [format!("{}-000000000001.txt", scene.topic)]
        );
    }
}

#[test]
fn files_roll_by_size_and_a_clean_exit_publishes_the_last() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: out, roll: {bytes: 10}", "");
    scene.send(["1234", "1234", "123", "a line that is too long", "1"]);
    let running = scene.start();
    wait_until("three files are whole", || {
        scene.published("out").len() == 3
    });
    running.terminate();
    let contents: Vec<_> = scene
        .published("out")
        .iter()
        .map(|file| scene.read(&format!("out/{file}")))
        .collect();
    assert_eq!(
        contents,
        ["1234\n1234\n", "123\n", "a line that is too long\n", "1\n"]
    );
}

#[test]
fn a_hidden_file_that_was_deleted_is_reported_as_missing_data() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: out, roll: true", "");
    scene.feed(3);
    scene.crash_at("between-steps:1");
    std::fs::remove_file(scene.path(&format!("out/.offtake-{}~1.part", scene.topic))).unwrap();
    scene
        .run("run --until-end")
        .expect(3)
        .says("is gone or shorter");
}

#[test]
fn placeholders_never_leave_the_folder() {
    let scene = Scene::new(1);
    for name in ["..", ".hidden", "", "web"] {
        scene.kafka.create_topic(
            &format!("{}-{name}", scene.topic),
            1,
            &[("retention.ms", "-1")],
        );
        scene.producer.send_whole(
            &format!("{}-{name}", scene.topic),
            0,
            None,
            Some(b"x"),
            Some(1_767_225_599_999),
        );
    }
    scene.producer.flush();
    scene.pipeline(
        "topics: ['$TOPIC-(.*)']",
        "kind: file, path: 'deep/out/{1}/{date}-{partition}.log'",
        "",
    );
    scene.load();
    assert_eq!(
        scene.published("deep"),
        ["%", "%2E.", "%2Ehidden", "web"]
            .map(|folder| format!("out/{folder}/2025-12-31-0.log"))
            .iter()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
    );
}

#[test]
fn an_appended_file_is_reopened_after_outside_rotation() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: out.csv, encoding: csv", "");
    scene.feed(1);
    let running = scene.start();
    wait_until("the first line is there", || {
        scene.read("out.csv") == "p,n\n0,0\n"
    });
    std::fs::rename(scene.path("out.csv"), scene.path("out.csv.1")).unwrap();
    scene.feed(1);
    wait_until("the second line is there", || {
        scene.read("out.csv") == "p,n\n0,1\n"
    });
    running.terminate();
    scene.send([r#"{"n": 2, "p": 0}"#]);
    scene.load();
    assert_eq!(
        [scene.read("out.csv.1"), scene.read("out.csv")],
        ["p,n\n0,0\n", "p,n\n0,1\n0,2\n"]
    );
}

/// What the records come to on stdout.
fn encode(scene: &Scene<'_>, sink: &str, rest: &str) -> offtake_testkit::Exit {
    scene.pipeline(
        "",
        &format!("kind: stdout, {sink}"),
        &format!("delivery: none\npositions: none\non_error: skip\nbatch: {{wait: 1h}}\n{rest}"),
    );
    scene.load()
}

#[test]
fn csv_is_exact_and_formulas_are_escaped_only_when_asked() {
    let scene = Scene::new(1);
    scene.send([
        r#"{"a": "x,\"y\"\nz", "b": "", "c": null, "d": -1.10, "e": {"k": [1, 2]}}"#,
        r#"{"b": "-5", "a": "=1+1", "c": "@x", "d": 512000000000000000000017}"#,
    ]);
    let first = "a,b,c,d,e\n\"x,\"\"y\"\"\nz\",\"\",,-1.10,\"{\"\"k\"\": [1, 2]}\"\n";
    let exact = encode(&scene, "encoding: csv", "")
        .says("column `a` at")
        .says("offset 1 holds `=1+1`");
    assert_eq!(
        (exact.stderr.matches("spreadsheet").count(), exact.stdout),
        (1, format!("{first}=1+1,-5,@x,512000000000000000000017,\n"))
    );
    let escaped = encode(&scene, "encoding: csv, escape_formulas: true", "");
    assert_eq!(
        (escaped.stderr.contains("spreadsheet"), escaped.stdout),
        (
            false,
            format!("{first}\"'=1+1\",-5,\"'@x\",512000000000000000000017,\n")
        )
    );
    assert_eq!(
        encode(
            &scene,
            "encoding: csv, columns: {at: $offset, k: '.e.k[1]'}",
            ""
        )
        .stdout,
        "at,k\n0,2\n1,\n"
    );
}

#[test]
fn each_format_has_its_lines() {
    let scene = Scene::new(1);
    scene.send([
        &b"{\n  \"a\": 1.10,\n  \"s\": \"x y\"\n}"[..],
        b"{\"a\":2}\n{\"a\":3}",
        b"\xff",
    ]);
    assert_eq!(
        encode(&scene, "", "").says("holds a line break").stdout,
        "{\n  \"a\": 1.10,\n  \"s\": \"x y\"\n}\n{\"a\":2}\n{\"a\":3}\n\u{fffd}\n"
    );
    assert_eq!(
        encode(&scene, "encoding: jsonl", "")
            .says("2 bad records")
            .stdout,
        "{\"a\":1.10,\"s\":\"x y\"}\n"
    );
    assert_eq!(
        encode(&scene, "encoding: jsonl", "format: jsonl").stdout,
        "{\"a\":2}\n{\"a\":3}\n"
    );
    assert_eq!(
        encode(
            &scene,
            "encoding: jsonl, columns: {n: .a, no: .b, at: $offset}",
            ""
        )
        .stdout,
        "{\"n\":1.10,\"at\":0}\n"
    );
    assert_eq!(
        lines(
            &encode(&scene, "encoding: jsonl", "format: text")
                .says("not UTF-8")
                .stdout
        )[1],
        r#""{\"a\":2}\n{\"a\":3}""#
    );
    let whole = json(&lines(&encode(&scene, "encoding: jsonl", "format: raw").stdout)[2]);
    assert_eq!(
        (whole["offset"].as_i64(), whole["value_base64"].as_str()),
        (Some(2), Some("/w=="))
    );
}

#[test]
fn a_closed_pipe_ends_the_run_quietly_and_loses_nothing() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: stdout", "");
    scene.feed(10);
    let mut child = scene
        .command("run --quiet")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let ended = child.wait_with_output().unwrap();
    assert_eq!(
        (
            ended.status.code(),
            String::from_utf8_lossy(&ended.stderr).as_ref()
        ),
        (Some(0), "")
    );
    assert_eq!(scene.judge(&lines(&scene.load().stdout)), EXACTLY_ONCE);
}

/// A limit on the size of files cuts writes short as a full disk does, and takes no privilege.
#[test]
fn a_full_disk_is_waited_out_and_loses_nothing() {
    for sink in [
        "kind: file, path: out, roll: true",
        "kind: file, path: out/all.txt",
        SQLITE,
    ] {
        let scene = Scene::new(2);
        scene.pipeline("", sink, "batch: {records: 3000}");
        let running = scene.start_reading();
        let limit = |bytes: &str| {
            Process::start(Command::new("prlimit").args([
                "--pid",
                &running.id().to_string(),
                &format!("--fsize={bytes}:"),
            ]))
            .wait()
            .expect(0)
        };
        limit("300001");
        scene.feed(20_000);
        running.await_log("waiting: ");
        limit("unlimited");
        running.await_log("going on");
        running.terminate();
        scene.load();
        assert_eq!(
            scene.judge(&if sink == SQLITE {
                scene.sqlite("SELECT p, n FROM t")
            } else {
                scene.published_lines("out")
            }),
            EXACTLY_ONCE,
            "{sink}"
        );
    }
}

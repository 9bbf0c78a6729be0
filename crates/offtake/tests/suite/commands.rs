//! `check`, what `run` says, and several pipelines in a file.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use offtake_testkit::{Process, wait_until};
use serde_json::json;

use crate::scene::{NUMBERED, POSTGRES, Scene, json, lines};

#[test]
fn a_faulty_file_gets_all_its_faults_and_exit_2() {
    let scene = Scene::new(1);
    scene.file(
        "name: orders\nsource:\n  brokers: localhost:9092\n  topics: [orders]\n  properties:\n    isolation.level: read_uncommitted\n    fetch.min.byts: 1\n\
         sink:\n  kind: postgress\n  tabel: orders\non_error: deadleter\n",
    );
    for command in ["check", "run", "offsets show"] {
        let exit = scene
            .run(command)
            .expect(2)
            .says("p.yaml:6:")
            .says("aborted transactions")
            .says("did you mean `fetch.min.bytes`?");
        assert_eq!(
            exit.says("did you mean `postgres`?")
                .says("did you mean `table`?")
                .says("did you mean `dead-letter`?")
                .stdout,
            ""
        );
    }
    let report = json(&scene.run("check --json").expect(2).stdout);
    assert_eq!(
        report["faults"]
            .as_array()
            .unwrap()
            .iter()
            .map(|fault| fault["line"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        [6, 7, 9, 10, 11]
    );

    std::fs::write(scene.path("p.yaml"), b"name: caf\xe9").unwrap();
    scene.run("check").expect(2).says("is not UTF-8 on line 1");
    std::fs::remove_file(scene.path("p.yaml")).unwrap();
    scene.run("check").expect(2).says("cannot be read");
}

#[test]
fn check_gives_the_plan_and_changes_nothing() {
    let scene = Scene::with_table(2, NUMBERED);
    std::fs::write(scene.path("url"), scene.db().url() + "\n").unwrap();
    scene.pipeline(
        "group: '${GROUP:-$TOPIC}'",
        "kind: postgres, url: '${file:url}', table: t",
        "",
    );
    let plan = json(&scene.run("check --json").expect(0).stdout)["pipelines"][0].clone();
    let shown = json!([
        plan["name"],
        plan["strategy"],
        plan["delivery"],
        plan["positions"],
        plan["group"]
    ]);
    assert_eq!(
        shown,
        json!([
            scene.topic,
            "subscribe",
            "exactly-once",
            "sink",
            scene.topic
        ])
    );

    let found = scene.run("check --connect").expect(0).stdout;
    assert!(
        found.contains("2 partitions")
            && found.contains("first start")
            && found.contains("n (integer) from .n"),
        "{found}"
    );
    assert_eq!(
        scene.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        ["t"]
    );
    assert!(!scene.path("offtake-data").exists());

    scene.pipeline(
        "topics: [x$TOPIC]",
        &format!("{POSTGRES}, columns: {{q: .q}}"),
        "",
    );
    scene
        .run("check --connect")
        .expect(2)
        .says(&format!("did you mean `{}`?", scene.topic))
        .says("`columns` names `q`");
}

#[test]
fn run_reports_in_json() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.send([r#"{"n": 1}"#, r#"{"n": "x"}"#]);
    let exit = scene.run("run --until-end --json").expect(0);
    let summary = &json(&exit.stdout)["pipelines"][0];
    assert_eq!(
        json!([
            summary["records"],
            summary["rows"],
            summary["dead_letters"],
            summary["error"]
        ]),
        json!([2, 1, 1, null])
    );
    let log: Vec<_> = exit.stderr.lines().map(json).collect();
    assert!(log.iter().all(|line| line["pipeline"] == *scene.topic));
    assert!(
        log.iter()
            .any(|line| line["message"] == "delivery: exactly-once, positions: sink")
    );
    assert!(
        log.iter().any(|line| line["level"] == "warn"
            && line["message"].as_str().unwrap().contains("offset 1"))
    );
}

#[test]
fn a_terminal_gets_a_bar_with_rate_and_lag() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(1200);
    let command = format!(
        "stty cols 120 rows 30; exec {} run {}",
        env!("CARGO_BIN_EXE_offtake"),
        scene.path("p.yaml").display()
    );
    let (keys, mut keyboard) = std::io::pipe().unwrap();
    let terminal = Process::start_with_input(
        Command::new("script")
            .args(["-qefc", &command, "/dev/null"])
            .env("TERM", "xterm"),
        keys,
    );
    wait_until("the bar shows the load", || {
        terminal.output().contains("1,200 records, ") && terminal.output().contains("/s, lag 0")
    });
    std::io::Write::write_all(&mut keyboard, b"\x03").unwrap();
    assert!(
        terminal
            .wait()
            .expect(0)
            .stdout
            .contains("1,200 rows from 1,200 records")
    );
}

fn several(pipelines: &[(&str, &str)]) -> String {
    let entry = |(name, rest): &(&str, &str)| {
        format!("- {{name: {name}, source: {{brokers: '$BROKERS', topics: $TOPIC}}, {rest}}}\n")
    };
    format!(
        "pipelines:\n{}",
        pipelines.iter().map(entry).collect::<String>()
    )
}

#[test]
fn a_pipeline_that_fails_does_not_stop_the_others() {
    let scene = Scene::new(1);
    scene.send(["one", "two"]);
    scene.file(&several(&[
        ("strict", "format: json, sink: {kind: file, path: a}"),
        ("easy", "sink: {kind: file, path: b}"),
    ]));
    scene
        .run("run --until-end")
        .expect(1)
        .says("error: strict: stopped at the bad record");
    assert_eq!(
        (scene.read("a").as_str(), scene.read("b").as_str()),
        ("", "one\ntwo\n")
    );
}

#[test]
fn sighup_restarts_what_changed_and_a_faulty_file_changes_nothing() {
    let scene = Scene::new(1);
    let (same, old, new) = (
        "sink: {kind: file, path: same}",
        "resume: false, sink: {kind: file, path: changed}",
        "resume: false, memory: 32MiB, sink: {kind: file, path: changed}",
    );
    let await_lines = |files: &[&str], count| {
        wait_until("the lines are there", || {
            files
                .iter()
                .all(|file| lines(&scene.read(file)).len() >= count)
        })
    };
    scene.file(&several(&[
        ("same", same),
        ("changed", old),
        ("removed", "sink: {kind: file, path: removed}"),
    ]));
    scene.send(["1"]);
    let running = scene.start();
    await_lines(&["same", "changed", "removed"], 1);

    scene.file("pipelines: [{nmae: x}]");
    running.signal("HUP");
    running.await_log("the reload changes nothing");
    scene.send(["2"]);
    await_lines(&["same", "changed", "removed"], 2);

    scene.file(&several(&[
        ("same", same),
        ("changed", new),
        ("added", "sink: {kind: file, path: added}"),
    ]));
    running.signal("HUP");
    running.await_log("removed: 2 rows");
    running.await_log("changed: 2 rows");
    scene.send(["3"]);
    await_lines(&["same", "changed", "added"], 3);
    let log = running.terminate().stderr;
    assert_eq!(
        ["same", "changed", "added", "removed"].map(|file| scene.read(file).replace('\n', "")),
        ["123", "123", "123", "12"]
    );
    assert_eq!(
        ["same: reading", "changed: reading"].map(|start| log.matches(start).count()),
        [1, 2]
    );
}

#[test]
fn a_check_finds_each_path_that_cannot_be_written() {
    let scene = Scene::new(1);
    let closed = scene.path("closed");
    std::fs::create_dir(&closed).unwrap();
    std::fs::set_permissions(&closed, PermissionsExt::from_mode(0o555)).unwrap();
    let check = || {
        let mut command = std::process::Command::new("setpriv");
        // Root would be allowed anything.
        if closed.metadata().unwrap().uid() == 0 {
            command.arg("--bounding-set=-dac_override");
        }
        command.args([env!("CARGO_BIN_EXE_offtake"), "check", "--connect"]);
        offtake_testkit::Process::start(command.arg(scene.path("p.yaml"))).wait()
    };
    for (sink, rest) in [
        ("kind: sqlite, path: DIR/out.db, table: t", ""),
        ("kind: file, path: DIR/below/out.txt", ""),
        ("kind: file, path: 'DIR/{topic}', roll: true", ""),
        ("kind: stdout", "dead_letters: {path: DIR/letters.jsonl}"),
    ] {
        let [sink_at, rest_at] = [sink, rest].map(|text| move |dir| text.replace("DIR", dir));
        scene.pipeline("", &sink_at("closed"), &rest_at("closed"));
        check().expect(1).says("Let this user write to");
        scene.pipeline("", &sink_at("new"), &rest_at("new"));
        check().expect(0);
        assert!(!scene.path("new").exists());
    }
}

//! What each release stored opens whole. `scripts/freeze-formats` makes the fixtures.

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, free_port};

use crate::scene::{Scene, lines, offtake};

/// Unpacks each fixture that has this pipeline file.
fn each_fixture(file: &str) -> Vec<Scene<'static>> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/stored")).unwrap();
    let mut scenes = Vec::new();
    for fixture in folder
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "gz")
    {
        let scene = Scene::new(1);
        Process::start(
            Command::new("tar")
                .arg("-xzf")
                .arg(fixture)
                .arg("--no-same-owner")
                .current_dir(scene.path("")),
        )
        .wait()
        .expect(0);
        if scene.path(file).exists() {
            scene.sql(&scene.read("postgres.sql"));
            scenes.push(scene);
        }
    }
    assert!(!scenes.is_empty());
    scenes
}

fn start(scene: &Scene<'_>, words: &str) -> Process {
    Process::start(
        offtake()
            .args(words.split(' '))
            .current_dir(scene.path(""))
            .env("URL", scene.db().url()),
    )
}

/// Runs a command against the fixture's broker, and returns what it prints.
fn with_broker(scene: &Scene<'_>, words: &str) -> Vec<String> {
    let address = format!("127.0.0.1:{}", free_port());
    let settings = "--set log.retention.ms=-1 --set offsets.retention.minutes=100000000";
    let broker = start(
        scene,
        &format!("broker --data offtake-data/@broker --listen {address} {settings}"),
    );
    broker.await_log("listening");
    let printed = start(scene, &format!("{words} --brokers {address}"))
        .wait()
        .expect(0)
        .stdout;
    broker.terminate();
    lines(&printed)
}

#[test]
fn every_fixture_goes_on_from_where_it_stopped() {
    for scene in each_fixture("p.yaml") {
        fs::write(scene.path("second.jsonl"), "{\"n\": 4}\n").unwrap();
        with_broker(&scene, "produce in second.jsonl");
        start(&scene, "run p.yaml --until-end").wait().expect(0);

        let all = lines(&(scene.read("first.jsonl") + &scene.read("second.jsonl")));
        assert_eq!(scene.published_lines("rolled"), all);
        for name in ["local.txt", "group.txt", "copy.txt"] {
            assert_eq!(lines(&scene.read(name)), all, "{name}");
        }
        for (query, expected) in [
            ("SELECT n FROM t ORDER BY n", &["1", "2", "3", "4"][..]),
            ("SELECT \"offset\" FROM offtake_dead_letters", &["3"]),
            (
                "SELECT count(*) FROM offtake_dead_letters WHERE cause IS NULL AND summary IS NULL",
                &["1"],
            ),
            ("SELECT sum(records) FROM offtake_history", &["5"]),
        ] {
            assert_eq!(scene.sql(query), expected, "{query}");
            assert_eq!(scene.sqlite(query), expected, "{query}");
        }
    }
}

#[test]
fn lists_go_on_in_another_order_and_a_kafka_sink_without_its_group() {
    for scene in each_fixture("lists.yaml") {
        let file = lines(&scene.read("lists.yaml"));
        let reordered: Vec<_> = file
            .chunk_by(|one, next| [one, next].iter().all(|line| line.starts_with("      - ")))
            .flat_map(|sinks| sinks.iter().rev().cloned())
            .collect();
        let all: Vec<_> = (1..=4).map(|n| format!("{{\"n\": {n}}}")).collect();
        // The new group has no offsets, like one whose offsets have expired.
        for (record, group) in [(&all[2], "group: grouped"), (&all[3], "group: expired")] {
            fs::write(
                scene.path("lists.yaml"),
                reordered.join("\n").replace("group: grouped", group),
            )
            .unwrap();
            fs::write(scene.path("next.jsonl"), record).unwrap();
            with_broker(&scene, "produce list-in next.jsonl");
            start(&scene, "run lists.yaml --until-end").wait().expect(0);
        }
        fs::rename(scene.path("list.db"), scene.path("out.db")).unwrap();
        for name in ["a", "b"] {
            let query = format!("SELECT n FROM {name} ORDER BY n");
            assert_eq!(
                [scene.sql(&query), scene.sqlite(&query)],
                [["1", "2", "3", "4"]; 2]
            );
            assert_eq!(lines(&scene.read(&format!("list-{name}.txt"))), all);
        }
        for folder in ["list/list-in", "list/0"] {
            assert_eq!(scene.published_lines(folder), all, "{folder}");
        }
        for topic in ["grouped-out", "list-a", "list-b"] {
            assert_eq!(
                with_broker(&scene, &format!("consume {topic} --until-end")),
                all,
                "{topic}"
            );
        }
    }
}

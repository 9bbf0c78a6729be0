//! What each release stored opens whole. `scripts/freeze-formats` makes the fixtures.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use offtake_testkit::{Process, free_port, tool};

use crate::scene::{Scene, json, lines, offtake};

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
        // A letter of an earlier build stays without a cause.
        let has_causes = scene.read("postgres.sql").contains("'malformed'");
        for (query, expected) in [
            ("SELECT n FROM t ORDER BY n", &["1", "2", "3", "4"][..]),
            ("SELECT \"offset\" FROM offtake_dead_letters", &["3"]),
            (
                "SELECT count(*) FROM offtake_dead_letters WHERE cause IS NULL AND summary IS NULL",
                &[if has_causes { "0" } else { "1" }],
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

#[test]
fn letters_that_were_replayed_or_discarded_stay_so_and_the_others_wait() {
    for scene in each_fixture("letters.yaml") {
        let letters = |words: &str, name: &str| {
            let words = format!("dead-letters {words} letters.yaml --pipeline {name}");
            start(&scene, &words).wait().expect(0).stdout
        };
        for (name, offsets) in [
            ("in-postgres", &[3][..]),
            ("in-sqlite", &[3]),
            ("renamed", &[1, 3]),
        ] {
            let shown = json(&letters("show --json", name));
            let shown = shown["pipelines"][0]["letters"].as_array().unwrap();
            let found: Vec<_> = shown.iter().map(|letter| &letter["offset"]).collect();
            assert_eq!(found, offsets.iter().collect::<Vec<_>>(), "{name}");
            let last = shown.last().unwrap();
            assert_eq!(
                ["key", "value", "cause", "summary"].map(|field| &last[field]),
                ["4", r#"{"n": 4}"#, "step-failed", "jq failed"]
            );
            assert_eq!(
                last["headers"],
                json(r#"[{"name": "from", "value": "fixture"}]"#)
            );
        }

        letters("replay", "in-postgres");
        letters("replay", "in-sqlite");
        fs::write(scene.path("next.jsonl"), r#"{"n": 5}"#).unwrap();
        with_broker(&scene, "produce letter-in next.jsonl");
        start(&scene, "run letters.yaml --until-end")
            .wait()
            .expect(0);

        fs::rename(scene.path("letters.db"), scene.path("out.db")).unwrap();
        let query = "SELECT n FROM settled ORDER BY n";
        assert_eq!(
            [scene.sql(query), scene.sqlite(query)],
            [["1", "2", "4", "5"]; 2]
        );
        assert_eq!(
            scene.published_lines("noted"),
            [r#"{"n":1}"#, r#"{"n": 5}"#]
        );
    }
}

#[test]
fn later_files_keep_their_columns_and_a_sink_with_an_id_its_positions() {
    for scene in each_fixture("columns.yaml") {
        // By itself, this record would give other columns.
        let next = r#"{"b":null,"a":2}"#;
        fs::write(scene.path("next.jsonl"), next).unwrap();
        with_broker(&scene, "produce column-in next.jsonl");
        let moved = scene.read("columns.yaml").replace("first-", "second-");
        fs::write(scene.path("columns.yaml"), moved).unwrap();
        start(&scene, "run columns.yaml --until-end")
            .wait()
            .expect(0);

        assert_eq!(
            scene.published_lines("csv"),
            ["a,b", r#"text,"{""c"":[true]}""#, "a,b", "2,"]
        );
        let read = "import glob, gzip, pyarrow.parquet as pq
for name in sorted(glob.glob('parquet/*')):
    table = pq.read_table(name)
    print(*table.schema.types, *table['a'])
for name in sorted(glob.glob('packed/*/*')):
    print(name.split('/')[1], *gzip.open(name, 'rt').read().split())";
        let mut python = Command::new(tool("python").join("bin/python"));
        let read = Process::start(python.args(["-c", read]).current_dir(scene.path("")));
        assert_eq!(
            lines(&read.wait().expect(0).stdout),
            [
                "string struct<c: list<element: bool>> text",
                "string struct<c: list<element: bool>> 2",
                r#"first-0 {"a":"text","b":{"c":[true]}}"#,
                &format!("second-0 {next}"),
            ]
        );
    }
}

/// It names its file by path and inode, so no archive can keep it.
#[test]
fn the_marker_of_a_compressed_append_has_its_torn_frame_cut_off() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: out.zst", "");
    let (file, whole) = (
        scene.path("out.zst"),
        zstd::encode_all(&b"first\n"[..], 0).unwrap(),
    );
    // Without `is_compressed`, the line break would pass for the end of a whole line.
    fs::write(&file, [&whole[..], b"torn\n"].concat()).unwrap();
    let marker = format!(
        r#"{{"format_version":1,"path":{file:?},"inode":{},"from":{},"to":999,"is_compressed":true}}"#,
        file.metadata().unwrap().ino(),
        whole.len()
    );
    let folder = scene.path("offtake-data").join(&scene.topic);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("appending.json"), marker).unwrap();

    scene.send(["second"]);
    scene.load();
    let unpacked = zstd::decode_all(&fs::read(file).unwrap()[..]).unwrap();
    assert_eq!(unpacked, b"first\nsecond\n");
}

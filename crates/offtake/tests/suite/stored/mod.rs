//! What each release stored opens whole. `scripts/freeze-formats` makes the fixtures.

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, free_port};

use crate::scene::{Scene, lines, offtake};

#[test]
fn every_fixture_goes_on_from_where_it_stopped() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/stored")).unwrap();
    let fixtures: Vec<_> =
        folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "gz").collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let scene = Scene::new(1);
        Process::start(Command::new("tar").arg("-xzf").arg(fixture).arg("--no-same-owner").current_dir(scene.path("")))
            .wait()
            .expect(0);
        scene.sql(&scene.read("postgres.sql"));
        let start = |words: &str| {
            Process::start(offtake().args(words.split(' ')).current_dir(scene.path("")).env("URL", scene.db().url()))
        };

        let address = format!("127.0.0.1:{}", free_port());
        let settings = "--set log.retention.ms=-1 --set offsets.retention.minutes=100000000";
        let broker = start(&format!("broker --data offtake-data/@broker --listen {address} {settings}"));
        broker.await_log("listening");
        fs::write(scene.path("second.jsonl"), "{\"n\": 4}\n").unwrap();
        start(&format!("produce in second.jsonl --brokers {address}")).wait().expect(0);
        broker.terminate();
        start("run p.yaml --until-end").wait().expect(0);

        let all = lines(&(scene.read("first.jsonl") + &scene.read("second.jsonl")));
        assert_eq!(scene.published_lines("rolled"), all);
        for name in ["local.txt", "group.txt", "copy.txt"] {
            assert_eq!(lines(&scene.read(name)), all, "{name}");
        }
        for (query, expected) in [
            ("SELECT n FROM t ORDER BY n", &["1", "2", "3", "4"][..]),
            ("SELECT \"offset\" FROM offtake_dead_letters", &["3"]),
            ("SELECT sum(records) FROM offtake_history", &["5"]),
        ] {
            assert_eq!(scene.sql(query), expected, "{query}");
            assert_eq!(scene.sqlite(query), expected, "{query}");
        }
    }
}

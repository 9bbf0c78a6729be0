//! The short examples of the look-up pages run, each inside a whole pipeline.

use std::fs;
use std::process::Command;

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Kafka, Lake, Process, free_port};

use super::pages::{blocks, page, pages};
use crate::scene::{Scene, repository};

const ORDER: &str = r#"{"id": 1, "paid": true, "customer": {"id": 7}, "user": {"id": 7, "name": "a"}, "price": 2, "qty": 3, "quantity": 3, "meta": {"state": "real"}, "updated_at": 1, "status": "new", "ts": 0, "day": "31/01/2026", "photo": "AA=="}"#;
const TABLES: &str = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE users (id int PRIMARY KEY, name text);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int, qty int, total int, updated_at int, status text, position int, trace text, at timestamptz, day text, photo bytea, shop text)";
const SOURCE: &str = "source: {kind: kafka, brokers: [localhost:9092], topics: [orders]}\n";
const SINK: &str = "sink:\n  kind: postgres\n  url: postgres://localhost/shop\n  table: orders\n";

/// What the examples take for granted: a topic `orders`, its tables, and files.
struct Stage<'a>(Scene<'a>);

impl<'a> Stage<'a> {
    fn new(kafka: &'a Kafka) -> Self {
        let scene = Scene::on(kafka, 1, &[]);
        ["orders", "orders-copy", "app-web"]
            .into_iter()
            .for_each(|topic| kafka.create_topic(topic, 1, &[]));
        kafka.create_topic("audit", 2, &[]);
        scene.producer.send("orders", 0, ORDER);
        scene
            .producer
            .send("app-web", 0, "<11>Jan  1 00:00:00 web app: it broke");
        scene.producer.flush();
        Self(scene)
    }

    fn placed(&self, text: &str) -> String {
        let (url, listen) = (self.0.db().url(), format!("127.0.0.1:{}", free_port()));
        let text = text
            .replace("localhost:9092", &self.0.kafka.brokers)
            .replace("127.0.0.1:9092", &listen)
            .replace("9464", &listen)
            .replace("http://localhost:9000", &Lake::shared().store.url())
            .replace("http://localhost:8181", &Lake::shared().catalog().url());
        text.replace("postgres://localhost/shop", &url)
            .replace("postgres://localhost/copy", &url)
            .replace("=shop", &format!("={}", self.0.db().name))
    }

    fn shell(&self, script: &str) -> offtake_testkit::Exit {
        // Commands that would run for ever are ended, and those that default to localhost:9092 get
        // this test's broker.
        let prelude = r#"set -e; offtake() { case "$*" in
            *--quit-at-eof*|*--brokers*|*--plan*|doctor*--pipeline*|run*--until*) "$BIN" "$@" ;; run*) "$BIN" "$@" --until-end ;;
            broker*) timeout --preserve-status 2 "$BIN" "$@" ;;
            produce*|consume*|group*|topic*|doctor*) "$BIN" "$@" --brokers "$KAFKA_BROKERS" ;; *) "$BIN" "$@" ;; esac; }"#;
        let mut bash = Command::new("bash");
        bash.args([
            "-o",
            "pipefail",
            "-c",
            &format!("{prelude}\n{}", self.placed(script)),
        ])
        .current_dir(self.0.path("stage"));
        bash.envs([
            ("BIN", env!("CARGO_BIN_EXE_offtake")),
            ("KAFKA_BROKERS", &self.0.kafka.brokers),
            ("KAFKA_PASSWORD", "x"),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_ENDPOINT_URL_S3", &Lake::shared().store.url()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        Process::start(bash.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "postgres"),
            ("PGPORT", &self.0.db().port.to_string()),
        ]))
        .wait()
    }

    fn reset(&self, pipeline: &str) {
        self.0.sql(&TABLES.replace(
            "day text",
            if pipeline.contains("%d/%m/%Y") {
                "day date"
            } else {
                "day text"
            },
        ));
        let folder = self.0.path("stage");
        let _ = fs::remove_dir_all(&folder);
        Process::start(
            Command::new("cp")
                .arg("-r")
                .arg(repository("examples/migrate"))
                .arg(&folder),
        )
        .wait()
        .expect(0);
        fs::create_dir_all(folder.join("logs")).unwrap();
        let handler = blocks(&page("processing"), "python").concat();
        let bruco = fs::read_to_string(folder.join("bruco/config.yaml")).unwrap();
        let keys = "syntax = 'proto3'; package shop; message Key { int32 id = 1; }";
        let files = [
            ("orders.yaml", pipeline),
            ("orders.jsonl", ORDER),
            ("logs/a.log", "{\"id\": 1}\n"),
            ("enrich.py", &handler),
            ("keys.proto", keys),
            ("bruco/config.yaml", &bruco),
        ];
        files
            .into_iter()
            .for_each(|(name, text)| fs::write(folder.join(name), self.placed(text)).unwrap());
    }
}

/// A whole pipeline file around an example, which may be a few keys of a source or a sink.
fn completed(example: &str) -> String {
    let has = |key: &str| example.lines().any(|line| line.starts_with(key));
    let indented: String = example.lines().map(|line| format!("  {line}\n")).collect();
    let body = match example.split(':').next().unwrap() {
        "topics" => {
            format!("source:\n  kind: kafka\n  brokers: [localhost:9092]\n{indented}{SINK}")
        }
        "columns" | "  columns" | "  cdc" => format!(
            "{SOURCE}{SINK}{}",
            if has("columns") { &indented } else { example }
        ),
        _ => [
            example,
            if has("source") { "" } else { SOURCE },
            if has("sink") { "" } else { SINK },
        ]
        .concat(),
    };
    // The example of `tables` leaves its database to the variables.
    let body = body.replace("  tables:", "  url: postgres://localhost/shop\n  tables:");
    if has("name") {
        body
    } else {
        format!("name: example\n{body}")
    }
}

#[test]
fn every_example_runs() {
    let kafka = Kafka::for_tests();
    let stage = Stage::new(&kafka);
    // The tutorial and the recipes are run step by step, by tests of their own.
    let is_walkthrough = |name: &str| name == "tutorial" || name.starts_with("recipes/");
    for (name, text) in pages()
        .into_iter()
        .filter(|(name, _)| !is_walkthrough(name))
    {
        for example in blocks(&text, "yaml") {
            // Other tests have a secured cluster, a registry, and records of these kinds.
            let is_elsewhere = example.starts_with("format:") || example.contains("cdc:");
            stage.reset(&completed(example).replace(
                "topics: [orders]",
                if is_elsewhere {
                    "topics: [audit]"
                } else {
                    "topics: [orders]"
                },
            ));
            let (command, outcome) = match example {
                _ if example.contains("kafka.example") => ("check", ""),
                _ if is_elsewhere => ("run", "0 rows"),
                _ => ("run", " from 1 record "),
            };
            let exit = stage
                .shell(&format!("offtake {command} orders.yaml"))
                .expect(0)
                .says(outcome);
            assert!(
                !exit.stderr.contains("dead letter from"),
                "in {name}: {}",
                exit.stderr
            );
        }
        let lines = blocks(&text, "sh")
            .into_iter()
            .flat_map(str::lines)
            .map(str::trim_start)
            .filter(|line| line.starts_with("offtake "));
        let script = lines.collect::<Vec<_>>().join("\n");
        if !script.is_empty() {
            stage.reset(&completed(SOURCE));
            let before = match name.as_str() {
                "init" => "rm orders.yaml",
                "audit" | "offsets" | "replay" | "troubleshooting" | "upgrading" => {
                    "offtake run orders.yaml"
                }
                _ => "",
            };
            stage.shell(&format!("{before}\n{script}")).expect(0);
        }
        if name == "producing" {
            // Its examples add to the topic.
            kafka.delete_records_before(
                "orders",
                0,
                kafka.offsets_held("orders", 0).len() as i64 - 1,
            );
        }
    }
}

#[test]
fn the_example_of_embedding_runs_its_own_step() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: stdout", "on_error: skip");
    scene.send([r#"{"price": 1.10}"#, "no JSON"]);
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_offtake")).with_file_name("examples/own_step");
    let exit = Process::start(Command::new(example).arg(scene.path("p.yaml")))
        .wait()
        .expect(0)
        .says("1 rows");
    assert_eq!(
        exit.stdout,
        format!(
            "{{\"origin\":{{\"topic\":\"{}\",\"offset\":0}},\"price\":1.10}}\n",
            scene.topic
        )
    );
}

//! Keeps the manual and the JSON Schema true: each key, command and flag is there, and each example
//! runs.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Kafka, Lake, Process, free_port};

use crate::scene::{Scene, json, offtake, repository};

/// By name, with the README as `../README`.
fn pages() -> Vec<(String, String)> {
    let names = fs::read_dir(repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names
        .filter_map(|name| Some(name.strip_suffix(".md")?.to_owned()))
        .chain(["../README".into()])
        .collect();
    names.sort();
    names
        .iter()
        .map(|name| {
            (
                name.clone(),
                fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap(),
            )
        })
        .collect()
}

/// The words that the manual has in code spans and examples.
fn documented() -> BTreeSet<String> {
    let text: String = pages()
        .into_iter()
        .map(|(_, text)| text.replace("```", "`"))
        .collect();
    let words = text
        .split('`')
        .skip(1)
        .step_by(2)
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    words.map(str::to_owned).collect()
}

fn blocks<'t>(page: &'t str, language: &str) -> Vec<&'t str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn printed(words: &[&str]) -> String {
    Process::start(offtake().args(words))
        .wait()
        .expect(0)
        .stdout
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (name, text) in pages() {
        let page = repository(&format!("docs/{name}.md"));
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.starts_with("https:"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_heading = || {
                fs::read_to_string(&path)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(
                path.exists() && (anchor.is_empty() || has_heading()),
                "{name} links to {link}"
            );
        }
    }
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    let (known, mut lacking, mut commands) =
        (documented(), BTreeSet::new(), vec![Vec::<String>::new()]);
    while let Some(command) = commands.pop() {
        let help = printed(
            &command
                .iter()
                .map(String::as_str)
                .chain(["--help"])
                .collect::<Vec<_>>(),
        );
        let listed = help
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = listed
            .lines()
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next())
            .filter(|name| *name != "help");
        commands.extend(names.map(|name| [&command[..], &[name.to_owned()]].concat()));
        let flags = help
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .filter(|word| word.starts_with("--"));
        lacking.extend(
            flags
                .chain(command.iter().map(String::as_str))
                .filter(|word| !known.contains(*word))
                .map(str::to_owned),
        );
    }
    assert_eq!(lacking, BTreeSet::new());
}

#[test]
fn every_key_is_in_the_manual_and_in_the_schema() {
    let (schema, known, scene) = (json(&printed(&["schema"])), documented(), Scene::new(1));
    let reference = fs::read_to_string(repository("docs/reference.md")).unwrap();
    // Each has the product list the keys of one map, by giving it a key that it does not know.
    let maps = [
        ("pipelines", "{pipelines: [], ?}"),
        ("pipeline", "pipelines: [{?}]"),
        ("broker", "broker: {?}"),
        ("broker_topic", "broker: {topics: [{?}]}"),
        ("kafka_source", "source: {kind: kafka, ?}"),
        ("file_source", "source: {kind: file, ?}"),
        ("topic", "source: {kind: kafka, topics: [{?}]}"),
        ("batch", "batch: {?}"),
        ("error_limit", "error_limit: {?}"),
        ("dead_letters", "dead_letters: {?}"),
        ("message", "message: {?}"),
        ("step", "process: [{?}]"),
        ("python", "process: [python: {?}]"),
        ("csv", "format: {kind: csv, ?}"),
        ("syslog", "format: {kind: syslog, ?}"),
        ("avro", "format: {kind: avro, ?}"),
        ("protobuf", "format: {kind: protobuf, ?}"),
        ("registry", "format: {kind: avro, registry: {?}}"),
        ("postgres_sink", "sink: {kind: postgres, ?}"),
        ("sqlite_sink", "sink: {kind: sqlite, ?}"),
        ("file_sink", "sink: {kind: file, ?}"),
        ("stdout_sink", "sink: {kind: stdout, ?}"),
        ("kafka_sink", "sink: {kind: kafka, ?}"),
        ("target", "sink: {kind: sqlite, tables: [{?}]}"),
        ("cdc", "sink: {kind: sqlite, cdc: {?}}"),
        ("roll", "sink: {kind: file, roll: {?}}"),
        ("time", "sink: {kind: stdout, time: {?}}"),
        ("test", "sink: {kind: stdout, filter: {?}}"),
        ("take_over", "source: {kind: kafka, take_over: {?}}"),
        ("json", "format: {kind: json, ?}"),
        ("plain_format", "format: {kind: text, ?}"),
        ("iceberg_sink", "sink: {kind: iceberg, ?}"),
        ("catalog", "sink: {kind: iceberg, catalog: {?}}"),
        (
            "sigv4",
            "sink: {kind: iceberg, catalog: {url: 'http://a', sigv4: {?}}}",
        ),
        ("iceberg_evolve", "sink: {kind: iceberg, evolve: {?}}"),
        ("s3", "sink: {kind: iceberg, s3: {?}}"),
        ("typed_column", "sink: {kind: iceberg, columns: {a: {?}}}"),
        ("discard_sink", "sink: {kind: discard, ?}"),
        ("column", "sink: {kind: stdout, columns: {a: {?}}}"),
        (
            "computed_column",
            "sink: {kind: sqlite, columns: {a: {sql: b, ?}}}",
        ),
        ("input", "sink: {kind: sqlite, inputs: {a: {?}}}"),
        ("evolve", "sink: {kind: sqlite, evolve: {?}}"),
        (
            "override",
            "sink: {kind: sqlite, table: t, overrides: {a: {?}}}",
        ),
        ("match", "sink: {kind: stdout, filter: {match: {?}}}"),
        ("in_list", "sink: {kind: stdout, filter: {in_list: {?}}}"),
        ("compare", "sink: {kind: stdout, filter: {compare: {?}}}"),
        (
            "operand",
            "sink: {kind: stdout, filter: {compare: {left: {?}}}}",
        ),
        (
            "parse_json",
            "sink: {kind: stdout, filter: {parse_json: {?}}}",
        ),
        (
            "parse_pairs",
            "sink: {kind: stdout, filter: {parse_pairs: {?}}}",
        ),
        ("set", "sink: {kind: stdout, filter: {set: {?}}}"),
        ("replace", "sink: {kind: stdout, filter: {replace: {?}}}"),
    ];
    for (definition, text) in maps {
        scene.file(&text.replace('?', "unheard-of: 1"));
        let faults = json(&scene.run("check --json --from offtake").expect(2).stdout);
        let listed = faults["faults"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|fault| fault["remedy"].as_str()?.strip_prefix("the keys here are "));
        let keys: BTreeSet<_> = listed
            .unwrap_or_else(|| panic!("{text}: {faults}"))
            .split(", ")
            .collect();
        let defined = schema["definitions"][definition]["properties"]
            .as_object()
            .unwrap()
            .keys()
            .map(String::as_str);
        assert_eq!(
            defined
                .filter(|key| (definition, *key) != ("pipeline", "broker"))
                .collect::<BTreeSet<_>>(),
            keys,
            "{definition}"
        );
        assert_eq!(
            keys.iter().find(|key| !known.contains(**key)),
            None,
            "{definition}"
        );

        let heading = format!(
            "\n## {}\n",
            schema["definitions"][definition]["title"].as_str().unwrap()
        );
        let table = reference
            .split_once(&heading)
            .unwrap()
            .1
            .split("\n## ")
            .next()
            .unwrap();
        let rows = table
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        assert_eq!(
            rows.filter(|key| (definition, *key) != ("pipeline", "broker"))
                .collect::<BTreeSet<_>>(),
            keys,
            "{definition}"
        );
    }
}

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
            *--quit-at-eof*|*--brokers*|*--plan*|run*--until*) "$BIN" "$@" ;; run*) "$BIN" "$@" --until-end ;;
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
        let handler = blocks(
            &fs::read_to_string(repository("docs/processing.md")).unwrap(),
            "python",
        )
        .concat();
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
    for (name, text) in pages() {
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
            .filter(|line| line.starts_with("offtake "));
        let script = lines.collect::<Vec<_>>().join("\n");
        if !script.is_empty() {
            stage.reset(&completed(SOURCE));
            let before = match name.as_str() {
                "init" => "rm orders.yaml",
                "audit" => "offtake run orders.yaml",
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

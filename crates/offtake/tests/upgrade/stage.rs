//! The tables and files that the pipelines need, the processes that run them, and their load.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use offtake_testkit::{Process, checker};

use crate::scene::Scene;

pub const PARTITIONS: usize = 3;
/// For each partition. It is even, so half of the records have an odd number.
const RECORDS_AT_A_TIME: usize = 10;
const PAUSE: Duration = Duration::from_millis(40);

/// They remember the order in which their rows came.
pub const INSERTED_TABLES: [&str; 10] = [
    "leased",
    "grouped",
    "sharded",
    "all_records",
    "first_of_list",
    "second_of_list",
    "from_file",
    "by_python",
    "relayed",
    "by_gpss",
];
/// An upsert would hide a record that comes twice, so a trigger notes each in `changes`.
pub const UPSERTED_TABLES: [&str; 2] = ["upserted", "mirrored"];

const SYSLOG_NG: &str = r#"@version: 4.11
source s { kafka(bootstrap-servers("$BROKERS") topic("$TOPIC" => "-1") flags(no-parse)); };
log { source(s); destination { file("by-syslog-ng.txt" template("$MESSAGE\n")); }; };
"#;
const BRUCO: &str = "
source: {kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC], consumerGroup: bruco, offset: earliest}
processor: {workers: 2}
sink: {kind: kafka, brokers: ['$BROKERS'], topic: by-bruco, partitioner: hash}
";
const BRUCO_HANDLER: &str = "import json
def handle_event(context, data):
    return context.response(str(json.loads(data)['p']), data.decode())
";
const GPSS: &str = "
DATABASE: $DATABASE
USER: postgres
HOST: 127.0.0.1
PORT: $PORT
VERSION: 2
KAFKA:
  INPUT:
    SOURCE: {BROKERS: '$BROKERS', TOPIC: $TOPIC}
    VALUE: {COLUMNS: [{NAME: j, TYPE: json}], FORMAT: json}
  OUTPUT:
    TABLE: by_gpss
    MAPPING: {p: (j->>'p')::int, n: (j->>'n')::int}
  COMMIT: {MINIMAL_INTERVAL: 200}
";

pub fn prepare() -> Scene<'static> {
    let scene = Scene::new(PARTITIONS as i32);
    scene.kafka.create_topic("events", PARTITIONS as i32, &[]);
    create_tables(&scene);

    scene.file(include_str!("pipelines.yaml"));
    fs::create_dir(scene.path("bruco")).unwrap();
    for (name, text) in [
        ("in.jsonl", ""),
        ("unchanged.py", "def handle_event(_, data): return data"),
        ("syslog-ng.conf", SYSLOG_NG),
        ("bruco/config.yaml", BRUCO),
        ("bruco/handler.py", BRUCO_HANDLER),
        ("gpss.yaml", GPSS),
    ] {
        let text = text
            .replace("$BROKERS", &scene.kafka.brokers)
            .replace("$TOPIC", &scene.topic)
            .replace("$DATABASE", &scene.db().name)
            .replace("$PORT", &scene.db().port.to_string());
        fs::write(scene.path(name), text).unwrap();
    }
    scene
}

fn create_tables(scene: &Scene<'_>) {
    for table in INSERTED_TABLES.into_iter().chain(["even"]) {
        scene.sql(&format!(
            "CREATE TABLE {table} (arrival bigserial, p int, n int)"
        ));
    }
    scene.sql(
        "CREATE TABLE latest (p int PRIMARY KEY, n int);
         CREATE TABLE changes (of_table text, transaction bigint, p int, n int);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO changes VALUES (TG_TABLE_NAME, txid_current(), new.p, new.n);
           RETURN NULL;
         END $$",
    );
    for table in UPSERTED_TABLES {
        scene.sql(&format!(
            "CREATE TABLE {table} (p int, n int, PRIMARY KEY (p, n));
             CREATE TRIGGER note AFTER INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE PROCEDURE note()"
        ));
    }
    scene.sqlite("CREATE TABLE t (p int, n int)");
}

/// A process for our own file, and one for each other tool's.
pub fn start(scene: &Scene<'_>, binary: &Path) -> [Process; 4] {
    ["p.yaml", "syslog-ng.conf", "bruco", "gpss.yaml"].map(|file| {
        let mut command = Command::new(binary);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        Process::start(command.args(["run", file]).current_dir(scene.path("")))
    })
}

/// Sends the same records to the topic, as change events and to the file, for as long as `during`
/// takes.
pub fn under_load<T>(scene: &Scene<'_>, during: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_is_on, is_off) = channel::<()>();
        scope.spawn(move || {
            while is_off.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                feed(scene);
            }
        });
        during()
    })
}

fn feed(scene: &Scene<'_>) {
    let first = scene.total_sent() / PARTITIONS;
    let mut lines = String::new();
    for partition in 0..PARTITIONS {
        for number in first..first + RECORDS_AT_A_TIME {
            let record = checker::record(partition, number);
            let event = format!(r#"{{"op":"c","before":null,"after":{record},"source":{{}}}}"#);
            scene.producer.send("events", partition as i32, event);
            lines += &format!("{record}\n");
        }
    }
    let file = File::options().append(true).open(scene.path("in.jsonl"));
    file.unwrap().write_all(lines.as_bytes()).unwrap();
    scene.feed(RECORDS_AT_A_TIME);
}

//! `offtake broker`, and `brokers: embedded`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use offtake_testkit::{Exit, Kafka, Process, checker, free_port, wait_until};
use tempfile::TempDir;

use crate::scene::{SQLITE, Scene, json, lines, offtake};

fn within(folder: &TempDir, words: &str) -> Process {
    Process::start(offtake().current_dir(folder).args(words.split(' ')))
}

fn folder_with(pipeline: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.yaml"), pipeline).unwrap();
    folder
}

#[test]
fn killed_under_load_it_loses_nothing_repeats_nothing_and_shows_nothing_aborted() {
    let broker = Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), "log.segment.bytes=1048576");
    let scene = Scene::on(&broker, 3, &[]);
    scene.sqlite("CREATE TABLE t (p int, n int)");
    scene.pipeline("properties: {reconnect.backoff.max.ms: 200}", SQLITE, "");
    let pipeline = scene.start_reading();
    let doomed = broker.producer(&[("transactional.id", "doomed")]);
    scene.under_load(|| {
        for _ in 0..8 {
            doomed.begin();
            (0..300).for_each(|n| {
                doomed.send(
                    &scene.topic,
                    n % 3,
                    format!("{{\"p\": 0, \"n\": 0, \"pad\": \"{:2000}\"}}", ""),
                )
            });
            doomed.flush();
            std::thread::sleep(Duration::from_millis(fastrand::u64(..200)));
            broker.kill();
            broker.revive();
            doomed.end(false);
        }
    });
    let landed = || scene.sqlite("SELECT p, n FROM t ORDER BY rowid");
    wait_until("all has landed", || landed().len() >= scene.total_sent());
    pipeline.terminate();
    scene.load();
    assert_eq!(scene.judge(&landed()), checker::EXACTLY_ONCE);
}

#[test]
fn it_says_where_it_listens_keeps_others_out_of_its_folder_and_stops_cleanly() {
    let folder = tempfile::tempdir().unwrap();
    let broker = within(&folder, "broker --data d --listen 127.0.0.1:0 --json");
    wait_until("the address is printed", || broker.output().ends_with('\n'));
    let address = json(&broker.output())["address"]
        .as_str()
        .unwrap()
        .to_owned();
    within(&folder, "broker --data d --listen 127.0.0.1:0")
        .wait()
        .expect(1)
        .says("another broker is using d");
    within(&folder, &format!("broker --data e --listen {address}"))
        .wait()
        .expect(1)
        .says("choose another address");
    assert!(!broker.terminate().stderr.contains("authentication"));
}

#[test]
fn bad_arguments_are_usage_errors_that_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    for (words, remedy) in [
        ("--set retention.ms=1", "did you mean `log.retention.ms`?"),
        ("--set num.partitions", "KEY=VALUE"),
        ("--set log.segment.bytes=10", "from 1048576"),
        (
            "--set group.consumer.session.timeout.ms=5000",
            "less than group.consumer.session.timeout.ms",
        ),
        ("--listen 9092", "HOST:PORT"),
        ("--advertise edge", "HOST:PORT"),
    ] {
        within(&folder, &format!("broker {words}"))
            .wait()
            .expect(2)
            .says(remedy);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn each_deletion_is_logged_with_its_reason() {
    let folder = folder_with(
        "broker: {settings: {log.retention.check.interval.ms: 50}, topics: [{name: t, sample: p.yaml, settings: {retention.ms: 1}}]}\n\
         name: broker\nsource: {brokers: embedded, topics: [t], start: latest}\nsink: {kind: stdout}",
    );
    let pipeline = within(&folder, "run p.yaml");
    pipeline.await_log("(offsets 0 to 3, ");
    pipeline
        .terminate()
        .says("its newest record is past retention.ms=1");
}

#[test]
fn the_readmes_first_command_loads_the_sample_once_and_shows_it_every_time() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let words = "run examples/quickstart/pipeline.yaml --until-end";
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    assert!(readme.contains("\nscripts/quickstart "));
    assert!(
        fs::read_to_string(root.join("scripts/quickstart"))
            .unwrap()
            .contains(words)
    );
    let folder = tempfile::tempdir().unwrap();
    let example = folder.path().join("examples/quickstart");
    fs::create_dir_all(&example).unwrap();
    for name in ["pipeline.yaml", "orders.jsonl"] {
        fs::copy(
            root.join("examples/quickstart").join(name),
            example.join(name),
        )
        .unwrap();
    }
    for _ in 0..2 {
        let shown = within(&folder, words).wait().expect(0).stdout;
        assert_eq!(lines(&shown).len(), 6);
        assert!(readme.contains(&lines(&shown)[..3].join("\n")), "{shown}");
        let query = "SELECT count(*), max(customer) FROM orders";
        let table = Process::start(
            Command::new("sqlite3")
                .arg(example.join("offtake-data/shop.db"))
                .arg(query),
        )
        .wait();
        assert_eq!(table.stdout, "5|Emeka\n");
    }
}

#[test]
fn an_embedded_broker_serves_other_clients_and_commands_and_follows_a_reload() {
    let file = |port| {
        format!(
            "broker: {{listen: '127.0.0.1:{port}', topics: [t]}}\npipelines:\n\
             - {{name: a, source: &s {{brokers: embedded, topics: [t]}}, sink: {{kind: stdout}}}}\n\
             - {{name: b, source: *s, sink: {{kind: file, path: out.txt}}}}"
        )
    };
    let folder = folder_with(&file(free_port()));
    let pipelines = within(&folder, "run p.yaml");
    pipelines.await_log("b: reading ");
    within(&folder, "run p.yaml")
        .wait()
        .expect(1)
        .says("another");

    let port = free_port();
    fs::write(folder.path().join("p.yaml"), file(port)).unwrap();
    pipelines.signal("HUP");
    pipelines.await_log(&format!("listening on 127.0.0.1:{port}"));
    let mut producer = Kafka::tool("org.apache.kafka.tools.VerifiableProducer");
    producer.args([
        "--bootstrap-server",
        &format!("127.0.0.1:{port}"),
        "--topic",
        "t",
        "--max-messages",
        "3",
    ]);
    Process::start(&mut producer).wait().expect(0);
    wait_until("both pipelines have the records", || {
        pipelines.output() == "0\n1\n2\n"
            && fs::read_to_string(folder.path().join("out.txt"))
                .is_ok_and(|text| text == "0\n1\n2\n")
    });

    let check = || -> Exit { within(&folder, "check --connect p.yaml").wait().expect(0) };
    let while_running = check();
    pipelines.terminate();
    for Exit { stdout, stderr, .. } in [while_running, check()] {
        assert!((stdout + &stderr).contains("1 partition to read"));
    }
}

#[test]
fn check_finds_every_fault_of_the_broker_section_and_starts_nothing() {
    let folder = folder_with(
        "broker:\n  listen: 9092\n  settings: {log.retention.hour: 1}\n  topics: [a/b, c, c, {name: d, settings: {cleanup.policy: [compact, x]}}]\n\
         name: n\nsource: {brokers: [embedded, 'localhost:9092'], topics: [t]}\nsink: {kind: stdout}",
    );
    let exit = within(&folder, "check p.yaml")
        .wait()
        .expect(2)
        .says("HOST:PORT")
        .says("did you mean `log.retention.hours`?");
    exit.says("topic `a/b`")
        .says("lists `c` twice")
        .says("cannot be `compact,x`")
        .says("`embedded` cannot be listed with");
    assert!(!folder.path().join("offtake-data").exists());
}

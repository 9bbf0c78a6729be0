//! `topic` and `doctor`, with the doctor's predictions held against what Apache Kafka then does.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use offtake_testkit::{Exit, Kafka, Process, unique, wait_until};
use serde_json::Value;

use crate::scene::{NUMBERED, Scene, json, offtake};

const MIB: u64 = 1 << 20;

#[track_caller]
fn ask(kafka: &Kafka, words: &str) -> Exit {
    Process::start(
        offtake()
            .args(words.split(' '))
            .args(["--brokers", &kafka.brokers]),
    )
    .wait()
}

#[track_caller]
fn report(kafka: &Kafka, words: &str) -> Value {
    json(&ask(kafka, &format!("{words} --json")).expect(0).stdout)
}

fn codes(report: &Value) -> Vec<&str> {
    let mut codes: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap())
        .collect();
    codes.sort_unstable();
    codes
}

fn finding<'r>(report: &'r Value, code: &str) -> &'r Value {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["code"] == code)
        .unwrap_or_else(|| panic!("no {code} in {report}"))
}

#[track_caller]
fn mend(finding: &Value) {
    let words = finding["remedy"]
        .as_str()
        .unwrap()
        .strip_prefix("offtake ")
        .unwrap();
    Process::start(offtake().args(words.split(' ')))
        .wait()
        .expect(0);
}

fn on_disk(kafka: &Kafka, topic: &str) -> u64 {
    let folders = fs::read_dir(kafka.data())
        .unwrap()
        .flatten()
        .filter(|folder| {
            folder
                .file_name()
                .to_string_lossy()
                .starts_with(&format!("{topic}-"))
        });
    let files = folders.flat_map(|folder| fs::read_dir(folder.path()).unwrap().flatten());
    files
        .filter(|file| {
            file.path()
                .extension()
                .is_some_and(|ending| ending == "log")
        })
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

fn fill(kafka: &Kafka, topic: &str, partitions: i32, mebibytes: usize) {
    let producer = kafka.producer(&[("batch.size", "100000")]);
    (0..partitions).for_each(|partition| {
        (0..mebibytes * 64).for_each(|_| producer.send(topic, partition, [b'x'; 16 << 10]))
    });
    producer.flush();
}

#[test]
fn topics_are_created_described_altered_and_deleted_on_both_brokers() {
    for kafka in [
        Kafka::shared(),
        &Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), ""),
    ] {
        let topic = unique("managed");
        ask(kafka, &format!("topic create {topic} --partitions 2 --set retention.ms=7d --set retention.bytes=10GiB"))
            .expect(0);
        ask(kafka, &format!("topic create {topic}"))
            .expect(1)
            .says("exists already");
        ask(
            kafka,
            &format!("topic alter {topic} --set retention.ms=soon"),
        )
        .expect(2);
        ask(kafka, &format!("topic alter {topic} --set retension.ms=1d"))
            .expect(2)
            .says("retention.ms");
        ask(kafka, &format!("topic alter {topic} --partitions 1"))
            .expect(2)
            .says("cannot remove");
        ask(
            kafka,
            &format!("topic alter {topic} --partitions 3 --set segment.ms=1h --unset retention.ms"),
        )
        .expect(0);
        fill(kafka, &topic, 1, 1);
        let described = report(kafka, &format!("topic describe {topic}"));
        let setting = |name: &str| {
            format!(
                "{} {}",
                described["settings"][name]["value"].as_str().unwrap(),
                described["settings"][name]["origin"].as_str().unwrap()
            )
        };
        assert_eq!(
            ["retention.bytes", "segment.ms", "retention.ms"].map(setting),
            ["10737418240 topic", "3600000 topic", "604800000 default"]
        );
        assert_eq!(
            (&described["partitions"], &described["bytes_are_estimated"]),
            (&3.into(), &false.into())
        );
        assert!(
            (MIB..MIB + 20_000).contains(&described["bytes"].as_u64().unwrap()),
            "{described}"
        );

        ask(kafka, &format!("topic delete {topic}"))
            .expect(2)
            .says("is kept");
        assert!(ask(kafka, "topic list").expect(0).stdout.contains(&topic));
        let yes = Command::new("echo")
            .arg("y")
            .stdout(Stdio::piped())
            .spawn()
            .map(|mut echo| (echo.wait(), echo.stdout))
            .unwrap()
            .1;
        Process::start_with_input(
            offtake().args(["topic", "delete", &topic, "-b", &kafka.brokers]),
            yes.unwrap(),
        )
        .wait()
        .expect(0);
        ask(kafka, &format!("topic describe {topic}"))
            .expect(1)
            .says("topic list");
    }
}

#[test]
fn a_default_of_the_built_in_brokers_own_is_not_called_kafkas() {
    let kafka = &Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), "");
    ask(kafka, "topic create synced").expect(0);

    let described = ask(kafka, "topic describe synced --all").expect(0).stdout;

    let row = |name: &str| {
        described
            .lines()
            .find(|line| line.starts_with(name))
            .unwrap()
            .trim_end()
    };
    assert!(
        row("flush.messages").ends_with("the broker's configuration"),
        "{described}"
    );
    assert!(
        row("segment.ms").ends_with("Kafka's default"),
        "{described}"
    );
}

#[test]
fn kafka_does_what_the_three_findings_from_settings_predict() {
    let kafka = &Kafka::start(
        "log.retention.check.interval.ms=300\nlog.initial.task.delay.ms=0\nlog.segment.delete.delay.ms=0",
        &["-Xmx384m", "-XX:TieredStopAtLevel=1"],
    );
    let diagnosed = |topic: &str, shape: &str, code: &str| {
        ask(kafka, &format!("topic create {topic} {shape}")).expect(0);
        let diagnosis = report(kafka, &format!("doctor {topic}"));
        assert_eq!(codes(&diagnosis), [code]);
        finding(&diagnosis, code).clone()
    };
    let wide = diagnosed(
        "wide",
        "--partitions 3 --set retention.bytes=2MiB --set segment.bytes=1MiB",
        "retention-is-per-partition",
    );
    let large = diagnosed(
        "large",
        "--set retention.bytes=1MiB --set segment.bytes=8MiB",
        "segment-larger-than-retention",
    );
    let long = diagnosed(
        "long",
        "--set retention.ms=4s --set segment.ms=1h",
        "segment-outlives-retention",
    );

    fill(kafka, "large", 1, 7);
    fill(kafka, "wide", 3, 6);
    assert_eq!(
        (&wide["worst_bytes"], &wide["remedy"]),
        (&(9 * MIB).into(), &"".into())
    );
    wait_until("retention has run", || on_disk(kafka, "wide") <= 9 * MIB);
    let producer = kafka.producer(&[]);
    let trickle = || {
        producer.send("long", 0, "x");
        producer.flush();
        std::thread::sleep(Duration::from_millis(200));
    };
    (0..30).for_each(|_| trickle());
    assert!(
        on_disk(kafka, "wide") >= 6 * MIB,
        "each partition keeps retention.bytes"
    );
    assert!(
        (7 * MIB..=large["worst_partition_bytes"].as_u64().unwrap())
            .contains(&on_disk(kafka, "large"))
    );
    assert_eq!(
        kafka.offsets_held("long", 0)[0],
        0,
        "the first record outlives retention.ms"
    );

    [&large, &long].into_iter().for_each(mend);
    fill(kafka, "large", 1, 2);
    wait_until("the remedies work", || {
        trickle();
        on_disk(kafka, "large") <= 2 * MIB
            && report(kafka, "topic describe long")["placement"][0]["first"] != 0
    });
    assert_eq!(codes(&report(kafka, "doctor large long")), [""; 0]);
}

#[test]
fn a_plan_needs_no_cluster() {
    let plan = |words: &str| {
        json(
            &Process::start(
                offtake()
                    .args(["doctor", "--plan", "--json"])
                    .args(words.split(' ')),
            )
            .wait()
            .expect(0)
            .stdout,
        )
    };
    let sized = plan(
        "--rate 5MB/s --partitions 12 --replicas 3 --set retention.ms=1d --set segment.ms=1h --disk 1TB",
    );
    assert_eq!(codes(&sized), ["disk-will-fill"]);
    let day = 5e6 * 86_400.0 * 3.0;
    assert!(
        (day..day * 1.05).contains(&sized["total"]["worst_bytes"].as_f64().unwrap()),
        "{sized}"
    );
    assert_eq!(finding(&sized, "disk-will-fill")["seconds_left"], 66_667.0);
    assert_eq!(
        codes(&plan("--rate 200B/s --set retention.ms=-1 --disk 1TB")),
        ["unbounded-topic"],
        "in 158 years"
    );
    assert_eq!(codes(&plan("--set retention.ms=-1")), ["unbounded-topic"]);
    assert_eq!(
        codes(&plan("--rate 100B/s --set cleanup.policy=compact")),
        ["compaction-waits"]
    );
}

#[test]
fn unread_records_near_retention_are_warned_of_by_the_doctor_and_by_the_pipeline() {
    let scene = Scene::on(
        Kafka::shared(),
        1,
        &[("retention.ms", "3600000"), ("segment.ms", "600000")],
    );
    scene.sql(NUMBERED);
    scene.pipeline("", crate::scene::POSTGRES, "");
    scene.load();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    scene.producer.send_whole(
        &scene.topic,
        0,
        None,
        Some(br#"{"p":0}"#),
        Some(now - 50 * 60_000),
    );
    scene.producer.flush();
    scene.kafka.commit_offsets(&scene.topic, &scene.topic, &[0]);
    for diagnosis in [
        json(&scene.run("doctor --json --pipeline").expect(0).stdout),
        report(scene.kafka, &format!("doctor {}", scene.topic)),
    ] {
        let left = finding(&diagnosis, "unread-data-at-risk")["seconds_left"]
            .as_f64()
            .unwrap();
        assert!((400.0..=620.0).contains(&left), "{diagnosis}");
    }
    scene.sql("BEGIN; LOCK t IN SHARE MODE");
    scene.start().await_log("unread-data-at-risk");
}

#[test]
fn each_remedy_clears_its_finding_on_both_brokers() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for kafka in [
        Kafka::shared(),
        &Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), ""),
    ] {
        for (code, settings, disk) in [
            (
                "segment-larger-than-retention",
                &[("retention.bytes", "500000000")][..],
                "1TB",
            ),
            (
                "segment-outlives-retention",
                &[("retention.ms", "259200000")],
                "1TB",
            ),
            ("unbounded-topic", &[("retention.ms", "-1")], "1TB"),
            ("disk-will-fill", &[], "50MB"),
            (
                "unread-data-at-risk",
                &[("retention.ms", "3600000"), ("segment.ms", "600000")],
                "1TB",
            ),
            (
                "tombstones-at-risk",
                &[
                    ("cleanup.policy", "compact"),
                    ("delete.retention.ms", "3600000"),
                ],
                "1TB",
            ),
        ] {
            let scene = Scene::on(kafka, 1, settings);
            scene.sql("CREATE TABLE t (id int PRIMARY KEY)");
            scene.pipeline("", &format!("{}, mode: upsert", crate::scene::POSTGRES), "");
            let send = |padding: usize| {
                let value = format!(r#"{{"id":1}}{}"#, " ".repeat(padding));
                scene.producer.send_whole(
                    &scene.topic,
                    0,
                    Some(b"1"),
                    Some(value.as_bytes()),
                    Some(now - 40 * 60_000),
                );
                scene.producer.flush();
            };
            send(0);
            scene.load();
            send(500_000);
            let diagnose = || {
                json(
                    &scene
                        .run(&format!("doctor --json --disk {disk} --pipeline"))
                        .expect(0)
                        .stdout,
                )
            };
            mend(finding(&diagnose(), code));
            assert!(!codes(&diagnose()).contains(&code), "{}", diagnose());
        }
    }
}

#[test]
fn a_compacted_topic_never_expires_and_its_idle_tail_waits_past_the_lag() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("retention.ms", "5000"),
        ("max.compaction.lag.ms", "60000"),
    ];
    let scene = Scene::on(Kafka::shared(), 2, &settings);
    let listed = ask(scene.kafka, "topic list").expect(0).stdout;
    let row = listed
        .lines()
        .find(|row| row.starts_with(&format!("{} ", scene.topic)))
        .unwrap();
    assert_eq!(
        row.split_whitespace().rev().take(3).collect::<Vec<_>>(),
        ["unlimited", "unlimited", "compact"]
    );

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let send = |partition: i32, value: Option<&[u8]>, time: Option<i64>| {
        scene
            .producer
            .send_whole(&scene.topic, partition, Some(b"k"), value, time);
        scene.producer.flush();
    };
    send(0, Some(b"v"), Some(now - 300_000));
    send(0, None, Some(now - 299_000));
    send(1, Some(b"v"), None);
    let diagnosis = report(scene.kafka, &format!("doctor {}", scene.topic));
    assert_eq!(
        finding(&diagnosis, "compaction-waits")["idle_partitions"],
        1
    );
    send(0, Some(b"v"), None);
    assert_eq!(
        codes(&report(scene.kafka, &format!("doctor {}", scene.topic))),
        [""; 0]
    );
}

#[test]
fn a_mistyped_address_is_refused_before_any_is_tried() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("client"),
        "bootstrap.servers=\"127.0.0.1:1\"\n",
    )
    .unwrap();
    for (options, origin) in [
        ("--config client", "`bootstrap.servers`"),
        ("-X bootstrap.servers=127.0.0.1:1,", "`bootstrap.servers`"),
        ("--brokers 127.0.0.1:99999", "`--brokers`"),
    ] {
        let mut command = offtake();
        command
            .current_dir(&folder)
            .args(["topic", "list"])
            .args(options.split(' '));
        Process::start(&mut command)
            .wait()
            .expect(2)
            .says(origin)
            .says("write HOST:PORT");
    }
}

//! Going on where syslog-ng or GPSS has stopped. Debian's syslog-ng has no Kafka source, so the
//! tests leave what that source leaves: a persist file, written by syslog-ng's own tool, or the
//! offsets of a generated group.

use std::fs;
use std::process::Command;

use offtake_core::now_ms;
use offtake_testkit::{Database, Login, Process, checker, wait_until};

use crate::scene::{NUMBERED, Scene, lines};

const HOST: u32 = 0x0a1b_2c3d;

/// A source that is named after the topic, and so has groups of its own.
fn configure(scene: &Scene<'_>, source: &str, options: &str) {
    scene.file(&format!(
        "@version: 4.11
         source $TOPIC{source} {{ kafka(bootstrap-servers(\"$BROKERS\") topic(\"$TOPIC\" => \"-1\") flags(no-parse) {options}); }};
         log {{ source($TOPIC{source}); destination {{ file(\"out.log\" template(\"$MSG\\n\")); }}; }};"
    ));
}

fn configure_for_kafka(scene: &Scene<'_>, source: &str) {
    configure(scene, source, "");
    scene.edit(
        "file(\"out.log\" template",
        "kafka(bootstrap-servers(\"$BROKERS\") topic(\"$TOPIC-out\") key(\"$MSG\") message",
    );
    scene.file(&scene.read("p.yaml"));
}

/// `next` has each partition's next offset, or -1 where it has no bookmark.
fn write_persist_file(scene: &Scene<'_>, name: &str, next: &[i64]) {
    let entry = |key: &str, header: &[u8], number: &[u8]| {
        let bytes: Vec<_> = header
            .iter()
            .chain(number)
            .map(|byte| format!("{byte:02X}"))
            .collect();
        format!("{key} = {{ \"value\": \"{}\" }}\n", bytes.join(" "))
    };
    let mut entries = entry("host_id", &[0; 4], &HOST.to_ne_bytes());
    for (partition, next) in next.iter().enumerate() {
        entries += &entry(
            &format!("{}#{partition}", scene.topic),
            &[1, 0, 0, 0, 0, 0, 0, 0],
            &(next - 1).to_le_bytes(),
        );
    }
    fs::write(scene.path("entries"), entries).unwrap();
    let _ = fs::remove_file(scene.path(name));
    let mut tool = Command::new("persist-tool");
    tool.args([
        "add",
        "--output-dir",
        ".",
        "--persist-name",
        name,
        "entries",
    ]);
    Process::start(tool.current_dir(scene.path("")))
        .wait()
        .expect(0);
}

/// Appends these records of both partitions to the file, as syslog-ng has.
fn log_the_old_way(scene: &Scene<'_>, numbers: std::ops::Range<usize>) {
    let records = numbers
        .flat_map(|number| [0, 1].map(|partition| checker::record(partition, number) + "\n"));
    fs::write(
        scene.path("out.log"),
        scene.read("out.log") + &records.collect::<String>(),
    )
    .unwrap();
}

/// syslog-ng has stopped after 6 of the 10 records in each partition.
fn stopped_midway(options: &str) -> Scene<'static> {
    let scene = Scene::new(2);
    configure(&scene, "", options);
    scene.feed(10);
    log_the_old_way(&scene, 0..6);
    scene
}

#[track_caller]
fn expect_each_once(scene: &Scene<'_>) {
    assert_eq!(
        scene.judge(&lines(&scene.read("out.log"))),
        checker::EXACTLY_ONCE
    );
}

fn generated_group(scene: &Scene<'_>, host: u32) -> String {
    format!("{}#0{host:08x}", scene.topic)
}

#[test]
fn a_first_start_goes_on_from_the_bookmarks_in_the_persist_file() {
    for (options, is_imported) in [("", false), ("read-old-records(no)", false), ("", true)] {
        let scene = stopped_midway(options);
        write_persist_file(&scene, "syslog-ng.persist", &[6, 6]);
        if is_imported {
            scene.adopt_import("");
        }
        assert_eq!(scene.column("show", "partitions", "start"), "6 6");
        scene
            .load()
            .says("taking over the offsets in syslog-ng's persist file");
        scene.feed(5);
        assert!(!scene.load().stderr.contains("taking over"));
        expect_each_once(&scene);
    }
}

#[test]
fn without_old_records_a_partition_that_has_no_bookmark_starts_where_syslog_ng_began() {
    let scene = Scene::new(1);
    configure(&scene, "", "read-old-records(no)");
    scene
        .producer
        .send_whole(&scene.topic, 0, None, Some(b"old"), Some(1_700_000_000_000));
    write_persist_file(&scene, "syslog-ng.persist", &[-1]);
    scene.send(["between"]);
    scene.load();
    assert_eq!(scene.read("out.log"), "between\n");

    // A copy of the file is younger than all records, but the bookmark of another partition tells
    // the time.
    let scene = Scene::new(2);
    configure(&scene, "", "read-old-records(no)");
    for (partition, value, time) in [(1, "old", 1), (0, "processed", 2), (1, "between", 3)] {
        scene.producer.send_whole(
            &scene.topic,
            partition,
            None,
            Some(value.as_bytes()),
            Some(now_ms() - (9 - time) * 60_000),
        );
    }
    scene.producer.flush();
    write_persist_file(&scene, "syslog-ng.persist", &[1, -1]);
    scene.load().says("has no offset here");
    assert_eq!(scene.read("out.log"), "between\n");
}

#[test]
fn a_persist_file_that_has_lost_its_bookmarks_is_warned_of() {
    let scene = stopped_midway("");
    write_persist_file(&scene, "syslog-ng.persist", &[]);
    scene
        .run("offsets show")
        .expect(0)
        .says("has no bookmark for these topics");
}

#[test]
fn a_persist_file_elsewhere_is_named_and_one_that_cannot_be_read_stops_a_first_start() {
    let scene = stopped_midway("");
    write_persist_file(&scene, "elsewhere", &[6, -1]);
    let flag = format!("--persist-file {}", scene.path("elsewhere").display());
    assert_eq!(
        scene.column(&format!("show {flag}"), "partitions", "start"),
        "6 0"
    );
    scene
        .run(&format!("run {flag}-not"))
        .expect(2)
        .says("there is no persist file");

    write_persist_file(&scene, "elsewhere", &[6, 6]);
    fs::write(
        scene.path("syslog-ng.persist"),
        &fs::read(scene.path("elsewhere")).unwrap()[..80],
    )
    .unwrap();
    scene
        .run("run --until-end")
        .expect(3)
        .says("cut off or damaged")
        .says("--persist-file");
    scene.run(&format!("run --until-end {flag}")).expect(0);
    scene.feed(5);
    write_persist_file(&scene, "elsewhere", &[12, 12]);
    scene
        .run(&format!("run --until-end {flag}"))
        .expect(3)
        .says(&format!("FILE {flag} --to saved"));
    scene.load();
    expect_each_once(&scene);
}

#[test]
fn a_first_start_goes_on_from_the_generated_group_once_syslog_ng_has_left_it() {
    let scene = Scene::new(2);
    configure(&scene, "", "persist-store(remote)");
    let old = scene
        .kafka
        .loader(&generated_group(&scene, HOST), &scene.topic);
    scene.feed(6);
    old.take(12);
    log_the_old_way(&scene, 0..6);
    let running = scene.start();
    running.await_log("has another consumer");
    drop(old);
    scene.feed(4);
    running.await_log("taking over the offsets in syslog-ng's group");
    wait_until("all have landed", || {
        scene.read("out.log").lines().count() >= 20
    });
    running.terminate();
    expect_each_once(&scene);
}

#[test]
fn among_the_groups_of_several_hosts_only_the_persist_file_chooses() {
    let scene = stopped_midway("persist-store(remote)");
    scene
        .kafka
        .commit_offsets(&generated_group(&scene, 7), &scene.topic, &[9, 9]);
    scene
        .kafka
        .commit_offsets(&generated_group(&scene, HOST), &scene.topic, &[6, 6]);
    scene
        .run("run --until-end")
        .expect(3)
        .says("#000000007")
        .says("#00a1b2c3d")
        .says("`group.id`");
    write_persist_file(&scene, "syslog-ng.persist", &[-1, -1]);
    configure(&scene, "-renamed-since", "persist-store(remote)");
    scene.run("run --until-end").expect(3).says("#00a1b2c3d");
    configure(&scene, "", "persist-store(remote)");
    scene.load();
    expect_each_once(&scene);
}

#[test]
fn after_a_day_back_with_syslog_ng_the_user_says_whose_offsets_count() {
    for store in ["local", "remote"] {
        let scene = stopped_midway(&format!("persist-store({store})"));
        let stop_syslog_ng_at = |next: i64| match store {
            "local" => write_persist_file(&scene, "syslog-ng.persist", &[next, next]),
            _ => scene.kafka.commit_offsets(
                &generated_group(&scene, HOST),
                &scene.topic,
                &[next, next],
            ),
        };
        stop_syslog_ng_at(6);
        scene.load();
        scene.feed(10);
        log_the_old_way(&scene, 10..15);
        stop_syslog_ng_at(15);
        let stopped = scene.run("run --until-end").expect(3).says("from 10 to 15");
        let way_out = stopped
            .stderr
            .split('`')
            .find_map(|quoted| quoted.strip_prefix("offtake "))
            .unwrap();
        let way_out = way_out.replace("FILE", &scene.path("p.yaml").to_string_lossy());
        Process::start(crate::scene::offtake().args(way_out.split(' ')))
            .wait()
            .expect(0);
        scene.load();

        // This time it has written elsewhere.
        scene.feed(10);
        stop_syslog_ng_at(30);
        scene.run("run --until-end").expect(3).says("--to saved");
        scene.run("offsets reset --to saved").expect(0);
        scene.load();
        expect_each_once(&scene);
    }
}

#[test]
fn syslog_ng_gets_the_offsets_back_through_a_group() {
    let scene = stopped_midway("");
    write_persist_file(&scene, "syslog-ng.persist", &[6, 6]);
    scene.load();
    configure(
        &scene,
        "",
        "persist-store(remote) config(\"group.id\" => \"$TOPIC\")",
    );
    scene.run("offsets reset --to saved").expect(0);
    assert_eq!(
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2),
        [10, 10]
    );
}

#[test]
fn a_source_that_is_renamed_goes_on() {
    for store in ["local", "remote"] {
        let scene = Scene::new(2);
        let names = [
            ("", ""),
            ("-new", ""),
            ("-new", "persist-name($TOPIC-kept)"),
            ("", ""),
        ];
        for (round, (source, name)) in names.into_iter().enumerate() {
            configure(&scene, source, &format!("persist-store({store}) {name}"));
            scene.feed(5);
            if round == 1 {
                assert_eq!(scene.column("show", "partitions", "start"), "5 5");
            }
            let roundabout = scene.path(if round == 2 {
                "offtake-data/../p.yaml"
            } else {
                "p.yaml"
            });
            Process::start(
                crate::scene::offtake()
                    .args(["run", "--until-end"])
                    .arg(roundabout),
            )
            .wait()
            .expect(0);
            expect_each_once(&scene);
        }
        let running = scene.start_reading();
        configure(&scene, "-reloaded", &format!("persist-store({store})"));
        running.signal("HUP");
        running.await_log("was renamed");
        scene.feed(5);
        wait_until("all have landed", || {
            scene.read("out.log").lines().count() >= scene.total_sent()
        });
        running.terminate();
        expect_each_once(&scene);
    }
}

#[test]
fn dead_letters_follow_a_renamed_source() {
    let scene = Scene::new(1);
    scene.kafka.create_topic(
        &format!("{}-out", scene.topic),
        1,
        &[("max.message.bytes", "1000")],
    );
    scene.send(["x".repeat(5000)]);
    for source in ["", "-new"] {
        configure_for_kafka(&scene, source);
        scene.load();
        assert!(
            scene
                .run("dead-letters list --json")
                .expect(0)
                .stdout
                .contains("max.message.bytes"),
            "{source}"
        );
    }
}

#[test]
fn a_source_of_another_configuration_is_no_former_name_and_one_for_another_file_is_asked_about() {
    let scene = Scene::new(1);
    scene.feed(5);
    configure(&scene, "", "");
    scene.load();
    configure(&scene, "-other-file", "");
    scene.edit("out.log", "other.log");
    scene
        .run("run --until-end")
        .expect(3)
        .says("may have been renamed")
        .says("--to earliest");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load();
    assert_eq!(scene.read("other.log"), scene.read("out.log"));

    for name in ["one", "two"] {
        configure(&scene, name, "");
        scene.edit("file(\"out.log\"", "stdout(");
        fs::rename(scene.path("p.yaml"), scene.path(name)).unwrap();
        let printed = Process::start(
            crate::scene::offtake()
                .args(["run", "--until-end"])
                .arg(scene.path(name)),
        )
        .wait();
        assert_eq!(printed.expect(0).stdout, scene.read("out.log"));
    }
}

#[test]
fn a_correction_is_told_once_and_only_to_a_pipeline_of_the_first_release() {
    let scene = Scene::new(1);
    scene
        .kafka
        .create_topic(&format!("{}-out", scene.topic), 2, &[]);
    configure_for_kafka(&scene, "");
    let times_told = || {
        scene
            .load()
            .stderr
            .matches("murmur2, as syslog-ng does")
            .count()
    };
    scene.feed(1);
    assert_eq!([times_told(), times_told()], [0, 0]);
    // That release left the same positions, and no notes.
    fs::remove_file(scene.path(&format!(
        "offtake-data/syslog-ng-{}/notes.json",
        scene.topic
    )))
    .unwrap();
    assert_eq!([times_told(), times_told()], [1, 0]);
}

#[test]
fn read_uncommitted_lands_aborted_and_open_transactions() {
    let scene = Scene::new(1);
    let producer = scene.kafka.producer(&[("transactional.id", &scene.topic)]);
    producer.begin();
    producer.send(&scene.topic, 0, "aborted");
    producer.flush();
    producer.end(false);
    producer.begin();
    producer.send(&scene.topic, 0, "open");
    producer.flush();
    configure(
        &scene,
        "",
        "config(\"isolation.level\" => \"read_uncommitted\")",
    );
    scene.load();
    assert_eq!(scene.read("out.log"), "aborted\nopen\n");
    producer.end(true);
}

#[test]
fn a_first_start_beside_a_history_table_of_gpss_stops_until_it_is_given_offsets() {
    for properties in [
        "",
        "  PROPERTIES: {group.id: $TOPIC}\n  COMMIT: {CONSISTENCY: at-least}\n",
    ] {
        let scene = Scene::with_table(2, NUMBERED);
        let Database {
            name,
            port,
            login:
                Login {
                    host,
                    user,
                    password,
                },
            ..
        } = scene.db();
        let hash = "0123456789abcdef".repeat(2);
        scene.sql(&format!("CREATE TABLE gpkafka_t_archive_{hash} ()"));
        scene.file(&format!(
            "{}VERSION: 2\nKAFKA:\n  INPUT:\n    SOURCE: {{BROKERS: '$BROKERS', TOPIC: $TOPIC}}
    VALUE: {{FORMAT: json, COLUMNS: [{{NAME: j, TYPE: json}}]}}
  OUTPUT: {{TABLE: t, MAPPING: {{p: \"(j->>'p')::int\", n: \"(j->>'n')::int\"}}}}\n{properties}",
            format_args!("DATABASE: {name}\nHOST: {host}\nPORT: {port}\nUSER: {user}\nPASSWORD: '{password}'\n")
        ));
        scene.feed(10);
        assert_eq!(scene.column("show", "partitions", "start"), "0 0");

        scene.sql(&format!(
            "CREATE SCHEMA work; CREATE TABLE work.gpkafka_t_{hash} ()"
        ));
        scene.insert(
            &(0..6)
                .flat_map(|number| [0, 1].map(|partition| checker::record(partition, number)))
                .collect::<Vec<_>>(),
        );
        assert_ne!(scene.run("check --connect").code, Some(0));
        let stopped = scene
            .run("run --until-end")
            .expect(3)
            .says("work.gpkafka_t_0123")
            .says("the next offset to read");
        assert!(stopped.stderr.contains("offtake offsets import"));
        let offset = |partition| {
            format!(
                r#"{{"topic": "{}", "partition": {partition}, "position": 6}}"#,
                scene.topic
            )
        };
        let offsets = format!(
            r#"{{"pipelines": [{{"partitions": [{}, {}]}}]}}"#,
            offset(0),
            offset(1)
        );
        fs::write(scene.path("offsets.json"), offsets).unwrap();
        Process::start(
            scene
                .command("offsets import")
                .arg(scene.path("offsets.json")),
        )
        .wait()
        .expect(0);
        scene.feed(5);
        scene.load();
        scene.expect_exactly_once();
    }
}

//! Writing to Kafka: the sink, `produce` and `consume`. Topic `$TOPIC-out` takes the output.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use offtake_testkit::checker::{EXACTLY_ONCE, Verdict, record};
use offtake_testkit::{Exit, Kafka, KafkaProxy, LossyKafka, Process, wait_until};

use crate::scene::{Scene, json, lines, offtake};

pub const TOPIC: &str = "kind: kafka, topic: $TOPIC-out";

/// The committed records of `$TOPIC-SUFFIX`, each as kcat's `format` has it.
pub fn read(kafka: &Kafka, scene: &Scene<'_>, suffix: &str, format: &str) -> Vec<String> {
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-Ceq",
        "-Z",
        "-X",
        "fetch.wait.max.ms=10",
        "-b",
        &kafka.brokers,
        "-t",
        &format!("{}-{suffix}", scene.topic),
        "-f",
        &format!("{format}\n"),
    ]);
    lines(&Process::start(&mut kcat).wait().stdout)
}

pub fn output(scene: &Scene<'_>, format: &str) -> Vec<String> {
    read(scene.kafka, scene, "out", format)
}

/// `offtake WORDS`, with `input` on stdin.
pub fn tool(scene: &Scene<'_>, words: &str, input: impl AsRef<[u8]>) -> Exit {
    fs::write(scene.path("stdin"), input).unwrap();
    let mut command = offtake();
    command
        .args(words.replace("$TOPIC", &scene.topic).split(' '))
        .current_dir(scene.path(""));
    command.args(if words.contains("--brokers") {
        vec![]
    } else {
        vec!["--brokers", &scene.kafka.brokers]
    });
    Process::start_with_input(&mut command, fs::File::open(scene.path("stdin")).unwrap()).wait()
}

#[test]
fn through_a_lossy_network_a_plain_producer_repeats_and_ours_neither_repeats_nor_reorders() {
    let lossy = LossyKafka::start();
    let (source, there) = (Scene::new(1), Scene::on(&lossy.kafka, 1, &[]));
    source.feed(1000);
    let input: String = (0..1000).map(|number| record(0, number) + "\n").collect();
    fs::write(there.path("input"), &input).unwrap();
    let small = "batch.num.messages=10 -X retry.backoff.ms=5 -X reconnect.backoff.ms=5 -X reconnect.backoff.max.ms=10";
    let trial = |suffix: &str, send: &dyn Fn(&str) -> Exit| {
        let (topic, before) = (format!("{}-{suffix}", there.topic), lossy.losses());
        lossy.kafka.create_topic(&topic, 1, &[]);
        send(&topic).expect(0);
        assert!(lossy.losses() >= before + 4);
        source.judge(&read(&lossy.kafka, &there, suffix, "%s"))
    };
    let plain = trial("plain", &|topic| {
        Process::start(
            Command::new("kcat")
                .args(format!("-PE -b {} -t {topic} -X {small} -l", lossy.brokers).split(' '))
                .arg(there.path("input")),
        )
        .wait()
    });
    assert!(plain.repeated + plain.reordered > 0, "{plain:?}");

    let produce = |topic: &str, more: &str| {
        tool(
            &there,
            &format!(
                "produce {topic} --brokers {} -X {small}{more}",
                lossy.brokers
            ),
            &input,
        )
    };
    assert_eq!(trial("ours", &|topic| produce(topic, "")), EXACTLY_ONCE);
    for round in ["a", "b", "c"] {
        let one_in_flight = trial(round, &|topic| {
            produce(topic, " -X enable.idempotence=false")
        });
        assert_eq!(
            Verdict {
                repeated: 0,
                ..one_in_flight
            },
            EXACTLY_ONCE
        );
    }

    let between_clusters = trial("copied", &|topic| {
        let properties = small.replace('=', ": ").replace(" -X", ",");
        source.pipeline(
            "",
            &format!(
                "kind: kafka, brokers: '{}', topic: {topic}, properties: {{{properties}}}",
                lossy.brokers
            ),
            "batch: {records: 100}",
        );
        source.crash_at("in-transaction:3");
        source.load()
    });
    assert_eq!(between_clusters, EXACTLY_ONCE);
}

#[test]
fn a_refused_first_batch_is_not_lost_behind_the_second() {
    const PRODUCE: i16 = 0;
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    // Kafka knows no topic of the changed name, and answers as it does while one is being created.
    let proxy = KafkaProxy::editing(|api, request| {
        let find = |part: &[u8]| request.windows(part.len()).position(|bytes| bytes == part);
        let (name, positions) = (find(b"-new")?, find(b"_offtake-positions"));
        if api == PRODUCE && positions.is_none() && IS_ARMED.swap(false, Ordering::Relaxed) {
            request[name] = b'_';
            // For librdkafka to send more, which it does while under five records are in flight.
            std::thread::sleep(Duration::from_millis(500));
        }
        None
    });
    let kafka = Kafka::start(&proxy.settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
    let brokers = &proxy.address;
    let verdicts = ["produce", "at-least-once", "exactly-once"].map(|way| {
        let scene = Scene::on(&kafka, 1, &[]);
        scene.feed(100);
        kafka.create_topic(&format!("{}-new", scene.topic), 1, &[]);
        IS_ARMED.store(true, Ordering::Relaxed);
        if way == "produce" {
            let input: String = (0..100).map(|number| record(0, number) + "\n").collect();
            let words = format!("produce $TOPIC-new --brokers {brokers} -X batch.num.messages=2");
            tool(&scene, &words, input).expect(0);
        } else {
            let sink = format!(
                "kind: kafka, brokers: '{brokers}', topic: $TOPIC-new, properties: \
                 {{batch.num.messages: 2}}"
            );
            scene.pipeline("", &sink, &format!("delivery: {way}"));
            scene.load();
        }
        assert!(!IS_ARMED.load(Ordering::Relaxed));
        scene.judge(&read(&kafka, &scene, "new", "%s"))
    });
    assert_eq!(verdicts, [EXACTLY_ONCE; 3]);
}

fn copy_through_kills_and_a_frozen_twin(source: &str) -> Process {
    let scene = Scene::new(3);
    scene.pipeline(
        source,
        &format!("{TOPIC}, properties: {{transaction.timeout.ms: 8000}}"),
        "batch: {records: 300}",
    );
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..6 {
        scene.feed(600);
        let running = scene.start_reading();
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
        running.signal("KILL");
    }
    scene.feed(600);
    let twin = Process::start(
        scene
            .command("run")
            .env("OFFTAKE_FAIL_POINT", "in-transaction:1:freeze"),
    );
    wait_until("the twin freezes", || twin.is_frozen());
    scene.load();
    twin.signal("CONT");
    twin.await_log("fenced");
    scene.feed(10);
    scene.load();

    let mut java = Kafka::tool("org.apache.kafka.tools.consumer.ConsoleConsumer");
    java.args([
        "--bootstrap-server",
        &scene.kafka.brokers,
        "--topic",
        &format!("{}-out", scene.topic),
    ]);
    java.args([
        "--from-beginning",
        "--isolation-level",
        "read_committed",
        "--max-messages",
        &scene.total_sent().to_string(),
    ]);
    // Java's consumer cannot stop at the end, and so would miss a repeat there.
    assert_eq!(scene.judge(&output(&scene, "%s")), EXACTLY_ONCE);
    assert_eq!(
        scene.judge(&lines(&Process::start(&mut java).wait().stdout)),
        EXACTLY_ONCE
    );
    twin
}

#[test]
fn topic_to_topic_is_exactly_once_and_the_fenced_twin_exits() {
    copy_through_kills_and_a_frozen_twin("").wait().expect(1);
}

#[test]
fn topic_to_topic_is_exactly_once_in_a_group() {
    copy_through_kills_and_a_frozen_twin("group: $TOPIC, rebalance_timeout: 6s");
}

#[test]
fn a_topic_that_is_lost_is_not_created_again() {
    let scene = Scene::new(1);
    scene.pipeline("", TOPIC, "");
    scene.feed(2);
    scene.load();
    let out = format!("{}-out", scene.topic);
    scene.kafka.delete_topic(&out);
    scene.expect_lost_output(&format!("topic {out} is gone"));
    scene.load();
    assert_eq!(scene.judge(&output(&scene, "%s")), EXACTLY_ONCE);
}

#[test]
fn each_delivery_mode_does_as_it_says_after_a_crash() {
    let modes = [
        ("exactly-once", EXACTLY_ONCE),
        (
            "at-least-once",
            Verdict {
                repeated: 10,
                ..EXACTLY_ONCE
            },
        ),
        (
            "at-most-once",
            Verdict {
                lost: 10,
                ..EXACTLY_ONCE
            },
        ),
    ];
    for (delivery, expected) in modes {
        let scene = Scene::new(1);
        scene.pipeline(
            "",
            TOPIC,
            &format!("delivery: {delivery}\nbatch: {{records: 10, wait: 1h}}"),
        );
        scene.feed(50);
        scene.crash_at("between-steps:2");
        scene.load();
        assert_eq!(scene.judge(&output(&scene, "%s")), expected);
        scene.run("offsets reset --to 45").expect(0);
        scene.load().says("5 records");
    }
}

#[test]
fn keys_land_where_each_partitioner_puts_them_and_murmur2_agrees_with_java() {
    let scene = Scene::new(2);
    let keyed: String = (0..200)
        .map(|number| format!("key-{}|x\n", number * 7919))
        .chain(["TT0124|x\n".to_owned()])
        .collect();
    tool(&scene, "produce $TOPIC -K | -p 1", &keyed).expect(0);
    scene
        .kafka
        .create_topic(&format!("{}-java", scene.topic), 15, &[]);
    let mut java = Kafka::tool("org.apache.kafka.tools.ConsoleProducer");
    java.args([
        "--bootstrap-server",
        &scene.kafka.brokers,
        "--topic",
        &format!("{}-java", scene.topic),
        "--reader-property",
        "parse.key=true",
        "--reader-property",
        "key.separator=|",
    ]);
    Process::start_with_input(&mut java, fs::File::open(scene.path("stdin")).unwrap())
        .wait()
        .expect(0);
    let placed = |suffix: &str| {
        read(scene.kafka, &scene, suffix, "%k %p")
            .into_iter()
            .collect::<std::collections::BTreeSet<_>>()
    };

    // Sarama's hash of this key is 32-bit FNV-1a, taken as signed, and then its absolute remainder.
    let fnv = (b"TT0124".iter().fold(0x811c_9dc5_u32, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    }) as i32
        % 15)
        .abs();
    for (partitioner, expected) in [
        ("murmur2", Some(10)),
        ("crc32", Some(9)),
        ("fnv1a", Some(fnv)),
        ("source", Some(1)),
        ("7", Some(7)),
        ("random", None),
    ] {
        scene
            .kafka
            .create_topic(&format!("{}-{partitioner}", scene.topic), 15, &[]);
        let sink = format!(
            "kind: kafka, topic: '{{topic}}-{partitioner}', partitioner: {partitioner}, compression: zstd"
        );
        scene.pipeline("", &sink, "delivery: none\npositions: none");
        scene.load();
        match expected {
            Some(partition) => assert!(
                placed(partitioner).contains(&format!("TT0124 {partition}")),
                "{partitioner}"
            ),
            None => assert!(
                placed(partitioner)
                    .iter()
                    .map(|line| line.split(' ').nth(1))
                    .collect::<std::collections::HashSet<_>>()
                    .len()
                    > 10
            ),
        }
    }
    assert_eq!(
        (placed("java").len(), placed("murmur2")),
        (201, placed("java"))
    );
}

#[test]
fn a_record_that_is_too_large_stops_the_run_or_is_a_dead_letter_where_it_fits() {
    let scene = Scene::on(Kafka::shared(), 1, &[("max.message.bytes", "5000000")]);
    scene.send([b"first".to_vec(), vec![b'x'; 2_000_000], b"last".to_vec()]);
    scene.pipeline("", TOPIC, "");
    scene
        .run("run --until-end")
        .expect(1)
        .says("offset 1: the record has 2,000,000 bytes");
    scene.pipeline("", TOPIC, "dead_letters: {topic: $TOPIC-dead}");
    scene.load();
    assert_eq!(output(&scene, "%s"), ["first", "last"]);
    let letter = read(scene.kafka, &scene, "dead", "%S %h").concat();
    assert!(
        letter.starts_with("2000000 ")
            && letter.contains("offtake.offset=1,")
            && letter.contains("offtake.error=the record has"),
        "{letter}"
    );

    scene.pipeline(
        "",
        "kind: stdout",
        "format: json\ndead_letters: {topic: $TOPIC-unread}",
    );
    scene.load();
    assert_eq!(
        read(scene.kafka, &scene, "unread", "%S"),
        ["5", "2000000", "4"]
    );
}

#[test]
fn all_of_a_record_passes_through_and_old_timestamps_are_warned_of() {
    let scene = Scene::on(Kafka::shared(), 2, &[("retention.ms", "-1")]);
    let old = jiff::Timestamp::now().as_millisecond() - 30 * 86_400_000;
    let records = format!(
        "{{\"partition\":1,\"timestamp\":{old},\"key_base64\":\"AP8=\",\"value_base64\":\"/woA\",\"headers\":[{{\"name_base64\":\"/w==\",\"value\":null}},{{\"name\":\"a\",\"value\":\"\"}}]}}\n\
         {{\"partition\":1,\"timestamp\":{},\"key\":\"\",\"value\":null,\"headers\":[]}}\n{{\"partition\":1,\"timestamp\":{},\"key\":null,\"value\":\"\",\"headers\":[]}}\n",
        old + 1,
        jiff::Timestamp::now().as_millisecond()
    );
    tool(&scene, "produce $TOPIC --json", &records).expect(0);
    scene.pipeline("", &format!("{TOPIC}, partitioner: source"), "");
    scene.load().says("will be deleted at once");

    let consumed = tool(&scene, "consume $TOPIC-out --json --until-end", "")
        .expect(0)
        .stdout;
    let without_place = |line: &str| {
        let mut record = json(line);
        record
            .as_object_mut()
            .unwrap()
            .retain(|name, _| name != "topic" && name != "offset");
        record
    };
    assert_eq!(
        consumed.lines().map(without_place).collect::<Vec<_>>(),
        records.lines().map(json).collect::<Vec<_>>()
    );
    assert_eq!(output(&scene, "%p %K %S"), ["1 2 3", "1 0 -1", "1 -1 0"]);
}

#[test]
fn settings_that_could_reorder_or_loop_are_refused_and_the_known_recipe_is_accepted() {
    let scene = Scene::new(1);
    let check = |sink: &str, rest: &str| {
        scene.pipeline("", sink, rest);
        scene.run("check")
    };
    let with = |properties: &str| format!("{TOPIC}, properties: {{{properties}}}");
    check(
        &with("enable.idempotence: false, max.in.flight: 5"),
        "delivery: at-least-once",
    )
    .expect(2)
    .says("either set `enable.idempotence` to true, or set this to 1");
    check(&with("enable.idempotence: false"), "")
        .expect(2)
        .says("delivery: at-least-once");
    check(&with("max.in.flight.requests.per.connection: 6"), "")
        .expect(2)
        .says("could reorder");
    check("kind: kafka, topic: $TOPIC", "")
        .expect(2)
        .says("its own output");
    check(
        &format!(
            "kind: kafka, topic: $TOPIC, brokers: '{}'",
            scene.kafka.brokers.replace("127.0.0.1", "localhost")
        ),
        "",
    )
    .expect(0);
    scene
        .run("run --until-end")
        .expect(2)
        .says("its own output");

    check(
        &with("message.send.max.retries: 100000, retry.backoff.ms: 1000, max.in.flight.requests.per.connection: 1"),
        "",
    )
    .expect(0);
    scene.feed(10);
    scene.load();
    assert_eq!(scene.judge(&output(&scene, "%s")), EXACTLY_ONCE);
}

#[test]
fn produce_takes_keys_and_headers_and_consume_starts_where_it_is_told() {
    let scene = Scene::new(1);
    let exit = tool(
        &scene,
        "produce $TOPIC-out --key .user.id -H via=cli",
        "\u{feff}{\"user\":{\"id\":1.10}}\r\n\n{\"user\":{\"id\":\"é\"}}\n{}\n{\"user\":{\"id\":3}}",
    );
    exit.expect(1)
        .says("line 4 of stdin: it has no .user.id")
        .says("acknowledged 2 records");
    assert_eq!(
        output(&scene, "%k %h %s"),
        [
            r#"1.10 via=cli {"user":{"id":1.10}}"#,
            r#"é via=cli {"user":{"id":"é"}}"#
        ]
    );

    fs::write(scene.path("numbers"), "0\n1\n2\n3").unwrap();
    tool(&scene, "produce $TOPIC numbers missing", "")
        .expect(2)
        .says("Nothing was sent");
    tool(&scene, "produce $TOPIC numbers", "").expect(0);
    let consume = |options: &str| {
        tool(&scene, &format!("consume $TOPIC --until-end {options}"), "")
            .expect(0)
            .stdout
            .replace('\n', "")
    };
    let starts = [
        "--from 1",
        "--last 1",
        "--last 9",
        "--from latest",
        "--from 2000-01-01T00:00:00Z",
        "--group $TOPIC",
        "--group $TOPIC",
    ];
    assert_eq!(
        starts.map(consume),
        ["123", "3", "0123", "", "0123", "0123", ""]
    );
    tool(&scene, "consume $TOPIC --from yesterday", "")
        .expect(2)
        .says("`--from` needs `earliest`");
    assert!(!scene.path("offtake-data").exists());
}

#[test]
fn offsets_that_never_get_an_answer_do_not_hold_a_group_member_for_ever() {
    const TXN_OFFSET_COMMIT: i16 = 28;
    static COMMITS: AtomicU32 = AtomicU32::new(0);
    static HAS_ARRIVED_LATE: AtomicBool = AtomicBool::new(false);
    let proxy = KafkaProxy::start(|api| {
        // Held until a later transaction has committed, which it must not undo.
        if api == TXN_OFFSET_COMMIT && COMMITS.fetch_add(1, Ordering::Relaxed) == 0 {
            wait_until("later offsets are sent", || {
                COMMITS.load(Ordering::Relaxed) > 3
            });
            HAS_ARRIVED_LATE.store(true, Ordering::Relaxed);
        }
        None
    });
    let kafka = Kafka::start(&proxy.settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
    let scene = Scene::on(&kafka, 1, &[]);
    let source = format!(
        "{{kind: kafka, brokers: '{}', topics: [$TOPIC], group: $TOPIC}}",
        proxy.address
    );
    scene.file(&format!(
        "name: $TOPIC\nsource: {source}\nsink: {{{TOPIC}}}\nbatch: {{records: 10}}"
    ));
    scene.feed(100);
    scene.load().says("does not take the group's offsets");
    assert!(HAS_ARRIVED_LATE.load(Ordering::Relaxed));
    scene.feed(10);
    scene.load();
    assert_eq!(
        scene.judge(&read(&kafka, &scene, "out", "%s")),
        EXACTLY_ONCE
    );
}

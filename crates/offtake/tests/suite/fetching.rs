//! Offtake's own fetcher: beside librdkafka, and with what a cluster can do to a reader.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use fastrand::Rng;
use offtake_testkit::{Cluster, Kafka, KafkaProxy, Loss, Process, unique, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene, json, lines};

const FETCH: i16 = 1;
const PARTITIONS: i32 = 3;
const SMALL_JVM: [&str; 2] = ["-Xmx256m", "-XX:TieredStopAtLevel=1"];

/// Every codec, two producers whose transactions overlap, tombstones and headers.
fn fill_at_random(scene: &Scene<'_>, random: &mut Rng) {
    let producer = |codec, id: Option<&str>| {
        let id = id.map(|id| ("transactional.id", id));
        scene
            .kafka
            .producer(&[[("compression.codec", codec)].as_slice(), id.as_slice()].concat())
    };
    let plain = ["none", "gzip", "snappy", "lz4", "zstd"].map(|codec| producer(codec, None));
    let transactional = ["none", "lz4"].map(|codec| producer(codec, Some(&unique(&scene.topic))));
    let mut is_open = [false; 2];
    for round in 0..60 {
        let (index, is_in_transaction) = (random.usize(..2), random.bool());
        let producer = if is_in_transaction {
            &transactional[index]
        } else {
            &plain[round % 5]
        };
        if is_in_transaction && !std::mem::replace(&mut is_open[index], true) {
            producer.begin();
        }
        for _ in 0..random.usize(1..200) {
            let key = format!("key {}", random.u16(..600));
            let value = format!("{round} ").repeat(random.usize(..100));
            let value = (random.u8(..20) > 0).then_some(value.as_bytes());
            let partition = random.i32(0..PARTITIONS);
            producer.send_whole(&scene.topic, partition, Some(key.as_bytes()), value, None);
        }
        producer.flush();
        if is_in_transaction && random.bool() {
            producer.end(random.bool());
            is_open[index] = false;
        }
    }
    for (producer, _) in transactional
        .iter()
        .zip(is_open)
        .filter(|(_, is_open)| *is_open)
    {
        producer.end(random.bool());
    }
    fs::write(scene.path("last"), "last:with headers\n").unwrap();
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-P",
        "-K:",
        "-Ha=1",
        "-Hb=",
        "-Ha=2",
        "-t",
        &scene.topic,
        "-b",
        &scene.kafka.brokers,
    ]);
    Process::start(kcat.arg("-l").arg(scene.path("last")))
        .wait()
        .expect(0);
}

/// All that each record holds, by partition and in the order of reading. Tombstones are at the end.
fn read_with(scene: &Scene<'_>, client: &str, isolation: &str) -> Vec<String> {
    scene.pipeline(
        &format!("client: {client}, isolation: {isolation}"),
        "kind: stdout, on_tombstone: reject",
        "format: text\npositions: none\ndelivery: none\ndead_letters: {path: tombstones}\nerror_limit: none\n\
         process: [jq: '[$partition, $offset, $timestamp, $key, $headers, .] | tojson']",
    );
    fs::write(scene.path("tombstones"), "").unwrap();
    let mut records = lines(&scene.load().stdout);
    records.sort_by_key(|line| line.split(',').next().map(str::to_owned));
    let place = |line: &str| ["partition", "offset", "key"].map(|it| json(line)[it].to_string());
    let mut tombstones: Vec<_> = scene
        .read("tombstones")
        .lines()
        .map(|it| place(it).join(" "))
        .collect();
    tombstones.sort();
    [records, tombstones].concat()
}

#[test]
fn both_clients_give_the_same_records() {
    // A broker that compresses anew frames Snappy as Java does.
    for (seed, compression) in [(1, "producer"), (2, "snappy")] {
        let settings = [
            ("compression.type", compression),
            ("cleanup.policy", "compact,delete"),
            ("segment.ms", "200"),
            ("min.cleanable.dirty.ratio", "0.01"),
        ];
        let settings = &settings[..if seed == 1 { 4 } else { 1 }];
        let (scene, random) = (
            Scene::on(Kafka::shared(), PARTITIONS, settings),
            &mut Rng::with_seed(seed),
        );
        fill_at_random(&scene, random);
        for partition in 1..PARTITIONS {
            scene
                .kafka
                .delete_records_before(&scene.topic, partition, random.i64(1..300));
        }
        if seed == 1 {
            wait_until("compaction has begun", || {
                scene.kafka.offsets_held(&scene.topic, 0)[0] > 0
            });
        }
        let mut counts = Vec::new();
        for isolation in ["read_committed", "read_uncommitted"] {
            wait_until("the log stands still between two readings", || {
                let [ours, theirs, ours_again] = ["native", "librdkafka", "native"]
                    .map(|client| read_with(&scene, client, isolation));
                if ours == ours_again {
                    assert!(ours == theirs, "seed {seed}, {isolation}");
                    counts.push(ours.len());
                }
                ours == ours_again
            });
        }
        assert!(
            counts[0] > 1000 && (seed == 1 || counts[1] > counts[0]),
            "{counts:?}"
        );
    }
}

#[test]
fn a_property_that_only_librdkafka_serves_is_never_ignored() {
    let scene = Scene::new(1);
    scene.send(["a"]);
    let planned = |source: &str| {
        scene.pipeline(source, "kind: stdout", "positions: none\ndelivery: none");
        let exit = Process::start(
            scene
                .command("check --json")
                .env_remove("OFFTAKE_TEST_CLIENT"),
        )
        .wait();
        json(&exit.expect(0).stdout)["pipelines"][0]["client"].clone()
    };
    assert_eq!(planned("properties: {client.rack: a}"), "native");
    assert_eq!(planned("client: librdkafka"), "librdkafka");
    assert_eq!(
        planned("properties: {broker.address.family: v4}"),
        "librdkafka"
    );
    let exit = Process::start(
        scene
            .command("run --until-end")
            .env_remove("OFFTAKE_TEST_CLIENT"),
    )
    .wait();
    assert_eq!(
        exit.says("does not serve `broker.address.family`").stdout,
        "a\n"
    );
    scene.edit("properties:", "client: native, properties:");
    scene.run("check").expect(2).says("broker.address.family");
}

#[test]
#[ignore = "needs a Kafka before 3.0: scripts/test-old-kafka"]
fn an_old_message_format_is_left_to_librdkafka() {
    let scene = Scene::on(Kafka::shared(), 1, &[("message.format.version", "0.10.2")]);
    let producer = scene.kafka.producer(&[("enable.idempotence", "false")]);
    ["a", "b"]
        .iter()
        .for_each(|value| producer.send(&scene.topic, 0, value));
    producer.flush();
    scene.pipeline("", "kind: stdout", "positions: none\ndelivery: none");
    assert_eq!(scene.load().says("librdkafka").stdout, "a\nb\n");
    scene.pipeline(
        "client: native",
        "kind: stdout",
        "positions: none\ndelivery: none",
    );
    assert_eq!(
        scene.run("run --until-end").expect(1).says("format").stdout,
        ""
    );
}

#[test]
fn records_that_are_larger_than_a_fetch_and_than_memory_come_through() {
    let scene = Scene::on(Kafka::shared(), 2, &[("max.message.bytes", "9000000")]);
    for (partition, size) in [(0, 5), (1, 3_000_000), (0, 4_000_000), (1, 6), (0, 7)] {
        scene
            .producer
            .send(&scene.topic, partition, vec![b'x'; size]);
    }
    scene.producer.flush();
    scene.pipeline("client: native", "kind: stdout", "memory: 1MB");
    let mut sizes: Vec<_> = scene.load().stdout.lines().map(str::len).collect();
    sizes.sort();
    assert_eq!(sizes, [5, 6, 7, 3_000_000, 4_000_000]);
}

#[test]
fn a_batch_that_has_rotted_on_the_brokers_disk_stops_the_run_before_it() {
    let scene = Scene::new(1);
    ["intact", "rotten", "behind"]
        .iter()
        .for_each(|value| scene.send([value]));
    let path = scene
        .kafka
        .data()
        .join(format!("{}-0/{:020}.log", scene.topic, 0));
    let at = fs::read(&path)
        .unwrap()
        .windows(6)
        .position(|it| it == b"rotten")
        .unwrap();
    let log = fs::File::options().write(true).open(path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&log, b"g", at as u64).unwrap();
    scene.pipeline("client: native", "kind: stdout", "");
    let exit = scene
        .run("run --until-end")
        .says("at offset 1")
        .says("checksum");
    assert_eq!((exit.code != Some(0), &*exit.stdout), (true, "intact\n"));
}

#[test]
fn the_replica_in_the_clients_rack_is_read_until_it_dies() {
    let fetches: [Arc<AtomicU32>; 3] = Default::default();
    let proxies = fetches.clone().map(|count| {
        KafkaProxy::start(move |api| {
            count.fetch_add(u32::from(api == FETCH), Ordering::Relaxed);
            None
        })
    });
    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let settings = [0, 1, 2].map(|node| {
        format!(
            "{}\nbroker.rack=r{node}\n{selector}",
            proxies[node].settings
        )
    });
    let cluster = Cluster::start(&settings.each_ref().map(String::as_str));
    let scene = Scene::on(&cluster.nodes[0], 1, &[]);
    let mut leader = 0;
    wait_until("all replicas are in sync", || {
        let in_sync = scene.kafka.in_sync(&scene.topic);
        in_sync.is_some_and(|(replicas, id)| {
            leader = id as usize - 1;
            replicas.len() == 3
        })
    });
    // The first node is the one that this test talks to.
    let near = if leader == 1 { 2 } else { 1 };
    scene.sql(NUMBERED);
    scene.pipeline(
        &format!("client: native, properties: {{client.rack: r{near}}}"),
        POSTGRES,
        "",
    );
    scene.edit(&scene.kafka.brokers, &proxies[0].address);
    let running = scene.start_reading();
    let count = |node: usize| fetches[node].load(Ordering::Relaxed);
    scene.under_load(|| wait_until("the follower is asked", || count(near) > 5));
    let of_leader = count(leader);
    scene.feed(100);
    scene.expect_exactly_once();
    assert_eq!(count(leader), of_leader);

    cluster.nodes[near].kill();
    scene.feed(100);
    scene.expect_exactly_once();
    running.terminate().expect(0);
}

#[test]
fn a_quota_is_waited_out_and_a_cluster_that_has_moved_is_found_again() {
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    let proxy = KafkaProxy::start(|_| HAS_MOVED.load(Ordering::Relaxed).then_some(Loss::Request));
    let without_sessions = "max.incremental.fetch.session.cache.slots=0\nquota.window.num=2";
    let kafka = Kafka::start(
        &format!("{}\n{without_sessions}", proxy.settings),
        &SMALL_JVM,
    );
    let quota =
        "--alter --entity-type clients --entity-name slow --add-config consumer_byte_rate=100000";
    let mut tool = Kafka::tool("org.apache.kafka.tools.ConfigCommand");
    Process::start(
        tool.args(["--bootstrap-server", &kafka.brokers])
            .args(quota.split(' ')),
    )
    .wait()
    .expect(0);

    let scene = Scene::on(&kafka, 2, &[]);
    scene.sql(NUMBERED);
    scene.pipeline(
        "client: native, properties: {client.id: slow, fetch.max.bytes: 1000000}",
        POSTGRES,
        "",
    );
    scene.edit(&kafka.brokers, &proxy.behind);
    (0..8).for_each(|_| scene.feed(1000));
    let running = scene.start();
    scene.expect_exactly_once();
    scene.feed(10);
    running.await_log("throttles");

    // The one broker that it knows is no longer where it was advertised.
    kafka.kill();
    HAS_MOVED.store(true, Ordering::Relaxed);
    let path = kafka.data().with_file_name("server.properties");
    fs::write(
        &path,
        fs::read_to_string(&path)
            .unwrap()
            .replace(&proxy.address, &proxy.behind),
    )
    .unwrap();
    kafka.revive();
    scene.feed(10);
    scene.expect_exactly_once();
}

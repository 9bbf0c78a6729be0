//! The built-in broker's groups: beside Apache Kafka's, and under real consumers of the newer
//! protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use offtake_testkit::{Kafka, Process, wait_until};

use super::settle;
use crate::scene::{NUMBERED, POSTGRES, Scene, json, lines, repository};

const QUICK: &str =
    "group.consumer.heartbeat.interval.ms=200\ngroup.consumer.session.timeout.ms=5000";
const NEWER: &str =
    "group: $TOPIC, properties: {group.protocol: consumer, reconnect.backoff.max.ms: 200}";

fn built_in(settings: &str) -> Kafka {
    Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), settings)
}

#[test]
fn requests_and_kafkas_group_tool_get_the_same_answers_from_both_brokers() {
    let settings = "group.consumer.assignment.interval.ms=0\ngroup.consumer.session.timeout.ms=600000\n\
                    group.consumer.max.session.timeout.ms=600000";
    let play = |broker: Kafka| {
        let file = |name| repository("crates/offtake/tests/suite/groups").join(name);
        let mut java = Kafka::tool(file("Dialogue.java").to_str().unwrap());
        lines(
            &Process::start(java.arg(&broker.brokers).arg(file("dialogue.txt")))
                .wait_long()
                .expect(0)
                .stdout,
        )
    };
    let ours = play(built_in(settings));
    let kafkas = play(Kafka::start(
        settings,
        &["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
    ));
    let differences = ours
        .chunks(2)
        .zip(kafkas.chunks(2))
        .filter(|(ours, kafkas)| ours != kafkas);
    let report: Vec<_> = differences
        .map(|(a, b)| format!("{}\n ours: {}\nKafka: {}\n", a[0], a[1], b[1]))
        .collect();
    assert!(report.is_empty(), "{}", report.join("\n"));
    assert!(
        ours.len() == kafkas.len()
            && ours
                .iter()
                .any(|answer| answer.contains("g t 0 3 0 -3 a /127.0.0.1 script"))
    );
}

/// Kills the broker and a member in turn, each time in the rebalance that the last kill set off.
/// Returns what the killed members had printed.
fn kill_in_turn(
    broker: &Kafka,
    members: &mut [Process],
    start: impl Fn() -> Process,
) -> Vec<String> {
    let mut outputs = Vec::new();
    for victim in members.iter_mut().take(2) {
        victim.signal("KILL");
        outputs.push(std::mem::replace(victim, start()).wait().stdout);
        std::thread::sleep(Duration::from_millis(fastrand::u64(..2000)));
        broker.kill();
        broker.revive();
    }
    outputs
}

#[test]
fn pipelines_land_each_record_once_through_kills_of_members_and_of_the_broker() {
    let broker = built_in(QUICK);
    let scene = Scene::on(&broker, 6, &[]);
    scene.sql(NUMBERED);
    scene.pipeline(NEWER, POSTGRES, "");
    let mut instances = [scene.start(), scene.start(), scene.start()];
    settle(&instances);
    scene.under_load(|| {
        kill_in_turn(&broker, &mut instances, || scene.start());
        settle(&instances);
    });
    scene.expect_exactly_once();
}

#[test]
fn pipelines_change_protocol_one_by_one_and_back_and_land_each_record_once() {
    let broker = built_in(QUICK);
    let scene = Scene::on(&broker, 6, &[]);
    scene.sql(NUMBERED);
    scene.pipeline(
        "group: $TOPIC, balance: '${BALANCE}', properties: {group.protocol: '${PROTOCOL}'}",
        POSTGRES,
        "",
    );
    let start = |(protocol, balance)| {
        Process::start(
            scene
                .command("run")
                .env("PROTOCOL", protocol)
                .env("BALANCE", balance),
        )
    };
    let (eager, newer, cooperative) = (
        ("classic", "range"),
        ("consumer", "sticky"),
        ("classic", "sticky"),
    );
    let mut instances = [start(eager), start(eager)];
    settle(&instances);
    scene.under_load(|| {
        for (place, kind) in [(0, newer), (1, newer), (0, cooperative), (1, cooperative)] {
            std::mem::replace(&mut instances[place], start(kind)).terminate();
            settle(&instances);
        }
    });
    scene.expect_exactly_once();
    assert_eq!(
        broker.members(&scene.topic).len(),
        2,
        "DescribeGroups shows only classic groups"
    );
}

/// Waits until the group has committed all that was sent, and expects its members to have printed
/// each record.
fn expect_nothing_lost(
    scene: &Scene,
    printed: impl Fn() -> String,
    record_of: impl Fn(&str) -> Option<String>,
) {
    let each = scene.total_sent() as i64 / 6;
    wait_until("all is committed", || {
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 6) == [each; 6]
    });
    let printed = printed();
    // A kill may cut a line short.
    let whole = printed
        .lines()
        .filter(|line| serde_json::from_str::<serde_json::Value>(line).is_ok());
    assert_eq!(
        whole.filter_map(record_of).collect::<BTreeSet<_>>().len(),
        scene.total_sent()
    );
}

#[test]
fn librdkafkas_consumers_go_on_from_the_groups_offsets_through_kills() {
    let broker = built_in(QUICK);
    let scene = Scene::on(&broker, 6, &[]);
    scene.pipeline(NEWER, "kind: stdout", "");
    let mut instances = [scene.start(), scene.start(), scene.start()];
    settle(&instances);
    let mut killed = Vec::new();
    scene.under_load(|| {
        killed = kill_in_turn(&broker, &mut instances, || scene.start());
        settle(&instances);
    });
    let printed = || {
        [
            killed.join("\n"),
            instances.each_ref().map(Process::output).join("\n"),
        ]
        .join("\n")
    };
    expect_nothing_lost(&scene, printed, |line| Some(line.to_owned()));
}

/// How many partitions one of Kafka's verifiable consumers has, by the events that it has printed.
fn count_partitions(consumer: &Process) -> usize {
    let (output, mut owned) = (consumer.output(), BTreeSet::new());
    for event in output
        .split_inclusive('\n')
        .filter(|l| l.contains("\"partitions_") && l.ends_with('\n'))
        .map(json)
    {
        let named = event["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["partition"].as_i64().unwrap());
        if event["name"] == "partitions_assigned" {
            owned.extend(named);
        } else {
            owned = &owned - &named.collect();
        }
    }
    owned.len()
}

#[test]
fn javas_consumers_move_to_the_newer_protocol_one_by_one_and_lose_nothing_through_kills() {
    let broker = built_in(QUICK);
    let scene = Scene::on(&broker, 6, &[]);
    let start = |protocol: &str| {
        let mut java = Kafka::tool("org.apache.kafka.tools.VerifiableConsumer");
        java.args([
            "--bootstrap-server",
            &broker.brokers,
            "--topic",
            &scene.topic,
            "--group-id",
            &scene.topic,
        ]);
        java.args([
            "--verbose",
            "--reset-policy",
            "earliest",
            "--group-protocol",
            protocol,
        ]);
        Process::start(
            java.args(
                ["--session-timeout", "9000"]
                    .iter()
                    .filter(|_| protocol == "classic"),
            ),
        )
    };
    let share_evenly = |consumers: &[Process]| {
        let share = 6 / consumers.len();
        wait_until("the group settles", || {
            consumers
                .iter()
                .all(|consumer| count_partitions(consumer) == share)
        });
    };
    let mut consumers = vec![start("classic")];
    share_evenly(&consumers);
    consumers.push(start("consumer"));
    let mut killed = Vec::new();
    scene.under_load(|| {
        share_evenly(&consumers);
        killed = kill_in_turn(&broker, &mut consumers, || start("consumer"));
        share_evenly(&consumers);
    });
    let printed = || {
        killed
            .iter()
            .cloned()
            .chain(consumers.iter().map(Process::output))
            .collect::<Vec<_>>()
            .join("\n")
    };
    expect_nothing_lost(&scene, printed, |line| {
        json(line)["value"].as_str().map(str::to_owned)
    });
}

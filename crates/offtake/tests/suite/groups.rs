//! Instances that share a topic through a consumer group.

mod built_in;

use std::time::Duration;

use offtake_testkit::{Kafka, Process, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene};

/// The partitions that an instance last said it reads.
fn share(instance: &Process) -> Vec<i32> {
    let log = instance.log();
    let line = log
        .lines()
        .rfind(|line| line.contains(": reading "))
        .unwrap_or_default();
    line.split('[')
        .skip(1)
        .map(|rest| rest.split(']').next().unwrap().parse().unwrap())
        .collect()
}

/// Waits until six partitions are spread evenly, and returns each instance's.
fn settle(instances: &[Process]) -> Vec<Vec<i32>> {
    let mut shares = Vec::new();
    wait_until("the group settles", || {
        shares = instances.iter().map(share).collect::<Vec<_>>();
        let mut all = shares.concat();
        all.sort();
        all == [0, 1, 2, 3, 4, 5]
            && shares
                .iter()
                .all(|share| share.len() == 6 / instances.len())
    });
    shares
}

#[test]
fn range_and_roundrobin_share_as_their_names_say() {
    for (balance, expected) in [
        ("range", [[0, 1, 2], [3, 4, 5]]),
        ("roundrobin", [[0, 2, 4], [1, 3, 5]]),
    ] {
        let scene = Scene::with_table(6, NUMBERED);
        scene.pipeline(&format!("group: $TOPIC, balance: {balance}"), POSTGRES, "");
        let instances = [scene.start(), scene.start()];
        let mut shares = settle(&instances);
        shares.sort();
        assert_eq!(shares, expected);
        scene.feed(20);
        scene.expect_exactly_once();
    }
}

#[test]
fn under_sticky_a_third_member_takes_two_and_the_rest_stay_put() {
    for protocol in ["classic", "consumer"] {
        let scene = Scene::with_table(6, NUMBERED);
        scene.pipeline(
            &format!("group: $TOPIC, balance: sticky, properties: {{group.protocol: {protocol}}}"),
            POSTGRES,
            "",
        );
        scene.under_load(|| {
            let mut instances = vec![scene.start(), scene.start()];
            let before = settle(&instances);
            instances.push(scene.start());
            let after = settle(&instances);
            assert!(
                (0..2).all(|old| after[old]
                    .iter()
                    .all(|partition| before[old].contains(partition))),
                "{before:?} became {after:?}"
            );
            instances.remove(0).terminate();
            settle(&instances);
        });
        scene.load();
        scene.expect_exactly_once();
    }
}

#[test]
fn a_static_member_restarts_without_moving_anyone() {
    let scene = Scene::with_table(6, NUMBERED);
    scene.pipeline(
        "group: $TOPIC, properties: {group.instance.id: '${ID}', session.timeout.ms: 60000}",
        POSTGRES,
        "",
    );
    let start = |id| Process::start(scene.command("run").env("ID", id));
    let mut instances = vec![start("a"), start("b")];
    let before = settle(&instances);
    let claims = format!(
        "SELECT sum(owner) FROM offtake_positions WHERE \"partition\" = {}",
        before[0][0]
    );
    let claims_before = scene.sql(&claims);
    instances.pop().unwrap().terminate();
    instances.push(start("b"));
    assert_eq!(
        (settle(&instances), scene.sql(&claims)),
        (before, claims_before)
    );

    let _twin = start("b");
    instances
        .pop()
        .unwrap()
        .wait()
        .expect(1)
        .says("each instance needs its own");
}

fn survive_kills_and_freezes(source: &str, seed: u64) {
    let scene = Scene::with_table(6, NUMBERED);
    scene.pipeline(
        &format!("group: $TOPIC, rebalance_timeout: 6s, {source}"),
        POSTGRES,
        "",
    );
    let mut random = fastrand::Rng::with_seed(seed);
    let mut instances = [scene.start(), scene.start(), scene.start()];
    settle(&instances);
    scene.under_load(|| {
        let mut faults = ["KILL", "KILL", "TERM", "blink", "freeze", "freeze"];
        random.shuffle(&mut faults);
        for fault in faults {
            let victim = &mut instances[random.usize(..3)];
            if let "KILL" | "TERM" = fault {
                victim.signal(fault);
                std::mem::replace(victim, scene.start()).wait();
            } else {
                victim.signal("STOP");
                // A freeze outlasts the session, and a blink does not.
                std::thread::sleep(Duration::from_secs(if fault == "freeze" { 9 } else { 1 }));
                victim.signal("CONT");
            }
            std::thread::sleep(Duration::from_millis(random.u64(500..2500)));
        }
    });
    scene.expect_exactly_once();
    instances
        .into_iter()
        .for_each(|instance| drop(instance.terminate()));
    scene.expect_exactly_once();
}

#[test]
fn an_eager_group_lands_each_record_once_through_kills_and_freezes() {
    survive_kills_and_freezes("balance: range", 8);
}

#[test]
fn a_cooperative_group_lands_each_record_once_through_kills_and_freezes() {
    survive_kills_and_freezes("balance: sticky", 9);
}

#[test]
fn the_newer_protocol_lands_each_record_once_through_kills_and_freezes() {
    survive_kills_and_freezes("properties: {group.protocol: consumer}", 10);
}

#[test]
fn a_table_locked_for_three_poll_intervals_causes_no_rebalance() {
    let scene = Scene::with_table(6, NUMBERED);
    scene.pipeline(
        "group: $TOPIC, rebalance_timeout: 6s, buffer_records: 0, fetch_bytes: 8",
        POSTGRES,
        "",
    );
    let instances = [scene.start(), scene.start()];
    settle(&instances);
    let standing = || {
        (
            scene.kafka.members(&scene.topic),
            scene.sql("SELECT sum(owner) FROM offtake_positions"),
        )
    };
    let before = standing();

    let locker = scene.db().other_session();
    let backend = locker
        .run("BEGIN; LOCK TABLE t; SELECT pg_backend_pid()")
        .remove(0);
    (0..5).for_each(|_| scene.feed(50));
    instances.iter().for_each(|instance| {
        instance.await_log(&format!(
            "table t is locked (AccessExclusiveLock) by backend {backend}"
        ))
    });
    std::thread::sleep(Duration::from_secs(18));
    locker.run("COMMIT");
    scene.expect_exactly_once();
    assert_eq!((before.0.len(), standing()), (2, before));
}

#[test]
fn positions_are_mirrored_so_that_kafkas_own_tool_shows_the_lag() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.pipeline("group: $TOPIC", POSTGRES, "");
    scene.feed(30);
    let running = scene.start();
    wait_until("the positions are mirrored", || {
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2) == [30, 30]
    });
    running.terminate();
    scene.feed(5);
    scene.load();
    scene.feed(7);
    let mut tool = Kafka::tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand");
    let table = Process::start(tool.args([
        "--bootstrap-server",
        &scene.kafka.brokers,
        "--describe",
        "--group",
        &scene.topic,
    ]))
    .wait()
    .expect(0)
    .stdout;
    let figures: Vec<_> = table
        .lines()
        .filter(|line| line.starts_with(&scene.topic))
        .map(|line| line.split_whitespace().collect::<Vec<_>>()[3..6].join(" "))
        .collect();
    assert_eq!(figures, ["35 42 7", "35 42 7"]);
}

#[test]
fn a_groups_committed_offsets_are_taken_over_but_saved_positions_win() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.feed(10);
    scene.kafka.commit_offsets(&scene.topic, &scene.topic, &[7]);
    scene.pipeline("group: $TOPIC", "kind: stdout", "positions: local");
    assert_eq!(
        scene.load().says("joins no group").stdout.lines().count(),
        20
    );
    assert_eq!(
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2),
        [7, -1]
    );

    scene.pipeline("group: $TOPIC", POSTGRES, "");
    scene.load();
    scene
        .kafka
        .commit_offsets(&scene.topic, &scene.topic, &[0, 0]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT p, min(n), count(*) FROM t GROUP BY 1 ORDER BY 1"),
        ["0|7|3", "1|0|10"]
    );
}

#[test]
fn under_assign_a_group_only_names_the_offsets() {
    let scene = Scene::new(2);
    scene.feed(4);
    let start = |partition: i32| {
        Process::start(scene.command("run").env("PARTITION", partition.to_string()))
    };
    scene.pipeline(
        "topics: [{name: $TOPIC, partitions: ['${PARTITION}']}], group: $TOPIC",
        "kind: stdout",
        "",
    );
    let instances = [start(0), start(1)];
    wait_until("both have committed", || {
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2) == [4, 4]
    });
    assert_eq!(scene.kafka.members(&scene.topic), [""; 0]);
    assert_eq!(
        instances.map(|instance| instance.terminate().stdout.lines().count()),
        [4, 4]
    );
}

#[test]
fn until_end_waits_for_the_partitions_of_a_member_that_died() {
    let scene = Scene::with_table(6, NUMBERED);
    scene.pipeline(
        "group: $TOPIC, properties: {group.protocol: consumer}",
        POSTGRES,
        "",
    );
    drop(scene.start_reading());
    scene.feed(10);
    scene.load();
    assert_eq!(scene.db().count("t"), 60);
}

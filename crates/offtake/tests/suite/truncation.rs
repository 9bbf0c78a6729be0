//! An unclean leader election, after which the same offsets hold other records.

use offtake_testkit::{Cluster, wait_until};

use crate::scene::{POSTGRES, Scene};

#[test]
fn a_log_truncated_by_an_unclean_election_stops_the_run() {
    let settings = "default.replication.factor=2\nunclean.leader.election.interval.ms=500";
    let cluster = Cluster::start(&[settings; 3]);
    let unclean = [
        ("min.insync.replicas", "1"),
        ("unclean.leader.election.enable", "true"),
    ];
    let scene = Scene::on(&cluster.nodes[0], 1, &unclean);
    let pipeline = |name: &str| {
        let source = format!(
            "{{kind: kafka, brokers: '{}', topics: [$TOPIC]}}",
            cluster.brokers()
        );
        scene.file(&format!(
            "name: {name}\nsource: {source}\nsink: {{{POSTGRES}_{name}}}"
        ));
    };
    let (replicas, leader) = scene.kafka.in_sync(&scene.topic).unwrap();
    let follower = *replicas.iter().find(|&&id| id != leader).unwrap();
    let node = |id: i32| &cluster.nodes[id as usize - 1];
    let bystander = node(6 - leader - follower);
    let await_alone = |id| {
        wait_until("it alone is in sync", || {
            bystander.in_sync(&scene.topic) == Some((vec![id], id))
        })
    };

    // In transactions, so that each position lies past a marker.
    let producer = bystander.producer(&[
        ("transactional.id", "t"),
        ("bootstrap.servers", &cluster.brokers()),
    ]);
    let send = |count| {
        producer.begin();
        (0..count).for_each(|_| producer.send(&scene.topic, 0, r#"{"a": 1}"#));
        producer.end(true);
    };
    send(10);
    // Or else the follower may lack the marker, and hold a transaction that never ends.
    wait_until("both have the first transaction", || {
        bystander.records_held(&scene.topic, 0).len() == 10
    });
    node(follower).kill();
    await_alone(leader);
    send(10);
    pipeline("stopped");
    wait_until("all is loaded", || {
        scene.load().code.is_some() && scene.db().count("t_stopped") == 20
    });
    pipeline("running");
    let running = scene.start();
    scene.await_rows("t_running", 20);

    // It wakes to a log that has grown past its position again.
    running.signal("STOP");
    node(leader).kill();
    node(follower).revive();
    await_alone(follower);
    let producer = bystander.producer(&[]);
    (0..50).for_each(|_| producer.send(&scene.topic, 0, r#"{"a": 2}"#));
    producer.flush();
    running.signal("CONT");
    running.wait().expect(3).says("truncated");
    pipeline("stopped");
    scene.run("run --until-end").expect(3).says("truncated");
    assert_eq!(
        ["t_running", "t_stopped"].map(|table| scene.db().count(table)),
        [20, 20]
    );
}

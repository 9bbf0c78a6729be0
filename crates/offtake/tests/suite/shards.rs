//! `sink.connections`: the partitions of one pipeline over several connections.

use std::time::Duration;

use crate::scene::{NUMBERED, POSTGRES, Scene, json};

#[test]
fn each_connection_lands_its_partitions_once_through_kills() {
    let scene = Scene::with_table(
        5,
        &format!("{NUMBERED}; ALTER TABLE t ADD backend int DEFAULT pg_backend_pid()"),
    );
    scene.pipeline(
        "",
        &format!("{POSTGRES}, connections: 3"),
        "batch: {records: 200}",
    );
    scene.feed(100);
    let summary = json(&scene.run("run --until-end --json").expect(0).stdout);
    assert_eq!(summary["pipelines"][0]["records"], 500, "{summary}");
    assert_eq!(
        scene.sql("SELECT count(DISTINCT backend), count(DISTINCT (backend, p)) FROM t"),
        ["3|5"]
    );
    for pause in [0, 40, 120] {
        scene.feed(1500);
        let running = scene.start_reading();
        std::thread::sleep(Duration::from_millis(pause));
        running.signal("KILL");
    }
    let running = scene.start_reading();
    scene.grow(7);
    scene.feed(100);
    scene.expect_exactly_once();
    running.terminate();
}

#[test]
fn in_a_group_each_connection_is_a_member() {
    let scene = Scene::with_table(4, NUMBERED);
    let source = "strategy: subscribe, group: $TOPIC, properties: {group.instance.id: one}";
    scene.pipeline(source, &format!("{POSTGRES}, connections: 2"), "");
    let running = scene.start();
    scene.under_load(|| running.await_log("reading 2 partitions"));
    scene.expect_exactly_once();
    running.terminate();
}

#[test]
fn one_that_fails_stops_the_others_and_conflicts_are_refused() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.pipeline("", &format!("{POSTGRES}, connections: 2"), "on_error: stop");
    scene.send(["not JSON"]);
    scene.run("run").expect(1).says("offset 0");
    scene.pipeline(
        "",
        &format!("{POSTGRES}, connections: 2, after: SELECT 1"),
        "delivery: at-least-once",
    );
    scene
        .run("check")
        .expect(2)
        .says("would run once for each")
        .says("use `delivery: exactly-once`");
}

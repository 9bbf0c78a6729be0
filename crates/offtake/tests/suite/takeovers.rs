//! A group that Offtake shares with the loader that it replaces.

use offtake_testkit::wait_until;

use crate::scene::{NUMBERED, POSTGRES, Scene};

fn scene(source: &str) -> Scene<'static> {
    let scene = Scene::with_table(2, NUMBERED);
    scene.pipeline(&format!("group: $TOPIC, {source}"), POSTGRES, "");
    scene
}

/// Sends each partition `count` records, and has the old loader land them.
fn load_the_old_way(scene: &Scene<'_>, count: usize) {
    scene.feed(count);
    scene.insert(
        &scene
            .kafka
            .loader(&scene.topic, &scene.topic)
            .take(2 * count),
    );
}

#[test]
fn a_first_start_waits_until_the_old_loader_has_left() {
    let scene = scene("");
    let loader = scene.kafka.loader(&scene.topic, &scene.topic);
    scene.feed(50);
    scene.insert(&loader.take(100));
    let (members, running) = (scene.kafka.members(&scene.topic), scene.start());
    running.await_log("client `old-loader`");
    assert_eq!(
        scene.column("show", "partitions", "decision"),
        r#""wait" "wait""#
    );
    assert_eq!(
        scene.column("show", "partitions", "start_after_wait"),
        "50 50"
    );
    let checked = scene.run("check --connect").stdout;
    assert!(
        checked.contains("offset is 50 so far") && !checked.contains("first start"),
        "{checked}"
    );
    scene.feed(50);
    scene.insert(&loader.take(100));
    assert_eq!(scene.kafka.members(&scene.topic), members);
    drop(loader);
    scene.feed(50);
    running.await_log("taking over");
    scene.expect_exactly_once();
}

#[test]
fn after_a_day_with_the_old_loader_the_user_says_whose_offsets_count() {
    let scene = scene("");
    scene.feed(10);
    scene.load();
    load_the_old_way(&scene, 10);
    scene.feed(10);
    scene
        .run("run --until-end")
        .expect(3)
        .says("--to group")
        .says("--to saved");
    assert_eq!(
        scene.column("reset --to group --dry-run", "partitions", "to"),
        "20 20"
    );
    scene.run("run --until-end").expect(3);
    assert_eq!(
        scene.column("reset --to group", "partitions", "to"),
        "20 20"
    );
    scene.load();
    scene.expect_exactly_once();

    // This time it has loaded nothing.
    scene.feed(10);
    scene.kafka.loader(&scene.topic, &scene.topic).take(20);
    scene.run("run --until-end").expect(3);
    for _ in 0..2 {
        assert_eq!(
            scene.column("reset --to saved", "partitions", "to"),
            "30 30"
        );
    }
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn a_first_start_that_has_failed_leaves_the_group_to_decide() {
    let scene = scene("");
    load_the_old_way(&scene, 10);
    scene.edit("table: t", "table: t, where: no_such_column > 0");
    scene.feed(5);
    assert_ne!(
        scene.run("run --until-end").says("no_such_column").code,
        Some(0)
    );
    scene.insert(&scene.kafka.loader(&scene.topic, &scene.topic).take(10));
    scene.edit("no_such_column > 0", "n >= 0");
    scene.feed(10);
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn start_decides_for_a_partition_that_the_group_has_no_offset_for() {
    let scene = scene("start: latest");
    scene.feed(10);
    scene.kafka.commit_offsets(&scene.topic, &scene.topic, &[7]);
    assert_eq!(scene.column("show", "partitions", "start"), "7 10");
    let checked = scene.run("check --connect").expect(0).stdout;
    for told in [
        "[0] at 7: taking over",
        "[1] at 10: nothing shows an earlier start",
    ] {
        assert!(checked.contains(told), "{checked}");
    }
    assert!(!checked.contains("first start"), "{checked}");
    let shown = scene.run("offsets show").expect(0).stdout;
    let line: Vec<_> = shown.lines().nth(1).unwrap().split_whitespace().collect();
    // The partition, its position, what Kafka holds, the lag and the start.
    assert_eq!(line[2..], ["0", "-", "0", "10", "3", "7"], "{shown}");
    scene.load();
    assert_eq!(
        scene.sql("SELECT p, n FROM t ORDER BY arrival"),
        ["0|7", "0|8", "0|9"]
    );
}

#[test]
fn a_loader_that_joins_a_running_pipelines_group_is_waited_for_and_then_stops_it() {
    let scene = scene("properties: {client.id: custom}");
    scene.feed(10);
    let running = scene.start();
    wait_until("the group has the copy", || {
        scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2) == [10, 10]
    });
    let loader = scene.kafka.loader(&scene.topic, &scene.topic);
    wait_until("it has all partitions", || loader.stay() == 2);
    running.await_log("client `old-loader`");
    scene.feed(10);
    scene.insert(&loader.take(20));
    drop(loader);
    running.wait().expect(3).says("--to group");
    scene.expect_exactly_once();
}

#[test]
fn an_answer_for_one_sink_does_not_hide_the_old_loaders_work_from_another() {
    let scene = scene("");
    scene.edit(
        "sink: {",
        "sinks:\n- {kind: file, path: out, roll: true}\n- {",
    );
    scene.feed(10);
    scene.load();
    load_the_old_way(&scene, 10);
    for command in ["--sink out --to saved", "--sink t --to group", "--to saved"] {
        scene.run("run --until-end").expect(3).says("--to group");
        scene.run(&format!("offsets reset {command}")).expect(0);
    }
    scene.load();
    scene.expect_exactly_once();
    assert_eq!(
        scene.judge(&scene.published_lines("out")),
        offtake_testkit::checker::EXACTLY_ONCE
    );
}

//! Positions belong to a pipeline and a target, and not to a place in a list or to an address.

use std::fs;

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Postgres, Proxy, wait_until};

use crate::producing::{TOPIC, output};
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene};
use crate::several_sinks::configure;

const IN_ORDER: &str = "SELECT p, n FROM t ORDER BY arrival";

#[test]
fn sinks_on_two_servers_with_one_database_name_go_on_whichever_is_removed() {
    let (scene, server) = (Scene::new(2), Postgres::start("fsync = off"));
    server
        .database("postgres")
        .run(&format!("CREATE DATABASE {}", scene.db().name));
    let twin = server.database(&scene.db().name);
    [scene.db(), &twin]
        .iter()
        .for_each(|database| drop(database.run(NUMBERED)));
    let second = format!("kind: postgres, url: '{}', table: t", twin.url());
    for sinks in [
        &[POSTGRES, &second][..],
        &[&second],
        &[&second, POSTGRES],
        &[POSTGRES],
        &[POSTGRES, &second],
    ] {
        configure(&scene, sinks);
        scene.feed(10);
        scene.load();
    }
    scene.expect_exactly_once();
    assert_eq!(scene.judge(&twin.run(IN_ORDER)), EXACTLY_ONCE);
}

#[test]
fn sinks_that_share_a_store_keep_their_own_positions_in_any_order_and_at_any_address() {
    let scene = Scene::new(2);
    scene.sql(&format!(
        "{NUMBERED}; {}",
        NUMBERED.replace("TABLE t", "TABLE u")
    ));
    let elsewhere = format!(
        "postgres://postgres@127.0.0.1:{}/{}",
        Proxy::to(scene.db().port).port,
        scene.db().name
    );
    let (u, moved_u) = (
        POSTGRES.replace(": t", ": u"),
        format!("kind: postgres, url: '{elsewhere}', table: u"),
    );
    let (flat, split) = (
        "kind: file, path: out, roll: true",
        "kind: file, path: 'out/{partition}', roll: true",
    );
    for sinks in [
        &[POSTGRES, &u, flat, split][..],
        &[split, &u],
        &[split, flat, &moved_u, POSTGRES],
    ] {
        configure(&scene, sinks);
        scene.feed(10);
        scene.load();
    }
    scene.expect_exactly_once();
    assert_eq!(
        scene.judge(&scene.sql(&IN_ORDER.replace(" t ", " u "))),
        EXACTLY_ONCE
    );
    let by_partition = [
        scene.published_lines("out/0"),
        scene.published_lines("out/1"),
    ]
    .concat();
    assert_eq!(
        (
            scene.judge(&by_partition),
            scene.published_lines("out").len()
        ),
        (EXACTLY_ONCE, 2 * 60)
    );
}

#[test]
fn an_id_carries_positions_to_a_renamed_table_and_tells_twins_apart() {
    let scene = Scene::with_table(1, NUMBERED);
    for sink in [POSTGRES, &format!("{POSTGRES}, id: orders")] {
        scene.pipeline("", sink, "");
        scene.feed(5);
        scene.load().says("5 rows");
    }
    scene.sql("ALTER TABLE t RENAME TO u");
    scene.edit("table: t", "table: u");
    scene.feed(5);
    scene.load().says("5 rows");
    assert_eq!(scene.db().count("u"), 15);

    let scene = Scene::new(1);
    let [low, high] = ["<", ">="].map(|sign| format!("{SQLITE}, where: n {sign} 5"));
    configure(&scene, &[&low, &high]);
    scene.run("run --until-end").expect(2).says("`id`");
    let (low, high) = (format!("{low}, id: low"), format!("{high}, id: high"));
    scene.sqlite("CREATE TABLE t (p int, n int)");
    for sinks in [&[&low[..], &high][..], &[&high], &[&high, &low]] {
        configure(&scene, sinks);
        scene.feed(3);
        scene.load();
    }
    assert_eq!(
        scene.judge(&scene.sqlite("SELECT p, n FROM t ORDER BY n")),
        EXACTLY_ONCE
    );
}

#[test]
fn a_second_file_with_the_same_name_and_another_appended_file_is_refused() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: one.txt", "");
    scene.feed(5);
    scene.load();
    scene.edit("one.txt", "two.txt");
    scene
        .run("run --until-end")
        .expect(2)
        .says("one.txt")
        .says("two.txt")
        .says("--to saved");
    scene.run("offsets reset --to saved").expect(0);
    scene.feed(2);
    scene.load();
    assert_eq!(
        ["one.txt", "two.txt"].map(|name| scene.read(name).lines().count()),
        [5, 2]
    );
}

#[test]
fn a_second_file_with_a_running_kafka_sinks_name_does_not_fence_it() {
    for group in ["", "group: $TOPIC"] {
        let scene = Scene::new(1);
        scene.pipeline(group, TOPIC, "");
        scene.feed(5);
        let first = scene.start();
        wait_until("the first has copied", || output(&scene, "%s").len() == 5);
        scene.pipeline(
            group,
            "kind: kafka, topic: $TOPIC-other",
            "data_dir: elsewhere",
        );
        scene.run("run --until-end").expect(2).says("-other");
        scene.feed(5);
        wait_until("the first has gone on", || output(&scene, "%s").len() == 10);
        assert!(!first.terminate().stderr.contains("fenced"));
    }
}

#[test]
fn a_path_template_leaves_the_key_alone_and_cannot_name_a_hidden_file() {
    let scene = Scene::new(1);
    let checkpoint = format!(".offtake-{}~checkpoint.json", scene.topic);
    scene.pipeline(
        "",
        "kind: file, path_template: 'out/$${.kafka.key}', roll: true, encoding: jsonl",
        "format: raw",
    );
    for key in ["plain", &checkpoint] {
        scene
            .producer
            .send_whole(&scene.topic, 0, Some(key.as_bytes()), Some(b"v"), None);
        scene.producer.flush();
        scene.load();
    }
    scene.load();
    let keys: Vec<_> = scene
        .published_lines("out")
        .iter()
        .map(|line| crate::scene::json(line)["key"].take())
        .collect();
    assert_eq!(keys, [&checkpoint, "plain"]);
}

#[test]
fn a_url_is_never_a_local_folder() {
    let scene = Scene::new(1);
    for sink in [
        "path: 'abfs://lake/x', roll: true",
        "path: 'gs://lake/x'",
        "path_template: 'gs://lake/$$HOST'",
    ] {
        scene.pipeline("", &format!("kind: file, {sink}"), "");
        scene.run("run --until-end").expect(2).says("://");
    }
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 1);
}

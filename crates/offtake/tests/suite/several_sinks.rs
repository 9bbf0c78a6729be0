//! `sinks`: one read, and several outputs.

use offtake_testkit::Process;

use crate::producing::output;
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene, json};

pub fn configure(scene: &Scene<'_>, sinks: &[&str]) {
    let sinks: String = sinks.iter().map(|sink| format!("- {{{sink}}}\n")).collect();
    scene.file(&format!("name: $TOPIC\nsource: {{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}}\nbatch: {{records: 40}}\nsinks:\n{sinks}"));
}

#[test]
fn a_crash_between_sinks_repeats_nothing_in_any_of_them() {
    let scene = Scene::new(2);
    scene.sql(NUMBERED);
    configure(
        &scene,
        &[
            POSTGRES,
            SQLITE,
            "kind: file, path: out, roll: true",
            "kind: file, path: 'out/{partition}', roll: true",
            "kind: kafka, topic: $TOPIC-out",
        ],
    );
    scene.feed(200);
    for step in [1, 7, 3] {
        scene.crash_at(&format!("between-sinks:{step}"));
    }
    scene.load();
    let exactly_once = offtake_testkit::checker::EXACTLY_ONCE;
    assert_eq!(
        scene.judge(&scene.sql("SELECT p, n FROM t ORDER BY arrival")),
        exactly_once
    );
    assert_eq!(
        scene.judge(&scene.sqlite("SELECT p, n FROM t ORDER BY rowid")),
        exactly_once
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
        (exactly_once, 2 * 400)
    );
    assert_eq!(
        scene.judge(&output(&scene, "%s")),
        offtake_testkit::checker::EXACTLY_ONCE
    );
    assert_eq!(
        json(&scene.run("audit --json").expect(0).stdout)["pipelines"][0]["found"],
        5 * 400
    );
}

#[test]
fn the_weakest_sink_sets_the_delivery_and_each_has_its_own_filter() {
    let scene = Scene::new(1);
    configure(
        &scene,
        &[
            &format!("{SQLITE}, filter: {{message: '\"n\": *1'}}"),
            "kind: stdout, template: \"$${.kafka.offset};\"",
        ],
    );
    assert_eq!(
        json(&scene.run("check --json").expect(0).stdout)["pipelines"][0]["delivery"],
        "at-least-once"
    );
    scene.feed(3);
    assert_eq!(scene.load().stdout, "0;1;2;");
    assert_eq!(scene.sqlite("SELECT n FROM t"), ["1"]);
}

#[test]
fn a_standby_keeps_no_sink_from_another_instance() {
    let scene = Scene::new(1);
    scene.sql(NUMBERED);
    scene.sql("CREATE TABLE u (p int, n int)");
    let other = "kind: postgres, url: '$URL', table: u";
    configure(&scene, &[POSTGRES, other]);
    scene.feed(5);
    scene.load();
    let start = |data_dir: &str, sinks: &[&str]| {
        configure(&scene, sinks);
        Process::start(
            scene
                .command("run")
                .arg("--data-dir")
                .arg(scene.path(data_dir)),
        )
    };
    let owner = start("a", &[other]);
    owner.await_log(": reading ");
    // It gets the lease of its first sink, and not that of its second.
    let standby = start("b", &[POSTGRES, other]);
    standby.await_log("standing by");
    let third = start("c", &[POSTGRES]);
    third.await_log(": reading ");
    scene.feed(5);
    scene.expect_exactly_once();
    scene.await_rows("u", 10);

    owner.terminate();
    third.terminate();
    scene.feed(5);
    scene.expect_exactly_once();
    scene.await_rows("u", 15);
}

#[test]
fn many_sinks_create_their_tables_without_a_pause() {
    let scene = Scene::new(1);
    let sinks: Vec<_> = (0..8).map(|n| format!("{SQLITE}{n}")).collect();
    configure(
        &scene,
        &sinks.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    scene.feed(5);
    let log = scene.load().stderr;
    assert!(!log.contains("keeps changing"), "{log}");
    assert_eq!(scene.sqlite("SELECT count(*) FROM t7"), ["5"]);
}

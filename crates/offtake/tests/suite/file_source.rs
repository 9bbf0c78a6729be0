//! Lines of files as the source.

use std::fs::{self, File};
use std::io::Write;

use offtake_testkit::checker::{EXACTLY_ONCE, judge, record};
use offtake_testkit::wait_until;

use crate::producing::{TOPIC, output};
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene};

pub fn append(scene: &Scene<'_>, name: &str, text: &str) {
    File::options()
        .append(true)
        .create(true)
        .open(scene.path(name))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

fn from_files(scene: &Scene<'_>, source: &str, sink: &str) {
    scene.file(&format!(
        "name: $TOPIC\nsource: {{kind: file, path: '*.log', {source}}}\nsink: {{{sink}}}\nbatch: {{records: 10}}"
    ));
}

#[test]
fn lines_land_exactly_once_in_every_sink_that_offers_it() {
    let topic = format!("{TOPIC}, brokers: '$BROKERS'");
    for sink in [
        POSTGRES,
        SQLITE,
        "kind: file, path: out, roll: true",
        &topic,
    ] {
        let scene = Scene::new(1);
        scene.sql(NUMBERED);
        from_files(&scene, "", sink);
        let write = |name, partition, numbers: std::ops::Range<usize>| {
            append(
                &scene,
                name,
                &numbers
                    .map(|number| record(partition, number) + "\n")
                    .collect::<String>(),
            )
        };
        write("a.log", 0, 0..50);
        write("b.log", 1, 0..50);
        scene.crash_at("between-steps:2");
        scene.crash_at("before-commit:2");
        // Rotated while stopped, to a name that no longer matches.
        fs::rename(scene.path("a.log"), scene.path("a.log.1")).unwrap();
        write("a.log.1", 0, 50..60);
        write("a.log", 2, 0..5);
        scene.load();
        let landed = match sink {
            POSTGRES => scene.sql("SELECT p, n FROM t ORDER BY arrival"),
            SQLITE => scene.sqlite("SELECT p, n FROM t"),
            _ if sink == topic => output(&scene, "%s"),
            _ => scene.published_lines("out"),
        };
        assert_eq!(judge(&[60, 50, 5], &landed), EXACTLY_ONCE, "{sink}");
    }
}

#[test]
fn growth_rotation_and_a_half_written_line_are_followed() {
    let scene = Scene::new(1);
    from_files(&scene, "", "kind: stdout");
    append(&scene, "app.log", "\u{feff}one\r\n\ntw");
    assert_eq!(scene.load().says("has no line break yet").stdout, "one\n");
    let running = scene.start_reading();
    append(&scene, "app.log", "o\n");
    wait_until("the line is whole", || running.output() == "two\n");
    fs::rename(scene.path("app.log"), scene.path("app.log.1")).unwrap();
    append(&scene, "app.log.1", "three\n");
    append(&scene, "app.log", "four\n");
    wait_until("the new file is read", || running.output().contains("four"));
    assert_eq!(running.terminate().stdout, "two\nthree\nfour\n");
}

#[test]
fn truncation_is_reported_even_if_the_file_has_grown_back() {
    let scene = Scene::new(1);
    from_files(&scene, "", "kind: stdout");
    append(&scene, "app.log", "one\n");
    let running = scene.start();
    wait_until("the line is read", || running.output() == "one\n");
    fs::write(scene.path("app.log"), "new\nlines\n").unwrap();
    running.wait().expect(3).says("was truncated or rewritten");
    from_files(&scene, "on_gap: skip", "kind: stdout");
    assert_eq!(
        scene.load().says("reading it from its start").stdout,
        "new\nlines\n"
    );

    append(&scene, "app.log", &"x".repeat(17 << 20));
    scene
        .run("run --until-end")
        .expect(1)
        .says("limit of 16 MiB");
}

#[test]
fn until_end_follows_one_pipeline_into_the_next_through_the_built_in_broker() {
    let scene = Scene::new(1);
    append(
        &scene,
        "a.log",
        &(0..50)
            .map(|number| record(0, number) + "\n")
            .collect::<String>(),
    );
    scene.file(&format!(
        "pipelines:\n\
         - {{name: load, source: {{kind: kafka, brokers: embedded, topics: [lines]}}, sink: {{{SQLITE}}}}}\n\
         - {{name: send, source: {{kind: file, path: a.log}}, sink: {{kind: kafka, brokers: embedded, topic: lines}}}}"
    ));
    scene.load();
    scene.load();
    assert_eq!(
        judge(&[50], &scene.sqlite("SELECT p, n FROM t")),
        EXACTLY_ONCE
    );
}

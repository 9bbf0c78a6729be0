//! `offsets rename` and `offsets import`, in every store.

use std::fs;

use offtake_testkit::{Exit, Process};

use crate::producing::TOPIC;
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene};

/// Each with what the source needs for it, and whether it keeps a history.
const STORES: [(&str, &str, bool); 8] = [
    ("", POSTGRES, true),
    ("group: $TOPIC", POSTGRES, true),
    ("", SQLITE, true),
    ("", "kind: file, path: out, roll: true", true),
    ("", "kind: file, path: out.txt", true),
    ("group: $TOPIC", "kind: stdout", false),
    ("", TOPIC, false),
    ("group: $TOPIC", TOPIC, false),
];

pub fn import(scene: &Scene<'_>, file: &str, flags: &str) -> Exit {
    Process::start(
        scene
            .command("offsets import")
            .arg(scene.path(file))
            .args(flags.split_whitespace()),
    )
    .wait()
}

fn rename(scene: &Scene<'_>) {
    scene.edit(
        &format!("name: {}", scene.topic),
        &format!("name: {}-new", scene.topic),
    );
}

#[test]
fn a_renamed_pipeline_goes_on_in_every_store() {
    for (source, sink, has_history) in STORES {
        let scene = Scene::new(2);
        scene.pipeline(source, sink, "");
        scene.feed(10);
        scene.load();
        rename(&scene);
        scene
            .run("offsets rename --was mistyped")
            .expect(if has_history || sink == TOPIC { 2 } else { 0 });
        let command = format!("rename --was {}", scene.topic);
        for flag in [" --dry-run", " --dry-run", ""] {
            assert_eq!(
                scene.column(&format!("{command}{flag}"), "partitions", "to"),
                "10 10",
                "{sink}"
            );
        }
        scene.feed(3);
        scene.load().says("6 rows from 6 records");
        scene.run(&format!("offsets {command}")).expect(0);
        assert!(
            !scene.load().says("0 rows").stderr.contains("warning"),
            "{sink}"
        );
        if has_history {
            let kinds = scene.column("history", "history", "kind");
            assert!(
                kinds.contains(r#""batch" "rename" "rename" "batch""#),
                "{sink}: {kinds}"
            );
            scene.run("audit").expect(0);
        }
    }
}

#[test]
fn a_rename_without_the_command_is_warned_of_and_in_a_group_stops() {
    for (source, sink) in [("", POSTGRES), ("", SQLITE), ("group: $TOPIC", POSTGRES)] {
        let scene = Scene::new(1);
        scene.pipeline(source, sink, "");
        scene.feed(10);
        scene.load();
        rename(&scene);
        let way_out = format!("offtake offsets rename FILE --was {}", scene.topic);
        scene.run("check --connect").expect(0).says(&way_out);
        scene.load().says(&way_out).says(if source.is_empty() {
            "10 rows"
        } else {
            "0 rows"
        });
    }
}

#[test]
fn dead_letters_follow_a_rename_and_a_restore_to_before_it_stops_the_run() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.send(["{"]);
    scene.load();
    let backup = scene.db().back_up();
    rename(&scene);
    let command = format!("offsets rename --was {}", scene.topic);
    scene.run(&command).expect(0);
    assert_eq!(
        scene.sql("SELECT pipeline FROM offtake_dead_letters"),
        [format!("{}-new", scene.topic)]
    );
    scene.db().restore(&backup);
    scene
        .run("run --until-end")
        .expect(3)
        .says("offsets rename");
    scene.run(&command).expect(0);
    scene.load().says("0 records");
}

#[test]
fn what_show_prints_is_imported_into_every_store() {
    for (source, sink, has_history) in STORES {
        let scene = Scene::new(2);
        scene.pipeline("", "kind: stdout", "data_dir: other");
        scene.feed(10);
        scene.load();
        scene.run("offsets reset --to 4 --partition 1").expect(0);
        let report = scene.run("offsets show --json").expect(0).stdout;
        fs::write(scene.path("offsets.json"), &report).unwrap();
        let mut beyond = crate::scene::json(&report);
        beyond["pipelines"][0]["partitions"][1]["position"] = 11.into();
        fs::write(scene.path("beyond.json"), beyond.to_string()).unwrap();

        scene.pipeline(source, sink, "");
        import(&scene, "beyond.json", "")
            .expect(2)
            .says("Nothing was changed");
        import(&scene, "offsets.json", "--dry-run").expect(0);
        assert_eq!(
            scene.column("show", "partitions", "position"),
            "null null",
            "{sink}"
        );
        for _ in 0..2 {
            import(&scene, "offsets.json", "").expect(0);
            assert_eq!(
                scene.column("show", "partitions", "position"),
                "10 4",
                "{sink}"
            );
        }
        scene.load().says("6 rows from 6 records");
        assert!(
            !has_history
                || scene
                    .column("history", "history", "kind")
                    .contains("import"),
            "{sink}"
        );
    }
}

#[test]
fn bookmarks_are_imported_from_a_file_that_syslog_ngs_own_tool_has_written() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.feed(10);
    let bookmark = |partition: u8, last: u8| {
        format!(
            "{}#{partition} = {{ \"value\": \"01 00 00 00 00 00 00 00 {last:02X} 00 00 00 00 00 00 00\" }}\n",
            scene.topic
        )
    };
    fs::write(scene.path("entries"), bookmark(0, 6) + &bookmark(1, 8)).unwrap();
    let mut tool = std::process::Command::new("persist-tool");
    tool.args([
        "add",
        "--output-dir",
        ".",
        "--persist-name",
        "syslog-ng.persist",
        "entries",
    ]);
    Process::start(tool.current_dir(scene.path("")))
        .wait()
        .expect(0);
    import(&scene, "syslog-ng.persist", "").expect(0);
    scene.load();
    assert_eq!(
        scene.sql("SELECT p, n FROM t ORDER BY p, n"),
        ["0|7", "0|8", "0|9", "1|9"]
    );
}

#[test]
fn a_way_out_that_is_run_again_beside_the_pipeline_doubles_nothing() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.pipeline("group: $TOPIC", POSTGRES, "");
    let _running = scene.start_reading();
    scene.under_load(|| {
        for place in ["saved", "group", "saved", "group"] {
            scene.await_rows("t", scene.total_sent() + 200);
            offtake_testkit::wait_until("the group has copies", || {
                scene.kafka.committed_offsets(&scene.topic, &scene.topic, 1)[0] > 0
            });
            scene.run(&format!("offsets reset --to {place}")).expect(0);
        }
    });
    scene.expect_exactly_once();
}

#[test]
fn a_reset_that_one_sink_would_refuse_changes_none() {
    let scene = Scene::with_table(1, NUMBERED);
    crate::several_sinks::configure(&scene, &[POSTGRES, "kind: file, path: out, roll: true"]);
    scene.feed(5);
    let _running = scene.start();
    scene.expect_exactly_once();
    scene
        .run("offsets reset --to earliest")
        .expect(1)
        .says("is already running");
    assert_eq!(
        scene.sql("SELECT DISTINCT kind FROM offtake_history"),
        ["batch"]
    );
}

#[test]
fn a_file_source_goes_on_after_a_rename() {
    for sink in [
        POSTGRES,
        SQLITE,
        "kind: file, path: out, roll: true",
        "kind: file, path: out.txt",
    ] {
        let scene = Scene::new(1);
        scene.file(&format!(
            "name: $TOPIC\nsource: {{kind: file, path: '*.log'}}\nsink: {{{sink}}}"
        ));
        fs::write(scene.path("a.log"), "{\"n\":1}\n").unwrap();
        scene.load();
        rename(&scene);
        for _ in 0..2 {
            scene
                .run(&format!("offsets rename --was {}", scene.topic))
                .expect(0);
        }
        fs::write(scene.path("a.log"), "{\"n\":1}\n{\"n\":2}\n").unwrap();
        scene.load().says("1 row from 1 record");
    }
}

#[test]
fn sinks_that_stand_apart_get_their_own_positions_back() {
    let scene = Scene::with_table(1, NUMBERED);
    crate::several_sinks::configure(&scene, &["kind: file, path: out, roll: true", POSTGRES]);
    scene.feed(10);
    scene.load();
    scene.run("offsets reset --sink t --to 4").expect(0);
    let shown = scene.run("offsets show --json").expect(0).stdout;
    fs::write(scene.path("offsets.json"), &shown).unwrap();
    scene
        .run("offsets reset --to 4")
        .expect(0)
        .says("for sink out, ")
        .says("moves from 10 to 4");
    import(&scene, "offsets.json", "").expect(0);
    assert_eq!(
        scene.column("show", "partitions", "sinks"),
        r#"{"out":10,"t":4}"#
    );
}

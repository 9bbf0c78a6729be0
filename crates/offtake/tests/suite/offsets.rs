//! `offsets show`, `history` and `reset`.

use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene};

#[test]
fn every_store_shows_its_lag_and_can_be_reset() {
    for (sink, store) in [
        (POSTGRES, "sink"),
        (SQLITE, "sink"),
        ("kind: file, path: out, roll: true", "sink"),
        ("kind: stdout", "local"),
        ("kind: stdout", "broker"),
    ] {
        let scene = Scene::new(2);
        scene.pipeline("", sink, &format!("positions: {store}"));
        let positions = || scene.column("show", "partitions", "position");
        scene.feed(10);
        assert_eq!(positions(), "null null");
        scene.load();
        scene.feed(3);
        assert_eq!(scene.column("show", "partitions", "lag"), "3 3");

        assert_eq!(
            scene.column("reset --to earliest --dry-run", "partitions", "to"),
            "0 0"
        );
        scene
            .run("offsets reset --to 14")
            .expect(2)
            .says("can be 0 to 13");
        scene
            .run("offsets reset --to 0 --partition 2")
            .expect(2)
            .says("no such topic or partition");
        assert_eq!(positions(), "10 10");
        scene.run("offsets reset --to latest").expect(0);
        scene
            .run(&format!(
                "offsets reset --to 4 --topic {} --partition 1",
                scene.topic
            ))
            .expect(0);
        assert_eq!(positions(), "13 4");
        scene.load().says("9 rows");
        if store == "broker" {
            scene
                .run("offsets history")
                .expect(2)
                .says("keeps no history");
        } else {
            let kinds = scene.column("history", "history", "kind");
            assert!(
                kinds.starts_with("\"batch\"")
                    && kinds.contains("\"batch\" \"reset\" \"reset\" \"reset\" \"batch\""),
                "{sink}: {kinds}"
            );
        }
        scene
            .run("offsets reset --to 2000-01-01T00:00:00Z")
            .expect(0);
        let table = scene.run("offsets show").expect(0).stdout;
        assert_eq!(
            table
                .lines()
                .nth(1)
                .unwrap()
                .split_whitespace()
                .skip(2)
                .collect::<Vec<_>>(),
            ["0", "0", "0", "13", "13"]
        );
    }
}

#[test]
fn a_reset_fences_a_running_pipeline_which_goes_on_from_there() {
    for group in ["", "group: $TOPIC"] {
        let scene = Scene::with_table(1, NUMBERED);
        scene.pipeline(group, POSTGRES, "");
        scene.feed(5);
        let running = scene.start();
        scene.await_rows("t", 5);
        scene.run("offsets reset --to 3").expect(0);
        scene.await_rows("t", 7);
        assert!(
            !running
                .terminate()
                .says("fenced")
                .stderr
                .contains("standing by")
        );
        assert_eq!(
            scene.sql("SELECT n FROM t ORDER BY arrival").concat(),
            "0123434"
        );
    }
}

#[test]
fn with_other_stores_a_reset_is_refused_while_the_pipeline_runs() {
    let cases = [
        ("", "kind: stdout", "", "is already running"),
        (
            "",
            "kind: file, path: out, roll: true",
            "",
            "is already running",
        ),
        (
            "group: $TOPIC",
            "kind: stdout",
            " --data-dir ELSEWHERE",
            "has members",
        ),
    ];
    for (source, sink, option, reason) in cases {
        let scene = Scene::new(1);
        scene.pipeline(source, sink, "");
        let _running = scene.start_reading();
        scene
            .run(&format!(
                "offsets reset --to latest{}",
                option.replace("ELSEWHERE", &scene.path("elsewhere").display().to_string())
            ))
            .expect(1)
            .says(reason);
    }
}

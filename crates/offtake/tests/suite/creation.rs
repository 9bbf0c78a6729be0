//! A missing table is made from the first records.

use offtake_testkit::Process;

use crate::scene::{POSTGRES, SQLITE, Scene};

const COLUMNS: &str = "SELECT string_agg(column_name || ' ' || udt_name, ', ' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = 't'";

#[test]
fn a_created_table_has_types_that_lose_nothing() {
    let scene = Scene::new(1);
    scene.pipeline(
        "",
        &format!("{POSTGRES}, columns: {{pos: $offset, at: {{from: .ms, epoch: ms}}}}"),
        "batch: {wait: 1h}",
    );
    scene.load();
    scene.send([
        "not json",
        r#"{"n": 1, "userName": "u", "order": true, "a\"b": [1], "Id": 1, "id": null, "mixed": 1, "ms": 0}"#,
        r#"{"mixed": "1"}"#,
    ]);
    scene.load().says("created a table").says("1 dead letter");
    assert_eq!(
        scene.sql(COLUMNS),
        [
            "n numeric, userName text, order bool, a\"b jsonb, Id numeric, id text, mixed jsonb, pos int8, at timestamptz"
        ]
    );

    scene.send([
        r#"{"n": 1.5, "id": 2}"#,
        r#"{"n": 512000000000000000000017}"#,
    ]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT n, \"Id\", id, mixed FROM t ORDER BY pos"),
        [
            "1|1|NULL|1",
            "NULL|NULL|NULL|\"1\"",
            "1.5|NULL|2|NULL",
            "512000000000000000000017|NULL|NULL|NULL"
        ]
    );
}

#[test]
fn raw_records_get_a_column_for_each_part() {
    let scene = Scene::new(1);
    scene.pipeline("", POSTGRES, "format: raw");
    scene.send([b"\0\xff"]);
    scene.load();
    assert_eq!(
        scene.sql(COLUMNS),
        [
            "topic text, partition int8, offset int8, timestamp timestamptz, key bytea, value bytea, headers jsonb"
        ]
    );
    assert_eq!(
        scene.sql("SELECT \"offset\", key, value FROM t"),
        ["0|NULL|\\x00ff"]
    );
}

#[test]
fn fields_that_would_share_a_column_stop_the_run_with_the_remedy() {
    let long = "x".repeat(63);
    for (sink, one, other) in [
        (POSTGRES, format!("{long}1"), format!("{long}2")),
        (SQLITE, "Id".into(), "id".into()),
    ] {
        let scene = Scene::new(1);
        scene.pipeline("", sink, "");
        scene.send([format!(r#"{{"{one}": 1, "{other}": 2}}"#)]);
        scene
            .run("run --until-end")
            .expect(2)
            .says(&format!("`{one}` and `{other}` collide"));
        scene.pipeline("", &format!("{sink}, columns: {{renamed: .{one}}}"), "");
        scene.load();
        assert_eq!(
            if sink == SQLITE {
                scene.sqlite("SELECT * FROM t")
            } else {
                scene.sql("TABLE t")
            },
            ["2|1"]
        );
    }
}

#[test]
fn a_table_that_is_lost_is_not_created_again() {
    let scene = Scene::new(1);
    scene.pipeline("", POSTGRES, "");
    scene.feed(2);
    let running = scene.start();
    scene.await_rows("t", 2);
    scene.sql("DROP TABLE t");
    scene.feed(1);
    running.wait().expect(3).says("table t is gone");
    scene.expect_lost_output("table t is gone");
    scene.load().says("3 rows");
}

#[test]
fn racing_instances_create_the_table_once() {
    for sink in [POSTGRES, SQLITE] {
        let scene = Scene::new(4);
        scene.feed(50);
        scene.pipeline(
            "topics: [{name: $TOPIC, partitions: '${PARTITION}'}]",
            sink,
            "",
        );
        let racers = ["0", "1", "2", "3"].map(|partition| {
            Process::start(
                scene
                    .command("run --until-end")
                    .env("PARTITION", partition)
                    .arg("--data-dir")
                    .arg(scene.path(partition)),
            )
        });
        let logs = racers.map(|racer| racer.wait().expect(0).stderr).concat();
        assert_eq!(logs.matches("created a table").count(), 1, "{logs}");
        assert!(sink == SQLITE || !logs.contains("waiting"), "{logs}");
        assert_eq!(
            if sink == SQLITE {
                scene.sqlite("SELECT count(*) FROM t")
            } else {
                scene.sql("SELECT count(*) FROM t")
            },
            ["200"]
        );
    }
}

#[test]
fn a_topics_name_stays_one_name_in_sql() {
    let scene = Scene::new(1);
    let send_to = |name: &str| {
        scene
            .kafka
            .create_topic(&format!("{}-{name}", scene.topic), 1, &[]);
        scene
            .producer
            .send(&format!("{}-{name}", scene.topic), 0, r#"{"a": 1}"#);
        scene.producer.flush();
    };
    ["pg_catalog.pg_class", "Web", "web", "a--b"]
        .into_iter()
        .for_each(send_to);
    scene.pipeline(
        "topics: ['$TOPIC-(.*)']",
        "kind: postgres, url: '$URL', table: '{1}'",
        "",
    );
    scene.load().says("4 rows");
    assert_eq!(
        scene.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename !~ 'offtake' ORDER BY 1"),
        ["Web", "a--b", "pg_catalog.pg_class", "web"]
    );
    send_to("offtake_positions");
    scene
        .run("run --until-end")
        .expect(2)
        .says("is one of Offtake's own");
}

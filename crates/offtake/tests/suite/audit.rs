//! `audit` finds what was done to an output behind the pipeline's back.

use std::fs;

use serde_json::{Value, json};

use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene, json};

#[track_caller]
fn audit(scene: &Scene<'_>, code: i32) -> Value {
    json(&scene.run("audit --json").expect(code).stdout)["pipelines"][0].take()
}

fn counts<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| report[name].as_u64().unwrap())
}

fn named(report: &Value) -> Vec<String> {
    report["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| format!("{} {}", each["kind"].as_str().unwrap(), each["offset"]))
        .collect()
}

fn send_orders(scene: &Scene<'_>, ids: std::ops::Range<i32>) {
    scene.send(ids.map(|id| format!(r#"{{"id":{id},"price":1.005,"doc":{{"b": 1, "a": 2}}}}"#)));
}

#[test]
fn a_tables_missing_doubled_and_changed_rows_are_named_with_or_without_offset_columns() {
    let tampering = "DELETE FROM t WHERE id = 2; INSERT INTO t SELECT * FROM t WHERE id = 4; UPDATE t SET price = 2 WHERE id = 6; INSERT INTO t (id) VALUES (99)";
    let table = "CREATE TABLE t (id int, price numeric(5,2), doc jsonb, at timestamp DEFAULT current_timestamp, tag text DEFAULT 'x', part int, pos bigint)";
    for (sink, columns) in [
        (POSTGRES, ""),
        (POSTGRES, "part: $partition, pos: $offset"),
        (SQLITE, ""),
        (SQLITE, "part: $partition, pos: $offset"),
    ] {
        let scene = Scene::new(1);
        let sql = |sql: &str| {
            if sink == POSTGRES {
                scene.sql(sql)
            } else {
                scene.sqlite(sql)
            }
        };
        sql(table);
        scene.pipeline("", &format!("{sink}, columns: {{{columns}}}"), "");
        scene.run("audit").expect(2).says("Run it first");
        send_orders(&scene, 0..10);
        scene.load();
        send_orders(&scene, 10..12);
        let report = audit(&scene, 0);
        assert_eq!(counts(&report, ["read", "expected", "found"]), [10; 3]);
        assert!(
            report["unchecked"][0]
                .as_str()
                .unwrap()
                .starts_with("the values of at"),
            "{report}"
        );

        sql(tampering);
        let report = audit(&scene, 3);
        assert_eq!(
            counts(&report, ["missing", "doubled", "changed", "unexplained"]),
            [1; 4],
            "{sink} {columns}"
        );
        assert_eq!(named(&report), ["missing 2", "doubled 4", "changed 6"]);
        assert!(
            scene
                .run("audit")
                .stdout
                .contains(&format!("missing: {}[0] offset 2", scene.topic))
        );
    }
}

#[test]
fn dead_letters_filtered_records_and_gaps_are_counted_apart() {
    let scene = Scene::new(1);
    scene.sql("CREATE TABLE t (id int CHECK (id <> 7))");
    scene.pipeline(
        "on_gap: skip",
        &format!("{POSTGRES}, where: id <> 8"),
        "process: [jq: 'select(.id != 9)']",
    );
    send_orders(&scene, 0..2);
    scene.load();
    send_orders(&scene, 2..12);
    scene.send(["{"]);
    scene.kafka.delete_records_before(&scene.topic, 0, 5);
    scene.load();
    let report = audit(&scene, 0);
    assert_eq!(
        counts(
            &report,
            [
                "read",
                "dead_letters",
                "filtered",
                "gap_offsets",
                "expected",
                "unexplained"
            ]
        ),
        [8, 2, 2, 3, 4, 2]
    );
    assert_eq!(
        report["unchecked"],
        json!(["2 offsets that Kafka no longer holds"])
    );
}

#[test]
fn under_upsert_the_final_rows_are_compared_and_a_missed_delete_is_found() {
    for sink in [POSTGRES, SQLITE] {
        let scene = Scene::new(1);
        let sql = |sql: &str| {
            if sink == POSTGRES {
                scene.sql(sql)
            } else {
                scene.sqlite(sql)
            }
        };
        sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int)");
        scene.pipeline("", &format!("{sink}, mode: upsert"), "batch: {records: 2}");
        scene.send([
            r#"{"id":1,"a":1}"#,
            r#"{"id":2,"a":1}"#,
            r#"{"id":1,"b":2}"#,
            r#"{"id":3}"#,
        ]);
        scene
            .producer
            .send_whole(&scene.topic, 0, Some(b"2"), None, None);
        scene.send([""; 0]);
        scene.load();
        assert_eq!(
            counts(&audit(&scene, 0), ["read", "expected", "filtered"]),
            [5, 2, 0]
        );
        sql(
            "UPDATE t SET a = 0 WHERE id = 1; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (2, 1, NULL)",
        );
        assert_eq!(
            named(&audit(&scene, 3)),
            ["missing 3", "changed -1", "changed 2"]
        );
    }
}

#[test]
fn files_and_topics_are_compared() {
    for (sink, file) in [
        ("path: out, roll: true, encoding: csv", None),
        ("path: out.txt", Some("out.txt")),
    ] {
        let scene = Scene::new(1);
        scene.pipeline("", &format!("kind: file, {sink}"), "");
        send_orders(&scene, 0..6);
        scene.load();
        assert_eq!(audit(&scene, 0)["found"], 6);
        let file = file.map_or_else(
            || format!("out/{}", scene.published("out")[0]),
            str::to_owned,
        );
        let mut lines = crate::scene::lines(&scene.read(&file));
        let first = lines.len() - 6;
        (lines[first + 1], lines[first + 5]) = (
            lines[first + 3].clone(),
            lines[first + 5].replace("1.005", "1.006"),
        );
        fs::write(scene.path(&file), lines.join("\n") + "\n").unwrap();
        assert_eq!(
            named(&audit(&scene, 3)),
            ["missing 1", "doubled 3", "changed 5"],
            "{sink}"
        );
    }

    let scene = Scene::new(1);
    scene.pipeline(
        "",
        "kind: kafka, topic: $TOPIC-out",
        "process: [jq: '{id}']\ndead_letters: {topic: $TOPIC-dead}",
    );
    send_orders(&scene, 0..4);
    scene.send(["{"]);
    scene.load();
    assert_eq!(counts(&audit(&scene, 0), ["found", "dead_letters"]), [4, 1]);
    scene
        .producer
        .send(&format!("{}-out", scene.topic), 0, r#"{"id":3}"#);
    scene.producer.flush();
    assert_eq!(named(&audit(&scene, 3)), ["doubled 3"]);
}

#[test]
fn beside_a_running_pipeline_nothing_differs() {
    for sink in [
        POSTGRES,
        &format!("{POSTGRES}, mode: upsert, key: [p]"),
        SQLITE,
        "kind: file, path: out, roll: {bytes: 4KB}",
    ] {
        let scene = Scene::new(2);
        scene.sql(NUMBERED);
        scene.pipeline("", sink, "");
        let _running = scene.start_reading();
        scene.under_load(|| {
            offtake_testkit::wait_until("some have landed", || {
                audit(&scene, 0)["read"].as_u64() > Some(100)
            });
            for _ in 0..3 {
                let [expected, found] = counts(&audit(&scene, 0), ["expected", "found"]);
                assert_eq!(expected, found, "{sink}");
            }
        });
    }
}

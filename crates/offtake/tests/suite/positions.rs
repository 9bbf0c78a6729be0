//! Where reading starts, and what stops it.

use offtake_testkit::{Kafka, unique, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene, json};

#[test]
fn a_gap_stops_the_run_unless_it_may_be_skipped() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(10);
    scene.load();
    scene.feed(90);
    scene.kafka.delete_records_before(&scene.topic, 0, 50);
    scene
        .run("check --connect")
        .expect(3)
        .says("offsets 10 to 49");
    scene
        .run("run --until-end")
        .expect(3)
        .says("offsets 10 to 49")
        .says("on_gap: skip");
    assert_eq!(scene.db().count("t"), 10);

    scene.pipeline("on_gap: skip", POSTGRES, "");
    scene.load().says("40 offsets lost to gaps");
    assert_eq!(
        scene.sql("SELECT min(n), count(*) FROM t WHERE n >= 10"),
        ["50|50"]
    );
    assert_eq!(
        scene.sql("SELECT from_offset, to_offset FROM offtake_history WHERE kind = 'gap'"),
        ["10|50"]
    );
}

/// Has `change` happen to the topic while a pipeline that has loaded ten records is frozen, and
/// expects exit 3.
fn overtake_a_running_pipeline(change: impl FnOnce(&Scene<'_>), cause: &str) -> Scene<'static> {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(10);
    let running = scene.start();
    scene.expect_exactly_once();
    running.signal("STOP");
    // The fetch that was under way has to come back empty.
    std::thread::sleep(std::time::Duration::from_secs(2));
    change(&scene);
    running.signal("CONT");
    running.wait().expect(3).says(cause);
    assert_eq!(scene.db().count("t"), 10);
    scene
}

#[test]
fn a_gap_under_a_running_pipeline_stops_it() {
    let delete_unread = |scene: &Scene<'_>| {
        scene.feed(90);
        scene.kafka.delete_records_before(&scene.topic, 0, 50);
    };
    overtake_a_running_pipeline(delete_unread, "offsets 10 to 49");
}

#[test]
fn a_re_created_topic_stops_the_run_until_it_is_reset() {
    let re_create = |scene: &Scene<'_>| {
        scene.kafka.delete_topic(&scene.topic);
        scene.kafka.create_topic(&scene.topic, 1, &[]);
        let producer = scene.kafka.producer(&[]);
        (0..30).for_each(|_| producer.send(&scene.topic, 0, r#"{"p": 9}"#));
        producer.flush();
    };
    let scene = overtake_a_running_pipeline(re_create, "re-created");
    scene
        .run("run --until-end")
        .expect(3)
        .says("re-created")
        .says("offtake offsets reset");
    let shown = json(&scene.run("offsets show --json").expect(0).stdout);
    let shown = &shown["pipelines"][0]["partitions"][0];
    assert!(shown["position"] == 10 && shown["lag"].is_null(), "{shown}");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load();
    assert_eq!(scene.db().count("t WHERE p = 9"), 30);
}

#[test]
fn latest_holds_for_a_first_start_only_and_new_partitions_are_read_whole() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.pipeline("start: latest", POSTGRES, "");
    scene.send([r#"{"p": 9}"#]);
    scene.load().says("0 rows");
    scene.grow(2);
    scene.feed(5);
    let running = scene.start();
    scene.expect_exactly_once();
    scene.grow(3);
    scene.feed(5);
    scene.expect_exactly_once();
    running.terminate();
}

#[test]
fn a_time_starts_each_partition_at_its_first_record_from_then_on() {
    let scene = Scene::with_table(2, NUMBERED);
    let noon = jiff::Timestamp::now().as_millisecond() - 60_000;
    for (partition, n, at) in [
        (0, 0, noon - 1),
        (0, 1, noon),
        (0, 2, noon + 1),
        (1, 3, noon - 1),
    ] {
        scene.producer.send_whole(
            &scene.topic,
            partition,
            None,
            Some(format!("{{\"n\": {n}}}").as_bytes()),
            Some(at),
        );
    }
    scene.producer.flush();
    scene.pipeline(
        &format!(
            "start: '{}'",
            jiff::Timestamp::from_millisecond(noon).unwrap()
        ),
        POSTGRES,
        "",
    );
    scene.load();
    scene.expect_as_written("SELECT n FROM t", &["1", "2"]);
}

#[test]
fn a_compacted_log_raises_no_alarm_and_does_not_stall() {
    let scene = Scene::on(
        Kafka::shared(),
        1,
        &[
            ("cleanup.policy", "compact"),
            ("segment.ms", "50"),
            ("min.cleanable.dirty.ratio", "0"),
        ],
    );
    scene.sql(NUMBERED);
    scene.pipeline("", POSTGRES, "");
    // The first batch loses its tail, from offset 8 on. The last record only closes the segment
    // before it.
    for batch in [0..42, 42..43, 43..44] {
        for offset in batch {
            let key = if [0, 7, 43].contains(&offset) {
                offset
            } else {
                42
            };
            scene.producer.send_whole(
                &scene.topic,
                0,
                Some(&[key]),
                Some(format!("{{\"n\": {offset}}}").as_bytes()),
                None,
            );
        }
        scene.producer.flush();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    wait_until("the log is compacted", || {
        scene.kafka.offsets_held(&scene.topic, 0) == [0, 7, 42, 43]
    });
    scene.load();
    scene.run("offsets reset --to 8").expect(0);
    assert!(!scene.load().stderr.contains("warning"));
    assert_eq!(
        scene.sql("SELECT n FROM t ORDER BY arrival"),
        ["0", "7", "42", "43", "42", "43"]
    );
}

#[test]
fn logs_that_end_in_markers_or_an_open_transaction_finish_with_no_lag() {
    let scene = Scene::with_table(4, NUMBERED);
    let producer = scene.kafka.producer(&[
        ("transactional.id", &unique("writer")),
        ("transaction.timeout.ms", "600000"),
    ]);
    for (partitions, n, commit) in [
        (0..3, 1, Some(true)),
        (1..3, 2, Some(false)),
        (2..3, 3, None),
    ] {
        producer.begin();
        partitions.for_each(|partition| {
            producer.send(
                &scene.topic,
                partition,
                format!("{{\"p\": {partition}, \"n\": {n}}}"),
            )
        });
        commit.map_or_else(|| producer.flush(), |commit| producer.end(commit));
    }
    scene.load();
    assert_eq!(
        scene.sql("SELECT p, n FROM t ORDER BY 1"),
        ["0|1", "1|1", "2|1"]
    );
    let shown = json(&scene.run("offsets show --json").expect(0).stdout);
    let shown: Vec<_> = shown["pipelines"][0]["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| format!("{} {}", line["position"], line["lag"]))
        .collect();
    assert_eq!(shown, ["2 0", "4 0", "4 0", "0 0"]);

    let running = scene.start();
    producer.end(true);
    scene.await_rows("offtake_positions WHERE next_offset = 6", 1);
    running.terminate().says("1 row from 1 record");
}

#[test]
fn positions_belong_to_their_target() {
    let scene = Scene::with_table(
        1,
        &format!("{NUMBERED}; CREATE TABLE other (LIKE t INCLUDING ALL)"),
    );
    scene.feed(3);
    scene.load();
    scene.pipeline("", "kind: postgres, url: '$URL', table: public.t", "");
    scene.load();
    scene.pipeline("", "kind: postgres, url: '$URL', table: other", "");
    scene
        .run("run --until-end")
        .expect(2)
        .says("belong to table t");

    scene.pipeline("", "kind: stdout", "");
    scene.load();
    scene.pipeline("", "kind: file, path: out.txt", "");
    scene
        .run("run --until-end")
        .expect(2)
        .says("belong to stdout");
}

#[test]
fn tables_of_a_later_release_are_refused() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.load();
    scene.sql("UPDATE offtake_positions SET format_version = 2");
    scene
        .run("run --until-end")
        .expect(1)
        .says("Upgrade Offtake");
}

#[test]
fn history_is_pruned_but_for_gaps_and_resets() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.load();
    scene.sql(
        "INSERT INTO offtake_history SELECT pipeline, now() - age * interval '1 minute', CASE age WHEN 12000 THEN 'gap' ELSE 'batch' END, topic, 0, 0, 0, 0, 0
         FROM offtake_positions, generate_series(1, 12000) age",
    );
    scene.feed(1);
    scene.load();
    assert_eq!(
        scene.sql("SELECT kind, count(*) FROM offtake_history GROUP BY 1 ORDER BY 1"),
        ["batch|10000", "gap|1"]
    );
}

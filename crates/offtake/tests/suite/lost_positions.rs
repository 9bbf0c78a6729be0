//! A position that is missing is no first start, and a copy of one is no position.

use std::fs;

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Postgres, checker, wait_until};

use crate::producing::{TOPIC, output};
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene, json};
use crate::several_sinks::configure;

#[test]
fn a_topic_that_appeared_after_the_backup_is_loaded_again() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.pipeline("topics: ['$TOPIC.*'], group: $TOPIC", POSTGRES, "");
    scene.feed(10);
    scene.load();
    let (backup, later) = (scene.db().back_up(), format!("{}-later", scene.topic));
    scene.kafka.create_topic(&later, 1, &[]);
    (0..100).for_each(|number| scene.producer.send(&later, 0, checker::record(1, number)));
    scene.feed(10);
    scene.load();
    scene.db().restore(&backup);
    scene.load().says("as after a restore");
    assert_eq!(
        checker::judge(
            &[20, 100],
            &scene.sql("SELECT p, n FROM t ORDER BY arrival")
        ),
        EXACTLY_ONCE
    );
}

#[test]
fn a_partition_that_appeared_after_the_backup_is_loaded_again_by_a_process_that_runs_on() {
    for source in ["", "group: $TOPIC"] {
        let scene = Scene::with_table(1, NUMBERED);
        scene.pipeline(source, POSTGRES, "");
        scene.feed(10);
        scene.load();
        let backup = scene.db().back_up();
        scene.grow(2);
        scene.feed(10);
        scene.load();
        let mut running = scene.start_reading();
        running.signal("STOP");
        scene.db().restore(&backup);
        running.signal("CONT");
        scene.feed(10);
        wait_until("all is loaded again", || {
            assert!(!running.has_ended(), "{}", running.log());
            scene.db().count("t") == scene.total_sent()
        });
        scene.expect_exactly_once();
    }
}

#[test]
fn a_restore_to_before_the_first_start_never_skips_to_the_groups_copy_or_to_another_sink() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.pipeline("group: $TOPIC", POSTGRES, "");
    let backup = scene.db().back_up();
    scene.feed(10);
    scene.load();
    scene.db().restore(&backup);
    scene
        .run("run --until-end")
        .expect(3)
        .says("--to earliest")
        .says("--to group");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load();
    scene.expect_exactly_once();

    let scene = Scene::with_table(2, NUMBERED);
    configure(&scene, &[SQLITE, &format!("{POSTGRES}, id: main")]);
    let backup = scene.db().back_up();
    scene.feed(10);
    scene.load();
    scene.db().restore(&backup);
    scene
        .run("run --until-end")
        .expect(3)
        .says("--sink main --to earliest");
    scene
        .run("offsets reset --sink main --to earliest")
        .expect(0);
    scene.load();
    scene.expect_exactly_once();
    assert_eq!(
        scene.judge(&scene.sqlite("SELECT p, n FROM t ORDER BY rowid")),
        EXACTLY_ONCE
    );
}

#[test]
fn the_history_shows_that_positions_were_deleted_and_tells_where_they_were() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.feed(10);
    scene.load();
    scene.sql("DELETE FROM offtake_positions");
    fs::remove_dir_all(scene.path("offtake-data")).unwrap();
    scene.feed(10);
    scene.run("check --connect").expect(3);
    assert_eq!(
        scene.column("show", "partitions", "decision"),
        r#""stop" "stop""#
    );
    scene
        .run("run --until-end")
        .expect(3)
        .says("offtake_history")
        .says("--to saved");
    scene.run("offsets reset --to saved").expect(0);
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn a_kafka_sink_goes_on_after_its_groups_offsets_have_expired() {
    let scene = Scene::new(2);
    scene.pipeline("group: $TOPIC", TOPIC, "");
    for _ in 0..2 {
        scene.feed(10);
        scene.load();
        assert_eq!(
            scene.kafka.committed_offsets(&scene.topic, &scene.topic, 2)[0] as usize,
            scene.total_sent() / 2
        );
        scene.kafka.expire_group(&scene.topic);
        fs::remove_dir_all(scene.path("offtake-data")).unwrap();
    }
    assert_eq!(scene.judge(&output(&scene, "%s")), EXACTLY_ONCE);
}

#[test]
fn a_topic_for_positions_that_would_delete_them_is_refused() {
    for policy in ["delete", "compact,delete"] {
        let scene = Scene::new(1);
        scene.kafka.create_topic(
            &format!("_offtake-positions-{}", scene.topic),
            1,
            &[("cleanup.policy", policy)],
        );
        scene.pipeline("", TOPIC, "");
        scene.feed(1);
        let checked = scene.run("check --connect").expect(2);
        assert!((checked.stdout + &checked.stderr).contains("cleanup.policy"));
        scene
            .run("run --until-end")
            .expect(2)
            .says("cleanup.policy");
    }
}

#[test]
fn positions_in_a_group_stop_the_run_when_they_expire_or_go_with_their_topic() {
    let scene = Scene::new(1);
    scene.pipeline("group: $TOPIC", "kind: stdout", "");
    scene.feed(10);
    scene.load();
    scene.kafka.expire_group(&scene.topic);
    scene.feed(2);
    scene.run("run --until-end").expect(3).says("--to saved");
    scene.run("offsets reset --to saved").expect(0);
    scene.load().says("2 rows");

    scene.feed(5);
    scene.re_create_topic();
    scene.feed(20);
    scene.run("run --until-end").expect(3).says("re-created");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load().says("20 rows");
}

#[test]
fn a_rolled_folder_without_its_checkpoint_stops_the_run() {
    let scene = Scene::new(2);
    scene.pipeline("", "kind: file, path: out, roll: true", "");
    scene.feed(10);
    scene.load();
    fs::write(
        scene.path("offsets.json"),
        scene.run("offsets show --json").expect(0).stdout,
    )
    .unwrap();
    fs::remove_file(scene.path(&format!("out/.offtake-{}~checkpoint.json", scene.topic))).unwrap();
    fs::remove_dir_all(scene.path("offtake-data")).unwrap();
    scene.feed(10);
    scene
        .run("run --until-end")
        .expect(3)
        .says("offsets import");
    crate::ways_out::import(&scene, "offsets.json", "").expect(0);
    scene.load();
    assert_eq!(scene.judge(&scene.published_lines("out")), EXACTLY_ONCE);
}

#[test]
fn a_sqlite_file_that_is_removed_during_a_run_stops_it() {
    let scene = Scene::new(1);
    scene.sqlite("CREATE TABLE t (p int, n int)");
    scene.pipeline("", SQLITE, "");
    scene.feed(5);
    let running = scene.start();
    wait_until("they have landed", || {
        scene.sqlite("SELECT count(*) FROM t") == ["5"]
    });
    fs::remove_file(scene.path("out.db")).unwrap();
    scene.feed(5);
    running
        .wait()
        .expect(3)
        .says("was removed")
        .says("5 rows from 5 records");
}

#[test]
fn a_crash_that_empties_an_unlogged_table_stops_the_run() {
    let (scene, server) = (Scene::new(2), Postgres::start(""));
    scene.database.get_or_init(|| server.new_database(""));
    scene.sql(&NUMBERED.replace("TABLE", "UNLOGGED TABLE"));
    scene.pipeline("", POSTGRES, "");
    scene.run("check --connect").expect(0).says("UNLOGGED");
    scene.load();
    scene.sql(
        "INSERT INTO offtake_positions (pipeline, topic, \"partition\", next_offset, leader_epoch, cluster_id, topic_id, delivered, target, updated_at, format_version)
         SELECT pipeline, 'deleted', 0, 5, 0, cluster_id, '', true, target, now(), 1 FROM offtake_positions LIMIT 1",
    );
    scene.feed(10);
    let running = scene.start();
    scene.expect_exactly_once();
    server.kill();
    server.revive();
    scene.feed(10);
    running
        .wait()
        .expect(3)
        .says("a crash or a failover has emptied it");
    // Someone else's row does not hide the loss.
    wait_until("a session is open", || {
        scene.db().try_run("INSERT INTO t (p) VALUES (7)").is_ok()
    });
    scene.run("run --until-end").expect(3).says("--to earliest");
    scene.sql("DELETE FROM t");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn check_warns_of_a_foreign_table_also_as_a_partition() {
    let scene = Scene::with_table(
        1,
        "CREATE EXTENSION postgres_fdw; CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw;
         CREATE TABLE t (p int, n int); CREATE FOREIGN TABLE part () INHERITS (t) SERVER far",
    );
    scene.run("check --connect").expect(0).says("foreign table");
}

#[test]
fn tombstones_that_may_be_cleaned_away_unread_are_warned_of_before_and_after() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "100"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let scene = Scene::on(offtake_testkit::Kafka::shared(), 1, &settings);
    scene.sql("CREATE TABLE t (id int PRIMARY KEY)");
    scene.pipeline("on_gap: skip", &format!("{POSTGRES}, mode: upsert"), "");
    let send = |id: &str, is_there: bool| {
        let value = format!(r#"{{"id":{id}}}"#);
        scene.producer.send_whole(
            &scene.topic,
            0,
            Some(id.as_bytes()),
            is_there.then_some(value.as_bytes()),
            None,
        );
        scene.producer.flush();
    };
    let finding = || {
        let report = json(&scene.run("doctor --json --pipeline").stdout);
        let mut findings = report["findings"].as_array().unwrap().iter();
        findings
            .find(|finding| finding["code"] == "tombstones-at-risk")
            .unwrap()
            .to_string()
    };
    send("1", true);
    send("2", true);
    scene.load();
    scene
        .run("check --connect")
        .expect(0)
        .says("delete.retention.ms");
    assert!(finding().contains("If the pipeline falls further behind"));

    send("1", false);
    wait_until("the tombstone is cleaned away", || {
        send("3", true);
        !scene.kafka.offsets_held(&scene.topic, 0).contains(&2)
    });
    assert!(finding().contains("may have removed some unread"));
    scene.load().says("may have removed some unread");
}

#[test]
fn a_topic_that_appears_after_the_start_is_no_lost_position() {
    let scene = Scene::with_table(1, &format!("{NUMBERED}; INSERT INTO t (p) VALUES (7)"));
    scene.pipeline("topics: [$TOPIC-later], start: latest", POSTGRES, "");
    scene.start_reading().terminate();
    let (_running, later) = (scene.start_reading(), format!("{}-later", scene.topic));
    scene.kafka.create_topic(&later, 1, &[]);
    scene.producer.send(&later, 0, checker::record(0, 0));
    scene.producer.flush();
    scene.await_rows("t", 2);
}

#[test]
fn a_change_of_delivery_waits_for_the_store_that_has_the_positions() {
    let (scene, server) = (Scene::new(2), Postgres::start(""));
    scene.database.get_or_init(|| server.new_database(""));
    scene.sql(NUMBERED);
    scene.pipeline("", POSTGRES, "");
    scene.feed(10);
    scene.load();
    scene.pipeline("", POSTGRES, "delivery: at-least-once");
    scene.feed(10);
    server.kill();
    let running = scene.start();
    running.await_log("cannot connect");
    server.revive();
    running.wait().expect(3).says("--to saved");
    scene.run("offsets reset --to saved").expect(0);
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn the_offset_of_an_idle_partition_does_not_expire_under_a_running_pipeline() {
    let settings = "offsets.retention.minutes=1\noffsets.retention.check.interval.ms=500";
    let kafka = offtake_testkit::Kafka::start(settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
    let scene = Scene::on(&kafka, 2, &[]);
    scene.pipeline("", "kind: stdout", "positions: broker");
    scene.feed(5);
    scene.load();
    let running = scene.start_reading();
    kafka.commit_offsets("witness", &scene.topic, &[1]);
    wait_until("a later offset has expired", || {
        kafka.committed_offsets("witness", &scene.topic, 1) == [-1]
    });
    running.terminate();
    scene.load().says("0 rows");
}

#[test]
fn a_change_of_group_takes_the_positions_along_also_after_a_kill() {
    let scene = Scene::with_table(2, NUMBERED);
    let settings = [
        ("a", "at-least-once"),
        ("b", "at-least-once"),
        ("a", "at-least-once"),
        ("c", "exactly-once"),
    ];
    for (index, (group, delivery)) in settings.into_iter().enumerate() {
        scene.pipeline(
            &format!("strategy: assign, topics: [{{name: $TOPIC, partitions: [0, 1]}}], group: $TOPIC-{group}"),
            POSTGRES,
            &format!("delivery: {delivery}"),
        );
        scene.feed(10);
        if index > 0 {
            scene.run("run --until-end").expect(3).says("--to saved");
            scene.run("offsets reset --to saved").expect(0);
        }
        let (_killed, group) = (scene.start(), format!("{}-{group}", scene.topic));
        wait_until("all is committed", || {
            scene.kafka.committed_offsets(&group, &scene.topic, 2) == [10 * (index as i64 + 1); 2]
        });
    }
    scene.expect_exactly_once();
}

#[test]
fn a_rolled_folder_that_is_moved_away_with_its_checkpoint_stops_the_run() {
    let scene = Scene::new(1);
    scene.pipeline("", "kind: file, path: out, roll: true", "");
    scene.feed(10);
    scene.load();
    fs::rename(scene.path("out"), scene.path("shipped")).unwrap();
    scene.run("run --until-end").expect(3).says("--to earliest");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load().says("10 rows");
}

#[test]
fn the_way_out_of_a_lost_table_leaves_other_pipelines_sinks_and_topics_alone() {
    let scene = Scene::new(1);
    let second = format!("{}-2", scene.topic);
    scene.kafka.create_topic(&second, 1, &[]);
    scene.producer.send(&second, 0, checker::record(0, 0));
    scene.feed(1);
    scene.file(
        "x-source: &source {kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC, $TOPIC-2]}\npipelines:
- {name: one, source: *source, sink: {kind: discard}}
- {name: two, source: *source, sinks: [{kind: sqlite, path: out.db, table: t}, {kind: postgres, url: '$URL', table: '{topic}', id: pg}]}",
    );
    scene.load();
    scene.sql(&format!("DROP TABLE {}", scene.topic));
    let flags = format!(
        "--pipeline two --sink pg --topic {} --to earliest",
        scene.topic
    );
    scene
        .run("run --until-end")
        .expect(3)
        .says(&format!("`offtake offsets reset FILE {flags}`"));
    scene.run(&format!("offsets reset {flags}")).expect(0);
    scene.load();
    assert_eq!(
        [&scene.topic, &second].map(|table| scene.db().count(&format!("\"{table}\""))),
        [1, 1]
    );
    assert_eq!(scene.sqlite("SELECT count(*) FROM t"), ["2"]);
}

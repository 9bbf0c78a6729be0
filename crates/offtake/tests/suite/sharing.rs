//! Many pipelines in one process share its threads, connections and memory, and none holds another
//! up.

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene};

/// Pipelines `p0` and up, which read the scene's topic into tables `t0` and up.
fn with_pipelines(count: usize, rest: &str) -> Scene<'static> {
    let scene = Scene::new(2);
    let mut file = format!("{rest}\npipelines:\n");
    for number in 0..count {
        scene.sql(&format!("CREATE TABLE t{number} (p int, n int)"));
        file += &format!(
            "- {{name: p{number}, source: {{kind: kafka, brokers: '$BROKERS', topics: [$TOPIC], client: native}}, \
             sink: {{{POSTGRES}{number}}}}}\n"
        );
    }
    scene.file(&file);
    scene
}

#[track_caller]
fn await_all(scene: &Scene<'_>, tables: std::ops::Range<usize>) {
    for table in tables.map(|number| format!("t{number}")) {
        scene.await_rows(&table, scene.total_sent());
        assert_eq!(scene.db().count(&table), scene.total_sent());
    }
}

#[test]
fn sixty_pipelines_run_on_few_threads_descriptors_and_connections() {
    let scene = with_pipelines(60, "");
    let offtake = scene.command("run");
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 400; exec \"$@\"", "sh"]);
    let running = Process::start(limited.arg(offtake.get_program()).args(offtake.get_args()));
    scene.feed(100);
    await_all(&scene, 0..60);
    let count = |what: &str| {
        fs::read_dir(format!("/proc/{}/{what}", running.id()))
            .unwrap()
            .count()
    };
    let connections =
        "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'offtake%'";
    wait_until("what the start has needed is given back", || {
        count("task") <= 3 * 60 && count("fd") <= 4 * 60 && scene.db().count(connections) <= 20
    });
    scene.feed(100);
    await_all(&scene, 0..60);
    running.terminate().expect(0);
}

#[test]
fn pipelines_whose_tables_are_locked_take_neither_the_connections_nor_the_memory_of_the_others() {
    let scene = with_pipelines(18, "memory: 4MB");
    let running = scene.start();
    scene.feed(1);
    await_all(&scene, 0..18);
    let locker = scene.db().other_session();
    let locked: Vec<_> = (0..16).map(|number| format!("t{number}")).collect();
    locker.run(&format!(
        "BEGIN; LOCK TABLE {} IN SHARE MODE",
        locked.join(", ")
    ));
    (0..10).for_each(|_| scene.feed(500));
    await_all(&scene, 16..18);
    locker.run("COMMIT");
    await_all(&scene, 0..16);
    running.terminate().expect(0);
}

#[test]
fn idle_partitions_cause_no_writes_and_stay_leased() {
    let scene = Scene::with_table(20, NUMBERED);
    scene.feed(1);
    let _owner = scene.start();
    scene.expect_exactly_once();
    scene.sql("CREATE TABLE before AS SELECT \"partition\", CAST(xmin AS text) AS version FROM offtake_positions");
    scene.await_rows("offtake_positions WHERE lease_until < now()", 19);
    let rewritten = "offtake_positions p JOIN before USING (\"partition\") WHERE CAST(p.xmin AS text) <> version";
    assert_eq!(scene.db().count(rewritten), 1);

    scene.pipeline("topics: [{name: $TOPIC, partitions: [7]}]", POSTGRES, "");
    scene.start().await_log("standing by");
}

#[test]
fn a_partition_that_its_owner_no_longer_reads_is_free_for_another_instance() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.feed(5);
    scene.crash_at("before-commit:1");
    scene.pipeline("topics: [{name: $TOPIC, partitions: [0]}]", POSTGRES, "");
    let _owner = scene.start_reading();
    scene.pipeline("topics: [{name: $TOPIC, partitions: [1]}]", POSTGRES, "");
    let _other = scene.start_reading();
    scene.expect_exactly_once();
}

#[test]
fn a_table_that_changes_as_a_new_topic_joins_is_looked_up_again() {
    let scene = Scene::new(1);
    let (first, second) = (&scene.topic, &format!("{}x", scene.topic));
    scene.sql(&format!(
        "CREATE TABLE {first} (a int); CREATE TABLE {second} (a int)"
    ));
    scene.pipeline(
        "topics: ['^$TOPIC.*']",
        "kind: postgres, url: '$URL', table: '{topic}'",
        "",
    );
    let running = scene.start_reading();
    scene.send([r#"{"a":1,"b":1}"#]);
    scene.await_rows(first, 1);
    scene.sql(&format!("ALTER TABLE {first} ADD b int"));
    scene.kafka.create_topic(second, 1, &[]);
    running.await_log("reading 2 partitions");
    scene.send([r#"{"a":2,"b":2}"#]);
    scene.await_rows(first, 2);
    assert_eq!(
        scene.sql(&format!("SELECT b FROM {first} WHERE a = 2")),
        ["2"]
    );
}

//! A sick server is waited out, and never makes dead letters.

use std::sync::atomic::{AtomicU32, Ordering};

use offtake_testkit::{Kafka, KafkaProxy, Postgres, Process, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene};

#[test]
fn a_database_that_is_sick_is_waited_for_with_the_reason() {
    let server = Postgres::start("");
    let scene = Scene::new(2);
    scene.database.get_or_init(|| server.new_database(""));
    scene.sql(NUMBERED);
    scene.sql(
        "CREATE USER loader; GRANT CREATE ON SCHEMA public TO loader; GRANT INSERT ON t TO loader; GRANT USAGE ON t_arrival_seq TO loader;
         CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'closed for stocktaking'; END $$",
    );
    scene.pipeline("", "kind: postgres, url: '$URL?user=loader', table: t", "");
    let running = scene.start_reading();
    let ailments = [
        (
            "REVOKE INSERT ON t FROM loader",
            "permission denied",
            "GRANT INSERT ON t TO loader",
        ),
        (
            "CREATE TRIGGER sick BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION no_room()",
            "No space left",
            "DROP TRIGGER sick ON t",
        ),
        (
            "CREATE TRIGGER sick BEFORE INSERT ON t EXECUTE FUNCTION refuse()",
            "stocktaking",
            "DROP TRIGGER sick ON t",
        ),
        (
            "ALTER SEQUENCE t_arrival_seq MAXVALUE 60",
            "reached maximum value",
            "ALTER SEQUENCE t_arrival_seq NO MAXVALUE",
        ),
        (
            "ALTER USER loader SET default_transaction_read_only = on; COMMIT; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'loader'",
            "read-only",
            "ALTER USER loader RESET default_transaction_read_only",
        ),
    ];
    for (index, (cause, reason, cure)) in ailments.into_iter().enumerate() {
        let last: usize = scene.sql("SELECT last_value FROM t_arrival_seq")[0]
            .parse()
            .unwrap();
        scene.sql(&cause.replace("60", &last.max(2).to_string()));
        scene.feed(10);
        running.await_log(reason);
        assert_eq!(scene.db().count("t"), index * 20);
        scene.sql(cure);
        scene.expect_exactly_once();
    }

    scene.under_load(|| {
        server.kill();
        running.await_log("cannot connect to PostgreSQL");
        server.revive();
    });
    scene.expect_exactly_once();

    server.kill();
    scene.feed(10);
    running.terminate();
    server.revive();
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn a_broker_that_is_down_is_waited_for_and_does_not_hold_up_a_stop() {
    let kafka = Kafka::for_tests();
    let scene = Scene::on(&kafka, 2, &[]);
    scene.sql(NUMBERED);
    scene.pipeline("group: g", POSTGRES, "");
    scene.feed(50);
    let running = scene.start();
    scene.expect_exactly_once();

    kafka.kill();
    running.await_log("does not answer");
    scene
        .run("check --connect")
        .expect(1)
        .says("Connection refused");
    kafka.revive();
    scene.feed(50);
    scene.expect_exactly_once();

    kafka.kill();
    assert!(
        !running
            .terminate()
            .stderr
            .contains("not waiting any longer")
    );
    let early = scene.start();
    early.await_log("does not answer");
    kafka.revive();
    scene.feed(50);
    scene.expect_exactly_once();

    // The same positions, and another cluster with a topic of the same name.
    early.terminate();
    Kafka::shared().create_topic(&scene.topic, 2, &[]);
    std::fs::write(
        scene.path("p.yaml"),
        scene
            .read("p.yaml")
            .replace(&kafka.brokers, &Kafka::shared().brokers)
            .replace("group: g", ""),
    )
    .unwrap();
    scene
        .run("run --until-end")
        .expect(3)
        .says("belong to cluster");
}

#[test]
fn a_deleted_topic_is_waited_for_and_does_not_hold_up_a_stop() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.feed(10);
    let running = scene.start();
    scene.expect_exactly_once();
    scene.kafka.delete_topic(&scene.topic);
    running.await_log("has no topic");
    running.terminate();
    scene.run("run --until-end").expect(1).says("has no topic");
    assert_eq!(
        scene.sql("SELECT next_offset FROM offtake_positions"),
        ["10"]
    );
}

#[test]
fn a_database_that_hangs_does_not_hold_up_a_stop() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.sql("CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); END $$; CREATE TRIGGER hang BEFORE INSERT ON t EXECUTE FUNCTION hang()");
    scene.feed(10);
    let running = scene.start();
    let hung = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_until("the commit hangs", || scene.db().count(hung) == 1);
    running.terminate().says("not waiting any longer");
    scene.sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM {hung}; DROP TRIGGER hang ON t"
    ));
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn a_kafka_client_that_deadlocks_is_replaced_and_what_it_held_is_read_again() {
    let scene = Scene::new(3);
    scene.sql(NUMBERED);
    scene.pipeline("client: librdkafka", POSTGRES, "batch: {records: 100}");
    scene.feed(2000);
    let exit = Process::start(
        scene
            .command("run --until-end")
            .env("OFFTAKE_FAIL_POINT", "fetching:12:hang"),
    )
    .wait();
    exit.expect(0).says("the Kafka client hangs");
    scene.expect_exactly_once();
}

#[test]
fn a_kafka_client_whose_fetches_get_no_answer_is_replaced() {
    const FETCH: i16 = 1;
    static FETCHES: AtomicU32 = AtomicU32::new(0);
    let proxy = KafkaProxy::start(|api| {
        if api == FETCH && FETCHES.fetch_add(1, Ordering::Relaxed) == 0 {
            wait_until("another client fetches", || {
                FETCHES.load(Ordering::Relaxed) > 1
            });
        }
        None
    });
    let kafka = Kafka::start(&proxy.settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
    for (client, remark) in [
        ("native", "does not answer a fetch"),
        ("librdkafka", "not this client's fetches"),
    ] {
        FETCHES.store(0, Ordering::Relaxed);
        let scene = Scene::on(&kafka, 2, &[]);
        scene.sql(NUMBERED);
        scene.pipeline(&format!("client: {client}"), POSTGRES, "");
        scene.edit(&kafka.brokers, &proxy.address);
        scene.feed(50);
        scene.load().says(remark);
        scene.expect_exactly_once();
    }
}

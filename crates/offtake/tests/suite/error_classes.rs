//! Each error is a bad record, something to wait out, or a reason to stop.

use std::fs;
use std::process::Command;

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Kafka, KafkaProxy, Process, Proxy, wait_until};

use crate::producing::{TOPIC, output, read};
use crate::scene::{NUMBERED, POSTGRES, Scene, offtake};
use crate::several_sinks::configure;

/// Has `body` run before each row of table `t`.
pub fn trigger(body: &str) -> String {
    format!(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE f()"
    )
}

fn letters(scene: &Scene<'_>) -> Vec<String> {
    scene.sql("SELECT \"offset\" FROM offtake_dead_letters ORDER BY 1")
}

#[test]
fn an_unknown_code_is_a_bad_record_once_another_row_has_passed() {
    for refused in [0, 2, 4] {
        let raise =
            format!("IF NEW.n = {refused} THEN RAISE 'not today' USING ERRCODE = 'U0001'; END IF");
        let scene = Scene::with_table(1, &format!("{NUMBERED}; {}", trigger(&raise)));
        scene.feed(5);
        scene.load();
        assert_eq!(
            (scene.db().count("t"), letters(&scene)),
            (4, vec![refused.to_string()])
        );
    }
}

#[test]
fn what_refuses_every_row_is_waited_out() {
    let raise = |code: &str| trigger(&format!("RAISE 'out of order' USING ERRCODE = '{code}'"));
    let outgrown =
        "CREATE SEQUENCE s START 2147483648; ALTER TABLE t ADD id int DEFAULT nextval('s')";
    for (cause, reason, cure) in [
        (raise("U0001"), "out of order", "DROP TRIGGER f ON t"),
        // As when multixacts are exhausted.
        (raise("54000"), "out of order", "DROP TRIGGER f ON t"),
        (
            outgrown.to_owned(),
            "has outgrown column id",
            "ALTER TABLE t ALTER id TYPE bigint",
        ),
    ] {
        let scene = Scene::with_table(2, &format!("{NUMBERED}; {cause}"));
        scene.feed(10);
        let running = scene.start();
        running.await_log(reason);
        scene.sql(cure);
        scene.expect_exactly_once();
    }
}

#[test]
fn a_row_that_a_security_policy_refuses_is_a_dead_letter() {
    let (scene, user) = (Scene::new(1), offtake_testkit::unique("tenant"));
    scene.sql(&format!(
        "CREATE TABLE t (p int, n int PRIMARY KEY); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON t USING (true) WITH CHECK (n <> 3);
         CREATE USER {user}; GRANT ALL ON t TO {user}; GRANT CREATE ON SCHEMA public TO {user}"
    ));
    scene.pipeline(
        "",
        &format!("kind: postgres, url: '$URL?user={user}', table: t, mode: upsert"),
        "",
    );
    scene.feed(5);
    scene.load();
    assert_eq!(
        (scene.db().count("t"), letters(&scene)),
        (4, vec!["3".to_owned()])
    );
}

#[test]
fn a_batch_that_times_out_shrinks_and_later_grows_again() {
    let scene = Scene::with_table(
        1,
        &format!(
            "{NUMBERED}; {}",
            trigger("PERFORM pg_sleep(0.005) WHERE NEW.n < 600")
        ),
    );
    scene.sql(&format!(
        "ALTER DATABASE {} SET statement_timeout = '2s'",
        scene.db().name
    ));
    scene.pipeline("", POSTGRES, "batch: {records: 600, wait: 1s}");
    scene.feed(30_000);
    scene.load().says("statement timeout");
    scene.expect_exactly_once();
    let sizes =
        scene.sql("SELECT records FROM offtake_history WHERE kind = 'batch' ORDER BY from_offset");
    assert!(
        sizes[0].parse::<u32>().unwrap() < 400 && sizes.contains(&"600".to_owned()),
        "{sizes:?}"
    );
}

#[test]
fn a_silent_connection_to_postgresql_is_replaced() {
    let scene = Scene::with_table(2, NUMBERED);
    let proxy = Proxy::to(scene.db().port);
    scene.edit(
        &format!(":{}/", scene.db().port),
        &format!(":{}/", proxy.port),
    );
    scene.feed(10);
    let running = scene.start();
    scene.expect_exactly_once();
    proxy.fall_silent();
    scene.feed(10);
    running.await_log("it is replaced");
    scene.expect_exactly_once();
}

#[test]
fn a_statement_that_is_only_slow_may_finish() {
    let scene = Scene::with_table(
        1,
        &format!("{NUMBERED}; {}", trigger("PERFORM pg_sleep(35)")),
    );
    scene.feed(1);
    assert!(!scene.load().stderr.contains("replaced"));
    assert_eq!(scene.sql("SELECT arrival FROM t"), ["1"]);
}

#[test]
fn silent_connections_to_kafka_are_replaced() {
    let proxy = KafkaProxy::start(|_| None);
    let kafka = Kafka::start(&proxy.settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
    let scenes =
        [("", POSTGRES), ("group: $TOPIC", POSTGRES), ("", TOPIC)].map(|(source, sink)| {
            let scene = Scene::on(&kafka, 2, &[]);
            scene.sql(NUMBERED);
            scene.pipeline(source, sink, "");
            scene.edit(&kafka.brokers, &proxy.address);
            scene.feed(10);
            (scene.start(), scene)
        });
    let expect_all = || {
        scenes[..2]
            .iter()
            .for_each(|(_, scene)| scene.expect_exactly_once());
        let copying = &scenes[2].1;
        wait_until("all is copied", || {
            copying.judge(&output(copying, "%s")) == EXACTLY_ONCE
        });
    };
    expect_all();
    proxy.fall_silent();
    scenes.iter().for_each(|(_, scene)| scene.feed(10));
    scenes
        .iter()
        .for_each(|(running, _)| running.await_log("does not answer"));
    expect_all();
}

#[test]
fn a_restart_does_not_get_around_the_limit_of_bad_records_in_a_row() {
    for (sink, rest) in [
        (POSTGRES, ""),
        ("kind: sqlite, path: out.db, table: t", ""),
        (
            "kind: file, path: out, roll: true",
            "format: json\ndead_letters: {path: dead.jsonl}",
        ),
        (
            "kind: file, path: out.txt",
            "format: json\ndead_letters: {path: dead.jsonl}",
        ),
        (TOPIC, "format: json\ndead_letters: {topic: $TOPIC-dead}"),
    ] {
        let scene = Scene::new(1);
        scene.pipeline("", sink, &format!("error_limit: 10\n{rest}"));
        scene.feed(1);
        scene.send(["{"; 25]);
        scene.feed(1);
        scene.run("run --until-end").expect(1).says("error_limit");
        let position = scene.column("show", "partitions", "position");
        assert!(
            !scene
                .run("run --until-end")
                .expect(1)
                .says("error_limit")
                .stderr
                .contains("dead letter from")
        );
        assert_eq!(
            scene.column("show", "partitions", "position"),
            position,
            "{sink}"
        );
        scene.edit("error_limit: 10", "error_limit: 30");
        scene.load();
        scene.edit("error_limit: 30", "error_limit: 10");
        scene.send(["{"; 5]);
        scene.load();
    }
}

#[test]
fn our_tables_work_under_a_publication_of_all_tables_also_as_a_release_made_them() {
    let scene = Scene::with_table(
        1,
        &format!("{NUMBERED}; ALTER TABLE t ADD CONSTRAINT small CHECK (n < 3)"),
    );
    scene.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    for as_released in [false, true] {
        scene.feed(5);
        scene.load();
        scene.sql("ALTER TABLE t DROP CONSTRAINT small");
        for command in [
            "dead-letters replay",
            "offsets reset --to latest",
            "run --until-end",
        ] {
            for table in ["positions", "history", "dead_letters"]
                .iter()
                .filter(|_| as_released)
            {
                scene.sql(&format!(
                    "ALTER TABLE offtake_{table} REPLICA IDENTITY DEFAULT"
                ));
            }
            scene.run(command).expect(0);
        }
        assert_eq!(
            (scene.db().count("t"), letters(&scene).len()),
            (scene.total_sent(), 0)
        );
        // As pruning does.
        scene.sql("DELETE FROM offtake_history WHERE kind = 'batch'");
        scene.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (n < 8) NOT VALID");
    }
}

const POLICY: &str = r#"
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Hosted implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        Map<String, String> settings = request.configs();
        if (Long.parseLong(settings.getOrDefault("segment.bytes", "1073741824")) < 50 << 20
                || Long.parseLong(settings.getOrDefault("max.message.bytes", "0")) > 8 << 20) {
            throw new PolicyViolationException("not on this plan");
        }
    }
    public void configure(Map<String, ?> settings) {}
    public void close() {}
}"#;

#[test]
fn our_topics_are_created_without_the_settings_that_a_policy_refuses() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Hosted.java"), POLICY).unwrap();
    let mut javac = Command::new("javac");
    Process::start(
        javac
            .args(["-proc:none", "-cp", &Kafka::class_path(), "Hosted.java"])
            .current_dir(folder.path()),
    )
    .wait()
    .expect(0);
    let kafka = Kafka::start_with_plugins("create.topic.policy.class.name=Hosted", folder.path());
    let scene = Scene::on(&kafka, 1, &[]);
    scene.pipeline(
        "",
        TOPIC,
        "format: json\ndead_letters: {topic: $TOPIC-dead}",
    );
    scene.feed(3);
    scene.send(["{"]);
    scene.load();
    assert_eq!(
        (
            output(&scene, "%s").len(),
            read(&kafka, &scene, "dead", "%s").len()
        ),
        (3, 1)
    );
    scene.run("check --connect").expect(0);
}

#[test]
fn a_record_that_is_too_old_or_too_new_for_the_target_topic_is_a_bad_record() {
    let scene = Scene::new(1);
    let limits = [
        ("message.timestamp.before.max.ms", "3600000"),
        ("message.timestamp.after.max.ms", "60000"),
    ];
    scene
        .kafka
        .create_topic(&format!("{}-out", scene.topic), 1, &limits);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for (value, timestamp) in [
        ("a", now),
        ("old", now - 86_400_000),
        ("b", now),
        ("new", now + 3_000_000),
        ("c", now),
    ] {
        scene.producer.send_whole(
            &scene.topic,
            0,
            None,
            Some(value.as_bytes()),
            Some(timestamp),
        );
    }
    scene.producer.flush();
    scene.pipeline("", TOPIC, "");
    scene.run("run --until-end").expect(1).says("offset 1");
    scene.pipeline("", TOPIC, "dead_letters: {topic: $TOPIC-dead}");
    scene.load();
    assert_eq!(output(&scene, "%s"), ["a", "b", "c"]);
    assert_eq!(read(scene.kafka, &scene, "dead", "%s"), ["old", "new"]);
}

#[test]
fn commands_ride_out_a_topic_that_is_being_created() {
    let kafka = Kafka::shared();
    for words in ["doctor", "topic describe", "consume --until-end"] {
        let topic = offtake_testkit::unique("topic");
        let mut command = offtake();
        let running = Process::start(command.args(words.split(' ')).args([
            &topic,
            "--brokers",
            &kafka.brokers,
        ]));
        kafka.create_topic(&topic, 12, &[]);
        running.wait().expect(0);
    }
}

#[test]
fn a_record_that_one_sink_cannot_encode_is_a_dead_letter_or_a_row_and_not_both() {
    for point in ["between-sinks:1", "between-sinks:2"] {
        let scene = Scene::new(1);
        scene.sql("CREATE TABLE t (p int, n int); CREATE TABLE u (p int, n text)");
        configure(
            &scene,
            &[
                POSTGRES,
                &POSTGRES.replace(": t", ": u"),
                "kind: file, path: out, roll: true",
            ],
        );
        scene.send([r#"{"n":1}"#, r#"{"n":"two"}"#, r#"{"n":3}"#]);
        scene.edit("sinks:", "dead_letters: {path: dead.jsonl}\nsinks:");
        scene.crash_at(point);
        scene.load();
        assert!(scene.read("dead.jsonl").contains("two"));
        assert_eq!(scene.sql("SELECT n FROM u ORDER BY n"), ["1", "3"]);
        assert_eq!(scene.published_lines("out").len(), 2);
    }
}

#[test]
fn a_lone_row_that_waits_for_evidence_gets_it_from_a_new_partition() {
    let raise = trigger("IF NEW.p = 0 THEN RAISE 'not today' USING ERRCODE = 'U0001'; END IF");
    let scene = Scene::with_table(1, &format!("{NUMBERED}; {raise}"));
    scene.feed(1);
    let running = scene.start();
    running.await_log("not today");
    scene.grow(2);
    running.await_log("reading 2 partitions");
    scene.producer.send(&scene.topic, 1, r#"{"p":1}"#);
    scene.producer.flush();
    scene.await_rows("offtake_dead_letters", 1);
    assert_eq!(scene.sql("SELECT p FROM t"), ["1"]);
}

//! `run --until TIME`.

use offtake_testkit::{Process, Producer};

use crate::scene::{NUMBERED, POSTGRES, Scene, json};

/// 2026-01-01T00:00:00Z. Kafka goes by these times for retention, so the topics keep all.
const START_MS: i64 = 1_767_225_600_000;

fn scene_with(partitions: i32, source: &str) -> Scene<'static> {
    let kafka = offtake_testkit::Kafka::shared();
    let scene = Scene::on(kafka, partitions, &[("retention.ms", "-1")]);
    scene.sql(NUMBERED);
    scene.pipeline(source, POSTGRES, "");
    scene
}

/// Each record has its time, in seconds after the start, as `n`.
fn send(scene: &Scene<'_>, producer: &Producer, partition: i32, seconds: &[i64]) {
    for second in seconds {
        let value = format!(r#"{{"p": {partition}, "n": {second}}}"#);
        let time = Some(START_MS + second * 1000);
        producer.send_whole(&scene.topic, partition, None, Some(value.as_bytes()), time);
    }
    producer.flush();
}

fn until(second: i64) -> String {
    format!("run --json --until {}", START_MS + second * 1000)
}

fn landed(scene: &Scene<'_>) -> Vec<String> {
    scene.sql("SELECT string_agg(n::text, ' ' ORDER BY arrival) FROM t GROUP BY p ORDER BY p")
}

#[test]
fn each_partition_ends_before_its_first_record_at_the_time_and_a_later_run_goes_on() {
    for client in ["native", "librdkafka"] {
        let scene = scene_with(4, &format!("client: {client}"));
        send(&scene, &scene.producer, 0, &[1, 9, 10, 11]);
        send(&scene, &scene.producer, 1, &[2, 25, 3]);
        send(&scene, &scene.producer, 2, &[4]);
        let report = scene.run("run --json --until 2026-01-01T01:00:10+01:00");
        assert_eq!(
            json(&report.expect(0).stdout)["pipelines"][0]["complete"],
            true
        );
        assert_eq!(landed(&scene), ["1 9", "2", "4"]);
        // A time before the positions moves none of them back.
        scene.run(&until(0)).expect(0);
        scene.run(&until(20)).expect(0);
        assert_eq!(landed(&scene), ["1 9 10 11", "2", "4"]);
        scene
            .run("run --until 2999-01-01T00:00:00Z")
            .expect(0)
            .says("is in the future");
        assert_eq!(landed(&scene), ["1 9 10 11", "2 25 3", "4"]);
    }
}

#[test]
fn neither_a_transactions_marker_nor_an_aborted_record_ends_the_run() {
    for client in ["native", "librdkafka"] {
        let scene = scene_with(2, &format!("client: {client}"));
        let producer = scene.kafka.producer(&[("transactional.id", &scene.topic)]);
        for (seconds, commits) in [([1, 2], true), ([50, 51], false), ([3, 10], true)] {
            producer.begin();
            send(&scene, &producer, 0, &seconds);
            send(&scene, &producer, 1, &seconds[..1]);
            producer.end(commits);
        }
        // Markers are written after the commit is answered, and a new transaction waits for them.
        producer.begin();
        send(&scene, &producer, 1, &[4]);
        scene.run(&until(10)).expect(0);
        assert_eq!(landed(&scene), ["1 2 3", "1 3"]);
    }
}

#[test]
fn the_members_of_a_group_all_end_at_the_time() {
    let scene = scene_with(4, "group: $TOPIC");
    for partition in 0..4 {
        send(&scene, &scene.producer, partition, &[1, 2, 10, 3]);
    }
    let members = [(); 2].map(|()| Process::start(&mut scene.command(&until(10))));
    for member in members {
        member.wait().expect(0);
    }
    assert_eq!(landed(&scene), ["1 2"; 4]);
}

#[test]
fn a_file_source_and_a_time_without_a_zone_are_refused() {
    let scene = Scene::new(1);
    scene.file("name: logs\nsource: {kind: file, path: p.yaml}\nsink: {kind: stdout}");
    let refused = scene
        .run("run --until 1")
        .expect(2)
        .says("Use `--until-end`");
    assert_eq!(refused.stdout, "");
    scene
        .run("run --until 2026-01-01T00:00:00")
        .expect(2)
        .says("a time with its zone");
}

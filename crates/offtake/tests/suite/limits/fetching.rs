//! What Apache Kafka holds, and Offtake's own client will not fetch or unpack.

use std::fs::File;
use std::process::Command;

use offtake_testkit::{Kafka, Process};

use super::{MEMORY_CAP, capped, start_within};
use crate::scene::Scene;

/// A topic with one record of so many MiB, and a pipeline that reads it.
fn scene_with<'k>(kafka: &'k Kafka, codec: &str, mebibytes: u64) -> Scene<'k> {
    let scene = Scene::on(kafka, 1, &[("max.message.bytes", "200000000")]);
    let record = File::create(scene.path("record")).unwrap();
    record.set_len(mebibytes << 20).unwrap();
    let mut kcat = Command::new("kcat");
    kcat.args(["-P", "-b", &kafka.brokers, "-t", &scene.topic, "-z", codec])
        .args(["-X", "message.max.bytes=1000000000"])
        .arg(scene.path("record"));
    Process::start(&mut kcat).wait().expect(0);
    scene.pipeline("client: native", "kind: discard", "");
    scene
}

#[test]
fn records_that_are_too_large_to_fetch_or_unpack_are_refused_and_the_remedy_reads_them() {
    let kafka = Kafka::start(
        "socket.request.max.bytes=200000000\nlog.cleaner.enable=false",
        &["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
    );
    let larger_answers = "properties: {receive.message.max.bytes: 400000000}";
    for (codec, mebibytes, limit) in [("zstd", 300, "256 MiB"), ("snappy", 70, "64 MiB")] {
        let scene = scene_with(&kafka, codec, mebibytes);
        let refused = capped(&scene, "run p.yaml --until-end").expect(1);
        refused.says(limit).says("`source.client: librdkafka`");
        let remedy = format!("client: librdkafka, {larger_answers}");
        scene.pipeline(&remedy, "kind: discard", "");
        scene.load().says("from 1 record");
    }

    let scene = scene_with(&kafka, "none", 110);
    start_within(MEMORY_CAP, &scene, "run p.yaml").await_log("raise `receive.message.max.bytes`");
    scene.pipeline(larger_answers, "kind: discard", "");
    scene.load().says("from 1 record");
}

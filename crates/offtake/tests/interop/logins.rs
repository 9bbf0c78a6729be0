//! What the tests of the logins share.

use std::process::Command;

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Process, wait_until};

use crate::scene::{Scene, json, offtake};

/// A member of a group that copies the topic in transactions, so that every kind of client logs in.
pub fn configure(scene: &Scene<'_>, brokers: &str, client: &str, properties: &str) {
    scene.file(&format!(
        "name: $TOPIC\nsource: {{brokers: '{brokers}', topics: [$TOPIC], group: $TOPIC, client: {client}, properties: {{{properties}}}}}\nsink: {{kind: kafka, topic: $TOPIC-out}}"
    ));
}

/// With the variables of `environment`.
pub fn start(scene: &Scene<'_>, words: &str, environment: &[(&str, &str)]) -> Process {
    Process::start(scene.command(words).envs(environment.iter().copied()))
}

/// Copies one more record, with the fetcher that is expected.
#[track_caller]
pub fn load_one(scene: &Scene<'_>, client: &str, environment: &[(&str, &str)]) {
    let plan = json(&scene.run("check --json").expect(0).stdout);
    assert_eq!(plan["pipelines"][0]["client"], client);
    scene.feed(1);
    let exit = start(scene, "run --until-end --verbose", environment).wait();
    assert!(!exit.stderr.contains("s3cret"), "{}", exit.stderr);
    exit.expect(0).says("1 row from 1 record");
}

#[track_caller]
pub fn expect_copied_once(scene: &Scene<'_>) {
    let copies = || scene.kafka.records_held(&format!("{}-out", scene.topic), 0);
    wait_until("all is copied", || copies().len() >= scene.total_sent());
    let values = copies()
        .into_iter()
        .map(|it| String::from_utf8(it.value.unwrap()).unwrap());
    assert_eq!(scene.judge(&values.collect::<Vec<_>>()), EXACTLY_ONCE);
}

/// `topic list`, with a Java client's file.
pub fn list_topics(scene: &Scene<'_>, java_properties: &str) -> Command {
    std::fs::write(scene.path("client.properties"), java_properties).unwrap();
    let mut command = offtake();
    command
        .args(["topic", "list", "--config"])
        .arg(scene.path("client.properties"));
    command
}

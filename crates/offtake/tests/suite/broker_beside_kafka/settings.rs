//! Kafka's settings: what is described, what is accepted, and what they do to records.

use std::collections::BTreeMap;

use offtake_testkit::{Kafka, unique};
use serde_json::{Value, json};

use super::client::{call, items, word};
use super::session::{Batch, RECORD, Record, built_in, on_both};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Where a value comes from.
const BROKERS_FILE: i8 = 4;
const KAFKAS_DEFAULT: i8 = 5;

fn described(broker: &Kafka, resource_type: i8, name: &str) -> BTreeMap<String, Value> {
    let request = json!({"Resources": [{"ResourceType": resource_type, "ResourceName": name}], "IncludeSynonyms": true});
    let answer = call(broker, "DescribeConfigs", 4, &request);
    let configs = items(&answer["Results"][0]["Configs"]).iter();
    configs
        .map(|config| (word(&config["Name"]).to_owned(), config.clone()))
        .collect()
}

#[test]
fn a_topic_has_every_setting_of_kafkas_and_a_default_of_our_own_is_not_called_kafkas() {
    let (broker, topic) = (built_in(""), unique("settings"));
    let [ours, kafkas] = [&broker, Kafka::shared()].map(|broker| {
        broker.create_topic(
            &topic,
            1,
            &[
                ("min.cleanable.dirty.ratio", "0"),
                ("cleanup.policy", "compact, delete"),
            ],
        );
        described(broker, TOPIC, &topic)
    });
    assert!(ours.keys().eq(kafkas.keys()));
    let unlike: Vec<_> = ours
        .keys()
        .filter(|name| ours[*name] != kafkas[*name])
        .collect();
    // Kafka's controller sets the last for the whole cluster, to its default.
    assert_eq!(
        unlike,
        [
            "file.delete.delay.ms",
            "flush.messages",
            "min.insync.replicas"
        ]
    );
    for name in &unlike[..2] {
        let (ours, kafkas) = (&ours[*name], &kafkas[*name]["Synonyms"][0]);
        let in_force =
            json!({"Name": kafkas["Name"], "Value": ours["Value"], "Source": BROKERS_FILE});
        assert_eq!(
            (&ours["ConfigSource"], &ours["Synonyms"]),
            (&json!(BROKERS_FILE), &json!([in_force, kafkas]))
        );
    }
    let all: Vec<_> = kafkas
        .iter()
        .map(|(name, config)| (name.as_str(), word(&config["Value"])))
        .collect();
    broker.create_topic("copy", 1, &all);
    assert!(
        described(&broker, TOPIC, "copy")
            .iter()
            .all(|(name, config)| config["Value"] == kafkas[name]["Value"])
    );
}

#[test]
fn the_broker_says_what_and_where_it_is_and_calls_only_kafkas_defaults_defaults() {
    let broker = built_in("num.partitions=3");
    let (ours, kafkas) = (
        described(&broker, BROKER, "1"),
        described(Kafka::shared(), BROKER, "1"),
    );
    for (name, value) in [
        ("node.id", "1"),
        ("listeners", &format!("PLAINTEXT://{}", broker.brokers)),
        ("log.dirs", broker.data().to_str().unwrap()),
        ("num.partitions", "3"),
    ] {
        assert_eq!(
            (word(&ours[name]["Value"]), &ours[name]["ConfigSource"]),
            (value, &json!(BROKERS_FILE))
        );
        assert_eq!(ours[name]["ConfigType"], kafkas[name]["ConfigType"]);
    }
    let mut compared = 0;
    for (name, ours) in ours
        .iter()
        .filter(|(_, ours)| ours["ConfigSource"] == KAFKAS_DEFAULT)
    {
        if let Some(kafkas) = kafkas
            .get(name)
            .filter(|kafkas| kafkas["ConfigSource"] == KAFKAS_DEFAULT)
        {
            assert_eq!(ours["Value"], kafkas["Value"], "{name}");
            compared += 1;
        }
    }
    assert!(compared > 40, "{compared}");
}

#[test]
fn the_changes_that_kafka_accepts_are_accepted_and_those_that_it_refuses_are_refused() {
    let (set, delete, append) = (0, 1, 2);
    let answers = on_both(|session| {
        let topic = session.name.clone();
        session.broker.create_topic(&topic, 1, &[]);
        let mut change = |resource_type: i8, name: &str, steps: &[(&str, i8, &str)]| {
            let steps =
                steps.iter().map(|(name, step, value)| json!({"Name": name, "ConfigOperation": step, "Value": value}));
            let resource = json!({"ResourceType": resource_type, "ResourceName": name, "Configs": steps.collect::<Value>()});
            session.ask(
                "IncrementalAlterConfigs",
                1,
                json!({"Resources": [resource], "ValidateOnly": true}),
            );
        };
        change(
            TOPIC,
            &topic,
            &[
                ("message.format.version", delete, ""),
                ("retention.ms", set, "1"),
            ],
        );
        change(
            BROKER,
            "1",
            &[("leader.replication.throttled.rate", delete, "")],
        );
        change(
            TOPIC,
            &topic,
            &[("segment.ms", set, "1"), ("segment.ms", delete, "")],
        );
        change(TOPIC, &topic, &[("segment.ms", append, "1")]);
        change(
            TOPIC,
            &topic,
            &[("follower.replication.throttled.replicas", append, "0:1")],
        );
        for (name, values) in [
            ("compression.type", &["uncompressed", "zstd", "none"][..]),
            ("compression.gzip.level", &["-1", "0", "9", "10"]),
            ("compression.lz4.level", &["0", "17", "18"]),
            ("compression.zstd.level", &["-131072", "22", "23"]),
            ("retention.bytes", &["-5", "x"]),
            ("segment.index.bytes", &["3", "4"]),
            ("index.interval.bytes", &["-1", "0"]),
            ("preallocate", &["TRUE", "yes"]),
            ("local.retention.ms", &["-3", "999999999999"]),
            (
                "leader.replication.throttled.replicas",
                &["*", "", "0:1,1:1", "0"],
            ),
            ("remote.storage.enable", &["false", "true"]),
            ("max.decompressed.message.bytes", &["0", "1"]),
            ("message.format.version", &["3.0"]),
        ] {
            values
                .iter()
                .for_each(|value| change(TOPIC, &topic, &[(name, set, value)]));
        }
    });
    assert_eq!(answers[0]["Responses"][0]["ErrorCode"], 0);
}

#[test]
fn a_topics_codec_and_time_are_given_to_its_batches() {
    const CODECS: [&str; 6] = ["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"];
    const ATTRIBUTES_AT: usize = 22;
    let answers = on_both(|session| {
        for codec in CODECS {
            let topic = format!("{}-{codec}", session.name);
            let settings = [
                ("compression.type", codec),
                ("message.timestamp.type", "LogAppendTime"),
            ];
            session.broker.create_topic(&topic, 1, &settings);
            let mut attributes = Vec::new();
            for (offset, is_gzipped) in [(0, false), (2, true)] {
                session.produce(
                    12,
                    &topic,
                    0,
                    &Batch {
                        is_gzipped,
                        ..Batch::of(&[RECORD; 2])
                    },
                );
                let topics = json!([{"Topic": topic, "Partitions": [{"FetchOffset": offset, "PartitionMaxBytes": 1}]}]);
                let answer = call(session.broker, "Fetch", 12, &json!({"Topics": topics}));
                attributes.push(
                    answer["Responses"][0]["Partitions"][0]["Records"][ATTRIBUTES_AT].clone(),
                );
            }
            let values = session
                .broker
                .records_held(&topic, 0)
                .into_iter()
                .map(|record| record.value);
            session.note(
                codec,
                &json!({"attributes": attributes, "values": values.collect::<Vec<_>>()}),
            );
        }
    });
    let attributes: Value = answers
        .iter()
        .filter_map(|answer| answer.get("attributes"))
        .cloned()
        .collect();
    assert_eq!(
        attributes,
        json!([[8, 8], [9, 9], [10, 10], [11, 11], [12, 12], [8, 9]])
    );
}

#[test]
fn a_compressed_record_is_held_to_the_topics_limit() {
    let broker = built_in("");
    for broker in [&broker, Kafka::shared()] {
        let name = unique("limited");
        broker.create_topic(&name, 1, &[("max.decompressed.message.bytes", "50")]);
        let codes = [(43, true), (44, true), (44, false)].map(|(value_bytes, is_gzipped)| {
            let batch = Batch {
                is_gzipped,
                ..Batch::of(&[Record {
                    value_bytes,
                    ..RECORD
                }])
            };
            let data = json!([{"Name": name, "PartitionData": [{"Records": batch.encode()}]}]);
            let answer = call(
                broker,
                "Produce",
                12,
                &json!({"Acks": -1, "TimeoutMs": 30_000, "TopicData": data}),
            );
            answer["Responses"][0]["PartitionResponses"][0]["ErrorCode"].clone()
        });
        let invalid_record = 87;
        assert_eq!(codes, [0, invalid_record, 0]);
    }
}

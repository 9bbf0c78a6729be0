//! Which requests and versions are served, and what is said of the cluster, its topics and what it
//! lacks.

use std::ops::RangeInclusive;

use offtake_testkit::Kafka;
use serde_json::{Value, json};

use super::client::{api, call, filled, items};
use super::session::{Batch, RECORD, Record, built_in, on_both};

/// Share groups' state, which only brokers send to each other.
const BETWEEN_BROKERS: RangeInclusive<i64> = 83..=87;
const UNSUPPORTED_VERSION: &str = r#""ErrorCode":35"#;

fn api_versions(broker: &Kafka) -> Value {
    call(
        broker,
        "ApiVersions",
        4,
        &json!({"ClientSoftwareName": "test", "ClientSoftwareVersion": "1"}),
    )
}

#[test]
fn each_api_and_feature_that_we_advertise_has_the_versions_that_kafka_gives_it() {
    let (ours, kafkas) = (api_versions(&built_in("")), api_versions(Kafka::shared()));
    for (list, at_least) in [
        ("ApiKeys", 55),
        ("SupportedFeatures", 3),
        ("FinalizedFeatures", 3),
    ] {
        let unlike: Vec<_> = items(&ours[list])
            .iter()
            .filter(|ours| !items(&kafkas[list]).contains(ours))
            .collect();
        assert!(
            unlike.is_empty() && items(&ours[list]).len() >= at_least,
            "{list}: {unlike:?}"
        );
    }
}

#[test]
fn every_version_of_every_request_that_kafka_takes_from_clients_is_answered() {
    let broker = built_in("");
    let advertised = api_versions(&broker)["ApiKeys"].take();
    let telemetry = [71, 72].map(|key| json!({"ApiKey": key, "MinVersion": 0, "MaxVersion": 0}));
    for range in items(&api_versions(Kafka::shared())["ApiKeys"])
        .iter()
        .chain(&telemetry)
    {
        let [key, oldest, newest] =
            ["ApiKey", "MinVersion", "MaxVersion"].map(|name| range[name].as_i64().unwrap());
        let name = api(&range["ApiKey"]);
        // Kafka advertises three versions of Produce that it does not take.
        let oldest = if name == "Produce" { 3 } else { oldest };
        for version in (oldest..=newest).filter(|_| !BETWEEN_BROKERS.contains(&key)) {
            let mut request = filled(name, version);
            if name == "Produce" {
                request["Acks"] = json!(1);
            }
            let answer = call(&broker, name, version, &request).to_string();
            let is_refused = answer.contains(UNSUPPORTED_VERSION);
            assert!(
                is_refused || items(&advertised).contains(range),
                "{name} v{version}: {answer}"
            );
        }
    }
}

#[test]
fn what_we_lack_gets_the_error_that_one_kafka_without_security_gives() {
    let answers = on_both(|session| {
        let topic = session.name.clone();
        session.broker.create_topic(&topic, 2, &[]);
        let acl = json!({"ResourceType": 2, "ResourceName": topic, "Principal": "User:a", "Host": "*", "Operation": 3, "PermissionType": 3});
        let filter = json!({"ResourceTypeFilter": 1, "Operation": 1, "PermissionType": 1});
        let moves = [
            (0, json!([1])),
            (1, json!(null)),
            (1, json!([2])),
            (7, json!([1])),
        ]
        .map(|(index, replicas)| json!({"PartitionIndex": index, "Replicas": replicas}));
        let quota = json!({"Entity": [{"EntityType": "user", "EntityName": topic}], "Ops": [{"Key": "producer_byte_rate", "Remove": true}]});
        for (api, version, request) in [
            ("SaslHandshake", 1, json!({"Mechanism": "PLAIN"})),
            ("SaslAuthenticate", 2, json!({})),
            ("DescribeAcls", 3, filter.clone()),
            ("CreateAcls", 3, json!({"Creations": [acl]})),
            ("DeleteAcls", 3, json!({"Filters": [filter]})),
            ("RenewDelegationToken", 2, json!({})),
            ("ExpireDelegationToken", 2, json!({})),
            ("DescribeDelegationToken", 3, json!({})),
            (
                "DescribeUserScramCredentials",
                0,
                json!({"Users": [{"Name": topic}]}),
            ),
            (
                "AlterUserScramCredentials",
                0,
                json!({"Deletions": [{"Name": topic, "Mechanism": 1}]}),
            ),
            (
                "DescribeClientQuotas",
                1,
                json!({"Components": [{"EntityType": "user", "Match": topic}]}),
            ),
            ("AlterClientQuotas", 1, json!({"Entries": [quota]})),
            (
                "ElectLeaders",
                2,
                json!({"TopicPartitions": [{"Topic": topic, "Partitions": [0, 9]}]}),
            ),
            (
                "AlterPartitionReassignments",
                1,
                json!({"Topics": [{"Name": topic, "Partitions": moves}]}),
            ),
            ("ListPartitionReassignments", 0, json!({})),
            (
                "AlterReplicaLogDirs",
                2,
                json!({"Dirs": [{"Path": "/other", "Topics": [{"Name": topic, "Partitions": [0]}]}]}),
            ),
            (
                "UpdateFeatures",
                1,
                json!({"FeatureUpdates": [{"Feature": "none", "MaxVersionLevel": 1}], "ValidateOnly": true}),
            ),
            (
                "UpdateFeatures",
                1,
                json!({"FeatureUpdates": [{"Feature": "group.version", "MaxVersionLevel": 1}], "ValidateOnly": true}),
            ),
            (
                "FindCoordinator",
                6,
                json!({"KeyType": 9, "CoordinatorKeys": ["g"]}),
            ),
        ] {
            session.ask(api, version, request);
        }
        session.note(
            "CreateDelegationToken",
            &call(session.broker, "CreateDelegationToken", 3, &json!({}))["ErrorCode"],
        );
    });
    let illegal_sasl_state = 34;
    assert_eq!(answers[0]["ErrorCode"], illegal_sasl_state);
}

#[test]
fn the_cluster_and_its_topics_are_described_as_by_kafka() {
    on_both(|session| {
        let [first, second, missing] = ["a", "b", "c"].map(|end| format!("{}{end}", session.name));
        session.broker.create_topic(&first, 1, &[]);
        session.broker.create_topic(&second, 3, &[]);
        for (version, is_asked) in [(8, true), (10, false), (13, true)] {
            let asked = json!({
                "Topics": [{"Name": first}],
                "IncludeClusterAuthorizedOperations": is_asked,
                "IncludeTopicAuthorizedOperations": is_asked,
            });
            session.ask("Metadata", version, asked);
        }
        for endpoint_type in [1, 2, 7] {
            let asked =
                json!({"EndpointType": endpoint_type, "IncludeClusterAuthorizedOperations": true});
            session.ask("DescribeCluster", 2, asked);
        }
        let names = [&second, &first].map(|name| json!({"Name": name}));
        let cursor = |topic, index| json!({"TopicName": topic, "PartitionIndex": index});
        for (limit, cursor) in [
            (9, json!(null)),
            (1, json!(null)),
            (2, json!(null)),
            (1, cursor(&second, 1)),
            (9, cursor(&second, 2)),
        ] {
            let asked = json!({"Topics": names, "ResponsePartitionLimit": limit, "Cursor": cursor});
            session.ask("DescribeTopicPartitions", 0, asked);
        }
        session.ask(
            "DescribeTopicPartitions",
            0,
            json!({"Topics": [{"Name": missing}, {"Name": "a b"}]}),
        );
        session.ask(
            "DescribeTopicPartitions",
            0,
            json!({"Topics": [{"Name": first}], "Cursor": cursor(&second, 0)}),
        );
        session.ask("ListConfigResources", 1, json!({"ResourceTypes": [4]}));
        session.ask("ListConfigResources", 1, json!({"ResourceTypes": [99]}));
        let twice = json!({"Name": missing, "NumPartitions": 1, "ReplicationFactor": 1});
        session.ask(
            "CreateTopics",
            7,
            json!({"Topics": [twice, twice], "timeoutMs": 30_000}),
        );

        let id = call(session.broker, "DescribeCluster", 2, &json!({}))["ClusterId"].take();
        for (cluster, node) in [
            (&id, 1),
            (&id, 2),
            (&json!("other"), 1),
            (&id, -1),
            (&json!(null), 1),
            (&json!(null), -1),
        ] {
            let asked = json!({"ClientSoftwareName": "a", "ClientSoftwareVersion": "1", "ClusterId": cluster, "NodeId": node});
            session.note(
                "ApiVersions for one node",
                &call(session.broker, "ApiVersions", 5, &asked)["ErrorCode"],
            );
        }
    });
}

#[test]
fn every_version_writes_finds_and_reads_the_same_records() {
    let answers = on_both(|session| {
        let topic = session.name.clone();
        session.broker.create_topic(&topic, 1, &[]);
        for version in 3..=13 {
            session.produce(version, &topic, 0, &Batch::of(&[RECORD]));
        }
        session.produce(13, "no-such-topic", 0, &Batch::of(&[RECORD]));
        for (version, timestamp) in
            (1..=11).flat_map(|version| [-1, -2, -4, -5, -6].map(|timestamp| (version, timestamp)))
        {
            let topics = json!([{"Name": topic, "Partitions": [{"Timestamp": timestamp}]}]);
            session.ask(
                "ListOffsets",
                version,
                json!({"ReplicaId": -1, "Topics": topics}),
            );
        }
        for version in 4..=18 {
            let partitions = json!([{"FetchOffset": 2, "PartitionMaxBytes": 9999}]);
            let topics = json!([{"Topic": topic, "TopicId": session.topic_id(&topic), "Partitions": partitions}]);
            let answer = call(session.broker, "Fetch", version, &json!({"Topics": topics}));
            let read = &answer["Responses"][0]["Partitions"][0];
            session.note(
                "Fetch",
                &json!([
                    read["ErrorCode"],
                    read["HighWatermark"],
                    items(&read["Records"]).len()
                ]),
            );
        }
    });
    assert_eq!(answers.last(), Some(&json!([0, 11, 9 * 79])));
}

#[test]
fn the_faulty_records_of_a_batch_are_named() {
    const KEYLESS: Record = Record {
        has_key: false,
        ..RECORD
    };
    let answers = on_both(|session| {
        let topic = session.name.clone();
        session
            .broker
            .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
        let hundred: Vec<_> = (0..100)
            .map(|index| if index % 10 == 3 { KEYLESS } else { RECORD })
            .collect();
        let ahead = Record {
            ahead_ms: 1 << 40,
            ..RECORD
        };
        for records in [
            &hundred[..],
            &[RECORD, ahead],
            &[KEYLESS, RECORD, ahead],
            &[RECORD],
        ] {
            for is_gzipped in [false, true] {
                session.produce(
                    13,
                    &topic,
                    0,
                    &Batch {
                        is_gzipped,
                        ..Batch::of(records)
                    },
                );
            }
        }
    });
    let named = items(&answers[0]["RecordErrors"])
        .iter()
        .map(|error| error["BatchIndex"].as_i64().unwrap());
    assert_eq!(
        named.collect::<Vec<_>>(),
        (3..100).step_by(10).collect::<Vec<_>>()
    );
}

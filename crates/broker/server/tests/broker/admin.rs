//! Topics, settings and starting a broker.

use kafka_protocol::messages::*;
use offtake_broker::{
    Config, Error, TopicSpec, check_address, check_setting, check_topic_setting, start,
};

use crate::client::{Client, Code, Producer, checked, fetch_request, msg, text};
use crate::rig::{Rig, TOPIC};

fn setting(client: &mut Client, name: &str) -> String {
    let resource = msg!(describe_configs_request::DescribeConfigsResource {
        resource_type: 2,
        resource_name: text(TOPIC),
        configuration_keys: Some(vec![text(name)])
    });
    let response = client.call(
        4,
        &msg!(DescribeConfigsRequest {
            resources: vec![resource]
        }),
    );
    response.results[0].configs[0]
        .value
        .as_ref()
        .unwrap()
        .to_string()
}

pub fn alter(client: &mut Client, name: &str, operation: i8, value: &str) -> Result<(), Code> {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = msg!(AlterableConfig {
        name: text(name),
        config_operation: operation,
        value: Some(text(value))
    });
    let resource = msg!(AlterConfigsResource {
        resource_type: 2,
        resource_name: text(TOPIC),
        configs: vec![config]
    });
    checked(
        client
            .call(
                1,
                &msg!(IncrementalAlterConfigsRequest {
                    resources: vec![resource]
                }),
            )
            .responses[0]
            .error_code,
    )
}

fn metadata(
    client: &mut Client,
    name: &str,
    may_create: bool,
) -> metadata_response::MetadataResponseTopic {
    let topics = vec![msg!(metadata_request::MetadataRequestTopic {
        name: Some(text(name))
    })];
    client
        .call(
            12,
            &msg!(MetadataRequest {
                topics: Some(topics),
                allow_auto_topic_creation: may_create
            }),
        )
        .topics
        .remove(0)
}

#[test]
fn broker_settings_take_precedence_as_in_kafka() {
    let retention = [
        ("log.retention.hours", "1"),
        ("log.retention.minutes", "2"),
        ("log.retention.ms", "3"),
    ];
    let roll = [
        ("log.roll.hours", "1"),
        ("log.segment.ms", "120000"),
        ("log.roll.ms", "3"),
    ];
    for (count, expected) in ["604800000", "3600000", "120000", "3"]
        .into_iter()
        .enumerate()
    {
        let rig = Rig::with(&[&retention[..count], &roll[..count]].concat());
        assert_eq!(
            ["retention.ms", "segment.ms"].map(|name| setting(&mut rig.client(), name)),
            [expected; 2]
        );
    }
    assert_eq!(
        setting(
            &mut Rig::with(&[("log.retention.hours", "-1")]).client(),
            "retention.ms"
        ),
        "-1"
    );
}

#[test]
fn a_topics_settings_change_while_running_and_last() {
    let rig = Rig::new();
    let mut client = rig.client();
    alter(&mut client, "max.message.bytes", 0, "70").unwrap();
    alter(&mut client, "cleanup.policy", 2, "compact").unwrap();
    assert_eq!(client.put(0, "value"), Err(Code::MessageTooLarge));
    assert_eq!(
        alter(&mut client, "segment.bytes", 0, "100"),
        Err(Code::InvalidConfig)
    );
    let rig = rig.after_power_cut(0);
    let mut client = rig.client();
    assert_eq!(setting(&mut client, "cleanup.policy"), "delete,compact");
    alter(&mut client, "max.message.bytes", 1, "").unwrap();
    assert_eq!(client.put(0, "value"), Ok(0));
}

#[test]
fn a_wrong_setting_or_address_is_explained() {
    let explain = |name, value| check_setting(name, value).unwrap_err().to_string();
    assert!(explain("retention.ms", "1").ends_with("did you mean `log.retention.ms`?"));
    assert!(explain("num.partition", "1").ends_with("did you mean `num.partitions`?"));
    assert!(
        explain("log.segment.bytes", "1kb").ends_with("a whole number from 1048576 to 2147483647")
    );
    assert!(
        check_topic_setting("log.roll.ms", "1")
            .unwrap_err()
            .to_string()
            .ends_with("`segment.ms`?")
    );
    assert_eq!(check_address("[::1]:9092").unwrap(), ("::1", 9092));
    assert!(
        [
            "9092",
            "::1",
            ":9092",
            "host:99999",
            "PLAINTEXT://host:9092"
        ]
        .iter()
        .all(|bad| check_address(bad).is_err())
    );
}

#[test]
fn a_topic_is_created_on_first_use_only_if_both_sides_allow_it() {
    let rig = Rig::with(&[("num.partitions", "3")]);
    assert_eq!(
        checked(metadata(&mut rig.client(), "new", false).error_code),
        Err(Code::UnknownTopicOrPartition)
    );
    assert_eq!(metadata(&mut rig.client(), "new", true).partitions.len(), 3);
    let rig = Rig::with(&[("auto.create.topics.enable", "false")]);
    assert_eq!(
        checked(metadata(&mut rig.client(), "new", true).error_code),
        Err(Code::UnknownTopicOrPartition)
    );
}

#[test]
fn unfit_topics_are_refused() {
    let rig = Rig::new();
    let mut client = rig.client();
    for name in ["", ".", "..", "../up", "a/b", "a b", &"x".repeat(250)] {
        assert_eq!(
            client.create_topic(name, 1),
            Err(Code::InvalidTopicException),
            "{name}"
        );
    }
    assert_eq!(client.create_topic(TOPIC, 1), Err(Code::TopicAlreadyExists));
    assert_eq!(
        [0, i32::MAX].map(|count| client.create_topic("new", count)),
        [Err(Code::InvalidPartitions); 2]
    );
}

#[test]
fn a_recreated_topic_has_a_new_id_no_records_and_no_offsets() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.put(0, "old").unwrap();
    client.commit("group", None, 1).unwrap();
    let old_id = metadata(&mut client, TOPIC, false).topic_id;
    client.delete_topic(TOPIC).unwrap();
    client.create_topic(TOPIC, 1).unwrap();
    let rig = rig.after_power_cut(0);
    let mut client = rig.client();
    let fetches = [old_id, metadata(&mut client, TOPIC, false).topic_id].map(|id| {
        let mut request = fetch_request(0, 0);
        request.topics[0].topic_id = id;
        checked(client.call(13, &request).responses[0].partitions[0].error_code)
    });
    assert_eq!(fetches, [Err(Code::UnknownTopicId), Ok(())]);
    assert_eq!(
        (client.read(0), client.committed("group")),
        (vec![], Ok(-1))
    );
}

#[test]
fn clients_cannot_change_the_internal_topic() {
    let rig = Rig::new();
    let mut client = rig.client();
    let internal = metadata(&mut client, "__consumer_offsets", false);
    assert!(internal.is_internal);
    let mut request = Producer::plain().request(0, "value");
    request.topic_data[0].name = internal.name.unwrap();
    client.send(11, &request);
    assert_eq!(client.produced(), Err(Code::InvalidTopicException));
    assert_eq!(
        client.delete_topic("__consumer_offsets"),
        Err(Code::InvalidTopicException)
    );
}

#[test]
fn a_data_folder_serves_one_broker_at_a_time_and_keeps_its_cluster_id() {
    let dir = tempfile::tempdir().unwrap();
    let config = Config {
        listen: "127.0.0.1:0".to_owned(),
        advertise: Some("edge.example:1234".to_owned()),
        ..Config::new(dir.path().join("new/folder"))
    };
    let describe = |address| Client::connect(address).call(2, &DescribeClusterRequest::default());
    let first = start(config.clone()).unwrap();
    let before = describe(first.address());
    assert_eq!(
        (before.brokers[0].host.as_str(), before.brokers[0].port),
        ("edge.example", 1234)
    );
    assert!(
        matches!(start(config.clone()), Err(Error::Locked { address, .. }) if address == Some(first.address()))
    );
    first.stop().unwrap();
    assert_eq!(describe(start(config).unwrap().address()), before);
}

#[test]
fn a_sample_is_loaded_once_and_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let sample = dir.path().join("sample.txt");
    let topic = TopicSpec {
        name: TOPIC.to_owned(),
        sample: Some(sample.clone()),
        ..TopicSpec::default()
    };
    let config = Config {
        listen: "127.0.0.1:0".to_owned(),
        topics: vec![topic],
        ..Config::new(dir.path().join("data"))
    };
    let refusal = || start(config.clone()).err().unwrap().to_string();
    assert!(refusal().contains("cannot read"));
    std::fs::write(&sample, "line\n".repeat(300_000)).unwrap();
    assert!(refusal().contains("max.message.bytes"));
    std::fs::write(&sample, "one\r\n\ntwo").unwrap();
    for _ in 0..2 {
        let broker = start(config.clone()).unwrap();
        assert_eq!(Client::connect(broker.address()).values(0), ["one", "two"]);
    }
}

#[test]
fn only_a_setting_that_promises_another_copy_is_refused() {
    let rig = Rig::new();
    let mut client = rig.client();
    for (name, value) in [
        ("min.insync.replicas", "2"),
        ("remote.storage.enable", "true"),
    ] {
        assert_eq!(alter(&mut client, name, 0, value), Err(Code::InvalidConfig));
    }
    let refusal = check_topic_setting("remote.storage.enable", "true")
        .unwrap_err()
        .to_string();
    assert!(refusal.ends_with("has no tiered storage"));
    assert_eq!(
        alter(
            &mut client,
            "leader.replication.throttled.replicas",
            0,
            "0:x"
        ),
        Err(Code::InvalidConfig)
    );
    for (operation, value) in [(2, "0:1, 1:1"), (2, "1:1,2:1"), (3, "0:1")] {
        alter(
            &mut client,
            "leader.replication.throttled.replicas",
            operation,
            value,
        )
        .unwrap();
    }
    assert_eq!(
        setting(
            &mut rig.restarted().client(),
            "leader.replication.throttled.replicas"
        ),
        "1:1,2:1"
    );
}

#[test]
fn kafkas_internal_segment_size_takes_the_place_of_the_ordinary_one() {
    let rig = Rig::new();
    let mut client = rig.client();
    let value = "v".repeat(2000);
    alter(&mut client, "internal.segment.bytes", 0, "1024").unwrap();
    assert_eq!(setting(&mut client, "internal.segment.bytes"), "1024");
    assert_eq!(client.put(0, &value), Err(Code::RecordListTooLarge));
    alter(&mut client, "internal.segment.bytes", 1, "").unwrap();
    assert_eq!(client.put(0, &value), Ok(0));
}

#[test]
fn a_request_for_the_settings_of_too_many_names_is_refused() {
    let rig = Rig::new();
    let names = || (0..10_001).map(|number| format!("n{number}"));
    let topic = |name: String| {
        msg!(create_topics_request::CreatableTopic {
            name: text(&name),
            num_partitions: 1,
            replication_factor: 1
        })
    };
    let created = rig.client().call(
        7,
        &msg!(CreateTopicsRequest {
            topics: names().map(topic).collect(),
            validate_only: true
        }),
    );
    assert_eq!(
        checked(created.topics[0].error_code),
        Err(Code::PolicyViolation)
    );
    let group = |name: String| {
        msg!(describe_configs_request::DescribeConfigsResource {
            resource_type: 32,
            resource_name: text(&name)
        })
    };
    let described = rig.client().call(
        4,
        &msg!(DescribeConfigsRequest {
            resources: names().map(group).collect()
        }),
    );
    assert_eq!(
        checked(described.results[0].error_code),
        Err(Code::InvalidRequest)
    );
}

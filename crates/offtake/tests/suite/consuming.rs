//! `consume` with schemas and `--count`, and `group`.

use std::fs;

use serde_json::json;

use crate::formats::{PAYMENT, framed, payment, registry};
use crate::producing::tool;
use crate::scene::{Scene, json, lines};

const PROTO: &str = "syntax = 'proto3'; message M { int32 n = 1; }";

#[test]
fn count_ends_without_more_records_and_a_group_goes_on_with_the_next() {
    let scene = Scene::new(2);
    scene.feed(5);
    let consume = |options: &str| {
        lines(
            &tool(&scene, &format!("consume $TOPIC {options}"), "")
                .expect(0)
                .stdout,
        )
    };
    assert_eq!(consume("--count 10").len(), 10);
    assert_eq!(consume("--count 99 --until-end").len(), 10);
    let parts = ["--count 3", "--count 4", "--until-end"]
        .map(|end| consume(&format!("--group $TOPIC {end}")));
    assert_eq!(parts.each_ref().map(Vec::len), [3, 4, 3]);
    assert_eq!(
        scene.judge(&parts.concat()),
        offtake_testkit::checker::EXACTLY_ONCE
    );
}

#[test]
fn a_registry_decodes_keys_and_values_of_each_format() {
    let scene = Scene::new(1);
    let (address, _) = registry(json!({
        "/schemas/ids/1": {"schema": payment().to_string()},
        "/schemas/ids/2": {"schema": PROTO, "schemaType": "PROTOBUF"},
        "/schemas/ids/3": {"schema": "\"int\""},
    }));
    let (key, value) = (framed(3, b"\x04"), framed(1, PAYMENT));
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(&key), Some(&value), None);
    scene.send([framed(2, b"\x00\x08\x07"), b"plain".into(), framed(9, b"")]);
    let consume = |password: &str, options: &str| {
        let words = format!("consume $TOPIC --registry http://ada:{password}@{address} {options}");
        let exit = tool(&scene, &words, "");
        assert!(!exit.stderr.contains(password), "{}", exit.stderr);
        exit
    };
    let values = lines(&consume("s3cret", "--count 3").expect(0).stdout);
    assert!(
        values[0].starts_with(r#"{"id":1,"price":-0.33,"#),
        "{values:?}"
    );
    assert_eq!(values[1..], [r#"{"n":7}"#, "plain"]);
    let record = json(&consume("s3cret", "--count 1 --json").expect(0).stdout);
    assert_eq!([&record["key"], &record["value"]], ["2", &values[0]]);
    consume("s3cret", "--until-end")
        .expect(1)
        .says("offset 3")
        .says("1 record could not be decoded");
    consume("wr0ng", "--until-end")
        .expect(1)
        .says("refuses the login");
}

#[test]
fn a_schema_file_decodes_without_a_registry() {
    let scene = Scene::new(1);
    fs::write(scene.path("m.proto"), PROTO).unwrap();
    fs::write(scene.path("p.avsc"), payment().to_string()).unwrap();
    scene.send([b"\x08\x07".into(), framed(1, PAYMENT)]);
    let consume = |options: &str| tool(&scene, &format!("consume $TOPIC --count 1 {options}"), "");
    assert_eq!(consume("--schema m.proto").expect(0).stdout, "{\"n\":7}\n");
    let exit = consume("--schema p.avsc --framed --from 1").expect(0);
    assert_eq!(json(&exit.stdout)["id"], 1);
    consume("--format avro").expect(2).says("--registry URL");
}

#[test]
fn a_group_is_listed_and_described_with_its_members_offsets_and_lag() {
    let scene = Scene::new(2);
    let describe = || {
        json(
            &tool(&scene, "group describe $TOPIC --json", "")
                .expect(0)
                .stdout,
        )
    };
    tool(&scene, "group describe $TOPIC", "")
        .expect(1)
        .says("has no group");
    scene.feed(10);
    let loader = scene.kafka.loader(&scene.topic, &scene.topic);
    loader.take(20);
    let group = describe();
    assert_eq!(
        json!([
            group["state"],
            group["lag"],
            group["members"][0]["client_id"]
        ]),
        json!(["Stable", 0, "old-loader"])
    );
    assert_eq!(
        group["partitions"][1]["member_id"],
        group["members"][0]["member_id"]
    );
    drop(loader);

    scene
        .kafka
        .commit_offsets(&scene.topic, &scene.topic, &[7, 4]);
    let line = &describe()["partitions"][1];
    assert_eq!(
        json!([
            line["partition"],
            line["offset"],
            line["end"],
            line["lag"],
            line["member_id"]
        ]),
        json!([1, 4, 10, 6, null])
    );
    let text = tool(&scene, "group describe $TOPIC", "").expect(0).stdout;
    assert!(text.contains("Empty, 0 members, lag 9"), "{text}");
    let listed = tool(&scene, "group list", "").expect(0).stdout;
    let row = [&scene.topic, "Empty", "0", "9", &scene.topic];
    assert!(
        listed.lines().any(|line| line.split_whitespace().eq(row)),
        "{listed}"
    );
}

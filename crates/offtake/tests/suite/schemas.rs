//! Schemas as serializers and registries really give them, and their way through steps.

use std::fs;

use serde_json::json;

use crate::formats::{framed, registry, scene};
use crate::mirror::{Dialect, Mirror};
use crate::scene::{POSTGRES, Scene};
use crate::typed_values::{decimal, enveloped, field, insert};

fn from_registry(kind: &str, answers: serde_json::Value) -> String {
    format!(
        "{{kind: {kind}, registry: 'http://ada:s3cret@{}'}}",
        registry(answers).0
    )
}

fn payment(id: u32) -> String {
    let fields = [
        field("id", "int32", ""),
        field("paid", "boolean", ""),
        decimal("d", 8, 2),
        field("at", "int64", "time.MicroTimestamp"),
        field("ssn", "string", ""),
    ];
    enveloped(
        &fields,
        json!({"id": id, "paid": id == 1, "d": "BNI=", "at": 1, "ssn": "secret"}),
    )
}

#[test]
fn an_envelope_is_opened_in_any_order() {
    let mirror = Mirror::new(Dialect::Postgres, "CREATE TABLE t (d numeric)", "");
    let schema = json!({"type": "struct", "fields": [decimal("d", 8, 2)]});
    mirror.load([format!(
        r#"{{"payload": {{"d": "BNI="}}, "schema": {schema}}}"#
    )]);
    mirror.expect("SELECT * FROM t", &["12.34"]);
}

#[test]
fn jq_sees_what_the_sink_would_and_fields_that_it_leaves_alone_keep_their_types() {
    let typed = "d numeric(8,2), at timestamp without time zone";
    for (steps, definition, rows) in [
        (
            "jq: 'select(.paid) | del(.ssn)'",
            format!("id integer, paid boolean, {typed}"),
            "1|t|12.34|1970-01-01 00:00:00.000001",
        ),
        (
            "jq: 'select(.d > 12 and .paid) | {id: \"x\", d, at}'",
            format!("{typed}, id text"),
            "12.34|1970-01-01 00:00:00.000001|x",
        ),
        (
            "jq: 'select(.payload.paid) | {kind: .schema.type}'",
            "kind text".into(),
            "struct",
        ),
    ] {
        let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "");
        mirror.pipeline("", &format!("process: [{steps}]"));
        mirror.load([payment(1), payment(2)]);
        assert_eq!(mirror.definition(), definition, "{steps}");
        mirror.expect("SELECT * FROM t", &[rows]);
    }
}

#[test]
fn avro_keeps_its_types_through_jq_and_python() {
    let schema = json!({"type": "record", "name": "R", "fields": [
        {"name": "id", "type": "int"},
        {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "b", "type": "bytes"},
    ]});
    let python = "import json\ndef handle_event(context, data):\n    return json.dumps({**json.loads(data), 'more': 'x'})\n";
    for step in ["jq: 'select(.id >= 0) | .more = \"x\"'", "python: step.py"] {
        let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "");
        fs::write(mirror.scene.path("r.avsc"), schema.to_string()).unwrap();
        fs::write(mirror.scene.path("step.py"), python).unwrap();
        mirror.pipeline(
            "",
            &format!("format: {{kind: avro, schema: r.avsc}}\nprocess: [{step}]"),
        );
        mirror.scene.send([b"\x02\x04\x04\xd2\x02\x04\x00\xff"]);
        mirror.scene.load();
        assert_eq!(
            mirror.definition(),
            "id integer, d numeric(8,2), at timestamp with time zone, b bytea, more text",
            "{step}"
        );
        mirror.expect(
            "SELECT * FROM t",
            &["1|12.34|1970-01-01 00:00:00.000001+00|\\x00ff|x"],
        );
    }
}

#[test]
fn under_cdc_jq_gets_the_row_and_the_event_is_a_variable() {
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "");
    mirror.pipeline(
        "cdc: debezium",
        "process: [jq: 'del(.ssn) | .lsn = $event.source.lsn']",
    );
    let record = |id| {
        insert(
            &[field("ssn", "string", ""), decimal("d", 8, 2)],
            json!({"id": id, "ssn": "secret", "d": "BNI="}),
        )
    };
    let delete = json!({"op": "d", "before": {"id": 2}, "source": {"lsn": 2}});
    mirror.load([record(1), record(2), delete.to_string()]);
    assert_eq!(
        mirror.definition(),
        "id integer, d numeric(8,2), lsn numeric, PRIMARY KEY (id)"
    );
    mirror.expect("SELECT * FROM t", &["1|12.34|1"]);
}

#[test]
fn protobufs_indexes_count_written_messages_and_confluents_imports_compile() {
    let source = "syntax = 'proto3'; import 'google/type/money.proto'; import 'google/type/date.proto';
        import 'google/type/postal_address.proto'; import 'confluent/meta.proto'; import 'confluent/type/decimal.proto';
        message Outer { map<string, string> m = 1; message Inner { google.type.Money price = 1; google.type.Date day = 2; } }";
    let scene = scene(
        "SELECT 1",
        &from_registry(
            "protobuf",
            json!({"/schemas/ids/1": {"schemaType": "PROTOBUF", "schema": source}}),
        ),
    );
    scene.send([framed(
        1,
        b"\x04\x00\x00\x0a\x07\x0a\x03EUR\x10\x05\x12\x07\x08\xe8\x0f\x10\x01\x18\x02",
    )]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT price ->> 'currency_code', price ->> 'units', day + 1 FROM t"),
        ["EUR|5|2024-01-03"]
    );
}

#[test]
fn a_schema_is_asked_for_under_its_subject_and_its_id_may_be_in_a_header() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int, b int)");
    let record = |name: &str| json!({"schema": json!({"type": "record", "name": "R", "fields": [{"name": name, "type": "int"}]}).to_string()});
    let format = from_registry(
        "avro",
        json!({
            "/schemas/ids/1": record("a"),
            format!("/schemas/ids/1?subject={}-value", scene.topic): record("b"),
            "/schemas/guids/07070707-0707-0707-0707-070707070707": record("a"),
        }),
    );
    scene.pipeline("", POSTGRES, &format!("format: {format}"));
    scene.producer.send_with_header(
        &scene.topic,
        ("__value_schema_id", &[&[1][..], &[7; 16]].concat()),
        b"\x02",
    );
    scene.send([framed(1, b"\x04")]);
    scene.load();
    assert_eq!(scene.sql("SELECT * FROM t"), ["1|NULL", "NULL|2"]);
}

#[test]
fn avros_corners_are_read_as_its_specification_and_confluent_have_them() {
    let of = |kind| json!({"schema": json!({"type": "record", "name": "R", "fields": [{"name": "d", "type": kind}]}).to_string()});
    let format = from_registry(
        "avro",
        json!({
            "/schemas/ids/1": of(json!({"type": "bytes", "logicalType": "decimal", "precision": "8", "scale": "2"})),
            "/schemas/ids/2": of(json!({"type": "bytes", "logicalType": "big-decimal"})),
            "/schemas/ids/3": {"schema": "\"bytes\""},
        }),
    );
    let decimals = scene("CREATE TABLE t (d numeric)", &format);
    decimals.send([
        framed(1, b"\x04\x04\xd2"),
        framed(2, b"\x08\x04\x04\xd2\x06"),
    ]);
    decimals.load();
    assert_eq!(decimals.sql("SELECT * FROM t"), ["12.34", "1.234"]);

    let bytes = Scene::with_table(1, "CREATE TABLE t (b bytea)");
    bytes.pipeline(
        "",
        &format!("{POSTGRES}, columns: {{b: .}}"),
        &format!("format: {format}"),
    );
    bytes.send([framed(3, b"\x02\xff")]);
    bytes.load();
    assert_eq!(bytes.sql("SELECT * FROM t"), ["\\x02ff"]);
}

#[test]
fn a_year_in_a_syslog_time_is_a_year() {
    let scene = scene("SELECT 1", "syslog");
    scene.send(["<166>Dec 24 2026 22:14:15 fw1 : text"]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT timestamp, hostname FROM t"),
        ["2026-12-24 22:14:15+00|fw1"]
    );
}

#[test]
fn a_filter_neither_loses_a_delete_nor_lets_a_row_pass_unseen() {
    let filter = "process: [jq: 'select(.paid) | {id, note}']";
    let table = "CREATE TABLE t (id int PRIMARY KEY, note text)";
    let flattened = Mirror::new(Dialect::Postgres, table, "");
    flattened.pipeline("cdc: {kind: debezium, flattened: true}", filter);
    let row = |id: u32, paid: bool, is_deleted: bool| {
        format!(
            "{id} => {}",
            json!({"id": id, "paid": paid, "__deleted": is_deleted.to_string()})
        )
    };
    flattened.load([
        row(1, true, false),
        row(2, true, false),
        row(3, true, false),
        row(1, true, true),
        row(2, false, true),
    ]);
    flattened.expect("SELECT id FROM t", &["3"]);

    let history = Mirror::new(Dialect::Postgres, "CREATE TABLE t (op text, ssn text)", "");
    history.pipeline(
        "cdc: debezium, mode: insert, columns: {op: $event.op}",
        filter,
    );
    history.load([
        json!({"op": "d", "before": {"id": 1, "paid": false, "ssn": "secret"}}).to_string(),
    ]);
    history.expect("SELECT * FROM t", &["d|NULL"]);

    let mongodb = Mirror::new(Dialect::Postgres, "SELECT 1", "");
    mongodb.pipeline("cdc: debezium", "process: [jq: 'del(.ssn)']");
    let event = json!({"op": "c", "after": r#"{"_id": 1, "ssn": "secret"}"#, "source": {"connector": "mongodb"}});
    mongodb.load([format!(r#"{{"id":"1"}} => {event}"#)]);
    mongodb.expect("SELECT * FROM t", &["1"]);
}

#[test]
fn a_key_schema_that_no_record_needs_does_not_hold_the_run_up() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int PRIMARY KEY)");
    let value = json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": "int"}]});
    let format = from_registry(
        "avro",
        json!({"/schemas/ids/1": {"schema": value.to_string()}, "/schemas/ids/2": {"schema": "\"Missing\""}}),
    );
    scene.pipeline(
        "",
        &format!("{POSTGRES}, mode: upsert"),
        &format!("format: {format}"),
    );
    scene.producer.send_whole(
        &scene.topic,
        0,
        Some(&framed(2, b"\x02")),
        Some(&framed(1, b"\x02")),
        None,
    );
    scene.producer.flush();
    scene.load();
    assert_eq!(scene.sql("SELECT * FROM t"), ["1"]);
}

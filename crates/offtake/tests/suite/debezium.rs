//! `cdc: debezium`, and Kafka Connect's envelope.

use serde_json::{Value, json};

use crate::mirror::{DIALECTS, Dialect, Mirror};

pub const UNCHANGED: &str = "__debezium_unavailable_value";

pub fn event(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"lsn": 1}, "op": op})
}

#[test]
fn events_keep_a_table_in_step() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (id int PRIMARY KEY, big text, doc json, n int NOT NULL)",
            "cdc: debezium",
        );
        let row = |id, big: &str, n| json!({"id": id, "big": big, "doc": if big == UNCHANGED { big } else { "[1]" }, "n": n});
        mirror.load([
            event("r", Value::Null, row(1, "kept", 1)).to_string(),
            event("u", Value::Null, row(1, UNCHANGED, 2)).to_string(),
            event("c", Value::Null, row(2, "gone", 1)).to_string(),
            event(
                "d",
                json!({"id": 2, "big": null, "doc": null, "n": null}),
                Value::Null,
            )
            .to_string(),
            r#"{"id":2} =>"#.into(),
            event("c", Value::Null, row(3, "moved", 1)).to_string(),
            event("u", row(3, "moved", 1), row(4, "moved", 1)).to_string(),
            event("c", Value::Null, row(5, "gone", 1)).to_string(),
            format!(r#"{{"id":5}} => {}"#, event("d", Value::Null, Value::Null)),
            event("c", Value::Null, row(6, UNCHANGED, 1)).to_string(),
            event("t", Value::Null, Value::Null).to_string(),
            row(7, "flat", 1).to_string(),
        ]);
        mirror.expect(
            "SELECT * FROM t ORDER BY 1",
            &["1|kept|[1]|2", "4|moved|[1]|1"],
        );
        mirror.expect_letters(&[
            (9, "REPLICA IDENTITY FULL"),
            (10, "truncated"),
            (11, "no Debezium event"),
        ]);
    }
}

const TYPED: &str = "SELECT price, free, day, clock, at, at_ms, blob FROM t";
const TYPED_ROW: &str = "-0.33|12.345|2026-01-01|01:02:03.000004|2026-01-01 00:00:00.000001|2026-01-01 00:00:00.001|\\x00ff";

fn typed_row() -> Value {
    json!({"id": 1, "price": "3w==", "free": {"scale": 3, "value": "MDk="}, "day": 20454, "clock": 3_723_000_004_i64,
           "at": 1_767_225_600_000_001_i64, "at_ms": 1_767_225_600_001_i64, "blob": "AP8="})
}

#[test]
fn without_a_schema_the_columns_say_what_the_encodings_mean_and_doubt_is_refused() {
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, price numeric(16,2), free numeric, day date, clock time, at timestamp,
                                 at_ms timestamp(3), blob bytea)";
    let mirror = Mirror::new(Dialect::Postgres, table, "cdc: debezium");
    let rows = [
        typed_row(),
        json!({"id": 2, "at": 1_767_225_600_001_i64}),
        json!({"id": 3, "price": "1234"}),
        json!({"id": 4, "free": "3w=="}),
    ];
    mirror.load(rows.map(|row| event("c", Value::Null, row).to_string()));
    mirror.expect(TYPED, &[TYPED_ROW]);
    mirror.expect_letters(&[
        (1, "declare its `epoch`"),
        (2, "digits or base64"),
        (3, "its source's scale"),
    ]);
}

#[test]
fn a_schema_gives_the_types_of_a_new_table_and_the_meaning_of_keys() {
    let field = |field: &str, kind: &str, name: &str| json!({"field": field, "type": kind, "name": name, "parameters": {"scale": "2"}});
    let row = json!({"field": "after", "type": "struct", "fields": [
        {"field": "id", "type": "int32"}, {"field": "blob", "type": "bytes"},
        field("price", "bytes", "org.apache.kafka.connect.data.Decimal"),
        field("free", "struct", "io.debezium.data.VariableScaleDecimal"),
        field("day", "int32", "io.debezium.time.Date"),
        field("clock", "int64", "io.debezium.time.MicroTime"),
        field("at", "int64", "io.debezium.time.MicroTimestamp"),
        field("at_ms", "int64", "io.debezium.time.Timestamp"),
    ]});
    let enveloped = json!({"schema": {"type": "struct", "fields": [row]}, "payload": event("c", Value::Null, typed_row())});
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "cdc: debezium, key: day");
    mirror.load([enveloped.to_string()]);
    mirror.expect(
        &TYPED.replace("at, at_ms", "at::timestamp, at_ms::timestamp"),
        &[TYPED_ROW],
    );
    let key = json!({"schema": {"type": "struct", "fields": [field("day", "int32", "io.debezium.time.Date")]}, "payload": {"day": 20454}});
    mirror.load([format!("{key} =>")]);
    mirror.expect(TYPED, &[]);

    let plain = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (price numeric)",
        "on_unknown_field: ignore",
    );
    plain.load([
        json!({"schema": row, "payload": typed_row()}).to_string(),
        r#"{"schema":"mine","payload":1,"price":2}"#.into(),
    ]);
    plain.expect("SELECT * FROM t", &["-0.33", "2"]);
}

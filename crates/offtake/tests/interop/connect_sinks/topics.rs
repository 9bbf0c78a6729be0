//! The topics that every connector reads, as Kafka's JSON converter writes them.
//!
//! Each partition ends with a record that no case drops, since Debezium's sink commits no offset
//! beyond the last record that reached it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use offtake_testkit::{Kafka, Producer};
use serde_json::{Value, json};

/// 2026-01-01 22:00 UTC. Records are an hour apart, so that they span two days.
const FIRST_TIME: i64 = 1_767_304_800_000;
const HOUR: i64 = 3_600_000;

/// The end offsets of each topic. The first use fills them.
pub static ENDS: LazyLock<BTreeMap<String, Vec<i64>>> = LazyLock::new(|| {
    let mut topics = Topics {
        producer: Kafka::shared().producer(&[]),
        ends: BTreeMap::new(),
    };
    let fillers = [
        orders, stock, kinds, defaults, nested, mixed_case, growing, items, untidy, bare, words,
        traced,
    ];
    fillers.iter().for_each(|fill| fill(&mut topics));
    topics.producer.flush();
    topics.ends
});

struct Topics {
    producer: Producer,
    ends: BTreeMap<String, Vec<i64>>,
}

impl Topics {
    /// Each record has its `id` as a header, and one with an odd `id` also has `urgent`.
    fn send_text(&mut self, topic: &str, id: i64, key: &str, value: Option<&str>) {
        let partitions = if topic == "words" { 1 } else { 2 };
        let ends = self.ends.entry(topic.to_owned()).or_insert_with(|| {
            Kafka::shared().create_topic(topic, partitions, &[("retention.ms", "-1")]);
            vec![0; partitions as usize]
        });
        // Both odd and even ids go to each partition.
        let partition = (id / 2) as i32 % partitions;
        ends[partition as usize] += 1;
        let trace = format!("t-{id}");
        let headers = [("trace", trace.as_bytes()), ("urgent", b"yes")];
        self.producer.send_with_headers(
            topic,
            partition,
            Some(key.as_bytes()),
            value.map(str::as_bytes),
            Some(FIRST_TIME + id * HOUR + 123),
            &headers[..1 + id as usize % 2],
        );
    }

    /// With `{id}` as its key.
    fn send(&mut self, topic: &str, id: i64, schema: &Value, payload: Value) {
        let value = with_schema(schema, payload);
        self.send_text(topic, id, &key(id), Some(&value));
    }

    fn send_tombstone(&mut self, topic: &str, id: i64) {
        self.send_text(topic, id, &key(id), None);
    }
}

fn key(id: i64) -> String {
    with_schema(&structure("id:int32"), json!({"id": id}))
}

pub fn with_schema(schema: &Value, payload: Value) -> String {
    json!({"schema": schema, "payload": payload}).to_string()
}

/// From words such as `id:int32`, with `?` after an optional type and `=JSON` for a default.
pub fn structure(fields: &str) -> Value {
    let field = |word: &str| {
        let (name, rest) = word.split_once(':').unwrap();
        let (kind, default) = rest.split_once('=').unwrap_or((rest, ""));
        let mut field = schema_of(kind.trim_end_matches('?'));
        field["field"] = name.into();
        field["optional"] = kind.ends_with('?').into();
        if !default.is_empty() {
            field["default"] = crate::scene::json(default);
        }
        field
    };
    json!({"type": "struct", "fields": fields.split_whitespace().map(field).collect::<Value>()})
}

fn schema_of(kind: &str) -> Value {
    let logical = |base: &str| json!({"type": base, "name": format!("org.apache.kafka.connect.data.{kind}"), "version": 1});
    match kind {
        "Date" | "Time" => logical("int32"),
        "Timestamp" => logical("int64"),
        "Decimal" => {
            let mut decimal = logical("bytes");
            decimal["parameters"] = json!({"scale": "2", "connect.decimal.precision": "12"});
            decimal
        }
        "MicroTimestamp" => json!({"type": "int64", "name": "io.debezium.time.MicroTimestamp"}),
        "ZonedTimestamp" => json!({"type": "string", "name": "io.debezium.time.ZonedTimestamp"}),
        _ => json!({"type": kind}),
    }
}

/// Adds the structure `inner` to `outer`, as an optional field.
fn nest(mut outer: Value, name: &str, mut inner: Value) -> Value {
    inner["field"] = name.into();
    inner["optional"] = true.into();
    outer["fields"].as_array_mut().unwrap().push(inner);
    outer
}

/// Each key once.
fn orders(topics: &mut Topics) {
    let schema = structure(
        "id:int32 customer:string amount:double? quantity:int32 paid:boolean note:string? placed:int64 day:string code:string",
    );
    let customers = ["Ada", "Zoë \"Z\" O'Neil", "", "back\\slash\ttab", "李"];
    for id in 0..8 {
        let row = json!({
            "id": id,
            "customer": customers[id as usize % 5],
            "amount": (id != 3).then_some(id as f64 * 10.0 - 12.75),
            "quantity": id * 50,
            "paid": id % 3 == 0,
            "note": (id % 4 != 2).then(|| format!("note {id}")),
            "placed": FIRST_TIME + id * HOUR + 456,
            "day": format!("2026-02-0{} 13:04:05", id + 1),
            "code": format!("{}", 40 + id),
        });
        topics.send("orders", id, &schema, row);
    }
}

/// Keys that are updated, deleted and inserted again.
fn stock(topics: &mut Topics) {
    let schema = structure("id:int32 item:string count:int32?");
    let set = |topics: &mut Topics, id: i64, count: Option<i32>| {
        let row = json!({"id": id, "item": format!("item {id}"), "count": count});
        topics.send("stock", id, &schema, row);
    };
    (0..6).for_each(|id| set(topics, id, Some(1)));
    set(topics, 1, Some(2));
    set(topics, 5, None);
    for id in [2, 3, 4, 9] {
        topics.send_tombstone("stock", id);
    }
    set(topics, 3, Some(3));
    (7..=8).for_each(|id| set(topics, id, Some(4)));
}

fn kinds(topics: &mut Topics) {
    let schema = structure(
        "id:int32 tiny:int8? small:int16? big:int64? single:float? wide:double? flag:boolean? words:string? raw:bytes? \
         price:Decimal? born:Date? alarm:Time? seen:Timestamp? micros:MicroTimestamp? zoned:ZonedTimestamp?",
    );
    let high = json!({
        "id": 0, "tiny": 127, "small": 32767, "big": i64::MAX, "single": 1.5, "wide": 0.1, "flag": true, "words": "a\nb",
        "raw": "AP8Q", "price": "MDk=", "born": 20454, "alarm": 45_296_789, "seen": FIRST_TIME + 789,
        "micros": FIRST_TIME * 1000 + 123_456, "zoned": "2026-01-01T10:00:00.123456Z",
    });
    let low = json!({
        "id": 1, "tiny": -128, "small": -32768, "big": i64::MIN, "single": -0.25, "wide": 1e21, "flag": false, "words": "",
        "raw": "", "price": "/w==", "born": -1, "alarm": 0, "seen": -1000, "micros": 0, "zoned": "1969-12-31T23:59:59Z",
    });
    for (id, row) in (0..).zip([high, low, json!({"id": 2})]) {
        topics.send("kinds", id, &schema, row);
    }
}

/// Optional fields with defaults: given, null and absent.
fn defaults(topics: &mut Topics) {
    let schema = structure(r#"id:int32 colour:string?="grey" size:int32?=7 plain:string?"#);
    let rows = [
        json!({"id": 0, "colour": "red", "size": 1, "plain": "x"}),
        json!({"id": 1, "colour": null, "size": null, "plain": null}),
        json!({"id": 2}),
    ];
    for (id, row) in (0..).zip(rows) {
        topics.send("defaults", id, &schema, row);
    }
}

fn nested(topics: &mut Topics) {
    let place = structure("lat:double lon:double");
    let address = nest(structure("city:string zip:int32?"), "place", place);
    let schema = nest(structure("id:int32"), "address", address);
    let schema = nest(schema, "buyer", structure("id:int32 name:string"));
    let addresses = [
        json!({"city": "Oslo", "zip": 150, "place": {"lat": 59.9, "lon": 10.7}}),
        json!({"city": "Lima", "zip": null, "place": null}),
        Value::Null,
    ];
    for (id, address) in (0..).zip(addresses) {
        let buyer = json!({"id": id + 100, "name": format!("buyer {id}")});
        let row = json!({"id": id, "address": address, "buyer": buyer});
        topics.send("nested", id, &schema, row);
    }
}

fn mixed_case(topics: &mut Topics) {
    let schema = structure("id:int32 firstName:string LAST_NAME:string?");
    for id in 0..4 {
        let row = json!({"id": id, "firstName": format!("first {id}"), "LAST_NAME": "last"});
        topics.send("Crm.People", id, &schema, row.clone());
        topics.send("crm-people", id, &schema, row);
    }
}

/// A schema that gains two fields, and then loses one.
fn growing(topics: &mut Topics) {
    let first = structure("id:int32 name:string?");
    let second = structure("id:int32 name:string? age:int32? level:int32=3");
    let third = structure("id:int32 age:int32? level:int32=3");
    for id in 0..4 {
        topics.send("growing", id, &first, json!({"id": id, "name": "first"}));
    }
    for id in [1, 2, 4] {
        let row = json!({"id": id, "name": "second", "age": 30, "level": 5});
        topics.send("growing", id, &second, row);
    }
    topics.send(
        "growing",
        2,
        &third,
        json!({"id": 2, "age": 31, "level": 6}),
    );
}

/// Debezium's change events, for two tables.
fn items(topics: &mut Topics) {
    for table in ["items", "parts"] {
        let topic = format!("store.public.{table}");
        let mut row = structure("id:int32 name:string? price:Decimal?");
        row["name"] = format!("{topic}.Value").into();
        let mut schema = nest(structure("op:string ts_ms:int64?"), "before", row.clone());
        schema = nest(schema, "after", row);
        let source = "connector:string db:string schema:string table:string ts_ms:int64 lsn:int64?";
        schema = nest(schema, "source", structure(source));
        schema["name"] = format!("{topic}.Envelope").into();

        let changes = [
            ("r", 0, None, Some("zero")),
            ("r", 1, None, Some("one")),
            ("c", 2, None, Some("two")),
            ("c", 3, None, Some("three")),
            ("u", 1, Some("one"), Some("uno")),
            ("d", 0, Some("zero"), None),
            ("d", 2, Some("two"), None),
            ("c", 2, None, Some("dos")),
            ("c", 4, None, Some("four")),
        ];
        for (number, (op, id, before, after)) in (0..).zip(changes) {
            let row = |name| json!({"id": id, "name": name, "price": "MDk="});
            let source = json!({
                "connector": "postgresql", "db": "store", "schema": "public", "table": table,
                "ts_ms": FIRST_TIME + number, "lsn": 1000 + number,
            });
            let event = json!({
                "op": op, "ts_ms": FIRST_TIME + 100 + number,
                "before": before.map(row), "after": after.map(row), "source": source,
            });
            topics.send(&topic, id, &schema, event);
            if op == "d" {
                topics.send_tombstone(&topic, id);
            }
        }
    }
}

/// Good records around two that the converter cannot read, and one whose `code` is no number.
fn untidy(topics: &mut Topics) {
    let schema = structure("id:int32 code:string");
    for id in 0..8 {
        match id {
            1 => topics.send_text("untidy", id, &key(id), Some("{not JSON")),
            2 => topics.send_text("untidy", id, &key(id), Some(r#"{"schema":{"type":"str"#)),
            4 => topics.send("untidy", id, &schema, json!({"id": id, "code": "many"})),
            _ => topics.send("untidy", id, &schema, json!({"id": id, "code": "7"})),
        }
    }
}

/// The first record has no schema.
fn bare(topics: &mut Topics) {
    topics.send_text("bare", 0, &key(0), Some(r#"{"id":0}"#));
    for id in 1..3 {
        topics.send("bare", id, &structure("id:int32"), json!({"id": id}));
    }
}

/// Plain text in keys and values, in one partition.
fn words(topics: &mut Topics) {
    let values = ["plain", "", "café \"au\" lait", r#"{"a": 1.50}"#, "last"];
    for (id, value) in (0..).zip(values) {
        topics.send_text("words", id, &format!("k{id}"), Some(value));
    }
}

/// With one header each, since Debezium's sink makes its key of all that a record has.
fn traced(topics: &mut Topics) {
    for (id, value) in [(0, "old"), (2, "two"), (0, "new")] {
        topics.send_text("traced", id, "k", Some(value));
    }
}

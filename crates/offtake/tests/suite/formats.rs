//! CSV, syslog, Avro, Protobuf and a schema registry. `scripts/interop` runs them against the real
//! writers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_testkit::tool;
use serde_json::{Value, json};

use crate::scene::{POSTGRES, Scene};

const LETTERS: &str = "SELECT error FROM offtake_dead_letters ORDER BY \"offset\"";

pub fn scene(definition: &str, format: &str) -> Scene<'static> {
    let scene = Scene::with_table(1, definition);
    scene.pipeline("", POSTGRES, &format!("format: {format}"));
    scene
}

pub fn framed(id: u8, body: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], body].concat()
}

/// A stand-in for a registry, for `ada:s3cret`. It answers 503 while the flag is off. An answer for
/// a path with its query comes before one for the path alone, and one that is a number is a status.
pub fn registry(answers: Value) -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, is_up) = (
        listener.local_addr().unwrap().to_string(),
        Arc::new(AtomicBool::new(true)),
    );
    let flag = is_up.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = match head
                .first()
                .and_then(|line| line.split(' ').nth(1))
                .and_then(|target| {
                    answers
                        .get(target)
                        .or(answers.get(target.split('?').next()?))
                }) {
                _ if !flag.load(Ordering::Relaxed) => (503, json!({})),
                _ if !head
                    .iter()
                    .any(|line| line.ends_with("Basic YWRhOnMzY3JldA==")) =>
                {
                    (401, json!({}))
                }
                Some(Value::Number(status)) => (status.as_u64().unwrap(), json!({})),
                Some(answer) => (200, answer.clone()),
                None => (404, json!({"error_code": 40403})),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.to_string().len()
            );
        }
    });
    (address, is_up)
}

#[test]
fn the_flights_csv_as_it_is_equals_what_psql_loads() {
    let scene = crate::flights::scene();
    scene.pipeline(
        "",
        POSTGRES,
        "format: {kind: csv, header: true, 'null': NA}",
    );
    scene.send(fs::read_to_string(tool("flights.csv")).unwrap().lines());
    crate::flights::expect_what_psql_loads(&scene, "336,776 rows from 336,777 records");
}

#[test]
fn csv_fills_columns_in_table_order_with_its_options() {
    let scene = scene(
        "CREATE TABLE t (n int, s text, doc jsonb)",
        "{kind: csv, delimiter: '||', encoding: latin1}",
    );
    scene.send([
        &b"1||caf\xe9||{\"k\": 1}\n2||\"\"||"[..],
        b"3||ok||1\nx||bad||",
        b"4||few",
    ]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT * FROM t"),
        ["1|café|{\"k\": 1}", "2||NULL"]
    );
    let letters = scene.sql(LETTERS);
    assert!(
        letters[0].contains("no number") && letters[1].contains("2 fields, not 3"),
        "{letters:?}"
    );
}

#[test]
fn syslog_creates_a_typed_table() {
    let scene = scene("SELECT 1", "{kind: syslog, timezone: Asia/Tokyo}");
    scene.producer.send_whole(
        &scene.topic,
        0,
        None,
        Some(b"<34>Jan  1 09:00:00 box su[7]: failed"),
        Some(1_767_225_600_000),
    );
    scene.send(["<14>1 2026-01-02T00:00:00Z h app - - [id k=\"v\"] hello"]);
    scene.load();
    assert_eq!(
        scene.sql(
            "SELECT severity, timestamp, appname, structured_data->'id'->>'k', message FROM t"
        ),
        [
            "crit|2026-01-01 00:00:00+00|su|NULL|failed",
            "info|2026-01-02 00:00:00+00|app|v|hello"
        ]
    );
}

pub fn payment() -> Value {
    let optional = |name: &str, kind: Value| json!({"name": name, "type": ["null", kind]});
    json!({"type": "record", "name": "Payment", "fields": [
        {"name": "id", "type": "int"},
        optional("price", json!({"type": "bytes", "logicalType": "decimal", "precision": 16, "scale": 2})),
        optional("clock", json!({"type": "int", "logicalType": "time-millis"})),
        optional("at", json!({"type": "long", "logicalType": "timestamp-micros"})),
    ]})
}

const PAYMENTS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, price numeric(16,2), clock time, at timestamptz)";
pub const PAYMENT: &[u8] = b"\x02\x02\x02\xdf\x02\xd2\x0f\x02\x01";
const PAYMENT_ROW: &str = "1|-0.33|00:00:01.001|1969-12-31 23:59:59.999999+00";

#[test]
fn avro_unions_of_logical_types_are_plain_typed_values() {
    let scene = scene(PAYMENTS, "{kind: avro, schema: payment.avsc}");
    scene.run("check").expect(2).says("cannot read");
    fs::write(scene.path("payment.avsc"), payment().to_string()).unwrap();
    scene.send([PAYMENT, b"\x04\x00\x00\x00", b"\x06\x02"]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT * FROM t"),
        [PAYMENT_ROW, "2|NULL|NULL|NULL"]
    );
    assert!(scene.sql(LETTERS)[0].contains("in field `price`, it ends too soon"));
}

#[test]
fn a_registry_that_is_down_is_waited_out_and_only_an_unknown_id_is_a_dead_letter() {
    let reference = json!([{"name": "Payment", "subject": "pay/ment", "version": 1}]);
    let (address, is_up) = registry(json!({
        "/schemas/ids/1": {"schema": payment().to_string()},
        "/schemas/ids/2": {"schema": "[\"null\", \"Payment\"]", "references": reference},
        "/subjects/pay%2Fment/versions/1": {"schema": payment().to_string()},
        "/schemas/ids/3": {"schema": "\"int\""},
    }));
    let scene = Scene::with_table(1, PAYMENTS);
    let configure = |password: &str| {
        let format = format!("{{kind: avro, registry: 'http://ada:{password}@{address}'}}");
        scene.pipeline(
            "",
            &format!("{POSTGRES}, mode: upsert"),
            &format!("format: {format}\nkey_format: {format}"),
        );
    };
    configure("wr0ng");
    assert!(
        !scene
            .run("check --connect")
            .expect(1)
            .says("refuses the login")
            .stderr
            .contains("wr0ng")
    );
    configure("s3cret");
    scene.send([framed(1, b"\x04\x00\x00\x00")]);
    let running = scene.start();
    scene.await_rows("t", 1);

    is_up.store(false, Ordering::Relaxed);
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(&framed(3, b"\x04")), None, None);
    scene.send([framed(9, PAYMENT), framed(2, &[b"\x02", PAYMENT].concat())]);
    running.await_log("HTTP 503");
    assert_eq!(scene.sql(&format!("SELECT id FROM t; {LETTERS}")), ["2"]);
    is_up.store(true, Ordering::Relaxed);
    scene.await_rows("t WHERE id = 1", 1);
    assert!(!running.terminate().stderr.contains("s3cret"));
    assert_eq!(scene.sql("SELECT * FROM t"), [PAYMENT_ROW]);
    assert_eq!(
        scene.sql(LETTERS),
        [format!(
            "the schema registry at http://{address} knows no schema 9"
        )]
    );
}

#[test]
fn protobuf_comes_from_a_file_or_a_registry_with_its_imports() {
    let part = "syntax = 'proto3'; message Part { string name = 1; }";
    let order = "syntax = 'proto3'; import 'part.proto'; message Other {} message Order { sint32 id = 1; Part part = 2; }";
    let message = b"\x08\x01\x12\x03\x0a\x01x";
    let (address, _) = registry(json!({
        "/schemas/ids/1": {"schemaType": "PROTOBUF", "schema": order, "references": [{"name": "part.proto", "subject": "part", "version": 2}]},
        "/subjects/part/versions/2": {"schema": part},
    }));
    let from_registry = format!(
        "{{kind: protobuf, registry: {{url: 'http://{address}', username: ada, password: s3cret}}}}"
    );
    let cases = [
        (
            from_registry.as_str(),
            framed(1, &[b"\x02\x02", &message[..]].concat()),
        ),
        (
            "{kind: protobuf, schema: order.proto, message: Order}",
            message.to_vec(),
        ),
    ];
    for (format, value) in cases {
        let scene = scene("SELECT 1", format);
        fs::write(scene.path("order.proto"), order)
            .and_then(|()| fs::write(scene.path("part.proto"), part))
            .unwrap();
        scene.send([value]);
        scene.load();
        assert_eq!(
            scene.sql("SELECT id, pg_typeof(id), part->>'name' FROM t"),
            ["-1|integer|x"]
        );
    }
}

#[test]
fn framed_bytes_under_json_suggest_the_format_that_then_replays_them() {
    let scene = scene("CREATE TABLE t (id int)", "json");
    scene.send([
        framed(1, br#"{"id":1}"#),
        framed(1, PAYMENT),
        framed(1, b"\x00\x08\x01"),
    ]);
    scene
        .load()
        .says("kind: json-schema")
        .says("kind: avro")
        .says("kind: protobuf");
    scene.pipeline("", POSTGRES, "format: json-schema");
    scene
        .run("dead-letters replay")
        .expect(0)
        .says("1 letter landed, and 2 remain");
    assert_eq!(scene.sql("SELECT * FROM t"), ["1"]);
}

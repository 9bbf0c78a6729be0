//! What a value means: by its schema, by a setting, or not at all.

use serde_json::{Value, json};

use crate::debezium::{UNCHANGED, event};
use crate::mirror::{Dialect, Mirror};

/// In well-known binary.
const POLYGON: &str = "AQMAAAABAAAABAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAADwPwAAAAAAAABAAAAAAAAACEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

/// A field of Kafka Connect's schema. A `name` is Debezium's, and may be empty.
pub fn field(field: &str, kind: &str, name: &str) -> Value {
    let name = (!name.is_empty()).then(|| format!("io.debezium.{name}"));
    json!({"field": field, "type": kind, "name": name})
}

pub fn decimal(field: &str, precision: u32, scale: u32) -> Value {
    json!({"field": field, "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
           "parameters": {"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()}})
}

pub fn enveloped(fields: &[Value], row: Value) -> String {
    json!({"schema": {"type": "struct", "fields": fields}, "payload": row}).to_string()
}

/// An insert of `row`, which has `id` before `fields`, with its key.
pub fn insert(fields: &[Value], row: Value) -> String {
    let id = [field("id", "int32", "")];
    let after = json!({"field": "after", "type": "struct", "fields": ([&id, fields].concat())});
    let key = enveloped(&id, json!({"id": row["id"]}));
    format!(
        "{key} => {}",
        enveloped(&[after], event("c", Value::Null, row))
    )
}

/// A column's type, a value for it, and its text there or `!` and a part of its error.
type Case<'a> = (&'a str, Value, &'a str);

/// Loads each case into a column of its own, as `record` makes a record of a row.
#[track_caller]
fn expect(keys: &str, cases: &[Case<'_>], record: impl Fn(usize, Value) -> String) -> String {
    let columns: String = cases
        .iter()
        .enumerate()
        .map(|(index, case)| format!(", c{index} {}", case.0))
        .collect();
    let mirror = Mirror::new(
        Dialect::Postgres,
        &format!("CREATE TABLE t (id int PRIMARY KEY{columns})"),
        keys,
    );
    let row = |(index, case): (usize, &Case<'_>)| {
        record(index, json!({"id": index, format!("c{index}"): case.1}))
    };
    let log = mirror.load(cases.iter().enumerate().map(row)).stderr;
    let is_wrong = |(index, (kind, value, expected)): (usize, &Case<'_>)| {
        let found = mirror.sql(&format!(
            "SELECT c{index} FROM t WHERE id = {index}; SELECT '!' || error FROM offtake_dead_letters WHERE \"offset\" = {index}"
        )).concat();
        let is_right = match expected.strip_prefix('!') {
            Some(error) => found.starts_with('!') && found.contains(error),
            None => found == *expected,
        };
        (!is_right).then(|| format!("{value} into {kind} is {found}, not {expected}"))
    };
    assert_eq!(
        cases
            .iter()
            .enumerate()
            .filter_map(is_wrong)
            .collect::<Vec<_>>(),
        [""; 0]
    );
    log
}

#[track_caller]
fn expect_bare(connector: &str, settings: &str, cases: &[Case<'_>]) {
    expect(
        &format!("cdc: {{kind: debezium, {settings}}}"),
        cases,
        |_, row| json!({"op": "c", "after": row, "source": {"connector": connector}}).to_string(),
    );
}

/// Each case comes with its field's type and Debezium's name for that.
#[track_caller]
fn expect_typed(settings: &str, cases: &[((&str, &str), Case<'_>)]) {
    let (fields, cases): (Vec<_>, Vec<_>) = cases.iter().cloned().unzip();
    expect(
        &format!("cdc: {{kind: debezium, {settings}}}"),
        &cases,
        |index, row| {
            insert(
                &[field(
                    &format!("c{index}"),
                    fields[index].0,
                    fields[index].1,
                )],
                row,
            )
        },
    );
}

#[test]
fn bare_events_have_the_units_of_their_connector_and_mode() {
    expect_bare(
        "postgresql",
        "",
        &[
            ("interval(3)", json!(90_000_000), "00:01:30"),
            ("time(0)", json!(60_000), "00:01:00"),
            ("time", json!(36_000_000), "00:00:36"),
            ("jsonb[]", json!(["{\"a\":1}"]), r#"{"{\"a\": 1}"}"#),
            (
                "timestamp",
                json!(9_223_372_036_825_200_000_i64),
                "infinity",
            ),
            (
                "timestamp(3)",
                json!(-9_223_372_036_832_400_000_i64),
                "-infinity",
            ),
            ("timestamptz", json!("infinity"), "infinity"),
            ("date", json!(-2_147_472_691), "-infinity"),
            ("bit(10)", json!("BQE="), "0100000101"),
            (
                "point",
                json!({"x": 1.5, "y": 2.0, "wkb": "AQEAAAAAAAAAAAD4PwAAAAAAAABA", "srid": null}),
                "(1.5,2)",
            ),
            ("money", json!("BNI="), "$12.34"),
            (
                "polygon",
                json!({"wkb": POLYGON, "srid": null}),
                "((0,0),(1,2),(3,0))",
            ),
            ("polygon", json!({"wkb": POLYGON, "srid": 4326}), "!SRID"),
            (
                "polygon",
                json!({"wkb": &POLYGON[..40]}),
                "!not what Debezium sends",
            ),
            ("tsquery", json!("J2EnICYgJ2In"), "'a' & 'b'"),
            ("date", json!("2024-01-02Z"), "2024-01-02"),
            ("time", json!("01:02:03.000004Z"), "01:02:03.000004"),
            (
                "timestamp",
                json!("2024-01-02T03:04:05.678Z"),
                "2024-01-02 03:04:05.678",
            ),
        ],
    );
    expect_bare(
        "mysql",
        "",
        &[
            ("time(0)", json!(60_000_000), "00:01:00"),
            ("time", json!(90_000_000_000_i64), "!does not fit"),
            ("interval", json!(-90_000_000_000_i64), "-25:00:00"),
        ],
    );
    expect_bare(
        "postgresql",
        "times: connect",
        &[
            ("time", json!(36_000_000), "10:00:00"),
            (
                "timestamp",
                json!(1_704_164_645_678_i64),
                "2024-01-02 03:04:05.678",
            ),
        ],
    );
    expect_bare(
        "sqlserver",
        "",
        &[
            ("time", json!(5), "!microseconds or nanoseconds"),
            (
                "timestamp(6)",
                json!(1_704_164_645_678_901_000_i64),
                "2024-01-02 03:04:05.678901",
            ),
        ],
    );
    expect_bare(
        "oracle",
        "",
        &[
            (
                "interval",
                json!("P1Y2M3DT4H5M6.7S"),
                "1 year 2 mons 3 days 04:05:06.7",
            ),
            ("date", json!(1_704_153_600_000_i64), "2024-01-02"),
        ],
    );
    expect_bare(
        "postgresql",
        "binary: hex, decimals: string",
        &[
            ("bytea", json!("1234"), "\\x1234"),
            ("pg_lsn", json!("302f31"), "0/1"),
            ("numeric(8,2)", json!("1000"), "1000.00"),
        ],
    );
}

#[test]
fn a_schema_is_obeyed_and_a_setting_says_what_it_leaves_open() {
    let text = ("string", "");
    expect_typed(
        "",
        &[
            (text, ("numeric(8,2)", json!("1000"), "1000.00")),
            (text, ("bytea", json!("1234"), "!binary: hex")),
            (text, ("bytea", json!("00ff80"), "\\x00ff80")),
            (("bytes", ""), ("bytea", json!("1234"), "\\xd76df8")),
            (
                ("int64", "time.NanoTimestamp"),
                (
                    "timestamp",
                    json!(9_223_372_036_825_200_000_i64),
                    "infinity",
                ),
            ),
            (
                ("int64", "time.NanoTimestamp"),
                ("timestamp", json!(i64::MIN), "-infinity"),
            ),
            (
                ("int64", "time.MicroDuration"),
                ("interval(3)", json!(90_000_000), "00:01:30"),
            ),
            (
                ("int64", "time.MicroTime"),
                ("time(0)", json!(60_000_000), "00:01:00"),
            ),
            (
                ("int64", "time.MicroTimestamp"),
                ("timestamp(3)", json!(1000), "1970-01-01 00:00:00.001"),
            ),
            (
                ("string", "time.IsoDate"),
                ("date", json!("2024-01-02Z"), "2024-01-02"),
            ),
            (
                ("string", "data.Json"),
                ("jsonb", json!("{\"a\":1}"), "{\"a\": 1}"),
            ),
        ],
    );
    expect_typed(
        "binary: hex",
        &[(text, ("bytea", json!("1234"), "\\x1234"))],
    );

    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE EXTENSION hstore; CREATE TABLE t (h hstore, doc jsonb)",
        "",
    );
    let fields = [
        field("h", "string", "data.Json"),
        field("doc", "string", "data.Json"),
    ];
    mirror.load([enveloped(
        &fields,
        json!({"h": "{\"a\":\"1\",\"b\":null}", "doc": "{\"a\":1}"}),
    )]);
    mirror.expect("SELECT * FROM t", &[r#""a"=>"1", "b"=>NULL|{"a": 1}"#]);
}

#[test]
fn plain_json_has_times_as_languages_write_them() {
    let cases = [
        ("timestamptz", json!("infinity"), "infinity"),
        ("date", json!("-infinity"), "-infinity"),
        (
            "timestamp",
            json!("9999-12-31T23:59:59.9999999"),
            "9999-12-31 23:59:59.999999",
        ),
        (
            "timestamp(3)",
            json!("9999-12-31T23:59:59.999999"),
            "9999-12-31 23:59:59.999",
        ),
        (
            "timestamptz(0)",
            json!("9999-12-31T23:59:59.999999999Z"),
            "9999-12-31 23:59:59+00",
        ),
        (
            "timestamptz",
            json!("2024-01-02 03:04:05 +02:00"),
            "2024-01-02 01:04:05+00",
        ),
        (
            "timestamptz",
            json!("2024-01-02 03:04:05.678 +0000 UTC"),
            "2024-01-02 03:04:05.678+00",
        ),
        (
            "timestamptz",
            json!("2024-01-02 03:04:05 +0100 CET m=+0.000012"),
            "2024-01-02 02:04:05+00",
        ),
        ("date", json!("2024-01-02T00:00:00+01:00"), "2024-01-01"),
    ];
    let log = expect("", &cases, |_, row| row.to_string());
    assert!(log.contains("`day: utc` or `day: written`"), "{log}");

    let midnight = || json!("2024-01-02T00:00:00+01:00");
    let cases = [
        ("date", midnight(), "2024-01-02"),
        ("date", midnight(), "2024-01-01"),
    ];
    let log = expect(
        "columns: {c0: {day: written}, c1: {day: utc}}",
        &cases,
        |_, row| row.to_string(),
    );
    assert!(!log.contains("another day"), "{log}");
}

#[test]
fn every_form_of_the_placeholder_keeps_the_stored_value() {
    let bytes = json!(UNCHANGED.as_bytes());
    let forms = [
        (
            "uuid[]",
            "{123e4567-e89b-12d3-a456-426614174000}",
            json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        ),
        ("date[]", "{2024-01-02}", bytes.clone()),
        ("bigint[]", "{1}", bytes),
        ("text[]", "{a}", json!([UNCHANGED])),
        (
            "bytea",
            "\\x01",
            json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        ),
        (
            "bytea",
            "\\x01",
            json!("5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"),
        ),
        ("jsonb", "1", json!({UNCHANGED: UNCHANGED})),
        (
            "jsonb",
            "1",
            json!(json!({UNCHANGED: UNCHANGED}).to_string()),
        ),
    ];
    let (mut columns, mut row) = (String::new(), json!({"id": 1, "n": 2}));
    for (index, (kind, stored, form)) in forms.iter().enumerate() {
        columns += &format!(", c{index} {kind} DEFAULT '{stored}'");
        row[format!("c{index}")] = form.clone();
    }
    let definition =
        format!("CREATE TABLE t (id int PRIMARY KEY, n int{columns}); INSERT INTO t VALUES (1, 1)");
    let mirror = Mirror::new(Dialect::Postgres, &definition, "cdc: debezium");
    let for_no_row = json!({"id": 2, "c3": [UNCHANGED]});
    mirror.load([row, for_no_row].map(|row| event("u", Value::Null, row).to_string()));
    let stored = forms.map(|form| form.1).join("|");
    mirror.expect("SELECT * FROM t", &[&format!("1|2|{stored}")]);
    mirror.expect_letters(&[(1, "REPLICA IDENTITY FULL")]);
}

#[test]
fn a_new_table_has_the_types_of_the_schema_and_the_key_of_the_records() {
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "cdc: debezium");
    let tags = json!({"field": "tags", "type": "array", "items": {"type": "string"}});
    let fields = [
        field("u", "string", "data.Uuid"),
        tags,
        field("x", "double", ""),
        field("at", "int64", "time.MicroTimestamp"),
        decimal("d", 8, 2),
    ];
    mirror
        .load([insert(&fields, json!({"id": 1}))])
        .says("no column for a later field");
    assert_eq!(
        mirror.definition(),
        "id integer, u uuid, tags text[], x double precision, at timestamp without time zone, d numeric(8,2), PRIMARY KEY (id)"
    );

    let bare = Mirror::new(Dialect::Postgres, "SELECT 1", "cdc: debezium");
    let row = json!({"id": 1, "tax": "BAg=", "note": "a few words", "paid": true});
    bare.load([format!(r#"{{"id":1}} => {}"#, event("c", Value::Null, row))])
        .says("the types of `tax` cannot be known");
    let floats = Mirror::new(Dialect::Postgres, "SELECT 1", "cdc: debezium, key: id");
    floats.load(
        [
            json!({"id": 1, "x": "Infinity"}),
            json!({"id": 2, "x": 0.5}),
        ]
        .map(|row| event("c", Value::Null, row).to_string()),
    );
    floats.expect("SELECT x FROM t ORDER BY id", &["Infinity", "0.5"]);
    let init = [
        "init",
        &bare.scene.topic,
        "--brokers",
        &bare.scene.kafka.brokers,
    ];
    let exit = offtake_testkit::Process::start(crate::scene::offtake().args(init))
        .wait()
        .expect(0)
        .says("`tax` cannot be known");
    assert!(
        exit.stdout.contains("`tax` cannot be known") && exit.stdout.contains("\n  evolve: true"),
        "{}",
        exit.stdout
    );
}

#[test]
fn a_scale_that_grows_is_warned_of_rejected_or_followed() {
    let records = [
        insert(&[decimal("d", 8, 2)], json!({"id": 1, "d": "BNI="})),
        insert(&[decimal("d", 10, 4)], json!({"id": 2, "d": "AhH+"})),
        insert(&[decimal("d", 10, 4)], json!({"id": 3, "d": "AhH+"})),
    ];
    for (keys, rows, warnings) in [
        ("", &["12.34", "13.57", "13.57"][..], 1),
        ("on_rounding: ignore", &["12.34", "13.57", "13.57"], 0),
        ("on_rounding: reject", &["12.34"], 0),
        (
            "evolve: {widen: true}",
            &["12.3400", "13.5678", "13.5678"],
            0,
        ),
    ] {
        let mirror = Mirror::new(
            Dialect::Postgres,
            "CREATE TABLE t (id int PRIMARY KEY, d numeric(8,2))",
            &format!("cdc: debezium, {keys}"),
        );
        let log = mirror.load(&records).stderr;
        mirror.expect("SELECT d FROM t ORDER BY id", rows);
        assert_eq!(log.matches("rounds values").count(), warnings, "{log}");
        assert_eq!(log.contains("2 values rounded"), warnings == 1, "{log}");
        assert_eq!(
            mirror
                .scene
                .db()
                .count("offtake_dead_letters WHERE error LIKE '%on_rounding%'"),
            3 - rows.len()
        );
    }
}

#[test]
fn widening_changes_no_stored_value_and_nothing_else() {
    let definition = "CREATE TABLE t (id int PRIMARY KEY, n smallint, code varchar(2) COLLATE \"POSIX\", day date);
                      INSERT INTO t VALUES (0, 7, 'ab', '2024-01-02')";
    let mirror = Mirror::new(
        Dialect::Postgres,
        definition,
        "cdc: debezium, evolve: {widen: true}",
    );
    let fields = [
        field("n", "int64", ""),
        field("code", "string", ""),
        field("day", "string", ""),
        field("xmin", "int32", ""),
    ];
    mirror.load([
        insert(
            &fields,
            json!({"id": 1, "n": 1_i64 << 40, "code": "longer", "xmin": 5}),
        ),
        insert(&fields, json!({"id": 2, "day": "no day"})),
    ]);
    assert_eq!(
        mirror.definition(),
        "id integer, n bigint, code text, day date, xmin_ integer, PRIMARY KEY (id)"
    );
    mirror.expect(
        "SELECT * FROM t ORDER BY id",
        &["0|7|ab|2024-01-02|NULL", "1|1099511627776|longer|NULL|5"],
    );
    mirror.expect(
        "SELECT DISTINCT pg_collation_for(code) FROM t",
        &["\"POSIX\""],
    );
    mirror.expect_letters(&[(1, "column day")]);
}

#[test]
fn mongodbs_documents_are_rows() {
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "cdc: debezium");
    let record = |op: &str, id: &str, fields: &str| {
        let id = format!(r#"{{"$oid": "{id}"}}"#);
        let after = (!fields.is_empty()).then(|| format!(r#"{{"_id": {id}, {fields}}}"#));
        format!(
            "{} => {}",
            json!({"id": id}),
            json!({"op": op, "after": after, "source": {"connector": "mongodb"}})
        )
    };
    let fields = r#""n": {"$numberLong": "9007199254740993"}, "at": {"$date": 1704164645678}, "o": {"d": {"$numberDecimal": "1.50"}}"#;
    mirror.load([
        record("c", "0a", fields),
        record("c", "0b", fields),
        record("d", "0b", ""),
        record("u", "0a", ""),
    ]);
    mirror.expect(
        "SELECT * FROM t",
        &[r#"0a|9007199254740993|2024-01-02 03:04:05.678+00|{"d": 1.50}"#],
    );
    mirror.expect_letters(&[(3, "capture.mode")]);
}

#[test]
fn a_strict_any_column_keeps_text_as_text() {
    let mirror = Mirror::new(Dialect::Sqlite, "CREATE TABLE t (v ANY) STRICT", "");
    mirror.load([r#"{"v":"007"}"#, r#"{"v":7}"#]);
    mirror.expect("SELECT v, typeof(v) FROM t", &["007|text", "7|integer"]);
}

#[test]
fn what_another_setting_would_read_names_that_setting() {
    let mirror = Mirror::new(Dialect::Postgres, "CREATE TABLE t (id int)", "");
    mirror.scene.send([
        &br#"[{"id":1}]"#[..],
        br#""{\"id\":1}""#,
        b"\x1f\x8b\x08\0\0\0\0\0",
    ]);
    mirror
        .load([event("c", Value::Null, json!({"id": 1})).to_string()])
        .says("`cdc: debezium`");
    mirror.expect_letters(&[(0, "jq: '.[]'"), (1, "fromjson"), (2, "gzip")]);
}

#[test]
fn widening_keeps_the_unit_of_bare_times_and_its_refusal_stops_nothing() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, clock time(0))",
        "cdc: debezium, evolve: {widen: true}",
    );
    mirror.load([event("c", Value::Null, json!({"id": 1, "clock": 36_000_500})).to_string()]);
    mirror.expect("SELECT clock FROM t", &["10:00:00.5"]);

    let viewed = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (code varchar(2)); CREATE VIEW v AS TABLE t",
        "evolve: {widen: true}",
    );
    viewed
        .load([r#"{"code":"abc"}"#, r#"{"code":"ab","more":1}"#])
        .says("keeps its types")
        .says("view");
    viewed.expect("SELECT * FROM t", &["ab|1"]);
    viewed.expect_letters(&[(0, "longer than 2")]);
}

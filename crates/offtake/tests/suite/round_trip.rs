//! Random schemas and values, through each format and into each database. The encoders here share
//! nothing with Offtake's decoders.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::formats::{framed, registry};
use crate::mirror::{Dialect, Mirror};

const SEEDS: u64 = 3;
const ROWS: usize = 40;
const COLUMNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Avro,
    Protobuf,
    JsonSchema,
    Envelope,
    /// This and the next have no schema, so their table is declared.
    Json,
    Csv,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Bool,
    Int,
    Long,
    Double,
    Text,
    Bytes,
    /// With its scale, in 30 digits.
    Decimal(u32),
    Date,
    Instant,
    Uuid,
    Longs,
    /// Of one text, named `s`.
    Struct,
}

#[derive(Clone, Debug)]
enum Value {
    Whole(i128),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
    Longs(Vec<i64>),
}

fn random_kind(random: &mut Rng) -> Kind {
    use Kind::*;
    let decimal = Decimal(random.u32(..12));
    random
        .choice([
            Bool, Int, Long, Double, Text, Bytes, decimal, Date, Instant, Uuid, Longs, Struct,
        ])
        .unwrap()
}

fn random_value(kind: Kind, random: &mut Rng) -> Value {
    let long = |random: &mut Rng| random.i64(..) >> random.u32(..64);
    match kind {
        Kind::Bool => Value::Whole(random.bool().into()),
        Kind::Int => Value::Whole((random.i32(..) >> random.u32(..32)).into()),
        Kind::Long => Value::Whole(long(random).into()),
        Kind::Double => Value::Double(f64::from_bits(
            random.u64(1 << 52..0x7ff << 52) | random.u64(..2) << 63,
        )),
        Kind::Text | Kind::Struct => {
            let parts = [
                "a", "é", "😀", "\"", "\\", "'", ",", "\n", " ", "007", "{", "NULL",
            ];
            Value::Text(
                (0..random.usize(..6))
                    .map(|_| parts[random.usize(..parts.len())])
                    .collect(),
            )
        }
        Kind::Bytes => Value::Bytes((0..random.usize(..9)).map(|_| random.u8(..)).collect()),
        Kind::Decimal(_) => Value::Whole(random.i128(..) >> random.u32(30..128)),
        Kind::Date => Value::Whole(random.i128(-700_000..2_900_000)),
        Kind::Instant => {
            Value::Whole(random.i128(-60_000_000_000_000_000..250_000_000_000_000_000))
        }
        Kind::Uuid => {
            let hex = format!("{:032x}", random.u128(..));
            Value::Text(
                [
                    &hex[..8],
                    &hex[8..12],
                    &hex[12..16],
                    &hex[16..20],
                    &hex[20..],
                ]
                .join("-"),
            )
        }
        Kind::Longs => Value::Longs((0..random.usize(1..4)).map(|_| long(random)).collect()),
    }
}

fn instant(micros: i128) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(micros as i64).unwrap()
}

fn day(days: i128) -> jiff::civil::Date {
    jiff::tz::Offset::UTC
        .to_datetime(instant(days * 86_400_000_000))
        .date()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As people write it.
fn text(kind: Kind, value: &Value) -> String {
    match (kind, value) {
        (Kind::Bool, Value::Whole(number)) => (*number == 1).to_string(),
        (Kind::Decimal(scale @ 1..), Value::Whole(number)) => {
            let (size, unit) = (number.unsigned_abs(), 10_u128.pow(scale));
            let sign = if *number < 0 { "-" } else { "" };
            format!(
                "{sign}{}.{:0width$}",
                size / unit,
                size % unit,
                width = scale as usize
            )
        }
        (Kind::Date, Value::Whole(days)) => day(*days).to_string(),
        (Kind::Instant, Value::Whole(micros)) => instant(*micros).to_string(),
        (Kind::Struct, Value::Text(text)) => json!({"s": text}).to_string(),
        (_, Value::Whole(number)) => number.to_string(),
        (_, Value::Double(number)) => format!("{number:e}"),
        (_, Value::Text(text)) => text.clone(),
        (_, Value::Bytes(bytes)) => format!("\\x{}", hex(bytes)),
        (_, Value::Longs(numbers)) => json!(numbers).to_string(),
    }
}

pub fn varint(mut bits: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bits > 0x7f {
        bytes.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    bytes.push(bits as u8);
    bytes
}

pub fn zigzag(number: i64) -> Vec<u8> {
    varint((number << 1 ^ number >> 63) as u64)
}

fn avro(kind: Kind, value: &Value) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&zigzag(bytes.len() as i64), bytes].concat();
    match (kind, value) {
        (Kind::Bool, Value::Whole(number)) => vec![*number as u8],
        (Kind::Decimal(_), Value::Whole(number)) => sized(&number.to_be_bytes()),
        (_, Value::Whole(number)) => zigzag(*number as i64),
        (_, Value::Double(number)) => number.to_le_bytes().into(),
        (_, Value::Text(text)) => sized(text.as_bytes()),
        (_, Value::Bytes(bytes)) => sized(bytes),
        (_, Value::Longs(numbers)) => [numbers.len() as i64]
            .iter()
            .chain(numbers)
            .chain(&[0])
            .flat_map(|number| zigzag(*number))
            .collect(),
    }
}

fn protobuf(number: u64, kind: Kind, value: &Value) -> Vec<u8> {
    let whole = |number: u64, value: i128| [varint(number << 3), varint(value as u64)].concat();
    let sized = |number: u64, bytes: &[u8]| {
        [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
    };
    match (kind, value) {
        (Kind::Decimal(scale), Value::Whole(unscaled)) => sized(
            number,
            &[sized(1, &unscaled.to_be_bytes()), whole(3, scale.into())].concat(),
        ),
        (Kind::Date, Value::Whole(days)) => {
            let day = day(*days);
            sized(
                number,
                &[
                    whole(1, day.year().into()),
                    whole(2, day.month().into()),
                    whole(3, day.day().into()),
                ]
                .concat(),
            )
        }
        (Kind::Instant, Value::Whole(micros)) => sized(
            number,
            &[
                whole(1, micros.div_euclid(1_000_000)),
                whole(2, micros.rem_euclid(1_000_000) * 1000),
            ]
            .concat(),
        ),
        (Kind::Struct, Value::Text(text)) => sized(number, &sized(1, text.as_bytes())),
        (_, Value::Whole(value)) => whole(number, *value),
        (_, Value::Double(value)) => [varint(number << 3 | 1), value.to_le_bytes().into()].concat(),
        (_, Value::Text(text)) => sized(number, text.as_bytes()),
        (_, Value::Bytes(bytes)) => sized(number, bytes),
        (_, Value::Longs(values)) => values
            .iter()
            .flat_map(|value| whole(number, (*value).into()))
            .collect(),
    }
}

fn in_json(format: Format, kind: Kind, value: &Value) -> String {
    let base64 = |bytes: &[u8]| json!(BASE64_STANDARD.encode(bytes)).to_string();
    match (format, kind, value) {
        (Format::Envelope | Format::JsonSchema, _, Value::Bytes(bytes)) => base64(bytes),
        (Format::Envelope, Kind::Decimal(_), Value::Whole(number)) => base64(&number.to_be_bytes()),
        (Format::Envelope, Kind::Date, Value::Whole(days)) => days.to_string(),
        (_, Kind::Text | Kind::Uuid | Kind::Bytes | Kind::Date | Kind::Instant, _) => {
            json!(text(kind, value)).to_string()
        }
        _ => text(kind, value),
    }
}

impl Kind {
    fn in_postgres(self, format: Format) -> String {
        match (self, format) {
            (Self::Uuid, Format::Protobuf) | (Self::Text, _) => "text",
            (Self::Decimal(_), Format::Protobuf | Format::JsonSchema) => "numeric",
            (Self::Decimal(scale), _) => return format!("numeric(30,{scale})"),
            (Self::Bool, _) => "boolean",
            (Self::Int, _) => "integer",
            (Self::Long, _) => "bigint",
            (Self::Double, _) => "double precision",
            (Self::Bytes, _) => "bytea",
            (Self::Date, _) => "date",
            (Self::Instant, _) => "timestamp with time zone",
            (Self::Uuid, _) => "uuid",
            (Self::Longs, Format::Csv) | (Self::Struct, _) => "jsonb",
            (Self::Longs, _) => "bigint[]",
        }
        .into()
    }

    fn in_sqlite(self) -> &'static str {
        match self {
            Self::Bool => "boolean",
            Self::Int | Self::Long => "integer",
            Self::Double => "real",
            Self::Bytes => "blob",
            Self::Date => "date",
            Self::Instant => "timestamp",
            Self::Longs | Self::Struct => "json text",
            Self::Text | Self::Uuid | Self::Decimal(_) => "text",
        }
    }

    /// In Avro, Protobuf, JSON Schema and Kafka Connect.
    fn declared(self) -> (Json, &'static str, Json, Json) {
        let plain = |avro: &str, protobuf, schema, connect: &str| {
            (json!(avro), protobuf, schema, json!({"type": connect}))
        };
        let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name});
        let formatted = |kind: &str, format: &str| json!({"type": kind, "format": format});
        let named =
            |kind: &str, name: &str| json!({"type": kind, "name": format!("io.debezium.{name}")});
        match self {
            Self::Bool => plain(
                "boolean",
                "optional bool",
                json!({"type": "boolean"}),
                "boolean",
            ),
            Self::Int => plain(
                "int",
                "optional int32",
                formatted("integer", "int32"),
                "int32",
            ),
            Self::Long => plain(
                "long",
                "optional int64",
                json!({"type": "integer"}),
                "int64",
            ),
            Self::Double => plain(
                "double",
                "optional double",
                formatted("number", "double"),
                "double",
            ),
            Self::Text => plain(
                "string",
                "optional string",
                json!({"type": "string"}),
                "string",
            ),
            Self::Bytes => plain(
                "bytes",
                "optional bytes",
                json!({"type": "string", "connect.type": "bytes"}),
                "bytes",
            ),
            Self::Decimal(scale) => (
                json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale}),
                "confluent.type.Decimal",
                json!({"type": "number"}),
                crate::typed_values::decimal("", 30, scale),
            ),
            Self::Date => (
                logical("int", "date"),
                "google.type.Date",
                formatted("string", "date"),
                named("int32", "time.Date"),
            ),
            Self::Instant => (
                logical("long", "timestamp-micros"),
                "google.protobuf.Timestamp",
                formatted("string", "date-time"),
                named("string", "time.ZonedTimestamp"),
            ),
            Self::Uuid => (
                logical("string", "uuid"),
                "optional string",
                formatted("string", "uuid"),
                named("string", "data.Uuid"),
            ),
            Self::Longs => (
                json!({"type": "array", "items": "long"}),
                "repeated int64",
                json!({"type": "array", "items": {"type": "integer"}}),
                json!({"type": "array", "items": {"type": "int64"}}),
            ),
            Self::Struct => (
                json!({"type": "record", "fields": [{"name": "s", "type": "string"}]}),
                "Inner",
                json!({"type": "object", "properties": {"s": {"type": "string"}}}),
                json!({"type": "struct", "fields": [{"field": "s", "type": "string"}]}),
            ),
        }
    }
}

/// The fields are `c0`, `c1` and so on.
fn schema(format: Format, kinds: &[Kind]) -> String {
    let fields = kinds
        .iter()
        .enumerate()
        .map(|(index, kind)| (index, format!("c{index}"), kind.declared()));
    match format {
        Format::Avro => {
            let field = |(_, name, (mut kind, ..)): (_, String, (Json, _, _, _))| {
                if kind["type"] == "record" {
                    kind["name"] = json!(name);
                }
                json!({"name": name, "type": ["null", kind]})
            };
            json!({"type": "record", "name": "R", "fields": fields.map(field).collect::<Json>()}).to_string()
        }
        Format::Protobuf => format!(
            "syntax = 'proto3'; import 'confluent/type/decimal.proto'; import 'google/type/date.proto';
             import 'google/protobuf/timestamp.proto'; message R {{ {} }} message Inner {{ string s = 1; }}",
            fields.map(|(index, name, (_, kind, ..))| format!("{kind} {name} = {};", index + 1)).collect::<String>()
        ),
        Format::JsonSchema => {
            let properties = fields.map(|(index, name, (_, _, kind, _))| (name, json!({"connect.index": index, "oneOf": [{"type": "null"}, kind]})));
            json!({"type": "object", "properties": properties.collect::<Json>()}).to_string()
        }
        _ => {
            let field = |(_, name, (.., mut kind)): (_, String, (_, _, _, Json))| {
                kind["field"] = json!(name);
                kind
            };
            json!({"type": "struct", "fields": fields.map(field).collect::<Json>()}).to_string()
        }
    }
}

fn record(format: Format, kinds: &[Kind], row: &[Option<Value>]) -> Vec<u8> {
    let cells = || {
        kinds
            .iter()
            .copied()
            .zip(row.iter().map(Option::as_ref))
            .enumerate()
    };
    let object = || {
        let field = |(index, (kind, value)): (usize, (_, Option<_>))| {
            format!(
                "\"c{index}\":{}",
                value.map_or("null".into(), |value| in_json(format, kind, value))
            )
        };
        format!("{{{}}}", cells().map(field).collect::<Vec<_>>().join(","))
    };
    match format {
        Format::Avro => {
            let field = |(_, (kind, value)): (_, (_, Option<_>))| {
                value.map_or(vec![0], |value| [vec![2], avro(kind, value)].concat())
            };
            framed(1, &cells().flat_map(field).collect::<Vec<_>>())
        }
        Format::Protobuf => {
            let fields = cells().filter_map(|(index, (kind, value))| {
                Some(protobuf(index as u64 + 1, kind, value?))
            });
            framed(
                1,
                &[0].into_iter().chain(fields.flatten()).collect::<Vec<_>>(),
            )
        }
        Format::JsonSchema => framed(1, object().as_bytes()),
        Format::Envelope => format!(
            r#"{{"schema":{},"payload":{}}}"#,
            schema(format, kinds),
            object()
        )
        .into(),
        Format::Json => object().into(),
        Format::Csv => {
            let cell = |(_, (kind, value)): (_, (_, Option<_>))| {
                value.map_or(String::new(), |value| {
                    format!("\"{}\"", text(kind, value).replace('"', "\"\""))
                })
            };
            cells().map(cell).collect::<Vec<_>>().join(",").into()
        }
    }
}

/// A condition that holds only if `column` has exactly this value.
fn holds(
    dialect: Dialect,
    format: Format,
    column: &str,
    kind: Kind,
    value: Option<&Value>,
) -> String {
    let Some(value) = value else {
        return format!("{column} IS NULL");
    };
    let quoted = format!("'{}'", text(kind, value).replace('\'', "''"));
    match (dialect, kind, value) {
        (Dialect::Sqlite, Kind::Bool | Kind::Int | Kind::Long, Value::Whole(number)) => {
            format!("{column} = {number}")
        }
        (Dialect::Sqlite, _, Value::Double(number)) => format!(
            "ieee754_to_blob({column}) = x'{}'",
            hex(&number.to_be_bytes())
        ),
        (Dialect::Sqlite, _, Value::Bytes(bytes)) => format!("{column} = x'{}'", hex(bytes)),
        (Dialect::Sqlite, Kind::Instant, Value::Whole(micros)) => {
            format!("{column} = '{:.6}'", instant(*micros))
        }
        (Dialect::Sqlite, Kind::Longs | Kind::Struct, _) => format!("json({column}) = {quoted}"),
        // A number may stand for the digits if it gives them back.
        (Dialect::Sqlite, Kind::Decimal(_), _) => {
            let digits = text(kind, value);
            let short = if digits.contains('.') {
                digits.trim_end_matches('0').trim_end_matches('.')
            } else {
                &digits
            };
            let float: f64 = digits.parse().unwrap();
            let is_float = format!(
                "ieee754_to_blob({column}) = x'{}'",
                hex(&float.to_be_bytes())
            );
            format!(
                "CAST({column} AS text) IN ({quoted}, '{short}') OR {} AND {is_float}",
                float.to_string() == short
            )
        }
        (Dialect::Sqlite, ..) => format!("CAST({column} AS text) = {quoted}"),
        (_, Kind::Longs, _) => format!("to_jsonb({column}) = {quoted}"),
        _ => format!(
            "{column}::text = {quoted}::{}::text",
            kind.in_postgres(format)
        ),
    }
}

fn round_trip(format: Format, dialect: Dialect, seed: u64) {
    let mut random = Rng::with_seed(seed * 100 + format as u64);
    let kinds: Vec<_> = [Kind::Int]
        .into_iter()
        .chain((1..COLUMNS).map(|_| random_kind(&mut random)))
        .collect();
    let mut row = |id: usize| -> Vec<_> {
        // Protobuf cannot tell a missing list from an empty one.
        let value = |kind: &Kind| {
            (random.u8(..5) > 0 || matches!(kind, Kind::Longs))
                .then(|| random_value(*kind, &mut random))
        };
        [Some(Value::Whole(id as i128))]
            .into_iter()
            .chain(kinds[1..].iter().map(value))
            .collect()
    };
    let rows: Vec<_> = (0..ROWS).map(&mut row).collect();
    let column = |(index, kind): (usize, &Kind)| match dialect {
        Dialect::Sqlite => format!("c{index} {}", kind.in_sqlite()),
        _ => format!("c{index} {}", kind.in_postgres(format)),
    };
    let definition = kinds
        .iter()
        .enumerate()
        .map(column)
        .collect::<Vec<_>>()
        .join(", ");
    let registered = |kind: &str, name: &str| {
        let answers =
            json!({"/schemas/ids/1": {"schemaType": name, "schema": schema(format, &kinds)}});
        format!(
            "{{kind: {kind}, registry: 'http://ada:s3cret@{}'}}",
            registry(answers).0
        )
    };
    let (reading, is_declared) = match format {
        Format::Avro => (registered("avro", "AVRO"), false),
        Format::Protobuf => (registered("protobuf", "PROTOBUF"), false),
        Format::JsonSchema => (registered("json-schema", "JSON"), false),
        Format::Envelope => ("json".into(), false),
        Format::Json => ("json".into(), true),
        Format::Csv => ("csv".into(), true),
    };
    let mirror = Mirror::new(
        dialect,
        &if is_declared {
            format!("CREATE TABLE t ({definition})")
        } else {
            "SELECT 1".into()
        },
        "",
    );
    mirror.pipeline(
        "on_rounding: reject",
        &format!("format: {reading}\non_error: stop"),
    );
    mirror
        .scene
        .send(rows.iter().map(|row| record(format, &kinds, row)));
    mirror.scene.load();
    if dialect == Dialect::Postgres {
        assert_eq!(mirror.definition(), definition, "{format:?}, seed {seed}");
    }
    let mut checks = String::new();
    for (id, row) in rows.iter().enumerate() {
        for (index, (kind, value)) in kinds.iter().zip(row).enumerate() {
            let holds = holds(dialect, format, &format!("c{index}"), *kind, value.as_ref());
            checks += &format!(
                "SELECT {id}, '{kind:?}', c{index} FROM t WHERE c0 = {id} AND ({holds}) IS NOT TRUE;"
            );
        }
    }
    let found = mirror.sql(&format!(
        "{checks} SELECT count(DISTINCT c0), count(*) FROM t"
    ));
    assert_eq!(
        found,
        [format!("{ROWS}|{ROWS}")],
        "{format:?} into {dialect:?}, seed {seed}"
    );
}

fn each_format(dialect: Dialect) {
    use Format::*;
    for format in [Avro, Protobuf, JsonSchema, Envelope, Json, Csv] {
        (0..SEEDS).for_each(|seed| round_trip(format, dialect, seed));
    }
}

#[test]
fn random_schemas_and_values_reach_postgres_unchanged() {
    each_format(Dialect::Postgres);
}

#[test]
fn random_schemas_and_values_reach_sqlite_unchanged() {
    each_format(Dialect::Sqlite);
}

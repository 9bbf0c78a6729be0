//! Fuzz targets for what records hold, which is input that any producer controls.

use std::sync::LazyLock;

use offtake_core::*;
use offtake_formats::{
    Cell, Decoder, Encoded, FILE_HEADER, FormatError, JsonProblem, Kind, Mapping, Naming,
    Precision, ProduceRecord, RowReader, Shape, check_json, detect,
};

use crate::{Target, texts};

const NAMING: Naming = Naming {
    longest: 8,
    ignores_case: true,
    reserved: &[],
};
const COLUMNS: [&str; 4] = ["a", "b", "id", "deep"];
const KINDS: [Kind; 18] = {
    use Kind::*;
    [
        Bool,
        Integer(4),
        Float32,
        Decimal(Some(Precision { whole: 8, scale: 2 })),
        Text(Some(9)),
        Json,
        Bytes,
        Uuid,
        Date,
        Timestamp(3),
        Time(0),
        Interval(6),
        Money,
        Bits(Some(9)),
        Hstore,
        Geometric(Shape::Point),
        Geometric(Shape::Polygon),
        Any,
    ]
};

/// Plain, under Debezium, and with a row for each element of `c`.
static MAPPINGS: LazyLock<[Mapping; 3]> = LazyLock::new(|| {
    let list = vec![Step::Field("c".into())];
    let ways = [
        (None, None),
        (Some(Debezium::default()), None),
        (None, Some(list)),
    ];
    ways.map(|(debezium, explode)| {
        let source = ColumnSource::Path(vec![
            Step::Field("c".into()),
            Step::Index(1),
            Step::Field("a".into()),
        ]);
        let settings = RowSettings {
            format: None,
            decoding: Decoding {
                debezium,
                ..Decoding::default()
            },
            columns: vec![ColumnRule {
                column: "deep".into(),
                source,
                reading: Reading::Plain,
            }],
            on_unknown_field: OnUnknownField::Ignore,
            on_tombstone: OnTombstone::Skip,
            excluded: Vec::new(),
            included: Vec::new(),
            renames: Vec::new(),
            explode,
        };
        let target = offtake_formats::ColumnSet {
            description: "t".into(),
            columns: COLUMNS.to_vec(),
            naming: NAMING,
        };
        Mapping::new(&settings, target).expect("the mapping is valid")
    })
});

fn batch_of(value: &[u8]) -> Batch {
    let mut batch = Batch::default();
    batch.push(
        RecordMetadata {
            slot: 0,
            leader_epoch: 0,
            offset: 0,
            timestamp_ms: 0,
        },
        Some(value),
        Some(value),
    );
    batch
}

/// Puts each field into a column of each kind.
fn makes_rows(mapping: &Mapping, batch: &Batch) -> bool {
    let readings = [
        Reading::Plain,
        Reading::Base64,
        Reading::Epoch(EpochUnit::Millis),
        Reading::TimeFormat("%d/%m/%Y".into()),
    ];
    let read = RowReader::new(mapping).read(&Partition::new("t", 0), &batch.record(0), |row| {
        for value in (0..COLUMNS.len()).filter_map(|column| row.get(column)) {
            for (kind, reading) in KINDS
                .iter()
                .flat_map(|kind| readings.iter().map(move |reading| (kind, reading)))
            {
                drop(
                    kind.convert(value, reading, &mut String::new())
                        .map(Cell::into_text),
                );
            }
        }
        Ok(())
    });
    read.is_ok()
}

/// With Kafka Connect's and Debezium's envelopes, the input of `produce --json`, and what `init`
/// detects.
pub const JSON: Target = Target {
    name: "json",
    run: |input| {
        let batch = batch_of(input);
        let (format, options) = detect::format(&[input]);
        drop((
            detect::table(format, options, (&Partition::new("t", 0), &batch), NAMING),
            ProduceRecord::parse(input),
        ));
        let [is_plain, is_change, is_exploded] = MAPPINGS
            .each_ref()
            .map(|mapping| makes_rows(mapping, &batch));
        assert!(
            !(is_plain || is_exploded) || check_json(input).is_ok(),
            "a row was made of broken JSON: {}",
            input.escape_ascii()
        );
        is_plain || is_change
    },
    seeds: || {
        texts(&[
            r#"{"a": "2026-03-02T09:14:05.123456789+01:30", "B": -12.50e-1, "id": "\\x00ff", "c": [0, {"a": "\ud83d\ude00"}]}"#,
            r#"{"a": "31/12/1999", "b": "123e4567-e89b-12d3-a456-426614174000", "id": 1767225600000, "c": [[], {"a": "P1DT2H"}]}"#,
            r#"{"schema": {"type": "struct", "fields": [{"field": "a", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
                "parameters": {"scale": "2"}}, {"field": "b", "type": "int64", "name": "io.debezium.time.MicroTimestamp"}]},
                "payload": {"a": "BNI=", "b": 5}}"#,
            r#"{"op": "u", "before": {"id": 1}, "after": {"id": 2, "a": {"scale": 1, "value": "AQ=="}, "b": "__debezium_unavailable_value"}, "source": {}}"#,
            r#"{"schema": {"type": "struct", "fields": [{"field": "a", "type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "9"}},
                {"field": "b", "type": "array", "items": {"type": "string", "name": "io.debezium.time.Interval"}},
                {"field": "id", "type": "map", "keys": {"type": "int32"}, "values": {"type": "string", "name": "io.debezium.data.Json"}}]},
                "payload": {"a": "AQE=", "b": ["P1Y2M3DT4H5M6.7S"], "id": [[1, "{}"]]}}"#,
            r#"{"op": "c", "after": "{\"_id\": {\"$oid\": \"0a\"}, \"a\": {\"$date\": 5}}", "source": {"connector": "mongodb"}}"#,
            r#"{"op": "c", "after": {"a": {"wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": 4326}, "b": 90000000}, "source": {"connector": "mysql"}}"#,
            r#"{"partition": 1, "timestamp": 5, "key_base64": "AA==", "value": "v", "headers": [{"name": "n", "value": null}]}"#,
        ])
    },
};

/// Whatever a decoder takes must come out as valid JSON.
pub fn decodes(format: Format, options: &FormatOptions, encoded: Encoded<'_>) -> bool {
    let mut json = String::new();
    let decoded = Decoder::new(format, options).to_json(encoded, &mut json);
    if decoded.is_err() {
        return false;
    }
    for line in json.lines() {
        let is_too_deep = |error: &FormatError| {
            matches!(
                error,
                FormatError::NotJson {
                    problem: JsonProblem::TooDeep,
                    ..
                }
            )
        };
        assert_eq!(
            check_json(line.as_bytes())
                .err()
                .filter(|error| !is_too_deep(error)),
            None,
            "{line}"
        );
    }
    true
}

/// The bits of the first byte choose the format, its options, and whether the first line is the header
/// of a file.
pub const CSV_AND_SYSLOG: Target = Target {
    name: "csv-and-syslog",
    run: |input| {
        let Some((&choice, value)) = input.split_first() else {
            return false;
        };
        let has = |bit: u8| choice & bit != 0;
        let csv = CsvOptions {
            delimiter: if has(2) { "§|" } else { "," }.into(),
            escape: has(4).then_some(b'\\'),
            header: has(8),
            fill_missing: has(16),
            is_from_file: has(64),
            fields: vec!["a".into(), "b".into()],
            ..CsvOptions::default()
        };
        let options = FormatOptions {
            csv,
            encoding: has(32).then(|| "shift_jis".into()),
            ..FormatOptions::default()
        };
        let header_end = value.iter().position(|&byte| byte == b'\n' && has(64));
        let mut batch = batch_of(value);
        if let Some(end) = header_end {
            batch.push_header(FILE_HEADER, Some(&value[..end]));
        }
        let encoded = Encoded {
            headers: batch.record(0).headers,
            timestamp_ms: 1_767_225_600_000,
            ..Encoded::bare(&value[header_end.map_or(0, |end| end + 1)..])
        };
        let format = if has(1) { Format::Syslog } else { Format::Csv };
        decodes(format, &options, encoded)
    },
    seeds: || {
        texts(&[
            "\x00\"a\"\"b\",\r\n1,\"\"\n",
            "\x0ea§|b\n\"é\\\"\"§|2",
            "\x48 b ,,\"a\"\n1, \"x\ny\" ,",
            "\x01<165>1 2003-10-11T22:14:15.003Z host app - ID47 [a@1 k=\"v\\]\" k=\"2\"][b] text",
            "\x01<34>Dec 31 23:59:58 box su[12]: it failed\n",
        ])
    },
};

const AVRO_SCHEMA: &str = r#"{"type":"record","name":"x.T","fields":[{"name":"k","type":{"type":"enum","name":"K","symbols":["A","B"]}},
{"name":"m","type":{"type":"map","values":"double"}},{"name":"p","type":{"type":"bytes","logicalType":"decimal","scale":2}},
{"name":"t","type":{"type":"long","logicalType":"timestamp-nanos"}},{"name":"b","type":{"type":"array","items":["null","x.T",
{"type":"fixed","name":"F","size":12,"logicalType":"duration"},{"type":"int","logicalType":"time-millis"},"string"]}}]}"#;

static PROTOBUF: LazyLock<FormatOptions> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/message.proto");
    let schema = offtake_formats::load_schema(Format::Protobuf, path.as_ref(), None)
        .expect("the schema compiles");
    FormatOptions {
        schema: Some(SchemaFile {
            is_framed: true,
            ..schema
        }),
        ..FormatOptions::default()
    }
});

/// A framed Protobuf value, or an Avro schema and a value with a zero byte between them.
pub const AVRO_AND_PROTOBUF: Target = Target {
    name: "avro-and-protobuf",
    run: |input| match input.iter().position(|&byte| byte == 0) {
        None => false,
        Some(0) => decodes(Format::Protobuf, &PROTOBUF, Encoded::bare(input)),
        Some(end) => {
            let schema = SchemaFile {
                content: input[..end].to_vec(),
                message: String::new(),
                is_framed: false,
            };
            decodes(
                Format::Avro,
                &FormatOptions {
                    schema: Some(schema),
                    ..FormatOptions::default()
                },
                Encoded::bare(&input[end + 1..]),
            )
        }
    },
    seeds: || {
        vec![
            [AVRO_SCHEMA.as_bytes(), b"\0\x02\x00\x02\xdf\x01\x04\x06\x02\x08\x02a\x00"].concat(),
            b"\0\0\0\0\x01\0\x08\x7f\x22\x04\x08\x01\x10\x05\x2a\x05\x0a\x01\xdf\x18\x02\x32\x05\x08\x07\x12\x01\xff"
                .to_vec(),
        ]
    },
};

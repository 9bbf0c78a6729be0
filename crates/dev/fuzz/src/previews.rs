//! A file's lines through whole pipelines: how the file source splits them, the built-in steps, jq's
//! values, fields in paths, and Parquet's columns.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use offtake_runtime::{Pipeline, PipelineFile, PreviewInput};

use crate::{Target, texts};

/// No step drops a record, so each must come to a row or be rejected.
const PIPELINE_KEYS: [&str; 7] = [
    "sink: {kind: file, path: out, encoding: parquet}",
    "format: {kind: csv, header: true}\nsink: {kind: file, path: out, encoding: parquet}",
    "sink: {kind: file, path: out, encoding: parquet, columns: {
       a: {type: timestamptz_ns}, b: {type: 'decimal(12,2)'}, c: {type: time}, d: {type: uuid},
       e: {type: 'list<struct<f: date, g: map<int, float>>>'}, h: {type: binary}}}",
    "process: [flatten: _, cast: {a: int16, b: float32, c: string, d: boolean}, mask: {fields: [e]},
       rename: {a: b, b: a}]\nsink: {kind: stdout}",
    "process: [time: {field: a, to: text, epoch: s, format: '%d.%m.%Y %H:%M'}, time: {field: b, to: date, epoch: ms},
       time: {field: c, to: number, epoch: ns}, hoist: all]\nsink: {kind: stdout}",
    "process: [jq: '{all: ., sum: ([.. | numbers] | add)}']\nsink: {kind: file, path: out, encoding: parquet}",
    "sink: {kind: file, path: 'out/{.a}/{date}', time_field: .b, encoding: csv, roll: true}",
];

static PIPELINES: LazyLock<[Pipeline; 7]> = LazyLock::new(|| {
    PIPELINE_KEYS.map(|keys| {
        let text = format!("name: n\nsource: {{kind: file, path: in}}\n{keys}");
        let file = PipelineFile::parse(&text, "/nonexistent");
        let file = file.unwrap_or_else(|faults| panic!("{faults}"));
        file.pipelines()[0].clone()
    })
});

/// A digit that chooses the pipeline, and a file.
pub const PREVIEWED_FILE: Target = Target {
    name: "previewed-file",
    run: |input| {
        let Some((digit, content)) = input.split_first() else {
            return false;
        };
        let choice = usize::from(digit & 0x0f) % PIPELINES.len();
        let Ok(preview) = PIPELINES[choice].preview_input(&PreviewInput::new("in", content)) else {
            return false;
        };
        let rows = preview.tables.iter().flat_map(|table| &table.rows);
        let landed: BTreeSet<_> = rows.map(|row| row.place.offset).collect();
        for reject in &preview.rejects {
            assert!(!landed.contains(&reject.place.offset), "{preview:?}");
        }
        // CSV drops a row of bare delimiters, and a null can be a tombstone.
        let is_csv = PIPELINE_KEYS[choice].starts_with("format: {kind: csv");
        let text = String::from_utf8_lossy(content).replace('\0', "");
        if !is_csv && !text.contains("null") {
            let seen = landed.len() + preview.rejects.len();
            assert_eq!(seen, preview.records, "{preview:?}");
        }
        preview.rejects.is_empty()
    },
    seeds: || {
        let mut seeds = texts(&[
            "0{\"a\": 1, \"b\": [{\"c\": null}, {\"c\": 1.5}]}\r\n{\"a\": \"x\", \"d\": {\"e\": [[true]]}}\n",
            r#"0{"schema": {"type": "struct", "fields": [{"field": "a", "type": "int64", "name": "io.debezium.time.NanoTimestamp"}, {"field": "b", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}]}, "payload": {"a": 5, "b": "BNI="}}"#,
            "1\u{feff}a,b\n1,\"x\ny\"\n2,\n",
            r#"2{"a": "2026-03-02T09:14:05.123456789+01:30", "b": 1.5, "c": "09:14:05", "d": "123e4567-e89b-12d3-a456-426614174000", "e": [{"f": "2026-01-01", "g": {"1": 0.5}}], "h": "\\x00"}"#,
            r#"3{"a": 12.9, "b": "0.5", "c": 1e3, "d": "true", "e": [1], "f": {"g": {"h": 1}}}"#,
            r#"4{"a": 1767225600, "b": 1767225600000, "c": "2026-03-02T09:14:05Z"}"#,
            r#"5{"a": [1, 2.50], "b": "\ud83d\ude00", "c": 18446744073709551615}"#,
            r#"6{"a": "../x", "b": "2026-03-02T09:14:05Z", "c": "=1,\""}"#,
        ]);
        let utf16 = "\u{feff}a,b\r\n1,2\r\n".encode_utf16();
        seeds.push(
            [b'1']
                .into_iter()
                .chain(utf16.flat_map(u16::to_le_bytes))
                .collect(),
        );
        seeds
    },
};

//! Each decoder, on valid, oversized and damaged input.

use offtake_core::{CsvOptions, Format, FormatOptions, RegistrySettings, SchemaFile, Secret};
use serde_json::{Value as Json, json};

use super::decimal::push_decimal;
use super::*;
use crate::{RegisteredSchema, SchemaFetcher, SchemaId};

/// 2026-01-01.
const NOW_MS: i64 = 1_767_225_600_000;

fn decode(decoder: &Decoder, bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let mut json = String::new();
    let encoded = Encoded {
        timestamp_ms: NOW_MS,
        ..Encoded::bare(bytes.as_ref())
    };
    decoder
        .to_json(encoded, &mut json)
        .map(|()| json.trim_end().to_owned())
        .map_err(|error| error.to_string())
}

fn avro(schema: Json) -> Decoder {
    let file = SchemaFile {
        content: schema.to_string().into(),
        message: String::new(),
        is_framed: false,
    };
    Decoder::new(
        Format::Avro,
        &FormatOptions {
            schema: Some(file),
            ..FormatOptions::default()
        },
    )
}

fn protobuf(source: &str) -> Result<Decoder, String> {
    let file =
        protobuf_schema::compile_registered(source, &[]).map_err(|error| error.to_string())?;
    let file = SchemaFile {
        content: file.parent_pool().encode_to_vec(),
        message: "M".into(),
        is_framed: false,
    };
    Ok(Decoder::new(
        Format::Protobuf,
        &FormatOptions {
            schema: Some(file),
            ..FormatOptions::default()
        },
    ))
}

fn csv(options: CsvOptions) -> Decoder {
    let csv = CsvOptions {
        fields: vec!["a".into(), "b".into()],
        ..options
    };
    Decoder::new(
        Format::Csv,
        &FormatOptions {
            csv,
            ..FormatOptions::default()
        },
    )
}

fn tree() -> Decoder {
    avro(
        json!({"type": "record", "name": "Tree", "namespace": "x", "fields": [
            {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}},
            {"name": "tags", "type": {"type": "map", "values": "string"}},
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "scale": 2}},
            {"name": "day", "type": {"type": "int", "logicalType": "date"}},
            {"name": "below", "type": {"type": "array", "items": ["null", "x.Tree"]}},
        ]}),
    )
}

/// The map's block has a negative count, and so its size.
const TREE: &[u8] = b"\x02\x01\x08\x02k\x02\"\x00\x02\xdf\x01\x02\x00\x00";
const MESSAGE_SCHEMA: &str = "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; import \
                              'confluent/type/decimal.proto';
    message M { uint64 big = 1; optional int32 unset = 2; int32 zero = 3; \
                              google.protobuf.Timestamp at = 4;
                confluent.type.Decimal price = 5; map<int32, bytes> blobs = 6; M next = 7; }";
const MESSAGE: &[u8] = b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x22\x04\x08\x01\x10\x05\x2a\x05\x0a\x01\xdf\x18\x02\x32\x05\x08\x07\x12\x01\xff";
const SYSLOG: &str =
    r#"<165>1 2003-10-11T22:14:15.003Z host app - ID47 [a@1 k="v\]\"" k="2"][b] text"#;

#[test]
fn avro_and_protobuf_become_plain_exact_json() {
    let expected =
        r#"{"kind":"B","tags":{"k":"\""},"price":-0.33,"day":"1969-12-31","below":[null]}"#;
    assert_eq!(decode(&tree(), TREE).unwrap(), expected);
    let expected = r#"{"big":18446744073709551615,"unset":null,"zero":0,"at":"1970-01-01T00:00:01.000000005Z","price":-0.33,"blobs":{"7":"\\xff"},"next":null}"#;
    assert_eq!(
        decode(&protobuf(MESSAGE_SCHEMA).unwrap(), MESSAGE).unwrap(),
        expected
    );
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    let nulls = avro(json!({"type": "array", "items": "null"}));
    assert!(
        decode(&nulls, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f")
            .unwrap_err()
            .contains("grows past the limit")
    );
    assert!(
        decode(
            &avro(json!("string")),
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"
        )
        .unwrap_err()
        .contains("ends too soon")
    );
    let endless =
        avro(json!({"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}));
    assert!(decode(&endless, b"").unwrap_err().contains("nests deeper"));
    assert!(
        protobuf(&"message M {".repeat(100_000)).is_err_and(|why| why.contains("nests deeper"))
    );
    assert!(push_decimal(&mut Document::default(), &[1], 1 << 40).is_err());
}

#[test]
fn decimals_keep_sign_and_scale_at_any_width() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (number, scale) = (random.i128(..) >> random.u32(..128), random.usize(1..45));
        let digits = format!("{:0width$}", number.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let padding = vec![if number < 0 { 0xff } else { 0 }; random.usize(..3)];
        let mut document = Document::default();
        push_decimal(
            &mut document,
            &[&padding[..], &number.to_be_bytes()].concat(),
            scale as i64,
        )
        .unwrap();
        assert_eq!(
            document.value(0),
            crate::Value::Number(&format!(
                "{}{whole}.{fraction}",
                if number < 0 { "-" } else { "" }
            ))
        );
    }
}

#[test]
fn csv_reads_back_whatever_was_quoted() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let (delimiter, escape) = (
            random.choice([",", "\t", "|~|", "§"]).unwrap(),
            random.choice([None, Some(b'\\')]).unwrap(),
        );
        let mut cell = || {
            let text = (0..random.usize(..5)).map(|_| {
                random
                    .choice("a,\"\\\n\r\t|~§é ".chars().collect::<Vec<_>>())
                    .unwrap()
            });
            Some(text.collect::<String>()).filter(|text| text.len() != 3)
        };
        let rows: Vec<_> = (0..3).map(|_| [cell(), cell()]).collect();
        let write = |cell: &Option<String>| match (cell, escape) {
            (None, _) => String::new(),
            (Some(text), _) if !text.is_empty() && text.chars().all(|c| "aé \\".contains(c)) => {
                text.clone()
            }
            (Some(text), None) => format!("\"{}\"", text.replace('"', "\"\"")),
            (Some(text), Some(_)) => {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            }
        };
        let text: Vec<_> = rows
            .iter()
            .map(|row| row.each_ref().map(write).join(delimiter))
            .collect();
        let text = text.join(random.choice(["\n", "\r\n"]).unwrap());
        let json = decode(
            &csv(CsvOptions {
                delimiter: delimiter.into(),
                escape,
                ..CsvOptions::default()
            }),
            &text,
        )
        .unwrap();
        let read: Vec<Json> = json
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(
            read,
            rows.iter()
                .map(|[a, b]| json!({"a": a, "b": b}))
                .collect::<Vec<_>>(),
            "{text:?}"
        );
    }
}

#[test]
fn a_csv_header_never_swallows_a_row() {
    let decoder = csv(CsvOptions {
        header: true,
        ..CsvOptions::default()
    });
    assert_eq!(
        decode(&decoder, "b,a\n1,2\n").unwrap(),
        r#"{"b":"1","a":"2"}"#
    );
    assert_eq!(decode(&decoder, "A,b").unwrap(), "");
    assert_eq!(decode(&decoder, "1,2\n").unwrap(), r#"{"a":"1","b":"2"}"#);
    for (bad, why) in [
        ("b,a", "another order"),
        ("1", "1 field, not 2"),
        ("\"1\"x,2", "follows a closing quote"),
        ("\"1", "never closed"),
    ] {
        assert!(decode(&decoder, bad).unwrap_err().contains(why), "{bad}");
    }
}

#[test]
fn syslog_of_both_kinds_has_the_same_fields() {
    let decoder = Decoder::new(Format::Syslog, &FormatOptions::default());
    let values = |line: &str| {
        let message: Json = serde_json::from_str(&decode(&decoder, line).unwrap()).unwrap();
        message
            .as_object()
            .unwrap()
            .values()
            .cloned()
            .collect::<Json>()
    };
    let data = json!({"a@1": {"k": ["v]\"", "2"]}, "b": {}});
    assert_eq!(
        values(SYSLOG),
        json!([
            "local4",
            "notice",
            "2003-10-11T22:14:15.003Z",
            "host",
            "app",
            null,
            "ID47",
            data,
            "text"
        ])
    );
    assert_eq!(
        values("<34>Dec 31 23:59:58 box su[12]: it: failed\n"),
        json!([
            "auth",
            "crit",
            "2025-12-31T23:59:58.000000Z",
            "box",
            "su",
            "12",
            null,
            null,
            "it: failed"
        ])
    );
    assert_eq!(
        values("Jan  2 00:00:00 cron: ran"),
        json!([
            null,
            null,
            "2026-01-02T00:00:00.000000Z",
            null,
            "cron",
            null,
            null,
            null,
            "ran"
        ])
    );
    assert!(decode(&decoder, "<999>hello").is_err());
}

#[test]
fn damaged_input_gives_sound_json_or_an_error() {
    let mut random = fastrand::Rng::with_seed(3);
    let syslog = || Decoder::new(Format::Syslog, &FormatOptions::default());
    let cases = [
        (tree(), TREE),
        (protobuf(MESSAGE_SCHEMA).unwrap(), MESSAGE),
        (syslog(), SYSLOG.as_bytes()),
        (syslog(), "<34>Feb 28 23:59:58 bôx su[12]: é".as_bytes()),
        (
            csv(CsvOptions {
                delimiter: "§|".into(),
                header: true,
                ..CsvOptions::default()
            }),
            "a§|b\n\"é\"\"\"§|é".as_bytes(),
        ),
    ];
    for (decoder, sound) in cases {
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut bytes = sound.to_vec();
            for _ in 0..random.usize(1..3) {
                let (at, byte) = (
                    random.usize(..bytes.len()),
                    if random.bool() {
                        random.u8(..)
                    } else {
                        sound[random.usize(..sound.len())]
                    },
                );
                bytes.splice(at..at + random.usize(..2), random.bool().then_some(byte));
            }
            for line in decode(&decoder, &bytes)
                .iter()
                .flat_map(|json| json.lines())
            {
                assert!(
                    serde_json::from_str::<Json>(line).is_ok(),
                    "{bytes:?} became {line}"
                );
                accepted += 1;
            }
        }
        assert!((100..5000).contains(&accepted), "{accepted} of {sound:?}");
    }
}

/// Knows schema 1, fails on schema 2, and counts its calls.
#[derive(Default)]
struct OneSchema {
    calls: std::cell::Cell<usize>,
}

impl SchemaFetcher for OneSchema {
    type Error = std::io::Error;

    fn fetch(&self, name: &SchemaName) -> Result<Option<RegisteredSchema>, Self::Error> {
        self.calls.set(self.calls.get() + 1);
        match name.id {
            SchemaId::Number(1) => Ok(Some(RegisteredSchema {
                format: Format::Avro,
                text: r#""long""#.into(),
                references: Vec::new(),
            })),
            SchemaId::Number(2) => Err(std::io::Error::other("it is down")),
            _ => Ok(None),
        }
    }
}

#[test]
fn a_decoder_finds_what_was_fetched_and_no_error_shows_the_password() {
    let url = Secret("http://user:hunter2@registry/".into());
    let settings = RegistrySettings {
        url,
        login: None,
        ca_file: None,
        identity: None,
    };
    let (cache, fetcher) = (SchemaCache::shared(&settings), OneSchema::default());
    let decoder = Decoder::new(
        Format::Avro,
        &FormatOptions {
            registry: Some(settings),
            ..FormatOptions::default()
        },
    );
    let framed = |id| [0, 0, 0, 0, id, 14];
    let name = |id| SchemaName::of(&Encoded::bare(&framed(id))).unwrap();

    assert_eq!(
        decode(&decoder, framed(1)).unwrap_err(),
        "the schema registry at http://registry knows no schema 1"
    );
    for _ in 0..2 {
        assert_eq!(cache.fetch(&name(1), &fetcher).unwrap(), Some(Format::Avro));
    }
    assert_eq!(decode(&decoder, framed(1)).unwrap(), "7");
    assert_eq!(fetcher.calls.get(), 1);
    let outage = cache.fetch(&name(2), &fetcher).unwrap_err();
    assert_eq!(
        outage.to_string(),
        "schema 2 of the registry at http://registry: it is down"
    );
    assert_eq!(cache.fetch(&name(3), &fetcher).unwrap(), None);
}

#[test]
fn a_small_schema_cannot_stand_for_a_huge_tree_of_symbols() {
    let symbols: Vec<_> = (0..10_000).map(|number| format!("s{number}")).collect();
    let wide = |name: &str, first: Json, again: &str| {
        let kinds = std::iter::once(first).chain(std::iter::repeat_n(json!(again), 299));
        let fields = kinds
            .enumerate()
            .map(|(index, kind)| json!({"name": format!("f{index}"), "type": kind}));
        json!({"type": "record", "name": name, "fields": fields.collect::<Json>()})
    };
    let inner = wide(
        "Inner",
        json!({"type": "enum", "name": "E", "symbols": symbols}),
        "E",
    );
    let decoded = decode(&avro(wide("Outer", inner, "Inner")), [0; 300 * 300]).unwrap();
    assert_eq!(decoded.matches("\"s0\"").count(), 300 * 300);
}

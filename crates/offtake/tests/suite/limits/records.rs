//! Records, and what steps and sinks make of them.

use std::fs;

use super::{HIGH_MEMORY_CAP, capped, listed, start_within};
use crate::round_trip::varint;
use crate::scene::{POSTGRES, SQLITE, Scene};

const PARQUET: &str = "kind: file, path: out, encoding: parquet";

#[test]
fn records_that_are_too_deep_too_wide_or_expand_too_far() {
    let fields: Vec<_> = (0..50_000)
        .map(|number| format!("\"f{number}\":1"))
        .collect();
    for (format, value, cause) in [
        (
            "json",
            format!("{{\"a\":{}", "[".repeat(900_000)).into_bytes(),
            "limit of 200",
        ),
        (
            "json",
            format!("{{{}}}", fields.join(",")).into_bytes(),
            "1600",
        ),
        ("json", br#"{"a": 1e999999999999}"#.to_vec(), "field .a"),
        (
            "{kind: csv, header: true}",
            format!("{}\n1", "a,".repeat(400_000)).into_bytes(),
            "10000 fields",
        ),
        (
            "{kind: avro, schema: nulls.avsc}",
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f".to_vec(),
            "grows past the limit",
        ),
    ] {
        let scene = Scene::new(1);
        fs::write(
            scene.path("nulls.avsc"),
            r#"{"type": "array", "items": "null"}"#,
        )
        .unwrap();
        scene.pipeline("", POSTGRES, &format!("format: {format}\non_error: stop"));
        scene.send([value]);
        assert!(
            matches!(
                capped(&scene, "run p.yaml --until-end").says(cause).code,
                Some(1 | 2)
            ),
            "{cause}"
        );
    }
}

/// Protobuf's field 1.
fn first_field(content: &[u8]) -> Vec<u8> {
    [b"\n", &varint(content.len() as u64)[..], content].concat()
}

#[test]
fn avro_and_protobuf_that_are_too_deep_or_expand_too_far() {
    const COUNT: usize = 900_000;
    let name = "A".repeat(9000);
    let decimal = |scale: u32| {
        format!(
            r#"{{"type": "bytes", "logicalType": "decimal", "precision": {scale}, "scale": {scale}}}"#
        )
    };
    let avro_list = |items: String| format!(r#"{{"type": "array", "items": {items}}}"#);
    // Avro doubles a count or a length, for its sign.
    let avro_counted = |byte| [varint(2 * COUNT as u64), vec![byte; COUNT]].concat();
    let proto = |text: String| format!("syntax = \"proto3\"; {text}");
    for (kind, schema, value, cause) in [
        (
            "avro",
            r#"{"type": "record", "name": "R", "fields": [{"name": "r", "type": ["null", "R"]}]}"#
                .into(),
            vec![2; COUNT],
            "limit of 100",
        ),
        ("avro", decimal(2), avro_counted(0x7f), "4096 bytes"),
        ("avro", decimal(2_000_000_000), vec![2, 1], "16383"),
        (
            "avro",
            avro_list(format!(
                r#"{{"type": "enum", "name": "E", "symbols": ["{name}"]}}"#
            )),
            avro_counted(0),
            "256 MiB",
        ),
        (
            "avro",
            avro_list(format!(
                r#"{{"type": "record", "name": "R", "fields": [{{"name": "{name}", "type": "int"}}]}}"#
            )),
            avro_counted(0),
            "256 MiB",
        ),
        (
            "protobuf",
            proto("message M { M m = 1; }".into()),
            (0..20_000).fold(Vec::new(), |inner, _| first_field(&inner)),
            "recursion limit",
        ),
        (
            "protobuf",
            proto(format!(
                "message M {{ repeated E e = 1; }} enum E {{ {name} = 0; }}"
            )),
            first_field(&vec![0; COUNT]),
            "limit of 256 MiB",
        ),
        (
            "protobuf",
            proto(format!(
                "message M {{ repeated N n = 1; message N {{ optional int32 {name} = 1; }} }}"
            )),
            first_field(&[]).repeat(COUNT / 2),
            "limit of 256 MiB",
        ),
    ] {
        let scene = Scene::new(1);
        let file = if kind == "avro" { "s.avsc" } else { "s.proto" };
        fs::write(scene.path(file), schema).unwrap();
        let format = format!("format: {{kind: {kind}, schema: {file}}}");
        scene.pipeline("", "kind: stdout, encoding: jsonl", &format);
        scene.send([value]);
        let run = start_within(HIGH_MEMORY_CAP, &scene, "run p.yaml --until-end");
        run.wait().expect(1).says(cause);
    }
}

#[test]
fn steps_that_give_too_much() {
    let long = "k".repeat(400_000);
    let fields = listed(40_000, |number| format!("\"f{number}\":1"));
    let jq_limit = "limit of 100,000 outputs or 64 MiB";
    for (step, value, cause) in [
        ("jq: 'range(1000000000000)'", "1".into(), jq_limit),
        ("jq: 'repeat(.)'", format!("\"{long}\""), jq_limit),
        (
            "jq: '[limit(100000; repeat(.))]'",
            format!("\"{long}\""),
            jq_limit,
        ),
        (
            "jq: 'reduce range(100) as $_ (.; [., .])'",
            format!("\"{long}\""),
            jq_limit,
        ),
        ("jq: .", "[".repeat(900_000), "limit of 200"),
        ("python: {path: large.py}", "1".into(), "limit of 64 MiB"),
        (
            "flatten: _",
            format!(r#"{{"{long}":{{{fields}}}}}"#),
            "limit of 16 MiB",
        ),
    ] {
        let scene = Scene::new(1);
        let handler = "def handle_event(context, data): return b'x' * (200 << 20)";
        fs::write(scene.path("large.py"), handler).unwrap();
        scene.pipeline(
            "",
            "kind: stdout",
            &format!("workers: 1\nprocess: [{step}]"),
        );
        scene.send([value]);
        // The cap also counts the 256 MiB that a step's thread reserves for its stack.
        let run = start_within(HIGH_MEMORY_CAP, &scene, "run p.yaml --until-end");
        run.wait().expect(1).says(cause);
    }
}

#[test]
fn records_that_pass_a_sink_s_limit() {
    let long = "k".repeat(400_000);
    let wide = format!(
        "{{{}}}",
        listed(50_000, |number| format!("\"f{number}\":1"))
    );
    let elements = listed(50_000, |_| r#"{"b":1}"#.into());
    for (sink, value, cause) in [
        (
            "kind: file, path: 'out/{.a}', roll: true".into(),
            format!(r#"{{"a":"{long}"}}"#),
            "limit of 200 bytes",
        ),
        (
            format!("{SQLITE}, explode: .list"),
            format!(r#"{{"a":"{long}","list":[{elements}]}}"#),
            "limit of 256 MiB",
        ),
        (PARQUET.into(), wide.clone(), "1600 fields"),
        (
            "kind: file, path: out, encoding: csv, roll: true".into(),
            wide,
            "1600 fields",
        ),
        (
            format!("{PARQUET}, columns: {{a: {{from: .a, epoch: s}}}}"),
            r#"{"a": 9999999999999}"#.into(),
            "years 1 to 9999",
        ),
    ] {
        let scene = Scene::new(1);
        scene.pipeline("", &sink, "on_error: stop");
        scene.send([value]);
        let exit = capped(&scene, "run p.yaml --until-end").says(cause);
        assert!(matches!(exit.code, Some(1 | 2)), "{exit:?}");
    }
}

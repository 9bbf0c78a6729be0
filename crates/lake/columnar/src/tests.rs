//! Whatever JSON comes in whatever batches, each record is either kept with its values or rejected.

use std::sync::Arc;

use offtake_core::{Batch, Decoding, Format, OnRounding, Partition, RecordMetadata, RowSettings};
use offtake_engine::DryRun;
use offtake_formats::Decimal;
use serde_json::Value as Json;

use crate::text::cell_text;
use crate::{ColumnLayout, ColumnSettings, ColumnType, EncodedRows, Evolution, settle};

fn random_json(random: &mut fastrand::Rng, depth: u8) -> String {
    const SCALARS: [&str; 9] = [
        "null",
        "true",
        "0",
        "-7",
        "1.50",
        "1e3",
        "18446744073709551615",
        "\"\"",
        "\"a\\n\"",
    ];
    match random.u8(..if depth < 3 { 5 } else { 3 }) {
        3 => {
            let elements: Vec<_> = (0..random.u8(..3))
                .map(|_| random_json(random, depth + 1))
                .collect();
            format!("[{}]", elements.join(","))
        }
        4 => random_object(random, depth + 1),
        _ => SCALARS[random.usize(..SCALARS.len())].into(),
    }
}

fn random_object(random: &mut fastrand::Rng, depth: u8) -> String {
    let mut names = vec!['a', 'b', 'c', 'd'];
    names.retain(|_| random.bool());
    let fields = names
        .iter()
        .map(|name| format!("\"{name}\":{}", random_json(random, depth)));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

/// Whether a column of this type holds the value that was `sent`, as its text shows.
fn is_kept(kind: &ColumnType, sent: &Json, found: &Json) -> bool {
    let is_number = |text: &str| {
        let [sent, found] =
            [&sent.to_string(), text].map(|it| Decimal::parse(it).and_then(|it| it.rounded(2)));
        sent == found
    };
    match (kind, sent, found) {
        (_, Json::Null, _) | (ColumnType::Json, ..) => sent == found,
        (ColumnType::String, Json::String(_), _) => sent == found,
        (ColumnType::String, _, Json::String(text)) => {
            text.parse::<Json>().is_ok_and(|it| it == *sent)
        }
        (ColumnType::List(element), Json::Array(sent), Json::Array(found)) => {
            sent.len() == found.len()
                && sent
                    .iter()
                    .zip(found)
                    .all(|(one, other)| is_kept(&element.kind, one, other))
        }
        (ColumnType::Map(entry), Json::Object(sent), _) => sent
            .iter()
            .all(|(name, it)| is_kept(&entry[1].kind, it, &found[name])),
        (ColumnType::Struct(fields), Json::Object(sent), Json::Object(_)) => {
            sent.iter().all(|(name, it)| {
                let field = fields.iter().find(|field| field.name == *name);
                field.map_or(it.is_null(), |field| is_kept(&field.kind, it, &found[name]))
            })
        }
        (ColumnType::Boolean, _, _) => {
            sent == found || (sent.as_i64(), found.as_bool()) == (Some(0), Some(false))
        }
        _ => is_number(&found.to_string()),
    }
}

fn encode(layout: Arc<ColumnLayout>, values: &[String]) -> (EncodedRows, usize) {
    let (partitions, mut batch) = ([Partition::new("t", 0)], Batch::default());
    for value in values {
        let meta = RecordMetadata {
            slot: 0,
            offset: 0,
            leader_epoch: 0,
            timestamp_ms: 0,
        };
        batch.push(meta, None, Some(value.as_bytes()));
    }
    let mut records = DryRun::new(batch, &[], &partitions).unwrap();
    let rows = settle(layout, &partitions, &|_| true, &mut records).unwrap();
    (rows, records.read().bad_records().count())
}

fn no_columns() -> Arc<ColumnLayout> {
    let settings = ColumnSettings {
        rows: RowSettings::lenient(Some(Format::Json), Decoding::default()),
        types: Vec::new(),
        time_columns: Vec::new(),
        on_rounding: OnRounding::Reject,
        evolution: Evolution::Files,
        lists_all_columns: false,
        has_nanos: true,
    };
    Arc::new(ColumnLayout::new(&Arc::new(settings), Vec::new(), "the files").unwrap())
}

#[test]
fn each_record_is_kept_as_it_is_or_rejected_and_the_first_batch_always_fits() {
    for seed in 0..400 {
        let (mut random, mut layout) = (fastrand::Rng::with_seed(seed), no_columns());
        for round in 0..4 {
            let values: Vec<_> = (0..random.u8(1..6))
                .map(|_| format!(r#"{{"id":0,"v":{}}}"#, random_object(&mut random, 0)))
                .collect();
            let (rows, rejected) = encode(layout, &values);
            assert_eq!(rows.records.len() + rejected, values.len(), "{seed}");
            assert!(round > 0 || rejected == 0, "{seed}: {values:?}");
            let kind = &rows.layout.columns[1].kind;
            for (row, &record) in rows.records.iter().enumerate() {
                let sent: Json = values[record as usize].parse().unwrap();
                let found = cell_text(kind, rows.batch.column(1), row).unwrap();
                assert!(
                    is_kept(kind, &sent["v"], &found.parse().unwrap()),
                    "{seed}: {sent} is {found} in {kind}"
                );
            }
            layout = rows.layout;
        }
    }
}

#[test]
fn many_whole_numbers_are_longs_and_many_keys_a_map_and_deep_values_json() {
    let value = |id| {
        format!(
            r#"{{"id":{id},"by_id":{{"k{id}":true}},"deep":{}{}}}"#,
            "[".repeat(150),
            "]".repeat(150)
        )
    };
    let types = |count| {
        let (rows, rejected) = encode(no_columns(), &Vec::from_iter((0..count).map(value)));
        assert_eq!(rejected, 0);
        Vec::from_iter(
            rows.layout
                .columns
                .iter()
                .map(|column| column.kind.to_string()),
        )
    };
    let deep = format!("{}json{}", "list<".repeat(16), ">".repeat(16));
    assert_eq!(types(1000), ["long", "map<string, boolean>", &deep]);
    assert_eq!(types(1), ["decimal(38,18)", "struct<k0: boolean>", &deep]);
}

#[test]
fn a_type_reads_back_from_its_text_and_a_damaged_one_never_panics() {
    let text = "struct<a: list<decimal(12,2)>, b: map<string, timestamptz_ns>>";
    assert_eq!(ColumnType::parse(text).unwrap().to_string(), text);
    assert_eq!(
        ColumnType::parse(" ARRAY < BigInt > "),
        ColumnType::parse("list<long>")
    );
    let too_deep = format!("{}int{}", "list<".repeat(100_000), ">".repeat(100_000));
    for wrong in [
        "",
        "decimal",
        "decimal(0)",
        "decimal(2,3)",
        "struct<>",
        "struct<a: int, a: int>",
        "map<list<int>, int>",
        "int int",
        &too_deep,
    ] {
        assert_eq!(ColumnType::parse(wrong), None);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut damaged = text.to_owned();
        damaged.remove(random.usize(..damaged.len()));
        damaged.insert(
            random.usize(..damaged.len()),
            random
                .choice("<>(),: é9".chars().collect::<Vec<_>>())
                .unwrap(),
        );
        if let Some(kind) = ColumnType::parse(&damaged) {
            assert_eq!(ColumnType::parse(&kind.to_string()), Some(kind));
        }
    }
}

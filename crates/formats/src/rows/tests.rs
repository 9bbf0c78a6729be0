//! How the fields of a record find their columns.

use offtake_core::*;
use serde_json::{Value as Json, json};

use crate::*;

fn mapping(columns: &[&str], rules: &[(&str, Vec<Step>)]) -> Mapping {
    let rule = |(column, steps): &(&str, Vec<Step>)| ColumnRule {
        column: (*column).into(),
        source: ColumnSource::Path(steps.clone()),
        reading: Reading::Plain,
    };
    let settings = RowSettings {
        format: None,
        decoding: Decoding::default(),
        columns: rules.iter().map(rule).collect(),
        on_unknown_field: OnUnknownField::Warn,
        on_tombstone: OnTombstone::Skip,
        excluded: Vec::new(),
        included: Vec::new(),
        renames: Vec::new(),
        explode: None,
    };
    let naming = Naming {
        longest: 8,
        ignores_case: false,
        reserved: &[],
    };
    Mapping::new(
        &settings,
        ColumnSet {
            description: "t".into(),
            columns: columns.to_vec(),
            naming,
        },
    )
    .unwrap()
}

/// Each column's value as JSON.
fn read(
    reader: &mut RowReader<'_>,
    columns: usize,
    value: &[u8],
) -> Result<Vec<Option<Json>>, String> {
    let mut batch = Batch::default();
    batch.push(
        RecordMetadata {
            slot: 0,
            leader_epoch: 0,
            offset: 0,
            timestamp_ms: 0,
        },
        None,
        Some(value),
    );
    let mut values = Vec::new();
    reader
        .read(&Partition::new("t", 0), &batch.record(0), |row| {
            let as_json =
                |value| match Kind::Json.convert(value, &Reading::Plain, &mut String::new()) {
                    Ok(Cell::Json(text)) => serde_json::from_str(&text).unwrap_or_default(),
                    _ => Json::Null,
                };
            values.extend((0..columns).map(|column| row.get(column).map(as_json)));
            Ok(())
        })
        .map_err(|error| error.to_string())?;
    Ok(values)
}

fn random_json(random: &mut fastrand::Rng, depth: u8) -> String {
    let list = |random: &mut fastrand::Rng, keyed: bool| {
        let item = |random: &mut fastrand::Rng| {
            let key = random
                .choice(["\"a\": ", "\"b\":", "\"\\u0062\" :", "\"c\":", "\"zz\":"])
                .filter(|_| keyed)
                .unwrap_or("");
            format!("{key}{}", random_json(random, depth + 1))
        };
        (0..random.usize(..5))
            .map(|_| item(random))
            .collect::<Vec<_>>()
            .join(", ")
    };
    match random.u8(if depth == 0 {
        0..1
    } else if depth < 4 {
        0..6
    } else {
        3..6
    }) {
        0 | 1 => format!("{{{}}}", list(random, true)),
        2 => format!("[{} ]", list(random, false)),
        _ => random
            .choice([
                "null",
                "true",
                "false",
                "-12",
                "1.5e3",
                "\"\"",
                "\"é\"",
                r#""a\n\"\ud83d\ude00""#,
            ])
            .unwrap()
            .into(),
    }
}

#[test]
fn extraction_agrees_with_serde_json_on_sound_and_damaged_values() {
    let field = |name: &str| Step::Field(name.into());
    let mapping = mapping(
        &["a", "b", "x", "y"],
        &[
            ("x", vec![field("a"), field("b")]),
            ("y", vec![field("c"), Step::Index(1), field("a")]),
        ],
    );
    let mut reader = RowReader::new(&mapping);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let mut value = random_json(&mut random, 0).into_bytes();
        if random.bool() {
            let at = random.usize(..value.len());
            value[at] = random.choice(*b"\"\\{}[],:0e\x00\xc3 ").unwrap();
        }
        let expected = serde_json::from_slice::<Json>(&value).map(|json| {
            ["/a", "/b", "/a/b", "/c/1/a"]
                .map(|path| json.pointer(path).cloned())
                .to_vec()
        });
        match (read(&mut reader, 4, &value), expected) {
            (Ok(found), Ok(expected)) => assert_eq!(found, expected, "{}", value.escape_ascii()),
            // serde_json refuses numbers that are too large for a float.
            (Ok(_), Err(error)) => {
                assert!(
                    error.to_string().contains("out of range"),
                    "{error}: {}",
                    value.escape_ascii()
                )
            }
            (Err(error), expected) => assert!(expected.is_err(), "{error}"),
        }
    }
}

#[test]
fn an_exact_name_wins_and_collisions_are_reported() {
    let mapping = mapping(&["id", "Ab", "aB", "longname"], &[]);
    let read = |value: Json| {
        read(
            &mut RowReader::new(&mapping),
            4,
            value.to_string().as_bytes(),
        )
    };
    assert_eq!(
        read(json!({"Id": 1, "id": 2, "ID": 3})).unwrap()[0],
        Some(json!(2))
    );
    assert_eq!(
        read(json!({"ID": "a\nb", "longname_1": 4})).unwrap(),
        [Some(json!("a\nb")), None, None, Some(json!(4))]
    );
    assert!(
        read(json!({"Id": 1, "ID": 3}))
            .unwrap_err()
            .contains("`Id` and `ID` collide")
    );
    assert!(
        read(json!({"longname_1": 1, "longname_2": 2}))
            .unwrap_err()
            .contains("collide")
    );
    assert!(read(json!({"ab": 1})).unwrap_err().contains("matches both"));
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let mapping = mapping(&["a"], &[]);
    let deep = format!("{{\"a\":{}", "[".repeat(1_000_000));
    assert!(
        read(&mut RowReader::new(&mapping), 1, deep.as_bytes())
            .unwrap_err()
            .contains("limit of 200")
    );
}

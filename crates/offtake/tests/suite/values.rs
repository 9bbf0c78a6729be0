//! No value is changed. In `values.tsv`, `DEAD` is a dead letter for that record alone.

use crate::scene::{POSTGRES, Scene};

/// `extra` is a further column, whose type decides between binary and text COPY.
fn load_every_case(extra: &str) {
    let cases: Vec<Vec<_>> = include_str!("values.tsv")
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect())
        .collect();
    let mut types: Vec<_> = cases.iter().map(|case| case[0]).collect();
    types.sort();
    types.dedup();
    let scene = Scene::new(1);
    scene.sql(
        "CREATE TYPE mood AS ENUM ('happy'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE EXTENSION citext",
    );
    let table = |kind: &str| format!("v{}", types.binary_search(&kind).unwrap());
    for kind in &types {
        scene.sql(&format!(
            "CREATE TABLE {} (id int, v {kind}{extra})",
            table(kind)
        ));
        scene
            .kafka
            .create_topic(&format!("{}.{}", scene.topic, table(kind)), 1, &[]);
    }
    for (id, case) in cases.iter().enumerate() {
        scene.producer.send(
            &format!("{}.{}", scene.topic, table(case[0])),
            0,
            format!("{{\"id\": {id}, \"v\": {}}}", case[1]),
        );
    }
    scene.producer.flush();
    scene.pipeline(
        "topics: ['$TOPIC\\.(.*)']",
        "kind: postgres, url: '$URL', table: '{1}'",
        "",
    );
    scene.load();

    let mut wrong = Vec::new();
    for (id, case) in cases.iter().enumerate() {
        let found = scene.sql(&format!(
            "SELECT v::text FROM {} WHERE id = {id} UNION ALL
             SELECT 'DEAD' FROM offtake_dead_letters WHERE convert_from(value, 'UTF8') LIKE '{{\"id\": {id},%'",
            table(case[0])
        ));
        let mut expected = vec![case[2].replace("<TAB>", "\t").replace("<CR>", "\r")];
        if case[0] == "real" && case[2] != "DEAD" {
            // Versions write it with more or fewer digits.
            expected = scene.sql(&format!("SELECT '{}'::real::text", case[2]));
        }
        wrong.extend((found != expected).then(|| format!("{case:?} gives {found:?}")));
    }
    assert_eq!(wrong, [""; 0]);
    let unnamed = "SELECT error FROM offtake_dead_letters WHERE error NOT LIKE 'field .v holds %, which does not fit column v (%' AND error NOT LIKE '%not valid JSON%'";
    assert_eq!(scene.sql(unnamed), [""; 0]);
}

#[test]
fn values_arrive_exact_or_not_at_all() {
    load_every_case("");
}

#[test]
fn values_arrive_the_same_by_text_copy() {
    load_every_case(", unused int4range");
}

#[test]
fn random_numbers_equal_their_text_by_either_kind_of_copy() {
    load_random_numbers("");
    load_random_numbers(", unused int4range");
}

fn load_random_numbers(extra: &str) {
    let scene = Scene::with_table(
        1,
        &format!(
            "CREATE TABLE t (written text, exact numeric, rounded numeric(40, 3), float double precision, narrow real{extra})"
        ),
    );
    scene.pipeline(
        "",
        &format!(
            "{POSTGRES}, columns: {{written: .v, exact: .v, rounded: .v, float: .v, narrow: .v}}"
        ),
        "",
    );
    let mut random = fastrand::Rng::with_seed(6);
    let mut number = || {
        let fraction: String = (0..random.usize(..14))
            .map(|_| random.choice(*b"0001599").map(char::from).unwrap())
            .collect();
        let exponent = if random.bool() {
            format!("e{}", random.i8(-12..12))
        } else {
            String::new()
        };
        format!(
            "{{\"v\": {}{}{fraction}{exponent}}}",
            random.i64(..) >> random.u32(..64),
            if fraction.is_empty() { "" } else { "." }
        )
    };
    scene.send((0..5000).map(|_| number()));
    scene.load();
    let same = "exact::text = written::numeric::text AND rounded = written::numeric(40, 3)";
    assert_eq!(
        scene.sql(&format!("SELECT * FROM t WHERE ({same}) IS NOT TRUE")),
        [""; 0]
    );
    // Not every server reads the nearest float, so the bits are compared here.
    for row in
        scene.sql("SELECT written, encode(float8send(float) || float4send(narrow), 'hex') FROM t")
    {
        let (written, bits) = row.split_once('|').unwrap();
        let (wide, narrow) = (
            written.parse::<f64>().unwrap(),
            written.parse::<f32>().unwrap(),
        );
        assert_eq!(
            bits,
            format!("{:016x}{:08x}", wide.to_bits(), narrow.to_bits()),
            "{written}"
        );
    }
    assert_eq!(scene.db().count("t"), 5000);
}

#[test]
fn times_are_read_as_declared_and_errors_say_how_to_declare_them() {
    let scene = Scene::with_table(
        1,
        "CREATE TABLE t (at timestamptz, day date, took interval, bare timestamptz, vague date, blob bytea)",
    );
    let columns = "at: {from: .ts, epoch: ms}, day: {from: .d, format: '%d/%m/%Y'}, took: {epoch: ms}, blob: {decode: base64}";
    scene.pipeline("", &format!("{POSTGRES}, columns: {{{columns}}}"), "");
    scene.send([
        r#"{"ts": 1767225600123, "d": "03/04/2026", "took": 90500, "blob": "AP8="}"#,
        r#"{"bare": 1767225600000}"#,
        r#"{"vague": "03/04/2026"}"#,
    ]);
    scene.load();
    assert_eq!(
        scene.sql("SELECT at, day, took, blob FROM t"),
        ["2026-01-01 00:00:00.123+00|2026-04-03|00:01:30.5|\\x00ff"]
    );
    let errors = scene.sql("SELECT error FROM offtake_dead_letters ORDER BY \"offset\"");
    assert!(
        errors[0].contains("epoch: ms") && errors[1].contains("format: \"%d/%m/%Y\""),
        "{errors:?}"
    );
}

//! `explode`, a field in a table's name, `hmac`, and the counts of what became of the rows.

use std::collections::BTreeMap;

use offtake_testkit::wait_until;
use serde_json::json;

use crate::mirror::{DIALECTS, Dialect, Mirror};
use crate::scene::json;
use crate::status::{listening, metric};

const LINES: &str =
    "CREATE TABLE t (order_id int, id int, qty int DEFAULT 1, v int, PRIMARY KEY (order_id, id))";
const ROWS: &str = "SELECT * FROM t ORDER BY 1, 2";

#[test]
fn an_elements_fields_hide_the_records_which_stay_reachable() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE orders (id int); CREATE TABLE tags (id int, tags text)",
            "",
        );
        let lines = "{table: t, explode: .cart.lines, columns: {order_id: $record.id, place: $index, shop: .cart.shop}}";
        mirror.pipeline(
            &format!("tables: [{{table: orders}}, {lines}, {{table: tags, explode: .tags}}]"),
            "",
        );
        mirror
            .load([
                r#"{"id":1,"who":"a","cart":{"shop":"s","lines":[{"ID":10},{"ID":11,"who":"b"}]},"tags":["x","y"]}"#,
                r#"{"id":2,"cart":{"lines":[]},"tags":null}"#,
                r#"{"id":3,"cart":{"lines":{"ID":12}}}"#,
                r#"{"id":4,"cart":{"lines":[{"ID":13}]},"tags":[{"id":"no number"}]}"#,
            ])
            .says("6 rows");
        mirror.expect(
            "SELECT order_id, place, \"ID\", who, shop FROM t ORDER BY 2",
            &["1|0|10|a|s", "1|1|11|b|s"],
        );
        mirror.expect("SELECT * FROM tags ORDER BY 2", &["1|x", "1|y"]);
        mirror.expect("SELECT id FROM orders ORDER BY 1", &["1", "2"]);
        mirror.expect_letters(&[(2, "finds no list at .cart.lines"), (3, "for table tags")]);
        mirror.scene.run("audit").expect(0);
    }
}

#[test]
fn a_schema_gives_the_types_of_an_elements_columns() {
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", "explode: .lines");
    let day =
        json!({"field": "day", "type": "int32", "name": "org.apache.kafka.connect.data.Date"});
    let lines =
        json!({"field": "lines", "type": "array", "items": {"type": "struct", "fields": [day]}});
    let schema = json!({"type": "struct", "fields": [{"field": "id", "type": "int16"}, lines]});
    mirror.load([
        json!({"schema": schema, "payload": {"id": 1, "lines": [{"day": 1}, {"day": 2}]}})
            .to_string(),
    ]);
    assert_eq!(mirror.definition(), "id smallint, day date");
    mirror.expect("SELECT day::text FROM t", &["1970-01-02", "1970-01-03"]);
}

#[test]
fn an_order_that_is_sent_again_with_fewer_lines_loses_the_others() {
    for dialect in DIALECTS {
        let keys = "mode: upsert, explode: .lines, columns: {order_id: $record.id}";
        let mirror = Mirror::new(dialect, LINES, keys);
        let order = |id: u8, lines: &str| format!(r#"{{"id":{id},"lines":{lines}}}"#);
        mirror.load((1..=4).map(|id| order(id, r#"[{"id":1,"qty":5},{"id":2}]"#)));
        mirror
            .load([
                order(1, r#"[{"id":1}]"#),
                order(2, "[]"),
                "3 =>".into(),
                r#"{"id":4}"#.into(),
                r#"{"lines":[]}"#.into(),
            ])
            .says("1 updated, 5 deleted, 1 dropped, 1 dead letter");
        mirror.expect(ROWS, &["1|1|5|NULL", "4|1|5|NULL", "4|2|1|NULL"]);
        mirror.expect_letters(&[(8, "`parent_key`")]);
        mirror.scene.run("audit").expect(0);
        let preview = json(&mirror.scene.run("preview --json").expect(0).stdout);
        let rows = preview["tables"][0]["rows"].as_array().unwrap().iter();
        assert!(
            rows.filter(|row| row["is_delete"] == true).count() >= 5,
            "{preview}"
        );

        mirror.pipeline(&format!("{keys}, parent_key: []"), "");
        mirror.load([order(4, r#"[{"id":3}]"#)]);
        mirror.expect("SELECT count(*) FROM t WHERE order_id = 4", &["3"]);
    }
}

/// By order and line, the quantity and the version.
type Lines = BTreeMap<(u8, u8), (u8, u8)>;

/// Applies an order as the only record of its batch. A tombstone has no version.
fn replace(
    table: &mut Lines,
    has_version: bool,
    (order, version): (u8, Option<u8>),
    lines: &[(u8, Option<u8>)],
) {
    let is_stale = |stored: u8| has_version && version.is_some_and(|version| version < stored);
    for &(line, qty) in lines {
        let stored = table.get(&(order, line)).copied();
        if stored.is_none_or(|(_, stored)| !is_stale(stored)) {
            let qty = qty.or(stored.map(|(qty, _)| qty)).unwrap_or(1);
            table.insert((order, line), (qty, version.unwrap()));
        }
    }
    table.retain(|key, (_, stored)| {
        key.0 != order || is_stale(*stored) || lines.iter().any(|(line, _)| *line == key.1)
    });
}

#[test]
fn any_batching_of_exploded_records_ends_as_one_at_a_time_would() {
    let settings = [
        "",
        ", version: v",
        ", parent_key: order_id, update_when: new.v >= 0",
    ];
    for (seed, (dialect, size)) in (0..).zip(
        DIALECTS
            .into_iter()
            .flat_map(|dialect| [(dialect, 7), (dialect, 1000)]),
    ) {
        let tables = (0..settings.len()).map(|index| LINES.replace(" t ", &format!(" t{index} ")));
        let mirror = Mirror::new(dialect, &tables.collect::<Vec<_>>().join(";"), "");
        let entry =
            |(index, keys)| format!("{{table: t{index}, mode: upsert, explode: .lines{keys}}}");
        let entries: Vec<_> = settings.iter().enumerate().map(entry).collect();
        mirror.pipeline(
            &format!("tables: [{}]", entries.join(", ")),
            &format!("batch: {{records: {size}}}"),
        );
        let (mut random, mut models) = (
            fastrand::Rng::with_seed(seed),
            [(); 3].map(|()| Lines::new()),
        );
        for _ in 0..2 {
            let mut records = Vec::new();
            for _ in 0..60 {
                let (order, version) = (
                    random.u8(..8),
                    Some(random.u8(..6)).filter(|_| random.u8(..8) > 0),
                );
                let count = if version.is_some() { random.u8(..5) } else { 0 };
                let lines: Vec<_> = (0..count)
                    .map(|_| (random.u8(..5), random.bool().then(|| random.u8(2..9))))
                    .collect();
                for (index, model) in models.iter_mut().enumerate() {
                    replace(model, index == 1, (order, version), &lines);
                }
                let element = |&(id, qty): &(u8, Option<u8>)| {
                    qty.map_or(json!({"id": id}), |qty| json!({"id": id, "qty": qty}))
                };
                let value = json!({"order_id": order, "v": version, "lines": Vec::from_iter(lines.iter().map(element))});
                records.push(format!(
                    "{} => {}",
                    json!({"order_id": order}),
                    version.map_or(String::new(), |_| value.to_string())
                ));
            }
            mirror.load(records);
            for (index, model) in models.iter().enumerate() {
                let expected: Vec<_> = model
                    .iter()
                    .map(|((order, line), (qty, v))| format!("{order}|{line}|{qty}|{v}"))
                    .collect();
                let found = mirror.sql(&format!("SELECT * FROM t{index} ORDER BY 1, 2"));
                assert_eq!(
                    found, expected,
                    "{dialect:?}, seed {seed}, batches of {size}{}",
                    settings[index]
                );
            }
        }
        mirror.expect_letters(&[]);
    }
}

#[test]
fn a_field_chooses_the_table_and_its_value_stays_a_name() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE ev_old (id int); CREATE INDEX ev_index ON ev_old (id)",
            "",
        );
        let keys = "tables: [{table: 'ev_{.what.type}', max_tables: 3}]";
        mirror.pipeline(keys, "");
        let record = |id: usize, kind: serde_json::Value| {
            json!({"id": id, "what": {"type": kind}}).to_string()
        };
        let odd = "a.b\"; DROP TABLE ev_old; --";
        let kinds = [
            json!("click"),
            json!(odd),
            json!("old"),
            json!("click"),
            json!("more"),
            json!(null),
            json!([1]),
            json!("a\0"),
        ];
        mirror.send(
            kinds
                .into_iter()
                .enumerate()
                .map(|(id, kind)| record(id, kind)),
        );
        let preview = json(&mirror.scene.run("preview --json").expect(0).stdout);
        assert_eq!(preview["tables"].as_array().unwrap().len(), 3, "{preview}");
        mirror.scene.load();
        mirror.expect("SELECT id FROM ev_click ORDER BY 1", &["0", "3"]);
        mirror.expect("SELECT id FROM ev_old", &["2"]);
        mirror.expect(
            &format!("SELECT id FROM \"ev_{}\"", odd.replace('"', "\"\"")),
            &["1"],
        );
        // The limit outlasts a run.
        mirror.load([record(8, json!("more"))]);
        let bad = [
            (5, "is null"),
            (6, "no single value"),
            (7, "control character"),
        ];
        mirror.expect_letters(&[&[(4, "`max_tables`")], &bad[..], &[(8, "`max_tables`")]].concat());
        mirror.scene.run("audit").expect(0);

        mirror.pipeline(&keys.replace('3', "9"), "");
        mirror.scene.run("dead-letters replay");
        mirror.expect("SELECT id FROM ev_more ORDER BY 1", &["4", "8"]);
        mirror
            .load([record(9, json!("index"))])
            .says("no table of its own");
        mirror.scene.run("check --connect").expect(0);
        mirror.sql("DELETE FROM ev_click WHERE id = 3");
        mirror.scene.run("audit").expect(3);
        mirror.sql("DROP TABLE ev_click");
        mirror.scene.run("audit").expect(3).says("ev_click is gone");
    }
}

#[test]
fn no_record_chooses_a_table_of_offtakes_or_of_the_database() {
    let mood = "CREATE TYPE mood AS ENUM ()";
    let mirror = Mirror::new(Dialect::Postgres, mood, "tables: [{table: '{.to}'}]");
    let names = ["offtake_positions", "pg_class", &"x".repeat(64), "mood"];
    mirror.load(names.map(|to| json!({"to": to}).to_string()));
    mirror.expect_letters(&[
        (0, "Offtake's own"),
        (1, "reserved"),
        (2, "63 bytes"),
        (3, "no table of its own"),
    ]);
}

#[test]
fn each_element_chooses_its_table_for_an_upsert_and_a_tombstone_does_by_its_key() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "SELECT 1",
            "tables: [{table: 't_{.kind}', mode: upsert, key: id, explode: .}]",
        );
        mirror.load([
            r#"[{"kind":"a","id":1,"x":1},{"kind":"b","id":1,"y":2},{"kind":"a","id":2,"x":3}]"#,
        ]);
        mirror.load([
            r#"[{"kind":"b","id":1,"y":4}]"#,
            r#"{"kind":"a","id":1} =>"#,
            "2 =>",
        ]);
        mirror.expect(
            "SELECT * FROM t_a UNION ALL SELECT * FROM t_b ORDER BY 1",
            &["a|2|3", "b|1|4"],
        );
        mirror.expect_letters(&[(3, "neither the delete nor its key")]);
        mirror.scene.run("audit").expect(0);
    }
}

#[test]
fn hmac_hides_a_value_everywhere_but_in_its_dead_letter() {
    // The second case of RFC 4231.
    let (text, digest) = (
        "what do ya want for nothing?",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    );
    for dialect in DIALECTS {
        let keys = "mode: upsert, key: who, columns: {who: {from: .mail, hmac: Jefe}, other: {hmac: Jefe}}";
        let mirror = Mirror::new(dialect, "SELECT 1", keys);
        let records = [
            json!({"mail": text, "other": null}),
            json!({"mail": "gone"}),
        ];
        mirror.load(records.map(|record| record.to_string()));
        mirror.load(["gone =>"]);
        mirror.expect("SELECT * FROM t", &[&format!("{digest}|NULL")]);
        mirror.scene.run("audit").expect(0);
        assert!(
            mirror
                .scene
                .run("preview")
                .expect(0)
                .stdout
                .contains(&digest[..16])
        );
    }
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (mail varchar(9))",
        "columns: {mail: {hmac: Jefe}}",
    );
    let log = mirror
        .load([r#"{"mail":"private"}"#])
        .says("longer than 9")
        .stderr;
    mirror.expect(
        "SELECT convert_from(value, 'UTF8') FROM offtake_dead_letters",
        &[r#"{"mail":"private"}"#],
    );
    mirror.pipeline("columns: {mail: {hmac: Jefe, epoch: s}}", "");
    let shown = log + &mirror.scene.run("check").expect(2).stderr;
    assert!(
        !shown.contains("private") && !shown.contains("Jefe"),
        "{shown}"
    );
}

#[test]
fn the_summary_and_the_metrics_count_what_happened() {
    for dialect in DIALECTS {
        let tables = "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE even (id int); INSERT INTO t VALUES (1, 5), (2, 5), (3, 5)";
        let mirror = Mirror::new(dialect, tables, "");
        mirror.pipeline(
            "tables: [{table: t, mode: upsert, version: v}, {table: even, where: id % 2 = 0}]",
            "process: [{jq: 'select(.id != 9)'}]",
        );
        let record = |id: u8, v: u8| json!({"id": id, "v": v}).to_string();
        let (running, address) = listening(&mirror.scene);
        mirror.send([
            record(1, 6),
            record(2, 4),
            "3 =>".into(),
            "7 =>".into(),
            record(4, 1),
            record(4, 2),
            record(9, 1),
        ]);
        wait_until("all is counted", || {
            metric(&address, "records_total") == Some(7.0)
        });
        let names = [
            "rows_inserted",
            "rows_updated",
            "rows_deleted",
            "rows_dropped",
            "rows_skipped",
            "rows",
            "tombstones",
        ];
        let counts = names.map(|name| metric(&address, &format!("{name}_total")).unwrap());
        assert_eq!(counts, [4.0, 2.0, 1.0, 2.0, 2.0, 8.0, 2.0], "{dialect:?}");
        let summary = running.terminate().says("7 rows from 7 records");
        summary.says("4 inserted, 2 updated, 1 deleted, 2 dropped, 2 skipped,");
    }
}

#[test]
fn old_lines_go_from_the_tables_that_the_new_ones_choose() {
    for dialect in DIALECTS {
        let keys = "mode: upsert, key: [id, line], explode: .lines";
        let entry = format!("tables: [{{table: 't_{{.kind}}', {keys}}}]");
        let mirror = Mirror::new(dialect, "SELECT 1", &entry);
        mirror.load([r#"{"id":1,"lines":[{"kind":"a","line":1},{"kind":"a","line":2},{"kind":"b","line":3}]}"#]);
        mirror.load([r#"{"id":1,"lines":[{"kind":"b","line":4},{"kind":"a","line":1}]}"#]);
        mirror.expect(
            "SELECT line FROM t_a UNION ALL SELECT line FROM t_b ORDER BY 1",
            &["1", "4"],
        );
        mirror.scene.run("audit").expect(0);
        mirror.pipeline(&format!("{keys}, pick_by: [v]"), "");
        mirror.scene.run("check").expect(2).says("`parent_key: []`");
    }
}

#[test]
fn hmac_lets_no_column_be_created_for_the_original() {
    for dialect in DIALECTS {
        let keys = "evolve: true, columns: {mail: {hmac: k}, who: {from: .user.name, hmac: k}}";
        let mirror = Mirror::new(dialect, "SELECT 1", keys);
        mirror.load([r#"{"id":1,"Mail":"private","user":{"name":"private"}}"#]);
        mirror.load([r#"{"id":2,"MAIL":"private","user":{"name":"private"}}"#]);
        mirror.expect("SELECT count(mail), count(who) FROM t", &["2|2"]);
        assert!(!mirror.sql("SELECT * FROM t").concat().contains("private"));
    }
}

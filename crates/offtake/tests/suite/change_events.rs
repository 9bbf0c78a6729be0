//! The options of `cdc`, and one pipeline for all of a database's topics.

use offtake_testkit::Process;
use serde_json::{Value, json};

use crate::debezium::{UNCHANGED, event};
use crate::mirror::{DIALECTS, Dialect, Mirror};
use crate::scene::{POSTGRES, Scene, offtake};
use crate::typed_values::{decimal, insert};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text)";

/// With its key, at a position of the source's log.
fn change(op: &str, id: u32, v: &str, lsn: u32) -> String {
    let side = if op == "d" { "before" } else { "after" };
    let source = json!({"lsn": lsn, "ts_ms": 1_704_164_645_000_i64});
    format!(
        r#"{{"id":{id}}} => {}"#,
        json!({"op": op, side: {"id": id, "v": v}, "source": source})
    )
}

fn truncate() -> String {
    event("t", Value::Null, Value::Null).to_string()
}

#[test]
fn flattened_events_apply_under_their_setting_and_are_pointed_out_without_it() {
    let row = |id: u32, v: &str, is_deleted: bool| {
        format!(
            r#"{{"id":{id}}} => {}"#,
            json!({"id": id, "v": v, "__deleted": is_deleted.to_string()})
        )
    };
    let records = [
        row(1, "kept", false),
        row(1, UNCHANGED, false),
        row(2, "gone", false),
        row(2, "", true),
        row(3, "gone", false),
        r#"{"id":3} =>"#.into(),
    ];
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, TABLE, "cdc: {kind: debezium, flattened: true}");
        let log = mirror
            .load(records.iter().chain([&change("c", 4, "whole", 1)]))
            .stderr;
        mirror.expect("SELECT * FROM t", &["1|kept"]);
        mirror.expect_letters(&[(6, "flattened")]);
        mirror.scene.run("audit").expect(0);
        assert!(!log.contains("__deleted"), "{log}");
    }
    Mirror::new(Dialect::Postgres, TABLE, "mode: upsert")
        .load(&records)
        .says("flattened: true");
}

#[test]
fn a_key_that_disagrees_with_its_value_is_warned_of() {
    for (key, remedy) in [
        ("\"k1\"", "key_format: json"),
        ("Struct{id=k1}", "JsonConverter"),
    ] {
        let mirror = Mirror::new(
            Dialect::Postgres,
            "CREATE TABLE t (id text PRIMARY KEY)",
            "mode: upsert",
        );
        mirror
            .load([format!(r#"{key} => {{"id":"k1"}}"#)])
            .says("would not delete that row")
            .says(remedy);
    }
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id text PRIMARY KEY)",
        "mode: upsert",
    );
    assert!(
        !mirror
            .load([r#"k1 => {"id":"k1"}"#])
            .stderr
            .contains("would not delete")
    );
}

#[test]
fn a_soft_delete_keeps_the_row_until_an_insert_clears_its_mark() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "SELECT 1", "cdc: {kind: debezium, deletes: soft}");
        let rows = "SELECT id, v, CAST(_deleted_at AS text) LIKE '2024-01-02%03:04:05%' OR NULL IS NOT NULL FROM t WHERE _deleted_at IS NOT NULL";
        mirror.load([
            change("c", 1, "one", 1),
            change("c", 2, "two", 2),
            change("d", 1, "", 3),
            r#"{"id":1} =>"#.into(),
            change("d", 9, "", 4),
        ]);
        mirror.expect(
            rows,
            &[if dialect == Dialect::Sqlite {
                "1|one|1"
            } else {
                "1|one|t"
            }],
        );
        mirror.scene.run("audit").expect(0);
        mirror.load([
            change("d", 2, "", 5),
            change("c", 2, "again", 6),
            change("c", 1, "back", 7),
        ]);
        mirror.expect(
            "SELECT * FROM t ORDER BY 1",
            &["1|back|NULL", "2|again|NULL"],
        );
        mirror.scene.run("audit").expect(0);
    }
}

#[test]
fn a_truncate_is_applied_in_its_place_unless_other_partitions_leave_that_open() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, TABLE, "cdc: {kind: debezium, truncate: apply}");
        mirror.load([change("c", 1, "stored", 1)]);
        mirror.load([
            change("c", 2, "before", 2),
            truncate(),
            change("c", 3, "between", 3),
            truncate(),
            change("c", 2, "after", 4),
        ]);
        mirror.expect("SELECT * FROM t", &["2|after"]);
        mirror.expect_letters(&[]);
        mirror.scene.run("audit").expect(0);
        mirror.scene.grow(2);
        mirror.load([truncate()]);
        mirror.expect("SELECT * FROM t", &["2|after"]);
        mirror.expect_letters(&[(6, "nothing says which rows came before")]);
    }
}

#[test]
fn the_sources_log_position_can_be_the_version_and_an_insert_only_table_is_a_history() {
    let records = [
        change("c", 1, "one", 5),
        change("u", 1, "newer", 7),
        change("u", 1, "sent again", 6),
        change("d", 1, "", 4),
    ];
    for dialect in DIALECTS {
        let definition = "CREATE TABLE t (id int PRIMARY KEY, v text, lsn bigint)";
        let mirror = Mirror::new(
            dialect,
            definition,
            "cdc: debezium, columns: {lsn: $event.source.lsn}, version: lsn",
        );
        mirror.load(&records);
        mirror.expect("SELECT * FROM t", &["1|newer|7"]);
        mirror.scene.run("audit").expect(0);

        let history = Mirror::new(
            dialect,
            "SELECT 1",
            "cdc: debezium, mode: insert, columns: {op: $event.op, lsn: $event.source.lsn}",
        );
        history.load(
            records
                .iter()
                .cloned()
                .chain([r#"{"id":1} =>"#.into(), truncate()]),
        );
        history.expect(
            "SELECT op, lsn, id, v FROM t ORDER BY lsn",
            &[
                "t|1|NULL|NULL",
                "d|4|1|",
                "c|5|1|one",
                "u|6|1|sent again",
                "u|7|1|newer",
            ],
        );
        history.scene.run("audit").expect(0);
    }
}

#[test]
fn an_excluded_field_gets_no_column_and_no_warning() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "SELECT 1",
            "exclude: [ssn], evolve: true, columns: {whole: .}",
        );
        let log = mirror.load([r#"{"id":1,"ssn":"secret"}"#]).stderr
            + &mirror.load([r#"{"id":2,"SSN":"secret"}"#]).stderr;
        let rows = mirror.sql("SELECT * FROM t");
        assert!(
            rows.len() == 2 && !rows.concat().contains("secret") && !log.contains("ssn"),
            "{rows:?} {log}"
        );
    }
}

#[test]
fn the_replica_role_lets_a_child_come_before_its_parent() {
    let definition = "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY REFERENCES parent, v text)";
    for dialect in [Dialect::Postgres, Dialect::Sqlite] {
        let mirror = Mirror::new(dialect, definition, "cdc: debezium");
        mirror.load([change("c", 1, "refused", 1)]);
        mirror.pipeline("cdc: debezium, replica_role: true", "");
        mirror.load([change("c", 2, "landed", 2)]);
        mirror.expect("SELECT * FROM t", &["2|landed"]);
        mirror.expect_letters(&[(0, "refuses")]);
    }
}

/// Topics as Debezium names them, under the scene's own as their prefix.
fn database_in_topics() -> Scene<'static> {
    let scene = Scene::new(1);
    let send = |suffix: &str, records: &[String]| {
        let topic = format!("{}{suffix}", scene.topic);
        if !suffix.is_empty() {
            scene.kafka.create_topic(&topic, 1, &[]);
        }
        for record in records {
            let (key, value) = record
                .split_once(" => ")
                .map_or((None, &record[..]), |(key, value)| {
                    (Some(key.as_bytes()), value)
                });
            scene
                .producer
                .send_whole(&topic, 0, key, Some(value.as_bytes()), None);
        }
    };
    let twice = |notice: Value| [notice.to_string(), notice.to_string()];
    send(
        "",
        &twice(
            json!({"source": {"db": "shop"}, "databaseName": "shop", "ddl": "DROP TABLE x", "tableChanges": []}),
        ),
    );
    send(
        ".transaction",
        &twice(
            json!({"status": "BEGIN", "id": "5:6", "event_count": null, "data_collections": null, "ts_ms": 1}),
        ),
    );
    send(".heartbeat", &twice(json!({"ts_ms": 1})));
    send(
        ".orders",
        &[insert(&[decimal("d", 8, 2)], json!({"id": 1, "d": "BNI="}))],
    );
    send(
        ".users",
        &[
            change("c", 1, "ada lovelace", 1),
            change("c", 2, "grace hopper", 2),
            change("d", 1, "", 3),
        ],
    );
    send(
        ".clicks",
        &[json!({"page": "home", "ts": 1_704_164_645_000_i64}).to_string()],
    );
    send(".notes", &["not JSON at all".into()]);
    send(".empty", &[]);
    scene.producer.flush();
    scene
}

const TABLES: &str = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename NOT LIKE 'offtake%' ORDER BY 1";

#[test]
fn a_pattern_passes_over_debeziums_own_topics_and_some_topics_can_differ() {
    let scene = database_in_topics();
    let overrides = "{$TOPIC.clicks: {cdc: null, table: visits}, '.*users': {cdc: {kind: debezium, deletes: soft}}}";
    scene.pipeline(
        "topics: ['$TOPIC\\.?(.*)'], exclude: ['.*notes']",
        &format!(
            "{}, cdc: debezium, overrides: {overrides}",
            POSTGRES.replace("table: t", "table: '{1}'")
        ),
        "batch: {records: 1}",
    );
    scene.run("check --connect").expect(0);
    let log = scene.load().stderr;
    for notice in ["schema changes", "transaction boundaries", "heartbeats"] {
        assert_eq!(
            log.matches(&format!("Debezium's {notice}")).count(),
            1,
            "{log}"
        );
    }
    assert_eq!(scene.sql(TABLES), ["orders", "users", "visits"]);
    assert_eq!(
        scene.sql("SELECT * FROM orders; SELECT id, _deleted_at IS NULL FROM users ORDER BY 1; SELECT page FROM visits; SELECT error FROM offtake_dead_letters"),
        ["1|12.34", "1|f", "2|t", "home"]
    );
    assert!(!scene.load().stderr.contains("passed over"));
    scene.run("audit").expect(0);
}

#[test]
fn init_on_a_pattern_samples_each_topic_and_its_file_runs() {
    let scene = database_in_topics();
    let pattern = format!("{}\\.?(.*)", scene.topic);
    let arguments = [
        "init",
        &pattern,
        "--brokers",
        &scene.kafka.brokers,
        "--url",
        &scene.db().url(),
    ];
    let file = Process::start(offtake().args(arguments))
        .wait()
        .expect(0)
        .stdout;
    std::fs::write(scene.path("p.yaml"), &file).unwrap();
    scene.load();
    assert_eq!(
        scene.sql(TABLES),
        ["clicks", "notes", "orders", "users"],
        "{file}"
    );
    assert_eq!(
        scene.sql("SELECT * FROM orders; SELECT * FROM users; SELECT * FROM clicks; SELECT value FROM notes; SELECT error FROM offtake_dead_letters"),
        ["1|12.34", "2|grace hopper", "home|2024-01-02 03:04:05+00", "not JSON at all"],
        "{file}"
    );
}

#[test]
fn a_table_without_a_key_takes_only_what_is_known_to_be_an_insert() {
    let scene = Scene::new(1);
    scene.pipeline(
        "",
        "kind: postgres, url: '$URL', table: '{topic}', cdc: {kind: debezium, flattened: true}",
        "",
    );
    scene.send([
        r#"{"n":1,"__op":"c"}"#,
        r#"{"n":2,"__op":"u"}"#,
        r#"{"n":3}"#,
    ]);
    scene.load().says("has no primary key");
    let rows = format!(
        "SELECT n FROM {}; SELECT \"offset\" FROM offtake_dead_letters ORDER BY 1",
        scene.topic
    );
    assert_eq!(scene.sql(&rows), ["1", "1", "2"]);
}

#[test]
fn a_table_that_has_had_only_deletes_is_not_taken_for_lost() {
    let tables = "tables: [{table: history, cdc: debezium, mode: insert, columns: {op: $event.op}}, {table: t, cdc: debezium}]";
    let mirror = Mirror::new(Dialect::Postgres, "SELECT 1", tables);
    mirror.load([json!({"op": "d", "before": {"id": 1}}).to_string()]);
    mirror.load([change("c", 2, "two", 2)]);
    mirror.expect("SELECT id FROM t; SELECT op FROM history", &["2", "d", "c"]);
}

#[test]
fn exclude_leaves_a_value_without_fields_as_it_is() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (doc jsonb)",
        "exclude: [ssn], columns: {doc: .}",
    );
    mirror.load(["42", r#""x""#, " [1]", r#" {"a":1,"ssn":2}"#]);
    mirror.expect("SELECT * FROM t", &["42", r#""x""#, "[1]", r#"{"a": 1}"#]);
}

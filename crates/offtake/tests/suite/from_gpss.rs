//! GPSS's load files.

mod lines;
mod mappings;

use std::fs;

use offtake_testkit::{Database, Login, unique};

use crate::scene::Scene;

const LOGIN: &str = "DATABASE: {{db}}\nUSER: {{user}}\nPASSWORD: '{{password}}'\nHOST: {{host}}\nPORT: {{ port }}\n";
const JSON: &str = "VALUE: {COLUMNS: [{NAME: j, TYPE: jsonb}], FORMAT: json}";
const BY_ID: &str = "TABLE: t, MAPPING: {id: (j->>'id')::int}";

fn variables(scene: &Scene<'_>) -> String {
    let Database {
        name, port, login, ..
    } = scene.db();
    let Login {
        host,
        user,
        password,
    } = login;
    format!(" -p db={name} -p port={port} -p host={host} -p user={user} -p password={password}")
}

fn scene(partitions: i32, tables: &str) -> Scene<'static> {
    let scene = Scene::new(partitions);
    scene.sql(tables);
    scene
}

/// `input` and `output` are the insides of flow maps, and `rest` is further lines under KAFKA.
fn job(scene: &Scene<'_>, source: &str, input: &str, output: &str, rest: &str) {
    scene.file(&format!("{LOGIN}VERSION: 2\nKAFKA:\n  INPUT: {{SOURCE: {{BROKERS: '$BROKERS', TOPIC: $TOPIC, {source}}}, {input}}}\n  OUTPUT: {{{output}}}\n  {rest}\n"));
}

#[track_caller]
fn load(scene: &Scene<'_>, flags: &str) -> offtake_testkit::Exit {
    scene.run(&format!("run --quit-at-eof{flags}{}", variables(scene)))
}

#[test]
fn key_value_and_meta_columns_feed_mappings_filters_and_tasks() {
    let scene = scene(
        3,
        "CREATE SCHEMA work; CREATE TABLE journal (what text); CREATE TABLE \"T\" (id int, who text, place text, untouched int DEFAULT 9)",
    );
    scene.file(&format!(
        "{LOGIN}VERSION: 2\nLOCAL_PORT: 9000\nKAFKA:
  INPUT:
    SOURCE: {{BROKERS: '$BROKERS', TOPIC: $TOPIC, PARTITIONS: '(0, 2...2)'}}
    {JSON}
    KEY: {{COLUMNS: [{{NAME: K, TYPE: json}}], FORMAT: JSON}}
    META: {{COLUMNS: [{{NAME: m, TYPE: json}}], FORMAT: json}}
    FILTER: (j->>'id')::int <> 2;
  OUTPUT:
    SCHEMA: public
    TABLE: '\"T\"'
    MAPPING:
      - {{NAME: id, EXPRESSION: (j->>'id')::int * 10}}
      - {{NAME: who, EXPRESSION: \"upper(k->>'name')\"}}
      - {{NAME: place, EXPRESSION: \"(m->>'partition') || ':' || (m->>'offset')\"}}
  METADATA: {{SCHEMA: work}}
  COMMIT: {{MAX_ROW: 1, MINIMAL_INTERVAL: 100}}
  TASK: {{PREPARE_SQL: INSERT INTO journal VALUES ('prepare'), POST_BATCH_SQL: INSERT INTO journal VALUES ('batch'), BATCH_INTERVAL: 2, TEARDOWN_SQL: INSERT INTO journal VALUES ('teardown')}}"
    ));
    let send = |partition, id: i32| {
        scene.producer.send_whole(
            &scene.topic,
            partition,
            Some(br#"{"name":"ada"}"#),
            Some(format!(r#"{{"id":{id}}}"#).as_bytes()),
            None,
        )
    };
    [(0, 1), (0, 2), (1, 3), (2, 4), (2, 5)]
        .into_iter()
        .for_each(|(partition, id)| send(partition, id));
    scene.producer.flush();
    load(&scene, "")
        .expect(0)
        .says("`LOCAL_PORT` has no effect");
    assert_eq!(
        scene.sql("SELECT * FROM \"T\" ORDER BY 1"),
        ["10|ADA|0:0|9", "40|ADA|2:0|9", "50|ADA|2:1|9"]
    );
    scene.expect_as_written("TABLE journal", &["prepare", "batch", "batch", "teardown"]);
    assert_eq!(scene.db().count("work.offtake_positions"), 2);

    scene.adopt_import(&variables(&scene));
    send(0, 6);
    scene.producer.flush();
    scene.load();
    assert_eq!(
        scene.sql("SELECT id FROM \"T\" ORDER BY 1"),
        ["10", "40", "50", "60"]
    );
    assert!(
        scene
            .run("audit")
            .expect(0)
            .stdout
            .contains("no differences")
    );
}

#[test]
fn each_format_of_version_1_fills_its_columns() {
    let columns = "COLUMNS: [{NAME: a, TYPE: int}, {NAME: __IGNORED__}, {NAME: b, TYPE: text}]";
    let csv = "CSV_OPTION: {DELIMITER: ';', QUOTE: '~', ESCAPE: '\\', NULL_STRING: NA, FORCE_NOT_NULL: b, FILL_MISSING_FIELDS: true}";
    let cases: [(&str, String, &[u8], &[&str]); 7] = [
        ("a int, b text", "FORMAT: csv".into(), b"1,\"x,y\"", &["1|x,y"]),
        ("b text, a int", format!("{columns}, FORMAT: CSV, {csv}, ENCODING: WIN1252"), b"1;x;~\xe9\\~~\nNA;x;NA\n3", &["é~|1", "NA|NULL", "NULL|3"]),
        ("a int, b text", format!("{columns}, FORMAT: delimited, DELIMITED_OPTION: {{DELIMITER: '||', EOL_PREFIX: '$'}}"), b"1||x||\"p\nq$\n2||x||r$\n", &["1|\"p\nq", "2|r"]),
        ("doc jsonb", "FORMAT: json".into(), br#"{"schema": 1, "payload": 2}"#, &[r#"{"schema": 1, "payload": 2}"#]),
        ("j json, n int", "COLUMNS: [{NAME: j, TYPE: gp_json}], FORMAT: jsonl, JSONL_OPTION: {NEWLINE: LF}".into(), b"{\"a\":1.10}\n[2]\n", &["{\"a\":1.10}|NULL", "[2]|NULL"]),
        ("raw bytea", "COLUMNS: [{NAME: raw, TYPE: bytea}], FORMAT: binary".into(), b"\0\xff", &["\\x00ff"]),
        ("j json", "COLUMNS: [{NAME: j, TYPE: json}], FORMAT: avro, AVRO_OPTION: {SCHEMA_PATH_ON_GPDB: r.avsc, BYTES_TO_BASE64: true}".into(), b"\x04hi", &[r#"{"b":"aGk="}"#]),
    ];
    for (table, input, value, rows) in cases {
        let scene = scene(1, &format!("CREATE TABLE t ({table})"));
        fs::write(
            scene.path("r.avsc"),
            r#"{"type": "record", "name": "R", "fields": [{"name": "b", "type": "bytes"}]}"#,
        )
        .unwrap();
        job(&scene, "", &input, "TABLE: t", "");
        scene.file(&scene.read("p.yaml").replace("VERSION: 2\n", ""));
        scene.send([value]);
        load(&scene, "").expect(0);
        scene.expect_as_written("TABLE t", rows);
    }
}

#[test]
fn merge_and_update_obey_their_clauses_in_version_3() {
    let stored = "(id int, n int, note text); INSERT INTO t VALUES (1, 5, 'kept'), (2, 5, 'kept'), (3, 5, 'kept')";
    let scene = scene(
        1,
        &format!("CREATE TABLE t {stored}; CREATE TABLE u AS TABLE t"),
    );
    scene.file(
        "version: v3
targets:
- gpdb:
    {host: {{host}}, port: {{port}}, user: {{user}}, password: '{{password}}', database: {{db}}, filter_expression: k <> 9, tables: [
      {table: t, mapping: &mapping {id: k, n: v + 0, note: \"'new'\"}, mode: {merge: {match_columns: [id], order_columns: [n], update_columns: [n],
        update_condition: n < ext.n AND into_table.note <> 'ext.n', delete_condition: op = 'D' AND ext.id > 0}}},
      {table: u, mapping: *mapping, filter: op = 'U', mode: {update: {match_columns: [id], update_columns: [note]}}}]}
sources:
- kafka:
    brokers: '$BROKERS'
    topic: $TOPIC
    key_content: {csv: {columns: [{name: k, type: int}]}}
    value_content: {delimited: {columns: [{name: op, type: text}, {name: v, type: int}], delimiter: '|'}}
    task: {batch_size: {interval_ms: 60000, max_count: 1000}}
option: {schedule: {max_retries: 3}}",
    );
    for (key, value) in [
        ("1", "U|8"),
        ("1", "U|7"),
        ("2", "U|4"),
        ("3", "D|0"),
        ("4", "U|1"),
        ("9", "U|1"),
    ] {
        scene.producer.send_whole(
            &scene.topic,
            0,
            Some(key.as_bytes()),
            Some(value.as_bytes()),
            None,
        );
    }
    scene.producer.flush();
    load(&scene, "").expect(0);
    assert_eq!(
        scene.sql("TABLE t ORDER BY 1"),
        ["1|8|kept", "2|5|kept", "4|1|new"]
    );
    assert_eq!(
        scene.sql("TABLE u ORDER BY 1"),
        ["1|5|new", "2|5|new", "3|5|kept"]
    );
}

#[test]
fn each_cell_of_the_consistency_table_keeps_its_offsets_in_its_place() {
    // With whether they are in the table and in the broker, and the rows after a crash between the
    // two steps and a rerun.
    for (consistency, properties, in_table, in_broker, rows) in [
        ("strong", None, true, false, 1),
        ("at-least", None, true, false, 1),
        ("at-most", None, true, false, 1),
        ("none", None, true, false, 1),
        ("''", Some(""), true, true, 1),
        ("strong", Some(""), true, true, 1),
        ("at-least", Some(""), false, true, 2),
        ("at-most", Some(""), false, true, 0),
        ("none", Some(""), false, true, 2),
        ("none", Some("enable.auto.commit: false"), false, false, 2),
    ] {
        let (scene, group) = (scene(1, "CREATE TABLE t (id int)"), unique("group"));
        let properties = properties.map_or(String::new(), |more| {
            format!("PROPERTIES: {{group.id: {group}, {more}}}")
        });
        job(
            &scene,
            "PARTITIONS: (0)",
            JSON,
            BY_ID,
            &format!("COMMIT: {{CONSISTENCY: {consistency}}}\n  {properties}"),
        );
        scene.adopt_import(&variables(&scene));
        scene.send([r#"{"id":1}"#]);
        scene.crash_at("between-steps:1");
        scene.load();
        let found = (
            scene.db().count("offtake_positions WHERE next_offset = 1") == 1,
            scene.kafka.committed_offsets(&group, &scene.topic, 1) == [1],
        );
        assert_eq!(
            (found, scene.db().count("t")),
            ((in_table, in_broker), rows),
            "{consistency} {properties}"
        );
    }
}

#[test]
fn format_errors_and_failing_expressions_have_their_own_settings() {
    let scene = scene(1, "CREATE TABLE t (id int)");
    scene.send([
        r#"{"id":1}"#,
        "{",
        "{",
        r#"{"id":"x"}"#,
        r#"{"id":2}"#,
        "{",
        "{",
        "{",
    ]);
    job(&scene, "", &format!("{JSON}, ERROR_LIMIT: 0"), BY_ID, "");
    load(&scene, "").expect(1).says("offset 1");
    job(&scene, "", &format!("{JSON}, ERROR_LIMIT: 9"), BY_ID, "");
    load(&scene, "")
        .expect(1)
        .says("offset 3")
        .says("on_refused");
    job(
        &scene,
        "",
        &format!("{JSON}, ERROR_LIMIT: 2"),
        BY_ID,
        "COMMIT: {SAVE_FAILING_BATCH: true}",
    );
    load(&scene, "").expect(1).says("error_limit");
    scene.expect_as_written("TABLE t", &["1", "2"]);
    assert_eq!(
        scene.sql("SELECT \"offset\" FROM offtake_dead_letters ORDER BY 1"),
        ["1", "2", "3", "5", "6"]
    );
}

#[test]
fn resets_and_the_fallback_offset_choose_where_to_go_on() {
    let scene = scene(1, "CREATE TABLE t (id int)");
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let send = |ids: std::ops::Range<i64>| {
        ids.for_each(|id| {
            scene.producer.send_whole(
                &scene.topic,
                0,
                None,
                Some(format!(r#"{{"id":{id}}}"#).as_bytes()),
                Some(now + id),
            )
        });
        scene.producer.flush();
    };
    let loaded = |source: &str, flags: &str| {
        job(&scene, source, JSON, BY_ID, "");
        load(&scene, flags).expect(0);
        scene.sql("TABLE t ORDER BY 1; DELETE FROM t").concat()
    };
    send(0..3);
    assert_eq!(loaded("", " --force-reset-latest"), "");
    assert_eq!(
        loaded("", &format!(" --force-reset-timestamp {}", now + 1)),
        "12"
    );
    assert_eq!(loaded("", " --force-reset-earliest"), "012");
    send(3..6);
    scene.kafka.delete_records_before(&scene.topic, 0, 4);
    load(&scene, "").expect(3);
    assert_eq!(loaded("FALLBACK_OFFSET: earliest", ""), "45");
    send(6..9);
    scene.kafka.delete_records_before(&scene.topic, 0, 7);
    assert_eq!(loaded("FALLBACK_OFFSET: latest", ""), "");
}

#[test]
fn a_job_that_does_not_read_kafka_is_refused_as_such() {
    let scene = Scene::new(1);
    for source in ["FILE", "S3", "RABBITMQ"] {
        scene.file(&format!(
            "DATABASE: d\nVERSION: 2\n{source}:\n  INPUT: {{SOURCE: {{URL: x}}}}\n  OUTPUT: {{TABLE: t}}\n"
        ));
        let exit = scene
            .run("check")
            .expect(2)
            .says(&format!("reads `{source}`, not Kafka"));
        assert!(!exit.stderr.contains("whole"), "{}", exit.stderr);
    }
    scene.file(
        "version: v3\ntargets: [{gpdb: {tables: [{table: t}]}}]\nsources: [{file: {uri: x}}]\n",
    );
    let exit = scene.run("check").expect(2).says("only Kafka jobs");
    assert!(!exit.stderr.contains("whole"), "{}", exit.stderr);
}

//! How records find their columns, in every sort of table.

use offtake_testkit::{Kafka, Process};

use crate::scene::{NUMBERED, POSTGRES, Scene, json, lines};
use crate::several_sinks::configure;

#[test]
fn an_absent_field_takes_the_default_and_null_is_null() {
    let scene = Scene::with_table(
        1,
        "CREATE SEQUENCE s START 70; CREATE DOMAIN nine AS int DEFAULT 9;
         CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, five int DEFAULT 5, drawn int DEFAULT nextval('s'), kept nine,
                         word varchar(9) DEFAULT 'it''s', doc jsonb DEFAULT '{}', twice int GENERATED ALWAYS AS (five * 2) STORED)",
    );
    scene.send([
        r#"{"five": null, "drawn": 1, "word": null}"#,
        "{}",
        r#"{"five": 6, "drawn": null, "id": 99, "twice": 0, "kept": 1}"#,
        r#"{"doc": [1]}"#,
    ]);
    scene.load();
    assert_eq!(
        scene.sql("TABLE t ORDER BY id"),
        [
            "1|NULL|1|9|NULL|{}|NULL",
            "2|5|70|9|it's|{}|10",
            "3|6|NULL|1|it's|{}|12",
            "4|5|71|9|it's|[1]|10"
        ]
    );
}

#[test]
fn a_record_that_fills_no_column_is_a_row_of_defaults() {
    let scene = Scene::with_table(1, "CREATE TABLE t (id serial)");
    scene.send(["{}", r#"{"id": 7}"#, "{}"]);
    scene.load();
    scene.expect_as_written("TABLE t", &["1", "7", "2"]);
}

#[test]
fn fields_without_a_column_are_counted_and_warned_of_once() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int)");
    scene.send([
        r#"{"a": 1, "long": 123456789012345678901234567890}"#,
        r#"{"long": 1e999, "a": 2}"#,
    ]);
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(b"k"), None, None);
    scene.producer.flush();
    let exit = scene
        .load()
        .says("2 rows from 3 records")
        .says("1 tombstone passed over, 2 fields without a column");
    assert_eq!(exit.stderr.matches("field `long` has no column").count(), 1);
    scene.expect_as_written("TABLE t", &["1", "2"]);
}

#[test]
fn an_exact_name_wins_then_one_that_ignores_case_and_a_collision_is_reported() {
    let long = "x".repeat(63);
    let scene = Scene::with_table(
        1,
        &format!(
            "CREATE TABLE t (username text, \"order\" int, \"a\"\"b\" int, \"Id\" int, id int, {long} int)"
        ),
    );
    scene.send([
        format!(r#"{{"userName": "u", "order": 1, "a\"b": 2, "Id": 3, "id": 4, "{long}1": 5}}"#),
        format!(r#"{{"{long}1": 1, "{long}2": 2}}"#),
    ]);
    scene.load();
    assert_eq!(scene.sql("TABLE t"), ["u|1|2|3|4|5"]);
    assert_eq!(
        scene
            .db()
            .count("offtake_dead_letters WHERE error LIKE '%collide%'"),
        1
    );
}

#[test]
fn paths_and_variables_fill_columns() {
    let scene = Scene::with_table(
        2,
        "CREATE TABLE t (uid int, tag text, topic text, part int, pos bigint, at timestamptz, k text, whole jsonb)",
    );
    let columns = "uid: .user.id, tag: '.tags[1]', topic: $topic, part: $partition, pos: $offset, at: $timestamp, k: $key, whole: $value";
    scene.pipeline("", &format!("{POSTGRES}, columns: {{{columns}}}"), "");
    scene.producer.send_whole(
        &scene.topic,
        1,
        Some(b"key"),
        Some(br#"{"user": {"id": 7}, "tags": ["a", "b"]}"#),
        Some(1_767_225_600_001),
    );
    scene.producer.flush();
    scene.load();
    assert_eq!(
        scene.sql("TABLE t"),
        [format!(
            r#"7|b|{}|1|0|2026-01-01 00:00:00.001+00|key|{{"tags": ["a", "b"], "user": {{"id": 7}}}}"#,
            scene.topic
        )]
    );

    scene.pipeline("", &format!("{POSTGRES}, columns: {{nope: .a}}"), "");
    scene
        .run("run --until-end")
        .expect(2)
        .says("`columns` names `nope`");
}

#[test]
fn keys_and_headers_stay_bytes() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a text, k bytea, h jsonb, one bytea)");
    scene.pipeline(
        "",
        &format!("{POSTGRES}, columns: {{k: $key, h: $headers, one: $headers.ok}}"),
        "",
    );
    std::fs::write(
        scene.path("input"),
        b"\0\0\0\x01\x83|{\"a\":\"fine\"}\n\0\0\0\x01\x83|{\"a\":\"\xc3\x28\"}\n",
    )
    .unwrap();
    let header: std::ffi::OsString =
        std::os::unix::ffi::OsStringExt::from_vec(b"\xff=\xfe".to_vec());
    let mut kcat = std::process::Command::new("kcat");
    Process::start(
        kcat.args([
            "-P",
            "-b",
            &scene.kafka.brokers,
            "-t",
            &scene.topic,
            "-K|",
            "-H",
            "ok=yes",
            "-H",
        ])
        .arg(header)
        .arg("-l")
        .arg(scene.path("input")),
    )
    .wait()
    .expect(0);
    scene.load();
    assert_eq!(
        scene.sql("TABLE t"),
        [r#"fine|\x0000000183|{"ok": "yes", "base64:/w==": {"base64": "/g=="}}|\x796573"#]
    );
    assert_eq!(
        scene.sql("SELECT \"offset\", key, value, headers FROM offtake_dead_letters"),
        [
            r#"1|\x0000000183|\x7b2261223a22c328227d|[{"name": "ok", "value": "yes"}, {"name_base64": "/w==", "value_base64": "/g=="}]"#
        ]
    );
}

#[test]
fn qualified_partitioned_and_trigger_bearing_tables_work() {
    let scene = Scene::with_table(
        1,
        "CREATE SCHEMA \"odd'; schema\";
         CREATE TABLE \"odd'; schema\".orders (n int, stamp text NOT NULL) PARTITION BY RANGE (n);
         CREATE TABLE low PARTITION OF \"odd'; schema\".orders FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF \"odd'; schema\".orders FOR VALUES FROM (10) TO (20);
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN IF NEW.n = 13 THEN RAISE 'unlucky'; END IF; NEW.stamp = 'seen'; RETURN NEW; END $$;
         CREATE TRIGGER stamp BEFORE INSERT ON \"odd'; schema\".orders FOR EACH ROW EXECUTE FUNCTION stamp()",
    );
    scene.pipeline(
        "",
        "kind: postgres, url: '$URL', table: \"odd'; schema.Orders\"",
        "",
    );
    scene.send([1, 13, 11, 25].map(|n| format!("{{\"n\": {n}}}")));
    scene.load();
    assert_eq!(
        scene.sql("TABLE low UNION ALL TABLE high"),
        ["1|seen", "11|seen"]
    );
    assert_eq!(
        scene.sql("SELECT \"offset\", error ~ 'unlucky', error ~ 'no partition' FROM offtake_dead_letters ORDER BY 1"),
        ["1|t|f", "3|f|t"]
    );
}

#[test]
fn a_change_of_columns_is_picked_up_while_running() {
    let scene = Scene::with_table(1, "CREATE TABLE t (id int, a int, b int)");
    let running = scene.start();
    let steps = [
        ("SELECT", r#"{"id": 1, "a": 10, "b": 20, "c": 30}"#),
        (
            "ALTER TABLE t ADD c int",
            r#"{"id": 2, "a": 10, "b": 20, "c": 30}"#,
        ),
        // Of the same width, so that binary COPY would take the old bytes without complaint.
        (
            "ALTER TABLE t ALTER b TYPE real",
            r#"{"id": 3, "a": 10, "b": 20, "c": 30}"#,
        ),
        (
            "ALTER TABLE t DROP a",
            r#"{"id": 4, "a": 10, "b": 20, "c": 30}"#,
        ),
        (
            "ALTER TABLE t ALTER c TYPE text",
            r#"{"id": 5, "b": 20, "c": "thirty"}"#,
        ),
        ("ALTER TABLE t ALTER b SET DEFAULT 7", r#"{"id": 6}"#),
    ];
    for (done, (change, record)) in steps.into_iter().enumerate() {
        scene.sql(change);
        scene.send([record]);
        scene.await_rows("t", done + 1);
    }
    running.terminate();
    assert_eq!(
        scene.sql("TABLE t ORDER BY id"),
        [
            "1|20|NULL",
            "2|20|30",
            "3|20|30",
            "4|20|30",
            "5|20|thirty",
            "6|7|NULL"
        ]
    );
}

#[test]
fn a_record_that_fits_a_changed_column_makes_no_dead_letter_in_a_file() {
    for sinks in [&[POSTGRES][..], &["kind: stdout", POSTGRES]] {
        let scene = Scene::with_table(1, "CREATE TABLE t (a int)");
        configure(&scene, sinks);
        scene.edit("sinks:", "dead_letters: {path: dead.jsonl}\nsinks:");
        let running = scene.start();
        scene.send([r#"{"a": "early"}"#, r#"{"a": 1}"#]);
        scene.await_rows("t", 1);
        scene.sql("ALTER TABLE t ALTER a TYPE text");
        scene.send([r#"{"a": "late"}"#]);
        scene.await_rows("t", 2);
        running.terminate();
        let letters = lines(&scene.read("dead.jsonl"));
        let offsets: Vec<_> = letters
            .iter()
            .map(|letter| json(letter)["offset"].clone())
            .collect();
        assert_eq!(offsets, [0], "{sinks:?}");
    }
}

#[test]
fn a_record_that_fits_a_changed_column_is_neither_skipped_nor_stopped_at() {
    for on_error in ["skip", "stop"] {
        let scene = Scene::with_table(1, "CREATE TABLE t (a int)");
        // One output that does not fit takes the other with it, so the batch has no rows.
        let rest = format!("on_error: {on_error}\nprocess: [jq: '., .']");
        scene.pipeline("", POSTGRES, &rest);
        let running = scene.start();
        scene.send([r#"{"a": 1}"#]);
        scene.await_rows("t", 2);
        scene.sql("ALTER TABLE t ALTER a TYPE text");
        scene.send([r#"{"a": "late"}"#]);
        scene.await_rows("t", 4);
        running.terminate();
    }
}

#[test]
fn a_record_of_lines_lands_whole_or_not_at_all() {
    let scene = Scene::with_table(1, "CREATE TABLE t (a int CHECK (a <> 6))");
    scene.pipeline("", POSTGRES, "format: jsonl");
    scene.send([
        "{\"a\":1}\r\n\n{\"a\":2}\n",
        "{\"a\":3}\n{\"a\":\"x\"}",
        "{\"a\":5}\n{\"a\":6}\n{\"a\":7}",
        "{\"a\":8}",
    ]);
    scene.load().says("3 rows from 4 records");
    scene.expect_as_written("TABLE t", &["1", "2", "8"]);
}

#[test]
fn every_codec_is_read() {
    let scene = Scene::with_table(1, "CREATE TABLE t (codec text)");
    for codec in ["gzip", "lz4", "none", "snappy", "zstd"] {
        let producer = scene.kafka.producer(&[("compression.codec", codec)]);
        (0..200)
            .for_each(|_| producer.send(&scene.topic, 0, format!("{{\"codec\": \"{codec}\"}}")));
        producer.flush();
    }
    scene.load();
    assert_eq!(
        scene.sql("SELECT codec, count(*) FROM t GROUP BY 1 ORDER BY 1"),
        ["gzip|200", "lz4|200", "none|200", "snappy|200", "zstd|200"]
    );
}

#[test]
fn a_record_larger_than_the_memory_budget_passes() {
    let scene = Scene::on(Kafka::shared(), 1, &[("max.message.bytes", "20000000")]);
    scene.sql("CREATE TABLE t (a text)");
    scene.pipeline("", POSTGRES, "memory: 1MiB");
    scene.send([1, 5_000_000, 2].map(|length| format!("{{\"a\": \"{}\"}}", "x".repeat(length))));
    scene.load();
    scene.expect_as_written("SELECT length(a) FROM t", &["1", "5000000", "2"]);
}

#[test]
fn no_transaction_holds_more_than_a_batch() {
    let scene = Scene::with_table(3, NUMBERED);
    scene.pipeline("", POSTGRES, "batch: {records: 70, wait: 1h}");
    scene.feed(100);
    scene.load();
    scene.expect_exactly_once();
    assert_eq!(
        scene.sql("SELECT count(*) FROM t GROUP BY xmin::text ORDER BY 1"),
        ["20", "70", "70", "70", "70"]
    );
}

#[test]
fn a_default_whose_text_depends_on_the_time_zone_is_no_change_of_shape() {
    for mode in ["insert", "upsert"] {
        let scene = Scene::new(1);
        scene.sql("CREATE TABLE t (id int PRIMARY KEY, span int4range, at timestamptz DEFAULT '2026-01-01 00:00Z')");
        scene.pipeline("", &format!("{POSTGRES}, mode: {mode}"), "");
        scene.send([r#"{"id": 1, "span": "[1,3)"}"#]);
        scene.load();
        assert_eq!(scene.sql("TABLE t"), ["1|[1,3)|2026-01-01 00:00:00+00"]);
    }
}

#[test]
fn a_field_named_as_a_system_column_gets_another_name() {
    let scene = Scene::new(1);
    scene.send([r#"{"xmin": 1}"#]);
    scene.pipeline("", POSTGRES, "");
    scene.load();
    assert_eq!(scene.sql("SELECT xmin_ FROM t"), ["1"]);
    scene.pipeline("", &POSTGRES.replace("table: t", "table: other"), "");
    assert_ne!(
        scene.run("check --connect").says("table other").code,
        Some(0)
    );
}

//! `preview --input`, which needs no Kafka.

use std::fs;
use std::net::TcpListener;

use offtake_testkit::{Exit, Process};
use serde_json::{Value, json};

use crate::scene::{POSTGRES, SQLITE, Scene, json};

/// Previews `input`, with a broker that must not be asked.
#[track_caller]
fn preview(scene: &Scene<'_>, keys: &str, options: &str, input: impl AsRef<[u8]>) -> Exit {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = broker.local_addr().unwrap();
    scene.file(&format!(
        "name: p\nsource: {{kind: kafka, brokers: '{address}', topics: [orders, refunds]}}\n{keys}"
    ));
    fs::write(scene.path("input"), input).unwrap();
    let mut command = scene.command(format!("preview --input input {options}").trim());
    let exit = Process::start(command.current_dir(scene.path(""))).wait();
    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err(), "Kafka was asked");
    exit
}

/// The values of each table's rows.
fn rows(exit: &Exit) -> Value {
    let each = |list: &Value, part: fn(&Value) -> Value| {
        list.as_array().unwrap().iter().map(part).collect::<Value>()
    };
    let report = json(&exit.stdout);
    let tables = report["tables"].as_array().unwrap().iter();
    tables
        .map(|table| each(&table["rows"], |row| row["values"].clone()))
        .collect()
}

#[test]
fn a_missing_value_is_named_by_its_path() {
    let scene = Scene::with_table(1, "CREATE TABLE t (n int, customer int NOT NULL)");
    let keys = format!("sink: {{{POSTGRES}, columns: {{customer: .buyer.id}}}}");
    let report = preview(&scene, &keys, "--strict", r#"{"n": 1, "buyer": {}}"#).expect(1);
    let error = "field .buyer.id is absent or null, but column customer (integer) is NOT NULL";
    assert!(report.stdout.contains(error), "{}", report.stdout);
}

#[test]
fn every_sink_shows_its_output_and_strict_fails_on_a_bad_line() {
    let scene = Scene::new(1);
    let line = json!({"text": r#"{"n":1}"#});
    for (sink, row) in [
        (POSTGRES, json!({"n": "1"})),
        (SQLITE, json!({"n": "1"})),
        (
            "kind: file, path: out, encoding: parquet",
            json!({"n": "1"}),
        ),
        (
            "kind: file, path: out.csv, encoding: csv",
            json!({"text": "1"}),
        ),
        (
            "kind: file, path: out, roll: true, encoding: jsonl",
            line.clone(),
        ),
        ("kind: stdout, encoding: jsonl", line),
        (
            "kind: kafka, topic: out",
            json!({"key": null, "value": r#"{"n":1}"#, "headers": "[]"}),
        ),
        ("kind: discard", Value::Null),
    ] {
        // The step gives those sinks a bad record that would take any bytes.
        let keys = format!("sink: {{{sink}}}\nprocess: [jq: .]");
        let good = preview(&scene, &keys, "--strict --json", "{\"n\":1}\n").expect(0);
        assert_eq!(rows(&good)[0][0], row, "{sink}");
        let input = "{\"n\":1}\n\n{\"n\n";
        preview(&scene, &keys, "", input)
            .expect(0)
            .says("rejected 1");
        let report = preview(&scene, &keys, "--strict", input).expect(1).stdout;
        assert!(report.contains("line 3"), "{sink}: {report}");
    }
    let files = fs::read_dir(scene.path("")).unwrap().count();
    assert_eq!(files, 2, "there is more than the pipeline and its input");
    assert_eq!(scene.db().count("pg_tables WHERE schemaname = 'public'"), 0);
}

#[test]
fn what_one_of_several_sinks_rejects_reaches_none() {
    let scene = Scene::new(1);
    scene.sqlite("CREATE TABLE t (n int)");
    let keys = format!("sinks: [{{kind: stdout}}, {{{SQLITE}}}]\ndead_letters: {{path: dead}}");
    let exit = preview(&scene, &keys, "--json --strict", "{\"n\":\"x\"}\n{\"n\":2}").expect(1);
    assert_eq!(rows(&exit), json!([[{"text": r#"{"n":2}"#}], [{"n": "2"}]]));
    assert_eq!(json(&exit.stdout)["rejects"][0]["line"], 1);
}

#[test]
fn the_input_is_read_as_people_save_it_and_all_of_it() {
    let scene = Scene::new(1);
    let keys = format!("sink: {{{SQLITE}}}");
    let text = "\u{feff}{\"s\":\"é\"}\r\n\r\n{\"s\":\"b\"}";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [text.as_bytes(), &utf16] {
        let exit = preview(&scene, &keys, "--json --strict", input).expect(0);
        assert_eq!(rows(&exit), json!([[{"s": "é"}, {"s": "b"}]]));
    }
    preview(&scene, &keys, "--strict", "{\"n\":1}\n".repeat(500) + "{")
        .expect(1)
        .says("read 501 records");
    preview(&scene, &keys, "--strict", "").says("tested nothing");

    let keys = format!("{keys}\nformat: {{kind: csv, header: true}}");
    let exit = preview(
        &scene,
        &keys,
        "--json --strict",
        "a,b\r\nx,\"two\nlines\"\r\n",
    )
    .expect(0);
    assert_eq!(rows(&exit), json!([[{"a": "x", "b": "two\nlines"}]]));
}

#[test]
fn whole_records_bring_their_topic_key_and_bytes() {
    let scene = Scene::new(1);
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]});
    fs::write(scene.path("r.avsc"), schema.to_string()).unwrap();
    let keys = "format: {kind: avro, schema: r.avsc}\nsink: {kind: sqlite, path: out.db, table: '{topic}', columns: {k: $key}}";
    let record = r#"{"topic":"refunds","key":"a","value_base64":"Dg=="}"#;
    preview(&scene, keys, "", record)
        .expect(2)
        .says("--whole-records");
    let exit = preview(&scene, keys, "--whole-records --json", record).expect(0);
    assert_eq!(json(&exit.stdout)["tables"][0]["table"], "refunds");
    assert_eq!(rows(&exit), json!([[{"n": "7", "k": "\\x61"}]]));
    preview(&scene, keys, "--whole-records --topic other", record)
        .expect(2)
        .says("does not read topic other");
    preview(&scene, keys, "--whole-records", "\n{}")
        .expect(2)
        .says("line 2");
}

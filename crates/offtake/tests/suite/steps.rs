//! jq and Python on the way.

use std::fs;
use std::time::Duration;

use offtake_testkit::checker::EXACTLY_ONCE;

use crate::producing::{TOPIC, output};
use crate::scene::{NUMBERED, POSTGRES, Scene, json, lines};

const LETTERS: &str = "dead_letters: {path: dead}";

fn errors(scene: &Scene<'_>) -> Vec<String> {
    scene
        .read("dead")
        .lines()
        .map(json)
        .map(|letter| format!("{} {}", letter["offset"], letter["error"].as_str().unwrap()))
        .collect()
}

#[test]
fn jq_gives_none_one_or_many_and_a_record_lands_whole_or_not_at_all() {
    let scene = Scene::with_table(
        1,
        "CREATE TABLE t (v numeric CHECK (v <> 13), at int, topic bool)",
    );
    scene.pipeline(
        "",
        POSTGRES,
        "process:\n- jq: select(.keep)\n- jq: '{v: .all[], at: $offset, topic: ($topic == \"$TOPIC\")}'",
    );
    let records = [
        "[512000000000000000000017, 1.10]",
        "[1, \"x\"]",
        "[2, 13]",
        "7",
        "[]",
        "[3]",
    ]
    .map(|all| format!("{{\"keep\": true, \"all\": {all}}}"));
    scene.send(
        records
            .iter()
            .map(String::as_str)
            .chain([r#"{"all": [4]}"#, "{"]),
    );
    scene.load().says("3 rows from 8 records");
    assert_eq!(
        scene.sql("TABLE t"),
        ["512000000000000000000017|0|t", "1.10|0|t", "3|5|t"]
    );
    let letters = scene
        .sql("SELECT convert_from(value, 'UTF8') FROM offtake_dead_letters ORDER BY \"offset\"");
    assert_eq!(letters, [&records[1], &records[2], &records[3], "{"]);
}

#[test]
fn faults_of_a_filter_are_found_by_check_and_runaways_are_bad_records() {
    let scene = Scene::new(1);
    scene.pipeline(
        "",
        "kind: stdout",
        "process:\n- jq: .a |\n- jq: nosuch(1)\n- jq: env.HOME\n- python: missing.py",
    );
    scene
        .run("check")
        .expect(2)
        .says("p.yaml:5:")
        .says("filter `nosuch`")
        .says("filter `env`")
        .says("no file `missing.py`");
    scene.pipeline("", "kind: stdout", &format!("{LETTERS}\nprocess: [{{jq: 'if . == 0 then repeat(1) elif . == 1 then nan elif . == 2 then halt else . end'}}]"));
    scene.send(["0", "1", "2", "3"]);
    assert_eq!(scene.load().stdout, "3\n");
    let errors = errors(&scene);
    assert!(
        errors[0].contains("limit") && errors[1].contains("NaN") && errors[2].contains("halted"),
        "{errors:?}"
    );
}

fn with_handler(scene: &Scene<'_>, handler: &str, sink: &str, options: &str, rest: &str) {
    fs::write(scene.path("handler.py"), handler).unwrap();
    scene.pipeline(
        "",
        sink,
        &format!("process: [{{python: {{path: handler.py, {options}}}}}]\n{rest}"),
    );
}

#[test]
fn a_handler_sees_the_record_and_decides_what_becomes_of_it() {
    let handler = r#"
import os, sys
def init_context(context):
    context.greeting = os.environ["GREETING"]
def handle_event(context, data):
    print("noise"); os.write(1, b"\x01\xff\xff"); sys.stdin.read()
    if data == b"drop": return None
    if data == b"raise": return 1 / 0
    if data == b"see": return {"at": [context.partition, context.offset], "key": context.key.decode(), "hi": context.greeting}
    if data == b"set":
        context.key = "new"
        context.headers.append(("h", b"1"))
    return context.response("answer", "r") if data == b"respond" else data
"#;
    let scene = Scene::new(1);
    with_handler(&scene, handler, TOPIC, "env: {GREETING: hello}", LETTERS);
    for value in [
        Some("drop"),
        Some("see"),
        Some("raise"),
        Some("set"),
        Some("respond"),
        None,
        Some("same"),
    ] {
        scene
            .producer
            .send_whole(&scene.topic, 0, Some(b"k"), value.map(str::as_bytes), None);
    }
    scene.producer.flush();
    assert_eq!(scene.load().says("noise").stdout, "");
    assert_eq!(
        output(&scene, "%k|%h|%s"),
        [
            r#"k||{"at":[0,1],"key":"k","hi":"hello"}"#,
            "new|h=1|set",
            "answer||r",
            "k||NULL",
            "k||same"
        ]
    );
    let error = errors(&scene).concat();
    assert!(
        error.starts_with("2 ")
            && error.contains("handler.py\", line 8")
            && error.contains("ZeroDivisionError"),
        "{error}"
    );

    with_handler(&scene, "def handle_event(:", TOPIC, "", "");
    scene.run("check --connect").expect(2).says("SyntaxError");
    scene.run("run --until-end").expect(2).says("SyntaxError");
}

#[test]
fn brucos_rules_publish_nothing_as_empty_and_drop_the_key() {
    let scene = Scene::new(1);
    let handler = "def handle_event(context, data):\n    return [None, {'a': 1}, context.response(None, 'x'), b'bytes'][int(data)]";
    with_handler(&scene, handler, TOPIC, "compat: bruco", LETTERS);
    ["0", "1", "2", "3", ""].iter().for_each(|value| {
        scene
            .producer
            .send_whole(&scene.topic, 0, Some(b"k"), Some(value.as_bytes()), None)
    });
    scene.producer.flush();
    scene.load().says("2 dead letters");
    assert_eq!(output(&scene, "%K %S"), ["-1 0", "-1 8", "4 1"]);
}

#[test]
fn a_worker_that_dies_or_hangs_is_replaced_and_loses_nothing() {
    let handler = r#"
import os, time
def handle_event(context, data):
    if context.offset in (20, 40) and not os.path.exists(f"seen-{context.offset}"):
        open(f"seen-{context.offset}", "w").close()
        os._exit(1) if context.offset == 20 else time.sleep(600)
    if data == b"poison": os._exit(9)
    return data
"#;
    let scene = Scene::new(1);
    with_handler(&scene, handler, "kind: stdout", "timeout: 2s", LETTERS);
    scene.feed(60);
    scene.send(["poison"]);
    scene.feed(10);
    assert_eq!(
        scene.judge(&lines(
            &scene
                .load()
                .says("died")
                .says("passed its `timeout`")
                .stdout
        )),
        EXACTLY_ONCE
    );
    assert_eq!(
        errors(&scene),
        [
            "60 the handler failed: each time that it was given this record, its process died (exit status: 9)"
        ]
    );
}

#[test]
fn a_virtual_environment_beside_the_handler_is_used() {
    let scene = Scene::new(1);
    offtake_testkit::Process::start(
        std::process::Command::new("python3")
            .args(["-m", "venv", "--without-pip"])
            .arg(scene.path(".venv")),
    )
    .wait()
    .expect(0);
    with_handler(
        &scene,
        "import sys\ndef handle_event(context, data): return sys.prefix",
        "kind: stdout",
        "",
        "",
    );
    scene.send(["x"]);
    assert!(scene.load().stdout.ends_with("/.venv\n"));
}

#[test]
fn order_says_which_calls_overlap_and_output_keeps_to_offsets() {
    let handler = "import time\ndef handle_event(context, data):\n    start = time.monotonic_ns(); time.sleep(0.03)\n    \
                   return [context.offset, int(context.key), start, time.monotonic_ns()]";
    let scene = Scene::new(1);
    (0..24).for_each(|offset| {
        scene.producer.send_whole(
            &scene.topic,
            0,
            Some((offset / 6).to_string().as_bytes()),
            Some(b"x"),
            None,
        )
    });
    scene.producer.flush();
    for (order, expected) in [
        ("partition", (false, false)),
        ("key", (false, true)),
        ("none", (true, true)),
    ] {
        with_handler(
            &scene,
            handler,
            "kind: stdout",
            "",
            &format!("order: {order}\nworkers: 4\ndelivery: none\npositions: none"),
        );
        let calls: Vec<[u64; 4]> = scene
            .load()
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(
            calls.iter().map(|call| call[0]).collect::<Vec<_>>(),
            (0..24).collect::<Vec<_>>()
        );
        let overlap = |same_key: bool| {
            calls.iter().any(|one| {
                calls.iter().any(|later| {
                    one[0] < later[0] && (one[1] == later[1]) == same_key && later[2] < one[3]
                })
            })
        };
        assert_eq!((overlap(true), overlap(false)), expected, "{order}");
    }
}

#[test]
fn a_crash_never_skips_a_slow_record() {
    let scene = Scene::with_table(1, NUMBERED);
    let handler = "import os, time\ndef handle_event(context, data):\n    while context.offset == 25 and not os.path.exists('go'): time.sleep(0.05)\n    return data";
    with_handler(
        &scene,
        handler,
        POSTGRES,
        "",
        "order: none\nworkers: 4\nbatch: {records: 10}",
    );
    scene.feed(200);
    let running = scene.start();
    scene.await_rows("t", 10);
    std::thread::sleep(Duration::from_secs(1));
    drop(running);
    assert_eq!(scene.db().count("t WHERE n >= 25"), 0);
    fs::write(scene.path("go"), "").unwrap();
    scene.load();
    scene.expect_exactly_once();
}

#[test]
fn steps_read_decoded_formats_and_run_in_preview_and_replay() {
    let scene = Scene::with_table(
        1,
        "CREATE TABLE t (both_names text CONSTRAINT short CHECK (length(both_names) < 5))",
    );
    let rest = "format: {kind: csv, fields: [first, last]}\nprocess: [jq: '{both_names: (.first + .last)}']";
    scene.pipeline("", POSTGRES, rest);
    scene.send(["a,b\nc,d", "long,er"]);
    let preview = json(&scene.run("preview --json").expect(0).stdout).to_string();
    assert!(preview.contains(r#"{"both_names":"cd"}"#), "{preview}");
    scene.load();
    scene.sql("ALTER TABLE t DROP CONSTRAINT short");
    scene.run("dead-letters replay").expect(0);
    assert_eq!(scene.sql("TABLE t"), ["ab", "cd", "longer"]);
}

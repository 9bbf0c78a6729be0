//! Pipeline files, schemas, other tools' configurations, and the files that commands read.

use std::fs;

use super::{capped, huge_file, listed};
use crate::scene::{POSTGRES, SQLITE, Scene};

const FROM_FILE: &str = "name: n\nsource: {kind: file, path: in}";

#[test]
fn files_that_are_too_large_too_deep_or_expand_too_far() {
    let scene = Scene::new(1);
    huge_file(&scene, "huge");
    capped(&scene, "check huge")
        .expect(2)
        .says("limit of 1 MiB");
    let doubling = (0..60).map(|level| format!("x-{0}: &a{0} [*a{level}, *a{level}]\n", level + 1));
    let from_huge = "name: n\nsource: {kind: file, path: huge}\nsink: {kind: stdout}\n";
    for text in [
        format!("name: {}", "[".repeat(500_000)),
        format!("x-0: &a0 text\n{}", doubling.collect::<String>()),
        "name: ${file:huge}".into(),
        format!("{from_huge}format: {{kind: avro, schema: huge}}"),
        format!("{from_huge}format: {{kind: protobuf, schema: huge}}"),
    ] {
        scene.file(&text);
        capped(&scene, "check p.yaml").expect(2).says("limit");
    }
    scene.file(from_huge);
    capped(&scene, "run p.yaml --until-end")
        .expect(1)
        .says("limit of 16 MiB");
    capped(
        &scene,
        &format!(
            "produce {} huge --brokers {}",
            scene.topic, scene.kafka.brokers
        ),
    )
    .expect(1)
    .says("128 MiB");
}

#[test]
fn settings_that_are_too_long_too_many_or_too_deep() {
    let scene = Scene::new(1);
    let template = |text: String| format!("kind: stdout, template: '{text}'");
    let typed = |kind: String| {
        format!("kind: file, path: o, encoding: parquet, columns: {{a: {{type: '{kind}'}}}}")
    };
    let path = ".a".repeat(200_000);
    let tables = listed(10_000, |number| format!("{{table: t{number}}}"));
    let nested =
        |open: &str, close: &str| format!("{}int{}", open.repeat(5000), close.repeat(5000));
    for (sink, cause) in [
        (
            format!("{SQLITE}, columns: {{a: {path}}}"),
            "limit of 32 steps",
        ),
        (
            format!("kind: sqlite, path: d, tables: [{tables}]"),
            "1 to 64 entries",
        ),
        (
            format!("{SQLITE}, evolve: {{max_columns: 99999}}"),
            "1 to 1500",
        ),
        (format!("{POSTGRES}, connections: 99999"), "1 to 64"),
        (template("a".repeat(500_000)), "limit of 64 KiB"),
        (template(nested("$(echo ", ")")), "16 nested functions"),
        (template("$(padding a 9999999999)".into()), "up to 4096"),
        (typed(nested("list<", ">")), "32 deep"),
        (typed("decimal(99,2)".into()), "38 digits"),
    ] {
        scene.file(&format!("{FROM_FILE}\nsink: {{{sink}}}"));
        capped(&scene, "check p.yaml").expect(2).says(cause);
    }

    let sinks = listed(10_000, |number| format!("{{kind: file, path: f{number}}}"));
    let to_stdout = format!("{FROM_FILE}\nsink: {{kind: stdout}}");
    fs::write(
        scene.path("deep.avsc"),
        r#"{"type": "array", "items":"#.repeat(200_000),
    )
    .unwrap();
    fs::write(scene.path("deep.proto"), "message M {".repeat(200_000)).unwrap();
    for (text, cause) in [
        (format!("name: {}", "n".repeat(500_000)), "at most 64 bytes"),
        (format!("{FROM_FILE}\nsinks: [{sinks}]"), "1 to 256 entries"),
        (
            format!("{to_stdout}\nprocess: [jq: '{path}']"),
            "limit of 64 KiB",
        ),
        (
            format!("{to_stdout}\nformat: {{kind: avro, schema: deep.avsc}}"),
            "recursion limit",
        ),
        (
            format!("{to_stdout}\nformat: {{kind: protobuf, schema: deep.proto}}"),
            "limit of 50",
        ),
    ] {
        scene.file(&text);
        capped(&scene, "check p.yaml").expect(2).says(cause);
    }
}

#[test]
fn other_tools_files_that_are_too_large_too_deep_or_expand_too_far() {
    let scene = Scene::new(1);
    huge_file(&scene, "huge");
    for tool in ["connect", "syslog-ng", "bruco", "gpss"] {
        capped(&scene, &format!("check huge --from {tool}"))
            .expect(2)
            .says("limit of 1 MiB");
    }

    let log = format!(
        "log {{ source {{ kafka(bootstrap-servers('{}') topic('{}' => 0)); }};
           destination {{ stdout(template(t0)); }}; }};",
        scene.kafka.brokers, scene.topic
    );
    let doubling =
        (0..60).map(|level| format!("@define a{} \"`a{level}``a{level}`\"\n", level + 1));
    let chain = (0..1000).map(|level| format!("template t{level} '$(template t{})';\n", level + 1));
    fs::write(scene.path("empty"), "").unwrap();
    for (text, cause) in [
        ("@include \"empty\"\n".repeat(20_000), "limit of 1000 files"),
        ("block root b() { b() };\nb()".into(), "limit of 16"),
        ("log { ".repeat(100_000), "limit of 32"),
        (
            format!("@define a0 \"text\"\n{}", doubling.collect::<String>()),
            "limit of 16 MiB",
        ),
        (
            format!("{}template t1000 'x';\n{log}", chain.collect::<String>()),
            "limit of 8",
        ),
    ] {
        scene.file(&format!("@version: 4.11\n{text}"));
        capped(&scene, "check p.yaml").expect(2).says(cause);
    }

    scene.file(&format!("@version: 4.11\ntemplate t0 'x';\n{log}"));
    let exit = capped(&scene, "run p.yaml --until-end --persist-file huge").says("limit of 64 MiB");
    assert!(matches!(exit.code, Some(1..=3)), "{exit:?}");
}

#[test]
fn inputs_of_commands_that_are_too_large() {
    let scene = Scene::new(1);
    huge_file(&scene, "huge");
    scene.pipeline("", SQLITE, "");
    for words in ["offsets import p.yaml huge", "preview p.yaml --input huge"] {
        capped(&scene, words).expect(2).says("limit of 64 MiB");
    }
}

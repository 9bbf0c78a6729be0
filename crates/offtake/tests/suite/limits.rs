//! Input far past each stated limit is refused by a process that may not take much memory.

use std::fs::{self, File};
use std::process::Command;

use offtake_testkit::{Exit, Process};

use crate::scene::{POSTGRES, Scene};

const MEMORY_CAP: u64 = 512 << 20;

fn capped(scene: &Scene<'_>, words: &str) -> Exit {
    let mut command = Command::new("prlimit");
    command
        .arg(format!("--data={MEMORY_CAP}"))
        .arg(env!("CARGO_BIN_EXE_offtake"))
        .args(words.split(' '));
    Process::start(command.current_dir(scene.path(""))).wait()
}

/// Far more than the cap, though it takes no disk.
fn huge_file(scene: &Scene<'_>, name: &str) {
    File::create(scene.path(name))
        .unwrap()
        .set_len(16 * MEMORY_CAP)
        .unwrap();
}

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
fn records_that_are_too_deep_too_wide_or_expand_too_far() {
    let fields: Vec<_> = (0..50_000)
        .map(|number| format!("\"f{number}\":1"))
        .collect();
    for (format, value, cause) in [
        (
            "json",
            format!("{{\"a\":{}", "[".repeat(900_000)).into_bytes(),
            "limit of 200",
        ),
        (
            "json",
            format!("{{{}}}", fields.join(",")).into_bytes(),
            "1600",
        ),
        ("json", br#"{"a": 1e999999999999}"#.to_vec(), "field .a"),
        (
            "{kind: csv, header: true}",
            format!("{}\n1", "a,".repeat(400_000)).into_bytes(),
            "10000 fields",
        ),
        (
            "{kind: avro, schema: nulls.avsc}",
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f".to_vec(),
            "grows past the limit",
        ),
    ] {
        let scene = Scene::new(1);
        fs::write(
            scene.path("nulls.avsc"),
            r#"{"type": "array", "items": "null"}"#,
        )
        .unwrap();
        scene.pipeline("", POSTGRES, &format!("format: {format}\non_error: stop"));
        scene.send([value]);
        assert!(
            matches!(
                capped(&scene, "run p.yaml --until-end").says(cause).code,
                Some(1 | 2)
            ),
            "{cause}"
        );
    }
}

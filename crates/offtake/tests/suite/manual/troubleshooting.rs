//! The troubleshooting page quotes real messages, and its commands fix what it says they fix.

use std::fs;

use super::pages::{blocks, files_below, is_like, page};
use crate::scene::{NUMBERED, Scene, repository};

/// The product's Rust without its tests, with each string on one line.
fn product_source() -> String {
    let crates = repository("crates");
    let mut source = String::new();
    for path in files_below(&crates) {
        let name = path.strip_prefix(&crates).unwrap().to_str().unwrap();
        if !name.ends_with(".rs") || name.starts_with("dev/") || name.contains("tests") {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = product.lines().map(str::trim_start);
        for line in code.filter(|line| !line.starts_with("//")) {
            match line.strip_suffix('\\') {
                Some(continued) => source.push_str(continued),
                None => source.extend([line, "\n"]),
            }
        }
    }
    source
}

#[test]
fn every_quoted_message_is_in_the_source() {
    let (source, text) = (product_source(), page("troubleshooting"));
    let fragments: Vec<_> = blocks(&text, "text")
        .into_iter()
        .flat_map(str::lines)
        .flat_map(|message| message.split("..."))
        .map(str::trim)
        .filter(|fragment| !fragment.is_empty())
        .collect();
    assert!(fragments.len() > 50);
    let unknown: Vec<_> = fragments
        .into_iter()
        .filter(|fragment| !source.contains(fragment))
        .collect();
    assert_eq!(unknown, [""; 0]);
}

/// A pipeline that has loaded two records, and has one more to read.
fn loaded(source: &str) -> Scene<'static> {
    let scene = Scene::with_table(1, NUMBERED);
    scene.edit("topics:", &format!("{source}topics:"));
    scene.feed(2);
    scene.load();
    scene.feed(1);
    scene
}

/// Expects a run to end with the exit code that this section stands under, and with a message that
/// it quotes. Returns the section.
#[track_caller]
fn expect_stop(scene: &Scene<'_>, heading: &str) -> String {
    let text = page("troubleshooting");
    let (before, rest) = text.split_once(&format!("\n### {heading}\n")).unwrap();
    let section = rest.split("\n##").next().unwrap();
    let (_, chapter) = before.rsplit_once("\n## Exit code ").unwrap();
    let code = chapter[..1].parse().unwrap();
    let log = scene.run("run --until-end").expect(code).stderr;
    let mut messages = blocks(section, "text").into_iter().flat_map(str::lines);
    assert!(
        messages.any(|message| is_like(&format!("...{message}..."), &log)),
        "{log}"
    );
    section.to_owned()
}

/// Runs the section's command that ends in these words.
#[track_caller]
fn run_from(section: &str, scene: &Scene<'_>, ending: &str) {
    let command = section
        .split('`')
        .filter_map(|span| span.strip_prefix("offtake "))
        .find(|command| command.ends_with(ending))
        .unwrap();
    let words = command.replace(" FILE", "").replace("TOPIC", &scene.topic);
    scene.run(&words).expect(0);
}

fn numbers(scene: &Scene<'_>) -> Vec<String> {
    scene.load();
    scene.sql("SELECT n FROM t ORDER BY n")
}

#[test]
fn deleted_records_are_skipped_only_when_asked() {
    let scene = loaded("");
    scene.feed(1);
    scene.kafka.delete_records_before(&scene.topic, 0, 3);
    let section = expect_stop(&scene, "Kafka deleted records before they were read");
    assert!(section.contains("`on_gap: skip`"));
    scene.edit("topics:", "on_gap: skip, topics:");
    assert_eq!(numbers(&scene), ["0", "1", "3"]);
}

#[test]
fn a_re_created_topic_is_read_from_its_start() {
    let scene = loaded("");
    scene.load();
    scene.re_create_topic();
    scene.feed(1);
    let section = expect_stop(&scene, "The topic or the cluster is a different one");
    run_from(&section, &scene, "--to earliest");
    assert_eq!(numbers(&scene), ["0", "1", "2", "3"]);
}

#[test]
fn a_dropped_table_is_loaded_again() {
    let scene = loaded("");
    scene.sql("DROP TABLE t");
    let section = expect_stop(&scene, "The output is gone");
    run_from(&section, &scene, "--to earliest");
    assert_eq!(numbers(&scene), ["0", "1", "2"]);
}

#[test]
fn deleted_positions_come_back_from_the_history() {
    let scene = loaded("");
    scene.sql("DELETE FROM offtake_positions");
    let section = expect_stop(&scene, "The positions are gone");
    run_from(&section, &scene, "--to saved");
    assert_eq!(numbers(&scene), ["0", "1", "2"]);
}

#[test]
fn another_loaders_records_are_not_loaded_twice() {
    let scene = loaded("group: loaders, ");
    scene.sql("INSERT INTO t (p, n) VALUES (0, 2)");
    scene.kafka.commit_offsets("loaders", &scene.topic, &[3]);
    scene.feed(1);
    let section = expect_stop(&scene, "Another consumer has moved the offsets");
    run_from(&section, &scene, "--to group");
    assert_eq!(numbers(&scene), ["0", "1", "2", "3"]);
}

#[test]
fn a_renamed_table_keeps_its_positions() {
    let scene = loaded("");
    scene.sql("ALTER TABLE t RENAME TO renamed; CREATE VIEW t AS SELECT * FROM renamed");
    scene.edit("table: t", "table: renamed");
    let section = expect_stop(&scene, "The pipeline writes to a different target");
    run_from(&section, &scene, "--to saved");
    assert_eq!(numbers(&scene), ["0", "1", "2"]);
}

#[test]
fn records_past_the_error_limit_land_once_the_table_is_fixed() {
    let scene = loaded("");
    scene.edit("\nsink:", "\nerror_limit: 2\nsink:");
    scene.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (n < 2)");
    scene.feed(3);
    let section = expect_stop(&scene, "Too many bad records");
    scene.sql("ALTER TABLE t DROP CONSTRAINT small");
    run_from(&section, &scene, "replay FILE");
    assert_eq!(numbers(&scene), ["0", "1", "2", "3", "4", "5"]);
}

#[test]
fn a_missing_row_is_loaded_again_without_doubling_the_later_ones() {
    let scene = loaded("");
    scene.load();
    scene.sql("DELETE FROM t WHERE n = 1; ALTER TABLE t ADD UNIQUE (n)");
    scene.run("audit").expect(3);
    scene.edit("table: t", "table: t, on_duplicate: skip");
    let text = page("troubleshooting");
    let (_, rest) = text.split_once("To load missing rows again").unwrap();
    let advice = rest.replace("N --to OFFSET", "0 --to 1");
    run_from(&advice, &scene, "--to 1");
    assert_eq!(numbers(&scene), ["0", "1", "2"]);
}

#[test]
fn an_emptied_table_gets_a_warning_and_is_loaded_again() {
    const WARNING: &str = "is empty, though the saved positions";
    let text = page("troubleshooting");
    let (_, advice) = text.split_once(WARNING).unwrap();
    let anew = format!("DROP TABLE t; {NUMBERED}");
    for emptying in ["TRUNCATE t", &anew] {
        let scene = loaded("");
        assert!(!scene.load().stderr.contains(WARNING));
        scene.sql(emptying);
        scene.run("check --connect").expect(0).says(WARNING);
        scene.load().says(WARNING);
        run_from(advice.split_once("```").unwrap().1, &scene, "--to earliest");
        assert_eq!(numbers(&scene), ["0", "1", "2"]);
    }
}

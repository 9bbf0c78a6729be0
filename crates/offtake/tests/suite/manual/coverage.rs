//! Each command, flag and key is in the manual, and each key in the JSON Schema.

use std::collections::BTreeSet;
use std::fs;

use offtake_testkit::Process;

use super::pages::pages;
use crate::scene::{Scene, json, offtake, repository};

/// The words that the manual has in code spans and examples.
fn documented() -> BTreeSet<String> {
    let text: String = pages()
        .into_iter()
        .map(|(_, text)| text.replace("```", "`"))
        .collect();
    let words = text
        .split('`')
        .skip(1)
        .step_by(2)
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    words.map(str::to_owned).collect()
}

fn printed(words: &[&str]) -> String {
    Process::start(offtake().args(words))
        .wait()
        .expect(0)
        .stdout
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    let (known, mut lacking, mut commands) =
        (documented(), BTreeSet::new(), vec![Vec::<String>::new()]);
    while let Some(command) = commands.pop() {
        let help = printed(
            &command
                .iter()
                .map(String::as_str)
                .chain(["--help"])
                .collect::<Vec<_>>(),
        );
        let listed = help
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = listed
            .lines()
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next())
            .filter(|name| *name != "help");
        commands.extend(names.map(|name| [&command[..], &[name.to_owned()]].concat()));
        let flags = help
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .filter(|word| word.starts_with("--"));
        lacking.extend(
            flags
                .chain(command.iter().map(String::as_str))
                .filter(|word| !known.contains(*word))
                .map(str::to_owned),
        );
    }
    assert_eq!(lacking, BTreeSet::new());
}

#[test]
fn every_key_is_in_the_manual_and_in_the_schema() {
    let (schema, known, scene) = (json(&printed(&["schema"])), documented(), Scene::new(1));
    let reference = fs::read_to_string(repository("docs/reference.md")).unwrap();
    // Each has the product list the keys of one map, by giving it a key that it does not know.
    let maps = [
        ("pipelines", "{pipelines: [], ?}"),
        ("pipeline", "pipelines: [{?}]"),
        ("broker", "broker: {?}"),
        ("broker_topic", "broker: {topics: [{?}]}"),
        ("kafka_source", "source: {kind: kafka, ?}"),
        ("file_source", "source: {kind: file, ?}"),
        ("topic", "source: {kind: kafka, topics: [{?}]}"),
        ("batch", "batch: {?}"),
        ("error_limit", "error_limit: {?}"),
        ("dead_letters", "dead_letters: {?}"),
        ("message", "message: {?}"),
        ("step", "process: [{?}]"),
        ("python", "process: [python: {?}]"),
        ("csv", "format: {kind: csv, ?}"),
        ("syslog", "format: {kind: syslog, ?}"),
        ("avro", "format: {kind: avro, ?}"),
        ("protobuf", "format: {kind: protobuf, ?}"),
        ("registry", "format: {kind: avro, registry: {?}}"),
        ("postgres_sink", "sink: {kind: postgres, ?}"),
        ("sqlite_sink", "sink: {kind: sqlite, ?}"),
        ("file_sink", "sink: {kind: file, ?}"),
        ("stdout_sink", "sink: {kind: stdout, ?}"),
        ("kafka_sink", "sink: {kind: kafka, ?}"),
        ("target", "sink: {kind: sqlite, tables: [{?}]}"),
        ("cdc", "sink: {kind: sqlite, cdc: {?}}"),
        ("roll", "sink: {kind: file, roll: {?}}"),
        ("time", "sink: {kind: stdout, time: {?}}"),
        ("test", "sink: {kind: stdout, filter: {?}}"),
        ("take_over", "source: {kind: kafka, take_over: {?}}"),
        ("json", "format: {kind: json, ?}"),
        ("plain_format", "format: {kind: text, ?}"),
        ("iceberg_sink", "sink: {kind: iceberg, ?}"),
        ("catalog", "sink: {kind: iceberg, catalog: {?}}"),
        (
            "sigv4",
            "sink: {kind: iceberg, catalog: {url: 'http://a', sigv4: {?}}}",
        ),
        ("iceberg_evolve", "sink: {kind: iceberg, evolve: {?}}"),
        ("s3", "sink: {kind: iceberg, s3: {?}}"),
        ("typed_column", "sink: {kind: iceberg, columns: {a: {?}}}"),
        ("discard_sink", "sink: {kind: discard, ?}"),
        ("column", "sink: {kind: stdout, columns: {a: {?}}}"),
        (
            "computed_column",
            "sink: {kind: sqlite, columns: {a: {sql: b, ?}}}",
        ),
        ("input", "sink: {kind: sqlite, inputs: {a: {?}}}"),
        ("evolve", "sink: {kind: sqlite, evolve: {?}}"),
        (
            "override",
            "sink: {kind: sqlite, table: t, overrides: {a: {?}}}",
        ),
        ("match", "sink: {kind: stdout, filter: {match: {?}}}"),
        ("in_list", "sink: {kind: stdout, filter: {in_list: {?}}}"),
        ("compare", "sink: {kind: stdout, filter: {compare: {?}}}"),
        (
            "operand",
            "sink: {kind: stdout, filter: {compare: {left: {?}}}}",
        ),
        (
            "parse_json",
            "sink: {kind: stdout, filter: {parse_json: {?}}}",
        ),
        (
            "parse_pairs",
            "sink: {kind: stdout, filter: {parse_pairs: {?}}}",
        ),
        ("set", "sink: {kind: stdout, filter: {set: {?}}}"),
        ("replace", "sink: {kind: stdout, filter: {replace: {?}}}"),
    ];
    for (definition, text) in maps {
        scene.file(&text.replace('?', "unheard-of: 1"));
        let faults = json(&scene.run("check --json --from offtake").expect(2).stdout);
        let listed = faults["faults"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|fault| fault["remedy"].as_str()?.strip_prefix("the keys here are "));
        let keys: BTreeSet<_> = listed
            .unwrap_or_else(|| panic!("{text}: {faults}"))
            .split(", ")
            .collect();
        let defined = schema["definitions"][definition]["properties"]
            .as_object()
            .unwrap()
            .keys()
            .map(String::as_str);
        assert_eq!(
            defined
                .filter(|key| (definition, *key) != ("pipeline", "broker"))
                .collect::<BTreeSet<_>>(),
            keys,
            "{definition}"
        );
        assert_eq!(
            keys.iter().find(|key| !known.contains(**key)),
            None,
            "{definition}"
        );

        let heading = format!(
            "\n## {}\n",
            schema["definitions"][definition]["title"].as_str().unwrap()
        );
        let table = reference
            .split_once(&heading)
            .unwrap()
            .1
            .split("\n## ")
            .next()
            .unwrap();
        let rows = table
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        assert_eq!(
            rows.filter(|key| (definition, *key) != ("pipeline", "broker"))
                .collect::<BTreeSet<_>>(),
            keys,
            "{definition}"
        );
    }
}

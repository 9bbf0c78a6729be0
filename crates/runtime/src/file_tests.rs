//! The pipeline file as a whole, with every kind of sink.

use std::path::Path;

use offtake_config::{Environment, Loaded, Plan};

use crate::sink_kinds::SINK_KINDS;

const SOURCE: &str = "source: {kind: kafka, brokers: [localhost:9092], topics: [orders]}";
const POSTGRES: &str = "sink: {kind: postgres, url: \"postgres://localhost/shop\", table: orders}";

fn read(text: &str) -> Loaded {
    let environment = Environment {
        variable: &|name| (name == "SECRET").then(|| "hunter2: ${NOT} [yaml".to_owned()),
        included: Default::default(),
        sink_kinds: SINK_KINDS,
        check_jq: &|_| Ok(()),
        load_schema: |_, _, _| Err("there is no such file".into()),
        check_broker_value: &|_| Ok(()),
        data_dir: None,
    };
    let loaded = offtake_config::parse(text, Path::new("/etc/offtake/p.yaml"), &environment);
    assert_eq!(
        loaded.plans.is_empty(),
        loaded
            .diagnostics
            .iter()
            .any(|found| found.severity == crate::Severity::Error),
        "{text}"
    );
    loaded
}

fn plan(text: &str) -> Plan {
    let mut loaded = read(text);
    loaded
        .plans
        .pop()
        .unwrap_or_else(|| panic!("{:#?}", loaded.diagnostics))
}

fn rendered(text: &str) -> String {
    read(text)
        .diagnostics
        .iter()
        .map(|diagnostic| diagnostic.render(false) + "\n")
        .collect()
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let plain = plan(&format!(
        "name: o\n{SOURCE}\n{POSTGRES}\nworkers: 3\non_error: dead-letter\nmemory: 32MiB"
    ));
    let saved = format!(
        "\u{feff}---\r\nname:\to\r\n{SOURCE}\r\n{POSTGRES} # c\r\nworkers: \"3\"\r\non_error: \
         Dead_Letter\r\nmemory: 32 mib\r\n"
    );
    assert_eq!(plan(&saved), plain);
    assert!(rendered("name: o\nsource:\n\tkind: kafka\n").contains("no tabs"));
    assert!(
        rendered("process:\n  - jq: .a | {b: .c}\n").contains("put the filter in single quotes")
    );
}

#[test]
fn all_faults_come_at_once_with_lines_and_remedies() {
    let loaded = read(
        "name: o\nsource:\n  brokrs: [a:1]\n  topics: [t]\n  start: erliest\nsink:\n  kind: \
         postgres\n  columns: {a: $ofset}\nbatch: {wait: 5}\n",
    );
    let found: Vec<_> = loaded
        .diagnostics
        .iter()
        .map(|fault| (fault.line, fault.remedy.as_str()))
        .collect();
    assert_eq!(
        found.iter().map(|(line, _)| *line).collect::<Vec<_>>(),
        [3, 5, 6, 8, 9]
    );
    assert_eq!(
        [found[0].1, found[3].1],
        ["did you mean `brokers`?", "did you mean `$offset`?"]
    );
}

#[test]
fn variables_are_filled_in_as_text_and_never_shown() {
    let filled = plan(
        "name: \"${UNSET:-o}$${x}\"\nsource: {brokers: b:1, topics: t, properties: \
         {sasl.password: \"${SECRET}\"}}\nsink: {kind: postgres, url: \"password='${SECRET}'\", \
         table: t}",
    );
    assert_eq!(filled.name, "o${x}");
    assert_eq!(
        filled.source.properties["sasl.password"].0,
        "hunter2: ${NOT} [yaml"
    );
    assert!(!format!("{filled:?}").contains("hunter2"));
    let faults = rendered(
        "name: ${UNSET}\nworkers: ${SECRET}\nsink: {kind: postgres, url: \
         'postgres://me:hunter2@db/x', tabel: t}\nsource: {bad: 1, properties: {sasl.password: \
         hunter2}}",
    );
    assert!(
        faults.contains("`UNSET` is not set")
            && faults.contains("did you mean `table`")
            && !faults.contains("hunter2"),
        "{faults}"
    );
}

#[test]
fn delivery_follows_from_the_sink_and_conflicts_are_errors() {
    let outcome = |sink: &str, group: &str, rest: &str| {
        let mut loaded = read(&format!(
            "name: o\nsource: {{brokers: b:1, topics: t, {group}}}\nsink: {{kind: {sink}}}\n{rest}"
        ));
        loaded.plans.pop().map(|plan| {
            format!(
                "{} {} {:?} {} {}",
                plan.delivery,
                plan.store,
                plan.source.group,
                plan.source.joins_group,
                loaded.diagnostics.len()
            )
        })
    };
    let table = "postgres, table: t";
    for (sink, group, rest, expected) in [
        (table, "", "", Some("exactly-once sink None false 0")),
        (
            table,
            "properties: {group.id: g}",
            "",
            Some("exactly-once sink Some(\"g\") true 0"),
        ),
        (table, "", "positions: local", None),
        (table, "", "delivery: at-least-once\npositions: sink", None),
        (
            table,
            "",
            "delivery: at-most-once\npositions: broker",
            Some("at-most-once broker Some(\"offtake-o\") false 0"),
        ),
        (
            "sqlite, path: d, table: t",
            "group: g",
            "",
            Some("exactly-once sink Some(\"g\") false 0"),
        ),
        (
            "file, path: d, roll: {every: 5s}",
            "",
            "",
            Some("exactly-once sink None false 0"),
        ),
        ("file, path: d", "", "delivery: exactly-once", None),
        (
            "stdout",
            "group: g",
            "",
            Some("at-least-once broker Some(\"g\") true 0"),
        ),
        (
            "stdout",
            "group: g",
            "positions: local",
            Some("at-least-once local None false 1"),
        ),
        ("stdout", "", "positions: none", None),
        (
            "stdout",
            "",
            "delivery: none\npositions: none",
            Some("none none None false 0"),
        ),
    ] {
        assert_eq!(
            outcome(sink, group, rest).as_deref(),
            expected,
            "{sink} / {group} / {rest}"
        );
    }
}

#[test]
fn paths_and_table_names_keep_odd_characters() {
    let text = format!(
        "name: o\n{SOURCE}\nsink:\n  kind: postgres\n  table: 'a b.\"x.\"\"{{topic}}'\n  columns: \
         {{c: '.a[0].\"b.c\"[\"]\"]'}}"
    );
    assert!(rendered(&text).contains("`schema.table`"));
    let sinks = plan(&text.replace("{topic}", "{topic}\"")).sinks;
    assert_eq!(sinks.all()[0].factory.default_id(), "a b.x.\"{topic}");
    let steps = offtake_config::parse_path(".a[0].\"b.c\"[\"]\"]").unwrap();
    assert!(format!("{sinks:?}").contains(&format!("{steps:?}")));
    assert_eq!(
        offtake_core::ColumnSource::Path(steps).to_string(),
        ".a[0].\"b.c\".\"]\""
    );
}

#[test]
fn anchors_work_and_bombs_are_refused() {
    let shared = format!(
        "x-base: &base\n  {SOURCE}\n  {POSTGRES}\npipelines:\n- {{<<: *base, name: a}}\n- {{<<: \
         *base, name: b}}"
    );
    assert_eq!(read(&shared).plans.len(), 2);
    let bomb: String = (1..30)
        .map(|level| format!("x-{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    assert!(rendered(&format!("x-0: &a0 x\n{bomb}")).contains("expands past the limit"));
    assert!(rendered(&"- ".repeat(100_000)).contains("limit of 32"));
}

#[test]
fn no_damage_to_a_file_panics() {
    let sound = format!(
        "name: é\n{SOURCE}\nsink:\n  kind: file\n  path: \"o/{{topic}}\"\n  roll: &r {{bytes: \
         1kb}}\n  encoding: csv\n  columns: {{a: {{from: '.a[1].\"b\"', epoch: ms}}}}\nx-y: *r\n"
    );
    plan(&sound);
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let mut chars: Vec<_> = sound.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..chars.len());
            chars[at] = random
                .choice(
                    "{}[]:,&*!|>'\"$%\t\n -.é\u{1b}\u{2028}0"
                        .chars()
                        .collect::<Vec<_>>(),
                )
                .unwrap();
        }
        assert!(!rendered(&chars.into_iter().collect::<String>()).contains('\u{1b}'));
    }
}

#[test]
fn two_pipelines_cannot_split_a_topic_by_sharing_a_group() {
    let pipeline = |name| {
        format!(
            "- {{name: {name}, source: {{kind: kafka, brokers: 'a:1', topics: [t], group: g}}, \
             sink: {{kind: stdout}}}}\n"
        )
    };
    assert!(
        rendered(&format!("pipelines:\n{}{}", pipeline("a"), pipeline("b")))
            .contains("its own `group`")
    );
}

#[test]
fn what_comes_along_from_a_web_page_is_named() {
    assert!(rendered("```yaml\nname: o\n```\n").contains("Markdown fence"));
    assert!(rendered("name: o\nsource:\n\u{a0}\u{a0}kind: kafka\n").contains("non-breaking space"));
}

/// `UPDATE_DOCS=1` writes the page anew.
#[test]
fn the_reference_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference.md");
    let wanted = offtake_config::reference_page(SINK_KINDS);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    let page = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(
        page == wanted,
        "{} is out of date; run this test with UPDATE_DOCS=1",
        path.display()
    );
}

#[test]
fn no_cell_of_the_reference_is_blank() {
    let page = offtake_config::reference_page(SINK_KINDS);
    let rows: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |"))
        .collect();
    assert!(rows.len() > 200, "{} rows", rows.len());
    for row in rows {
        let cells: Vec<_> = row.split(" | ").map(str::trim).collect();
        assert!(cells.len() == 4 && !cells.contains(&""), "{row}");
        assert!(
            cells[3].ends_with('.'),
            "the description is no sentence: {row}"
        );
    }
}

#[test]
fn a_new_kind_of_sink_is_in_the_schema_and_the_reference() {
    use offtake_config::SinkKind;
    use offtake_config::sink_keys::{Count, Defaulted, Key};

    const RETRIES: Defaulted<usize> = Key::defaulted(
        "retries",
        &Count { min: 0, max: 9 },
        "3",
        "How often to retry.",
    );
    const TOY: SinkKind = SinkKind {
        name: "toy",
        description: "Plays.",
        keys: &[&[&RETRIES]],
        ..crate::discard::DISCARD
    };
    let schema = offtake_config::json_schema(&[TOY]);
    assert_eq!(
        schema["definitions"]["toy_sink"]["properties"]["retries"]["default"],
        3
    );
    assert_eq!(
        schema["definitions"]["pipeline"]["properties"]["sink"]["anyOf"][0]["$ref"],
        "#/definitions/toy_sink"
    );
    let page = offtake_config::reference_page(&[TOY]);
    assert!(page.contains("## Sink: toy\n"), "{page}");
    assert!(
        page.contains("| `retries` | number, 0 to 9 | `3` | How often to retry. |\n"),
        "{page}"
    );
}

/// A default is written as a file would have it, and read only when its key is absent.
#[test]
fn every_default_can_be_read() {
    let filter = "{parse_json: {}, parse_pairs: {}, match: {template: a, pattern: b}, replace: \
                  {name: a, pattern: b, template: c}}";
    let sinks = format!(
        "sinks: [{{kind: postgres, table: t}}, {{kind: file, path: a}}, {{kind: file, path: b, \
         roll: true}}, {{kind: kafka, brokers: b:1, topic: t}}, {{kind: stdout, time: {{}}, \
         filter: {filter}}}]"
    );
    for source in ["{brokers: a:1, topics: {name: t}}", "{kind: file, path: a}"] {
        let plan = plan(&format!("name: o\nsource: {source}\n{sinks}"));
        assert_eq!(
            (plan.limits.batch_records, plan.limits.memory_bytes),
            (50_000, 64 << 20)
        );
        assert_eq!(
            (plan.errors.limit_in_a_row, plan.errors.limit_total),
            (Some(1000), None)
        );
    }
    let csv = plan(&format!("name: o\n{SOURCE}\n{POSTGRES}\nformat: csv"));
    assert_eq!(csv.decoding.value, offtake_core::FormatOptions::default());
    // These two are read before their files are missed.
    let errors = rendered("format: {kind: avro, schema: a.avsc}\nprocess: [python: a.py]");
    assert!(
        errors.contains("there is no such file") && errors.contains("there is no file `a.py`"),
        "{errors}"
    );
}

#[test]
fn a_format_wins_over_a_tool() {
    use crate::{ConfigFormat, LoadOptions, PipelineFile};

    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/migrate/bruco/config.yaml");
    let mut options = LoadOptions {
        tool: Some(crate::Tool::Offtake),
        ..LoadOptions::default()
    };
    assert!(PipelineFile::load_with(&path, &options).is_err());
    options.format = Some("bruco".parse().unwrap());
    assert_eq!(options.format, Some(ConfigFormat::Bruco));
    assert!(
        PipelineFile::load_with(&path, &options)
            .unwrap()
            .imported()
            .is_some()
    );
}

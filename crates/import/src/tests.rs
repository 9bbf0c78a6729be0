//! The importers as a whole: damaged input, and the manual's tables of options.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use offtake_config::Diagnostic;

use crate::options::{OptionTable, Support};
use crate::{ConfigFormat, ImportContext, Imported};

type Importer = fn(&str, &ImportContext<'_>) -> Result<Imported, Vec<Diagnostic>>;

const EXAMPLES: [(ConfigFormat, Importer, &str); 4] = [
    (
        ConfigFormat::SyslogNg,
        crate::syslog_ng,
        include_str!("../../../examples/migrate/syslog-ng.conf"),
    ),
    (
        ConfigFormat::Bruco,
        crate::bruco,
        include_str!("../../../examples/migrate/bruco/config.yaml"),
    ),
    (
        ConfigFormat::Gpss,
        crate::gpss,
        include_str!("../../../examples/migrate/gpss.yaml"),
    ),
    (
        ConfigFormat::Connect,
        crate::connect,
        include_str!("../../../examples/migrate/connector.json"),
    ),
];
const SOURCE: &str = "source s { kafka(bootstrap-servers(k) topic(t => 0)); };\n";

fn first_error(importer: Importer, text: &str, context: &ImportContext<'_>) -> (usize, String) {
    let diagnostics = importer(text, context)
        .err()
        .unwrap_or_else(|| panic!("this was taken: {text}"));
    let error = diagnostics
        .iter()
        .find(|diagnostic| diagnostic.severity == offtake_config::Severity::Error)
        .unwrap();
    (error.line, format!("{}; {}", error.message, error.remedy))
}

#[test]
fn a_file_that_is_cut_short_or_garbled_is_imported_or_gets_a_line_and_a_cause() {
    let parameters =
        ["database", "brokers", "bootstrap.servers"].map(|name| (name.to_owned(), "x".to_owned()));
    let context = ImportContext {
        parameters: &parameters,
        variable: &|_| Some("x".into()),
        ..ImportContext::default()
    };
    let mut random = fastrand::Rng::with_seed(8);
    for (tool, importer, text) in EXAMPLES {
        assert_eq!(
            (ConfigFormat::of(text), importer(text, &context).err()),
            (tool, None)
        );
        let cuts = (0..text.len()).map(|length| text[..length].to_owned());
        let garbled = (0..1000).map(|_| {
            let mut chars: Vec<_> = text.chars().collect();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..chars.len());
                chars[at] = random
                    .choice("(){};:'\"`@$\\\n -é[".chars().collect::<Vec<_>>())
                    .unwrap();
            }
            chars.into_iter().collect::<String>()
        });
        let diagnostics: Vec<_> = cuts
            .chain(garbled)
            .filter_map(|text| importer(&text, &context).err())
            .collect();
        assert!(diagnostics.len() > 500, "{tool:?}: {}", diagnostics.len());
        let is_reported = |diagnostics: &Vec<Diagnostic>| {
            diagnostics.iter().any(|diagnostic| {
                diagnostic.severity == offtake_config::Severity::Error
                    && diagnostic.line > 0
                    && !diagnostic.remedy.is_empty()
            })
        };
        assert_eq!(
            diagnostics
                .iter()
                .find(|diagnostics| !is_reported(diagnostics)),
            None,
            "{tool:?}"
        );
    }
}

#[test]
fn syslog_ng_refuses_what_would_change_the_output_and_what_is_past_a_limit() {
    let doubling: String = (0..14)
        .map(|level| {
            format!(
                "filter f{} {{ {} }};",
                level + 1,
                format!("filter(f{level});").repeat(9)
            )
        })
        .collect();
    let growing: String = (0..40)
        .map(|level| format!("@define v{} \"`v{level}``v{level}`\"\n", level + 1))
        .collect();
    for (text, line, cause) in [
        (
            "log { source(s); parser { db-parser(); }; };",
            2,
            "`db-parser` is not supported; use a `jq`",
        ),
        (
            "log { source(s); destination { usertty(root); }; };",
            2,
            "no other destination gets",
        ),
        (
            "log { source(s); junction { channel {}; channel {}; }; destination { stdout(); }; };",
            2,
            "flags(final)",
        ),
        (
            "parser p { channel { parser(p); }; };\nlog { source(s); parser(p); };",
            2,
            "limit of 8",
        ),
        (
            "template t \"$(template t)\"; log { source(s); destination { stdout(template(t)); }; \
             };",
            2,
            "limit of 8",
        ),
        (
            "log { source(s);\ndestination { network(\"h\"); }; };",
            3,
            "`network` is not supported",
        ),
        (
            "log { source(s); destination { file(\"f\" templat(\"x\")); }; };",
            2,
            "did you mean `template`?",
        ),
        (
            "options { suppress(5); };\nlog { source(s); destination { stdout(); }; };",
            2,
            "`suppress()` is not",
        ),
        (
            "log { junction { channel { source(s); }; }; }; log { source(s); };",
            2,
            "only at the start of a path",
        ),
        (
            "log { source(s); destination(d); };",
            2,
            "no destination named `d`",
        ),
        (
            "filter d {}; filter b {}; filter c {}; log { source(s); filter(a); };",
            2,
            "did you mean `b`?",
        ),
        ("log { source(s) destination(d); };", 2, "`;` is missing"),
        (
            "filter f { filter(f); };\nlog { source(s); filter(f); };",
            2,
            "limit of 16",
        ),
        (
            "block source b() { b() };\nsource t { b(); };",
            2,
            "limit of 16",
        ),
        (&"log {".repeat(5000), 2, "limit of 32"),
        (
            &format!("filter f0 {{ level(err); }}; {doubling} log {{ source(s); filter(f14); }};"),
            2,
            "limit of 2,000,000",
        ),
        (&format!("@define v0 x\n{growing}"), 25, "limit of 16 MiB"),
    ] {
        let (found_line, found) = first_error(
            crate::syslog_ng,
            &format!("{SOURCE}{text}"),
            &ImportContext::default(),
        );
        assert!(
            found.contains(cause) && found_line.abs_diff(line) <= usize::from(line > 20),
            "line {found_line}: {found}"
        );
    }
}

#[test]
fn a_correction_is_noted_only_where_the_output_changes() {
    let writing = |template: &str| format!("destination {{ stdout(template('{template}')); }}");
    let kafka = "destination { kafka(bootstrap-servers(k) topic(t) key($MSG) CONFIG); }";
    let storing = "filter { message('PATTERN' flags(store-matches)) }; destination { stdout(); }";
    for (version, options, steps, expected) in [
        (
            "4.11",
            "",
            writing("$LEVEL $DATE $HOST $(format-json --scope rfc5424 p=${PID:-0})"),
            "",
        ),
        (
            "4.11",
            "default-facility(local3)",
            writing("$PRI"),
            "`default-facility()`",
        ),
        ("4.11", "default-facility(local3)", writing("$MSG"), ""),
        (
            "4.11",
            "default-facility(local3) flags(no-parse)",
            writing("$PRI $TAGS"),
            "",
        ),
        (
            "4.11",
            "flags(no-parse)",
            format!("filter {{ level(info) }}; {}", writing("$MSG")),
            "`flags(no-parse)`",
        ),
        ("4.11", "flags(no-parse)", writing("$MSG"), ""),
        (
            "4.11",
            "keep-timestamp(no)",
            "destination { file('$YEAR' template(x)); }".into(),
            "`keep-timestamp(no)`",
        ),
        ("4.11", "keep-timestamp(no)", writing("$R_DATE"), ""),
        (
            "4.11",
            "long-hostnames(on)",
            "destination { stdout(); }".into(),
            "`long-hostnames(yes)`",
        ),
        (
            "3.38",
            "",
            writing("$(format-json --scope selected-macros)"),
            "`$TAGS`",
        ),
        ("4.11", "", writing("$(format-json p=$PID)"), "`null`"),
        ("3.38", "", writing("$(format-json p=$PID)"), ""),
        ("4.11", "", writing("$(format-json --cast p=$PID)"), ""),
        (
            "4.11",
            "",
            writing("$(format-json --key RAW*)"),
            "`RAWMSG_SIZE`",
        ),
        ("4.11", "", "filter { '$PID' == '' }".into(), "`eq`"),
        (
            "4.11",
            "",
            "filter { '$PID' eq '' or '$PID' == 'x' }".into(),
            "",
        ),
        (
            "4.11",
            "",
            storing.replace("PATTERN", "(?<name>.)"),
            "`flags(store-matches)`",
        ),
        ("4.11", "", storing.replace("PATTERN", "(.)"), ""),
        (
            "4.11",
            "",
            writing(r#"$(echo "a\tb")"#),
            "a backslash now escapes",
        ),
        ("4.11", "", writing("a\\\nb"), "joins the lines"),
        (
            "4.11",
            "",
            "destination { file('/dev/tty12'); stdout(); }".into(),
            "`file(/dev/tty12)`",
        ),
        ("4.11", "", kafka.replace("CONFIG", ""), "murmur2"),
        (
            "4.11",
            "",
            kafka.replace("CONFIG", "config(partitioner(consistent))"),
            "",
        ),
    ] {
        let source = SOURCE.replace("kafka(", &format!("kafka({options} "));
        let text = format!("@version: {version}\n{source}log {{ source(s); {steps}; }};");
        let corrections = crate::syslog_ng(&text, &ImportContext::default())
            .unwrap()
            .corrections;
        assert_eq!(
            corrections.len(),
            usize::from(!expected.is_empty()),
            "{text}: {corrections:?}"
        );
        assert!(
            corrections.concat().contains(expected),
            "{text}: {corrections:?}"
        );
    }
}

#[test]
fn python_code_for_other_paths_is_passed_over() {
    let code = "python {\n@cache\ndef f(m):  # it's }\n    return {'a': \"}`\"}\n};\n";
    let imported = crate::syslog_ng(
        &format!("{code}{SOURCE}log {{ source(s); }};"),
        &ImportContext::default(),
    )
    .unwrap();
    assert_eq!(imported.warnings[0].message, "`python` has no effect here");
}

#[test]
fn an_include_cycle_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("main.conf");
    fs::write(path, "@include \"other.conf\"\n").unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    fs::write(folder.path().join("other.conf"), "@include \"*/*.conf\"\n").unwrap();
    fs::write(
        folder.path().join("inner/last.conf"),
        "\n@include \"main.conf\"\n",
    )
    .unwrap();
    let context = ImportContext {
        path,
        reads_files: true,
        ..ImportContext::default()
    };
    let (line, cause) = first_error(
        crate::syslog_ng,
        &fs::read_to_string(path).unwrap(),
        &context,
    );
    assert!(line == 2 && cause.contains("cycle"), "{line}: {cause}");
}

#[test]
fn no_diagnostic_shows_a_secret() {
    let texts: [(Importer, &str); 3] = [
        (
            crate::syslog_ng,
            "source s { kafka(config(\"sasl.password\" => \"a`hunter2`b\")); };",
        ),
        (crate::syslog_ng, "@define pw \"hunter2\n"),
        (crate::gpss, "USER: u\nPASSWORD hunter2\nHOST: h\n"),
    ];
    for (importer, text) in texts {
        let shown: String = importer(text, &ImportContext::default())
            .err()
            .unwrap()
            .iter()
            .map(|diagnostic| diagnostic.render(false))
            .collect();
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_variables_value_stays_text() {
    let parameters = [("database", "a'\nKAFKA: ${HOME}"), ("brokers", "k")]
        .map(|(name, value)| (name.into(), value.into()));
    let text = crate::gpss(
        EXAMPLES[2].2,
        &ImportContext {
            parameters: &parameters,
            ..ImportContext::default()
        },
    )
    .unwrap()
    .text;
    assert!(
        text.contains(r#"url: "dbname='a\\'\nKAFKA: $${HOME}'""#),
        "{text}"
    );
    assert!(
        first_error(crate::gpss, EXAMPLES[2].2, &ImportContext::default())
            .1
            .contains("-p database=VALUE")
    );
}

fn tabulated(tables: &[&OptionTable]) -> String {
    let mut text = String::new();
    for table in tables {
        let (first, rest) = table.title.split_at(1);
        write!(
            text,
            "\n### {}{rest}\n\n| Option | Support | Notes |\n|---|---|---|\n",
            first.to_uppercase()
        )
        .unwrap();
        for row in table.rows {
            let support = match row.support {
                Support::Honoured => "honoured",
                Support::Ignored => "no effect",
                Support::Refused => "refused",
            };
            writeln!(
                text,
                "| `{}` | {support} | {} |",
                row.names.replace(' ', "`, `"),
                row.note
            )
            .unwrap();
        }
    }
    text
}

/// `UPDATE_DOCS=1` writes the tables anew.
#[test]
fn the_manual_lists_the_support_for_every_option() {
    let pages = [
        ("syslog-ng", crate::syslog_ng::options::ALL),
        ("bruco", crate::bruco::options::ALL),
        ("gpss", crate::gpss::options::ALL),
        ("connect", crate::connect::options::ALL),
    ];
    for (tool, tables) in pages {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../docs/from-{tool}.md"));
        let page = fs::read_to_string(&path).unwrap();
        let wanted = format!(
            "{}\n## Options\n{}",
            page.split("\n## Options\n").next().unwrap(),
            tabulated(tables)
        );
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, wanted).unwrap();
        } else {
            assert!(
                page == wanted,
                "{} is out of date; run this test with UPDATE_DOCS=1",
                path.display()
            );
        }
    }
}

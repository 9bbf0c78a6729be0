//! Whatever the shortcut is certain of, the database's own SQL must agree with.

use std::sync::Arc;

use offtake_core::*;
use offtake_engine::{EncodeStats, Encoder};

use crate::Postgres;
use crate::bad_rows::{self, SearchOrder};
use crate::database::{BulkLoad, Database, Describe};
use crate::encoder::{BadLines, TableEncoder, TablePlan};
use crate::name::Name;
use crate::routing::{BoundTable, Route, Routes};
use crate::settings::{Changes, Fill, TargetSettings};
use crate::table::RowRef;

/// JSON values, with white space between them.
const VALUES: &str = r#"
null true false 0 -0 1 -1 1.0 1.50 -0.0 0.5 2.5 1e2 1E+2 1.5e-3 0e0 1e39 1e-46 1e309 1e-400 1e200000
32767 32768 -32769 2147483647 2147483648 9223372036854775807 9223372036854775808 -9223372036854775808
-8080.509501 -3235.115909001e1 999.994 999.995 0.005 16777217 1.00000017881393432617187499 0.1000000000000000055511151231257827 123456789012345678901234567890.5
"" "1" "+1" "-0" "007" "1.0" "1e2" ".5" "5." "\u00201" "1\u0020" "0x10" "1_000" "NaN" "Infinity" "-inf" "１" "\u0031"
"t" "TRUE" "yes" "tr" "off" "null" "abc" "abcd" "abcde\u0020" "ab\u0020\u0020\u0020" "éééé" "a\"b\\c\n\t\/" "\u00e9" "\ud83d\ude00"
"\u0000" "\\u0000" "\ud83d" "\ude00" "\\x00ff" "\\N"
"2024-02-29" "2023-02-29" "0000-01-01" "0001-01-01" "9999-12-31" "20240229" "2024-2-9" "today" "epoch" "infinity"
"2024-02-29T23:30:00Z" "2024-02-29T23:30:00" "2024-02-29\u002023:30:00" "2024-02-29T23:30:00-05:00" "2024-02-29T00:30:00+0530"
"2024-02-29T23:30:00+02" "2024-02-29T23:30:00+16:00" "2024-02-29T23:30:00+02:60" "2024-02-29T23:30:00.5Z" "2024-02-29T23:30:00.123456Z"
"2024-02-29T23:59:59.9999995Z" "2024-02-29T23:59:59.9995+01:00" "1969-12-31T23:59:59.0005Z" "2024-02-29T24:00:00Z" "2016-12-31T23:59:60Z"
"2024-02-29T23:30:00.Z" "2024-02-29T23:30" "2024-02-29t23:30:00z" "2024-02-29T23:30:00[Europe/Berlin]" "0001-01-01T00:00:00+14:00"
"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11" "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11" "a0eebc999c0b4ef8bb6d6bb9bd380a11" "a-0eebc999c0b-4ef8-bb6d-6bb9bd380a11"
{} [] [7,8] ["7"] {"b":7} {"b":null} {"b":"7","b":8} {"z":1e2,"b":[1,2]} {"0":7} [[7]]
"#;

/// Records that are odd as a whole. `#` is their id.
const DOCUMENTS: [&str; 17] = [
    r#"{"id":#}"#,
    r#"{"id":#,"A":1}"#,
    r#"{"id":#,"a":1,"a":2}"#,
    r#"{"id":#,"a":1,"a":null}"#,
    r#"{"id":#,"a":{"b":1},"a":{"c":2}}"#,
    r#"{"id":#,"a":{"b":1},"a":3}"#,
    r#"{"id":#,"\u0061":5}"#,
    " {\n\"id\" : # ,\t\"a\" : { \"b\" : 1 , \"c\" : [ ] } } ",
    "{\"id\":#, \"a\" :  12  }",
    "\u{feff}{\"id\":#,\"a\":1}",
    r#"{"id":#,"a":1,"other":"\u0000"}"#,
    r#"{"id":#,"a":1,"other":"\ud83d"}"#,
    r#"{"id":#,"a":1,"other":[1e200000]}"#,
    r#"{"id":#,"a":1,"\u0000":1}"#,
    r#"{"id":#,"a":1"#,
    r#"{"id":#,"a":01}"#,
    r#"{"id":#,"a":1,"schema":{},"payload":{"a":2}}"#,
];

fn encoder(
    database: &mut Postgres,
    table: &str,
    settings: &TargetSettings,
    is_staged: bool,
) -> TableEncoder {
    let name = Name {
        schema: None,
        table: table.into(),
    };
    let signature = database.signature(&name).unwrap();
    let table = database.table(&name, signature).unwrap();
    let bound = BoundTable::new(database, table, settings, is_staged).unwrap();
    TableEncoder(Arc::new(TablePlan {
        partitions: vec![Partition::new("topic", 0)],
        routes: Routes {
            routes: vec![Route {
                name,
                target: 0,
                bound: Some(bound.into()),
                was_known: false,
                bad_name: None,
            }],
            by_slot: vec![vec![0]],
            ..Routes::default()
        },
        targets: vec![settings.clone()],
        naming: Postgres::DIALECT.naming,
        needs_versions: false,
        topics: Default::default(),
        dead_letters: None,
        bad_lines: BadLines::SpoilRecord,
        truncate_blockers: vec![None],
        notices: Arc::default(),
    }))
}

/// The input `j` has this type and this source, and column `v` gets `expression`.
fn settings((declared, path): (&str, &[&str]), expression: &str) -> TargetSettings {
    let path = ColumnSource::Path(
        path.iter()
            .map(|name| Step::Field((*name).into()))
            .collect(),
    );
    TargetSettings {
        spelling: Default::default(),
        creates: true,
        insert_key: None,
        prefers_key: false,
        counts_times: false,
        name: TableName {
            schema: None,
            table: Template(Vec::new()),
        },
        rows: RowSettings {
            format: Some(Format::Json),
            decoding: Decoding::default(),
            columns: vec![
                ColumnRule {
                    source: path,
                    ..ColumnRule::by_name("j")
                },
                ColumnRule::by_name("id"),
            ],
            on_unknown_field: OnUnknownField::Ignore,
            on_tombstone: OnTombstone::Skip,
            excluded: Vec::new(),
            included: Vec::new(),
            renames: Vec::new(),
            explode: None,
        },
        changes: Changes {
            fill: Fill::Inputs,
            computed: vec![("v".into(), expression.into())],
            inputs: vec![("j".into(), declared.into()), ("id".into(), "int".into())],
            ..Changes::default()
        },
        max_columns: None,
        widens: false,
        unwidened: Vec::new(),
        partitions: None,
        max_tables: 1,
        chosen: Vec::new(),
        on_rounding: offtake_core::OnRounding::Warn,
        only_for: None,
    }
}

/// Writes each record that the shortcut is certain of both ways, expects the same, and returns how
/// many landed.
fn compare(
    database: &mut Postgres,
    input: (&str, &[&str]),
    expression: &str,
    column: &str,
) -> usize {
    let documents = VALUES
        .split_whitespace()
        .map(|value| format!(r#"{{"id":#,"a":{value}}}"#));
    let documents: Vec<_> = documents.chain(DOCUMENTS.map(String::from)).collect();
    let batch = |(id, document): (usize, &String)| {
        let (mut batch, meta) = (
            Batch::default(),
            RecordMetadata {
                slot: 0,
                leader_epoch: 0,
                offset: 0,
                timestamp_ms: 0,
            },
        );
        batch.push(
            meta,
            None,
            Some(document.replace('#', &id.to_string()).as_bytes()),
        );
        batch
    };
    let mut batches: Vec<_> = documents.iter().enumerate().map(batch).collect();
    database.begin("").unwrap();
    let [quick, slow] = [("quick", false), ("slow", true)].map(|(table, is_staged)| {
        database
            .run(&format!("CREATE TABLE {table} (id int, v {column})"))
            .unwrap();
        let encoder = encoder(database, table, &settings(input, expression), is_staged);
        let encode = |batch: &Batch| {
            encoder
                .encode(batch, &mut EncodeStats::default())
                .downcast::<crate::encoder::TableRows>()
                .unwrap()
                .by_route
                .remove(0)
                .rows
        };
        batches.retain(|batch| is_staged || encode(batch).refs(0).any(|row| row.is_by_shortcut()));
        let encoded: Vec<_> = batches.iter().map(encode).collect();
        let rows: Vec<_> = encoded
            .iter()
            .enumerate()
            .flat_map(|(part, rows)| rows.refs(part))
            .collect();
        let bound = encoder.0.routes.routes[0].bound.as_ref().unwrap();
        let write = |rows: &[RowRef<'_>]| {
            database.in_savepoint(&bound.table, |database| {
                bound.write(database, rows, true).map(drop)
            })
        };
        bad_rows::search(&rows, SearchOrder::Kept, write).unwrap();
        let query = format!(
            "SET LOCAL extra_float_digits = 3; SELECT id, v IS NULL, v FROM {table} ORDER BY 1"
        );
        let row = |row: &Vec<String>| {
            format!(
                "{} => {:?}",
                documents[row[0].parse::<usize>().unwrap()],
                &row[1..]
            )
        };
        database
            .run(&query)
            .unwrap()
            .iter()
            .map(row)
            .collect::<Vec<_>>()
    });
    database.rollback();
    let only_in = |one: &[String], other: &[String]| {
        one.iter()
            .filter(|row| !other.contains(row))
            .cloned()
            .collect()
    };
    let differences: [Vec<String>; 2] = [only_in(&quick, &slow), only_in(&slow, &quick)];
    assert_eq!(
        differences, [[""; 0]; 2],
        "{expression} of {input:?} into {column}"
    );
    quick.iter().filter(|row| row.contains("=> [\"f\"")).count()
}

#[test]
fn the_shortcut_gives_what_the_sql_gives() {
    let server = offtake_testkit::Postgres::shared().new_database("");
    let mut database = Postgres::new(&server.url(), "test").unwrap();
    let same = [
        "smallint",
        "int",
        "bigint",
        "numeric",
        "numeric(5,2)",
        "real",
        "float8",
        "boolean",
        "text",
        "varchar(4)",
    ];
    let same = same.into_iter().chain([
        "char(4)",
        "uuid",
        "date",
        "timestamp",
        "timestamptz",
        "timestamptz(3)",
    ]);
    let others = [
        ("bigint", "smallint"),
        ("smallint", "bigint"),
        ("decimal", "numeric(5,2)"),
        ("text", "varchar(4)"),
        ("varchar(4)", "text"),
        ("text", "char(4)"),
        ("timestamp", "timestamptz"),
        ("timestamptz", "timestamp(3)"),
    ];
    let mut cases = Vec::new();
    for (cast, column) in same.map(|name| (name, name)).chain(others) {
        cases.extend(
            ["json", "jsonb"].map(|json| ((json, &[][..]), format!("(j->>'a')::{cast}"), column)),
        );
        cases.push((("text", &["a"]), format!("CAST(j AS {cast})"), column));
        cases.push(((cast, &["a"]), "j".into(), column));
    }
    for json in ["json", "jsonb"] {
        let texts = [
            "j->'a'->>'b'",
            "j#>>'{a,b}'",
            "j->'a'->>0",
            &format!("{json}_extract_path_text(j, 'a', 'b')"),
        ];
        cases.extend(texts.map(|expression| ((json, &[][..]), expression.to_owned(), "text")));
        cases.extend(
            ["j", "j->'a'", "j#>'{a,b}'"]
                .map(|expression| ((json, &[][..]), expression.to_owned(), json)),
        );
    }
    cases.push((("json", &[]), "(j->'a')::jsonb".into(), "jsonb"));
    cases.push((("json", &[]), "(j->>'a')::int".into(), "numeric(6,2)"));
    cases.push((("json", &[]), "j::jsonb".into(), "jsonb"));
    for (input, expression, column) in cases {
        let values = compare(&mut database, input, &expression, column);
        assert!(
            values >= 2,
            "the shortcut took {values} values for {expression} of {input:?} into {column}"
        );
    }
}

#[test]
fn there_is_no_shortcut_where_copy_or_the_cast_would_differ() {
    let server = offtake_testkit::Postgres::shared().new_database("");
    let mut database = Postgres::new(&server.url(), "test").unwrap();
    let mut has_shortcut = |definition: &str, expression: &str| {
        database.begin(definition).unwrap();
        let encoder = encoder(
            &mut database,
            "t",
            &settings(("json", &[]), expression),
            false,
        );
        database.rollback();
        encoder.0.routes.routes[0]
            .bound
            .as_ref()
            .unwrap()
            .shortcut
            .is_some()
    };
    let table = "CREATE TABLE t (id int, v numeric)";
    assert!(has_shortcut(table, "(j->>'a')::numeric"));
    assert!(!has_shortcut(table, "(j->>'a')::numeric(5,2)"));
    assert!(!has_shortcut(table, "(j->>'a')::float8"));
    assert!(!has_shortcut(
        &format!("{table}; CREATE RULE r AS ON INSERT TO t DO INSTEAD NOTHING"),
        "(j->>'a')::numeric"
    ));
    assert!(!has_shortcut(
        "CREATE TABLE u (id int, v numeric); CREATE VIEW t AS TABLE u",
        "(j->>'a')::numeric"
    ));
}

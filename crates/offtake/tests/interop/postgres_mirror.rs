//! A whole PostgreSQL database, mirrored from real Debezium in each of its encodings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offtake_testkit::{Database, Postgres, free_port, wait_until};

use crate::connect::*;
use crate::registry::start_registry;
use crate::scene::Scene;

const ROUNDS: u32 = 8;
/// The connector's settings that the manual advises.
const ADVISED: &str = "column.propagate.source.type=.*\ninclude.unknown.datatypes=true\n\
                       interval.handling.mode=string\nskipped.operations=none\n\
                       provide.transaction.metadata=true\n";

const OTHER_TABLES: &str = "
    CREATE TABLE large (id int PRIMARY KEY, n int, t text, b bytea, j jsonb, x xml, u uuid[], d date[], i int[], s text[]);
    ALTER TABLE large ALTER t SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL, ALTER j SET STORAGE EXTERNAL,
      ALTER x SET STORAGE EXTERNAL, ALTER u SET STORAGE EXTERNAL, ALTER d SET STORAGE EXTERNAL,
      ALTER i SET STORAGE EXTERNAL, ALTER s SET STORAGE EXTERNAL;
    CREATE TABLE composite (id int, day date, who uuid, price numeric(8,2), PRIMARY KEY (who, day, price, id));
    CREATE TABLE parent (id int PRIMARY KEY, note text);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE truncated (id int PRIMARY KEY);
    CREATE TABLE keyless (id int);
    CREATE TABLE growing (id int PRIMARY KEY, n smallint, price numeric(8,2), code varchar(5), ratio real)";

/// A table for one type.
struct Typed {
    table: String,
    kind: &'static str,
    values: Vec<&'static str>,
    has_array: bool,
}

fn typed_tables() -> Vec<Typed> {
    let lines = include_str!("postgres_types.tsv").lines();
    let typed = |line: &'static str| {
        let cells: Vec<_> = line.split('\t').collect();
        Typed {
            table: format!(
                "of_{}",
                cells[0].replace(|c: char| !c.is_alphanumeric(), "_")
            ),
            kind: cells[0],
            values: cells[1].split(" ~ ").collect(),
            has_array: cells.get(2) != Some(&"array"),
        }
    };
    lines
        .filter(|line| !line.starts_with('#'))
        .map(typed)
        .collect()
}

impl Typed {
    fn definition(&self) -> String {
        let array = if self.has_array {
            format!(", a {}[]", self.kind)
        } else {
            String::new()
        };
        format!(
            "CREATE TABLE {} (id int PRIMARY KEY, n int, v {}{array});",
            self.table, self.kind
        )
    }

    /// A row for each value and for NULL, and for each value in an array.
    fn changes(&self, round: u32) -> String {
        let (table, kind) = (&self.table, self.kind);
        let mut sql = format!("INSERT INTO {table} (id) VALUES ({round}00);");
        for (index, value) in self.values.iter().enumerate() {
            let value = format!("$v${value}$v$::{kind}");
            sql += &format!("INSERT INTO {table} (id, v) VALUES ({round}1{index}, {value});");
            if self.has_array {
                sql += &format!(
                    "INSERT INTO {table} (id, a) VALUES ({round}2{index}, ARRAY[{value}, NULL]);"
                );
            }
        }
        sql + &format!(
            "UPDATE {table} SET n = {round} WHERE id % 3 = {round} % 3; DELETE FROM {table} WHERE id = {round}10 - 200;
             UPDATE {table} SET id = -id WHERE id = {round}10 - 100 AND {round} % 2 = 0;"
        )
    }
}

fn other_changes(round: u32) -> String {
    let alteration = match round {
        3 => "ALTER TABLE growing ADD at timestamp(3), ADD tags text[];",
        4 => {
            "ALTER TABLE growing ALTER n TYPE bigint, ALTER price TYPE numeric(12,4), ALTER code TYPE varchar(50), ALTER ratio TYPE float8;"
        }
        5 => "TRUNCATE truncated;",
        _ => "",
    };
    let grown = match round {
        ..3 => "1, 1.25, 'abc', 0.5",
        3 => "1, 1.25, 'abc', 0.5, now(), '{a}'",
        _ => "1e12, 12345678.1234, 'more than five', 0.1, now(), '{a}'",
    };
    format!(
        "{alteration} INSERT INTO growing VALUES ({round}, {grown});
         INSERT INTO large SELECT {round}, 0, repeat('é', 3000), repeat('x', 3000)::bytea, to_jsonb(repeat('x', 3000)),
           xmlelement(name a, repeat('x', 3000)), array_fill(gen_random_uuid(), '{{300}}'), array_fill(current_date, '{{900}}'),
           array_fill({round}, '{{900}}'), array_fill('text'::text, '{{900}}');
         UPDATE large SET n = {round};
         INSERT INTO composite SELECT {round}0 + n, date '2024-01-01' + n, gen_random_uuid(), n * 0.33 FROM generate_series(1, 9) n;
         UPDATE composite SET day = day + 1 WHERE id % 4 = 0; DELETE FROM composite WHERE id % 7 = {round};
         INSERT INTO parent SELECT {round}0 + n, CASE WHEN n > 4 THEN 'some' END FROM generate_series(1, 9) n;
         INSERT INTO child SELECT {round}0 + n, {round}0 + n FROM generate_series(1, 9) n;
         UPDATE parent SET id = -id WHERE id = {round}1; DELETE FROM parent WHERE id = {round}2 - 10;
         INSERT INTO truncated VALUES ({round}); INSERT INTO keyless VALUES ({round});"
    )
}

/// By table, each column with its type, and the primary key.
fn definitions(database: &Database) -> BTreeMap<String, String> {
    let lines = database.run(
        "SELECT relname, string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) ||
           coalesce(', ' || (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'), '')
         FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
         WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND relname NOT LIKE 'offtake%' GROUP BY c.oid",
    );
    let pair = |line: &String| {
        line.split_once('|')
            .map(|(table, rest)| (table.into(), rest.into()))
    };
    lines.iter().filter_map(pair).collect()
}

/// The rows that only one of the two has, but for those whose id is `excused`.
fn differing_rows(
    source: &Database,
    mirror: &Database,
    table: &str,
    excused: &[String],
) -> Vec<String> {
    let values = match table {
        "of_money" => "n, v::numeric",
        "of_bit_1_" => "n, v::int",
        _ => "t::text",
    };
    let rows = |database: &Database| {
        let rows = database
            .try_run(&format!("SELECT id, {values} FROM {table} t"))
            .unwrap_or_default();
        let counts = |row: &String| !excused.iter().any(|id| row.starts_with(&format!("{id}|")));
        let mut rows: Vec<_> = rows.into_iter().filter(counts).collect();
        rows.sort();
        rows
    };
    let (wanted, found) = (rows(source), rows(mirror));
    if wanted == found {
        return Vec::new();
    }
    let (lacking, extra) = (
        wanted.iter().find(|row| !found.contains(row)),
        found.iter().find(|row| !wanted.contains(row)),
    );
    let cut = |row: Option<&String>| row.map(|row| row.chars().take(200).collect::<String>());
    vec![format!(
        "{table} lacks {:?} and has {:?}",
        cut(lacking),
        cut(extra)
    )]
}

fn letters(mirror: &Database) -> Vec<String> {
    mirror
        .try_run("SELECT DISTINCT topic, error FROM offtake_dead_letters")
        .unwrap_or_default()
}

/// Events do not tell these from other databases' types of the same names.
const CARRIED_AS: [(&str, &str); 3] = [
    ("money", "numeric"),
    ("bit(1)", "boolean"),
    ("\"char\"", "text"),
];

fn as_carried(definition: &str) -> String {
    let replace = |definition: String, (own, carried): (&str, &str)| {
        definition.replace(&format!("v {own},"), &format!("v {carried},"))
    };
    CARRIED_AS.into_iter().fold(definition.into(), replace)
}

fn differences_with_schema(name: &str, source: &Database, mirror: &Database) -> Vec<String> {
    let created = definitions(mirror);
    let mut found = letters(mirror);
    for (table, definition) in definitions(source) {
        if created.get(&table) != Some(&as_carried(&definition)) {
            found.push(format!(
                "{table} is {:?}, not {definition}",
                created.get(&table)
            ));
        }
        // The unwrap transform drops truncates.
        if (name, table.as_str()) != ("flat", "truncated") {
            found.extend(differing_rows(source, mirror, &table, &[]));
        }
    }
    found
}

fn differences_without_schema(source: &Database, mirror: &Database) -> Vec<String> {
    let differences = |table: String| {
        let with_letters = format!(
            "SELECT convert_from(key, 'utf8')::json ->> 'id' FROM offtake_dead_letters WHERE topic = 'bare.public.{table}'"
        );
        differing_rows(
            source,
            mirror,
            &table,
            &mirror.try_run(&with_letters).unwrap_or_default(),
        )
    };
    definitions(source)
        .into_keys()
        .filter(|table| table != "growing")
        .flat_map(differences)
        .collect()
}

#[test]
fn one_pipeline_that_is_killed_again_and_again_mirrors_every_type_key_and_change() {
    let server = Postgres::start("wal_level = logical");
    let [source, json, avro, flat, bare] = [""; 5].map(|options| server.new_database(options));
    let typed = typed_tables();
    for database in [&source, &bare] {
        database.run(&(typed.iter().map(Typed::definition).collect::<String>() + OTHER_TABLES));
    }
    let change = |round| {
        source.run(
            &typed
                .iter()
                .map(|typed| typed.changes(round))
                .collect::<String>(),
        );
        source.run(&other_changes(round));
    };
    change(1);

    let (scene, port) = (Scene::new(1), free_port());
    let _registry = start_registry(&scene, port);
    // Without a schema, nothing says when a decimal's scale has grown.
    let without_schemas = as_json(false) + "table.exclude.list=public.growing\n";
    let encodings = [
        ("json", as_json(true)),
        ("avro", as_avro(port)),
        ("flat", flattened()),
        ("bare", without_schemas),
    ];
    let connectors = encodings.map(|(name, encoding)| {
        (
            name,
            of_postgres(name, source.port, &source.name) + ADVISED + &encoding,
        )
    });
    let _connect = start_connect(&scene, &connectors);
    wait_until("the connectors stream", || {
        source.count("pg_stat_replication") == 4
    });

    let pipeline = |name: &str, mirror: &Database, keys: &str, format: &str| {
        format!(
            "- name: {name}\n  source: {{kind: kafka, brokers: '$BROKERS', topics: ['{name}\\.(?:public\\.)?(.*)']}}\n  \
             sink: {{kind: postgres, url: '{}', table: '{{1}}', {keys}}}\n  {format}\n",
            mirror.url()
        )
    };
    let following = "cdc: {kind: debezium, truncate: apply}, evolve: {widen: true}";
    let in_avro =
        format!("format: {{kind: avro, registry: 'http://127.0.0.1:{port}/apis/ccompat/v7'}}");
    let pipelines = [
        pipeline("json", &json, following, ""),
        pipeline("avro", &avro, following, &in_avro),
        pipeline(
            "flat",
            &flat,
            &following.replace("truncate: apply", "flattened: true"),
            "",
        ),
        pipeline(
            "bare",
            &bare,
            "cdc: {kind: debezium, truncate: apply}, replica_role: true",
            "",
        ),
    ];
    scene.file(&format!("pipelines:\n{}", pipelines.concat()));
    let mut random = fastrand::Rng::with_seed(2);
    for round in 2..=ROUNDS {
        let _killed_when_dropped = scene.start_reading();
        change(round);
        std::thread::sleep(Duration::from_millis(random.u64(500..5000)));
    }

    let running = scene.start();
    let differences = || {
        let mut all = Vec::new();
        for (name, mirror) in [("json", &json), ("avro", &avro), ("flat", &flat)] {
            all.extend(
                differences_with_schema(name, &source, mirror)
                    .iter()
                    .map(|found| format!("{name}: {found}")),
            );
        }
        all.extend(
            differences_without_schema(&source, &bare)
                .iter()
                .map(|found| format!("bare: {found}")),
        );
        all
    };
    await_no_difference(|| scene.read("connect.log") + &running.log(), differences);
    running.terminate();

    let tables = definitions(&source).len();
    assert!(tables >= 50);
    let refused: BTreeSet<_> = letters(&bare).into_iter().collect();
    println!(
        "{tables} tables equal their source. Without a schema, these are dead letters: {refused:#?}"
    );
    assert!(bare.count("(SELECT DISTINCT topic FROM offtake_dead_letters) d") < 10);
}

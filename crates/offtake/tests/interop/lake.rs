//! Spark and DuckDB read what Offtake has written, and Spark maintains a table under its load.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use offtake_testkit::checker::{EXACTLY_ONCE, Verdict};
use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY, s3_keys};
use offtake_testkit::{Lake, Process, tool, wait_until};

use crate::scene::{Scene, repository};

/// It ends when its input closes.
struct Engine(Child);

impl Engine {
    fn start(name: &str) -> Self {
        let lake = Lake::shared();
        let child = Command::new(tool("engines").join("bin/python"))
            .arg(repository("interop/engines.py"))
            .args([
                name,
                &lake.store.url(),
                &lake.catalog().url(),
                ACCESS_KEY,
                SECRET_KEY,
            ])
            .current_dir(std::env::temp_dir())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(child.unwrap())
    }

    #[track_caller]
    fn run(&mut self, sql: &str) -> Vec<String> {
        writeln!(self.0.stdin.as_mut().unwrap(), "{}", sql.replace('\n', " ")).unwrap();
        let mut rows = Vec::new();
        for line in BufReader::new(self.0.stdout.as_mut().unwrap()).lines() {
            match line.unwrap() {
                end if end.is_empty() => return rows,
                row => rows.push(row),
            }
        }
        panic!("the engine failed on {sql}");
    }
}

/// Into `engines.TOPIC`.
fn iceberg(scene: &Scene<'_>, keys: &str) -> String {
    let (lake, topic) = (Lake::shared(), &scene.topic);
    let (catalog, s3) = (lake.catalog().url(), s3_keys(&lake.store.url()));
    format!("kind: iceberg, catalog: {{url: '{catalog}'}}, table: engines.{topic}, {s3}, {keys}")
}

/// Loads the topic into a table and a folder. Returns each engine, with how it names the two.
fn load_both(scene: &Scene<'_>, columns: &str, partition_by: &str) -> [(Engine, [String; 2]); 2] {
    let table = iceberg(scene, &format!("{columns}, partition_by: {partition_by}"));
    let files = format!("kind: file, path: out, encoding: parquet, evolve: true, {columns}");
    let source = "{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}";
    scene.file(&format!(
        "name: both\nsource: {source}\nsinks: [{{{table}}}, {{{files}}}]"
    ));
    Process::start(&mut scene.command("run --until-end"))
        .wait_long()
        .expect(0);
    let (table, folder) = (
        format!("lake.engines.{}", scene.topic),
        scene.path("out").display().to_string(),
    );
    [
        (
            Engine::start("duckdb"),
            [table.clone(), format!("'{folder}/*.parquet'")],
        ),
        (
            Engine::start("spark"),
            [table, format!("parquet.`{folder}`")],
        ),
    ]
}

#[test]
fn both_engines_find_the_flights_of_the_csv_with_and_without_filters() {
    let scene = Scene::new(3);
    scene.send_flights();
    let csv = tool("flights.csv").display().to_string();
    let options = format!("(path '{csv}', header true, nullValue 'NA', inferSchema true)");
    let sources = [
        format!("FROM read_csv('{csv}', nullstr = 'NA')"),
        format!("USING csv OPTIONS {options}"),
    ];
    let engines = load_both(
        &scene,
        "columns: {time_hour: {type: timestamptz}}",
        "['month(time_hour)', 'bucket(4, tailnum)']",
    );
    for ((mut engine, places), source) in engines.into_iter().zip(sources) {
        let link = if source.starts_with("FROM") { "AS" } else { "" };
        engine.run(&format!("CREATE TEMPORARY VIEW csv {link} {source}"));
        for place in places {
            for (filter, count) in [
                ("true", 336_776),
                (
                    "tailnum = 'N14228' AND time_hour < TIMESTAMP '2013-02-01'",
                    15,
                ),
                ("dep_delay > 1000", 5),
            ] {
                let [found, expected] =
                    [&*place, "csv"].map(|from| format!("SELECT * FROM {from} WHERE {filter}"));
                let query = format!(
                    "SELECT (SELECT count(*) FROM ({found})), (SELECT count(*) FROM ({expected} EXCEPT ALL {found}))"
                );
                assert_eq!(engine.run(&query), [format!("{count}|0")], "{query}");
            }
        }
    }
}

#[test]
fn both_engines_find_each_hard_value_by_a_filter() {
    let long = "é".repeat(100);
    // A type, a value's JSON, and a condition in SQL that only the exact value meets.
    let cases = [
        ("long", "9223372036854775807", "$ = 9223372036854775807"),
        ("long", "-9223372036854775808", "$ < -9223372036854775807"),
        (
            "decimal(38,0)",
            "512000000000000000000017",
            "$ = CAST('512000000000000000000017' AS decimal(38,0))",
        ),
        (
            "decimal(38,37)",
            "0.1000000000000000055511151231257827",
            "$ = 0.1000000000000000055511151231257827",
        ),
        ("decimal(5,2)", "-1.10", "$ = -1.10"),
        ("decimal(12,2)", "-9999999999.99", "$ = -9999999999.99"),
        ("double", "\"NaN\"", "isnan($)"),
        ("double", "0.1", "$ = CAST('0.1' AS double)"),
        ("string", r#""café \ud83d\ude00""#, "$ = 'café 😀'"),
        ("string", "\"\"", "$ = ''"),
        ("string", &format!("\"{long}z\""), &format!("$ = '{long}z'")),
        (
            "timestamptz",
            "\"1969-12-30T23:59:59.5Z\"",
            // With `=`, DuckDB looks in the wrong day's partition before 1970, in Spark's tables too.
            "$ < TIMESTAMP '1969-12-30 23:59:59.500001' AND $ + INTERVAL 1 SECOND = TIMESTAMP '1969-12-31 00:00:00.5'",
        ),
        (
            "timestamptz",
            "\"2026-03-05T04:33:45.000001+05:30\"",
            "$ = TIMESTAMP '2026-03-04 23:03:45.000001'",
        ),
        ("date", "\"1600-02-29\"", "$ = DATE '1600-02-29'"),
        ("binary", r#""\\x00ff""#, "hex($) = '00FF'"),
        ("list<int>", "[1,null,3]", "array_contains($, 3)"),
        ("map<string, long>", r#"{"a":5}"#, "$['a'] = 5"),
        (
            "struct<a: decimal(4,1), b: string>",
            r#"{"a":-0.5}"#,
            "$.a = -0.5 AND $.b IS NULL",
        ),
    ];
    let column = |kind| format!("v{}", cases.iter().position(|case| case.0 == kind).unwrap());
    let scene = Scene::new(1);
    scene.send(
        (0..)
            .zip(&cases)
            .map(|(id, case)| format!(r#"{{"id":{id},"{}":{}}}"#, column(case.0), case.1)),
    );
    let mut columns: Vec<_> = cases
        .iter()
        .map(|case| format!("{}: {{type: '{}'}}", column(case.0), case.0))
        .collect();
    columns.dedup();
    let columns = format!("columns: {{id: {{type: int}}, {}}}", columns.join(", "));
    let partition_by = format!(
        "['day({})', 'truncate(3, {})', {}]",
        column("timestamptz"),
        column("string"),
        column("decimal(5,2)")
    );
    for (mut engine, places) in load_both(&scene, &columns, &partition_by) {
        for place in places {
            for (id, (kind, _, condition)) in cases.iter().enumerate() {
                let query = format!(
                    "SELECT id FROM {place} WHERE {}",
                    condition.replace('$', &column(kind))
                );
                assert_eq!(engine.run(&query), [id.to_string()], "{query}");
            }
        }
    }
}

#[test]
fn spark_compacts_and_expires_under_a_load_and_its_rollback_or_replacement_stops_that() {
    let (scene, mut spark) = (Scene::new(3), Engine::start("spark"));
    let table = format!("engines.{}", scene.topic);
    let keys = "commit_every: 500ms, partition_by: [p], columns: {p: {type: int}, n: {type: long}}";
    scene.pipeline("", &iceberg(&scene, keys), "");
    let verdict = |engine: &mut Engine| Verdict {
        reordered: 0,
        ..scene.judge(&engine.run(&format!("SELECT p, n FROM lake.{table}")))
    };
    let maintain = |spark: &mut Engine| {
        let rewritten = spark.run(&format!("CALL lake.system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))"));
        assert!(!rewritten[0].starts_with("0|"), "{rewritten:?}");
        spark.run(&format!("CALL lake.system.expire_snapshots(table => '{table}', older_than => TIMESTAMP '2999-01-01', retain_last => 1)"));
    };
    let running = scene.start_reading();
    scene.under_load(|| {
        wait_until("the table has files", || {
            !Lake::shared().rows(&table).is_empty()
        });
        (0..4).for_each(|_| maintain(&mut spark));
    });
    wait_until("all has landed", || verdict(&mut spark).lost == 0);
    running.terminate();

    // No snapshot of Offtake's is left then.
    maintain(&mut spark);
    let compacted = spark
        .run(&format!("SELECT snapshot_id FROM lake.{table}.snapshots"))
        .concat();
    scene.feed(100);
    scene.load();
    assert_eq!(
        [verdict(&mut spark), verdict(&mut Engine::start("duckdb"))],
        [EXACTLY_ONCE; 2]
    );
    scene.run("audit").expect(0);

    spark.run(&format!(
        "CALL lake.system.rollback_to_snapshot('{table}', {compacted})"
    ));
    scene.run("run --until-end").expect(3).says("rolled back");
    scene.run("offsets reset --to latest").expect(0);
    spark.run(&format!(
        "CREATE OR REPLACE TABLE lake.{table} (p int, n bigint) USING iceberg"
    ));
    scene.run("run --until-end").expect(3).says("was replaced");
    scene.run("offsets reset --to earliest").expect(0);
    scene.load();
    assert_eq!(verdict(&mut spark), EXACTLY_ONCE);
}

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use offtake_testkit::{Database, Postgres, Process, Server, wait_until};

use crate::connect::{as_json, of_postgres, start_connect};
use crate::scene::Scene;

const TABLES: [&str; 5] = [
    "typed",
    "pgbench_branches",
    "pgbench_tellers",
    "pgbench_history",
    "pgbench_accounts",
];
const MORE_TABLES: &str = "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY;
    CREATE TABLE typed (id int PRIMARY KEY, price numeric(16,2), free numeric, day date, clock time, at timestamp, at_ms timestamp(3),
      zoned timestamptz, ratio float8, flag boolean, doc jsonb, blob bytea, uid uuid, tags text[], big text, big_blob bytea);
    ALTER TABLE typed ALTER big SET STORAGE EXTERNAL, ALTER big_blob SET STORAGE EXTERNAL";

/// Debezium drops the trailing zeros of a numeric that declares no scale, so these rows have none.
fn typed_rows(first: u32) -> String {
    format!(
        "INSERT INTO typed SELECT n, (n - 50) * 0.33, trim_scale(n / 7.0), date '1960-01-01' + n * 200, time '01:02:03.000004' + n * interval '1 min',
           timestamp '2026-01-01 00:00:00.000001' + n * interval '1 day', timestamp '1950-01-01 00:00:00.001', now(), n / 3.0, n % 2 = 0,
           jsonb_build_object('n', n), '\\x00ff', md5(n::text)::uuid, ARRAY['a', NULL, 'é'],
           repeat(md5(n::text), CASE WHEN n % 2 = 0 THEN 300 ELSE 1 END), repeat('x', CASE WHEN n % 2 = 0 THEN 9000 ELSE 1 END)::bytea
         FROM generate_series({first}, {first} + 99) n"
    )
}

fn pgbench(database: &Database, options: &str) -> Process {
    let program = Path::new(database.psql().get_program()).with_file_name("pgbench");
    Process::start(
        Command::new(program)
            .args(options.split(' '))
            .arg(database.url()),
    )
}

/// Two connectors: `plain` sends every table without schemas, and `enveloped` all but the largest
/// with them.
fn start_capture(scene: &Scene<'_>, source: &Database) -> Server {
    let connectors = [
        ("plain", false, &TABLES[..]),
        ("enveloped", true, &TABLES[..4]),
    ]
    .map(|(name, has_schemas, tables)| {
        let included = format!("table.include.list=public.{}\n", tables.join(",public."));
        (
            name,
            of_postgres(name, source.port, &source.name) + &as_json(has_schemas) + &included,
        )
    });
    start_connect(scene, &connectors)
}

#[test]
fn killed_again_and_again_offtake_rebuilds_what_debezium_captures_of_pgbench() {
    let server = Postgres::start("wal_level = logical");
    let [source, plain, enveloped] = [""; 3].map(|options| server.new_database(options));
    for (database, steps) in [(&source, "dtgp"), (&plain, "dtp"), (&enveloped, "dtp")] {
        pgbench(database, &format!("-i -I {steps}"))
            .wait()
            .expect(0);
        database.run(MORE_TABLES);
    }
    source.run(&typed_rows(1));
    let scene = Scene::new(1);
    let _connect = start_capture(&scene, &source);
    wait_until("both connectors stream", || {
        source.count("pg_replication_slots WHERE active") == 2
    });

    let pipeline = |name: &str, target: &Database| {
        format!(
            "- {{name: {name}, source: {{kind: kafka, brokers: '$BROKERS', topics: ['{name}\\.public\\.(.*)']}}, batch: {{records: 5000}},
                 sink: {{kind: postgres, url: '{}', table: '{{1}}', cdc: {{kind: debezium, decimals: precise}}}}}}\n",
            target.url()
        )
    };
    scene.file(&format!(
        "pipelines:\n{}{}",
        pipeline("plain", &plain),
        pipeline("enveloped", &enveloped)
    ));
    let load = pgbench(&source, "-n -c 2 -t 2000 -R 400");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..10 {
        let _killed_when_dropped = scene.start_reading();
        source.run(&format!(
            "{}; UPDATE typed SET price = -price WHERE id % 10 = {round}; DELETE FROM typed WHERE id % 37 = {round};
             UPDATE typed SET id = -id WHERE id % 22 = 2 * {round} + 1",
            typed_rows(101 + round * 100)
        ));
        std::thread::sleep(Duration::from_millis(random.u64(200..1200)));
    }
    load.wait().expect(0);

    let running = scene.start();
    for (target, tables) in [(&plain, &TABLES[..]), (&enveloped, &TABLES[..4])] {
        for table in tables {
            let rows = format!("SELECT * FROM {table} t ORDER BY t::text");
            let (expected, began) = (source.run(&rows), Instant::now());
            loop {
                assert_eq!(
                    target.run("SELECT error FROM offtake_dead_letters LIMIT 3"),
                    [""; 0]
                );
                let found = target.run(&rows);
                if found == expected {
                    break;
                }
                let difference = found
                    .iter()
                    .zip(&expected)
                    .find(|(found, expected)| found != expected);
                assert!(
                    began.elapsed() < Duration::from_secs(30),
                    "{table} has {} rows: {difference:?}",
                    found.len()
                );
                std::thread::sleep(Duration::from_millis(500));
            }
            println!("{table}: {} rows equal their source", expected.len());
        }
    }
    assert_eq!(plain.count("pgbench_history"), 4000);
    running.terminate();
}

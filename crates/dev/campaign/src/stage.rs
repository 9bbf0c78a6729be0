//! The servers, the load, the instances and their pipelines.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use offtake_testkit::lake::s3_keys;
use offtake_testkit::{
    Cluster, Database, HttpProxy, Kafka, KafkaProxy, Lake, Loss, PATIENCE, Postgres, Proxy,
};

use crate::history::{Findings, Record, judge, last_of_each_key};
use crate::instance::Instance;
use crate::load::{FIRST_PARTITIONS, Load, TOPIC};
use crate::outputs::{Output, Place};

const COLUMNS: &str = "p int, n bigint, k bigint, note text";
const TABLES: [(&str, usize); 4] = [
    ("inserted", 0),
    ("leased", 0),
    ("upserted", 0),
    ("from_built_in", 1),
];
/// An update that is applied twice, or out of order, may be overwritten later, so it is caught as
/// it happens.
const UPSERT_WATCH: &str = "ALTER TABLE upserted ADD PRIMARY KEY (p, k); CREATE TABLE \
                            backward_updates (n bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO backward_updates VALUES (NEW.n); RETURN NEW; END $$;
    CREATE TRIGGER note BEFORE UPDATE ON upserted FOR EACH ROW WHEN (NEW.n <= OLD.n) EXECUTE \
                            FUNCTION note()";

/// Decides, from a request's API key, whether the proxies before the brokers lose it.
pub type Losses = Arc<Mutex<Option<Box<dyn FnMut(i16) -> Option<Loss> + Send>>>>;

pub struct Stage {
    pub instances: Vec<Instance>,
    /// For Apache Kafka, and for the built-in broker.
    pub loads: [Load; 2],
    outputs: Vec<Output>,
    pub database: Database,
    pub database_proxy: Proxy,
    pub losses: Losses,
    pub postgres: Postgres,
    pub cluster: Cluster,
    pub built_in: Kafka,
    pub lake: &'static Lake,
    /// Before the store, and before the catalog.
    pub lake_proxies: [HttpProxy; 2],
}

impl Stage {
    /// With `size` brokers, and as many instances.
    pub fn new(offtake: &Path, folder: &Path, size: usize, seed: u64) -> Self {
        let losses = Losses::default();
        let proxy =
            |losses: Losses| KafkaProxy::start(move |api| losses.lock().unwrap().as_mut()?(api));
        let proxies: Vec<_> = (0..size).map(|_| proxy(losses.clone())).collect();
        let cluster = Cluster::start(
            &proxies
                .iter()
                .map(|proxy| proxy.settings.as_str())
                .collect::<Vec<_>>(),
        );
        let built_in = Kafka::built_in(
            &offtake.to_string_lossy(),
            "group.min.session.timeout.ms=1000",
        );
        built_in.create_topic(
            TOPIC,
            FIRST_PARTITIONS as i32,
            &[("segment.bytes", "1048576")],
        );
        for topic in [TOPIC, "copied", "mirrored"] {
            cluster.nodes[0].create_topic(topic, FIRST_PARTITIONS as i32, &[]);
        }

        let postgres = Postgres::start("");
        let (database, database_proxy) = (postgres.database("postgres"), Proxy::to(postgres.port));
        let mut outputs = Vec::new();
        let mut add = |name: String, source, place| {
            outputs.push(Output {
                is_upsert: name == "table upserted",
                name,
                source,
                place,
            })
        };
        for (table, source) in TABLES {
            database.run(&format!(
                "CREATE TABLE {table} (arrival bigserial, {COLUMNS}, amount numeric); CREATE \
                 INDEX ON {table} (n)"
            ));
            add(
                format!("table {table}"),
                source,
                Place::Table {
                    database: database.other_session(),
                    table,
                },
            );
        }
        database.run(UPSERT_WATCH);
        for (topic, source) in [("copied", 0), ("mirrored", 1)] {
            add(
                format!("topic {topic}"),
                source,
                Place::topic(&cluster.brokers(), topic, FIRST_PARTITIONS),
            );
        }

        let lake = Lake::shared();
        let lake_proxies = [&lake.store, lake.catalog()].map(|server| HttpProxy::to(server.port));
        add(
            "the bucket".into(),
            0,
            Place::Lake("files('s3://lake/archive')"),
        );
        add(
            "the Iceberg table".into(),
            0,
            Place::Lake("table_files('campaign.appended')"),
        );

        let _ = fs::remove_dir_all(folder);
        let kafka = proxies
            .iter()
            .map(|proxy| proxy.address.as_str())
            .collect::<Vec<_>>()
            .join(",");
        let url = format!(
            "postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable",
            database_proxy.port
        );
        let instance = |index| {
            let folder = folder.join(format!("instance-{index}"));
            fs::create_dir_all(&folder).unwrap();
            let definition = format!(
                "PRAGMA journal_mode = WAL; CREATE TABLE rows (arrival integer PRIMARY KEY, \
                 {COLUMNS}, amount text);
                 CREATE INDEX by_number ON rows (n)"
            );
            rusqlite::Connection::open(folder.join("out.db"))
                .unwrap()
                .execute_batch(&definition)
                .unwrap();
            add(
                format!("SQLite of instance {index}"),
                0,
                Place::Sqlite(folder.join("out.db")),
            );
            add(
                format!("files of instance {index}"),
                0,
                Place::Folder(folder.join("out"), Default::default()),
            );
            Instance::start(
                offtake,
                folder,
                &pipelines(index, &kafka, &built_in.brokers, &url, &lake_proxies),
            )
        };
        let instances = (0..size).map(instance).collect();
        let loads = [
            Load::start(&cluster.brokers(), seed),
            Load::start(&built_in.brokers, seed + 1),
        ];
        Self {
            instances,
            loads,
            outputs,
            database,
            database_proxy,
            losses,
            postgres,
            cluster,
            built_in,
            lake,
            lake_proxies,
        }
    }

    /// How long it takes until every output has, in every partition, a record sent after this call.
    /// The error is a stall.
    pub fn await_recovery(&mut self) -> Result<Duration, String> {
        let began = Instant::now();
        let marks = self
            .loads
            .each_ref()
            .map(|load| load.progress.next_number.load(SeqCst));
        for Output {
            name,
            source,
            place,
            ..
        } in &mut self.outputs
        {
            let mut behind: HashSet<_> =
                (0..self.loads[*source].progress.partitions.load(SeqCst)).collect();
            loop {
                let landed = place.records_from(marks[*source]);
                let new = landed.iter().filter_map(|text| Record::parse(text));
                for record in new.filter(|record| record.number >= marks[*source]) {
                    behind.remove(&record.partition);
                }
                if behind.is_empty() {
                    break;
                } else if began.elapsed() > PATIENCE {
                    return Err(format!(
                        "{name} stalled for {PATIENCE:?} in partitions {behind:?}"
                    ));
                }
                std::thread::sleep(Duration::from_millis(150));
            }
        }
        Ok(began.elapsed())
    }

    /// Ends the load, lets the outputs catch up, and returns every violation.
    pub fn conclude(mut self) -> Vec<String> {
        self.loads.iter_mut().for_each(Load::stop);
        let mut violations = Vec::new();
        let sources = [&self.cluster.nodes[0], &self.built_in];
        let committed =
            [0, 1].map(|source| read_source(sources[source], &self.loads[source], &mut violations));
        let deadline = Instant::now() + PATIENCE / 2;
        let verdict = |output: &mut Output| {
            let (mut landed, committed) = (output.place.records_from(0), &committed[output.source]);
            if !output.is_upsert {
                return (landed.len(), judge(committed, &landed));
            }
            // A row's place in the table says nothing about its last update.
            landed.sort_by_key(|text| Record::parse(text));
            (landed.len(), judge(&last_of_each_key(committed), &landed))
        };
        for output in &mut self.outputs {
            while verdict(output).1.verdict.lost > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(500));
            }
        }
        for instance in &mut self.instances {
            instance.end("TERM");
            violations.append(&mut instance.violations);
        }

        println!("\n| Output | Records | Verdict |\n|---|--:|---|");
        for output in &mut self.outputs {
            let (count, findings) = verdict(output);
            println!("| {} | {count} | {findings} |", output.name);
            violations.extend(
                (findings != Findings::default()).then(|| format!("{}: {findings}", output.name)),
            );
            if let count @ 1.. = output.place.rewritten_files() {
                violations.push(format!(
                    "{}: {count} were changed after they had appeared",
                    output.name
                ));
            }
        }
        for table in ["backward_updates", "offtake_dead_letters"] {
            let count = self
                .database
                .other_session()
                .run(&format!("TABLE {table}"))
                .len();
            violations.extend((count > 0).then(|| format!("table {table} has {count} rows")));
        }
        violations
    }
}

/// The committed records, checked against what their producers were told.
fn read_source(kafka: &Kafka, load: &Load, violations: &mut Vec<String>) -> Vec<Record> {
    let partitions = 0..load.progress.partitions.load(SeqCst) as i32;
    let held = partitions.flat_map(|partition| kafka.records_held(TOPIC, partition));
    let committed: Vec<_> = held
        .map(|held| Record::parse(str::from_utf8(&held.value.unwrap()).unwrap()).unwrap())
        .collect();
    let distinct: HashSet<_> = committed.iter().collect();
    let lost = load
        .progress
        .acknowledged
        .lock()
        .unwrap()
        .iter()
        .filter(|record| !distinct.contains(record))
        .count();
    let aborted = load
        .progress
        .aborted
        .lock()
        .unwrap()
        .iter()
        .filter(|record| distinct.contains(record))
        .count();
    let doubled = committed.len() - distinct.len();
    if lost + aborted + doubled > 0 {
        violations.push(format!(
            "the broker at {}: {lost} lost, {doubled} doubled, {aborted} aborted",
            kafka.brokers
        ));
    }
    committed
}

/// Sessions and transactions time out within seconds, so that short freezes cost an instance its
/// partitions.
fn pipelines(
    instance: usize,
    kafka: &str,
    built_in: &str,
    url: &str,
    [store, catalog]: &[HttpProxy; 2],
) -> String {
    let s3 = s3_keys(&store.url);
    let columns = "columns: {p: {type: int}, n: {type: long}, k: {type: long}, amount: {type: 'decimal(38,2)'}}";
    let table = |name: &str| format!("kind: postgres, url: '{url}', table: {name}");
    let topic = |name: &str| {
        format!("kind: kafka, brokers: '{kafka}', topic: {name}, partitioner: murmur2")
    };
    let all = [
        ("inserted", kafka, true, table("inserted")),
        ("leased", kafka, false, table("leased")),
        (
            "upserted",
            kafka,
            true,
            table("upserted") + ", mode: upsert",
        ),
        ("from_built_in", built_in, true, table("from_built_in")),
        (
            "copied",
            kafka,
            true,
            topic("copied") + ", properties: {transaction.timeout.ms: 10000}",
        ),
        (
            "sqlite",
            kafka,
            false,
            "kind: sqlite, path: out.db, table: rows".into(),
        ),
        (
            "files",
            kafka,
            false,
            "kind: file, path: out, roll: {every: 1s}".into(),
        ),
        (
            "bucket",
            kafka,
            true,
            format!(
                "kind: file, path: 's3://lake/archive', encoding: parquet, roll: {{every: 1s}}, evolve: true, {columns}, {s3}"
            ),
        ),
        (
            "iceberg",
            kafka,
            true,
            format!(
                "kind: iceberg, catalog: {{url: '{}'}}, table: campaign.appended, commit_every: 1s, {columns}, {s3}",
                catalog.url
            ),
        ),
        // Between two clusters the newest instance wins, so only the first has this one.
        ("mirrored", built_in, false, topic("mirrored")),
    ];
    let pipeline = |(name, brokers, is_shared, sink): &(&str, &str, bool, String)| {
        let group = format!(
            ", strategy: subscribe, group: {name}, properties: {{session.timeout.ms: 3000}}"
        );
        format!(
            "- name: {name}\n  source: {{kind: kafka, brokers: '{brokers}', topics: \
             [{TOPIC}]{}}}\n  sink: {{{sink}}}\n  batch: {{wait: 100ms}}\n",
            if *is_shared { &group } else { "" }
        )
    };
    format!(
        "pipelines:\n{}",
        all[..all.len() - usize::from(instance > 0)]
            .iter()
            .map(pipeline)
            .collect::<String>()
    )
}

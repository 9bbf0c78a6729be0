//! Sets up the servers, the load and the instances.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use offtake_testkit::{Cluster, Database, Kafka, Lake, Postgres};

use crate::instance::Instance;
use crate::links::Links;
use crate::load::{CHANGES, FIRST_PARTITIONS, Load, TOPIC};
use crate::outputs::{Output, Place, Promise};
use crate::pipelines::{self, Local};

const COLUMNS: &str = "p int, n bigint, k bigint, note text";
/// Each with the load that feeds it.
const TABLES: [(&str, usize, Promise); 6] = [
    ("inserted", 0, Promise::ExactlyOnce),
    ("leased", 0, Promise::ExactlyOnce),
    ("leased_too", 0, Promise::ExactlyOnce),
    ("upserted", 0, Promise::LastOfEachKey),
    ("mirror", 0, Promise::Mirror),
    ("from_built_in", 1, Promise::ExactlyOnce),
];
const TOPICS: [(&str, usize); 2] = [("copied", 0), ("between_clusters", 1)];
/// An update that is applied twice, or out of order, may be overwritten later, so it is caught as
/// it happens.
const UPDATE_WATCH: &str = "
    ALTER TABLE upserted ADD PRIMARY KEY (p, k);
    ALTER TABLE mirror ADD PRIMARY KEY (p, k);
    CREATE TABLE backward_updates (n bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO backward_updates VALUES (NEW.n); RETURN NEW; END $$;
    CREATE TRIGGER note BEFORE UPDATE ON upserted FOR EACH ROW WHEN (NEW.n <= OLD.n) EXECUTE FUNCTION note();
    CREATE TRIGGER note BEFORE UPDATE ON mirror FOR EACH ROW WHEN (NEW.n <= OLD.n) EXECUTE FUNCTION note()";

/// Its snapshots expire within a minute, so that faults meet that too.
const ICEBERG_TABLE: &str = "
catalog().create_namespace('campaign')
columns = {'p': pa.int32(), 'n': pa.int64(), 'k': pa.int64(), 'amount': pa.decimal128(38, 2), 'note': pa.string()}
upkeep = {'history.expire.max-snapshot-age-ms': '60000', 'write.metadata.delete-after-commit.enabled': 'true'}
catalog().create_table('campaign.appended', pa.schema(columns), properties=upkeep)";

pub struct Stage {
    pub instances: Vec<Instance>,
    /// For Apache Kafka, and for the built-in broker.
    pub loads: [Load; 2],
    /// A plain consumer of each load.
    pub source_readers: [Output; 2],
    pub outputs: Vec<Output>,
    pub database: Database,
    pub links: Links,
    pub postgres: Postgres,
    pub cluster: Cluster,
    pub built_in: Kafka,
    pub lake: &'static Lake,
}

impl Stage {
    /// With `size` brokers, and as many instances.
    pub fn new(offtake: &Path, folder: &Path, size: usize, seed: u64) -> Self {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).unwrap();
        // A short log keeps the backups small.
        let (postgres, lake) = (Postgres::start("max_wal_size = 96MB"), Lake::shared());
        let links = Links::new(size, &postgres, lake, folder);
        let settings = links.broker_settings();
        let cluster = Cluster::start(&settings.iter().map(String::as_str).collect::<Vec<_>>());
        for topic in [TOPIC, CHANGES, TOPICS[0].0, TOPICS[1].0] {
            cluster.nodes[0].create_topic(topic, FIRST_PARTITIONS as i32, &[]);
        }
        let built_in = Kafka::built_in(
            &offtake.to_string_lossy(),
            "group.min.session.timeout.ms=1000",
        );
        // Segments so short that faults meet their ends, and the cache of open files soon fills.
        built_in.create_topic(TOPIC, FIRST_PARTITIONS as i32, &[("segment.ms", "5000")]);

        let database = postgres.database("postgres");
        let mut outputs = shared_outputs(&database, &cluster.brokers());
        let instances: Vec<_> = (0..size)
            .map(|index| Instance::new(offtake, folder, index, size))
            .collect();
        outputs.extend(instances.iter().flat_map(own_outputs));

        let sources = [cluster.brokers(), built_in.brokers.clone()];
        let loads = [
            Load::start(&sources[0], seed, true),
            Load::start(&sources[1], seed + 1, false),
        ];
        let source_reader = |source: usize| {
            let progress = loads[source].progress.clone();
            let partitions = move || progress.partitions.load(SeqCst);
            Output {
                name: format!("the source at {}", sources[source]),
                source,
                promise: Promise::ExactlyOnce,
                place: Place::topic(&sources[source], TOPIC, partitions),
            }
        };
        let mut stage = Self {
            instances,
            source_readers: [0, 1].map(source_reader),
            loads,
            outputs,
            database,
            links,
            postgres,
            cluster,
            built_in,
            lake,
        };
        for index in 0..size {
            stage.write_pipelines(index);
            stage.instances[index].revive();
        }
        stage
    }

    pub fn write_pipelines(&self, index: usize) {
        let instance = &self.instances[index];
        let text = pipelines::file(instance.edition, &self.links, &self.built_in.brokers);
        fs::write(instance.file(), text).unwrap();
    }
}

/// Creates the tables.
fn shared_outputs(database: &Database, brokers: &str) -> Vec<Output> {
    let mut outputs = Vec::new();
    for (table, source, promise) in TABLES {
        database.run(&format!(
            "CREATE TABLE {table} (arrival bigserial, {COLUMNS}, amount numeric); CREATE INDEX ON {table} (n)"
        ));
        let database = database.other_session();
        outputs.push(Output {
            name: format!("table {table}"),
            source,
            promise,
            place: Place::Table { database, table },
        });
    }
    database.run(UPDATE_WATCH);
    Lake::shared().python(ICEBERG_TABLE);
    let topics = TOPICS.map(|(topic, source)| {
        let place = Place::topic(brokers, topic, || FIRST_PARTITIONS);
        (format!("topic {topic}"), source, place)
    });
    let lake = [
        ("the bucket", Place::Bucket("archive", Vec::new())),
        ("the Iceberg table", Place::Iceberg("campaign.appended")),
    ];
    let lake = lake.map(|(name, place)| (name.to_owned(), 0, place));
    for (name, source, place) in topics.into_iter().chain(lake) {
        outputs.push(Output {
            name,
            source,
            promise: Promise::ExactlyOnce,
            place,
        });
    }
    outputs
}

/// Those of the pipelines that only this instance runs. Creates its SQLite file.
fn own_outputs(instance: &Instance) -> Vec<Output> {
    let path = |name| instance.folder.join(name);
    let mut outputs = Vec::new();
    let mut add = |name: &str, promise, place| {
        outputs.push(Output {
            name: name.to_owned(),
            source: 0,
            promise,
            place,
        })
    };
    if instance.edition.runs(Local::Sqlite) {
        let definition = format!(
            "PRAGMA journal_mode = WAL; CREATE TABLE rows (arrival integer PRIMARY KEY, {COLUMNS}, amount text);
             CREATE INDEX by_number ON rows (n)"
        );
        let sqlite = rusqlite::Connection::open(path("out.db")).unwrap();
        sqlite.execute_batch(&definition).unwrap();
        add(
            "SQLite",
            Promise::ExactlyOnce,
            Place::Sqlite(path("out.db")),
        );
    }
    if instance.edition.runs(Local::Files) {
        add(
            "the rolled files",
            Promise::ExactlyOnce,
            Place::Folder(path("out"), Default::default()),
        );
    }
    if instance.edition.runs(Local::Lines) {
        add(
            "the appended file",
            Promise::AtLeastOnce,
            Place::Lines(path("appended.jsonl")),
        );
        add(
            "stdout",
            Promise::AtLeastOnce,
            Place::Lines(path("stdout.jsonl")),
        );
    }
    outputs
}

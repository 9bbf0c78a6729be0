//! A connector of the files in `cases`, and one run of it by either program.
//!
//! A case is a paragraph of properties, on top of those of its sink. These comments count:
//!
//! - `# SQL: STATEMENTS` prepares the database.
//! - `# Topics: A,B` names what `topics.regex` matches.
//! - `# Both stop.` expects each program to fail.
//! - `# Only Connect stops.` expects Offtake to run where Connect fails.
//! - `# Refused: TEXT` expects Offtake to refuse or stop, with that text, where Connect runs.
//! - `# Differs by: STATEMENTS` turns what Connect has left into what Offtake leaves on purpose.
//! - `# In Connect's tables: STATEMENTS` goes on from there, to what Offtake leaves in tables that
//!   Connect has created. Their defaults fill the fields that a record lacks.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use offtake_testkit::{Database, Kafka, Postgres, unique};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scene::{lines, repository};

pub const JDBC: &str = "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
connection.url=jdbc:postgresql://127.0.0.1:$PORT/$DATABASE
connection.username=postgres
connection.password=unused
connection.pool.min_size=1
connection.pool.acquire_increment=1
flush.max.retries=0
schema.evolution=basic
";
pub const FILE: &str = "connector.class=org.apache.kafka.connect.file.FileStreamSinkConnector
file=$FOLDER/out.txt
";

const USERS_TABLES: &str = "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname NOT LIKE 'offtake%' \
     AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')";

pub struct Case(pub String);

impl Case {
    /// `OFFTAKE_TEST_CASE` narrows them to those whose name contains one of its words.
    pub fn all_in(file: &str, sink: &str) -> Vec<Self> {
        let path = format!("crates/offtake/tests/interop/connect_sinks/cases/{file}.properties");
        let text = fs::read_to_string(repository(&path)).unwrap();
        let wanted = std::env::var("OFFTAKE_TEST_CASE").unwrap_or_default();
        text.split("\n\n")
            .map(|paragraph| Self(format!("{sink}{paragraph}")))
            .filter(|case| wanted.split(' ').any(|word| case.name().contains(word)))
            .collect()
    }

    /// The rest of the line that begins with `start`.
    pub fn after(&self, start: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(start))
    }

    pub fn name(&self) -> &str {
        self.after("name=").expect("each case has a name")
    }
}

/// The connector under a name of its own, with its own database, folder and dead-letter topic.
pub struct Run {
    pub name: String,
    pub config: Value,
    pub database: Database,
    folder: TempDir,
}

/// What a run has left, as sorted lines under headings such as `rows of orders`.
pub type Output = BTreeMap<String, Vec<String>>;

impl Run {
    pub fn new(case: &Case) -> Self {
        let name = unique(case.name());
        let database = Postgres::shared().new_database("");
        if let Some(statements) = case.after("# SQL: ") {
            database.run(statements);
        }
        let folder = tempfile::tempdir().unwrap();
        let text = (case.0)
            .replace("$PORT", &database.port.to_string())
            .replace("$DATABASE", &database.name)
            .replace("$FOLDER", folder.path().to_str().unwrap())
            .replace("$NAME", &name)
            .replace("$KAFKA.", "org.apache.kafka.connect.");
        let properties = text.lines().filter(|line| !line.starts_with('#'));
        let mut config: Value = properties
            .map(|line| line.split_once('=').unwrap())
            .collect();
        config["name"] = name.as_str().into();
        let run = Self {
            name,
            config,
            database,
            folder,
        };
        if let Some(topic) = run.dead_letter_topic() {
            Kafka::shared().create_topic(topic, 1, &[("retention.ms", "-1")]);
        }
        let connector = json!({"name": run.name, "config": run.config});
        fs::write(run.file(), connector.to_string()).unwrap();
        run
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("connector.json")
    }

    fn dead_letter_topic(&self) -> Option<&str> {
        self.config["errors.deadletterqueue.topic.name"].as_str()
    }

    /// Takes the tables of another run, without their rows.
    pub fn copy_tables_of(&self, other: &Self) {
        self.database.restore(&other.database.back_up());
        for table in self.database.run(USERS_TABLES) {
            self.database.run(&format!("TRUNCATE {table}"));
        }
    }

    pub fn output(&self) -> Output {
        let mut output = Output::new();
        for table in self.database.run(USERS_TABLES) {
            let oid = format!("'{table}'::regclass");
            let columns = format!(
                "SELECT attname FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped"
            );
            let key = format!(
                "{columns} AND attnum IN (SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = {oid} AND contype = 'p')"
            );
            // Connect keeps UTC in a `timestamp`, and a table that Offtake creates has a `timestamptz`.
            let rows = format!(
                "SELECT replace(to_jsonb(whole_row)::text, '+00:00\"', '\"') FROM {table} whole_row"
            );
            for (what, query) in [("columns", columns), ("key", key), ("rows", rows)] {
                output.insert(format!("{what} of {table}"), self.database.run(&query));
            }
        }
        if let Some(topic) = self.dead_letter_topic() {
            let text = |bytes: Option<Vec<u8>>| bytes.map(String::from_utf8);
            let letters = Kafka::shared().records_held(topic, 0).into_iter();
            let letters = letters.map(|held| format!("{:?}", (text(held.key), text(held.value))));
            output.insert("dead letters".into(), letters.collect());
        }
        output.values_mut().for_each(|lines| lines.sort());
        if let Ok(text) = fs::read_to_string(self.folder.path().join("out.txt")) {
            output.insert("lines".into(), lines(&text));
        }
        output
    }

    /// Each table's columns and their types, to explain a difference.
    pub fn types(&self) -> String {
        let query = format!(
            "SELECT attrelid::regclass || ' (' || string_agg(attname || ' ' || format_type(atttypid, atttypmod) \
             || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END, ', ' ORDER BY attnum) || ')' \
             FROM pg_attribute WHERE attrelid IN ({USERS_TABLES}) AND attnum > 0 GROUP BY attrelid"
        );
        self.database.run(&query).join("; ")
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.database.name);
        let _ = Postgres::shared().database("postgres").try_run(&drop);
    }
}

//! One test's topic, database, folder and pipeline file.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use offtake_testkit::checker::{self, Verdict};
use offtake_testkit::{
    Database, Exit, Kafka, Postgres, Process, Producer, tool, unique, wait_until,
};
use tempfile::TempDir;

/// Takes the checker's records, and remembers the order in which they came.
pub const NUMBERED: &str = "CREATE TABLE t (arrival bigserial, p int, n int)";
pub const POSTGRES: &str = "kind: postgres, url: '$URL', table: t";
pub const SQLITE: &str = "kind: sqlite, path: out.db, table: t";

/// As `librdkafka`, it has that client fetch wherever a test leaves the choice to Offtake.
const CLIENT: &str = "OFFTAKE_TEST_CLIENT";

pub struct Scene<'a> {
    pub kafka: &'a Kafka,
    pub topic: String,
    pub producer: Producer,
    pub database: OnceLock<Database>,
    folder: TempDir,
    /// How many of the checker's records each partition has been sent.
    sent: Mutex<Vec<usize>>,
    /// Takes the place of `producer` for those, once the topic is re-created.
    feeder: Mutex<Option<Producer>>,
}

pub fn offtake() -> Command {
    // Another build can be put to the same tests.
    let mut command = Command::new(
        std::env::var("OFFTAKE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_offtake").into()),
    );
    // A zone that is neither UTC nor the database's.
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("TZ", "America/St_Johns")
        .env(CLIENT, std::env::var_os(CLIENT).unwrap_or_default());
    command
}

impl Scene<'static> {
    pub fn new(partitions: i32) -> Self {
        Self::on(Kafka::shared(), partitions, &[])
    }

    /// A pipeline into table `t`, which `definition` creates.
    pub fn with_table(partitions: i32, definition: &str) -> Self {
        let scene = Self::new(partitions);
        scene.sql(definition);
        scene.pipeline("", POSTGRES, "");
        scene
    }
}

impl<'a> Scene<'a> {
    pub fn on(kafka: &'a Kafka, partitions: i32, topic_settings: &[(&str, &str)]) -> Self {
        let topic = unique("topic");
        kafka.create_topic(&topic, partitions, topic_settings);
        let sent = Mutex::new(vec![0; partitions as usize]);
        Self {
            kafka,
            topic,
            producer: kafka.producer(&[]),
            database: OnceLock::new(),
            folder: tempfile::tempdir().unwrap(),
            sent,
            feeder: Mutex::default(),
        }
    }

    pub fn db(&self) -> &Database {
        self.database
            .get_or_init(|| Postgres::shared().new_database(""))
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.db().run(sql)
    }

    /// Expects `query` to give `rows` in the order in which they were written, which Greenplum does
    /// not keep.
    #[track_caller]
    pub fn expect_as_written(&self, query: &str, rows: &[&str]) {
        let (mut found, mut rows) = (self.sql(query), rows.to_vec());
        if self.db().count("gp_id") > 0 {
            found.sort();
            rows.sort();
        }
        assert_eq!(found, rows, "{query}");
    }

    #[track_caller]
    pub fn sqlite(&self, sql: &str) -> Vec<String> {
        let exit = Process::start(
            Command::new("sqlite3")
                .args([
                    "-init",
                    "/dev/null",
                    "-nullvalue",
                    "NULL",
                    "-cmd",
                    ".timeout 60000",
                ])
                .arg(self.path("out.db"))
                .arg(sql),
        )
        .wait();
        exit.expect(0).stdout.lines().map(str::to_owned).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file that does not exist is empty.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes the pipeline file, with `$BROKERS`, `$TOPIC` and `$URL` filled in.
    pub fn file(&self, text: &str) {
        let url = if text.contains("$URL") {
            self.db().url()
        } else {
            String::new()
        };
        fs::write(
            self.path("p.yaml"),
            text.replace("$BROKERS", &self.kafka.brokers)
                .replace("$TOPIC", &self.topic)
                .replace("$URL", &url),
        )
        .unwrap();
    }

    /// `source` and `sink` are the insides of flow maps, and `rest` is further lines.
    pub fn pipeline(&self, source: &str, sink: &str, rest: &str) {
        let topics = if source.contains("topics:") {
            ""
        } else {
            "topics: [$TOPIC], "
        };
        self.file(&format!(
            "name: $TOPIC\nsource: {{kind: kafka, brokers: ['$BROKERS'], {topics}{source}}}\nsink: {{{sink}}}\n{rest}\n"
        ));
    }

    /// Replaces text in the pipeline file.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = self.read("p.yaml");
        assert!(text.contains(old), "`{old}` is not in {text}");
        fs::write(self.path("p.yaml"), text.replace(old, new)).unwrap();
    }

    /// Deletes the topic, and creates it anew. The checker's records go on counting.
    pub fn re_create_topic(&self) {
        self.kafka.delete_topic(&self.topic);
        self.kafka
            .create_topic(&self.topic, self.sent.lock().unwrap().len() as i32, &[]);
        *self.feeder.lock().unwrap() = Some(self.kafka.producer(&[]));
    }

    /// Puts the checker's records into table `t`, as another tool would.
    pub fn insert(&self, records: &[String]) {
        let records = records.join(",");
        self.sql(&format!("INSERT INTO t (p, n) SELECT p, n FROM json_to_recordset('[{records}]') r (p int, n int)"));
    }

    /// One field of each line of the JSON report of `offsets COMMAND`.
    #[track_caller]
    pub fn column(&self, command: &str, list: &str, field: &str) -> String {
        let report = json(
            &self
                .run(&format!("offsets {command} --json"))
                .expect(0)
                .stdout,
        );
        let lines = report["pipelines"][0][list].as_array().unwrap().iter();
        lines
            .map(|line| line[field].to_string())
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// `offtake WORDS FILE`, run from another folder than the file's.
    pub fn command(&self, words: &str) -> Command {
        let mut command = offtake();
        command.args(words.split(' ')).arg(self.path("p.yaml"));
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Exit {
        Process::start(&mut self.command(words)).wait()
    }

    /// Runs to the end, and expects success.
    #[track_caller]
    pub fn load(&self) -> Exit {
        self.run("run --until-end").expect(0)
    }

    /// Puts the pipeline file that another tool's configuration comes to in its place.
    #[track_caller]
    pub fn adopt_import(&self, options: &str) {
        let plan = self.run(&format!("check{options}")).expect(0).stdout;
        fs::write(
            self.path("p.yaml"),
            self.run(&format!("import{options}")).expect(0).stdout,
        )
        .unwrap();
        assert_eq!(self.run("check --from offtake").expect(0).stdout, plan);
    }

    pub fn start(&self) -> Process {
        Process::start(&mut self.command("run"))
    }

    /// Returns once the pipeline is reading.
    #[track_caller]
    pub fn start_reading(&self) -> Process {
        let process = self.start();
        process.await_log(": reading ");
        process
    }

    /// Runs into a fail point, as `STEP:N`.
    #[track_caller]
    pub fn crash_at(&self, point: &str) -> Exit {
        let exit = Process::start(
            self.command("run --until-end")
                .env("OFFTAKE_FAIL_POINT", format!("{point}:crash")),
        )
        .wait();
        assert_eq!(exit.code, None, "{point} was not reached: {}", exit.stderr);
        exit
    }

    /// To partition 0.
    pub fn send<V: AsRef<[u8]>>(&self, values: impl IntoIterator<Item = V>) {
        values
            .into_iter()
            .for_each(|value| self.producer.send(&self.topic, 0, value));
        self.producer.flush();
    }

    /// The nycflights13 data as JSON, by Kafka's own producer.
    pub fn send_flights(&self) {
        let csv = fs::read_to_string(tool("flights.csv")).unwrap();
        let (header, rows) = csv.split_once('\n').unwrap();
        let field = |(name, cell): (&str, &str)| match name {
            _ if cell == "NA" => format!("\"{name}\":null"),
            "carrier" | "tailnum" | "origin" | "dest" | "time_hour" => {
                format!("\"{name}\":\"{cell}\"")
            }
            _ => format!("\"{name}\":{cell}"),
        };
        let record = |row: &str| {
            format!(
                "{{{}}}\n",
                header
                    .split(',')
                    .zip(row.split(','))
                    .map(field)
                    .collect::<Vec<_>>()
                    .join(",")
            )
        };
        fs::write(
            self.path("flights.jsonl"),
            rows.lines().map(record).collect::<String>(),
        )
        .unwrap();

        let mut producer = Kafka::tool("org.apache.kafka.tools.ConsoleProducer");
        producer.args([
            "--bootstrap-server",
            &self.kafka.brokers,
            "--topic",
            &self.topic,
        ]);
        Process::start_with_input(
            &mut producer,
            fs::File::open(self.path("flights.jsonl")).unwrap(),
        )
        .wait()
        .expect(0);
    }

    /// Sends each partition `count` more of the checker's records.
    pub fn feed(&self, count: usize) {
        let feeder = self.feeder.lock().unwrap();
        let producer = feeder.as_ref().unwrap_or(&self.producer);
        for (partition, sent) in self.sent.lock().unwrap().iter_mut().enumerate() {
            (*sent..*sent + count).for_each(|number| {
                producer.send(
                    &self.topic,
                    partition as i32,
                    checker::record(partition, number),
                )
            });
            *sent += count;
        }
        producer.flush();
    }

    /// Feeds the topic for as long as `during` takes.
    pub fn under_load(&self, during: impl FnOnce()) {
        std::thread::scope(|scope| {
            let (_is_on, is_off) = std::sync::mpsc::channel::<()>();
            scope.spawn(move || {
                while is_off.recv_timeout(std::time::Duration::from_millis(20))
                    == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
                {
                    self.feed(10);
                }
            });
            during();
        });
    }

    pub fn grow(&self, partitions: i32) {
        self.kafka.grow_topic(&self.topic, partitions);
        self.producer.await_partitions(&self.topic, partitions);
        self.sent.lock().unwrap().resize(partitions as usize, 0);
    }

    pub fn total_sent(&self) -> usize {
        self.sent.lock().unwrap().iter().sum()
    }

    pub fn judge(&self, landed: &[String]) -> Verdict {
        checker::judge(&self.sent.lock().unwrap(), landed)
    }

    #[track_caller]
    pub fn await_rows(&self, from: &str, count: usize) {
        wait_until(&format!("{from} has {count} rows"), || {
            self.db().count(from) >= count
        });
    }

    /// A run and the commands that foretell one must all stop with `message`. Then this resets the
    /// positions, as the message advises.
    #[track_caller]
    pub fn expect_lost_output(&self, message: &str) {
        self.run("run --until-end").expect(3).says(message);
        self.run("check --connect").expect(3).says(message);
        self.run("offsets show").expect(0).says(message);
        assert_eq!(self.column("show", "partitions", "decision"), r#""stop""#);
        self.run("offsets reset --to earliest").expect(0);
        assert_eq!(self.column("show", "partitions", "decision"), r#""go-on""#);
    }

    /// Waits for table `t` to fill, and expects each record once, in order, and no dead letter.
    #[track_caller]
    pub fn expect_exactly_once(&self) {
        self.await_rows("(SELECT DISTINCT p, n FROM t) d", self.total_sent());
        assert_eq!(
            self.judge(&self.sql("SELECT p, n FROM t ORDER BY arrival")),
            checker::EXACTLY_ONCE
        );
        assert_eq!(
            self.db()
                .try_run("SELECT error FROM offtake_dead_letters")
                .unwrap_or_default(),
            [""; 0]
        );
    }

    /// The files below a folder that a reader would take for data, sorted, relative to it.
    pub fn published(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let below = |name: String| match self.path(folder).join(&name).is_dir() {
            true => self
                .published(&format!("{folder}/{name}"))
                .into_iter()
                .map(|file| format!("{name}/{file}"))
                .collect(),
            false => vec![name],
        };
        let mut files: Vec<_> = entries
            .filter(|name| !name.starts_with('.'))
            .flat_map(below)
            .collect();
        files.sort();
        files
    }

    pub fn published_lines(&self, folder: &str) -> Vec<String> {
        self.published(folder)
            .iter()
            .flat_map(|file| lines(&self.read(&format!("{folder}/{file}"))))
            .collect()
    }
}

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

pub fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
pub fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

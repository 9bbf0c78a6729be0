//! Each sink, described once for both conformance suites: how to configure it, and how an outsider
//! reads its output.
//!
//! A new sink needs a function here, and its name in [`for_each_sink`](crate::for_each_sink). What
//! it promises is not described, since the suites take that from the sink's own capabilities.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::lake::{LakeServer, s3_keys};
use crate::server::output_of;
use crate::{Cut, Database, HttpProxy, Kafka, KafkaProxy, Lake, Loss, Postgres, Proxy, unique};

/// Calls the macro `$callback` with the names of all descriptions.
#[macro_export]
macro_rules! for_each_sink {
    ($callback:ident) => {
        $callback! { postgres sqlite sqlite_without_table rolled_file appended_file parquet_file bucket iceberg kafka two_sinks folder_and_bucket stdout discard }
    };
}

/// The file in [`Site::folder`] to which a suite appends the standard output of the process that
/// has the sink.
pub const STDOUT_FILE: &str = "stdout";

const NOT_JSON: &str = "{not JSON";
/// Only the database can tell that this one is bad.
const BREAKS_CHECK: &str = r#"{"p":0,"n":-1}"#;

/// Where one test's sink is set up.
pub struct Site<'a> {
    /// That of the pipeline file.
    pub folder: &'a Path,
    /// Created by a sink that needs it.
    pub database: &'a OnceLock<Database>,
    pub network: Network,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Direct,
    /// A sink that has a server reaches it through a proxy, and sets [`Description::lose_commits`].
    Proxied,
}

pub type Describe = fn(&Site<'_>) -> Description;

/// Gives the [checker](crate::checker)'s records that an outsider sees now, each partition's in
/// order of arrival.
pub type ReadBack = Box<dyn Fn() -> Vec<String>>;

/// Makes the next commit suffer the loss. `None` mends the network.
pub type LoseCommits = Box<dyn Fn(Option<Loss>)>;

/// A sink that takes the checker's records, with a target that is still empty.
#[derive(Default)]
pub struct Description {
    /// The keys of each sink, as the inside of a YAML flow map.
    pub sinks: Vec<String>,
    /// One for each sink that has output.
    pub outputs: Vec<ReadBack>,
    /// Record values that it cannot take.
    pub bad_values: Vec<String>,
    /// Those in its own code, which a plain load reaches at least twice.
    pub fail_points: Vec<&'static str>,
    pub lose_commits: Option<LoseCommits>,
}

impl Description {
    /// The line of the pipeline file.
    pub fn yaml(&self) -> String {
        match &self.sinks[..] {
            [sink] => format!("sink: {{{sink}}}"),
            sinks => format!("sinks: [{{{}}}]", sinks.join("}, {")),
        }
    }
}

pub fn postgres(site: &Site<'_>) -> Description {
    let database = site
        .database
        .get_or_init(|| Postgres::shared().new_database(""))
        .other_session();
    database.run("CREATE TABLE t (arrival bigserial, p int, n int CHECK (n >= 0))");
    let (url, lose_commits) = match site.network {
        Network::Direct => (database.url(), None),
        Network::Proxied => {
            let proxy = Proxy::to(database.port);
            let url = format!(
                "postgres://postgres@127.0.0.1:{}/{}",
                proxy.port, database.name
            );
            (url, Some(cut_at_commit(proxy)))
        }
    };
    Description {
        sinks: vec![format!("kind: postgres, url: '{url}', table: t")],
        outputs: vec![Box::new(move || {
            database.run("SELECT p, n FROM t ORDER BY arrival")
        })],
        bad_values: vec![NOT_JSON.into(), BREAKS_CHECK.into()],
        fail_points: vec!["in-transaction"],
        lose_commits,
    }
}

fn cut_at_commit(proxy: Proxy) -> LoseCommits {
    Box::new(move |loss| match loss {
        Some(Loss::Request) => proxy.arm(Cut::BeforeCommit),
        Some(Loss::Answer) => proxy.arm(Cut::AfterCommit),
        None => assert!(proxy.has_fired(), "no commit came through the proxy"),
    })
}

pub fn sqlite(site: &Site<'_>) -> Description {
    run_sqlite(
        &site.folder.join("out.db"),
        "CREATE TABLE t (p integer, n integer CHECK (n >= 0))",
    );
    Description {
        bad_values: vec![NOT_JSON.into(), BREAKS_CHECK.into()],
        ..sqlite_without_table(site)
    }
}

/// The first write creates the table, and so answers `SchemaChanged`.
pub fn sqlite_without_table(site: &Site<'_>) -> Description {
    let path = site.folder.join("out.db");
    let read_back = move || {
        if run_sqlite(&path, "SELECT name FROM sqlite_master WHERE name = 't'").is_empty() {
            return Vec::new();
        }
        run_sqlite(&path, "SELECT p, n FROM t ORDER BY rowid")
    };
    Description {
        sinks: vec!["kind: sqlite, path: out.db, table: t".into()],
        outputs: vec![Box::new(read_back)],
        bad_values: vec![NOT_JSON.into()],
        fail_points: vec!["in-transaction"],
        lose_commits: None,
    }
}

fn run_sqlite(path: &Path, sql: &str) -> Vec<String> {
    lines(&output_of(
        Command::new("sqlite3")
            .args(["-init", "/dev/null", "-cmd", ".timeout 60000"])
            .arg(path)
            .arg(sql),
    ))
}

/// Its files are so small that a write of the suites fills some, and leaves one unfinished.
pub fn rolled_file(site: &Site<'_>) -> Description {
    let root = site.folder.join("out");
    Description {
        sinks: vec![
            "kind: file, path: 'out/{partition}', encoding: jsonl, roll: {bytes: 2000}".into(),
        ],
        outputs: vec![Box::new(move || visible_lines(&root))],
        bad_values: vec![NOT_JSON.into()],
        fail_points: vec!["before-checkpoint", "before-rename", "after-rename"],
        lose_commits: None,
    }
}

pub fn parquet_file(site: &Site<'_>) -> Description {
    let root = site.folder.join("out").display().to_string();
    Description {
        sinks: vec![
            "kind: file, path: 'out/{partition}', encoding: parquet, roll: {bytes: 2000}".into(),
        ],
        outputs: vec![Box::new(move || Lake::shared().lines(&root))],
        ..rolled_file(site)
    }
}

pub fn bucket(site: &Site<'_>) -> Description {
    let (lake, prefix) = (Lake::shared(), format!("s3://lake/{}", unique("files")));
    let (url, lose_commits) = reach(&lake.store, site.network);
    let keys = "encoding: jsonl, roll: {bytes: 2000}";
    Description {
        sinks: vec![format!(
            "kind: file, path: '{prefix}/{{partition}}', {keys}, {}",
            s3_keys(&url)
        )],
        outputs: vec![Box::new(move || lake.lines(&prefix))],
        lose_commits,
        ..rolled_file(site)
    }
}

/// Each batch is a snapshot.
pub fn iceberg(site: &Site<'_>) -> Description {
    let (lake, table) = (Lake::shared(), format!("conformance.{}", unique("t")));
    let (url, lose_commits) = reach(lake.catalog(), site.network);
    let keys = format!(
        "partition_by: [p], commit_every: 1ms, {}",
        s3_keys(&lake.store.url())
    );
    Description {
        sinks: vec![format!(
            "kind: iceberg, catalog: {{url: '{url}'}}, table: {table}, {keys}"
        )],
        outputs: vec![Box::new(move || lake.rows(&table))],
        bad_values: vec![NOT_JSON.into()],
        fail_points: vec!["before-snapshot", "after-snapshot"],
        lose_commits,
    }
}

/// These sinks look for themselves what has become of a commit, so after a loss nothing gets through.
fn reach(server: &LakeServer, network: Network) -> (String, Option<LoseCommits>) {
    if network == Network::Direct {
        return (server.url(), None);
    }
    let proxy = HttpProxy::to(server.port);
    let url = proxy.url.clone();
    let lose_commits = move |loss| {
        let Some(loss) = loss else {
            return proxy.mend();
        };
        let is_cut = AtomicBool::new(false);
        proxy.handle(move |request, server| {
            match is_cut.fetch_or(request.is_commit(), Ordering::SeqCst) {
                true => None,
                false if request.is_commit() => server.lose(&request, loss),
                false => server.send(&request),
            }
        });
    };
    (url, Some(Box::new(lose_commits)))
}

pub fn folder_and_bucket(site: &Site<'_>) -> Description {
    both(parquet_file(site), bucket(site))
}

/// Only for kills. The table commits each write, and so shows it before the bucket's commit.
pub fn table_and_bucket(site: &Site<'_>) -> Description {
    both(sqlite_without_table(site), bucket(site))
}

pub fn appended_file(site: &Site<'_>) -> Description {
    let path = site.folder.join("out.txt");
    Description {
        sinks: vec!["kind: file, path: out.txt, encoding: jsonl".into()],
        outputs: vec![Box::new(move || visible_lines(&path))],
        bad_values: vec![NOT_JSON.into()],
        ..Description::default()
    }
}

/// Those of a file, or of all files below a folder that are not hidden, in the order of their
/// names.
fn visible_lines(path: &Path) -> Vec<String> {
    if !path.exists() {
        return Vec::new();
    }
    if path.is_file() {
        return lines(&fs::read_to_string(path).unwrap());
    }
    let mut names: Vec<_> = fs::read_dir(path)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.retain(|name| !name.to_string_lossy().starts_with('.'));
    names.sort();
    names
        .iter()
        .flat_map(|name| visible_lines(&path.join(name)))
        .collect()
}

pub fn kafka(site: &Site<'_>) -> Description {
    const END_TXN: i16 = 26;
    if site.network == Network::Direct {
        return topic_in(Kafka::shared(), &Kafka::shared().brokers);
    }
    // The client asks again by itself, so the loss has to last until it gives up.
    let loss = Arc::new(Mutex::new(None));
    let current = loss.clone();
    let proxy = KafkaProxy::start(move |api| {
        if api == END_TXN {
            *current.lock().unwrap()
        } else {
            None
        }
    });
    let broker = Kafka::start(
        &proxy.settings,
        &["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
    );
    Description {
        lose_commits: Some(Box::new(move |new| *loss.lock().unwrap() = new)),
        ..topic_in(broker, &proxy.address)
    }
}

/// The sink reaches `broker` at `address`.
fn topic_in(broker: impl std::borrow::Borrow<Kafka> + 'static, address: &str) -> Description {
    let topic = unique("output");
    broker.borrow().create_topic(&topic, 1, &[]);
    let sink = format!("kind: kafka, brokers: '{address}', topic: {topic}");
    let read_back = move || {
        let records = broker.borrow().records_held(&topic, 0);
        records
            .into_iter()
            .map(|record| String::from_utf8(record.value.unwrap()).unwrap())
            .collect()
    };
    Description {
        sinks: vec![sink],
        outputs: vec![Box::new(read_back)],
        // Above the topic's `max.message.bytes`.
        bad_values: vec!["x".repeat(2_000_000)],
        fail_points: vec!["in-transaction"],
        lose_commits: None,
    }
}

/// The one with a server comes last, so that a lost commit finds the other one done.
pub fn two_sinks(site: &Site<'_>) -> Description {
    both(sqlite(site), postgres(site))
}

fn both(mut both: Description, second: Description) -> Description {
    both.sinks.extend(second.sinks);
    both.outputs.extend(second.outputs);
    both.fail_points.push("between-sinks");
    both.lose_commits = second.lose_commits;
    both
}

pub fn stdout(site: &Site<'_>) -> Description {
    let path = site.folder.join(STDOUT_FILE);
    // A test harness may have printed its heading there.
    let earlier = visible_lines(&path).len();
    Description {
        sinks: vec!["kind: stdout, encoding: jsonl".into()],
        outputs: vec![Box::new(move || visible_lines(&path).split_off(earlier))],
        bad_values: vec![NOT_JSON.into()],
        ..Description::default()
    }
}

pub fn discard(_site: &Site<'_>) -> Description {
    Description {
        sinks: vec!["kind: discard".into()],
        ..Description::default()
    }
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

//! Reads back what the pipelines have written, as a user's own programs would.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_testkit::{Database, Lake};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::history::Record;

/// A row as the JSON that it came from, in PostgreSQL and SQLite alike.
const AS_JSON: &str = r#"'{"p":' || p || ',"n":' || n || ',"k":' || k || ',"amount":' || amount || ',"note":"' || note || '"}'"#;

/// What holds the records of the last seconds, in a file and in the lake.
const RECENT_BYTES: u64 = 64 << 10;
const RECENT_FILES: usize = 6;

#[expect(clippy::large_enum_variant, reason = "there are a dozen")]
pub enum Place {
    Table {
        database: Database,
        table: &'static str,
    },
    Sqlite(PathBuf),
    /// With each file as it was when it first appeared.
    Folder(PathBuf, BTreeMap<PathBuf, String>),
    /// Filled by a reader that runs all the time, and so would see what is committed only for a
    /// while.
    Topic(Arc<Mutex<Vec<String>>>),
    /// A prefix, and the objects that were seen there, in the order in which they appeared.
    Bucket(&'static str, Vec<String>),
    Iceberg(&'static str),
    /// A file that grows.
    Lines(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    ExactlyOnce,
    /// Records may repeat.
    AtLeastOnce,
    LastOfEachKey,
    /// The last change of each key, unless that is a delete.
    Mirror,
}

pub struct Output {
    pub name: String,
    /// Which load feeds it.
    pub source: usize,
    pub promise: Promise,
    pub place: Place,
}

impl Place {
    /// `partitions` says how many the topic has by now.
    pub fn topic(
        brokers: &str,
        topic: &'static str,
        partitions: impl Fn() -> usize + Send + 'static,
    ) -> Self {
        let mut config = crate::load::client(brokers);
        config
            .set("group.id", "checker")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        let consumer: BaseConsumer = config.create().unwrap();
        let lines = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::downgrade(&lines);
        std::thread::spawn(move || {
            let mut assigned = 0;
            while let Some(lines) = shared.upgrade() {
                while assigned < partitions() {
                    let mut list = TopicPartitionList::new();
                    list.add_partition_offset(topic, assigned as i32, Offset::Beginning)
                        .unwrap();
                    consumer.incremental_assign(&list).unwrap();
                    assigned += 1;
                }
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(200)) {
                    lines.lock().unwrap().push(
                        String::from_utf8_lossy(message.payload().unwrap_or_default()).into(),
                    );
                }
            }
        });
        Self::Topic(lines)
    }

    /// In order of arrival: all records if `from` is 0, and otherwise at least the latest of those
    /// numbered `from` and up. What cannot be read now has none.
    pub fn records_from(&mut self, from: u64) -> Vec<String> {
        // The plus keeps SQLite from walking the whole table to save itself a sort.
        let query = |table: &str| {
            format!("SELECT {AS_JSON} FROM {table} WHERE n >= {from} ORDER BY +arrival")
        };
        // The others have no index, so they go back only as far as records come that are surely
        // older.
        let is_recent =
            |line: &str| Record::parse(line).is_none_or(|record| record.number + 10_000 >= from);
        match self {
            Self::Table { database, table } => database.try_run(&query(table)).unwrap_or_default(),
            Self::Sqlite(path) => {
                let read = |connection: rusqlite::Connection| {
                    connection
                        .prepare(&query("rows"))?
                        .query_map([], |row| row.get(0))?
                        .collect()
                };
                rusqlite::Connection::open(path)
                    .and_then(read)
                    .unwrap_or_default()
            }
            Self::Folder(folder, files) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                for entry in
                    entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
                {
                    files
                        .entry(entry.path())
                        .or_insert_with_key(|path| fs::read_to_string(path).unwrap());
                }
                let recent = files
                    .values()
                    .rev()
                    .take_while(|text| text.lines().next().is_none_or(is_recent));
                recent
                    .collect::<Vec<_>>()
                    .into_iter()
                    .rev()
                    .flat_map(|text| text.lines())
                    .map(str::to_owned)
                    .collect()
            }
            Self::Bucket(prefix, _) if from == 0 => {
                parquet_rows(&format!("files('s3://lake/{prefix}')"))
            }
            Self::Bucket(prefix, seen) => {
                parquet_rows(&format!("{:?}", latest_objects(prefix, seen)))
            }
            Self::Iceberg(table) if from == 0 => parquet_rows(&format!("table_files('{table}')")),
            Self::Iceberg(table) => {
                parquet_rows(&format!("table_files('{table}')[-{RECENT_FILES}:]"))
            }
            Self::Lines(path) => {
                let length = if from == 0 { u64::MAX } else { RECENT_BYTES };
                last_lines(path, length).unwrap_or_default()
            }
            Self::Topic(lines) => {
                let lines = lines.lock().unwrap();
                lines[lines.iter().rposition(|line| !is_recent(line)).unwrap_or(0)..].to_vec()
            }
        }
    }

    /// Files that were changed or removed after they had appeared.
    pub fn rewritten_files(&self) -> usize {
        let Self::Folder(_, files) = self else {
            return 0;
        };
        files
            .iter()
            .filter(|(path, text)| fs::read_to_string(path).ok().as_ref() != Some(text))
            .count()
    }
}

/// Of a file's last `length` bytes. The first may be cut short.
fn last_lines(path: &Path, length: u64) -> io::Result<Vec<String>> {
    let (mut file, mut bytes) = (fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(length),
    ))?;
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().map(str::to_owned).collect())
}

/// `files` is the Python that lists them.
fn parquet_rows(files: &str) -> Vec<String> {
    let as_json = r#"{{"p":{p},"n":{n},"k":{k},"amount":{amount},"note":"{note}"}}"#;
    let read = format!(
        "for path in {files}:\n    for row in first_rows_of(path): print('{as_json}'.format(**row))"
    );
    Lake::shared().try_python(&read).unwrap_or_default()
}

fn latest_objects<'s>(prefix: &str, seen: &'s mut Vec<String>) -> &'s [String] {
    let entries = fs::read_dir(Lake::shared().bucket_folder().join(prefix));
    let known: HashSet<_> = seen.iter().collect();
    let mut new = Vec::new();
    for entry in entries.into_iter().flatten().flatten() {
        let url = format!("s3://lake/{prefix}/{}", entry.file_name().display());
        if url.ends_with(".parquet") && !known.contains(&url) {
            new.push((entry.metadata().and_then(|it| it.modified()).ok(), url));
        }
    }
    new.sort();
    seen.extend(new.into_iter().map(|(_, url)| url));
    &seen[seen.len().saturating_sub(RECENT_FILES)..]
}

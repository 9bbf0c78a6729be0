//! A pipeline with its sinks, and what each of them is owed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::producing::output;
use crate::scene::{Scene, json};

pub const PARTITIONS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sink {
    /// The one that the other loader writes to.
    Table,
    /// In the same database.
    SecondTable,
    Sqlite,
    Folder,
    Topic,
}

pub const SINKS: [Sink; 5] = [
    Sink::Table,
    Sink::SecondTable,
    Sink::Sqlite,
    Sink::Folder,
    Sink::Topic,
];

pub struct World {
    pub scene: Scene<'static>,
    pub random: fastrand::Rng,
    pub name: String,
    pub has_group: bool,
    pub listed: Vec<Sink>,
    /// The number of the first record that a sink must have, in each partition. It may have
    /// earlier ones, once.
    pub owed_from: BTreeMap<Sink, usize>,
    /// How many records each partition has been sent, and how many of them went with an earlier
    /// topic.
    pub sent: usize,
    pub gone: usize,
    /// A dump of the database.
    pub backup: Option<String>,
    story: RefCell<Vec<String>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (scene, mut random) = (
            Scene::new(PARTITIONS as i32),
            fastrand::Rng::with_seed(seed),
        );
        scene.sql("CREATE TABLE t (p int, n int); CREATE TABLE u (p int, n int)");
        scene.sqlite("CREATE TABLE s (p int, n int)");
        scene
            .kafka
            .create_topic(&format!("{}-out", scene.topic), 1, &[]);
        let mut listed = SINKS.to_vec();
        random.shuffle(&mut listed);
        listed.truncate(random.usize(1..=4));
        let world = Self {
            name: scene.topic.clone(),
            has_group: !seed.is_multiple_of(3),
            owed_from: listed.iter().map(|&sink| (sink, 0)).collect(),
            listed,
            scene,
            random,
            sent: 0,
            gone: 0,
            backup: None,
            story: RefCell::default(),
        };
        world.write_file();
        world
    }

    pub fn tell(&self, event: &str) {
        self.story.borrow_mut().push(event.to_owned());
    }

    /// What `--sink` takes.
    pub fn label(&self, sink: Sink) -> String {
        match sink {
            Sink::Table => "t".into(),
            Sink::SecondTable => "u".into(),
            Sink::Sqlite => "s".into(),
            Sink::Folder => "out".into(),
            Sink::Topic => format!("{}-out", self.scene.topic),
        }
    }

    pub fn write_file(&self) {
        let settings = |sink: &Sink| match sink {
            Sink::Table => "{kind: postgres, url: '$URL', table: t}",
            Sink::SecondTable => "{kind: postgres, url: '$URL', table: u}",
            Sink::Sqlite => "{kind: sqlite, path: out.db, table: s}",
            Sink::Folder => "{kind: file, path: out, roll: {bytes: 1KB}}",
            Sink::Topic => "{kind: kafka, topic: $TOPIC-out}",
        };
        let sinks = match &self.listed[..] {
            [only] => format!("sink: {}", settings(only)),
            several => format!(
                "sinks: [{}]",
                several.iter().map(settings).collect::<Vec<_>>().join(", ")
            ),
        };
        let group = if self.has_group {
            ", group: $TOPIC, properties: {session.timeout.ms: 6000}"
        } else {
            ""
        };
        self.scene.file(&format!(
            "name: {}\nsource: {{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]{group}}}\nbatch: {{records: 20}}\n{sinks}",
            self.name
        ));
        self.tell(&format!(
            "file: {} {:?}, with a group: {}",
            self.name, self.listed, self.has_group
        ));
    }

    pub fn feed(&mut self) {
        let count = self.random.usize(20..80);
        self.scene.feed(count);
        self.sent += count;
    }

    /// The numbers that a sink has of each partition, once it is known that none is there twice.
    fn landed(&self, sink: Sink) -> Vec<BTreeSet<usize>> {
        let as_record =
            |table: &str| format!("SELECT '{{\"p\":' || p || ',\"n\":' || n || '}}' FROM {table}");
        let records = match sink {
            Sink::Table | Sink::SecondTable => self.scene.sql(&as_record(&self.label(sink))),
            Sink::Sqlite => self.scene.sqlite(&as_record("s")),
            Sink::Folder => self.scene.published_lines("out"),
            Sink::Topic => output(&self.scene, "%s"),
        };
        let mut landed = vec![BTreeSet::new(); PARTITIONS];
        for record in records.iter().map(|record| json(record)) {
            let [partition, number] =
                ["p", "n"].map(|field| record[field].as_u64().unwrap() as usize);
            assert!(
                landed[partition].insert(number),
                "{sink:?} has {record} twice"
            );
        }
        landed
    }

    /// In each partition, the offsets from which a sink would get each record once.
    pub fn right_offsets(&self, sink: Sink) -> Vec<RangeInclusive<usize>> {
        let owed_from = self.owed_from[&sink].saturating_sub(self.gone);
        let next = |numbers: &BTreeSet<usize>| {
            numbers
                .last()
                .map_or(0, |last| (last + 1).saturating_sub(self.gone))
        };
        self.landed(sink)
            .iter()
            .map(|numbers| next(numbers)..=next(numbers).max(owed_from))
            .collect()
    }

    pub fn judge(&self) {
        for &sink in &self.listed {
            for (partition, numbers) in self.landed(sink).iter().enumerate() {
                let lost = (self.owed_from[&sink].max(self.gone)..self.sent)
                    .filter(|number| !numbers.contains(number));
                assert_eq!(
                    lost.count(),
                    0,
                    "{sink:?} lacks records of partition {partition}"
                );
            }
        }
        self.tell("each record is there once");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() || std::env::var_os("OFFTAKE_SEEDS").is_some() {
            eprintln!(
                "--- {} ---\n{}",
                std::thread::current().name().unwrap(),
                self.story.borrow().join("\n")
            );
        }
    }
}

//! Reads each output back with other programs' clients, and says what it must hold.

use std::process::Command;

use offtake_testkit::Process;
use offtake_testkit::checker::{self, Verdict};

use crate::scene::{Scene, lines};
use crate::stage::{INSERTED_TABLES, PARTITIONS, UPSERTED_TABLES};

enum Place {
    Table(&'static str),
    ChangesOf(&'static str),
    LetterTable,
    Sqlite,
    Folder(&'static str),
    CsvFolder(&'static str),
    File(&'static str),
    LetterFile(&'static str),
    Topic(&'static str),
}

/// Which records it is to get. A step fails for those with an odd number.
#[derive(Clone, Copy)]
enum Share {
    All,
    Even,
    Odd,
}

pub struct Output {
    place: Place,
    share: Share,
    pub may_repeat: bool,
}

pub fn all() -> Vec<Output> {
    let once = |place, share| Output {
        place,
        share,
        may_repeat: false,
    };
    let at_least_once = |place, share| Output {
        may_repeat: true,
        ..once(place, share)
    };
    let mut outputs = Vec::new();
    outputs.extend(INSERTED_TABLES.map(|table| once(Place::Table(table), Share::All)));
    outputs.extend(UPSERTED_TABLES.map(|table| once(Place::ChangesOf(table), Share::All)));
    outputs.extend([
        once(Place::Sqlite, Share::All),
        once(Place::Folder("rolled"), Share::All),
        once(Place::Folder("list"), Share::All),
        once(Place::CsvFolder("csv"), Share::All),
        once(Place::Topic("copied"), Share::All),
        once(Place::Topic("copied-in-group"), Share::All),
        once(Place::Topic("list"), Share::All),
        once(Place::Table("even"), Share::Even),
        once(Place::LetterTable, Share::Odd),
        once(Place::Folder("even"), Share::Even),
        at_least_once(Place::LetterFile("letters.jsonl"), Share::Odd),
        once(Place::Topic("even"), Share::Even),
        once(Place::Topic("letters"), Share::Odd),
        at_least_once(Place::File("appended.txt"), Share::All),
        at_least_once(Place::File("in-group.txt"), Share::All),
        at_least_once(Place::File("by-syslog-ng.txt"), Share::All),
        at_least_once(Place::Topic("by-bruco"), Share::All),
    ]);
    outputs
}

impl Output {
    pub fn name(&self) -> String {
        match self.place {
            Place::Table(name) | Place::ChangesOf(name) => format!("table {name}"),
            Place::LetterTable => "table offtake_dead_letters".into(),
            Place::Sqlite => "SQLite".into(),
            Place::Folder(name) | Place::CsvFolder(name) => format!("folder {name}"),
            Place::File(name) | Place::LetterFile(name) => format!("file {name}"),
            Place::Topic(name) => format!("topic {name}"),
        }
    }

    /// The verdict on what it holds now, against the first `sent` records of each partition. Then
    /// how many different records it holds.
    pub fn judge(&self, scene: &Scene<'_>, sent: usize) -> (Verdict, usize) {
        let landed = self.read(scene);
        let (due, landed) = match self.share {
            Share::All => (sent, landed),
            Share::Even => (sent / 2, renumbered(&landed, 0)),
            Share::Odd => (sent / 2, renumbered(&landed, 1)),
        };
        let verdict = checker::judge(&[due; PARTITIONS], &landed);
        let held = due * PARTITIONS - verdict.lost;
        (verdict, held)
    }

    /// In order of arrival, as the checker takes them. What does not exist yet is empty.
    fn read(&self, scene: &Scene<'_>) -> Vec<String> {
        match self.place {
            Place::Table(table) => scene.sql(&format!("SELECT p, n FROM {table} ORDER BY arrival")),
            // One transaction applies its records as a set.
            Place::ChangesOf(table) => scene.sql(&format!(
                "SELECT p, n FROM changes WHERE of_table = '{table}' ORDER BY transaction, n"
            )),
            Place::LetterTable => {
                let query = "SELECT convert_from(value, 'UTF8') FROM offtake_dead_letters \
                             ORDER BY failed_at, \"offset\"";
                scene.db().try_run(query).unwrap_or_default()
            }
            Place::Sqlite => scene.sqlite("SELECT p, n FROM t ORDER BY rowid"),
            Place::Folder(folder) => scene.published_lines(folder),
            Place::CsvFolder(folder) => {
                let rows = scene.published_lines(folder).into_iter();
                rows.filter(|row| row != "p,n")
                    .map(|row| row.replace(',', "|"))
                    .collect()
            }
            Place::File(file) => lines(&scene.read(file)),
            // The kill may have cut a letter short, which is then written again.
            Place::LetterFile(file) => {
                let letters = lines(&scene.read(file)).into_iter();
                letters
                    .filter_map(|line| line.parse::<serde_json::Value>().ok())
                    .map(|letter| letter["value"].as_str().unwrap_or_default().to_owned())
                    .collect()
            }
            Place::Topic(topic) => {
                let mut kcat = Command::new("kcat");
                kcat.args(["-C", "-e", "-q", "-X", "isolation.level=read_committed"])
                    .args(["-X", "fetch.wait.max.ms=10"])
                    .args(["-b", &scene.kafka.brokers, "-t", topic]);
                lines(&Process::start(&mut kcat).wait().stdout)
            }
        }
    }
}

/// Counts every second record from 0, as the checker needs. Any other line becomes one that it
/// takes for changed.
fn renumbered(landed: &[String], remainder: usize) -> Vec<String> {
    let renumber = |line: &String| {
        let mut numbers = line
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|digits| digits.parse::<usize>().ok());
        match (numbers.next(), numbers.next(), numbers.next()) {
            (Some(p), Some(n), None) if n % 2 == remainder => format!("{p}|{}", n / 2),
            _ => format!("not of this share: {line}"),
        }
    };
    landed.iter().map(renumber).collect()
}

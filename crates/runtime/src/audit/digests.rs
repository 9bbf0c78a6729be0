//! Compares lines or records by their hashes, which wait on disk. Only if the sums differ are they looked at again.

use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use foldhash::quality::RandomState;
use offtake_core::{FatalError, Findings, Partition, RecordMetadata};
use offtake_sql_sink::{Database, Sides, Sqlite};

const ROWS_AT_ONCE: u64 = 5000;

/// The hashes of an id and of a content, a slot and an offset.
type Entry = [u64; 4];

struct Side {
    file: BufWriter<File>,
    count: u64,
    sum: u128,
    outcome: io::Result<()>,
}

pub(super) struct Digests {
    hasher: RandomState,
    expected: Side,
    found: Side,
}

fn failure(error: io::Error) -> FatalError {
    FatalError::failed(format!(
        "cannot keep the audit's hashes in a temporary file: {error}. Point TMPDIR at a folder with room"
    ))
}

/// Lines that differ only after their first field may be versions of one another.
pub(super) fn first_field(bytes: &[u8]) -> &[u8] {
    let start = &bytes[..bytes.len().min(64)];
    &start[..start.iter().position(|&byte| byte == b',').unwrap_or(start.len())]
}

impl Side {
    fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile()?), count: 0, sum: 0, outcome: Ok(()) })
    }

    fn push(&mut self, entry: Entry) {
        (self.count, self.sum) = (self.count + 1, self.sum + u128::from(entry[1]));
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all(entry.map(u64::to_le_bytes).as_flattened());
        }
    }

    fn load(self, database: &mut Sqlite, table: &str, partitions: &[Partition]) -> Result<(), FatalError> {
        let mut file = self.outcome.and_then(|()| Ok(self.file.into_inner()?)).map_err(failure)?;
        file.rewind().map_err(failure)?;
        let mut file = BufReader::new(file);
        let mut row = || {
            let mut words = [[0; 8]; 4];
            file.read_exact(words.as_flattened_mut())?;
            let [id, content, slot, offset] = words.map(i64::from_le_bytes);
            let place = partitions
                .get(slot as usize)
                .map(|partition| format!("{} {} {offset}", partition.topic, partition.number));
            Ok(format!("({id}, {content}, '{}')", place.unwrap_or_default()))
        };
        database.run(&format!("CREATE TABLE {table} (id, content, place)"))?;
        for start in (0..self.count).step_by(ROWS_AT_ONCE as usize) {
            let rows: io::Result<Vec<_>> = (start..self.count.min(start + ROWS_AT_ONCE)).map(|_| row()).collect();
            database.run(&format!("INSERT INTO {table} VALUES {}", rows.map_err(failure)?.join(",")))?;
        }
        Ok(())
    }
}

impl Digests {
    pub fn new() -> Result<Self, FatalError> {
        Ok(Self {
            hasher: RandomState::default(),
            expected: Side::new().map_err(failure)?,
            found: Side::new().map_err(failure)?,
        })
    }

    pub fn expect(&mut self, id: impl Hash, content: impl Hash, meta: RecordMetadata) {
        self.expected.push([
            self.hasher.hash_one(id),
            self.hasher.hash_one(content),
            meta.slot.into(),
            meta.offset as u64,
        ]);
    }

    pub fn find(&mut self, id: impl Hash, content: impl Hash) {
        self.found.push([self.hasher.hash_one(id), self.hasher.hash_one(content), u64::MAX, 0]);
    }

    pub fn compare(self, partitions: &[Partition], findings: &mut Findings) -> Result<(), FatalError> {
        let Self { expected, found, .. } = self;
        findings.expected += expected.count;
        findings.found += found.count;
        if (expected.count, expected.sum) == (found.count, found.sum) {
            return Ok(());
        }
        let folder = tempfile::tempdir().map_err(failure)?;
        let database = &mut Sqlite::new(&folder.path().join("hashes.db"));
        database.begin_snapshot()?;
        expected.load(database, "expected", partitions)?;
        found.load(database, "found", partitions)?;
        let sides = Sides {
            expected: "SELECT *, 1 AS copies FROM expected".into(),
            found: "SELECT * FROM found".into(),
            surplus: None,
        };
        Ok(offtake_sql_sink::compare(database, &sides, findings)?)
    }
}

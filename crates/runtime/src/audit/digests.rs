//! Compares lines or records by their hashes, which wait on disk. Only if the sums differ are they
//! looked at again.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use offtake_core::{FatalError, Findings, Partition, RecordMetadata};
use offtake_sink::{Digest, DigestStore};
use offtake_sql_sink::{Database, Sides, Sqlite};

const ROWS_AT_ONCE: u64 = 5000;

/// The hashes of an id and of a content, a slot and an offset.
type Entry = [u64; 4];

struct DigestFile {
    file: BufWriter<File>,
    count: u64,
    sum: u128,
    outcome: io::Result<()>,
}

struct Digests {
    expected: DigestFile,
    found: DigestFile,
}

fn failure(error: io::Error) -> FatalError {
    FatalError::failed(format!(
        "cannot keep the audit's hashes in a temporary file: {error}. Point TMPDIR at a folder \
         with room"
    ))
}

impl DigestFile {
    fn new() -> io::Result<Self> {
        Ok(Self {
            file: BufWriter::new(tempfile::tempfile()?),
            count: 0,
            sum: 0,
            outcome: Ok(()),
        })
    }

    fn push(&mut self, entry: Entry) {
        self.count += 1;
        self.sum += u128::from(entry[1]);
        if self.outcome.is_ok() {
            self.outcome = self
                .file
                .write_all(entry.map(u64::to_le_bytes).as_flattened());
        }
    }

    fn load(
        &mut self,
        database: &mut Sqlite,
        table: &str,
        partitions: &[Partition],
    ) -> Result<(), FatalError> {
        std::mem::replace(&mut self.outcome, Ok(())).map_err(failure)?;
        self.file.flush().map_err(failure)?;
        let file = self.file.get_mut();
        file.rewind().map_err(failure)?;
        let mut file = BufReader::new(file);
        let mut row = || {
            let mut words = [[0; 8]; 4];
            file.read_exact(words.as_flattened_mut())?;
            let [id, content, slot, offset] = words.map(i64::from_le_bytes);
            let place = partitions
                .get(slot as usize)
                .map(|partition| format!("{} {} {offset}", partition.topic, partition.number));
            Ok(format!(
                "({id}, {content}, '{}')",
                place.unwrap_or_default()
            ))
        };
        database.run(&format!("CREATE TABLE {table} (id, content, place)"))?;
        for start in (0..self.count).step_by(ROWS_AT_ONCE as usize) {
            let rows: io::Result<Vec<_>> = (start..self.count.min(start + ROWS_AT_ONCE))
                .map(|_| row())
                .collect();
            database.run(&format!(
                "INSERT INTO {table} VALUES {}",
                rows.map_err(failure)?.join(",")
            ))?;
        }
        Ok(())
    }
}

pub(super) fn new_store() -> Result<Box<dyn DigestStore>, FatalError> {
    Ok(Box::new(Digests {
        expected: DigestFile::new().map_err(failure)?,
        found: DigestFile::new().map_err(failure)?,
    }))
}

impl DigestStore for Digests {
    fn add_expected(&mut self, digest: Digest, record: RecordMetadata) {
        self.expected.push([
            digest.id,
            digest.content,
            record.slot.into(),
            record.offset as u64,
        ]);
    }

    fn add_found(&mut self, digest: Digest) {
        self.found.push([digest.id, digest.content, u64::MAX, 0]);
    }

    fn compare(
        &mut self,
        partitions: &[Partition],
        findings: &mut Findings,
    ) -> Result<(), FatalError> {
        let Self { expected, found } = self;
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

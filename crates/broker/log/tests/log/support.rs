//! A log on a simulated disk, and helpers to write and read it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use offtake_log::simulation::{ManualClock, SimulatedDisk};
use offtake_log::{
    AppendInfo, FileSystem, Isolation, Log, LogConfig, Result, Storage, ValidatedBatch, WallClock,
};
use offtake_wire::batch::{self, BatchHeader, BatchRecord, RecordBatch};

pub const START_MS: i64 = 1_800_000_000_000;
pub const DIR: &str = "/log";
pub const FIRST_SEGMENT: &str = "00000000000000000000.log";

/// A key and a value.
pub type Pair<'a> = (&'a str, Option<&'a str>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seen {
    pub offset: i64,
    pub timestamp: i64,
    pub key: String,
    pub value: Option<String>,
}

pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub log: Log,
}

pub fn producer(id: i64, epoch: i16, sequence: i32) -> BatchHeader {
    let mut header = BatchHeader::PLAIN;
    header.producer_id = id;
    header.producer_epoch = epoch;
    header.base_sequence = sequence;
    header
}

pub fn encode(header: BatchHeader, timestamp: i64, pairs: &[Pair]) -> Vec<u8> {
    let records = (0..).zip(pairs);
    let records = records.map(|(n, (key, value))| {
        BatchRecord::new(n, timestamp, Some(key.as_bytes()), value.map(str::as_bytes))
    });
    batch::build(header, records).unwrap()
}

impl Rig {
    pub fn new(config: LogConfig) -> Self {
        Self::open(SimulatedDisk::default(), ManualClock::at(START_MS), config).unwrap()
    }

    pub fn open(disk: SimulatedDisk, clock: Arc<ManualClock>, config: LogConfig) -> Result<Self> {
        let storage = Storage::new(Arc::new(disk.clone()), clock.clone());
        Ok(Self {
            log: Log::open(storage, Path::new(DIR), config)?,
            disk,
            clock,
        })
    }

    /// As after `kill -9`: whatever was written is still there.
    pub fn reopened(&self) -> Result<Self> {
        Self::open(
            self.disk.clone(),
            self.clock.clone(),
            self.log.config().clone(),
        )
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<AppendInfo> {
        self.log.append(ValidatedBatch::new(
            bytes,
            self.log.config(),
            self.clock.now_ms(),
        )?)
    }

    pub fn append(&mut self, header: BatchHeader, pairs: &[Pair]) -> Result<AppendInfo> {
        self.append_bytes(&encode(header, self.clock.now_ms(), pairs))
    }

    /// Appends one plain batch, and syncs it.
    pub fn put(&mut self, pairs: &[Pair]) {
        self.append(BatchHeader::PLAIN, pairs).unwrap();
        self.log.sync().unwrap();
    }

    /// Appends `count` batches of exactly 1,000 bytes, with one record each.
    pub fn put_kilobytes(&mut self, count: usize) {
        for _ in 0..count {
            self.put(&[("k", Some(&"v".repeat(929)))]);
        }
    }

    /// Runs one round, and says whether one was due.
    pub fn compact(&mut self, map_bytes: usize) -> Result<bool> {
        let Some(mut round) = self.log.plan_compaction(map_bytes) else {
            return Ok(false);
        };
        while let Some(group) = round.next_group(&AtomicBool::new(false))? {
            self.log.replace_segments(group)?;
        }
        Ok(true)
    }

    /// Reads to the end as a Kafka client does, passing over what the fetches list as aborted.
    pub fn read_from(
        &self,
        mut offset: i64,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Vec<Seen>> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let mut seen = Vec::new();
        while let Some(slice) = self.log.slice(offset, max_bytes, isolation)? {
            let mut listed = slice.aborted.clone();
            let mut aborting = HashSet::new();
            let bytes = slice.read()?;
            assert!(!bytes.is_empty(), "the reader is stuck at {offset}");
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let batch = RecordBatch::take(&mut rest)?;
                let header = batch.header;
                let begun =
                    listed.extract_if(.., |aborted| aborted.first_offset < header.end_offset());
                aborting.extend(begun.map(|aborted| aborted.producer_id));
                if batch.is_abort_marker()? {
                    aborting.remove(&header.producer_id);
                }
                if !header.is_control() && !aborting.contains(&header.producer_id) {
                    let records = batch.records()?;
                    let wanted = records
                        .iter()
                        .map(Result::unwrap)
                        .filter(|r| header.offset_of(r) >= offset);
                    seen.extend(wanted.map(|record| Seen {
                        offset: header.offset_of(&record),
                        timestamp: record.timestamp,
                        key: text(record.key.unwrap()),
                        value: record.value.map(text),
                    }));
                }
                offset = header.end_offset();
            }
        }
        assert_eq!(
            offset,
            self.log.readable_end(isolation),
            "the reader cannot reach the end"
        );
        Ok(seen)
    }

    pub fn committed(&self) -> Vec<Seen> {
        self.read_from(self.log.start_offset(), 4096, Isolation::ReadCommitted)
            .unwrap()
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.committed().iter().map(|seen| seen.offset).collect()
    }

    pub fn files(&self, suffix: &str) -> Vec<String> {
        let names = self.disk.list(Path::new(DIR)).unwrap();
        names
            .into_iter()
            .filter(|name| name.ends_with(suffix))
            .collect()
    }

    pub fn file(&self, name: &str) -> Arc<dyn offtake_log::DiskFile> {
        self.disk.open(&Path::new(DIR).join(name)).unwrap()
    }

    pub fn flip(&self, name: &str, position: u64) {
        let mut byte = [0];
        self.file(name).read_at(&mut byte, position).unwrap();
        self.file(name)
            .write_at(&[byte[0] ^ 0x55], position)
            .unwrap();
    }
}

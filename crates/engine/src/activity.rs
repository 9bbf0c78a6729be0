//! What a pipeline has been doing, in more detail than its snapshot.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use offtake_core::text::{excerpt, printable};
use offtake_core::{Partition, Record, RecordError};
use serde::Serialize;

pub(crate) const RECENT_BAD_RECORDS: usize = 20;
const MAX_ERROR_BYTES: usize = 600;

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The partitions that are being read.
    pub committed: BTreeMap<Partition, CommittedOffset>,
    /// For a file source, the file that each partition stands for.
    pub files: BTreeMap<Partition, SourceFile>,
    pub commit_times: CommitTimes,
    /// When the sink was given the commit that it has yet to answer.
    pub committing_since: Option<Instant>,
    /// The newest first.
    pub bad_records: VecDeque<RecentBadRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommittedOffset {
    pub position: i64,
    /// Of the record committed last, if this process has committed one that has a time.
    pub record_ms: Option<i64>,
}

/// A file as it was last seen.
#[derive(Clone, Debug)]
pub struct SourceFile {
    pub path: PathBuf,
    pub inode: u64,
    pub length: u64,
    /// For a compressed file, whose offsets say nothing of its length.
    pub packed_bytes_left: Option<u64>,
}

impl SourceFile {
    pub fn name(&self) -> String {
        printable(&self.path.to_string_lossy())
    }

    pub fn bytes_after(&self, position: i64) -> u64 {
        self.packed_bytes_left
            .unwrap_or(self.length.saturating_sub(position as u64))
    }
}

/// How long the commits that succeeded took.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CommitTimes {
    /// How many took at most each of [`Self::BOUNDS`].
    pub within: [u64; 10],
    pub count: u64,
    pub seconds: f64,
}

impl CommitTimes {
    pub const BOUNDS: [f64; 10] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

    pub(crate) fn add(&mut self, taken: Duration) {
        let seconds = taken.as_secs_f64();
        self.within
            .iter_mut()
            .zip(Self::BOUNDS)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        self.count += 1;
        self.seconds += seconds;
    }
}

/// Its texts are cut short, and safe to print.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecentBadRecord {
    /// When it was set aside, in milliseconds since 1970.
    pub at_ms: u64,
    pub topic: String,
    pub partition: i32,
    /// Its file, for a file source. The offset is then that of its last byte.
    pub file: Option<String>,
    pub offset: i64,
    pub error: String,
    pub value: Option<String>,
}

impl Activity {
    /// Of two shards of one pipeline.
    pub fn merged(mut self, other: Self) -> Self {
        self.committed.extend(other.committed);
        self.files.extend(other.files);
        self.committing_since = self
            .committing_since
            .into_iter()
            .chain(other.committing_since)
            .min();
        let times = &mut self.commit_times;
        times
            .within
            .iter_mut()
            .zip(other.commit_times.within)
            .for_each(|(count, more)| *count += more);
        times.count += other.commit_times.count;
        times.seconds += other.commit_times.seconds;
        self.bad_records.extend(other.bad_records);
        self.bad_records
            .make_contiguous()
            .sort_by_key(|bad| std::cmp::Reverse(bad.at_ms));
        self.bad_records.truncate(RECENT_BAD_RECORDS);
        self
    }

    pub(crate) fn note_bad_record(&mut self, mut bad: RecentBadRecord) {
        let partition = Partition::new(&bad.topic, bad.partition);
        bad.file = self.files.get(&partition).map(SourceFile::name);
        self.bad_records.truncate(RECENT_BAD_RECORDS - 1);
        self.bad_records.push_front(bad);
    }
}

impl RecentBadRecord {
    pub(crate) fn new(
        partition: &Partition,
        record: &Record<'_>,
        error: &RecordError,
        now_ms: i64,
    ) -> Self {
        let message = &error.message;
        let (start, rest) = message.split_at(message.floor_char_boundary(MAX_ERROR_BYTES));
        Self {
            at_ms: now_ms as u64,
            topic: partition.topic.clone(),
            partition: partition.number,
            file: None,
            offset: record.meta.offset,
            error: printable(start) + if rest.is_empty() { "" } else { "..." },
            value: record.value.map(excerpt),
        }
    }
}

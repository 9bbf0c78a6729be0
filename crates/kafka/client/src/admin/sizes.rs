//! Sizes on disk: as the brokers state them, or else estimated from a sample.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offtake_core::{Partition, Position};
use offtake_engine::PollStatus;

use super::log_dirs::{self, Disk};
use super::{Admin, ClusterReport, TopicSurvey};
use crate::lookup::TIMEOUT;
use crate::reader::PartitionReader;
use crate::watchdog::Watchdog;

const SAMPLED_PARTITIONS: usize = 3;
/// Several of the largest batches that producers make, since a fetch starts at a batch's beginning.
const SAMPLED_OFFSETS: i64 = 50_000;
const SAMPLE_TIME: Duration = Duration::from_secs(2);
/// For the login and the first fetch.
const MAX_WAIT_FOR_SAMPLE: Duration = Duration::from_secs(15);
const SAMPLE_BYTES: u64 = 32 << 20;

impl Admin {
    /// Fills in each partition's size, and the disks if the brokers tell of them.
    pub fn weigh(&self, survey: &mut ClusterReport) {
        let Some((sizes, disks)) = self.stated_sizes() else {
            for topic in &mut survey.topics {
                self.estimate(topic);
            }
            return;
        };
        survey.disks = disks;
        for topic in &mut survey.topics {
            for partition in &mut topic.partitions {
                partition.bytes = sizes
                    .get(&Partition::new(&topic.name, partition.number))
                    .copied();
            }
        }
    }

    /// Each partition's largest replica.
    fn stated_sizes(&self) -> Option<(BTreeMap<Partition, u64>, Vec<Disk>)> {
        if crate::security::protocol(&self.0.config) != "plaintext" {
            return None;
        }
        let (mut sizes, mut disks) = (BTreeMap::new(), Vec::new());
        for broker in self.client().ok()?.brokers(TIMEOUT, &self.0.stop).ok()? {
            let dirs = log_dirs::ask(&broker.host, broker.port)?;
            for (partition, bytes) in dirs.sizes {
                let largest = sizes.entry(partition).or_default();
                *largest = bytes.max(*largest);
            }
            disks.extend(dirs.disks);
        }
        Some((sizes, disks))
    }

    fn estimate(&self, topic: &mut TopicSurvey) {
        let per_offset = self.bytes_per_offset(topic);
        topic.is_estimated = true;
        for partition in &mut topic.partitions {
            partition.bytes = match partition.offsets() {
                0 => Some(0),
                offsets => per_offset.map(|bytes| (bytes * offsets as f64) as u64),
            };
        }
    }

    /// Batches travel as they are stored, so the newest records' size on the wire is their size on
    /// disk.
    fn bytes_per_offset(&self, topic: &TopicSurvey) -> Option<f64> {
        let mut fullest: Vec<_> = topic
            .partitions
            .iter()
            .filter(|partition| partition.offsets() > 0)
            .collect();
        fullest.sort_by_key(|partition| std::cmp::Reverse(partition.offsets()));
        let range = |each: &&super::PartitionSurvey| {
            let start = Position::at(each.first.max(each.end - SAMPLED_OFFSETS));
            (Partition::new(&topic.name, each.number), (start, each.end))
        };
        let ranges: BTreeMap<_, _> = fullest.iter().take(SAMPLED_PARTITIONS).map(range).collect();
        let mut reader = PartitionReader::new(
            ranges
                .iter()
                .map(|(partition, (start, end))| (partition, start, *end)),
        );
        reader
            .connect(&crate::properties::for_reading_once(self.0.config.clone()))
            .ok()?;
        let (began, watchdog) = (Instant::now(), Watchdog::default());
        while !reader.is_finished()
            && began.elapsed() < MAX_WAIT_FOR_SAMPLE
            && (began.elapsed() < SAMPLE_TIME || reader.fetched_records() == 0)
            && reader.totals().wire_bytes < SAMPLE_BYTES
        {
            let polled = reader.poll(&watchdog)?;
            if polled.status != Ok(PollStatus::Flowing) {
                return None;
            }
            reader = polled.reader;
        }
        let offsets = if reader.is_finished() {
            ranges
                .values()
                .map(|(start, end)| end.abs_diff(start.offset))
                .sum()
        } else {
            reader.fetched_records()
        };
        (offsets > 0).then(|| reader.totals().wire_bytes as f64 / offsets as f64)
    }
}

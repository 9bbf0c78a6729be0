//! Finds where a run under `--until` ends: before each partition's first record at or after a time.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{Batch, Partition, Positions, SourcePlan, SourceSettings, Start};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status};

use super::KafkaSource;

const LIMIT: PollLimit = PollLimit {
    records: usize::MAX,
    bytes: 1 << 20,
};
const WAIT: Duration = Duration::from_millis(100);

impl KafkaSource {
    /// Lowers each of `ends` to the first record at or after `millis`, if that comes earlier.
    ///
    /// Kafka's own answer is only where to begin looking. It may be an aborted record, or a
    /// transaction's marker, which bears the broker's time however old the records around it are.
    pub(super) fn ends_before_time(
        &self,
        mut ends: BTreeMap<Partition, i64>,
        millis: i64,
    ) -> Outcome<BTreeMap<Partition, i64>> {
        let partitions = &self.metadata.partitions;
        let mut unsettled = self
            .cluster
            .locate(&self.metadata, partitions, Start::Time(millis))?;
        let mut finder = self.finder(&ends)?;
        loop {
            unsettled.retain(|partition, at| {
                self.is_in_shard(partition)
                    && ends.get(partition).is_some_and(|&end| at.offset < end)
            });
            if unsettled.is_empty() {
                return Ok(ends);
            }
            finder.start(&unsettled)?;
            finder.read_to_time(&mut unsettled, &mut ends, millis)?;
            finder.stop();
        }
    }

    /// A second source that reads up to `ends`, and stays out of the group.
    fn finder(&self, ends: &BTreeMap<Partition, i64>) -> Outcome<Self> {
        let plan = SourcePlan {
            pipeline: self.pipeline.clone(),
            settings: SourceSettings {
                is_read_only: true,
                ..self.settings.clone()
            },
            store: self.store,
            limits: self.limits,
            applies_tombstones: false,
        };
        let mut finder = Self::new(&plan, true, &Status::default(), &self.stop)?;
        finder.end_at(ends.clone());
        finder.metadata = self.metadata.clone();
        Ok(finder)
    }

    /// Moves `positions` on, until at least half of them have met their ends. It returns that early
    /// so that those are not read far past the time.
    fn read_to_time(
        &mut self,
        positions: &mut Positions,
        ends: &mut BTreeMap<Partition, i64>,
        millis: i64,
    ) -> Outcome {
        let partitions: Vec<_> = positions.keys().cloned().collect();
        while positions.len() * 2 > partitions.len() {
            let mut batch = Batch::default();
            let poll_status = self.read(&mut batch, LIMIT, WAIT)?;
            if poll_status == PollStatus::Changed || self.stop.is_requested() {
                let why = "the search for the time of `--until` was interrupted";
                return Err(ConnectorError::Retry(why.into()));
            }
            for record in batch.metadata() {
                let partition = &partitions[record.slot as usize];
                let Some(position) = positions.get_mut(partition) else {
                    continue;
                };
                if record.timestamp_ms >= millis {
                    ends.insert(partition.clone(), record.offset);
                    positions.remove(partition);
                } else {
                    position.offset = record.offset + 1;
                }
            }
            if poll_status == PollStatus::Finished {
                positions.clear();
            }
        }
        Ok(())
    }
}

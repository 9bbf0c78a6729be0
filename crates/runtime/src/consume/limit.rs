//! A source that ends after a number of records. No position gets past the last of them, so a group
//! goes on with the next.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{Batch, FatalError, Partition, Position, Positions, Start};
use offtake_engine::start::{Group, PartitionLog};
use offtake_engine::{Outcome, PollLimit, PollStatus, Source};

pub(crate) fn limited(source: Box<dyn Source>, max_records: Option<u64>) -> Box<dyn Source> {
    match max_records {
        None => source,
        Some(left) => Box::new(Limited {
            source,
            left,
            partitions: Vec::new(),
            counted_until: BTreeMap::new(),
        }),
    }
}

struct Limited {
    source: Box<dyn Source>,
    left: u64,
    /// Those that are being read, by slot.
    partitions: Vec<Partition>,
    /// The offset after each one's last counted record, since a later session may read that again.
    counted_until: BTreeMap<Partition, i64>,
}

// A default here would hide the answer of the source within.
#[deny(clippy::missing_trait_methods)]
impl Source for Limited {
    fn read(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        if self.left == 0 {
            return Ok(PollStatus::Finished);
        }
        let first = batch.len();
        let status = self.source.read(batch, limit, wait);
        for index in first..batch.len() {
            let meta = batch.record(index).meta;
            let partition = self.partitions[meta.slot as usize].clone();
            let until = self.counted_until.entry(partition).or_default();
            if meta.offset >= *until {
                *until = meta.offset + 1;
                self.left -= 1;
            }
            if self.left == 0 {
                batch.truncate(index + 1);
                return Ok(PollStatus::Finished);
            }
        }
        status
    }

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.left == 0 || self.source.is_finished_at(positions)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.partitions = positions.keys().cloned().collect();
        self.source.start(positions)
    }

    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        self.source.partitions()
    }

    fn has_to_join(&self) -> bool {
        self.source.has_to_join()
    }

    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        self.source.share(all)
    }

    fn leave(&mut self) {
        self.source.leave();
    }

    fn recall(&mut self, saved: &Positions) -> bool {
        self.source.recall(saved)
    }

    fn group(&mut self, partitions: &[Partition]) -> Outcome<Group> {
        self.source.group(partitions)
    }

    fn former_group(&mut self, name: &str) -> Outcome<Positions> {
        self.source.former_group(name)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        self.source.logs(partitions)
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        self.source.is_rewritten(partition, position)
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        self.source.locate(partitions, start)
    }

    fn stop(&mut self) {
        self.source.stop();
    }
}

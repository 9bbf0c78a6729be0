//! A pipeline with several connections runs as that many shards, each with its own partitions and
//! positions.

use crate::Partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Depends on nothing but the partition, so shards agree even while one of them has yet to see
    /// a new topic.
    pub fn has(self, partition: &Partition) -> bool {
        let topic: usize = partition.topic.bytes().map(usize::from).sum();
        (topic + partition.number as usize) % self.count == self.index
    }
}

//! A pipeline with several connections runs as that many shards, each with its own partitions and positions.

use crate::{Partition, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Depends on nothing but the partition, so shards agree even while one of them has yet to see a new topic.
    pub fn has(self, partition: &Partition) -> bool {
        let topic: usize = partition.topic.bytes().map(usize::from).sum();
        (topic + partition.number as usize) % self.count == self.index
    }
}

impl Plan {
    /// A plan for each shard. They share the memory and the workers.
    pub fn shards(&self) -> Vec<Self> {
        let count = self.source.shard.count;
        let shard = |index| {
            let mut plan = self.clone();
            plan.source.shard.index = index;
            plan.limits.memory_bytes /= count;
            plan.limits.workers = self.limits.workers.div_ceil(count);
            if index > 0 {
                plan.origin.corrections.clear();
            }
            // In a group, each shard is a member.
            if let Some(id) = plan.source.properties.get_mut("group.instance.id").filter(|_| index > 0) {
                id.0 += &format!("-lane-{index}");
            }
            plan
        };
        (0..count).map(shard).collect()
    }
}

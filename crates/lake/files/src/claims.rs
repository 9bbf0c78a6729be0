//! A pipeline's positions, and who may move them. These types are saved, so their fields are a format.

use std::collections::BTreeSet;

use offtake_core::Partition;
use offtake_local::Checkpoint;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Claims {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// Rises with each change, so that no two versions have the same bytes. It is at least the time
    /// in milliseconds, so that none comes again after a restore.
    pub counter: u64,
    owners: Vec<Owner>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Owner {
    /// The fencing epoch, which is the counter of its claim.
    epoch: u64,
    partitions: BTreeSet<Partition>,
}

impl Claims {
    pub(crate) fn advance(&mut self, unix_ms: i64) {
        self.counter = self.counter.saturating_add(1).max(unix_ms.max(0) as u64);
    }

    /// The epoch of the claim that holds it.
    pub(crate) fn owner_of(&self, partition: &Partition) -> Option<u64> {
        let mut owners = self.owners.iter();
        Some(owners.find(|it| it.partitions.contains(partition))?.epoch)
    }

    /// False is final: that claim will never commit again.
    pub fn holds(&self, epoch: u64) -> bool {
        self.owners.iter().any(|owner| owner.epoch == epoch)
    }

    /// Ends the whole of each claim that holds any of `partitions`, since a transaction commits all
    /// its partitions or none.
    pub(crate) fn fence<'a>(&mut self, partitions: impl IntoIterator<Item = &'a Partition>) {
        for partition in partitions {
            self.owners
                .retain(|owner| !owner.partitions.contains(partition));
        }
    }

    pub(crate) fn end(&mut self, epoch: u64) {
        self.owners.retain(|owner| owner.epoch != epoch);
    }

    pub(crate) fn end_all(&mut self) {
        self.owners.clear();
    }

    /// The present counter becomes the claim's epoch.
    pub(crate) fn take(&mut self, partitions: &[Partition]) {
        self.fence(partitions);
        if !partitions.is_empty() {
            self.owners.push(Owner {
                epoch: self.counter,
                partitions: partitions.iter().cloned().collect(),
            });
        }
    }
}

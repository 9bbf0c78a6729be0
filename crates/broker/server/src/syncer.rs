use std::sync::Arc;
use std::thread;

use crossbeam_channel::Sender;

use crate::Error;
use crate::failure::Failure;
use crate::partition::{Partition, Receipt};

const THREADS: usize = 8;

pub(crate) type Write = (Arc<Partition>, Receipt);

/// Syncs several partitions at once, so that a slow disk costs a request one wait, not many.
/// Its threads end when it is dropped.
pub(crate) struct Syncer(Sender<Write>);

impl Syncer {
    pub fn start() -> Result<Self, Error> {
        let (queue, writes) = crossbeam_channel::bounded::<Write>(1024);
        for _ in 0..THREADS {
            let writes = writes.clone();
            // The outcome is for whoever waits on the same receipt.
            let help = move || writes.iter().for_each(|(partition, receipt)| drop(partition.wait_durable(receipt)));
            thread::Builder::new().name("broker-sync".into()).spawn(help).map_err(Error::Thread)?;
        }
        Ok(Self(queue))
    }

    /// The outcome of each write, once all are durable or have failed.
    pub fn wait_all<'a>(&self, writes: impl Iterator<Item = &'a Write> + Clone) -> Vec<Result<(), Failure>> {
        for write in writes.clone().skip(1) {
            // With the queue full, this thread does the sync itself below.
            self.0.try_send(write.clone()).ok();
        }
        writes.map(|(partition, receipt)| partition.wait_durable(*receipt)).collect()
    }
}

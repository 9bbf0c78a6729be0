//! A pool of threads that sync logs, for requests that have written to several partitions.

use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, Sender};

use crate::Error;
use crate::api_error::ApiError;
use crate::partition::{HostedPartition, SyncPoint};

const THREADS: usize = 8;

/// An append that may not be durable yet.
#[derive(Clone)]
pub(crate) struct PendingWrite {
    pub partition: Arc<HostedPartition>,
    pub sync_point: SyncPoint,
}

impl PendingWrite {
    fn wait(&self) -> Result<(), ApiError> {
        self.partition.wait_durable(self.sync_point)
    }
}

/// Syncs several partitions at once, so that a slow disk costs a request one wait, not many.
/// Its threads end when it is dropped.
pub(crate) struct Syncer(Sender<PendingWrite>);

impl Syncer {
    pub fn start() -> Result<Self, Error> {
        let (queue, writes) = crossbeam_channel::bounded::<PendingWrite>(1024);
        for _ in 0..THREADS {
            let writes = writes.clone();

            thread::Builder::new()
                .name("broker-sync".into())
                .spawn(move || sync_each(writes))
                .map_err(Error::Thread)?;
        }
        Ok(Self(queue))
    }

    /// The result of each write, once all are durable or have failed.
    pub fn wait_all<'a>(
        &self,
        writes: impl Iterator<Item = &'a PendingWrite> + Clone,
    ) -> Vec<Result<(), ApiError>> {
        for write in writes.clone().skip(1) {
            // With the queue full, this thread does the sync itself below.
            self.0.try_send(write.clone()).ok();
        }
        writes.map(PendingWrite::wait).collect()
    }
}

fn sync_each(writes: Receiver<PendingWrite>) {
    for write in writes {
        // The thread that made the write waits for it too, and reports any error.
        write.wait().ok();
    }
}

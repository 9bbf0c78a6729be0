//! Reads a fixed set of partitions from given offsets.
//!
//! On the I/O thread, the `router` finds each partition's broker, and a `poller` for each broker
//! fetches. They keep their place in the `cursors`, and leave whole responses in the `inbox`. The
//! caller's thread checks and unpacks those (`unpack`).

mod cursors;
mod inbox;
mod poller;
mod router;
#[cfg(test)]
mod tests;
mod unpack;

use std::sync::Arc;
use std::time::Duration;

use offtake_core::{Batch, Partition};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::cursors::Cursors;
use self::inbox::Inbox;
use self::unpack::Unpacker;
pub use self::unpack::unpack_for_fuzzing;
use crate::{Client, Error, ReadError};

/// Errors that last less long than this are part of any leader's move.
const REPORT_ERRORS_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct PartitionStart {
    pub partition: Partition,
    /// Empty if it is unknown.
    pub topic_id: String,
    pub offset: i64,
    /// That of the record before `offset`. It shows whether the log has been truncated since.
    pub leader_epoch: i32,
    /// Reading stops before this offset.
    pub end: i64,
}

/// What a fetcher shares with its tasks.
struct Shared {
    client: Client,
    committed_only: bool,
    /// What one fetch asks for, if the user has chosen that.
    fetch_bytes: Option<usize>,
    cursors: Mutex<Cursors>,
    inbox: Inbox,
    /// Has the router look again.
    reroute: Notify,
    /// Tells the pollers that partitions have moved.
    routes: watch::Sender<()>,
}

pub struct Fetcher {
    shared: Arc<Shared>,
    unpacker: Unpacker,
    /// It owns the pollers.
    router: JoinHandle<()>,
}

impl Fetcher {
    /// Begins to fetch. A partition's slot is its index in `starts`. Responses, under way or
    /// waiting to be read, take at most `memory_bytes`, but a broker always sends one whole batch.
    pub fn new(
        client: &Client,
        starts: &[PartitionStart],
        committed_only: bool,
        memory_bytes: usize,
        fetch_bytes: Option<usize>,
    ) -> Self {
        let settings = &client.cluster.connector.settings;
        let queue_bytes = settings.number("queued.max.messages.kbytes");
        let shared = Arc::new(Shared {
            client: client.clone(),
            committed_only,
            fetch_bytes: settings.number("fetch.max.bytes").or(fetch_bytes),
            cursors: Mutex::new(Cursors::new(starts, committed_only)),
            inbox: Inbox::new(queue_bytes.map_or(memory_bytes, |kibibytes| kibibytes << 10)),
            reroute: Notify::new(),
            routes: watch::Sender::new(()),
        });
        let routing = router::route(shared.clone()).in_current_span();
        Self {
            router: client.runtime.spawn(routing),
            unpacker: Unpacker::new(starts),
            shared,
        }
    }

    /// Adds records to `batch` until it is full or a response is used up. It waits up to `wait` if
    /// none is at hand. After an error, the fetcher is of no more use.
    pub fn read(
        &mut self,
        batch: &mut Batch,
        is_full: impl Fn(&Batch) -> bool,
        wait: Duration,
    ) -> Result<(), ReadError> {
        if self.unpacker.is_empty() {
            match self.shared.inbox.next(wait) {
                Some(response) => self.unpacker.begin(response?),
                None => return Ok(()),
            }
        }
        self.unpacker.unpack(batch, is_full)?;
        if self.unpacker.is_empty() {
            self.shared.inbox.release_taken();
        }
        Ok(())
    }

    /// Whether it has stopped fetching by a fault in Offtake.
    pub fn has_crashed(&self) -> bool {
        self.router.is_finished()
    }

    /// Whether every partition has been read to its `end`.
    pub fn is_finished(&self) -> bool {
        self.unpacker.is_finished()
    }

    /// The offsets that are left to read, as far as they are known.
    pub fn unread(&self) -> u64 {
        let cursors = self.shared.cursors.lock();
        let left = |(end, next): (i64, i64)| end.saturating_sub(next).max(0) as u64;
        let each = cursors.ends().zip(self.unpacker.offsets()).map(left);
        each.fold(0, u64::saturating_add)
    }

    /// A partition that has been failing for some time, and its latest error. It is still tried.
    pub fn lasting_error(&self) -> Option<(Partition, Error)> {
        self.shared.cursors.lock().error_since(REPORT_ERRORS_AFTER)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.router.abort();
    }
}

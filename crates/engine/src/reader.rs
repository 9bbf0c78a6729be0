//! Reads the source into chunks, and decides where a batch closes.

use std::time::{Duration, Instant};

use offtake_core::{Batch, FatalError, Limits};

use crate::budget::{Budget, Size};
use crate::{PollLimit, PollStatus, Source, Stop};

/// A batch is handed on in chunks, so that it is encoded while it is still being read and still in the cache.
const CHUNK_BYTES: usize = 256 << 10;
const IDLE_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Chunk {
    pub batch: Batch,
    pub size: Size,
    pub closes_batch: bool,
}

/// The most that one commit holds, and the most that is in flight.
pub(crate) fn commit_and_flight_limits(limits: &Limits) -> (Size, Size) {
    // A record is held twice, raw and encoded. One commit takes half of what is left, so that the next can fill.
    let flight =
        Size { records: limits.buffer_records.unwrap_or(usize::MAX), bytes: (limits.engine_bytes() / 2).max(1) };
    (Size { records: limits.batch_records, bytes: limits.batch_bytes.min(flight.bytes.div_ceil(2)) }, flight)
}

/// Reads until the supply ends or nobody wants more, and returns the last state of the supply.
pub(crate) fn read(
    source: &mut dyn Source,
    limits: &Limits,
    budget: &Budget,
    stop: &Stop,
    mut hand_on: impl FnMut(Chunk),
) -> Result<PollStatus, FatalError> {
    let (most, _) = commit_and_flight_limits(limits);
    let mut batch = Batch::default();
    let mut open = Size::default();
    let mut closes_at: Option<Instant> = None;
    loop {
        let may_read = if closes_at.is_none() { budget.wait_to_open() } else { budget.wait_to_grow(open) };
        if !may_read {
            return Ok(PollStatus::Flowing);
        }
        let room = PollLimit { records: most.records - open.records, bytes: CHUNK_BYTES.min(most.bytes - open.bytes) };
        let wait = closes_at.map_or(IDLE_WAIT, |at| at.saturating_duration_since(Instant::now()).min(IDLE_WAIT));
        let poll_status = source.read(&mut batch, room, wait);
        let is_last = poll_status != Ok(PollStatus::Flowing) || stop.is_requested();
        if !batch.is_empty() {
            closes_at.get_or_insert_with(|| Instant::now() + limits.batch_wait);
        }

        let size = Size { records: batch.len(), bytes: batch.bytes() };
        let closes_batch = closes_at.is_some_and(|at| {
            is_last
                || Instant::now() >= at
                || open.records + size.records >= most.records
                || open.bytes + size.bytes >= most.bytes
        });
        if closes_batch || room.is_filled_by(&batch) {
            let next = batch.sized_alike();
            let mut batch = std::mem::replace(&mut batch, next);
            batch.trim();
            budget.take(size);
            open += size;
            hand_on(Chunk { batch, size, closes_batch });
        }
        if closes_batch {
            (open, closes_at) = (Size::default(), None);
        }
        if is_last {
            return poll_status;
        }
    }
}

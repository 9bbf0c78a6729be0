//! Reads the source into chunks, and decides where a batch closes.

use std::time::{Duration, Instant};

use offtake_core::{Batch, FatalError, Limits};

use crate::budget::{Budget, Size};
use crate::{Clock, PollLimit, PollStatus, Source, Stop};

/// A batch is handed on in chunks, so that it is encoded while it is still being read and still in
/// the cache.
const CHUNK_BYTES: usize = 256 << 10;
const IDLE_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Chunk {
    pub batch: Batch,
    pub size: Size,
    pub closes_batch: bool,
}

/// How much may be read and not yet released.
pub(crate) fn max_in_flight(limits: &Limits) -> Size {
    // A record is held twice, raw and encoded.
    Size {
        records: limits.buffer_records.unwrap_or(usize::MAX),
        bytes: (limits.engine_bytes() / 2).max(1),
    }
}

/// A batch takes at most half of the budget, so that the next can fill while it is written.
pub(crate) fn max_batch(limits: &Limits) -> Size {
    Size {
        records: limits.batch_records,
        bytes: limits
            .batch_bytes
            .min(max_in_flight(limits).bytes.div_ceil(2)),
    }
}

/// Reads until the source changes or is finished, or nobody wants more. Returns what the source
/// said last.
pub(crate) fn read(
    source: &mut dyn Source,
    limits: &Limits,
    budget: &Budget,
    stop: &Stop,
    clock: &dyn Clock,
    mut hand_on: impl FnMut(Chunk),
) -> Result<PollStatus, FatalError> {
    let max = max_batch(limits);
    let mut chunk = Batch::default();
    // What has been handed on of the batch that is being read, and when that batch closes. It has
    // no deadline while empty.
    let mut open = Size::default();
    let mut deadline: Option<Instant> = None;
    loop {
        match deadline {
            None => budget.wait_to_open(),
            Some(_) => budget.wait_to_grow(open),
        }
        if budget.is_closed() {
            return Ok(PollStatus::Flowing);
        }
        let limit = PollLimit {
            records: max.records - open.records,
            bytes: CHUNK_BYTES.min(max.bytes - open.bytes),
        };
        let wait = deadline.map_or(IDLE_WAIT, |at| {
            at.saturating_duration_since(clock.now()).min(IDLE_WAIT)
        });
        let polled = source.read(&mut chunk, limit, wait);
        let is_last = polled != Ok(PollStatus::Flowing) || stop.is_requested();
        if deadline.is_none() && !chunk.is_empty() {
            deadline = Some(clock.now() + limits.batch_wait);
        }

        let size = Size {
            records: chunk.len(),
            bytes: chunk.bytes(),
        };
        let closes_batch =
            deadline.is_some_and(|at| is_last || clock.now() >= at || (open + size).reaches(max));
        if closes_batch || limit.is_filled_by(&chunk) {
            let next = chunk.sized_alike();
            let mut batch = std::mem::replace(&mut chunk, next);
            batch.trim();
            budget.take(size);
            open = open + size;
            hand_on(Chunk {
                batch,
                size,
                closes_batch,
            });
        }
        if closes_batch {
            open = Size::default();
            deadline = None;
        }
        if is_last {
            return polled;
        }
    }
}

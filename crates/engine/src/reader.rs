//! Reads the source into chunks, and decides where a batch closes.

use std::time::{Duration, Instant};

use offtake_core::{Batch, FatalError, Limits};

use crate::budget::{Budget, Size};
use crate::{Clock, PollLimit, PollStatus, Source, Stop};

const WAIT: Duration = Duration::from_millis(200);
/// Hundreds of pipelines may be idle, and each time that one wakes up costs something.
const WAIT_WHILE_IDLE: Duration = Duration::from_millis(750);
const EMPTY_READS_UNTIL_IDLE: u32 = 10;

pub(crate) struct Chunk {
    pub batch: Batch,
    pub size: Size,
    pub closes_batch: bool,
}

/// Reads until the source changes or is finished, or nobody wants more. Returns what the source
/// said last.
pub(crate) fn read(
    source: &mut dyn Source,
    limits: &Limits,
    budget: &Budget,
    stop: &Stop,
    clock: &dyn Clock,
    mut hand_on: impl FnMut(Chunk) -> Result<(), FatalError>,
) -> Result<PollStatus, FatalError> {
    let mut chunk = Batch::default();
    // What has been handed on of the batch that is being read, and when that batch closes. It has
    // no deadline while empty.
    let mut open = Size::default();
    let mut deadline: Option<Instant> = None;
    let mut empty_reads: u32 = 0;
    loop {
        match deadline {
            None => budget.wait_to_open(),
            Some(_) => budget.wait_to_grow(open),
        }
        if budget.is_closed() {
            return Ok(PollStatus::Flowing);
        }
        let max = budget.max_batch();
        let limit = PollLimit {
            records: max.records.saturating_sub(open.records).max(1),
            bytes: budget.chunk_bytes().min(max.bytes - open.bytes),
        };
        let wait = match deadline {
            Some(at) => at.saturating_duration_since(clock.now()).min(WAIT),
            None if empty_reads < EMPTY_READS_UNTIL_IDLE => WAIT,
            None => WAIT_WHILE_IDLE,
        };
        let polled = source.read(&mut chunk, limit, wait);
        empty_reads = if chunk.is_empty() {
            empty_reads.saturating_add(1)
        } else {
            0
        };
        let is_last = polled != Ok(PollStatus::Flowing) || stop.is_requested();
        if deadline.is_none() && !chunk.is_empty() {
            deadline = Some(clock.now() + limits.batch_wait);
        }

        let size = budget.estimate(chunk.len(), chunk.bytes());
        let is_full = (open + size).reaches(max) || budget.is_full();
        let closes_batch = deadline.is_some_and(|at| is_last || is_full || clock.now() >= at);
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
            })?;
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

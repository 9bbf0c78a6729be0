//! The threads of one session: a reader, and the caller, who commits. Between them, workers run the
//! steps and encode.
//!
//! Workers finish chunks in any order. So for each chunk, the reader also sends the committer a
//! ticket, and the committer redeems the tickets in reading order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use offtake_core::FatalError;

use crate::backoff::SessionEnd;
use crate::budget::{Budget, Size};
use crate::chunk::EncodedChunk;
use crate::committer::Committer;
use crate::processing::Chain;
use crate::reader::{self, Chunk};
use crate::workers::{Work, WorkerResult, Workers};
use crate::{PollStatus, Source, WorkerPools};

const TICK: Duration = Duration::from_millis(100);
const TICK_WHILE_IDLE: Duration = Duration::from_secs(1);
const EMPTY_TICKS_UNTIL_IDLE: u32 = 20;
/// Behind a slow step, what is ready is committed after this long, though its batch is not whole.
const MAX_WAIT_FOR_STEPS: Duration = Duration::from_millis(500);

/// A chunk for the committer, which gets its encoding here once a worker is done.
struct Ticket {
    size: Size,
    closes_batch: bool,
    result: Receiver<WorkerResult>,
}

/// Wakes the reader however the committer ends, a panic included.
struct CloseOnDrop<'a>(&'a Budget);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Moves records until the source changes or is finished, a stop is requested or the committer ends
/// the session.
pub(crate) fn move_records(
    source: &mut dyn Source,
    committer: &mut Committer<'_>,
    chain: Chain,
    pools: &WorkerPools,
) -> Result<PollStatus, SessionEnd> {
    let Committer {
        encoder,
        budget,
        limits,
        status,
        stop,
        clock,
        ..
    } = *committer;
    let has_steps = !chain.is_empty();
    let work = Work {
        chain,
        encoder: encoder.clone(),
        budget: budget.clone(),
        stop: stop.clone(),
    };
    let mut workers = Workers::new(work, limits, pools);
    let (ticket_sender, tickets) = unbounded();
    let (span, is_interrupted) = (&tracing::Span::current(), &AtomicBool::new(false));

    let ended = std::thread::scope(|scope| {
        let workers = &mut workers;
        let mut hand_on = move |chunk: Chunk| {
            status.update(|snapshot| snapshot.in_flight += chunk.size.records as u64);
            let _ = ticket_sender.send(Ticket {
                size: chunk.size,
                closes_batch: chunk.closes_batch,
                result: workers.encode(chunk.batch, chunk.size)?,
            });
            Ok(())
        };
        let read = move || {
            let _entered = span.enter();
            let polled = reader::read(source, limits, budget, stop, clock, &mut hand_on);
            is_interrupted.store(polled != Ok(PollStatus::Finished), Ordering::Release);
            polled
        };
        let reader = std::thread::Builder::new().name("read".into());
        let reader = reader
            .spawn_scoped(scope, read)
            .map_err(|error| FatalError::failed(format!("cannot start a thread: {error}")))?;
        let committed = {
            let _closer = CloseOnDrop(budget);
            let mut collector = Collector {
                tickets,
                put_back: None,
                size: Size::default(),
                end: None,
                has_steps,
            };
            commit_in_order(committer, &mut collector, budget, is_interrupted)
        };
        let polled = reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        committed?;
        Ok(polled?)
    });
    status.update(|snapshot| snapshot.in_flight = 0);
    ended
}

/// `is_interrupted` is set once the reader has ended before the source was finished.
fn commit_in_order(
    committer: &mut Committer<'_>,
    collector: &mut Collector,
    budget: &Budget,
    is_interrupted: &AtomicBool,
) -> Result<(), SessionEnd> {
    while let Some(chunks) = collector.next_batch(committer)? {
        let mut read_since = || {
            let ready = collector.ready_chunks();
            if !ready.is_empty() {
                return Ok(ready);
            }
            match collector.end.take() {
                Some(end) => Err(end),
                None if is_interrupted.load(Ordering::Acquire) => Err(SessionEnd::Restart),
                None => Ok(Vec::new()),
            }
        };
        if !chunks.is_empty() {
            committer.deliver(chunks, &mut read_since)?;
        }
        budget.give_back(std::mem::take(&mut collector.size));
        if let Some(end) = collector.end.take() {
            // What came before the chunk that failed is good.
            committer.commit_open()?;
            return Err(end);
        }
        committer.tick()?;
    }
    committer.commit_open()
}

/// Puts encoded chunks back into reading order, and together into batches.
struct Collector {
    tickets: Receiver<Ticket>,
    /// The next ticket, if it has been looked at already.
    put_back: Option<Ticket>,
    /// Of the chunks that have been handed out, and still count against the budget.
    size: Size,
    /// Set when a worker has failed. No later chunk is handed out.
    end: Option<SessionEnd>,
    has_steps: bool,
}

impl Collector {
    /// Waits for a batch, and lets the committer tick meanwhile. `None` once the reader has ended
    /// and all is handed out.
    fn next_batch(
        &mut self,
        committer: &mut Committer<'_>,
    ) -> Result<Option<Vec<EncodedChunk>>, SessionEnd> {
        let mut chunks = Vec::new();
        let mut is_closed = false;
        let mut waited_for_workers = Duration::ZERO;
        let mut empty_ticks: u32 = 0;
        while self.end.is_none() {
            let wait = if is_closed {
                Duration::ZERO
            } else if empty_ticks < EMPTY_TICKS_UNTIL_IDLE || committer.transaction.is_some() {
                TICK
            } else {
                TICK_WHILE_IDLE
            };
            let ticket = match self.next_ticket(wait) {
                Ok(ticket) => ticket,
                Err(RecvTimeoutError::Disconnected) if chunks.is_empty() => return Ok(None),
                Err(RecvTimeoutError::Timeout) if !is_closed => {
                    empty_ticks = empty_ticks.saturating_add(1);
                    committer.tick()?;
                    continue;
                }
                Err(_) => break,
            };
            // Batches that wait behind a closed one are merged into it, as far as they fit.
            let max = committer.budget.max_batch();
            let is_full = is_closed && !(self.size + ticket.size).fits_into(max);
            let is_late =
                self.has_steps && !chunks.is_empty() && waited_for_workers >= MAX_WAIT_FOR_STEPS;
            if is_full || is_late {
                self.put_back = Some(ticket);
                break;
            }
            let asked_at = committer.clock.now();
            let closes_batch = ticket.closes_batch;
            if let Some(chunk) = self.redeem(ticket, TICK) {
                chunks.push(chunk);
                is_closed |= closes_batch;
            } else if self.end.is_none() {
                committer.tick()?;
            }
            waited_for_workers += committer.clock.since(asked_at);
        }
        Ok(Some(chunks))
    }

    /// The next chunks, as far as they can be had without waiting.
    fn ready_chunks(&mut self) -> Vec<EncodedChunk> {
        let mut chunks = Vec::new();
        while self.end.is_none() {
            let Ok(ticket) = self.next_ticket(Duration::ZERO) else {
                break;
            };
            let Some(chunk) = self.redeem(ticket, Duration::ZERO) else {
                break;
            };
            chunks.push(chunk);
        }
        chunks
    }

    fn next_ticket(&mut self, wait: Duration) -> Result<Ticket, RecvTimeoutError> {
        match self.put_back.take() {
            Some(ticket) => Ok(ticket),
            None => self.tickets.recv_timeout(wait),
        }
    }

    /// `None` if the worker has failed, or is not done within `wait`. Then the ticket comes again.
    fn redeem(&mut self, ticket: Ticket, wait: Duration) -> Option<EncodedChunk> {
        match ticket.result.recv_timeout(wait) {
            Ok(Ok(chunk)) => {
                let memory = chunk.memory();
                self.size = self.size
                    + Size {
                        memory,
                        ..ticket.size
                    };
                return Some(chunk);
            }
            Ok(Err(end)) => self.end = Some(end),
            Err(RecvTimeoutError::Disconnected) => {
                self.end = Some(
                    FatalError::failed("a worker died; nothing that it held was committed").into(),
                );
            }
            Err(RecvTimeoutError::Timeout) => self.put_back = Some(ticket),
        }
        None
    }
}

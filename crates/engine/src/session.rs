//! The threads of one session: a reader, workers that run the steps and encode, and the caller, who
//! commits.
//!
//! Workers finish chunks in any order. So for each chunk, the reader also sends the committer a
//! ticket, and the committer redeems the tickets in reading order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use offtake_core::{Batch, FatalError, Limits, WorkerQueues};

use crate::backoff::SessionEnd;
use crate::budget::{Budget, Size};
use crate::chunk::{CurrentEncoder, EncodedChunk, Records};
use crate::committer::Committer;
use crate::processing::Chain;
use crate::reader::{self, Chunk, max_batch, max_in_flight};
use crate::{PollStatus, Source, Stop};

const TICK: Duration = Duration::from_millis(100);
/// Behind a slow step, what is ready is committed after this long, though its batch is not whole.
const MAX_WAIT_FOR_STEPS: Duration = Duration::from_millis(500);
const WORKER_STACK_BYTES: usize = 2 << 20;
/// For a jq filter that recurses. Only what is used of it takes memory.
const WORKER_STACK_BYTES_WITH_STEPS: usize = 256 << 20;

type WorkerResult = Result<EncodedChunk, SessionEnd>;

/// A chunk for a worker.
struct Job {
    /// Its place in the reading order.
    number: u64,
    batch: Batch,
    result: Sender<WorkerResult>,
}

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
    chain: &Chain<'_>,
    limits: &Limits,
) -> Result<PollStatus, SessionEnd> {
    let Committer {
        encoder,
        status,
        stop,
        clock,
        ..
    } = *committer;
    let budget = &Budget::new(max_in_flight(limits));
    let span = &tracing::Span::current();
    let queue_count = if limits.worker_queues == WorkerQueues::Separate {
        limits.workers
    } else {
        1
    };
    let (job_senders, job_queues): (Vec<_>, Vec<_>) = (0..queue_count).map(|_| unbounded()).unzip();
    let (ticket_sender, tickets) = unbounded();
    let is_interrupted = &AtomicBool::new(false);

    let ended = std::thread::scope(|scope| {
        let stack_bytes = if chain.is_empty() {
            WORKER_STACK_BYTES
        } else {
            WORKER_STACK_BYTES_WITH_STEPS
        };
        for jobs in job_queues.iter().cycle().take(limits.workers) {
            let worker = move || span.in_scope(|| work(jobs, chain, encoder, budget, stop));
            if let Err(error) = std::thread::Builder::new()
                .stack_size(stack_bytes)
                .spawn_scoped(scope, worker)
            {
                drop(job_senders);
                return Err(FatalError::failed(format!(
                    "cannot start a thread: {error}. Lower `workers`"
                ))
                .into());
            }
        }
        let reader = scope.spawn(move || {
            let _entered = span.enter();
            let mut number = 0;
            let polled = reader::read(
                source,
                limits,
                budget,
                stop,
                clock,
                |Chunk {
                     batch,
                     size,
                     closes_batch,
                 }| {
                    let (sender, receiver) = bounded(1);
                    status.update(|snapshot| snapshot.in_flight += size.records as u64);
                    let _ = job_senders[number as usize % queue_count].send(Job {
                        number,
                        batch,
                        result: sender,
                    });
                    let _ = ticket_sender.send(Ticket {
                        size,
                        closes_batch,
                        result: receiver,
                    });
                    number += 1;
                },
            );
            is_interrupted.store(polled != Ok(PollStatus::Finished), Ordering::Release);
            polled
        });
        let committed = {
            let _closer = CloseOnDrop(budget);
            let (max, has_steps) = (max_batch(limits), !chain.is_empty());
            let mut collector = Collector {
                tickets,
                put_back: None,
                size: Size::default(),
                end: None,
                max,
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

fn work(
    jobs: &Receiver<Job>,
    chain: &Chain<'_>,
    encoder: &CurrentEncoder,
    budget: &Budget,
    stop: &Stop,
) {
    for Job {
        number,
        batch,
        result,
    } in jobs
    {
        // Steps may be slow, so on a stop what they have not begun is left to the next run.
        if budget.is_closed() || (!chain.is_empty() && stop.is_requested()) {
            chain.skip(number);
            let _ = result.send(Err(SessionEnd::Abandon));
            continue;
        }
        let encode = || {
            let processed = chain.run(number, &batch)?;
            let records = Records::new(batch, processed);
            Ok(EncodedChunk::new(records, encoder.get()))
        };
        // The worker has to live on, since the steps wait for each chunk in its queue. The
        // committer learns of a panic when `result` is dropped.
        if let Ok(encoded) = catch_unwind(AssertUnwindSafe(encode)) {
            let _ = result.send(encoded);
        }
    }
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
    max: Size,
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
        while self.end.is_none() {
            let ticket = match self.next_ticket(if is_closed { Duration::ZERO } else { TICK }) {
                Ok(ticket) => ticket,
                Err(RecvTimeoutError::Disconnected) if chunks.is_empty() => return Ok(None),
                Err(RecvTimeoutError::Timeout) if !is_closed => {
                    committer.tick()?;
                    continue;
                }
                Err(_) => break,
            };
            // Batches that wait behind a closed one are merged into it, as far as they fit.
            let is_full = is_closed && !(self.size + ticket.size).fits_into(self.max);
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
                self.size = self.size + ticket.size;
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

//! One session's threads: a reader, workers that encode, and the caller, who commits in reading order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded, unbounded};
use offtake_core::{Batch, FatalError, Limits, WorkerQueues};

use crate::budget::{Budget, Size};
use crate::committer::{Committer, SessionEnd};
use crate::encoded::{Encoded, Records};
use crate::processing::Chain;
use crate::reader::{self, Chunk, commit_and_flight_limits};
use crate::{Encoder, PollStatus, Sink, Source, Status, Stop};

const TICK: Duration = Duration::from_millis(100);
/// Behind a slow step, what is ready is committed after this long, though its batch is not whole.
const MAX_WAIT_FOR_STEPS: Duration = Duration::from_millis(500);
/// For a jq filter that recurses. Only what is used of it takes memory.
const WORKER_STACK: usize = 256 << 20;

/// A chunk's place in the reading order, and its encoding once a worker is done.
struct Ticket<E: Encoder> {
    size: Size,
    closes_batch: bool,
    encoded: Receiver<Result<Encoded<E>, SessionEnd>>,
}

/// Wakes the reader however the committer ends, a panic included.
struct CloseOnDrop<'a>(&'a Budget);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Moves records until the supply ends, a stop is requested or the committer halts.
pub(crate) fn flow<S: Sink>(
    source: &mut dyn Source,
    committer: &mut Committer<'_, S>,
    chain: &Chain<'_>,
    limits: &Limits,
    status: &Status,
    stop: &Stop,
) -> Result<PollStatus, SessionEnd> {
    let (most, flight) = commit_and_flight_limits(limits);
    let budget = &Budget::new(flight);
    let encoder = committer.encoder;
    let span = &tracing::Span::current();
    let queue_count = if limits.worker_queues == WorkerQueues::Separate { limits.workers } else { 1 };
    let (job_senders, queues): (Vec<_>, Vec<_>) =
        (0..queue_count).map(|_| unbounded::<(u64, Batch, crossbeam_channel::Sender<_>)>()).unzip();
    let (ticket_sender, tickets) = unbounded();
    let is_interrupted = &AtomicBool::new(false);

    let ended = std::thread::scope(|scope| {
        for jobs in queues.iter().cycle().take(limits.workers) {
            let jobs = jobs.clone();
            let work = move || {
                let _entered = span.enter();
                for (number, batch, done) in jobs {
                    // Steps may be slow, so on a stop what they have not begun is left to the next run.
                    let _ = done.send(if budget.is_closed() || (!chain.is_empty() && stop.is_requested()) {
                        chain.skip(number);
                        Err(SessionEnd::Abandon)
                    } else {
                        let processed = chain.run(number, &batch).map_err(SessionEnd::Fail);
                        processed.map(|processed| Encoded::new(Records::new(batch, processed), encoder.get()))
                    });
                }
            };
            if let Err(error) = std::thread::Builder::new()
                .stack_size(if chain.is_empty() { 2 << 20 } else { WORKER_STACK })
                .spawn_scoped(scope, work)
            {
                drop(job_senders);
                return Err(FatalError::failed(format!("cannot start a thread: {error}. Lower `workers`")).into());
            }
        }
        let reader = scope.spawn(move || {
            let _entered = span.enter();
            let mut count = 0;
            let read = reader::read(source, limits, budget, stop, |Chunk { batch, size, closes_batch }| {
                let (done, encoded) = bounded(1);
                status.update(|snapshot| snapshot.in_flight += size.records as u64);
                let _ = job_senders[count as usize % queue_count].send((count, batch, done));
                count += 1;
                let _ = ticket_sender.send(Ticket { size, closes_batch, encoded });
            });
            is_interrupted.store(!matches!(read, Ok(PollStatus::Finished)), Ordering::Release);
            read
        });
        let committed = {
            let _closer = CloseOnDrop(budget);
            commit_in_order(committer, &tickets, is_interrupted, most, |size| budget.give_back(size))
        };
        let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        committed?;
        Ok(read?)
    });
    status.update(|snapshot| snapshot.in_flight = 0);
    ended
}

fn commit_in_order<S: Sink>(
    committer: &mut Committer<'_, S>,
    tickets: &Receiver<Ticket<S::Encoder>>,
    is_interrupted: &AtomicBool,
    most: Size,
    on_committed: impl Fn(Size),
) -> Result<(), SessionEnd> {
    let mut left_over = None;
    loop {
        let (mut parts, mut size) = (Vec::new(), Size::default());
        let (mut is_closed, mut waited) = (false, Duration::ZERO);
        let mut end = None;
        while end.is_none() {
            let ticket = match left_over.take() {
                Some(ticket) => ticket,
                None => match tickets.recv_timeout(if is_closed { Duration::ZERO } else { TICK }) {
                    Ok(ticket) => ticket,
                    Err(RecvTimeoutError::Disconnected) if parts.is_empty() => return Ok(()),
                    Err(RecvTimeoutError::Timeout) if !is_closed => {
                        committer.tick()?;
                        continue;
                    }
                    Err(_) => break,
                },
            };
            // Batches that wait behind a closed one are merged into it, as far as they fit.
            let is_full = is_closed
                && (size.records + ticket.size.records > most.records || size.bytes + ticket.size.bytes > most.bytes);
            if is_full || (committer.has_steps && !parts.is_empty() && waited >= MAX_WAIT_FOR_STEPS) {
                left_over = Some(ticket);
                break;
            }
            let asked_at = Instant::now();
            match ticket.encoded.recv_timeout(TICK) {
                Ok(Ok(encoded)) => {
                    parts.push(encoded);
                    size += ticket.size;
                    is_closed |= ticket.closes_batch;
                }
                Ok(Err(ended)) => end = Some(ended),
                Err(RecvTimeoutError::Disconnected) => {
                    end = Some(FatalError::failed("a worker died; nothing that it held was committed").into())
                }
                Err(RecvTimeoutError::Timeout) => {
                    left_over = Some(ticket);
                    committer.tick()?;
                }
            }
            waited += asked_at.elapsed();
        }
        if !parts.is_empty() {
            let more = || {
                let mut more = Vec::new();
                while end.is_none()
                    && let Some(ticket) = left_over.take().or_else(|| tickets.try_recv().ok())
                {
                    match ticket.encoded.try_recv() {
                        Ok(Ok(encoded)) => {
                            more.push(encoded);
                            size += ticket.size;
                        }
                        Ok(Err(ended)) => end = Some(ended),
                        Err(_) => {
                            left_over = Some(ticket);
                            break;
                        }
                    }
                }
                (!more.is_empty() || !is_interrupted.load(Ordering::Acquire)).then_some(more)
            };
            committer.commit(parts, more)?;
        }
        on_committed(size);
        end.map_or_else(|| committer.tick(), Err)?;
    }
}

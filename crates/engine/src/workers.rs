//! A session's workers. They are places in a pool of threads, taken while there are chunks to
//! encode.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use offtake_core::{Batch, FatalError, Limits, WorkerQueues};
use parking_lot::Mutex;

use crate::backoff::SessionEnd;
use crate::budget::{Budget, Size};
use crate::chunk::{CurrentEncoder, EncodedChunk, Records};
use crate::processing::Chain;
use crate::{Stop, ThreadPool, Turn, WorkerPools};

pub(crate) type WorkerResult = Result<EncodedChunk, SessionEnd>;

/// What every worker of a session needs.
pub(crate) struct Work {
    pub chain: Chain,
    pub encoder: Arc<CurrentEncoder>,
    pub budget: Arc<Budget>,
    pub stop: Stop,
}

struct Job {
    /// Its chunk's place in the reading order.
    number: u64,
    batch: Batch,
    estimate: Size,
    result: Sender<WorkerResult>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// How many workers it has in the pool.
    workers: usize,
}

/// The fields drop in this order.
struct Shared {
    work: Work,
    queues: Vec<Mutex<Queue>>,
    span: tracing::Span,
    _in_use: Sender<()>,
}

/// Dropping it waits until the pool holds nothing of the session.
pub(crate) struct Workers {
    shared: Arc<Shared>,
    pool: ThreadPool,
    workers_per_queue: usize,
    next_number: u64,
    _waits: WaitOnDrop,
}

struct WaitOnDrop(Receiver<()>);

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        let _ = self.0.recv();
    }
}

impl Workers {
    pub fn new(work: Work, limits: &Limits, pools: &WorkerPools) -> Self {
        let (queues, workers_per_queue) = match limits.worker_queues {
            WorkerQueues::Shared => (1, limits.workers),
            WorkerQueues::Separate => (limits.workers, 1),
        };
        let pool = if work.chain.is_empty() {
            pools.encoding.clone()
        } else {
            pools.steps.clone()
        };
        let (in_use, released) = bounded(0);
        let shared = Shared {
            work,
            queues: (0..queues).map(|_| Mutex::default()).collect(),
            span: tracing::Span::current(),
            _in_use: in_use,
        };
        Self {
            shared: Arc::new(shared),
            pool,
            workers_per_queue,
            next_number: 0,
            _waits: WaitOnDrop(released),
        }
    }

    /// Takes the next chunk, which counts against the budget with `estimate`. The receiver is
    /// disconnected if its worker panics.
    pub fn encode(
        &mut self,
        batch: Batch,
        estimate: Size,
    ) -> Result<Receiver<WorkerResult>, FatalError> {
        let index = self.next_number as usize % self.shared.queues.len();
        let mut queue = self.shared.queues[index].lock();
        if queue.workers < self.workers_per_queue {
            let shared = self.shared.clone();
            let started = self.pool.run(move || shared.take_turn(index));
            started.map_err(|error| {
                FatalError::failed(format!("cannot start a thread: {error}. Lower `workers`"))
            })?;
            queue.workers += 1;
        }
        let (result, receiver) = bounded(1);
        queue.jobs.push_back(Job {
            number: self.next_number,
            batch,
            estimate,
            result,
        });
        self.next_number += 1;
        Ok(receiver)
    }
}

impl Shared {
    fn take_turn(&self, index: usize) -> Turn {
        let mut queue = self.queues[index].lock();
        let Some(job) = queue.jobs.pop_front() else {
            queue.workers -= 1;
            return Turn::Done;
        };
        drop(queue);
        let _entered = self.span.enter();
        // The worker has to live on, since the steps wait for each chunk in its queue.
        let done = catch_unwind(AssertUnwindSafe(|| self.work.encode(job.number, job.batch)));
        let memory = match &done {
            Ok(Ok(chunk)) => chunk.memory(),
            _ => job.estimate.memory,
        };
        self.work.budget.correct(job.estimate, memory);
        if let Ok(result) = done {
            let _ = job.result.send(result);
        }
        Turn::Again
    }
}

impl Work {
    fn encode(&self, number: u64, batch: Batch) -> WorkerResult {
        // Steps may be slow, so on a stop what they have not begun is left to the next run.
        if self.budget.is_closed() || (!self.chain.is_empty() && self.stop.is_requested()) {
            self.chain.skip(number);
            return Err(SessionEnd::Abandon);
        }
        let processed = self.chain.run(number, &batch)?;
        let records = Records::new(batch, processed);
        Ok(EncodedChunk::new(records, self.encoder.get()))
    }
}

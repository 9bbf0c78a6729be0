//! Threads that all pipelines of a process share. They are started when there is work, and end when
//! there has been none for a while.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

const KEEP_IDLE: Duration = Duration::from_secs(5);
const STACK_BYTES: usize = 2 << 20;
/// For a jq filter that recurses. Only what is used of it takes memory.
const STACK_BYTES_FOR_STEPS: usize = 256 << 20;

/// What a task wants after a turn.
#[derive(PartialEq)]
pub enum Turn {
    /// Another one, after the tasks that wait.
    Again,
    Done,
}

/// It must not panic.
type Task = Box<dyn FnMut() -> Turn + Send>;

/// The workers of a process.
#[derive(Clone)]
pub struct WorkerPools {
    /// Encoding never waits, so a thread for each core serves all pipelines, a chunk at a time.
    pub encoding: ThreadPool,
    /// A step may wait for any time, so each of its workers gets a thread while it has work.
    pub steps: ThreadPool,
}

impl WorkerPools {
    pub fn shared() -> Self {
        static SHARED: LazyLock<WorkerPools> = LazyLock::new(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            WorkerPools {
                encoding: ThreadPool::with("encode", cores, STACK_BYTES),
                steps: ThreadPool::with("step", usize::MAX, STACK_BYTES_FOR_STEPS),
            }
        });
        SHARED.clone()
    }
}

#[derive(Clone)]
pub struct ThreadPool(Arc<Pool>);

struct Pool {
    name: &'static str,
    max_threads: usize,
    stack_bytes: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    waiting: VecDeque<Task>,
    threads: usize,
    /// The last is woken first, so that those that are not needed stay idle and end.
    idle: Vec<Thread>,
}

impl ThreadPool {
    /// In which no task waits for another.
    pub fn unbounded(name: &'static str) -> Self {
        Self::with(name, usize::MAX, STACK_BYTES)
    }

    fn with(name: &'static str, max_threads: usize, stack_bytes: usize) -> Self {
        Self(Arc::new(Pool {
            name,
            max_threads,
            stack_bytes,
            state: Mutex::default(),
        }))
    }

    /// Fails if the task needs a new thread, and the system gives none.
    pub fn run(&self, task: impl FnMut() -> Turn + Send + 'static) -> std::io::Result<()> {
        let mut state = self.0.state.lock();
        if let Some(thread) = state.idle.pop() {
            thread.unpark();
        } else if state.threads < self.0.max_threads {
            let pool = self.0.clone();
            std::thread::Builder::new()
                .name(pool.name.into())
                .stack_size(pool.stack_bytes)
                .spawn(move || pool.work())?;
            state.threads += 1;
        }
        state.waiting.push_back(Box::new(task));
        Ok(())
    }
}

impl Pool {
    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            while let Some(mut task) = state.waiting.pop_front() {
                let again =
                    MutexGuard::unlocked(&mut state, || (task() == Turn::Again).then_some(task));
                state.waiting.extend(again);
            }
            let (this, until) = (std::thread::current(), Instant::now() + KEEP_IDLE);
            state.idle.push(this.clone());
            while let Some(index) = state.idle.iter().rposition(|idle| idle.id() == this.id()) {
                let Some(left) = until.checked_duration_since(Instant::now()) else {
                    state.idle.remove(index);
                    state.threads -= 1;
                    return;
                };
                MutexGuard::unlocked(&mut state, || std::thread::park_timeout(left));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn tasks_take_turns_on_a_full_pool() {
        let pool = ThreadPool::with("test", 1, STACK_BYTES);
        let ((open, gate), (log, turns)) = (mpsc::channel::<()>(), mpsc::channel());
        pool.run(move || gate.recv().map_or(Turn::Done, |()| Turn::Again))
            .unwrap();
        for (name, mut left) in [('a', 4), ('b', 2)] {
            let log = log.clone();
            let task = move || {
                log.send(name).unwrap();
                left -= 1;
                if left > 0 { Turn::Again } else { Turn::Done }
            };
            pool.run(task).unwrap();
        }
        drop((open, log));
        assert_eq!(turns.iter().collect::<String>(), "ababaa");
    }

    #[test]
    fn a_task_that_waits_holds_up_no_other_on_an_unbounded_pool() {
        let (pool, barrier) = (ThreadPool::unbounded("test"), std::sync::Barrier::new(9));
        let barrier = Arc::new(barrier);
        for _ in 0..8 {
            let barrier = barrier.clone();
            let task = move || {
                barrier.wait();
                Turn::Done
            };
            pool.run(task).unwrap();
        }
        barrier.wait();
        assert_eq!(pool.0.state.lock().threads, 8);
    }
}

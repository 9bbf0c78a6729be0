//! Runs what all pipelines do now and then, without a thread for each: sampling the lag, and looking
//! at the files of secrets.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use offtake_engine::{ThreadPool, Turn};
use parking_lot::Mutex;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Tasks run one after another, so that one thread serves all. But one that takes longer
/// than this is not waited for.
const MAX_WAIT: Duration = Duration::from_millis(10);

/// One pipeline's part.
pub(crate) trait PeriodicTask: Send {
    /// It is then dropped.
    fn has_ended(&self) -> bool;

    fn is_due(&mut self) -> bool;

    /// It may wait for Kafka.
    fn run(&mut self);
}

type Tasks = Vec<Arc<Mutex<dyn PeriodicTask>>>;

/// `None` while no thread looks after them.
static TASKS: Mutex<Option<Tasks>> = Mutex::new(None);
static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::unbounded("periodic"));

pub(crate) fn add(task: impl PeriodicTask + 'static) {
    let mut tasks = TASKS.lock();
    if tasks.is_none()
        && let Err(error) = THREADS.run(look)
    {
        tracing::warn!(
            "the lag stays unknown, and a changed secret may go unnoticed, since no thread can be \
             started: {error}"
        );
        return;
    }
    let tasks = tasks.get_or_insert_default();
    tasks.push(Arc::new(Mutex::new(task)));
}

fn look() -> Turn {
    std::thread::sleep(LOOK_EVERY);
    let current = {
        let mut tasks = TASKS.lock();
        let all = tasks.get_or_insert_default();
        // One that is locked is running.
        all.retain(|task| task.try_lock().is_none_or(|it| !it.has_ended()));
        if all.is_empty() {
            *tasks = None;
            return Turn::Done;
        }
        all.clone()
    };
    for task in current {
        if !task.try_lock().is_some_and(|mut it| it.is_due()) {
            continue;
        }
        let (done, finished) = mpsc::channel();
        // Without a thread, the task is tried when it is next due.
        let _ = THREADS.run(move || {
            let _ = catch_unwind(AssertUnwindSafe(|| task.lock().run()));
            let _ = done.send(());
            Turn::Done
        });
        let _ = finished.recv_timeout(MAX_WAIT);
    }
    Turn::Again
}

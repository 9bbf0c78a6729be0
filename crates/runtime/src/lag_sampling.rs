//! Has the lag of all pipelines sampled, without a thread for each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use offtake_engine::{ThreadPool, Turn};
use parking_lot::Mutex;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Samples are taken one after another, so that one thread serves all. But one that takes longer
/// than this is not waited for.
const MAX_WAIT: Duration = Duration::from_millis(10);

/// One pipeline's part.
pub(crate) trait Sampler: Send {
    /// It is then dropped.
    fn has_ended(&self) -> bool;

    fn is_due(&mut self) -> bool;

    /// It may wait for Kafka.
    fn sample(&mut self);
}

type Samplers = Vec<Arc<Mutex<dyn Sampler>>>;

/// `None` while no thread looks after them.
static SAMPLERS: Mutex<Option<Samplers>> = Mutex::new(None);
static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::unbounded("lag"));

pub(crate) fn add(sampler: impl Sampler + 'static) {
    let mut samplers = SAMPLERS.lock();
    if samplers.is_none()
        && let Err(error) = THREADS.run(look)
    {
        tracing::warn!("the lag stays unknown, since no thread can be started: {error}");
        return;
    }
    let samplers = samplers.get_or_insert_default();
    samplers.push(Arc::new(Mutex::new(sampler)));
}

fn look() -> Turn {
    std::thread::sleep(LOOK_EVERY);
    let current = {
        let mut samplers = SAMPLERS.lock();
        let all = samplers.get_or_insert_default();
        // One that is locked is taking a sample.
        all.retain(|sampler| sampler.try_lock().is_none_or(|it| !it.has_ended()));
        if all.is_empty() {
            *samplers = None;
            return Turn::Done;
        }
        all.clone()
    };
    for sampler in current {
        if !sampler.try_lock().is_some_and(|mut it| it.is_due()) {
            continue;
        }
        let (done, finished) = mpsc::channel();
        // Without a thread, the next sample is tried when it is due.
        let _ = THREADS.run(move || {
            let _ = catch_unwind(AssertUnwindSafe(|| sampler.lock().sample()));
            let _ = done.send(());
            Turn::Done
        });
        let _ = finished.recv_timeout(MAX_WAIT);
    }
    Turn::Again
}

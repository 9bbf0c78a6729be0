//! A thread for calls into librdkafka that may never return, so that their caller can go on without
//! them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;

/// The wait is counted in steps, so that a freeze of the whole process uses up only one.
const STEP: Duration = Duration::from_secs(1);
const STEPS: usize = 10;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Watchdog(Mutex<Option<mpsc::Sender<Job>>>);

impl Watchdog {
    /// `None` after ten seconds. `work` then keeps its thread and all that it owns, and the next
    /// call gets a new thread.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let mut kept = self.0.lock();
        let jobs = kept.take().or_else(start)?;
        let (sender, answers) = mpsc::sync_channel(1);
        let span = tracing::Span::current();
        let job = move || {
            let answer = catch_unwind(AssertUnwindSafe(|| span.in_scope(work)));
            // The caller may have given up by now.
            let _ = sender.send(answer);
        };
        jobs.send(Box::new(job)).ok()?;
        let answer = (0..STEPS).find_map(|_| answers.recv_timeout(STEP).ok())?;
        *kept = Some(jobs);
        Some(answer.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

fn start() -> Option<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    std::thread::Builder::new()
        .name("watchdog".into())
        .spawn(|| jobs.into_iter().for_each(|job| job()))
        .ok()?;
    Some(sender)
}

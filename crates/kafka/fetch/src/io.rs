//! The one thread that drives all connections to brokers.

use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use tokio::runtime::{Builder, Handle};

/// How often a caller that waits looks whether it still should.
const WAIT_STEP: Duration = Duration::from_millis(100);
/// Further threads look names up, fetch tokens and hash passwords.
const KEEP_HELPERS: Duration = Duration::from_secs(1);

static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(KEEP_HELPERS)
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("kafka-io".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

/// Starts the thread on first use.
pub(crate) fn runtime() -> Result<&'static Handle, FatalError> {
    let failed = |error| FatalError::failed(format!("cannot start a thread: {error}"));
    RUNTIME.as_ref().map_err(failed)
}

/// Runs `work` on that thread. `None` if it is not done by `deadline`, or once it is cancelled.
pub(crate) fn wait_for<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = T> + Send + 'static,
    deadline: Instant,
    is_cancelled: &dyn Fn() -> bool,
) -> Option<T> {
    let (sender, result) = mpsc::sync_channel(1);
    let task = runtime.spawn(async move { drop(sender.send(work.await)) });
    loop {
        match result.recv_timeout(WAIT_STEP) {
            Ok(done) => return Some(done),
            Err(mpsc::RecvTimeoutError::Timeout)
                if Instant::now() < deadline && !is_cancelled() => {}
            Err(_) => {
                task.abort();
                return None;
            }
        }
    }
}

//! Named steps at which a test build can crash, freeze or hang.

/// Does nothing unless the `fail-points` feature is on.
#[cfg(not(feature = "fail-points"))]
#[inline(always)]
pub fn reach(_step: &str) {}

/// Obeys `OFFTAKE_FAIL_POINT=STEP:N:ACTION` when `STEP` is reached for the Nth time. `crash` and
/// `freeze` strike the process, and `hang` the thread.
#[cfg(feature = "fail-points")]
pub fn reach(step: &str) {
    use std::sync::atomic::{AtomicU64, Ordering};
    static REACHED: AtomicU64 = AtomicU64::new(0);

    let order = std::env::var("OFFTAKE_FAIL_POINT").unwrap_or_default();
    let [named, nth, action] = order.split(':').collect::<Vec<_>>()[..] else {
        return;
    };
    if named == step && nth.parse() == Ok(REACHED.fetch_add(1, Ordering::Relaxed) + 1) {
        if action == "hang" {
            std::thread::sleep(std::time::Duration::MAX);
        }
        // Raised in this very thread. A signal that is sent to the process is taken up by any of
        // its threads, and until that one is scheduled, this one would run on past the
        // step.
        let signal = if action == "freeze" {
            signal_hook::consts::SIGSTOP
        } else {
            signal_hook::consts::SIGKILL
        };
        signal_hook::low_level::raise(signal).expect("a process may signal itself");
    }
}

/// Whether `OFFTAKE_TEST_CLIENT=librdkafka` puts a test build's other client to the tests.
pub fn prefers_librdkafka() -> bool {
    cfg!(feature = "fail-points")
        && std::env::var("OFFTAKE_TEST_CLIENT").is_ok_and(|name| name == "librdkafka")
}

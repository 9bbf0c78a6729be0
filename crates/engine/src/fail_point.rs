//! Named steps at which a test build can crash, freeze or hang.

/// Does nothing unless the `fail-points` feature is on.
#[cfg(not(feature = "fail-points"))]
#[inline(always)]
pub fn reach(_step: &str) {}

/// Obeys `OFFTAKE_FAIL_POINT=STEP:N:ACTION` when `STEP` is reached for the Nth time. `crash` and `freeze` strike the
/// process, and `hang` the thread.
#[cfg(feature = "fail-points")]
pub fn reach(step: &str) {
    use std::sync::atomic::{AtomicU64, Ordering};
    static REACHED: AtomicU64 = AtomicU64::new(0);

    let order = std::env::var("OFFTAKE_FAIL_POINT").unwrap_or_default();
    let [named, nth, action] = order.split(':').collect::<Vec<_>>()[..] else { return };
    if named == step && nth.parse() == Ok(REACHED.fetch_add(1, Ordering::Relaxed) + 1) {
        if action == "hang" {
            std::thread::sleep(std::time::Duration::MAX);
        }
        let signal = if action == "freeze" { "STOP" } else { "KILL" };
        let command = format!("kill -{signal} {}", std::process::id());
        std::process::Command::new("sh").args(["-c", &command]).status().expect("a fail point needs `sh`");
    }
}

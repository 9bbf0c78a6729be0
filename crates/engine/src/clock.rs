//! Time as something that is passed in, so that tests can wait out leases and outages in no time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Stop;

/// The time, for whatever decides by it. [`Self::now`] never goes back; [`Self::unix_ms`] may.
pub trait Clock: Send + Sync {
    fn now(&self) -> Instant;

    /// Milliseconds since 1970.
    fn unix_ms(&self) -> i64;

    /// Returns once `duration` has passed on this clock, or as soon as a stop is requested.
    fn sleep(&self, duration: Duration, stop: &Stop);

    fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }
}

pub struct SystemClock;

impl SystemClock {
    pub fn shared() -> Arc<dyn Clock> {
        Arc::new(Self)
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_ms(&self) -> i64 {
        offtake_core::now_ms()
    }

    fn sleep(&self, duration: Duration, stop: &Stop) {
        stop.wait(duration);
    }
}

/// For tests. It stands still until someone advances it or sleeps on it.
pub struct SimulatedClock {
    start: Instant,
    elapsed: Mutex<Duration>,
}

impl Default for SimulatedClock {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            elapsed: Mutex::default(),
        }
    }
}

impl SimulatedClock {
    /// The start of 2026.
    const START_MS: i64 = 1_767_225_600_000;

    pub fn advance(&self, duration: Duration) {
        *self.elapsed.lock() += duration;
    }

    pub fn elapsed(&self) -> Duration {
        *self.elapsed.lock()
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> Instant {
        self.start + self.elapsed()
    }

    fn unix_ms(&self) -> i64 {
        Self::START_MS + self.elapsed().as_millis() as i64
    }

    fn sleep(&self, duration: Duration, stop: &Stop) {
        if !stop.is_requested() {
            self.advance(duration);
        }
    }
}

//! When to say again that something is still being waited for: often enough to be noticed, without
//! flooding the log.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(30);

/// Comes due at a first time, and every 30 seconds after it was last [`Self::given`].
#[derive(Clone, Copy, Debug)]
pub struct Reminder {
    due_at: Instant,
}

impl Reminder {
    pub fn first_at(due_at: Instant) -> Self {
        Self { due_at }
    }

    /// For a message that was given at `now`.
    pub fn given(now: Instant) -> Self {
        Self::first_at(now + INTERVAL)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due_at
    }

    /// Makes it due by `deadline` at the latest.
    pub fn bring_forward(&mut self, deadline: Instant) {
        self.due_at = self.due_at.min(deadline);
    }
}

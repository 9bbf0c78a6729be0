//! How a pipeline's threads hear that they are to end.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A request to stop, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    is_requested: Mutex<bool>,
    changed: Condvar,
}

impl Stop {
    pub fn request(&self) {
        *self.0.is_requested.lock() = true;
        self.0.changed.notify_all();
    }

    pub fn is_requested(&self) -> bool {
        *self.0.is_requested.lock()
    }

    /// Returns after `duration`, or as soon as a stop is requested.
    pub fn wait(&self, duration: Duration) {
        let mut is_requested = self.0.is_requested.lock();
        self.0
            .changed
            .wait_while_for(&mut is_requested, |is_requested| !*is_requested, duration);
    }

    /// As [`Self::wait`], and returns whether a stop is requested.
    pub fn sleep(&self, duration: Duration) -> bool {
        self.wait(duration);
        self.is_requested()
    }
}

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A request to stop, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<(Mutex<bool>, Condvar)>);

impl Stop {
    pub fn request(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn is_requested(&self) -> bool {
        *self.0.0.lock()
    }

    /// Sleeps, and returns true as soon as a stop is requested.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut requested = self.0.0.lock();
        self.0.1.wait_while_for(&mut requested, |requested| !*requested, duration);
        *requested
    }
}

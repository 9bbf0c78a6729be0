//! How a pipeline's threads hear that they are to end.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A request to stop, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    is_requested: Mutex<bool>,
    changed: Condvar,
    children: Mutex<Vec<Weak<Signal>>>,
}

impl Stop {
    pub fn request(&self) {
        *self.0.is_requested.lock() = true;
        self.0.changed.notify_all();
        for child in self.0.children.lock().iter().filter_map(Weak::upgrade) {
            Self(child).request();
        }
    }

    /// One that is requested with this one, and may be without it.
    pub fn child(&self) -> Self {
        let child = Self::default();
        let mut children = self.0.children.lock();
        children.retain(|earlier| earlier.strong_count() > 0);
        children.push(Arc::downgrade(&child.0));
        if self.is_requested() {
            child.request();
        }
        child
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

#[cfg(test)]
mod tests {
    use super::Stop;

    #[test]
    fn a_request_reaches_children_and_no_parent() {
        let parent = Stop::default();
        let (first, second) = (parent.child(), parent.child());
        first.request();
        assert!(!parent.is_requested() && !second.is_requested());
        parent.request();
        assert!(second.is_requested() && parent.child().is_requested());
    }
}

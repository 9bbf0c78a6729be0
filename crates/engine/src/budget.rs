use parking_lot::{Condvar, Mutex, MutexGuard};

/// Bounds what has been read and not yet committed.
pub(crate) struct Budget {
    limit: Size,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub records: usize,
    pub bytes: usize,
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

#[derive(Default)]
struct State {
    held: Size,
    closed: bool,
}

impl Budget {
    pub fn new(limit: Size) -> Self {
        Self { limit, state: Mutex::default(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Never blocks, so that one oversized record is always admitted.
    pub fn take(&self, size: Size) {
        self.state().held += size;
    }

    pub fn give_back(&self, size: Size) {
        let held = &mut self.state().held;
        held.records -= size.records;
        held.bytes -= size.bytes;
        self.changed.notify_all();
    }

    /// Blocks until a new batch may be opened. Returns false once the budget is closed.
    pub fn wait_to_open(&self) -> bool {
        self.wait_while(|held| held.records > self.limit.records || held.bytes >= self.limit.bytes)
    }

    /// Blocks until the open batch may grow. Returns false once the budget is closed.
    pub fn wait_to_grow(&self, open: Size) -> bool {
        // The open batch is not committed before it closes, so it must never wait for itself.
        self.wait_while(|held| held.bytes >= self.limit.bytes && held.bytes > open.bytes)
    }

    fn wait_while(&self, is_full: impl Fn(Size) -> bool) -> bool {
        let mut state = self.state();
        self.changed.wait_while(&mut state, |state| !state.closed && is_full(state.held));
        !state.closed
    }

    pub fn is_closed(&self) -> bool {
        self.state().closed
    }

    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_all();
    }
}

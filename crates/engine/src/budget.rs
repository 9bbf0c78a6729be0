//! Back-pressure: bounds what has been read and not yet released, so that a slow sink costs no
//! memory.

use parking_lot::{Condvar, Mutex};

/// An amount of records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub records: usize,
    pub bytes: usize,
}

impl Size {
    pub fn fits_into(self, max: Self) -> bool {
        self.records <= max.records && self.bytes <= max.bytes
    }

    pub fn reaches(self, max: Self) -> bool {
        self.records >= max.records || self.bytes >= max.bytes
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            bytes: self.bytes + other.bytes,
        }
    }
}

pub(crate) struct Budget {
    limit: Size,
    state: Mutex<BudgetState>,
    changed: Condvar,
}

#[derive(Default)]
struct BudgetState {
    held: Size,
    is_closed: bool,
}

impl Budget {
    pub fn new(limit: Size) -> Self {
        Self {
            limit,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Never blocks, so that one oversized record is always admitted.
    pub fn take(&self, size: Size) {
        let mut state = self.state.lock();
        state.held = state.held + size;
    }

    pub fn give_back(&self, size: Size) {
        let held = &mut self.state.lock().held;
        held.records -= size.records;
        held.bytes -= size.bytes;
        self.changed.notify_all();
    }

    /// Blocks until a new batch may be opened, or the budget is closed.
    pub fn wait_to_open(&self) {
        self.wait_while(|held| held.records > self.limit.records || held.bytes >= self.limit.bytes);
    }

    /// Blocks until the open batch may grow, or the budget is closed.
    pub fn wait_to_grow(&self, open: Size) {
        // The open batch is not committed before it closes, so it must never wait for itself.
        self.wait_while(|held| held.bytes >= self.limit.bytes && held.bytes > open.bytes);
    }

    fn wait_while(&self, is_full: impl Fn(Size) -> bool) {
        self.changed.wait_while(&mut self.state.lock(), |state| {
            !state.is_closed && is_full(state.held)
        });
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Says that nobody wants further records.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}

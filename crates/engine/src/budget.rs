//! Back-pressure: bounds what has been read and not yet released, so that a slow sink costs no
//! memory.
//!
//! A record is held as it was read, as the steps left it, and encoded. How much that comes to is
//! known only once a worker is done. Until then a chunk counts for what the chunks before it came
//! to, and the reader may be only a few chunks ahead of the workers.

use std::sync::Arc;

use offtake_core::Limits;
use parking_lot::{Condvar, Mutex};

use crate::MemoryShare;

/// A batch is handed on in chunks, so that it is encoded while it is still being read and still in
/// the cache.
const MAX_CHUNK_BYTES: usize = 256 << 10;
/// While nothing is known of how far records grow.
const FIRST_CHUNK_BYTES: usize = 8 << 10;
const FIRST_CHUNKS: usize = 2;

/// An amount of records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub records: usize,
    /// As they were read.
    pub bytes: usize,
    /// In all their forms.
    pub memory: usize,
}

impl Size {
    pub fn fits_into(self, max: Self) -> bool {
        self.records <= max.records && self.bytes <= max.bytes && self.memory <= max.memory
    }

    pub fn reaches(self, max: Self) -> bool {
        self.records >= max.records || self.bytes >= max.bytes || self.memory >= max.memory
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            bytes: self.bytes + other.bytes,
            memory: self.memory + other.memory,
        }
    }
}

pub(crate) struct Budget {
    limits: Limits,
    share: Arc<MemoryShare>,
    state: Mutex<BudgetState>,
    changed: Condvar,
}

#[derive(Default)]
struct BudgetState {
    held: Size,
    /// The chunks that no worker has finished.
    unencoded: usize,
    /// The memory that a byte of late has come to take. `None` before the first chunk.
    growth: Option<f64>,
    /// See [`crate::Sink::enough_records`].
    enough_records: Option<usize>,
    is_closed: bool,
}

impl Budget {
    pub fn new(limits: &Limits, share: &Arc<MemoryShare>) -> Self {
        Self {
            limits: *limits,
            share: share.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// The rest of `memory` is for the source, for what a sink needs while it writes, and for what
    /// the allocator holds back.
    fn max_memory(&self) -> usize {
        (self.share.allowance() * 2 / 5).max(1)
    }

    /// A batch takes at most half of the budget, so that the next can fill while it is written.
    pub fn max_batch(&self) -> Size {
        let enough = self.state.lock().enough_records.unwrap_or(usize::MAX);
        Size {
            records: self.limits.batch_records.min(enough),
            bytes: self.limits.batch_bytes,
            memory: self.max_memory().div_ceil(2),
        }
    }

    pub fn set_enough_records(&self, records: Option<usize>) {
        self.state.lock().enough_records = records;
    }

    /// Keeps every worker busy, with a chunk to spare.
    fn max_unencoded(&self) -> usize {
        self.limits.workers + 2
    }

    /// As large as lets all chunks that are with the workers fit into one batch.
    pub fn chunk_bytes(&self) -> usize {
        let memory = self.max_batch().memory / self.max_unencoded();
        let bytes = match self.state.lock().growth {
            Some(growth) => ((memory as f64 / growth) as usize).min(MAX_CHUNK_BYTES),
            None => memory.min(FIRST_CHUNK_BYTES),
        };
        bytes.max(1)
    }

    /// What a chunk counts for until it is encoded.
    pub fn estimate(&self, records: usize, bytes: usize) -> Size {
        let growth = self.state.lock().growth.unwrap_or(1.0);
        Size {
            records,
            bytes,
            memory: (bytes as f64 * growth) as usize,
        }
    }

    fn update(&self, change: impl FnOnce(&mut BudgetState)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.share.note_held(state.held.memory * 5 / 2);
        self.changed.notify_all();
    }

    /// Never blocks, so that one oversized record is always admitted.
    pub fn take(&self, estimate: Size) {
        self.update(|state| {
            state.held = state.held + estimate;
            state.unencoded += 1;
        });
    }

    /// Notes that a worker is done with a chunk, and what `memory` that takes after all.
    pub fn correct(&self, estimate: Size, memory: usize) {
        self.update(|state| {
            state.held.memory = state.held.memory - estimate.memory + memory;
            state.unencoded -= 1;
            if estimate.bytes > 0 {
                // It rises at once, and falls by halves.
                let latest = (memory as f64 / estimate.bytes as f64).max(1.0);
                let earlier = state.growth.unwrap_or(latest);
                state.growth = Some(latest.max(latest.midpoint(earlier)));
            }
        });
    }

    pub fn give_back(&self, size: Size) {
        self.update(|BudgetState { held, .. }| {
            held.records -= size.records;
            held.bytes -= size.bytes;
            held.memory -= size.memory;
        });
    }

    pub fn held(&self) -> Size {
        self.state.lock().held
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().held.memory >= self.max_memory()
    }

    /// Blocks until a new batch may be opened, or the budget is closed.
    pub fn wait_to_open(&self) {
        let max_records = self.limits.buffer_records.unwrap_or(usize::MAX);
        self.wait_while(|held| held.records > max_records || held.memory >= self.max_memory());
    }

    /// Blocks until the open batch may grow, or the budget is closed.
    pub fn wait_to_grow(&self, open: Size) {
        // The open batch is not committed before it closes, so it must never wait for itself.
        self.wait_while(|held| held.bytes > open.bytes && held.memory >= self.max_memory());
    }

    fn wait_while(&self, is_full: impl Fn(Size) -> bool) {
        self.changed.wait_while(&mut self.state.lock(), |state| {
            let max_unencoded = state.growth.map_or(FIRST_CHUNKS, |_| self.max_unencoded());
            !state.is_closed && (state.unencoded >= max_unencoded || is_full(state.held))
        });
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Says that nobody wants further records.
    pub fn close(&self) {
        self.update(|state| state.is_closed = true);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.share.note_held(0);
    }
}

//! One `memory` for several pipelines. Half of it is theirs in equal parts, so that one which is
//! blocked can starve no other. The other half is lent to those that have work.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct SharedMemory(Arc<Mutex<Loans>>);

#[derive(Default)]
struct Loans {
    limit: usize,
    shares: usize,
    lent: usize,
}

impl Loans {
    fn guaranteed(&self) -> usize {
        self.limit / 2 / self.shares.max(1)
    }
}

/// What one engine may hold.
pub struct MemoryShare {
    /// Its pipeline's own `memory`.
    cap: usize,
    shared: Option<SharedMemory>,
    borrowed: Mutex<usize>,
}

impl SharedMemory {
    /// The `limit` that was given last counts for all shares.
    pub fn share(&self, limit: usize, cap: usize) -> MemoryShare {
        let mut loans = self.0.lock();
        loans.limit = limit;
        loans.shares += 1;
        MemoryShare {
            cap,
            shared: Some(self.clone()),
            borrowed: Mutex::new(0),
        }
    }
}

impl MemoryShare {
    /// For a pipeline that shares nothing.
    pub fn alone(cap: usize) -> Self {
        Self {
            cap,
            shared: None,
            borrowed: Mutex::new(0),
        }
    }

    /// What it would get if all had the same. It is for what is sized once, as a source's fetches.
    pub fn equal_part(&self) -> usize {
        let shared = self.shared.as_ref();
        shared.map_or(self.cap, |it| self.cap.min(it.0.lock().guaranteed() * 2))
    }

    /// What it may hold just now. It never gets more than half of what the others have left.
    pub(crate) fn allowance(&self) -> usize {
        let Some(shared) = &self.shared else {
            return self.cap;
        };
        let loans = shared.0.lock();
        let lent_to_others = loans.lent - *self.borrowed.lock();
        let left = (loans.limit / 2).saturating_sub(lent_to_others);
        self.cap.min(loans.guaranteed() + left / 2)
    }

    pub(crate) fn note_held(&self, bytes: usize) {
        let Some(shared) = &self.shared else { return };
        let (mut loans, mut borrowed) = (shared.0.lock(), self.borrowed.lock());
        let now = bytes.saturating_sub(loans.guaranteed());
        loans.lent = loans.lent - *borrowed + now;
        *borrowed = now;
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.note_held(0);
        if let Some(shared) = &self.shared {
            shared.0.lock().shares -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn together_they_stay_within_the_limit_and_none_falls_below_its_part() {
        const LIMIT: usize = 1 << 20;
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 2, 7, 200] {
            let memory = SharedMemory::default();
            let shares: Vec<_> = (0..count).map(|_| memory.share(LIMIT, LIMIT)).collect();
            assert!(shares[0].allowance() >= LIMIT / 4);
            let mut held = vec![0; count];
            for _ in 0..5000 {
                let index = random.usize(..count);
                let allowance = shares[index].allowance();
                assert!(allowance >= LIMIT / 2 / count);
                held[index] = if random.u8(..4) == 0 { 0 } else { allowance };
                shares[index].note_held(held[index]);
                assert!(held.iter().sum::<usize>() <= LIMIT);
            }
        }
    }
}

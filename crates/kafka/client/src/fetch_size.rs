//! Sizes fetches by the compression seen. Kafka limits a fetch's compressed bytes, but memory holds
//! it unpacked.

/// What librdkafka keeps for each message besides its bytes.
pub(crate) const MESSAGE_OVERHEAD: usize = 320;
const MIN_FETCH_BYTES: usize = 16 << 10;
const MAX_FETCH_BYTES: usize = 4 << 20;
/// A new size costs a new connection, so it has to differ by this factor.
const WORTH_CHANGING: f64 = 2.5;

/// Running totals of one fetcher.
#[derive(Clone, Copy, Default)]
pub(crate) struct FetchTotals {
    pub wire_bytes: u64,
    pub memory_bytes: u64,
}

pub(crate) struct FetchSize {
    pub bytes: usize,
    /// What one unpacked fetch should take.
    target_bytes: usize,
    window_start: FetchTotals,
}

impl FetchSize {
    /// Starts small enough for records that compress 32 to 1.
    pub fn new(target_bytes: usize) -> Self {
        Self {
            bytes: (target_bytes / 32).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES),
            target_bytes,
            window_start: FetchTotals::default(),
        }
    }

    pub fn restart(&mut self) {
        self.window_start = FetchTotals::default();
    }

    /// Returns whether the size has changed.
    pub fn adapt(&mut self, now: FetchTotals) -> bool {
        let wire = now.wire_bytes.saturating_sub(self.window_start.wire_bytes) as f64;
        let memory = now
            .memory_bytes
            .saturating_sub(self.window_start.memory_bytes) as f64;
        let fetches = wire / self.bytes as f64;
        if fetches < 0.5 || memory == 0.0 {
            return false;
        }
        let ideal = (self.target_bytes as f64 * wire / memory)
            .clamp(MIN_FETCH_BYTES as f64, MAX_FETCH_BYTES as f64);
        // A response is counted before it is unpacked, so a short window understates the ratio.
        // Growing takes a long one.
        let is_long = fetches >= 8.0;
        if is_long {
            self.window_start = now;
        }
        let changes = ideal * WORTH_CHANGING < self.bytes as f64
            || (is_long && ideal > self.bytes as f64 * WORTH_CHANGING);
        if changes {
            self.bytes = (ideal as usize).min(self.bytes * 4);
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_settles_where_a_fetch_unpacks_to_about_the_target() {
        for ratio in [2, 8, 30, 100, 400] {
            let mut size = FetchSize::new(8 << 20);
            let (mut totals, mut changes) = (FetchTotals::default(), 0);
            for _ in 0..100 {
                totals.wire_bytes += size.bytes as u64;
                totals.memory_bytes += (size.bytes * ratio) as u64;
                if size.adapt(totals) {
                    size.restart();
                    (totals, changes) = (FetchTotals::default(), changes + 1);
                }
            }
            assert!(
                changes <= 2 && (3 << 20..=20 << 20).contains(&(size.bytes * ratio)),
                "ratio {ratio}: {} bytes",
                size.bytes
            );
        }
    }
}

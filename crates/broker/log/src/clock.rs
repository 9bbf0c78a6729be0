//! The time of day, which is passed in so that tests can set it.

use std::time::{SystemTime, UNIX_EPOCH};

/// The time by which records, segments and sessions age.
///
/// It is compared with producers' timestamps and is stored, so it must count from 1970. It may jump
/// either way. It is read under locks, and must not block.
pub trait WallClock: Send + Sync {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;
}

#[derive(Debug, Clone, Copy)]
pub struct SystemWallClock;

impl WallClock for SystemWallClock {
    fn now_ms(&self) -> i64 {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |since| since.as_millis() as i64)
    }
}

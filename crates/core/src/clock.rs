//! The time of day, for timestamps. Whatever decides by the time takes the engine's `Clock`
//! instead.

/// Milliseconds since 1970.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}

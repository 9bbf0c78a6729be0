//! The settings that a log acts on, already parsed, so that this crate need not know their text.

use offtake_wire::batch::{Codec, CompressionLevels};

/// A topic's settings, named as in Kafka. `None` stands for Kafka's -1, no limit.
#[derive(Debug, Clone, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// `cleanup.policy` includes `compact`.
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub max_message_bytes: u64,
    /// Of one record in a compressed batch.
    pub max_decompressed_message_bytes: usize,
    /// `compression.type`. `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    pub levels: CompressionLevels,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

impl LogConfig {
    /// Keeps everything and accepts any batch: a base on which to set limits.
    pub const UNLIMITED: Self = Self {
        segment_bytes: i32::MAX as u64,
        segment_ms: i64::MAX,
        segment_jitter_ms: 0,
        retention_ms: None,
        retention_bytes: None,
        delete: true,
        compact: false,
        delete_retention_ms: i64::MAX,
        min_compaction_lag_ms: 0,
        max_compaction_lag_ms: i64::MAX,
        min_cleanable_dirty_ratio: 0.0,
        max_message_bytes: i32::MAX as u64,
        max_decompressed_message_bytes: usize::MAX,
        codec: None,
        levels: CompressionLevels::DEFAULT,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
    };

    /// The cleaner skips the active segment, so its age is held to the compaction lag too.
    pub(crate) fn max_segment_age_ms(&self) -> i64 {
        if self.compact {
            self.segment_ms.min(self.max_compaction_lag_ms)
        } else {
            self.segment_ms
        }
    }
}

//! A committed offset as the journal stores it, by itself or within a transaction.

use serde::{Deserialize, Serialize};

pub(crate) type TopicPartition = (String, i32);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OffsetAndMetadata {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    /// An offset dies with its topic, even if another takes the name.
    pub(super) topic_id: u128,
    pub(super) committed_ms: i64,
    /// The journal's end when it was sent.
    pub(super) order: i64,
}

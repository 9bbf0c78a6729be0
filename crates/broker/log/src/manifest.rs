//! The file that says which segments make up a log, so that replacing it changes the log
//! atomically.
//!
//! It is stored with postcard: the order of fields, here and in the types within, is part of the
//! format.

use serde::{Deserialize, Serialize};

use crate::producers::ProducerTable;
use crate::segment::Segment;

pub(crate) const MANIFEST_FILE: &str = "manifest";

/// Everything about a log but its batches. On disk it describes the log at its last checkpoint,
/// and replaying the rest of the active segment brings it up to date.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LogManifest {
    pub start_offset: i64,
    pub closed: Vec<Segment>,
    pub active: Segment,
    pub producers: ProducerTable,
    /// Below this offset, compaction has left one record per key.
    pub first_dirty_offset: i64,
    /// Where each leader epoch ended, by epoch. The current one is the next.
    pub epoch_ends: Vec<i64>,
}

impl LogManifest {
    pub fn new(now_ms: i64) -> Self {
        Self {
            start_offset: 0,
            closed: Vec::new(),
            active: Segment::new(0, 0, now_ms),
            producers: ProducerTable::default(),
            first_dirty_offset: 0,
            epoch_ends: Vec::new(),
        }
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.closed.iter().chain([&self.active])
    }

    /// The segments that hold `offset` or anything later.
    pub fn segments_from(&self, offset: i64) -> impl Iterator<Item = &Segment> {
        let first = self
            .closed
            .partition_point(|segment| segment.end_offset <= offset);
        self.closed[first..].iter().chain([&self.active])
    }

    /// Forgets the `count` oldest closed segments, and returns them.
    pub fn drop_oldest(&mut self, count: usize) -> Vec<Segment> {
        let dropped = self.closed.drain(..count).collect();
        let start = self
            .start_offset
            .max(self.closed.first().unwrap_or(&self.active).base_offset);
        self.start_offset = start;
        self.producers
            .aborted
            .retain(|aborted| aborted.marker_offset >= start);
        dropped
    }
}

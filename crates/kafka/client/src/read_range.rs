//! Reads a stretch of one partition once, outside any group, as for the positions that a sink keeps in a topic.

use std::ops::Range;
use std::time::Instant;

use offtake_core::{Partition, Position, Record};
use offtake_engine::Outcome;

use crate::Destination;
use crate::cluster::TIMEOUT;
use crate::producer_properties::for_cluster;
use crate::properties::for_reading_once;
use crate::reading::Reading;
use crate::watchdog::Watchdog;

impl Destination {
    pub fn cluster_id(&self) -> String {
        self.cluster.client.cluster_id(TIMEOUT)
    }

    /// Calls `each` with the committed records. Returns false if Kafka goes silent before the end, as it does behind
    /// an open transaction.
    pub fn read_range(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        mut each: impl FnMut(&Record<'_>) -> Outcome,
    ) -> Outcome<bool> {
        let mut reading = Reading::new([(partition, &Position::at(offsets.start), offsets.end)].into_iter());
        reading.connect(&for_reading_once(for_cluster(&self.settings)))?;
        let watchdog = Watchdog::default();
        let mut heard_at = Instant::now();
        while !reading.is_finished() {
            let Some((next, batch, polled)) = reading.step(&watchdog) else { return Ok(false) };
            reading = next;
            polled?;
            if !batch.is_empty() {
                heard_at = Instant::now();
            } else if heard_at.elapsed() > TIMEOUT {
                return Ok(false);
            }
            batch.good_records().try_for_each(|record| each(&record))?;
        }
        Ok(true)
    }
}

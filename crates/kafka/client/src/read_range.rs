//! Reads a range of one partition once, outside any group, as for the positions that a sink keeps
//! in a topic.

use std::ops::Range;
use std::time::Instant;

use offtake_core::{Partition, Position, Record};
use offtake_engine::Outcome;

use crate::TargetCluster;
use crate::lookup::TIMEOUT;
use crate::producer_properties::for_cluster;
use crate::properties::for_reading_once;
use crate::reader::{PartitionReader, Polled};
use crate::watchdog::Watchdog;

impl TargetCluster {
    pub fn cluster_id(&self) -> String {
        let client = self.cluster.client();
        client.map_or(String::new(), |client| client.cluster_id(TIMEOUT))
    }

    /// Calls `each` with the committed records. Returns false if Kafka goes silent before the end,
    /// as it does behind an open transaction.
    pub fn read_range(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        mut each: impl FnMut(&Record<'_>) -> Outcome,
    ) -> Outcome<bool> {
        let mut reader = PartitionReader::new(
            [(partition, &Position::at(offsets.start), offsets.end)].into_iter(),
        );
        reader.connect(&for_reading_once(for_cluster(&self.settings)))?;
        let watchdog = Watchdog::default();
        let mut received_at = Instant::now();
        while !reader.is_finished() {
            let Some(Polled {
                reader: next,
                batch,
                status,
            }) = reader.poll(&watchdog)
            else {
                return Ok(false);
            };
            reader = next;
            status?;
            if !batch.is_empty() {
                received_at = Instant::now();
            } else if received_at.elapsed() > TIMEOUT {
                return Ok(false);
            }
            for record in batch.good_records() {
                each(&record)?;
            }
        }
        Ok(true)
    }
}

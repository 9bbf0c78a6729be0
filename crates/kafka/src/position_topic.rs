//! A pipeline's positions in a compacted topic at the destination, one record for each source partition.

use std::time::Instant;

use offtake_engine::{Outcome, Trouble};
use offtake_model::{Failure, Partition, Position, Positions};
use serde::{Deserialize, Serialize};

use crate::cluster::TIMEOUT;
use crate::deputy::Deputy;
use crate::native::OffsetQuery;
use crate::producer_properties::for_cluster;
use crate::reading::Reading;
use crate::{Destination, Message, Producer, Topic};

const FORMAT_VERSION: i64 = 1;
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "16777216")];

#[derive(Serialize, Deserialize)]
struct Entry {
    format_version: i64,
    target: String,
    #[serde(flatten)]
    partition: Partition,
    #[serde(flatten)]
    position: Position,
}

pub(crate) struct PositionTopic {
    pub name: String,
    pipeline: String,
    target: String,
}

impl PositionTopic {
    pub fn new(pipeline: &str, target: String) -> Self {
        // The underscore keeps patterns from matching it. Names that differ must not meet, so `.` is escaped too.
        let name = offtake_model::text::file_name(pipeline).replace('.', "%2E").replace('%', ".");
        Self { name: format!("_offtake-positions-{name}"), pipeline: pipeline.to_owned(), target }
    }

    pub fn find_or_create(&self, destination: &Destination) -> Outcome<Topic> {
        destination.find_or_create(&self.name, 1, &SETTINGS)
    }

    /// An owner reads past the markers of the transaction that it has ended, and insists on its own target.
    pub fn read(&self, destination: &Destination, as_owner: bool) -> Outcome<Positions> {
        let mut positions = Positions::new();
        if destination.find(&self.name)?.is_none() {
            return Ok(positions);
        }
        let own = Partition::new(&self.name, 0);
        let offset =
            |query| destination.cluster.offsets(std::slice::from_ref(&own), query).map(|offsets| offsets[&own]);
        let (first, end) = (
            offset(OffsetQuery::Earliest)?,
            offset(if as_owner { OffsetQuery::HighWatermark } else { OffsetQuery::LastStable })?,
        );
        let mut reading = Reading::new([(&own, &Position::at(first), end)].into_iter());
        reading.connect(&crate::properties::for_reading_once(for_cluster(&destination.settings)))?;

        let (mut heard_at, mut target) = (Instant::now(), self.target.clone());
        let deputy = Deputy::default();
        let stuck = || Trouble::Retry(format!("the positions in topic {} cannot be read to their end", self.name));
        while !reading.is_finished() {
            let (batch, supply);
            (reading, batch, supply) = reading.step(&deputy).ok_or_else(stuck)?;
            supply?;
            if !batch.is_empty() {
                heard_at = Instant::now();
            } else if heard_at.elapsed() > TIMEOUT {
                return Err(stuck());
            }
            for value in batch.good_records().filter_map(|record| record.value) {
                let entry = self.parse(value)?;
                positions.insert(entry.partition, entry.position);
                target = entry.target;
            }
        }
        if as_owner && target != self.target {
            return Err(
                Failure::other_target(&self.pipeline, &offtake_model::text::printable(&target), &self.target).into()
            );
        }
        Ok(positions)
    }

    fn parse(&self, value: &[u8]) -> Result<Entry, Failure> {
        let version =
            serde_json::from_slice::<serde_json::Value>(value).ok().and_then(|entry| entry["format_version"].as_i64());
        match version {
            Some(version) if version > FORMAT_VERSION => Err(Failure::newer_format(&format!("topic {}", self.name), version, FORMAT_VERSION)),
            _ => serde_json::from_slice(value).map_err(|_| {
                Failure::failed(format!("topic {} holds a record that is no position. Delete the topic, and choose where to go on with `offtake offsets reset`", self.name))
            }),
        }
    }

    /// Within the producer's transaction.
    pub fn send(&self, producer: &Producer, topic: &Topic, positions: &Positions) -> Outcome {
        positions.iter().try_for_each(|(partition, position)| {
            let entry = Entry {
                format_version: FORMAT_VERSION,
                target: self.target.clone(),
                partition: partition.clone(),
                position: position.clone(),
            };
            let (key, value) = (partition.to_string(), serde_json::to_vec(&entry).unwrap_or_default());
            producer.send(
                topic,
                Message { partition: 0, key: Some(key.as_bytes()), value: Some(&value), timestamp_ms: 0 },
                std::iter::empty(),
            )
        })
    }
}

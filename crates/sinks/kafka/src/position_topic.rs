//! A sink's positions in a compacted topic at the destination, one record for each source
//! partition.

use std::collections::BTreeMap;

use offtake_core::text::{file_name, name_of_file};
use offtake_core::{FatalError, Partition, Position, Positions, Record, Target};
use offtake_engine::{ConnectorError, Outcome, Saved};
use offtake_kafka::{Message, OffsetQuery, Producer, TargetCluster, Topic};
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: i64 = 1;
/// The underscore keeps patterns from matching these topics.
const PREFIX: &str = "_offtake-positions-";
/// Ends the key of a start that one member of a group has set for another. Under its own key it
/// cannot overwrite what that member has committed meanwhile.
const FOR_OTHERS: &str = " start";

/// The value of one record of the topic.
#[derive(Serialize, Deserialize)]
pub(crate) struct PositionRecord {
    format_version: i64,
    target: String,
    #[serde(flatten)]
    partition: Partition,
    #[serde(flatten)]
    position: Position,
    /// Whether a start has set it, and nothing has moved it since.
    #[serde(default)]
    unmoved: bool,
    /// Whether it is such a start for another member.
    #[serde(skip)]
    pub is_for_others: bool,
}

impl PositionRecord {
    pub fn new(target: &Target, partition: &Partition, position: &Position, unmoved: bool) -> Self {
        let (target, partition, position) =
            (target.to_string(), partition.clone(), position.clone());
        Self {
            format_version: FORMAT_VERSION,
            target,
            partition,
            position,
            unmoved,
            is_for_others: false,
        }
    }

    fn key(&self) -> String {
        format!(
            "{}{}",
            self.partition,
            if self.is_for_others { FOR_OTHERS } else { "" }
        )
    }
}

/// What compaction would leave of the topic, by key.
#[derive(Default)]
pub(crate) struct CompactedPositions {
    entries: BTreeMap<String, PositionRecord>,
    /// That of the latest record.
    pub target: Option<Target>,
}

impl CompactedPositions {
    pub fn saved(&self) -> Saved {
        let mut saved = Saved::default();
        for entry in self
            .entries
            .values()
            .filter(|entry| !entry.is_for_others || !self.has_own(&entry.partition))
        {
            saved
                .positions
                .insert(entry.partition.clone(), entry.position.clone());
            if entry.unmoved {
                saved.unmoved.insert(entry.partition.clone());
            }
        }
        saved
    }

    /// Whether a reader of the partition has written its position.
    pub fn has_own(&self, partition: &Partition) -> bool {
        self.entries.contains_key(&partition.to_string())
    }
}

/// How far the topic is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadTo {
    /// Never waits, and may miss what is committed behind an open transaction.
    FirstOpenTransaction,
    /// Waits for open transactions to end.
    End,
}

pub(crate) struct PositionTopic {
    pub name: String,
}

impl PositionTopic {
    pub fn of_key(key: &str) -> Self {
        // Keys that differ must not meet, so `.` is escaped too.
        Self {
            name: format!(
                "{PREFIX}{}",
                file_name(key).replace('.', "%2E").replace('%', ".")
            ),
        }
    }

    /// The keys of all such topics that this user can see.
    pub fn all_keys(destination: &TargetCluster) -> Outcome<Vec<String>> {
        let key = |name: &String| Some(name_of_file(&name.strip_prefix(PREFIX)?.replace('.', "%")));
        Ok(destination
            .cluster
            .topic_names(std::time::Duration::ZERO)?
            .iter()
            .filter_map(key)
            .collect())
    }

    pub fn find_or_create(&self, destination: &TargetCluster) -> Outcome<Topic> {
        destination.find_or_create(
            &self.name,
            1,
            &[("cleanup.policy", "compact")],
            &[("segment.bytes", "16777216")],
        )
    }

    pub fn check_retention(&self, destination: &TargetCluster) -> Outcome {
        if destination
            .find(&self.name)?
            .is_some_and(|topic| topic.deletes_records)
        {
            return Err(FatalError::usage(format!(
                "topic {0} holds this pipeline's positions, and its `cleanup.policy` would delete \
                 them. Run `offtake topic alter {0} --set cleanup.policy=compact`",
                self.name
            ))
            .into());
        }
        Ok(())
    }

    pub fn read(
        &self,
        destination: &TargetCluster,
        read_to: ReadTo,
    ) -> Outcome<CompactedPositions> {
        let mut contents = CompactedPositions::default();
        if destination.find(&self.name)?.is_none() {
            return Ok(contents);
        }
        let own = Partition::new(&self.name, 0);
        let offset = |query| {
            destination
                .cluster
                .offsets(std::slice::from_ref(&own), query)
                .map(|offsets| offsets[&own])
        };
        let first = offset(OffsetQuery::Earliest)?;
        let end = offset(match read_to {
            ReadTo::FirstOpenTransaction => OffsetQuery::LastStable,
            ReadTo::End => OffsetQuery::HighWatermark,
        })?;
        let is_whole =
            destination.read_range(&own, first..end, |record| self.apply(record, &mut contents))?;
        if !is_whole {
            return Err(ConnectorError::Retry(format!(
                "the positions in topic {} cannot be read to their end; a transaction of another \
                 instance may be open. That of one that was killed ends after \
                 `transaction.timeout.ms`, by default 60 s",
                self.name
            )));
        }
        if contents.entries.is_empty() {
            contents.target = None;
        }
        Ok(contents)
    }

    fn apply(&self, record: &Record<'_>, contents: &mut CompactedPositions) -> Outcome {
        let key = String::from_utf8_lossy(record.key.unwrap_or_default());
        match record.value {
            Some(value) => {
                let entry = PositionRecord {
                    is_for_others: key.ends_with(FOR_OTHERS),
                    ..self.parse(value)?
                };
                contents.target = Some(Target::parse(&entry.target));
                contents.entries.insert(entry.key(), entry);
            }
            None => {
                contents.entries.remove(&*key);
            }
        }
        Ok(())
    }

    fn parse(&self, value: &[u8]) -> Result<PositionRecord, FatalError> {
        let version = serde_json::from_slice::<serde_json::Value>(value)
            .ok()
            .and_then(|entry| entry["format_version"].as_i64());
        match version {
            Some(version) if version > FORMAT_VERSION => Err(FatalError::newer_format(
                &format!("topic {}", self.name),
                version,
                FORMAT_VERSION,
            )),
            _ => serde_json::from_slice(value).map_err(|_| {
                FatalError::failed(format!(
                    "topic {} holds a record that is no position. Delete the topic, and choose \
                     where to go on with `offtake offsets reset FILE --to` a time, an offset or \
                     `earliest`",
                    self.name
                ))
            }),
        }
    }
}

fn send_one(producer: &Producer, topic: &Topic, key: &str, value: Option<&[u8]>) -> Outcome {
    producer.send(
        topic,
        Message {
            partition: 0,
            key: Some(key.as_bytes()),
            value,
            timestamp_ms: 0,
        },
        std::iter::empty(),
    )
}

/// Within the producer's transaction, as is the next.
pub(crate) fn send(producer: &Producer, topic: &Topic, entries: &[PositionRecord]) -> Outcome {
    entries.iter().try_for_each(|entry| {
        send_one(
            producer,
            topic,
            &entry.key(),
            Some(&serde_json::to_vec(entry).unwrap_or_default()),
        )
    })
}

pub(crate) fn erase(producer: &Producer, topic: &Topic, contents: &CompactedPositions) -> Outcome {
    contents
        .entries
        .keys()
        .try_for_each(|key| send_one(producer, topic, key, None))
}

/// Those that the reader of each partition writes.
pub(crate) fn own_positions(entries: &[PositionRecord]) -> Positions {
    let own = entries.iter().filter(|entry| !entry.is_for_others);
    own.map(|entry| (entry.partition.clone(), entry.position.clone()))
        .collect()
}

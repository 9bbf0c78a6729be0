//! The cluster that is written to, and what its topics allow.

use std::ffi::CString;
use std::time::Duration;

use offtake_core::text::counted;
use offtake_core::{FatalError, Partitioner, ProducerSettings, now_ms};
use offtake_engine::{ConnectorError, Outcome, Stop};

use crate::cluster::{TIMEOUT, undescribed};
use crate::error_class::is_passing;
use crate::ffi::{Code, hash_partition};
use crate::producer_properties::{Sizes, for_cluster};
use crate::{Cluster, Retention};

/// Kafka's default.
const USUAL_LARGEST_BYTES: usize = 1_048_588;
/// What is offered to a topic whose settings may not be read.
const MAX_OFFERED_BYTES: usize = 128 << 20;
/// What a batch of one record takes besides its key, value and headers.
const RECORD_OVERHEAD: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub(crate) c_name: CString,
    pub partitions: i32,
    /// `None` if the settings may not be read. The broker then decides.
    largest_bytes: Option<usize>,
    needs_key: bool,
    /// If records are deleted by the time that they carry.
    pub retention_ms: Option<i64>,
    /// By age or by size.
    pub deletes_records: bool,
    furthest_ahead_ms: Option<i64>,
    furthest_behind_ms: Option<i64>,
}

/// What a record counts for against a topic's limit.
pub fn record_bytes<'h>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)>,
) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    length(key) + length(value) + headers.map(|(name, value)| name.len() + length(value) + 8).sum::<usize>()
}

impl Topic {
    /// The error says why the topic would refuse a record of `bytes` in all.
    pub fn admit(&self, bytes: usize, has_key: bool, timestamp_ms: i64) -> Result<(), String> {
        let name = &self.name;
        if let Some(largest) = self.largest_bytes.filter(|&largest| bytes + RECORD_OVERHEAD > largest) {
            Err(format!(
                "the record has {}, and topic {name} takes {} at most; raise its `max.message.bytes`",
                counted(bytes as u64, "byte"),
                counted(largest as u64, "byte")
            ))
        } else if self.needs_key && !has_key {
            Err(format!("the record has no key, which the compacted topic {name} needs"))
        } else if self.furthest_ahead_ms.is_some_and(|limit| timestamp_ms > limit && timestamp_ms - limit > now_ms()) {
            Err(format!(
                "the record's time is further ahead than `message.timestamp.after.max.ms` of topic {name} allows"
            ))
        } else if self.furthest_behind_ms.is_some_and(|limit| timestamp_ms > 0 && now_ms() - timestamp_ms > limit) {
            Err(format!(
                "the record's time is further back than `message.timestamp.before.max.ms` of topic {name} allows"
            ))
        } else {
            Ok(())
        }
    }

    pub fn check(&self, partitioner: Partitioner) -> Result<(), FatalError> {
        match partitioner {
            Partitioner::Fixed(number) if number >= self.partitions => Err(FatalError::usage(format!(
                "topic {} has no partition {number}; choose one from 0 to {}",
                self.name,
                self.partitions - 1
            ))),
            _ => Ok(()),
        }
    }

    pub fn partition_for(&self, partitioner: Partitioner, key: Option<&[u8]>, source_partition: i32) -> i32 {
        match (partitioner, key) {
            (Partitioner::Fixed(number), _) => number,
            (Partitioner::Random, _) => fastrand::i32(0..self.partitions),
            (Partitioner::Source, _) | (_, None) => source_partition.rem_euclid(self.partitions),
            (hash, Some(key)) => hash_partition(hash, key, self.partitions),
        }
    }
}

pub fn sizes<'a>(topics: impl Iterator<Item = &'a Topic> + Clone) -> Sizes {
    let limits = topics.map(|topic| topic.largest_bytes);
    Sizes {
        largest_record: limits
            .clone()
            .map(|limit| limit.unwrap_or(MAX_OFFERED_BYTES))
            .max()
            .unwrap_or(0)
            .max(USUAL_LARGEST_BYTES),
        largest_batch: limits.map(|limit| limit.unwrap_or(USUAL_LARGEST_BYTES)).min().unwrap_or(USUAL_LARGEST_BYTES),
    }
}

pub struct Destination {
    pub(crate) settings: ProducerSettings,
    pub cluster: Cluster,
    pub(crate) stop: Stop,
}

impl Destination {
    pub fn new(settings: &ProducerSettings, stop: &Stop) -> Result<Self, FatalError> {
        let cluster =
            Cluster::of(for_cluster(settings).set("group.id", "offtake"), &settings.brokers, Default::default(), stop)?;
        Ok(Self { settings: settings.clone(), cluster, stop: stop.clone() })
    }

    /// `None` if there is no such topic.
    pub fn find(&self, name: &str) -> Outcome<Option<Topic>> {
        let Some(c_name) = CString::new(name).ok().filter(|_| offtake_core::is_legal_topic_name(name)) else {
            return Err(FatalError::usage(format!(
                "{name:?} is no legal topic name: {}",
                offtake_core::TOPIC_NAME_RULE
            ))
            .into());
        };
        let mut described = self
            .cluster
            .client
            .describe_topics(&[name.to_owned()], TIMEOUT, &self.stop)
            .map_err(|error| self.cluster.connector_error(error))?;
        let partitions = match described.remove(name) {
            Some(Ok(facts)) if facts.partitions > 0 => facts.partitions,
            Some(Err(error)) if error.code != Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {
                return Err(undescribed(name, "Write", &error));
            }
            _ => return Ok(None),
        };
        let answer = self.cluster.settings(&[name.to_owned()]);
        let answer = answer.map_err(|error| {
            ConnectorError::Retry(format!("Kafka gives no settings for topic {name}: {}", error.text))
        })?;
        let settings = match answer.into_values().next() {
            Some(Ok(settings)) => Some(settings),
            Some(Err(error)) if is_passing(error.code) => {
                return Err(ConnectorError::Retry(format!(
                    "Kafka gives no settings for topic {name} yet: {}",
                    error.text
                )));
            }
            _ => None,
        };
        let retention = settings.as_ref().map(Retention::of);
        let settings: std::collections::HashMap<_, _> =
            settings.into_iter().flatten().map(|(name, setting)| (name, setting.value)).collect();
        let has = |name: &str, word: &str| settings.get(name).is_some_and(|value| value.contains(word));
        let millis = |name: &str| {
            settings
                .get(name)?
                .parse()
                .ok()
                .filter(|&millis| millis >= 0 && has("message.timestamp.type", "CreateTime"))
        };
        Ok(Some(Topic {
            name: name.to_owned(),
            c_name,
            partitions,
            largest_bytes: settings.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            needs_key: has("cleanup.policy", "compact"),
            retention_ms: millis("retention.ms").filter(|_| has("cleanup.policy", "delete")),
            furthest_ahead_ms: millis("message.timestamp.after.max.ms"),
            // Looking at the clock for each record is spared where, as by default, there is no limit.
            furthest_behind_ms: millis("message.timestamp.before.max.ms").filter(|&limit| limit < i64::MAX),
            deletes_records: retention.is_some_and(|it| it.bytes.is_finite() || it.seconds.is_finite()),
        }))
    }

    /// A `partitions` of -1 is the broker's default. A cluster's policy may refuse the `optional` settings.
    pub fn find_or_create(
        &self,
        name: &str,
        partitions: i32,
        required: &[(&str, &str)],
        optional: &[(&str, &str)],
    ) -> Outcome<Topic> {
        if let Some(topic) = self.find(name)? {
            return Ok(topic);
        }
        let create =
            |settings: &[_]| self.cluster.client.create_topic(name, (partitions, -1), settings, TIMEOUT, &self.stop);
        let refusals = [Code::RD_KAFKA_RESP_ERR_POLICY_VIOLATION, Code::RD_KAFKA_RESP_ERR_INVALID_CONFIG];
        let mut created = create(&[required, optional].concat());
        if let Some(error) =
            created.as_ref().err().filter(|error| refusals.contains(&error.code) && !optional.is_empty())
        {
            tracing::info!("topic {name} gets the cluster's default for `{}`: {}", optional[0].0, error.text);
            created = create(required);
        }
        match created {
            Ok(()) => tracing::info!("created topic {name}"),
            Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS => {}
            Err(error) => {
                let is_denied = error.code == Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
                let why = if is_denied { crate::admin::denial("Create", "topic", name) } else { error.text };
                return Err(ConnectorError::Retry(format!("topic {name} is missing and cannot be created: {why}")));
            }
        }
        // Brokers learn of it a moment later.
        for _ in 0..40 {
            match self.find(name)? {
                Some(topic) => return Ok(topic),
                None => self.stop.sleep(Duration::from_millis(50)),
            };
        }
        Err(ConnectorError::Retry(format!("topic {name} was created, but is not there yet")))
    }
}

//! The cluster that is written to, and what its topics allow.

use std::ffi::CString;
use std::time::Duration;

use offtake_core::{FatalError, Partitioner, ProducerSettings, now_ms};
use offtake_engine::{ConnectorError, Outcome, Stop};

use crate::acl::missing_acl;
use crate::admission::AdmissionError;
use crate::cluster::describe_error;
use crate::error_class::is_transient;
use crate::ffi::{Code, Settings, hash_partition};
use crate::lookup::TIMEOUT;
use crate::producer_properties::{SizeLimits, for_cluster};
use crate::{Cluster, Retention};

/// Kafka's default.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// What is offered to a topic whose settings may not be read.
const MAX_OFFERED_BYTES: usize = 128 << 20;
/// What a batch of one record takes besides its key, value and headers.
const RECORD_OVERHEAD: usize = 100;

/// A topic to write to, with the limits by which it would refuse a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub(crate) c_name: CString,
    pub partitions: i32,
    /// `None` if the settings may not be read. The broker then decides.
    max_message_bytes: Option<usize>,
    needs_key: bool,
    /// If records are deleted by the time that they carry.
    pub retention_ms: Option<i64>,
    /// By age or by size.
    pub deletes_records: bool,
    timestamp_after_max_ms: Option<i64>,
    timestamp_before_max_ms: Option<i64>,
}

/// What a record counts for against a topic's limit.
pub fn record_bytes<'h>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)>,
) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    length(key)
        + length(value)
        + headers
            .map(|(name, value)| name.len() + length(value) + 8)
            .sum::<usize>()
}

impl Topic {
    fn new(name: &str, c_name: CString, partitions: i32, settings: Option<&Settings>) -> Self {
        let setting = |name: &str| Some(settings?.get(name)?.value.as_str());
        let has = |name: &str, word: &str| setting(name).is_some_and(|value| value.contains(word));
        let timestamp_limit = |name: &str| {
            let millis: i64 = setting(name)?.parse().ok()?;
            (millis >= 0 && has("message.timestamp.type", "CreateTime")).then_some(millis)
        };
        Self {
            name: name.to_owned(),
            c_name,
            partitions,
            max_message_bytes: setting("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            needs_key: has("cleanup.policy", "compact"),
            retention_ms: if has("cleanup.policy", "delete") {
                timestamp_limit("retention.ms")
            } else {
                None
            },
            timestamp_after_max_ms: timestamp_limit("message.timestamp.after.max.ms"),
            // Looking at the clock for each record is spared where, as by default, there is no
            // limit.
            timestamp_before_max_ms: timestamp_limit("message.timestamp.before.max.ms")
                .filter(|&limit| limit < i64::MAX),
            deletes_records: settings
                .map(Retention::of)
                .is_some_and(|it| it.bytes.is_finite() || it.seconds.is_finite()),
        }
    }

    /// The error says why the topic would refuse a record of `bytes` in all.
    pub fn admit(
        &self,
        bytes: usize,
        has_key: bool,
        timestamp_ms: i64,
    ) -> Result<(), AdmissionError> {
        let topic = || self.name.clone();
        if let Some(max_bytes) = self
            .max_message_bytes
            .filter(|&max_bytes| bytes + RECORD_OVERHEAD > max_bytes)
        {
            Err(AdmissionError::TooLarge {
                topic: topic(),
                bytes,
                max_bytes,
            })
        } else if self.needs_key && !has_key {
            Err(AdmissionError::NoKey { topic: topic() })
        } else if self
            .timestamp_after_max_ms
            .is_some_and(|limit| timestamp_ms > limit && timestamp_ms - limit > now_ms())
        {
            Err(AdmissionError::TooFarAhead { topic: topic() })
        } else if self
            .timestamp_before_max_ms
            .is_some_and(|limit| timestamp_ms > 0 && now_ms() - timestamp_ms > limit)
        {
            Err(AdmissionError::TooFarBack { topic: topic() })
        } else {
            Ok(())
        }
    }

    pub fn check(&self, partitioner: Partitioner) -> Result<(), FatalError> {
        match partitioner {
            Partitioner::Fixed(number) if number >= self.partitions => {
                Err(FatalError::usage(format!(
                    "topic {} has no partition {number}; choose one from 0 to {}",
                    self.name,
                    self.partitions - 1
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn partition_for(
        &self,
        partitioner: Partitioner,
        key: Option<&[u8]>,
        source_partition: i32,
    ) -> i32 {
        match (partitioner, key) {
            (Partitioner::Fixed(number), _) => number,
            (Partitioner::Random, _) => fastrand::i32(0..self.partitions),
            (Partitioner::Source, _) | (_, None) => source_partition.rem_euclid(self.partitions),
            (hash, Some(key)) => hash_partition(hash, key, self.partitions),
        }
    }
}

pub fn sizes<'a>(topics: impl Iterator<Item = &'a Topic> + Clone) -> SizeLimits {
    let limits = topics.map(|topic| topic.max_message_bytes);
    SizeLimits {
        max_record_bytes: limits
            .clone()
            .map(|limit| limit.unwrap_or(MAX_OFFERED_BYTES))
            .max()
            .unwrap_or(0)
            .max(DEFAULT_MAX_MESSAGE_BYTES),
        max_batch_bytes: limits
            .map(|limit| limit.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES))
            .min()
            .unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
    }
}

/// Finds and creates the topics that a producer writes to.
pub struct TargetCluster {
    pub(crate) settings: ProducerSettings,
    pub cluster: Cluster,
    pub(crate) stop: Stop,
}

impl TargetCluster {
    pub fn new(settings: &ProducerSettings, stop: &Stop) -> Result<Self, FatalError> {
        let cluster = Cluster::of(
            for_cluster(settings).set("group.id", "offtake"),
            &settings.brokers,
            stop,
        )?;
        Ok(Self {
            settings: settings.clone(),
            cluster,
            stop: stop.clone(),
        })
    }

    /// `None` if there is no such topic.
    pub fn find(&self, name: &str) -> Outcome<Option<Topic>> {
        let (Ok(c_name), true) = (CString::new(name), offtake_core::is_legal_topic_name(name))
        else {
            return Err(FatalError::usage(format!(
                "{name:?} is no legal topic name: {}",
                offtake_core::TOPIC_NAME_RULE
            ))
            .into());
        };
        let described = self
            .cluster
            .lookup
            .describe(&[name.to_owned()], Duration::ZERO);
        let (_, mut described) = described.map_err(|error| self.cluster.connector_error(error))?;
        let partitions = match described.remove(name) {
            Some(Ok(topic)) if topic.partitions > 0 => topic.partitions,
            Some(Err(error)) if error.code != Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {
                return Err(describe_error(name, "Write", &error));
            }
            _ => return Ok(None),
        };
        let answer = self.cluster.settings(&[name.to_owned()]);
        let answer = answer.map_err(|error| {
            ConnectorError::Retry(format!(
                "Kafka gives no settings for topic {name}: {}",
                error.text
            ))
        })?;
        let settings = match answer.into_values().next() {
            Some(Ok(settings)) => Some(settings),
            Some(Err(error)) if is_transient(error.code) => {
                return Err(ConnectorError::Retry(format!(
                    "Kafka gives no settings for topic {name} yet: {}",
                    error.text
                )));
            }
            _ => None,
        };
        Ok(Some(Topic::new(
            name,
            c_name,
            partitions,
            settings.as_ref(),
        )))
    }

    /// A `partitions` of -1 is the broker's default. A cluster's policy may refuse the `optional`
    /// settings.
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
        let create = |settings: &[_]| {
            self.cluster.client()?.create_topic(
                name,
                (partitions, -1),
                settings,
                TIMEOUT,
                &self.stop,
            )
        };
        let policy_errors = [
            Code::RD_KAFKA_RESP_ERR_POLICY_VIOLATION,
            Code::RD_KAFKA_RESP_ERR_INVALID_CONFIG,
        ];
        let mut created = create(&[required, optional].concat());
        if let Some(error) = created
            .as_ref()
            .err()
            .filter(|error| policy_errors.contains(&error.code) && !optional.is_empty())
        {
            tracing::info!(
                "topic {name} gets the cluster's default for `{}`: {}",
                optional[0].0,
                error.text
            );
            created = create(required);
        }
        match created {
            Ok(()) => tracing::info!("created topic {name}"),
            Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS => {}
            Err(error) => {
                let is_denied = error.code == Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
                let why = if is_denied {
                    missing_acl("Create", "topic", name)
                } else {
                    error.text
                };
                return Err(ConnectorError::Retry(format!(
                    "topic {name} is missing and cannot be created: {why}"
                )));
            }
        }
        // Brokers learn of it a moment later.
        for _ in 0..40 {
            match self.find(name)? {
                Some(topic) => return Ok(topic),
                None => self.stop.sleep(Duration::from_millis(50)),
            };
        }
        Err(ConnectorError::Retry(format!(
            "topic {name} was created, but is not there yet"
        )))
    }
}

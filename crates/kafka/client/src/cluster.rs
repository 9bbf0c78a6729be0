//! What the cluster holds: topics, their ids, and the offsets of their partitions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_core::spelling::closest;
use offtake_core::{
    FatalError, KafkaClient, Partition, Position, Positions, SourceSettings, Start, TopicSelection,
};
use offtake_engine::{ConnectorError, Outcome, Stop};

use crate::acl::missing_acl;
use crate::error_class::is_transient;
use crate::ffi::{Client, Code, Error, OffsetQuery, PartitionEntry, Settings, TopicMetadata};
use crate::lookup::Lookup;
use crate::native::{NativeClient, reason_for_librdkafka};
use crate::properties;

/// How long brokers may take to learn of a new topic or leader.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

/// Something that the pipeline names and the cluster lacks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Missing {
    Topic(String),
    Partition { topic: String, number: i32 },
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(formatter, "topic {name}"),
            Self::Partition { topic, number } => write!(formatter, "partition {topic}[{number}]"),
        }
    }
}

/// The selected topics, as they are now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterMetadata {
    pub(crate) cluster_id: String,
    pub(crate) topics: BTreeMap<String, TopicMetadata>,
    /// Sorted.
    pub partitions: Vec<Partition>,
    pub(crate) missing: Vec<Missing>,
}

impl ClusterMetadata {
    pub fn position(&self, partition: &Partition, offset: i64) -> Position {
        let topic_id = self
            .topics
            .get(&partition.topic)
            .map(|details| details.id.clone())
            .unwrap_or_default();
        Position {
            cluster_id: self.cluster_id.clone(),
            topic_id,
            ..Position::at(offset)
        }
    }
}

/// `operation` is the ACL that the caller needs. Each brings Describe with it.
pub(crate) fn describe_error(topic: &str, operation: &str, error: &Error) -> ConnectorError {
    ConnectorError::Retry(match error.code {
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED => {
            missing_acl(operation, "topic", topic)
        }
        _ => format!("Kafka will not describe topic {topic}: {}", error.text),
    })
}

/// A client that only asks for metadata and offsets.
pub struct Cluster {
    pub(crate) lookup: Lookup,
    pub(crate) config: rdkafka::ClientConfig,
    brokers: String,
    selection: TopicSelection,
    has_answered: AtomicBool,
    pub(crate) stop: Stop,
}

impl Cluster {
    pub fn new(settings: &SourceSettings, pipeline: &str, stop: &Stop) -> Result<Self, FatalError> {
        let config = &properties::for_admin(settings, pipeline);
        let lookup = if reason_for_librdkafka(settings).is_some() {
            Lookup::with_librdkafka(config, stop)?
        } else {
            let may_fall_back = settings.client == KafkaClient::Auto;
            let native = NativeClient::new(settings, pipeline)?;
            Lookup::with_native(native, may_fall_back, config, stop)
        };
        Ok(Self {
            selection: settings.topics.clone(),
            ..Self::asking(lookup, config, &settings.brokers, stop)
        })
    }

    /// For a cluster that is written to or looked after. It selects no topics.
    pub(crate) fn of(
        config: &rdkafka::ClientConfig,
        brokers: &[String],
        stop: &Stop,
    ) -> Result<Self, FatalError> {
        let lookup = Lookup::with_librdkafka(config, stop)?;
        Ok(Self::asking(lookup, config, brokers, stop))
    }

    fn asking(
        lookup: Lookup,
        config: &rdkafka::ClientConfig,
        brokers: &[String],
        stop: &Stop,
    ) -> Self {
        Self {
            lookup,
            config: config.clone(),
            brokers: brokers.join(","),
            selection: TopicSelection::default(),
            has_answered: AtomicBool::new(false),
            stop: stop.clone(),
        }
    }

    /// For what only librdkafka can do.
    pub(crate) fn client(&self) -> Result<Arc<Client>, Error> {
        self.lookup.librdkafka()
    }

    /// Where reading ends for now, which is before any open transaction unless those are read too.
    pub(crate) fn readable_end(&self) -> OffsetQuery {
        match self.config.get("isolation.level") {
            Some("read_uncommitted") => OffsetQuery::HighWatermark,
            _ => OffsetQuery::LastStable,
        }
    }

    pub(crate) fn connector_error(&self, error: Error) -> ConnectorError {
        let has_answered = self.has_answered.load(Ordering::Relaxed);
        self.lookup.explain(&self.brokers, has_answered, error)
    }

    /// Retries for a few seconds while the error is transient. `error_in` finds one inside a
    /// response.
    pub(crate) fn retry_transient<T>(
        &self,
        ask: impl Fn() -> Result<T, Error>,
        error_in: impl Fn(&T) -> Option<Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + PROPAGATION_TIMEOUT;
        loop {
            let answer = ask();
            let code = match &answer {
                Ok(response) => error_in(response).map(|error| error.code),
                Err(error) => Some(error.code),
            };
            if !code.is_some_and(is_transient)
                || Instant::now() >= deadline
                || self.stop.is_requested()
            {
                return answer;
            }
            self.stop.sleep(RETRY_BACKOFF);
            self.lookup.refresh_brokers();
        }
    }

    pub(crate) fn settings(
        &self,
        topics: &[String],
    ) -> Result<BTreeMap<String, Result<Settings, Error>>, Error> {
        let ask = || self.lookup.settings(topics);
        self.retry_transient(ask, |found| {
            found
                .values()
                .find_map(|settings| settings.as_ref().err().cloned())
        })
    }

    /// As [`Self::metadata`], but what is missing gets a few seconds, since it may have been
    /// created just now.
    pub fn settled_metadata(&self) -> Outcome<ClusterMetadata> {
        let deadline = Instant::now() + PROPAGATION_TIMEOUT;
        loop {
            let metadata = self.metadata()?;
            if metadata.missing.is_empty() || Instant::now() >= deadline || self.stop.is_requested()
            {
                return Ok(metadata);
            }
            self.stop.sleep(RETRY_BACKOFF);
        }
    }

    /// As they were at most `max_age` ago.
    pub fn topic_names(&self, max_age: Duration) -> Outcome<Vec<String>> {
        self.lookup
            .topic_names(max_age, self.has_answered.load(Ordering::Relaxed))
            .map_err(|error| self.connector_error(error))
    }

    pub fn metadata(&self) -> Outcome<ClusterMetadata> {
        self.recent_metadata(Duration::ZERO)
    }

    /// As it was at most `max_age` ago.
    pub(crate) fn recent_metadata(&self, max_age: Duration) -> Outcome<ClusterMetadata> {
        let mut names: Vec<_> = self.selection.exact_names().map(str::to_owned).collect();
        if self.selection.has_pattern() {
            names.extend(
                self.topic_names(max_age)?
                    .into_iter()
                    .filter(|name| self.selection.has_topic(name)),
            );
        }
        names.sort();
        names.dedup();
        let described = self.lookup.describe(&names, max_age);
        let (cluster_id, described) = described.map_err(|error| self.connector_error(error))?;
        let mut metadata = ClusterMetadata {
            cluster_id,
            ..ClusterMetadata::default()
        };
        for (name, details) in described {
            match details {
                Ok(details) => {
                    metadata.topics.insert(name, details);
                }
                Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {}
                Err(error) => return Err(describe_error(&name, "Read", &error)),
            }
        }
        self.has_answered.store(true, Ordering::Relaxed);
        for (topic, details) in &metadata.topics {
            let numbers = (0..details.partitions)
                .filter(|&number| self.selection.has_partition(topic, number));
            metadata
                .partitions
                .extend(numbers.map(|number| Partition::new(topic, number)));
        }
        metadata.missing = self.find_missing(&metadata.topics);
        Ok(metadata)
    }

    fn find_missing(&self, topics: &BTreeMap<String, TopicMetadata>) -> Vec<Missing> {
        let mut missing = Vec::new();
        for entry in &self.selection.entries {
            let name = entry.name.written();
            if !self.selection.exact_names().any(|exact| exact == name) {
                continue;
            }
            let Some(topic) = topics.get(name) else {
                missing.push(Missing::Topic(name.to_owned()));
                continue;
            };
            let numbers = entry
                .partitions
                .iter()
                .flatten()
                .filter(|&&number| number >= topic.partitions);
            missing.extend(numbers.map(|&number| Missing::Partition {
                topic: name.to_owned(),
                number,
            }));
        }
        missing
    }

    /// Says what is missing from `metadata`, with a guess at what was meant.
    pub fn describe_missing(&self, metadata: &ClusterMetadata) -> Option<String> {
        let meant = match metadata.missing.first()? {
            Missing::Topic(name) => self.closest_topic(name),
            Missing::Partition { .. } => None,
        };
        let hint = meant
            .map(|name| format!(" (did you mean `{name}`?)"))
            .unwrap_or_default();
        let missing: Vec<_> = metadata.missing.iter().map(Missing::to_string).collect();
        Some(format!(
            "Kafka at {} has no {}{hint}",
            self.brokers,
            missing.join(" and no ")
        ))
    }

    fn closest_topic(&self, wanted: &str) -> Option<String> {
        let mut names = self.topic_names(Duration::ZERO).ok()?;
        names.retain(|name| name != wanted);
        // `closest` takes the known words in lower case, and a topic's name need not be.
        let lower_case: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let meant = closest(
            wanted,
            &lower_case.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        names.into_iter().find(|name| name.to_lowercase() == meant)
    }

    /// As [`Lookup::list_offsets`], past transient errors.
    pub(crate) fn list_offsets(
        &self,
        asked: &[(Partition, i64)],
        committed_only: bool,
    ) -> Result<Vec<(PartitionEntry, i64)>, Error> {
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let ask = || self.lookup.list_offsets(asked, committed_only);
        self.retry_transient(ask, |listed| {
            listed
                .iter()
                .find_map(|(each, _)| Error::check(each.error).err())
        })
    }

    pub fn offsets(
        &self,
        partitions: &[Partition],
        query: OffsetQuery,
    ) -> Outcome<BTreeMap<Partition, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut offsets = BTreeMap::new();
        let time = match query {
            OffsetQuery::Earliest => -2,
            OffsetQuery::LastStable | OffsetQuery::HighWatermark => -1,
            OffsetQuery::Time(millis) => millis.max(0),
        };
        let asked: Vec<_> = partitions.iter().map(|it| (it.clone(), time)).collect();
        let answer = self.list_offsets(&asked, !matches!(query, OffsetQuery::HighWatermark));
        for (listed, _) in answer.map_err(|error| self.connector_error(error))? {
            Error::check(listed.error).map_err(|error| {
                ConnectorError::Retry(format!(
                    "Kafka gives no offsets for {}: {}",
                    listed.partition, error.text
                ))
            })?;
            offsets.insert(listed.partition, listed.offset);
        }
        let is_known = |partition| {
            offsets
                .get(partition)
                .is_some_and(|&offset| offset >= 0 || matches!(query, OffsetQuery::Time(_)))
        };
        match partitions.iter().find(|partition| !is_known(partition)) {
            Some(partition) => Err(ConnectorError::Retry(format!(
                "Kafka gives no offsets for {partition} yet"
            ))),
            None => Ok(offsets),
        }
    }

    /// Where `start` lies in each partition. The latest offset is the last stable one.
    pub fn locate(
        &self,
        metadata: &ClusterMetadata,
        partitions: &[Partition],
        start: Start,
    ) -> Outcome<Positions> {
        // The end is asked for first, so that no record can slip between a time that has none and
        // the end.
        let mut offsets = self.offsets(
            partitions,
            if start == Start::Earliest {
                OffsetQuery::Earliest
            } else {
                self.readable_end()
            },
        )?;
        match start {
            Start::Offset(count) | Start::BeforeEnd(count) => {
                for (partition, first) in self.offsets(partitions, OffsetQuery::Earliest)? {
                    let Some(end) = offsets.get_mut(&partition) else {
                        continue;
                    };
                    let wanted = if matches!(start, Start::Offset(_)) {
                        count.min(*end)
                    } else {
                        *end - count
                    };
                    *end = wanted.max(first);
                }
            }
            Start::Time(millis) => {
                let found = self.offsets(partitions, OffsetQuery::Time(millis))?;
                offsets.extend(found.into_iter().filter(|&(_, offset)| offset >= 0));
            }
            _ => {}
        }
        Ok(offsets
            .into_iter()
            .map(|(partition, offset)| (partition.clone(), metadata.position(&partition, offset)))
            .collect())
    }
}

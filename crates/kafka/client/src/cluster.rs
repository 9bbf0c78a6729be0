//! What the cluster holds: topics, their ids, and the offsets of their partitions.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_core::{FatalError, Partition, Position, Positions, SourceSettings, Start, TopicSelection};
use offtake_engine::{ConnectorError, Outcome, Stop};

use crate::error_class::is_passing;
use crate::ffi::{Client, Code, Error, OffsetQuery, Settings, TopicFacts};
use crate::properties;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// How long brokers may take to learn of a new topic or leader.
const SETTLING: Duration = Duration::from_secs(3);
const SETTLING_PAUSE: Duration = Duration::from_millis(100);

/// The selected topics, as they are now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub(crate) cluster_id: String,
    pub(crate) topics: BTreeMap<String, TopicFacts>,
    /// Sorted.
    pub partitions: Vec<Partition>,
    /// What is named and does not exist, as `topic x` or `partition x[3]`.
    pub missing: Vec<String>,
}

impl Layout {
    pub fn position(&self, partition: &Partition, offset: i64) -> Position {
        let topic_id = self.topics.get(&partition.topic).map(|facts| facts.id.clone()).unwrap_or_default();
        Position { cluster_id: self.cluster_id.clone(), topic_id, ..Position::at(offset) }
    }
}

/// `operation` is the ACL that the caller needs. Each brings Describe with it.
pub(crate) fn undescribed(topic: &str, operation: &str, error: &Error) -> ConnectorError {
    ConnectorError::Retry(match error.code {
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED => crate::admin::denial(operation, "topic", topic),
        _ => format!("Kafka will not describe topic {topic}: {}", error.text),
    })
}

pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) config: rdkafka::ClientConfig,
    brokers: String,
    selection: TopicSelection,
    has_answered: AtomicBool,
    pub(crate) stop: Stop,
}

impl Cluster {
    pub fn new(settings: &SourceSettings, pipeline: &str, stop: &Stop) -> Result<Self, FatalError> {
        Self::of(&properties::for_questions(settings, pipeline), &settings.brokers, settings.topics.clone(), stop)
    }

    pub(crate) fn of(
        config: &rdkafka::ClientConfig,
        brokers: &[String],
        selection: TopicSelection,
        stop: &Stop,
    ) -> Result<Self, FatalError> {
        Ok(Self {
            client: Client::new(config)?,
            config: config.clone(),
            brokers: brokers.join(","),
            selection,
            has_answered: AtomicBool::new(false),
            stop: stop.clone(),
        })
    }

    /// Where reading ends for now, which is before any open transaction unless those are read too.
    pub(crate) fn readable_end(&self) -> OffsetQuery {
        match self.config.get("isolation.level") {
            Some("read_uncommitted") => OffsetQuery::HighWatermark,
            _ => OffsetQuery::LastStable,
        }
    }

    pub(crate) fn connector_error(&self, error: Error) -> ConnectorError {
        crate::complaint::explain(&self.client, &self.brokers, self.has_answered.load(Ordering::Relaxed), error)
    }

    /// Asks again for a few seconds while the error is one that passes. `error_in` finds one inside an answer.
    pub(crate) fn ride_out<T>(
        &self,
        ask: impl Fn() -> Result<T, Error>,
        error_in: impl Fn(&T) -> Option<Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + SETTLING;
        loop {
            let answer = ask();
            let error = answer.as_ref().map_or_else(|error| Some(error.clone()), &error_in);
            if !error.is_some_and(|error| is_passing(error.code))
                || Instant::now() >= deadline
                || self.stop.is_requested()
            {
                return answer;
            }
            self.stop.sleep(SETTLING_PAUSE);
            self.client.refresh_brokers();
        }
    }

    pub(crate) fn settings(&self, topics: &[String]) -> Result<BTreeMap<String, Result<Settings, Error>>, Error> {
        let ask = || self.client.topic_settings(topics, TIMEOUT, &self.stop);
        self.ride_out(ask, |found| found.values().find_map(|settings| settings.as_ref().err().cloned()))
    }

    /// As [`Self::layout`], but what is missing gets a few seconds, since it may have been created just now.
    pub fn settled_layout(&self) -> Outcome<Layout> {
        let deadline = Instant::now() + SETTLING;
        loop {
            let layout = self.layout()?;
            if layout.missing.is_empty() || Instant::now() >= deadline || self.stop.is_requested() {
                return Ok(layout);
            }
            self.stop.sleep(SETTLING_PAUSE);
        }
    }

    pub fn topic_names(&self) -> Outcome<Vec<String>> {
        if !self.has_answered.load(Ordering::Relaxed) {
            // Unlike the listing, this ends as soon as the login is refused.
            self.client.brokers(TIMEOUT, &self.stop).map_err(|error| self.connector_error(error))?;
        }
        self.client.topic_names(TIMEOUT).map_err(|error| self.connector_error(error))
    }

    pub fn layout(&self) -> Outcome<Layout> {
        let mut names: Vec<_> = self.selection.exact_names().map(str::to_owned).collect();
        if self.selection.has_pattern() {
            names.extend(self.topic_names()?.into_iter().filter(|name| self.selection.has_topic(name)));
        }
        names.sort();
        names.dedup();
        let mut layout = Layout::default();
        let described = if names.is_empty() {
            BTreeMap::new()
        } else {
            self.client.describe_topics(&names, TIMEOUT, &self.stop).map_err(|error| self.connector_error(error))?
        };
        for (name, facts) in described {
            match facts {
                Ok(facts) => drop(layout.topics.insert(name, facts)),
                Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {}
                Err(error) => return Err(undescribed(&name, "Read", &error)),
            }
        }
        self.has_answered.store(true, Ordering::Relaxed);
        layout.cluster_id = self.client.cluster_id(TIMEOUT);
        for (topic, facts) in &layout.topics {
            let numbers = (0..facts.partitions).filter(|&number| self.selection.has_partition(topic, number));
            layout.partitions.extend(numbers.map(|number| Partition::new(topic, number)));
        }
        for entry in self
            .selection
            .0
            .iter()
            .filter(|entry| self.selection.exact_names().any(|name| name == entry.name.written()))
        {
            let name = entry.name.written();
            match layout.topics.get(name) {
                None => layout.missing.push(format!("topic {name}")),
                Some(facts) => layout.missing.extend(
                    entry
                        .partitions
                        .iter()
                        .flatten()
                        .filter(|&&number| number >= facts.partitions)
                        .map(|number| format!("partition {name}[{number}]")),
                ),
            }
        }
        Ok(layout)
    }

    /// Says what is missing from `layout`, with a guess at what was meant.
    pub fn describe_missing(&self, layout: &Layout) -> Option<String> {
        let first = layout.missing.first()?;
        let near = first.strip_prefix("topic ").and_then(|wanted| {
            let distance = |name: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &wanted.to_lowercase());
            self.client
                .topic_names(TIMEOUT)
                .ok()?
                .into_iter()
                .filter(|name| name != wanted && distance(name) <= 2)
                .min_by_key(distance)
        });
        let hint = near.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
        Some(format!("Kafka at {} has no {}{hint}", self.brokers, layout.missing.join(" and no ")))
    }

    pub fn offsets(&self, partitions: &[Partition], query: OffsetQuery) -> Outcome<BTreeMap<Partition, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut offsets = BTreeMap::new();
        let ask = || self.client.list_offsets(partitions, query, TIMEOUT, &self.stop);
        let answer = self.ride_out(ask, |listed| listed.iter().find_map(|each| Error::check(each.error).err()));
        for listed in answer.map_err(|error| self.connector_error(error))? {
            Error::check(listed.error).map_err(|error| {
                ConnectorError::Retry(format!("Kafka gives no offsets for {}: {}", listed.partition, error.text))
            })?;
            offsets.insert(listed.partition, listed.offset);
        }
        let is_known = |partition| {
            offsets.get(partition).is_some_and(|&offset| offset >= 0 || matches!(query, OffsetQuery::Time(_)))
        };
        match partitions.iter().find(|partition| !is_known(partition)) {
            Some(partition) => Err(ConnectorError::Retry(format!("Kafka gives no offsets for {partition} yet"))),
            None => Ok(offsets),
        }
    }

    /// Where `start` lies in each partition. The latest offset is the last stable one.
    pub fn locate(&self, layout: &Layout, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        // The end is asked for first, so that no record can slip between a time that has none and the end.
        let mut offsets = self
            .offsets(partitions, if start == Start::Earliest { OffsetQuery::Earliest } else { self.readable_end() })?;
        if let Start::Offset(count) | Start::BeforeEnd(count) = start {
            for (partition, first) in self.offsets(partitions, OffsetQuery::Earliest)? {
                offsets.entry(partition).and_modify(|end| {
                    *end = if start == Start::Offset(count) { count.min(*end) } else { *end - count }.max(first)
                });
            }
        }
        if let Start::Time(millis) = start {
            offsets.extend(
                self.offsets(partitions, OffsetQuery::Time(millis))?.into_iter().filter(|&(_, offset)| offset >= 0),
            );
        }
        Ok(offsets
            .into_iter()
            .map(|(partition, offset)| (partition.clone(), layout.position(&partition, offset)))
            .collect())
    }
}

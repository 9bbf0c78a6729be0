//! Looking after a cluster: its topics, their sizes and rates, its groups, and what this user may
//! do.

mod access;
mod ages;
mod log_dirs;
mod sizes;
mod survey;
mod tombstones;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use access::RequiredAcl;
pub use log_dirs::{Disk, parse_log_dirs};
use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, ProducerSettings};
use offtake_engine::{ConnectorError, Stop};
pub use survey::{ClusterReport, PartitionSurvey, TopicSurvey};
pub use tombstones::TombstoneRisk;

use crate::acl::missing_acl;
use crate::cluster::{Cluster, ClusterMetadata, Missing};
use crate::ffi::{Client, Code, Error, GroupDescription, GroupListing, OffsetQuery, Settings};
use crate::group_members::{describe_group, describe_member, members};
use crate::lookup::TIMEOUT;
use crate::producer_properties::for_cluster;
use crate::properties::check_known;

/// A topic of many partitions takes a while to make.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);

/// A call retries transient errors, but does not wait an outage out.
pub struct Admin(pub(crate) Arc<Cluster>);

impl Admin {
    pub fn new(settings: &ProducerSettings) -> Result<Self, FatalError> {
        for (name, value) in &settings.properties {
            check_known(name, &value.0).map_err(|error| FatalError::usage(error.to_string()))?;
        }
        let mut config = for_cluster(settings);
        config.set("group.id", "offtake");
        if !settings.properties.contains_key("socket.timeout.ms") {
            config.set(
                "socket.timeout.ms",
                (2 * CHANGE_TIMEOUT).as_millis().to_string(),
            );
        }
        Ok(Self(Arc::new(Cluster::of(
            &config,
            &settings.brokers,
            &Stop::default(),
        )?)))
    }

    fn failure(&self, error: Error) -> FatalError {
        self.0.connector_error(error).into()
    }

    fn client(&self) -> Result<Arc<Client>, FatalError> {
        self.0.client().map_err(|error| self.failure(error))
    }

    /// `operation` is the ACL's, for when that is what is missing.
    fn refused(&self, topic: &str, action: &str, operation: &str, error: Error) -> FatalError {
        let (topic, why) = (printable(topic), error.text.trim_end_matches('.'));
        match error.code {
            Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
            | Code::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED => {
                FatalError::failed(missing_acl(operation, "topic", &topic))
            }
            Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {
                let metadata = ClusterMetadata {
                    missing: vec![Missing::Topic(topic)],
                    ..Default::default()
                };
                FatalError::failed(
                    self.0.describe_missing(&metadata).unwrap_or_default()
                        + ". `offtake topic list` shows those that it has",
                )
            }
            Code::RD_KAFKA_RESP_ERR_INVALID_CONFIG
            | Code::RD_KAFKA_RESP_ERR_INVALID_PARTITIONS
            | Code::RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR
            | Code::RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION => {
                FatalError::usage(format!("Kafka will not {action} topic {topic}: {why}"))
            }
            // librdkafka's own codes are negative.
            code if (code as i32) < 0 => self.failure(error),
            _ => FatalError::failed(format!("Kafka will not {action} topic {topic}: {why}")),
        }
    }

    /// Finds out quickly whether the cluster answers, and says why not.
    pub fn greet(&self) -> Result<(), FatalError> {
        self.client()?
            .brokers(TIMEOUT, &self.0.stop)
            .map(drop)
            .map_err(|error| self.failure(error))
    }

    /// Sorted, with Kafka's own.
    pub fn topic_names(&self) -> Result<Vec<String>, FatalError> {
        let mut names = self.0.topic_names(Duration::ZERO)?;
        names.sort();
        Ok(names)
    }

    /// `None` is the broker's default. Returns false if the topic was there already.
    pub fn create(
        &self,
        topic: &str,
        partitions: Option<i32>,
        replicas: Option<i32>,
        settings: &[(&str, &str)],
    ) -> Result<bool, FatalError> {
        self.greet()?;
        let counts = (partitions.unwrap_or(-1), replicas.unwrap_or(-1));
        match self
            .client()?
            .create_topic(topic, counts, settings, CHANGE_TIMEOUT, &self.0.stop)
        {
            Ok(()) => Ok(true),
            Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS => Ok(false),
            Err(error) => Err(self.refused(topic, "create", "Create", error)),
        }
    }

    /// `None` gives a setting back to the broker's value.
    pub fn change_settings(
        &self,
        topic: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<(), FatalError> {
        let change = || {
            self.0
                .client()?
                .change_settings(topic, changes, CHANGE_TIMEOUT, &self.0.stop)
        };
        let changed = self.0.retry_transient(change, |()| None);
        changed.map_err(|error| self.refused(topic, "change", "AlterConfigs", error))
    }

    pub fn grow(&self, topic: &str, partitions: usize) -> Result<(), FatalError> {
        let grown = self
            .client()?
            .grow_topic(topic, partitions, CHANGE_TIMEOUT, &self.0.stop);
        grown.map_err(|error| self.refused(topic, "grow", "Alter", error))
    }

    pub fn delete(&self, topic: &str) -> Result<(), FatalError> {
        let deleted = self
            .client()?
            .delete_topic(topic, CHANGE_TIMEOUT, &self.0.stop);
        deleted.map_err(|error| self.refused(topic, "delete", "Delete", error))
    }

    /// The settings of each topic, or why they cannot be had.
    pub fn settings(
        &self,
        topics: &[String],
    ) -> Result<BTreeMap<String, Result<Settings, FatalError>>, FatalError> {
        let found = self
            .0
            .settings(topics)
            .map_err(|error| self.failure(error))?;
        let explain = |(topic, settings): (String, Result<Settings, Error>)| {
            let settings = settings
                .map_err(|error| self.refused(&topic, "describe", "DescribeConfigs", error));
            (topic, settings)
        };
        Ok(found.into_iter().map(explain).collect())
    }

    /// How often a broker applies retention, if it says.
    pub fn retention_check_ms(&self) -> Option<u64> {
        let (client, stop) = (self.client().ok()?, &self.0.stop);
        let broker = client.brokers(TIMEOUT, stop).ok()?.first()?.id;
        client
            .broker_settings(broker, TIMEOUT, stop)
            .ok()?
            .get("log.retention.check.interval.ms")?
            .value
            .parse()
            .ok()
    }

    /// The last stable offsets.
    pub fn ends(
        &self,
        partitions: &[Partition],
    ) -> Result<BTreeMap<Partition, i64>, ConnectorError> {
        self.0.offsets(partitions, OffsetQuery::LastStable)
    }

    pub fn list_groups(&self) -> Result<GroupListing, FatalError> {
        self.client()?
            .list_groups(TIMEOUT, &self.0.stop)
            .map_err(|error| self.failure(error))
    }

    /// It fails if a broker's groups are lacking, since the one that matters may be among them.
    pub fn group_names(&self) -> Result<Vec<String>, FatalError> {
        let GroupListing { names, errors } = self.list_groups()?;
        match errors.first() {
            None => Ok(names),
            Some(why) => Err(FatalError::failed(format!(
                "a broker does not list its groups: {why}. Try again once it is up"
            ))),
        }
    }

    pub fn describe_group(&self, group: &str) -> Result<GroupDescription, FatalError> {
        Ok(describe_group(&self.0, &*self.client()?, group)?)
    }

    /// A clause about a member of the group that may be reading any of these partitions.
    pub fn reader_in_group(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<Option<String>, FatalError> {
        let members = members(&self.0, group)?;
        // During a rebalance a member has no topics.
        let reader = members.iter().find(|member| {
            let is_read = |own: &Partition| partitions.iter().any(|it| it.topic == own.topic);
            member.partitions.is_empty() || member.partitions.iter().any(is_read)
        });
        Ok(reader.map(|member| describe_member(group, member)))
    }

    pub fn offsets_of_group(&self, group: &str) -> Result<BTreeMap<Partition, i64>, FatalError> {
        let listed = self.0.retry_transient(
            || {
                self.0
                    .client()?
                    .offsets_of_group(group, TIMEOUT, &self.0.stop)
            },
            |_| None,
        );
        let listed = listed.map_err(|error| self.failure(error))?;
        Ok(listed
            .into_iter()
            .filter(|each| each.offset >= 0)
            .map(|each| (each.partition, each.offset))
            .collect())
    }
}

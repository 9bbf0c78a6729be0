//! The questions that a running pipeline asks of its cluster, put to whichever client reads for it.
//!
//! Offtake's own client shares its connections, and has no threads. So a librdkafka client, which
//! has both to itself, is made only for what that one cannot do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use offtake_core::{FatalError, Partition};
use offtake_engine::{ConnectorError, Stop};
use offtake_fetch::Wait;
use parking_lot::Mutex;
use rdkafka::ClientConfig;

use crate::connection_error::{Connections, explain};
use crate::ffi::{
    Client, Code, Error, PartitionEntry, Setting, SettingOrigin, Settings, TopicMetadata,
};
use crate::native::{NativeClient, code_of};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The topics that were asked for, or why not.
pub(crate) type Described = BTreeMap<String, Result<TopicMetadata, Error>>;

pub(crate) struct Lookup {
    native: Option<NativeClient>,
    /// Whether librdkafka takes over if the cluster turns out too old for `native`.
    may_fall_back: bool,
    has_fallen_back: AtomicBool,
    librdkafka: Mutex<Option<Arc<Client>>>,
    config: ClientConfig,
    stop: Stop,
}

impl Lookup {
    pub fn with_librdkafka(config: &ClientConfig, stop: &Stop) -> Result<Self, FatalError> {
        Ok(Self {
            native: None,
            may_fall_back: false,
            has_fallen_back: false.into(),
            librdkafka: Mutex::new(Some(Arc::new(Client::new(config)?))),
            config: config.clone(),
            stop: stop.clone(),
        })
    }

    pub fn with_native(
        native: NativeClient,
        may_fall_back: bool,
        config: &ClientConfig,
        stop: &Stop,
    ) -> Self {
        Self {
            native: Some(native),
            may_fall_back,
            has_fallen_back: false.into(),
            librdkafka: Mutex::default(),
            config: config.clone(),
            stop: stop.clone(),
        }
    }

    /// `None` if librdkafka reads.
    pub fn native(&self) -> Option<&offtake_fetch::Client> {
        let native = self.native.as_ref()?;
        (!self.has_fallen_back.load(Ordering::Relaxed)).then_some(&native.client)
    }

    /// Leaves all further reading to librdkafka, unless `source.client` rules that out.
    pub fn fall_back(&self, why: &str) -> Result<(), FatalError> {
        if !self.may_fall_back {
            return Err(FatalError::failed(format!(
                "Offtake's own client cannot read this: {why}. Remove `source.client: native`"
            )));
        }
        if !self.has_fallen_back.swap(true, Ordering::Relaxed) {
            tracing::info!("fetching with librdkafka: {why}");
        }
        Ok(())
    }

    pub fn librdkafka(&self) -> Result<Arc<Client>, Error> {
        let kept = &mut *self.librdkafka.lock();
        if let Some(client) = kept {
            return Ok(client.clone());
        }
        let client = Client::new(&self.config).map_err(|error| Error {
            code: Code::RD_KAFKA_RESP_ERR__FAIL,
            text: error.message(),
        })?;
        Ok(kept.insert(Arc::new(client)).clone())
    }

    /// Ends a librdkafka client that was made for a question or two.
    pub fn release_librdkafka(&self) {
        if self.native().is_some() {
            *self.librdkafka.lock() = None;
        }
    }

    /// `has_answered` is whether the cluster has ever done so.
    pub fn explain(&self, brokers: &str, has_answered: bool, error: Error) -> ConnectorError {
        if self.native().is_some()
            && error.code == Code::RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE
            && let Err(refused) = self.fall_back(&error.text)
        {
            return refused.into();
        }
        let mut connections = Connections::default();
        if let Some(NativeClient { client, trusted }) = &self.native {
            // librdkafka may go minutes without trying a broker that it cannot reach.
            if error.code == Code::RD_KAFKA_RESP_ERR__TIMED_OUT {
                client.probe_brokers(Wait {
                    timeout: PROBE_TIMEOUT,
                    is_cancelled: &|| self.stop.is_requested(),
                });
            }
            connections.unreached = client.unreached_brokers();
            connections.trusted.clone_from(trusted);
        }
        if let Some(client) = &*self.librdkafka.lock() {
            connections.last_error = client.last_connection_error();
            connections.unreached.extend(client.unreached_brokers());
            connections.trusted.clone_from(&client.trusted);
        }
        explain(connections, brokers, has_answered, error)
    }

    /// Has librdkafka find out who has which role now. Offtake's own client does so after errors.
    pub fn refresh_brokers(&self) {
        let client = self.librdkafka.lock().clone();
        if let Some(client) = client {
            client.refresh_brokers();
        }
    }

    fn ask<T>(
        &self,
        natively: impl FnOnce(&offtake_fetch::Client, Wait<'_>) -> Result<T, offtake_fetch::Error>,
        of_librdkafka: impl FnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(native) = self.native() {
            let wait = Wait {
                timeout: TIMEOUT,
                is_cancelled: &|| self.stop.is_requested(),
            };
            match natively(native, wait) {
                Err(error)
                    if error.kind == offtake_fetch::ErrorKind::Unsupported
                        && self.fall_back(&format!("the broker at {error}")).is_ok() => {}
                answer => return Ok(answer?),
            }
        }
        of_librdkafka(&*self.librdkafka()?)
    }

    /// As they were at most `max_age` ago.
    pub fn topic_names(&self, max_age: Duration, has_answered: bool) -> Result<Vec<String>, Error> {
        self.ask(
            |native, wait| native.topic_names(max_age, wait),
            |client| {
                if !has_answered {
                    // Unlike the listing, this ends as soon as the login is refused.
                    client.brokers(TIMEOUT, &self.stop)?;
                }
                client.topic_names(TIMEOUT)
            },
        )
    }

    /// With the cluster's id, which is empty if it has none. It never creates a topic.
    pub fn describe(
        &self,
        names: &[String],
        max_age: Duration,
    ) -> Result<(String, Described), Error> {
        let described = |(name, topic): (String, offtake_fetch::TopicMetadata)| {
            let details = Error::check(code_of(topic.error_code)).map(|()| TopicMetadata {
                id: topic.id(),
                partitions: topic.partitions(),
            });
            (name, details)
        };
        self.ask(
            |native, wait| {
                let metadata = native.metadata(names, max_age, wait)?;
                let topics = metadata.topics.into_iter().map(described).collect();
                Ok((metadata.cluster_id, topics))
            },
            |client| {
                let topics = match names {
                    [] => Described::new(),
                    names => client.topic_metadata(names, TIMEOUT, &self.stop)?,
                };
                Ok((client.cluster_id(TIMEOUT), topics))
            },
        )
    }

    /// For each partition, the first offset at or after a time, with its record's time. The time -1
    /// is the end of the log, and -2 its start.
    pub fn list_offsets(
        &self,
        asked: &[(Partition, i64)],
        committed_only: bool,
    ) -> Result<Vec<(PartitionEntry, i64)>, Error> {
        let entry = |listed: offtake_fetch::ListedOffset| {
            let entry = PartitionEntry {
                error: code_of(listed.error_code),
                ..PartitionEntry::at(&listed.partition, listed.offset)
            };
            (entry, listed.timestamp_ms)
        };
        self.ask(
            |native, wait| {
                let listed = native.list_offsets(asked, committed_only, wait)?;
                Ok(listed.into_iter().map(entry).collect())
            },
            |client| {
                let at =
                    |(partition, time): &(Partition, i64)| PartitionEntry::at(partition, *time);
                let asked: Vec<_> = asked.iter().map(at).collect();
                client.list_offsets(&asked, committed_only, TIMEOUT, &self.stop)
            },
        )
    }

    /// Only librdkafka tells where each value comes from.
    pub fn settings(
        &self,
        topics: &[String],
    ) -> Result<BTreeMap<String, Result<Settings, Error>>, Error> {
        let setting = |(name, value)| {
            let origin = SettingOrigin::Default;
            (name, Setting { value, origin })
        };
        let settings = |(topic, config): (String, offtake_fetch::TopicConfig)| {
            let checked = Error::check(code_of(config.error_code));
            let values = config.values.into_iter();
            (topic, checked.map(|()| values.map(setting).collect()))
        };
        self.ask(
            |native, wait| {
                let configs = native.topic_configs(topics, wait)?;
                Ok(configs.into_iter().map(settings).collect())
            },
            |client| client.topic_settings(topics, TIMEOUT, &self.stop),
        )
    }
}

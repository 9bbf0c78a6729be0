//! A pipeline's view of a cluster, for threads that wait for their answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{FatalError, Partition};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::error::code;
use crate::protocol::{DescribeConfigs, ListOffsets};
use crate::{Error, ErrorKind, ListedOffset, LoginProvider, Metadata, Settings, TopicConfig, io};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// For how long a call goes on trying while no broker answers.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub timeout: Duration,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) client_id: Arc<str>,
    pub(crate) runtime: &'static Handle,
}

impl Client {
    /// Reads the files that the settings name, and connects to nothing yet.
    pub fn new(
        settings: Settings,
        provider: Option<LoginProvider>,
        default_client_id: &str,
    ) -> Result<Self, FatalError> {
        let runtime = io::runtime()?;
        let client_id = settings.text("client.id").unwrap_or(default_client_id);
        Ok(Self {
            client_id: client_id.into(),
            cluster: Cluster::shared(settings, provider)?,
            runtime,
        })
    }

    /// The advertised addresses that were tried, and never with success.
    pub fn unreached_brokers(&self) -> Vec<String> {
        self.cluster.unreached_brokers()
    }

    /// Tries each advertised address that nothing has needed yet.
    pub fn probe_brokers(&self, wait: Wait<'_>) {
        let _ = self.block_on(wait, |client| async move {
            let brokers = client.cluster.advertised_brokers().into_iter();
            let probes: JoinSet<_> = brokers.map(|broker| broker.probe()).collect();
            Ok(probes.join_all().await)
        });
    }

    /// As it was at most `max_age` ago. It never creates a topic.
    pub fn metadata(
        &self,
        topics: &[String],
        max_age: Duration,
        wait: Wait<'_>,
    ) -> Result<Metadata, Error> {
        if let Some(recent) = self.cluster.recent_metadata(topics, max_age) {
            return Ok(recent);
        }
        self.block_on(
            wait,
            |Self {
                 cluster, client_id, ..
             }| {
                let topics = topics.to_vec();
                async move {
                    if max_age.is_zero() {
                        cluster.metadata(&topics, &client_id).await
                    } else {
                        cluster.metadata_to_share(&topics, &client_id).await
                    }
                }
            },
        )
    }

    /// As they were at most `max_age` ago.
    pub fn topic_names(&self, max_age: Duration, wait: Wait<'_>) -> Result<Vec<String>, Error> {
        self.block_on(wait, |client| async move {
            client.cluster.topic_names(max_age, &client.client_id).await
        })
    }

    pub fn topic_configs(
        &self,
        topics: &[String],
        wait: Wait<'_>,
    ) -> Result<BTreeMap<String, TopicConfig>, Error> {
        self.block_on(wait, |client| {
            let topics = topics.to_vec();
            let request = DescribeConfigs { topics };
            async move { client.cluster.ask_any(request, &client.client_id).await }
        })
    }

    /// For each partition, the first offset at or after a time. The time -1 is the end of the log,
    /// and -2 its start.
    pub fn list_offsets(
        &self,
        asked: &[(Partition, i64)],
        committed_only: bool,
        wait: Wait<'_>,
    ) -> Result<Vec<ListedOffset>, Error> {
        let mut asked = asked.to_vec();
        asked.sort();
        let mut topics: Vec<_> = asked.iter().map(|(each, _)| each.topic.clone()).collect();
        topics.dedup();
        let mut is_retry = false;
        let listed = self.block_on(wait, |client| {
            if std::mem::replace(&mut is_retry, true) {
                self.cluster.forget(&topics);
            }
            client.ask_leaders(topics.clone(), asked.clone(), committed_only)
        });
        let is_whole =
            |listed: &Vec<ListedOffset>| listed.iter().all(|each| each.error_code == code::NONE);
        if !listed.as_ref().is_ok_and(is_whole) {
            self.cluster.forget(&topics);
        }
        listed
    }

    async fn ask_leaders(
        self,
        topics: Vec<String>,
        asked: Vec<(Partition, i64)>,
        committed_only: bool,
    ) -> Result<Vec<ListedOffset>, Error> {
        let topics = self.cluster.topics(&topics, &self.client_id).await?;
        let (mut listed, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, time) in asked {
            let leader = topics[&partition.topic].clone().and_then(|topic| {
                let leader = topic.leader(partition.number);
                let leader = leader.filter(|leader| self.cluster.broker(leader.broker).is_ok());
                leader.ok_or(code::LEADER_NOT_AVAILABLE)
            });
            match leader {
                Ok(leader) => {
                    let of_leader = by_leader.entry(leader.broker).or_default();
                    of_leader.push((partition, leader.epoch, time));
                }
                Err(error_code) => listed.push(ListedOffset {
                    partition,
                    error_code,
                    offset: -1,
                    timestamp_ms: -1,
                }),
            }
        }
        let mut requests = JoinSet::new();
        for (leader, asked) in by_leader {
            let (broker, client_id) = (self.cluster.broker(leader)?, self.client_id.clone());
            let request = ListOffsets {
                committed_only,
                asked,
            };
            requests.spawn(async move { broker.ask_in_turn(&request, &client_id).await });
        }
        for answer in requests.join_all().await {
            listed.extend(answer?);
        }
        Ok(listed)
    }

    /// Asks again after an outage, until the time is up.
    fn block_on<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        wait: Wait<'_>,
        mut ask: impl FnMut(Self) -> F,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + wait.timeout;
        let mut outage = Error::new(ErrorKind::TimedOut, "the request timed out");
        loop {
            match io::wait_for(self.runtime, ask(self.clone()), deadline, wait.is_cancelled) {
                Some(Err(error)) if error.is_outage() => outage = error,
                Some(answer) => return answer,
                None => return Err(outage),
            }
            if Instant::now() + RETRY_PAUSE >= deadline || (wait.is_cancelled)() {
                return Err(outage);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

//! What the clients of one cluster share: its brokers, and what was last heard of its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::broker::Broker;
use crate::connection::{Allowance, Connector};
use crate::error::code;
use crate::protocol::{Metadata, MetadataRequest, Request, TopicMetadata};
use crate::settings::Address;
use crate::{Error, ErrorKind, LoginProvider, Settings};

/// After this long without an answer, another broker is asked as well.
const ASK_NEXT_AFTER: Duration = Duration::from_millis(500);
/// Brokers learn of changes at different times, so one is kept to. But one that is cut off from the
/// others goes on answering with old news.
const KEEP_TO_BROKER: Duration = Duration::from_secs(60);
/// How many fetchers may wait for records on a connection of their own.
const MAX_LONG_POLLS: usize = 64;

static CLUSTERS: Mutex<Vec<Weak<Cluster>>> = Mutex::new(Vec::new());

pub(crate) struct Cluster {
    pub connector: Arc<Connector>,
    pub long_polls: Semaphore,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    brokers: BTreeMap<Address, Arc<Broker>>,
    addresses: BTreeMap<i32, Address>,
    /// The broker that is asked first, and since when.
    first_choice: Option<(Address, Instant)>,
    /// Those that were asked for by name.
    topics: BTreeMap<String, Arc<TopicMetadata>>,
    /// The latest answer about all of those, and when it was asked for.
    shared: Option<(Metadata, Instant)>,
    /// Of all topics, and when they were asked for.
    names: Option<(Vec<String>, Instant)>,
}

impl Cluster {
    pub fn shared(
        settings: Settings,
        provider: Option<LoginProvider>,
    ) -> Result<Arc<Self>, FatalError> {
        let mut clusters = CLUSTERS.lock();
        clusters.retain(|cluster| cluster.strong_count() > 0);
        let mut live = clusters.iter().filter_map(Weak::upgrade);
        if let Some(cluster) = live.find(|cluster| cluster.connector.settings == settings) {
            return Ok(cluster);
        }
        let cluster = Arc::new(Self {
            connector: Arc::new(Connector::new(settings, provider)?),
            long_polls: Semaphore::new(MAX_LONG_POLLS),
            known: Mutex::default(),
        });
        clusters.push(Arc::downgrade(&cluster));
        Ok(cluster)
    }

    fn broker_at(&self, address: &Address) -> Arc<Broker> {
        let new = || Arc::new(Broker::new(address.clone(), self.connector.clone()));
        let brokers = &mut self.known.lock().brokers;
        brokers.entry(address.clone()).or_insert_with(new).clone()
    }

    pub fn broker(&self, id: i32) -> Result<Arc<Broker>, Error> {
        let address = self.known.lock().addresses.get(&id).cloned();
        let address = address.ok_or_else(|| Error::kafka(code::LEADER_NOT_AVAILABLE))?;
        Ok(self.broker_at(&address))
    }

    pub fn advertised_brokers(&self) -> Vec<Arc<Broker>> {
        let addresses: Vec<_> = self.known.lock().addresses.values().cloned().collect();
        addresses
            .iter()
            .map(|address| self.broker_at(address))
            .collect()
    }

    /// The advertised addresses that were tried, and never with success.
    pub fn unreached_brokers(&self) -> Vec<String> {
        let known = self.known.lock();
        let is_unreached = |address: &&Address| {
            let broker = known.brokers.get(address);
            broker.is_some_and(|broker| broker.is_unreached())
        };
        let unreached = known.addresses.values().filter(is_unreached);
        unreached.map(Address::to_string).collect()
    }

    /// The bootstrap brokers are always among them, so a cluster that has moved as a whole is found
    /// again.
    fn candidates(&self) -> Vec<Address> {
        let known = self.known.lock();
        let mut addresses = self.connector.settings.bootstrap();
        addresses.extend(known.addresses.values().cloned());
        addresses.sort();
        addresses.dedup();
        fastrand::shuffle(&mut addresses);
        if let Some((first, since)) = &known.first_choice
            && since.elapsed() < KEEP_TO_BROKER
        {
            addresses.sort_by_key(|address| address != first);
        }
        addresses
    }

    /// Asks one broker after another, and gives the first answer.
    pub async fn ask_any<R: Request + 'static>(
        &self,
        request: R,
        client_id: &Arc<str>,
    ) -> Result<R::Response, Error> {
        let (request, mut candidates) = (Arc::new(request), self.candidates().into_iter());
        let (mut attempts, mut errors) = (JoinSet::new(), BTreeMap::new());
        loop {
            if let Some(address) = candidates.next() {
                let broker = self.broker_at(&address);
                attempts.spawn(attempt(broker, request.clone(), client_id.clone()));
            }
            match tokio::time::timeout(ASK_NEXT_AFTER, attempts.join_next()).await {
                Ok(Some(Ok((address, Ok(response))))) => {
                    self.note_answer_from(address);
                    return Ok(response);
                }
                // By address, so that the same error is reported each time.
                Ok(Some(Ok((address, Err(error))))) => {
                    errors.insert((error.is_outage(), address), error);
                }
                Ok(None) => break,
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
        let none = || Error::new(ErrorKind::Unreachable, "no broker is known");
        Err(errors.into_values().next().unwrap_or_else(none))
    }

    fn note_answer_from(&self, address: Address) {
        let first_choice = &mut self.known.lock().first_choice;
        let stays = first_choice
            .as_ref()
            .is_some_and(|(first, since)| *first == address && since.elapsed() < KEEP_TO_BROKER);
        if !stays {
            *first_choice = Some((address, Instant::now()));
        }
    }

    /// As the cluster has it now.
    pub async fn metadata(
        &self,
        names: &[String],
        client_id: &Arc<str>,
    ) -> Result<Metadata, Error> {
        let topics = Some(names.to_vec());
        let metadata = self.ask_any(MetadataRequest { topics }, client_id).await?;
        let bootstrap = self.connector.settings.bootstrap();
        let known = &mut *self.known.lock();
        // A broker that is starting up knows of none.
        if !metadata.brokers.is_empty() {
            known.addresses.clone_from(&metadata.brokers);
        }
        known.brokers.retain(|address, broker| {
            broker.close_unused();
            bootstrap.contains(address) || known.addresses.values().any(|each| each == address)
        });
        for (name, topic) in &metadata.topics {
            let earlier = known.topics.remove(name);
            if topic.error_code == code::NONE {
                let topic = with_newest_leaders(topic.clone(), earlier.as_deref());
                known.topics.insert(name.clone(), Arc::new(topic));
            }
        }
        Ok(metadata)
    }

    /// `None` unless all of `names` are in a shared answer that is younger than `max_age`.
    pub fn recent_metadata(&self, names: &[String], max_age: Duration) -> Option<Metadata> {
        let known = self.known.lock();
        let (metadata, asked_at) = known.shared.as_ref()?;
        let has_all = names.iter().all(|name| metadata.topics.contains_key(name));
        (has_all && asked_at.elapsed() < max_age).then(|| metadata.narrowed_to(names))
    }

    /// Asks about the topics of all other clients too, who then need not.
    pub async fn metadata_to_share(
        &self,
        names: &[String],
        client_id: &Arc<str>,
    ) -> Result<Metadata, Error> {
        let mut all: BTreeSet<_> = self.known.lock().topics.keys().cloned().collect();
        all.extend(names.iter().cloned());
        let asked_at = Instant::now();
        let metadata = self.metadata(&Vec::from_iter(all), client_id).await?;
        let own = metadata.narrowed_to(names);
        self.known.lock().shared = Some((metadata, asked_at));
        Ok(own)
    }

    /// As last heard of, or else as they are now. A topic's error is its code.
    pub async fn topics(
        &self,
        names: &[String],
        client_id: &Arc<str>,
    ) -> Result<BTreeMap<String, Result<Arc<TopicMetadata>, i16>>, Error> {
        let is_known = |name: &String| self.known.lock().topics.contains_key(name);
        let mut fresh = BTreeMap::new();
        if !names.iter().all(is_known) {
            fresh = self.metadata(names, client_id).await?.topics;
        }
        let known = self.known.lock();
        let topic = |name: &String| match (known.topics.get(name), fresh.remove(name)) {
            (Some(topic), _) => Ok(topic.clone()),
            (None, Some(topic)) if topic.error_code == code::NONE => Ok(Arc::new(topic)),
            (None, Some(topic)) => Err(topic.error_code),
            (None, None) => Err(code::UNKNOWN_TOPIC_OR_PARTITION),
        };
        Ok(names.iter().cloned().zip(names.iter().map(topic)).collect())
    }

    /// For when what was heard of these topics has turned out wrong.
    pub fn forget(&self, names: &[String]) {
        let mut known = self.known.lock();
        for name in names {
            known.topics.remove(name);
        }
    }

    /// Of all topics. The list is large, so pipelines share one that is younger than `max_age`.
    pub async fn topic_names(
        &self,
        max_age: Duration,
        client_id: &Arc<str>,
    ) -> Result<Vec<String>, Error> {
        if let Some((names, asked_at)) = &self.known.lock().names
            && asked_at.elapsed() < max_age
        {
            return Ok(names.clone());
        }
        let (request, asked_at) = (MetadataRequest { topics: None }, Instant::now());
        let topics = self.ask_any(request, client_id).await?.topics;
        let names: Vec<_> = topics.keys().cloned().collect();
        let mut known = self.known.lock();
        known.topics.retain(|name, _| topics.contains_key(name));
        known.names = Some((names.clone(), asked_at));
        Ok(names)
    }
}

/// Once it is its turn, it goes on though nobody may wait for it any longer. A connection that is
/// slow to make then serves the next request.
async fn attempt<R: Request + 'static>(
    broker: Arc<Broker>,
    request: Arc<R>,
    client_id: Arc<str>,
) -> (Address, Result<R::Response, Error>) {
    let (address, turn) = (broker.address.clone(), broker.turn().await);
    let asking = tokio::spawn(async move {
        let _turn = turn;
        broker
            .ask(&*request, &client_id, Allowance::default())
            .await
    });
    let crashed = |_| Err(Error::new(ErrorKind::HangUp, "the request crashed"));
    (address, asking.await.unwrap_or_else(crashed))
}

/// A broker that lags must not undo an election.
fn with_newest_leaders(mut topic: TopicMetadata, earlier: Option<&TopicMetadata>) -> TopicMetadata {
    let Some(earlier) = earlier.filter(|earlier| earlier.id == topic.id) else {
        return topic;
    };
    for (&number, leader) in &mut topic.leaders {
        if let (Some(leader), Some(known)) = (leader, earlier.leader(number))
            && known.epoch > leader.epoch
        {
            *leader = known;
        }
    }
    topic
}

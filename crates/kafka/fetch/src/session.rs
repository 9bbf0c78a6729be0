//! A series of fetches from one broker. In a fetch session the broker remembers what is wanted, so
//! that only changes travel.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Error;
use crate::broker::Broker;
use crate::connection::Allowance;
use crate::error::code;
use crate::protocol::{Fetch, FetchOptions, FetchedPartition, PartitionKey, TopicRef, Wanted};

/// A broker has room for a thousand sessions, and with fewer partitions one saves next to nothing.
const MIN_PARTITIONS: usize = 16;
const NO_SESSION_ID: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// For all of a response but its record batches, and for the first of those.
const ROOM_BEYOND_MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct FetchSession {
    id: i32,
    epoch: i32,
    /// What the broker remembers.
    remembered: BTreeMap<PartitionKey, Wanted>,
}

pub(crate) struct Fetched {
    /// Each with its index among those wanted. In a session, those without news are left out.
    pub partitions: Vec<(usize, FetchedPartition)>,
    /// Whether the broker has gone by the topics' ids.
    pub is_by_id: bool,
    /// For how long the broker wants no further fetch.
    pub throttle: Duration,
}

impl FetchSession {
    /// `extra_wait` is added to the time that the broker has for its answer.
    pub async fn fetch(
        &mut self,
        broker: &Broker,
        client_id: &str,
        options: &FetchOptions,
        wanted: &[Wanted],
        extra_wait: Duration,
    ) -> Result<Fetched, Error> {
        let allowance = Allowance {
            wait: options.max_wait + extra_wait,
            bytes: options.max_bytes + ROOM_BEYOND_MAX_BYTES,
        };
        loop {
            // Whatever goes wrong, the next fetch begins a new session.
            let earlier = std::mem::take(self);
            let request = earlier.request(options, wanted);
            let response = broker.ask(&request, client_id, allowance).await?;
            match response.error_code {
                code::NONE => *self = earlier.next(response.session_id, wanted),
                code::FETCH_SESSION_ID_NOT_FOUND
                | code::INVALID_FETCH_SESSION_EPOCH
                | code::FETCH_SESSION_TOPIC_ID_ERROR
                    if earlier.id != NO_SESSION_ID =>
                {
                    continue;
                }
                other => return Err(Error::kafka(other)),
            }
            let is_by_id = |(topic, _): &(TopicRef, _)| matches!(topic, TopicRef::Id(_));
            return Ok(Fetched {
                is_by_id: response.topics.iter().all(is_by_id),
                partitions: match_up(wanted, response.topics),
                throttle: response.throttle,
            });
        }
    }

    fn request(&self, options: &FetchOptions, wanted: &[Wanted]) -> Fetch {
        let is_news = |each: &&Wanted| self.remembered.get(&each.key) != Some(each);
        let mut forgotten = self.remembered.clone();
        for each in wanted {
            forgotten.remove(&each.key);
        }
        Fetch {
            options: options.clone(),
            session_id: self.id,
            session_epoch: match self.id {
                NO_SESSION_ID if wanted.len() < MIN_PARTITIONS => SESSIONLESS_EPOCH,
                NO_SESSION_ID => OPENING_EPOCH,
                _ => self.epoch,
            },
            wanted: wanted.iter().filter(is_news).cloned().collect(),
            forgotten: forgotten.into_keys().collect(),
            has_ids: wanted.iter().all(|each| each.key.topic.has_id()),
        }
    }

    /// The session after a response with this `id`, by which a broker may also decline or end one.
    fn next(self, id: i32, wanted: &[Wanted]) -> Self {
        if id == NO_SESSION_ID {
            return Self::default();
        }
        let by_key = wanted.iter().map(|each| (each.key.clone(), each.clone()));
        Self {
            id,
            epoch: self.epoch.checked_add(1).unwrap_or(1),
            remembered: by_key.collect(),
        }
    }
}

/// Leaves out what was not asked for, and all but the first answer for a partition.
fn match_up(
    wanted: &[Wanted],
    topics: Vec<(TopicRef, Vec<FetchedPartition>)>,
) -> Vec<(usize, FetchedPartition)> {
    let Some((first, _)) = topics.first() else {
        return Vec::new();
    };
    let mut indexes = BTreeMap::<TopicRef, BTreeMap<i32, usize>>::new();
    for (index, Wanted { key, .. }) in wanted.iter().enumerate() {
        let topic = match first {
            TopicRef::Id(_) => TopicRef::Id(key.topic.id),
            TopicRef::Name(_) => TopicRef::Name(key.topic.name.clone()),
        };
        indexes.entry(topic).or_default().insert(key.number, index);
    }
    let mut matched = Vec::new();
    for (topic, partitions) in topics {
        let Some(indexes) = indexes.get_mut(&topic) else {
            continue;
        };
        let with_index = |each: FetchedPartition| Some((indexes.remove(&each.number)?, each));
        matched.extend(partitions.into_iter().filter_map(with_index));
    }
    matched
}

pub(crate) fn warn_of_silence(error: &Error) {
    tracing::warn!("Kafka does not answer a fetch; going on with a new connection: {error}");
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::protocol::Topic;

    #[test]
    fn the_changes_that_are_sent_add_up_to_what_is_wanted() {
        let options = FetchOptions {
            max_wait: Duration::ZERO,
            min_bytes: 1,
            max_bytes: 1,
            max_partition_bytes: 1,
            committed_only: true,
            rack: String::new(),
        };
        let topic = Arc::new(Topic {
            name: "t".into(),
            id: [1; 16],
        });
        let mut random = fastrand::Rng::with_seed(1);
        let (mut session, mut at_broker) = (FetchSession::default(), BTreeMap::new());
        let (mut next_epoch, mut left_out) = (0, 0);
        for _ in 0..500 {
            let mut wanted = Vec::new();
            for number in (0..40).filter(|number| number % 2 == 0 || random.bool()) {
                let topic = topic.clone();
                wanted.push(Wanted {
                    key: PartitionKey { topic, number },
                    offset: 0,
                    leader_epoch: 0,
                });
            }
            wanted[random.usize(..20)].offset = 1;
            let request = session.request(&options, &wanted);
            assert_eq!(request.session_epoch, next_epoch);
            left_out += wanted.len() - request.wanted.len();
            at_broker.retain(|key, _| !request.forgotten.contains(key));
            at_broker.extend(request.wanted.into_iter().map(|it| (it.key.clone(), it)));
            assert_eq!(at_broker.values().cloned().collect::<Vec<_>>(), wanted);
            if random.u8(..10) == 0 {
                (session, next_epoch) = (session.next(NO_SESSION_ID, &wanted), 0);
                at_broker.clear();
            } else {
                (session, next_epoch) = (session.next(7, &wanted), next_epoch + 1);
            }
        }
        assert!(left_out > 5000, "{left_out}");
    }
}

//! A group among consumers that are slow, miss answers and die, while topics change and the broker
//! restarts.
//!
//! Each consumer keeps its own idea of what it reads, and the checks go by that.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BufMut;
use fastrand::Rng;

use crate::coordinator::classic_group::{self, ExpectedProtocol, Join};
use crate::coordinator::consumer_group::embedded::{Assignment, write_assignment};
use crate::coordinator::consumer_group::*;

const SESSION_MS: i32 = 1000;
const NAMES: [&str; 4] = ["a1", "a2", "b1", "b2"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Protocol {
    Consumer,
    Eager,
    Cooperative,
}

#[derive(Debug)]
struct Consumer {
    protocol: Protocol,
    id: String,
    instance_id: Option<String>,
    names: BTreeSet<String>,
    /// The regular expression is this and `.*`.
    prefix: Option<char>,
    epoch: i32,
    reading: Partitions,
    /// Its last assignment; it gives the rest up in its own time.
    assigned: Partitions,
    /// It is new, has changed its subscription, or has missed an answer.
    has_news: bool,
}

pub struct World {
    seed: u64,
    rng: Rng,
    now_ms: i64,
    config: ConsumerGroupConfig,
    topics: BTreeMap<TopicId, TopicMetadata>,
    /// Numbers topics, revisions and members.
    serial: u64,
    group: ConsumerGroup,
    journal: BTreeMap<GroupRecordKey, GroupRecord>,
    consumers: Vec<Consumer>,
    last_reader: BTreeMap<PartitionId, String>,
    pub handovers: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = ConsumerGroupConfig {
            session_timeout_ms: SESSION_MS,
            heartbeat_interval_ms: 100,
            assignment_interval_ms: [0, 50][rng.usize(..2)],
            max_size: 100,
            default_assignor: [Assignor::Uniform, Assignor::Range][rng.usize(..2)],
            migration: MigrationPolicy::Upgrade,
        };
        Self {
            seed,
            rng,
            now_ms: 0,
            config,
            topics: BTreeMap::new(),
            serial: 0,
            group: ConsumerGroup::new(),
            journal: BTreeMap::new(),
            consumers: Vec::new(),
            last_reader: BTreeMap::new(),
            handovers: 0,
        }
    }

    pub fn step(&mut self) {
        let who = self.rng.usize(..self.consumers.len().max(1));
        match self.rng.u8(..100) {
            0..6 => self.change_a_topic(),
            6..8 => self.restart_broker(),
            8..20 => {
                let pause_ms = self.rng.i64(0..150);
                self.pass(pause_ms);
            }
            20..25 if self.consumers.len() < 6 => self.start_consumer(),
            _ if self.consumers.is_empty() => self.start_consumer(),
            25 => drop(self.consumers.remove(who)),
            26..28 => self.stop_consumer(who),
            28..31 => self.resubscribe(who),
            31..50 => self.consumers[who].reading = self.consumers[who].assigned.clone(),
            50..58 => self.talk(who, false),
            _ => self.talk(who, true),
        }
    }

    /// A consumer that has been removed may read on until it hears so, but must not commit.
    pub fn check(&mut self) {
        let mut readers = BTreeMap::new();
        for consumer in &self.consumers {
            let identity = MemberIdentity::new(&consumer.id, None, consumer.epoch);
            let is_member = self.group.members.contains_key(&consumer.id);
            for partition in consumer
                .reading
                .iter()
                .filter(|(topic, _)| self.topics.contains_key(topic))
            {
                let commit = self
                    .group
                    .check_commit(&identity, false, [*partition].into_iter());
                assert_eq!(
                    commit.is_ok(),
                    is_member,
                    "seed {}: {consumer:?} in {:#?}",
                    self.seed,
                    self.group
                );
                if is_member {
                    assert_eq!(
                        readers.insert(*partition, &consumer.id),
                        None,
                        "seed {}",
                        self.seed
                    );
                    let earlier = self.last_reader.insert(*partition, consumer.id.clone());
                    self.handovers +=
                        usize::from(earlier.is_some_and(|earlier| earlier != consumer.id));
                }
            }
        }
        assert!(self.group.metadata.assignment_epoch <= self.group.metadata.group_epoch);
        assert!(
            self.group
                .members
                .values()
                .all(|member| member.assignment.epoch <= self.group.metadata.assignment_epoch)
        );
    }

    /// With no more faults, for longer than the sessions of the dead.
    pub fn calm_down(&mut self) {
        for _ in 0..30 {
            for who in 0..self.consumers.len() {
                self.talk(who, true);
                self.consumers[who].reading = self.consumers[who].assigned.clone();
                self.check();
            }
            self.pass(100);
        }
        let expected_state = if self.consumers.is_empty() {
            "Empty"
        } else {
            "Stable"
        };
        assert_eq!(
            self.group.kafka_state(),
            expected_state,
            "seed {}: {:#?}",
            self.seed,
            self.group
        );
        for (id, topic) in &self.topics {
            let subscribers = self.consumers.iter().filter(|consumer| {
                consumer.names.contains(&topic.name)
                    || consumer.prefix.is_some_and(|it| topic.name.starts_with(it))
            });
            let count = |consumer: &Consumer| {
                consumer
                    .reading
                    .iter()
                    .filter(|(topic, _)| topic == id)
                    .count()
            };
            let expected = subscribers
                .clone()
                .next()
                .map_or(0, |_| topic.partitions as usize);
            let read = [
                subscribers.map(count).sum(),
                self.consumers.iter().map(count).sum::<usize>(),
            ];
            assert_eq!(read, [expected; 2], "seed {}", self.seed);
        }
    }

    fn pass(&mut self, ms: i64) {
        self.now_ms += ms;
        self.with_group(|group, context| group.tick(&context.config, context.now_ms));
    }

    fn with_group<T>(&mut self, action: impl FnOnce(&mut ConsumerGroup, &GroupContext) -> T) -> T {
        let catalog = TopicCatalog::new(self.serial, self.topics.clone());
        let result = action(
            &mut self.group,
            &GroupContext {
                config: self.config,
                catalog: &catalog,
                now_ms: self.now_ms,
            },
        );
        for (part, saved) in self.group.take_unsaved() {
            match saved {
                Some(saved) => self.journal.insert(part, saved),
                None => self.journal.remove(&part),
            };
        }
        result
    }

    /// Compaction leaves the records in any order.
    fn restart_broker(&mut self) {
        let mut records: Vec<_> = self.journal.clone().into_iter().collect();
        self.rng.shuffle(&mut records);
        let mut restored = ConsumerGroup::default();
        for (part, saved) in records {
            restored.restore(part, Some(saved), self.now_ms);
        }
        let durable = |group: &ConsumerGroup| {
            let members = group
                .members
                .iter()
                .map(|(id, it)| (id.clone(), it.metadata.clone(), it.assignment.clone()));
            (group.metadata.clone(), members.collect::<Vec<_>>())
        };
        assert_eq!(
            durable(&restored),
            durable(&self.group),
            "seed {}",
            self.seed
        );
        self.group = restored;
    }

    fn change_a_topic(&mut self) {
        self.serial += 1;
        let name = NAMES[self.rng.usize(..NAMES.len())].to_owned();
        match self.topics.iter_mut().find(|(_, topic)| topic.name == name) {
            Some((_, topic)) if self.rng.bool() => topic.partitions += 1,
            Some(_) => self.topics.retain(|_, topic| topic.name != name),
            None => drop(self.topics.insert(
                self.serial.into(),
                TopicMetadata {
                    name,
                    partitions: self.rng.i32(1..6),
                },
            )),
        }
    }

    fn start_consumer(&mut self) {
        self.serial += 1;
        let protocol = [Protocol::Eager, Protocol::Cooperative]
            .get(self.rng.usize(..6))
            .copied();
        let is_free = |id: &String| {
            self.consumers
                .iter()
                .all(|other| other.instance_id.as_ref() != Some(id))
        };
        let instance_id = ["x", "y"]
            .get(self.rng.usize(..4))
            .map(|id| id.to_string())
            .filter(is_free);
        self.consumers.push(Consumer {
            protocol: protocol.unwrap_or(Protocol::Consumer),
            id: format!("{}-{}", self.rng.alphabetic(), self.serial),
            instance_id,
            names: BTreeSet::new(),
            prefix: None,
            epoch: JOIN_EPOCH,
            reading: Partitions::new(),
            assigned: Partitions::new(),
            has_news: true,
        });
        self.resubscribe(self.consumers.len() - 1);
    }

    fn resubscribe(&mut self, who: usize) {
        let consumer = &mut self.consumers[who];
        consumer.names = NAMES
            .iter()
            .filter(|_| self.rng.bool())
            .map(|name| name.to_string())
            .collect();
        let prefix = ['a', 'b'].get(self.rng.usize(..4)).copied();
        consumer.prefix = if consumer.protocol == Protocol::Consumer {
            prefix
        } else {
            None
        };
        consumer.has_news = true;
    }

    fn stop_consumer(&mut self, who: usize) {
        let Consumer {
            id,
            instance_id,
            protocol,
            ..
        } = self.consumers.remove(who);
        let epoch = if instance_id.is_some() {
            STATIC_LEAVE_EPOCH
        } else {
            heartbeat::LEAVE_EPOCH
        };
        let heartbeat = Heartbeat {
            member_id: id.clone(),
            epoch,
            instance_id,
            ..Heartbeat::default()
        };
        self.with_group(|group, context| match protocol {
            Protocol::Consumer => drop(group.heartbeat(&heartbeat, context)),
            _ => drop(group.classic_leave(&id, None, context.now_ms)),
        });
    }

    fn talk(&mut self, who: usize, hears_answer: bool) {
        let result = match self.consumers[who].protocol {
            Protocol::Consumer => self.heartbeat(who),
            _ => self.talk_classic(who),
        };
        let consumer = &mut self.consumers[who];
        match result {
            _ if !hears_answer && consumer.protocol == Protocol::Consumer => {
                consumer.has_news = true
            }
            Ok(reply) => {
                consumer.epoch = reply.epoch;
                consumer.assigned = reply.assigned.unwrap_or(consumer.assigned.clone());
                consumer.reading.extend(&consumer.assigned);
                consumer.has_news = false;
            }
            Err(
                ErrorCode::FencedMemberEpoch
                | ErrorCode::UnknownMemberId
                | ErrorCode::UnreleasedInstanceId,
            ) => {
                consumer.epoch = JOIN_EPOCH;
                consumer.has_news = true;
                consumer.reading.clear();
                consumer.assigned.clear();
            }
            Err(code) => panic!("seed {}: {code:?} for {consumer:?}", self.seed),
        }
    }

    fn heartbeat(&mut self, who: usize) -> Result<HeartbeatResult, ErrorCode> {
        let consumer = &self.consumers[who];
        let is_full = consumer.has_news;
        let heartbeat = Heartbeat {
            member_id: consumer.id.clone(),
            epoch: consumer.epoch,
            instance_id: consumer.instance_id.clone(),
            rebalance_timeout_ms: is_full.then_some(SESSION_MS / 2),
            topic_names: is_full.then(|| consumer.names.clone()),
            topic_regex: is_full.then(|| {
                consumer
                    .prefix
                    .map(|prefix| format!("{prefix}.*"))
                    .unwrap_or_default()
            }),
            owned: (is_full || self.rng.u8(..8) > 0).then(|| consumer.reading.clone()),
            ..Heartbeat::default()
        };
        self.with_group(|group, context| group.heartbeat(&heartbeat, context))
            .map_err(|error| error.code)
    }

    /// A heartbeat, and if that calls for it a join and a sync.
    fn talk_classic(&mut self, who: usize) -> Result<HeartbeatResult, ErrorCode> {
        let Consumer {
            id,
            epoch,
            has_news,
            ..
        } = &self.consumers[who];
        let id = id.clone();
        let epoch = *epoch;
        if !has_news {
            match self.with_group(|group, context| {
                group.classic_heartbeat(&MemberIdentity::new(&id, None, epoch), context)
            }) {
                Err(ErrorCode::RebalanceInProgress) => {}
                result => {
                    return result.map(|()| HeartbeatResult {
                        epoch,
                        ..HeartbeatResult::default()
                    });
                }
            }
        } else if epoch != JOIN_EPOCH && !self.group.members.contains_key(&id) {
            return Err(ErrorCode::UnknownMemberId);
        }
        let consumer = &mut self.consumers[who];
        if consumer.protocol == Protocol::Eager {
            consumer.reading.clear();
        }
        let member = classic_group::ClassicMember {
            instance_id: consumer.instance_id.clone(),
            session_timeout_ms: SESSION_MS,
            rebalance_timeout_ms: SESSION_MS / 2,
            protocols: vec![(
                "p".to_owned(),
                subscription_bytes(&consumer.names, &consumer.reading, &self.topics),
            )],
            ..classic_group::ClassicMember::default()
        };
        let join = Join {
            member_id: if epoch == JOIN_EPOCH {
                String::new()
            } else {
                id.clone()
            },
            fresh_id: id.clone(),
            member,
            protocol_type: PROTOCOL_TYPE.to_owned(),
            supports_member_id_required: false,
            can_skip_assignment: false,
        };
        self.with_group(|group, context| {
            let epoch = group.classic_join(join, context)?.generation;
            let synced = group.classic_sync(
                &MemberIdentity::new(&id, None, epoch),
                ExpectedProtocol::default(),
                context,
            )?;
            let assigned = Assignment::read(&synced.assignment, context.catalog)
                .unwrap()
                .partitions;
            Ok(HeartbeatResult {
                epoch,
                assigned: Some(assigned),
                ..HeartbeatResult::default()
            })
        })
    }
}

/// In version 1.
pub fn subscription_bytes(
    names: &BTreeSet<String>,
    owned: &Partitions,
    topics: &BTreeMap<TopicId, TopicMetadata>,
) -> Vec<u8> {
    let mut bytes = vec![0, 1];
    bytes.put_i32(names.len() as i32);
    for name in names {
        bytes.put_i16(name.len() as i16);
        bytes.put_slice(name.as_bytes());
    }
    bytes.put_i32(-1);
    // An assignment has the same list, between its version and its user data.
    let assignment = write_assignment(owned, topics);
    bytes.put_slice(&assignment[2..assignment.len() - 4]);
    bytes
}

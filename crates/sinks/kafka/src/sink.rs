//! The Kafka sink. Exactly once, it writes records, dead letters and positions in one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_core::*;
use offtake_engine::{ConnectorError, EncodeStats, Encoder, Outcome, Output, PositionStore, Sink, WriteRequest};
use offtake_kafka::{
    Admin, Destination, GroupOffsets, Message, Need, Producer, Topic, TransactionOffsets, record_bytes, sizes,
};
use offtake_sink::SinkContext;

use crate::letter_topic;
use crate::position_topic::{self, Entry, PositionTopic};
use crate::settings::{Kept, TopicSettings};

/// How often the topics are looked at for new partitions and settings.
const LOOK_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Routes {
    /// For each slot: the source partition's number, and the index of its topic.
    slots: Vec<(i32, usize)>,
    topics: Vec<Topic>,
    has_warned: AtomicBool,
}

/// Each record's index, and the partition that it goes to.
type Placed = Vec<(usize, i32)>;

/// What a write has left for its commit.
struct OpenTransaction {
    entries: Vec<Entry>,
    /// For a member of a group. They are taken before anything is sent, while the partitions are still its own.
    group_offsets: Option<TransactionOffsets>,
}

pub struct TopicEncoder(Arc<Routes>, TopicSettings);

/// The record without what is not to pass through.
fn stripped(mut record: Record<'_>, kept: Kept, now_ms: i64) -> Record<'_> {
    record.key = record.key.filter(|_| kept.key);
    if !kept.headers {
        record.headers = Headers::default();
    }
    if !kept.timestamp {
        record.meta.timestamp_ms = now_ms;
    }
    record
}

impl Encoder for TopicEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let (Self(routes, settings), now) = (self, now_ms());
        let mut placed: Placed = Vec::with_capacity(batch.len());
        for record in batch.good_records() {
            let Record { index, meta, key, value, headers } = stripped(record, settings.kept, now);
            let partitioner =
                if key.is_none() && settings.scatters_keyless { Partitioner::Random } else { settings.partitioner };
            let (source_partition, topic) = routes.slots[meta.slot as usize];
            let topic = &routes.topics[topic];
            match topic.admit(record_bytes(key, value, headers), key.is_some(), meta.timestamp_ms) {
                Ok(()) => placed.push((index, topic.partition_for(partitioner, key, source_partition))),
                Err(error) => {
                    stats.rejects.push((index, offtake_core::RecordError::new(offtake_core::CauseCode::Refused, error)))
                }
            }
            if topic.retention_ms.is_some_and(|kept| meta.timestamp_ms > 0 && now - meta.timestamp_ms > kept)
                && !routes.has_warned.swap(true, Ordering::Relaxed)
            {
                tracing::warn!(
                    "the record at offset {} keeps its timestamp, which is older than `retention.ms` of topic {}, so such records will be deleted at once. \
                     Raise that, or set the topic's `message.timestamp.type` to LogAppendTime",
                    meta.offset,
                    topic.name
                );
            }
        }
        stats.rows += placed.len() as u64;
        Box::new(placed)
    }
}

pub struct TopicSink {
    pub(crate) destination: Destination,
    pub(crate) pipeline: String,
    /// That of this sink's set of positions.
    pub(crate) key: String,
    pub(crate) target: Target,
    /// Set if instances share the source's partitions, exactly once.
    pub(crate) group: Option<GroupOffsets>,
    delivery: Delivery,
    holder: String,
    settings: TopicSettings,
    selection: TopicSelection,
    /// Whether a missing topic gets as many partitions as its source.
    mirrors_partitions: bool,
    letter_topic: Option<String>,
    routes: Arc<Routes>,
    letters: Option<Topic>,
    positions: Option<Topic>,
    producer: Option<Producer>,
    transaction: Option<OpenTransaction>,
    /// Whether the saved positions are known to be those that this sink last wrote.
    pub(crate) is_sure: bool,
    looked_at: Instant,
}

impl TopicSink {
    pub fn new(settings: &TopicSettings, context: SinkContext) -> Result<Self, FatalError> {
        let SinkContext { source, delivery, id, dead_letters, holder, group, stop, .. } = context;
        let target = Target::new(format!("topic {}", settings.topic), id.as_deref());
        let group = group.filter(|_| delivery == Delivery::ExactlyOnce);
        Ok(Self {
            destination: Destination::new(&settings.producer, &stop)?,
            pipeline: source.pipeline.clone(),
            settings: settings.clone(),
            selection: source.settings.topics.clone(),
            mirrors_partitions: source.settings.is_kafka(),
            letter_topic: if let Some(DeadLetters::Topic(name)) = &dead_letters { Some(name.clone()) } else { None },
            key: source.pipeline.clone(),
            group: group.map(|group| group.for_targets(&Targets::only(target.clone()))),
            target,
            delivery,
            holder,
            routes: Arc::default(),
            letters: None,
            positions: None,
            producer: None,
            transaction: None,
            is_sure: false,
            looked_at: Instant::now(),
        })
    }

    pub(crate) fn position_topic(&self) -> PositionTopic {
        PositionTopic::of_key(&self.key)
    }

    fn transactional_id(&self) -> Option<String> {
        match self.group {
            _ if self.delivery != Delivery::ExactlyOnce => None,
            Some(_) => Some(format!("offtake-{} {}", self.pipeline, self.holder)),
            None => Some(format!("offtake-{}", self.key)),
        }
    }

    fn interpret(&self, error: ConnectorError) -> ConnectorError {
        match error {
            // Kafka fences a producer both for a newer one and for a transaction that has timed out. A member shares its
            // transactional id with no other, so it may take it again.
            ConnectorError::Fenced if self.group.is_some() => ConnectorError::OutcomeUnknown("a transaction has timed out".into()),
            ConnectorError::Fenced => FatalError::failed(
                "fenced: a newer instance of this pipeline has taken over, or a transaction has timed out. Nothing is lost or repeated",
            )
            .into(),
            // Without a transaction, the search for the record sends its neighbours again.
            ConnectorError::Refused(why) if self.delivery == Delivery::AtMostOnce => ConnectorError::OutcomeUnknown(why),
            other => other,
        }
    }

    pub(crate) fn topic_for(&self, source_topic: &str) -> String {
        self.settings.topic.render(|piece| self.selection.fill(piece, source_topic))
    }

    /// Says what a run would find for these partitions, and changes nothing.
    pub fn inspect(&self, partitions: &[Partition]) -> Outcome<Vec<String>> {
        let admin = Admin::new(&self.settings.producer)?;
        self.letter_topic.iter().try_for_each(|name| admin.check_access(&Need::WriteTopic(name)))?;
        if self.delivery == Delivery::ExactlyOnce {
            admin.check_access(&Need::WriteTopic(&self.position_topic().name))?;
            admin.check_access(&Need::ReadTopic(&self.position_topic().name))?;
        }
        let note = |source: &[Partition]| {
            let name = self.topic_for(&source[0].topic);
            let found = self.destination.find(&name)?;
            admin.check_access(&Need::WriteTopic(&name))?;
            Ok(match found {
                Some(topic) => topic
                    .check(self.settings.partitioner)
                    .map(|()| format!("topic {name} has {}", text::counted(topic.partitions as u64, "partition")))?,
                None => format!("topic {name} does not exist yet, and will be created"),
            })
        };
        let untried = self.transactional_id().into_iter().map(|id| {
            Ok(format!("under ACLs it needs Write on transactional ids that start with `{}`; trying that would fence a running instance", id.trim_end()))
        });
        partitions.chunk_by(|one, next| one.topic == next.topic).map(note).chain(untried).collect()
    }

    /// Finds the topics for these partitions, and drops a producer that was sized for others.
    pub(crate) fn route(&mut self, positions: &Positions) -> Outcome {
        let (mut routes, old_sizes) = (Routes::default(), sizes(self.all_topics().iter()));
        for (partition, position) in positions {
            let name = self.topic_for(&partition.topic);
            let index = routes.topics.iter().position(|topic| topic.name == name).unwrap_or(routes.topics.len());
            if index == routes.topics.len() {
                let found = self.destination.find(&name)?;
                let mut written = [Some(&name), self.letter_topic.as_ref()].into_iter().flatten();
                if let Some(own) = written
                    .find(|own| self.selection.has_topic(own) && self.destination.cluster_id() == position.cluster_id)
                {
                    return Err(FatalError::usage(format!("the pipeline would read its own output, topic {own}, for ever. Change `sink.topic` or `source.topics`")).into());
                }
                let count = positions
                    .keys()
                    .filter(|each| each.topic == partition.topic && self.mirrors_partitions)
                    .map(|each| each.number + 1)
                    .max();
                routes.topics.push(match found {
                    Some(topic) => topic,
                    None if positions.iter().any(|(each, at)| at.delivered && self.topic_for(&each.topic) == name) => {
                        let sources = positions.keys().map(|each| each.topic.as_str());
                        let sources = sources.filter(|source| self.topic_for(source) == name);
                        let gone = name.clone();
                        return Err(FatalError::with_commands(ErrorKind::DataMissing, move |commands| {
                            format!(
                                "topic {gone} is gone, though the saved positions say that records were written to it. \
                                 Fill it anew after {}",
                                commands.reset_to("earliest")
                            )
                        })
                        .for_topics(&sources.collect(), positions)
                        .into());
                    }
                    None => self.destination.find_or_create(&name, count.unwrap_or(-1), &[], &[])?,
                });
                routes.topics[index].check(self.settings.partitioner)?;
            }
            routes.slots.push((partition.number, index));
        }
        self.letters =
            self.letter_topic.as_ref().map(|name| letter_topic::find_or_create(&self.destination, name)).transpose()?;
        (self.routes, self.looked_at) = (Arc::new(routes), Instant::now());
        if sizes(self.all_topics().iter()) != old_sizes {
            self.producer = None;
        }
        Ok(())
    }

    fn all_topics(&self) -> Vec<Topic> {
        self.routes.topics.iter().chain(&self.letters).cloned().collect()
    }

    pub(crate) fn start_producer(&mut self) -> Outcome {
        if self.producer.is_none() {
            self.is_sure = false;
            let producer = Producer::new(&self.destination, &self.all_topics(), self.transactional_id().as_deref());
            self.producer = Some(producer.map_err(|error| self.interpret(error))?);
        }
        Ok(())
    }

    pub(crate) fn connect(&mut self) -> Outcome {
        if self.delivery == Delivery::ExactlyOnce && self.positions.is_none() {
            self.positions = Some(self.position_topic().find_or_create(&self.destination)?);
        }
        self.start_producer()
    }

    /// Commits what `fill` sends, and with it `entries` if this sink keeps positions.
    pub(crate) fn transact(&mut self, entries: Vec<Entry>, fill: impl FnOnce(&Self, &Producer) -> Outcome) -> Outcome {
        self.begin(entries, fill)?;
        self.finish()
    }

    /// Sends the first half of a transaction, or without exactly-once delivery the records alone.
    fn begin(&mut self, entries: Vec<Entry>, fill: impl FnOnce(&Self, &Producer) -> Outcome) -> Outcome {
        self.connect()?;
        let Some(producer) = &self.producer else { return Ok(()) };
        let own = position_topic::own_positions(&entries);
        let member = self.group.as_ref().filter(|group| group.is_member() && !own.is_empty());
        let group_offsets = member.map(|group| group.for_transaction(&own)).transpose()?;
        let sent = match self.positions {
            Some(_) => producer.begin_transaction(|| fill(self, producer)),
            None => fill(self, producer),
        };
        sent.map_err(|error| self.after_error(error))?;
        self.transaction = Some(OpenTransaction { entries, group_offsets });
        Ok(())
    }

    /// Does nothing if [`Self::begin`] was not called, as when an earlier try has taken effect.
    fn finish(&mut self) -> Outcome {
        let (Some(transaction), Some(producer)) = (self.transaction.take(), &self.producer) else { return Ok(()) };
        let is_member = transaction.group_offsets.is_some();
        let committed = match &self.positions {
            Some(topic) => producer.commit_transaction(transaction.group_offsets, || {
                // While the transaction is open in the positions' topic, no other member can start.
                if is_member {
                    producer.flush()?;
                }
                position_topic::send(producer, topic, &transaction.entries)
            }),
            None => producer.flush(),
        };
        committed.map_err(|error| self.after_error(error))
    }

    /// Drops the producer, unless it has aborted its transaction and can begin another.
    fn after_error(&mut self, error: ConnectorError) -> ConnectorError {
        self.is_sure = false;
        let is_reusable = match error {
            ConnectorError::Retry(_) => true,
            ConnectorError::Refused(_) | ConnectorError::TimedOut(_) => self.positions.is_some(),
            _ => false,
        };
        if !is_reusable {
            self.producer = None;
        }
        self.interpret(error)
    }
}

impl Sink for TopicSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.route(positions)?;
        Ok(Box::new(TopicEncoder(self.routes.clone(), self.settings.clone())))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Placed>()?;
        if !self.needs_moving(request.ranges)? {
            return Ok(());
        }
        self.begin(self.entries(request.ranges), |sink, producer| {
            // First, since one that fits nowhere ends the run.
            sink.letters
                .iter()
                .try_for_each(|topic| letter_topic::send(producer, topic, &sink.pipeline, request.dead_letters))?;
            let now = now_ms();
            for part in &request.parts {
                for &(index, partition) in part.output {
                    let Record { meta, key, value, headers, .. } =
                        stripped(part.batch.record(index), sink.settings.kept, now);
                    let topic = &sink.routes.topics[sink.routes.slots[meta.slot as usize].1];
                    producer.send(
                        topic,
                        Message { partition, key, value, timestamp_ms: meta.timestamp_ms },
                        headers,
                    )?;
                }
            }
            Ok(())
        })
    }

    fn commit(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        self.finish()
    }

    fn abort(&mut self) {
        if self.transaction.take().is_none() {
            return;
        }
        // A new producer knows nothing of what this one has queued.
        if let (Some(producer), Some(_)) = (self.producer.take(), &self.positions) {
            producer.abandon_transaction();
        }
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![self]
    }

    fn tick(&mut self) -> Outcome {
        if self.looked_at.elapsed() >= LOOK_EVERY {
            self.looked_at = Instant::now();
            // While Kafka does not say, the topics are taken to be as they were.
            if self
                .routes
                .topics
                .iter()
                .any(|topic| self.destination.find(&topic.name).is_ok_and(|now| now.as_ref() != Some(topic)))
            {
                return Err(ConnectorError::SchemaChanged);
            }
        }
        Ok(())
    }
}

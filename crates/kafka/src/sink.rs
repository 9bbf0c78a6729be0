//! The Kafka sink. Exactly once, it writes records, dead letters and positions in one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_engine::{Commit, Encoder, Outcome, PositionStore, Sink, Stop, Tally, Trouble};
use offtake_model::*;

use crate::cluster::TIMEOUT;
use crate::destination::{record_bytes, sizes};
use crate::position_topic::PositionTopic;
use crate::{Admin, Destination, GroupOffsets, Message, Need, Producer, Topic, letter_topic};

/// How often the topics are looked at for new partitions and settings.
const LOOK_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Routes {
    /// For each slot: the source partition's number, and the index of its topic.
    slots: Vec<(i32, usize)>,
    topics: Vec<Topic>,
    has_warned: AtomicBool,
}

pub struct TopicEncoder(Arc<Routes>, TopicSettings);

/// The record without what is not to pass through.
fn stripped(mut record: Record<'_>, kept: Kept, now_ms: i64) -> Record<'_> {
    record.key = record.key.filter(|_| kept.key);
    if !kept.headers {
        record.headers = Headers::default();
    }
    if !kept.timestamp {
        record.stamp.timestamp_ms = now_ms;
    }
    record
}

impl Encoder for TopicEncoder {
    /// Each record's index, and the partition that it goes to.
    type Output = Vec<(usize, i32)>;

    fn encode(&self, batch: &Batch, tally: &mut Tally) -> Self::Output {
        let (Self(routes, settings), now) = (self, now_ms());
        let mut placed = Vec::with_capacity(batch.len());
        for record in batch.good_records() {
            let Record { index, stamp, key, value, headers } = stripped(record, settings.kept, now);
            let partitioner =
                if key.is_none() && settings.scatters_keyless { Partitioner::Random } else { settings.partitioner };
            let (source_partition, topic) = routes.slots[stamp.slot as usize];
            let topic = &routes.topics[topic];
            match topic.admit(record_bytes(key, value, headers), key.is_some(), stamp.timestamp_ms) {
                Ok(()) => placed.push((index, topic.partition_for(partitioner, key, source_partition))),
                Err(error) => tally.rejects.push((index, error)),
            }
            if topic.retention_ms.is_some_and(|kept| stamp.timestamp_ms > 0 && now - stamp.timestamp_ms > kept)
                && !routes.has_warned.swap(true, Ordering::Relaxed)
            {
                tracing::warn!(
                    "the record at offset {} keeps its timestamp, which is older than `retention.ms` of topic {}, so such records will be deleted at once. \
                     Raise that, or set the topic's `message.timestamp.type` to LogAppendTime",
                    stamp.offset,
                    topic.name
                );
            }
        }
        tally.rows += placed.len() as u64;
        placed
    }
}

enum Ledger {
    /// Not exactly once: positions are someone else's job.
    None,
    Topic(PositionTopic),
    Group(GroupOffsets),
}

impl Ledger {
    /// Kafka fences a producer both for a newer one and for a transaction that has timed out.
    fn interpret(&self, trouble: Trouble) -> Trouble {
        match (self, trouble) {
            // A member shares its transactional id with no other, so it may take it again.
            (Self::Group(_), Trouble::Fenced) => Trouble::Unknown("a transaction has timed out".into()),
            (_, Trouble::Fenced) => Failure::failed(
                "fenced: a newer instance of this pipeline has taken over, or a transaction has timed out. Nothing is lost or repeated",
            )
            .into(),
            (_, other) => other,
        }
    }
}

pub struct TopicSink {
    destination: Destination,
    pipeline: String,
    settings: TopicSettings,
    selection: TopicSelection,
    /// Whether a missing topic gets as many partitions as its source.
    mirrors_partitions: bool,
    letter_topic: Option<String>,
    ledger: Ledger,
    transactional_id: Option<String>,
    routes: Arc<Routes>,
    letters: Option<Topic>,
    positions: Option<Topic>,
    producer: Option<Producer>,
    /// Whether the saved positions are known to be those that this sink last wrote.
    is_sure: bool,
    looked_at: Instant,
}

impl TopicSink {
    /// `group` is given if the source is its member. `holder` is the same for an instance and its restart.
    pub fn new(
        plan: &Plan,
        settings: &TopicSettings,
        group: Option<GroupOffsets>,
        holder: &str,
        stop: &Stop,
    ) -> Result<Self, Failure> {
        let target = format!("topic {}", settings.topic);
        let (ledger, transactional_id) = match group {
            _ if plan.delivery != Delivery::ExactlyOnce => (Ledger::None, None),
            Some(group) => (Ledger::Group(group.for_target(&target)), Some(format!("offtake-{} {holder}", plan.name))),
            None => (Ledger::Topic(PositionTopic::new(&plan.name, target)), Some(format!("offtake-{}", plan.name))),
        };
        Ok(Self {
            destination: Destination::new(&settings.producer, stop)?,
            pipeline: plan.name.clone(),
            settings: settings.clone(),
            selection: plan.source.topics.clone(),
            mirrors_partitions: plan.source.is_kafka(),
            letter_topic: if let Some(DeadLetters::Topic(name)) = &plan.dead_letters {
                Some(name.clone())
            } else {
                None
            },
            ledger,
            transactional_id,
            routes: Arc::default(),
            letters: None,
            positions: None,
            producer: None,
            is_sure: false,
            looked_at: Instant::now(),
        })
    }

    fn topic_for(&self, source_topic: &str) -> String {
        self.settings.topic.render(|piece| self.selection.fill(piece, source_topic))
    }

    /// Says what a run would find for these partitions, and changes nothing.
    pub fn inspect(&self, partitions: &[Partition]) -> Outcome<Vec<String>> {
        let admin = Admin::new(&self.settings.producer)?;
        self.letter_topic.iter().try_for_each(|name| admin.check_access(&Need::WriteTopic(name)))?;
        if let Ledger::Topic(ledger) = &self.ledger {
            admin.check_access(&Need::WriteTopic(&ledger.name))?;
            admin.check_access(&Need::ReadTopic(&ledger.name))?;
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
        let untried = self.transactional_id.iter().map(|id| {
            Ok(format!("under ACLs it needs Write on transactional ids that start with `{}`; trying that would fence a running instance", id.trim_end()))
        });
        partitions.chunk_by(|one, next| one.topic == next.topic).map(note).chain(untried).collect()
    }

    /// Finds the topics for these partitions, and drops a producer that was sized for others.
    fn route(&mut self, positions: &Positions) -> Outcome {
        let (mut routes, old_sizes) = (Routes::default(), sizes(self.all_topics().iter()));
        for (partition, position) in positions {
            let name = self.topic_for(&partition.topic);
            let index = routes.topics.iter().position(|topic| topic.name == name).unwrap_or(routes.topics.len());
            if index == routes.topics.len() {
                let found = self.destination.find(&name)?;
                let mut written = [Some(&name), self.letter_topic.as_ref()].into_iter().flatten();
                if let Some(own) = written.find(|own| {
                    self.selection.has_topic(own)
                        && self.destination.cluster.client.cluster_id(TIMEOUT) == position.cluster_id
                }) {
                    return Err(Failure::usage(format!("the pipeline would read its own output, topic {own}, for ever. Change `sink.topic` or `source.topics`")).into());
                }
                let count = positions
                    .keys()
                    .filter(|each| each.topic == partition.topic && self.mirrors_partitions)
                    .map(|each| each.number + 1)
                    .max();
                routes.topics.push(match found {
                    Some(topic) => topic,
                    None if positions.iter().any(|(each, at)| at.delivered && self.topic_for(&each.topic) == name) => {
                        return Err(Failure::data_missing(format!(
                            "topic {name} is gone, though the saved positions say that records were written to it. Fill it anew after `offtake offsets reset FILE --to earliest`"
                        ))
                        .into());
                    }
                    None => self.destination.find_or_create(&name, count.unwrap_or(-1), &[])?,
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

    fn connect(&mut self) -> Outcome {
        if let (Ledger::Topic(ledger), None) = (&self.ledger, &self.positions) {
            self.positions = Some(ledger.find_or_create(&self.destination)?);
        }
        if self.producer.is_none() {
            self.is_sure = false;
            let producer = Producer::new(&self.destination, &self.all_topics(), self.transactional_id.as_deref());
            self.producer = Some(producer.map_err(|trouble| self.ledger.interpret(trouble))?);
        }
        Ok(())
    }

    /// Writes what `fill` sends, and with it `positions` if this sink keeps them.
    fn write(&mut self, positions: &Positions, fill: impl FnOnce(&Self, &Producer) -> Outcome) -> Outcome {
        self.connect()?;
        let Some(producer) = &self.producer else { return Ok(()) };
        let written = match (&self.ledger, &self.positions) {
            (Ledger::Topic(ledger), Some(topic)) => {
                producer.transact(None, || fill(self, producer).and_then(|()| ledger.send(producer, topic, positions)))
            }
            (Ledger::Group(_), _) if positions.is_empty() => Ok(()),
            (Ledger::Group(group), _) => {
                producer.transact(Some(group.for_transaction(positions)?), || fill(self, producer))
            }
            _ => fill(self, producer).and_then(|()| producer.flush()),
        };
        self.is_sure &= written.is_ok();
        self.producer.take_if(|_| !matches!(written, Ok(()) | Err(Trouble::Retry(_))));
        written.map_err(|trouble| self.ledger.interpret(trouble))
    }

    /// Returns false if an earlier try has made the moves.
    fn needs_moving(&mut self, moves: &[Move]) -> Outcome<bool> {
        self.connect()?;
        if self.is_sure || moves.is_empty() {
            return Ok(true);
        }
        let saved = match &mut self.ledger {
            Ledger::Topic(ledger) => ledger.read(&self.destination, true)?,
            Ledger::Group(group) => {
                group.saved(&moves.iter().map(|step| step.partition.clone()).collect::<Vec<_>>())?
            }
            Ledger::None => return Ok(true),
        };
        let all_at = |offset: fn(&Move) -> i64| {
            moves.iter().all(|step| saved.get(&step.partition).is_some_and(|saved| saved.offset == offset(step)))
        };
        if !all_at(|step| step.from) && !all_at(|step| step.to.offset) {
            return Err(Trouble::Fenced);
        }
        self.is_sure = true;
        Ok(all_at(|step| step.from))
    }
}

fn targets(moves: &[Move]) -> Positions {
    moves.iter().map(|step| (step.partition.clone(), step.to.clone())).collect()
}

impl Sink for TopicSink {
    type Encoder = TopicEncoder;

    fn open(&mut self, positions: &Positions) -> Outcome<TopicEncoder> {
        self.route(positions)?;
        Ok(TopicEncoder(self.routes.clone(), self.settings.clone()))
    }

    fn commit(&mut self, commit: &Commit<'_, Vec<(usize, i32)>>) -> Outcome {
        if !self.needs_moving(commit.moves)? {
            return Ok(());
        }
        self.write(&targets(commit.moves), |sink, producer| {
            // First, since one that fits nowhere ends the run.
            sink.letters
                .iter()
                .try_for_each(|topic| letter_topic::send(producer, topic, &sink.pipeline, commit.dead_letters))?;
            let now = now_ms();
            for part in commit.parts {
                for &(index, partition) in part.output {
                    let Record { stamp, key, value, headers, .. } =
                        stripped(part.batch.record(index), sink.settings.kept, now);
                    let topic = &sink.routes.topics[sink.routes.slots[stamp.slot as usize].1];
                    producer.send(
                        topic,
                        Message { partition, key, value, timestamp_ms: stamp.timestamp_ms },
                        headers,
                    )?;
                }
            }
            Ok(())
        })
    }

    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        Some(self)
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
                return Err(Trouble::Reshaped);
            }
        }
        Ok(())
    }
}

impl PositionStore for TopicSink {
    fn saved(&mut self, known: &[Partition]) -> Outcome<Positions> {
        match &mut self.ledger {
            Ledger::Topic(ledger) => ledger.read(&self.destination, false),
            Ledger::Group(group) => group.saved(known),
            Ledger::None => Ok(Positions::new()),
        }
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        // On a first start: so that no position is saved for a target that will not do, and so that a new topic is
        // sized for all partitions and not for one member's.
        if !seeds.is_empty() && self.saved(mine)?.is_empty() {
            self.route(seeds)?;
        }
        // A predecessor's open transaction has to end before its positions mean anything.
        self.connect()?;
        let mut saved = match &mut self.ledger {
            Ledger::Topic(ledger) => ledger.read(&self.destination, true)?,
            Ledger::Group(group) => group.claim(seeds, mine)?,
            Ledger::None => Positions::new(),
        };
        let unsaved: Positions =
            seeds.clone().into_iter().filter(|(partition, _)| !saved.contains_key(partition)).collect();
        if matches!(self.ledger, Ledger::Topic(_)) && !unsaved.is_empty() {
            self.write(&unsaved, |_, _| Ok(()))?;
            saved.extend(unsaved);
        }
        self.is_sure = true;
        Ok(pick(&saved, mine))
    }

    fn save(&mut self, moves: &[Move]) -> Outcome {
        if self.needs_moving(moves)? { self.write(&targets(moves), |_, _| Ok(())) } else { Ok(()) }
    }

    fn reset(&mut self, moves: &[Move]) -> Outcome {
        match &mut self.ledger {
            Ledger::Group(group) => group.reset(moves),
            _ => self.write(&targets(moves), |_, _| Ok(())),
        }
    }

    fn is_shared(&self) -> bool {
        true
    }
}

//! Which topic the records of each source partition go to. Missing topics are created here, before
//! anything is sent.

use std::collections::BTreeSet;

use offtake_core::{
    DeadLetters, ErrorKind, FatalError, Partitioner, Positions, SourceSettings, Template,
    TopicSelection,
};
use offtake_engine::Outcome;
use offtake_kafka::{TargetCluster, Topic};

use crate::letter_topic;
use crate::settings::TopicSettings;

/// Asks for the broker's default when a topic is created.
const DEFAULT_PARTITIONS: i32 = -1;

struct SlotRoute {
    source_partition: i32,
    /// An index into [`TopicRoutes::topics`].
    topic: usize,
}

/// The topics of one session, as they were when it began.
#[derive(Default)]
pub(crate) struct TopicRoutes {
    by_slot: Vec<SlotRoute>,
    pub topics: Vec<Topic>,
    pub dead_letters: Option<Topic>,
}

impl TopicRoutes {
    #[inline]
    pub fn topic(&self, slot: u32) -> &Topic {
        &self.topics[self.by_slot[slot as usize].topic]
    }

    #[inline]
    pub fn source_partition(&self, slot: u32) -> i32 {
        self.by_slot[slot as usize].source_partition
    }

    pub fn all_topics(&self) -> Vec<Topic> {
        self.topics
            .iter()
            .chain(&self.dead_letters)
            .cloned()
            .collect()
    }
}

pub(crate) struct Router {
    template: Template,
    partitioner: Partitioner,
    source_topics: TopicSelection,
    /// Whether a missing topic gets as many partitions as its source.
    mirrors_partitions: bool,
    pub dead_letter_topic: Option<String>,
}

impl Router {
    pub fn new(
        settings: &TopicSettings,
        source: &SourceSettings,
        dead_letters: Option<&DeadLetters>,
    ) -> Self {
        Self {
            template: settings.topic.clone(),
            partitioner: settings.partitioner,
            source_topics: source.topics.clone(),
            mirrors_partitions: source.is_kafka(),
            dead_letter_topic: match dead_letters {
                Some(DeadLetters::Topic(name)) => Some(name.clone()),
                _ => None,
            },
        }
    }

    pub fn topic_for(&self, source_topic: &str) -> String {
        self.template
            .render(|piece| self.source_topics.fill(piece, source_topic))
    }

    /// Finds or creates the topics for these partitions.
    pub fn route(
        &self,
        destination: &TargetCluster,
        positions: &Positions,
    ) -> Outcome<TopicRoutes> {
        let mut routes = TopicRoutes::default();
        for (partition, position) in positions {
            let name = self.topic_for(&partition.topic);
            let index = match routes.topics.iter().position(|topic| topic.name == name) {
                Some(index) => index,
                None => {
                    let found = destination.find(&name)?;
                    self.check_no_loop(destination, &name, &position.cluster_id)?;
                    let topic = match found {
                        Some(topic) => topic,
                        None => self.create(destination, &name, &partition.topic, positions)?,
                    };
                    topic.check(self.partitioner)?;
                    routes.topics.push(topic);
                    routes.topics.len() - 1
                }
            };
            routes.by_slot.push(SlotRoute {
                source_partition: partition.number,
                topic: index,
            });
        }
        if let Some(name) = &self.dead_letter_topic {
            routes.dead_letters = Some(letter_topic::find_or_create(destination, name)?);
        }
        Ok(routes)
    }

    /// Fails if a topic that has had records is gone.
    pub fn check_not_lost(&self, destination: &TargetCluster, positions: &Positions) -> Outcome {
        let written: BTreeSet<_> = positions
            .iter()
            .filter(|(_, at)| at.delivered)
            .map(|(partition, _)| self.topic_for(&partition.topic))
            .collect();
        for name in written {
            if destination.find(&name)?.is_none() {
                return Err(self.deleted_topic_error(&name, positions).into());
            }
        }
        Ok(())
    }

    fn check_no_loop(
        &self,
        destination: &TargetCluster,
        name: &str,
        source_cluster: &str,
    ) -> Result<(), FatalError> {
        for own in std::iter::once(name).chain(self.dead_letter_topic.as_deref()) {
            if self.source_topics.has_topic(own) && destination.cluster_id() == source_cluster {
                return Err(FatalError::usage(format!(
                    "the pipeline would read its own output, topic {own}, for ever. Change \
                     `sink.topic` or `source.topics`"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a topic that has had records, since a new one would hide their loss.
    fn create(
        &self,
        destination: &TargetCluster,
        name: &str,
        source_topic: &str,
        positions: &Positions,
    ) -> Outcome<Topic> {
        if positions
            .iter()
            .any(|(partition, at)| at.delivered && self.topic_for(&partition.topic) == name)
        {
            return Err(self.deleted_topic_error(name, positions).into());
        }
        let last = positions
            .keys()
            .filter(|each| each.topic == source_topic)
            .map(|each| each.number)
            .max();
        let partitions = match last {
            Some(last) if self.mirrors_partitions => last + 1,
            _ => DEFAULT_PARTITIONS,
        };
        destination.find_or_create(name, partitions, &[], &[])
    }

    fn deleted_topic_error(&self, name: &str, positions: &Positions) -> FatalError {
        let sources = positions.keys().map(|each| each.topic.as_str());
        let sources = sources.filter(|source| self.topic_for(source) == name);
        let gone = name.to_owned();
        FatalError::with_commands(ErrorKind::DataMissing, move |commands| {
            format!(
                "topic {gone} is gone, though the saved positions say that records were written \
                 to it. Fill it anew after {}",
                commands.reset_to("earliest")
            )
        })
        .for_topics(&sources.collect(), positions)
    }
}

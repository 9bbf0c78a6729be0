//! The Kafka sink. Exactly once, it writes records, dead letters and positions in one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::counted;
use offtake_core::{
    Delivery, FatalError, OffsetRange, Partition, Positions, RangeKind, Record, Target, Targets,
    now_ms,
};
use offtake_engine::{
    Clock, CommitState, ConnectorError, Encoder, Outcome, PositionStore, Sink, WriteRequest,
};
use offtake_kafka::{Admin, Message, Producer, RequiredAcl, TargetCluster};
use offtake_sink::SinkContext;

use crate::encoder::{Placement, TopicEncoder, stripped};
use crate::letter_topic;
use crate::position_topic::PositionRecord;
use crate::routing::{Router, TopicRoutes};
use crate::settings::{Kept, TopicSettings};
use crate::transaction::TopicWriter;

/// How often the topics are checked for new partitions and settings.
const REFRESH_EVERY: Duration = Duration::from_secs(30);

pub struct TopicSink {
    pub(crate) pipeline: String,
    pub(crate) target: Target,
    pub(crate) router: Router,
    pub(crate) writer: TopicWriter,
    settings: TopicSettings,
    routes: Arc<TopicRoutes>,
    clock: Arc<dyn Clock>,
    refreshed_at: Instant,
}

impl TopicSink {
    pub fn new(settings: &TopicSettings, context: SinkContext) -> Result<Self, FatalError> {
        let SinkContext {
            source,
            delivery,
            id,
            dead_letters,
            holder,
            group,
            stop,
            clock,
            ..
        } = context;
        let target = Target::new(format!("topic {}", settings.topic), id.as_deref());
        let group = match group {
            Some(group) if delivery == Delivery::ExactlyOnce => {
                Some(group.for_targets(&Targets::only(target.clone())))
            }
            _ => None,
        };
        let destination = TargetCluster::new(&settings.producer, &stop)?;
        Ok(Self {
            pipeline: source.pipeline.clone(),
            target,
            router: Router::new(settings, &source.settings, dead_letters.as_ref()),
            writer: TopicWriter::new(destination, &source.pipeline, &holder, delivery, group),
            settings: settings.clone(),
            routes: Arc::default(),
            refreshed_at: clock.now(),
            clock,
        })
    }

    /// Says what a run would find for these partitions, and changes nothing.
    pub fn inspect(&self, saved: &Positions, partitions: &[Partition]) -> Outcome<Vec<String>> {
        let admin = Admin::new(&self.settings.producer)?;
        if let Some(name) = &self.router.dead_letter_topic {
            admin.check_access(&RequiredAcl::WriteTopic(name))?;
        }
        if self.writer.is_transactional() {
            let name = self.writer.position_topic().name;
            admin.check_access(&RequiredAcl::WriteTopic(&name))?;
            admin.check_access(&RequiredAcl::ReadTopic(&name))?;
        }
        let mut findings = Vec::new();
        for source in partitions.chunk_by(|one, next| one.topic == next.topic) {
            findings.push(self.inspect_topic(&admin, &self.router.topic_for(&source[0].topic))?);
        }
        self.router
            .check_not_lost(&self.writer.destination, saved)?;
        if let Some(id) = self.writer.transactional_id() {
            findings.push(format!(
                "under ACLs it needs Write on transactional ids that start with `{}`; trying that \
                 would fence a running instance",
                id.trim_end()
            ));
        }
        Ok(findings)
    }

    fn inspect_topic(&self, admin: &Admin, name: &str) -> Outcome<String> {
        let found = self.writer.destination.find(name)?;
        admin.check_access(&RequiredAcl::WriteTopic(name))?;
        let Some(topic) = found else {
            return Ok(format!(
                "topic {name} does not exist yet, and will be created"
            ));
        };
        topic.check(self.settings.partitioner)?;
        Ok(format!(
            "topic {name} has {}",
            counted(topic.partitions as u64, "partition")
        ))
    }

    pub(crate) fn route(&mut self, positions: &Positions) -> Outcome {
        self.routes = Arc::new(self.router.route(&self.writer.destination, positions)?);
        self.refreshed_at = self.clock.now();
        self.writer.set_topics(self.routes.all_topics());
        Ok(())
    }

    pub(crate) fn entries(&self, ranges: &[OffsetRange]) -> Vec<PositionRecord> {
        let entry = |range: &OffsetRange| {
            PositionRecord::new(
                &self.target,
                &range.partition,
                &range.to,
                range.kind == RangeKind::Takeover,
            )
        };
        ranges.iter().map(entry).collect()
    }
}

fn send_records(
    producer: &Producer,
    routes: &TopicRoutes,
    kept: Kept,
    request: &WriteRequest<'_, Vec<Placement>>,
) -> Outcome {
    let now = now_ms();
    for part in &request.parts {
        for &Placement { index, partition } in part.output {
            let Record {
                meta,
                key,
                value,
                headers,
                ..
            } = stripped(part.batch.record(index), kept, now);
            let message = Message {
                partition,
                key,
                value,
                timestamp_ms: meta.timestamp_ms,
            };
            producer.send(routes.topic(meta.slot), message, headers)?;
        }
    }
    Ok(())
}

impl Sink for TopicSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.route(positions)?;
        Ok(Box::new(TopicEncoder::new(
            self.routes.clone(),
            self.settings.clone(),
        )))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Vec<Placement>>()?;
        match self.writer.commit_state(request.ranges)? {
            CommitState::Pending => {}
            CommitState::Applied => return Ok(()),
            CommitState::Fenced => return Err(ConnectorError::Fenced),
        }
        let entries = self.entries(request.ranges);
        self.writer.begin(entries, |producer| {
            // First, since one that fits nowhere ends the run.
            if let Some(topic) = &self.routes.dead_letters {
                letter_topic::send(producer, topic, &self.pipeline, request.dead_letters)?;
            }
            send_records(producer, &self.routes, self.settings.kept, &request)
        })
    }

    fn commit(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        self.writer.commit()
    }

    fn abort(&mut self) {
        self.writer.abort();
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![self]
    }

    fn tick(&mut self) -> Outcome {
        if self.clock.since(self.refreshed_at) < REFRESH_EVERY {
            return Ok(());
        }
        self.refreshed_at = self.clock.now();
        for topic in &self.routes.topics {
            // While Kafka does not say, a topic is taken to be as it was.
            let Ok(current) = self.writer.destination.find(&topic.name) else {
                continue;
            };
            if current.as_ref() != Some(topic) {
                return Err(ConnectorError::SchemaChanged);
            }
        }
        Ok(())
    }
}

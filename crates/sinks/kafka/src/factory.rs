//! `kind: kafka`: what the runtime needs to know of a sink that writes to topics, and how to make
//! one.

use std::sync::Arc;

use offtake_config::sink_keys::{KEY_TEMPLATE, LIST_KEYS, TEMPLATE_KEYS};
use offtake_config::{SinkKind, SinkSection};
use offtake_core::{FatalError, Partition, Positions};
use offtake_engine::{DryRun, Outcome, PositionStore, Sink};
use offtake_sink::{
    AuditSupport, Capabilities, CheckReport, DeadLetterPlace, KafkaOutput, NewDigestStore,
    PreviewTable, SinkContext, SinkFactory, SinkNames,
};

use crate::config;
use crate::preview::preview;
use crate::routing::Router;
use crate::settings::TopicSettings;
use crate::sink::TopicSink;
use crate::verifier::TopicVerifier;

pub const KAFKA: SinkKind = SinkKind {
    name: "kafka",
    aliases: &[],
    description: "Writes to [Kafka topics](producing.md).",
    keys: &[config::KEYS, TEMPLATE_KEYS, &[&KEY_TEMPLATE], LIST_KEYS],
    read,
};

fn read(section: &SinkSection<'_>) -> Option<Arc<dyn SinkFactory>> {
    let settings = config::read(&section.keys, section.source)?;
    let is_at_source = section
        .source
        .is_some_and(|source| settings.producer.is_at(&source.brokers));
    Some(Arc::new(TopicFactory {
        settings,
        is_at_source,
    }))
}

#[derive(Debug, PartialEq)]
struct TopicFactory {
    settings: TopicSettings,
    /// Only in the source's own cluster can a transaction move the group's offsets.
    is_at_source: bool,
}

impl TopicFactory {
    fn resolved(&self, context: &SinkContext) -> TopicSettings {
        TopicSettings {
            producer: context.resolve(&self.settings.producer),
            ..self.settings.clone()
        }
    }

    fn sink(&self, context: SinkContext) -> Result<TopicSink, FatalError> {
        let number = context.number;
        let mut sink = TopicSink::new(&self.resolved(&context), context)?;
        sink.select(number);
        Ok(sink)
    }
}

impl SinkFactory for TopicFactory {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            keeps_positions: true,
            shares_positions: self.is_at_source,
            commits_group_offsets: true,
            dead_letters: Some(DeadLetterPlace::Topic),
            takes_raw_values: true,
            may_repeat: !self.settings.producer.is_idempotent(),
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        self.settings.topic.to_string()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        Ok(Box::new(self.sink(context)?))
    }

    fn describe(&self, _pipeline: &str) -> String {
        format!(
            "topic {} in Kafka at {}",
            self.settings.topic,
            self.settings.producer.brokers.join(",")
        )
    }

    fn names(&self, _context: &SinkContext) -> Result<SinkNames, FatalError> {
        Ok(SinkNames {
            label: self.default_id(),
            target: format!("topic {}", self.settings.topic),
        })
    }

    fn has_store_of(&self, other: &dyn SinkFactory) -> bool {
        other.downcast::<Self>().is_some_and(|other| {
            self.settings
                .producer
                .is_at(&other.settings.producer.brokers)
        })
    }

    fn kafka_output(&self) -> Option<KafkaOutput<'_>> {
        Some(KafkaOutput {
            producer: &self.settings.producer,
            topic: &self.settings.topic,
        })
    }

    fn check(
        &self,
        context: SinkContext,
        saved: &Positions,
        partitions: &[Partition],
    ) -> Outcome<CheckReport> {
        Ok(CheckReport {
            findings: self.sink(context)?.inspect(saved, partitions)?,
            warnings: Vec::new(),
        })
    }

    fn preview(
        &self,
        context: SinkContext,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        let router = Router::new(&self.settings, &context.source.settings, None);
        Ok(preview(
            &router,
            self.settings.kept,
            partitions,
            records.written(),
        )?)
    }

    fn verifier(&self, context: SinkContext, new_digests: NewDigestStore) -> Outcome<AuditSupport> {
        Ok(AuditSupport::Supported(Box::new(TopicVerifier::new(
            self.resolved(&context),
            context.source,
            new_digests()?,
        ))))
    }
}

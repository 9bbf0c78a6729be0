//! What a factory is told of the pipeline around its sink.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use offtake_core::{DeadLetters, Delivery, EMBEDDED, ProducerSettings, SourcePlan, TopicSelection};
use offtake_engine::{Clock, Stop};
use offtake_kafka::GroupOffsets;

pub struct SinkContext {
    pub source: SourcePlan,
    pub delivery: Delivery,
    pub data_dir: PathBuf,
    /// The sink's `id`.
    pub id: Option<String>,
    /// Set only for a pipeline's one sink, since the dead letters of several belong to none of
    /// them.
    pub dead_letters: Option<DeadLetters>,
    /// Tells this sink's positions or state files from those of the pipeline's other sinks in the
    /// same place. It starts at 1. In a run, the engine may select another set of positions
    /// later.
    pub number: u32,
    /// Names this instance in leases, and is the same after a restart. Empty for a command.
    pub holder: String,
    /// Set for a pipeline's one sink, if the pipeline joins a group.
    pub group: Option<GroupOffsets>,
    /// That of the built-in broker, if it runs.
    pub broker_address: Option<String>,
    /// `connections: auto`.
    pub adds_connections: bool,
    pub stop: Stop,
    pub run: Arc<RunStage>,
    pub clock: Arc<dyn Clock>,
}

/// For what a sink does once in a run. A rotated login replaces the sink, and this stays.
#[derive(Debug, Default)]
pub struct RunStage {
    has_begun: AtomicBool,
    has_ended: AtomicBool,
}

impl RunStage {
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    pub fn is_under_way(&self) -> bool {
        self.has_begun() && !self.has_ended.load(SeqCst)
    }

    pub fn begin(&self) {
        self.has_begun.store(true, SeqCst);
    }

    pub fn end(&self) {
        self.has_ended.store(true, SeqCst);
    }
}

impl SinkContext {
    /// The pipeline's name.
    pub fn pipeline(&self) -> &str {
        &self.source.pipeline
    }

    /// Those that the pipeline reads.
    pub fn topics(&self) -> &TopicSelection {
        &self.source.settings.topics
    }

    /// `path` as saved positions name it: relative to the folder that holds `data_dir` if it lies
    /// there, so that a project's folder can be moved along with its data.
    pub fn portable(&self, path: &Path) -> String {
        let within = self
            .data_dir
            .parent()
            .and_then(|project| path.strip_prefix(project).ok());
        within.unwrap_or(path).display().to_string()
    }

    /// With the built-in broker's address in place of `embedded`.
    pub fn resolve(&self, producer: &ProducerSettings) -> ProducerSettings {
        let mut producer = producer.clone();
        if let Some(address) = &self.broker_address {
            producer
                .brokers
                .iter_mut()
                .filter(|broker| *broker == EMBEDDED)
                .for_each(|broker| broker.clone_from(address));
        }
        producer
    }
}

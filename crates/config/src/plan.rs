//! A pipeline as it runs: every default filled in and every conflict ruled out.

use std::path::PathBuf;
use std::sync::Arc;

use offtake_core::{
    DeadLetters, Decoding, Delivery, EMBEDDED, EmbeddedBroker, ErrorPolicy, Format, ImportOrigin,
    Limits, Process, SourcePlan, SourceSettings, Store, TransformSettings,
};
use offtake_sink::{Capabilities, KafkaOutput, SinkFactory};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub name: String,
    pub source: SourceSettings,
    pub process: Option<Process>,
    /// How the source's records are read. `None` leaves it to the sink.
    pub format: Option<Format>,
    pub decoding: Decoding,
    pub sinks: Sinks,
    pub delivery: Delivery,
    pub store: Store,
    /// False passes over saved positions once and goes to the source's `start`.
    pub resume: bool,
    /// Under `positions: none`, whether to start from what an earlier run saved in `data_dir`.
    pub resumes_locally: bool,
    pub limits: Limits,
    /// `connections: auto`. A number of them is the source's number of shards.
    pub adds_connections: bool,
    pub errors: ErrorPolicy,
    pub dead_letters: Option<DeadLetters>,
    pub data_dir: PathBuf,
    /// Set if the pipeline uses the built-in broker.
    pub broker: Option<EmbeddedBroker>,
    /// Its address, once it runs.
    pub broker_address: Option<String>,
    pub origin: ImportOrigin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sinks {
    /// One sink, which gets the records as they are.
    Single(Box<SinkPlan>),
    /// Each gets the records that its transform passes. A lone sink with a filter or a template is
    /// a list of one.
    List(Vec<SinkPlan>),
}

#[derive(Clone, Debug)]
pub struct SinkPlan {
    pub factory: Arc<dyn SinkFactory>,
    pub id: Option<String>,
    pub transform: TransformSettings,
}

impl PartialEq for SinkPlan {
    fn eq(&self, other: &Self) -> bool {
        *self.factory == *other.factory && self.id == other.id && self.transform == other.transform
    }
}

impl Sinks {
    /// There is at least one.
    pub fn all(&self) -> &[SinkPlan] {
        match self {
            Self::Single(sink) => std::slice::from_ref(sink),
            Self::List(sinks) => sinks,
        }
    }

    pub fn single(&self) -> Option<&SinkPlan> {
        match self {
            Self::Single(sink) => Some(sink),
            Self::List(_) => None,
        }
    }

    /// Those of each sink.
    pub fn each_capabilities(&self) -> impl Iterator<Item = Capabilities> {
        self.all().iter().map(|sink| sink.factory.capabilities())
    }

    /// Those of the sinks as one. A list has no commit of its own, which dead letters or a group's
    /// offsets could join.
    pub fn capabilities(&self) -> Capabilities {
        if let Self::Single(sink) = self {
            return sink.factory.capabilities();
        }
        let each = || self.each_capabilities();
        Capabilities {
            keeps_positions: each().all(|sink| sink.keeps_positions),
            shares_positions: each()
                .all(|sink| sink.shares_positions && !sink.commits_group_offsets),
            fences_on_reset: each().all(|sink| sink.fences_on_reset),
            applies_tombstones: each().any(|sink| sink.applies_tombstones),
            reads_change_events: each().any(|sink| sink.reads_change_events),
            reads_flattened_events: each().any(|sink| sink.reads_flattened_events),
            reads_keys: each().any(|sink| sink.reads_keys),
            may_repeat: each().any(|sink| sink.may_repeat),
            commit_wait: (each().map(|sink| sink.commit_wait).max()).unwrap_or_default(),
            ..Capabilities::default()
        }
    }

    pub fn kafka_outputs(&self) -> impl Iterator<Item = KafkaOutput<'_>> {
        self.all()
            .iter()
            .filter_map(|sink| sink.factory.kafka_output())
    }
}

impl Plan {
    /// Takes the parts that hold logins from `newer`, a reading of the same text with rotated secrets.
    /// They have to cover the keys that [`IncludedFiles`](crate::IncludedFiles) watches.
    pub fn take_logins_from(&mut self, newer: Self) {
        self.source.properties = newer.source.properties;
        self.decoding = newer.decoding;
        self.sinks = newer.sinks;
    }

    pub fn source_plan(&self) -> SourcePlan {
        SourcePlan {
            pipeline: self.name.clone(),
            settings: self.source.clone(),
            store: self.store,
            limits: self.limits,
            applies_tombstones: self.sinks.capabilities().applies_tombstones,
        }
    }

    pub fn uses_embedded_broker(&self) -> bool {
        self.source.brokers == [EMBEDDED]
            || self
                .sinks
                .kafka_outputs()
                .any(|sink| sink.producer.brokers == [EMBEDDED])
    }

    /// Notes the running broker's address, which then stands for `embedded`.
    pub fn place_broker(&mut self, address: &str) {
        for broker in self
            .source
            .brokers
            .iter_mut()
            .filter(|broker| *broker == EMBEDDED)
        {
            *broker = address.to_owned();
        }
        self.broker_address = Some(address.to_owned());
    }

    /// A plan for each shard. They share the memory and the workers.
    pub fn shards(&self) -> Vec<Self> {
        let count = self.source.shard.count;
        let shard = |index| {
            let mut plan = self.clone();
            plan.source.shard.index = index;
            plan.limits.memory_bytes /= count;
            plan.limits.workers = self.limits.workers.div_ceil(count);
            if index > 0 {
                plan.origin.corrections.clear();
            }
            // In a group, each shard is a member. Brokers know running members by this suffix, so
            // it cannot change.
            if index > 0
                && let Some(id) = plan.source.properties.get_mut("group.instance.id")
            {
                // The first release chose this word, and brokers know running members by it.
                id.0 += &format!("-lane-{index}");
            }
            plan
        };
        (0..count).map(shard).collect()
    }
}

//! Builds what a plan calls for around its source: the sink, the position store, the dead-letter
//! queue and the steps.

use offtake_config::Plan;
use offtake_core::{
    Batch, DeadLetters, Delivery, FatalError, Partition, Positions, ProducerSettings, Store,
    Transform, TransformSettings,
};
use offtake_engine::start::{GroupUse, Rules, Surveyor};
use offtake_engine::{
    DeadLetterQueue, DeliveryCoordinator, DeliveryMode, MemoryStore, Pending, PositionStore,
    Processor, Stop, SystemClock,
};
use offtake_file_sink::DeadLetterFile;
use offtake_kafka::GroupOffsets;
use offtake_kafka_sink::DeadLetterTopic;
use offtake_local::{Instance, LocalStore, NoteFile};
use offtake_messages::MessageTransform;
use offtake_sink::{DeadLetterPlace, OutputKind};

use crate::embedded::{self, BrokerHandle, Role};
use crate::input::Input;
use crate::sinks::{self, SinkRun, named_targets, stores_in_sinks, targets};

/// Starts the plan's steps, with `workers` processes for each handler.
pub(crate) fn processors(
    plan: &Plan,
    workers: usize,
) -> Result<Vec<Box<dyn Processor>>, FatalError> {
    plan.process.as_ref().map_or(Ok(Vec::new()), |process| {
        offtake_process::start(process, workers)
    })
}

struct TransformStep(MessageTransform);

impl Processor for TransformStep {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || Ok(self.0.apply(&mut batch.good_records(), partitions)))
    }
}

/// A sink's filter and templates as a last step, for a command that works on that sink alone.
pub(crate) fn transform_step(
    transform: &TransformSettings,
) -> Result<Option<Box<dyn Processor>>, FatalError> {
    if transform.is_plain() {
        return Ok(None);
    }
    let transform = MessageTransform::new(transform)?;
    Ok(Some(Box::new(TransformStep(transform))))
}

/// `reached` is how far this run has come already, for positions that are kept nowhere.
pub(crate) fn coordinator(
    plan: &Plan,
    instance: &Instance,
    run: &SinkRun,
    source: &Input,
    reached: Option<&Positions>,
    stop: &Stop,
) -> Result<DeliveryCoordinator, FatalError> {
    let joined_group = if plan.source.joins_group {
        source.group_offsets()
    } else {
        None
    };
    let sink = sinks::create(plan, run, joined_group, stop)?;
    let store = || store(plan, instance, source, reached);
    let mode = match plan.delivery {
        Delivery::ExactlyOnce => {
            DeliveryMode::ExactlyOnce(mirror(plan, source).map(GroupOffsets::into_mirror))
        }
        Delivery::AtLeastOnce => DeliveryMode::AtLeastOnce(store()?),
        Delivery::AtMostOnce => DeliveryMode::AtMostOnce(store()?),
        Delivery::None => DeliveryMode::NoGuarantee(store()?),
    };
    Ok(DeliveryCoordinator::new(
        sink,
        mode,
        dead_letter_queue(plan, stop)?,
        SystemClock::shared(),
    ))
}

/// For positions that are kept outside the sinks.
fn store(
    plan: &Plan,
    instance: &Instance,
    source: &Input,
    reached: Option<&Positions>,
) -> Result<Box<dyn PositionStore>, FatalError> {
    let targets = &targets(plan)?;
    let mut local = LocalStore::new(instance, &plan.name, targets);
    Ok(match (plan.store, source.group_offsets()) {
        (Store::Local, _) => Box::new(local),
        (Store::Broker, Some(group)) => Box::new(group.for_targets(targets)),
        _ => Box::new(MemoryStore::starting_at(match reached {
            Some(positions) => positions.clone(),
            None if plan.resumes_locally => local.read(&[])?.positions,
            None => Positions::new(),
        })),
    })
}

/// `None` if there are no dead letters, or if the sink keeps them.
fn dead_letter_queue(
    plan: &Plan,
    stop: &Stop,
) -> Result<Option<Box<dyn DeadLetterQueue>>, FatalError> {
    if let Some(DeadLetters::File(path)) = &plan.dead_letters {
        return Ok(Some(Box::new(DeadLetterFile::new(path, &plan.name))));
    }
    let Some(topic) = dead_letter_topic_at_source(plan) else {
        return Ok(None);
    };
    Ok(Some(Box::new(DeadLetterTopic::new(
        &ProducerSettings::beside(&plan.source),
        topic,
        &plan.name,
        stop,
    )?)))
}

/// The topic for dead letters, unless the sink writes them to its own cluster.
pub(crate) fn dead_letter_topic_at_source(plan: &Plan) -> Option<&str> {
    match &plan.dead_letters {
        Some(DeadLetters::Topic(name))
            if plan.sinks.capabilities().dead_letters != Some(DeadLetterPlace::Topic) =>
        {
            Some(name)
        }
        _ => None,
    }
}

/// Whether positions are copied to the group, if there is one.
fn is_mirrored(plan: &Plan) -> bool {
    plan.store == Store::Sink
        && !(plan.sinks.capabilities().commits_group_offsets && plan.source.joins_group)
}

/// The group that gets copies of the positions.
pub(crate) fn mirror(plan: &Plan, source: &Input) -> Option<GroupOffsets> {
    if is_mirrored(plan) {
        source.group_offsets()
    } else {
        None
    }
}

/// What decides where the plan reads, with all the places where earlier runs may have left traces.
pub(crate) fn surveyor(
    plan: &Plan,
    instance: &Instance,
    stop: &Stop,
) -> Result<Surveyor, FatalError> {
    let (start, on_gap) = (plan.source.start, plan.source.on_gap);
    if plan.store == Store::None {
        return Ok(Surveyor::without_traces(start, on_gap).with_origin(plan.origin.clone()));
    }
    let mut other_stores = if plan.store == Store::Sink {
        Vec::new()
    } else {
        stores_in_sinks(plan, stop)?
    };
    if plan.store != Store::Local {
        other_stores.push(Box::new(LocalStore::new(
            instance,
            &plan.name,
            &targets(plan)?,
        )));
    }
    let rules = Rules {
        start,
        on_gap,
        group_use: if is_mirrored(plan) {
            GroupUse::Copy
        } else {
            GroupUse::Commit
        },
    };
    let notes = Box::new(NoteFile::new(instance, plan.source.shard.index == 0));
    let is_stored = plan
        .sinks
        .each_capabilities()
        .any(|sink| sink.output == OutputKind::Stored);
    let surveyor = Surveyor::new(&plan.name, rules, plan.store, named_targets(plan)?);
    Ok(surveyor
        .with_traces(other_stores, notes, is_stored)
        .with_origin(plan.origin.clone()))
}

/// A source for a command that only looks, or that must not disturb a running group.
pub(crate) fn read_only_source(plan: &Plan) -> Result<(Option<BrokerHandle>, Input), FatalError> {
    let (broker, plan) = read_only_plan(plan)?;
    Ok((
        broker,
        Input::new(&plan, false, &Default::default(), &Default::default())?,
    ))
}

/// The plan as such a command follows it.
pub(crate) fn read_only_plan(plan: &Plan) -> Result<(Option<BrokerHandle>, Plan), FatalError> {
    let mut plan = plan.clone();
    plan.source.is_read_only = true;
    Ok((embedded::attach(&mut plan, Role::ReadOnly)?, plan))
}

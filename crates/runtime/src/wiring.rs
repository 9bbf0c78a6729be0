//! Builds the source, the sink and the store that a plan calls for.

use offtake_core::{DeadLetters, Delivery, FatalError, Plan, ProducerSettings, SinkSettings, Store};
use offtake_engine::start::{GroupUse, Rules, Surveyor};
use offtake_engine::{
    DeadLetterQueue, DeliveryCoordinator, DeliveryMode, MemoryStore, PositionStore, Processor, Sink, Stop,
};
use offtake_file_sink::DeadLetterFile;
use offtake_kafka::GroupOffsets;
use offtake_kafka_sink::DeadLetterTopic;
use offtake_local::{Instance, LocalStore, NoteFile};

use crate::embedded::{self, Role, Share};
use crate::input::Input;
use crate::sinks::{Builder, Taker, named_targets, stores_in_sinks, targets};
use crate::take_over::predecessor;

/// Work that is the same for every kind of sink.
pub(crate) trait Job {
    type Result;

    fn run<S: Sink>(
        self,
        source: Input,
        coordinator: DeliveryCoordinator<S>,
        surveyor: Surveyor,
    ) -> Result<Self::Result, FatalError>;
}

/// Starts the plan's steps, with `workers` processes for each handler.
pub(crate) fn processors(plan: &Plan, workers: usize) -> Result<Vec<Box<dyn Processor>>, FatalError> {
    plan.process.as_ref().map_or(Ok(Vec::new()), |process| offtake_process::start(process, workers))
}

/// `holder` names this instance in leases.
pub(crate) fn wire<J: Job>(
    plan: &Plan,
    instance: &Instance,
    holder: &str,
    source: Input,
    stop: &Stop,
    job: J,
) -> Result<J::Result, FatalError> {
    let group = source.group_offsets().filter(|_| plan.source.joins_group);
    let builder = Builder { plan, instance, holder, stop, number: 1 };
    builder.build(group, Wiring { plan, instance, source, stop, job })
}

/// Whether positions are copied to the group. A Kafka sink in a group commits its offsets with them instead.
pub(crate) fn is_mirrored(plan: &Plan) -> bool {
    plan.store == Store::Sink && !(matches!(plan.sink, SinkSettings::Kafka(_)) && plan.source.joins_group)
}

fn surveyor(plan: &Plan, instance: &Instance, stop: &Stop) -> Result<Surveyor, FatalError> {
    let (start, on_gap) = (plan.source.start, plan.source.on_gap);
    if plan.store == Store::None {
        return Ok(Surveyor::without_traces(start, on_gap));
    }
    let mut other_stores = if plan.store == Store::Sink { Vec::new() } else { stores_in_sinks(plan, stop)? };
    if plan.store != Store::Local {
        other_stores.push(Box::new(LocalStore::new(instance, &plan.name, &targets(plan)?)));
    }
    let rules = Rules { start, on_gap, group_use: if is_mirrored(plan) { GroupUse::Copy } else { GroupUse::Commit } };
    let notes = Box::new(NoteFile::new(instance, plan.source.shard.index == 0));
    let is_lasting = |sink: &&SinkSettings| !matches!(sink, SinkSettings::Stdout(_));
    let surveyor = Surveyor::new(&plan.name, rules, plan.store, named_targets(plan)?);
    Ok(surveyor.with_traces(other_stores, notes, plan.sink.leaves().iter().any(is_lasting)))
}

struct Wiring<'a, J> {
    plan: &'a Plan,
    instance: &'a Instance,
    source: Input,
    stop: &'a Stop,
    job: J,
}

impl<J: Job> Taker for Wiring<'_, J> {
    type Result = J::Result;

    fn take<S: Sink + 'static>(self, sink: S) -> Result<J::Result, FatalError> {
        let Self { plan, instance, source, stop, job } = self;
        let targets = &targets(plan)?;
        let store = || -> Result<Box<dyn PositionStore>, FatalError> {
            Ok(match (plan.store, source.group_offsets()) {
                (Store::Local, _) => Box::new(LocalStore::new(instance, &plan.name, targets)),
                (Store::Broker, Some(group)) => Box::new(group.for_targets(targets)),
                _ if plan.resumes_locally => Box::new(MemoryStore::starting_at(
                    LocalStore::new(instance, &plan.name, targets).read(&[])?.positions,
                )),
                _ => Box::<MemoryStore>::default(),
            })
        };
        let is_topic = matches!(plan.sink, SinkSettings::Kafka(_));
        let mode = match plan.delivery {
            Delivery::ExactlyOnce => DeliveryMode::ExactlyOnce(
                source.group_offsets().filter(|_| is_mirrored(plan)).map(GroupOffsets::into_mirror),
            ),
            Delivery::AtLeastOnce => DeliveryMode::AtLeastOnce(store()?),
            Delivery::AtMostOnce => DeliveryMode::AtMostOnce(store()?),
            Delivery::None => DeliveryMode::NoGuarantee(store()?),
        };
        let dead_letter_queue = match &plan.dead_letters {
            Some(DeadLetters::File(path)) => {
                Some(Box::new(DeadLetterFile::new(path, &plan.name)) as Box<dyn DeadLetterQueue>)
            }
            Some(DeadLetters::Topic(name)) if !is_topic => {
                Some(Box::new(DeadLetterTopic::new(&ProducerSettings::beside(&plan.source), name, &plan.name, stop)?)
                    as _)
            }
            _ => None,
        };
        let surveyor = surveyor(plan, instance, stop)?.with_origin(plan.origin.clone(), predecessor(plan));
        job.run(source, DeliveryCoordinator::new(sink, mode, dead_letter_queue), surveyor)
    }
}

/// A source for a command that only looks, or that must not disturb a running group.
pub(crate) fn read_only_source(plan: &Plan) -> Result<(Option<Share>, Input), FatalError> {
    let (broker, plan) = read_only_plan(plan)?;
    Ok((broker, Input::new(&plan, false, &Default::default(), &Default::default())?))
}

/// The plan as such a command follows it.
pub(crate) fn read_only_plan(plan: &Plan) -> Result<(Option<Share>, Plan), FatalError> {
    let mut plan = plan.clone();
    plan.source.is_read_only = true;
    Ok((embedded::attach(&mut plan, Role::ReadOnly)?, plan))
}

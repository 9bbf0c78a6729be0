//! Builds the source, the sink and the store that a plan calls for.

use offtake_engine::{Courier, Keeper, LetterBox, MemoryStore, PositionStore, Processor, Sink, Source, Stop};
use offtake_files::{Instance, LetterFile, LocalStore};
use offtake_kafka::{GroupOffsets, LetterTopic};
use offtake_model::{DeadLetters, Delivery, Failure, Plan, ProducerSettings, SinkSettings, Store};

use crate::embedded::{self, Role, Share};
use crate::input::Input;
use crate::sinks::{Builder, Taker};

/// Work that is the same for every kind of sink.
pub(crate) trait Job {
    type Result;

    fn run<S: Sink>(self, source: Input, courier: Courier<S>) -> Result<Self::Result, Failure>;
}

/// Starts the plan's steps, with `workers` processes for each handler.
pub(crate) fn processors(plan: &Plan, workers: usize) -> Result<Vec<Box<dyn Processor>>, Failure> {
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
) -> Result<J::Result, Failure> {
    let group = source.group_offsets().filter(|_| plan.source.joins_group);
    let builder = Builder { plan, instance, holder, stop, suffix: "" };
    builder.build(&plan.sink, group, Wiring { plan, instance, source, stop, job })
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

    fn take<S: Sink + 'static>(self, sink: S, target: &str) -> Result<J::Result, Failure> {
        let Self { plan, instance, source, stop, job } = self;
        let store = || -> Result<Box<dyn PositionStore>, Failure> {
            Ok(match (plan.store, source.group_offsets()) {
                (Store::Local, _) => Box::new(LocalStore::new(instance, &plan.name, target)),
                (Store::Broker, Some(group)) => Box::new(group.for_target(target)),
                _ if plan.resumes_locally => {
                    Box::new(MemoryStore::starting_at(LocalStore::new(instance, &plan.name, target).saved(&[])?))
                }
                _ => Box::<MemoryStore>::default(),
            })
        };
        let is_topic = matches!(plan.sink, SinkSettings::Kafka(_));
        let keeper = match plan.delivery {
            // The group's offsets are the positions themselves.
            Delivery::ExactlyOnce if is_topic && plan.source.joins_group => Keeper::Sink(None),
            Delivery::ExactlyOnce => Keeper::Sink(source.group_offsets().map(GroupOffsets::into_mirror)),
            Delivery::AtLeastOnce => Keeper::AfterOutput(store()?),
            Delivery::AtMostOnce => Keeper::BeforeOutput(store()?),
            Delivery::None => Keeper::OnTimer(store()?),
        };
        let letter_box = match &plan.dead_letters {
            Some(DeadLetters::File(path)) => Some(Box::new(LetterFile::new(path, &plan.name)) as Box<dyn LetterBox>),
            Some(DeadLetters::Topic(name)) if !is_topic => {
                Some(Box::new(LetterTopic::new(&ProducerSettings::beside(&plan.source), name, &plan.name, stop)?) as _)
            }
            _ => None,
        };
        job.run(source, Courier::new(sink, keeper, letter_box))
    }
}

/// A source for a command that only looks, or that must not disturb a running group.
pub(crate) fn onlooker(plan: &Plan) -> Result<(Option<Share>, Input), Failure> {
    let (broker, plan) = onlooking(plan)?;
    Ok((broker, Input::new(&plan, false, &Default::default(), &Default::default())?))
}

/// The plan as such a command follows it.
pub(crate) fn onlooking(plan: &Plan) -> Result<(Option<Share>, Plan), Failure> {
    let mut plan = plan.clone();
    plan.source.joins_group = false;
    Ok((embedded::attach(&mut plan, Role::Onlooker)?, plan))
}

struct StoreJob<F>(F);

impl<T, F: FnOnce(&mut dyn Source, &mut dyn PositionStore) -> Result<T, Failure>> Job for StoreJob<F> {
    type Result = T;

    fn run<S: Sink>(self, source: Input, mut courier: Courier<S>) -> Result<T, Failure> {
        self.0(source.into_source().as_mut(), courier.store())
    }
}

/// Hands `work` the plan's source and store, neither of them started.
pub(crate) fn with_store<T>(
    plan: &Plan,
    work: impl FnOnce(&mut dyn Source, &mut dyn PositionStore) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (_broker, plan) = onlooking(plan)?;
    let source = Input::new(&plan, false, &Default::default(), &Default::default())?;
    wire(&plan, &Instance::new(&plan.data_dir, &plan.name), "", source, &Stop::default(), StoreJob(work))
}

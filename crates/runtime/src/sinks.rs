//! Creates a plan's sinks through their factories, and makes one sink of several. It knows no kind
//! of sink.

use std::sync::Arc;

use offtake_config::{Plan, Sinks};
use offtake_core::{Delivery, FatalError, Store, Target, Targets, set_key};
use offtake_engine::{Branch, FanOut, PositionStore, Sink, Stop, SystemClock};
use offtake_kafka::GroupOffsets;
use offtake_messages::MessageTransform;
use offtake_sink::{DeadLetterTable, OutputKind, RunStage, SinkContext};

/// What the factory of the sink at `index` is told for a command. A run adds its `holder`, `group`,
/// `stop` and `run`.
pub(crate) fn context(plan: &Plan, index: usize) -> SinkContext {
    let sinks = plan.sinks.all();
    let mut context = SinkContext {
        source: plan.source_plan(),
        delivery: plan.delivery,
        data_dir: plan.data_dir.clone(),
        id: sinks[index].id.clone(),
        dead_letters: plan.sinks.single().and(plan.dead_letters.clone()),
        number: 1,
        holder: String::new(),
        group: None,
        broker_address: plan.broker_address.clone(),
        adds_connections: plan.adds_connections,
        stop: Stop::default(),
        run: Arc::default(),
        clock: SystemClock::shared(),
    };
    if let Some(folder) = sinks[index].factory.state_folder(&context) {
        let neighbours = sinks[..index]
            .iter()
            .filter(|other| other.factory.state_folder(&context).as_ref() == Some(&folder));
        context.number = 1 + neighbours.count() as u32;
    }
    context
}

/// What the sinks of one run have in common with those that they replace.
pub(crate) struct SinkRun {
    /// Names this instance in leases.
    holder: String,
    /// One for each sink.
    stages: Vec<Arc<RunStage>>,
}

impl SinkRun {
    pub fn new(plan: &Plan, holder: &str) -> Self {
        Self {
            holder: holder.to_owned(),
            stages: plan.sinks.all().iter().map(|_| Arc::default()).collect(),
        }
    }

    fn context(&self, plan: &Plan, index: usize, stop: &Stop) -> SinkContext {
        SinkContext {
            holder: self.holder.clone(),
            stop: stop.clone(),
            run: self.stages.get(index).cloned().unwrap_or_default(),
            ..context(plan, index)
        }
    }

    /// Ends what no engine has ended, since the run was between two of them.
    pub fn end(&self, plan: &Plan, stop: &Stop) -> Result<(), FatalError> {
        for (index, sink) in plan.sinks.all().iter().enumerate() {
            if self.stages.get(index).is_some_and(|it| it.is_under_way()) {
                let context = self.context(plan, index, stop);
                sink.factory.create(context)?.end_run()?;
            }
        }
        Ok(())
    }
}

/// `group` is given if the pipeline joins it.
pub(crate) fn create(
    plan: &Plan,
    run: &SinkRun,
    group: Option<GroupOffsets>,
    stop: &Stop,
) -> Result<Box<dyn Sink>, FatalError> {
    if let Sinks::Single(sink) = &plan.sinks {
        return sink.factory.create(SinkContext {
            group,
            ..run.context(plan, 0, stop)
        });
    }
    let count = plan.sinks.all().len();
    let mut branches = (0..count)
        .map(|index| branch(plan, index, run, stop))
        .collect::<Result<Vec<_>, _>>()?;
    if plan.store == Store::Sink && count > 1 {
        for (branch, (label, _)) in branches.iter_mut().zip(named_targets(plan)?) {
            branch.label = Some(label);
        }
    }
    Ok(Box::new(FanOut::new(branches)))
}

fn branch(plan: &Plan, index: usize, run: &SinkRun, stop: &Stop) -> Result<Branch, FatalError> {
    let sink = &plan.sinks.all()[index];
    let transform = MessageTransform::new(&sink.transform)?;
    let context = run.context(plan, index, stop);
    Ok(Branch::new(sink.factory.create(context)?, transform))
}

/// The stores that the sinks would have under exactly-once delivery.
pub(crate) fn stores_in_sinks(
    plan: &Plan,
    stop: &Stop,
) -> Result<Vec<Box<dyn PositionStore>>, FatalError> {
    let plan = Plan {
        delivery: Delivery::ExactlyOnce,
        ..plan.clone()
    };
    let run = SinkRun::new(&plan, "");
    let mut stores: Vec<Box<dyn PositionStore>> = Vec::new();
    for (index, capabilities) in plan.sinks.each_capabilities().enumerate() {
        if capabilities.keeps_positions {
            stores.push(Box::new(branch(&plan, index, &run, stop)?));
        }
    }
    Ok(stores)
}

/// `None` unless the pipeline's one sink, with or without a filter, is a database.
pub(crate) fn dead_letter_table(
    plan: &Plan,
) -> Result<Option<Box<dyn DeadLetterTable>>, FatalError> {
    match plan.sinks.all() {
        [sink] => sink.factory.dead_letter_table(context(plan, 0)),
        _ => Ok(None),
    }
}

/// For each sink, what `--sink` calls it, and its target as it is known outside the sink.
pub(crate) fn named_targets(plan: &Plan) -> Result<Vec<(String, Target)>, FatalError> {
    let mut named: Vec<(String, Target)> = Vec::new();
    for (index, sink) in plan.sinks.all().iter().enumerate() {
        let names = sink.factory.names(&context(plan, index))?;
        let label = sink.id.clone().unwrap_or(names.label);
        let mut numbered = (1..).map(|number| set_key(&label, number));
        let free = numbered.find(|label| named.iter().all(|(taken, _)| taken != label));
        named.push((
            free.unwrap_or(label),
            Target::new(names.target, sink.id.as_deref()),
        ));
    }
    Ok(named)
}

/// What positions that are kept outside the sinks are saved with.
pub(crate) fn targets(plan: &Plan) -> Result<Targets, FatalError> {
    let each = named_targets(plan)?
        .into_iter()
        .map(|(_, target)| target)
        .collect();
    // Format version 1 saved the positions of a sink that discards as those of a list.
    let is_list =
        plan.sinks.single().is_none() || plan.sinks.capabilities().output == OutputKind::Discarded;
    Ok(Targets { each, is_list })
}

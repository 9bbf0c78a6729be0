//! Builds a sink of any kind, and of several sinks one.

use std::path::Path;

use offtake_core::{Delivery, FatalError, FileSettings, Plan, SinkSettings, Store, Target, Targets, Template};
use offtake_engine::{Branch, FanOut, PositionStore, Sink, Stop};
use offtake_file_sink::{Appended, Rolled, Stdout, TextSink};
use offtake_kafka::GroupOffsets;
use offtake_kafka_sink::TopicSink;
use offtake_local::Instance;
use offtake_messages::MessageTransform;
use offtake_sql_sink::{Postgres, Sqlite};

use crate::tables::{table_sink, with_table_sink};

/// Takes a sink once its type is known.
pub(crate) trait Taker {
    type Result;

    fn take<S: Sink + 'static>(self, sink: S) -> Result<Self::Result, FatalError>;
}

impl Taker for MessageTransform {
    type Result = Branch;

    fn take<S: Sink + 'static>(self, sink: S) -> Result<Branch, FatalError> {
        Ok(Branch::new(sink, self))
    }
}

pub(crate) struct Builder<'a> {
    pub plan: &'a Plan,
    pub instance: &'a Instance,
    /// Names this instance in leases.
    pub holder: &'a str,
    pub stop: &'a Stop,
    /// The sink's place among those that keep files of their own in the same folder, from 1.
    pub number: u32,
}

impl Builder<'_> {
    /// `group` is given if the pipeline joins it.
    pub fn build<T: Taker>(&self, group: Option<GroupOffsets>, taker: T) -> Result<T::Result, FatalError> {
        let Self { plan, instance, holder, stop, number } = *self;
        let topics = &plan.source.topics;
        match &plan.sink {
            SinkSettings::Postgres { url, table } => {
                let database = Postgres::new(&url.0, &plan.name)?.speaking_greenplum(table.is_greenplum);
                taker.take(table_sink(plan, database, table, holder))
            }
            SinkSettings::Sqlite { path, table } => taker.take(table_sink(plan, Sqlite::new(path), table, holder)),
            SinkSettings::File(file @ FileSettings { root, below_root, permissions, text, .. }) => {
                match rolled(plan, file, number) {
                    Some(writer) => taker.take(TextSink::new(writer, text, below_root, topics)),
                    None => taker.take(TextSink::new(
                        Appended::new(root, *permissions, instance, number),
                        text,
                        below_root,
                        topics,
                    )),
                }
            }
            SinkSettings::Kafka(settings) => taker.take(TopicSink::new(plan, settings, group, holder, stop)?),
            SinkSettings::Stdout(text) => {
                taker.take(TextSink::new(Stdout::default(), text, &Template(Vec::new()), topics))
            }
            SinkSettings::Several(branches) => taker.take(self.fan_out(branches)?),
        }
    }

    fn fan_out(&self, branches: &[offtake_core::Branch]) -> Result<FanOut, FatalError> {
        let build = |((plan, number), branch): ((Plan, u32), &offtake_core::Branch)| {
            Builder { plan: &plan, number, ..*self }.build(None, MessageTransform::new(&branch.shape)?)
        };
        let mut built: Vec<Branch> =
            leaf_plans(self.plan).into_iter().zip(branches).map(build).collect::<Result<_, _>>()?;
        if self.plan.store == Store::Sink && built.len() > 1 {
            built.iter_mut().zip(named_targets(self.plan)?).for_each(|(branch, (label, _))| branch.label = Some(label));
        }
        Ok(FanOut::new(built))
    }
}

/// `None` for files that are appended to. Under exactly-once delivery, the survey selects another `number` if need be.
pub(crate) fn rolled(plan: &Plan, file: &FileSettings, number: u32) -> Option<Rolled> {
    let mut writer = Rolled::new(file, file.roll?, &plan.name, plan.sink_id.as_deref());
    writer.select(number);
    Some(writer)
}

/// The stores that the sinks would have under exactly-once delivery.
pub(crate) fn stores_in_sinks(plan: &Plan, stop: &Stop) -> Result<Vec<Box<dyn PositionStore>>, FatalError> {
    let mut stores: Vec<Box<dyn PositionStore>> = Vec::new();
    for (plan, number) in leaf_plans(&Plan { delivery: Delivery::ExactlyOnce, ..plan.clone() }) {
        match &plan.sink {
            SinkSettings::File(file) => stores.extend(rolled(&plan, file, number).map(|store| Box::new(store) as _)),
            SinkSettings::Kafka(settings) => stores.push(Box::new(TopicSink::new(&plan, settings, None, "", stop)?)),
            sink => stores.extend(with_table_sink!(&plan, sink, "", |store| Box::new(store) as _)),
        }
    }
    Ok(stores)
}

/// For each sink, a plan of its own and its [`Builder::number`].
pub(crate) fn leaf_plans(plan: &Plan) -> Vec<(Plan, u32)> {
    let SinkSettings::Several(branches) = &plan.sink else { return vec![(plan.clone(), 1)] };
    let homes: Vec<_> = branches.iter().map(|branch| home(&branch.sink)).collect();
    let own = |(index, branch): (usize, &offtake_core::Branch)| {
        let neighbours = homes[..index].iter().filter(|home| **home == homes[index]).count();
        // Dead letters are the whole list's.
        let plan = Plan { dead_letters: None, sink: branch.sink.clone(), sink_id: branch.id.clone(), ..plan.clone() };
        (plan, neighbours as u32 + 1)
    };
    branches.iter().enumerate().map(own).collect()
}

/// For each sink, what `--sink` calls it, and its target as it is known outside the sink.
pub(crate) fn named_targets(plan: &Plan) -> Result<Vec<(String, Target)>, FatalError> {
    // So that a project's folder can be moved along with its data.
    let portable = |path: &Path| {
        plan.data_dir.parent().and_then(|home| path.strip_prefix(home).ok()).unwrap_or(path).display().to_string()
    };
    let mut named: Vec<(String, Target)> = Vec::new();
    let sinks = match &plan.sink {
        SinkSettings::Several(branches) => branches.iter().map(|branch| (&branch.sink, &branch.id)).collect(),
        single => vec![(single, &plan.sink_id)],
    };
    for (sink, id) in sinks {
        let mut label = sink.default_id();
        let name = match sink {
            SinkSettings::Postgres { url, .. } => {
                format!("table {label} of database {}", Postgres::new(&url.0, &plan.name)?.database_name())
            }
            SinkSettings::Sqlite { path, .. } => format!("table {label} in {}", portable(path)),
            SinkSettings::File(file) => {
                label = portable(&file.path());
                format!("path {}", portable(&file.root.join(file.below_root.to_string())))
            }
            SinkSettings::Kafka(_) => format!("topic {label}"),
            SinkSettings::Stdout(_) | SinkSettings::Several(_) => label.clone(),
        };
        let label = id.clone().unwrap_or(label);
        let mut labels = (1..).map(|number| offtake_core::set_key(&label, number));
        let free = labels.find(|label| named.iter().all(|(taken, _)| taken != label));
        named.push((free.unwrap_or(label), Target::new(name, id.as_deref())));
    }
    Ok(named)
}

/// What positions that are kept outside the sinks are saved with.
pub(crate) fn targets(plan: &Plan) -> Result<Targets, FatalError> {
    let mut each: Vec<_> = named_targets(plan)?.into_iter().map(|(_, target)| target).collect();
    each.extend(each.is_empty().then(|| Target::new(plan.sink.default_id(), None)));
    Ok(Targets { each, is_list: matches!(plan.sink, SinkSettings::Several(_)) })
}

/// Equal for sinks that keep files of their own in the same folder.
fn home(sink: &SinkSettings) -> Option<&Path> {
    match sink {
        SinkSettings::File(FileSettings { root, roll: Some(_), .. }) => Some(root),
        // Their files are in `data_dir`.
        SinkSettings::File(_) => Some(Path::new("")),
        _ => None,
    }
}

//! Builds a sink of any kind, and of several sinks one.

use std::path::Path;

use offtake_engine::{Branch, FanOut, Sink, Stop};
use offtake_files::{Appended, Instance, Rolled, Stdout, TextSink};
use offtake_kafka::{GroupOffsets, TopicSink};
use offtake_messages::MessageShaper;
use offtake_model::{Failure, FileSettings, Plan, SinkSettings, Template};
use offtake_tables::{Postgres, Sqlite};

use crate::tables::table_sink;

/// Takes a sink once its type is known.
pub(crate) trait Taker {
    type Result;

    /// `target` is what positions kept outside the sink are saved with.
    fn take<S: Sink + 'static>(self, sink: S, target: &str) -> Result<Self::Result, Failure>;
}

impl Taker for MessageShaper {
    type Result = Branch;

    fn take<S: Sink + 'static>(self, sink: S, _target: &str) -> Result<Branch, Failure> {
        Ok(Branch::new(sink, self))
    }
}

pub(crate) struct Builder<'a> {
    pub plan: &'a Plan,
    pub instance: &'a Instance,
    /// Names this instance in leases.
    pub holder: &'a str,
    pub stop: &'a Stop,
    /// Tells the sink's state from that of others which keep theirs in the same place.
    pub suffix: &'a str,
}

impl Builder<'_> {
    /// `group` is given if the source is its member.
    pub fn build<T: Taker>(
        &self,
        sink: &SinkSettings,
        group: Option<GroupOffsets>,
        taker: T,
    ) -> Result<T::Result, Failure> {
        let Self { plan, instance, holder, stop, suffix } = *self;
        let topics = &plan.source.topics;
        // So that a project's folder can be moved along with its data.
        let portable = |path: &Path| {
            plan.data_dir.parent().and_then(|home| path.strip_prefix(home).ok()).unwrap_or(path).display().to_string()
        };
        match sink {
            SinkSettings::Postgres { url, table } => {
                let database = Postgres::new(&url.0, &plan.name)?.speaking_greenplum(table.is_greenplum);
                let target = format!("table {} of database {}", table.names(), database.database_name());
                taker.take(table_sink(plan, database, table, holder), &target)
            }
            SinkSettings::Sqlite { path, table } => taker.take(
                table_sink(plan, Sqlite::new(path), table, holder),
                &format!("table {} in {}", table.names(), portable(path)),
            ),
            SinkSettings::File(file @ FileSettings { root, below_root, roll, permissions, text }) => {
                let target = &format!("path {}", portable(&root.join(below_root.to_string())));
                match *roll {
                    Some(roll) => {
                        taker.take(TextSink::new(Rolled::new(file, roll, &plan.name), text, below_root, topics), target)
                    }
                    None => {
                        let writer = Appended::new(root, *permissions, instance, suffix);
                        taker.take(TextSink::new(writer, text, below_root, topics), target)
                    }
                }
            }
            SinkSettings::Kafka(settings) => {
                taker.take(TopicSink::new(plan, settings, group, holder, stop)?, &format!("topic {}", settings.topic))
            }
            SinkSettings::Stdout(text) => {
                taker.take(TextSink::new(Stdout::default(), text, &Template(Vec::new()), topics), "stdout")
            }
            // One target whatever the list holds, so that editing it keeps the positions.
            SinkSettings::Several(branches) => taker.take(self.fan_out(branches)?, "a list of sinks"),
        }
    }

    fn fan_out(&self, branches: &[offtake_model::Branch]) -> Result<FanOut, Failure> {
        let build = |((plan, suffix), branch): ((Plan, String), &offtake_model::Branch)| {
            Builder { plan: &plan, suffix: &suffix, ..*self }.build(
                &branch.sink,
                None,
                MessageShaper::new(&branch.shape)?,
            )
        };
        branch_plans(self.plan, branches)
            .into_iter()
            .zip(branches)
            .map(build)
            .collect::<Result<_, _>>()
            .map(FanOut::new)
    }
}

/// For each of several sinks, a plan of its own and its [`Builder::suffix`].
pub(crate) fn branch_plans(plan: &Plan, branches: &[offtake_model::Branch]) -> Vec<(Plan, String)> {
    let homes: Vec<_> = branches.iter().map(|branch| home(&branch.sink)).collect();
    let own = |(index, branch): (usize, &offtake_model::Branch)| {
        let neighbours = homes[..index].iter().filter(|home| **home == homes[index]).count();
        let suffix = if neighbours == 0 { String::new() } else { format!("#{}", neighbours + 1) };
        // Dead letters are the whole list's.
        (
            Plan {
                name: format!("{}{suffix}", plan.name),
                dead_letters: None,
                sink: branch.sink.clone(),
                ..plan.clone()
            },
            suffix,
        )
    };
    branches.iter().enumerate().map(own).collect()
}

/// Equal for sinks that would keep their state in the same place.
fn home(sink: &SinkSettings) -> String {
    match sink {
        SinkSettings::Postgres { url, .. } => {
            Postgres::new(&url.0, "").map(|database| database.database_name().to_owned()).unwrap_or_default()
        }
        SinkSettings::Sqlite { path, .. } | SinkSettings::File(FileSettings { root: path, roll: Some(_), .. }) => {
            path.display().to_string()
        }
        // A cluster has many spellings.
        SinkSettings::Kafka(_) => "/kafka".into(),
        SinkSettings::File(_) => "/appended".into(),
        SinkSettings::Stdout(_) | SinkSettings::Several(_) => "/nowhere".into(),
    }
}

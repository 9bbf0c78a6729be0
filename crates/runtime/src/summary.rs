//! A pipeline's plan, for people and for scripts. It holds no secret.

use offtake_core::text::printable;
use offtake_core::*;
use offtake_sql_sink::Postgres;
use serde::Serialize;

use crate::Pipeline;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanSummary {
    pub name: String,
    pub strategy: &'static str,
    pub delivery: &'static str,
    pub positions: &'static str,
    /// The group whose offsets are read and written.
    pub group: Option<String>,
    /// Whether instances with that group share the partitions.
    pub joins_group: bool,
    pub source: String,
    pub sink: String,
    pub on_error: &'static str,
    pub dead_letters: Option<String>,
}

pub(crate) fn describe(sink: &SinkSettings, pipeline: &str) -> String {
    match sink {
        SinkSettings::Postgres { url, table } => {
            let address = Postgres::new(&url.0, pipeline).map(|database| format!(" at {}", database.address()));
            format!("table {} in PostgreSQL{}", table.names(), address.unwrap_or_default())
        }
        SinkSettings::Sqlite { path, table } => format!("table {} in SQLite at {}", table.names(), path.display()),
        SinkSettings::File(FileSettings { root, below_root, roll, text, .. }) => {
            let path: std::path::PathBuf =
                root.join(below_root.to_string().replace("{rendered}", "...")).components().collect();
            match roll {
                Some(Roll { bytes, every }) => format!(
                    "{} files in {}, rolled at {} or after {every:?}",
                    text.encoding,
                    path.display(),
                    text::counted(*bytes, "byte")
                ),
                None => format!("{} appended to {}", text.encoding, path.display()),
            }
        }
        SinkSettings::Kafka(sink) => {
            format!("topic {} in Kafka at {}", sink.topic, sink.producer.brokers.join(","))
        }
        SinkSettings::Stdout(text) => format!("{} on stdout", text.encoding),
        SinkSettings::Several(branches) if branches.is_empty() => "nothing".into(),
        SinkSettings::Several(branches) => {
            branches.iter().map(|branch| describe(&branch.sink, pipeline)).collect::<Vec<_>>().join("; ")
        }
    }
}

impl Pipeline {
    pub fn summary(&self) -> PlanSummary {
        let plan = &self.plan;
        let entry = |entry: &TopicEntry| {
            entry.name.written().to_owned()
                + &entry.partitions.as_ref().map(|listed| format!("{listed:?}")).unwrap_or_default()
        };
        let topics: Vec<_> = plan.source.topics.0.iter().map(entry).collect();
        let dead_letters =
            plan.dead_letters.as_ref().filter(|_| plan.errors.keeps_letters()).map(|place| match place {
                DeadLetters::Table(name) => format!("table {name}"),
                DeadLetters::Topic(name) => format!("topic {name}"),
                DeadLetters::File(path) => path.display().to_string(),
            });
        PlanSummary {
            name: plan.name.clone(),
            strategy: plan.source.strategy.word(),
            delivery: plan.delivery.word(),
            positions: plan.store.word(),
            group: plan.source.group.clone(),
            joins_group: plan.source.joins_group,
            source: match (&plan.source.files, plan.broker.as_ref().filter(|_| plan.source.brokers == [EMBEDDED])) {
                (Some(pattern), _) => format!("lines of {pattern}"),
                (_, Some(broker)) => {
                    format!("{} from the built-in broker in {}", topics.join(", "), broker.data_dir.display())
                }
                _ => format!("{} from Kafka at {}", topics.join(", "), plan.source.brokers.join(",")),
            },
            sink: describe(&plan.sink, &plan.name),
            on_error: plan.errors.on_error.word(),
            dead_letters,
        }
    }
}

impl PlanSummary {
    /// The plan as labelled lines that are safe to print.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let sharing = match &self.group {
            Some(group) if self.joins_group => format!("shared within group {group}"),
            Some(group) => format!("not shared; group {group} only names offsets"),
            None => "no group".to_owned(),
        };
        let bad_records =
            self.dead_letters.as_ref().map_or(self.on_error.to_owned(), |place| format!("dead letters in {place}"));
        let lines = [
            ("reads", self.source.clone()),
            ("strategy", format!("{}, {sharing}", self.strategy)),
            ("writes", self.sink.clone()),
            ("delivery", format!("{}, positions: {}", self.delivery, self.positions)),
            ("bad records", bad_records),
        ];
        lines.into_iter().map(|(label, line)| (label, printable(&line))).collect()
    }
}

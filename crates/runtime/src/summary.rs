//! A pipeline's plan, for people and for scripts. It holds no secret.

use offtake_core::text::printable;
use offtake_core::*;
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
    /// Who fetches: `native` or `librdkafka`. `None` for a file source.
    pub client: Option<&'static str>,
    /// Why that is librdkafka.
    pub client_reason: Option<String>,
    pub sink: String,
    pub on_error: &'static str,
    pub dead_letters: Option<String>,
}

impl Pipeline {
    pub fn summary(&self) -> PlanSummary {
        let plan = &self.plan;
        let entry = |entry: &TopicEntry| {
            entry.name.written().to_owned()
                + &entry
                    .partitions
                    .as_ref()
                    .map(|listed| format!("{listed:?}"))
                    .unwrap_or_default()
        };
        let topics: Vec<_> = plan.source.topics.entries.iter().map(entry).collect();
        let dead_letters = plan
            .dead_letters
            .as_ref()
            .filter(|_| plan.errors.keeps_letters())
            .map(|place| match place {
                DeadLetters::Table(name) => format!("table {name}"),
                DeadLetters::Topic(name) => format!("topic {name}"),
                DeadLetters::File(path) => path.display().to_string(),
            });
        let sinks: Vec<_> = plan
            .sinks
            .all()
            .iter()
            .map(|sink| sink.factory.describe(&plan.name))
            .collect();
        let client_reason =
            offtake_kafka::reason_for_librdkafka(&plan.source).filter(|_| plan.source.is_kafka());
        let client = match client_reason {
            Some(_) => KafkaClient::Librdkafka,
            None => KafkaClient::Native,
        };
        PlanSummary {
            client: plan.source.is_kafka().then_some(client.word()),
            client_reason,
            name: plan.name.clone(),
            strategy: plan.source.strategy.word(),
            delivery: plan.delivery.word(),
            positions: plan.store.word(),
            group: plan.source.group.clone(),
            joins_group: plan.source.joins_group,
            source: match (
                &plan.source.files,
                plan.broker
                    .as_ref()
                    .filter(|_| plan.source.brokers == [EMBEDDED]),
            ) {
                (Some(files), _) => format!("lines of {}", files.pattern),
                (_, Some(broker)) => {
                    format!(
                        "{} from the built-in broker in {}",
                        topics.join(", "),
                        broker.data_dir.display()
                    )
                }
                _ => format!(
                    "{} from Kafka at {}",
                    topics.join(", "),
                    plan.source.brokers.join(",")
                ),
            },
            sink: sinks.join("; "),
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
        let bad_records = self
            .dead_letters
            .as_ref()
            .map_or(self.on_error.to_owned(), |place| {
                format!("dead letters in {place}")
            });
        let lines = [
            ("reads", self.source.clone()),
            ("strategy", format!("{}, {sharing}", self.strategy)),
            ("writes", self.sink.clone()),
            (
                "delivery",
                format!("{}, positions: {}", self.delivery, self.positions),
            ),
            ("bad records", bad_records),
        ];
        let client = self.client_reason.as_ref();
        lines
            .into_iter()
            .chain(client.map(|why| ("client", format!("librdkafka, since {why}"))))
            .map(|(label, line)| (label, printable(&line)))
            .collect()
    }
}

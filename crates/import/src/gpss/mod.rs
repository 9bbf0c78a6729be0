//! Imports Greenplum Streaming Server's load files, versions 1 to 3. A job becomes one pipeline
//! with a table sink.

mod content;
mod job;
pub mod options;
mod sql;
mod target;
mod variables;

use std::ops::RangeInclusive;

use offtake_config::Diagnostic;

use self::content::Inputs;
use self::job::LoadJob;
pub use self::variables::hide as hide_variables;
use crate::context::{ImportContext, pipeline_name};
use crate::document::Map;
use crate::imported::Imported;
use crate::reporter::{Reporter, read_all};
use crate::section::{self, ConfigItem};
use crate::span::Spanned;

const MAX_PARTITIONS: u64 = 20_000;
const DEFAULT_INTERVAL_MS: u64 = 5000;
/// librdkafka's words for `auto.offset.reset`, each with its `start`.
const OFFSET_RESETS: [(&str, &str); 6] = [
    ("earliest", "earliest"),
    ("smallest", "earliest"),
    ("beginning", "earliest"),
    ("latest", "latest"),
    ("largest", "latest"),
    ("end", "latest"),
];

pub fn import(text: &str, context: &ImportContext<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let text = offtake_config::with_plain_line_ends(text);
    let reporter = Reporter::default();
    reporter.add_file(context.path, &text);
    let pipeline = section::parse(&hide_variables(&text), &reporter).and_then(|mut root| {
        variables::fill(&mut root, context.parameters, &reporter)?;
        pipeline(&LoadJob::read(ConfigItem::root(&reporter, &root))?, context)
    });
    Imported::new("GPSS", pipeline, reporter)
}

fn pipeline(job: &LoadJob<'_>, context: &ImportContext<'_>) -> Option<Map> {
    let topic = job
        .require("TOPIC")
        .and_then(|item| item.topic_name("`orders`"));
    let consumer = ConsumerProperties::read(job);
    let brokers = job.require("BROKERS").and_then(ConfigItem::text);
    let partitions = job.get(&["PARTITIONS"]).and_then(partitions);
    let fallback = job
        .get(&["FALLBACK_OFFSET"])
        .and_then(|item| item.one_of(&[("earliest", "skip"), ("latest", "latest")]));
    let inputs = Inputs::read(job, context)?;
    let targets = read_all(&job.outputs, |output| target::read(output, job, &inputs))?;
    let names: Vec<_> = targets.iter().map(|target| target.name.as_str()).collect();
    let tables = match &targets[..] {
        [only] => only.settings.value.clone(),
        several => Map::of(
            "tables",
            several
                .iter()
                .map(|target| target.settings.clone())
                .collect::<Vec<_>>(),
        ),
    };
    let topic = topic?;
    let name = pipeline_name(&format!("{}-to-{}", topic.value, names.join("+")));
    let entry = Map::of("name", topic).with_some("partitions", partitions);
    let source = Map::of("kind", "kafka")
        .with("brokers", brokers?)
        .with("topics", vec![entry])
        .with_some("group", consumer.group.clone())
        .with_some("start", consumer.start.clone())
        .with_some("on_gap", fallback)
        .with_some("isolation", consumer.isolation.clone())
        .with_some("properties", consumer.properties.clone().non_empty());
    // GPSS hands Greenplum lines, not records, and Greenplum sets each bad one aside by itself.
    let has_lines = job
        .value
        .as_ref()
        .is_some_and(|value| ["csv", "delimited", "jsonl"].contains(&value.format.value));
    let rejects_lines = has_lines && error_limit(job).is_some();
    if rejects_lines {
        job.top.reporter.note_correction(
            "under ERROR_LIMIT, the good lines of a record now land though it has a bad one",
        );
    }
    let sink = Map::of("kind", "postgres")
        .with_some("url", url(job))
        .with_some(
            "work_schema",
            job.text(&["SCHEMA", "work_schema"])
                .map(|name| name.map(|name| sql::name(&name))),
        )
        .and(tables)
        .with_some("on_bad_line", rejects_lines.then_some("reject-line"))
        .and(hooks(job));
    Some(
        Map::of("name", name)
            .with_comment(
                "As in GPSS, a job with the same topic and table goes on from the same positions.",
            )
            .with("source", source)
            .and(inputs.formats)
            .with("sink", sink)
            .and(consumer.delivery(job))
            .with("batch", batch(job))
            .and(bad_records(job)),
    )
}

/// What `PROPERTIES` says.
#[derive(Default)]
struct ConsumerProperties {
    group: Option<Spanned<String>>,
    auto_commit: bool,
    start: Option<Spanned<&'static str>>,
    isolation: Option<Spanned<String>>,
    properties: Map,
}

impl ConsumerProperties {
    fn read(job: &LoadJob<'_>) -> Self {
        let mut consumer = Self {
            auto_commit: true,
            ..Self::default()
        };
        for entry in job
            .get(&["PROPERTIES", "rdkafka_prop"])
            .and_then(ConfigItem::entries)
            .unwrap_or_default()
        {
            match entry.name {
                "group.id" => consumer.group = entry.text(),
                "isolation.level" => consumer.isolation = entry.text(),
                "enable.auto.commit" => consumer.auto_commit = entry.flag().unwrap_or(true),
                "auto.offset.reset" => consumer.start = entry.one_of(&OFFSET_RESETS),
                name => {
                    if let Some(value) = entry.text() {
                        consumer.properties.set(name, value);
                    }
                }
            }
        }
        consumer
    }

    fn delivery(&self, job: &LoadJob<'_>) -> Map {
        let words = [
            ("strong", "exactly-once"),
            ("at-least", "at-least-once"),
            ("at-most", "at-most-once"),
            ("none", "none"),
            ("exactly", "exactly-once"),
            ("atleast", "at-least-once"),
        ];
        let wanted = job
            .text(&["CONSISTENCY"])
            .and_then(|_| job.get(&["CONSISTENCY"])?.one_of(&words));
        match wanted.filter(|wanted| wanted.value != "exactly-once") {
            Some(_) if self.group.is_none() => Map::of("delivery", "exactly-once").with_comment(
                "Without a `group.id`, GPSS keeps its offsets in the database, whatever \
                 CONSISTENCY says.",
            ),
            Some(wanted) => {
                let store = if wanted.value == "none" && !self.auto_commit {
                    "none"
                } else {
                    "broker"
                };
                Map::of("delivery", wanted).with("positions", store)
            }
            None => Map::of("delivery", "exactly-once"),
        }
    }
}

/// `(2, 5...7, 10)`.
fn partitions(item: ConfigItem<'_>) -> Option<Spanned<Vec<u64>>> {
    let listed = item.texts()?.value.join(",");
    let listed = listed.trim().trim_start_matches('(').trim_end_matches(')');
    let ranges: Option<Vec<_>> = listed.split(',').map(partition_range).collect();
    match ranges {
        Some(ranges)
            if ranges
                .iter()
                .map(|range| range.end() - range.start() + 1)
                .sum::<u64>()
                <= MAX_PARTITIONS =>
        {
            Some(Spanned::new(
                ranges.into_iter().flatten().collect(),
                item.span,
            ))
        }
        _ => item.fail_expecting(
            "partition numbers below 20,000, or ranges of them",
            "`(2, 5...7, 10)`",
        ),
    }
}

fn partition_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once("...").unwrap_or((text, text));
    let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (!range.is_empty() && *range.end() < MAX_PARTITIONS).then_some(range)
}

/// `None` leaves it all to the `PG*` variables.
fn url(job: &LoadJob<'_>) -> Option<Spanned<String>> {
    // It is only checked here, and passed on as it is written.
    if let Some(port) = job.get(&["PORT"]) {
        port.parsed("a port's number", "`5432`", |text| text.parse::<u16>().ok());
    }
    let keys = [
        ("host", "HOST"),
        ("port", "PORT"),
        ("dbname", "DATABASE"),
        ("user", "USER"),
        ("password", "PASSWORD"),
    ];
    let mut pairs = Vec::new();
    let mut first_span = None;
    for (key, option) in keys {
        let Some(Spanned { value, span }) = job.text(&[option]) else {
            continue;
        };
        if key == "password" && value.starts_with("SHADOW:") {
            let remedy = "remove it, and set PGPASSWORD or use ~/.pgpass";
            job.top
                .reporter
                .error(span, "only GPSS can read a shadowed password", remedy);
        }
        first_span.get_or_insert(span);
        pairs.push(format!("{key}={}", connection_value(&value)));
    }
    Some(Spanned::new(pairs.join(" "), first_span?))
}

/// As libpq's `key=value` form quotes it.
fn connection_value(value: &str) -> String {
    let is_plain = value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
    if is_plain {
        value.to_owned()
    } else {
        format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
    }
}

fn hooks(job: &LoadJob<'_>) -> Map {
    let every = job
        .number(&["BATCH_INTERVAL", "window_size"])
        .filter(|every| every.value > 0);
    let mut after_batch = job.text(&["POST_BATCH_SQL", "window_statement"]);
    if let Some(Spanned { span, .. }) = after_batch
        && every.is_none()
    {
        after_batch = None;
        job.top.reporter.warn_ignored(
            span,
            "the SQL for after a batch",
            "as in GPSS, it needs a BATCH_INTERVAL or `window_size` above 0",
        );
    }
    Map::default()
        .with_some("before", job.text(&["PREPARE_SQL", "prepare_statement"]))
        .with_some("after_batch", after_batch.clone())
        .with_some("after_batch_every", after_batch.and(every))
        .with_some("after", job.text(&["TEARDOWN_SQL", "teardown_statement"]))
}

fn batch(job: &LoadJob<'_>) -> Map {
    let above_zero = |names| job.number(names).filter(|number| number.value > 0);
    let interval = above_zero(&["MINIMAL_INTERVAL", "interval_ms"])
        .unwrap_or(Spanned::new(DEFAULT_INTERVAL_MS, job.top.span));
    Map::default()
        .with_some("records", above_zero(&["MAX_ROW", "max_count"]))
        .with("wait", interval.map(|millis| format!("{millis}ms")))
}

fn error_limit(job: &LoadJob<'_>) -> Option<Spanned<String>> {
    job.text(&["ERROR_LIMIT"])
        .filter(|limit| limit.value.trim() != "0")
}

fn bad_records(job: &LoadJob<'_>) -> Map {
    let limit = error_limit(job);
    let flags = ["SAVE_FAILING_BATCH", "RECOVER_FAILING_BATCH"]
        .map(|name| job.get(&[name]).and_then(ConfigItem::flag));
    let action = |is_dead_letter| {
        if is_dead_letter {
            "dead-letter"
        } else {
            "stop"
        }
    };
    Map::of("on_error", action(limit.is_some()))
        .with_comment(
            "For a record that cannot be parsed. Dead letters are in the table \
             offtake_dead_letters.",
        )
        .with_some(
            "error_limit",
            limit.map(|limit| Map::of("per_batch", limit).with("in_a_row", "none")),
        )
        .with("on_refused", action(flags.contains(&Some(true))))
        .with_comment("For a row whose expression or constraint fails.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_whose_rows_change_is_told_of_a_correction() {
        let corrections = |input: &str, output: &str| {
            let value = "SOURCE: {BROKERS: k, TOPIC: t}, COLUMNS: [{NAME: j, TYPE: json}]";
            let job =
                format!("KAFKA: {{INPUT: {{{value}, {input}}}, OUTPUT: {{TABLE: t, {output}}}}}");
            import(&job, &ImportContext::default())
                .unwrap()
                .corrections
                .len()
        };
        let (expanding, merge) = (
            "MAPPING: {a: json_array_elements(j)}",
            "MODE: merge, MATCH_COLUMNS: [a]",
        );
        assert_eq!(corrections("FORMAT: json, ERROR_LIMIT: 5", expanding), 0);
        assert_eq!(corrections("FORMAT: csv", merge), 0);
        assert_eq!(corrections("FORMAT: csv, ERROR_LIMIT: 5", merge), 1);
        assert_eq!(
            corrections("FORMAT: json", &format!("{merge}, {expanding}")),
            1
        );
    }
}

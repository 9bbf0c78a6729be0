//! Greenplum Streaming Server's load files, versions 1 to 3.

mod content;
mod job;
pub mod options;
mod sql;
mod target;
mod variables;

use offtake_config::Diagnostic;
use offtake_core::is_legal_topic_name;

use self::content::Inputs;
use self::job::Job;
pub use self::variables::hide as hide_variables;
use crate::document::{Map, Placed};
use crate::report::{Imported, Report};
use crate::section::{self, Item};
use crate::{Context, pipeline_name};

const MAX_PARTITIONS: u64 = 20_000;
const DEFAULT_INTERVAL_MS: u64 = 5000;

pub fn import(text: &str, context: &Context<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let (text, report) = (offtake_config::with_plain_line_ends(text), Report::default());
    report.add_file(context.path, &text);
    let pipeline = section::parse(&hide_variables(&text), &report).and_then(|mut root| {
        variables::fill(&mut root, context.parameters, &report)?;
        pipeline(&Job::read(Item::root(&report, &root))?, context)
    });
    report.finish("GPSS", pipeline)
}

fn pipeline(job: &Job<'_>, context: &Context<'_>) -> Option<Map> {
    let topic = job.require(&["TOPIC"]).and_then(|item| {
        item.parsed("a topic's name", "`orders`", |name| is_legal_topic_name(name).then(|| name.to_owned()))
    });
    let (consumer, brokers) = (Consumer::read(job), job.require(&["BROKERS"]).and_then(Item::text));
    let partitions = job.get(&["PARTITIONS"]).and_then(partitions);
    let fallback =
        job.get(&["FALLBACK_OFFSET"]).and_then(|item| item.one_of(&[("earliest", "skip"), ("latest", "latest")]));
    let inputs = Inputs::read(job, context)?;
    let targets: Vec<_> = job.outputs.iter().map(|output| target::read(output, job, &inputs)).collect();
    let (names, mut targets): (Vec<_>, Vec<_>) = targets.into_iter().collect::<Option<_>>()?;
    let tables = if targets.len() == 1 { targets.pop()?.0 } else { Map::of("tables", targets) };
    let topic = topic?;
    let name = pipeline_name(&format!("{}-to-{}", topic.0, names.join("+")));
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
    let has_lines = job.value.as_ref().is_some_and(|value| ["csv", "delimited", "jsonl"].contains(&value.format.0));
    let rejects_lines = has_lines && error_limit(job).is_some();
    if rejects_lines {
        job.top.report.corrected("under ERROR_LIMIT, the good lines of a record now land though it has a bad one");
    }
    let sink = Map::of("kind", "postgres")
        .with_some("url", url(job))
        .with_some("work_schema", job.text(&["SCHEMA", "work_schema"]).map(|name| name.map(|name| sql::name(&name))))
        .and(tables)
        .with_some("on_bad_line", rejects_lines.then_some("reject-line"))
        .and(hooks(job));
    Some(
        Map::of("name", name)
            .because("As in GPSS, a job with the same topic and table goes on from the same positions.")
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
struct Consumer {
    group: Option<Placed<String>>,
    commits_by_itself: bool,
    start: Option<Placed<&'static str>>,
    isolation: Option<Placed<String>>,
    properties: Map,
}

impl Consumer {
    fn read(job: &Job<'_>) -> Self {
        let mut consumer = Self { commits_by_itself: true, ..Self::default() };
        for entry in job.get(&["PROPERTIES", "rdkafka_prop"]).and_then(Item::entries).unwrap_or_default() {
            match entry.name {
                "group.id" => consumer.group = entry.text(),
                "isolation.level" => consumer.isolation = entry.text(),
                "enable.auto.commit" => consumer.commits_by_itself = entry.flag().unwrap_or(true),
                "auto.offset.reset" => {
                    let [earliest, latest] = ["earliest", "latest"];
                    let words = [
                        (earliest, earliest),
                        ("smallest", earliest),
                        ("beginning", earliest),
                        (latest, latest),
                        ("largest", latest),
                        ("end", latest),
                    ];
                    consumer.start = entry.one_of(&words);
                }
                name => entry.text().into_iter().for_each(|value| consumer.properties.set(name, value)),
            }
        }
        consumer
    }

    fn delivery(&self, job: &Job<'_>) -> Map {
        let words = [
            ("strong", "exactly-once"),
            ("at-least", "at-least-once"),
            ("at-most", "at-most-once"),
            ("none", "none"),
            ("exactly", "exactly-once"),
            ("atleast", "at-least-once"),
        ];
        let wanted = job.text(&["CONSISTENCY"]).and_then(|_| job.get(&["CONSISTENCY"])?.one_of(&words));
        match wanted.filter(|wanted| wanted.0 != "exactly-once") {
            Some(_) if self.group.is_none() => Map::of("delivery", "exactly-once")
                .because("Without a `group.id`, GPSS keeps its offsets in the database, whatever CONSISTENCY says."),
            Some(wanted) => {
                let store = if wanted.0 == "none" && !self.commits_by_itself { "none" } else { "broker" };
                Map::of("delivery", wanted).with("positions", store)
            }
            None => Map::of("delivery", "exactly-once"),
        }
    }
}

/// `(2, 5...7, 10)`.
fn partitions(item: Item<'_>) -> Option<Placed<Vec<u64>>> {
    let range = |text: &str| {
        let (first, last) = text.split_once("...").unwrap_or((text, text));
        let [first, last] = [first, last].map(|number| number.trim().parse::<u64>().ok());
        Some(first?..=last?).filter(|range| !range.is_empty() && *range.end() < MAX_PARTITIONS)
    };
    let listed = item.texts()?.0.join(",");
    let ranges: Option<Vec<_>> =
        listed.trim().trim_start_matches('(').trim_end_matches(')').split(',').map(range).collect();
    let ranges = ranges
        .filter(|ranges| ranges.iter().map(|range| range.end() - range.start() + 1).sum::<u64>() <= MAX_PARTITIONS);
    let ranges =
        ranges.or_else(|| item.misfit("partition numbers below 20,000, or ranges of them", "`(2, 5...7, 10)`"))?;
    Some(Placed(ranges.into_iter().flatten().collect(), item.at))
}

/// `None` leaves it all to the `PG*` variables.
fn url(job: &Job<'_>) -> Option<Placed<String>> {
    job.get(&["PORT"])
        .into_iter()
        .for_each(|port| _ = port.parsed("a port's number", "`5432`", |text| text.parse::<u16>().ok()));
    let keys = [("host", "HOST"), ("port", "PORT"), ("dbname", "DATABASE"), ("user", "USER"), ("password", "PASSWORD")];
    let given: Vec<_> = keys.into_iter().filter_map(|(key, option)| Some((key, job.text(&[option])?))).collect();
    if let Some((_, Placed(_, at))) =
        given.iter().find(|(key, value)| *key == "password" && value.0.starts_with("SHADOW:"))
    {
        job.top.report.error(
            *at,
            "only GPSS can read a shadowed password",
            "remove it, and set PGPASSWORD or use ~/.pgpass",
        );
    }
    let pair = |(key, Placed(value, _)): &(&str, Placed<String>)| {
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
        if is_plain {
            format!("{key}={value}")
        } else {
            format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
        }
    };
    Some(Placed(given.iter().map(pair).collect::<Vec<_>>().join(" "), given.first()?.1.1))
}

fn hooks(job: &Job<'_>) -> Map {
    let every = job.number(&["BATCH_INTERVAL", "window_size"]).filter(|every| every.0 > 0);
    let mut after_batch = job.text(&["POST_BATCH_SQL", "window_statement"]);
    if let Some(Placed(_, at)) = after_batch.take_if(|_| every.is_none()) {
        job.top.report.idle(
            at,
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

fn batch(job: &Job<'_>) -> Map {
    let above_zero = |names| job.number(names).filter(|number| number.0 > 0);
    let interval = above_zero(&["MINIMAL_INTERVAL", "interval_ms"]).unwrap_or(Placed(DEFAULT_INTERVAL_MS, job.top.at));
    Map::default()
        .with_some("records", above_zero(&["MAX_ROW", "max_count"]))
        .with("wait", interval.map(|millis| format!("{millis}ms")))
}

fn error_limit(job: &Job<'_>) -> Option<Placed<String>> {
    job.text(&["ERROR_LIMIT"]).filter(|limit| limit.0.trim() != "0")
}

fn bad_records(job: &Job<'_>) -> Map {
    let limit = error_limit(job);
    let flags = ["SAVE_FAILING_BATCH", "RECOVER_FAILING_BATCH"].map(|name| job.get(&[name]).and_then(Item::flag));
    let action = |is_set_aside| if is_set_aside { "dead-letter" } else { "stop" };
    Map::of("on_error", action(limit.is_some()))
        .because("For a record that cannot be parsed. Dead letters are in the table offtake_dead_letters.")
        .with_some("error_limit", limit.map(|limit| Map::of("per_batch", limit).with("in_a_row", "none")))
        .with("on_refused", action(flags.contains(&Some(true))))
        .because("For a row whose expression or constraint fails.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_whose_rows_change_is_told_of_a_correction() {
        let corrections = |input: &str, output: &str| {
            let value = "SOURCE: {BROKERS: k, TOPIC: t}, COLUMNS: [{NAME: j, TYPE: json}]";
            let job = format!("KAFKA: {{INPUT: {{{value}, {input}}}, OUTPUT: {{TABLE: t, {output}}}}}");
            import(&job, &Context::default()).unwrap().corrections.len()
        };
        let (expanding, merge) = ("MAPPING: {a: json_array_elements(j)}", "MODE: merge, MATCH_COLUMNS: [a]");
        assert_eq!(corrections("FORMAT: json, ERROR_LIMIT: 5", expanding), 0);
        assert_eq!(corrections("FORMAT: csv", merge), 0);
        assert_eq!(corrections("FORMAT: csv, ERROR_LIMIT: 5", merge), 1);
        assert_eq!(corrections("FORMAT: json", &format!("{merge}, {expanding}")), 1);
    }
}

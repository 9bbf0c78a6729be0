//! A file's pipelines, and the keys at the top of each.

use std::path::PathBuf;
use std::time::Duration;

use offtake_core::*;
use offtake_sink::DeadLetterPlace;

use crate::delivery::RequestedDelivery;
use crate::plan::{Plan, Sinks};
use crate::reader::{Item, Reader, Section};
use crate::yaml::Node;
use crate::{broker, sink, sinks, source};

const KEYS: [&str; 21] = [
    "name",
    "source",
    "sink",
    "sinks",
    "message",
    "worker_queues",
    "format",
    "key_format",
    "delivery",
    "positions",
    "resume",
    "batch",
    "memory",
    "workers",
    "on_error",
    "on_refused",
    "error_limit",
    "dead_letters",
    "data_dir",
    "process",
    "order",
];
pub const MAX_NAME_BYTES: usize = 64;
const DEFAULT_BATCH_WAIT: Duration = Duration::from_millis(25);
const DEFAULT_ERRORS_IN_A_ROW: u64 = 1000;

pub(crate) fn read_file<'a>(reader: &'a Reader<'a>, root: &'a Node) -> Option<Vec<Plan>> {
    let root = reader.root(root);
    let default_data_dir = reader.folder.join("offtake-data");
    if !root.entries()?.iter().any(|(key, _)| *key == "pipelines") {
        let section = root.section(&[&KEYS[..], &["broker"]].concat())?;
        let mut plans = Vec::from_iter(read(&section, default_data_dir.clone()));
        let data_dir = plans.first().map_or(default_data_dir, |plan| plan.data_dir.clone());
        broker::share(section.get("broker"), &data_dir, &mut plans);
        return Some(plans);
    }
    let section = root.section(&["pipelines", "data_dir", "broker"])?;
    let data_dir = section.read("data_dir", Item::path).unwrap_or(default_data_dir);
    let list = section.require("pipelines", "[{name: ...}]")?;
    let mut plans: Vec<Plan> = Vec::new();
    for mut item in list.list() {
        item.name.clear();
        match item.section(&KEYS).and_then(|section| read(&section, data_dir.clone())) {
            Some(plan) if plans.iter().any(|other| other.name == plan.name) => {
                item.error(
                    format!("two pipelines are named `{}`", plan.name),
                    "the name identifies the saved positions, so give each its own",
                );
            }
            Some(plan) if plans.iter().any(|other| share_offsets(&other.source, &plan.source)) => {
                item.error(format!("pipeline `{}` reads the same topic in the same group as another, so each would get only some of the records", plan.name), "give each its own `group`");
            }
            plan => plans.extend(plan),
        }
    }
    broker::share(section.get("broker"), reader.environment.data_dir.as_ref().unwrap_or(&data_dir), &mut plans);
    if list.list().is_empty() { list.fault("`pipelines` is empty", "list at least one") } else { Some(plans) }
}

fn share_offsets(one: &SourceSettings, other: &SourceSettings) -> bool {
    let reaches_into = |one: &SourceSettings, other: &SourceSettings| {
        one.topics.0.iter().any(|TopicEntry { name, partitions }| match partitions {
            Some(listed) => listed.iter().any(|&number| other.topics.has_partition(name.written(), number)),
            None => other.topics.has_topic(name.written()) || other.topics.0.iter().any(|entry| entry.name == *name),
        })
    };
    one.group.is_some()
        && one.group == other.group
        && one.brokers == other.brokers
        && (reaches_into(one, other) || reaches_into(other, one))
}

fn read(section: &Section<'_>, data_dir: PathBuf) -> Option<Plan> {
    let name = section.require("name", "orders").and_then(name);
    let formats = crate::format::read(section);
    let source = section
        .require("source", "{kind: kafka, brokers: [localhost:9092], topics: [orders]}")
        .and_then(|source| source::read(source, name.as_deref().unwrap_or_default()));
    let settings = source.as_ref().map(|source| &source.settings);
    let steps = crate::process::steps(section);
    let sink_formats = if steps.is_empty() { formats.clone() } else { formats.after_steps() };
    let sink = sinks::read(section, section.item.reader.environment.sink_kinds, &sink_formats, settings);
    let process = crate::process::read(section, steps, &formats, sink.as_ref());
    let requested = RequestedDelivery::read(section);
    let limits = limits(section, source.as_ref().and_then(|source| source.buffer_records), sink.as_ref());
    let (errors, dead_letters) = bad_records(section, settings, sink.as_ref());
    let resumes_locally = section.read("resume", Item::any_text).is_some_and(|word| word.eq_ignore_ascii_case("local"));
    let resume = resumes_locally || section.read("resume", Item::flag).unwrap_or(true);
    let data_dir = section.read("data_dir", Item::path).unwrap_or(data_dir);

    let (mut source, sink) = (source?, sink?);
    let (delivery, store) = requested.settle(name.as_deref().unwrap_or_default(), &mut source, &sink);
    sinks::check_ids(section, &sink, delivery);
    if let Some(item) = section.get("resume").filter(|_| resumes_locally && store != Store::None) {
        item.error("`resume: local` is for a pipeline that saves no positions", "remove it, or set `positions: none`");
    }
    if let Some(item) = section.get("resume").filter(|_| !resume && source.settings.joins_group) {
        item.warn(
            "in a group, each instance that starts reads its partitions from `start` again",
            "to start over once, use `offtake offsets reset`",
        );
    }
    let data_dir = section.item.reader.environment.data_dir.clone().unwrap_or(data_dir);
    let mut plan = Plan {
        name: name?,
        source: source.settings,
        process,
        format: formats.value,
        decoding: formats.decoding,
        sinks: sink,
        delivery,
        store,
        resume,
        resumes_locally,
        limits,
        errors,
        dead_letters,
        data_dir,
        broker: None,
        broker_address: None,
        origin: Origin::default(),
    };
    crate::shards::read(section, &mut plan);
    Some(plan)
}

pub(crate) fn name(item: &Item<'_>) -> Option<String> {
    let name = item.text()?;
    let is_fit = name.len() <= MAX_NAME_BYTES && text::printable(&name) == name;
    if is_fit {
        Some(name)
    } else {
        item.invalid(
            &format!("printable text of at most {MAX_NAME_BYTES} bytes"),
            "choose a short name, such as `orders`",
        )
    }
}

fn limits(pipeline: &Section<'_>, buffer_records: Option<usize>, sink: Option<&Sinks>) -> Limits {
    let batch = pipeline.read("batch", |batch| batch.section(&["records", "bytes", "wait"]));
    let batch = |key| batch.as_ref().and_then(|batch| batch.get(key));
    let default_wait = sink.and_then(|sinks| sinks.capabilities().batch_wait).unwrap_or(DEFAULT_BATCH_WAIT);
    // Without steps, one is left for reading and committing, which a burst of encoding would otherwise hold up.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Limits {
        batch_records: batch("records").and_then(|records| records.count(1, 100_000_000)).unwrap_or(50_000),
        batch_bytes: batch("bytes").and_then(|bytes| bytes.size("1", "1GiB")).unwrap_or(16 << 20),
        batch_wait: batch("wait").and_then(Item::duration).unwrap_or(default_wait),
        memory_bytes: pipeline.read("memory", |memory| memory.size("1MB", "64GiB")).unwrap_or(64 << 20),
        buffer_records,
        worker_queues: pipeline.read("worker_queues", Item::word).unwrap_or(WorkerQueues::Shared),
        workers: pipeline
            .read("workers", |workers| workers.count(1, 1024))
            .unwrap_or_else(|| if pipeline.get("process").is_some() { cores } else { cores.max(2) - 1 }),
    }
}

fn bad_records(
    pipeline: &Section<'_>,
    source: Option<&SourceSettings>,
    sink: Option<&Sinks>,
) -> (ErrorPolicy, Option<DeadLetters>) {
    let is_table = sink.is_none_or(|sinks| sinks.capabilities().dead_letters == Some(DeadLetterPlace::Table));
    let default_table =
        || DeadLetters::Table(TableName { schema: None, table: Template(vec![Piece::Text(DEAD_LETTER_TABLE.into())]) });
    let dead_letters = pipeline
        .read("dead_letters", |item| dead_letters(item, is_table, source, sink))
        .or_else(|| is_table.then(default_table));
    let action = |key| {
        pipeline.read(key, |item| match item.word()? {
            OnError::DeadLetter if dead_letters.is_none() && pipeline.get("dead_letters").is_none() => item.fault(
                "this sink has no place for dead letters of its own",
                "add one, as in `dead_letters: {path: dead.jsonl}`",
            ),
            on_error => Some(on_error),
        })
    };
    let on_error =
        action("on_error").unwrap_or(if dead_letters.is_some() { OnError::DeadLetter } else { OnError::Stop });

    let limit = |item: &Item<'_>| {
        item.parsed("a number of bad records above 0, or `none`", "`1000`", |text| {
            match text.replace('_', "").parse() {
                Ok(limit @ 1..) => Some(Some(limit)),
                _ => text.eq_ignore_ascii_case("none").then_some(None),
            }
        })
    };
    let share = |item: &Item<'_>| {
        item.parsed("a number above 0, or a percentage", "`10` or `5%`", |text| match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (1..=100).contains(percent)).map(Share::Percent)
            }
            None => text.parse().ok().filter(|&count| count > 0).map(Share::Count),
        })
    };
    let (limit_in_a_row, limit_total, limit_per_batch) = match pipeline.get("error_limit") {
        Some(item) if item.is_map() => {
            item.section(&["in_a_row", "total", "per_batch"]).map_or((None, None, None), |limits| {
                (limits.read("in_a_row", limit), limits.read("total", limit), limits.read("per_batch", share))
            })
        }
        item => (item.and_then(limit), None, None),
    };
    let policy = ErrorPolicy {
        on_error,
        limit_in_a_row: limit_in_a_row.unwrap_or(Some(DEFAULT_ERRORS_IN_A_ROW)),
        limit_total: limit_total.flatten(),
        limit_per_batch,
        on_refused: action("on_refused"),
    };
    (policy, dead_letters)
}

fn dead_letters(
    item: &Item<'_>,
    is_table: bool,
    source: Option<&SourceSettings>,
    sink: Option<&Sinks>,
) -> Option<DeadLetters> {
    let section = item.section(&["table", "path", "topic"])?;
    if let (Some(topic), None, None) = (section.get("topic"), section.get("table"), section.get("path")) {
        return dead_letter_topic(topic, source, sink);
    }
    match (section.get("table"), section.get("path")) {
        _ if section.get("topic").is_some() => {
            item.fault("`dead_letters` names two places", "keep one of `table`, `path` and `topic`")
        }
        (Some(table), None) if is_table => match sink::table_name(table, &TopicSelection::default())? {
            name if name.table.is_fixed() && name.schema.iter().all(Template::is_fixed) => {
                Some(DeadLetters::Table(name))
            }
            _ => table.fault(
                "the dead letters' table cannot have placeholders",
                "name one table; its rows carry their topic",
            ),
        },
        (Some(table), None) => {
            table.fault("only a single table sink without a `filter` can keep dead letters in a table", "use `path`")
        }
        (None, Some(path)) => Some(DeadLetters::File(path.path()?)),
        _ => {
            item.fault("`dead_letters` needs one of `table`, `path` and `topic`", "write it like `{path: dead.jsonl}`")
        }
    }
}

fn dead_letter_topic(item: &Item<'_>, source: Option<&SourceSettings>, sink: Option<&Sinks>) -> Option<DeadLetters> {
    let name =
        item.parsed("a topic's name", "`orders-dead`", |name| is_legal_topic_name(name).then(|| name.to_owned()))?;
    let source = source?;
    let is_at_source = match sink?.single().and_then(|sink| sink.factory.kafka_output()) {
        Some(sink) => sink.producer.is_at(&source.brokers),
        _ if !source.is_kafka() => {
            return item.fault("this pipeline has no Kafka to keep dead letters in", "use `path`");
        }
        _ => true,
    };
    if is_at_source && source.topics.has_topic(&name) {
        return item.fault(
            "the pipeline would read its own dead letters, for ever",
            "choose a topic that `source.topics` does not match",
        );
    }
    Some(DeadLetters::Topic(name))
}

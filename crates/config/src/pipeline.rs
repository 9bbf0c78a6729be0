//! A file's pipelines, each put together from its sections.

use std::path::{Path, PathBuf};

use offtake_core::{ImportOrigin, SourceSettings, Store, TopicEntry};

use crate::connections::Connections;
use crate::definition::Syntax::{Either, Flag, Keys, List};
use crate::definition::{KeyGroup, KeySet};
use crate::delivery::RequestedDelivery;
use crate::identifier::IDENTIFIER;
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::plan::Plan;
use crate::section::Section;
use crate::sink_kind::SinkKind;
use crate::value_type::{Custom, FLAG, PATH, ValueType, Words};
use crate::{
    bad_records, broker, connections, delivery, format, limits, message, process, sinks, source,
};

const NAME: Required<String> = Key::required(
    "name",
    &IDENTIFIER,
    "orders",
    "With the target, [the identity of the saved positions](positions.md#whose-they-are).",
);
const RESUME: Defaulted<Resume> = Key::defaulted(
    "resume",
    &Custom {
        syntax: Either(&[&Flag, &Words(&[RESUME_LOCAL])]),
        read: resume,
    },
    "true",
    "`false` passes over the saved positions once in each process, and goes to `start`. Under \
     `positions: none`, `local` starts from what an earlier run saved in `data_dir`.",
);
const RESUME_LOCAL: (&str, Resume) = ("local", Resume::Local);
const DATA_DIR: Defaulted<PathBuf> = Key::defaulted(
    "data_dir",
    &PATH,
    "offtake-data",
    "State on disk, in a folder for each pipeline. A pipeline's own wins over the one beside \
     `pipelines`.",
);
const PIPELINES: Required = Key::required(
    "pipelines",
    &List(&Keys(&ONE_PIPELINE)),
    "[{name: ...}]",
    "The file's pipelines, each with a name of its own.",
);

const PIPELINE_KEYS: KeyGroup = &[
    &NAME,
    &source::SOURCE,
    &sinks::SINK,
    &sinks::SINKS,
    &message::MESSAGE,
    &limits::WORKER_QUEUES,
    &format::FORMAT,
    &format::KEY_FORMAT,
    &delivery::DELIVERY,
    &delivery::POSITIONS,
    &RESUME,
    &limits::BATCH,
    &limits::MEMORY,
    &limits::WORKERS,
    &bad_records::ON_ERROR,
    &bad_records::ON_REFUSED,
    &bad_records::ERROR_LIMIT,
    &bad_records::DEAD_LETTERS,
    &DATA_DIR,
    &process::PROCESS,
    &process::ORDER,
];
/// A file is one of these two.
pub(crate) const ONE_PIPELINE: KeySet = KeySet {
    id: "pipeline",
    title: "Pipeline",
    keys: &[PIPELINE_KEYS, &[&broker::BROKER]],
};
pub(crate) const SEVERAL_PIPELINES: KeySet = KeySet {
    id: "pipelines",
    title: "Several pipelines",
    keys: &[&[
        &PIPELINES,
        &DATA_DIR,
        &limits::PROCESS_MEMORY,
        &broker::BROKER,
    ]],
};

#[derive(Clone, Copy, PartialEq)]
enum Resume {
    Yes,
    No,
    Local,
}

/// `data_dir_override` wins over every `data_dir` of the file.
pub(crate) fn read_file(
    root: &Item<'_>,
    kinds: &[SinkKind],
    data_dir_override: Option<&Path>,
) -> Option<Vec<Plan>> {
    if root.peek(&PIPELINES).is_none() {
        let section = root.section(&ONE_PIPELINE)?;
        let data_dir = section.value(&DATA_DIR);
        let data_dir = data_dir_override.unwrap_or(&data_dir);
        let mut plans = Vec::from_iter(read(&section, kinds, data_dir));
        broker::share(&section, data_dir, &mut plans);
        return Some(plans);
    }
    let section = root.section(&SEVERAL_PIPELINES)?;
    let data_dir = section.value(&DATA_DIR);
    let data_dir = data_dir_override.unwrap_or(&data_dir);
    let list = section.require(&PIPELINES)?;
    let mut plans: Vec<Plan> = Vec::new();
    for mut item in list.list() {
        item.name.clear();
        let Some(entry) = item.section_of(&[PIPELINE_KEYS]) else {
            continue;
        };
        let own_data_dir = entry.read(&DATA_DIR);
        let Some(plan) = read(
            &entry,
            kinds,
            data_dir_override
                .or(own_data_dir.as_deref())
                .unwrap_or(data_dir),
        ) else {
            continue;
        };
        if plans.iter().any(|other| other.name == plan.name) {
            item.error(
                format!("two pipelines are named `{}`", plan.name),
                "the name identifies the saved positions, so give each its own",
            );
        } else if plans
            .iter()
            .any(|other| share_offsets(&other.source, &plan.source))
        {
            item.error(
                format!(
                    "pipeline `{}` reads the same topic in the same group as another, so each \
                     would get only some of the records",
                    plan.name
                ),
                "give each its own `group`",
            );
        } else {
            plans.push(plan);
        }
    }
    broker::share(&section, data_dir, &mut plans);
    let memory = section.read(&limits::PROCESS_MEMORY);
    for plan in &mut plans {
        plan.limits.process_memory_bytes = memory;
    }
    if list.list().is_empty() {
        list.fail("`pipelines` is empty", "list at least one")
    } else {
        Some(plans)
    }
}

/// Whether the two read a partition in the same group.
pub fn share_offsets(one: &SourceSettings, other: &SourceSettings) -> bool {
    let reaches_into = |one: &SourceSettings, other: &SourceSettings| {
        one.topics
            .entries
            .iter()
            .any(|TopicEntry { name, partitions }| match partitions {
                Some(listed) => listed
                    .iter()
                    .any(|&number| other.topics.has_partition(name.written(), number)),
                None => {
                    other.topics.has_topic(name.written())
                        || other.topics.entries.iter().any(|entry| entry.name == *name)
                }
            })
    };
    one.group.is_some()
        && one.group == other.group
        && one.brokers == other.brokers
        && (reaches_into(one, other) || reaches_into(other, one))
}

fn read(section: &Section<'_>, kinds: &[SinkKind], data_dir: &Path) -> Option<Plan> {
    let name = section.read_required(&NAME);
    let mut formats = format::read(section);
    let source = source::read(section, name.as_deref().unwrap_or_default());
    let settings = source.as_ref().map(|source| &source.settings);
    formats.decoding.value.csv.is_from_file = settings.is_some_and(|source| !source.is_kafka());
    let steps = process::steps(section);
    let sink_formats = if steps.is_empty() {
        formats.clone()
    } else {
        formats.after_steps()
    };
    let sinks = sinks::read(section, kinds, &sink_formats, settings);
    let process = process::read(section, steps, &formats, sinks.as_ref());
    let requested = RequestedDelivery::read(section);
    let limits = limits::read(
        section,
        source.as_ref().and_then(|source| source.buffer_records),
        sinks.as_ref(),
    );
    let (errors, dead_letters) = bad_records::read(section, settings, sinks.as_ref());
    let resume = section.value(&RESUME);

    let mut source = source?;
    let sinks = sinks?;
    let (delivery, store) =
        requested.resolve(name.as_deref().unwrap_or_default(), &mut source, &sinks);
    sinks::check_ids(section, &sinks, delivery);
    if let Some(item) = section.get(&RESUME) {
        check_resume(item, resume, store, &source.settings);
    }
    // Keys that nothing reads may look framed by chance, and would each be asked about.
    if !sinks.capabilities().reads_keys {
        formats.decoding.framed_key = None;
    }
    let mut plan = Plan {
        name: name?,
        source: source.settings,
        process,
        format: formats.value,
        decoding: formats.decoding,
        sinks,
        delivery,
        store,
        resume: resume != Resume::No,
        resumes_locally: resume == Resume::Local,
        limits,
        errors,
        dead_letters,
        data_dir: data_dir.to_owned(),
        broker: None,
        broker_address: None,
        origin: ImportOrigin::default(),
        adds_connections: false,
    };
    match connections::read(section, &plan) {
        Connections::Auto => plan.adds_connections = true,
        Connections::Fixed(count) => plan.source.shard.count = count,
    }
    Some(plan)
}

fn resume(item: &Item<'_>) -> Option<Resume> {
    let (word, local) = RESUME_LOCAL;
    if item
        .any_text()
        .is_some_and(|text| text.eq_ignore_ascii_case(word))
    {
        return Some(local);
    }
    Some(if FLAG.read(item)? {
        Resume::Yes
    } else {
        Resume::No
    })
}

fn check_resume(item: &Item<'_>, resume: Resume, store: Store, source: &SourceSettings) {
    match resume {
        Resume::Local if store != Store::None => item.error(
            "`resume: local` is for a pipeline that saves no positions",
            "remove it, or set `positions: none`",
        ),
        Resume::No if source.joins_group => item.warn(
            "in a group, each instance that starts reads its partitions from `start` again",
            "to start over once, use `offtake offsets reset FILE --to earliest`",
        ),
        _ => {}
    }
}

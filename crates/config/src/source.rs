//! The `source` section: a Kafka cluster's topics, or files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use offtake_core::*;

use crate::definition::KeySet;
use crate::definition::Syntax::{ByKind, Keys, List, Map, Text};
use crate::item::Item;
use crate::kafka_properties::read_properties;
use crate::key::{Defaulted, Key, Required};
use crate::section::{KIND, Section};
use crate::topics;
use crate::units::parse_start;
use crate::value_type::{ANY_TEXT, ByteSize, Count, Custom, DURATION, PATH, TEXT, Words};

pub(crate) const SOURCE: Required = Key::required(
    "source",
    &ByKind(keys_by_kind),
    "{kind: kafka, brokers: [localhost:9092], topics: [orders]}",
    "Where records come from.",
);

/// Addresses, or `embedded` alone.
pub const BROKER_LIST: Custom<Vec<String>> = Custom {
    syntax: List(&Text("address")),
    read: brokers,
};
const KINDS: Words<SourceKind> = Words(&[("kafka", SourceKind::Kafka), ("file", SourceKind::File)]);

const KAFKA_KEYS: KeySet = KeySet {
    id: "kafka_source",
    title: "Kafka source",
    keys: &[&[
        &SOURCE_KIND,
        &BROKERS,
        &topics::TOPICS,
        &topics::EXCLUDE,
        &topics::RENAME,
        &STRATEGY,
        &GROUP,
        &BALANCE,
        &REBALANCE_TIMEOUT,
        &FETCH_BYTES,
        &BUFFER_RECORDS,
        &START,
        &ON_GAP,
        &ISOLATION,
        &TAKE_OVER,
        &CLIENT,
        &PROPERTIES,
    ]],
};
const SOURCE_KIND: Defaulted<SourceKind> = Key::defaulted(
    KIND,
    &KINDS,
    "kafka",
    "Reads topics. See [Reading from Kafka](kafka.md).",
);
const BROKERS: Required<Vec<String>> = Key::required(
    "brokers",
    &BROKER_LIST,
    "[localhost:9092]",
    "Addresses, also with commas between them, or `embedded` for the [built-in \
     broker](broker.md#inside-a-pipeline).",
);
const STRATEGY: Defaulted<Strategy> = Key::defaulted(
    "strategy",
    &Words(Strategy::KEYWORDS),
    "assign",
    "A hint whether to be assigned the listed partitions or to subscribe. An entry of `topics` \
     that takes all partitions makes it `subscribe`.",
);
const GROUP: Key<String> = Key::optional(
    "group",
    &TEXT,
    "none",
    "The consumer group. Instances with one group share the partitions.",
);
const BALANCE: Defaulted<Balance> = Key::defaulted(
    "balance",
    &Words(Balance::KEYWORDS),
    "range",
    "How a group deals out partitions: neighbours together, in turn, or with as few moves as \
     possible.",
);
const REBALANCE_TIMEOUT: Key<Duration> = Key::optional(
    "rebalance_timeout",
    &DURATION,
    "60 seconds",
    "How long the group waits for this instance in a rebalance.",
);
const FETCH_BYTES: Key<usize> = Key::optional(
    "fetch_bytes",
    &ByteSize {
        min: "1",
        max: "512MiB",
    },
    "by `memory`",
    "The size of a fetch. Kafka always sends at least one whole record batch.",
);
const BUFFER_RECORDS: Key<usize> = Key::optional(
    "buffer_records",
    &Count {
        min: 0,
        max: 100_000_000,
    },
    "no limit",
    "How many records may be read ahead of a batch that is being committed.",
);
const START: Defaulted<Start> = Key::defaulted(
    "start",
    &Custom::text(
        "`earliest`, `latest`, an RFC 3339 time, an offset or `last N`",
        start,
    ),
    "earliest",
    "Where a first start [begins to read](positions.md#where-reading-starts).",
);
const ON_GAP: Defaulted<OnGap> = Key::defaulted(
    "on_gap",
    &Words(OnGap::KEYWORDS),
    "stop",
    "What happens when unread records are gone. `skip` goes on at the oldest left, and `latest` \
     at the end.",
);
const ISOLATION: Defaulted<Isolation> = Key::defaulted(
    "isolation",
    &Words(Isolation::KEYWORDS),
    "read_committed",
    "`read_uncommitted` also lands the records of open and aborted transactions.",
);
const TAKE_OVER: Key<TakeOver> = Key::optional(
    "take_over",
    &Custom {
        syntax: Keys(&TAKE_OVER_KEYS),
        read: take_over,
    },
    "none",
    "Where [syslog-ng](from-syslog-ng.md) has left its offsets.",
);
const CLIENT: Defaulted<KafkaClient> = Key::defaulted(
    "client",
    &Words(KafkaClient::KEYWORDS),
    "auto",
    "[Who fetches](kafka.md#who-fetches). `auto` is Offtake's own client, unless a property or the \
     age of the cluster needs librdkafka.",
);
const PROPERTIES: Key = Key::optional(
    "properties",
    &Map(&ANY_TEXT),
    "none",
    "librdkafka's properties, and Java's for [the login](logins.md). `group.id` means `group`. \
     One that would break a promise is refused.",
);

const TAKE_OVER_KEYS: KeySet = KeySet {
    id: "take_over",
    title: "Taking over",
    keys: &[&[&PERSIST_FILE, &GENERATED_GROUP]],
};
const PERSIST_FILE: Key<PathBuf> =
    Key::optional("persist_file", &PATH, "none", "syslog-ng's persist file.");
const GENERATED_GROUP: Key<String> = Key::optional(
    "generated_group",
    &TEXT,
    "none",
    "The name of a syslog-ng source. The offsets are in the group that syslog-ng has named after \
     it.",
);

const FILE_KEYS: KeySet = KeySet {
    id: "file_source",
    title: "File source",
    keys: &[&[
        &FILE_KIND,
        &FILE_PATTERN,
        &FILE_START,
        &LAST_LINE,
        &SKIP_LINES,
        &ON_GAP,
        &BUFFER_RECORDS,
    ]],
};
const FILE_KIND: Required<SourceKind> = Key::required(
    KIND,
    &KINDS,
    "file",
    "Reads lines, or the rows of CSV. See [Reading files](file-source.md).",
);
const FILE_PATTERN: Required<String> = Key::required(
    "path",
    &Custom::text("glob", file_pattern),
    "logs/*.log",
    "The files to read, and to follow as they grow.",
);
const FILE_START: Defaulted<Start> = Key::defaulted(
    START.name,
    &Words(&[("earliest", Start::Earliest), ("latest", Start::Latest)]),
    "earliest",
    "Whether a first start reads the lines that are there already.",
);
const LAST_LINE: Defaulted<LastLine> = Key::defaulted(
    "last_line",
    &Words(LastLine::KEYWORDS),
    "auto",
    "Whether `--until-end` reads a [last line](file-source.md#the-last-line) that has no line \
     break. `auto` reads CSV and whole JSON values.",
);
const SKIP_LINES: Defaulted<usize> = Key::defaulted(
    "skip_lines",
    &Count { min: 0, max: 1000 },
    "0",
    "How many lines at the start of each file are passed over, such as a title above the header.",
);

#[derive(Clone, Copy, PartialEq)]
enum SourceKind {
    Kafka,
    File,
}

fn keys_by_kind() -> Vec<(&'static str, &'static KeySet)> {
    let keys = |kind| match kind {
        SourceKind::Kafka => &KAFKA_KEYS,
        SourceKind::File => &FILE_KEYS,
    };
    KINDS
        .0
        .iter()
        .map(|&(word, kind)| (word, keys(kind)))
        .collect()
}

pub(crate) struct SourceSection<'a> {
    /// With the group as written. Whether it is joined depends on where positions are kept.
    pub settings: SourceSettings,
    pub buffer_records: Option<usize>,
    pub group_item: Option<Item<'a>>,
}

pub(crate) fn read<'a>(pipeline: &Section<'a>, pipeline_name: &str) -> Option<SourceSection<'a>> {
    let item = pipeline.require(&SOURCE)?;
    match item
        .peek(&SOURCE_KIND)
        .and_then(|kind| SOURCE_KIND.read(&kind))
    {
        Some(SourceKind::File) => files(item, pipeline_name),
        Some(SourceKind::Kafka) | None => kafka(item),
    }
}

fn kafka<'a>(item: &Item<'a>) -> Option<SourceSection<'a>> {
    let section = item.section(&KAFKA_KEYS)?;
    let brokers = section.read_required(&BROKERS);
    let hint = section.value(&STRATEGY);
    let topics = section
        .require(&topics::TOPICS)
        .and_then(|topics| topics::read(topics, hint));
    let balance = section.value(&BALANCE);
    let client = section.value(&CLIENT);
    let (properties, group_item) = properties(&section, balance, client);
    let (mut topics, strategy) = topics.unwrap_or((Default::default(), hint));
    topics.renames = section.read(&topics::RENAME).unwrap_or_default();
    if let Some(list) = section.get(&topics::EXCLUDE) {
        topics::exclude(list, &mut topics);
    }
    let settings = SourceSettings {
        files: None,
        brokers: brokers.unwrap_or_default(),
        client,
        topics,
        strategy,
        group: group_item.as_ref().and_then(|item| GROUP.read(item)),
        joins_group: false,
        is_read_only: false,
        shard: Shard::ONLY,
        balance,
        rebalance_timeout: section.read(&REBALANCE_TIMEOUT),
        fetch_bytes: section.read(&FETCH_BYTES),
        start: section.value(&START),
        on_gap: section.value(&ON_GAP),
        isolation: section.value(&ISOLATION),
        take_over: section.read(&TAKE_OVER),
        properties,
    };
    Some(SourceSection {
        settings,
        buffer_records: section.read(&BUFFER_RECORDS),
        group_item,
    })
}

fn start(item: &Item<'_>) -> Option<Start> {
    item.parsed(
        "`earliest`, `latest`, an RFC 3339 time, an offset or `last N`",
        "`2026-01-31T12:00:00Z`",
        parse_start,
    )
}

fn take_over(item: &Item<'_>) -> Option<TakeOver> {
    let section = item.section(&TAKE_OVER_KEYS)?;
    Some(TakeOver {
        persist_file: section.read(&PERSIST_FILE),
        generated_group: section.read(&GENERATED_GROUP),
    })
}

/// A file source's one topic is named like the pipeline.
fn files<'a>(item: &Item<'a>, pipeline_name: &str) -> Option<SourceSection<'a>> {
    let section = item.section(&FILE_KEYS)?;
    let topic = TopicEntry {
        name: TopicName::Exact(pipeline_name.to_owned()),
        partitions: None,
    };
    let settings = SourceSettings {
        files: Some(FileSourceSettings {
            pattern: section.read_required(&FILE_PATTERN).unwrap_or_default(),
            last_line: section.value(&LAST_LINE),
            skip_lines: section.value(&SKIP_LINES),
        }),
        brokers: Vec::new(),
        client: KafkaClient::Auto,
        topics: TopicSelection::new(vec![topic]),
        strategy: Strategy::Assign,
        group: None,
        joins_group: false,
        is_read_only: false,
        shard: Shard::ONLY,
        balance: Balance::Range,
        rebalance_timeout: None,
        fetch_bytes: None,
        start: section.value(&FILE_START),
        on_gap: section.value(&ON_GAP),
        isolation: Isolation::ReadCommitted,
        take_over: None,
        properties: BTreeMap::new(),
    };
    Some(SourceSection {
        settings,
        buffer_records: section.read(&BUFFER_RECORDS),
        group_item: None,
    })
}

fn file_pattern(item: &Item<'_>) -> Option<String> {
    let text = item.text()?;
    let folder = glob::Pattern::escape(&item.folder().to_string_lossy());
    let pattern = std::path::Path::new(&folder)
        .join(text)
        .to_string_lossy()
        .into_owned();
    if glob::Pattern::new(&pattern).is_err() {
        return item.invalid(
            "a glob",
            "write it like `logs/*.log`, and a bracket itself as `[[]`",
        );
    }
    Some(pattern)
}

/// Brokers' addresses, with commas between them.
pub fn parse_brokers(text: &str) -> Option<Vec<String>> {
    let is_address = |address: &str| {
        let address = address.split_once("://").map_or(address, |(_, rest)| rest);
        let (host, port) = match address.rsplit_once(':') {
            Some(host_and_port) if !address.ends_with(']') => host_and_port,
            _ => (address, "9092"),
        };
        !host.is_empty()
            && !host.contains([' ', '@', '/', '"', '\''])
            && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    text.split(',')
        .map(|part| is_address(part.trim()).then(|| part.trim().to_owned()))
        .collect()
}

fn brokers(item: &Item<'_>) -> Option<Vec<String>> {
    let addresses = |item: &Item<'_>| item.parsed("addresses", "`localhost:9092`", parse_brokers);
    let lists: Vec<_> = item.list().iter().map(addresses).collect();
    let all = lists.into_iter().collect::<Option<Vec<_>>>()?.concat();
    if all.len() > 1 && all.iter().any(|address| address == EMBEDDED) {
        item.fail(
            "`embedded` cannot be listed with other brokers",
            "the built-in broker joins no cluster, so keep one or the other",
        )
    } else if all.is_empty() {
        item.fail(
            format!("`{}` is empty", item.name),
            "name one, as in `[localhost:9092]`",
        )
    } else {
        Some(all)
    }
}

/// The properties but for `group.id`, and wherever the group is named.
fn properties<'a>(
    section: &Section<'a>,
    balance: Balance,
    client: KafkaClient,
) -> (BTreeMap<String, Secret>, Option<Item<'a>>) {
    let mut group = section.get(&GROUP).cloned();
    let mut properties = BTreeMap::new();
    let entries = section.read_with(&PROPERTIES, read_properties);
    for property in entries.unwrap_or_default() {
        let (name, value, item) = (property.name.as_str(), &property.value.0, &property.item);
        if name == "group.id" {
            let named = group.get_or_insert(item.clone()).text();
            if named.is_some_and(|named| named != *value) {
                item.error(
                    "`group.id` and `source.group` name different groups",
                    "keep `source.group` alone",
                );
            }
        } else if let Err(why) = offtake_kafka::check_source_property(name, value) {
            property.reject(&why);
        } else if client == KafkaClient::Native && !offtake_kafka::is_served_natively(name, value) {
            item.error(
                format!("Offtake's own client does not serve `{name}` as it is set here"),
                "remove it, or remove `client: native`",
            );
        } else if name == "group.protocol"
            && value.eq_ignore_ascii_case("consumer")
            && balance == Balance::RoundRobin
        {
            item.error(
                "under `group.protocol: consumer` Kafka has no `roundrobin`",
                "set `source.balance` to `range` or `sticky`",
            );
        } else {
            properties.insert(property.name, property.value);
        }
    }
    (properties, group)
}

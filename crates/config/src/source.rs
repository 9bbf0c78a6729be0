//! The `source` section.

use std::collections::BTreeMap;

use offtake_core::*;

use crate::reader::{Item, Section};
use crate::{parse_start, topics};

const KEYS: [&str; 14] = [
    "kind",
    "brokers",
    "topics",
    "strategy",
    "group",
    "balance",
    "rebalance_timeout",
    "fetch_bytes",
    "buffer_records",
    "start",
    "on_gap",
    "isolation",
    "take_over",
    "properties",
];

pub(crate) struct Source<'a> {
    /// With the group as written. Whether it is joined depends on where positions are kept.
    pub settings: SourceSettings,
    pub buffer_records: Option<usize>,
    pub group_item: Option<Item<'a>>,
}

/// A file source's one topic is named like the pipeline.
pub(crate) fn read<'a>(item: &Item<'a>, pipeline: &str) -> Option<Source<'a>> {
    let kind = item.entries()?.into_iter().find(|(key, _)| *key == "kind");
    if kind.and_then(|(_, kind)| kind.one_of(&[("kafka", false), ("file", true)])) == Some(true) {
        return files(item, pipeline);
    }
    let section = item.section(&KEYS)?;
    let brokers = section.require("brokers", "[localhost:9092]").and_then(brokers);
    let hint = section.read("strategy", Item::word).unwrap_or(Strategy::Assign);
    let topics = section.require("topics", "[orders]").and_then(|topics| topics::read(topics, hint));
    let balance = section.read("balance", Item::word).unwrap_or(Balance::Range);
    let (properties, group_item) = properties(&section, balance);
    let (topics, strategy) = topics.unwrap_or((Default::default(), hint));
    let settings = SourceSettings {
        files: None,
        brokers: brokers.unwrap_or_default(),
        topics,
        strategy,
        group: group_item.as_ref().and_then(Item::text),
        joins_group: false,
        is_read_only: false,
        shard: Shard::ONLY,
        balance,
        rebalance_timeout: section.read("rebalance_timeout", Item::duration),
        fetch_bytes: section.read("fetch_bytes", |bytes| bytes.size("1", "512MiB")),
        start: section
            .read("start", |start| {
                start.parsed(
                    "`earliest`, `latest`, an RFC 3339 time, an offset or `last N`",
                    "`2026-01-31T12:00:00Z`",
                    parse_start,
                )
            })
            .unwrap_or(Start::Earliest),
        on_gap: section.read("on_gap", Item::word).unwrap_or(OnGap::Stop),
        isolation: section.read("isolation", Item::word).unwrap_or(Isolation::ReadCommitted),
        take_over: section.read("take_over", take_over),
        properties,
    };
    Some(Source {
        settings,
        buffer_records: section.read("buffer_records", |records| records.count(0, 100_000_000)),
        group_item,
    })
}

fn take_over(item: &Item<'_>) -> Option<TakeOver> {
    let section = item.section(&["persist_file", "generated_group"])?;
    Some(TakeOver {
        persist_file: section.read("persist_file", Item::path),
        generated_group: section.read("generated_group", Item::text),
    })
}

fn files<'a>(item: &Item<'a>, pipeline: &str) -> Option<Source<'a>> {
    let section = item.section(&["kind", "path", "start", "on_gap", "buffer_records"])?;
    let pattern = section.require("path", "logs/*.log").and_then(|path| {
        let text = path.text()?;
        let folder = glob::Pattern::escape(&item.reader.folder.to_string_lossy());
        let pattern = std::path::Path::new(&folder).join(text).to_string_lossy().into_owned();
        if glob::Pattern::new(&pattern).is_ok() {
            Some(pattern)
        } else {
            path.invalid("a glob", "write it like `logs/*.log`, and a bracket itself as `[[]`")
        }
    });
    let topic = TopicEntry { name: TopicName::Exact(pipeline.to_owned()), partitions: None };
    let settings = SourceSettings {
        files: Some(pattern.unwrap_or_default()),
        brokers: Vec::new(),
        topics: TopicSelection(vec![topic]),
        strategy: Strategy::Assign,
        group: None,
        joins_group: false,
        is_read_only: false,
        shard: Shard::ONLY,
        balance: Balance::Range,
        rebalance_timeout: None,
        fetch_bytes: None,
        start: section
            .read("start", |start| start.one_of(&[("earliest", Start::Earliest), ("latest", Start::Latest)]))
            .unwrap_or(Start::Earliest),
        on_gap: section.read("on_gap", Item::word).unwrap_or(OnGap::Stop),
        isolation: Isolation::ReadCommitted,
        take_over: None,
        properties: BTreeMap::new(),
    };
    Some(Source {
        settings,
        buffer_records: section.read("buffer_records", |records| records.count(0, 100_000_000)),
        group_item: None,
    })
}

/// A certificate's or key's path starts at the file's folder, like any other.
pub fn property(item: &Item<'_>, name: &str, value: String) -> Secret {
    let is_path = name.ends_with(".location") && !["", "probe"].contains(&value.as_str());
    Secret(if is_path { item.reader.folder.join(value).to_string_lossy().into_owned() } else { value })
}

/// `why` is a message, and may end in `; ` and a remedy.
pub fn refuse_property(item: &Item<'_>, why: &str) {
    let (message, remedy) =
        why.split_once("; ").unwrap_or((why, "librdkafka's CONFIGURATION.md lists its properties and their values"));
    item.error(message, remedy);
}

/// Brokers' addresses, with commas between them.
pub fn parse_brokers(text: &str) -> Option<Vec<String>> {
    let is_address = |address: &str| {
        let address = address.split_once("://").map_or(address, |(_, rest)| rest);
        let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
        !host.is_empty() && !host.contains([' ', '@', '/', '"', '\'']) && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    text.split(',').map(|part| is_address(part.trim()).then(|| part.trim().to_owned())).collect()
}

pub fn brokers(item: &Item<'_>) -> Option<Vec<String>> {
    let addresses = |item: &Item<'_>| item.parsed("addresses", "`localhost:9092`", parse_brokers);
    let lists: Vec<_> = item.list().iter().map(addresses).collect();
    let all = lists.into_iter().collect::<Option<Vec<_>>>()?.concat();
    if all.len() > 1 && all.iter().any(|address| address == EMBEDDED) {
        item.fault(
            "`embedded` cannot be listed with other brokers",
            "the built-in broker joins no cluster, so keep one or the other",
        )
    } else if all.is_empty() {
        item.fault(format!("`{}` is empty", item.name), "name one, as in `[localhost:9092]`")
    } else {
        Some(all)
    }
}

/// The properties but for `group.id`, and wherever the group is named.
fn properties<'a>(section: &Section<'a>, balance: Balance) -> (BTreeMap<String, Secret>, Option<Item<'a>>) {
    let mut group = section.get("group").cloned();
    let mut properties = BTreeMap::new();
    for (name, item) in section.read("properties", Item::entries).unwrap_or_default() {
        let Some(value) = item.any_text() else { continue };
        if name == "group.id" {
            if group.get_or_insert(item.clone()).text().is_some_and(|group| group != value) {
                item.error("`group.id` and `source.group` name different groups", "keep `source.group` alone");
            }
        } else if let Err(why) = offtake_kafka::check_source_property(name, &value) {
            refuse_property(&item, &why);
        } else if name == "group.protocol" && value.eq_ignore_ascii_case("consumer") && balance == Balance::RoundRobin {
            item.error(
                "under `group.protocol: consumer` Kafka has no `roundrobin`",
                "set `source.balance` to `range` or `sticky`",
            );
        } else {
            properties.insert(name.to_owned(), property(&item, name, value));
        }
    }
    (properties, group)
}

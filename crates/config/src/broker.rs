//! The top-level `broker` section, which sets up `brokers: embedded`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use offtake_core::{EmbeddedBroker, EmbeddedTopic};

use crate::definition::KeySet;
use crate::definition::Syntax::{Either, Keys, List, Map};
use crate::item::{BrokerValue, Item};
use crate::key::{Key, Required};
use crate::plan::Plan;
use crate::section::Section;
use crate::value_type::{ANY_TEXT, Count, Custom, PATH};

/// Under `data_dir`, where no pipeline's own folder can have this name.
const FOLDER: &str = "@broker";

pub(crate) const BROKER: Key<EmbeddedBroker> = Key::optional(
    "broker",
    &Custom {
        syntax: Keys(&BROKER_KEYS),
        read,
    },
    "the default of each key",
    "Sets up the [built-in broker](broker.md#inside-a-pipeline). It stands only at the top of the \
     file.",
);

const ADDRESS: Custom<String> = Custom::text("`HOST:PORT`", address);
const BROKER_KEYS: KeySet = KeySet {
    id: "broker",
    title: "Built-in broker",
    keys: &[&[&LISTEN, &ADVERTISE, &SETTINGS, &TOPICS]],
};
const LISTEN: Key<String> = Key::optional(
    "listen",
    &ADDRESS,
    "a free port on loopback, which is logged",
    "Where the broker listens.",
);
const ADVERTISE: Key<String> = Key::optional(
    "advertise",
    &ADDRESS,
    "the address that the client connected to",
    "The address that clients are told. It is needed behind a port mapping, as in a container.",
);
const SETTINGS: Key = Key::optional(
    "settings",
    &Map(&List(&ANY_TEXT)),
    "none",
    "[Broker settings](broker.md#settings), by Kafka's names.",
);
const TOPICS: Key = Key::optional(
    "topics",
    &List(&Either(&[&TOPIC_NAME, &Keys(&TOPIC_KEYS)])),
    "none",
    "Topics that are created at the start. One that exists gets the listed settings and any \
     further partitions.",
);

const TOPIC_NAME: Custom<String> = Custom::text("topic name", topic_name);
const TOPIC_KEYS: KeySet = KeySet {
    id: "broker_topic",
    title: "Broker topic",
    keys: &[&[&NAME, &PARTITIONS, &TOPIC_SETTINGS, &SAMPLE]],
};
const NAME: Required<String> = Key::required("name", &TOPIC_NAME, "orders", "The topic's name.");
const PARTITIONS: Key<usize> = Key::optional(
    "partitions",
    &Count {
        min: 1,
        max: 10_000,
    },
    "the broker's `num.partitions`",
    "How many partitions the topic has at least.",
);
const TOPIC_SETTINGS: Key = Key::optional(
    "settings",
    &Map(&List(&ANY_TEXT)),
    "the broker's",
    "[Topic settings](broker.md#settings), by Kafka's names.",
);
const SAMPLE: Key<PathBuf> = Key::optional(
    "sample",
    &PATH,
    "none",
    "A file whose lines become the first records of partition 0, once. Together they must fit \
     `max.message.bytes`.",
);

/// Gives the broker to each plan that uses it. `data_dir` is the file's.
pub(crate) fn share(file: &Section<'_>, data_dir: &Path, plans: &mut [Plan]) {
    let broker = EmbeddedBroker {
        data_dir: data_dir.join(FOLDER),
        ..file.read(&BROKER).unwrap_or_default()
    };
    for plan in plans.iter_mut().filter(|plan| plan.uses_embedded_broker()) {
        plan.broker = Some(broker.clone());
    }
    let is_unused = !plans.is_empty() && plans.iter().all(|plan| plan.broker.is_none());
    if is_unused && let Some(item) = file.get(&BROKER) {
        item.warn(
            "no pipeline uses `broker`, so it does not run",
            "set `brokers: embedded`, or remove it",
        );
    }
}

fn read(item: &Item<'_>) -> Option<EmbeddedBroker> {
    let section = item.section(&BROKER_KEYS)?;
    let mut topics: Vec<EmbeddedTopic> = Vec::new();
    for item in section.get(&TOPICS).map(Item::list).unwrap_or_default() {
        let Some(topic) = topic(&item) else { continue };
        if topics.iter().any(|other| other.name == topic.name) {
            item.error(
                format!("`broker.topics` lists `{}` twice", topic.name),
                "keep one",
            );
        } else {
            topics.push(topic);
        }
    }
    Some(EmbeddedBroker {
        listen: section.read(&LISTEN),
        advertise: section.read(&ADVERTISE),
        settings: settings(section.get(&SETTINGS), |name, value| {
            BrokerValue::Setting(name, value)
        }),
        topics,
        ..EmbeddedBroker::default()
    })
}

fn topic(item: &Item<'_>) -> Option<EmbeddedTopic> {
    if !item.is_map() {
        return Some(EmbeddedTopic {
            name: NAME.read(item)?,
            ..EmbeddedTopic::default()
        });
    }
    let section = item.section(&TOPIC_KEYS)?;
    Some(EmbeddedTopic {
        partitions: section.read(&PARTITIONS).map(|count| count as i32),
        settings: settings(section.get(&TOPIC_SETTINGS), |name, value| {
            BrokerValue::TopicSetting(name, value)
        }),
        sample: section.read(&SAMPLE),
        name: section.read_required(&NAME)?,
    })
}

fn address(item: &Item<'_>) -> Option<String> {
    let address = item.text()?;
    check(item, BrokerValue::Address(&address))?;
    Some(address)
}

fn topic_name(item: &Item<'_>) -> Option<String> {
    let name = item.text()?;
    check(item, BrokerValue::TopicName(&name))?;
    Some(name)
}

fn settings(
    item: Option<&Item<'_>>,
    kind: for<'a> fn(&'a str, &'a str) -> BrokerValue<'a>,
) -> BTreeMap<String, String> {
    let setting = |(name, item): (&str, Item<'_>)| {
        // `cleanup.policy` is a list.
        let value = item
            .list()
            .iter()
            .map(Item::any_text)
            .collect::<Option<Vec<_>>>()?
            .join(",");
        check(&item, kind(name, &value))?;
        Some((name.to_owned(), value))
    };
    item.and_then(Item::entries)
        .unwrap_or_default()
        .into_iter()
        .filter_map(setting)
        .collect()
}

fn check(item: &Item<'_>, value: BrokerValue<'_>) -> Option<()> {
    let Err(why) = (item.context.check_broker_value)(value) else {
        return Some(());
    };
    item.fail(
        why.problem,
        why.remedy.as_deref().unwrap_or("see docs/broker.md"),
    )
}

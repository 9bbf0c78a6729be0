//! The top-level `broker` section, which sets up `brokers: embedded`.

use std::collections::BTreeMap;
use std::path::Path;

use offtake_core::{EmbeddedBroker, EmbeddedTopic};

use crate::plan::Plan;
use crate::reader::Item;

/// Under `data_dir`, where no pipeline's own folder can have this name.
const FOLDER: &str = "@broker";

/// Something that only the broker can judge.
pub enum BrokerValue<'a> {
    Address(&'a str),
    Setting(&'a str, &'a str),
    TopicName(&'a str),
    TopicSetting(&'a str, &'a str),
}

/// Gives the broker to each plan that uses it. `data_dir` is the file's.
pub(crate) fn share(item: Option<&Item<'_>>, data_dir: &Path, plans: &mut [Plan]) {
    let broker = EmbeddedBroker { data_dir: data_dir.join(FOLDER), ..item.and_then(read).unwrap_or_default() };
    for plan in plans.iter_mut().filter(|plan| plan.uses_embedded_broker()) {
        plan.broker = Some(broker.clone());
    }
    if let Some(item) = item.filter(|_| !plans.is_empty() && plans.iter().all(|plan| plan.broker.is_none())) {
        item.warn("no pipeline uses `broker`, so it does not run", "set `brokers: embedded`, or remove it");
    }
}

fn read(item: &Item<'_>) -> Option<EmbeddedBroker> {
    let section = item.section(&["listen", "advertise", "settings", "topics"])?;
    let address = |item: &Item<'_>| item.text().filter(|text| is_accepted(item, BrokerValue::Address(text)));
    let mut topics: Vec<EmbeddedTopic> = Vec::new();
    for item in section.get("topics").map(Item::list).unwrap_or_default() {
        match topic(&item) {
            Some(topic) if topics.iter().any(|other| other.name == topic.name) => {
                item.error(format!("`broker.topics` lists `{}` twice", topic.name), "keep one");
            }
            topic => topics.extend(topic),
        }
    }
    Some(EmbeddedBroker {
        listen: section.read("listen", address),
        advertise: section.read("advertise", address),
        settings: settings(section.get("settings"), |name, value| BrokerValue::Setting(name, value)),
        topics,
        ..EmbeddedBroker::default()
    })
}

fn topic(item: &Item<'_>) -> Option<EmbeddedTopic> {
    let name = |item: &Item<'_>| item.text().filter(|name| is_accepted(item, BrokerValue::TopicName(name)));
    if !item.is_map() {
        return Some(EmbeddedTopic { name: name(item)?, ..EmbeddedTopic::default() });
    }
    let section = item.section(&["name", "partitions", "settings", "sample"])?;
    Some(EmbeddedTopic {
        partitions: section.read("partitions", |count| count.count(1, 10_000)).map(|count| count as i32),
        settings: settings(section.get("settings"), |name, value| BrokerValue::TopicSetting(name, value)),
        sample: section.read("sample", Item::path),
        name: section.require("name", "orders").and_then(name)?,
    })
}

fn settings(
    item: Option<&Item<'_>>,
    kind: for<'a> fn(&'a str, &'a str) -> BrokerValue<'a>,
) -> BTreeMap<String, String> {
    let setting = |(name, item): (&str, Item<'_>)| {
        // `cleanup.policy` is a list.
        let value = item.list().iter().map(Item::any_text).collect::<Option<Vec<_>>>()?.join(",");
        is_accepted(&item, kind(name, &value)).then(|| (name.to_owned(), value))
    };
    item.and_then(Item::entries).unwrap_or_default().into_iter().filter_map(setting).collect()
}

fn is_accepted(item: &Item<'_>, value: BrokerValue<'_>) -> bool {
    let outcome = (item.reader.environment.check_broker_value)(value);
    if let Err(why) = &outcome {
        let (message, remedy) = why.rsplit_once("; ").unwrap_or((why, "see docs/broker.md"));
        item.error(message, remedy);
    }
    outcome.is_ok()
}

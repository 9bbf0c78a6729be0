//! The keys of the Kafka sink.

use offtake_config::sink_keys::{Item, Section, brokers, property, refuse_property, template};
use offtake_core::*;

use crate::settings::{Kept, TopicSettings};

pub(crate) const KEYS: [&str; 7] = ["brokers", "topic", "partitioner", "keyless", "keep", "compression", "properties"];

pub(crate) fn read(section: &Section<'_>, source: Option<&SourceSettings>) -> Option<TopicSettings> {
    let topics = source.map(|source| source.topics.clone()).unwrap_or_default();
    let partitioner = section.read("partitioner", |item| match item.any_text()?.trim().parse() {
        Ok(number @ 0..) => Some(Partitioner::Fixed(number)),
        _ => item.word(),
    });
    let mut producer = match (section.get("brokers"), source.filter(|source| source.is_kafka())) {
        (None, Some(source)) => ProducerSettings::beside(source),
        _ => ProducerSettings {
            brokers: section.require("brokers", "[localhost:9092]").and_then(brokers).unwrap_or_default(),
            properties: Default::default(),
        },
    };
    let codec = section.read("compression", |item| {
        item.one_of(&["lz4", "none", "gzip", "snappy", "zstd"].map(|codec| (codec, codec)))
    });
    producer.properties.extend(codec.map(|codec| ("compression.codec".to_owned(), Secret(codec.into()))));
    let entries = section.read("properties", Item::entries).unwrap_or_default();
    producer.properties.extend(
        entries.iter().filter_map(|(name, item)| Some(((*name).to_owned(), property(item, name, item.any_text()?)))),
    );
    for (name, item) in entries.iter().filter(|(name, _)| producer.properties.contains_key(*name)) {
        if let Err(why) = offtake_kafka::check_producer_property(&producer, name) {
            refuse_property(item, &why);
        }
    }

    let item = section.require("topic", "orders-copy")?;
    let topic = template(item, &item.text()?, &topics, false)?;
    if !is_legal_topic_name(&topic.render(|_| "t".into())) {
        return item.invalid("a topic's name", TOPIC_NAME_RULE);
    }
    // Which topics a pattern brings is known only when running, and is checked again then.
    let mut written = topics
        .exact_names()
        .map(|name| topic.render(|piece| topics.fill(piece, name)))
        .chain(topic.is_fixed().then(|| topic.to_string()));
    if source.is_some_and(|source| producer.is_at(&source.brokers))
        && (topic.0 == [Piece::Topic] || written.any(|name| topics.has_topic(&name)))
    {
        item.error(
            "the pipeline would read its own output, for ever",
            "choose a topic that `source.topics` does not match",
        );
    }
    let partitioner = partitioner.unwrap_or(Partitioner::Murmur2);
    let scatters_keyless = section.read("keyless", |item| match partitioner {
        Partitioner::Murmur2 | Partitioner::Crc32 | Partitioner::Fnv1a => {
            item.one_of(&[("source", false), ("random", true)])
        }
        _ => item.fault("`keyless` is for a partitioner that hashes keys", "remove it"),
    });
    let parts = ["key", "headers", "timestamp"];
    let listed = section.get("keep").map_or(parts.to_vec(), |list| {
        list.list().iter().filter_map(|item| item.one_of(&parts.map(|part| (part, part)))).collect()
    });
    let [key, headers, timestamp] = parts.map(|part| listed.contains(&part));
    Some(TopicSettings {
        producer,
        topic,
        partitioner,
        scatters_keyless: scatters_keyless.unwrap_or(false),
        kept: Kept { key, headers, timestamp },
    })
}

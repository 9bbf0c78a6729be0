//! The keys of the Kafka sink.

use offtake_config::sink_keys::Syntax::{Either, Map};
use offtake_config::sink_keys::{
    ANY_TEXT, BROKER_LIST, Count, Custom, Defaulted, Item, Key, KeyGroup, ListOf, Required,
    Section, TEXT, TemplateUse, ValueType, Words, read_properties, template,
};
use offtake_core::{
    Keyword, Partitioner, Piece, ProducerSettings, Secret, SourceSettings, TOPIC_NAME_RULE,
    Template, TopicSelection, is_legal_topic_name,
};

use crate::settings::{Kept, TopicSettings};

pub(crate) const KEYS: KeyGroup = &[
    &BROKERS,
    &TOPIC,
    &PARTITIONER,
    &KEYLESS,
    &KEEP,
    &COMPRESSION,
    &PROPERTIES,
];

const BROKERS: Required<Vec<String>> = Key::required(
    "brokers",
    &BROKER_LIST,
    "[localhost:9092]",
    "The cluster to write to. Without it, that is the source's, with its login.",
)
.unless("the source is Kafka");
const TOPIC: Required<String> = Key::required(
    "topic",
    &TEXT,
    "orders-copy",
    "It may hold `{topic}` and a pattern's captures, as `{1}`. A missing one is created, with as \
     many partitions as its source.",
);
const PARTITIONER: Defaulted<Partitioner> = Key::defaulted(
    "partitioner",
    &Custom {
        syntax: Either(&[
            &PARTITIONERS,
            &Count {
                min: 0,
                max: i32::MAX as usize,
            },
        ]),
        read: partitioner,
    },
    "murmur2",
    "Chooses each record's partition. The hashes are those of Java, librdkafka and Sarama, and a \
     number is one partition.",
);
const PARTITIONERS: Words<Partitioner> = Words(Partitioner::KEYWORDS);
const KEYLESS: Defaulted<bool> = Key::defaulted(
    "keyless",
    &Words(&[("source", false), ("random", true)]),
    "source",
    "Where a record without a key goes under a hash: after its source partition, or anywhere.",
);
const KEEP: Key<Vec<RecordPart>> = Key::optional(
    "keep",
    &ListOf(&Words(&[
        ("key", RecordPart::Key),
        ("headers", RecordPart::Headers),
        ("timestamp", RecordPart::Timestamp),
    ])),
    "all",
    "What passes through besides the value.",
);
const COMPRESSION: Key<&str> = Key::optional(
    "compression",
    &Words(&[
        codec("lz4"),
        codec("none"),
        codec("gzip"),
        codec("snappy"),
        codec("zstd"),
    ]),
    "`lz4`",
    "The codec of the record batches.",
);
const PROPERTIES: Key = Key::optional(
    "properties",
    &Map(&ANY_TEXT),
    "none",
    "librdkafka's properties. `linger.ms` is 50, which delays no commit.",
);

#[derive(Clone, Copy, PartialEq)]
enum RecordPart {
    Key,
    Headers,
    Timestamp,
}

/// librdkafka has the same words.
const fn codec(name: &'static str) -> (&'static str, &'static str) {
    (name, name)
}

pub(crate) fn read(
    section: &Section<'_>,
    source: Option<&SourceSettings>,
) -> Option<TopicSettings> {
    let topics = source
        .map(|source| source.topics.clone())
        .unwrap_or_default();
    let partitioner = section.value(&PARTITIONER);
    let producer = producer(section, source);
    let item = section.require(&TOPIC)?;
    let topic = template(item, &TOPIC.read(item)?, &topics, TemplateUse::Topic)?;
    if !is_legal_topic_name(&topic.render(|_| "t".into())) {
        return item.invalid("a topic's name", TOPIC_NAME_RULE);
    }
    if source.is_some_and(|source| producer.is_at(&source.brokers)) && is_among(&topic, &topics) {
        item.error(
            "the pipeline would read its own output, for ever",
            "choose a topic that `source.topics` does not match",
        );
    }
    let scatters_keyless = section.value_with(&KEYLESS, |item| match partitioner {
        Partitioner::Murmur2 | Partitioner::Crc32 | Partitioner::Fnv1a => KEYLESS.read(item),
        _ => item.fail(
            "`keyless` is for a partitioner that hashes keys",
            "remove it",
        ),
    });
    let listed = section.read(&KEEP);
    let keeps = |part| listed.as_ref().is_none_or(|listed| listed.contains(&part));
    let kept = Kept {
        key: keeps(RecordPart::Key),
        headers: keeps(RecordPart::Headers),
        timestamp: keeps(RecordPart::Timestamp),
    };
    Some(TopicSettings {
        producer,
        topic,
        partitioner,
        scatters_keyless,
        kept,
    })
}

fn partitioner(item: &Item<'_>) -> Option<Partitioner> {
    match item.any_text()?.trim().parse() {
        Ok(number @ 0..) => Some(Partitioner::Fixed(number)),
        _ => PARTITIONERS.read(item),
    }
}

fn producer(section: &Section<'_>, source: Option<&SourceSettings>) -> ProducerSettings {
    let mut producer = match source {
        Some(source) if source.is_kafka() && !section.has(&BROKERS) => {
            ProducerSettings::beside(source)
        }
        _ => ProducerSettings {
            brokers: section.read_required(&BROKERS).unwrap_or_default(),
            properties: Default::default(),
        },
    };
    if let Some(codec) = section.read(&COMPRESSION) {
        producer
            .properties
            .insert("compression.codec".to_owned(), Secret(codec.into()));
    }
    let entries = section
        .read_with(&PROPERTIES, read_properties)
        .unwrap_or_default();
    let pairs = entries.iter().map(|it| (it.name.clone(), it.value.clone()));
    producer.properties.extend(pairs);
    // Each is checked against all of the others.
    for property in &entries {
        if let Err(why) = offtake_kafka::check_producer_property(&producer, &property.name) {
            property.reject(&why);
        }
    }
    producer
}

/// Which topics a pattern brings is known only when running, and is checked again then.
fn is_among(written: &Template, read: &TopicSelection) -> bool {
    written.0 == [Piece::Topic]
        || read
            .exact_names()
            .any(|name| read.has_topic(&written.render(|piece| read.fill(piece, name))))
        || (written.is_fixed() && read.has_topic(&written.to_string()))
}

//! The keys that say what happens to a bad record, and how many of them stop a pipeline.

use std::path::PathBuf;

use offtake_core::{
    BatchShare, DEAD_LETTER_TABLE, DeadLetters, ErrorPolicy, Keyword, OnError, Piece,
    SourceSettings, TableName, Template, TopicSelection, is_legal_topic_name,
};
use offtake_sink::DeadLetterPlace;

use crate::definition::KeySet;
use crate::definition::Syntax::{Either, Keys, Text};
use crate::item::Item;
use crate::key::{Defaulted, Key};
use crate::placeholders::table_name;
use crate::plan::Sinks;
use crate::section::Section;
use crate::value_type::{Custom, PATH, Words};

pub(crate) const ON_ERROR: Key<OnError> = Key::optional(
    "on_error",
    &Words(OnError::KEYWORDS),
    "`dead-letter` where there is a place for them, else `stop`",
    "What happens to a [bad record](delivery.md#bad-records). `dead-letter` keeps its bytes and \
     the error. `stop` commits all before it, and exits 1. `skip` counts it and passes over it.",
);
pub(crate) const ON_REFUSED: Key<OnError> = Key::optional(
    "on_refused",
    &Words(OnError::KEYWORDS),
    "as `on_error`",
    "If set, it alone decides for the rows that only the database refuses, and no limit counts \
     them.",
);
pub(crate) const ERROR_LIMIT: Key = Key::optional(
    "error_limit",
    &Either(&[&LIMIT, &Keys(&LIMIT_KEYS)]),
    "the default of `in_a_row`",
    "The run exits 1 after this many bad records. A single value stands for `in_a_row`.",
);
pub(crate) const DEAD_LETTERS: Key = Key::optional(
    "dead_letters",
    &Keys(&PLACE_KEYS),
    "for a table sink, the table `offtake_dead_letters`",
    "Where bad records are kept: in one table, file or topic.",
);

const LIMIT: Custom<ErrorLimit> = Custom::text("number or `none`", error_limit);
const LIMIT_KEYS: KeySet = KeySet {
    id: "error_limit",
    title: "Error limit",
    keys: &[&[&IN_A_ROW, &TOTAL, &PER_BATCH]],
};
const IN_A_ROW: Defaulted<ErrorLimit> = Key::defaulted(
    "in_a_row",
    &LIMIT,
    "1000",
    "Bad records in a row. The count is saved with the positions, so only a good record or a \
     higher limit gets past it.",
);
const TOTAL: Defaulted<ErrorLimit> = Key::defaulted(
    "total",
    &LIMIT,
    "none",
    "Bad records since the pipeline's start in this process.",
);
const PER_BATCH: Key<BatchShare> = Key::optional(
    "per_batch",
    &Custom::text("number or percentage", share),
    "no limit",
    "Bad records within one batch. A percentage applies from 300 records on.",
);

const PLACE_KEYS: KeySet = KeySet {
    id: "dead_letters",
    title: "Dead letters",
    keys: &[&[&TABLE, &FILE, &TOPIC]],
};
const TABLE: Key = Key::optional(
    "table",
    &Text("`table` or `schema.table`"),
    "none",
    "A table that is written in the rows' transaction. It needs a single table sink without a \
     `filter`.",
);
const FILE: Key<PathBuf> = Key::optional(
    "path",
    &PATH,
    "none",
    "A file of JSON lines. It is synced before the commit, so letters may repeat after a crash.",
);
const TOPIC: Key<String> = Key::optional(
    "topic",
    &Custom::text("topic name", topic_name),
    "none",
    "A topic that gets the original record, with [the cause in \
     headers](producing.md#dead-letters-in-a-topic).",
);

#[derive(Clone, Copy)]
enum ErrorLimit {
    Unlimited,
    Records(u64),
}

impl ErrorLimit {
    fn records(self) -> Option<u64> {
        match self {
            Self::Unlimited => None,
            Self::Records(count) => Some(count),
        }
    }
}

pub(crate) fn read(
    pipeline: &Section<'_>,
    source: Option<&SourceSettings>,
    sinks: Option<&Sinks>,
) -> (ErrorPolicy, Option<DeadLetters>) {
    let mut dead_letters =
        pipeline.read_with(&DEAD_LETTERS, |item| dead_letters(item, source, sinks));
    if dead_letters.is_none() && allows_table(sinks) {
        let table = Template(vec![Piece::Text(DEAD_LETTER_TABLE.into())]);
        dead_letters = Some(DeadLetters::Table(TableName {
            schema: None,
            table,
        }));
    }
    let action = |key: &Key<OnError>| {
        pipeline.read_with(key, |item| match key.read(item)? {
            OnError::DeadLetter if dead_letters.is_none() && !pipeline.has(&DEAD_LETTERS) => item
                .fail(
                    "this sink has no place for dead letters of its own",
                    "add one, as in `dead_letters: {path: dead.jsonl}`",
                ),
            on_error => Some(on_error),
        })
    };
    let on_error = action(&ON_ERROR).unwrap_or(if dead_letters.is_some() {
        OnError::DeadLetter
    } else {
        OnError::Stop
    });

    let (single_limit, limits) = match pipeline.get(&ERROR_LIMIT) {
        Some(item) if !item.is_map() => (IN_A_ROW.read(item), item.empty_section()),
        _ => (None, pipeline.subsection(&ERROR_LIMIT, &LIMIT_KEYS)),
    };
    let policy = ErrorPolicy {
        on_error,
        limit_in_a_row: single_limit
            .unwrap_or_else(|| limits.value(&IN_A_ROW))
            .records(),
        limit_total: limits.value(&TOTAL).records(),
        limit_per_batch: limits.read(&PER_BATCH),
        on_refused: action(&ON_REFUSED),
    };
    (policy, dead_letters)
}

/// Sinks that have errors get the benefit of the doubt.
fn allows_table(sinks: Option<&Sinks>) -> bool {
    sinks.is_none_or(|sinks| sinks.capabilities().dead_letters == Some(DeadLetterPlace::Table))
}

fn error_limit(item: &Item<'_>) -> Option<ErrorLimit> {
    item.parsed(
        "a number of bad records above 0, or `none`",
        "`1000`",
        |text| match text.replace('_', "").parse() {
            Ok(count @ 1..) => Some(ErrorLimit::Records(count)),
            _ => text
                .eq_ignore_ascii_case("none")
                .then_some(ErrorLimit::Unlimited),
        },
    )
}

fn share(item: &Item<'_>) -> Option<BatchShare> {
    item.parsed(
        "a number above 0, or a percentage",
        "`10` or `5%`",
        |text| match text.strip_suffix('%') {
            Some(percent) => percent
                .trim()
                .parse()
                .ok()
                .filter(|percent| (1..=100).contains(percent))
                .map(BatchShare::Percent),
            None => text
                .parse()
                .ok()
                .filter(|&count| count > 0)
                .map(BatchShare::Count),
        },
    )
}

fn topic_name(item: &Item<'_>) -> Option<String> {
    item.parsed("a topic's name", "`orders-dead`", |name| {
        is_legal_topic_name(name).then(|| name.to_owned())
    })
}

fn dead_letters(
    item: &Item<'_>,
    source: Option<&SourceSettings>,
    sinks: Option<&Sinks>,
) -> Option<DeadLetters> {
    let section = item.section(&PLACE_KEYS)?;
    match (section.get(&TABLE), section.get(&FILE), section.get(&TOPIC)) {
        (Some(table), None, None) => dead_letter_table(table, sinks),
        (None, Some(path), None) => FILE.read(path).map(DeadLetters::File),
        (None, None, Some(topic)) => dead_letter_topic(topic, source, sinks),
        (_, _, Some(_)) => item.fail(
            "`dead_letters` names two places",
            "keep one of `table`, `path` and `topic`",
        ),
        _ => item.fail(
            "`dead_letters` needs one of `table`, `path` and `topic`",
            "write it like `{path: dead.jsonl}`",
        ),
    }
}

fn dead_letter_table(item: &Item<'_>, sinks: Option<&Sinks>) -> Option<DeadLetters> {
    if !allows_table(sinks) {
        return item.fail(
            "only a single table sink without a `filter` can keep dead letters in a table",
            "use `path`",
        );
    }
    let name = table_name(item, &TopicSelection::default())?;
    if !name.table.is_fixed() || !name.schema.iter().all(Template::is_fixed) {
        return item.fail(
            "the dead letters' table cannot have placeholders",
            "name one table; its rows carry their topic",
        );
    }
    Some(DeadLetters::Table(name))
}

fn dead_letter_topic(
    item: &Item<'_>,
    source: Option<&SourceSettings>,
    sinks: Option<&Sinks>,
) -> Option<DeadLetters> {
    let name = TOPIC.read(item)?;
    let source = source?;
    let is_at_source = match sinks?.single().and_then(|sink| sink.factory.kafka_output()) {
        Some(sink) => sink.producer.is_at(&source.brokers),
        _ if !source.is_kafka() => {
            return item.fail(
                "this pipeline has no Kafka to keep dead letters in",
                "use `path`",
            );
        }
        _ => true,
    };
    if is_at_source && source.topics.has_topic(&name) {
        return item.fail(
            "the pipeline would read its own dead letters, for ever",
            "choose a topic that `source.topics` does not match",
        );
    }
    Some(DeadLetters::Topic(name))
}

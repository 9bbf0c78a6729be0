//! Notices records that land, but most likely not as their pipeline's author meant.

use std::fmt;

use offtake_core::text::printable;
use offtake_core::{ColumnSource, Debezium, OnTombstone, Record, Step};
use offtake_schema::Decimal;

use super::row::Row;
use crate::debezium::{Message, Notice};
use crate::{Mapping, Value};

/// Each reader looks closely at this many rows, since a topic's records are mostly alike.
const SAMPLED_ROWS: u8 = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    PassedOver {
        topic: String,
        notice: Notice,
    },
    ChangeEvents,
    FlattenedEvents,
    /// Each is as an error would show it.
    KeyDisagrees {
        key: String,
        value: String,
    },
}

impl Advice {
    /// Equal for two that need be given only once.
    pub fn subject(&self) -> &str {
        match self {
            Self::PassedOver { topic, .. } => topic,
            Self::ChangeEvents => "change events",
            Self::FlattenedEvents => "flattened events",
            Self::KeyDisagrees { .. } => "the key",
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PassedOver { topic, notice } => write!(
                f,
                "topic {} has Debezium's {notice}, which are no rows and are passed over",
                printable(topic)
            ),
            Self::ChangeEvents => f.write_str(
                "the records look like Debezium's change events. `cdc: debezium` would apply them to \
                 the table",
            ),
            Self::FlattenedEvents => f.write_str(
                "the records look like Debezium's flattened events, whose deletes and placeholders \
                 are now stored as values. Set `cdc: {kind: debezium, flattened: true}`",
            ),
            Self::KeyDisagrees { key, value } => {
                let remedy = if key.starts_with("\"Struct{") {
                    "Have Kafka Connect write keys with its JsonConverter, in place of its \
                     StringConverter"
                } else if key.starts_with("\"\"") || key.starts_with("\"\\\"") {
                    "Set `key_format: json`"
                } else {
                    "Say how keys are written as `key_format`, or set `on_tombstone: skip`"
                };
                write!(
                    f,
                    "a record's key is {key}, but its value has {value} for the key column, so its \
                     tombstone would not delete that row. {remedy}"
                )
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Advisor {
    sampled: u8,
    pub advice: Vec<Advice>,
}

impl Advisor {
    /// Few records have a placeholder, so all that could overwrite a value are searched for one.
    #[inline]
    pub fn wants(&self, mapping: &Mapping, record: &Record<'_>) -> bool {
        static FINDER: std::sync::LazyLock<memchr::memmem::Finder<'_>> =
            std::sync::LazyLock::new(|| memchr::memmem::Finder::new(Debezium::PLACEHOLDER));
        self.sampled < SAMPLED_ROWS
            || (!mapping.key_columns.is_empty()
                && mapping.settings.decoding.debezium.is_none()
                && FINDER.find(record.value.unwrap_or_default()).is_some())
    }

    /// Whole change events delete rows without a tombstone's help.
    pub fn compares_keys(&self, mapping: &Mapping) -> bool {
        mapping.settings.on_tombstone == OnTombstone::Delete && !mapping.reads_whole_events()
    }

    pub fn pass_over(&mut self, topic: &str, notice: Notice) {
        let topic = topic.to_owned();
        self.add(Advice::PassedOver { topic, notice });
    }

    fn add(&mut self, advice: Advice) {
        if self
            .advice
            .iter()
            .all(|known| known.subject() != advice.subject())
        {
            self.advice.push(advice);
        }
    }

    pub fn look_at(&mut self, row: &Row<'_>) {
        if row.is_delete() {
            return;
        }
        self.sampled = self.sampled.saturating_add(1);
        let (mapping, whole) = (row.mapping, row.whole());
        if self.compares_keys(mapping) {
            for &(column, _) in &mapping.key_columns {
                if let (Some(key), Some(value)) = (row.in_key(column), row.plain_field(column))
                    && !matches!(mapping.reading(column), offtake_core::Reading::Hmac(_))
                    && disagree(key, value)
                {
                    let (key, value) = (key.shown(), value.shown());
                    self.add(Advice::KeyDisagrees { key, value });
                }
            }
        }
        if mapping.settings.decoding.debezium.is_some() || !mapping.drops_fields {
            return;
        }
        // Rules that reach into the events show that they are meant to be stored.
        let names = |name: &str| {
            mapping.settings.columns.iter().any(|rule| {
                matches!(&rule.source, ColumnSource::Path(steps) if steps.first() == Some(&Step::Field(name.into())))
            })
        };
        let mut is_flattened = false;
        whole.each_field(|name, value| {
            is_flattened |= name == "__deleted"
                || value
                    .to_text()
                    .is_some_and(|text| text.contains(Debezium::PLACEHOLDER));
        });
        let is_event = whole.field("source").is_some()
            && matches!(
                Message::read(whole, &Debezium::default(), ""),
                Ok(Message::Change(_))
            );
        if is_event && !names("after") && !names("op") {
            self.add(Advice::ChangeEvents);
        } else if is_flattened && !is_event && !names("__deleted") {
            self.add(Advice::FlattenedEvents);
        }
    }
}

/// Only what no column could read as the same value counts.
fn disagree(key: Value<'_>, value: Value<'_>) -> bool {
    let (Value::Text(_) | Value::Number(_) | Value::Integer(_), Some(key), Some(value)) =
        (value, key.to_text(), value.to_text())
    else {
        return false;
    };
    match (Decimal::parse(&key), Decimal::parse(&value)) {
        (Some(key), Some(value)) => !key.has_digits_of(&value),
        _ => !key.eq_ignore_ascii_case(&value),
    }
}

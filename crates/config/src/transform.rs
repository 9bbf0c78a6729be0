//! A sink's `filter`, templates and `time`. They are read here for every sink, and its kind says
//! which it allows.

use offtake_core::{
    Filter, Keyword, MessageSettings, OnBadCast, StampFormat, TimeStyle, TransformSettings,
};

use crate::definition::Syntax::Keys;
use crate::definition::{KeyGroup, KeySet};
use crate::filter;
use crate::item::Item;
use crate::key::{Defaulted, Key};
use crate::message::{MESSAGE_TEMPLATE, TIME_ZONE};
use crate::value_type::{Count, Custom, Words};

pub const FILTER: Key<Vec<Filter>> = Key::optional(
    "filter",
    &filter::FILTERS,
    "every record passes",
    "The [tests](sinks.md#filter) that a record must pass to reach this sink.",
);
pub const TIME: Key<TimeStyle> = Key::optional(
    "time",
    &Custom {
        syntax: Keys(&TIME_KEYS),
        read: time_style,
    },
    "the default of each key",
    "How templates write times.",
);

/// For a sink whose values a template can make.
pub const TEMPLATE_KEYS: KeyGroup = &[&TEMPLATE, &ON_BAD_CAST];
pub const TEMPLATE: Key<String> = Key::optional(
    "template",
    &MESSAGE_TEMPLATE,
    "the record's value",
    "A [template](sinks.md#templates) that makes the value. No line break is added.",
);
const ON_BAD_CAST: Key<OnBadCast> = Key::optional(
    "on_bad_cast",
    &Words(OnBadCast::KEYWORDS),
    "`reject`",
    "For a value in `$(format-json)` that is not of its type, as in `pid=int($PID)`. `reject` \
     makes the record a bad one, `text` writes the value in quotes, and `omit` leaves it out.",
);
pub const KEY_TEMPLATE: Key<String> = Key::optional(
    "key_template",
    &MESSAGE_TEMPLATE,
    "the record's key",
    "A [template](sinks.md#templates) that makes the key.",
);
pub const PATH_TEMPLATE: Key<String> = Key::optional(
    "path_template",
    &MESSAGE_TEMPLATE,
    "none",
    "In place of `path`: a [template](sinks.md#templates) that makes the path. A macro fills one \
     name, and cannot leave its folder.",
);

const TIME_KEYS: KeySet = KeySet {
    id: "time",
    title: "Time",
    keys: &[&[&ZONE, &PATH_ZONE, &FRACTION_DIGITS, &STAMP]],
};
const ZONE: Key<String> = Key::optional(
    "zone",
    &TIME_ZONE,
    "the message's own",
    "The zone in which times are written.",
);
const PATH_ZONE: Key<String> = Key::optional(
    "path_zone",
    &TIME_ZONE,
    "the message's own",
    "The zone of times in `path_template`.",
);
const FRACTION_DIGITS: Defaulted<usize> = Key::defaulted(
    "fraction_digits",
    &Count { min: 0, max: 6 },
    "0",
    "How many digits of a second's fraction are written.",
);
const STAMP: Defaulted<StampFormat> = Key::defaulted(
    "stamp",
    &Words(StampFormat::KEYWORDS),
    "bsd",
    "The format of `$STAMP`.",
);

pub(crate) fn read(sink: &Item<'_>, message: &MessageSettings) -> TransformSettings {
    TransformSettings {
        message: message.clone(),
        time: read_key(sink, &TIME).unwrap_or_default(),
        filters: read_key(sink, &FILTER).unwrap_or_default(),
        template: read_key(sink, &TEMPLATE),
        key_template: read_key(sink, &KEY_TEMPLATE),
        path_template: read_key(sink, &PATH_TEMPLATE).map(|path| split_path(&path).1.to_owned()),
        on_bad_cast: read_key(sink, &ON_BAD_CAST),
    }
}

fn read_key<V>(sink: &Item<'_>, key: &Key<V>) -> Option<V> {
    key.read(&sink.peek(key)?)
}

fn time_style(item: &Item<'_>) -> Option<TimeStyle> {
    let section = item.section(&TIME_KEYS)?;
    Some(TimeStyle {
        zone: section.read(&ZONE),
        path_zone: section.read(&PATH_ZONE),
        fraction_digits: section.value(&FRACTION_DIGITS),
        stamp: section.value(&STAMP),
    })
}

/// A path template's fixed folder, and the rest.
pub fn split_path(path: &str) -> (&str, &str) {
    let fixed = &path[..path.find('$').unwrap_or(path.len())];
    path.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1))
}

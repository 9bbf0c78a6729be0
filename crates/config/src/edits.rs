//! The keys of the steps that are built in.

use offtake_core::{
    CastType, ColumnRule, ColumnSource, EditAction, EditCondition, EditStep, EpochUnit, Keyword,
    Reading, RecordTest, TimeEdit, TimeForm, TopicName, Unwrap, UnwrappedDelete, ValueEncoding,
    Variable,
};

use crate::columns::{COLUMN_SOURCE, CONSTANT, FIELD_PATH, UNITS, column_rule, time_format};
use crate::definition::Syntax::{Either, Flag, Keys, List, Map, Text};
use crate::definition::{KeyGroup, KeySet};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::section::Section;
use crate::topics::TOPIC_NAME;
use crate::value_type::{ANY_TEXT, Count, Custom, FLAG, ListOf, NAMES, TEXT, ValueType, Words};

/// Each old name with its new one.
pub const RENAMES: Custom<Vec<(String, String)>> = Custom {
    syntax: Map(&Text("name")),
    read: renames,
};

pub(crate) const ACTION_KEYS: KeyGroup = &[
    &RENAME, &DROP, &KEEP, &ADD, &MASK, &CAST, &TIME, &FLATTEN, &HOIST, &EXTRACT, &UNWRAP,
    &DISCARD, &ENCODE,
];
const ACTIONS: [&Key<EditAction>; 13] = [
    &RENAME, &DROP, &KEEP, &ADD, &MASK, &CAST, &TIME, &FLATTEN, &HOIST, &EXTRACT, &UNWRAP,
    &DISCARD, &ENCODE,
];
pub(crate) const CONDITION_KEYS: KeyGroup = &[&WHEN, &UNLESS];

const RENAME: Key<EditAction> = Key::optional(
    "rename",
    &Custom {
        syntax: Map(&Text("name")),
        read: |item| renames(item).map(EditAction::Rename),
    },
    "none",
    "Gives fields new names, as in `{old: new}`.",
);
const DROP: Key<EditAction> = Key::optional(
    "drop",
    &Custom {
        syntax: List(&Text("name")),
        read: |item| NAMES.read(item).map(EditAction::Drop),
    },
    "none",
    "Removes these fields.",
);
const KEEP: Key<EditAction> = Key::optional(
    "keep",
    &Custom {
        syntax: List(&Text("name")),
        read: |item| NAMES.read(item).map(EditAction::Keep),
    },
    "none",
    "Removes all other fields.",
);
const ADD: Key<EditAction> = Key::optional(
    "add",
    &Custom {
        syntax: Map(&Either(&[&COLUMN_SOURCE, &Keys(&ADDED_KEYS)])),
        read: add,
    },
    "none",
    "Sets fields, each from a path, a constant, `$topic`, `$partition`, `$offset` or `$timestamp`.",
);
const MASK: Key<EditAction> = Key::optional(
    "mask",
    &Custom {
        syntax: Keys(&MASK_KEYS),
        read: mask,
    },
    "none",
    "Replaces the values of fields.",
);
const CAST: Key<EditAction> = Key::optional(
    "cast",
    &Custom {
        syntax: Map(&CAST_TYPE),
        read: cast,
    },
    "none",
    "[Gives fields other types](processing.md#built-in-steps). The name `.` is the whole value.",
);
const TIME: Key<EditAction> = Key::optional(
    "time",
    &Custom {
        syntax: Keys(&TIME_KEYS),
        read: time,
    },
    "none",
    "Turns a time into another form.",
);
const FLATTEN: Key<EditAction> = Key::optional(
    "flatten",
    &Custom::text("text", |item| item.any_text().map(EditAction::Flatten)),
    "none",
    "Lifts the fields of nested objects to the top, with this text between their names.",
);
const HOIST: Key<EditAction> = Key::optional(
    "hoist",
    &Custom::text("name", |item| item.text().map(EditAction::Hoist)),
    "none",
    "Makes the value the only field of an object.",
);
const EXTRACT: Key<EditAction> = Key::optional(
    "extract",
    &Custom::text("field path", |item| {
        FIELD_PATH.read(item).map(EditAction::Extract)
    }),
    "none",
    "Makes this field the value. If it is null, the record becomes a tombstone.",
);
const UNWRAP: Key<EditAction> = Key::optional(
    "unwrap",
    &Custom {
        syntax: Either(&[&Flag, &Keys(&UNWRAP_KEYS)]),
        read: unwrap,
    },
    "none",
    "Makes a Debezium change event its row, and drops truncates. Other values pass.",
);
const DISCARD: Key<EditAction> = Key::optional(
    "discard",
    &Custom {
        syntax: Flag,
        read: |item| only_true(item).map(|()| EditAction::Discard),
    },
    "none",
    "Drops the record. It is for `when` or `unless`.",
);
const ENCODE: Key<EditAction> = Key::optional(
    "encode",
    &Custom {
        syntax: Either(&[&ENCODINGS]),
        read: |item| ENCODINGS.read(item).map(EditAction::Encode),
    },
    "none",
    "Writes the value as JSON without Kafka Connect's envelope. `text` writes a string without its \
     quotes, so it is a last step.",
);
const CAST_TYPE: Words<CastType> = Words(CastType::KEYWORDS);
const ENCODINGS: Words<ValueEncoding> = Words(ValueEncoding::KEYWORDS);

const TEST: Custom<RecordTest> = Custom {
    syntax: Keys(&TEST_KEYS),
    read: test,
};
const WHEN: Key<RecordTest> = Key::optional(
    "when",
    &TEST,
    "every record",
    "A built-in step is only for the records that pass this test.",
);
const UNLESS: Key<RecordTest> = Key::optional(
    "unless",
    &TEST,
    "every record",
    "A built-in step is only for the records that fail this test.",
);
const TEST_KEYS: KeySet = KeySet {
    id: "record_test",
    title: "Test of a record",
    keys: &[&[&TOPIC, &HEADER, &TOMBSTONE]],
};
const TOPIC: Key<Vec<TopicName>> = Key::optional(
    "topic",
    &ListOf(&TOPIC_NAME),
    "not tested",
    "Passes if the record is from one of these topics.",
);
const HEADER: Key<String> = Key::optional(
    "header",
    &TEXT,
    "not tested",
    "Passes if the record has a header of this name.",
);
const TOMBSTONE: Key<()> = Key::optional(
    "tombstone",
    &Custom {
        syntax: Flag,
        read: only_true,
    },
    "not tested",
    "Passes if the record has no value.",
);

const ADDED_KEYS: KeySet = KeySet {
    id: "added_field",
    title: "Added field",
    keys: &[&[&CONSTANT]],
};

const MASK_KEYS: KeySet = KeySet {
    id: "mask",
    title: "Mask",
    keys: &[&[&MASKED, &REPLACEMENT]],
};
const MASKED: Required<Vec<String>> = Key::required(
    "fields",
    &NAMES,
    "[ssn]",
    "The fields. One that is null stays so.",
);
const REPLACEMENT: Key<String> = Key::optional(
    "with",
    &ANY_TEXT,
    "by the type: 0, `false`, empty, or the start of 1970",
    "The new value, for fields that are text or numbers.",
);

const TIME_KEYS: KeySet = KeySet {
    id: "time_step",
    title: "Time step",
    keys: &[&[&TIME_FIELD, &TO, &UNIT, &FORMAT, &DIGITS]],
};
const TIME_FIELD: Key<String> = Key::optional(
    "field",
    &TEXT,
    "the whole value",
    "The field that has the time.",
);
const TO: Required<TimeForm> = Key::required(
    "to",
    &Words(TimeForm::KEYWORDS),
    "timestamp",
    "What it becomes, in UTC.",
);
const UNIT: Key<EpochUnit> = Key::optional(
    "epoch",
    &Words(UNITS),
    "none",
    "The unit since 1970 of a number that is read or written.",
);
const FORMAT: Key = Key::optional(
    "format",
    &Text("strptime pattern"),
    "ISO 8601",
    "The layout of text that is read or written.",
);
const DIGITS: Defaulted<usize> = Key::defaulted(
    "digits",
    &Count { min: 0, max: 6 },
    "6",
    "How many digits after the second's point are kept. The rest are cut off.",
);

const UNWRAP_KEYS: KeySet = KeySet {
    id: "unwrap",
    title: "Unwrap",
    keys: &[&[&DELETES, &TOMBSTONES, &EVENT_FIELDS]],
};
const DELETES: Defaulted<UnwrappedDelete> = Key::defaulted(
    "deletes",
    &Words(UnwrappedDelete::KEYWORDS),
    "tombstone",
    "What a delete becomes. `rewrite` gives the old row, and adds `__deleted` to every row.",
);
const TOMBSTONES: Defaulted<bool> = Key::defaulted(
    "tombstones",
    &Words(&[("drop", false), ("keep", true)]),
    "drop",
    "For the tombstone that Debezium sends after a delete.",
);
const EVENT_FIELDS: Key = Key::optional(
    "fields",
    &Map(&FIELD_PATH),
    "none",
    "Fields that the row gets from its event, as in `{__op: .op}`.",
);

/// How many of the built-in steps `step` names.
pub(crate) fn count(step: &Section<'_>) -> usize {
    ACTIONS.iter().filter(|&&key| step.has(key)).count()
}

pub(crate) fn read(step: &Section<'_>) -> Option<EditStep> {
    let action = ACTIONS.iter().find_map(|key| step.read(key));
    let condition = match (step.get(&WHEN), step.get(&UNLESS)) {
        (None, None) => None,
        (Some(_), Some(second)) => {
            second.fail("a step has both `when` and `unless`", "keep one")?
        }
        (Some(item), None) | (None, Some(item)) => Some(EditCondition {
            test: test(item)?,
            is_negated: step.has(&UNLESS),
        }),
    };
    Some(EditStep {
        action: action?,
        condition,
    })
}

/// Reads each value of a map, also after one has failed.
fn each_entry<T>(map: &Item<'_>, read: impl Fn(&str, &Item<'_>) -> Option<T>) -> Option<Vec<T>> {
    let entries = map.entries()?;
    let read: Vec<_> = entries
        .iter()
        .map(|(name, item)| read(name, item))
        .collect();
    read.into_iter().collect()
}

fn only_true(item: &Item<'_>) -> Option<()> {
    match FLAG.read(item)? {
        true => Some(()),
        false => item.invalid("`true`", "remove it, or use `unless`"),
    }
}

fn test(item: &Item<'_>) -> Option<RecordTest> {
    let section = item.section(&TEST_KEYS)?;
    match (
        section.get(&TOPIC),
        section.get(&HEADER),
        section.get(&TOMBSTONE),
    ) {
        (Some(topics), None, None) => TOPIC.read(topics).map(RecordTest::Topic),
        (None, Some(header), None) => HEADER.read(header).map(RecordTest::Header),
        (None, None, Some(flag)) => TOMBSTONE.read(flag).map(|()| RecordTest::Tombstone),
        _ => item.invalid(
            "one of `topic`, `header` and `tombstone`",
            "write it like `{topic: 'orders-.*'}`",
        ),
    }
}

fn renames(map: &Item<'_>) -> Option<Vec<(String, String)>> {
    let renames = each_entry(map, |old, new| Some((old.to_owned(), new.text()?)))?;
    for (index, (old, new)) in renames.iter().enumerate() {
        if let Some((other, _)) = renames[..index].iter().find(|(_, taken)| taken == new) {
            return map.fail(
                format!("{other:?} and {old:?} would both be named {new:?}"),
                "give each a name of its own",
            );
        }
    }
    Some(renames)
}

fn add(map: &Item<'_>) -> Option<EditAction> {
    use Variable::{Offset, Partition, Timestamp, Topic};
    let field = |name: &str, item: &Item<'_>| match column_rule(name, item, &ADDED_KEYS)? {
        rule @ ColumnRule {
            source:
                ColumnSource::Path(_)
                | ColumnSource::Constant(_)
                | ColumnSource::Variable(Topic | Partition | Offset | Timestamp),
            reading: Reading::Plain,
            ..
        } => Some(rule),
        _ => item.invalid(
            "a path, `{value: TEXT}`, `$topic`, `$partition`, `$offset` or `$timestamp`",
            "use a `jq` step for any other",
        ),
    };
    each_entry(map, field).map(EditAction::Add)
}

fn mask(item: &Item<'_>) -> Option<EditAction> {
    let section = item.section(&MASK_KEYS)?;
    Some(EditAction::Mask {
        replacement: section.read(&REPLACEMENT),
        fields: section.read_required(&MASKED)?,
    })
}

fn cast(map: &Item<'_>) -> Option<EditAction> {
    let cast = |name: &str, kind: &Item<'_>| {
        Some((
            (name != ".").then(|| name.to_owned()),
            CAST_TYPE.read(kind)?,
        ))
    };
    each_entry(map, cast).map(EditAction::Cast)
}

fn time(item: &Item<'_>) -> Option<EditAction> {
    let section = item.section(&TIME_KEYS)?;
    let (to, unit) = (section.read_required(&TO)?, section.read(&UNIT));
    if to == TimeForm::Number && !section.has(&UNIT) {
        item.error("`to: number` needs a unit", "add `epoch: ms`, or another");
    }
    // A pattern that only writes need not hold a whole date.
    let format = section.read_with(&FORMAT, |format| match to {
        TimeForm::Text => written_format(format),
        _ => time_format(format),
    });
    Some(EditAction::Time(TimeEdit {
        field: section.read(&TIME_FIELD),
        to,
        unit,
        format,
        digits: section.value(&DIGITS) as u8,
    }))
}

fn written_format(item: &Item<'_>) -> Option<String> {
    item.parsed("a strptime pattern", "\"%Y-%m\"", |format| {
        let written = jiff::fmt::strtime::format(format, jiff::Timestamp::UNIX_EPOCH);
        written.ok().map(|_| format.to_owned())
    })
}

fn unwrap(item: &Item<'_>) -> Option<EditAction> {
    let section = match item.is_map() {
        true => item.section(&UNWRAP_KEYS)?,
        false => only_true(item).map(|()| item.empty_section())?,
    };
    let field = |name: &str, path: &Item<'_>| Some((name.to_owned(), FIELD_PATH.read(path)?));
    Some(EditAction::Unwrap(Unwrap {
        deletes: section.value(&DELETES),
        keeps_tombstones: section.value(&TOMBSTONES),
        fields: section
            .read_with(&EVENT_FIELDS, |map| each_entry(map, field))
            .unwrap_or_default(),
    }))
}

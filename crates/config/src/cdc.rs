//! `cdc`: how change events are read, and what their deletes and truncates do.

use offtake_core::{BinaryMode, Debezium, Keyword, TimeMode};

use crate::definition::KeySet;
use crate::definition::Syntax::{self, Either, Keys};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::section::KIND;
use crate::value_type::{FLAG, TEXT, Words};

pub const CDC: Key = Key::optional(
    "cdc",
    &SYNTAX,
    "none",
    "Reads records as [change events](debezium.md), and keeps the table in step with their source.",
);

pub const SYNTAX: Syntax = Either(&[&KINDS, &Keys(&KEYS)]);
const KINDS: Words<()> = Words(&[("debezium", ())]);
const KEYS: KeySet = KeySet {
    id: "cdc",
    title: "Change events",
    keys: &[&[
        &CDC_KIND,
        &FLATTENED,
        &PLAIN_RECORDS,
        &DELETES,
        &TRUNCATE,
        &PLACEHOLDER,
        &DECIMALS,
        &BINARY,
        &TIMES,
    ]],
};
const CDC_KIND: Required<()> =
    Key::required(KIND, &KINDS, "debezium", "The tool that wrote the events.");
const FLATTENED: Defaulted<bool> = Key::defaulted(
    "flattened",
    &FLAG,
    "false",
    "Whether events have been through Debezium's [unwrap transform](debezium.md#flattened-events).",
);
const PLAIN_RECORDS: Defaulted<bool> = Key::defaulted(
    "plain_records",
    &FLAG,
    "false",
    "Whether a record that is no change event is [a row as it stands](debezium.md#among-plain-records), \
     rather than a bad record.",
);
const DELETES: Defaulted<Handling> = Key::defaulted(
    "deletes",
    &Words(&[
        ("delete", Handling::Apply),
        ("soft", Handling::Keep),
        ("skip", Handling::Skip),
    ]),
    "delete",
    "`soft` keeps the row and sets its `_deleted_at`. A later insert clears that. `skip` passes \
     over the event.",
);
const TRUNCATE: Defaulted<Handling> = Key::defaulted(
    "truncate",
    &Words(&[
        ("dead-letter", Handling::Keep),
        ("apply", Handling::Apply),
        ("skip", Handling::Skip),
    ]),
    "dead-letter",
    "`apply` deletes every row when the source is [truncated](debezium.md#truncates), if one \
     partition feeds the table. `skip` passes over the event.",
);
const PLACEHOLDER: Key<String> = Key::optional(
    "placeholder",
    &TEXT,
    "Debezium's own",
    "The text that stands for a large value that has not changed.",
);
const DECIMALS: Key<bool> = Key::optional(
    "decimals",
    &Words(&[("precise", true), ("string", false), ("double", false)]),
    "told from each value",
    "The connector's `decimal.handling.mode`. Without a schema, it settles text such as \
     `\"1234\"`, which is both digits and base64.",
);
const BINARY: Key<BinaryMode> = Key::optional(
    "binary",
    &Words(BinaryMode::KEYWORDS),
    "base64 without a schema, and else told from each value",
    "The connector's `binary.handling.mode`, for bytes that come as text.",
);
const TIMES: Key<TimeMode> = Key::optional(
    "times",
    &Words(TimeMode::KEYWORDS),
    "the connector's default",
    "The connector's `time.precision.mode`. Events without a schema [need \
     it](debezium.md#without-a-schema) if it is not the default.",
);

/// Of an event that removes rows.
#[derive(Clone, Copy, PartialEq)]
enum Handling {
    Apply,
    /// The rows stay, and the event leaves a trace.
    Keep,
    Skip,
}

pub struct Cdc {
    pub debezium: Debezium,
    pub has_soft_deletes: bool,
}

impl Cdc {
    /// Makes each event a row of its own. `item` is what asks for that.
    pub fn keep_history(&mut self, item: &Item<'_>) {
        if self.has_soft_deletes || self.debezium.applies_truncates {
            item.error(
                "under `mode: insert`, a delete or a truncate is a row of the history",
                "remove `deletes` and `truncate` from `cdc`",
            );
        }
        self.debezium.keeps_history = true;
    }
}

pub fn read(item: &Item<'_>) -> Option<Cdc> {
    let section = if item.is_map() {
        let section = item.section(&KEYS)?;
        section.read_required(&CDC_KIND)?;
        section
    } else {
        CDC_KIND.read(item)?;
        item.empty_section()
    };
    let default = Debezium::default();
    let (deletes, truncate) = (section.value(&DELETES), section.value(&TRUNCATE));
    if section.value(&FLATTENED) && section.value(&PLAIN_RECORDS) {
        item.error(
            "`plain_records` cannot go with `flattened`",
            "remove it, since a plain record is a flattened event already",
        );
    }
    Some(Cdc {
        debezium: Debezium {
            placeholder: section.read(&PLACEHOLDER).unwrap_or(default.placeholder),
            has_base64_decimals: section.read(&DECIMALS),
            binary: section.read(&BINARY),
            times: section.read(&TIMES),
            is_flattened: section.value(&FLATTENED),
            takes_plain_records: section.value(&PLAIN_RECORDS),
            applies_truncates: truncate == Handling::Apply,
            skips_truncates: truncate == Handling::Skip,
            skips_deletes: deletes == Handling::Skip,
            keeps_history: false,
        },
        has_soft_deletes: deletes == Handling::Keep,
    })
}

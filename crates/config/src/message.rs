//! `message`, which says how filters and templates see a record, and the types of value that those
//! share.

use offtake_core::{Format, Keyword, MessageFlag, MessageSettings};

use crate::definition::KeySet;
use crate::definition::Syntax::Keys;
use crate::format::Formats;
use crate::item::Item;
use crate::key::Key;
use crate::section::Section;
use crate::value_type::{ANY_TEXT, Count, Custom, ListOf, TEXT, Words};

pub(crate) const MESSAGE_TEMPLATE: Custom<String> = Custom::text("template", template);
pub(crate) const REGEX: Custom<String> = Custom::text("regular expression", pattern);
pub(crate) const TIME_ZONE: Custom<String> = Custom::text("time zone", zone);
pub(crate) const SYSLOG_LEVEL: Custom<u8> = Custom::text("level", level);
pub(crate) const SYSLOG_FACILITY: Custom<u8> = Custom::text("facility", facility);

pub(crate) const MESSAGE: Key = Key::optional(
    "message",
    &Keys(&MESSAGE_KEYS),
    "the whole value is `$MESSAGE`",
    "How [filters and templates](sinks.md#message) see a record.",
);

const MESSAGE_KEYS: KeySet = KeySet {
    id: "message",
    title: "Message",
    keys: &[&[
        &FLAGS, &FACILITY, &LEVEL, &PRIORITY, &HOST, &PROGRAM, &TIMEZONE, &BAD_HOST, &DOMAIN,
        &SOURCE, &TAGS,
    ]],
};
const FLAGS: Key<Vec<MessageFlag>> = Key::optional(
    "flags",
    &ListOf(&Words(MessageFlag::KEYWORDS)),
    "none",
    "How the message is parsed. See [each flag's effect](sinks.md#message).",
);
const FACILITY: Key<u8> = Key::optional(
    "facility",
    &SYSLOG_FACILITY,
    "`user`",
    "The facility of a message that names none.",
);
const LEVEL: Key<u8> = Key::optional(
    "level",
    &SYSLOG_LEVEL,
    "`notice`",
    "The level of a message that names none.",
);
const PRIORITY: Key<usize> = Key::optional(
    "priority",
    &Count {
        min: 0,
        max: u16::MAX as usize,
    },
    "the message's own",
    "Replaces the message's priority, which is eight times the facility, plus the level.",
);
const HOST: Key<String> = Key::optional(
    "host",
    &ANY_TEXT,
    "the message's own",
    "Replaces the message's host.",
);
const PROGRAM: Key<String> = Key::optional(
    "program",
    &ANY_TEXT,
    "the message's own",
    "Replaces the message's program.",
);
const TIMEZONE: Key<String> = Key::optional(
    "timezone",
    &TIME_ZONE,
    "the system's, or that of `format: syslog`",
    "The zone of times that name none.",
);
const BAD_HOST: Key<String> = Key::optional(
    "bad_host",
    &REGEX,
    "none",
    "Matches words that are never a host.",
);
const DOMAIN: Key<String> = Key::optional(
    "domain",
    &TEXT,
    "this machine's",
    "This machine's domain under the flag `full-host`.",
);
const SOURCE: Key<String> = Key::optional("source", &TEXT, "empty", "The value of `$SOURCE`.");
const TAGS: Key<Vec<String>> =
    Key::optional("tags", &ListOf(&TEXT), "none", "The tags in `$TAGS`.");

pub(crate) fn read(pipeline: &Section<'_>, formats: &Formats) -> MessageSettings {
    let section = pipeline.subsection(&MESSAGE, &MESSAGE_KEYS);
    let mut settings = MessageSettings {
        flags: section.read(&FLAGS).unwrap_or_default(),
        facility: section.read(&FACILITY),
        level: section.read(&LEVEL),
        priority: section.read(&PRIORITY).map(|number| number as u16),
        domain: section.read(&DOMAIN),
        host: section.read(&HOST),
        program: section.read(&PROGRAM),
        timezone: section.read(&TIMEZONE),
        bad_host: section.read(&BAD_HOST),
        source: section.read(&SOURCE).unwrap_or_default(),
        tags: section.read(&TAGS).unwrap_or_default(),
    };
    if formats.value == Some(Format::Syslog) {
        settings.flags.push(MessageFlag::Syslog);
        settings.timezone = settings
            .timezone
            .or(formats.decoding.value.timezone.clone())
            .or(Some("UTC".into()));
    }
    settings
}

fn template(item: &Item<'_>) -> Option<String> {
    let text = item.any_text()?;
    match offtake_messages::check_template(&text) {
        Ok(()) => Some(text),
        Err(why) => item.fail(
            format!("in the template, {why}"),
            "the manual's page on templates lists the macros and functions",
        ),
    }
}

fn zone(item: &Item<'_>) -> Option<String> {
    item.parsed("a time zone", "`Europe/Berlin` or `+02:00`", |name| {
        offtake_messages::zone(name).map(|_| name.to_owned())
    })
}

fn level(item: &Item<'_>) -> Option<u8> {
    item.parsed("a level", "`err` or `info`", offtake_messages::level_named)
}

fn facility(item: &Item<'_>) -> Option<u8> {
    item.parsed(
        "a facility",
        "`auth`, `local0` or `4`",
        offtake_messages::facility_named,
    )
}

fn pattern(item: &Item<'_>) -> Option<String> {
    let pattern = item.any_text()?;
    match offtake_messages::check_pattern(&pattern) {
        Ok(()) => Some(pattern),
        Err(why) => item.fail(
            format!("the regular expression cannot be used: {}", why.problem),
            why.remedy.unwrap_or_default(),
        ),
    }
}

//! A record as filters and templates see it.
//!
//! Edits lie in a list on top of the parsed message, so that a filter which fails undoes them by
//! cutting the list.

use std::borrow::Cow;

use offtake_core::{MessageFlag, Partition, Record};
use offtake_syslog::{Priority, SdParameter};

use crate::clock::MessageTime;
use crate::context::MessageContext;
use crate::value::TypedValue;

/// syslog-ng stores nothing under a longer name.
pub const MAX_NAME_BYTES: usize = 255;

pub struct LogMessage<'a> {
    pub context: &'a MessageContext,
    pub partition: &'a Partition,
    pub record: Record<'a>,
    pub received: MessageTime,
    /// The value without the line breaks and NULs at its end.
    pub raw: &'a [u8],
    pub header: MessageHeader<'a>,
    pub data: Vec<SdParameter<'a>>,
    pub text: Cow<'a, [u8]>,
    /// Whether the host is a chain of names.
    pub is_chained: bool,
    /// Each hides the earlier values of its name.
    pub edits: Vec<NamedValue>,
}

pub struct MessageHeader<'a> {
    pub priority: Priority,
    pub time: MessageTime,
    pub host: Option<&'a [u8]>,
    pub program: Option<&'a [u8]>,
    pub pid: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
    /// The program and the pid as BSD syslog had them, with their punctuation.
    pub legacy: Option<&'a [u8]>,
    pub format: MessageFormat,
    /// A bit for each [`ParserTag`].
    pub parser_tags: u8,
}

pub struct NamedValue {
    pub name: String,
    /// `None` unsets it.
    pub value: Option<TypedValue>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MessageFormat {
    /// Not parsed.
    Raw,
    Rfc3164,
    Rfc5424,
    /// An error message that stands in for a line with an invalid header.
    SyslogError,
}

impl MessageFormat {
    /// As `$MSGFORMAT` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Rfc3164 => "rfc3164",
            Self::Rfc5424 => "rfc5424",
            Self::SyslogError => "syslog-error",
        }
    }
}

/// A defect of the header that the parser has tolerated.
#[derive(Clone, Copy)]
pub enum ParserTag {
    MissingPriority,
    InvalidPriority,
    MissingTimestamp,
    InvalidHostname,
    MissingHeader,
}

impl ParserTag {
    const NAMES: [(Self, &str); 5] = [
        (Self::MissingPriority, "syslog.missing_pri"),
        (Self::InvalidPriority, "syslog.invalid_pri"),
        (Self::MissingTimestamp, "syslog.missing_timestamp"),
        (Self::InvalidHostname, "syslog.invalid_hostname"),
        (Self::MissingHeader, "syslog.rfc3164_missing_header"),
    ];

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl MessageHeader<'_> {
    pub fn add_tag(&mut self, tag: ParserTag) {
        self.parser_tags |= tag.bit();
    }
}

impl LogMessage<'_> {
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        let bits = if self.context.has(MessageFlag::ParserTags) {
            self.header.parser_tags
        } else {
            0
        };
        let found = ParserTag::NAMES
            .into_iter()
            .filter(move |&(tag, _)| bits & tag.bit() != 0);
        found
            .map(|(_, name)| name)
            .chain(self.context.settings.tags.iter().map(String::as_str))
    }

    pub fn set(&mut self, name: &str, value: TypedValue) {
        self.push_edit(name, Some(value));
    }

    pub fn unset(&mut self, name: &str) {
        self.push_edit(name, None);
    }

    fn push_edit(&mut self, name: &str, value: Option<TypedValue>) {
        let name = if name == "MSG" { "MESSAGE" } else { name };
        if matches!(name, "PROGRAM" | "PID") {
            self.unset("LEGACY_MSGHDR");
        }
        if (1..=MAX_NAME_BYTES).contains(&name.len()) {
            self.edits.push(NamedValue {
                name: name.to_owned(),
                value,
            });
        }
    }

    /// `$1`, `$2` and so on are of the last match alone.
    pub fn unset_groups(&mut self) {
        let is_group = |edit: &&NamedValue| edit.value.is_some() && edit.name.parse::<u8>().is_ok();
        let groups: Vec<_> = self
            .edits
            .iter()
            .filter(is_group)
            .map(|edit| edit.name.clone())
            .collect();
        for name in groups {
            self.unset(&name);
        }
    }

    /// Keeps only the last edit of each name, among those from the index `from` on.
    pub fn compact_edits(&mut self, from: usize) {
        for edit in self.edits.split_off(from).into_iter().rev() {
            if self.edits[from..].iter().all(|kept| kept.name != edit.name) {
                self.edits.push(edit);
            }
        }
    }
}

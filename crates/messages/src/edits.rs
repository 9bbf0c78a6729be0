//! Changes to a message's values. They lie in a list on top of the message, so that cutting the list takes them back.

use offtake_core::{Edit, ValueType};
use regex::bytes::{Captures, Regex};

use crate::clock::Style;
use crate::filter::compile;
use crate::macros::Macro;
use crate::message::Message;
use crate::parsers::{self, Separators};
use crate::template::{Cast, Template, check_size};

/// syslog-ng stores nothing under a longer one.
pub const MAX_NAME_BYTES: usize = 255;

pub struct Change {
    pub name: String,
    /// `None` unsets it.
    pub value: Option<(Vec<u8>, ValueType)>,
}

pub enum Editor {
    Set(String, Cast),
    Unset(String),
    Replace(Replacement),
    Capture(Template, Regex),
    ParseJson { subject: Template, prefix: String, marker: String },
    ParsePairs { subject: Template, prefix: String, separators: Separators },
}

pub struct Replacement {
    name: String,
    subject: Macro,
    pattern: Regex,
    template: Template,
    is_global: bool,
    stores_groups: bool,
}

/// The error says why no value of this name can be changed.
pub fn check_name(name: &str) -> Result<(), String> {
    stored_name(name).map(drop)
}

fn stored_name(name: &str) -> Result<String, String> {
    match Macro::named(name)? {
        _ if name.len() > MAX_NAME_BYTES => Err(format!("a name may have {MAX_NAME_BYTES} bytes")),
        Macro::Parameter(_) => Err("structured data cannot be changed".into()),
        found => found.stored_name().map(str::to_owned).ok_or(format!("`${name}` is worked out, and not stored")),
    }
}

impl Message<'_> {
    pub fn change(&mut self, name: &str, value: Option<(Vec<u8>, ValueType)>) {
        let name = if name == "MSG" { "MESSAGE" } else { name };
        if matches!(name, "PROGRAM" | "PID") {
            self.change("LEGACY_MSGHDR", None);
        }
        if (1..=MAX_NAME_BYTES).contains(&name.len()) {
            self.edits.push(Change { name: name.to_owned(), value });
        }
    }

    /// `$1` and its kin are of the last match alone.
    pub fn forget_groups(&mut self) {
        let is_group = |change: &&Change| change.value.is_some() && change.name.parse::<u8>().is_ok();
        let groups: Vec<_> = self.edits.iter().filter(is_group).map(|change| change.name.clone()).collect();
        groups.iter().for_each(|name| self.change(name, None));
    }

    /// Of those from an index on, so that the list does not grow with each match.
    fn drop_hidden_edits(&mut self, from: usize) {
        for change in self.edits.split_off(from).into_iter().rev() {
            if self.edits[from..].iter().all(|kept| kept.name != change.name) {
                self.edits.push(change);
            }
        }
    }

    fn store_groups(&mut self, pattern: &Regex, groups: &Captures<'_>) {
        for (number, (name, group)) in pattern.capture_names().zip(groups.iter()).enumerate() {
            let Some(group) = group else { continue };
            for name in [number.to_string().as_str()].into_iter().chain(name) {
                self.change(name, Some((group.as_bytes().to_vec(), ValueType::Text)));
            }
        }
    }
}

impl Editor {
    pub fn new(edit: &Edit) -> Result<Self, String> {
        Ok(match edit.clone() {
            Edit::Set { name, value } => Self::Set(stored_name(&name)?, Cast::new(&value, 0)?),
            Edit::Unset { name } => Self::Unset(stored_name(&name)?),
            Edit::Replace { name, pattern, template, is_global, stores_groups } => Self::Replace(Replacement {
                subject: Macro::named(if name == "HOST" { "FULLHOST" } else { &name })?,
                name: stored_name(&name)?,
                pattern: compile(&pattern)?,
                template: Template::parse(&template, 0)?,
                is_global,
                stores_groups,
            }),
            Edit::Capture { subject, pattern } => Self::Capture(Template::parse(&subject, 0)?, compile(&pattern)?),
            Edit::ParseJson { subject, prefix, marker } => {
                Self::ParseJson { subject: Template::parse(&subject, 0)?, prefix, marker }
            }
            Edit::ParsePairs { subject, prefix, value_separator, pair_separator } => Self::ParsePairs {
                subject: Template::parse(&subject, 0)?,
                prefix,
                separators: Separators { value: value_separator, pair: pair_separator.into() },
            },
        })
    }

    /// Returns whether the message passes: all do but those that a pattern to capture or the JSON parser does not fit.
    pub fn apply(&self, message: &mut Message<'_>, style: &Style, scratch: &mut Vec<u8>) -> Result<bool, String> {
        match self {
            Self::Set(name, template) => {
                let mut value = Vec::new();
                let kind = template.render(message, style, &mut value)?;
                message.change(name, Some((value, kind)));
            }
            Self::Unset(name) => message.change(name, None),
            Self::Replace(replacement) => replacement.apply(message, style, scratch)?,
            Self::Capture(subject, pattern) => {
                let Some(groups) = pattern.captures(subject.text(message, style, scratch)?) else { return Ok(false) };
                message.forget_groups();
                message.store_groups(pattern, &groups);
            }
            Self::ParseJson { subject, prefix, marker } => {
                let text = subject.text(message, style, scratch)?.strip_prefix(marker.as_bytes());
                return Ok(text.and_then(|text| parsers::json(text, prefix, message)).is_some());
            }
            Self::ParsePairs { subject, prefix, separators } => {
                separators.parse(subject.text(message, style, scratch)?, prefix, message)
            }
        }
        Ok(true)
    }
}

impl Replacement {
    fn apply(&self, message: &mut Message<'_>, style: &Style, text: &mut Vec<u8>) -> Result<(), String> {
        text.clear();
        self.subject.write(message, style, text);
        if !self.pattern.is_match(text) {
            return Ok(());
        }
        if self.stores_groups {
            message.forget_groups();
        }
        let (mut result, mut copied, mut from, before) = (Vec::new(), 0, 0, message.edits.len());
        while let Some(groups) = self.pattern.captures_at(text, from) {
            let found = groups.get_match();
            if self.stores_groups {
                message.store_groups(&self.pattern, &groups);
                message.drop_hidden_edits(before);
            }
            result.extend_from_slice(&text[copied..found.start()]);
            self.template.render(message, style, &mut result)?;
            check_size(result.len(), message)?;
            (copied, from) = (found.end(), found.end() + usize::from(found.is_empty()));
            if !self.is_global || from >= text.len() {
                break;
            }
        }
        result.extend_from_slice(&text[copied..]);
        message.change(&self.name, Some((result, ValueType::Text)));
        Ok(())
    }
}

//! syslog-ng's rewrite rules and parsers: the steps of a filter that change a message's values for
//! what follows them.

use offtake_core::Edit;
use regex::bytes::{Captures, Regex};

use crate::clock::TimeFormatter;
use crate::error::{FilterError, RenderError};
use crate::macros::Macro;
use crate::message::{LogMessage, MAX_NAME_BYTES};
use crate::parsers::{self, KvSeparators};
use crate::pattern::compile;
use crate::template::{MessageTemplate, TypedTemplate, check_size};
use crate::value::TypedValue;

pub enum CompiledEdit {
    Set {
        name: String,
        value: TypedTemplate,
    },
    Unset {
        name: String,
    },
    Replace(Replacement),
    Capture {
        subject: MessageTemplate,
        pattern: Regex,
    },
    ParseJson {
        subject: MessageTemplate,
        prefix: String,
        marker: String,
    },
    ParsePairs {
        subject: MessageTemplate,
        prefix: String,
        separators: KvSeparators,
    },
}

pub struct Replacement {
    name: String,
    subject: Macro,
    pattern: Regex,
    template: MessageTemplate,
    is_global: bool,
    stores_groups: bool,
}

/// The error says why no value of this name can be changed.
pub fn check_name(name: &str) -> Result<(), FilterError> {
    stored_name(name).map(drop)
}

fn stored_name(name: &str) -> Result<String, FilterError> {
    let found = Macro::named(name)?;
    if name.len() > MAX_NAME_BYTES {
        return Err(FilterError::NameTooLong {
            max_bytes: MAX_NAME_BYTES,
        });
    }
    if matches!(found, Macro::Parameter(_)) {
        return Err(FilterError::ReadOnlyStructuredData);
    }
    found
        .stored_name()
        .map(str::to_owned)
        .ok_or_else(|| FilterError::ComputedMacro {
            name: name.to_owned(),
        })
}

/// Sets each group that took part in the match, by its number and by its name.
fn store_groups(message: &mut LogMessage<'_>, pattern: &Regex, groups: &Captures<'_>) {
    for (number, (name, group)) in pattern.capture_names().zip(groups.iter()).enumerate() {
        let Some(group) = group else { continue };
        message.set(
            &number.to_string(),
            TypedValue::text(group.as_bytes().to_vec()),
        );
        if let Some(name) = name {
            message.set(name, TypedValue::text(group.as_bytes().to_vec()));
        }
    }
}

impl CompiledEdit {
    pub fn new(edit: &Edit) -> Result<Self, FilterError> {
        Ok(match edit.clone() {
            Edit::Set { name, value } => Self::Set {
                name: stored_name(&name)?,
                value: TypedTemplate::new(&value)?,
            },
            Edit::Unset { name } => Self::Unset {
                name: stored_name(&name)?,
            },
            Edit::Replace {
                name,
                pattern,
                template,
                is_global,
                stores_groups,
            } => Self::Replace(Replacement {
                subject: Macro::named(if name == "HOST" { "FULLHOST" } else { &name })?,
                name: stored_name(&name)?,
                pattern: compile(&pattern)?,
                template: MessageTemplate::parse(&template)?,
                is_global,
                stores_groups,
            }),
            Edit::Capture { subject, pattern } => Self::Capture {
                subject: MessageTemplate::parse(&subject)?,
                pattern: compile(&pattern)?,
            },
            Edit::ParseJson {
                subject,
                prefix,
                marker,
            } => Self::ParseJson {
                subject: MessageTemplate::parse(&subject)?,
                prefix,
                marker,
            },
            Edit::ParsePairs {
                subject,
                prefix,
                value_separator,
                pair_separator,
            } => Self::ParsePairs {
                subject: MessageTemplate::parse(&subject)?,
                prefix,
                separators: KvSeparators {
                    value: value_separator,
                    pair: pair_separator.into(),
                },
            },
        })
    }

    /// Returns whether the message passes: all do, unless a capture does not match or the JSON is
    /// invalid.
    pub fn apply(
        &self,
        message: &mut LogMessage<'_>,
        times: &TimeFormatter,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, RenderError> {
        match self {
            Self::Set { name, value } => {
                let mut bytes = Vec::new();
                let kind = value.render(message, times, &mut bytes)?;
                message.set(name, TypedValue { bytes, kind });
            }
            Self::Unset { name } => message.unset(name),
            Self::Replace(replacement) => replacement.apply(message, times, scratch)?,
            Self::Capture { subject, pattern } => {
                let Some(groups) = pattern.captures(subject.text(message, times, scratch)?) else {
                    return Ok(false);
                };
                message.unset_groups();
                store_groups(message, pattern, &groups);
            }
            Self::ParseJson {
                subject,
                prefix,
                marker,
            } => {
                let text = subject
                    .text(message, times, scratch)?
                    .strip_prefix(marker.as_bytes());
                let Some(document) = text.and_then(parsers::parse_json) else {
                    return Ok(false);
                };
                parsers::store_json(document, prefix, message);
            }
            Self::ParsePairs {
                subject,
                prefix,
                separators,
            } => separators.parse(subject.text(message, times, scratch)?, prefix, message),
        }
        Ok(true)
    }
}

impl Replacement {
    fn apply(
        &self,
        message: &mut LogMessage<'_>,
        times: &TimeFormatter,
        text: &mut Vec<u8>,
    ) -> Result<(), RenderError> {
        text.clear();
        self.subject.write(message, times, text);
        if !self.pattern.is_match(text) {
            return Ok(());
        }
        if self.stores_groups {
            message.unset_groups();
        }
        let edits_before = message.edits.len();
        let mut result = Vec::new();
        let mut copied = 0;
        let mut from = 0;
        while let Some(groups) = self.pattern.captures_at(text, from) {
            let found = groups.get_match();
            if self.stores_groups {
                store_groups(message, &self.pattern, &groups);
                // Or the list would grow with each match.
                message.compact_edits(edits_before);
            }
            result.extend_from_slice(&text[copied..found.start()]);
            self.template.render(message, times, &mut result)?;
            check_size(result.len(), message)?;
            copied = found.end();
            from = found.end() + usize::from(found.is_empty());
            if !self.is_global || from >= text.len() {
                break;
            }
        }
        result.extend_from_slice(&text[copied..]);
        message.set(&self.name, TypedValue::text(result));
        Ok(())
    }
}

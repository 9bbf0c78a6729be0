//! Filters, ready to be tried on messages.

use std::collections::HashSet;

use offtake_core::Filter;
use regex::bytes::{Regex, RegexBuilder};

use crate::clock::Style;
use crate::comparison::Comparison;
use crate::edits::Editor;
use crate::message::Message;
use crate::template::Template;

pub enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    Levels(Vec<u8>),
    Facilities(Vec<u8>),
    Matches(Template, Regex),
    InList(Template, HashSet<Vec<u8>>),
    Compare(Box<Comparison>),
    Tags(Vec<String>),
    Edit(Box<Editor>),
}

/// On bytes, unless the pattern has `(?u)`.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern).unicode(false).size_limit(1 << 20).build();
    built.map_err(|error| error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
}

/// The error says what is wrong with the regular expression.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    compile(pattern).map(drop)
}

impl Test {
    pub fn new(filter: &Filter) -> Result<Self, String> {
        let each = |filters: &[Filter]| filters.iter().map(Self::new).collect::<Result<_, _>>();
        Ok(match filter {
            Filter::All(filters) => Self::All(each(filters)?),
            Filter::Any(filters) => Self::Any(each(filters)?),
            Filter::Not(filter) => Self::Not(Box::new(Self::new(filter)?)),
            Filter::Levels(levels) => Self::Levels(levels.clone()),
            Filter::Facilities(facilities) => Self::Facilities(facilities.clone()),
            Filter::Matches { subject, pattern } => Self::Matches(Template::parse(subject, 0)?, compile(pattern)?),
            Filter::InList { subject, values } => {
                Self::InList(Template::parse(subject, 0)?, values.iter().map(|value| value.clone().into()).collect())
            }
            Filter::Compare(left, operator, right) => Self::Compare(Comparison::new(left, *operator, right, 0)?.into()),
            Filter::Tags(tags) => Self::Tags(tags.clone()),
            Filter::Edit(edit) => Self::Edit(Editor::new(edit)?.into()),
        })
    }

    /// A test that fails leaves the message as it was.
    pub fn passes(&self, message: &mut Message<'_>, style: &Style, scratch: &mut Vec<u8>) -> Result<bool, String> {
        let (priority, before) = (message.header.priority, message.edits.len());
        Ok(match self {
            Self::All(tests) => {
                for test in tests {
                    if !test.passes(message, style, scratch)? {
                        message.edits.truncate(before);
                        return Ok(false);
                    }
                }
                true
            }
            Self::Any(tests) => {
                for test in tests {
                    if test.passes(message, style, scratch)? {
                        return Ok(true);
                    }
                }
                false
            }
            Self::Not(test) => {
                let has_passed = test.passes(message, style, scratch)?;
                message.edits.truncate(before);
                !has_passed
            }
            Self::Levels(levels) => levels.contains(&(priority as u8 & 7)),
            Self::Facilities(facilities) => facilities.contains(&((priority >> 3) as u8 & 127)),
            Self::Matches(subject, pattern) => {
                scratch.clear();
                subject.render(message, style, scratch).is_ok() && pattern.is_match(scratch)
            }
            Self::InList(subject, values) => values.contains(subject.text(message, style, scratch)?),
            Self::Compare(comparison) => comparison.holds(message, style, scratch)?,
            Self::Tags(tags) => message.tags().any(|tag| tags.iter().any(|wanted| wanted == tag)),
            Self::Edit(editor) => editor.apply(message, style, scratch)?,
        })
    }
}

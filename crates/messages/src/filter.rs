//! Filters with their templates and patterns compiled, so that a record pays only for the test.

use std::collections::HashSet;

use offtake_core::Filter;
use regex::bytes::Regex;

use crate::clock::TimeFormatter;
use crate::edits::CompiledEdit;
use crate::error::{FilterError, RenderError};
use crate::message::LogMessage;
use crate::pattern::compile;
use crate::template::{Comparison, MessageTemplate};

pub enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
    Levels(Vec<u8>),
    Facilities(Vec<u8>),
    Matches {
        subject: MessageTemplate,
        pattern: Regex,
    },
    InList {
        subject: MessageTemplate,
        values: HashSet<Vec<u8>>,
    },
    Compare(Box<Comparison>),
    Tags(Vec<String>),
    Edit(Box<CompiledEdit>),
}

impl Predicate {
    pub fn new(filter: &Filter) -> Result<Self, FilterError> {
        let each = |filters: &[Filter]| filters.iter().map(Self::new).collect::<Result<_, _>>();
        Ok(match filter {
            Filter::All(filters) => Self::All(each(filters)?),
            Filter::Any(filters) => Self::Any(each(filters)?),
            Filter::Not(filter) => Self::Not(Box::new(Self::new(filter)?)),
            Filter::Levels(levels) => Self::Levels(levels.clone()),
            Filter::Facilities(facilities) => Self::Facilities(facilities.clone()),
            Filter::Matches { subject, pattern } => Self::Matches {
                subject: MessageTemplate::parse(subject)?,
                pattern: compile(pattern)?,
            },
            Filter::InList { subject, values } => Self::InList {
                subject: MessageTemplate::parse(subject)?,
                values: values.iter().map(|value| value.clone().into()).collect(),
            },
            Filter::Compare(left, operator, right) => {
                Self::Compare(Comparison::new(left, *operator, right)?.into())
            }
            Filter::Tags(tags) => Self::Tags(tags.clone()),
            Filter::Edit(edit) => Self::Edit(CompiledEdit::new(edit)?.into()),
        })
    }

    /// Returns whether the message passes. If it does, it keeps the edits that were made; if not,
    /// it is as it was.
    pub fn apply(
        &self,
        message: &mut LogMessage<'_>,
        times: &TimeFormatter,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, RenderError> {
        let edits_before = message.edits.len();
        Ok(match self {
            Self::All(predicates) => {
                for predicate in predicates {
                    let passes = predicate.apply(message, times, scratch)?;
                    if !passes {
                        message.edits.truncate(edits_before);
                        return Ok(false);
                    }
                }
                true
            }
            Self::Any(predicates) => {
                for predicate in predicates {
                    let passes = predicate.apply(message, times, scratch)?;
                    if passes {
                        return Ok(true);
                    }
                }
                false
            }
            Self::Not(predicate) => {
                let passes = predicate.apply(message, times, scratch)?;
                message.edits.truncate(edits_before);
                !passes
            }
            Self::Levels(levels) => levels.contains(&message.header.priority.level()),
            Self::Facilities(facilities) => {
                facilities.contains(&message.header.priority.facility())
            }
            Self::Matches { subject, pattern } => match subject.text(message, times, scratch) {
                Ok(text) => pattern.is_match(text),
                Err(_) => false,
            },
            Self::InList { subject, values } => {
                values.contains(subject.text(message, times, scratch)?)
            }
            Self::Compare(comparison) => comparison.holds(message, times, scratch)?,
            Self::Tags(tags) => message
                .tags()
                .any(|tag| tags.iter().any(|wanted| wanted == tag)),
            Self::Edit(edit) => edit.apply(message, times, scratch)?,
        })
    }
}

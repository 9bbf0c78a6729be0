//! Filters, ready to be tried on messages.

use offtake_model::Filter;
use regex::bytes::{Regex, RegexBuilder};

use crate::clock::Style;
use crate::message::Message;
use crate::template::Template;

pub enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    Levels(Vec<u8>),
    Facilities(Vec<u8>),
    Matches(Template, Regex),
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
        })
    }

    pub fn passes(&self, message: &Message<'_>, style: &Style, scratch: &mut Vec<u8>) -> bool {
        let priority = message.header.priority;
        match self {
            Self::All(tests) => tests.iter().all(|test| test.passes(message, style, scratch)),
            Self::Any(tests) => tests.iter().any(|test| test.passes(message, style, scratch)),
            Self::Not(test) => !test.passes(message, style, scratch),
            Self::Levels(levels) => levels.contains(&(priority as u8 & 7)),
            Self::Facilities(facilities) => facilities.contains(&((priority >> 3) as u8 & 127)),
            Self::Matches(subject, pattern) => {
                scratch.clear();
                subject.render(message, style, scratch).is_ok() && pattern.is_match(scratch)
            }
        }
    }
}

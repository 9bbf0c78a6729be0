//! Compiles regular expressions in one way, so that a check of the configuration accepts just what
//! a run does.

use offtake_core::InvalidSetting;
use regex::bytes::{Regex, RegexBuilder};

use crate::error::FilterError;

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Matches bytes, unless the pattern has `(?u)`.
pub fn compile(pattern: &str) -> Result<Regex, FilterError> {
    RegexBuilder::new(pattern)
        .unicode(false)
        .size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|error| {
            // The library draws the pattern over several lines, and gives the reason in the last.
            let report = error.to_string();
            let reason = report
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            FilterError::InvalidPattern {
                reason: reason.to_owned(),
            }
        })
}

pub fn check_pattern(pattern: &str) -> Result<(), InvalidSetting> {
    let Err(error) = compile(pattern) else {
        return Ok(());
    };
    let reason = error.to_string();
    Err(InvalidSetting::new(&reason, remedy_for(&reason)))
}

/// The library gives its reason only as text.
fn remedy_for(why: &str) -> &'static str {
    if why.contains("look-around") || why.contains("backreferences") {
        "write it without look-around and back-references; `and` and `not` can often stand in"
    } else if why.contains("Unicode not allowed") {
        "patterns match bytes. Start it with `(?u)`, or give it syslog-ng's `flags(utf8)`, to \
         match characters"
    } else {
        "write it in the syntax of https://docs.rs/regex"
    }
}

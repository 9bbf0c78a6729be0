//! Compiles regular expressions in one way, so that a check of the configuration accepts just what a run does.

use regex::bytes::{Regex, RegexBuilder};

use crate::error::FilterError;

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Matches bytes, unless the pattern has `(?u)`.
pub fn compile(pattern: &str) -> Result<Regex, FilterError> {
    RegexBuilder::new(pattern).unicode(false).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        // The library draws the pattern over several lines, and gives the reason in the last.
        let report = error.to_string();
        let reason = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        FilterError::InvalidPattern { reason: reason.to_owned() }
    })
}

/// The error says what is wrong with the regular expression.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    compile(pattern).map(drop).map_err(|error| error.to_string())
}

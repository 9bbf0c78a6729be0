//! Records as log messages: a forgiving syslog parser, filters, and templates in syslog-ng's language.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod clock;
mod comparison;
mod edits;
mod filter;
mod functions;
mod hosts;
mod json;
mod macros;
mod message;
mod pairs;
mod parsers;
mod priority;
mod readings;
mod syslog;
mod template;
#[cfg(test)]
mod tests;
mod transform;
mod value;

pub use clock::zone;
pub use edits::check_name;
pub use filter::check_pattern;
pub use priority::{LEVELS, facility_name, facility_named, level_named};
pub use readings::{Reading, readings};
pub use template::check_template;
pub use transform::MessageTransform;
pub use value::{type_of_literal, word_for};

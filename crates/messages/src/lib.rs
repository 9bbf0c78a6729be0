//! Records as log messages: a forgiving syslog parser, filters, and templates in syslog-ng's language.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod clock;
mod filter;
mod json;
mod macros;
mod message;
mod priority;
mod shaper;
mod syslog;
mod template;
#[cfg(test)]
mod tests;

pub use clock::zone;
pub use filter::check_pattern;
pub use priority::{LEVELS, facility_name, facility_named, level_named};
pub use shaper::MessageShaper;
pub use template::check_template;

//! Treats records as log messages, so that a pipeline can filter, rewrite and format them as
//! syslog-ng does.
//!
//! [`MessageTransform`] is the way in. For each record, `receive` makes a `LogMessage`, `filter`
//! tests it and applies the `edits`, and `template` writes the output. Odd rules are syslog-ng's
//! own: the output must match it byte for byte.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod clock;
mod context;
mod edits;
mod error;
mod filter;
mod hosts;
mod macros;
mod message;
mod parsers;
mod path;
mod pattern;
mod receive;
mod syslog;
mod template;
#[cfg(test)]
mod tests;
mod transform;
mod value;

pub use clock::zone;
pub use edits::check_name;
pub use error::{FilterError, TemplateError};
pub use offtake_syslog::{LEVELS, facility_name, facility_named, level_named};
pub use pattern::check_pattern;
pub use template::{TemplateDependency, check_template, template_dependencies};
pub use transform::MessageTransform;
pub use value::{type_of_literal, word_for};

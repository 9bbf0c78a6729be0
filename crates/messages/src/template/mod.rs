//! syslog-ng's template language: `$NAME`, `${NAME:-default}` and `$(function ...)` among plain
//! text.
//!
//! A function's arguments are templates again. That recursion is kept to `tree` and the three
//! passes over it: `parse`, `render` and `dependencies`. The other modules work on values that are
//! already rendered.

mod comparison;
mod dependencies;
mod functions;
mod json;
mod parse;
mod render;
mod selection;
mod tree;
mod welf;

pub use dependencies::{TemplateDependency, template_dependencies};
pub use parse::check_template;
pub use render::check_size;
pub use tree::{Comparison, MessageTemplate, TypedTemplate};

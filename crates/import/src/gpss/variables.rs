//! GPSS's `{{name}}` variables. Values are put in after the YAML is read, so that none can change
//! its structure.

use std::sync::LazyLock;

use offtake_config::reading::{Node, Value};
use regex::{Captures, Regex};

use crate::reporter::{Reporter, read_all};
use crate::span::Span;

/// Each takes as many bytes as the two braces that it stands for, and means nothing to YAML.
const OPEN: char = '\u{2f1}';
const CLOSE: char = '\u{2f2}';
const MAX_BYTES: usize = 1 << 20;

fn between(open: &str, close: &str) -> Regex {
    Regex::new(&format!(
        r"{open}(?<inside> *\.?(?<name>[A-Za-z_][\w-]*) *){close}"
    ))
    .expect("the pattern is fixed")
}

/// Replaces the braces of each variable, which YAML would read as a map.
pub fn hide(text: &str) -> String {
    static WRITTEN: LazyLock<Regex> = LazyLock::new(|| between(r"\{\{", r"\}\}"));
    WRITTEN
        .replace_all(text, format!("{OPEN}${{inside}}{CLOSE}"))
        .into_owned()
}

/// Puts the values into a tree that was parsed from the result of [`hide`].
pub fn fill(node: &mut Node, parameters: &[(String, String)], reporter: &Reporter) -> Option<()> {
    match &mut node.value {
        Value::Null => {}
        Value::List(nodes) => {
            read_all(nodes, |node| fill(node, parameters, reporter))?;
        }
        Value::Map(entries) => {
            read_all(entries, |entry| fill(&mut entry.node, parameters, reporter))?;
        }
        Value::Text(text) => {
            *text = fill_text(text, Span::in_main_file(&node.span), parameters, reporter)?
        }
    }
    Some(())
}

fn fill_text(
    text: &str,
    span: Span,
    parameters: &[(String, String)],
    reporter: &Reporter,
) -> Option<String> {
    static HIDDEN: LazyLock<Regex> =
        LazyLock::new(|| between(&OPEN.to_string(), &CLOSE.to_string()));
    let mut has_failed = false;
    let mut bytes = 0;
    let filled = HIDDEN.replace_all(text, |found: &Captures<'_>| {
        let name = &found["name"];
        let Some((_, value)) = parameters.iter().rfind(|(known, _)| known == name) else {
            reporter.error(
                span,
                format!("the variable `{name}` has no value"),
                format!("pass it as `-p {name}=VALUE`"),
            );
            has_failed = true;
            return "";
        };
        bytes += value.len();
        if bytes > MAX_BYTES {
            reporter.error(
                span,
                "this value expands past the limit of 1 MiB",
                "pass less",
            );
            has_failed = true;
            return "";
        }
        value.as_str()
    });
    if has_failed {
        None
    } else {
        Some(filled.into_owned())
    }
}

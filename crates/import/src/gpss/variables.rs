//! `{{name}}`. Values are put in after the YAML is read, so that none can change its structure.

use std::sync::LazyLock;

use offtake_config::reading::{Node, Value};
use regex::{Captures, Regex};

use crate::reporter::Reporter;
use crate::span::Span;

/// Each takes as many bytes as the two braces that it stands for, and means nothing to YAML.
const OPEN: char = '\u{2f1}';
const CLOSE: char = '\u{2f2}';
const MAX_BYTES: usize = 1 << 20;

fn between(open: &str, close: &str) -> Regex {
    Regex::new(&format!(r"{open}(?<inside> *\.?(?<name>[A-Za-z_][\w-]*) *){close}")).expect("the pattern is fixed")
}

pub fn hide(text: &str) -> String {
    static WRITTEN: LazyLock<Regex> = LazyLock::new(|| between(r"\{\{", r"\}\}"));
    WRITTEN.replace_all(text, format!("{OPEN}${{inside}}{CLOSE}")).into_owned()
}

pub fn fill(node: &mut Node, parameters: &[(String, String)], reporter: &Reporter) -> Option<()> {
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| between(&OPEN.to_string(), &CLOSE.to_string()));
    let span = Span::in_main_file(&node.span);
    let fill_all = |nodes: &mut dyn Iterator<Item = &mut Node>| {
        (nodes.filter_map(|node| fill(node, parameters, reporter).is_none().then_some(())).count() == 0).then_some(())
    };
    match &mut node.value {
        Value::Null => Some(()),
        Value::List(nodes) => fill_all(&mut nodes.iter_mut()),
        Value::Map(entries) => fill_all(&mut entries.iter_mut().map(|entry| &mut entry.node)),
        Value::Text(text) => {
            let (mut outcome, mut bytes) = (Some(()), 0);
            let value = |found: &Captures<'_>| {
                let name = &found["name"];
                let given = parameters.iter().rfind(|(known, _)| known == name).map(|(_, value)| value);
                bytes += given.map_or(0, String::len);
                match given {
                    Some(value) if bytes <= MAX_BYTES => return value.clone(),
                    Some(_) => outcome = reporter.fail(span, "this value expands past the limit of 1 MiB", "pass less"),
                    None => {
                        outcome = reporter.fail(
                            span,
                            format!("the variable `{name}` has no value"),
                            format!("pass it as `-p {name}=VALUE`"),
                        )
                    }
                }
                String::new()
            };
            *text = HIDDEN.replace_all(text, value).into_owned();
            outcome
        }
    }
}

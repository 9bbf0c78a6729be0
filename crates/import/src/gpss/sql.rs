//! Just enough of SQL's spelling to carry names and conditions over.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// As the database reads it: in lower case, unless it is in quotes.
pub fn name(written: &str) -> String {
    match written.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => written.trim().to_ascii_lowercase(),
    }
}

/// A part of `sink.table`.
pub fn table_part(name: &str) -> String {
    let name = name.replace('{', "{{").replace('}', "}}");
    if name.contains(['.', '"']) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name }
}

/// A step of a path.
pub fn json_string(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"")) }
}

/// Without the semicolon that some files end an expression with.
pub fn bare(expression: &str) -> String {
    expression.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).trim_start().to_owned()
}

/// Offers `replace` each name that may be a column's, with its alias and as it is written.
pub fn rewrite(expression: &str, replace: impl Fn(Option<&str>, &str, &str) -> Option<String>) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?:[^\W\d][\w$]*|"(?:[^"]|"")*")"#;
        let passed = r"[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|--.*|(?s:/\*.*?\*/|\$\$.*?\$\$)|\d\w*";
        Regex::new(&format!(r"{passed}|(?:::|\.)\s*{name}|(?:(?<alias>{name})\.)?(?<name>{name})(?<call>\s*\()?"))
            .expect("the pattern is fixed")
    });
    let each = |found: &Captures<'_>| {
        let alias = found.name("alias").map(|alias| name(alias.as_str()));
        let written = found.name("name").filter(|_| found.name("call").is_none()).map(|written| written.as_str());
        written
            .and_then(|written| replace(alias.as_deref(), &name(written), written))
            .unwrap_or_else(|| found[0].to_owned())
    };
    TOKEN.replace_all(expression, each).into_owned()
}

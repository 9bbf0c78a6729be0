//! Just enough of SQL's spelling to carry names and conditions over.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// As the database reads it: in lower case, unless it is in quotes.
pub fn name(written: &str) -> String {
    match written
        .trim()
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => written.trim().to_ascii_lowercase(),
    }
}

/// A part of `sink.table`.
pub fn table_part(name: &str) -> String {
    let name = name.replace('{', "{{").replace('}', "}}");
    if name.contains(['.', '"']) {
        format!("\"{}\"", name.replace('"', "\"\""))
    } else {
        name
    }
}

/// A field's name as a step of a path such as `.a."b c"`.
pub fn path_step(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

/// Without the semicolon that some files end an expression with.
pub fn bare(expression: &str) -> String {
    expression
        .trim_end_matches(|c: char| c == ';' || c.is_whitespace())
        .trim_start()
        .to_owned()
}

/// Without the alias of `a + 1 AS a` or `(a + 1) a`, which GPSS's select list allows and has no use
/// for.
pub fn without_alias(expression: &str) -> String {
    static OPAQUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?<name>"[^"]*")|(?<comment>--.*|(?s:/\*.*?\*/))|(?s:\b[eE]'(?:[^'\\]|\\.|'')*'|\$\$.*?\$\$)|'[^']*'"#,
        )
        .expect("the pattern is fixed")
    });
    static ALIAS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)(?:\bAS\b|(?<bracket>\)))\s*(?<name>[^\W\d][\w$]*|"+)\s*$"#)
            .expect("the pattern is fixed")
    });
    // Strings, quoted names and comments may hold anything, so they are blanked out at their
    // length.
    let outline = OPAQUE.replace_all(expression, |found: &Captures<'_>| {
        let filler = found
            .name("name")
            .map(|_| "\"")
            .or(found.name("comment").map(|_| " "));
        filler.unwrap_or("'").repeat(found[0].len())
    });
    let is_keyword =
        |word: &str| ["end", "isnull", "notnull"].contains(&word.to_ascii_lowercase().as_str());
    let end = ALIAS
        .captures(&outline)
        .and_then(|alias| match alias.name("bracket") {
            Some(bracket) => (!is_keyword(&alias["name"])).then_some(bracket.end()),
            None => Some(outline[..alias.get_match().start()].trim_end().len()),
        });
    match end {
        Some(end @ 1..) => expression[..end].to_owned(),
        _ => expression.to_owned(),
    }
}

/// Whether it calls one of the database's own functions that give several rows.
pub fn expands(expression: &str) -> bool {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let json = "jsonb?_(?:array_elements(?:_text)?|each(?:_text)?|object_keys|(?:\
                    populate|to)_recordset|path_query)";
        let others = "unnest|generate_(?:series|subscripts)|regexp_(?:\
                      matches|split_to_table)|string_to_table";
        Regex::new(&format!(r"(?i)\b(?:{json}|{others})\s*\(")).expect("the pattern is fixed")
    });
    CALL.is_match(expression)
}

/// A name in an expression that may be a column's.
pub struct ColumnReference<'a> {
    /// The table's alias before it.
    pub alias: Option<&'a str>,
    /// As the database reads it.
    pub name: &'a str,
    pub written: &'a str,
}

/// Replaces each reference for which `replace` returns text.
pub fn rewrite(
    expression: &str,
    replace: impl Fn(ColumnReference<'_>) -> Option<String>,
) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?:[^\W\d][\w$]*|"(?:[^"]|"")*")"#;
        let passed = r"[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|--.*|(?s:/\*.*?\*/|\$\$.*?\$\$)|\d\w*";
        Regex::new(&format!(
            r"{passed}|(?:::|\.)\s*{name}|(?:(?<alias>{name})\.)?(?<name>{name})(?<call>\s*\()?"
        ))
        .expect("the pattern is fixed")
    });
    let replacement = |found: &Captures<'_>| {
        if found.name("call").is_some() {
            return None;
        }
        let written = found.name("name")?.as_str();
        let alias = found.name("alias").map(|alias| name(alias.as_str()));
        replace(ColumnReference {
            alias: alias.as_deref(),
            name: &name(written),
            written,
        })
    };
    TOKEN
        .replace_all(expression, |found: &Captures<'_>| {
            replacement(found).unwrap_or_else(|| found[0].to_owned())
        })
        .into_owned()
}

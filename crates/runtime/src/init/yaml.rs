//! Pieces of a pipeline file's text.

use offtake_core::text::printable;
use offtake_core::{Format, FormatOptions};

/// A YAML string that reads back as `text`.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

pub fn quoted_list(texts: &[String]) -> String {
    format!(
        "[{}]",
        texts
            .iter()
            .map(|text| quoted(text))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

/// A URL in quotes. Its password is left to a variable, which may be unset.
pub fn without_password(url: &str, variable: &str) -> String {
    let parts = url.split_once("://").and_then(|(scheme, rest)| {
        let (login, place) = rest.rsplit_once('@')?;
        Some((
            format!("{scheme}://{}:", login.split_once(':')?.0),
            format!("@{place}"),
        ))
    });
    parts.map_or_else(
        || quoted(url),
        |(before, after)| {
            (quoted(&before) + &quoted(&after)).replacen("\"\"", &format!("${{{variable}}}"), 1)
        },
    )
}

pub fn format_entry(format: Format, FormatOptions { csv, registry, .. }: &FormatOptions) -> String {
    match registry {
        Some(registry) => {
            format!(
                "{{kind: {format}, registry: {}}}",
                without_password(&registry.url.0, "REGISTRY_PASSWORD")
            )
        }
        None if format == Format::Csv => format!(
            "\n  kind: csv\n  delimiter: {}\n  \"null\": {}\n  header: {}\n  fields: {}",
            quoted(&csv.delimiter),
            quoted(&csv.null),
            csv.header,
            quoted_list(&csv.fields)
        ),
        None => format.to_string(),
    }
}

/// `text` with each line after `indent`.
pub fn indented(text: &str, indent: &str) -> String {
    let line = |line: &str| {
        if line.is_empty() {
            "\n".into()
        } else {
            format!("{indent}{line}\n")
        }
    };
    text.lines().map(line).collect()
}

/// SQL as a value, in a block if nothing in it needs escapes. It ends with a line break.
pub fn sql(lines: &[String]) -> String {
    let statement = lines.join("\n");
    if lines.iter().all(|line| printable(line) == *line) {
        format!("|\n{}", indented(&statement.replace("${", "$${"), "  "))
    } else {
        format!("{}\n", quoted(&statement))
    }
}

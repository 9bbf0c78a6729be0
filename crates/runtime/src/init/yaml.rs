//! Pieces of a pipeline file's text.

use std::sync::LazyLock;

use offtake_core::text::printable;
use offtake_core::{Format, FormatOptions};
use regex::Regex;

/// A YAML string that reads back as `text`.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// As it stands between double quotes.
fn escaped(text: &str) -> String {
    let json = serde_json::Value::from(text.replace("${", "$${")).to_string();
    json[1..json.len() - 1].to_owned()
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

/// A URL, or libpq's `key=value` pairs, in quotes. Its password is left to a variable, which may be
/// unset.
pub fn without_password(url: &str, variable: &str) -> String {
    /// In a URL's login, in its query, and among pairs with and without quotes.
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?sx)
              ://[^:]*:(.*)@
            | [?&]password=([^&]+)
            | (?:^|\s)password\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)+))";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    let passwords = PASSWORD
        .captures_iter(url)
        .filter_map(|found| found.iter().skip(1).flatten().next());
    let (mut text, mut next) = (String::new(), 0);
    for password in passwords {
        text += &format!("{}${{{variable}}}", escaped(&url[next..password.start()]));
        next = password.end();
    }
    format!("\"{text}{}\"", escaped(&url[next..]))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_left_to_the_variable_wherever_it_stands() {
        for (given, written) in [
            ("postgres://a:p@w@h:1/d", "postgres://a:${P}@h:1/d"),
            ("postgres://a@h:1/d", "postgres://a@h:1/d"),
            (
                "postgres://h/d?password=w&user=a",
                "postgres://h/d?password=${P}&user=a",
            ),
            ("password=p&w host=h", "password=${P} host=h"),
            (
                r"host=h password = 'p\' w' user=a",
                "host=h password = '${P}' user=a",
            ),
            ("https://${a}:w@h", "https://$${a}:${P}@h"),
        ] {
            assert_eq!(without_password(given, "P"), format!("\"{written}\""));
        }
    }
}

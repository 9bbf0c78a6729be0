//! Groups dead letters by what went wrong, so that a thousand of them read as a few lines.

use std::collections::HashMap;

use offtake_sink::StoredDeadLetter;
use serde::Serialize;

use crate::preview::{Place, Reject};

/// The letters whose errors differ only in their values.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// Their error without the values.
    pub cause: String,
    /// A stable word for its class, such as `malformed`. `None` for letters that were stored
    /// without one.
    pub code: Option<String>,
    pub letters: u64,
    pub first: Reject,
}

/// The commonest first.
pub(super) fn causes(letters: Vec<StoredDeadLetter>) -> Vec<Cause> {
    let mut causes = HashMap::new();
    for letter in letters {
        let key = (letter.code.clone(), summary_of(&letter));
        let new = |(code, summary): &(Option<String>, String)| Cause {
            cause: summary.clone(),
            code: code.clone(),
            letters: 0,
            first: Reject {
                place: Place::new(&letter.partition, letter.offset),
                error: letter.error,
            },
        };
        causes.entry(key).or_insert_with_key(new).letters += 1;
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by(|one, other| {
        other
            .letters
            .cmp(&one.letters)
            .then_with(|| (&one.cause, &one.code).cmp(&(&other.cause, &other.code)))
    });
    causes
}

pub(super) fn summary_of(letter: &StoredDeadLetter) -> String {
    let stored = letter.summary.clone();
    stored.unwrap_or_else(|| masked(&letter.error))
}

/// Stands in for the summary of a letter that has none: each number is `#`, and each quoted part is
/// `"..."`.
fn masked(error: &str) -> String {
    let mut masked = String::new();
    let mut rest = error.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '0'..='9' => {
                while rest.next_if(char::is_ascii_digit).is_some() {}
                masked.push('#');
            }
            '"' => {
                while let Some(inside) = rest.next().filter(|&inside| inside != '"') {
                    if inside == '\\' {
                        rest.next();
                    }
                }
                masked.push_str("\"...\"");
            }
            _ => masked.push(c),
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn numbers_and_quoted_parts_are_masked() {
        assert_eq!(masked(r#"é 120 "a\"1" b7 "open"#), r#"é # "..." b# "...""#);
    }
}

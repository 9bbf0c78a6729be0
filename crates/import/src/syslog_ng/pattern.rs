//! Where PCRE takes a character as it is, and Rust's regular expressions would not.

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub fn from_pcre(pattern: &str) -> String {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let class = r"\[(?<negated>\^?)(?<members>\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*)\]";
        let kept = r"\\[pPx]\{[^}]*\}|\\.|\{\d+(?:,\d*)?\}";
        Regex::new(&format!(r"(?s)\\Q(?<quoted>.*?)(?:\\E|$)|\\(?<angle>[<>])|{class}|{kept}|(?<brace>\{{)"))
            .expect("the pattern is fixed")
    });
    static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\[:\^?[a-z]+:\]|\\(?<angle>[<>])|\\.|(?<special>[\[\]&~])").expect("the pattern is fixed")
    });
    fn plain(found: &Captures<'_>) -> String {
        match ["quoted", "angle", "brace", "special"].iter().find_map(|name| found.name(name)) {
            Some(text) => regex::escape(text.as_str()),
            None => match found.name("members") {
                Some(members) => format!("[{}{}]", &found["negated"], MEMBER.replace_all(members.as_str(), plain)),
                None => found[0].to_owned(),
            },
        }
    }
    PIECE.replace_all(pattern, plain).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_pattern_finds_what_pcre_finds() {
        for (pattern, found, not_found) in [
            (r"\<a\>", "<a>", " a "),
            (r#"^{"a":\d{2}}"#, r#"{"a":12}"#, r#"{"a":1}"#),
            (r"^[^[]+$", "a]", "a["),
            (r"^[]a&&[:digit:]]+$", "]&1", "b"),
            (r"\Qa.b\E+\\<", r"a.bb\<", r"axb\<"),
        ] {
            let regex = regex::Regex::new(&super::from_pcre(pattern)).unwrap();
            assert!(regex.is_match(found) && !regex.is_match(not_found), "{pattern} became {regex}");
        }
    }
}

//! syslog-ng's kinds of pattern, as Rust's regular expressions.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::options;
use super::settings::Settings;
use crate::document::Placed;

pub struct Pattern {
    pub regex: Placed<String>,
    pub kind: &'static str,
    flags: Vec<String>,
}

impl Pattern {
    /// By the `type()` and the `flags()` among `settings`.
    pub fn read(Placed(text, at): Placed<String>, settings: &Settings<'_>, default_kind: &'static str) -> Self {
        let flags = settings.flags(&options::MATCHING_FLAGS);
        let has = |names: &[&str]| flags.iter().any(|flag| names.contains(&flag.as_str()));
        let kind = settings.word("type", &["pcre", "posix", "string", "glob"]).map_or(default_kind, |kind| kind.0);
        let regex = match kind {
            "string" if has(&["substring"]) => regex::escape(&text),
            "string" => format!("^{}{}", regex::escape(&text), if has(&["prefix"]) { "" } else { "$" }),
            "glob" => format!("(?su)^{}$", regex::escape(&text).replace(r"\*", ".*").replace(r"\?", ".")),
            _ => from_pcre(&text),
        };
        let modes = [("(?i)", has(&["ignore-case", "icase"])), ("(?u)", has(&["utf8", "unicode"]))];
        let modes: String = modes.iter().filter(|(_, is_on)| *is_on).map(|(mode, _)| *mode).collect();
        Self { regex: Placed(modes + &regex, at), kind, flags }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|known| known == flag)
    }

    pub fn has_groups(&self) -> bool {
        matches!(self.kind, "pcre" | "posix")
    }
}

/// Escapes where PCRE takes a character as it is, and Rust would not.
fn from_pcre(pattern: &str) -> String {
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

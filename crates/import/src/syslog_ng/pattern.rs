//! Translates syslog-ng's kinds of pattern into Rust's regular expressions, the only kind that a
//! pipeline file has.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::options;
use super::settings::{DriverSettings, FlagSet};
use crate::span::Spanned;

pub struct Pattern {
    pub regex: Spanned<String>,
    pub kind: &'static str,
    pub flags: FlagSet,
}

impl Pattern {
    /// By the `type()` and the `flags()` among `settings`.
    pub fn read(
        Spanned { value: text, span }: Spanned<String>,
        settings: &DriverSettings<'_>,
        default_kind: &'static str,
    ) -> Self {
        let flags = settings.flags(&options::MATCHING_FLAGS);
        let kind = settings
            .word("type", &["pcre", "posix", "string", "glob"])
            .map_or(default_kind, |kind| kind.value);
        let is_unicode = flags.has("utf8") || flags.has("unicode");
        let regex = match kind {
            "string" if flags.has("substring") => regex::escape(&text),
            "string" => format!(
                "^{}{}",
                regex::escape(&text),
                if flags.has("prefix") { "" } else { "$" }
            ),
            "glob" => format!(
                "(?su)^{}$",
                regex::escape(&text)
                    .replace(r"\*", ".*")
                    .replace(r"\?", ".")
            ),
            _ => from_pcre(&text, is_unicode),
        };
        let mut modes = String::new();
        if flags.has("ignore-case") || flags.has("icase") {
            modes += "(?i)";
        }
        if is_unicode {
            modes += "(?u)";
        }
        Self {
            regex: Spanned::new(modes + &regex, span),
            kind,
            flags,
        }
    }

    pub fn has_groups(&self) -> bool {
        matches!(self.kind, "pcre" | "posix")
    }
}

/// Rewrites what PCRE reads in another way than Rust, or what Rust lacks.
fn from_pcre(pattern: &str, is_unicode: bool) -> String {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let class = r"\[(?<negated>\^?)(?<members>\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*)\]";
        let repeat = r"\{\d+(?:,\d*)?\}";
        Regex::new(&format!(
            r"(?s)\\Q(?<quoted>.*?)(?:\\E|$)|{class}|{ESCAPE}|{repeat}|\{{"
        ))
        .expect("the pattern is fixed")
    });
    let piece =
        |found: &Captures<'_>| match (found.name("quoted"), found.name("members"), &found[0]) {
            (Some(quoted), ..) => regex::escape(quoted.as_str()),
            (_, Some(members), _) => format!(
                "[{}{}]",
                &found["negated"],
                class_members(members.as_str(), is_unicode)
            ),
            (.., "{") => r"\{".to_owned(),
            (.., other) => escape_sequence(other),
        };
    PIECE.replace_all(pattern, piece).into_owned()
}

const ESCAPE: &str = r"\\[pPx]\{[^}]*\}|\\0[0-7]{0,2}|\\.";

/// Any other text stays as it is.
fn escape_sequence(text: &str) -> String {
    let octal = text
        .strip_prefix('\\')
        .filter(|digits| digits.starts_with('0'));
    match (
        text,
        octal.and_then(|digits| u8::from_str_radix(digits, 8).ok()),
    ) {
        (_, Some(byte)) => format!(r"\x{byte:02x}"),
        (r"\<" | r"\>", _) => text[1..].to_owned(),
        (r"\h", _) => r"[\t \xa0]".to_owned(),
        (r"\H", _) => r"[^\t \xa0]".to_owned(),
        (r"\e", _) => r"\x1b".to_owned(),
        (r"\Z", _) => r"\z".to_owned(),
        _ => text.to_owned(),
    }
}

fn class_members(members: &str, is_unicode: bool) -> String {
    static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
        let set = r"\[:\^?[a-z]+:\]|\\[dDsSwWhH]";
        Regex::new(&format!(
            r"(?s)(?<set>{set})(?<dash>-)?|{ESCAPE}|(?<special>[\[\]&~])|(?<wide>[^\x00-\x7f])"
        ))
        .expect("the pattern is fixed")
    });
    let member = |found: &Captures<'_>| match (found.name("set"), &found[0]) {
        // No range can start at a set, so a dash after one is a member.
        (Some(set), _) => escape_sequence(set.as_str()) + found.name("dash").map_or("", |_| r"\-"),
        (_, special) if found.name("special").is_some() => regex::escape(special),
        // Without `flags(utf8)`, each byte of a character is a member.
        (_, wide) if found.name("wide").is_some() && !is_unicode => {
            wide.as_bytes().escape_ascii().to_string()
        }
        (_, other) => escape_sequence(other),
    };
    MEMBER.replace_all(members, member).into_owned()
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
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            (r"^[^\s-_]+$", "aB", "a-b"),
            (r"^[äö]{2}$", "ö", "öä"),
            (r"a\h[\h,]\H\Z", "a\t b", "a\t b "),
            (r"\e\0\011", "\x1b\0\t", "e0011"),
        ] {
            let written = super::from_pcre(pattern, false);
            let regex = regex::bytes::RegexBuilder::new(&written)
                .unicode(false)
                .build()
                .unwrap();
            assert!(regex.is_match(found.as_bytes()), "{pattern} became {regex}");
            assert!(
                !regex.is_match(not_found.as_bytes()),
                "{pattern} became {regex}"
            );
        }
    }
}

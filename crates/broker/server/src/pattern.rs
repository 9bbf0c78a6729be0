//! Regular expressions from clients, in RE2's syntax as Kafka reads them.
//!
//! They are compiled under the coordinator's lock. So the library is the one without Unicode's
//! tables, whose work grows only with the size of the pattern.

use regex_lite::{Regex, RegexBuilder, escape};

use crate::api_error::{ApiError, ErrorCode};

const MAX_BYTES: usize = 8 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_NESTING: u32 = 100;

/// The Unicode classes that are known, each with its ASCII members.
const UNICODE_CLASSES: [(&str, &str); 6] = [
    ("L", "alpha"),
    ("Latin", "alpha"),
    ("Lu", "upper"),
    ("Ll", "lower"),
    ("N", "digit"),
    ("Nd", "digit"),
];

/// The result matches whole names only.
pub(crate) fn compile(pattern: &str) -> Result<Regex, ApiError> {
    if pattern.len() > MAX_BYTES {
        return Err(invalid(&format!(
            "it has over {MAX_BYTES} bytes; shorten it"
        )));
    }
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .size_limit(MAX_COMPILED_BYTES)
            .nest_limit(MAX_NESTING)
            .build()
    };
    let pattern = PatternTranslator { rest: pattern }.translate()?;
    // It is first checked alone, or `a)|(b` would pass.
    let whole = build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
    whole.map_err(|error| invalid(&error.to_string()))
}

/// For `offtake-fuzz`.
pub fn is_valid_pattern(pattern: &str) -> bool {
    compile(pattern).is_ok()
}

fn invalid(problem: &str) -> ApiError {
    ApiError::new(
        ErrorCode::InvalidRegularExpression,
        format!("the regular expression is not valid: {problem}"),
    )
}

/// What stands for one character.
enum PatternItem {
    Char(char),
    /// As it is written within brackets.
    Class(String),
}

impl PatternItem {
    /// By number, since the library gives a meaning to more punctuation than RE2 does.
    fn into_regex(self) -> String {
        match self {
            // Under `(?i)` it takes a letter's number for a class, which cannot bound a range.
            Self::Char(letter) if letter.is_ascii_alphabetic() => letter.into(),
            Self::Char(one) => format!("\\x{{{:x}}}", u32::from(one)),
            Self::Class(members) => members,
        }
    }
}

struct PatternTranslator<'a> {
    rest: &'a str,
}

impl<'a> PatternTranslator<'a> {
    fn translate(mut self) -> Result<String, ApiError> {
        let mut translated = String::new();
        while let Some(next) = self.next() {
            translated += &match next {
                '[' => self.class()?,
                '{' => self
                    .repetition()
                    .map_or("\\{".into(), |bounds| format!("{{{bounds}}}")),
                '\\' if self.rest.starts_with('Q') => self.quoted(),
                '\\' if self.rest.starts_with(['A', 'z', 'b', 'B']) => "\\".into(),
                '\\' => format!("[{}]", self.escaped()?.into_regex()),
                plain => plain.into(),
            };
        }
        Ok(translated)
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn skip(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else {
            return false;
        };
        self.rest = rest;
        true
    }

    /// Also skips `end`, and moves only if there is one.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    /// From a `Q` to the next `\E`, or else to the end, every character stands for itself.
    fn quoted(&mut self) -> String {
        self.skip("Q");
        let (quoted, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
        self.rest = rest;
        escape(quoted)
    }

    /// A brace that begins none is a plain character.
    fn repetition(&mut self) -> Option<&'a str> {
        let after = self
            .rest
            .trim_start_matches(|next: char| next.is_ascii_digit() || next == ',');
        let has_bounds =
            self.rest.starts_with(|first: char| first.is_ascii_digit()) && after.starts_with('}');
        if has_bounds { self.until("}") } else { None }
    }

    fn class(&mut self) -> Result<String, ApiError> {
        let negation = if self.skip("^") { "^" } else { "" };
        let mut members = String::new();
        // A bracket that comes first is a member.
        while members.is_empty() || !self.rest.starts_with(']') {
            let low = self.member()?;
            let is_range = matches!(low, PatternItem::Char(_))
                && !self.rest.starts_with("-]")
                && self.rest.starts_with('-');
            members += &low.into_regex();
            if is_range {
                self.skip("-");
                let high @ PatternItem::Char(_) = self.member()? else {
                    return Err(invalid("a range ends in a class; escape the `-`"));
                };
                members += &format!("-{}", high.into_regex());
            }
        }
        self.skip("]");
        Ok(format!("[{negation}{members}]"))
    }

    fn member(&mut self) -> Result<PatternItem, ApiError> {
        match self.next().ok_or_else(|| invalid("a `[` is not closed"))? {
            '\\' => self.escaped(),
            '[' if self.rest.starts_with(':') => {
                Ok(self.until(":]").map_or(PatternItem::Char('['), |name| {
                    PatternItem::Class(format!("[{name}:]"))
                }))
            }
            plain => Ok(PatternItem::Char(plain)),
        }
    }

    /// What follows a backslash.
    fn escaped(&mut self) -> Result<PatternItem, ApiError> {
        let from_first = self.rest;
        let first = self
            .next()
            .ok_or_else(|| invalid("it ends in a backslash"))?;
        let by_number =
            |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
        let plain = match first {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => {
                return Ok(PatternItem::Class(format!("\\{first}")));
            }
            'p' | 'P' => return self.unicode_class(first == 'P'),
            'x' => by_number(self.braced_or(2), 16),
            '0'..='7' => {
                let count = from_first
                    .bytes()
                    .take(3)
                    .take_while(|digit| matches!(digit, b'0'..=b'7'))
                    .count();
                self.rest = &from_first[count..];
                // A lone digit would refer back to a group.
                if first == '0' || count > 1 {
                    by_number(from_first.get(..count), 8)
                } else {
                    None
                }
            }
            'a' => Some('\x07'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            other => Some(other).filter(|other| !other.is_ascii_alphanumeric()),
        };
        plain.map(PatternItem::Char).ok_or_else(|| {
            invalid(&format!(
                "an escape that begins `\\{first}` is not one of RE2's"
            ))
        })
    }

    /// What braces enclose, or else so many bytes.
    fn braced_or(&mut self, bytes: usize) -> Option<&'a str> {
        if self.skip("{") {
            return self.until("}");
        }
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }

    fn unicode_class(&mut self, is_negated: bool) -> Result<PatternItem, ApiError> {
        let name = self.braced_or(1).unwrap_or_default();
        let negation = if is_negated != name.starts_with('^') {
            "^"
        } else {
            ""
        };
        let known = UNICODE_CLASSES
            .iter()
            .find(|(known, _)| *known == name.strip_prefix('^').unwrap_or(name));
        let (_, members) = known
            .ok_or_else(|| invalid("`\\p` takes L, Lu, Ll, Latin, N or Nd; list the characters"))?;
        Ok(PatternItem::Class(format!("[:{negation}{members}:]")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_read_as_re2_and_matches_whole_names() {
        for (pattern, matched, unmatched) in [
            ("orders", "orders", "orders-eu"),
            ("a|orders.*", "orders-eu", "ab"),
            ("(^a.*)|(^b.*)", "bc", "cb"),
            (r"\Qa.b\E\d+", "a.b12", "a-b12"),
            (r"\Qa.b", "a.b", "a-b"),
            (r"[\w.]{1,249}", "a.b_1", "a-b"),
            (r"a\\Q", r"a\Q", "a"),
            (r"(?i)\pL+", "Orders", "o1"),
            (r"(?i)[a-f\x{78}-\172]+", "aFxZ", "g"),
            (r"\P{^Lu}\PL", "O1", "o1"),
            (r"e[\w-.]+", "e-x.2", "e/"),
            (r"e[\pL\d_.-]{1,100}", "e_x.2", "e+"),
            (r"e[+--]1", "e-1", "e.1"),
            (r"e[a&&-]1", "e-1", "eb1"),
            (r"[]~~[]+", "]~[", "a"),
            (r"[^[:digit:]\W]", "a", "-"),
            (r"\<e.*", "<e1", "e1"),
            (r"e\0551\x2e\x{5f}", "e-1._", "e-1x_"),
            (r"\A\ba{,2}b{2}}\z", "a{,2}bb}", "abb}"),
            ("é.", "éü", "é"),
            (
                &format!("(?i){}a", r"[ -\x{10FFFF}]{0}".repeat(400)),
                "A",
                "b",
            ),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(
                regex.is_match(matched) && !regex.is_match(unmatched),
                "{pattern}"
            );
        }
    }

    #[test]
    fn what_re2_lacks_and_what_is_past_a_limit_is_refused() {
        let too_long = "a".repeat(8193);
        let too_deep = format!("{}{}", "(".repeat(200), ")".repeat(200));
        let lacking = [
            "a)|(b",
            "[",
            "[]",
            "a\\",
            "(?=a)",
            r"(a)\1",
            r"\y",
            r"\xé",
            r"[a-\d]",
            "[b-a]",
            r"\p{Greek}",
        ];
        for pattern in lacking.into_iter().chain([
            "((a{999}){999}){999}",
            "(?:(?:a{0}){4000000000}){4000000000}",
            &too_long,
            &too_deep,
            &format!("a{}", "*".repeat(8000)),
        ]) {
            assert_eq!(
                compile(pattern).unwrap_err().code,
                ErrorCode::InvalidRegularExpression,
                "{pattern}"
            );
        }
    }

    #[test]
    fn any_text_compiles_or_is_refused_and_once_quoted_matches_itself() {
        let pieces = [
            "\\", "[", "]", "[:", ":]", "{", "}", "-", "^", ",", "0", "7", "x", "p", "Q", "é", "(",
            ")", "*",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..9))
                .filter_map(|_| random.choice(pieces))
                .collect();
            assert!(
                compile(&text)
                    .err()
                    .is_none_or(|error| error.code == ErrorCode::InvalidRegularExpression)
            );
            assert!(
                compile(&format!("\\Q{text}")).unwrap().is_match(&text),
                "{text}"
            );
        }
    }
}

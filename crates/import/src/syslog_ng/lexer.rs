//! Splits syslog-ng's text into tokens, and reads its strings and numbers. Pragmas, variables and
//! blocks are left to the preprocessor.

use std::sync::LazyLock;

use regex::Regex;

use crate::reporter::Reporter;
use crate::span::Span;

const JOINED_LINES: &str = "a backslash at the end of a line in quotes now joins the lines, as in \
                            syslog-ng; write `\\n` to keep the line break";

#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    Keyword(String),
    /// In quotes, with its escapes resolved.
    Text(String),
    /// One of `(){};`.
    Punctuation(char),
    /// `=>`.
    Arrow,
    /// What follows an `@`, to the end of its line.
    Pragma(String),
}

#[derive(Clone, Debug)]
pub struct SyntaxToken {
    pub kind: TokenKind,
    pub span: Span,
}

/// Keywords are the same in either case, and with `-` and `_`.
pub fn normalize(word: &str) -> String {
    word.to_ascii_lowercase().replace('_', "-")
}

/// syslog-ng's whole numbers: decimal with a unit such as `K` or `KiB`, octal after `0`, and hex
/// after `0x`.
pub fn whole_number(word: &str) -> Option<i64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return i64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let octal = digits
        .strip_prefix('0')
        .and_then(|digits| i64::from_str_radix(digits, 8).ok());
    let units = ["", "k", "m", "g", "", "ki", "mi", "gi"];
    let index = units
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit.trim_end_matches(['b', 'B'])))?;
    let base: i64 = if index < 4 { 1000 } else { 1024 };
    octal
        .or(digits.parse().ok())?
        .checked_mul(base.pow(index as u32 % 4))
}

/// `span_of` says where a range of `text` is.
pub fn tokens(
    text: &str,
    span_of: impl Fn(usize, usize) -> Span,
    reporter: &Reporter,
) -> Option<Vec<SyntaxToken>> {
    let mut tokens = Vec::new();
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == ',');
        let Some(first) = rest.chars().next() else {
            return Some(tokens);
        };
        let start = text.len() - rest.len();
        let line_end = || rest.find('\n').unwrap_or(rest.len());
        let (kind, length) = match first {
            '#' => (None, line_end()),
            '\\' if rest.starts_with("\\\n") => (None, 2),
            '@' => (
                Some(TokenKind::Pragma(rest[1..line_end()].trim().to_owned())),
                line_end(),
            ),
            '(' | ')' | '{' | '}' | ';' => (Some(TokenKind::Punctuation(first)), 1),
            '=' if rest.starts_with("=>") => (Some(TokenKind::Arrow), 2),
            '"' | '\'' => match quoted(rest, first) {
                Ok((value, length)) => {
                    // Between a function's arguments, a line break was one more space.
                    if rest[..length].contains("\\\n") && !value.contains("$(") {
                        reporter.note_correction(JOINED_LINES);
                    }
                    (Some(TokenKind::Text(value)), length)
                }
                Err(error) => {
                    return reporter.fail(
                        span_of(start, start + 1),
                        error.to_string(),
                        error.remedy(),
                    );
                }
            },
            _ => {
                let length = keyword_length(rest);
                (Some(TokenKind::Keyword(rest[..length].to_owned())), length)
            }
        };
        if let Some(kind) = kind {
            tokens.push(SyntaxToken {
                kind,
                span: span_of(start, start + length),
            });
        }
        rest = &rest[length..];
        if first == '{' && opens_python(&tokens) {
            rest = &rest[foreign_length(rest)..];
        }
    }
}

fn keyword_length(text: &str) -> usize {
    let ends_keyword = |&(index, c): &(usize, char)| {
        c.is_ascii_whitespace()
            || "#'\"(){};,".contains(c)
            || text[index..].starts_with("=>")
            || text[index..].starts_with("\\\n")
    };
    text.char_indices()
        .find(ends_keyword)
        .map_or(text.len(), |(index, _)| index)
}

/// Whether they end in the `python {` of a statement.
fn opens_python(tokens: &[SyntaxToken]) -> bool {
    let mut before = tokens.iter().rev().skip(1).map(|token| &token.kind);
    matches!(before.next(), Some(TokenKind::Keyword(word)) if word == "python")
        && matches!(
            before.next(),
            None | Some(TokenKind::Punctuation(';') | TokenKind::Pragma(_))
        )
}

/// How many bytes of another language come before the closing brace. Braces in its strings and
/// comments do not count.
fn foreign_length(text: &str) -> usize {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}]"#).expect("the pattern is fixed")
    });
    let mut depth = 0;
    for piece in PIECE.find_iter(text) {
        match piece.as_str() {
            "{" => depth += 1,
            "}" if depth == 0 => return piece.start(),
            "}" => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Why a string in quotes cannot be read.
#[derive(Debug, thiserror::Error)]
enum QuoteError {
    #[error("this quote is never closed")]
    Unclosed,
    #[error("the escapes of this string are not UTF-8")]
    NotUtf8,
}

impl QuoteError {
    fn remedy(&self) -> &'static str {
        match self {
            Self::Unclosed => "close it, or check that the file is whole",
            Self::NotUtf8 => "write the characters themselves",
        }
    }
}

/// The string at the start of `text`, and how many bytes it takes there. Only double quotes know
/// escapes, but in both a backslash joins two lines.
fn quoted(text: &str, quote: char) -> Result<(String, usize), QuoteError> {
    let mut bytes = Vec::new();
    let mut rest = &text.as_bytes()[1..];
    loop {
        match *rest.split_off_first().ok_or(QuoteError::Unclosed)? {
            byte if char::from(byte) == quote => break,
            b'\\' if rest.starts_with(b"\n") => rest = &rest[1..],
            b'\\' if quote == '"' => {
                bytes.push(take_escape(&mut rest).ok_or(QuoteError::Unclosed)?)
            }
            byte => bytes.push(byte),
        }
    }
    let value = String::from_utf8(bytes).map_err(|_| QuoteError::NotUtf8)?;
    Ok((value, text.len() - rest.len()))
}

/// Takes what follows a backslash off the front, and returns the byte that it stands for.
fn take_escape(rest: &mut &[u8]) -> Option<u8> {
    Some(match *rest.split_off_first()? {
        b'x' => take_digits(rest, 16, 2).unwrap_or(b'x'),
        b'o' => take_digits(rest, 8, 3).unwrap_or(b'o'),
        b'a' => 0x07,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        other => other,
    })
}

/// `None` if there is no digit. An octal number above 255 keeps its low byte.
fn take_digits(rest: &mut &[u8], radix: u32, max_digits: usize) -> Option<u8> {
    let digits: Vec<_> = rest
        .iter()
        .take(max_digits)
        .map_while(|&digit| char::from(digit).to_digit(radix))
        .collect();
    *rest = &rest[digits.len()..];
    digits
        .into_iter()
        .reduce(|number, digit| number * radix + digit)
        .map(|number| number as u8)
}

//! Splits syslog-ng's text into tokens. It knows nothing of pragmas' meanings, variables or blocks.

use std::sync::LazyLock;

use regex::Regex;

use crate::reporter::Reporter;
use crate::span::Span;

const JOINED_LINES: &str = "a backslash at the end of a line in quotes now joins the lines, as in syslog-ng; write `\\n` to keep the line break";

#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    Keyword(String),
    /// In quotes, with its escapes resolved.
    Text(String),
    /// One of `(){};`, or `>` for `=>`.
    Punctuation(char),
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

/// syslog-ng's whole numbers: decimal with a unit such as `K` or `KiB`, octal after `0`, and hex after `0x`.
pub fn whole_number(word: &str) -> Option<i64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return i64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let octal = digits.strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok());
    let units = ["", "k", "m", "g", "", "ki", "mi", "gi"];
    let index = units.iter().position(|known| known.eq_ignore_ascii_case(unit.trim_end_matches(['b', 'B'])))?;
    let base: i64 = if index < 4 { 1000 } else { 1024 };
    octal.or(digits.parse().ok())?.checked_mul(base.pow(index as u32 % 4))
}

/// `place` says where a range of `text` is.
pub fn tokens(text: &str, place: impl Fn(usize, usize) -> Span, reporter: &Reporter) -> Option<Vec<SyntaxToken>> {
    let (mut tokens, mut rest) = (Vec::<SyntaxToken>::new(), text);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == ',');
        let Some(first) = rest.chars().next() else { return Some(tokens) };
        let start = text.len() - rest.len();
        let line_end = || rest.find('\n').unwrap_or(rest.len());
        let (kind, length) = match first {
            '#' => (None, line_end()),
            '\\' if rest.starts_with("\\\n") => (None, 2),
            '@' => (Some(TokenKind::Pragma(rest[1..line_end()].trim().to_owned())), line_end()),
            '(' | ')' | '{' | '}' | ';' => (Some(TokenKind::Punctuation(first)), 1),
            '=' if rest.starts_with("=>") => (Some(TokenKind::Punctuation('>')), 2),
            '"' | '\'' => match quoted(rest, first) {
                Ok((value, length)) => {
                    // Between a function's arguments, a line break was one more space.
                    if rest[..length].contains("\\\n") && !value.contains("$(") {
                        reporter.note_correction(JOINED_LINES);
                    }
                    (Some(TokenKind::Text(value)), length)
                }
                Err((why, remedy)) => return reporter.fail(place(start, start + 1), why, remedy),
            },
            _ => {
                let ends = |&(index, c): &(usize, char)| {
                    c.is_ascii_whitespace()
                        || "#'\"(){};,".contains(c)
                        || rest[index..].starts_with("=>")
                        || rest[index..].starts_with("\\\n")
                };
                let length = rest.char_indices().find(ends).map_or(rest.len(), |(index, _)| index);
                (Some(TokenKind::Keyword(rest[..length].to_owned())), length)
            }
        };
        tokens.extend(kind.map(|kind| SyntaxToken { kind, span: place(start, start + length) }));
        rest = &rest[length..];
        if first == '{' && opens_python(&tokens) {
            rest = &rest[foreign_length(rest)..];
        }
    }
}

/// Whether they end in the `python {` of a statement.
fn opens_python(tokens: &[SyntaxToken]) -> bool {
    let mut before = tokens.iter().rev().skip(1).map(|token| &token.kind);
    matches!(before.next(), Some(TokenKind::Keyword(word)) if word == "python")
        && matches!(before.next(), None | Some(TokenKind::Punctuation(';') | TokenKind::Pragma(_)))
}

/// How many bytes of another language come before the closing brace. Braces in its strings and comments do not count.
fn foreign_length(text: &str) -> usize {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}]"#).expect("the pattern is fixed"));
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

/// The string at the start of `text`, and how many bytes it takes there. Only double quotes know escapes,
/// but in both a backslash joins two lines.
fn quoted(text: &str, quote: char) -> Result<(String, usize), (&'static str, &'static str)> {
    let (mut bytes, mut rest) = (Vec::new(), &text.as_bytes()[1..]);
    loop {
        let unclosed = ("this quote is never closed", "close it, or check that the file is whole");
        match *rest.split_off_first().ok_or(unclosed)? {
            byte if char::from(byte) == quote => break,
            b'\\' if rest.starts_with(b"\n") => rest = &rest[1..],
            b'\\' if quote == '"' => {
                let escaped = *rest.split_off_first().ok_or(unclosed)?;
                let (radix, max_digits) = if escaped == b'x' { (16, 2) } else { (8, 3) };
                let digits = rest.iter().take(max_digits).map_while(|&digit| char::from(digit).to_digit(radix));
                let (count, number) = digits.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
                if matches!(escaped, b'x' | b'o') && count > 0 {
                    rest = &rest[count..];
                    bytes.push(number as u8);
                } else {
                    bytes.push(
                        b"anrtv"
                            .iter()
                            .position(|&known| known == escaped)
                            .map_or(escaped, |index| b"\x07\n\r\t\x0b"[index]),
                    );
                }
            }
            byte => bytes.push(byte),
        }
    }
    let value = String::from_utf8(bytes)
        .map_err(|_| ("the escapes of this string are not UTF-8", "write the characters themselves"))?;
    Ok((value, text.len() - rest.len()))
}

//! Splits syslog-ng's text into tokens. It knows nothing of pragmas' meanings, variables or blocks.

use crate::report::{Place, Report};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Word(String),
    /// In quotes, with its escapes resolved.
    Text(String),
    /// One of `(){};`, or `>` for `=>`.
    Mark(char),
    /// What follows an `@`, to the end of its line.
    Pragma(String),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub at: Place,
}

/// `place` says where a range of `text` is.
pub fn tokens(text: &str, place: impl Fn(usize, usize) -> Place, report: &Report) -> Option<Vec<Token>> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == ',');
        let Some(first) = rest.chars().next() else { return Some(tokens) };
        let start = text.len() - rest.len();
        let line_end = || rest.find('\n').unwrap_or(rest.len());
        let (kind, length) = match first {
            '#' => (None, line_end()),
            '@' => (Some(Kind::Pragma(rest[1..line_end()].trim().to_owned())), line_end()),
            '(' | ')' | '{' | '}' | ';' => (Some(Kind::Mark(first)), 1),
            '=' if rest.starts_with("=>") => (Some(Kind::Mark('>')), 2),
            '"' | '\'' => match quoted(rest, first) {
                Ok((value, length)) => (Some(Kind::Text(value)), length),
                Err((why, remedy)) => return report.fault(place(start, start + 1), why, remedy),
            },
            _ => {
                let ends = |&(at, c): &(usize, char)| {
                    c.is_ascii_whitespace() || "#'\"(){};,".contains(c) || rest[at..].starts_with("=>")
                };
                let length = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
                (Some(Kind::Word(rest[..length].to_owned())), length)
            }
        };
        tokens.extend(kind.map(|kind| Token { kind, at: place(start, start + length) }));
        rest = &rest[length..];
    }
}

/// The string at the start of `text`, and how many bytes it takes there. Only double quotes know escapes.
fn quoted(text: &str, quote: char) -> Result<(String, usize), (&'static str, &'static str)> {
    let (mut bytes, mut rest) = (Vec::new(), &text.as_bytes()[1..]);
    loop {
        let unclosed = ("this quote is never closed", "close it, or check that the file is whole");
        match *rest.split_off_first().ok_or(unclosed)? {
            byte if char::from(byte) == quote => break,
            b'\\' if quote == '"' => {
                let escaped = *rest.split_off_first().ok_or(unclosed)?;
                let (radix, most) = if escaped == b'x' { (16, 2) } else { (8, 3) };
                let digits = rest.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
                let (count, number) = digits.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
                if matches!(escaped, b'x' | b'o') && count > 0 {
                    rest = &rest[count..];
                    bytes.push(number as u8);
                } else {
                    bytes.push(
                        b"anrtv".iter().position(|&known| known == escaped).map_or(escaped, |at| b"\x07\n\r\t\x0b"[at]),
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

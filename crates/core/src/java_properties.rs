//! Java's `.properties` files, which its clients and Kafka Connect keep settings and secrets in.

use std::ops::Range;

pub struct Property {
    pub key: String,
    /// `None` if it or its key has a faulty `\u` escape.
    pub value: Option<String>,
    /// Of its first line.
    pub span: Range<usize>,
}

const SPACES: [char; 3] = [' ', '\t', '\x0c'];

/// In their order. Java takes the last of those with one key.
pub fn parse(text: &str) -> Vec<Property> {
    let mut lines = text.split(['\n', '\r']).scan(0, |start, line| {
        let span = *start..*start + line.len();
        *start = span.end + 1;
        Some((span, line.trim_start_matches(SPACES)))
    });
    // What lies between a carriage return and its line feed is no line.
    let mut lines = lines.by_ref().filter(|(span, line)| {
        !(line.is_empty()
            && text[..span.start].ends_with('\r')
            && text[span.start..].starts_with('\n'))
    });
    let mut properties = Vec::new();
    while let Some((span, first)) =
        lines.find(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
    {
        let (mut line, mut last) = (first.to_owned(), first);
        while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            last = lines.next().map_or("", |(_, next)| next);
            line += last;
        }
        let (key, value) = split(&line);
        let (key, value) = match unescape(key) {
            Some(key) => (key, unescape(value)),
            None => (key.to_owned(), None),
        };
        properties.push(Property { key, value, span });
    }
    properties
}

/// At the first `=`, `:` or space that has no backslash before it.
fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c| {
        let ends = !is_escaped && (c == '=' || c == ':' || SPACES.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(SPACES);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, value.trim_start_matches(SPACES))
}

/// `None` is for a faulty `\u` escape.
fn unescape(value: &str) -> Option<String> {
    let (mut units, mut rest) = (Vec::new(), value.chars());
    while let Some(first) = rest.next() {
        let c = if first == '\\' {
            match rest.next() {
                Some('u') => {
                    units.push(u16::from_str_radix(rest.as_str().get(..4)?, 16).ok()?);
                    rest.nth(3);
                    continue;
                }
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some('f') => '\x0c',
                other => other.unwrap_or(' '),
            }
        } else {
            first
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

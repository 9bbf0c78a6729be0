//! Java's patterns for names and times, as Offtake's.

use offtake_core::{TopicName, is_legal_topic_name};

use super::settings::{Keys, shown};

/// A part of a pattern of `SimpleDateFormat` or Joda-Time.
#[derive(PartialEq)]
pub enum TimePart {
    Literal(char),
    /// A letter, and how often it is repeated.
    Letters(char, usize),
}

/// So that a template takes it for text.
pub fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

/// The regular expression under `name`.
pub fn topic_pattern(keys: &Keys<'_>, name: &str) -> Option<TopicName> {
    let mut pattern = keys.require(name, "add the regular expression")?.value;
    // As it stands it would be a name, in which a dot is only a dot.
    if is_legal_topic_name(&pattern) && pattern.contains('.') {
        pattern = format!("(?:{pattern})");
    }
    TopicName::parse(&pattern).ok().or_else(|| {
        let remedy = "write it without look-around, back-references and `\\Q`";
        keys.fail(name, "is no regular expression that Offtake reads", remedy)
    })
}

/// What `Matcher.replaceFirst` is given, as a template. `None` if it names a group that `pattern`
/// lacks.
pub fn replacement(text: &str, pattern: &TopicName) -> Option<String> {
    let (mut template, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        if c != '$' {
            let c = if c == '\\' { chars.next()? } else { c };
            template += &literal(&c.to_string());
            continue;
        }
        let group = match (chars.next()?, pattern) {
            ('{', TopicName::Pattern { regex, .. }) => {
                let name: String = chars.by_ref().take_while(|&c| c != '}').collect();
                regex.capture_names().position(|it| it == Some(&name))?
            }
            (digit, _) => {
                let mut group = digit.to_digit(10)? as usize;
                // A further digit counts as long as there is such a group.
                while let Some(longer) = chars.peek().and_then(|c| c.to_digit(10))
                    && group * 10 + longer as usize <= pattern.capture_count()
                {
                    group = group * 10 + longer as usize;
                    chars.next();
                }
                group
            }
        };
        match group {
            0 => template += "{topic}",
            _ if group <= pattern.capture_count() => template += &format!("{{{group}}}"),
            _ => return None,
        }
    }
    Some(template)
}

pub fn time_parts(pattern: &str) -> Vec<TimePart> {
    let (mut parts, mut is_quoted) = (Vec::new(), false);
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' if chars.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
            _ if is_quoted || !c.is_ascii_alphabetic() => parts.push(TimePart::Literal(c)),
            _ => {
                let more = std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                parts.push(TimePart::Letters(c, more + 1));
            }
        }
    }
    parts
}

/// What a pattern of times is for.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeUse {
    Reading,
    /// Always in UTC.
    Writing,
}

/// The `SimpleDateFormat` pattern under `name`, as one for `strptime`.
pub fn time_format(keys: &Keys<'_>, name: &str, pattern: &str, used: TimeUse) -> Option<String> {
    let directive = |letter, count| {
        Some(match (letter, count) {
            // Java takes the century from today's date.
            ('y', 2) if used == TimeUse::Reading => return None,
            ('y', 2) => "%y",
            ('y', _) => "%Y",
            ('M', 1) => "%-m",
            ('M', 2) => "%m",
            ('M', 3) => "%b",
            ('M', _) => "%B",
            ('d', 1) => "%-d",
            ('d', 2) => "%d",
            ('D', 3) => "%j",
            ('E', ..4) => "%a",
            ('E', _) => "%A",
            ('a', _) => "%p",
            ('H', 1) => "%-H",
            ('H', 2) => "%H",
            ('h', 1) => "%-I",
            ('h', 2) => "%I",
            ('m', 2) => "%M",
            ('s', 2) => "%S",
            // With more letters Java still counts milliseconds, so that `.123456` is two minutes.
            ('S', 3) => "%3f",
            ('X', 1..=3) if used == TimeUse::Writing => "Z",
            ('Z', _) | ('X', 2) => "%z",
            ('X', 3) => "%:z",
            _ => return None,
        })
    };
    let part = |part| match part {
        TimePart::Literal('%') => Some("%%".to_owned()),
        TimePart::Literal(c) => Some(c.to_string()),
        TimePart::Letters(letter, count) => {
            directive(letter, count).map(str::to_owned).or_else(|| {
                let why = format!(
                    "has {}, which is not supported",
                    shown(&letter.to_string().repeat(count))
                );
                keys.fail(
                    name,
                    &why,
                    "use `yyyy`, `MM`, `dd`, `HH`, `mm`, `ss`, `SSS` and `XXX`",
                )
            })
        }
    };
    time_parts(pattern).into_iter().map(part).collect()
}

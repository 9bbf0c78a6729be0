//! Names and paths that depend on a record's topic, partition, date or fields.

use std::fmt;

/// A table name or path with placeholders, such as `logs/{topic}/{date}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Topic,
    /// A group of the pattern that matched the topic, from 1.
    Capture(usize),
    Partition,
    Date,
    Year,
    Month,
    /// Of the month.
    Day,
    Hour,
    /// The path that `path_template` gave.
    Rendered,
    /// A field of the record, by its path as written.
    Field(String),
}

impl Piece {
    pub fn is_of_time(&self) -> bool {
        matches!(
            self,
            Self::Date | Self::Year | Self::Month | Self::Day | Self::Hour
        )
    }
}

impl Template {
    /// `{{` and `}}` stand for braces.
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut literal = String::new();
        while let Some(first) = text.chars().next() {
            if text.starts_with("{{") || text.starts_with("}}") {
                literal.push(first);
                text = &text[2..];
            } else if first == '{' {
                let (name, rest) = text[1..].split_once('}').ok_or("a `{` is never closed")?;
                pieces.extend(
                    (!literal.is_empty()).then(|| Piece::Text(std::mem::take(&mut literal))),
                );
                pieces.push(match (name, name.parse()) {
                    ("topic", _) => Piece::Topic,
                    ("partition", _) => Piece::Partition,
                    ("date", _) => Piece::Date,
                    ("year", _) => Piece::Year,
                    ("month", _) => Piece::Month,
                    ("day", _) => Piece::Day,
                    ("hour", _) => Piece::Hour,
                    (_, Ok(group @ 1..)) => Piece::Capture(group),
                    _ if name.starts_with('.') => Piece::Field(name.to_owned()),
                    _ => return Err(format!("`{{{name}}}` is not a placeholder")),
                });
                text = rest;
            } else {
                literal.push(first);
                text = &text[first.len_utf8()..];
            }
        }
        pieces.extend((!literal.is_empty()).then_some(Piece::Text(literal)));
        Ok(Self(pieces))
    }

    pub fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    /// The text, with each placeholder replaced by what `fill` gives for it.
    pub fn render(&self, mut fill: impl FnMut(&Piece) -> String) -> String {
        self.0
            .iter()
            .map(|piece| {
                if let Piece::Text(text) = piece {
                    text.clone()
                } else {
                    fill(piece)
                }
            })
            .collect()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| piece.fmt(f))
    }
}

/// As it is written in a template.
impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Capture(group) => write!(f, "{{{group}}}"),
            Self::Field(path) => write!(f, "{{{path}}}"),
            other => f.write_str(&format!("{{{other:?}}}").to_lowercase()),
        }
    }
}

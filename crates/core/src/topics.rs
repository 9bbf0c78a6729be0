//! `source.topics`: which topics and partitions a pipeline reads.

use regex::Regex;

use crate::{Piece, Template};

pub const TOPIC_NAME_RULE: &str = "a topic's name has 1 to 249 of `A-Za-z0-9._-`";

pub fn is_legal_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && !matches!(name, "." | "..")
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[derive(Clone, Debug)]
pub enum TopicName {
    Exact(String),
    /// Matches whole names.
    Pattern {
        written: String,
        regex: Regex,
    },
}

impl TopicName {
    pub fn parse(text: &str) -> Result<Self, regex::Error> {
        if is_legal_topic_name(text) {
            return Ok(Self::Exact(text.to_owned()));
        }
        // Alone first, so that `a)(b` cannot pass by closing our group.
        Regex::new(text)?;
        Ok(Self::Pattern {
            written: text.to_owned(),
            regex: Regex::new(&format!("^(?:{text})$"))?,
        })
    }

    pub fn written(&self) -> &str {
        match self {
            Self::Exact(written) | Self::Pattern { written, .. } => written,
        }
    }

    /// Internal topics start with an underscore. Only a pattern that does so too means them.
    pub fn matches(&self, topic: &str) -> bool {
        let means_internal = || {
            self.written()
                .trim_start_matches(['^', '('])
                .starts_with('_')
        };
        (!topic.starts_with('_') || means_internal()) && self.fits(topic)
    }

    /// As [`Self::matches`], for a topic that is being read already.
    pub fn fits(&self, topic: &str) -> bool {
        match self {
            Self::Exact(name) => name == topic,
            Self::Pattern { regex, .. } => regex.is_match(topic),
        }
    }

    /// `None` unless it is a pattern that matches. A group that took no part in the match is empty.
    fn capture(&self, topic: &str, group: usize) -> Option<String> {
        let Self::Pattern { regex, .. } = self else {
            return None;
        };
        let found = regex.captures(topic)?.get(group);
        Some(found.map_or("", |found| found.as_str()).to_owned())
    }

    pub fn capture_count(&self) -> usize {
        match self {
            Self::Exact(_) => 0,
            Self::Pattern { regex, .. } => regex.captures_len() - 1,
        }
    }
}

impl PartialEq for TopicName {
    fn eq(&self, other: &Self) -> bool {
        self.written() == other.written()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicEntry {
    pub name: TopicName,
    /// `None` is all of them.
    pub partitions: Option<Vec<i32>>,
}

/// An entry of `source.rename`.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicRename {
    pub from: TopicName,
    /// With `{topic}` and the captures of `from`.
    pub to: Template,
}

impl TopicRename {
    /// A name that it is not for stays as it is.
    pub fn apply(&self, topic: &str) -> String {
        if !self.from.fits(topic) {
            return topic.to_owned();
        }
        self.to.render(|piece| match piece {
            Piece::Capture(group) => self.from.capture(topic, *group).unwrap_or_default(),
            _ => topic.to_owned(),
        })
    }
}

/// The topics and partitions that a pipeline reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicSelection {
    pub entries: Vec<TopicEntry>,
    /// Those that a pattern leaves out.
    pub excluded: Vec<TopicName>,
    /// What `{topic}` goes through, in order.
    pub renames: Vec<TopicRename>,
}

impl TopicSelection {
    pub fn new(entries: Vec<TopicEntry>) -> Self {
        Self {
            entries,
            ..Self::default()
        }
    }

    fn entries_for(&self, topic: &str) -> impl Iterator<Item = &TopicEntry> {
        let is_excluded = self.excluded.iter().any(|name| name.matches(topic));
        self.entries
            .iter()
            .filter(move |entry| !is_excluded && entry.name.matches(topic))
    }

    /// Whether no partition of `topic` can be left out.
    pub fn has_whole_topic(&self, topic: &str) -> bool {
        self.entries_for(topic)
            .any(|entry| entry.partitions.is_none())
    }

    pub fn has_pattern(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| matches!(entry.name, TopicName::Pattern { .. }))
    }

    pub fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.entries
            .iter()
            .filter(|entry| matches!(entry.name, TopicName::Exact(_)))
            .map(|entry| entry.name.written())
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.entries_for(topic).next().is_some()
    }

    pub fn has_partition(&self, topic: &str, number: i32) -> bool {
        self.entries_for(topic).any(|entry| {
            entry
                .partitions
                .as_ref()
                .is_none_or(|listed| listed.contains(&number))
        })
    }

    /// What `{topic}` or a capture stands for.
    pub fn fill(&self, piece: &Piece, topic: &str) -> String {
        let Piece::Capture(group) = piece else {
            let renames = self.renames.iter();
            return renames.fold(topic.to_owned(), |name, rename| rename.apply(&name));
        };
        let mut entries = self.entries.iter();
        entries
            .find_map(|entry| entry.name.capture(topic, *group))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_and_spare_internal_topics() {
        let matches =
            |pattern: &str, topic: &str| TopicName::parse(pattern).unwrap().matches(topic);
        assert!(matches("logs-.*", "logs-web"));
        assert!(!matches("logs-.*", "old-logs-web"));
        assert!(!matches("a.b", "axb"));
        assert!(!matches(".*", "__consumer_offsets"));
        assert!(!matches(".*", "_schemas"));
        assert!(matches("^__consumer.*", "__consumer_offsets"));
        assert!(TopicName::parse("a)(b").is_err());
    }
}

//! Reads Bruco's and GPSS's YAML against their tables of options, so that both report errors in the
//! same way.
//!
//! A getter returns `None` for a value that is absent, and for one that is invalid, which it has
//! then reported.

use offtake_config::reading::{Entry, Node, Value, parse_yaml};
use offtake_core::is_legal_topic_name;
use offtake_core::text::excerpt;

use crate::options::{OptionTable, is_same_name};
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

/// `text` is that of the reporter's first file.
pub fn parse(text: &str, reporter: &Reporter) -> Option<Node> {
    if text
        .lines()
        .all(|line| line.trim().is_empty() || line.trim_start().starts_with('#'))
    {
        return reporter.fail(
            Span::default(),
            "the file is empty",
            "check that it was saved whole",
        );
    }
    reporter.with_notes(0, |notes| parse_yaml(text, notes))
}

/// A value of any shape, with the name by which messages call it.
#[derive(Clone, Copy)]
pub struct ConfigItem<'a> {
    pub reporter: &'a Reporter,
    /// Its key, or that of its list.
    pub name: &'a str,
    /// Of its key, unless it is text.
    pub span: Span,
    node: &'a Node,
}

/// A map whose keys have been checked against a table.
pub struct ConfigSection<'a> {
    pub item: ConfigItem<'a>,
    table: &'static OptionTable,
    /// Those that are honoured and have a value.
    entries: Vec<ConfigItem<'a>>,
}

impl<'a> ConfigItem<'a> {
    pub fn root(reporter: &'a Reporter, node: &'a Node) -> Self {
        Self {
            reporter,
            name: "",
            span: Span {
                end: node.span.start + 1,
                ..Span::in_main_file(&node.span)
            },
            node,
        }
    }

    pub fn fail<T>(&self, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.reporter.fail(self.span, message, remedy)
    }

    pub fn warn_ignored(&self, reason: &str) {
        self.reporter
            .warn_ignored(self.span, &self.shown_name(), reason);
    }

    pub fn shown_name(&self) -> String {
        if self.name.is_empty() {
            "the file".into()
        } else {
            format!("`{}`", excerpt(self.name.as_bytes()))
        }
    }

    /// Reports that the value is not what is `wanted`. The value itself is left to the quoted line,
    /// where secrets are masked.
    pub fn fail_expecting<T>(&self, wanted: &str, example: &str) -> Option<T> {
        self.fail(
            format!("{} needs {wanted}", self.shown_name()),
            format!("write it like {example}"),
        )
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn text(self) -> Option<Spanned<String>> {
        match &self.node.value {
            Value::Text(text) => Some(Spanned::new(text.clone(), self.span)),
            _ => self.fail(
                format!("{} needs one value", self.shown_name()),
                "check the indentation, and put odd text in quotes",
            ),
        }
    }

    pub fn parsed<T>(
        self,
        wanted: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<Spanned<T>> {
        match parse(self.text()?.value.trim()) {
            Some(value) => Some(Spanned::new(value, self.span)),
            None => self.fail_expecting(wanted, example),
        }
    }

    pub fn topic_name(self, example: &str) -> Option<Spanned<String>> {
        self.parsed("a topic's name", example, |name| {
            is_legal_topic_name(name).then(|| name.to_owned())
        })
    }

    pub fn number(self) -> Option<Spanned<u64>> {
        self.parsed("a whole number that is not negative", "`100`", |text| {
            text.parse().ok()
        })
    }

    pub fn one_of<T: Copy>(self, words: &[(&str, T)]) -> Option<Spanned<T>> {
        let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        self.parsed(
            &format!("one of {}", names.join(", ")),
            &format!("`{}`", names[0]),
            |text| {
                words
                    .iter()
                    .find(|(word, _)| is_same_name(word, text))
                    .map(|(_, meaning)| *meaning)
            },
        )
    }

    pub fn word(self, words: &[&'static str]) -> Option<Spanned<&'static str>> {
        self.one_of(&words.iter().map(|&word| (word, word)).collect::<Vec<_>>())
    }

    pub fn flag(self) -> Option<bool> {
        let words = [
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        Some(self.one_of(&words)?.value)
    }

    /// Any other value is a list of one.
    pub fn list(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(nodes) => nodes
                .iter()
                .map(|node| Self {
                    span: Self::root(self.reporter, node).span,
                    node,
                    ..self
                })
                .collect(),
            _ => vec![self],
        }
    }

    pub fn texts(self) -> Option<Spanned<Vec<String>>> {
        Some(Spanned::new(
            self.list()
                .into_iter()
                .map(|item| Some(item.text()?.value))
                .collect::<Option<_>>()?,
            self.span,
        ))
    }

    /// The entries of a map, whatever their keys.
    pub fn entries(self) -> Option<Vec<Self>> {
        let entry = |Entry {
                         key,
                         key_span,
                         node,
                     }: &'a Entry| {
            let end = if matches!(node.value, Value::Text(_)) {
                node.span.end.max(key_span.end)
            } else {
                key_span.end
            };
            Self {
                reporter: self.reporter,
                name: key,
                span: Span {
                    end,
                    ..Span::in_main_file(key_span)
                },
                node,
            }
        };
        match &self.node.value {
            Value::Map(entries) => Some(entries.iter().map(entry).collect()),
            Value::Null => Some(Vec::new()),
            _ => self.fail(
                format!("{} needs a map of keys and values", self.shown_name()),
                "write `key: value` lines, and check that the file is whole",
            ),
        }
    }

    /// The entry of this name, before the map's table is known.
    pub fn peek(self, name: &str) -> Option<Self> {
        if !self.is_map() {
            return None;
        }
        self.entries()?
            .into_iter()
            .find(|entry| is_same_name(entry.name, name))
    }

    pub fn section(self, table: &'static OptionTable) -> Option<ConfigSection<'a>> {
        Some(self.section_of(table, self.entries()?))
    }

    /// As [`Self::section`], for a tool that passes over the keys that it does not know. A
    /// misspelling is still an error.
    pub fn lenient_section(self, table: &'static OptionTable) -> Option<ConfigSection<'a>> {
        let is_foreign =
            |entry: &Self| table.row(entry.name).is_none() && table.nearest(entry.name).is_none();
        let (foreign, entries): (Vec<_>, _) = self.entries()?.into_iter().partition(is_foreign);
        for entry in foreign {
            entry.warn_ignored("the tool that this file is for has no such key either");
        }
        Some(self.section_of(table, entries))
    }

    fn section_of(self, table: &'static OptionTable, entries: Vec<Self>) -> ConfigSection<'a> {
        let mut section = ConfigSection {
            item: self,
            table,
            entries: Vec::new(),
        };
        for entry in entries {
            if table.check(self.reporter, entry.name, entry.span).is_none() {
                continue;
            }
            if let Some(earlier) = section.get(entry.name) {
                let message = format!(
                    "{} and {} are the same option",
                    earlier.shown_name(),
                    entry.shown_name()
                );
                self.reporter
                    .error(entry.span, message, "remove one of them");
            }
            section.entries.push(entry);
        }
        section
    }
}

impl<'a> ConfigSection<'a> {
    pub fn takes(&self, name: &str) -> bool {
        self.table.row(name).is_some()
    }

    /// By any of its spellings, and also if it is left empty.
    pub fn find(&self, name: &str) -> Option<ConfigItem<'a>> {
        let row = self.table.row(name)?;
        self.entries
            .iter()
            .find(|entry| row.has(entry.name))
            .copied()
    }

    /// A key that is left empty counts as absent.
    pub fn get(&self, name: &str) -> Option<ConfigItem<'a>> {
        self.find(name).filter(|item| !item.is_null())
    }

    /// `None` for empty text too.
    pub fn text(&self, name: &str) -> Option<Spanned<String>> {
        self.get(name)?
            .text()
            .filter(|text| !text.value.trim().is_empty())
    }

    pub fn number(&self, name: &str) -> Option<Spanned<u64>> {
        self.get(name)?.number()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.flag()
    }

    pub fn section(&self, name: &str, table: &'static OptionTable) -> Option<Self> {
        self.get(name)?.section(table)
    }

    pub fn require(&self, name: &str) -> Option<ConfigItem<'a>> {
        self.get(name).or_else(|| {
            self.item.fail(
                format!("{} has no `{name}`", self.item.shown_name()),
                "add it, or check that the file is whole",
            )
        })
    }
}

//! Another tool's YAML, read against its tables of options. A reading gives `None` for a value that is absent or faulty.

use offtake_config::reading::{Entry, Node, Value, parse_yaml};
use offtake_core::text::excerpt;

use crate::document::Placed;
use crate::options::{Table, is_same_name};
use crate::report::{Place, Report};

/// `text` is that of the report's first file.
pub fn parse(text: &str, report: &Report) -> Option<Node> {
    if text.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with('#')) {
        return report.fault(Place::default(), "the file is empty", "check that it was saved whole");
    }
    report.with_notes(0, |notes| parse_yaml(text, notes))
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub report: &'a Report,
    /// Its key, or that of its list.
    pub name: &'a str,
    /// Of its key, unless it is text.
    pub at: Place,
    node: &'a Node,
}

pub struct Section<'a> {
    pub item: Item<'a>,
    table: &'static Table,
    /// Those that are honoured and have a value.
    entries: Vec<Item<'a>>,
}

fn place(span: &std::ops::Range<usize>) -> Place {
    Place { file: 0, start: span.start, end: span.end }
}

impl<'a> Item<'a> {
    pub fn root(report: &'a Report, node: &'a Node) -> Self {
        Self { report, name: "", at: Place { end: node.span.start + 1, ..place(&node.span) }, node }
    }

    pub fn fault<T>(&self, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.report.fault(self.at, message, remedy)
    }

    pub fn idle(&self, reason: &str) {
        self.report.idle(self.at, &self.shown_name(), reason);
    }

    pub fn shown_name(&self) -> String {
        if self.name.is_empty() { "the file".into() } else { format!("`{}`", excerpt(self.name.as_bytes())) }
    }

    /// The value is left to the quoted line, where secrets are masked.
    pub fn misfit<T>(&self, wanted: &str, example: &str) -> Option<T> {
        self.fault(format!("{} needs {wanted}", self.shown_name()), format!("write it like {example}"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn text(self) -> Option<Placed<String>> {
        match &self.node.value {
            Value::Text(text) => Some(Placed(text.clone(), self.at)),
            _ => self.fault(
                format!("{} needs one value", self.shown_name()),
                "check the indentation, and put odd text in quotes",
            ),
        }
    }

    pub fn parsed<T>(self, wanted: &str, example: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Placed<T>> {
        Some(Placed(parse(self.text()?.0.trim()).or_else(|| self.misfit(wanted, example))?, self.at))
    }

    pub fn number(self) -> Option<Placed<u64>> {
        self.parsed("a whole number that is not negative", "`100`", |text| text.parse().ok())
    }

    pub fn one_of<T: Copy>(self, words: &[(&str, T)]) -> Option<Placed<T>> {
        let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        self.parsed(&format!("one of {}", names.join(", ")), &format!("`{}`", names[0]), |text| {
            words.iter().find(|(word, _)| is_same_name(word, text)).map(|(_, meaning)| *meaning)
        })
    }

    pub fn word(self, words: &[&'static str]) -> Option<Placed<&'static str>> {
        self.one_of(&words.iter().map(|&word| (word, word)).collect::<Vec<_>>())
    }

    pub fn flag(self) -> Option<bool> {
        let words = [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];
        Some(self.one_of(&words)?.0)
    }

    /// Any other value is a list of one.
    pub fn list(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(nodes) => {
                nodes.iter().map(|node| Self { at: Self::root(self.report, node).at, node, ..self }).collect()
            }
            _ => vec![self],
        }
    }

    pub fn texts(self) -> Option<Placed<Vec<String>>> {
        Some(Placed(self.list().into_iter().map(|item| Some(item.text()?.0)).collect::<Option<_>>()?, self.at))
    }

    /// The entries of a map, whatever their keys.
    pub fn entries(self) -> Option<Vec<Self>> {
        let entry = |Entry { key, key_span, node }: &'a Entry| {
            let end = if matches!(node.value, Value::Text(_)) { node.span.end.max(key_span.end) } else { key_span.end };
            Self { report: self.report, name: key, at: Place { end, ..place(key_span) }, node }
        };
        match &self.node.value {
            Value::Map(entries) => Some(entries.iter().map(entry).collect()),
            Value::Null => Some(Vec::new()),
            _ => self.fault(
                format!("{} needs a map of keys and values", self.shown_name()),
                "write `key: value` lines, and check that the file is whole",
            ),
        }
    }

    /// The entry of this name, before the map's table is known.
    pub fn peek(self, name: &str) -> Option<Self> {
        Some(self).filter(Self::is_map)?.entries()?.into_iter().find(|entry| is_same_name(entry.name, name))
    }

    pub fn section(self, table: &'static Table) -> Option<Section<'a>> {
        self.section_of(table, self.entries()?)
    }

    /// As [`Self::section`], for a tool that passes over the keys that it does not know. A misspelling is still an error.
    pub fn lenient_section(self, table: &'static Table) -> Option<Section<'a>> {
        let is_foreign = |entry: &Self| table.row(entry.name).is_none() && table.nearest(entry.name).is_none();
        let (foreign, entries): (Vec<_>, _) = self.entries()?.into_iter().partition(is_foreign);
        foreign.iter().for_each(|entry| entry.idle("the tool that this file is for has no such key either"));
        self.section_of(table, entries)
    }

    fn section_of(self, table: &'static Table, entries: Vec<Self>) -> Option<Section<'a>> {
        let mut section = Section { item: self, table, entries: Vec::new() };
        for entry in entries.into_iter().filter(|entry| table.admits(self.report, entry.name, entry.at)) {
            if let Some(earlier) = section.get(entry.name) {
                let message = format!("{} and {} are the same option", earlier.shown_name(), entry.shown_name());
                self.report.error(entry.at, message, "remove one of them");
            }
            section.entries.push(entry);
        }
        Some(section)
    }
}

impl<'a> Section<'a> {
    pub fn takes(&self, name: &str) -> bool {
        self.table.row(name).is_some()
    }

    /// By any of its spellings, and also if it is left empty.
    pub fn find(&self, name: &str) -> Option<Item<'a>> {
        let row = self.table.row(name)?;
        self.entries.iter().find(|entry| row.has(entry.name)).copied()
    }

    /// A key that is left empty counts as absent.
    pub fn get(&self, name: &str) -> Option<Item<'a>> {
        self.find(name).filter(|item| !item.is_null())
    }

    /// `None` for empty text too.
    pub fn text(&self, name: &str) -> Option<Placed<String>> {
        self.get(name)?.text().filter(|text| !text.0.trim().is_empty())
    }

    pub fn number(&self, name: &str) -> Option<Placed<u64>> {
        self.get(name)?.number()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.flag()
    }

    pub fn section(&self, name: &str, table: &'static Table) -> Option<Self> {
        self.get(name)?.section(table)
    }

    pub fn require(&self, name: &str) -> Option<Item<'a>> {
        self.get(name).or_else(|| {
            self.item
                .fault(format!("{} has no `{name}`", self.item.shown_name()), "add it, or check that the file is whole")
        })
    }
}

//! Typed reading of YAML nodes. A reader notes each fault and goes on, so that one run finds them all.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::Keyword;
use offtake_core::spelling::closest;
use offtake_core::text::excerpt;

use crate::diagnostic::{Notes, Severity};
use crate::interpolate::interpolate;
use crate::yaml::{Entry, Node, Value};
use crate::{Environment, units};

pub struct Reader<'a> {
    pub folder: &'a Path,
    pub environment: &'a Environment<'a>,
    pub notes: Notes,
}

impl Deref for Reader<'_> {
    type Target = Notes;

    fn deref(&self) -> &Notes {
        &self.notes
    }
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Path, environment: &'a Environment<'a>) -> Self {
        Self { folder, environment, notes: Notes::default() }
    }

    pub fn root(&'a self, node: &'a Node) -> Item<'a> {
        Item { reader: self, node, key_span: node.span.clone(), name: String::new() }
    }
}

/// A value, with the dotted name that messages call it by. Each of its readings returns `None` only after a fault.
#[derive(Clone)]
pub struct Item<'a> {
    pub reader: &'a Reader<'a>,
    pub node: &'a Node,
    pub name: String,
    key_span: Range<usize>,
}

impl<'a> Item<'a> {
    fn span(&self) -> Range<usize> {
        if matches!(self.node.value, Value::Text(_)) { self.node.span.clone() } else { self.key_span.clone() }
    }

    pub fn error(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.reader.error(self.span(), message, remedy);
    }

    pub fn fault<T>(&self, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.reader.fault(self.span(), message, remedy)
    }

    pub fn warn(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.reader.note(Severity::Warning, self.span(), message.into(), remedy.into());
    }

    /// The value as the file has it, so that nothing brought in by `${...}` is ever shown.
    pub fn written(&self) -> String {
        match &self.node.value {
            Value::Text(text) => format!("`{}`", excerpt(text.as_bytes())),
            Value::Null => "nothing".into(),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        }
    }

    pub fn invalid<T>(&self, wanted: &str, remedy: impl Into<String>) -> Option<T> {
        let name = if self.name.is_empty() { "the file".to_owned() } else { format!("`{}`", self.name) };
        self.fault(format!("{name} needs {wanted}, but has {}", self.written()), remedy)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// May be empty.
    pub fn any_text(&self) -> Option<String> {
        match &self.node.value {
            Value::Text(text) => match interpolate(text, self.reader.folder, self.reader.environment.variable) {
                Ok(text) if text.contains('\0') => {
                    self.fault(format!("`{}` holds a NUL character", self.name), "remove it")
                }
                Ok(text) => Some(text),
                Err((message, remedy)) => self.fault(message, remedy),
            },
            Value::Map(_) => self.invalid("text", "put a value that starts with `{` in quotes"),
            _ => self.invalid("text", "give it one value"),
        }
    }

    pub fn text(&self) -> Option<String> {
        let text = self.any_text()?;
        if text.trim().is_empty() {
            self.fault(format!("`{}` is empty", self.name), "give it a value")
        } else {
            Some(text)
        }
    }

    pub fn parsed<T>(&self, wanted: &str, example: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = if let Value::Text(_) = self.node.value { self.any_text()? } else { String::new() };
        parse(text.trim()).or_else(|| self.invalid(wanted, format!("write it like {example}")))
    }

    pub fn one_of<T: Copy>(&self, words: &[(&str, T)]) -> Option<T> {
        let text = if let Value::Text(_) = self.node.value { self.any_text()? } else { String::new() };
        let plain = |word: &str| word.to_lowercase().replace(['_', '-', ' '], "");
        words.iter().find(|(word, _)| plain(word) == plain(&text)).map(|&(_, meaning)| meaning).or_else(|| {
            let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            self.invalid(
                &format!("one of {}", names.join(", ")),
                closest(&text, &names).map_or("choose one of those".into(), |word| format!("did you mean `{word}`?")),
            )
        })
    }

    pub fn word<T: Keyword>(&self) -> Option<T> {
        self.one_of(T::KEYWORDS)
    }

    pub fn flag(&self) -> Option<bool> {
        self.parsed("true or false", "`true`", |text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn count(&self, least: usize, most: usize) -> Option<usize> {
        self.parsed(&format!("a whole number from {least} to {most}"), &format!("`{}`", most.min(100)), |text| {
            text.replace('_', "").parse().ok().filter(|count| (least..=most).contains(count))
        })
    }

    pub fn size(&self, least: &str, most: &str) -> Option<usize> {
        let allowed = units::parse_size(least)..=units::parse_size(most);
        self.parsed(&format!("a size from {least} to {most}"), "`16MiB`", |text| {
            units::parse_size(text).filter(|&size| allowed.contains(&Some(size)))
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        self.parsed("a duration with its unit, of at most a day", "`250ms`, `5s` or `1h`", units::parse_duration)
    }

    /// The text of a path. A URL would otherwise name a folder such as `s3:`.
    pub fn local_path(&self) -> Option<String> {
        let text = self.text()?;
        let is_scheme = |scheme: &&str| {
            !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        match text.trim_start().split_once("://").map(|(scheme, _)| scheme).filter(is_scheme) {
            Some(scheme) => self.fault(
                format!("`{}` is a path on this machine, and cannot be a `{scheme}://` address", self.name),
                "name a local file or folder",
            ),
            None => Some(text),
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(self.reader.folder.join(self.local_path()?).components().collect())
    }

    /// The elements of a list. Any other value is a list of one.
    pub fn list(&self) -> Vec<Item<'a>> {
        match &self.node.value {
            Value::List(nodes) => {
                nodes.iter().map(|node| Item { node, key_span: node.span.clone(), ..self.clone() }).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The entries of a map whose keys are the user's own.
    pub fn entries(&self) -> Option<Vec<(&'a str, Item<'a>)>> {
        let Value::Map(entries) = &self.node.value else {
            return self.invalid("a map of keys and values", "write `key: value` lines, indented below it");
        };
        let item = |Entry { key, key_span, node }: &'a Entry| {
            let name = if self.name.is_empty() { key.clone() } else { format!("{}.{key}", self.name) };
            (key.as_str(), Item { reader: self.reader, node, key_span: key_span.clone(), name })
        };
        Some(entries.iter().map(item).collect())
    }

    /// A map that may hold only `known` keys, and keys starting with `x-`, which are for anchors.
    pub fn section(&self, known: &[&'static str]) -> Option<Section<'a>> {
        let mut section = Section { item: self.clone(), entries: self.entries()?, misspelt: Vec::new() };
        for (key, item) in section.entries.iter().filter(|(key, _)| !known.contains(key) && !key.starts_with("x-")) {
            let meant = closest(key, known);
            section.misspelt.extend(meant);
            let remedy = meant.map_or_else(
                || format!("the keys here are {}", known.join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            self.reader.error(
                item.key_span.clone(),
                format!("unknown key `{}`", excerpt(item.name.as_bytes())),
                remedy,
            );
        }
        Some(section)
    }
}

pub struct Section<'a> {
    pub item: Item<'a>,
    entries: Vec<(&'a str, Item<'a>)>,
    misspelt: Vec<&'static str>,
}

impl<'a> Section<'a> {
    /// A key that is left empty counts as absent.
    pub fn get(&self, key: &str) -> Option<&Item<'a>> {
        self.entries
            .iter()
            .find(|(known, item)| *known == key && !matches!(item.node.value, Value::Null))
            .map(|(_, item)| item)
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        self.get(key).and_then(read)
    }

    pub fn require(&self, key: &str, example: &str) -> Option<&Item<'a>> {
        let found = self.get(key);
        // A misspelling has been reported already.
        if found.is_none() && !self.misspelt.contains(&key) {
            let owner =
                if self.item.name.is_empty() { "the pipeline".to_owned() } else { format!("`{}`", self.item.name) };
            self.item.error(format!("{owner} has no `{key}`"), format!("add it, as in `{key}: {example}`"));
        }
        found
    }
}

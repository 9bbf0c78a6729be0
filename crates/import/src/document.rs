//! The pipeline file that an importer builds, and its YAML.
//!
//! It is no serde type because it carries comments, and because each value remembers the option
//! that it came from: an error in the pipeline file can then point at the user's own line.

use std::fmt::Write;
use std::path::PathBuf;

use crate::span::{Span, Spanned};

#[derive(Clone)]
pub struct DocumentValue {
    content: DocumentContent,
    span: Option<Span>,
}

#[derive(Clone)]
enum DocumentContent {
    /// As the pipeline file has it, where `${` starts a reference.
    Text(String),
    List(Vec<DocumentValue>),
    Map(Map),
}

#[derive(Clone)]
struct MapEntry {
    key: String,
    value: DocumentValue,
    comment: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Map(Vec<MapEntry>);

impl DocumentValue {
    pub fn with_references(text: String) -> Self {
        Self {
            content: DocumentContent::Text(text),
            span: None,
        }
    }
}

macro_rules! impl_from_display {
    ($($type:ty),+) => {$(
        impl From<$type> for DocumentValue {
            fn from(value: $type) -> Self {
                Self::with_references(value.to_string().replace("${", "$${"))
            }
        }
    )+};
}

impl_from_display!(&str, String, bool, u64);

impl From<PathBuf> for DocumentValue {
    fn from(path: PathBuf) -> Self {
        path.display().to_string().into()
    }
}

impl From<Map> for DocumentValue {
    fn from(map: Map) -> Self {
        Self {
            content: DocumentContent::Map(map),
            span: None,
        }
    }
}

impl<T: Into<DocumentValue>> From<Vec<T>> for DocumentValue {
    fn from(list: Vec<T>) -> Self {
        Self {
            content: DocumentContent::List(list.into_iter().map(Into::into).collect()),
            span: None,
        }
    }
}

impl<T: Into<DocumentValue>> From<Spanned<T>> for DocumentValue {
    fn from(Spanned { value, span }: Spanned<T>) -> Self {
        Self {
            span: Some(span),
            ..value.into()
        }
    }
}

impl Map {
    pub fn of(key: &str, value: impl Into<DocumentValue>) -> Self {
        Self::default().with(key, value)
    }

    /// A key that is set again keeps its place.
    pub fn set(&mut self, key: &str, value: impl Into<DocumentValue>) {
        let entry = MapEntry {
            key: key.to_owned(),
            value: value.into(),
            comment: None,
        };
        match self.0.iter_mut().find(|known| known.key == key) {
            Some(known) => *known = entry,
            None => self.0.push(entry),
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<DocumentValue>) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Into<DocumentValue>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Puts a comment above the last key.
    pub fn with_comment(mut self, comment: &'static str) -> Self {
        if let Some(last) = self.0.last_mut() {
            last.comment = Some(comment);
        }
        self
    }

    /// Appends the entries of `more`.
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn non_empty(self) -> Option<Self> {
        if self.0.is_empty() { None } else { Some(self) }
    }

    /// A single pipeline stands at the top of its file, and several stand in a list.
    pub fn of_pipelines(pipelines: Vec<Spanned<Self>>) -> Self {
        match <[_; 1]>::try_from(pipelines) {
            Ok(
                [
                    Spanned {
                        value: mut only,
                        span,
                    },
                ],
            ) => {
                for entry in &mut only.0 {
                    entry.value.span.get_or_insert(span);
                }
                only
            }
            Err(several) => Self::of("pipelines", several),
        }
    }

    pub fn render(&self) -> RenderedDocument {
        let mut rendered = RenderedDocument::default();
        rendered.write_entries(self, "", 0, Span::default());
        rendered
    }
}

#[derive(Default)]
pub struct RenderedDocument {
    /// YAML.
    pub text: String,
    /// For each line of `text`, what it came from.
    pub line_spans: Vec<Span>,
}

impl RenderedDocument {
    fn write_line(&mut self, indent: usize, dash: &str, line: &str, span: Span) {
        let _ = writeln!(self.text, "{dash:>indent$}{line}");
        self.line_spans.push(span);
    }

    /// `dash` ends the indent of the first key.
    fn write_entries(&mut self, map: &Map, mut dash: &str, indent: usize, span: Span) {
        for MapEntry {
            key,
            value,
            comment,
        } in &map.0
        {
            let span = value.span.unwrap_or(span);
            if let Some(comment) = comment {
                self.write_line(indent, "", &format!("# {comment}"), span);
            }
            let key = scalar(key);
            let dash = std::mem::take(&mut dash);
            match inline(value) {
                Some(text) => self.write_line(indent, dash, &format!("{key}: {text}"), span),
                None => {
                    self.write_line(indent, dash, &format!("{key}:"), span);
                    self.write_nested(value, indent + 2, span);
                }
            }
        }
    }

    fn write_nested(&mut self, value: &DocumentValue, indent: usize, span: Span) {
        match &value.content {
            DocumentContent::Text(_) => {}
            DocumentContent::Map(map) => self.write_entries(map, "", indent, span),
            DocumentContent::List(elements) => {
                for element in elements {
                    let span = element.span.unwrap_or(span);
                    match (&element.content, inline(element)) {
                        (DocumentContent::Map(map), None) => {
                            self.write_entries(map, "- ", indent + 2, span)
                        }
                        (_, Some(text)) => self.write_line(indent + 2, "- ", &text, span),
                        (_, None) => {
                            self.write_line(indent + 1, "-", "", span);
                            self.write_nested(element, indent + 2, span);
                        }
                    }
                }
            }
        }
    }
}

/// Text, and a list of nothing but text, stay on their line.
fn inline(value: &DocumentValue) -> Option<String> {
    let text = |value: &DocumentValue| match &value.content {
        DocumentContent::Text(text) => Some(scalar(text)),
        _ => None,
    };
    match &value.content {
        DocumentContent::List(elements) => Some(format!(
            "[{}]",
            elements
                .iter()
                .map(text)
                .collect::<Option<Vec<_>>>()?
                .join(", ")
        )),
        DocumentContent::Map(map) => map.0.is_empty().then(|| "{}".into()),
        DocumentContent::Text(_) => text(value),
    }
}

/// Plain where that is safe, else in single quotes, and in double quotes only where a character
/// needs an escape.
fn scalar(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_./$-".contains(c);
    let needs_escape = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{a0}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if text.chars().all(is_plain)
        && text.contains(char::is_alphanumeric)
        && !text.starts_with('-')
        && !text.eq_ignore_ascii_case("null")
    {
        return text.to_owned();
    }
    if !text.contains(needs_escape) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

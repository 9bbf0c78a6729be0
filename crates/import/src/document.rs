//! The pipeline file that is being written. Each value remembers the option that it came from.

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

macro_rules! shown_as_text {
    ($($type:ty),+) => {$(
        impl From<$type> for DocumentValue {
            fn from(value: $type) -> Self {
                Self { content: DocumentContent::Text(value.to_string()), span: None }
            }
        }
    )+};
}

shown_as_text!(&str, String, bool, u64);

impl From<PathBuf> for DocumentValue {
    fn from(path: PathBuf) -> Self {
        path.display().to_string().into()
    }
}

impl From<Map> for DocumentValue {
    fn from(map: Map) -> Self {
        Self { content: DocumentContent::Map(map), span: None }
    }
}

impl<T: Into<DocumentValue>> From<Vec<T>> for DocumentValue {
    fn from(list: Vec<T>) -> Self {
        Self { content: DocumentContent::List(list.into_iter().map(Into::into).collect()), span: None }
    }
}

impl<T: Into<DocumentValue>> From<Spanned<T>> for DocumentValue {
    fn from(Spanned { value, span }: Spanned<T>) -> Self {
        Self { span: Some(span), ..value.into() }
    }
}

impl Map {
    pub fn of(key: &str, value: impl Into<DocumentValue>) -> Self {
        Self::default().with(key, value)
    }

    /// A key that is set again keeps its place.
    pub fn set(&mut self, key: &str, value: impl Into<DocumentValue>) {
        let field = MapEntry { key: key.to_owned(), value: value.into(), comment: None };
        match self.0.iter_mut().find(|known| known.key == key) {
            Some(known) => *known = field,
            None => self.0.push(field),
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
    pub fn because(mut self, comment: &'static str) -> Self {
        self.0.last_mut().into_iter().for_each(|field| field.comment = Some(comment));
        self
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn non_empty(self) -> Option<Self> {
        Some(self).filter(|map| !map.0.is_empty())
    }

    /// One pipeline stands at the top of its file.
    pub fn of_pipelines(mut pipelines: Vec<Spanned<Self>>) -> Self {
        match pipelines.pop_if(|_| true) {
            Some(Spanned { value: mut only, span }) if pipelines.is_empty() => {
                only.0.iter_mut().for_each(|field| field.value.span = field.value.span.or(Some(span)));
                only
            }
            last => Self::of("pipelines", pipelines.into_iter().chain(last).collect::<Vec<_>>()),
        }
    }

    pub fn render(&self) -> RenderedDocument {
        let mut rendered = RenderedDocument::default();
        rendered.fields(self, "", 0, Span::default());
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
    fn line(&mut self, indent: usize, dash: &str, line: &str, span: Span) {
        let _ = writeln!(self.text, "{dash:>indent$}{line}");
        self.line_spans.push(span);
    }

    /// `dash` ends the indent of the first key.
    fn fields(&mut self, map: &Map, mut dash: &str, indent: usize, span: Span) {
        for MapEntry { key, value, comment } in &map.0 {
            let span = value.span.unwrap_or(span);
            comment.iter().for_each(|comment| self.line(indent, "", &format!("# {comment}"), span));
            let (key, dash) = (scalar(key), std::mem::take(&mut dash));
            match inline(value) {
                Some(text) => self.line(indent, dash, &format!("{key}: {text}"), span),
                None => {
                    self.line(indent, dash, &format!("{key}:"), span);
                    self.below(value, indent + 2, span);
                }
            }
        }
    }

    fn below(&mut self, value: &DocumentValue, indent: usize, span: Span) {
        match &value.content {
            DocumentContent::Text(_) => {}
            DocumentContent::Map(map) => self.fields(map, "", indent, span),
            DocumentContent::List(elements) => {
                for element in elements {
                    let span = element.span.unwrap_or(span);
                    match (&element.content, inline(element)) {
                        (DocumentContent::Map(map), None) => self.fields(map, "- ", indent + 2, span),
                        (_, Some(text)) => self.line(indent + 2, "- ", &text, span),
                        (_, None) => {
                            self.line(indent + 1, "-", "", span);
                            self.below(element, indent + 2, span);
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
        DocumentContent::Text(text) => Some(scalar(&text.replace("${", "$${"))),
        _ => None,
    };
    match &value.content {
        DocumentContent::List(elements) => {
            Some(format!("[{}]", elements.iter().map(text).collect::<Option<Vec<_>>>()?.join(", ")))
        }
        DocumentContent::Map(map) => map.0.is_empty().then(|| "{}".into()),
        DocumentContent::Text(_) => text(value),
    }
}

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

//! The pipeline file that is being written. Each value remembers the option that it came from.

use std::fmt::Write;
use std::path::PathBuf;

use crate::report::Place;

#[derive(Clone)]
pub struct Value {
    content: Content,
    origin: Option<Place>,
}

#[derive(Clone)]
enum Content {
    Text(String),
    List(Vec<Value>),
    Map(Map),
}

#[derive(Clone)]
struct Field {
    key: String,
    value: Value,
    comment: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Map(Vec<Field>);

/// A value, and where it was read.
#[derive(Clone, Debug)]
pub struct Placed<T>(pub T, pub Place);

impl<T> Placed<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Placed<U> {
        Placed(change(self.0), self.1)
    }
}

macro_rules! shown_as_text {
    ($($type:ty),+) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self { content: Content::Text(value.to_string()), origin: None }
            }
        }
    )+};
}

shown_as_text!(&str, String, bool, u64);

impl From<PathBuf> for Value {
    fn from(path: PathBuf) -> Self {
        path.display().to_string().into()
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self { content: Content::Map(map), origin: None }
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(list: Vec<T>) -> Self {
        Self { content: Content::List(list.into_iter().map(Into::into).collect()), origin: None }
    }
}

impl<T: Into<Value>> From<Placed<T>> for Value {
    fn from(Placed(value, origin): Placed<T>) -> Self {
        Self { origin: Some(origin), ..value.into() }
    }
}

impl Map {
    pub fn of(key: &str, value: impl Into<Value>) -> Self {
        Self::default().with(key, value)
    }

    /// A key that is set again keeps its place.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let field = Field { key: key.to_owned(), value: value.into(), comment: None };
        match self.0.iter_mut().find(|known| known.key == key) {
            Some(known) => *known = field,
            None => self.0.push(field),
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Into<Value>>) -> Self {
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
    pub fn of_pipelines(mut pipelines: Vec<Placed<Self>>) -> Self {
        match pipelines.pop_if(|_| true) {
            Some(Placed(mut only, origin)) if pipelines.is_empty() => {
                only.0.iter_mut().for_each(|field| field.value.origin = field.value.origin.or(Some(origin)));
                only
            }
            last => Self::of("pipelines", pipelines.into_iter().chain(last).collect::<Vec<_>>()),
        }
    }

    /// The YAML, and the origin of each of its lines.
    pub fn render(&self) -> (String, Vec<Place>) {
        let mut writer = Writer::default();
        writer.fields(self, "", 0, Place::default());
        (writer.text, writer.origins)
    }
}

#[derive(Default)]
struct Writer {
    text: String,
    origins: Vec<Place>,
}

impl Writer {
    fn line(&mut self, indent: usize, dash: &str, line: &str, origin: Place) {
        let _ = writeln!(self.text, "{dash:>indent$}{line}");
        self.origins.push(origin);
    }

    /// `dash` ends the indent of the first key.
    fn fields(&mut self, map: &Map, mut dash: &str, indent: usize, origin: Place) {
        for Field { key, value, comment } in &map.0 {
            let origin = value.origin.unwrap_or(origin);
            comment.iter().for_each(|comment| self.line(indent, "", &format!("# {comment}"), origin));
            let (key, dash) = (scalar(key), std::mem::take(&mut dash));
            match inline(value) {
                Some(text) => self.line(indent, dash, &format!("{key}: {text}"), origin),
                None => {
                    self.line(indent, dash, &format!("{key}:"), origin);
                    self.below(value, indent + 2, origin);
                }
            }
        }
    }

    fn below(&mut self, value: &Value, indent: usize, origin: Place) {
        match &value.content {
            Content::Text(_) => {}
            Content::Map(map) => self.fields(map, "", indent, origin),
            Content::List(elements) => {
                for element in elements {
                    let origin = element.origin.unwrap_or(origin);
                    match (&element.content, inline(element)) {
                        (Content::Map(map), None) => self.fields(map, "- ", indent + 2, origin),
                        (_, Some(text)) => self.line(indent + 2, "- ", &text, origin),
                        (_, None) => {
                            self.line(indent + 1, "-", "", origin);
                            self.below(element, indent + 2, origin);
                        }
                    }
                }
            }
        }
    }
}

/// Text, and a list of nothing but text, stay on their line.
fn inline(value: &Value) -> Option<String> {
    let text = |value: &Value| match &value.content {
        Content::Text(text) => Some(scalar(&text.replace("${", "$${"))),
        _ => None,
    };
    match &value.content {
        Content::List(elements) => {
            Some(format!("[{}]", elements.iter().map(text).collect::<Option<Vec<_>>>()?.join(", ")))
        }
        Content::Map(map) => map.0.is_empty().then(|| "{}".into()),
        Content::Text(_) => text(value),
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

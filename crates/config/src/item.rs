//! One value of the file, read as text. Reading reports each error and goes on, so that one run
//! finds them all.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;
use offtake_core::{Format, InvalidSetting, SchemaFile};

use crate::diagnostic::{DiagnosticList, Severity};
use crate::included::IncludedFiles;
use crate::interpolate::interpolate;
use crate::yaml::{Entry, Node, Value};

/// A word of a choice means the same with or without these.
pub(crate) const WORD_SEPARATORS: [char; 3] = ['-', '_', ' '];

/// Reads and checks a schema's file, given the name of a Protobuf message in it.
pub type LoadSchema = fn(Format, &Path, Option<&str>) -> Result<SchemaFile, String>;

/// Something that only the built-in broker can check.
pub enum BrokerValue<'a> {
    Address(&'a str),
    Setting(&'a str, &'a str),
    TopicName(&'a str),
    TopicSetting(&'a str, &'a str),
}

/// What all values of a file share: its folder, the `Environment`'s checks, and the diagnostics so
/// far.
pub(crate) struct ReadContext<'a> {
    pub folder: &'a Path,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub included: &'a RefCell<IncludedFiles>,
    pub check_jq: &'a dyn Fn(&str) -> Result<(), String>,
    pub load_schema: LoadSchema,
    pub check_broker_value: &'a dyn Fn(BrokerValue<'_>) -> Result<(), InvalidSetting>,
    pub notes: &'a DiagnosticList,
}

impl<'a> ReadContext<'a> {
    pub fn root(&'a self, node: &'a Node) -> Item<'a> {
        Item {
            context: self,
            node,
            key_span: node.span.clone(),
            name: String::new(),
        }
    }
}

/// A value, with the dotted name that messages call it by. Each of its readings returns `None` only
/// after an error.
#[derive(Clone)]
pub struct Item<'a> {
    pub(crate) context: &'a ReadContext<'a>,
    pub(crate) node: &'a Node,
    pub name: String,
    key_span: Range<usize>,
}

impl<'a> Item<'a> {
    fn span(&self) -> Range<usize> {
        if matches!(self.node.value, Value::Text(_)) {
            self.node.span.clone()
        } else {
            self.key_span.clone()
        }
    }

    /// The file's folder, where relative paths start.
    pub fn folder(&self) -> &'a Path {
        self.context.folder
    }

    pub fn error(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.context.notes.error(self.span(), message, remedy);
    }

    pub(crate) fn error_at_key(&self, message: String, remedy: String) {
        self.context
            .notes
            .error(self.key_span.clone(), message, remedy);
    }

    /// Reports an error, and stands in for the value that could not be read.
    pub fn fail<T>(&self, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.error(message, remedy);
        None
    }

    /// For `what` only a build with that cargo feature has.
    pub fn lacks_feature<T>(&self, what: &str, feature: &str) -> Option<T> {
        self.fail(
            format!(
                "this build of Offtake was made without the feature `{feature}`, which {what} needs"
            ),
            "use a package, or `cargo install --locked --path crates/offtake`, which have it",
        )
    }

    pub fn warn(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.context.notes.note(
            Severity::Warning,
            self.span(),
            message.into(),
            remedy.into(),
        );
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
        let name = if self.name.is_empty() {
            "the file".to_owned()
        } else {
            format!("`{}`", self.name)
        };
        self.fail(
            format!("{name} needs {wanted}, but has {}", self.written()),
            remedy,
        )
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// May be empty.
    pub fn any_text(&self) -> Option<String> {
        let read_file = |path: &Path| {
            let mut included = self.context.included.borrow_mut();
            included.read(&self.name, &self.folder().join(path))
        };
        match &self.node.value {
            Value::Text(text) => match interpolate(text, &read_file, self.context.variable) {
                Ok(text) if text.contains('\0') => self.fail(
                    format!("`{}` holds a NUL character", self.name),
                    "remove it",
                ),
                Ok(text) => Some(text),
                Err(error) => self.fail(error.to_string(), error.remedy()),
            },
            Value::Map(_) => self.invalid("text", "put a value that starts with `{` in quotes"),
            _ => self.invalid("text", "give it one value"),
        }
    }

    pub fn text(&self) -> Option<String> {
        let text = self.any_text()?;
        if text.trim().is_empty() {
            self.fail(format!("`{}` is empty", self.name), "give it a value")
        } else {
            Some(text)
        }
    }

    pub fn parsed<T>(
        &self,
        wanted: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = if let Value::Text(_) = self.node.value {
            self.any_text()?
        } else {
            String::new()
        };
        parse(text.trim()).or_else(|| self.invalid(wanted, format!("write it like {example}")))
    }

    pub(crate) fn one_of<T: Copy>(&self, words: &[(&str, T)]) -> Option<T> {
        let text = if let Value::Text(_) = self.node.value {
            self.any_text()?
        } else {
            String::new()
        };
        let plain = |word: &str| word.to_lowercase().replace(WORD_SEPARATORS, "");
        words
            .iter()
            .find(|(word, _)| plain(word) == plain(&text))
            .map(|&(_, meaning)| meaning)
            .or_else(|| {
                let names: Vec<_> = words.iter().map(|(word, _)| *word).collect();
                self.invalid(
                    &format!("one of {}", names.join(", ")),
                    closest(&text, &names).map_or("choose one of those".into(), |word| {
                        format!("did you mean `{word}`?")
                    }),
                )
            })
    }

    /// The text of a path. A URL would otherwise name a folder such as `s3:`.
    pub fn local_path(&self) -> Option<String> {
        self.local_path_or("name a local file or folder")
    }

    /// `remedy` is for an address.
    pub fn local_path_or(&self, remedy: &str) -> Option<String> {
        let text = self.text()?;
        let is_scheme = |scheme: &&str| {
            !scheme.is_empty()
                && scheme
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        match text
            .trim_start()
            .split_once("://")
            .map(|(scheme, _)| scheme)
            .filter(is_scheme)
        {
            Some(scheme) => self.fail(
                format!(
                    "`{}` is a path on this machine, and cannot be a `{scheme}://` address",
                    self.name
                ),
                remedy,
            ),
            None => Some(text),
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(self.file(&self.local_path()?).components().collect())
    }

    /// The place of a file that this value names.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        let path = self.folder().join(name);
        self.context.included.borrow_mut().note(&self.name, &path);
        path
    }

    /// The elements of a list. Any other value is a list of one.
    pub fn list(&self) -> Vec<Item<'a>> {
        match &self.node.value {
            Value::List(nodes) => nodes
                .iter()
                .map(|node| Item {
                    node,
                    key_span: node.span.clone(),
                    ..self.clone()
                })
                .collect(),
            _ => vec![self.clone()],
        }
    }

    /// The entries of a map whose keys are the user's own.
    pub fn entries(&self) -> Option<Vec<(&'a str, Item<'a>)>> {
        let Value::Map(entries) = &self.node.value else {
            return self.invalid(
                "a map of keys and values",
                "write `key: value` lines, indented below it",
            );
        };
        let item = |Entry {
                        key,
                        key_span,
                        node,
                    }: &'a Entry| {
            let name = if self.name.is_empty() {
                key.clone()
            } else {
                format!("{}.{key}", self.name)
            };
            (
                key.as_str(),
                Item {
                    context: self.context,
                    node,
                    key_span: key_span.clone(),
                    name,
                },
            )
        };
        Some(entries.iter().map(item).collect())
    }
}

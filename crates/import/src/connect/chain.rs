//! What a connector's transforms come to: steps for the value, new names for topics, and what has
//! become of the key and the headers. No sink stores those two, so they are only kept track of.

use std::collections::BTreeMap;

use offtake_core::{
    ColumnSource, Keyword, Step as PathStep, TopicName, TopicRename, UnwrappedDelete,
};

use super::source::Topics;
use crate::document::{DocumentValue, Map};
use crate::span::{Span, Spanned};

pub struct Chain {
    pub steps: Vec<Step>,
    /// Each listed topic with the name that it has come to. `None` under a pattern.
    pub topics: Option<Vec<(String, String)>>,
    /// The entries of `source.rename`.
    renames: Vec<Spanned<Map>>,
    pub time_router: Option<Spanned<TimeRouter>>,
    pub key: Key,
    /// Whether every record has come to have this header, or none. `None` is only some.
    pub headers: BTreeMap<String, Option<bool>>,
}

pub struct Step {
    pub action: Action,
    pub condition: Condition,
    pub span: Span,
}

/// Those that a table can do without a step are told apart.
#[derive(Clone)]
pub enum Action {
    Rename(Vec<(String, String)>),
    Drop(Vec<String>),
    Keep(Vec<String>),
    Add(Vec<(String, Source)>),
    Unwrap(Unwrap),
    /// A step that changes these fields, and leaves the others.
    Change(Vec<String>, Map),
    /// A step that leaves no field where it was.
    Reshape(Map),
}

#[derive(Clone)]
pub struct Unwrap {
    pub deletes: UnwrappedDelete,
    pub keeps_tombstones: bool,
    /// Each with its path in the event.
    pub fields: Vec<(String, String)>,
}

/// Of a field or a column.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// A path or a variable.
    From(String),
    Constant(String),
}

#[derive(Clone)]
pub enum Condition {
    Always,
    Never,
    /// `when` or `unless`.
    Tested(Map),
}

/// A `TimestampRouter`, which is the last to change the topic.
pub struct TimeRouter {
    /// With `${topic}` and `${timestamp}`.
    pub topic_format: String,
    pub time_format: String,
}

#[derive(Clone)]
pub enum Key {
    Unchanged,
    /// Its own fields, some of which have new names. With the name of the transform.
    Renamed(Vec<(String, String)>, Spanned<String>),
    Fields(Vec<(String, KeyPart)>),
    Single(KeyPart),
    /// With the name of the transform that has made it something else.
    Unknown(Spanned<String>),
}

#[derive(Clone)]
pub enum KeyPart {
    /// A variable, such as `$key.id`.
    Variable(String),
    /// The field as it was after this many steps.
    Field(String, usize),
}

impl KeyPart {
    /// The field of the record's own key that `renames` leave under this name.
    pub fn of_own_key(name: &str, renames: &[(String, String)]) -> Self {
        let rename = renames.iter().find(|(_, new)| new == name);
        Self::Variable(format!("$key.{}", rename.map_or(name, |(old, _)| old)))
    }
}

/// The path of a field at the top of a value.
pub fn path_of(field: &str) -> String {
    ColumnSource::Path(vec![PathStep::Field(field.to_owned())]).to_string()
}

pub fn map_of<T: Into<DocumentValue>>(entries: impl IntoIterator<Item = (String, T)>) -> Map {
    let entries = entries.into_iter();
    entries.fold(Map::default(), |map, (key, value)| map.with(&key, value))
}

impl From<Source> for DocumentValue {
    fn from(source: Source) -> Self {
        match source {
            Source::From(path) => path.into(),
            Source::Constant(text) => Map::of("value", text).into(),
        }
    }
}

impl Condition {
    pub fn tested(test: Map, is_negated: bool) -> Self {
        Self::Tested(Map::of(if is_negated { "unless" } else { "when" }, test))
    }

    pub fn known(holds: bool) -> Self {
        if holds { Self::Always } else { Self::Never }
    }
}

impl Action {
    fn may_change(&self, field: &str) -> bool {
        match self {
            Self::Rename(renames) => renames
                .iter()
                .any(|(old, new)| old == field || new == field),
            Self::Drop(names) | Self::Change(names, _) => names.iter().any(|name| name == field),
            Self::Keep(names) => names.iter().all(|name| name != field),
            Self::Add(added) => added.iter().any(|(name, _)| name == field),
            Self::Unwrap(_) | Self::Reshape(_) => true,
        }
    }

    fn into_step(self) -> Map {
        match self {
            Self::Rename(renames) => Map::of("rename", map_of(renames)),
            Self::Drop(names) => Map::of("drop", names),
            Self::Keep(names) => Map::of("keep", names),
            Self::Add(added) => Map::of("add", map_of(added)),
            Self::Unwrap(unwrap) => {
                let options = Map::of("deletes", unwrap.deletes.word())
                    .with_some("tombstones", unwrap.keeps_tombstones.then_some("keep"))
                    .with_some("fields", map_of(unwrap.fields).non_empty());
                Map::of("unwrap", options)
            }
            Self::Change(_, step) | Self::Reshape(step) => step,
        }
    }
}

impl Chain {
    pub fn new(topics: &Topics) -> Self {
        let unchanged = |name: &String| (name.clone(), name.clone());
        Self {
            steps: Vec::new(),
            topics: match topics {
                Topics::Listed(names) => Some(names.iter().map(unchanged).collect()),
                Topics::Pattern(_) => None,
            },
            renames: Vec::new(),
            time_router: None,
            key: Key::Unchanged,
            headers: BTreeMap::new(),
        }
    }

    /// Adds a step for every record.
    pub fn push(&mut self, action: Action, span: Span) {
        let condition = Condition::Always;
        self.steps.push(Step {
            action,
            condition,
            span,
        });
    }

    pub fn has_unwrap(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.action, Action::Unwrap(_)))
    }

    /// Whether a field may come to hold something else than it does in the record.
    pub fn may_replace_fields(&self) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Rename(_) | Action::Reshape(_) => true,
            Action::Change(names, _) => !names.is_empty(),
            Action::Drop(_) | Action::Keep(_) | Action::Add(_) | Action::Unwrap(_) => false,
        })
    }

    /// `to` is the text of the rename's template.
    pub fn rename_topics(&mut self, rename: &TopicRename, to: &str, span: Span) {
        for (_, name) in self.topics.iter_mut().flatten() {
            *name = rename.apply(name);
        }
        let entry = Map::of("from", rename.from.written()).with("to", to);
        self.renames.push(Spanned::new(entry, span));
    }

    /// Each listed topic with its present name. `None` if that is not known.
    pub fn routed_topics(&self) -> Option<&[(String, String)]> {
        self.topics
            .as_deref()
            .filter(|_| self.time_router.is_none())
    }

    pub fn is_routed(&self) -> bool {
        !self.renames.is_empty() || self.time_router.is_some()
    }

    /// The topics that have come to match `pattern`, by their own names. `None` if that is not
    /// known.
    pub fn topics_matching(&self, pattern: &TopicName) -> Option<Vec<String>> {
        if !self.is_routed() {
            return Some(vec![pattern.written().to_owned()]);
        }
        let matching = self
            .routed_topics()?
            .iter()
            .filter(|(_, name)| pattern.fits(name));
        Some(matching.map(|(topic, _)| topic.clone()).collect())
    }

    /// What gives a record's present topic, if one thing does for all.
    pub fn topic_source(&self) -> Option<Source> {
        if !self.is_routed() {
            return Some(Source::From("$topic".into()));
        }
        let ((_, first), rest) = self.routed_topics()?.split_first()?;
        rest.iter()
            .all(|(_, name)| name == first)
            .then(|| Source::Constant(first.clone()))
    }

    /// The name under which `field` is found at the end, as it was after `position` steps. If a
    /// later step changes it, that is a copy. `None` if no copy would last.
    pub fn preserve(&mut self, field: &str, position: usize, span: Span) -> Option<String> {
        let later = &mut self.steps[position..];
        if !later.iter().any(|step| step.action.may_change(field)) {
            return Some(field.to_owned());
        }
        let copy = format!("_key_{field}");
        for step in later {
            match &mut step.action {
                Action::Keep(names) => names.push(copy.clone()),
                Action::Unwrap(_) | Action::Reshape(_) => return None,
                _ => {}
            }
        }
        self.push(
            Action::Add(vec![(copy.clone(), Source::From(path_of(field)))]),
            span,
        );
        self.steps[position..].rotate_right(1);
        Some(copy)
    }

    pub fn topic_renames(&self) -> Option<Vec<Spanned<Map>>> {
        Some(self.renames.clone()).filter(|renames| !renames.is_empty())
    }

    pub fn process(self) -> Option<Vec<Spanned<Map>>> {
        let step = |Step {
                        action,
                        condition,
                        span,
                    }| {
            let step = match condition {
                Condition::Tested(test) => action.into_step().and(test),
                _ => action.into_step(),
            };
            Spanned::new(step, span)
        };
        let steps: Vec<_> = self.steps.into_iter().map(step).collect();
        Some(steps).filter(|steps| !steps.is_empty())
    }
}

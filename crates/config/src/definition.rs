//! What is known of a key without reading a file. The JSON Schema and the manual's reference are
//! made from this alone.

/// The values that a key takes.
#[derive(Clone, Copy)]
pub enum Syntax {
    /// Any single value. The words name it in the reference, as in "SQL" or "path".
    Text(&'static str),
    Flag,
    Count {
        min: usize,
        max: usize,
    },
    Size {
        min: &'static str,
        max: &'static str,
    },
    Duration,
    Words(&'static dyn WordList),
    /// A list, or one element alone.
    List(&'static dyn HasSyntax),
    /// A map whose keys are the user's own.
    Map(&'static dyn HasSyntax),
    /// Any one of these.
    Either(&'static [&'static dyn HasSyntax]),
    /// A map with these keys.
    Keys(&'static KeySet),
    /// A map with the keys of the one that holds it. A constant cannot refer to itself.
    SameKeys,
    /// A map whose `kind` says which keys it has. The function gives each word for `kind` with its
    /// keys.
    ByKind(fn() -> Vec<(&'static str, &'static KeySet)>),
    /// As `ByKind`, for the kinds of sink, which only the runtime knows.
    Sink,
}

/// Says which values a type takes. The syntax must allow every value that the type's reader
/// accepts.
pub trait HasSyntax {
    fn syntax(&'static self) -> Syntax;
}

impl HasSyntax for Syntax {
    fn syntax(&'static self) -> Syntax {
        *self
    }
}

/// The words of a choice without their meanings, in the order in which messages list them.
pub trait WordList {
    fn words(&self) -> Vec<&'static str>;
}

/// What it means that a file leaves a key out.
#[derive(Clone, Copy)]
pub enum WhenAbsent {
    /// It has this value, written as a file would have it.
    Value(&'static str),
    /// These words say what happens.
    Described(&'static str),
    /// It is an error, except in the case that `unless` describes.
    Required {
        example: &'static str,
        unless: Option<&'static str>,
    },
}

#[derive(Clone, Copy)]
pub struct KeyDefinition {
    pub name: &'static str,
    pub syntax: Syntax,
    pub when_absent: WhenAbsent,
    /// In Markdown, with links relative to `docs/`.
    pub description: &'static str,
}

/// A key, whatever its value reads as, so that keys can be listed together. Only `Key` implements
/// it.
pub trait AnyKey {
    fn definition(&self) -> KeyDefinition;
}

/// Keys that several maps may share.
pub type KeyGroup = &'static [&'static dyn AnyKey];

/// The keys that one map may have.
pub struct KeySet {
    /// Its name among the schema's definitions, which no other set has.
    pub id: &'static str,
    /// Its heading in the reference.
    pub title: &'static str,
    pub keys: &'static [KeyGroup],
}

/// The keys of `groups` in order. Of two with one name, the first counts.
pub(crate) fn definitions(groups: &[KeyGroup]) -> Vec<KeyDefinition> {
    let mut definitions: Vec<KeyDefinition> = Vec::new();
    for key in groups.iter().copied().flatten().map(|key| key.definition()) {
        if definitions.iter().all(|earlier| earlier.name != key.name) {
            definitions.push(key);
        }
    }
    definitions
}

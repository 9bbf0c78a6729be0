//! A key of the pipeline file: its name, type, default and description in one constant.
//!
//! A section can be read only by such a constant, and the JSON Schema and the manual's reference
//! are made from the same ones. To add a key, define it beside the code that reads it, list it in
//! its map's `KeySet`, and run the tests with `UPDATE_DOCS=1`.

use crate::definition::{AnyKey, KeyDefinition, WhenAbsent};
use crate::item::Item;
use crate::value_type::ValueType;

/// A key whose value reads as a `V`. `A` says what its absence means, and so how a section lets it
/// be read.
pub struct Key<V: 'static = (), A = Described> {
    pub name: &'static str,
    value_type: &'static dyn ValueType<V>,
    pub(crate) when_absent: A,
    description: &'static str,
}

/// A key that has a value also where the file leaves it out.
pub type Defaulted<V> = Key<V, DefaultValue>;
/// A key that the file must have.
pub type Required<V = ()> = Key<V, Requirement>;

#[derive(Clone, Copy)]
pub struct Described(&'static str);

#[derive(Clone, Copy)]
pub struct DefaultValue(pub(crate) &'static str);

#[derive(Clone, Copy)]
pub struct Requirement {
    pub(crate) example: &'static str,
    unless: Option<&'static str>,
}

impl<V> Key<V> {
    /// `when_absent` says in words what happens without the key.
    pub const fn optional(
        name: &'static str,
        value_type: &'static dyn ValueType<V>,
        when_absent: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            value_type,
            when_absent: Described(when_absent),
            description,
        }
    }
}

impl<V> Defaulted<V> {
    /// `default` is a single value as a file would have it, and `value_type` must accept it.
    pub const fn defaulted(
        name: &'static str,
        value_type: &'static dyn ValueType<V>,
        default: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            value_type,
            when_absent: DefaultValue(default),
            description,
        }
    }
}

impl<V> Required<V> {
    /// `example` is shown when the key is missing.
    pub const fn required(
        name: &'static str,
        value_type: &'static dyn ValueType<V>,
        example: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            value_type,
            when_absent: Requirement {
                example,
                unless: None,
            },
            description,
        }
    }

    /// For a key that its reader does not ask for in `case`.
    pub const fn unless(mut self, case: &'static str) -> Self {
        self.when_absent.unless = Some(case);
        self
    }
}

impl<V, A: Copy> Key<V, A> {
    /// The same key, for a map in which there is more to say of it.
    pub const fn described(self, description: &'static str) -> Self {
        Self {
            description,
            ..self
        }
    }
}

impl<V, A> Key<V, A> {
    /// Reads `item` as a value of this key. It returns `None` only after an error.
    pub fn read(&self, item: &Item<'_>) -> Option<V> {
        self.value_type.read(item)
    }
}

impl<V, A: Copy + Into<WhenAbsent>> AnyKey for Key<V, A> {
    fn definition(&self) -> KeyDefinition {
        KeyDefinition {
            name: self.name,
            syntax: self.value_type.syntax(),
            when_absent: self.when_absent.into(),
            description: self.description,
        }
    }
}

impl From<Described> for WhenAbsent {
    fn from(Described(words): Described) -> Self {
        Self::Described(words)
    }
}

impl From<DefaultValue> for WhenAbsent {
    fn from(DefaultValue(value): DefaultValue) -> Self {
        Self::Value(value)
    }
}

impl From<Requirement> for WhenAbsent {
    fn from(Requirement { example, unless }: Requirement) -> Self {
        Self::Required { example, unless }
    }
}

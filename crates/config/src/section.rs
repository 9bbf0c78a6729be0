//! A map of the file whose keys are ours. It reports those that it does not know, and is read by
//! key definitions.

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;

use crate::definition::{AnyKey, KeyGroup, KeySet, definitions};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::value_type::{FLAG, ValueType};
use crate::yaml::{Node, Value};

/// Keys that start with this are ignored, to give anchors a home.
pub(crate) const IGNORED_PREFIX: &str = "x-";
/// The name of the key that says which other keys a map has.
pub const KIND: &str = "kind";

pub struct Section<'a> {
    pub item: Item<'a>,
    entries: Vec<(&'a str, Item<'a>)>,
    misspelt: Vec<&'static str>,
}

impl<'a> Item<'a> {
    /// This value as a map that may hold only the keys of `set`.
    pub fn section(&self, set: &KeySet) -> Option<Section<'a>> {
        self.section_of(set.keys)
    }

    pub(crate) fn section_of(&self, groups: &[KeyGroup]) -> Option<Section<'a>> {
        let known: Vec<_> = definitions(groups).iter().map(|key| key.name).collect();
        let entries = self.entries()?;
        let mut misspelt = Vec::new();
        for (name, item) in &entries {
            if known.contains(name) || name.starts_with(IGNORED_PREFIX) {
                continue;
            }
            let remedy = match closest(name, &known) {
                Some(meant) => {
                    misspelt.push(meant);
                    format!("did you mean `{meant}`?")
                }
                None => format!("the keys here are {}", known.join(", ")),
            };
            item.error_at_key(
                format!("unknown key `{}`", excerpt(item.name.as_bytes())),
                remedy,
            );
        }
        Some(Section {
            item: self.clone(),
            entries,
            misspelt,
        })
    }

    /// A section in which every key has its default, for a value that is short for a map.
    pub fn empty_section(&self) -> Section<'a> {
        Section {
            item: self.clone(),
            entries: Vec::new(),
            misspelt: Vec::new(),
        }
    }

    /// For `true` or a map of these keys. `None` for `false`, too.
    pub fn flag_or_section(&self, set: &KeySet) -> Option<Section<'a>> {
        if self.is_map() {
            self.section(set)
        } else {
            FLAG.read(self)?.then(|| self.empty_section())
        }
    }

    /// The value of `key`, even an empty one, if this is a map with it. The map's other keys are
    /// not checked.
    pub fn peek(&self, key: &dyn AnyKey) -> Option<Item<'a>> {
        if !self.is_map() {
            return None;
        }
        let wanted = key.definition().name;
        self.entries()?
            .into_iter()
            .find(|(name, _)| *name == wanted)
            .map(|(_, item)| item)
    }

    /// As [`Self::peek`], and reports the key if it is absent.
    pub fn peek_required<V>(&self, key: &Required<V>) -> Option<Item<'a>> {
        let found = self.peek(key);
        if found.is_none() {
            self.report_missing(key);
        }
        found
    }

    fn report_missing<V>(&self, key: &Required<V>) {
        let owner = if self.name.is_empty() {
            "the pipeline".to_owned()
        } else {
            format!("`{}`", self.name)
        };
        let name = key.name;
        self.error(
            format!("{owner} has no `{name}`"),
            format!("add it, as in `{name}: {}`", key.when_absent.example),
        );
    }
}

impl<'a> Section<'a> {
    /// This section, with the keys of `base` that it does not name itself.
    pub fn over(mut self, base: &Self) -> Self {
        self.entries.extend(base.entries.iter().cloned());
        self
    }

    /// A key that is left empty counts as absent.
    pub fn get(&self, key: &dyn AnyKey) -> Option<&Item<'a>> {
        self.find(key.definition().name)
    }

    pub fn has(&self, key: &dyn AnyKey) -> bool {
        self.get(key).is_some()
    }

    /// `None` if the key is absent or has an error.
    pub fn read<V, A>(&self, key: &Key<V, A>) -> Option<V> {
        key.read(self.find(key.name)?)
    }

    /// As [`Self::read`], for a value whose reading depends on other keys.
    pub fn read_with<V>(
        &self,
        key: &dyn AnyKey,
        read: impl FnOnce(&Item<'a>) -> Option<V>,
    ) -> Option<V> {
        self.get(key).and_then(read)
    }

    /// The key's default if it is absent or has an error.
    pub fn value<V>(&self, key: &Defaulted<V>) -> V {
        self.value_with(key, |item| key.read(item))
    }

    /// As [`Self::value`], for a value whose reading depends on other keys.
    pub fn value_with<V>(
        &self,
        key: &Defaulted<V>,
        read: impl FnOnce(&Item<'a>) -> Option<V>,
    ) -> V {
        self.find(key.name).and_then(read).unwrap_or_else(|| {
            let default = Node {
                span: 0..0,
                value: Value::Text(key.when_absent.0.to_owned()),
            };
            key.read(&self.item.context.root(&default))
                .expect("a key's default is a constant of the key's own type")
        })
    }

    /// The key's default if it is absent, and `None` if it has an error, where the default would
    /// cause further ones.
    pub fn try_value<V>(&self, key: &Defaulted<V>) -> Option<V> {
        if self.has(key) {
            self.read(key)
        } else {
            Some(self.value(key))
        }
    }

    /// Reports the key if it is absent.
    pub fn require<V>(&self, key: &Required<V>) -> Option<&Item<'a>> {
        let found = self.find(key.name);
        // A misspelling has been reported already.
        if found.is_none() && !self.misspelt.contains(&key.name) {
            self.item.report_missing(key);
        }
        found
    }

    pub fn read_required<V>(&self, key: &Required<V>) -> Option<V> {
        key.read(self.require(key)?)
    }

    /// The map under `key`, which is empty if it is absent or no map.
    pub fn subsection(&self, key: &dyn AnyKey, set: &KeySet) -> Section<'a> {
        self.read_with(key, |item| item.section(set))
            .unwrap_or_else(|| self.item.empty_section())
    }

    fn find(&self, wanted: &str) -> Option<&Item<'a>> {
        let (_, item) = self.entries.iter().find(|(name, _)| *name == wanted)?;
        if matches!(item.node.value, Value::Null) {
            None
        } else {
            Some(item)
        }
    }
}

//! Every map that a pipeline file can hold, found by following the key definitions from the top.
//!
//! The JSON Schema and the reference are two renderings of this, so neither knows a key or a kind
//! of sink by name.

use crate::definition::{AnyKey, KeyDefinition, KeySet, Syntax, WhenAbsent, definitions};
use crate::pipeline::{ONE_PIPELINE, SEVERAL_PIPELINES};
use crate::section::KIND;
use crate::sink_kind::{SINK_KIND, SinkKind};

/// The maps that a whole file can be.
pub(crate) const ROOTS: [&KeySet; 2] = [&ONE_PIPELINE, &SEVERAL_PIPELINES];

#[derive(Clone)]
pub(crate) struct MapName {
    pub id: String,
    pub title: String,
}

pub(crate) struct MapEntry {
    pub name: MapName,
    pub keys: Vec<KeyEntry>,
}

pub(crate) struct KeyEntry {
    pub name: &'static str,
    pub values: Values,
    pub when_absent: WhenAbsent,
    pub description: &'static str,
}

/// A [`Syntax`] in which each map is referred to by its name.
pub(crate) enum Values {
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
    Words(Vec<&'static str>),
    List(Box<Values>),
    Map(Box<Values>),
    Either(Vec<Values>),
    Keys(MapName),
}

/// Each map comes once, before those that it is the first to hold.
pub(crate) fn catalog(sink_kinds: &[SinkKind]) -> Vec<MapEntry> {
    let mut builder = CatalogBuilder {
        sink_kinds,
        maps: Vec::new(),
    };
    for root in ROOTS {
        builder.add_set(root, &[]);
    }
    builder.maps
}

struct CatalogBuilder<'a> {
    sink_kinds: &'a [SinkKind],
    maps: Vec<MapEntry>,
}

impl CatalogBuilder<'_> {
    fn add_set(&mut self, set: &KeySet, kinds: &[&'static str]) -> Values {
        self.add(
            MapName {
                id: set.id.into(),
                title: set.title.into(),
            },
            definitions(set.keys),
            kinds,
        )
    }

    fn add_sink(&mut self, sink: &SinkKind) -> Values {
        let name = MapName {
            id: format!("{}_sink", sink.name),
            title: format!("Sink: {}", sink.name),
        };
        let kind = KeyDefinition {
            description: sink.description,
            ..SINK_KIND.definition()
        };
        let keys = [vec![kind], definitions(sink.keys)].concat();
        self.add(name, keys, &[&[sink.name], sink.aliases].concat())
    }

    /// `kinds` are the words for `kind` that choose this map among others, if any do.
    fn add(&mut self, name: MapName, keys: Vec<KeyDefinition>, kinds: &[&'static str]) -> Values {
        if self.maps.iter().any(|map| map.name.id == name.id) {
            return Values::Keys(name);
        }
        let index = self.maps.len();
        self.maps.push(MapEntry {
            name: name.clone(),
            keys: Vec::new(),
        });
        for key in keys {
            let values = if key.name == KIND && !kinds.is_empty() {
                Values::Words(kinds.to_vec())
            } else {
                self.values(key.syntax, &name)
            };
            let KeyDefinition {
                name,
                when_absent,
                description,
                ..
            } = key;
            self.maps[index].keys.push(KeyEntry {
                name,
                values,
                when_absent,
                description,
            });
        }
        Values::Keys(name)
    }

    fn add_variants(&mut self, variants: &[(&'static str, &'static KeySet)]) -> Values {
        let mut by_set: Vec<(&KeySet, Vec<&'static str>)> = Vec::new();
        for &(word, set) in variants {
            match by_set.iter_mut().find(|(known, _)| known.id == set.id) {
                Some((_, words)) => words.push(word),
                None => by_set.push((set, vec![word])),
            }
        }
        Values::Either(
            by_set
                .iter()
                .map(|(set, words)| self.add_set(set, words))
                .collect(),
        )
    }

    fn values(&mut self, syntax: Syntax, owner: &MapName) -> Values {
        match syntax {
            Syntax::Text(what) => Values::Text(what),
            Syntax::Flag => Values::Flag,
            Syntax::Count { min, max } => Values::Count { min, max },
            Syntax::Size { min, max } => Values::Size { min, max },
            Syntax::Duration => Values::Duration,
            Syntax::Words(list) => Values::Words(list.words()),
            Syntax::List(element) => Values::List(Box::new(self.values(element.syntax(), owner))),
            Syntax::Map(value) => Values::Map(Box::new(self.values(value.syntax(), owner))),
            Syntax::Either(options) => Values::Either(
                options
                    .iter()
                    .map(|option| self.values(option.syntax(), owner))
                    .collect(),
            ),
            Syntax::Keys(set) => self.add_set(set, &[]),
            Syntax::SameKeys => Values::Keys(owner.clone()),
            Syntax::ByKind(variants) => self.add_variants(&variants()),
            Syntax::Sink => Values::Either(
                self.sink_kinds
                    .iter()
                    .map(|sink| self.add_sink(sink))
                    .collect(),
            ),
        }
    }
}

//! One sink's section. Its `kind` is matched here and nowhere else, and that kind reads the rest.

use std::sync::Arc;

use offtake_core::{
    Keyword, OnRounding, OnTombstone, OnUnknownField, RowSettings, SourceSettings, TopicSelection,
};
use offtake_sink::SinkFactory;

use crate::columns::{COLUMN_KEYS, COLUMN_SOURCE, RowContext, TYPED_COLUMN_KEYS, read_columns};
use crate::definition::KeyGroup;
use crate::definition::Syntax::{self, Either, Keys, List, Map, Text};
use crate::format::Formats;
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::section::{KIND, Section};
use crate::value_type::Words;

/// A value of `sink.kind`. The runtime has the list of them, and the schema and the reference
/// follow that list.
pub struct SinkKind {
    pub name: &'static str,
    /// Other spellings of the name.
    pub aliases: &'static [&'static str],
    /// What the sink does, for the reference.
    pub description: &'static str,
    /// The keys that it takes besides `kind`, in groups, since kinds have some in common.
    pub keys: &'static [KeyGroup],
    /// Reports each error and goes on. It returns `None` only after an error.
    pub read: fn(&SinkSection<'_>) -> Option<Arc<dyn SinkFactory>>,
}

const LEFT_OUT: &str = "This build does not have it.";

impl SinkKind {
    /// Stands for a kind that only the cargo feature of its name builds.
    pub const fn left_out(name: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            description: LEFT_OUT,
            keys: &[],
            read: |_| None,
        }
    }
}

/// Each kind supplies its own words and description.
pub(crate) const SINK_KIND: Required =
    Key::required(KIND, &Text("kind"), "postgres", "The kind of sink.");

/// For a sink that turns records into rows. [`SinkSection::rows`] reads them.
pub const ROW_KEYS: KeyGroup = &[&COLUMNS, &ON_UNKNOWN_FIELD, &ON_TOMBSTONE];
pub const COLUMNS: Key = Key::optional(
    "columns",
    &Either(&[
        &List(&Text("name")),
        &Map(&Either(&[&COLUMN_SOURCE, &Keys(&COLUMN_KEYS)])),
    ]),
    "by the encoding",
    "All the [columns](tables.md#columns) that are written. A list names fields that keep their \
     names.",
);
/// The syntax of `columns` where they may have a `type`.
pub const TYPED_COLUMNS: Syntax = Either(&[
    &List(&Text("name")),
    &Map(&Either(&[&COLUMN_SOURCE, &Keys(&TYPED_COLUMN_KEYS)])),
]);
pub const ON_LAKE_ROUNDING: Defaulted<OnRounding> = Key::defaulted(
    "on_rounding",
    &Words(OnRounding::KEYWORDS),
    "reject",
    "For a value that its [typed column](parquet.md#types) would round. `reject` makes the record a \
     bad one, and `warn` counts it and warns once for each column.",
);
pub const ON_UNKNOWN_FIELD: Defaulted<OnUnknownField> = Key::defaulted(
    "on_unknown_field",
    &Words(OnUnknownField::KEYWORDS),
    "warn",
    "For a field that has no column. `warn` counts it and warns once, and `reject` makes the \
     record a bad one.",
);
pub const ON_TOMBSTONE: Defaulted<OnTombstone> = Key::defaulted(
    "on_tombstone",
    &Words(OnTombstone::KEYWORDS),
    "skip",
    "For a record without a value. `skip` counts it and passes over it, and `reject` makes it a \
     bad record. Only a table can `delete`.",
);

/// A sink's keys, with what the rest of the pipeline says about its records.
pub struct SinkSection<'a> {
    pub keys: Section<'a>,
    /// Of the values that reach the sink.
    pub formats: &'a Formats,
    /// `None` if the source has errors.
    pub source: Option<&'a SourceSettings>,
    /// Those that the source reads.
    pub topics: TopicSelection,
}

impl SinkSection<'_> {
    /// For a sink that only ever adds rows.
    pub fn rows(&self) -> RowSettings {
        self.rows_with(RowContext::default())
    }

    pub fn rows_with(&self, context: RowContext) -> RowSettings {
        let Self { keys, formats, .. } = self;
        RowSettings {
            format: formats.value,
            decoding: formats.decoding.clone(),
            columns: keys
                .read_with(&COLUMNS, |item| {
                    read_columns(item, formats.value, None, context)
                })
                .unwrap_or_default(),
            excluded: Vec::new(),
            included: Vec::new(),
            renames: Vec::new(),
            explode: None,
            on_unknown_field: keys.value(&ON_UNKNOWN_FIELD),
            on_tombstone: keys.value_with(&ON_TOMBSTONE, on_tombstone_without_deletes),
        }
    }
}

pub fn on_tombstone_without_deletes(item: &Item<'_>) -> Option<OnTombstone> {
    match ON_TOMBSTONE.read(item)? {
        OnTombstone::Delete => item.fail(
            "a tombstone can delete only from a table under `mode: upsert` or `update`",
            "use `skip` or `reject`",
        ),
        choice => Some(choice),
    }
}

pub(crate) fn read(
    item: &Item<'_>,
    kinds: &[SinkKind],
    formats: &Formats,
    source: Option<&SourceSettings>,
) -> Option<Arc<dyn SinkFactory>> {
    let names = kinds.iter().map(|kind| (kind.name, kind));
    let aliases = kinds
        .iter()
        .flat_map(|kind| kind.aliases.iter().map(move |alias| (*alias, kind)));
    let words: Vec<_> = names.chain(aliases).collect();
    let kind = item.peek(&SINK_KIND).and_then(|kind| kind.one_of(&words));
    if let Some(kind) = kind.filter(|kind| kind.description == LEFT_OUT) {
        return item.lacks_feature(&format!("`kind: {}`", kind.name), kind.name);
    }
    // Without a kind, only keys that no kind has can be called wrong.
    let possible = kind.map_or(kinds, std::slice::from_ref);
    let mut groups: Vec<KeyGroup> = vec![&[&SINK_KIND]];
    groups.extend(possible.iter().flat_map(|kind| kind.keys));
    let keys = item.section_of(&groups)?;
    keys.require(&SINK_KIND);
    let topics = source
        .map(|source| source.topics.clone())
        .unwrap_or_default();
    (kind?.read)(&SinkSection {
        keys,
        formats,
        source,
        topics,
    })
}

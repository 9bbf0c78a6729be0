//! One sink's section. Its `kind` is matched here and nowhere else, and that kind reads the rest.

use std::sync::Arc;

use offtake_core::*;
use offtake_sink::SinkFactory;

use crate::columns;
use crate::format::Formats;
use crate::reader::{Item, Section};

/// A value of `sink.kind`. The runtime has the list of them.
pub struct SinkKind {
    pub name: &'static str,
    /// Other spellings of the name.
    pub aliases: &'static [&'static str],
    /// The keys that it takes besides `kind`, in groups, since kinds have some in common.
    pub keys: &'static [&'static [&'static str]],
    /// Notes each fault and goes on. It returns `None` only after a fault.
    pub read: fn(&SinkSection<'_>) -> Option<Arc<dyn SinkFactory>>,
}

/// For a sink that turns records into rows. [`SinkSection::rows`] reads them.
pub const ROW_KEYS: &[&str] = &["columns", "on_unknown_field", "on_tombstone"];
/// For a sink that can stand in `sinks`. They are read for it.
pub const LIST_KEYS: &[&str] = &["id", "filter", "time"];
/// For a sink whose values a template can make. They are read for it.
pub const TEMPLATE_KEYS: &[&str] = &["template", "on_bad_cast"];

/// A sink's keys, with what the rest of the pipeline says about its records.
pub struct SinkSection<'a> {
    pub keys: Section<'a>,
    /// Of the values that reach the sink.
    pub formats: &'a Formats,
    /// `None` if the source has faults.
    pub source: Option<&'a SourceSettings>,
    /// Those that the source reads.
    pub topics: TopicSelection,
}

impl SinkSection<'_> {
    /// For a sink that only ever adds rows.
    pub fn rows(&self) -> RowSettings {
        let Self { keys, formats, .. } = self;
        RowSettings {
            format: formats.value,
            decoding: formats.decoding.clone(),
            columns: keys.read("columns", |item| columns::read(item, formats.value, false)).unwrap_or_default(),
            on_unknown_field: keys.read("on_unknown_field", Item::word).unwrap_or(OnUnknownField::Warn),
            on_tombstone: keys.read("on_tombstone", on_tombstone_without_deletes).unwrap_or(OnTombstone::Skip),
        }
    }
}

pub fn on_tombstone_without_deletes(item: &Item<'_>) -> Option<OnTombstone> {
    match item.word()? {
        OnTombstone::Delete => item.fault(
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
    let aliases = kinds.iter().flat_map(|kind| kind.aliases.iter().map(move |alias| (*alias, kind)));
    let words: Vec<_> = names.chain(aliases).collect();
    let kind = item.entries()?.into_iter().find(|(key, _)| *key == "kind").and_then(|(_, kind)| kind.one_of(&words));
    // Without a kind, only keys that no kind has can be called wrong.
    let possible = kind.map_or(kinds, std::slice::from_ref);
    let mut known = vec!["kind"];
    for key in possible.iter().flat_map(|kind| kind.keys.concat()) {
        if !known.contains(&key) {
            known.push(key);
        }
    }
    let keys = item.section(&known)?;
    keys.require("kind", "postgres");
    let topics = source.map(|source| source.topics.clone()).unwrap_or_default();
    (kind?.read)(&SinkSection { keys, formats, source, topics })
}

pub fn template(item: &Item<'_>, text: &str, topics: &TopicSelection, is_path: bool) -> Option<Template> {
    let remedy = if is_path {
        "the placeholders are {topic}, {partition}, {date} and a pattern's captures, as {1}"
    } else {
        "the placeholders are {topic} and a pattern's captures, as {1}"
    };
    let template = match Template::parse(text) {
        Ok(template) => template,
        Err(why) => return item.fault(format!("in `{}`, {why}", item.name), remedy),
    };
    for piece in &template.0 {
        match piece {
            Piece::Partition | Piece::Date if !is_path => {
                return item.fault("only a path can depend on the partition or the date", remedy);
            }
            Piece::Capture(group) if topics.0.iter().any(|entry| entry.name.capture_count() < *group) => {
                return item.fault(
                    format!("`{{{group}}}` needs a group {group} in every entry of `source.topics`"),
                    "capture it with brackets, as in `logs-(.*)`",
                );
            }
            _ => {}
        }
    }
    Some(template)
}

/// `table` or `schema.table`. A part in double quotes may hold dots.
pub fn table_name(item: &Item<'_>, topics: &TopicSelection) -> Option<TableName> {
    let text = item.text()?;
    let mut parts = vec![String::new()];
    let mut is_quoted = false;
    let mut chars = text.trim().chars().peekable();
    while let Some(c) = chars.next() {
        let part = parts.last_mut()?;
        match c {
            '"' if is_quoted && chars.next_if_eq(&'"').is_none() => is_quoted = false,
            '"' if !is_quoted && part.is_empty() => is_quoted = true,
            '.' if !is_quoted => parts.push(String::new()),
            _ => part.push(c),
        }
    }
    if is_quoted || parts.len() > 2 || parts.iter().any(String::is_empty) {
        return item.invalid(
            "`table` or `schema.table`",
            "put a part that holds a dot in double quotes, as in 'sales.\"orders.v2\"'",
        );
    }
    let mut parts = parts.iter().rev().map(|part| template(item, part, topics, false));
    Some(TableName { table: parts.next()??, schema: parts.next().map_or(Some(None), |schema| schema.map(Some))? })
}

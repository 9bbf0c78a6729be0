//! Kafka's transforms of a record's value, as steps.

use offtake_core::{CastType, Keyword};

use super::{Transform, routers};
use crate::connect::chain::{Action, Condition, Source, Step, map_of, path_of};
use crate::connect::java;
use crate::connect::settings::{Keys, shown};
use crate::document::Map;
use crate::reporter::read_all;

/// Each has a `$Key` and a `$Value`.
pub const KINDS: [&str; 8] = [
    "Cast",
    "ExtractField",
    "Flatten",
    "HoistField",
    "InsertField",
    "MaskField",
    "ReplaceField",
    "TimestampConverter",
];

/// A `ReplaceField`. Its lists go by the old names.
pub struct Replacement {
    pub excluded: Vec<String>,
    pub included: Vec<String>,
    pub renames: Vec<(String, String)>,
}

impl Replacement {
    pub fn read(keys: &Keys<'_>) -> Option<Self> {
        let rename = |pair: String| match pair.split_once(':') {
            Some((old, new)) => Some((old.to_owned(), new.to_owned())),
            None => keys.fail(
                "renames",
                &format!("has {}", shown(&pair)),
                "write `old:new`",
            ),
        };
        Some(Self {
            excluded: keys.list(keys.either(["exclude", "blacklist"])),
            included: keys.list(keys.either(["include", "whitelist"])),
            renames: read_all(keys.list("renames"), rename)?,
        })
    }
}

pub fn read(transform: &mut Transform<'_, '_>, kind: &str) -> Option<()> {
    let keys = &transform.keys.clone();
    let field = || keys.require("field", "name the field");
    let action = match kind {
        "Cast" => cast(keys)?,
        "ExtractField" => {
            let path = extracted_path(keys, &field()?.value);
            // `extract` would find an envelope opened already, and a filter that names this does not.
            let is_first = transform.chain.steps.is_empty();
            let is_always = matches!(transform.condition, Condition::Always);
            if transform.is_schemaless && is_first && is_always && path == ".payload" {
                Action::Reshape(Map::of("jq", ".payload"))
            } else {
                Action::Reshape(Map::of("extract", path))
            }
        }
        "Flatten" => {
            let delimiter = keys.any_text("delimiter").map_or(".".into(), |it| it.value);
            Action::Reshape(Map::of("flatten", delimiter))
        }
        "HoistField" => Action::Reshape(Map::of("hoist", field()?)),
        "InsertField" => return insert(transform),
        "MaskField" => {
            keys.require("fields", "name the fields")?;
            let fields = keys.list("fields");
            let mask =
                Map::of("fields", fields.clone()).with_some("with", keys.text("replacement"));
            Action::Change(fields, Map::of("mask", mask))
        }
        "ReplaceField" => return replace(transform),
        _ => time(keys)?,
    };
    transform.push(action);
    Some(())
}

fn replace(transform: &mut Transform<'_, '_>) -> Option<()> {
    let Replacement {
        excluded,
        included,
        renames,
    } = Replacement::read(&transform.keys)?;
    if !included.is_empty() {
        transform.push(Action::Keep(included));
    }
    if !excluded.is_empty() {
        transform.push(Action::Drop(excluded));
    }
    if !renames.is_empty() {
        transform.push(Action::Rename(renames));
    }
    Some(())
}

/// Under `V2`, dots lead into a field unless backticks are around them.
fn extracted_path(keys: &Keys<'_>, field: &str) -> String {
    if !keys.word("field.syntax.version", &[("V1", false), ("V2", true)]) {
        return path_of(field);
    }
    let mut is_quoted = false;
    let names = field.split(|c| {
        is_quoted ^= c == '`';
        c == '.' && !is_quoted
    });
    names.map(|name| path_of(name.trim_matches('`'))).collect()
}

/// A step for the fields that are named, or for the whole value.
fn change(fields: Option<Vec<String>>, step: Map) -> Action {
    match fields {
        Some(fields) => Action::Change(fields, step),
        None => Action::Reshape(step),
    }
}

fn cast(keys: &Keys<'_>) -> Option<Action> {
    keys.require("spec", "add it, as in `id:int64`")?;
    let cast = |entry: String| {
        let (field, kind) = entry.split_once(':').unwrap_or((".", &entry));
        let kind = kind.trim().to_lowercase();
        if CastType::KEYWORDS.iter().all(|(word, _)| *word != kind) {
            let remedy = "the types are int8 to int64, float32, float64, boolean and string";
            return keys.fail("spec", &format!("has the type {}", shown(&kind)), remedy);
        }
        Some((field.trim().to_owned(), kind))
    };
    let casts = read_all(keys.list("spec"), cast)?;
    let fields = casts
        .iter()
        .map(|(name, _)| (name != ".").then(|| name.clone()));
    Some(change(fields.collect(), Map::of("cast", map_of(casts))))
}

fn time(keys: &Keys<'_>) -> Option<Action> {
    keys.require("target.type", "say what the time becomes")?;
    let forms = [
        ("Timestamp", "timestamp"),
        ("Date", "date"),
        ("Time", "time"),
        ("unix", "number"),
        ("string", "text"),
    ];
    let units = [
        ("milliseconds", "ms"),
        ("seconds", "s"),
        ("microseconds", "us"),
        ("nanoseconds", "ns"),
    ];
    let (to, field) = (keys.word("target.type", &forms), keys.text("field"));
    let used = match to {
        "text" => java::TimeUse::Writing,
        _ => java::TimeUse::Reading,
    };
    let format = match keys.text("format") {
        Some(pattern) => Some(java::time_format(keys, "format", &pattern.value, used)?),
        None if to == "text" => {
            return keys.fail("format", "is missing", "add the layout of the text");
        }
        None => None,
    };
    let step = Map::default()
        .with_some("field", field.clone())
        .with("to", to)
        .with("epoch", keys.word("unix.precision", &units))
        .with_some("format", format)
        .with("digits", 3);
    Some(change(
        field.map(|field| vec![field.value]),
        Map::of("time", step),
    ))
}

fn insert(transform: &mut Transform<'_, '_>) -> Option<()> {
    let keys = &transform.keys.clone();
    // The mark says whether the field may be null.
    let field = |name: &str| {
        Some(
            keys.text(name)?
                .value
                .trim_end_matches(['!', '?'])
                .to_owned(),
        )
    };
    let mut added = Vec::new();
    if let Some(name) = field("topic.field") {
        match transform.chain.topic_source() {
            Some(source) => added.push((name, source)),
            None => insert_routed_topic(transform, &name)?,
        }
    }
    for variable in ["partition", "offset", "timestamp"] {
        let name = field(&format!("{variable}.field"));
        added.extend(name.map(|name| (name, Source::From(format!("${variable}")))));
    }
    match (field("static.field"), keys.any_text("static.value")) {
        (Some(name), Some(text)) => added.push((name, Source::Constant(text.value))),
        (Some(_), None) => return keys.fail("static.value", "is missing", "add the field's value"),
        (None, _) => {}
    }
    if !added.is_empty() {
        transform.push(Action::Add(added));
    }
    Some(())
}

/// One step for each topic.
fn insert_routed_topic(transform: &mut Transform<'_, '_>, field: &str) -> Option<()> {
    let (Condition::Always, Some(topics)) = (&transform.condition, transform.chain.routed_topics())
    else {
        return routers::refuse_after_router(&transform.keys, "topic.field");
    };
    let step = |(topic, name): &(String, String)| Step {
        action: Action::Add(vec![(field.to_owned(), Source::Constant(name.clone()))]),
        condition: Condition::tested(Map::of("topic", topic.clone()), false),
        span: transform.span(),
    };
    let steps: Vec<_> = topics.iter().map(step).collect();
    transform.chain.steps.extend(steps);
    Some(())
}

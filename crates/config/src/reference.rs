//! The manual's reference page, `docs/reference.md`: a table for each map of the pipeline file.

use crate::catalog::{KeyEntry, MapName, Values, catalog};
use crate::definition::WhenAbsent;
use crate::sink_kind::SinkKind;

const INTRODUCTION: &str = "\
# Reference

<!-- Generated from the key definitions. Change those, and run the tests with UPDATE_DOCS=1. -->

Every key of a pipeline file, which holds one [pipeline](#pipeline) or \
                            [several](#several-pipelines). Where a key takes a
list, one element may stand alone. [Configuration](configuration.md) says how values are written.
";

/// The page, in Markdown.
pub fn reference_page(sink_kinds: &[SinkKind]) -> String {
    let mut page = INTRODUCTION.to_owned();
    for map in catalog(sink_kinds) {
        page += &format!(
            "\n## {}\n\n| Key | Type | Default | Description |\n|---|---|---|---|\n",
            map.name.title
        );
        page.extend(map.keys.iter().map(row));
    }
    page
}

fn row(key: &KeyEntry) -> String {
    let cells = [
        code(key.name),
        type_name(&key.values),
        default(key.when_absent),
        key.description.to_owned(),
    ];
    format!(
        "| {} |\n",
        cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
    )
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn default(when_absent: WhenAbsent) -> String {
    match when_absent {
        WhenAbsent::Value("") => "empty".into(),
        WhenAbsent::Value(value) if value.trim() != value => code(&format!("{value:?}")),
        WhenAbsent::Value(value) => code(value),
        WhenAbsent::Described(words) => words.into(),
        WhenAbsent::Required { unless: None, .. } => "required".into(),
        WhenAbsent::Required {
            unless: Some(case), ..
        } => format!("required, unless {case}"),
    }
}

fn type_name(values: &Values) -> String {
    match values {
        Values::Text(what) => (*what).into(),
        Values::Flag => "`true`, `false`".into(),
        Values::Count { min, max } => format!("number, {min} to {max}"),
        Values::Size { min, max } => format!("size, {min} to {max}"),
        Values::Duration => "duration".into(),
        Values::Words(words) => words
            .iter()
            .map(|word| code(word))
            .collect::<Vec<_>>()
            .join(", "),
        Values::List(element) => format!("list of {}", inner_type_name(element)),
        Values::Map(value) => format!("map to {}", inner_type_name(value)),
        Values::Either(options) => options
            .iter()
            .map(type_name)
            .collect::<Vec<_>>()
            .join(" or "),
        Values::Keys(map) => link(map),
    }
}

fn inner_type_name(values: &Values) -> String {
    match values {
        Values::Either(_) => format!("({})", type_name(values)),
        _ => type_name(values),
    }
}

fn link(map: &MapName) -> String {
    let anchor = map
        .title
        .to_lowercase()
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && c != '-', "");
    format!("[{}](#{anchor})", map.title)
}

//! The pipeline file's JSON Schema, for editors.
//!
//! It must never mark a file that the reader accepts. So it allows text wherever a `${VARIABLE}`
//! may stand, and leaves bounds and conflicts between keys to the reader.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::catalog::{KeyEntry, MapEntry, ROOTS, Values, catalog};
use crate::definition::WhenAbsent;
use crate::item::WORD_SEPARATORS;
use crate::section::IGNORED_PREFIX;
use crate::sink_kind::SinkKind;

const VARIABLE: &str = "variable";

pub fn json_schema(sink_kinds: &[SinkKind]) -> Value {
    let mut definitions = Map::new();
    definitions.insert(
        VARIABLE.into(),
        json!({"type": "string", "pattern": r"\$\{"}),
    );
    for map in catalog(sink_kinds) {
        definitions.insert(map.name.id.clone(), map_schema(&map));
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An Offtake pipeline file",
        "anyOf": ROOTS.map(|root| link(root.id)),
        "definitions": definitions,
    })
}

fn link(id: &str) -> Value {
    json!({"$ref": format!("#/definitions/{id}")})
}

fn is_required(key: &KeyEntry) -> bool {
    matches!(key.when_absent, WhenAbsent::Required { unless: None, .. })
}

fn map_schema(map: &MapEntry) -> Value {
    let properties: Map<_, _> = map
        .keys
        .iter()
        .map(|key| (key.name.to_owned(), key_schema(key)))
        .collect();
    let required: Vec<_> = map
        .keys
        .iter()
        .filter(|key| is_required(key))
        .map(|key| key.name)
        .collect();
    json!({
        "title": map.name.title,
        "type": "object",
        "properties": properties,
        "patternProperties": {format!("^{IGNORED_PREFIX}"): {}, "^<<$": {}},
        "additionalProperties": false,
        "required": required,
    })
}

fn key_schema(key: &KeyEntry) -> Value {
    let mut options = alternatives(&key.values);
    // A key that is left empty counts as absent.
    if !is_required(key) {
        options.push(json!({"type": "null"}));
    }
    let mut schema = json!({"description": without_links(key.description), "anyOf": options});
    if let WhenAbsent::Value(default) = key.when_absent {
        schema["default"] = match key.values {
            Values::Flag | Values::Count { .. } => {
                default.parse().unwrap_or_else(|_| json!(default))
            }
            _ => json!(default),
        };
    }
    schema
}

/// Schemas of which a value must match one.
fn alternatives(values: &Values) -> Vec<Value> {
    match values {
        // To the reader, every scalar is text.
        Values::Text(_) => vec![json!({"type": ["string", "number", "boolean"]})],
        Values::Flag => vec![json!({"type": ["boolean", "string"]})],
        Values::Count { .. } => vec![json!({"type": ["integer", "string"]})],
        Values::Size { .. } => vec![json!({"type": ["string", "number"]})],
        Values::Duration => vec![json!({"type": "string"}), json!({"const": 0})],
        Values::Words(words) => {
            vec![
                json!({"enum": words}),
                json!({"type": "string", "pattern": any_spelling(words)}),
                link(VARIABLE),
            ]
        }
        Values::List(element) => {
            let mut options = alternatives(element);
            options.push(json!({"type": "array", "items": {"anyOf": options}}));
            options
        }
        Values::Map(value) => {
            vec![json!({"type": "object", "additionalProperties": {"anyOf": alternatives(value)}})]
        }
        Values::Either(options) => options.iter().flat_map(alternatives).collect(),
        Values::Keys(map) => vec![link(&map.id)],
    }
}

/// Matches the words in any case and with any separators, as the reader does. JSON Schema has no
/// flag for that.
fn any_spelling(words: &[&str]) -> String {
    let gap = format!("[{}]*", String::from_iter(WORD_SEPARATORS));
    let character = |c: char| {
        if c.is_ascii_alphabetic() {
            format!(
                "[{}{}]{gap}",
                c.to_ascii_lowercase(),
                c.to_ascii_uppercase()
            )
        } else {
            regex::escape(&c.to_string()) + &gap
        }
    };
    let spellings: Vec<String> = words
        .iter()
        .map(|word| {
            word.replace(WORD_SEPARATORS, "")
                .chars()
                .map(character)
                .collect()
        })
        .collect();
    format!("^{gap}({})$", spellings.join("|"))
}

/// The links lead to pages of the manual, which an editor does not have.
fn without_links(markdown: &str) -> String {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([^\]]*)\]\([^)]*\)").expect("the pattern is fixed"));
    LINK.replace_all(markdown, "$1").into_owned()
}

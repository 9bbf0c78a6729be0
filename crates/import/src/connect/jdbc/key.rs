//! Where a JDBC sink takes its primary key from.

use super::{Vendor, Writing};
use crate::connect::Connector;
use crate::connect::chain::{Key, KeyPart, Source, path_of};
use crate::connect::converters;
use crate::connect::settings::{Keys, shown};
use crate::connect::table_fields::TableFields;
use crate::document::{DocumentValue, Map};
use crate::span::Spanned;

const COORDINATES: [&str; 3] = ["__connect_topic", "__connect_partition", "__connect_offset"];

#[derive(Clone, Copy, PartialEq)]
pub enum KeyMode {
    None,
    Coordinates,
    RecordKey,
    /// A record's key that transforms have made from its value.
    ValueAsKey,
    Value,
    Headers,
}

pub struct PrimaryKey {
    pub mode: KeyMode,
    /// Under [`KeyMode::RecordKey`], none is all the fields of the records' keys.
    columns: Vec<(String, Filling)>,
    pub format: Option<Spanned<DocumentValue>>,
    /// Whether the value may have something else under the name of one of the key's own fields.
    outranks_value: bool,
}

/// Of a column of the key.
enum Filling {
    /// The field of its name.
    Value,
    /// The record's key, or its field of that name.
    Key,
    /// A copy of the field, under this name.
    Copy(String),
    Other(Source),
}

pub fn read(connector: &mut Connector<'_>, writing: &Writing) -> Option<PrimaryKey> {
    let keys = &connector.keys.clone();
    let (mode_key, fields_key) = match writing.vendor {
        Vendor::Debezium => ("primary.key.mode", "primary.key.fields"),
        _ => ("pk.mode", "pk.fields"),
    };
    let modes = [
        ("none", KeyMode::None),
        ("kafka", KeyMode::Coordinates),
        ("record_key", KeyMode::RecordKey),
        ("record_value", KeyMode::Value),
        ("record_header", KeyMode::Headers),
    ];
    let (mode, names) = (keys.word(mode_key, &modes), keys.list(fields_key));
    if writing.deletes && mode != KeyMode::RecordKey {
        keys.fail::<()>(
            "delete.enabled",
            "needs the record's key",
            &format!("set `{mode_key}` to `record_key`"),
        );
    }
    let columns = match mode {
        KeyMode::None if writing.mode != "insert" => {
            return keys.fail(
                "insert.mode",
                "needs a primary key",
                &format!("set `{mode_key}`"),
            );
        }
        KeyMode::None => Vec::new(),
        KeyMode::RecordKey => return from_record_key(connector, names, fields_key),
        KeyMode::Coordinates => coordinates(connector, names, mode_key, fields_key)?,
        KeyMode::Value | KeyMode::Headers if names.is_empty() => {
            return keys.fail(
                fields_key,
                "is missing, so each record would decide the key's columns",
                "name them",
            );
        }
        KeyMode::Headers if !connector.chain.headers.is_empty() => {
            return keys.fail(
                mode_key,
                "reads headers that a transform changes",
                "take the key from the value",
            );
        }
        KeyMode::Headers => {
            let header = |name: &String| Filling::Other(Source::From(format!("$headers.{name}")));
            names
                .iter()
                .map(|name| (name.clone(), header(name)))
                .collect()
        }
        KeyMode::Value | KeyMode::ValueAsKey => names
            .into_iter()
            .map(|name| (name, Filling::Value))
            .collect(),
    };
    Some(PrimaryKey {
        mode,
        columns,
        format: None,
        outranks_value: false,
    })
}

fn coordinates(
    connector: &Connector<'_>,
    mut names: Vec<String>,
    mode_key: &str,
    fields_key: &str,
) -> Option<Vec<(String, Filling)>> {
    let keys = &connector.keys;
    // Debezium's sink has no other names for them.
    if names.is_empty() || fields_key != "pk.fields" {
        names = COORDINATES.map(str::to_owned).into();
    }
    if names.len() != COORDINATES.len() {
        return keys.fail(
            fields_key,
            "needs three names",
            "name the columns of the topic, the partition and the offset",
        );
    }
    let Some(topic) = connector.chain.topic_source() else {
        return keys.fail(
            mode_key,
            "stores a topic that a router has changed",
            "split the connector by topic",
        );
    };
    let sources = [
        topic,
        Source::From("$partition".into()),
        Source::From("$offset".into()),
    ];
    Some(names.into_iter().zip(sources.map(Filling::Other)).collect())
}

fn from_record_key(
    connector: &mut Connector<'_>,
    names: Vec<String>,
    fields_key: &str,
) -> Option<PrimaryKey> {
    let keys = &connector.keys.clone();
    let parts = key_parts(keys, connector.chain.key.clone(), &names, fields_key)?;
    let is_from_value = parts
        .iter()
        .any(|(_, part)| matches!(part, KeyPart::Field(..)));
    let mut columns: Vec<_> = names
        .into_iter()
        .filter(|_| parts.is_empty())
        .map(|name| (name, Filling::Key))
        .collect();
    for (name, part) in parts {
        let filling = match part {
            // Unlike `$key`, this gives a new column the key's type.
            KeyPart::Variable(variable) if variable == "$key" => Filling::Key,
            KeyPart::Variable(variable) => Filling::Other(Source::From(variable)),
            KeyPart::Field(field, position) => {
                match connector
                    .chain
                    .preserve(&field, position, keys.span_of(fields_key))
                {
                    Some(found) if found == name => Filling::Value,
                    Some(found) if found == field => Filling::Other(Source::From(path_of(&field))),
                    Some(copy) => Filling::Copy(copy),
                    None => {
                        return keys.fail(
                            "transforms",
                            "takes the value apart after `ValueToKey`",
                            "put `ValueToKey` last",
                        );
                    }
                }
            }
        };
        columns.push((name, filling));
    }
    if is_from_value {
        return Some(PrimaryKey {
            mode: KeyMode::ValueAsKey,
            columns,
            format: None,
            outranks_value: false,
        });
    }
    let converter = converters::read(keys, &connector.worker, "key")?;
    if !converter.has_fields() && columns.len() != 1 {
        return keys.fail(
            fields_key,
            "has to name one column, since the key has no fields",
            "name it",
        );
    }
    Some(PrimaryKey {
        mode: KeyMode::RecordKey,
        outranks_value: columns.is_empty() && connector.chain.may_replace_fields(),
        columns,
        format: Some(converter.format()),
    })
}

/// Each column with its part of the key, or none if no transform has changed that.
fn key_parts(
    keys: &Keys<'_>,
    key: Key,
    names: &[String],
    fields_key: &str,
) -> Option<Vec<(String, KeyPart)>> {
    match (key, names) {
        (Key::Unchanged, _) => Some(Vec::new()),
        (Key::Renamed(_, transform), []) => keys.reporter.fail(
            transform.span,
            format!(
                "the transform {} changes a key whose fields are not named",
                shown(&transform.value)
            ),
            format!("list their new names in `{fields_key}`"),
        ),
        (Key::Renamed(renames, _), _) => {
            let part = |name: &String| (name.clone(), KeyPart::of_own_key(name, &renames));
            Some(names.iter().map(part).collect())
        }
        (Key::Single(part), [name]) => Some(vec![(name.clone(), part)]),
        (Key::Single(_), _) => keys.fail(
            fields_key,
            "has to name one column, since the key has no fields",
            "name it",
        ),
        (Key::Fields(fields), []) if !fields.is_empty() => Some(fields),
        (Key::Fields(_), []) => keys.fail("transforms", "leaves the key no field", "keep one"),
        (Key::Fields(fields), _) => {
            let part = |name: &String| {
                let found = fields.iter().find(|(field, _)| field == name).cloned();
                found.or_else(|| {
                    keys.fail(
                        fields_key,
                        &format!("has {}, which the key lacks", shown(name)),
                        "remove it",
                    )
                })
            };
            names.iter().map(part).collect()
        }
        (Key::Unknown(transform), _) => keys.reporter.fail(
            transform.span,
            format!(
                "the transform {} changes the primary key in a way that is not supported",
                shown(&transform.value)
            ),
            "change the value's field, and make the key from it with `ValueToKey`",
        ),
    }
}

impl PrimaryKey {
    /// The columns that the value's fields of their names fill.
    pub fn in_value(&self) -> Vec<String> {
        let columns = self.columns.iter();
        let own = columns.filter(|(_, filling)| matches!(filling, Filling::Value));
        own.map(|(name, _)| name.clone()).collect()
    }

    /// No list of fields keeps a column of the key from being filled.
    pub fn fill(&self, fields: &mut TableFields) {
        for (name, filling) in &self.columns {
            match filling {
                Filling::Value if fields.stores(name) => {}
                Filling::Value => fields.add(name, Source::From(path_of(name))),
                // The record's key fills what the value lacks.
                Filling::Key => fields.drop(std::slice::from_ref(name)),
                Filling::Copy(copy) => {
                    fields.drop(&[copy.clone(), name.clone()]);
                    fields.add(name, Source::From(path_of(copy)));
                }
                Filling::Other(source) => fields.add(name, source.clone()),
            }
        }
    }

    /// `spelt` gives a column's name.
    pub fn keys(&self, mode: &str, spelt: impl Fn(&str) -> String) -> Map {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| spelt(name)).collect();
        let keys = match (mode, names.is_empty()) {
            ("insert", true) if self.mode == KeyMode::RecordKey => Map::of("primary_key", "$key"),
            (_, true) => Map::default(),
            ("insert", false) => Map::of("primary_key", names),
            (_, false) => Map::of("key", names),
        };
        keys.with_some("prefer_key", self.outranks_value.then_some(true))
    }
}

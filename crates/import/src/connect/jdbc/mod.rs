//! The JDBC sinks of Confluent, Aiven and Debezium.

mod connection;
mod key;
mod table_name;

use std::collections::BTreeMap;

use offtake_core::{TopicName, UnwrappedDelete};

use self::key::{KeyMode, PrimaryKey};
use self::table_name::TableName;
use super::Connector;
use super::chain::{Action, Chain, Unwrap};
use super::settings::Keys;
use super::table_fields::TableFields;
use crate::document::Map;

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Confluent,
    Aiven,
    Debezium,
}

/// What the sink does with rows.
struct Writing {
    vendor: Vendor,
    mode: &'static str,
    deletes: bool,
}

pub fn sink(connector: &mut Connector<'_>, vendor: Vendor) -> Option<Map> {
    let keys = &connector.keys.clone();
    let connection = connection::read(keys);
    let writing = Writing::read(keys, vendor);
    let key = key::read(connector, &writing);
    let has_fields = connector
        .values
        .as_ref()
        .is_none_or(|values| values.has_fields());
    let chain = &mut connector.chain;
    if !has_fields
        && !chain
            .steps
            .iter()
            .any(|step| matches!(step.action, Action::Reshape(_)))
    {
        let remedy = "use a converter with a schema, or `HoistField$Value`";
        keys.fail::<()>(
            "value.converter",
            "gives no fields for the table's columns",
            remedy,
        );
    }
    let name = table_name::read(keys, &writing, chain);
    let (connection, key, name) = (connection?, key?, name?);

    // The table's name is made from fields, which its own keys would not give it.
    let without_steps =
        TableFields::of_steps(&chain.steps).filter(|_| name.helper_fields.is_empty());
    if without_steps.is_some() {
        chain.steps.clear();
    }
    let mut fields = without_steps.unwrap_or_default();
    fields.drop(&name.helper_fields);
    let cdc = writing
        .cdc(keys, &fields, chain, &name)
        .filter(|_| has_fields);
    let on_tombstone = writing.on_tombstone(&key, fields.unwrap.as_ref());
    let by_topic = apply_field_lists(keys, vendor, chain, &key.in_value(), &mut fields)?;
    let field_keys = |mut fields: TableFields| {
        key.fill(&mut fields);
        if fields.is_without_fields() {
            let list = keys.either(["field.include.list", "fields.whitelist"]);
            return keys.fail(list, "leaves no field of the value", "name one more");
        }
        Some(fields.into_keys(|column| name.spelt(column)))
    };
    let mut overrides: BTreeMap<_, _> = name
        .by_topic
        .iter()
        .map(|(topic, table)| (topic.clone(), Map::of("table", table.clone())))
        .collect();
    for (topic, fields) in by_topic {
        let table = overrides.remove(&topic).unwrap_or_default();
        overrides.insert(topic, table.and(field_keys(fields)?));
    }
    let sink = connection
        .and(name.keys.clone())
        .with("mode", writing.mode)
        .and(key.keys(writing.mode, |column| name.spelt(column)))
        .with_some("cdc", cdc)
        .and(field_keys(fields)?)
        .and(schema_keys(keys, vendor))
        .with_some("on_tombstone", on_tombstone)
        .with_some("overrides", super::chain::map_of(overrides).non_empty());
    Some(
        Map::default()
            .with_some("key_format", key.format)
            .with("sink", sink),
    )
}

impl Writing {
    fn read(keys: &Keys<'_>, vendor: Vendor) -> Self {
        let modes = [
            ("insert", "insert"),
            ("upsert", "upsert"),
            ("update", "update"),
            ("multi", "insert"),
        ];
        let mut mode = keys.word("insert.mode", &modes);
        let deletes = keys.flag("delete.enabled", false);
        if deletes && mode == "insert" {
            keys.warn(
                "delete.enabled",
                "needs `mode: upsert` here, so a key that comes twice updates its row",
                "set `insert.mode` to `upsert`",
            );
            mode = "upsert";
        }
        Self {
            vendor,
            mode,
            deletes,
        }
    }

    /// Debezium's sink takes change events as they come, and the others after they are unwrapped.
    fn cdc(
        &self,
        keys: &Keys<'_>,
        fields: &TableFields,
        chain: &Chain,
        name: &TableName,
    ) -> Option<Map> {
        let truncates = self.vendor == Vendor::Debezium && keys.flag("truncate.enabled", false);
        let cdc = Map::of("kind", "debezium");
        let (deletes, truncates) = match &fields.unwrap {
            _ if name.unwraps && truncates => {
                let why = "cannot go with a table's name that `${source.*}` or a time is part of";
                return keys.fail("truncate.enabled", why, "name the tables by `${topic}`");
            }
            _ if name.unwraps => return self.deletes.then(|| cdc.with("flattened", true)),
            Some(unwrap) => (
                self.deletes && unwrap.deletes == UnwrappedDelete::Tombstone,
                false,
            ),
            None if self.vendor == Vendor::Debezium && !chain.has_unwrap() => {
                (self.deletes, truncates)
            }
            None => return None,
        };
        let cdc = cdc
            .with("plain_records", true)
            .with_some("deletes", (!deletes).then_some("skip"));
        Some(cdc.with("truncate", if truncates { "apply" } else { "skip" }))
    }

    /// `None` is the mode's default. `unwrap` is the one that `cdc` stands in for.
    fn on_tombstone(&self, key: &PrimaryKey, unwrap: Option<&Unwrap>) -> Option<&'static str> {
        let handling = match unwrap {
            Some(unwrap) if !unwrap.keeps_tombstones => "skip",
            // The record's own key is not the one that the table has.
            _ if key.mode == KeyMode::ValueAsKey => "reject",
            _ if self.deletes => "delete",
            _ if self.vendor == Vendor::Debezium => "skip",
            _ => "reject",
        };
        let default = if self.mode == "insert" {
            "skip"
        } else {
            "delete"
        };
        Some(handling).filter(|&handling| handling != default)
    }
}

fn schema_keys(keys: &Keys<'_>, vendor: Vendor) -> Map {
    let (creates, evolves) = match vendor {
        Vendor::Debezium => {
            let is_basic = keys.word("schema.evolution", &[("none", false), ("basic", true)]);
            (is_basic, is_basic)
        }
        _ => (
            keys.flag("auto.create", false),
            keys.flag("auto.evolve", false),
        ),
    };
    Map::default()
        .with_some("create", (!creates).then_some(false))
        .with_some("evolve", evolves.then_some(true))
        .with("on_unknown_field", "reject")
        // These two know only Connect's own times, and keep Debezium's as numbers.
        .with_some(
            "times_as_counts",
            (vendor != Vendor::Debezium).then_some(true),
        )
}

/// Returns the fields of those topics that an entry such as `orders:note` names. The lists do not
/// apply to `key_fields`.
fn apply_field_lists(
    keys: &Keys<'_>,
    vendor: Vendor,
    chain: &Chain,
    key_fields: &[String],
    fields: &mut TableFields,
) -> Option<BTreeMap<String, TableFields>> {
    let (included, excluded) = match vendor {
        Vendor::Debezium => (
            keys.list("field.include.list"),
            keys.list("field.exclude.list"),
        ),
        _ => (keys.list("fields.whitelist"), Vec::new()),
    };
    let names_for = |list: &[String], topic: &str| -> Vec<String> {
        let name = |entry: &String| match entry.split_once(':') {
            Some((only, name)) => (only == topic).then(|| name.to_owned()),
            None => Some(entry.clone()),
        };
        list.iter().filter_map(name).collect()
    };
    let without_key = |mut names: Vec<String>| {
        names.retain(|name| !key_fields.contains(name));
        names
    };
    let apply = |mut fields: TableFields, topic: &str| {
        match names_for(&included, topic) {
            names if names.is_empty() => {}
            names => fields.keep(&[&without_key(names), key_fields].concat()),
        }
        fields.drop(&without_key(names_for(&excluded, topic)));
        fields
    };
    let mut by_topic = BTreeMap::new();
    for (routed, _) in included
        .iter()
        .chain(&excluded)
        .filter_map(|entry| entry.split_once(':'))
    {
        let Some(topics) = chain.topics_matching(&TopicName::Exact(routed.to_owned())) else {
            let list = keys.either(["field.include.list", "field.exclude.list"]);
            return keys.fail(
                list,
                "names a topic that a router has made",
                "list the connector's `topics`",
            );
        };
        by_topic.extend(
            topics
                .into_iter()
                .map(|topic| (topic, apply(fields.clone(), routed))),
        );
    }
    *fields = apply(fields.clone(), "");
    Some(by_topic)
}

//! The `properties` of a Kafka client, under librdkafka's names or Java's.

use std::collections::BTreeMap;

use offtake_core::{InvalidSetting, Secret};

use crate::item::Item;

/// A property under the name that Offtake uses.
pub struct Property<'a> {
    pub name: String,
    pub value: Secret,
    /// The entry that it came from. One of Java's may give several.
    pub item: Item<'a>,
}

impl Property<'_> {
    pub fn reject(&self, why: &InvalidSetting) {
        reject(&self.item, why);
    }
}

fn reject(item: &Item<'_>, why: &InvalidSetting) {
    let remedy = why
        .remedy
        .as_deref()
        .unwrap_or("librdkafka's CONFIGURATION.md lists its properties and their values");
    item.error(&why.problem, remedy);
}

pub fn read_properties<'a>(map: &Item<'a>) -> Option<Vec<Property<'a>>> {
    let entries = map.entries()?;
    let text = |(name, item): &(&str, Item<'_>)| Some(((*name).to_owned(), item.any_text()?));
    let written: BTreeMap<_, _> = entries.iter().filter_map(text).collect();
    let mut properties = Vec::new();
    for (name, item) in entries
        .iter()
        .filter(|(name, _)| written.contains_key(*name))
    {
        match offtake_kafka::translate_property(name, &written) {
            Ok(translated) => properties.extend(translated.into_iter().map(|it| placed(item, it))),
            Err(why) => reject(item, &why),
        }
    }
    Some(properties)
}

/// A certificate's or key's path starts at the file's folder, like any other.
fn placed<'a>(item: &Item<'a>, (name, mut value): (String, String)) -> Property<'a> {
    if offtake_kafka::names_a_file(&name, &value) {
        value = item.file(&value).to_string_lossy().into_owned();
    }
    Property {
        name,
        value: Secret(value),
        item: item.clone(),
    }
}

//! Whether a truncate has a place in the order of its table's changes.

use std::collections::HashMap;

use offtake_core::{Partition, TopicSelection};

use super::{Routes, name_for};
use crate::name::Name;
use crate::settings::{TargetSettings, targets_of};

/// By route, why a truncate would have no place in the order of the table's changes.
/// `partitions` are all that the pipeline reads, each once.
pub fn truncate_blockers<'p>(
    targets: &[TargetSettings],
    topics: &TopicSelection,
    partitions: impl Iterator<Item = &'p Partition>,
    routes: &Routes,
    is_replaying: bool,
) -> Vec<Option<&'static str>> {
    let mut cdc = targets
        .iter()
        .filter_map(|target| target.rows.decoding.debezium.as_ref());
    if !cdc.any(|settings| settings.applies_truncates) {
        return vec![None; routes.routes.len()];
    }
    // By a table's name, in the case that SQL may fold it to: the schema of each partition that
    // feeds it, and whether that partition's topic is read whole.
    let mut feeds = HashMap::<_, Vec<_>>::new();
    for Partition { topic, .. } in partitions {
        for (_, settings) in targets_of(targets, topic) {
            let Name { schema, table } = name_for(settings, topics, topic);
            let feed = (schema, topics.has_whole_topic(topic));
            feeds.entry(table.to_lowercase()).or_default().push(feed);
        }
    }
    let truncate_blocker = |name: &Name| {
        // A name without a schema may mean any.
        let may_be_same = |(schema, _): &&(Option<String>, bool)| {
            let both = schema.as_ref().zip(name.schema.as_ref());
            both.is_none_or(|(one, other)| one.to_lowercase() == other.to_lowercase())
        };
        let same = feeds
            .get(&name.table.to_lowercase())
            .into_iter()
            .flatten()
            .filter(may_be_same);
        match same.collect::<Vec<_>>()[..] {
            _ if is_replaying => Some("later changes have landed since"),
            [(_, true)] => None,
            _ => Some("its table's changes may come from several partitions"),
        }
    };
    routes
        .routes
        .iter()
        .map(|route| truncate_blocker(&route.name))
        .collect()
}

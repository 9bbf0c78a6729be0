//! A copy of the list of topics, so that a group can be assigned without touching the broker's own.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

pub(crate) type TopicId = u128;
pub(crate) type PartitionId = (TopicId, i32);
pub(crate) type Partitions = BTreeSet<PartitionId>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicMetadata {
    pub name: String,
    pub partitions: i32,
}

/// The broker's topics at one moment.
#[derive(Debug)]
pub(crate) struct TopicCatalog {
    pub revision: u64,
    topics_by_id: HashMap<TopicId, TopicMetadata>,
    ids: HashMap<String, TopicId>,
}

impl TopicCatalog {
    pub fn new(revision: u64, topics: impl IntoIterator<Item = (TopicId, TopicMetadata)>) -> Self {
        let topics_by_id: HashMap<_, _> = topics.into_iter().collect();
        let ids = topics_by_id
            .iter()
            .map(|(id, topic_metadata)| (topic_metadata.name.clone(), *id))
            .collect();
        Self {
            revision,
            topics_by_id,
            ids,
        }
    }

    pub(super) fn topic(&self, id: &TopicId) -> Option<&TopicMetadata> {
        self.topics_by_id.get(id)
    }

    pub(super) fn partition(&self, topic: &str, index: i32) -> Option<PartitionId> {
        let id = self.ids.get(topic)?;
        (0..self.topics_by_id.get(id)?.partitions)
            .contains(&index)
            .then_some((*id, index))
    }

    /// A regular expression was checked when its member sent it.
    fn matching(&self, pattern: &str) -> Vec<TopicId> {
        let Ok(regex) = crate::pattern::compile(pattern) else {
            return Vec::new();
        };
        self.ids
            .iter()
            .filter(|(name, _)| regex.is_match(name))
            .map(|(_, id)| *id)
            .collect()
    }
}

/// Looks subscriptions up, and each regular expression only once.
pub(super) struct SubscriptionResolver<'a> {
    catalog: &'a TopicCatalog,
    matches: HashMap<String, Vec<TopicId>>,
}

impl<'a> SubscriptionResolver<'a> {
    pub fn new(catalog: &'a TopicCatalog) -> Self {
        Self {
            catalog,
            matches: HashMap::from([(String::new(), Vec::new())]),
        }
    }

    pub fn topics(&mut self, names: &BTreeSet<String>, regex: &str) -> BTreeSet<TopicId> {
        let named = names.iter().filter_map(|name| self.catalog.ids.get(name));
        let matches = self.matches.entry(regex.to_owned());
        let matched = matches.or_insert_with_key(|pattern| self.catalog.matching(pattern));
        named.chain(matched.iter()).copied().collect()
    }
}

//! Which topics a member's names and regular expression stand for, as topics come and go.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::member::Profile;
use super::{ConsumerGroup, PartitionId, TopicId};
use crate::failure::{Code, Failure};

const MAX_NAMES_BYTES: usize = 1 << 20;
/// Each is matched against all topics, under the coordinator's lock, whenever a topic changes.
const MAX_REGEXES_PER_GROUP: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicShape {
    pub name: String,
    pub partitions: i32,
}

/// The broker's topics at one moment.
#[derive(Debug)]
pub(crate) struct Catalog {
    pub revision: u64,
    shapes: HashMap<TopicId, TopicShape>,
    ids: HashMap<String, TopicId>,
}

impl Catalog {
    pub fn new(revision: u64, topics: impl IntoIterator<Item = (TopicId, TopicShape)>) -> Self {
        let shapes: HashMap<_, _> = topics.into_iter().collect();
        let ids = shapes.iter().map(|(id, shape)| (shape.name.clone(), *id)).collect();
        Self { revision, shapes, ids }
    }

    pub(super) fn partition(&self, topic: &str, index: i32) -> Option<PartitionId> {
        let id = self.ids.get(topic)?;
        (0..self.shapes.get(id)?.partitions).contains(&index).then_some((*id, index))
    }

    /// A regular expression was checked when its member sent it.
    fn matching(&self, pattern: &str) -> Vec<TopicId> {
        let Ok(regex) = crate::pattern::compile(pattern) else {
            return Vec::new();
        };
        self.ids.iter().filter(|(name, _)| regex.is_match(name)).map(|(_, id)| *id).collect()
    }
}

/// Looks subscriptions up, and each regular expression only once.
struct Resolver<'a> {
    catalog: &'a Catalog,
    matches: HashMap<String, Vec<TopicId>>,
}

impl<'a> Resolver<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, matches: HashMap::from([(String::new(), Vec::new())]) }
    }

    fn topics(&mut self, profile: &Profile) -> BTreeSet<TopicId> {
        let named = profile.topic_names.iter().filter_map(|name| self.catalog.ids.get(name));
        let matches = self.matches.entry(profile.topic_regex.clone());
        let matched = matches.or_insert_with_key(|pattern| self.catalog.matching(pattern));
        named.chain(matched.iter()).copied().collect()
    }
}

impl ConsumerGroup {
    pub fn subscribed_topics(&self, catalog: &Catalog) -> HashSet<String> {
        let mut resolver = Resolver::new(catalog);
        let ids: HashSet<_> = self.members.values().flat_map(|member| resolver.topics(&member.profile)).collect();
        ids.iter().filter_map(|id| catalog.shapes.get(id)).map(|shape| shape.name.clone()).collect()
    }

    /// Checks that the group can take `profile` in the place of the member `seat`.
    pub(super) fn check_subscription(&self, seat: &str, profile: &Profile) -> Result<(), Failure> {
        if profile.topic_names.iter().map(String::len).sum::<usize>() > MAX_NAMES_BYTES {
            let problem = format!("the subscribed names have over {MAX_NAMES_BYTES} bytes; use a regular expression");
            return Err(Failure::new(Code::InvalidRequest, problem));
        }
        let others = self.members.iter().filter(|(id, _)| *id != seat).map(|(_, other)| &other.profile);
        let regexes = others.chain([profile]).map(|profile| &profile.topic_regex).filter(|regex| !regex.is_empty());
        if regexes.collect::<HashSet<_>>().len() > MAX_REGEXES_PER_GROUP {
            let problem =
                format!("a group has at most {MAX_REGEXES_PER_GROUP} different regular expressions; use another group");
            return Err(Failure::new(Code::InvalidRegularExpression, problem));
        }
        Ok(())
    }

    /// Looks the subscriptions up again if they or the topics have changed, and calls for new targets if need be.
    pub(super) fn follow_topics(&mut self, catalog: &Catalog) {
        if self.resolved_at == Some(catalog.revision) {
            return;
        }
        self.resolved_at = Some(catalog.revision);
        let mut resolver = Resolver::new(catalog);
        self.members.values_mut().for_each(|member| member.topics = resolver.topics(&member.profile));
        if !self.needs_assigning() && self.subscribed_shapes(catalog) != self.plan.topics {
            self.raise_epoch();
        }
    }

    pub(super) fn subscribed_shapes(&self, catalog: &Catalog) -> BTreeMap<TopicId, TopicShape> {
        let ids: HashSet<_> = self.members.values().flat_map(|member| &member.topics).collect();
        ids.into_iter().filter_map(|id| Some((*id, catalog.shapes.get(id)?.clone()))).collect()
    }
}

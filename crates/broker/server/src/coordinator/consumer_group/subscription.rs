//! Which topics a member's names and regular expression stand for, as topics come and go.

use std::collections::{BTreeMap, HashSet};

use super::ConsumerGroup;
use super::catalog::{Catalog, Resolver, TopicId, TopicShape};
use super::member::Profile;
use crate::failure::{Code, Failure};

const MAX_NAMES_BYTES: usize = 1 << 20;
/// Each is matched against all topics, under the coordinator's lock, whenever a topic changes.
const MAX_REGEXES_PER_GROUP: usize = 64;

impl ConsumerGroup {
    pub fn subscribed_topics(&self, catalog: &Catalog) -> HashSet<String> {
        let mut resolver = Resolver::new(catalog);
        let ids: HashSet<_> = self
            .members
            .values()
            .flat_map(|member| resolver.topics(&member.profile.topic_names, &member.profile.topic_regex))
            .collect();
        ids.iter().filter_map(|id| catalog.topic(id)).map(|shape| shape.name.clone()).collect()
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
        self.members.values_mut().for_each(|member| {
            member.topics = resolver.topics(&member.profile.topic_names, &member.profile.topic_regex)
        });
        if !self.needs_assigning() && self.subscribed_shapes(catalog) != self.plan.topics {
            self.raise_epoch();
        }
    }

    pub(super) fn subscribed_shapes(&self, catalog: &Catalog) -> BTreeMap<TopicId, TopicShape> {
        let ids: HashSet<_> = self.members.values().flat_map(|member| &member.topics).collect();
        ids.into_iter().filter_map(|id| Some((*id, catalog.topic(id)?.clone()))).collect()
    }
}

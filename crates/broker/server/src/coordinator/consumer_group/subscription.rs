//! Which topics a member's names and regular expression stand for, as topics come and go.

use std::collections::{BTreeMap, HashSet};

use super::ConsumerGroup;
use super::catalog::{SubscriptionResolver, TopicCatalog, TopicId, TopicMetadata};
use super::member::MemberMetadata;
use crate::api_error::{ApiError, ErrorCode};

const MAX_NAMES_BYTES: usize = 1 << 20;
/// Each is matched against all topics, under the coordinator's lock, whenever a topic changes.
const MAX_REGEXES_PER_GROUP: usize = 64;

impl ConsumerGroup {
    pub fn subscribed_topics(&self, catalog: &TopicCatalog) -> HashSet<String> {
        let mut resolver = SubscriptionResolver::new(catalog);
        let ids: HashSet<_> = self
            .members
            .values()
            .flat_map(|member| {
                resolver.topics(&member.metadata.topic_names, &member.metadata.topic_regex)
            })
            .collect();
        ids.iter()
            .filter_map(|id| catalog.topic(id))
            .map(|topic_metadata| topic_metadata.name.clone())
            .collect()
    }

    /// Checks that the group can take `metadata` in the place of the member `replaced_id`.
    pub(super) fn check_subscription(
        &self,
        replaced_id: &str,
        metadata: &MemberMetadata,
    ) -> Result<(), ApiError> {
        if metadata.topic_names.iter().map(String::len).sum::<usize>() > MAX_NAMES_BYTES {
            let problem = format!(
                "the subscribed names have over {MAX_NAMES_BYTES} bytes; use a regular expression"
            );
            return Err(ApiError::new(ErrorCode::InvalidRequest, problem));
        }
        let others = self
            .members
            .iter()
            .filter(|(id, _)| *id != replaced_id)
            .map(|(_, other)| &other.metadata);
        let regexes = others
            .chain([metadata])
            .map(|metadata| &metadata.topic_regex)
            .filter(|regex| !regex.is_empty());
        if regexes.collect::<HashSet<_>>().len() > MAX_REGEXES_PER_GROUP {
            let problem = format!(
                "a group has at most {MAX_REGEXES_PER_GROUP} different regular expressions; use \
                 another group"
            );
            return Err(ApiError::new(ErrorCode::InvalidRegularExpression, problem));
        }
        Ok(())
    }

    /// Looks the subscriptions up again if they or the topics have changed, and calls for new
    /// targets if need be.
    pub(super) fn follow_topics(&mut self, catalog: &TopicCatalog) {
        if self.resolved_at == Some(catalog.revision) {
            return;
        }
        self.resolved_at = Some(catalog.revision);
        let mut resolver = SubscriptionResolver::new(catalog);
        for member in self.members.values_mut() {
            member.topics =
                resolver.topics(&member.metadata.topic_names, &member.metadata.topic_regex);
        }
        if !self.needs_assigning()
            && self.subscribed_topic_metadata(catalog) != self.metadata.topics
        {
            self.raise_epoch();
        }
    }

    pub(super) fn subscribed_topic_metadata(
        &self,
        catalog: &TopicCatalog,
    ) -> BTreeMap<TopicId, TopicMetadata> {
        let ids: HashSet<_> = self
            .members
            .values()
            .flat_map(|member| &member.topics)
            .collect();
        ids.into_iter()
            .filter_map(|id| Some((*id, catalog.topic(id)?.clone())))
            .collect()
    }
}

//! DeleteTopics: by name, or from version 6 by id.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DeleteTopicsRequest>(
    1..=6,
    &[
        Since(6, &Structs(&[Text, Fixed(16)])),
        Until(5, &Texts),
        Fixed(4),
    ],
);

impl RequestHandler for DeleteTopicsRequest {
    fn handle(self, context: &RequestContext) -> DeleteTopicsResponse {
        let topics = &context.broker.topics;
        let named = self
            .topic_names
            .into_iter()
            .map(|name| DeleteTopicState::default().with_name(Some(name)));
        let results = named.chain(self.topics).map(|wanted| {
            let found = wanted.name.as_ref().map_or_else(
                || topics.get_by_id(wanted.topic_id),
                |name| topics.get(name),
            );
            let (name, id) = found
                .as_ref()
                .map_or((wanted.name, wanted.topic_id), |topic| {
                    (Some(text(&topic.name)), topic.id)
                });
            let result = found
                .map_err(ApiError::from)
                .and_then(|topic| topics.delete(&topic));
            DeletableTopicResult::default()
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(result.error_code())
                .with_error_message(result.error_message())
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}

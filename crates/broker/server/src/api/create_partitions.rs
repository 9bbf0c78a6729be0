//! CreatePartitions: a topic can grow, and never shrink.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::create_topics::check_replicas;
use super::prelude::*;
use crate::topics::TopicDefinition;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<CreatePartitionsRequest>(
    0..=3,
    &[Structs(&[Text, Fixed(4), Structs(&[Int32s])]), Fixed(5)],
);

impl RequestHandler for CreatePartitionsRequest {
    fn handle(self, context: &RequestContext) -> CreatePartitionsResponse {
        let results = self.topics.into_iter().map(|topic| {
            let result =
                context
                    .broker
                    .topics
                    .alter(&topic.name, self.validate_only, |definition| {
                        grow(definition, &topic)
                    });
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(result.error_code())
                .with_error_message(result.error_message())
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

fn grow(definition: &mut TopicDefinition, wanted: &CreatePartitionsTopic) -> Result<(), ApiError> {
    if wanted.count <= definition.partitions {
        return Err(ApiError::new(
            ErrorCode::InvalidPartitions,
            format!(
                "the topic has {} partitions; ask for more than that",
                definition.partitions
            ),
        ));
    }
    for assigned in wanted.assignments.iter().flatten() {
        check_replicas(&assigned.broker_ids)?;
    }
    definition.partitions = wanted.count;
    Ok(())
}

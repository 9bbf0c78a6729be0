//! CreatePartitions: a topic can grow, and never shrink.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::create_topics::check_replicas;
use super::prelude::*;
use crate::topics::Shape;

pub(super) const ROUTE: Route =
    Route::new::<CreatePartitionsRequest>(0..=3, &[Structs(&[Text, Fixed(4), Structs(&[Int32s])]), Fixed(5)]);

impl Handle for CreatePartitionsRequest {
    fn handle(self, call: &Call) -> CreatePartitionsResponse {
        let results = self.topics.into_iter().map(|topic| {
            let outcome = call.broker.topics.alter(&topic.name, self.validate_only, |shape| grow(shape, &topic));
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message())
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

fn grow(shape: &mut Shape, wanted: &CreatePartitionsTopic) -> Result<(), Failure> {
    if wanted.count <= shape.partitions {
        return Err(Failure::new(
            Code::InvalidPartitions,
            format!("the topic has {} partitions; ask for more than that", shape.partitions),
        ));
    }
    for assigned in wanted.assignments.iter().flatten() {
        check_replicas(&assigned.broker_ids)?;
    }
    shape.partitions = wanted.count;
    Ok(())
}

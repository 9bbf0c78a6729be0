//! AddPartitionsToTxn: all of the partitions, or none.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::prelude::*;
use crate::broker::Broker;
use crate::coordinator::Producer;

pub(super) const ROUTE: Route =
    Route::new::<AddPartitionsToTxnRequest>(0..=3, &[Text, Fixed(10), Structs(&[Text, Int32s])]);

impl Handle for AddPartitionsToTxnRequest {
    fn handle(self, call: &Call) -> AddPartitionsToTxnResponse {
        let Call { broker, .. } = call;
        let producer = Producer { id: *self.v3_and_below_producer_id, epoch: self.v3_and_below_producer_epoch };
        let wanted = self
            .v3_and_below_topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.as_str(), *index)));
        let outcome = if wanted.clone().all(|(topic, index)| check_target(broker, topic, index).is_ok()) {
            let partitions = wanted.map(|(topic, index)| (topic.to_owned(), index)).collect();
            broker
                .coordinator
                .run(|state| state.add_partitions(&self.v3_and_below_transactional_id, producer, partitions))
        } else {
            Err(Code::OperationNotAttempted)
        };
        let outcome = call.with_known_fencing(2, outcome);
        let topics = self.v3_and_below_topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|index| {
                let outcome = check_target(broker, &topic.name, *index).and(outcome);
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(outcome.error_code())
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
    }
}

fn check_target(broker: &Broker, topic: &str, index: i32) -> Result<(), Code> {
    let topic = broker.topics.get(topic)?;
    topic.check_writable().map_err(|failure| failure.code)?;
    topic.partition(index).map(drop)
}

//! DescribeProducers: the idempotent producers that each partition remembers.

use std::collections::HashSet;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::prelude::*;
use crate::broker::BrokerState;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<DescribeProducersRequest>(0..=0, &[Structs(&[Text, Int32s])]);

impl RequestHandler for DescribeProducersRequest {
    fn handle(self, context: &RequestContext) -> DescribeProducersResponse {
        // Repeats are dropped, or a small request could ask for an enormous response.
        let mut seen = HashSet::new();
        let topics = self.topics.iter().map(|topic| {
            let indexes = topic
                .partition_indexes
                .iter()
                .filter(|index| seen.insert((&topic.name, **index)));
            let partitions = indexes.map(|index| {
                let result = producers(context.broker, &topic.name, *index);
                PartitionResponse::default()
                    .with_partition_index(*index)
                    .with_error_code(result.error_code())
                    .with_error_message(result.error_message())
                    .with_active_producers(result.unwrap_or_default())
            });
            TopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

fn producers(
    broker: &BrokerState,
    topic: &str,
    index: i32,
) -> Result<Vec<ProducerState>, ApiError> {
    broker
        .topics
        .get_checked(topic)?
        .partition(index)?
        .with(|log| {
            let described = log.producers().map(|producer| {
                ProducerState::default()
                    .with_producer_id(producer.id.into())
                    .with_producer_epoch(producer.epoch.into())
                    .with_last_sequence(producer.last_sequence.unwrap_or(-1))
                    .with_last_timestamp(producer.last_timestamp)
                    // That of its last marker. One node's coordinator never leaves epoch 0.
                    .with_coordinator_epoch(if producer.has_marker { 0 } else { -1 })
                    .with_current_txn_start_offset(producer.open_since_offset.unwrap_or(-1))
            });
            Ok(described.collect())
        })
}

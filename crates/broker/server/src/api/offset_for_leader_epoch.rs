//! OffsetForLeaderEpoch: where an epoch ended, by which a client checks its position.

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::context::check_leader_epoch;
use super::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<OffsetForLeaderEpochRequest>(
    2..=4,
    &[Since(3, &Fixed(4)), Structs(&[Text, Structs(&[Fixed(12)])])],
);

impl RequestHandler for OffsetForLeaderEpochRequest {
    fn handle(self, context: &RequestContext) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let result = end_of_epoch(context, &topic.topic, wanted);
                let response = EpochEndOffset::default()
                    .with_partition(wanted.partition)
                    .with_error_code(result.error_code());
                match result {
                    Ok(Some(end)) => response
                        .with_leader_epoch(wanted.leader_epoch)
                        .with_end_offset(end),
                    _ => response,
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

fn end_of_epoch(
    context: &RequestContext,
    topic: &str,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<i64>, ApiError> {
    context
        .broker
        .topics
        .partition(topic, wanted.partition)?
        .with(|log| {
            check_leader_epoch(log, wanted.current_leader_epoch)?;
            Ok(log.end_of_epoch(wanted.leader_epoch))
        })
}

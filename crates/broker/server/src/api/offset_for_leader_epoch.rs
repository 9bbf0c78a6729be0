//! OffsetForLeaderEpoch: where an epoch ended, by which a client checks its position.

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::call::check_leader_epoch;
use super::prelude::*;

pub(super) const ROUTE: Route =
    Route::new::<OffsetForLeaderEpochRequest>(2..=4, &[Since(3, &Fixed(4)), Structs(&[Text, Structs(&[Fixed(12)])])]);

impl Handle for OffsetForLeaderEpochRequest {
    fn handle(self, call: &Call) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let outcome = end_of_epoch(call, &topic.topic, wanted);
                let response =
                    EpochEndOffset::default().with_partition(wanted.partition).with_error_code(outcome.error_code());
                match outcome {
                    Ok(Some(end)) => response.with_leader_epoch(wanted.leader_epoch).with_end_offset(end),
                    _ => response,
                }
            });
            OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

fn end_of_epoch(call: &Call, topic: &str, wanted: &OffsetForLeaderPartition) -> Result<Option<i64>, Failure> {
    call.broker.topics.partition(topic, wanted.partition)?.with(|log| {
        check_leader_epoch(log, wanted.current_leader_epoch)?;
        Ok(log.end_of_epoch(wanted.leader_epoch))
    })
}

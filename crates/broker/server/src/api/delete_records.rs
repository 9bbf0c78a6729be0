//! DeleteRecords: moves a log's start forward.

use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DeleteRecordsRequest>(
    0..=2,
    &[Structs(&[Text, Structs(&[Fixed(12)])]), Fixed(4)],
);

const EVERYTHING: i64 = -1;

impl RequestHandler for DeleteRecordsRequest {
    fn handle(self, context: &RequestContext) -> DeleteRecordsResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let start = delete(context, &topic.name, wanted);
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(start.error_code())
                    .with_low_watermark(start.unwrap_or(-1))
            });
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

fn delete(
    context: &RequestContext,
    topic: &str,
    wanted: &DeleteRecordsPartition,
) -> Result<i64, ApiError> {
    context
        .broker
        .topics
        .partition(topic, wanted.partition_index)?
        .with(|log| {
            if log.config().compact && !log.config().delete {
                return Err(ErrorCode::PolicyViolation.into());
            }
            log.delete_before(if wanted.offset == EVERYTHING {
                log.high_watermark()
            } else {
                wanted.offset
            })?;
            Ok(log.start_offset())
        })
}

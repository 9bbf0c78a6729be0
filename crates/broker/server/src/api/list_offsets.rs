//! ListOffsets: the ends of a log, or the first record at or after a time.

use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use offtake_log::{Isolation, TimedOffset};

use super::context::{check_leader_epoch, isolation};
use super::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<ListOffsetsRequest>(
    1..=11,
    &[
        Fixed(4),
        Since(2, &Fixed(1)),
        Structs(&[Text, Structs(&[Fixed(12), Since(4, &Fixed(4))])]),
        Since(10, &Fixed(4)),
    ],
);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl RequestHandler for ListOffsetsRequest {
    fn handle(self, context: &RequestContext) -> ListOffsetsResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let result = look_up(
                    context,
                    &topic.name,
                    wanted,
                    isolation(self.isolation_level),
                );
                let error_code = result.error_code();
                result
                    .unwrap_or_default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(error_code)
            });
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

fn look_up(
    context: &RequestContext,
    topic: &str,
    wanted: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<ListOffsetsPartitionResponse, ApiError> {
    context
        .broker
        .topics
        .partition(topic, wanted.partition_index)?
        .with(|log| {
            check_leader_epoch(log, wanted.current_leader_epoch)?;
            let untimed = |offset| {
                Some(TimedOffset {
                    offset,
                    timestamp: -1,
                })
            };
            let found = match wanted.timestamp {
                LATEST => untimed(log.readable_end(isolation)),
                EARLIEST => untimed(log.start_offset()),
                MAX_TIMESTAMP if context.version >= 7 => log.offset_of_max_timestamp(isolation)?,
                // Without tiered storage, every record is local and none is to be uploaded.
                EARLIEST_LOCAL if context.version >= 8 => untimed(log.start_offset()),
                LATEST_TIERED if context.version >= 9 => None,
                EARLIEST_PENDING_UPLOAD if context.version >= 11 => None,
                timestamp @ 0.. => log.offset_for_time(timestamp, isolation)?,
                _ => return Err(ErrorCode::UnsupportedVersion.into()),
            };
            Ok(found.map_or_else(Default::default, |found| {
                ListOffsetsPartitionResponse::default()
                    .with_offset(found.offset)
                    .with_timestamp(found.timestamp)
                    .with_leader_epoch(if context.version >= 4 {
                        log.epoch_at(found.offset)
                    } else {
                        -1
                    })
            }))
        })
}

//! OffsetDelete: forgets offsets for topics that the group does not subscribe to.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::offset_commit::error_codes;
use crate::api::prelude::*;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<OffsetDeleteRequest>(0..=0, &[Text, Structs(&[Text, Structs(&[Fixed(4)])])]);

impl RequestHandler for OffsetDeleteRequest {
    fn handle(self, context: &RequestContext) -> OffsetDeleteResponse {
        if self.group_id.is_empty() {
            return OffsetDeleteResponse::default()
                .with_error_code(ErrorCode::InvalidGroupId.code());
        }
        let wanted = self.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| (topic.name.as_str(), partition.partition_index))
        });
        let results = context
            .broker
            .coordinator
            .run(|state| state.delete_offsets(&self.group_id, wanted, &context.broker.topics));
        if results.is_err() {
            return OffsetDeleteResponse::default().with_error_code(results.error_code());
        }
        let mut next_code = error_codes(results);
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(next_code())
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}

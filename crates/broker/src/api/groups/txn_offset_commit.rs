//! TxnOffsetCommit: offsets that take effect if the transaction commits.

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::offset_commit::error_codes;
use crate::api::prelude::*;
use crate::coordinator::Producer;
use crate::coordinator::group::Claim;
use crate::coordinator::offsets::Commit;

pub(super) const ROUTE: Route = Route::new::<TxnOffsetCommitRequest>(
    0..=3,
    &[
        Text,
        Text,
        Fixed(10),
        Since(3, &Fixed(4)),
        Since(3, &Text),
        Since(3, &Text),
        Structs(&[Text, Structs(&[Fixed(12), Since(2, &Fixed(4)), Text])]),
    ],
);

impl Handle for TxnOffsetCommitRequest {
    fn handle(self, call: &Call) -> TxnOffsetCommitResponse {
        let claim = Claim::new(&self.member_id, self.group_instance_id.as_deref(), self.generation_id);
        let producer = Producer { id: *self.producer_id, epoch: self.producer_epoch };
        let within = Some((self.transactional_id.as_str(), producer));
        let mut commits = Vec::new();
        for topic in &self.topics {
            commits.extend(topic.partitions.iter().map(|p| {
                Commit::new(
                    &topic.name,
                    p.partition_index,
                    p.committed_offset,
                    p.committed_leader_epoch,
                    p.committed_metadata.as_deref(),
                )
            }));
        }
        let mut next_code = error_codes(
            call.broker
                .coordinator
                .run(|state| state.commit_offsets(&self.group_id, &claim, within, &commits, &call.broker.topics)),
        );
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(next_code())
            });
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}

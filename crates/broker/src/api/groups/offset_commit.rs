//! OffsetCommit: answered once the offsets are durable.

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Claim;
use crate::coordinator::offsets::{Commit, Outcomes};

pub(super) const ROUTE: Route = Route::new::<OffsetCommitRequest>(
    2..=8,
    &[
        Text,
        Fixed(4),
        Text,
        Since(7, &Text),
        Until(4, &Fixed(8)),
        Structs(&[Text, Structs(&[Fixed(12), Since(6, &Fixed(4)), Text])]),
    ],
);

impl Handle for OffsetCommitRequest {
    fn handle(self, call: &Call) -> OffsetCommitResponse {
        let generation = self.generation_id_or_member_epoch;
        let claim = Claim::new(&self.member_id, self.group_instance_id.as_deref(), generation);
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
                .run(|state| state.commit_offsets(&self.group_id, &claim, None, &commits, &call.broker.topics)),
        );
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(next_code())
            });
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}

/// Gives each partition's code in turn. A failure of the whole request is every partition's.
pub(super) fn error_codes(outcomes: Result<Outcomes, Code>) -> impl FnMut() -> i16 {
    let overall = outcomes.error_code();
    let mut each = outcomes.unwrap_or_default().into_iter();
    move || each.next().map_or(overall, |outcome| outcome.error_code())
}

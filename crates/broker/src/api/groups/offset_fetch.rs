//! OffsetFetch: one group's offsets, or from version 8 those of several.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use crate::api::prelude::*;

pub(super) const ROUTE: Route = Route::new::<OffsetFetchRequest>(
    1..=8,
    &[
        Until(7, &Text),
        Until(7, &Structs(&[Text, Int32s])),
        Since(8, &Structs(&[Text, Structs(&[Text, Int32s])])),
        Since(7, &Fixed(1)),
    ],
);

/// `None` asks for every partition that the group has an offset for.
type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;
type Found = BTreeMap<String, BTreeMap<i32, OffsetFetchResponsePartitions>>;

impl Handle for OffsetFetchRequest {
    fn handle(self, call: &Call) -> OffsetFetchResponse {
        if call.version < 8 {
            let wanted = self.topics.map(|all| all.into_iter().map(|t| (t.name, t.partition_indexes)).collect());
            let (found, error_code) = fetch(call, &self.group_id, wanted, self.require_stable);
            let topics = found.into_iter().map(|(name, partitions)| {
                OffsetFetchResponseTopic::default()
                    .with_name(text(&name))
                    .with_partitions(partitions.into_values().map(in_old_form).collect())
            });
            return OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.collect());
        }
        let groups = distinct(self.groups, |group| group.group_id.clone()).map(|group| {
            let wanted = group.topics.map(|all| all.into_iter().map(|t| (t.name, t.partition_indexes)).collect());
            let (found, error_code) = fetch(call, &group.group_id, wanted, self.require_stable);
            let topics = found.into_iter().map(|(name, partitions)| {
                OffsetFetchResponseTopics::default()
                    .with_name(text(&name))
                    .with_partitions(partitions.into_values().collect())
            });
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(error_code)
                .with_topics(topics.collect())
        });
        OffsetFetchResponse::default().with_groups(groups.collect())
    }
}

fn fetch(call: &Call, group: &str, wanted: Wanted, require_stable: bool) -> (Found, i16) {
    let topics = &call.broker.topics;
    let mut found = Found::new();
    for (name, indexes) in wanted.iter().flatten() {
        let blanks = indexes.iter().map(|index| (*index, blank(*index)));
        found.entry(name.to_string()).or_default().extend(blanks);
    }
    let outcome = call.broker.coordinator.run(|state| {
        if wanted.is_none() {
            for (name, index) in state.committed_partitions(group, topics) {
                found.entry(name).or_default().insert(index, blank(index));
            }
        }
        for (name, partitions) in &mut found {
            for (index, response) in partitions {
                let committed = state.committed(group, &(name.clone(), *index), require_stable, topics);
                response.error_code = committed.error_code();
                if let Ok(Some(committed)) = committed {
                    response.committed_offset = committed.offset;
                    response.committed_leader_epoch = committed.leader_epoch;
                    response.metadata = Some(committed.metadata.into());
                }
            }
        }
        Ok(())
    });
    if outcome.is_err() {
        // Version 1 has no error field but the partitions' own.
        for (index, response) in found.values_mut().flatten() {
            *response = blank(*index).with_error_code(outcome.error_code());
        }
    }
    (found, outcome.error_code())
}

fn blank(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default().with_partition_index(index).with_committed_offset(-1)
}

fn in_old_form(partition: OffsetFetchResponsePartitions) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_partition_index(partition.partition_index)
        .with_committed_offset(partition.committed_offset)
        .with_committed_leader_epoch(partition.committed_leader_epoch)
        .with_metadata(partition.metadata)
        .with_error_code(partition.error_code)
}

//! DescribeTopicPartitions: what Metadata says of topics, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Described,
    DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::operations::ON_TOPIC;
use super::prelude::*;
use crate::broker::NODE_ID;
use crate::topics::HostedTopic;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DescribeTopicPartitionsRequest>(
    0..=0,
    &[Structs(&[Text]), Fixed(4), Optional(&[Text, Fixed(4)])],
);

const MAX_PAGE_PARTITIONS: i32 = 2000;

impl RequestHandler for DescribeTopicPartitionsRequest {
    fn handle(self, context: &RequestContext) -> DescribeTopicPartitionsResponse {
        let topics = &context.broker.topics;
        let mut names: BTreeSet<String> = self
            .topics
            .iter()
            .map(|topic| topic.name.to_string())
            .collect();
        let mut response = DescribeTopicPartitionsResponse::default();
        let is_valid = self.cursor.as_ref().is_none_or(|cursor| {
            cursor.partition_index >= 0
                && (names.is_empty() || names.contains(cursor.topic_name.as_str()))
        });
        if !is_valid {
            return response.with_topics(
                names
                    .iter()
                    .map(|name| failed(name, ErrorCode::InvalidRequest))
                    .collect(),
            );
        }
        if names.is_empty() {
            names.extend(topics.all().iter().map(|topic| topic.name.clone()));
        }
        let cursor = self.cursor.unwrap_or_default();
        let mut room = self.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS) as usize;
        for name in names.split_off(cursor.topic_name.as_str()) {
            let next = Cursor::default().with_topic_name(text(&name));
            if room == 0 {
                return response.with_next_cursor(Some(next));
            }
            let topic = match topics.get_checked(&name) {
                Ok(topic) => topic,
                Err(error) => {
                    response
                        .topics
                        .push(failed(&name, error.code).with_topic_authorized_operations(ON_TOPIC));
                    continue;
                }
            };
            let count = topic.partitions.len();
            let first = if name == cursor.topic_name.as_str() {
                count.min(cursor.partition_index as usize)
            } else {
                0
            };
            let end = count.min(first + room);
            response.topics.push(describe(&topic, first..end));
            if end < count {
                return response.with_next_cursor(Some(next.with_partition_index(end as i32)));
            }
            room -= end - first;
        }
        response
    }
}

fn failed(name: &str, code: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(text(name)))
        .with_error_code(code.code())
}

fn describe(topic: &HostedTopic, indexes: Range<usize>) -> DescribeTopicPartitionsResponseTopic {
    let partitions = indexes.map(|index| {
        let epoch = topic.partitions[index].with(|log| Ok(log.leader_epoch()));
        Described::default()
            .with_error_code(epoch.error_code())
            .with_partition_index(index as i32)
            .with_leader_id(NODE_ID.into())
            .with_leader_epoch(epoch.unwrap_or(-1))
            .with_replica_nodes(vec![NODE_ID.into()])
            .with_isr_nodes(vec![NODE_ID.into()])
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    });
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(ON_TOPIC)
}

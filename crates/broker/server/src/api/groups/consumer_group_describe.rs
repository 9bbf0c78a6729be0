//! ConsumerGroupDescribe: a group of the consumer protocol, with what each member has and is to
//! have.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member as DescribedMember, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::consumer_group_heartbeat::by_topic;
use crate::api::operations::{ON_GROUP, if_asked};
use crate::api::prelude::*;
use crate::coordinator::CoordinatorState;
use crate::coordinator::consumer_group::{ConsumerMember, PartitionId};
use crate::topics::Topics;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<ConsumerGroupDescribeRequest>(0..=1, &[Texts, Fixed(1)]);

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl RequestHandler for ConsumerGroupDescribeRequest {
    fn handle(self, context: &RequestContext) -> ConsumerGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(|id| {
            let result = context
                .broker
                .coordinator
                .run(|state| Ok(describe(state, &id, &context.broker.topics)));
            let result = result.unwrap_or_else(|code| Err(code.into()));
            let error_code = result.error_code();
            let error_message = result.error_message();
            let operations = if_asked(self.include_authorized_operations, ON_GROUP);
            result
                .map(|group| group.with_authorized_operations(operations))
                .unwrap_or_default()
                .with_group_id(id)
                .with_error_code(error_code)
                .with_error_message(error_message)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

fn describe(
    state: &CoordinatorState,
    id: &str,
    topics: &Topics,
) -> Result<DescribedGroup, ApiError> {
    if id.is_empty() {
        return Err(ErrorCode::InvalidGroupId.into());
    }
    let group = state
        .consumer_group(id)
        .ok_or_else(|| state.not_found(id))?;
    let members = group
        .members()
        .iter()
        .map(|(id, member)| describe_member(member, topics).with_member_id(text(id)));
    Ok(DescribedGroup::default()
        .with_group_state(group.kafka_state().into())
        .with_group_epoch(group.metadata().group_epoch)
        .with_assignment_epoch(group.metadata().assignment_epoch)
        .with_assignor_name(group.assignor(&state.consumer_config(id)).name().into())
        .with_members(members.collect()))
}

fn describe_member(member: &ConsumerMember, topics: &Topics) -> DescribedMember {
    let ConsumerMember {
        metadata,
        assignment,
        ..
    } = member;
    DescribedMember::default()
        .with_instance_id(metadata.instance_id.as_deref().map(text))
        .with_rack_id(metadata.rack_id.as_deref().map(text))
        .with_member_epoch(assignment.epoch)
        .with_client_id(text(&metadata.client_id))
        .with_client_host(text(&metadata.client_host))
        .with_subscribed_topic_names(metadata.topic_names.iter().map(|name| text(name)).collect())
        .with_subscribed_topic_regex(Some(text(&metadata.topic_regex)))
        .with_assignment(describe_assignment(assignment.held(), topics))
        .with_target_assignment(describe_assignment(assignment.target.iter(), topics))
        .with_member_type(if member.is_classic() {
            CLASSIC_MEMBER
        } else {
            CONSUMER_MEMBER
        })
}

/// Leaves out the topics that have been deleted.
fn describe_assignment<'a>(
    partitions: impl Iterator<Item = &'a PartitionId>,
    topics: &Topics,
) -> Assignment {
    let listed = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = text(&topics.get_by_id(id).ok()?.name);
        Some(
            TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(name)
                .with_partitions(indexes),
        )
    });
    Assignment::default().with_topic_partitions(listed.collect())
}

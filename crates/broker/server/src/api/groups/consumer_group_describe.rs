//! ConsumerGroupDescribe: a group of the consumer protocol, with what each member has and is to have.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member as DescribedMember, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::consumer_group_heartbeat::by_topic;
use crate::api::operations::{ON_GROUP, if_asked};
use crate::api::prelude::*;
use crate::coordinator::State;
use crate::coordinator::consumer_group::{Member, PartitionId};
use crate::topics::Topics;

pub(super) const ROUTE: Route = Route::new::<ConsumerGroupDescribeRequest>(0..=1, &[Texts, Fixed(1)]);

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl Handle for ConsumerGroupDescribeRequest {
    fn handle(self, call: &Call) -> ConsumerGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(|id| {
            let outcome = call.broker.coordinator.run(|state| Ok(describe(state, &id, &call.broker.topics)));
            let outcome = outcome.unwrap_or_else(|code| Err(code.into()));
            let error_code = outcome.error_code();
            let error_message = outcome.error_message();
            let operations = if_asked(self.include_authorized_operations, ON_GROUP);
            outcome
                .map(|group| group.with_authorized_operations(operations))
                .unwrap_or_default()
                .with_group_id(id)
                .with_error_code(error_code)
                .with_error_message(error_message)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

fn describe(state: &State, id: &str, topics: &Topics) -> Result<DescribedGroup, Failure> {
    if id.is_empty() {
        return Err(Code::InvalidGroupId.into());
    }
    let group = state.consumer_group(id).ok_or_else(|| state.not_found(id))?;
    let members = group.members().iter().map(|(id, member)| describe_member(member, topics).with_member_id(text(id)));
    Ok(DescribedGroup::default()
        .with_group_state(group.kafka_state().into())
        .with_group_epoch(group.plan().group_epoch)
        .with_assignment_epoch(group.plan().assignment_epoch)
        .with_assignor_name(group.assignor(&state.consumer_rules(id)).name().into())
        .with_members(members.collect()))
}

fn describe_member(member: &Member, topics: &Topics) -> DescribedMember {
    let Member { profile, holding, .. } = member;
    DescribedMember::default()
        .with_instance_id(profile.instance_id.as_deref().map(text))
        .with_rack_id(profile.rack_id.as_deref().map(text))
        .with_member_epoch(holding.epoch)
        .with_client_id(text(&profile.client_id))
        .with_client_host(text(&profile.client_host))
        .with_subscribed_topic_names(profile.topic_names.iter().map(|name| text(name)).collect())
        .with_subscribed_topic_regex(Some(text(&profile.topic_regex)))
        .with_assignment(assignment(holding.held(), topics))
        .with_target_assignment(assignment(holding.target.iter(), topics))
        .with_member_type(if member.is_classic() { CLASSIC_MEMBER } else { CONSUMER_MEMBER })
}

/// Leaves out the topics that have been deleted.
fn assignment<'a>(partitions: impl Iterator<Item = &'a PartitionId>, topics: &Topics) -> Assignment {
    let listed = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = text(&topics.get_by_id(id).ok()?.name);
        Some(TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(listed.collect())
}

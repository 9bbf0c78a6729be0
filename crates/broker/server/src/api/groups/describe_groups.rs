//! DescribeGroups: the members of a classic group, and their assignments once the group is stable.

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use crate::api::operations::{ON_GROUP, if_asked};
use crate::api::prelude::*;
use crate::coordinator::classic_group::{GroupMembership, GroupPhase};

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<DescribeGroupsRequest>(0..=6, &[Texts, Since(3, &Fixed(1))]);

/// Earlier versions show a missing group by its state alone.
const WITH_NOT_FOUND: i16 = 6;

impl RequestHandler for DescribeGroupsRequest {
    fn handle(self, context: &RequestContext) -> DescribeGroupsResponse {
        let groups = distinct(self.groups, Clone::clone).map(|id| {
            let result = context.broker.coordinator.run(|state| {
                Ok(state
                    .membership(&id)
                    .map(describe)
                    .ok_or_else(|| state.not_found(&id)))
            });
            let result = match result {
                Ok(Err(_)) if context.version < WITH_NOT_FOUND => Ok(dead()),
                Ok(found) => found,
                Err(code) => Err(code.into()),
            };
            let error_code = result.error_code();
            let error_message = result.error_message();
            let operations = if_asked(self.include_authorized_operations, ON_GROUP);
            result
                .map_or_else(
                    |_| dead(),
                    |group| group.with_authorized_operations(operations),
                )
                .with_group_id(id)
                .with_error_code(error_code)
                .with_error_message(error_message)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}

fn dead() -> DescribedGroup {
    DescribedGroup::default().with_group_state("Dead".into())
}

fn describe(group: &GroupMembership) -> DescribedGroup {
    let is_stable = group.phase == GroupPhase::Stable;
    let settled = |bytes: &[u8]| {
        if is_stable {
            Bytes::copy_from_slice(bytes)
        } else {
            Bytes::new()
        }
    };
    let members = group.members.iter().map(|(id, member)| {
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(settled(
                member.metadata(&group.protocol).unwrap_or_default(),
            ))
            .with_member_assignment(settled(&member.assignment))
    });
    DescribedGroup::default()
        .with_group_state(group.phase.kafka_name().into())
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(text(if is_stable { &group.protocol } else { "" }))
        .with_members(members.collect())
}

//! LeaveGroup: one member, or from version 3 several.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use crate::api::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<LeaveGroupRequest>(
    0..=5,
    &[
        Text,
        Until(2, &Text),
        Since(3, &Structs(&[Text, Text, Since(5, &Text)])),
    ],
);

impl RequestHandler for LeaveGroupRequest {
    fn handle(self, context: &RequestContext) -> LeaveGroupResponse {
        if self.group_id.is_empty() {
            return LeaveGroupResponse::default().with_error_code(ErrorCode::InvalidGroupId.code());
        }
        let leave = |member_id: &str, instance_id: Option<&str>| {
            let result = context.broker.coordinator.run(|state| {
                state.leave(
                    &self.group_id,
                    member_id,
                    instance_id,
                    &context.broker.topics,
                )
            });
            result.error_code()
        };
        if context.version < 3 {
            return LeaveGroupResponse::default().with_error_code(leave(&self.member_id, None));
        }
        let members = self.members.into_iter().map(|member| {
            MemberResponse::default()
                .with_error_code(leave(
                    &member.member_id,
                    member.group_instance_id.as_deref(),
                ))
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
        });
        LeaveGroupResponse::default().with_members(members.collect())
    }
}

//! JoinGroup: the first step of a rebalance.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use crate::api::prelude::*;
use crate::coordinator::classic_group::{ClassicMember, Join, Joined};

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<JoinGroupRequest>(
    0..=9,
    &[
        Text,
        Fixed(4),
        Since(1, &Fixed(4)),
        Text,
        Since(5, &Text),
        Text,
        Structs(&[Text, Blob]),
        Since(8, &Text),
    ],
);

impl RequestHandler for JoinGroupRequest {
    fn handle(self, context: &RequestContext) -> JoinGroupResponse {
        let name = self
            .group_instance_id
            .as_deref()
            .unwrap_or(context.client_id);
        let join = Join {
            member_id: self.member_id.to_string(),
            fresh_id: format!(
                "{}-{}",
                &name[..name.floor_char_boundary(255)],
                Uuid::new_v4()
            ),
            protocol_type: self.protocol_type.to_string(),
            supports_member_id_required: context.version >= 4,
            can_skip_assignment: context.version >= 9,
            member: ClassicMember {
                instance_id: self.group_instance_id.as_deref().map(str::to_owned),
                client_id: context.client_id.to_owned(),
                client_host: context.client_host(),
                session_timeout_ms: self.session_timeout_ms,
                rebalance_timeout_ms: if context.version == 0 {
                    self.session_timeout_ms
                } else {
                    self.rebalance_timeout_ms
                },
                protocols: self
                    .protocols
                    .iter()
                    .map(|p| (p.name.to_string(), p.metadata.to_vec()))
                    .collect(),
                ..ClassicMember::default()
            },
        };
        let answer = context
            .broker
            .coordinator
            .run_unsynced(|state| state.join(&self.group_id, join, &context.broker.topics));
        let error_response = |code: ErrorCode, member_id| {
            JoinGroupResponse::default()
                .with_error_code(code.code())
                .with_member_id(member_id)
                .with_protocol_name((context.version < 7).then(StrBytes::new))
        };
        match context.wait_for_group(answer) {
            Ok(joined) if joined.is_member_id_required => {
                error_response(ErrorCode::MemberIdRequired, joined.member_id.into())
            }
            Ok(joined) => join_response(joined),
            Err(code) => error_response(code, self.member_id),
        }
    }
}

fn join_response(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_metadata(member.metadata.into())
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}

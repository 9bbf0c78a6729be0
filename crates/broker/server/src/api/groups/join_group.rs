//! JoinGroup: the first step of a rebalance.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use crate::api::prelude::*;
use crate::coordinator::group::{Join, Joined, Member};

pub(super) const ROUTE: Route = Route::new::<JoinGroupRequest>(
    0..=9,
    &[Text, Fixed(4), Since(1, &Fixed(4)), Text, Since(5, &Text), Text, Structs(&[Text, Blob]), Since(8, &Text)],
);

impl Handle for JoinGroupRequest {
    fn handle(self, call: &Call) -> JoinGroupResponse {
        let name = self.group_instance_id.as_deref().unwrap_or(call.client_id);
        let join = Join {
            member_id: self.member_id.to_string(),
            fresh_id: format!("{}-{}", &name[..name.floor_char_boundary(255)], Uuid::new_v4()),
            protocol_type: self.protocol_type.to_string(),
            can_be_invited: call.version >= 4,
            can_skip_assignment: call.version >= 9,
            member: Member {
                instance_id: self.group_instance_id.as_deref().map(str::to_owned),
                client_id: call.client_id.to_owned(),
                client_host: call.client_host(),
                session_timeout_ms: self.session_timeout_ms,
                rebalance_timeout_ms: if call.version == 0 {
                    self.session_timeout_ms
                } else {
                    self.rebalance_timeout_ms
                },
                protocols: self.protocols.iter().map(|p| (p.name.to_string(), p.metadata.to_vec())).collect(),
                ..Member::default()
            },
        };
        let answer =
            call.broker.coordinator.run_unsynced(|state| state.join(&self.group_id, join, &call.broker.topics));
        let refusal = |code: Code, member_id| {
            JoinGroupResponse::default()
                .with_error_code(code.code())
                .with_member_id(member_id)
                .with_protocol_name((call.version < 7).then(StrBytes::new))
        };
        match call.await_group(answer) {
            Ok(joined) if joined.is_invitation => refusal(Code::MemberIdRequired, joined.member_id.into()),
            Ok(joined) => welcome(joined),
            Err(code) => refusal(code, self.member_id),
        }
    }
}

fn welcome(joined: Joined) -> JoinGroupResponse {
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

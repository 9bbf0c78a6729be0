//! SyncGroup: the leader hands in the assignments, and each member collects its own.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::api::prelude::*;
use crate::coordinator::classic_group::{ExpectedProtocol, MemberIdentity};

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<SyncGroupRequest>(
    0..=5,
    &[
        Text,
        Fixed(4),
        Text,
        Since(3, &Text),
        Since(5, &Text),
        Since(5, &Text),
        Structs(&[Text, Blob]),
    ],
);

impl RequestHandler for SyncGroupRequest {
    fn handle(self, context: &RequestContext) -> SyncGroupResponse {
        let identity = MemberIdentity::new(
            &self.member_id,
            self.group_instance_id.as_deref(),
            self.generation_id,
        );
        let protocol = ExpectedProtocol {
            protocol_type: self.protocol_type.as_deref(),
            name: self.protocol_name.as_deref(),
        };
        let assignments = self
            .assignments
            .iter()
            .map(|a| (a.member_id.as_str(), &a.assignment[..]));
        let answer = context.broker.coordinator.run_unsynced(|state| {
            state.sync(
                &self.group_id,
                &identity,
                protocol,
                assignments,
                &context.broker.topics,
            )
        });
        match context.wait_for_group(answer) {
            Ok(synced) => SyncGroupResponse::default()
                .with_protocol_type(Some(synced.protocol_type.into()))
                .with_protocol_name(Some(synced.protocol.into()))
                .with_assignment(synced.assignment.into()),
            Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
        }
    }
}

//! Heartbeat: keeps a member's session alive, and tells it of a rebalance.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::api::prelude::*;
use crate::coordinator::classic_group::MemberIdentity;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<HeartbeatRequest>(0..=4, &[Text, Fixed(4), Text, Since(3, &Text)]);

impl RequestHandler for HeartbeatRequest {
    fn handle(self, context: &RequestContext) -> HeartbeatResponse {
        let identity = MemberIdentity::new(
            &self.member_id,
            self.group_instance_id.as_deref(),
            self.generation_id,
        );
        let result = context.broker.coordinator.run_unsynced(|state| {
            state.heartbeat(&self.group_id, &identity, &context.broker.topics)
        });
        HeartbeatResponse::default().with_error_code(result.error_code())
    }
}

//! Heartbeat: keeps a member's session alive, and tells it of a rebalance.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Claim;

pub(super) const ROUTE: Route = Route::new::<HeartbeatRequest>(0..=4, &[Text, Fixed(4), Text, Since(3, &Text)]);

impl Handle for HeartbeatRequest {
    fn handle(self, call: &Call) -> HeartbeatResponse {
        let claim = Claim::new(&self.member_id, self.group_instance_id.as_deref(), self.generation_id);
        let outcome =
            call.broker.coordinator.run_unsynced(|state| state.heartbeat(&self.group_id, &claim, &call.broker.topics));
        HeartbeatResponse::default().with_error_code(outcome.error_code())
    }
}

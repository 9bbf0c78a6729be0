//! FindCoordinator: always this node.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::prelude::*;
use crate::broker::NODE_ID;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<FindCoordinatorRequest>(
    0..=6,
    &[Until(3, &Text), Since(1, &Fixed(1)), Since(4, &Texts)],
);

impl RequestHandler for FindCoordinatorRequest {
    fn handle(self, context: &RequestContext) -> FindCoordinatorResponse {
        let is_group_or_transaction = matches!(self.key_type, 0 | 1);
        let (error_code, node_id, (host, port)) = if is_group_or_transaction {
            (0, NODE_ID, context.advertised())
        } else {
            (
                ErrorCode::InvalidRequest.code(),
                -1,
                (StrBytes::default(), -1),
            )
        };
        let response = FindCoordinatorResponse::default();
        if context.version < 4 {
            return response
                .with_error_code(error_code)
                .with_error_message(None)
                .with_node_id(node_id.into())
                .with_host(host)
                .with_port(port);
        }
        let node = Coordinator::default()
            .with_error_code(error_code)
            .with_error_message(None)
            .with_node_id(node_id.into())
            .with_host(host)
            .with_port(port);
        response.with_coordinators(
            self.coordinator_keys
                .into_iter()
                .map(|key| node.clone().with_key(key))
                .collect(),
        )
    }
}

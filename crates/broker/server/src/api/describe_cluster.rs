//! DescribeCluster: the cluster's id and its one node.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::operations::{ON_CLUSTER, if_asked};
use super::prelude::*;
use crate::broker::NODE_ID;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DescribeClusterRequest>(
    0..=2,
    &[Fixed(1), Since(1, &Fixed(1)), Since(2, &Fixed(1))],
);

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

impl RequestHandler for DescribeClusterRequest {
    fn handle(self, context: &RequestContext) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let is_known = self.endpoint_type == CONTROLLER_ENDPOINTS;
            let code = if is_known {
                ErrorCode::MismatchedEndpointType
            } else {
                ErrorCode::UnsupportedEndpointType
            };
            return DescribeClusterResponse::default()
                .with_error_code(code.code())
                .with_error_message(Some("this is a broker, and there is no controller".into()));
        }
        let (host, port) = context.advertised();
        let node = DescribeClusterBroker::default()
            .with_broker_id(NODE_ID.into())
            .with_host(host)
            .with_port(port);
        DescribeClusterResponse::default()
            .with_cluster_id(text(&context.broker.cluster_id))
            .with_controller_id(NODE_ID.into())
            .with_brokers(vec![node])
            .with_cluster_authorized_operations(if_asked(
                self.include_cluster_authorized_operations,
                ON_CLUSTER,
            ))
    }
}

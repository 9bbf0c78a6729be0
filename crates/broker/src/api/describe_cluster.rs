//! DescribeCluster: the cluster's id and its one node.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::prelude::*;
use crate::broker::NODE_ID;

pub(super) const ROUTE: Route =
    Route::new::<DescribeClusterRequest>(0..=2, &[Fixed(1), Since(1, &Fixed(1)), Since(2, &Fixed(1))]);

const BROKER_ENDPOINTS: i8 = 1;

impl Handle for DescribeClusterRequest {
    fn handle(self, call: &Call) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            return DescribeClusterResponse::default().with_error_code(Code::MismatchedEndpointType.code());
        }
        let (host, port) = call.advertised();
        let node = DescribeClusterBroker::default().with_broker_id(NODE_ID.into()).with_host(host).with_port(port);
        DescribeClusterResponse::default()
            .with_cluster_id(text(&call.broker.cluster_id))
            .with_controller_id(NODE_ID.into())
            .with_brokers(vec![node])
    }
}

//! ACLs: there is no authorizer.

use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use offtake_wire::WireField;

use crate::api::prelude::*;

const ACL: &[WireField] = &[Fixed(1), Text, Fixed(1), Text, Text, Fixed(2)];
pub(super) const DESCRIBE: ApiRoute = ApiRoute::new::<DescribeAclsRequest>(1..=3, ACL);
pub(super) const CREATE: ApiRoute = ApiRoute::new::<CreateAclsRequest>(1..=3, &[Structs(ACL)]);
pub(super) const DELETE: ApiRoute = ApiRoute::new::<DeleteAclsRequest>(1..=3, &[Structs(ACL)]);

const CODE: ErrorCode = ErrorCode::SecurityDisabled;
const MESSAGE: &str = "the built-in broker has no authorizer, and allows everything";

impl RequestHandler for DescribeAclsRequest {
    fn handle(self, _: &RequestContext) -> DescribeAclsResponse {
        DescribeAclsResponse::default()
            .with_error_code(CODE.code())
            .with_error_message(Some(MESSAGE.into()))
    }
}

impl RequestHandler for CreateAclsRequest {
    fn handle(self, _: &RequestContext) -> CreateAclsResponse {
        let result = AclCreationResult::default()
            .with_error_code(CODE.code())
            .with_error_message(Some(MESSAGE.into()));
        CreateAclsResponse::default().with_results(vec![result; self.creations.len()])
    }
}

impl RequestHandler for DeleteAclsRequest {
    fn handle(self, _: &RequestContext) -> DeleteAclsResponse {
        let result = DeleteAclsFilterResult::default()
            .with_error_code(CODE.code())
            .with_error_message(Some(MESSAGE.into()));
        DeleteAclsResponse::default().with_filter_results(vec![result; self.filters.len()])
    }
}

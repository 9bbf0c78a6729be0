//! ACLs: there is no authorizer.

use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use offtake_wire::Field;

use crate::api::prelude::*;

const ACL: &[Field] = &[Fixed(1), Text, Fixed(1), Text, Text, Fixed(2)];
pub(super) const DESCRIBE: Route = Route::new::<DescribeAclsRequest>(1..=3, ACL);
pub(super) const CREATE: Route = Route::new::<CreateAclsRequest>(1..=3, &[Structs(ACL)]);
pub(super) const DELETE: Route = Route::new::<DeleteAclsRequest>(1..=3, &[Structs(ACL)]);

const CODE: Code = Code::SecurityDisabled;
const WHY: &str = "the built-in broker has no authorizer, and allows everything";

impl Handle for DescribeAclsRequest {
    fn handle(self, _: &Call) -> DescribeAclsResponse {
        DescribeAclsResponse::default().with_error_code(CODE.code()).with_error_message(Some(WHY.into()))
    }
}

impl Handle for CreateAclsRequest {
    fn handle(self, _: &Call) -> CreateAclsResponse {
        let result = AclCreationResult::default().with_error_code(CODE.code()).with_error_message(Some(WHY.into()));
        CreateAclsResponse::default().with_results(vec![result; self.creations.len()])
    }
}

impl Handle for DeleteAclsRequest {
    fn handle(self, _: &Call) -> DeleteAclsResponse {
        let result =
            DeleteAclsFilterResult::default().with_error_code(CODE.code()).with_error_message(Some(WHY.into()));
        DeleteAclsResponse::default().with_filter_results(vec![result; self.filters.len()])
    }
}

//! DeleteGroups: empty groups, with their offsets.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use crate::api::prelude::*;

pub(super) const ROUTE: Route = Route::new::<DeleteGroupsRequest>(0..=2, &[Texts]);

impl Handle for DeleteGroupsRequest {
    fn handle(self, call: &Call) -> DeleteGroupsResponse {
        let results = distinct(self.groups_names, Clone::clone).map(|id| {
            let outcome = call.broker.coordinator.run(|state| state.delete_group(&id));
            DeletableGroupResult::default().with_group_id(id).with_error_code(outcome.error_code())
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}

//! DeleteGroups: empty groups, with their offsets.

use bytes::Bytes;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::by_hand;
use crate::api::call::encode;
use crate::api::prelude::*;
use crate::api::route::{Reply, decode};
use crate::wire::Fault;

pub(super) const ROUTE: Route = Route {
    decodes: |body, version| read(body, version).is_ok(),
    ..Route::custom::<DeleteGroupsRequest>(0..=3, &[Texts], serve)
};

/// Adds a message to each result, which Kafka gives only for kinds of group that we lack.
const WITH_MESSAGES: i16 = 3;

fn read(body: Bytes, version: i16) -> Result<DeleteGroupsRequest, Fault> {
    decode(body, version.min(WITH_MESSAGES - 1))
}

fn serve(body: Bytes, call: &Call) -> Result<Reply, Fault> {
    let results = distinct(read(body, call.version)?.groups_names, Clone::clone).map(|id| {
        let outcome = call.broker.coordinator.run(|state| state.delete_group(&id));
        DeletableGroupResult::default().with_group_id(id).with_error_code(outcome.error_code())
    });
    let response = DeleteGroupsResponse::default().with_results(results.collect());
    if call.version < WITH_MESSAGES {
        return encode(call.correlation_id, call.version, &response).map(Reply::Now);
    }
    by_hand::reply(call, &response.results, |writer, result| {
        writer.text(&result.group_id);
        writer.int16(result.error_code);
        writer.null();
        writer.end();
        Ok(())
    })
}

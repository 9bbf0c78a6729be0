//! DeleteGroups: empty groups, with their offsets.

use bytes::Bytes;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::newest_versions;
use crate::api::context::encode;
use crate::api::prelude::*;
use crate::api::route::{Reply, decode};
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute {
    decodes: |body, version| read(body, version).is_ok(),
    ..ApiRoute::custom::<DeleteGroupsRequest>(0..=3, &[Texts], serve)
};

/// Adds a message to each result, which Kafka gives only for kinds of group that we lack.
const WITH_MESSAGES: i16 = 3;

fn read(body: Bytes, version: i16) -> Result<DeleteGroupsRequest, ServeError> {
    decode(body, version.min(WITH_MESSAGES - 1))
}

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let results = distinct(read(body, context.version)?.groups_names, Clone::clone).map(|id| {
        let result = context
            .broker
            .coordinator
            .run(|state| state.delete_group(&id));
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(result.error_code())
    });
    let response = DeleteGroupsResponse::default().with_results(results.collect());
    if context.version < WITH_MESSAGES {
        return encode(context.correlation_id, context.version, &response).map(Reply::Now);
    }
    newest_versions::reply(context, &response.results, |writer, result| {
        writer.text(&result.group_id);
        writer.int16(result.error_code);
        writer.null();
        writer.end();
        Ok(())
    })
}

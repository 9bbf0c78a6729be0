//! Client quotas: there are none, so one can be removed but not set.

use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse,
};

use crate::api::prelude::*;

pub(super) const DESCRIBE: ApiRoute = ApiRoute::new::<DescribeClientQuotasRequest>(
    0..=1,
    &[Structs(&[Text, Fixed(1), Text]), Fixed(1)],
);
pub(super) const ALTER: ApiRoute = ApiRoute::new::<AlterClientQuotasRequest>(
    0..=1,
    &[
        Structs(&[Structs(&[Text, Text]), Structs(&[Text, Fixed(9)])]),
        Fixed(1),
    ],
);

impl RequestHandler for DescribeClientQuotasRequest {
    fn handle(self, _: &RequestContext) -> DescribeClientQuotasResponse {
        DescribeClientQuotasResponse::default().with_entries(Some(Vec::new()))
    }
}

impl RequestHandler for AlterClientQuotasRequest {
    fn handle(self, _: &RequestContext) -> AlterClientQuotasResponse {
        let entries = self.entries.into_iter().map(|entry| {
            let result = if entry.ops.iter().all(|operation| operation.remove) {
                Ok(())
            } else {
                Err(ApiError::new(
                    ErrorCode::InvalidRequest,
                    "the built-in broker cannot enforce a quota",
                ))
            };
            let entity = entry.entity.into_iter().map(|part| {
                EntityData::default()
                    .with_entity_type(part.entity_type)
                    .with_entity_name(part.entity_name)
            });
            EntryData::default()
                .with_entity(entity.collect())
                .with_error_code(result.error_code())
                .with_error_message(result.error_message())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

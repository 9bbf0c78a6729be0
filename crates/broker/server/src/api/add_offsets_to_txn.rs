//! AddOffsetsToTxn: lets a transaction commit a group's offsets.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::prelude::*;
use crate::coordinator::ProducerIdAndEpoch;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<AddOffsetsToTxnRequest>(0..=4, &[Text, Fixed(10), Text]);

impl RequestHandler for AddOffsetsToTxnRequest {
    fn handle(self, context: &RequestContext) -> AddOffsetsToTxnResponse {
        let producer = ProducerIdAndEpoch {
            id: *self.producer_id,
            epoch: self.producer_epoch,
        };
        let result = context
            .broker
            .coordinator
            .run(|state| state.add_group(&self.transactional_id, producer, &self.group_id));
        AddOffsetsToTxnResponse::default()
            .with_error_code(context.downgrade_fencing_error(2, result).error_code())
    }
}
